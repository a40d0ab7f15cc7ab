//! Tables of numbers that are read from a file with no decoding. A compiler's have millions of rows.

use std::io::{self, Write};
use std::ops::Range;

use raconteur_core::symbols::Bytes;

/// Rows of `N` numbers. The first lie in a mapped file, and more can be added.
#[derive(Clone, Debug, Default)]
pub struct Rows<const N: usize> {
    kept: Option<(Bytes, Range<usize>)>,
    added: Vec<Row<N>>,
}

type Row<const N: usize> = [[u8; 4]; N];

impl<const N: usize> Rows<N> {
    fn kept(&self) -> &[Row<N>] {
        self.kept.as_ref().map_or(&[], |(file, span)| file[span.clone()].as_chunks().0.as_chunks().0)
    }

    pub fn len(&self) -> usize {
        self.kept().len() + self.added.len()
    }

    pub fn bytes(&self) -> usize {
        self.len() * size_of::<Row<N>>()
    }

    pub fn push(&mut self, row: [u32; N]) {
        self.added.push(row.map(u32::to_le_bytes));
    }

    pub fn get(&self, index: usize) -> Option<[u32; N]> {
        let row = self.kept().get(index).or_else(|| self.added.get(index - self.kept().len()));
        row.map(numbers)
    }

    pub fn from(&self, index: usize) -> impl Iterator<Item = [u32; N]> {
        let kept = self.kept();
        let parts = (&kept[index.min(kept.len())..], &self.added[index.saturating_sub(kept.len())..]);
        parts.0.iter().chain(parts.1).map(numbers)
    }

    /// Of rows that are sorted by their first number, the last in which that is at most `key`.
    pub fn last_up_to(&self, key: u32) -> Option<[u32; N]> {
        let last_in = |rows: &[Row<N>]| {
            rows[..rows.partition_point(|row| u32::from_le_bytes(row[0]) <= key)].last().map(numbers)
        };
        last_in(&self.added).or_else(|| last_in(self.kept()))
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        write_section(out, &[self.kept(), &self.added].map(|rows| rows.as_flattened().as_flattened()))
    }
}

fn numbers<const N: usize>(row: &Row<N>) -> [u32; N] {
    row.map(u32::from_le_bytes)
}

/// A section is its length and then its bytes.
pub fn write_section(out: &mut impl Write, parts: &[&[u8]]) -> io::Result<()> {
    out.write_all(&parts.iter().map(|part| part.len()).sum::<usize>().to_le_bytes())?;
    parts.iter().try_for_each(|part| out.write_all(part))
}

/// Reads the sections of a file, in the order that they were written.
pub struct Sections {
    pub file: Bytes,
    pub rest: Range<usize>,
}

impl Sections {
    fn next_span(&mut self) -> Option<Range<usize>> {
        let (len, after) = self.file.get(self.rest.clone())?.split_first_chunk()?;
        let len = Some(usize::from_le_bytes(*len)).filter(|&len| len <= after.len())?;
        let start = self.rest.end - after.len();
        self.rest.start = start + len;
        Some(start..start + len)
    }

    pub fn bytes(&mut self) -> Option<&[u8]> {
        self.next_span().map(|span| &self.file[span])
    }

    pub fn rows<const N: usize>(&mut self) -> Option<Rows<N>> {
        self.next_span().map(|span| Rows { kept: Some((self.file.clone(), span)), added: Vec::new() })
    }
}
