//! Finds, with breakpoints and watchpoints, the slots in which something of interest happens.
//!
//! rr runs at full speed to the next stop, and says its event and count of branches, which name the slot.
//! Only slots with a hit are then stepped through, to learn the ticks.
//!
//! rr cannot be told to stop at a count, and takes breakpoints only in code that is mapped. So a run goes
//! in *legs*. Each ends at a *fence*: a breakpoint on a syscall that the index says is coming, be it the
//! first past the goal, a fork, or one that changes the mappings of the code that is sought.
//!
//! Backward there is only searching forward through earlier windows. To find the last write to `x` before
//! slot 9,000, it steps through slot 8,999, then watches the 32 slots before that, then 256, and so on.

use std::collections::BTreeSet;
use std::ops::Range;

use raconteur_core::model::{AddrRange, GuestAddr, Registers, Tick};
use raconteur_core::trace::{Effect, Mapping, SpanEnd};

use super::client::{RrStopKind, Trap};
use super::loops::SkippedLoop;
use super::spans::{SLOT, Span, tick_of};
use super::walker::{States, Walker};
use crate::error::{EngineError, Result};

/// More watched memory than the debug registers hold takes several passes, up to this many bytes.
pub const MOST_WATCHED: u64 = 512;
/// The stops that one question may make rr take.
const MOST_STOPS: u32 = 100_000;
/// After this many stops in one slot, it is quicker to skip its loop.
const LOOPING: u32 = 200;
/// The slots that a search backward looks through first.
const FIRST_WINDOW: u64 = 32;
/// A window with more stops than this is narrowed, since only its last hit may be needed.
const CROWDED: u32 = 200;
/// To learn that a skipped loop never writes some memory, this many of its reads are looked at.
const MOST_READS: u32 = 20_000;

/// What to stop for.
#[derive(Clone, Default)]
pub struct Triggers {
    pub code: BTreeSet<GuestAddr>,
    /// Only states with this stack pointer are hits of `code`.
    pub sp: Option<GuestAddr>,
    pub watched: Vec<AddrRange>,
    pub reads: bool,
}

impl Triggers {
    pub fn code(addresses: impl IntoIterator<Item = GuestAddr>, sp: Option<GuestAddr>) -> Triggers {
        Triggers { code: addresses.into_iter().collect(), sp, ..Triggers::default() }
    }

    pub fn writes_to(range: AddrRange) -> Triggers {
        Triggers { watched: vec![range], ..Triggers::default() }
    }

    pub fn stops_at(&self, state: &Registers) -> bool {
        self.code.contains(&state.pc) && self.sp.is_none_or(|sp| sp == state.sp())
    }

    fn words(&self) -> Vec<Trap> {
        let words: BTreeSet<_> = self.watched.iter().flat_map(|&range| Trap::over(range)).collect();
        words.into_iter().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.code.is_empty() && self.watched.is_empty()
    }

    pub fn takes_one_pass(&self) -> bool {
        self.words().len() <= Trap::WATCHED_WORDS
    }

    /// The slots among `slots` that may have hits, in order. It may give up after
    /// `most_stops` stops, and then the error is the slot that it got to.
    pub fn slots_with(
        &self,
        walker: &mut Walker,
        slots: Range<u64>,
        most_stops: u32,
    ) -> Result<std::result::Result<BTreeSet<u64>, u64>> {
        let (words, mut found) = (self.words(), BTreeSet::new());
        let passes = words.chunks(Trap::WATCHED_WORDS).map(<[Trap]>::to_vec);
        for words in passes.chain((words.is_empty() && !self.code.is_empty()).then(Vec::new)) {
            let (mut search, mut from) = (ForwardSearch { words, stops: 0, most_stops }, slots.start);
            walker.enter(from)?;
            while from < slots.end
                && let Some(hit) = search.next(walker, self, from..slots.end)?
            {
                if search.stops > most_stops {
                    return Ok(Err(hit.slot));
                }
                found.insert(hit.slot);
                from = hit.slot + 1;
            }
        }
        Ok(Ok(found))
    }

