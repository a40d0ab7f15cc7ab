//! Which blocks are translated, how they are linked, and how a process gets its copy.
//!
//! A branch to code with no translation leads to a *stub*, which calls the supervisor. That code is then translated,
//! with some blocks beyond it, and each branch that waited for it is *linked*: patched to jump straight there.
//!
//! Code and stubs only grow, and every patch is added to a list of edits. So what a process has is three lengths, in
//! [`Uploaded`], and bringing it up to date is writing what lies past them.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use iced_x86::IcedError;
use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::trace::{AddressMap, Effect, Protection};
use rustc_hash::FxHashMap;

use super::escape;
use super::visited::Visited;
use crate::layout::{Area, CacheAddr, CacheRegion, SlotWrite};
use crate::tracee::ProcessMemory;
use crate::translate::{
    self, Asm, BlockRequest, CodeBuffer, CodePages, Exit, GuestCode, JMP_REL32, Link, Mode, Points, StateMap,
};

/// Blocks translated for each miss. Starting Python takes twice as long with 1, and no less with more.
const LOOK_AHEAD: usize = 24;
/// The same, among blocks that are known to run.
const GUIDED_LOOK_AHEAD: usize = 64;
/// More than one miss can add to the code, or to the stubs.
const HEADROOM: u64 = 2 << 20;
const FIVE_BYTE_NOP: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];

/// The supervisor's copy of a cache. Any number of processes can be brought up to date from it.
#[derive(Clone, Debug)]
pub struct CodeCache {
    mode: Mode,
    points: Points,
    out: CodeBuffer,
    /// By address and, for a block that stops early, its count of instructions.
    blocks: BTreeMap<(GuestAddr, Option<u8>), Placed>,
    targets: FxHashMap<GuestAddr, BranchTarget>,
    /// The indirect branch table, as bytes.
    table: Vec<u8>,
    /// Every change made to what was already there.
    edits: Vec<Edit>,
    /// Raised when everything is thrown away.
    generation: u32,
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

#[derive(Clone, Copy, Debug)]
enum Edit {
    /// The five bytes of code that end here.
    Link(u32),
    /// The four bytes of the table that start here.
    Table(u32),
}

/// How much of a cache one process has. A fork has what its parent had.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uploaded {
    generation: u32,
    code: usize,
    stubs: usize,
    edits: usize,
}

