//! Which blocks are translated, how they are linked, and how a process gets its copy.
//!
//! A branch to code with no translation leads to a *stub*, which calls the supervisor. That code is then translated,
//! with some blocks beyond it, and each branch that waited for it is *linked*: patched to jump straight there.
//!
//! Code and stubs only grow, and every patch is added to a list of edits. So what a process has is a few lengths, in
//! [`Uploaded`], and bringing it up to date is writing what lies past them.

use std::collections::BTreeMap;
use std::io;

use iced_x86::IcedError;
use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::trace::{AddressMap, Effect, Protection};
use rustc_hash::FxHashMap;

use super::escape;
use super::files::{Entered, MappedFiles};
use super::look_ahead::LookAhead;
use super::table::IndirectTable;
use super::visited::Visited;
use crate::layout::{Area, CacheAddr, CacheRegion, SlotWrite};
use crate::tracee::ProcessMemory;
use crate::translate::{
    self, Asm, BlockRequest, CodeBuffer, CodePages, Exit, GuestCode, Link, Mode, Points, StateMap,
};

/// The supervisor's copy of a cache. Any number of processes can be brought up to date from it, unless it has `files`.
#[derive(Clone, Debug)]
pub struct CodeCache {
    mode: Mode,
    points: Points,
    out: CodeBuffer,
    /// By address and, for a block that stops early, its count of instructions.
    blocks: BTreeMap<(GuestAddr, Option<u8>), Placed>,
    targets: FxHashMap<GuestAddr, BranchTarget>,
    table: IndirectTable,
    /// The end of each link that has been changed.
    edits: Vec<u32>,
    /// Raised when everything is thrown away.
    generation: u32,
    /// While recording: the mappings whose blocks are not here, but shared with other processes.
    pub files: MappedFiles,
}

#[derive(Clone, Copy, Debug)]
struct Placed {
    entry: u32,
    len: u32,
}

/// An address that translated code branches to.
#[derive(Clone, Debug, Default)]
struct BranchTarget {
    links: Vec<Link>,
    /// Where the links lead while there is no block.
    stub: Option<CacheAddr>,
    has_indirect_entry: bool,
}

/// How much of a cache one process has. A fork has what its parent had.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uploaded {
    generation: u32,
    code: usize,
    exits: usize,
    edits: usize,
    table_edits: usize,
}

