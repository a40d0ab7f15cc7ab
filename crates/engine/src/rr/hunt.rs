//! Finds, with breakpoints and watchpoints, the slots in which something of interest happens.

use std::collections::BTreeSet;
use std::ops::Range;

use raconteur_core::model::{AddrRange, GuestAddr, Registers, Tick};
use raconteur_core::trace::{Effect, Mapping, SpanEnd};

use super::link::{Halt, Trap};
use super::spans::{SLOT, Span, tick_of};
use super::walker::{States, Walker};
use crate::error::{EngineError, Result};

/// More watched memory than the debug registers hold takes several passes, up to this many bytes.
pub const MOST_WATCHED: u64 = 512;
/// The stops that one question may make rr take.
const MOST_STOPS: u32 = 100_000;
/// After this many stops in one slot, it is quicker to leap its loop.
const LOOPING: u32 = 200;
/// The slots that a search backward looks through first.
const FIRST_WINDOW: u64 = 32;
/// A window with more stops than this is narrowed, since only its last hit may be needed.
const CROWDED: u32 = 200;

/// What to stop for.
#[derive(Clone, Default)]
pub struct Quarry {
    pub code: BTreeSet<GuestAddr>,
    /// Only states with this stack pointer are hits of `code`.
    pub sp: Option<GuestAddr>,
    pub watched: Vec<AddrRange>,
    pub reads: bool,
}

impl Quarry {
    pub fn code(addresses: impl IntoIterator<Item = GuestAddr>, sp: Option<GuestAddr>) -> Quarry {
        Quarry { code: addresses.into_iter().collect(), sp, ..Quarry::default() }
    }

    pub fn writes_to(range: AddrRange) -> Quarry {
        Quarry { watched: vec![range], ..Quarry::default() }
    }

    pub fn stops_at(&self, state: &Registers) -> bool {
        self.code.contains(&state.pc) && self.sp.is_none_or(|sp| sp == state.sp())
    }

    fn words(&self) -> Vec<Trap> {
        self.watched
            .iter()
            .flat_map(|&range| Trap::over(range))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    pub fn takes_one_pass(&self) -> bool {
        self.words().len() <= Trap::WATCHED_WORDS
    }
}

/// Where a hunt stopped.
pub struct Catch {
    pub slot: u64,
    /// The replay is at a breakpoint in the slot, and nothing before that is of interest.
    pub is_at_hit: bool,
}

/// One pass forward.
pub struct Hunt {
    words: Vec<Trap>,
    pub stops: u32,
    /// It gives up, with a catch at where it has got to, after this many stops.
    patience: u32,
}

impl Hunt {
    pub fn new(quarry: &Quarry) -> Hunt {
        Hunt { words: quarry.words(), stops: 0, patience: u32::MAX }
    }

