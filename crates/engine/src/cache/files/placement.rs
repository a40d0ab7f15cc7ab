//! One process's copy of a file's code: where it lies, and bringing it up to date.

use std::io;

use raconteur_core::model::{GuestAddr, PAGE_SIZE};

use super::code::FileCode;
use crate::cache::table::IndirectTable;
use crate::layout::{CacheAddr, CacheRegion};
use crate::tracee::ProcessMemory;
use crate::translate::{self, CodeBuffer, Relocation, Shift};

/// Code is changed and written in pieces that stay in the processor's cache.
const PIECE: usize = 256 << 10;
const SHORT_JUMP: u8 = 0xeb;

/// Its room has the stubs, and then the code.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub stubs: CacheAddr,
    /// Where code offset 0 would lie.
    pub code: CacheAddr,
    pub end: CacheAddr,
    pub has: Lengths,
}

/// How much of a [`FileCode`] has been written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lengths {
    pub code: usize,
    exits: usize,
    relocations: usize,
    entries: usize,
    edits: usize,
}

impl Lengths {
    fn of(file: &FileCode) -> Lengths {
        Lengths {
            code: file.out.code.len(),
            exits: file.exits.len(),
            relocations: file.relocations.len(),
            entries: file.entries.len(),
            edits: file.edits.len(),
        }
    }
}

impl Placement {
    /// With room to grow, which costs only addresses. Code that outgrows it is placed anew.
    pub fn at(stubs: CacheAddr, file: &FileCode) -> Placement {
        let least_growth = (file.source.span.len() / 2).clamp(64 << 10, 1 << 20);
        let room = |len: usize, least| ((len + (len / 2).max(least)) as u64).next_multiple_of(PAGE_SIZE);
        let code = stubs + room(file.exits.len() * CodeBuffer::STUB_LEN, least_growth / 4);
        let has = Lengths { code: file.routines_len as usize, edits: file.edits.len(), ..Lengths::default() };
        Placement { stubs, code, end: code + room(file.out.code.len(), least_growth), has }
    }

    pub fn fits(&self, file: &FileCode) -> bool {
        self.stubs + (file.exits.len() * CodeBuffer::STUB_LEN) as u64 <= self.code
            && self.code + file.out.code.len() as u64 <= self.end
    }

    /// For a process that has the file's source at `start`.
    pub fn shift(&self, file: &FileCode, region: CacheRegion, start: GuestAddr) -> Shift {
        Shift {
            routines_len: file.routines_len,
            code: (self.code.0 - region.code().0) as u32,
            stubs: (self.stubs.0 - region.stubs().0) as u32,
            program: start.0.wrapping_sub(file.source.base.0),
        }
    }

    /// Writes what the process lacks, and adds the new entries to its table.
    pub fn catch_up(
        &mut self,
        (file, start): (&FileCode, GuestAddr),
        (region, table): (CacheRegion, &mut IndirectTable),
        memory: &ProcessMemory,
    ) -> io::Result<()> {
        let had = std::mem::replace(&mut self.has, Lengths::of(file));
        if had.code == self.has.code {
            return Ok(());
        }
        let (shift, code) = (self.shift(file, region, start), &file.out.code);
        let place = |offset: usize| (self.code + offset as u64).in_process();
        let first_stub = self.stubs + (had.exits * CodeBuffer::STUB_LEN) as u64;
        let stubs = translate::stubs(region, first_stub, self.has.exits - had.exits);
        // A link that has changed leads to a block of the same code, so it needs no relocation.
        let edited = file.edits[had.edits..].iter().map(|&end| end as usize).filter(|&end| end <= had.code);
        let mut writes: Vec<_> = edited.map(|end| (place(end - 5), &code[end - 5..end])).collect();
        writes.push((first_stub.in_process(), &stubs));
        memory.write_all(&writes)?;

        let mut relocations = file.relocations.from(had.relocations).map(|[it]| Relocation(it)).peekable();
        let mut entries = file.entries.from(had.entries).peekable();
        let (mut piece, mut from) = (Vec::new(), had.code);
        while from < code.len() {
            // No field reaches from one state map into the next, since no instruction does.
            let to = file.boundary_before(from + PIECE);
            piece.clear();
            piece.extend_from_slice(&code[from..to]);
            while let Some(relocation) = relocations.next_if(|it| it.end() as usize <= to) {
                relocation.apply(shift, &mut piece, from as u32);
            }
            while let Some([target, entry, end]) = entries.next_if(|&[.., end]| end as usize <= to) {
                let next = table.push(start + u64::from(target), entry + shift.code);
                let distance = next.wrapping_sub(end + shift.code).to_le_bytes();
                piece[end as usize - from - 4..][..4].copy_from_slice(&distance);
            }
            memory.write(place(from), &piece)?;
            from = to;
        }
        Ok(())
    }

    /// The writes that make each entry pass every branch along its chain.
    pub fn withdrawal(&self, file: &FileCode) -> impl Iterator<Item = (GuestAddr, [u8; 2])> {
        let entries = file.entries.from(0).take(self.has.entries);
        entries.map(|[_, start, end]| {
            ((self.code + u64::from(start)).in_process(), [SHORT_JUMP, (end - 5 - (start + 2)) as u8])
        })
    }
}