    /// The last state in `ticks` that is `wanted`, which has to be a hit.
    pub fn last_state(
        &self,
        walker: &mut Walker,
        ticks: Range<Tick>,
        mut wanted: impl FnMut(&mut Walker, Tick, &Registers) -> bool,
    ) -> Result<Option<Tick>> {
        if self.is_empty() {
            return Ok(None);
        }
        let (mut search, spans) = (BackwardSearch::new(slots_of(&ticks), false), walker.spans.clone());
        while let Some((_, hits)) = search.next(walker, self)? {
            for slot in hits.into_iter().rev() {
                for (tick, state) in with_ticks(slot, &walker.states(slot)?).rev() {
                    if ticks.contains(&tick) && spans.of(slot).runs_at(tick) && wanted(walker, tick, state) {
                        return Ok(Some(tick));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Whether the turns that are skipped after `tick` may set off a watch.
    ///
    /// rr's write watchpoints miss a write that leaves the value as it was. So every access is a stop,
    /// and its instruction tells which kind it was.
    pub fn may_access_in(&self, walker: &mut Walker, tick: Tick, skipped: &SkippedLoop) -> Result<bool> {
        let (ranges, reads) = (&self.watched, self.reads);
        let is_watched = |store: &AddrRange| ranges.iter().any(|range| range.overlaps(*store));
        if !reads && skipped.stores.as_ref().is_some_and(|stores| !stores.iter().any(is_watched)) {
            return Ok(false);
        }
        let (spans, mut reads_seen) = (walker.spans.clone(), 0);
        for words in self.words().chunks(Trap::WATCHED_WORDS) {
            walker.go_to(tick)?;
            let traps = skipped.exits.iter().chain(words).copied().collect();
            loop {
                let client = walker.rr.leave()?;
                client.run(&traps)?;
                let stop = client.stop;
                if stop.cause != RrStopKind::Watch || spans.slot_of(&stop) != tick.0 / SLOT {
                    break;
                }
                reads_seen += 1;
                if reads
                    || reads_seen > MOST_READS
                    || !skipped.after_loads.contains(&stop.registers.pc)
                        && walker.rr.code.may_have_written(&stop.registers, ranges)
                {
                    return Ok(true);
                }
                if skipped.exits.contains(&Trap::Code(stop.registers.pc)) {
                    break;
                }
            }
        }
        Ok(false)
    }
}

/// Where a search stopped.
pub struct SlotHit {
    pub slot: u64,
    /// The replay is at a breakpoint in the slot, and nothing before that is of interest.
    pub is_at_hit: bool,
}

/// One pass forward.
pub struct ForwardSearch {
    words: Vec<Trap>,
    pub stops: u32,
    /// It gives up, with a hit at where it has got to, after this many stops.
    most_stops: u32,
}

impl ForwardSearch {
    pub fn new(triggers: &Triggers) -> ForwardSearch {
        ForwardSearch { words: triggers.words(), stops: 0, most_stops: u32::MAX }
    }

    /// The first of `slots` with a hit. The replay has to be at their start or before it.
    pub fn next(
        &mut self,
        walker: &mut Walker,
        triggers: &Triggers,
        slots: Range<u64>,
    ) -> Result<Option<SlotHit>> {
        let spans = walker.spans.clone();
        let (mut last_slot, mut stops_in_slot) = (u64::MAX, 0);
        loop {
            let index = spans.index_of(spans.slot_of(&walker.rr.client()?.stop));
            let leg = &spans.all[index..];
            let fence = leg.iter().find(|span| ends_a_leg(span, triggers, slots.end)).or(leg.last());
            let Some(fence) = fence else { return Ok(None) };
            walker.rr.map_at(leg[0].slots.start);
            let is_code = |&pc: &GuestAddr| walker.rr.code.is_executable(pc);
            // That syscall may lie in code that is yet to be mapped, and then an earlier one has to do.
            let reachable = leg.iter().take_while(|span| span.slots.end <= fence.slots.end);
            let fence = match is_code(&fence.rr.registers.pc) || !ends_in_syscall(fence) {
                true => fence,
                false => reachable
                    .filter(|span| ends_in_syscall(span) && is_code(&span.rr.registers.pc))
                    .last()
                    .unwrap_or(fence),
            };
            let fenced = ends_in_syscall(fence).then_some(fence.rr.registers.pc);
            let code = triggers.code.iter().copied().chain(fenced).filter(is_code).map(Trap::Code);
            let traps: BTreeSet<Trap> = code.chain(self.words.iter().copied()).collect();
            loop {
                let client = walker.rr.leave()?;
                let (stop, slot) = (client.stop, spans.slot_of(&client.stop));
                let is_fenced = slot == fence.last_slot() && fence.ends_with(&stop.registers);
                if slot >= slots.end || stop.cause == RrStopKind::End {
                    return Ok(None);
                }
                if slots.contains(&slot) && triggers.stops_at(&stop.registers) {
                    let is_inside = stop.event >= spans.of(slot).rr.first_event;
                    return Ok(Some(SlotHit {
                        slot,
                        is_at_hit: is_inside && stop.cause != RrStopKind::Signal,
                    }));
                }
                if is_fenced || slot > fence.last_slot() {
                    break;
                }
                if traps.contains(&Trap::Code(stop.registers.pc)) {
                    client.step(spans.of(slot).rr.tid)?;
                } else {
                    client.run(&traps)?;
                }
                let stop = client.stop;
                let slot = spans.slot_of(&stop);
                self.stops += 1;
                if self.stops > MOST_STOPS {
                    return Err(EngineError::TooSlowOnRr(format!(
                        "this stops rr over {MOST_STOPS} times; ask about something rarer, or record with the built-in recorder"
                    )));
                }
                walker.rr.progress.report(slot.min(slots.end), slots.end);
                let is_access = stop.cause == RrStopKind::Watch
                    && (triggers.reads
                        || walker.rr.code.may_have_written(&stop.registers, &triggers.watched));
                stops_in_slot =
                    if std::mem::replace(&mut last_slot, slot) == slot { stops_in_slot + 1 } else { 0 };
                let is_looping = stops_in_slot >= LOOPING;
                if slots.contains(&slot) && (is_access || is_looping || self.stops > self.most_stops) {
                    return Ok(Some(SlotHit { slot, is_at_hit: false }));
                } else if is_looping && slot < slots.start {
                    walker.step_out_of(slot)?;
                }
            }
            if fence.slots.end >= slots.end {
                return Ok(None);
            }
            walker.enter(fence.slots.end)?;
        }
    }
}

fn ends_in_syscall(span: &Span) -> bool {
    matches!(span.rr.end, SpanEnd::Syscall | SpanEnd::Blocked)
}

/// Whether a run toward the slot `goal` has to stop at the end of `span`.
fn ends_a_leg(span: &Span, triggers: &Triggers, goal: u64) -> bool {
    let changes_code = |effect: &Effect| match effect {
        Effect::Map(Mapping { range, .. }) | Effect::Protect { range, .. } | Effect::Unmap(range) => {
            triggers.code.range(range.start..range.end.max(range.start)).next().is_some()
        }
        _ => false,
    };
    ends_in_syscall(span)
        && (span.slots.end >= goal || span.rr.forks || span.event.effects.iter().any(changes_code))
}

/// A search backward, in windows that grow while they are quiet.
pub struct BackwardSearch {
    slots: Range<u64>,
    width: u64,
    /// Every slot is wanted.
    is_dense: bool,
}

impl BackwardSearch {
    pub fn new(slots: Range<u64>, is_dense: bool) -> BackwardSearch {
        BackwardSearch { slots, width: 1, is_dense }
    }

    /// The next window, with those of its slots that may have hits.
    pub fn next(
        &mut self,
        walker: &mut Walker,
        triggers: &Triggers,
    ) -> Result<Option<(Range<u64>, BTreeSet<u64>)>> {
        while !self.slots.is_empty() {
            walker.rr.progress.check()?;
            let end = self.slots.end;
            let mut window = end.saturating_sub(self.width).max(self.slots.start)..end;
            let hits = if walker.known(end - 1).is_some() {
                window.start = end - 1;
                window.clone().collect()
            } else if self.is_dense || self.width == 1 {
                self.width = FIRST_WINDOW;
                window.clone().map(|slot| walker.states(slot).map(|_| slot)).collect::<Result<_>>()?
            } else {
                match triggers.slots_with(walker, window.clone(), CROWDED)? {
                    Ok(hits) => {
                        self.width = self.width.saturating_mul(8);
                        hits
                    }
                    Err(reached) => {
                        self.width = ((end - reached) / 4).max(1);
                        continue;
                    }
                }
            };
            self.slots.end = window.start;
            return Ok(Some((window, hits)));
        }
        Ok(None)
    }
}

/// The slots that may have states in `ticks`.
pub fn slots_of(ticks: &Range<Tick>) -> Range<u64> {
    let first = ticks.start.0 / SLOT;
    if ticks.is_empty() { first..first } else { first..ticks.end.0.div_ceil(SLOT) }
}

pub fn with_ticks(slot: u64, states: &States) -> impl DoubleEndedIterator<Item = (Tick, &Registers)> {
    states.iter().enumerate().map(move |(index, state)| (tick_of(slot, states.len() - 1 - index), state))
}
