//! Answers probes on rr.
//!
//! rr has no probes, only breakpoints, watchpoints and single steps, and each stop is a round trip. So a scan first
//! searches, at full speed, for the slots in which something hits (`spans` explains slots). It then steps through
//! those alone, and works out each state's hits from its registers and its instruction. A watch on a variable that
//! is written twice thus steps through two slots. Where no breakpoints would do, as for every call or for much
//! memory, the scan is *dense*: it steps through every slot, and fails at a limit.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Registers, ThreadId, Tick};
use raconteur_core::timeline::{Context, Frame, Hit, Observer, Probes, StackTable, kernel_reads};
use raconteur_core::trace::{Cause, Effect};
use rustc_hash::FxHashMap;

use super::frames::{StackCache, roll};
use super::inferior::Inferior;
use super::loops::{SkippedLoop, hidden_by_gap};
use super::search::{BackwardSearch, ForwardSearch, MOST_WATCHED, SlotHit, Triggers, slots_of, with_ticks};
use super::spans::{SLOT, Span, tick_of};
use super::unwind::unwind;
use super::walker::{States, Walker};
use crate::error::{EngineError, Result};
use crate::unwind::Encoded;

/// The instructions that one question may step through.
const MOST_STEPS: u64 = 300_000;
/// The calls that one question may follow.
const MOST_CALLS: u32 = 1_000;
/// In a longer stretch the calls are counted first, which is far quicker than following them.
const COUNTED_FROM: u64 = 20_000;

/// A probed function that has been entered and not left.
struct EnteredCall {
    thread: ThreadId,
    entry: GuestAddr,
    entered: Tick,
    return_slot: GuestAddr,
    returns_to: Option<GuestAddr>,
    result_at: Option<GuestAddr>,
    frames: Vec<Frame>,
}

pub struct RrScan<'a, 'o> {
    walker: &'a mut Walker,
    stacks: &'a mut StackCache,
    ticks: Range<Tick>,
    probes: &'a Probes,
    table: &'a StackTable,
    observer: &'a mut Observer<'o>,
    executed: BTreeSet<GuestAddr>,
    /// The indices of the captures at each instruction.
    captures: FxHashMap<GuestAddr, Vec<usize>>,
    /// The probed functions, each with the argument through which it gives its result.
    entries: FxHashMap<GuestAddr, Option<usize>>,
    triggers: Triggers,
    /// No breakpoints would do, so every instruction is stepped through.
    is_dense: bool,
    /// In a dense scan forward, each thread's stack, followed through its calls and returns.
    followed: FxHashMap<ThreadId, Vec<Frame>>,
    open: Vec<EnteredCall>,
    /// How many instructions lead from a call's site to a function's entry.
    leads: FxHashMap<(GuestAddr, GuestAddr), u64>,
    steps: u64,
    calls: u32,
    /// Where the observer asked to stop.
    halted: Option<Tick>,
}

impl<'a, 'o> RrScan<'a, 'o> {
    pub fn new(
        walker: &'a mut Walker,
        stacks: &'a mut StackCache,
        ticks: Range<Tick>,
        probes: &'a Probes,
        table: &'a StackTable,
        observer: &'a mut Observer<'o>,
    ) -> Self {
        let entries: FxHashMap<_, _> =
            probes.functions.iter().map(|function| (function.entry, function.result_through)).collect();
        let executed: BTreeSet<_> = probes.executed.iter().copied().collect();
        let mut captures: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (index, capture) in probes.captures.iter().enumerate() {
            captures.entry(capture.pc).or_default().push(index);
        }
        let watched = probes.watches.iter().map(|watch| watch.range.len()).fold(0, u64::saturating_add);
        let triggers = Triggers {
            code: executed.iter().chain(captures.keys()).chain(entries.keys()).copied().collect(),
            sp: None,
            watched: probes.watches.iter().map(|watch| watch.range).collect(),
            reads: probes.watches.iter().any(|watch| watch.reads),
        };
        RrScan {
            ticks: ticks.start..ticks.end.min(walker.spans.end()),
            is_dense: probes.steps || probes.calls || watched > MOST_WATCHED,
            walker,
            stacks,
            probes,
            table,
            observer,
            executed,
            captures,
            entries,
            triggers,
            followed: FxHashMap::default(),
            open: Vec::new(),
            leads: FxHashMap::default(),
            steps: 0,
            calls: 0,
            halted: None,
        }
    }

