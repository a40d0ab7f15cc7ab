//! Call stacks. rr keeps no shadow stack, so they are unwound, and the past is searched for when
//! each call was made, and for what a smashed stack held.

use std::ops::Range;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Registers, Tick};
use raconteur_core::timeline::Frame;
use raconteur_core::trace::{Cause, Effect, Mapping};
use rustc_hash::FxHashMap;

use super::code::InFile;
use super::hunt::Quarry;
use super::spans::SLOT;
use super::unwind::Caller;
use super::walker::Walker;
use crate::error::Result;

/// Of a deeper stack, the outer calls are given the tick of the outermost one that was looked up.
const MOST_DATED: usize = 24;
const MOST_FRAMES: usize = 1 << 20;
const MOST_KEPT_FRAMES: usize = 1 << 21;
const MOST_TAIL_JUMPS: usize = 4;
/// How many slots back a state is looked for whose stack can be unwound.
const REPAIR_REACH: u64 = 8;

/// What has been worked out so far.
#[derive(Default)]
pub struct Stacks {
    unwound: FxHashMap<Tick, Vec<Frame>>,
    kept_frames: usize,
    /// For a call's site and return slot: from each time it was made, to when it was last seen open.
    open: FxHashMap<(GuestAddr, GuestAddr), Vec<Range<Tick>>>,
    /// Outermost calls from code with no unwind table, as the loader's of its constructors, by their
    /// return slot and address.
    roots: FxHashMap<(GuestAddr, GuestAddr), Frame>,
    /// Where entries of PLTs lead, each with its mapping.
    bindings: Vec<((GuestAddr, Option<Mapping>), GuestAddr)>,
    /// Repairs that are under way, each of which may need another.
    repairs: u32,
}

/// As much of a stack as could be unwound.
pub struct Unwound {
    /// Innermost first.
    frames: Vec<Frame>,
    flaw: Option<Flaw>,
}

#[derive(Clone, Copy)]
enum Flaw {
    /// This slot should hold a return address.
    Overwritten(GuestAddr),
    /// The next frame cannot even be found.
    Lost,
}

impl Walker {
    /// Unwinds from where the replay is. The frames have no ticks yet.
    pub fn unwind(&mut self) -> Result<Unwound> {
        let mut registers = self.link()?.sight.registers;
        let mut frames = Vec::new();
        // A return address may lie past the end of its function.
        let mut code = registers.pc;
        let flaw = loop {
            let (mut caller, return_slot) = match self.caller(code, &registers)? {
                Some(Caller::Found { registers, return_slot }) => (registers, return_slot),
                Some(Caller::Outermost) => break None,
                None => break Some(Flaw::Lost),
            };
            let before = GuestAddr(caller.pc.0.wrapping_sub(1));
            let entry = self.code.function(&self.map, code).map_or(code, |function| function.start);
            let is_rrs = |found: InFile| found.image.is_rrs;
            if frames.len() == MOST_FRAMES {
                break None;
            } else if self.is_signal_frame(before) {
                let Some(Caller::Found { registers, .. }) = self.caller(before, &caller)? else {
                    break Some(Flaw::Lost);
                };
                (caller, code) = (registers, registers.pc);
                frames.push(Frame::call(code, entry, return_slot, Tick::ZERO));
            } else if caller.sp() <= registers.sp() && !self.code.locate(&self.map, code).is_some_and(is_rrs)
            {
                break Some(Flaw::Lost);
            } else if let Some(call) = self.code.call_before(&self.map, caller.pc) {
                let named = GuestAddr(call.near_branch_target());
                let is_plain = call.is_call_near() && !self.code.functions.is_stub(&self.map, named);
                let target = if is_plain { named } else { entry };
                frames.push(Frame::call(GuestAddr(call.ip()), target, return_slot, Tick::ZERO));
                code = before;
            } else if self.code.locate(&self.map, code).is_some_and(is_rrs) && caller != registers {
                code = caller.pc;
            } else if let Some(&root) = self.stacks.roots.get(&(return_slot, caller.pc)) {
                frames.push(root);
                break None;
            } else {
                break Some(Flaw::Overwritten(return_slot));
            }
            registers = caller;
        };
        Ok(Unwound { frames, flaw })
    }

