//! What a scan of one piece of the run hands to its table.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Site, Tick, innermost_user_frame};
use raconteur_core::symbols::Symbols;
use rustc_hash::FxHashMap;

use super::rows::Rows;
use super::{Plan, Row};
use crate::Run;

/// A piece ends after this many rows, which take some tens of megabytes.
const MOST_ROWS: usize = 1 << 19;
/// Or after this many that wait for gdb, which take it some minutes.
const MOST_UNDECIDED: usize = 1 << 15;

/// Makes the rows of one kind of table.
pub trait Source: Send {
    /// Finds the rows of `ticks`, until `found` is full.
    fn scan(&mut self, run: &mut Run<'_>, ticks: Range<Tick>, found: &mut Found<'_>) -> Result<()>;
}

/// What the rows from one place in the code share.
#[derive(Clone, Debug)]
pub struct Place {
    pub site: Site,
    pub function: Option<String>,
    /// The instruction that was probed, which is a library's if the site only called it.
    pub pc: GuestAddr,
    /// The frame there in which names are looked up. gdb sees none for an inlined call that begins among its
    /// caller's instructions.
    pub frame: Option<usize>,
    pub plan: Arc<Plan>,
}

impl Place {
    /// That of an instruction, or of the user's call that led to it.
    pub(super) fn at(
        symbols: &Symbols,
        (pc, user_pc): (GuestAddr, GuestAddr),
        tick: Tick,
        plan: Arc<Plan>,
    ) -> Place {
        let frames = symbols.frames(user_pc, tick);
        let frame = innermost_user_frame(&frames);
        let site = frame.map_or_else(|| Site::at_address(pc), |frame| frame.site.clone());
        Place { site, function: frame.and_then(|frame| frame.function.clone()), pc, frame: Some(0), plan }
    }
}

#[derive(Default)]
pub(super) struct Places {
    pub all: Vec<Place>,
    numbers: FxHashMap<(u64, u64), u32>,
    is_user: FxHashMap<GuestAddr, bool>,
}

pub struct Found<'t> {
    pub(super) places: &'t mut Places,
    /// What a probe cannot compute, gdb cannot either.
    trusts_probes: bool,
    pub(super) rows: Rows,
    /// Those whose condition gdb must try.
    pub(super) undecided: Vec<Row>,
    /// How many were left out because their condition has no value.
    pub(super) unevaluated: usize,
    /// The calls that were still open at the end, and the returns of those that were made before the start. Each
    /// comes with the tick of its frame, by which the two halves of a row find each other.
    pub(super) open: Vec<(Tick, Row)>,
    pub(super) returns: Vec<(Tick, Row)>,
    /// Where it became full.
    pub(super) cut: Option<Tick>,
    last_hit: Tick,
}

impl<'t> Found<'t> {
    pub(super) fn new(places: &'t mut Places, trusts_probes: bool) -> Found<'t> {
        let (rows, undecided, unevaluated, open, returns, cut, last_hit) = Default::default();
        Found { places, trusts_probes, rows, undecided, unevaluated, open, returns, cut, last_hit }
    }

    /// The number of a place, which the source knows by `key`.
    #[inline]
    pub(super) fn place(&mut self, key: (u64, u64), describe: impl FnOnce() -> Place) -> u32 {
        let Places { all, numbers, .. } = &mut *self.places;
        *numbers.entry(key).or_insert_with(|| {
            all.push(describe());
            all.len() as u32 - 1
        })
    }

    /// The first of `pcs` that is the user's, or else the first.
    pub(super) fn user_pc(
        &mut self,
        symbols: &Symbols,
        mut pcs: impl Iterator<Item = GuestAddr> + Clone,
        tick: Tick,
    ) -> Option<GuestAddr> {
        pcs.clone().find(|&pc| self.is_user(symbols, pc, tick)).or_else(|| pcs.next())
    }

    /// A scan asks about the same few addresses millions of times.
    pub(super) fn is_user(&mut self, symbols: &Symbols, pc: GuestAddr, tick: Tick) -> bool {
        *self.places.is_user.entry(pc).or_insert_with(|| symbols.is_user(pc, tick))
    }

    /// Keeps the row if its condition holds.
    #[inline]
    pub(super) fn add(&mut self, row: &Row) {
        let plan = &self.places.all[row.place as usize].plan;
        match plan.holds(|index| row.word(index)) {
            Some(true) => self.rows.push(row),
            Some(false) => {}
            None if self.trusts_probes && plan.has_seen_all(row) => self.unevaluated += 1,
            None => self.undecided.push(*row),
        }
    }

    /// Where each hit is slow, one piece takes them all.
    #[inline]
    pub(super) fn is_full(&self, coming: usize) -> bool {
        self.trusts_probes
            && (self.rows.len() + coming >= MOST_ROWS || self.undecided.len() >= MOST_UNDECIDED)
    }

    /// To be asked before each hit. It ends the piece between two ticks, once there are enough rows.
    #[inline]
    pub(super) fn has_room(&mut self, tick: Tick) -> ControlFlow<()> {
        self.has_room_beside(0, tick)
    }

    /// The same, with so many rows still to come.
    #[inline]
    pub(super) fn has_room_beside(&mut self, coming: usize, tick: Tick) -> ControlFlow<()> {
        if std::mem::replace(&mut self.last_hit, tick) < tick && self.is_full(coming) {
            self.cut = Some(tick);
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}
