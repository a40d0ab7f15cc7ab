//! The translation of one executable mapping of a file. It only grows, apart from its links.

use std::io::{self, Write};
use std::ops::Range;

use iced_x86::IcedError;
use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::symbols::Bytes;
use raconteur_core::trace::AddressMap;
use rustc_hash::FxHashMap;

use super::rows::{Rows, Sections, write_section};
use crate::cache::look_ahead::LookAhead;
use crate::layout::{Area, CacheRegion};
use crate::translate::{
    self, Asm, BlockRequest, CodeBuffer, Exit, Fetched, GuestCode, Link, MAX_BLOCK_BYTES, Mode, Points,
    StateMap,
};

/// The exits that a recording's blocks have.
const EXITS: [Exit; 8] = [
    Exit::Continue,
    Exit::IndirectMiss,
    Exit::Budget,
    Exit::Yield,
    Exit::Syscall,
    Exit::Unrepeatable,
    Exit::Invalid,
    Exit::Unsupported,
];

/// What is translated, and how.
#[derive(Clone, Debug)]
pub struct Source {
    pub file: Bytes,
    pub span: Range<usize>,
    /// Where the code is taken to lie.
    pub base: GuestAddr,
    pub mode: Mode,
}

/// An offset in the source that is branched to. In each field, 0 is none.
#[derive(Clone, Copy, Debug, Default)]
struct Target {
    entry: u32,
    /// The last row of `waiting` that is for it, from 1.
    last_waiting: u32,
    has_indirect_entry: bool,
}

#[derive(Clone, Debug)]
pub struct FileCode {
    pub source: Source,
    /// It begins with the routines, which each process has of its own. What it lists is moved to the rows.
    pub out: CodeBuffer,
    pub routines_len: u32,
    /// A code offset, and the packed state map that holds from there.
    states: Rows<3>,
    /// An index in [`EXITS`], and a packed state map.
    pub exits: Rows<3>,
    pub relocations: Rows<1>,
    /// Of each entry for indirect branches: its target, its start, and the end of its jump along the chain.
    pub entries: Rows<3>,
    /// Links to stubs: the link's end and kind, the stub's offset, and the row before it for the same target.
    waiting: Rows<3>,
    targets: FxHashMap<u32, Target>,
    /// The end of each link that has been changed, since this was made or read.
    pub edits: Vec<u32>,
    /// How often it has grown since then.
    pub misses: usize,
}

impl FileCode {
    pub fn new(source: Source) -> Result<FileCode, IcedError> {
        let mut out = CodeBuffer::new(FileCode::region());
        translate::emit_routines(source.mode, &mut out)?;
        (out.states, out.exits, out.relocations) = (Vec::new(), Vec::new(), Some(Vec::new()));
        Ok(FileCode {
            source,
            routines_len: out.code.len() as u32,
            out,
            states: Rows::default(),
            exits: Rows::default(),
            relocations: Rows::default(),
            entries: Rows::default(),
            waiting: Rows::default(),
            targets: FxHashMap::default(),
            edits: Vec::new(),
            misses: 0,
        })
    }

    /// All that the code reaches in the area it reaches by a distance, so any area will do.
    fn region() -> CacheRegion {
        Area::at(GuestAddr(u64::from(Area::UPPER_HALVES.start) << 32)).region(0)
    }

    fn range(&self) -> AddrRange {
        AddrRange::new(self.source.base, self.source.span.len() as u64)
    }

    /// About how much memory or disk it takes.
    pub fn size(&self) -> usize {
        let rows = [&self.states, &self.exits, &self.entries, &self.waiting].map(Rows::bytes);
        self.out.code.len() + rows.iter().sum::<usize>() + self.relocations.bytes() + self.targets.len() * 16
    }

    /// The code offset of the block at `offset` in the source, if there is one.
    pub fn block(&self, offset: u32) -> Option<u32> {
        self.targets.get(&offset).map(|target| target.entry).filter(|&entry| entry != 0)
    }

    /// The same, made now if need be. With `indirect`, it gets an entry for indirect branches.
    pub fn entry(&mut self, guest: GuestCode<'_>, offset: u32, indirect: bool) -> io::Result<u32> {
        let known = self.targets.get(&offset).copied().unwrap_or_default();
        if known.entry != 0 && (known.has_indirect_entry || !indirect) {
            return Ok(known.entry);
        }
        self.misses += 1;
        // Nothing may be learnt from the process, since others get the same code.
        let guest = GuestCode { map: &AddressMap::default(), ..guest };
        self.translate(guest, self.source.base + u64::from(offset), indirect).map_err(io::Error::other)?;
        self.move_to_rows()
            .ok_or_else(|| io::Error::other("a file's code has an exit that cannot be kept"))?;
        Ok(self.targets[&offset].entry)
    }