    fn caller(&mut self, code: GuestAddr, registers: &Registers) -> Result<Option<Caller>> {
        let Some(InFile { image, bias, .. }) = self.code.locate(&self.map, code) else { return Ok(None) };
        let (link, mut failure) = (self.link()?, None);
        let mut read = |address| link.word(address).map_err(|error| failure = Some(error)).ok().flatten();
        let caller = image.caller(code.0.wrapping_sub(bias), registers, &mut read);
        failure.map_or(Ok(caller), Err)
    }

    fn is_signal_frame(&mut self, code: GuestAddr) -> bool {
        let found = self.code.locate(&self.map, code);
        found.is_some_and(|found| found.image.is_signal_frame(code.0.wrapping_sub(found.bias)))
    }

    /// Keeps a stack that was unwound in passing, if it is whole.
    pub fn remember(&mut self, tick: Tick, unwound: Unwound) {
        if unwound.flaw.is_none() {
            self.keep(tick, unwound.outermost_first(tick));
        }
    }

    fn keep(&mut self, tick: Tick, frames: Vec<Frame>) {
        if self.stacks.kept_frames > MOST_KEPT_FRAMES {
            (self.stacks.unwound, self.stacks.kept_frames) = (FxHashMap::default(), 0);
        }
        self.stacks.kept_frames += frames.len() + 1;
        self.stacks.unwound.insert(tick, frames);
    }

    /// The open calls at `tick`, outermost first, each with some tick at which it is open.
    pub fn frames(&mut self, tick: Tick) -> Result<Vec<Frame>> {
        if let Some(known) = self.stacks.unwound.get(&tick) {
            return Ok(known.clone());
        }
        let tick = self.go_to(tick)?;
        let unwound = self.unwind()?;
        let mut frames = unwound.outermost_first(tick);
        if let Some(flaw) = unwound.flaw.filter(|_| self.stacks.repairs < 4) {
            self.stacks.repairs += 1;
            let repaired = self.repair(flaw, &frames, tick);
            self.stacks.repairs -= 1;
            frames = repaired?.unwrap_or(frames);
        }
        self.keep(tick, frames.clone());
        Ok(frames)
    }

    /// The whole stack, of which `inner` is all that can be unwound at `tick`.
    fn repair(&mut self, flaw: Flaw, inner: &[Frame], tick: Tick) -> Result<Option<Vec<Frame>>> {
        let call = match flaw {
            Flaw::Overwritten(slot) => {
                let inside = inner.first().map_or(self.state(tick)?.1.pc, |outermost| outermost.site);
                match self.last_call_through(slot, tick)? {
                    Some(call) if self.leads_to(call, inside, tick)? => Some(call),
                    // No call made the frame, as with the first of a coroutine.
                    _ => return Ok(None),
                }
            }
            Flaw::Lost => None,
        };
        let outer = match (call, inner.first()) {
            (Some(call), _) => {
                let outer = self.frames(call.tick)?;
                if outer.is_empty() {
                    let returns_to = self.instruction(call.site, call.tick.0 / SLOT).instruction.next_ip();
                    self.stacks.roots.insert((call.return_slot, GuestAddr(returns_to)), call);
                }
                [outer, vec![call]].concat()
            }
            (None, Some(outermost)) => {
                let called = self.date(outermost)?;
                if called == tick { Vec::new() } else { self.frames(called)? }
            }
            (None, None) => return self.roll_up_to(tick),
        };
        Ok(Some([&outer, inner].concat()))
    }

    /// Whether `call` may be what led to the function that is at `inside` at `tick`.
    fn leads_to(&mut self, call: Frame, inside: GuestAddr, tick: Tick) -> Result<bool> {
        let reached = self.date_with_jumps(call, inside, tick)?.pop().map_or(call.target, |last| last.target);
        self.map_at(tick.0 / SLOT);
        Ok(self.code.functions.is_stub(&self.map, reached)
            || self.code.function(&self.map, inside).is_none_or(|function| function.contains(&reached)))
    }

    /// The last call before `tick` that put its return address in `slot`.
    fn last_call_through(&mut self, slot: GuestAddr, tick: Tick) -> Result<Option<Frame>> {
        let quarry = Quarry::writes_to(AddrRange::new(slot, 8));
        let pushes = |walker: &mut Walker, at: Tick, state: &Registers| {
            state.sp() == slot + 8 && walker.instruction(state.pc, at.0 / SLOT).is_call()
        };
        let Some(called) = self.last_state(Tick::ZERO..tick, &quarry, pushes)? else { return Ok(None) };
        let (site, target) = (self.state(called)?.1.pc, self.state(called + 1)?.1.pc);
        Ok(Some(Frame::call(site, target, slot, called)))
    }

