//! Where threads take their locks, from one scan.

use std::collections::BTreeMap;
use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::Context;
use raconteur_core::trace::History;
use rustc_hash::FxHashMap;

use super::{OLDEST_CALL, Preemption, PreemptionKind, Stop};
use crate::Run;
use crate::locks::{LockAction, LockEvent, LockObserver, track_locks};

/// A program with more locks, or sections, does much the same with the rest.
const MOST_KEPT: usize = 1 << 18;
/// The pairs grow as the square of this.
const MOST_USES_OF_A_LOCK: usize = 24;

/// A place at which a thread has used a lock.
#[derive(Clone, Copy)]
struct LockUse {
    stop: Stop,
    thread: ThreadId,
}

pub struct CriticalSections<'a> {
    symbols: &'a Symbols,
    history: &'a History,
    is_user: FxHashMap<GuestAddr, bool>,
    /// What each thread holds, oldest first, and where it took that.
    held: FxHashMap<ThreadId, Vec<(GuestAddr, Stop)>>,
    /// For each lock and condition variable, each place with the first two threads that came there.
    uses: FxHashMap<GuestAddr, Vec<LockUse>>,
    /// By the lock that was held and then the one that was taken, likewise.
    nested: BTreeMap<[GuestAddr; 2], Vec<LockUse>>,
    /// The outermost sections of each thread, in order, with their last ticks.
    sections: FxHashMap<ThreadId, Vec<(Stop, Tick)>>,
}

impl<'a> CriticalSections<'a> {
    pub fn of(run: &mut Run<'a>, ticks: Range<Tick>) -> Result<CriticalSections<'a>> {
        let (symbols, history) = (run.symbols, run.history);
        let (is_user, held, uses, nested, sections) = Default::default();
        let mut found = CriticalSections { symbols, history, is_user, held, uses, nested, sections };
        track_locks(run, ticks, &mut found)?;
        Ok(found)
    }

    /// The outermost section that the thread which runs at `tick` is in.
    pub fn around(&self, tick: Tick) -> Option<Stop> {
        let sections = self.sections.get(&self.history.thread_at(tick))?;
        let &(section, _) = sections.get(sections.partition_point(|&(_, end)| end < tick))?;
        (section.tick <= tick).then_some(section)
    }

    /// One for each two instructions, the earliest first.
    pub fn preemptions(&self) -> Vec<Preemption> {
        let mut found = FxHashMap::default();
        let mut pair_up = |kind, ones: &[LockUse], others: &[LockUse]| {
            for (one, other) in ones.iter().flat_map(|one| others.iter().map(move |other| (one, other))) {
                let mut stops = [one.stop, other.stop];
                stops.sort_by_key(|stop| stop.tick);
                let key = (stops[0].pc.min(stops[1].pc), stops[0].pc.max(stops[1].pc));
                if one.thread != other.thread {
                    found.entry(key).or_insert(Preemption { kind, stops });
                }
            }
        };
        for (&[outer, inner], ones) in &self.nested {
            self.nested
                .get(&[inner, outer])
                .into_iter()
                .for_each(|others| pair_up(PreemptionKind::Inversion, ones, others));
        }
        for (&[_, inner], ones) in &self.nested {
            let onward = self.nested.range([inner, GuestAddr(0)]..=[inner, GuestAddr(u64::MAX)]);
            onward
                .take(MOST_USES_OF_A_LOCK)
                .for_each(|(_, others)| pair_up(PreemptionKind::Chain, ones, others));
        }
        self.uses.values().for_each(|uses| pair_up(PreemptionKind::Contention, uses, uses));
        let mut found = Vec::from_iter(found.into_values());
        found.sort_by_key(|preemption| preemption.stops.map(|stop| stop.tick));
        found
    }

    /// The user's instruction behind an event, or else the innermost that is known.
    fn stop_for(&mut self, pc: Option<GuestAddr>, context: &Context<'_>) -> Option<Stop> {
        let calls = context.frames().iter().rev().map(|call| Stop::at(call.site, call.tick));
        let mut stops = pc.map(|pc| Stop::at(pc, context.tick)).into_iter().chain(calls).peekable();
        let innermost = stops.peek().copied()?;
        let mut is_user = |stop: &Stop| {
            *self.is_user.entry(stop.pc).or_insert_with(|| self.symbols.is_user(stop.pc, stop.tick))
        };
        let is_near = |stop: &Stop| innermost.tick.since(stop.tick) <= OLDEST_CALL;
        Some(stops.take_while(is_near).find(&mut is_user).unwrap_or(innermost))
    }

    fn note_use(&mut self, event: &LockEvent, stop: Stop) {
        if self.uses.len() < MOST_KEPT {
            note(self.uses.entry(event.lock).or_default(), stop, event.thread);
        }
    }
}

impl LockObserver for CriticalSections<'_> {
    fn on_event(&mut self, event: &LockEvent, pc: Option<GuestAddr>, context: &mut Context<'_>) {
        match event.action {
            LockAction::Acquired { .. } => {
                let Some(stop) = self.stop_for(pc, context) else { return };
                let held = self.held.entry(event.thread).or_default();
                let outer =
                    held.iter().rev().take(MOST_USES_OF_A_LOCK).filter(|(outer, _)| *outer != event.lock);
                for &(outer, _) in outer.take(MOST_KEPT.saturating_sub(self.nested.len())) {
                    note(self.nested.entry([outer, event.lock]).or_default(), stop, event.thread);
                }
                held.push((event.lock, stop));
            }
            LockAction::Released => {
                let held = self.held.entry(event.thread).or_default();
                let Some(index) = held.iter().rposition(|&(lock, _)| lock == event.lock) else { return };
                let (_, taken) = held.remove(index);
                let stop =
                    Stop { last: self.stop_for(pc, context).map_or(taken.pc, |release| release.pc), ..taken };
                let sections = self.sections.entry(event.thread).or_default();
                if index == 0 && sections.len() < MOST_KEPT {
                    sections.push((stop, event.tick));
                }
                self.note_use(event, stop);
            }
            LockAction::Sleeps | LockAction::Signals => {
                self.stop_for(pc, context).into_iter().for_each(|stop| self.note_use(event, stop));
            }
            _ => {}
        }
    }
}

/// Adds a use, if it is new.
fn note(uses: &mut Vec<LockUse>, stop: Stop, thread: ThreadId) {
    let mut threads = uses.iter().filter(|known| known.stop.pc == stop.pc).map(|known| known.thread);
    let is_new = threads.next().is_none_or(|first| first != thread && threads.next().is_none());
    if is_new && uses.len() < MOST_USES_OF_A_LOCK {
        uses.push(LockUse { stop, thread });
    }
}
