//! The branch that made a line run.
//!
//! It is the latest branch of the line's own call that could have gone a way which avoids the line. If there is
//! none, the line runs in every call of its function, and the same is asked of the line that made the call.
//! A check that only guards against giving up, such as an `assert` or Rust's test of an index, decides nothing.

use std::ops::ControlFlow;

use raconteur_core::Result;
use raconteur_core::arch::Decoded;
use raconteur_core::model::{GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::{FAILED_CHECK, LONG_JUMP, THROW};
use raconteur_core::timeline::{Context, Frame, Hit, Probes, Row};
use rustc_hash::FxHashSet;

use super::statement::Depth;
use super::{Inquiry, Operands, wants};
use crate::slice::PostDominators;

/// A handler finds out whether an exception is for it within this many instructions.
const DISPATCH: u64 = 24;

/// What made a line run.
#[derive(Clone, Debug)]
pub enum Decision {
    /// The branch at `tick`, and what it tested.
    Branch { tick: Tick, operands: Operands },
    /// An exception or a `longjmp` that began at `tick` came down here.
    Unwinding { tick: Tick },
    /// Nothing in the trace did: the line's call was already open when that starts.
    BeforeStart,
    /// Nothing did: it runs whenever its thread or its signal handler does.
    None,
}

/// How the run came to a line.
#[derive(Clone, Debug)]
pub struct Route {
    pub decision: Decision,
    /// The ticks of the calls that lie between the decision and the line, innermost first.
    pub calls: Vec<Tick>,
    /// The code of a function on the way could not be read, so a branch there may have decided.
    pub is_partial: bool,
}

/// One open call, and the instruction that it has got to.
struct Activation {
    code: Vec<Decoded>,
    structure: PostDominators,
    /// The call that opened it.
    opened: Option<Frame>,
    pc: GuestAddr,
    tick: Tick,
    thread: ThreadId,
    /// Where stacks are costly, the stack pointer tells it from the calls that it makes of its own function.
    least_sp: Option<GuestAddr>,
}

impl Activation {
    fn probes(&self, executed: Vec<GuestAddr>) -> Probes {
        Probes { executed, stacks: self.least_sp.is_none(), ..Probes::default() }
    }

    /// Whether a hit of those probes is in this call.
    fn runs(&self, hit: Hit<'_>, context: &Context<'_>) -> bool {
        match (hit, self.least_sp) {
            (Hit::Executed { registers }, Some(sp)) => context.thread == self.thread && registers.sp() >= sp,
            (Hit::Executed { .. }, None) => {
                context.thread == self.thread
                    && context.frames().last().map(Frame::id) == self.opened.as_ref().map(Frame::id)
            }
            _ => false,
        }
    }

    /// Whether the way could have avoided `pc` after `earlier`.
    fn is_open_at(&self, earlier: &Decoded) -> bool {
        !self.structure.is_inevitable(self.pc, earlier.pc())
    }
}

impl Inquiry<'_, '_> {
    /// Why the line of that frame ran, or by default of the user's innermost.
    pub fn route(&mut self, tick: Tick, frame: Option<usize>) -> Result<Route> {
        let stack = self.run.shadow_stack(tick)?;
        let mut rows: Vec<Row> =
            stack.rows(self.run.symbols).skip(frame.unwrap_or(0)).filter(|row| row.frame.is_user).collect();
        rows.dedup_by_key(|row| row.depth);
        let (mut calls, mut is_partial) = (Vec::new(), false);
        for (index, row) in rows.iter().enumerate() {
            if stack.calls.get(row.depth).is_some_and(|call| !call.is_dated) {
                return Ok(Route { decision: Decision::BeforeStart, calls, is_partial });
            }
            // Code that the compiler moved out of the way is entered by a branch, which the stack keeps.
            if index > 0 && self.walker.code.at(row.frame.address, row.tick).is_conditional_branch() {
                return Ok(Route { decision: self.branch(row.tick)?, calls, is_partial });
            }
            calls.extend((index > 0).then_some(row.tick));
            let opened = row.depth.checked_sub(1).map(|depth| stack.calls[depth]);
            let entry = opened.map_or(row.frame.address, |call| call.target);
            let Some(activation) = self.activation(entry, opened, row)? else {
                is_partial = true;
                continue;
            };
            let branch = self.deciding_branch(&activation)?;
            let since = match branch {
                Some(branch) if !self.follows_landing(&activation, branch)? => branch,
                _ => activation.opened.map_or(self.heap.loaded, |call| call.tick),
            };
            if let Some(tick) = self.unwinding(&activation, since)? {
                return Ok(Route { decision: Decision::Unwinding { tick }, calls, is_partial });
            }
            if let Some(tick) = branch {
                return Ok(Route { decision: self.branch(tick)?, calls, is_partial });
            }
        }
        let is_old = self.run.history.predates(self.run.history.thread_at(tick));
        Ok(Route { decision: if is_old { Decision::BeforeStart } else { Decision::None }, calls, is_partial })
    }

    fn branch(&mut self, tick: Tick) -> Result<Decision> {
        let Some(step) = self.walker.step(self.run, tick)? else {
            return Ok(Decision::Branch {
                tick,
                operands: Operands { is_partial: true, ..Operands::default() },
            });
        };
        let inputs = wants::computed_from(&step, self.walker.code.at(step.pc, tick));
        Ok(Decision::Branch { tick, operands: self.statement(tick, inputs, Depth::Line)? })
    }

    fn activation(
        &mut self,
        entry: GuestAddr,
        opened: Option<Frame>,
        row: &Row,
    ) -> Result<Option<Activation>> {
        let (symbols, pc, tick) = (self.run.symbols, row.frame.address, row.tick);
        let entry = if symbols.is_user(entry, tick) { entry } else { pc };
        let Some(extent) = symbols.extent_at(entry, tick) else { return Ok(None) };
        let Some(bytes) = symbols.file_bytes(extent, tick) else { return Ok(None) };
        let code: Vec<_> = Decoded::all(bytes, extent.start).collect();
        let mut dead_ends = FxHashSet::default();
        for call in code.iter().filter(|it| it.is_call()) {
            let target = match call.pc_relative_address() {
                Some(slot) => GuestAddr(self.run.word(slot, tick)?.unwrap_or(0)),
                None => call.target(),
            };
            if symbols.callee(call.pc(), target, tick).is_some_and(|name| FAILED_CHECK.has(&name)) {
                dead_ends.insert(call.pc());
            }
        }
        let is_dead_end = |it: &Decoded| it.is_trap() || dead_ends.contains(&it.pc());
        let structure = PostDominators::new(bytes, extent.start, is_dead_end);
        let least_sp =
            if self.run.costs().cheap_stacks { None } else { Some(self.run.registers(tick)?.sp()) };
        Ok(Some(Activation {
            code,
            structure,
            opened,
            pc,
            tick,
            thread: self.run.history.thread_at(tick),
            least_sp,
        }))
    }

    fn deciding_branch(&mut self, activation: &Activation) -> Result<Option<Tick>> {
        let chooses = |it: &&Decoded| it.is_conditional_branch() || (it.is_jump() && it.is_indirect_branch());
        let branches = activation.code.iter().filter(chooses).filter(|it| activation.is_open_at(it));
        let probes = activation.probes(branches.map(Decoded::pc).collect());
        if probes.executed.is_empty() {
            return Ok(None);
        }
        let ticks = activation.opened.map_or(self.heap.loaded, |call| call.tick)..activation.tick;
        self.run.latest(ticks, &probes, |hit, context| activation.runs(hit, context))
    }

    /// Whether the branch at `tick` only chooses among handlers, or tests what `setjmp` returned after a jump.
    fn follows_landing(&mut self, activation: &Activation, tick: Tick) -> Result<bool> {
        let (Some(first), Some(last)) = (activation.code.first(), activation.code.last()) else {
            return Ok(false);
        };
        let (thread, code) = (self.run.history.thread_at(tick), first.pc()..=last.pc());
        let ticks = self.run.reach_back(tick, DISPATCH)..tick;
        let arrival =
            self.walker.walk(self.run, thread, ticks, |step, decoded| match code.contains(&step.pc) {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(decoded.is_jump() && decoded.is_indirect_branch()),
            });
        Ok(arrival? == Some(true))
    }

    /// When the last exception or `longjmp` began that left a call made `since` a tick, if that led to the line.
    fn unwinding(&mut self, activation: &Activation, since: Tick) -> Result<Option<Tick>> {
        let symbols = self.run.symbols;
        let throws = THROW.iter().chain(LONG_JUMP.iter()).flat_map(|name| symbols.lookup_linkage_name(name));
        let probes = Probes { executed: throws.map(|it| it.range.start).collect(), ..Probes::default() };
        let is_hit = |hit: Hit<'_>| matches!(hit, Hit::Executed { .. });
        let (thread, end) = (self.run.history.thread_at(activation.tick), activation.tick);
        let Some(thrown) =
            self.run.latest(since..end, &probes, |hit, context| context.thread == thread && is_hit(hit))?
        else {
            return Ok(None);
        };
        let open = self.run.calls(thrown)?;
        let depth = activation
            .opened
            .map_or(Some(0), |own| Some(open.iter().position(|call| call.id() == own.id())? + 1));
        let Some(left) = depth.and_then(|depth| open.get(depth)) else { return Ok(None) };
        let Some(call) = activation.code.iter().find(|it| it.pc() == left.site) else { return Ok(None) };
        // A handler further in lets the call return as usual, and a line after the handler runs either way.
        let probes = activation.probes(vec![call.next_pc()]);
        let returned =
            self.run.latest(thrown..end + 1, &probes, |hit, context| activation.runs(hit, context))?;
        let follows =
            activation.structure.are_in_one_block(activation.pc, call.pc()) || !activation.is_open_at(call);
        Ok((returned.is_none() && !follows).then_some(thrown))
    }
}
