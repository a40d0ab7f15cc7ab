//! Call stacks at any tick. rr keeps no shadow stack, so they are unwound, and what unwinding cannot tell is
//! searched for in the past.
//!
//! - A frame is *dated*, that is, given the tick of its call, by finding the last time that its call site ran
//!   with its stack pointer.
//! - A tail jump leaves no frame. If the called function is not the one that is running, the last jump out
//!   of it is searched for in the same way.
//! - A stack is *repaired* where a return address has been overwritten. The last call that wrote that word
//!   made the frame, and the stack at that call has the rest.

use std::ops::Range;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Registers, Tick};
use raconteur_core::timeline::Frame;
use raconteur_core::trace::{Cause, Effect, Mapping};
use rustc_hash::FxHashMap;

use super::inferior::Inferior;
use super::search::Triggers;
use super::spans::{SLOT, Spans};
use super::unwind::unwind;
use super::walker::Walker;
use crate::error::Result;
use crate::unwind::{Backtrace, Encoded, Flaw, leaves};

/// Of a deeper stack, the outer calls are given the tick of the outermost one that was looked up.
const MOST_DATED: usize = 24;

const MOST_KEPT_FRAMES: usize = 1 << 21;
const MOST_TAIL_JUMPS: usize = 4;
/// How many slots back a state is looked for whose stack can be unwound.
const REPAIR_REACH: u64 = 8;

/// What has been worked out so far.
#[derive(Default)]
pub struct StackCache {
    unwound: FxHashMap<Tick, Vec<Frame>>,
    kept_frames: usize,
    /// For a call's site and return slot: from each time it was made, to when it was last seen open.
    open: FxHashMap<(GuestAddr, GuestAddr), Vec<Range<Tick>>>,
    /// Where entries of PLTs lead, by their address and mapping.
    bindings: FxHashMap<(GuestAddr, Option<Mapping>), GuestAddr>,
    /// Repairs that are under way, each of which may need another.
    repairs: u32,
}

impl StackCache {
    /// Keeps a stack that was unwound in passing, if it is whole.
    pub fn remember(&mut self, tick: Tick, unwound: Backtrace) {
        if unwound.flaw.is_none() {
            self.keep(tick, unwound.outermost_first(tick));
        }
    }

    fn keep(&mut self, tick: Tick, frames: Vec<Frame>) {
        if self.kept_frames > MOST_KEPT_FRAMES {
            (self.unwound, self.kept_frames) = (FxHashMap::default(), 0);
        }
        self.kept_frames += frames.len() + 1;
        self.unwound.insert(tick, frames);
    }

    /// The open calls at `tick`, outermost first, each with some tick at which it is open.
    pub fn frames(&mut self, walker: &mut Walker, tick: Tick) -> Result<Vec<Frame>> {
        if let Some(known) = self.unwound.get(&tick) {
            return Ok(known.clone());
        }
        let tick = walker.go_to(tick)?;
        let unwound = unwind(&mut walker.rr)?;
        let mut frames = unwound.outermost_first(tick);
        if let Some(flaw) = unwound.flaw.filter(|_| self.repairs < 4) {
            self.repairs += 1;
            let repaired = self.repair(walker, flaw, &frames, tick);
            self.repairs -= 1;
            frames = repaired?.unwrap_or(frames);
        }
        self.keep(tick, frames.clone());
        Ok(frames)
    }

    /// The whole stack, of which `inner` is all that can be unwound at `tick`.
    fn repair(
        &mut self,
        walker: &mut Walker,
        flaw: Flaw,
        inner: &[Frame],
        tick: Tick,
    ) -> Result<Option<Vec<Frame>>> {
        let call = match flaw {
            Flaw::Overwritten { slot, .. } => {
                let inside = inner.first().map_or(walker.state(tick)?.1.pc, |outermost| outermost.site);
                match last_call_through(walker, slot, tick)? {
                    Some(call) if self.leads_to(walker, call, inside, tick)? => Some(call),
                    // No call made the frame, as with the first of a coroutine.
                    _ => return Ok(None),
                }
            }
            Flaw::Lost => None,
        };
        let outer = match (call, inner.first()) {
            (Some(call), _) => {
                let outer = self.frames(walker, call.tick)?;
                if outer.is_empty() {
                    let returns_to =
                        walker.rr.instruction(call.site, call.tick.0 / SLOT).encoding().next_ip();
                    walker.rr.roots.insert((call.return_slot, GuestAddr(returns_to)), call);
                }
                [outer, vec![call]].concat()
            }
            (None, Some(outermost)) => {
                let called = self.date(walker, outermost)?;
                if called == tick { Vec::new() } else { self.frames(walker, called)? }
            }
            (None, None) => return self.roll_up_to(walker, tick),
        };
        Ok(Some([&outer, inner].concat()))
    }