    /// Follows the calls and returns from a little earlier, as after a jump to nowhere.
    fn roll_up_to(&mut self, tick: Tick) -> Result<Option<Vec<Frame>>> {
        let (last, first) = (tick.0 / SLOT, self.spans.at(tick).slots.start);
        for start in (last.saturating_sub(REPAIR_REACH).max(first)..=last).rev() {
            let from = self.go_to(Tick(start * SLOT))?;
            if from >= tick || self.unwind().map(|it| it.flaw.is_some() && it.frames.is_empty())? {
                continue;
            }
            let mut frames = self.frames(from)?;
            let mut now = self.state(from)?;
            while now.0 < tick {
                let next = self.state(now.0 + 1)?;
                self.roll(&mut frames, now, next.1.pc);
                now = next;
            }
            return Ok(Some(frames));
        }
        Ok(None)
    }

    /// Applies one instruction, which led to `next`, to a stack.
    pub fn roll(&mut self, frames: &mut Vec<Frame>, (tick, state): (Tick, Registers), next: GuestAddr) {
        let (decoded, sp) = (self.instruction(state.pc, tick.0 / SLOT), state.sp());
        if !(decoded.is_call() || decoded.is_return() || decoded.is_jump()) {
            return;
        }
        let lowest = if decoded.is_return() { sp + 1 } else { sp };
        while frames.pop_if(|frame| frame.return_slot < lowest).is_some() {}
        let functions = &self.code.functions;
        let jumps = frames.iter().rev().take_while(|frame| frame.tail_jump).count();
        match frames.last_mut().filter(|frame| decoded.is_jump() && frame.return_slot == sp) {
            // The PLT and the lazy resolver are part of the call that went through them.
            Some(frame) if functions.is_stub(&self.map, frame.target) => frame.target = next,
            Some(_) if jumps < MOST_TAIL_JUMPS && functions.is_tail_jump(&self.map, state.pc, next) => {
                frames.push(Frame::jump(state.pc, next, sp, tick));
            }
            _ if decoded.is_call() => {
                frames.push(Frame::call(state.pc, next, GuestAddr(sp.0.wrapping_sub(8)), tick));
            }
            _ => {}
        }
    }

    /// The open calls at `tick`, outermost first, with their own ticks and with tail jumps.
    pub fn dated_frames(&mut self, tick: Tick) -> Result<Vec<Frame>> {
        let mut frames = self.frames(tick)?;
        let (mut until, state) = self.state(tick)?;
        let (mut inside, mut dated) = (state.pc, Vec::new());
        while let Some(frame) = frames.pop_if(|_| dated.len() < MOST_DATED) {
            let opened = self.date_with_jumps(frame, inside, until)?;
            (inside, until) = (frame.site, opened[0].tick);
            dated.extend(opened.into_iter().rev());
        }
        frames.iter_mut().for_each(|frame| frame.tick = frame.tick.min(until));
        frames.extend(dated.into_iter().rev());
        Ok(frames)
    }

    /// A call, and the tail jumps that led from it to the function that is at `inside` at `until`.
    pub fn date_with_jumps(&mut self, mut call: Frame, inside: GuestAddr, until: Tick) -> Result<Vec<Frame>> {
        if call.tail_jump {
            return Ok(vec![call]);
        }
        call.tick = call.tick.min(until);
        call.tick = self.date(&call)?;
        call.target = self.callee(&call, until)?.unwrap_or(call.target);
        let mut opened = vec![call];
        self.map_at(until.0 / SLOT);
        let Some(goal) = self.code.function(&self.map, inside) else { return Ok(opened) };
        while let Some(&Frame { target, return_slot, tick, .. }) = opened.last()
            && !goal.contains(&target)
            && opened.len() <= MOST_TAIL_JUMPS
            && let Some(function) = self.code.function(&self.map, target)
        {
            let leaves = |jump: &iced_x86::Instruction| {
                jump.is_jmp_near_indirect()
                    || ((jump.is_jmp_short_or_near() || jump.is_jcc_short_or_near())
                        && !function.contains(&GuestAddr(jump.near_branch_target())))
            };
            let jumps = self.code.sweep(&self.map, target).into_iter().flatten().filter(leaves);
            let quarry = Quarry::code(jumps.map(|jump| GuestAddr(jump.ip())), Some(return_slot));
            let found = self.last_state(tick + 1..until, &quarry, |_, _, state| quarry.stops_at(state))?;
            let Some(jumped) = found else { break };
            let (site, next) = (self.state(jumped)?.1.pc, self.state(jumped + 1)?.1.pc);
            let target = self.past_stub(next, until)?.unwrap_or(goal.start);
            self.map_at(until.0 / SLOT);
            if function.contains(&target) {
                break;
            }
            opened.push(Frame::jump(site, target, return_slot, jumped));
        }
        Ok(opened)
    }