    /// The first of `slots` with a hit. The replay has to be at their start or before it.
    pub fn next(&mut self, walker: &mut Walker, quarry: &Quarry, slots: Range<u64>) -> Result<Option<Catch>> {
        let spans = walker.spans.clone();
        let (mut last_slot, mut stops_in_slot) = (u64::MAX, 0);
        loop {
            let index = spans.index_of(spans.slot_of(&walker.link()?.sight));
            let leg = &spans.all[index..];
            let fence = leg.iter().find(|span| ends_a_leg(span, quarry, slots.end)).or(leg.last());
            let Some(fence) = fence else { return Ok(None) };
            let map = walker.map_at(leg[0].slots.start);
            let is_code = |&pc: &GuestAddr| map.find(pc).is_some_and(|found| found.protection.executable());
            // The goal's own fence may lie in code that is yet to be mapped, and then an earlier one has to do.
            let reachable = leg.iter().take_while(|span| span.slots.end <= fence.slots.end);
            let fence = match is_code(&fence.rr.registers.pc) || !ends_in_syscall(fence) {
                true => fence,
                false => reachable
                    .filter(|span| ends_in_syscall(span) && is_code(&span.rr.registers.pc))
                    .last()
                    .unwrap_or(fence),
            };
            let fenced = ends_in_syscall(fence).then_some(fence.rr.registers.pc);
            let code = quarry.code.iter().copied().chain(fenced).filter(is_code).map(Trap::Code);
            let traps: BTreeSet<Trap> = code.chain(self.words.iter().copied()).collect();
            loop {
                let link = walker.leave()?;
                let (sight, slot) = (link.sight, spans.slot_of(&link.sight));
                let is_fenced = slot == fence.last_slot() && fence.ends_with(&sight.registers);
                if slot >= slots.end || sight.halt == Halt::End {
                    return Ok(None);
                }
                if slots.contains(&slot) && quarry.stops_at(&sight.registers) {
                    let is_inside = sight.event >= spans.of(slot).rr.first_event;
                    return Ok(Some(Catch { slot, is_at_hit: is_inside && sight.halt != Halt::Signal }));
                }
                if is_fenced || slot > fence.last_slot() {
                    break;
                }
                if traps.contains(&Trap::Code(sight.registers.pc)) {
                    link.step(spans.of(slot).rr.tid)?;
                } else {
                    link.run(&traps)?;
                }
                let sight = link.sight;
                let slot = spans.slot_of(&sight);
                self.stops += 1;
                if self.stops > MOST_STOPS {
                    return Err(EngineError::TooSlowOnRr(format!(
                        "this stops rr over {MOST_STOPS} times; ask about something rarer, or record with the built-in recorder"
                    )));
                }
                walker.progress.report(slot.min(slots.end), slots.end);
                let is_access = sight.halt == Halt::Watch
                    && (quarry.reads
                        || walker.code.may_have_written(&walker.map, &sight.registers, &quarry.watched));
                stops_in_slot =
                    if std::mem::replace(&mut last_slot, slot) == slot { stops_in_slot + 1 } else { 0 };
                let is_looping = stops_in_slot >= LOOPING;
                if slots.contains(&slot) && (is_access || is_looping || self.stops > self.patience) {
                    return Ok(Some(Catch { slot, is_at_hit: false }));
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

/// Breakpoints can be set only in code that is mapped, so a run has to stop where that changes. It
/// also stops at the first syscall past its goal, since rr cannot be told to stop at a count.
fn ends_a_leg(span: &Span, quarry: &Quarry, goal: u64) -> bool {
    let changes_code = |effect: &Effect| match effect {
        Effect::Map(Mapping { range, .. }) | Effect::Protect { range, .. } | Effect::Unmap(range) => {
            quarry.code.range(range.start..range.end.max(range.start)).next().is_some()
        }
        _ => false,
    };
    ends_in_syscall(span)
        && (span.slots.end >= goal || span.rr.forks || span.event.effects.iter().any(changes_code))
}

impl Walker {
    /// The slots among `slots` that may have hits, in order. With `patience`, it may give up after
    /// that many stops, and then the error is the slot that it got to.
    pub fn slots_with(
        &mut self,
        quarry: &Quarry,
        slots: Range<u64>,
        patience: u32,
    ) -> Result<std::result::Result<BTreeSet<u64>, u64>> {
        let (words, mut found) = (quarry.words(), BTreeSet::new());
        let passes = words.chunks(Trap::WATCHED_WORDS).map(<[Trap]>::to_vec);
        for words in passes.chain((words.is_empty() && !quarry.code.is_empty()).then(Vec::new)) {
            let (mut hunt, mut from) = (Hunt { words, stops: 0, patience }, slots.start);
            self.enter(from)?;
            while from < slots.end
                && let Some(catch) = hunt.next(self, quarry, from..slots.end)?
            {
                if hunt.stops > patience {
                    return Ok(Err(catch.slot));
                }
                found.insert(catch.slot);
                from = catch.slot + 1;
            }
        }
        Ok(Ok(found))
    }

    /// The last state in `ticks` that is `wanted`, which has to be a hit of `quarry`.
    pub fn last_state(
        &mut self,
        ticks: Range<Tick>,
        quarry: &Quarry,
        mut wanted: impl FnMut(&mut Walker, Tick, &Registers) -> bool,
    ) -> Result<Option<Tick>> {
        if quarry.code.is_empty() && quarry.watched.is_empty() {
            return Ok(None);
        }
        let (mut retreat, spans) = (Retreat::new(slots_of(&ticks), false), self.spans.clone());
        while let Some((_, hits)) = retreat.next(self, quarry)? {
            for slot in hits.into_iter().rev() {
                for (tick, state) in with_ticks(slot, &self.states(slot)?).rev() {
                    if ticks.contains(&tick) && spans.of(slot).runs_at(tick) && wanted(self, tick, state) {
                        return Ok(Some(tick));
                    }
                }
            }
        }
        Ok(None)
    }
}

/// A search backward, in windows that grow while they are quiet.
pub struct Retreat {
    slots: Range<u64>,
    width: u64,
    /// Every slot is wanted.
    is_dense: bool,
}

impl Retreat {
    pub fn new(slots: Range<u64>, is_dense: bool) -> Retreat {
        Retreat { slots, width: 1, is_dense }
    }

    /// The next window, with those of its slots that may have hits.
    pub fn next(
        &mut self,
        walker: &mut Walker,
        quarry: &Quarry,
    ) -> Result<Option<(Range<u64>, BTreeSet<u64>)>> {
        while !self.slots.is_empty() {
            walker.progress.check()?;
            let end = self.slots.end;
            let mut window = end.saturating_sub(self.width).max(self.slots.start)..end;
            let hits = if walker.known(end - 1).is_some() {
                window.start = end - 1;
                window.clone().collect()
            } else if self.is_dense || self.width == 1 {
                self.width = FIRST_WINDOW;
                window.clone().map(|slot| walker.states(slot).map(|_| slot)).collect::<Result<_>>()?
            } else {
                match walker.slots_with(quarry, window.clone(), CROWDED)? {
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
