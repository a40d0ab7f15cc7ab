//! Why a value is what it is, and why a line ran: one step of a slice at a time, in the terms of the source.
//!
//! A value is first followed along its copies, to the instruction that made it. That instruction is a small part of
//! a line, so its inputs are followed further back, until each is something that the line names:
//!
//! ```text
//! mov rdx, [rax+8]     `d->total`, an operand            d->total += net;
//! mov rax, [rbp-16]    `net`, an operand
//! add rdx, rax         the value is made here
//! mov [rax+8], rdx     a copy
//! ```
//!
//! `statement` does that for a line of the user's. A call into a library counts as one operation, whose inputs
//! `library` finds. `decision` finds the branch that let a line run, `printed` the value behind a character of
//! output, and `cuts` the values that lost bits on their way into this one. The operands come back as registers
//! and memory; the session names them, since that needs the source and its types.

mod cuts;
mod decision;
mod library;
mod printed;
mod statement;
pub(crate) mod wants;

use raconteur_core::Result;
use raconteur_core::arch::{DataFlow, RegisterSet};
use raconteur_core::model::Tick;
use raconteur_core::symbols::runtime_names::{COPYING, SCANNING, public_name};
use raconteur_core::timeline::Frame;

use crate::Run;
use crate::heap::HeapLog;
use crate::slice::{
    BackwardWalker, ExecutedStep, InputSource, Slice, SliceMode, Slicer, ValueLocation, ValueSource,
    is_constant_data,
};
pub use cuts::Cut;
pub use decision::{Decision, Route};
pub use statement::{Maker, Operand};
use wants::Place;

/// How far back an operand is followed to tell what kind it is: a second of replay or less.
const GLANCE: u64 = 1 << 28;

/// Asks about one run. It keeps the instructions that it read last, which the next question often needs.
pub struct Inquiry<'t, 'a> {
    pub run: &'t mut Run<'a>,
    pub heap: &'t HeapLog,
    walker: BackwardWalker<'a>,
}

/// How a value was made.
#[derive(Clone, Debug)]
pub enum Making {
    Computed(Operands),
    /// It was read from a table of constants, at a place that these chose.
    LookedUp(Operands),
    /// The code alone gave it, so all that there is to ask is why that code ran.
    Constant,
    /// It was computed, but from nothing except constants, as `atoi("12")` is. The same is then all that there is to ask.
    FromConstants,
    /// It lies in the program's file, as a string literal does.
    Literal,
    Input(InputSource),
    Uninitialised,
    /// It was already so when the trace starts.
    BeforeStart,
    /// The slice's source says it all, or it was lost.
    Other,
}

/// What a line or a library call computed with, in the order in which it read them.
#[derive(Clone, Debug, Default)]
pub struct Operands {
    pub items: Vec<Operand>,
    /// Some could not be followed.
    pub is_partial: bool,
    /// A vector instruction computed the value with its neighbours, so some may be theirs.
    pub is_blurred: bool,
}

impl<'t, 'a> Inquiry<'t, 'a> {
    pub fn new(run: &'t mut Run<'a>, heap: &'t HeapLog) -> Self {
        Inquiry { walker: BackwardWalker::new(run, heap.loaded), run, heap }
    }

    /// The copies that brought its value to `place` by `tick`.
    pub fn copies(&mut self, place: ValueLocation, tick: Tick) -> Result<Slice> {
        Slicer::new(self.run, &mut self.walker, self.heap, SliceMode::Value).follow(place, tick)
    }

    /// How the value was made that went through `copies`.
    pub fn making(&mut self, copies: &Slice) -> Result<Making> {
        if let Some(making) = self.outside_source(copies) {
            return Ok(making);
        }
        let Some(&maker) = copies.transfers.last().map(|transfer| &transfer.step) else {
            let is_literal =
                matches!(copies.source, ValueSource::Initial(at) if is_constant_data(self.run.history, at));
            return Ok(if is_literal { Making::Literal } else { Making::Other });
        };
        if matches!(copies.source, ValueSource::Constant | ValueSource::AddressOf(_)) {
            return Ok(Making::Constant);
        }
        let Some(inputs) = self.inputs_of_maker(copies)? else { return Ok(Making::Other) };
        let is_given = inputs.is_empty();
        let (tick, inputs, is_whole) = self.leave_library(maker.tick, inputs)?;
        let mut operands = self.statement(tick, inputs, statement::Depth::Line)?;
        operands.is_partial |= !is_whole || self.walker.code.at(maker.pc, maker.tick).is_x87();
        operands.is_blurred = tick == maker.tick && self.walker.code.at(maker.pc, maker.tick).is_packed();
        let has_none = operands.items.is_empty() && !operands.is_partial;
        Ok(match copies.source {
            _ if has_none && is_given => Making::Constant,
            _ if has_none => Making::FromConstants,
            ValueSource::Computed => Making::Computed(operands),
            _ => Making::LookedUp(operands),
        })
    }

