//! The instructions that touched shared memory, each with a small number and what was seen of it.

use std::ops::{Index, IndexMut};

use raconteur_core::arch::Decoded;
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use rustc_hash::FxHashMap;

use super::instructions::{code_at, computes, is_blind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteId(pub u32);

impl SiteId {
    /// It stands for libc's and the kernel's own accesses, which can order threads but are never a race.
    pub const LIBRARY: SiteId = SiteId(0);
}

/// How an instruction touches memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Means {
    Itself,
    /// The same, for a function that takes a reference and relies on no order.
    Counting,
    /// It calls the likes of `memcpy`.
    Call,
    /// It calls the likes of `free`, which counts as a write to the whole chunk.
    Free,
}

#[derive(Clone, Copy, Debug)]
pub struct AccessSite {
    pub pc: GuestAddr,
    /// When it was first seen.
    pub tick: Tick,
    pub means: Means,
    pub is_locked: bool,
    /// It is how a sequentially consistent store is made, so what it reads is no part of what it writes.
    pub is_exchange: bool,
    /// It passes on what earlier writes released, and [acquires none of it](is_blind).
    pub is_blind: bool,
    /// It came next to a locked instruction on the same bytes, as a load of a spin lock's word does.
    pub meets_locked: bool,
    /// What it touched, another thread wrote.
    pub is_contested: bool,
}

const RECENT: usize = 4096;
const UNUSED: ((GuestAddr, Means), SiteId) = ((GuestAddr(0), Means::Call), SiteId::LIBRARY);

pub struct Sites<'a> {
    symbols: &'a Symbols,
    sites: Vec<AccessSite>,
    ids: FxHashMap<(GuestAddr, Means), SiteId>,
    /// Some of them, by the low bits of the address.
    recent: Box<[((GuestAddr, Means), SiteId); RECENT]>,
}

impl<'a> Sites<'a> {
    pub fn new(symbols: &'a Symbols) -> Sites<'a> {
        let mut sites = Sites {
            symbols,
            sites: Vec::new(),
            ids: FxHashMap::default(),
            recent: Box::new([UNUSED; RECENT]),
        };
        sites.add(GuestAddr(0), Means::Call, Tick::ZERO);
        sites
    }

    #[inline]
    pub fn id_of(&mut self, pc: GuestAddr, means: Means, tick: Tick) -> SiteId {
        let place = pc.0 as usize % RECENT;
        if self.recent[place].0 != (pc, means) {
            let id = self.ids.get(&(pc, means)).copied().unwrap_or_else(|| self.add(pc, means, tick));
            self.recent[place] = ((pc, means), id);
        }
        self.recent[place].1
    }

    #[cold]
    fn add(&mut self, pc: GuestAddr, means: Means, tick: Tick) -> SiteId {
        let locked = code_at(self.symbols, pc, tick).next().filter(Decoded::is_locked);
        let (is_locked, is_exchange) = (locked.is_some(), locked.is_some_and(|it| !computes(&it)));
        let is_blind = is_locked && (means == Means::Counting || is_blind(self.symbols, pc, tick));
        let id = SiteId(self.sites.len() as u32);
        self.sites.push(AccessSite {
            pc,
            tick,
            means,
            is_locked,
            is_exchange,
            is_blind,
            meets_locked: false,
            is_contested: false,
        });
        self.ids.insert((pc, means), id);
        id
    }

    /// Other code may come to lie where an unmapped library was.
    pub fn forget(&mut self, range: AddrRange, tick: Tick) {
        if self.symbols.module_at(range.start, tick).is_some() {
            self.ids.retain(|&(pc, _), _| !range.contains(pc));
            self.recent.fill(UNUSED);
        }
    }
}

impl Index<SiteId> for Sites<'_> {
    type Output = AccessSite;

    fn index(&self, id: SiteId) -> &AccessSite {
        &self.sites[id.0 as usize]
    }
}

impl IndexMut<SiteId> for Sites<'_> {
    fn index_mut(&mut self, id: SiteId) -> &mut AccessSite {
        &mut self.sites[id.0 as usize]
    }
}