impl CodeCache {
    pub fn new(region: CacheRegion, mode: Mode) -> CodeCache {
        CodeCache {
            mode,
            points: Points::default(),
            out: CodeBuffer::new(region),
            blocks: BTreeMap::new(),
            targets: FxHashMap::default(),
            table: vec![0; CacheRegion::TABLE_LEN as usize],
            edits: Vec::new(),
            generation: 0,
        }
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn output(&self) -> &CodeBuffer {
        &self.out
    }

    /// Throws every translation away.
    pub fn restart(&mut self, mode: Mode) {
        let points = std::mem::take(&mut self.points);
        *self =
            CodeCache { points, generation: self.generation + 1, ..CodeCache::new(self.out.region, mode) };
    }

    pub fn set_points(&mut self, points: &Points) {
        let old = std::mem::replace(&mut self.points, points.clone());
        for &pc in old.keys().chain(points.keys()).filter(|pc| old.get(pc) != points.get(pc)) {
            self.forget(AddrRange::new(pc, 1));
        }
    }

    /// Drops the blocks that cover any of `range`. No thread may be inside the cache.
    pub fn forget(&mut self, range: AddrRange) {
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
    ) -> Result<CacheAddr, IcedError> {
        if self.out.code.len() as u64 + HEADROOM > CacheRegion::CODE_LEN
            || self.out.stubs.len() as u64 + HEADROOM > CacheRegion::STUBS_LEN
        {
            self.restart(self.mode);
        }
        if self.out.code.is_empty() {
            translate::emit_routines(self.mode, &mut self.out)?;
        }
        let mut links = Vec::new();
        let mut wanted = VecDeque::from([(pc, indirect && exactly.is_none())]);
        let guide = visited.filter(|visited| visited.has(pc));
        let may_run = |pc| guide.is_none_or(|guide| guide.has(pc));
        let notes_visits = visited.is_some() && guide.is_none() && exactly.is_none();
        let mut budget = match (exactly, guide) {
            (Some(_), _) => 1,
            (None, Some(_)) => GUIDED_LOOK_AHEAD,
            (None, None) => LOOK_AHEAD,
        };
        let (mut placed_now, mut pages) = (Vec::new(), CodePages::default());
        while let Some((pc, indirect)) = wanted.pop_back().filter(|_| budget > 0) {
            if indirect {
                links.extend(self.add_indirect_entry(pc)?);
            }
            if self.blocks.contains_key(&(pc, exactly)) {
                continue;
            }
            let ends_before = &|pc| !may_run(pc) || self.blocks.contains_key(&(pc, None));
            let (mode, points) = (self.mode, &self.points);
            let request = BlockRequest { guest, mode, points, pc, exactly, ends_before, notes_visits };
            let block = translate::translate(&request, &mut pages, &mut self.out)?;
            self.blocks.insert((pc, exactly), Placed { entry: block.entry, len: block.len });
            placed_now.push(pc);
            // Code that is still being written is not worth translating early.
            budget = if block.volatile { 0 } else { budget - 1 };
            // The way on is placed next, where it needs no taken branch. Side branches come last.
            let (onward, aside) =
                block.links.split_last().map_or((None, &[][..]), |(last, rest)| (Some(last), rest));
            let aside = aside.iter().filter(|&&(target, _)| may_run(target));
            aside.for_each(|&(target, _)| wanted.push_front((target, false)));
            wanted.extend(block.return_address.filter(|&pc| may_run(pc)).map(|pc| (pc, true)));
            let onward = onward.filter(|&&(target, _)| block.is_cut || may_run(target));
            wanted.extend(onward.map(|&(target, _)| (target, false)));
            links.extend(block.links);
        }
        if exactly.is_none() {
            placed_now.into_iter().for_each(|pc| self.relink(pc));
        }
        for (target, link) in links {
            self.targets.entry(target).or_default().links.push(link);
            let destination = self.destination(target);
            self.point(link, destination);
        }
        Ok(self.out.address_of(self.blocks[&(pc, exactly)].entry))
    }

    fn add_indirect_entry(&mut self, pc: GuestAddr) -> Result<Vec<(GuestAddr, Link)>, IcedError> {
        if std::mem::replace(&mut self.targets.entry(pc).or_default().has_indirect_entry, true) {
            return Ok(Vec::new());
        }
        let bucket = usize::from(pc.0 as u16);
        let head = &mut self.table.as_chunks_mut::<4>().0[bucket];
        let otherwise = self.out.address_of(u32::from_le_bytes(*head));
        let mut asm = Asm::new(&mut self.out, StateMap::looking_up());
        *head = asm.offset().to_le_bytes();
        self.edits.push(Edit::Table(bucket as u32 * 4));
        translate::emit_indirect_entry(&mut asm, pc, otherwise);
        asm.finish()
    }

    /// Points every branch to `pc` at its block, or at an exit if it has none.
    fn relink(&mut self, pc: GuestAddr) {
        let Some(links) = self.targets.get(&pc).map(|target| target.links.clone()) else { return };
        for link in links {
            let destination = self.destination(pc);
            self.point(link, destination);
            self.edits.push(Edit::Link(link.end));
        }
    }

    fn destination(&mut self, pc: GuestAddr) -> CacheAddr {
        if let Some(placed) = self.blocks.get(&(pc, None)) {
            return self.out.address_of(placed.entry);
        }
        let stub = &mut self.targets.entry(pc).or_default().stub;
        *stub.get_or_insert_with(|| Asm::new(&mut self.out, StateMap::at(pc)).stub(Exit::Continue))
    }

    fn point(&mut self, link: Link, destination: CacheAddr) {
        let end = self.out.address_of(link.end);
        let bytes = &mut self.out.code[link.end as usize - 5..link.end as usize];
        if link.unconditional && destination == end {
            return bytes.copy_from_slice(&FIVE_BYTE_NOP);
        }
        if link.unconditional {
            bytes[0] = JMP_REL32;
        }
        bytes[1..].copy_from_slice(&translate::displacement(end, destination));
    }

    /// Writes what a process lacks of this cache, along with `also`.
    pub fn upload(&self, memory: &ProcessMemory, has: &mut Uploaded, also: &[SlotWrite]) -> io::Result<()> {
        /// Beyond this many, it is quicker to write everything than each edit.
        const MOST_EDITS: usize = 2048;
        let region = self.out.region;
        let mut writes: Vec<_> = also.iter().map(|(addr, word)| (*addr, &word[..])).collect();
        if has.generation != self.generation || self.edits.len() - has.edits > MOST_EDITS {
            *has = Uploaded { edits: self.edits.len(), ..Uploaded::default() };
            writes.push((region.table.in_process(), &self.table));
        }
        let (code, stubs) = (&self.out.code, &self.out.stubs);
        let mut spans = vec![
            (region.code(), code, has.code..code.len()),
            (region.stubs(), stubs, has.stubs..stubs.len()),
        ];
        spans.extend(self.edits[has.edits..].iter().filter_map(|&edit| match edit {
            Edit::Link(end) if end as usize > has.code => None,
            Edit::Link(end) => Some((region.code(), code, end as usize - 5..end as usize)),
            Edit::Table(start) => Some((region.table, &self.table, start as usize..start as usize + 4)),
        }));
        for (base, bytes, span) in spans.into_iter().filter(|(.., span)| !span.is_empty()) {
            writes.push(((base + span.start as u64).in_process(), &bytes[span]));
        }
        let new_exits =
            self.out.exits[has.stubs / CodeBuffer::STUB_LEN..].iter().filter(|_| self.mode.attached);
        let states: Vec<u8> = new_exits.flat_map(|&(_, state)| escape::entry(state)).collect();
        if !states.is_empty() {
            writes.push((region.area.at_offset(Area::EXIT_STATES + has.stubs as u64).in_process(), &states));
        }
        let (generation, edits) = (self.generation, self.edits.len());
        *has = Uploaded { generation, code: code.len(), stubs: stubs.len(), edits };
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