    pub fn forward(mut self) -> Result<()> {
        let slots = slots_of(&self.ticks);
        // rr cannot be stopped at a count, so a short way is quicker to step through.
        let is_short = slots.end - slots.start <= 4;
        let is_searched = !self.is_dense && !is_short;
        if is_searched && !self.entries.is_empty() && slots.end - slots.start > COUNTED_FROM {
            let entries = Triggers::code(self.entries.keys().copied(), None);
            // A hit takes two stops, and some more go to following the mappings.
            entries.slots_with(self.walker, slots.clone(), 3 * MOST_CALLS)?.map_err(|_| too_many_calls())?;
        }
        let planned = match is_searched && !self.triggers.takes_one_pass() {
            true => self.triggers.slots_with(self.walker, slots.clone(), u32::MAX)?.ok(),
            false => None,
        };
        let mut search = is_searched.then(|| ForwardSearch::new(&self.triggers));
        let mut from = slots.start;
        while from < slots.end && self.halted.is_none() {
            let whole = |slot| SlotHit { slot, is_at_hit: false };
            let found = match (&planned, &mut search) {
                (Some(planned), _) => planned.range(from..).next().copied().map(whole),
                (_, Some(_)) if self.triggers.is_empty() => None,
                (_, Some(search)) if self.walker.known(from).is_none() => {
                    self.walker.enter(from)?;
                    search.next(self.walker, &self.triggers, from..slots.end)?
                }
                _ => Some(whole(from)),
            };
            let states = found.as_ref().map(|found| self.states(found)).transpose()?;
            let slot = found.map_or(slots.end, |found| found.slot);
            for span in spans_ending_in(&self.walker.spans.clone().all, from..slot) {
                self.report_event(span)?;
            }
            let Some(states) = states else { break };
            for (index, (tick, state)) in with_ticks(slot, &states).enumerate() {
                self.report_state(tick, state, states.get(index + 1), true)?;
            }
            self.walker.rr.progress.check()?;
            self.walker.rr.progress.report(slot - slots.start, slots.end - slots.start);
            from = slot + 1;
        }
        Ok(())
    }

    pub fn backward(mut self) -> Result<Option<Tick>> {
        let (slots, spans) = (slots_of(&self.ticks), self.walker.spans.clone());
        let mut search = BackwardSearch::new(slots, self.is_dense);
        while let Some((window, mut hits)) = search.next(self.walker, &self.triggers)? {
            let with_states = hits.clone();
            hits.extend(spans_ending_in(&spans.all, window).map(Span::last_slot));
            for slot in hits.into_iter().rev() {
                if with_states.contains(&slot) {
                    let states = self.states(&SlotHit { slot, is_at_hit: false })?;
                    for (index, state) in states.iter().enumerate().rev() {
                        let tick = tick_of(slot, states.len() - 1 - index);
                        self.report_state(tick, state, states.get(index + 1), false)?;
                    }
                } else {
                    self.report_event(spans.of(slot))?;
                }
                if self.halted.is_some() {
                    return Ok(self.halted);
                }
            }
        }
        Ok(None)
    }