    /// Whether `call` may be what led to the function that is at `inside` at `tick`.
    fn leads_to(&mut self, walker: &mut Walker, call: Frame, inside: GuestAddr, tick: Tick) -> Result<bool> {
        let reached =
            self.date_with_jumps(walker, call, inside, tick)?.pop().map_or(call.target, |last| last.target);
        walker.rr.map_at(tick.0 / SLOT);
        Ok(walker.rr.code.is_stub(reached)
            || walker.rr.code.function(inside).is_none_or(|function| function.contains(&reached)))
    }

    /// Follows the calls and returns from a little earlier, as after a jump to nowhere.
    fn roll_up_to(&mut self, walker: &mut Walker, tick: Tick) -> Result<Option<Vec<Frame>>> {
        let (last, first) = (tick.0 / SLOT, walker.spans.at(tick).slots.start);
        for start in (last.saturating_sub(REPAIR_REACH).max(first)..=last).rev() {
            let from = walker.go_to(Tick(start * SLOT))?;
            if from >= tick || unwind(&mut walker.rr).map(|it| it.flaw.is_some() && it.frames.is_empty())? {
                continue;
            }
            let mut frames = self.frames(walker, from)?;
            let mut now = walker.state(from)?;
            while now.0 < tick {
                let next = walker.state(now.0 + 1)?;
                roll(&mut walker.rr, &mut frames, now.0, &now.1, next.1.pc);
                now = next;
            }
            return Ok(Some(frames));
        }
        Ok(None)
    }

    /// The open calls at `tick`, outermost first, with their own ticks and with tail jumps.
    pub fn dated_frames(&mut self, walker: &mut Walker, tick: Tick) -> Result<Vec<Frame>> {
        let mut frames = self.frames(walker, tick)?;
        let (mut until, state) = walker.state(tick)?;
        let (mut inside, mut dated) = (state.pc, Vec::new());
        while let Some(frame) = frames.pop_if(|_| dated.len() < MOST_DATED) {
            let opened = self.date_with_jumps(walker, frame, inside, until)?;
            (inside, until) = (frame.site, opened[0].tick);
            dated.extend(opened.into_iter().rev());
        }
        frames.iter_mut().for_each(|frame| frame.tick = frame.tick.min(until));
        frames.extend(dated.into_iter().rev());
        Ok(frames)
    }

    /// A call, and the tail jumps that led from it to the function that is at `inside` at `until`.
    pub fn date_with_jumps(
        &mut self,
        walker: &mut Walker,
        mut call: Frame,
        inside: GuestAddr,
        until: Tick,
    ) -> Result<Vec<Frame>> {
        if call.tail_jump {
            return Ok(vec![call]);
        }
        call.tick = call.tick.min(until);
        call.tick = self.date(walker, &call)?;
        call.target = self.callee(walker, &call, until)?.unwrap_or(call.target);
        let mut opened = vec![call];
        walker.rr.map_at(until.0 / SLOT);
        let Some(goal) = walker.rr.code.function(inside) else { return Ok(opened) };
        while let Some(&Frame { target, return_slot, tick, .. }) = opened.last()
            && !goal.contains(&target)
            && opened.len() <= MOST_TAIL_JUMPS
            && let Some(function) = walker.rr.code.function(target)
        {
            let jumps =
                walker.rr.code.sweep(target).into_iter().flatten().filter(|jump| leaves(jump, &function));
            let triggers = Triggers::code(jumps.map(|jump| GuestAddr(jump.ip())), Some(return_slot));
            let found =
                triggers.last_state(walker, tick + 1..until, |_, _, state| triggers.stops_at(state))?;
            let Some(jumped) = found else { break };
            let (site, next) = (walker.state(jumped)?.1.pc, walker.state(jumped + 1)?.1.pc);
            let target = self.past_stub(walker, next, until)?.unwrap_or(goal.start);
            walker.rr.map_at(until.0 / SLOT);
            if function.contains(&target) {
                break;
            }
            opened.push(Frame::jump(site, target, return_slot, jumped));
        }
        Ok(opened)
    }

    /// The function that a dated call reached. Unwinding cannot tell it from one that it jumped on to.
    fn callee(&mut self, walker: &mut Walker, call: &Frame, until: Tick) -> Result<Option<GuestAddr>> {
        let is_made = call.tick < until && walker.state(call.tick)?.1.pc == call.site;
        if !is_made || signal_behind(&walker.spans, call).is_some() {
            return Ok(None);
        }
        let next = walker.state(call.tick + 1)?.1.pc;
        self.past_stub(walker, next, until)
    }