impl CodeCache {
    pub fn new(region: CacheRegion, mode: Mode) -> CodeCache {
        CodeCache {
            mode,
            points: Points::default(),
            out: CodeBuffer::new(region),
            blocks: BTreeMap::new(),
            targets: FxHashMap::default(),
            table: IndirectTable::new(),
            edits: Vec::new(),
            generation: 0,
            files: MappedFiles::new(region),
        }
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn output(&self) -> &CodeBuffer {
        &self.out
    }

    /// The exit whose stub stores this number.
    pub fn exit(&self, number: u64) -> Option<(Exit, StateMap)> {
        self.exit_at(self.out.region.stubs() + u64::from(number as u32) * CodeBuffer::STUB_LEN as u64)
    }

    fn exit_at(&self, stub: CacheAddr) -> Option<(Exit, StateMap)> {
        self.out.exit_at(stub).or_else(|| self.files.exit_at(stub))
    }

    /// The state map in force at an address of the code or of the stubs.
    pub fn state_at(&self, addr: CacheAddr) -> Option<StateMap> {
        let in_stub = self.exit_at(addr).map(|(_, state)| state);
        in_stub.or_else(|| self.out.state_at(addr)).or_else(|| self.files.state_at(addr))
    }

    /// Throws every translation away.
    pub fn restart(&mut self, mode: Mode) {
        let (points, files) = (std::mem::take(&mut self.points), self.files.emptied(mode != self.mode));
        let generation = self.generation + 1;
        *self = CodeCache { points, files, generation, ..CodeCache::new(self.out.region, mode) };
    }

    pub fn set_points(&mut self, points: &Points) {
        let old = std::mem::replace(&mut self.points, points.clone());
        for &pc in old.keys().chain(points.keys()).filter(|pc| old.get(pc) != points.get(pc)) {
            self.forget(AddrRange::new(pc, 1));
        }
    }

    /// Drops the blocks that cover any of `range`. No thread may be inside the cache.
    pub fn forget(&mut self, range: AddrRange) {
        self.files.forget(range).into_iter().for_each(|withdrawn| self.relink_within(withdrawn));
        let earliest = GuestAddr(range.start.0.saturating_sub(translate::MAX_BLOCK_BYTES as u64));
        let covering: Vec<_> = (self.blocks.range((earliest, None)..(range.end.max(earliest), None)))
            .filter(|((pc, _), placed)| AddrRange::new(*pc, placed.len.into()).overlaps(range))
            .map(|(&key, _)| key)
            .collect();
        for (pc, exactly) in covering {
            self.blocks.remove(&(pc, exactly));
            if exactly.is_none() {
                self.relink(pc);
            }
        }
    }

    /// The translation of `pc`, made now if need be. With `exactly`, it runs at most that many
    /// instructions. With `indirect`, indirect branches will find it from now on.
    pub fn entry(
        &mut self,
        (guest, visited): (GuestCode<'_>, Option<&Visited>),
        pc: GuestAddr,
        exactly: Option<u8>,
        indirect: bool,
    ) -> io::Result<CacheAddr> {
        loop {
            if self.out.is_full() {
                self.restart(self.mode);
            }
            if self.out.code.is_empty() {
                translate::emit_routines(self.mode, &mut self.out).map_err(io::Error::other)?;
            }
            guest.memory.write_all(&self.files.take_withdrawals())?;
            let shared = exactly.is_none().then(|| self.files.enter((guest, &mut self.table), pc, indirect));
            match shared.transpose()?.flatten() {
                Some(Entered::At(entry)) => {
                    self.relink(pc);
                    return Ok(entry);
                }
                Some(Entered::Withdrawn(range)) => self.relink_within(range),
                Some(Entered::NoRoom) => self.restart(self.mode),
                None => {
                    return self.own_entry((guest, visited), pc, exactly, indirect).map_err(io::Error::other);
                }
            }
        }
    }

    fn own_entry(
        &mut self,
        (guest, visited): (GuestCode<'_>, Option<&Visited>),
        pc: GuestAddr,
        exactly: Option<u8>,
        indirect: bool,
    ) -> Result<CacheAddr, IcedError> {
        let guide = visited.filter(|visited| visited.has(pc));
        let may_run = |pc| guide.is_none_or(|guide| guide.has(pc));
        let notes_visits = visited.is_some() && guide.is_none() && exactly.is_none();
        let budget = match (exactly, guide) {
            (Some(_), _) => 1,
            (None, Some(_)) => LookAhead::GUIDED,
            (None, None) => LookAhead::BLIND,
        };
        let mut ahead = LookAhead::new(pc, indirect && exactly.is_none(), budget);
        let (mut links, mut placed_now, mut pages) = (Vec::new(), Vec::new(), CodePages::default());
        while let Some((pc, indirect)) = ahead.next() {
            if exactly.is_none() && self.files.covers(pc) {
                continue;
            }
            if indirect {
                links.extend(self.add_indirect_entry(pc)?);
            }
            if self.blocks.contains_key(&(pc, exactly)) {
                continue;
            }
            let ends_before = &|pc| !may_run(pc) || self.blocks.contains_key(&(pc, None));
            let (mode, points) = (self.mode, &self.points);
            let request = BlockRequest { guest, mode, points, pc, exactly, ends_before, notes_visits };
            let block = translate::translate(&request, pages.fetch(guest, pc), &mut self.out)?;
            self.blocks.insert((pc, exactly), Placed { entry: block.entry, len: block.len });
            placed_now.push(pc);
            ahead.follow(&block, may_run);
            links.extend(block.links);
        }
        if exactly.is_none() {
            placed_now.into_iter().for_each(|pc| self.relink(pc));
        }
        for (target, link) in links {
            self.targets.entry(target).or_default().links.push(link);
            let destination = self.destination(target);
            self.out.point(link, destination);
        }
        Ok(self.out.address_of(self.blocks[&(pc, exactly)].entry))
    }

    fn add_indirect_entry(&mut self, pc: GuestAddr) -> Result<Vec<(GuestAddr, Link)>, IcedError> {
        if std::mem::replace(&mut self.targets.entry(pc).or_default().has_indirect_entry, true) {
            return Ok(Vec::new());
        }
        let mut asm = Asm::new(&mut self.out, StateMap::looking_up());
        let otherwise = asm.out.address_of(self.table.push(pc, asm.offset()));
        translate::emit_indirect_entry(&mut asm, pc, otherwise);
        asm.finish()
    }

    /// Points every branch to `pc` at its block, or at an exit if it has none.
    fn relink(&mut self, pc: GuestAddr) {
        let Some(links) = self.targets.get(&pc).map(|target| target.links.clone()) else { return };
        for link in links {
            let destination = self.destination(pc);
            if self.out.point(link, destination) {
                self.edits.push(link.end);
            }
        }
    }

    fn relink_within(&mut self, range: AddrRange) {
        let targets: Vec<_> = self.targets.keys().copied().filter(|&pc| range.contains(pc)).collect();
        targets.into_iter().for_each(|pc| self.relink(pc));
    }

    fn destination(&mut self, pc: GuestAddr) -> CacheAddr {
        let own = self.blocks.get(&(pc, None)).map(|placed| self.out.address_of(placed.entry));
        own.or_else(|| self.files.block(pc)).unwrap_or_else(|| {
            let stub = &mut self.targets.entry(pc).or_default().stub;
            *stub.get_or_insert_with(|| Asm::new(&mut self.out, StateMap::at(pc)).stub(Exit::Continue))
        })
    }

    /// Writes what a process lacks of this cache, along with `also`.
    pub fn upload(&self, memory: &ProcessMemory, has: &mut Uploaded, also: &[SlotWrite]) -> io::Result<()> {
        /// Beyond this many, it is quicker to write all the code than each edit.
        const MOST_EDITS: usize = 2048;
        let (region, code, exits) = (self.out.region, &self.out.code, &self.out.exits);
        let mut writes: Vec<_> = also.iter().map(|(addr, word)| (*addr, &word[..])).collect();
        let is_current = has.generation == self.generation;
        let changes = self.table.changes_since(is_current.then_some(has.table_edits));
        writes
            .extend(changes.into_iter().map(|(offset, bytes)| ((region.table + offset).in_process(), bytes)));
        if !is_current || self.edits.len() - has.edits > MOST_EDITS {
            *has = Uploaded { edits: self.edits.len(), ..Uploaded::default() };
        }
        let edited = self.edits[has.edits..].iter().map(|&end| end as usize).filter(|&end| end <= has.code);
        for span in std::iter::once(has.code..code.len()).chain(edited.map(|end| end - 5..end)) {
            writes.push((self.out.address_of(span.start as u32).in_process(), &code[span]));
        }
        let stubs_had = (has.exits * CodeBuffer::STUB_LEN) as u64;
        let stubs = translate::stubs(region, region.stubs() + stubs_had, exits.len() - has.exits);
        writes.push(((region.stubs() + stubs_had).in_process(), &stubs));
        let new_exits = exits[has.exits..].iter().filter(|_| self.mode.attached);
        let states: Vec<u8> = new_exits.flat_map(|&(_, state)| escape::entry(state)).collect();
        writes.push((region.area.at_offset(Area::EXIT_STATES + stubs_had).in_process(), &states));
        writes.retain(|(_, bytes)| !bytes.is_empty());
        *has = Uploaded {
            generation: self.generation,
            code: code.len(),
            exits: exits.len(),
            edits: self.edits.len(),
            table_edits: self.table.edits(),
        };
        memory.write_all(&writes)
    }
}

/// The executable memory that `effect` is about to change or take away.
pub fn code_changed_by(effect: &Effect, map: &AddressMap) -> Vec<AddrRange> {
    let touched = match *effect {
        Effect::Map(mapping) => vec![mapping.range],
        Effect::Unmap(range) | Effect::Zero(range) | Effect::Protect { range, .. } => vec![range],
        Effect::Remap { from, to } => vec![from, to],
        Effect::Write { addr, ref bytes } => vec![AddrRange::new(addr, bytes.len() as u64)],
        _ => return Vec::new(),
    };
    let mappings = touched.into_iter().flat_map(|range| map.within(range));
    // Translations of writable code check themselves.
    let is_checked = |protection: Protection| protection.writable() && matches!(effect, Effect::Write { .. });
    let code = mappings.filter(|mapping| mapping.protection.executable() && !is_checked(mapping.protection));
    code.map(|mapping| mapping.range).collect()
}