    /// Stacks are unwound on the way, since going back for one costs a seek.
    fn states(&mut self, &SlotHit { slot, is_at_hit }: &SlotHit) -> Result<States> {
        let (mut unwound, mut index) = (Vec::new(), 0);
        let (entries, executed, is_dense) = (&self.entries, &self.executed, self.is_dense);
        let with_stacks = self.probes.stacks;
        let mut visit = |rr: &mut Inferior| {
            let pc = rr.client()?.stop.registers.pc;
            if !is_dense && (entries.contains_key(&pc) || (with_stacks && executed.contains(&pc))) {
                unwound.push((index, unwind(rr)?));
            }
            index += 1;
            Ok(())
        };
        let states = match self.walker.known(slot) {
            _ if is_at_hit && self.triggers.watched.is_empty() => {
                match self.walker.walk_on(slot, &mut visit)? {
                    Some(rest) => rest,
                    None => return self.states(&SlotHit { slot, is_at_hit: false }),
                }
            }
            Some(known) => known,
            None => self.walker.walk(slot, &mut visit)?,
        };
        for (index, stack) in unwound {
            self.stacks.remember(tick_of(slot, states.len() - 1 - index), stack);
        }
        self.steps += states.len() as u64;
        if self.is_dense && self.steps > MOST_STEPS {
            return Err(EngineError::TooSlowOnRr(format!(
                "on rr this takes a step for each instruction, and there are over {MOST_STEPS}; watch at most {MOST_WATCHED} bytes, or record with the built-in recorder"
            )));
        }
        Ok(states)
    }

    fn report_state(
        &mut self,
        tick: Tick,
        state: &Registers,
        next: Option<&Registers>,
        is_forward: bool,
    ) -> Result<()> {
        if !self.ticks.contains(&tick) || self.halted.is_some() {
            return Ok(());
        }
        let spans = self.walker.spans.clone();
        let (span, pc) = (spans.at(tick), state.pc);
        let follows = self.is_dense && is_forward && self.probes.needs_stacks();
        if follows && !self.followed.contains_key(&span.event.thread) {
            self.followed.insert(span.event.thread, self.stacks.dated_frames(self.walker, tick)?);
        }
        if let Some(skipped) = self.walker.skipped_loops.get(&tick).cloned() {
            self.report_skipped_loop(tick, &skipped)?;
        } else if span.runs_at(tick) {
            self.report_returns(tick, state)?;
            if self.probes.steps {
                self.report(Hit::Step { pc }, tick, None)?;
            }
            if self.executed.contains(&pc) {
                self.report(Hit::Executed { registers: state }, tick, None)?;
            }
            if self.entries.contains_key(&pc) {
                self.report_entry(tick, state)?;
            }
            self.report_captures(tick, state)?;
            self.report_accesses(tick, state, next)?;
            if follows || self.probes.calls {
                self.report_branch(tick, state, next)?;
            }
        }
        if tick == span.event.tick { self.report_event(span) } else { Ok(()) }
    }

    fn report_captures(&mut self, tick: Tick, state: &Registers) -> Result<()> {
        for index in self.captures.get(&state.pc).cloned().unwrap_or_default() {
            let walker = RefCell::new(&mut *self.walker);
            let read_word = |address| word_at(&mut walker.borrow_mut(), tick, address);
            if let Some((known, words)) = self.probes.captures[index].interpret(state, &read_word) {
                self.report(Hit::Captured { index, known, words: &words }, tick, None)?;
            }
        }
        Ok(())
    }

    fn report_skipped_loop(&mut self, tick: Tick, skipped: &SkippedLoop) -> Result<()> {
        if self.is_dense
            || skipped.may_run(&self.triggers.code)
            || self.triggers.may_access_in(self.walker, tick, skipped)?
        {
            if !self.probes.allows_gaps {
                return Err(hidden_by_gap(tick));
            }
            self.report(Hit::Gap, tick, Some(&mut []))?;
        }
        self.followed.remove(&self.walker.spans.at(tick).event.thread);
        Ok(())
    }

    fn report_accesses(&mut self, tick: Tick, state: &Registers, next: Option<&Registers>) -> Result<()> {
        if self.probes.watches.is_empty() {
            return Ok(());
        }
        let decoded = self.walker.rr.instruction(state.pc, tick.0 / SLOT);
        for touch in decoded.touches(state, next.map_or(0, |next| next[Gpr::Rcx])) {
            let mask = self.walker.masks.get(&tick);
            let Some(range) = mask.map_or(Some(touch.range), |&mask| decoded.under_mask(touch.range, mask))
            else {
                continue;
            };
            self.report_access(state.pc, range, (touch.reads, touch.writes), false, tick)?;
        }
        Ok(())
    }