    /// `target`, or if that is an entry of a PLT, the function that it is bound to by `tick`.
    fn past_stub(&mut self, walker: &mut Walker, target: GuestAddr, tick: Tick) -> Result<Option<GuestAddr>> {
        let slot = tick.0 / SLOT;
        walker.rr.map_at(slot);
        if !walker.rr.code.is_stub(target) {
            return Ok(Some(target));
        }
        let key = (target, walker.rr.code.map.find(target).copied());
        if let Some(bound) = self.bindings.get(&key) {
            return Ok(Some(*bound));
        }
        let mut jump = walker.rr.instruction(target, slot).encoding();
        if jump.mnemonic() == iced_x86::Mnemonic::Endbr64 {
            jump = walker.rr.instruction(GuestAddr(jump.next_ip()), slot).encoding();
        }
        if !(jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand()) {
            return Ok(None);
        }
        walker.go_to(tick)?;
        let bound = walker.rr.client()?.word(GuestAddr(jump.ip_rel_memory_address()))?.map(GuestAddr);
        let bound = bound.filter(|&bound| !walker.rr.code.is_stub(bound));
        self.bindings.extend(bound.map(|bound| (key, bound)));
        Ok(bound)
    }

    /// The tick at which `frame` was opened, given one at which it is open.
    pub fn date(&mut self, walker: &mut Walker, frame: &Frame) -> Result<Tick> {
        if let Some(tick) = signal_behind(&walker.spans, frame) {
            return Ok(tick);
        }
        let (key, seen) = ((frame.site, frame.return_slot), frame.tick);
        let known = self.open.entry(key).or_default();
        let last = known.iter().filter(|open| open.start <= seen).max_by_key(|open| open.start).cloned();
        let from = last.as_ref().map_or(Tick::ZERO, |last| last.end);
        let triggers = Triggers::code([frame.site], Some(frame.return_slot + 8));
        // A repaired frame comes with its own tick.
        let made = match walker.state(seen)? {
            (_, state) if triggers.stops_at(&state) => Some(seen),
            _ => triggers.last_state(walker, from..seen, |_, _, state| triggers.stops_at(state))?,
        };
        let Some(made) = made.or(last.map(|last| last.start)) else { return Ok(seen) };
        let known = self.open.entry(key).or_default();
        match known.iter_mut().find(|open| open.start == made) {
            Some(open) => open.end = open.end.max(seen),
            None => known.push(made..seen),
        }
        Ok(made)
    }
}

/// Applies one instruction, which led to `next`, to a stack.
pub fn roll(rr: &mut Inferior, frames: &mut Vec<Frame>, tick: Tick, state: &Registers, next: GuestAddr) {
    let (decoded, sp) = (rr.instruction(state.pc, tick.0 / SLOT), state.sp());
    if !(decoded.is_call() || decoded.is_return() || decoded.is_jump()) {
        return;
    }
    let lowest = if decoded.is_return() { sp + 1 } else { sp };
    while frames.pop_if(|frame| frame.return_slot < lowest).is_some() {}

    let jumps = frames.iter().rev().take_while(|frame| frame.tail_jump).count();
    match frames.last_mut().filter(|frame| decoded.is_jump() && frame.return_slot == sp) {
        // The PLT and the lazy resolver are part of the call that went through them.
        Some(frame) if rr.code.is_stub(frame.target) => frame.target = next,
        Some(_) if jumps < MOST_TAIL_JUMPS && rr.code.is_tail_jump(state.pc, next) => {
            frames.push(Frame::jump(state.pc, next, sp, tick));
        }
        _ if decoded.is_call() => {
            frames.push(Frame::call(state.pc, next, GuestAddr(sp.0.wrapping_sub(8)), tick));
        }
        _ => {}
    }
}

/// The last call before `tick` that put its return address in `slot`.
fn last_call_through(walker: &mut Walker, slot: GuestAddr, tick: Tick) -> Result<Option<Frame>> {
    let triggers = Triggers::writes_to(AddrRange::new(slot, 8));
    let pushes = |walker: &mut Walker, at: Tick, state: &Registers| {
        state.sp() == slot + 8 && walker.rr.instruction(state.pc, at.0 / SLOT).is_call()
    };
    let Some(called) = triggers.last_state(walker, Tick::ZERO..tick, pushes)? else { return Ok(None) };
    let (site, target) = (walker.state(called)?.1.pc, walker.state(called + 1)?.1.pc);
    Ok(Some(Frame::call(site, target, slot, called)))
}

/// When the signal came whose handler `frame` is, if it is one.
fn signal_behind(spans: &Spans, frame: &Frame) -> Option<Tick> {
    let enters = |effect: &Effect| matches!(effect, Effect::Registers(handler) if handler[Gpr::Rsp] == frame.return_slot.0);
    let mut earlier = spans.all[..=spans.index_of(frame.tick.0 / SLOT)].iter().rev();
    let span = earlier.find(|span| {
        matches!(span.event.cause, Cause::Signal(_))
            && span.event.tick <= frame.tick
            && span.rr.registers.pc == frame.site
            && span.event.effects.iter().any(enters)
    })?;
    Some(span.event.tick)
}
