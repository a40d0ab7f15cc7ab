//! Every span of a run in which a thread held a lock, or waited for one.

use std::ops::RangeInclusive;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Site, ThreadId, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Context, StackId, StackTable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::earlier::EarlierHolds;
use super::event::{LockAction, LockEvent, LockMode};
use super::holdings::{Hold, Holdings};
use super::tracker::{LockObserver, track_locks};
use crate::Run;

/// They take about 100 MB. After so many, a hold is kept only if other threads ran during it.
const MOST_HOLDS: usize = 1 << 21;
/// A search passes over so many spans at once, if all of them ended too early.
const BLOCK: usize = 1024;
const NEVER: Tick = Tick(u64::MAX);

/// What a thread has to do with a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LockState {
    /// It holds the lock for reading.
    Shared,
    /// It alone holds the lock.
    Held,
    /// It waits for the lock.
    Waiting,
}

/// The ticks from `from` up to its end, for which a thread was in one state.
#[derive(Clone, Copy, Debug)]
pub struct SpanRecord {
    pub lock: GuestAddr,
    pub thread: ThreadId,
    pub state: LockState,
    pub from: Tick,
    to: Tick,
    stack: StackId,
    pc: Option<GuestAddr>,
}

impl SpanRecord {
    /// `None` if it lasted to the end of the run.
    pub fn to(&self) -> Option<Tick> {
        (self.to != NEVER).then_some(self.to)
    }
}

pub struct LockLog {
    /// In the order in which they began.
    spans: Vec<SpanRecord>,
    /// The last end in each block of them.
    block_ends: Vec<Tick>,
    /// The tick from which brief spans are left out.
    pub thinned_from: Option<Tick>,
    stacks: StackTable,
    symbols: Symbols,
}

impl LockLog {
    /// It replays the run once.
    pub fn collect(run: &mut Run<'_>) -> Result<LockLog> {
        let (holdings, holds, waits, wants, turn_began, thinned_from) = Default::default();
        let earlier = EarlierHolds::new(run)?;
        let mut collector =
            SpanCollector { holdings, earlier, holds, waits, wants, turn_began, thinned_from };
        track_locks(run, Tick::ZERO..run.end(), &mut collector)?;
        let SpanCollector { holds: mut spans, earlier, waits, wants, thinned_from, .. } = collector;
        spans.extend(earlier.all().iter().map(|&(Hold { lock, thread, tick: from, .. }, to)| SpanRecord {
            lock,
            thread,
            state: LockState::Held,
            from,
            to,
            stack: StackId::EMPTY,
            pc: None,
        }));
        spans.extend(waits);
        spans.extend(wants.into_iter().filter(|want| want.is_contended).map(|want| want.span));
        spans.sort_unstable_by_key(|span| span.from);
        let block_ends = spans.chunks(BLOCK).filter_map(|block| block.iter().map(|it| it.to).max()).collect();
        Ok(LockLog { spans, block_ends, thinned_from, stacks: run.stacks(), symbols: run.symbols.clone() })
    }

    /// Those that overlap `ticks`, in the order in which they began.
    pub fn during(&self, ticks: RangeInclusive<Tick>) -> impl Iterator<Item = &SpanRecord> {
        let (first, last) = ticks.into_inner();
        let begun = &self.spans[..self.spans.partition_point(|span| span.from <= last)];
        let blocks = begun.chunks(BLOCK).zip(&self.block_ends).filter(move |(_, end)| **end >= first);
        blocks.flat_map(|(block, _)| block).filter(move |span| span.to >= first)
    }

    /// The user's line that took the lock, or asked for it.
    pub fn site(&self, span: &SpanRecord) -> Site {
        let pcs = span.pc.into_iter().chain(self.stacks.outward(span.stack).map(|(_, call)| call));
        self.symbols.site(pcs, span.from).unwrap_or_else(Site::before_trace)
    }
}

struct SpanCollector<'a> {
    holdings: Holdings,
    earlier: EarlierHolds<'a>,
    /// In the order in which they began.
    holds: Vec<SpanRecord>,
    waits: Vec<SpanRecord>,
    /// At most one for each thread.
    wants: Vec<Want>,
    turn_began: Tick,
    thinned_from: Option<Tick>,
}

struct Want {
    span: SpanRecord,
    /// The lock has been held since it was asked for.
    is_contended: bool,
}

impl LockObserver for SpanCollector<'_> {
    const SEES_LOADER: bool = false;

    fn on_event(&mut self, event: &LockEvent, pc: Option<GuestAddr>, context: &mut Context<'_>) {
        let LockEvent { lock, thread, tick, action } = *event;
        let mut span =
            |state| SpanRecord { lock, thread, state, from: tick, to: NEVER, stack: context.stack(), pc };
        if self.earlier.note(event, &self.holdings) {
            self.wants.iter_mut().for_each(|want| want.is_contended |= want.span.lock == lock);
        }
        let is_retaken = self.holdings.hold(thread, lock).is_some();
        let SpanCollector { holdings, holds, turn_began, thinned_from, .. } = self;
        holdings.apply(event, |ended: Hold| {
            let Ok(index) = holds.binary_search_by_key(&ended.tick, |span| span.from) else { return };
            if thinned_from.is_some_and(|from| ended.tick >= from.max(*turn_began)) {
                holds.remove(index);
            } else {
                holds[index].to = tick;
            }
        });
        match action {
            LockAction::Wants { .. } => {
                let is_contended = self.holdings.on(lock).next().is_some();
                self.wants.push(Want { span: span(LockState::Waiting), is_contended });
            }
            LockAction::Acquired { mode, .. } => {
                self.end_want(thread, tick);
                self.wants.iter_mut().for_each(|want| want.is_contended |= want.span.lock == lock);
                if self.holds.len() >= MOST_HOLDS {
                    self.thinned_from.get_or_insert(tick);
                }
                if !is_retaken {
                    self.holds.push(span(if mode == LockMode::Shared {
                        LockState::Shared
                    } else {
                        LockState::Held
                    }));
                }
            }
            LockAction::GaveUp => self.end_want(thread, tick),
            _ => {}
        }
    }

    fn on_switch(&mut self, context: &Context<'_>) {
        self.turn_began = context.tick;
    }
}

impl SpanCollector<'_> {
    /// It was a wait if the lock was in use, and other threads ran meanwhile.
    fn end_want(&mut self, thread: ThreadId, tick: Tick) {
        let Some(index) = self.wants.iter().position(|want| want.span.thread == thread) else { return };
        let Want { span, is_contended } = self.wants.swap_remove(index);
        if is_contended && span.from <= self.turn_began {
            self.waits.push(SpanRecord { to: tick, ..span });
        }
    }
}