    fn report_access(
        &mut self,
        pc: GuestAddr,
        range: AddrRange,
        (reads, writes): (bool, bool),
        by_kernel: bool,
        tick: Tick,
    ) -> Result<()> {
        let mut watches = self.probes.watches.iter();
        if watches
            .any(|watch| watch.range.overlaps(range) && (watch.reads && reads || watch.writes && writes))
        {
            self.report(Hit::Access { pc, range, reads, writes, by_kernel }, tick, None)?;
        }
        Ok(())
    }

    fn report_branch(&mut self, tick: Tick, state: &Registers, next: Option<&Registers>) -> Result<()> {
        let (decoded, pc) = (self.walker.rr.instruction(state.pc, tick.0 / SLOT), state.pc);
        let is_call_or_return = decoded.is_call() || decoded.is_return();
        let target = match next {
            Some(next) => next.pc,
            None if is_call_or_return => self.walker.state(tick + 1)?.1.pc,
            None => return Ok(()),
        };
        if self.probes.calls && is_call_or_return {
            let hit = if decoded.is_call() { Hit::Call { pc, target } } else { Hit::Return { pc, target } };
            self.report(hit, tick, None)?;
        }
        if let Some(frames) = self.followed.get_mut(&self.walker.spans.at(tick).event.thread) {
            roll(&mut self.walker.rr, frames, tick, state, target);
        }
        Ok(())
    }

    fn report_entry(&mut self, tick: Tick, state: &Registers) -> Result<()> {
        let (thread, entry, sp) = (self.walker.spans.at(tick).event.thread, state.pc, state.sp());
        // A loop that starts at a function's first instruction is not another call.
        if self.open.iter().any(|call| (call.entry, call.return_slot) == (entry, sp)) {
            return Ok(());
        }
        self.calls += 1;
        if self.calls > MOST_CALLS {
            return Err(too_many_calls());
        }
        let mut frames = match self.followed.get(&thread) {
            Some(followed) => followed.clone(),
            None => self.frames_on_entry(tick, entry)?,
        };
        let arguments = Gpr::CALL_ARGUMENTS.map(|argument| state[argument]);
        self.report(Hit::Entered { entry, arguments }, tick, Some(&mut frames))?;
        let call = frames.iter().rfind(|frame| !frame.tail_jump).filter(|call| call.return_slot == sp);
        let returns_to = call
            .map(|call| GuestAddr(self.walker.rr.instruction(call.site, tick.0 / SLOT).encoding().next_ip()));
        self.triggers.code.extend(returns_to);
        let result_at = self.entries[&entry].and_then(|index| arguments.get(index)).copied().map(GuestAddr);
        let call =
            EnteredCall { thread, entry, entered: tick, return_slot: sp, returns_to, result_at, frames };
        self.open.push(call);
        Ok(())
    }

    /// Only the innermost call gets its own tick.
    fn frames_on_entry(&mut self, tick: Tick, entry: GuestAddr) -> Result<Vec<Frame>> {
        let mut frames = self.stacks.frames(self.walker, tick)?;
        let Some(mut call) = frames.pop() else { return Ok(frames) };
        let is_near = |called: Tick| called.0 / SLOT == tick.0 / SLOT && tick.since(called) <= 4;
        let is_spans_start = self.walker.spans.at(tick).slots.start == tick.0 / SLOT;
        if let Some(&lead) = self.leads.get(&(call.site, entry)).filter(|_| !is_spans_start) {
            call.tick = tick.back(lead);
            frames.push(call);
            return Ok(frames);
        }
        let opened = self.stacks.date_with_jumps(self.walker, call, entry, tick)?;
        if let [call] = opened[..]
            && is_near(call.tick)
        {
            self.leads.insert((call.site, entry), tick.since(call.tick));
        }
        frames.extend(opened);
        Ok(frames)
    }