    /// The function that a dated call reached. Unwinding cannot tell it from one that it jumped on to.
    fn callee(&mut self, call: &Frame, until: Tick) -> Result<Option<GuestAddr>> {
        let is_made = call.tick < until && self.state(call.tick)?.1.pc == call.site;
        if !is_made || self.signal_behind(call).is_some() {
            return Ok(None);
        }
        let next = self.state(call.tick + 1)?.1.pc;
        self.past_stub(next, until)
    }

    /// `target`, or if that is an entry of a PLT, the function that it is bound to by `tick`.
    fn past_stub(&mut self, target: GuestAddr, tick: Tick) -> Result<Option<GuestAddr>> {
        let slot = tick.0 / SLOT;
        self.map_at(slot);
        if !self.code.functions.is_stub(&self.map, target) {
            return Ok(Some(target));
        }
        let key = (target, self.map.find(target).copied());
        if let Some((_, bound)) = self.stacks.bindings.iter().find(|(known, _)| *known == key) {
            return Ok(Some(*bound));
        }
        let mut jump = self.instruction(target, slot).instruction;
        if jump.mnemonic() == iced_x86::Mnemonic::Endbr64 {
            jump = self.instruction(GuestAddr(jump.next_ip()), slot).instruction;
        }
        if !(jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand()) {
            return Ok(None);
        }
        self.go_to(tick)?;
        let bound = self.link()?.word(GuestAddr(jump.ip_rel_memory_address()))?.map(GuestAddr);
        let bound = bound.filter(|&bound| !self.code.functions.is_stub(&self.map, bound));
        self.stacks.bindings.extend(bound.map(|bound| (key, bound)));
        Ok(bound)
    }

    /// The tick at which `frame` was opened, given one at which it is open.
    pub fn date(&mut self, frame: &Frame) -> Result<Tick> {
        if let Some(tick) = self.signal_behind(frame) {
            return Ok(tick);
        }
        let (key, seen) = ((frame.site, frame.return_slot), frame.tick);
        let known = self.stacks.open.entry(key).or_default();
        let last = known.iter().filter(|open| open.start <= seen).max_by_key(|open| open.start).cloned();
        let from = last.as_ref().map_or(Tick::ZERO, |last| last.end);
        let quarry = Quarry::code([frame.site], Some(frame.return_slot + 8));
        // A repaired frame comes with its own tick.
        let made = match self.state(seen)? {
            (_, state) if quarry.stops_at(&state) => Some(seen),
            _ => self.last_state(from..seen, &quarry, |_, _, state| quarry.stops_at(state))?,
        };
        let Some(made) = made.or(last.map(|last| last.start)) else { return Ok(seen) };
        let known = self.stacks.open.entry(key).or_default();
        match known.iter_mut().find(|open| open.start == made) {
            Some(open) => open.end = open.end.max(seen),
            None => known.push(made..seen),
        }
        Ok(made)
    }

    /// When the signal came whose handler `frame` is, if it is one.
    fn signal_behind(&self, frame: &Frame) -> Option<Tick> {
        let enters = |effect: &Effect| matches!(effect, Effect::Registers(handler) if handler[Gpr::Rsp] == frame.return_slot.0);
        let mut spans = self.spans.all[..=self.spans.index_of(frame.tick.0 / SLOT)].iter().rev();
        let span = spans.find(|span| {
            matches!(span.event.cause, Cause::Signal(_))
                && span.event.tick <= frame.tick
                && span.rr.registers.pc == frame.site
                && span.event.effects.iter().any(enters)
        })?;
        Some(span.event.tick)
    }
}

impl Unwound {
    pub fn sites(self) -> impl Iterator<Item = GuestAddr> {
        self.frames.into_iter().map(|frame| frame.site)
    }

    fn outermost_first(&self, tick: Tick) -> Vec<Frame> {
        let dated = |frame: &Frame| Frame::call(frame.site, frame.target, frame.return_slot, tick);
        self.frames.iter().rev().map(dated).collect()
    }
}
