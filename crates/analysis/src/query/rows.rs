//! Rows of captured words, packed so that millions fit.

use raconteur_core::model::{ThreadId, Tick};
use raconteur_core::timeline::Capture;

/// One moment, and the words that were captured for it.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub tick: Tick,
    pub thread: ThreadId,
    /// The number of its [`Place`](super::Place).
    pub place: u32,
    /// For each [`Phase`](super::Phase), whether a probe saw it. This is not kept with the row.
    pub(super) seen: [bool; 2],
    /// A bit for each word that has a value.
    known: u32,
    words: [u64; Capture::MOST_VALUES],
}

impl Row {
    #[inline]
    pub(super) fn new(tick: Tick, thread: ThreadId, place: u32) -> Row {
        Row { tick, thread, place, seen: [false; 2], known: 0, words: [0; Capture::MOST_VALUES] }
    }

    #[inline]
    pub fn word(&self, index: usize) -> Option<u64> {
        self.words.get(index).copied().filter(|_| self.known >> index & 1 != 0)
    }

    #[inline]
    pub(super) fn set(&mut self, index: usize, word: u64) {
        self.words[index] = word;
        self.known |= 1 << index;
    }

    /// Adds what another part of the same row knows.
    pub(super) fn merge(&mut self, other: &Row) {
        each_bit(other.known).for_each(|index| self.set(index, other.words[index]));
        self.seen = [0, 1].map(|phase| self.seen[phase] || other.seen[phase]);
    }
}

/// Touching fresh memory is most of what a row costs, and most words are small. So they are kept in as many bytes
/// as they need: LEB128, with the sign moved to the lowest bit.
#[derive(Default)]
pub struct Rows {
    heads: Vec<Head>,
    /// For each row its thread, its place and its `known`, and then the words that are known.
    bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Head {
    tick: Tick,
    start: u32,
}

/// The indices of the bits that are set.
#[inline]
fn each_bit(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

impl Rows {
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.heads[..]) + self.bytes.len()
    }

    #[inline]
    pub fn push(&mut self, row: &Row) {
        self.push_words((row.tick, row.thread), row.place, row.known, &row.words);
    }

    #[inline]
    pub fn push_words(&mut self, (tick, thread): (Tick, ThreadId), place: u32, known: u32, words: &[u64]) {
        self.heads.push(Head { tick, start: self.bytes.len() as u32 });
        self.write(thread.0.into());
        self.write(place.into());
        self.write(known.into());
        for index in each_bit(known) {
            self.write(words[index]);
        }
    }

    #[inline(always)]
    fn write(&mut self, word: u64) {
        let mut rest = word << 1 ^ (word.cast_signed() >> 63).cast_unsigned();
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }

    pub fn get(&self, index: usize) -> Option<Row> {
        let &Head { tick, start } = self.heads.get(index)?;
        let mut numbers = self.bytes[start as usize..].split_inclusive(|byte| byte & 0x80 == 0);
        let mut read = || {
            let folded = numbers.next()?.iter().rfold(0u64, |high, byte| high << 7 | u64::from(byte & 0x7f));
            Some(folded >> 1 ^ (folded & 1).wrapping_neg())
        };
        let mut row = Row::new(tick, ThreadId(read()? as u32), read()? as u32);
        for index in each_bit(read()? as u32) {
            row.set(index, read()?);
        }
        Some(row)
    }

    pub fn iter(&self) -> impl Iterator<Item = Row> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    pub fn sort(&mut self) {
        if !self.heads.is_sorted_by_key(|head| head.tick) {
            self.heads.sort_by_key(|head| head.tick);
        }
    }

    /// How many come before `tick`, once they are sorted.
    pub fn count_before(&self, tick: Tick) -> usize {
        self.heads.partition_point(|head| { head.tick } < tick)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_come_back_as_they_were_kept() {
        let words = [0, 63, 64, u64::MAX, 1 << 63, (1 << 63) - 1, 0x7fff_dead_beef];
        let (mut rows, mut row) = (Rows::default(), Row::new(Tick(5), ThreadId(300), 7));
        (1..).step_by(5).zip(words).for_each(|(index, word)| row.set(index, word));
        rows.push(&row);
        let kept = rows.get(0).unwrap();
        assert_eq!(
            (kept.tick, kept.thread, kept.place, kept.known, kept.words),
            (row.tick, row.thread, 7, row.known, row.words)
        );
    }
}