    /// A return is noticed one instruction late, where it leads.
    fn report_returns(&mut self, tick: Tick, state: &Registers) -> Result<()> {
        if self.open.is_empty() {
            return Ok(());
        }
        let thread = self.walker.spans.at(tick).event.thread;
        while let Some(index) = self.open.iter().rposition(|call| call.thread == thread)
            && self.open[index].return_slot < state.sp()
            && self.walker.rr.code.is_in_rr(state.pc) == Some(false)
        {
            let mut call = self.open.remove(index);
            let has_returned = call.returns_to == Some(state.pc) && state.sp() == call.return_slot + 8;
            let result = match call.result_at {
                _ if !has_returned => None,
                // As with posix_memalign, a status other than 0 means that nothing was stored.
                Some(_) if state[Gpr::Rax] as u32 != 0 => Some(0),
                Some(pointer) => {
                    self.walker.go_to(tick).and_then(|_| self.walker.rr.client()?.word(pointer))?
                }
                None => Some(state[Gpr::Rax]),
            };
            if let Some(address) = call.returns_to.filter(|address| !self.executed.contains(address))
                && !self.entries.contains_key(&address)
                && !self.captures.contains_key(&address)
                && self.open.iter().all(|other| other.returns_to != Some(address))
            {
                self.triggers.code.remove(&address);
            }
            let hit = Hit::Left { entry: call.entry, entered: call.entered, result };
            self.report(hit, tick.back(has_returned.into()), Some(&mut call.frames))?;
        }
        Ok(())
    }

    fn report_event(&mut self, span: &Span) -> Result<()> {
        let (event, state) = (&span.event, &span.rr.registers);
        if !self.ticks.contains(&event.tick) {
            return Ok(());
        }
        if self.probes.syscalls && matches!(event.cause, Cause::Syscall { .. }) {
            self.report(Hit::Executed { registers: state }, event.tick, None)?;
        }
        self.report(Hit::Event(event), event.tick, Some(&mut []))?;
        if let (Cause::Syscall { number, result, .. }, true) = (&event.cause, self.triggers.reads) {
            // The buffers of a `writev` are left out, since finding them would take a seek.
            for range in kernel_reads::ranges(*number, *result, state, &|_| None) {
                self.report_access(state.pc, range, (true, false), true, event.tick)?;
            }
        }
        for effect in &event.effects {
            match (effect, self.followed.get_mut(&event.thread)) {
                (Effect::Written(range), _) => {
                    self.report_access(state.pc, *range, (false, true), true, event.tick)?
                }
                (Effect::Registers(handler), Some(frames)) if matches!(event.cause, Cause::Signal(_)) => {
                    frames.push(Frame::call(state.pc, handler.pc, handler.sp(), event.tick));
                }
                _ => {}
            }
        }
        span.switch.iter().try_for_each(|switch| self.report(Hit::Event(switch), event.tick, Some(&mut [])))
    }

    fn report(&mut self, hit: Hit<'_>, tick: Tick, frames: Option<&mut [Frame]>) -> Result<()> {
        if self.halted.is_some() {
            return Ok(());
        }
        let thread = self.walker.spans.at(tick).event.thread;
        let mut unwound = Vec::new();
        let frames = match (frames, self.followed.get_mut(&thread)) {
            (Some(frames), _) => frames,
            (None, Some(followed)) => followed,
            (None, None) => {
                if self.probes.stacks {
                    unwound = self.stacks.frames(self.walker, tick)?;
                }
                &mut unwound
            }
        };
        let walker = RefCell::new(&mut *self.walker);
        let read_word = |address| word_at(&mut walker.borrow_mut(), tick, address);
        if (self.observer)(hit, &mut Context::new(tick, thread, frames, self.table, &read_word)).is_break() {
            self.halted = Some(tick);
        }
        Ok(())
    }
}

fn word_at(walker: &mut Walker, tick: Tick, address: GuestAddr) -> Option<u64> {
    walker.go_to(tick).and_then(|_| walker.rr.client()?.word(address)).ok().flatten()
}

fn too_many_calls() -> EngineError {
    EngineError::TooSlowOnRr(format!(
        "on rr each call takes a breakpoint, and there are over {MOST_CALLS}; record with the built-in recorder"
    ))
}

fn spans_ending_in(spans: &[Span], slots: Range<u64>) -> impl Iterator<Item = &Span> {
    let rest = &spans[spans.partition_point(|span| span.last_slot() < slots.start)..];
    rest.iter().take_while(move |span| span.last_slot() < slots.end)
}