    fn translate(&mut self, guest: GuestCode<'_>, pc: GuestAddr, indirect: bool) -> Result<(), IcedError> {
        let (range, mode, points) = (self.range(), self.source.mode, &Points::default());
        let offset_of = |pc: GuestAddr| range.contains(pc).then(|| pc.offset_from(range.start) as u32);
        let (mut ahead, mut links) = (LookAhead::new(pc, indirect, LookAhead::BLIND), Vec::new());
        while let Some((pc, indirect)) = ahead.next() {
            let Some(offset) = offset_of(pc) else { continue };
            let target = self.targets.entry(offset).or_default();
            let is_translated = target.entry != 0;
            if indirect && !std::mem::replace(&mut target.has_indirect_entry, true) {
                let mut asm = Asm::new(&mut self.out, StateMap::looking_up());
                let (start, chain_end) = (asm.offset(), asm.out.address_of(0));
                self.entries.push([offset, start, translate::emit_indirect_entry(&mut asm, pc, chain_end)]);
                links.extend(asm.finish()?);
            }
            if is_translated {
                continue;
            }
            let code = &self.source.file[self.source.span.clone()][offset as usize..];
            let fetched =
                Fetched { bytes: code[..code.len().min(MAX_BLOCK_BYTES)].to_vec(), volatile: false };
            let targets = &self.targets;
            let ends_before =
                &|pc| offset_of(pc).and_then(|it| targets.get(&it)).is_some_and(|target| target.entry != 0);
            let request =
                BlockRequest { guest, mode, points, pc, exactly: None, ends_before, notes_visits: false };
            let block = translate::translate(&request, fetched, &mut self.out)?;
            self.place(offset, block.entry);
            ahead.follow(&block, |_| true);
            links.extend(block.links);
        }
        links.into_iter().try_for_each(|(target, link)| self.link(link, target, offset_of(target)))
    }

    /// Points the links that waited for a block at it.
    fn place(&mut self, offset: u32, entry: u32) {
        let target = self.targets.entry(offset).or_default();
        target.entry = entry;
        let mut row = std::mem::take(&mut target.last_waiting);
        while let Some([link, _, before]) = row.checked_sub(1).and_then(|row| self.waiting.get(row as usize))
        {
            let link = Link { end: link >> 1, unconditional: link & 1 != 0 };
            self.out.point(link, self.out.address_of(entry));
            self.edits.push(link.end);
            row = before;
        }
    }

    fn link(&mut self, link: Link, pc: GuestAddr, offset: Option<u32>) -> Result<(), IcedError> {
        let mut asm = Asm::new(&mut self.out, StateMap::at(pc));
        let destination = match offset.map(|offset| self.targets.entry(offset).or_default()) {
            // Another mapping's code lies elsewhere in each process.
            None => {
                let start = asm.here();
                translate::emit_lookup(&mut asm, pc);
                start
            }
            Some(target) if target.entry != 0 => asm.out.address_of(target.entry),
            Some(target) => {
                let before =
                    target.last_waiting.checked_sub(1).and_then(|row| self.waiting.get(row as usize));
                let stubs = FileCode::region().stubs();
                let stub = before.map_or_else(|| asm.stub(Exit::Continue), |[_, at, _]| stubs + at.into());
                let kind_and_end = link.end << 1 | u32::from(link.unconditional);
                self.waiting.push([kind_and_end, (stub.0 - stubs.0) as u32, target.last_waiting]);
                target.last_waiting = self.waiting.len() as u32;
                asm.out.note_field(translate::FieldKind::Distance, link.end);
                stub
            }
        };
        asm.finish()?;
        self.out.point(link, destination);
        Ok(())
    }

    fn move_to_rows(&mut self) -> Option<()> {
        let row = |first, state: StateMap| {
            let packed = state.pack(self.source.base);
            [first, packed as u32, (packed >> 32) as u32]
        };
        self.out.states.drain(..).for_each(|(offset, state)| self.states.push(row(offset, state)));
        for (exit, state) in self.out.exits.drain(..) {
            self.exits.push(row(EXITS.iter().position(|&known| known == exit)? as u32, state));
        }
        self.out.first_exit = self.exits.len();
        let relocations = self.out.relocations.as_mut()?;
        // They are applied to one piece of the code after another.
        relocations.sort_by_key(|relocation| relocation.0);
        relocations.drain(..).for_each(|relocation| self.relocations.push([relocation.0]));
        Some(())
    }

    /// The state map at a code offset, in a process that has the source at `start`.
    pub fn state_at(&self, offset: u32, start: GuestAddr) -> Option<StateMap> {
        self.states.last_up_to(offset).map(|row| state_in(row, start))
    }

    /// The end of the code if that comes before `offset`, or else the last place up to there at which a state map begins.
    pub fn boundary_before(&self, offset: usize) -> usize {
        let last = self.states.last_up_to(offset as u32).filter(|_| offset < self.out.code.len());
        last.map_or(self.out.code.len(), |[start, ..]| start as usize)
    }

    pub fn exit(&self, number: usize, start: GuestAddr) -> Option<(Exit, StateMap)> {
        let row = self.exits.get(number)?;
        Some((*EXITS.get(row[0] as usize)?, state_in(row, start)))
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        let mut targets = Rows::<4>::default();
        for (&offset, target) in &self.targets {
            targets.push([offset, target.entry, target.last_waiting, target.has_indirect_entry.into()]);
        }
        write_section(out, &[&self.out.code])?;
        [&self.states, &self.exits, &self.entries, &self.waiting]
            .iter()
            .try_for_each(|it| it.write_to(out))?;
        self.relocations.write_to(out)?;
        targets.write_to(out)
    }

    /// Takes on what [`FileCode::write_to`] wrote for the same source.
    pub fn read(mut self, mut sections: Sections) -> Option<FileCode> {
        self.out.code = sections.bytes()?.to_vec();
        for rows in [&mut self.states, &mut self.exits, &mut self.entries, &mut self.waiting] {
            *rows = sections.rows()?;
        }
        (self.relocations, self.out.first_exit) = (sections.rows()?, self.exits.len());
        let target = |[offset, entry, last_waiting, has_indirect_entry]: [u32; 4]| {
            (offset, Target { entry, last_waiting, has_indirect_entry: has_indirect_entry != 0 })
        };
        self.targets = sections.rows()?.from(0).map(target).collect();
        Some(self)
    }
}

fn state_in([_, low, high]: [u32; 3], start: GuestAddr) -> StateMap {
    StateMap::unpack(u64::from(high) << 32 | u64::from(low), start)
}