    /// Where a value was made, and whether it is [`Making::Input`] or [`Making::Uninitialised`], if that is quick to
    /// tell. It is for a list of values, each of which can then be asked about in full.
    pub fn glance(&mut self, place: ValueLocation, tick: Tick) -> Result<Option<(Tick, Making)>> {
        if !self.run.costs().dense_scans {
            return Ok(None);
        }
        let floor = self.run.reach_back(tick, GLANCE);
        let mut near = (floor > self.heap.loaded).then(|| BackwardWalker::new(self.run, floor));
        let sees_all = near.is_none();
        let slicer =
            Slicer::new(self.run, near.as_mut().unwrap_or(&mut self.walker), self.heap, SliceMode::Value);
        let copies = slicer.briefly().follow(place, tick)?;
        let last = copies.transfers.last().map(|transfer| transfer.step.tick);
        let making = self.outside_source(&copies);
        Ok(match copies.source {
            ValueSource::Lost => None,
            // That nothing wrote it is known only if the whole past was seen.
            ValueSource::Initial(_)
            | ValueSource::BeforeStart { .. }
            | ValueSource::UninitialisedHeap(..)
            | ValueSource::UninitialisedStack => {
                making.filter(|_| sees_all).map(|making| (last.unwrap_or(tick), making))
            }
            ValueSource::Allocation(chunk) => Some((self.heap.get(chunk).allocated.tick, Making::Other)),
            _ => last.map(|last| (last, making.unwrap_or(Making::Other))),
        })
    }

    /// The value that `place` holds at `tick`, with the variable or the call that the line took it from.
    pub fn operand(&mut self, place: ValueLocation, tick: Tick) -> Result<Operand> {
        self.operand_or(place.into(), tick, Maker::Unknown)
    }

    /// The same. If the line took it from no one place, its maker is `otherwise`.
    fn operand_or(&mut self, place: Place, tick: Tick, otherwise: Maker) -> Result<Operand> {
        let mut found = self.statement(tick, vec![place], statement::Depth::Copies)?.items;
        match found.pop().filter(|_| found.is_empty()) {
            Some(operand) => Ok(operand),
            None => self.read_operand(place, tick, otherwise),
        }
    }

    /// The function whose result is the address that the instruction at `tick` loads from, if there is one.
    pub fn address_maker(&mut self, tick: Tick) -> Result<Option<String>> {
        let pc = self.run.registers(tick)?.pc;
        let load =
            self.walker.code.at(pc, tick).load.filter(|load| load.displacement == 0 && load.index.is_none());
        let Some(base) = load.and_then(|load| load.base) else { return Ok(None) };
        Ok(match self.operand(ValueLocation::gpr(self.run.history.thread_at(tick), base), tick)?.maker {
            Maker::Call(function) => Some(function),
            _ => None,
        })
    }

    fn outside_source(&self, copies: &Slice) -> Option<Making> {
        let is_unset = match copies.source {
            ValueSource::BeforeStart { .. } => return Some(Making::BeforeStart),
            ValueSource::UninitialisedHeap(chunk, _) => {
                self.heap.allocator(&self.heap.get(chunk).allocated).leaves_unset
            }
            source => source == ValueSource::UninitialisedStack,
        };
        copies.input(self.run).map(Making::Input).or(is_unset.then_some(Making::Uninitialised))
    }

    /// What the oldest instruction of `copies` computed with, or what chose its place in a table of constants.
    fn inputs_of_maker(&mut self, copies: &Slice) -> Result<Option<Vec<Place>>> {
        let Some(step) = copies.transfers.last().map(|transfer| transfer.step) else { return Ok(None) };
        let decoded = self.walker.code.at(step.pc, step.tick).clone();
        Ok(match copies.source {
            ValueSource::Computed => Some(wants::computed_from(&step, &decoded)),
            ValueSource::Initial(address) if is_constant_data(self.run.history, address) => {
                let is_text = decoded.data_flow == DataFlow::BlockCopy || self.is_copying(&step)?;
                let registers = if is_text { RegisterSet::NONE } else { decoded.address_registers() };
                Some(wants::whole_registers(registers).collect())
            }
            _ => None,
        })
    }

    /// Whether `step` is in `memcpy` or the like, whose indices only go along what it copies.
    fn is_copying(&mut self, step: &ExecutedStep) -> Result<bool> {
        let call = self.run.calls(step.tick)?.into_iter().rfind(|call| !call.tail_jump);
        let name = call.and_then(|call| self.run.symbols.callee(call.site, call.target, call.tick));
        Ok(name.is_some_and(|name| [COPYING, SCANNING].iter().any(|names| names.has(public_name(&name)))))
    }

    /// The user's call that is open at `tick`, unless the user's own code runs then.
    pub fn library_call(&mut self, tick: Tick) -> Result<Option<Frame>> {
        let stack = self.run.shadow_stack(tick)?;
        Ok(stack.user_row(self.run.symbols).and_then(|row| stack.calls.get(row.depth).copied()))
    }
}
