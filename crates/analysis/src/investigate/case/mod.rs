//! The run under investigation, and the cache of its analyses.

mod final_state;
mod sanitizer_output;
mod slicing;

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Coverage, Gpr, GuestAddr, Moment, Signal, ThreadId, Tick};
use raconteur_core::symbols::SymbolKind;
use raconteur_core::timeline::{Frame, FunctionProbe, Hit, Probes};

use super::coverage::Limits;
use crate::Run;
use crate::finding::Scene;
use crate::heap::{HeapLog, call_tick};
pub use crate::naming::Variable;
use crate::slice::dynamic::{DynamicSlice, Trail};
use crate::slice::{BackwardWalker, Slice, SliceMode, Slicer, ValueLocation};
pub use final_state::{Fault, FaultKind, FinalState, decode_at};
pub use sanitizer_output::{SanitizerOutput, SanitizerReport, is_call_at};

/// A fact about a run that is worked out once, and never changes after. The type is the result, and
/// [`Case::analysis`] asks for it. The report takes up the coverage and the narration of each that was asked for.
pub trait Analysis: Any {
    /// Works it out. It may ask for other analyses.
    fn compute(case: &mut Case<'_>) -> Result<Self>
    where
        Self: Sized;

    /// What later askers get if `compute` has failed. With `None` each of them tries again.
    fn fallback() -> Option<Self>
    where
        Self: Sized,
    {
        None
    }

    /// How much of the run it saw. An entry that is not complete keeps the report from calling the run clean.
    fn coverage(&self) -> &[Coverage] {
        &[]
    }

    /// Sentences on what it did and saw, each with the tick that it speaks of.
    fn narration(&self) -> &[(Tick, String)] {
        &[]
    }
}

/// One recorded process, as an investigator sees it.
pub struct Case<'a> {
    pub(super) run: Run<'a>,
    pub(super) walker: BackwardWalker<'a>,
    pub(super) trail: Trail<'a>,
    slices: Vec<Rc<DynamicSlice>>,
    pub(super) limits: Limits,
    // These three are known from the start, so that an investigator can tell at no cost whether it applies.
    pub(super) heap: Arc<HeapLog>,
    pub(super) final_state: Rc<FinalState>,
    pub(super) sanitizer: Rc<SanitizerOutput>,
    /// In the order in which they finished. It only grows, and of two of one type the later stands.
    analyses: Vec<Rc<dyn Analysis>>,
}

/// One call to a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionCall {
    /// The tick of the call instruction.
    pub tick: Tick,
    /// The calling thread.
    pub thread: ThreadId,
    /// The first six integer or pointer arguments.
    pub arguments: [u64; 6],
    /// What it returned, if it did.
    pub result: Option<u64>,
}

impl<'a> Case<'a> {
    pub(super) fn open(mut run: Run<'a>, heap: Arc<HeapLog>, limits: Limits) -> Result<Case<'a>> {
        let sanitizer = Rc::new(SanitizerOutput::read(&mut run)?);
        let final_state = Rc::new(FinalState::find(&mut run, &heap)?);
        let walker = BackwardWalker::new(&run, heap.loaded);
        let trail = Trail::new(run.symbols, heap.clone());
        Ok(Case {
            run,
            walker,
            trail,
            slices: Vec::new(),
            limits,
            heap,
            final_state,
            sanitizer,
            analyses: Vec::new(),
        })
    }

    /// The result of the analysis `A`. The first to ask pays for it, and all get the same.
    pub fn analysis<A: Analysis>(&mut self) -> Result<Rc<A>> {
        let downcast = |known: &Rc<dyn Analysis>| (known.clone() as Rc<dyn Any>).downcast().ok();
        if let Some(known) = self.analyses.iter().rev().find_map(downcast) {
            return Ok(known);
        }
        // It goes in first, so that it stands after a panic too.
        self.analyses.extend(A::fallback().map(|fallback| Rc::new(fallback) as Rc<dyn Analysis>));
        let result = Rc::new(A::compute(self)?);
        self.analyses.push(result.clone());
        Ok(result)
    }

    pub(super) fn analyses(&self) -> &[Rc<dyn Analysis>] {
        &self.analyses
    }

    /// Every chunk that the run allocated.
    pub fn heap(&self) -> &HeapLog {
        &self.heap
    }

    /// How the run ended.
    pub fn final_state(&self) -> &FinalState {
        &self.final_state
    }

    /// What the program's sanitizers reported, if it has any.
    pub fn sanitizer_output(&self) -> &SanitizerOutput {
        &self.sanitizer
    }

    /// How the run ended, in words that follow "the program": `exited with status 1`.
    pub fn ending(&self) -> &str {
        &self.final_state.description
    }

    /// The tick at which the run crashed, exited or was cut short.
    pub fn final_tick(&self) -> Tick {
        self.final_state.tick
    }

    /// The signal that ended the run, itself or through a handler that gave up.
    pub fn fatal_signal(&self) -> Option<Signal> {
        self.final_state.signal.map(|info| info.signal)
    }

    /// The status that the process exited with.
    pub fn exit_status(&self) -> Option<i32> {
        self.final_state.exit_status
    }

    /// Whether the program or one of its libraries defines a function of this name.
    pub fn has_function(&self, name: &str) -> bool {
        !self.entries_of(name).is_empty()
    }

    /// Every call to the functions of this name, in time order. It replays the run once.
    pub fn calls_to(&mut self, name: &str) -> Result<Vec<FunctionCall>> {
        let entries = self.entries_of(name);
        self.calls_at(&entries, self.run.end())
    }

    /// The call stack and site at `tick`.
    pub fn scene(&mut self, tick: Tick) -> Result<Scene> {
        self.final_state.scene(&mut self.run, tick)
    }

    /// The bytes at `address` as they were at `tick`, up to the first that could not be read.
    pub fn read_memory(&mut self, tick: Tick, address: GuestAddr, length: u32) -> Result<Vec<u8>> {
        self.run.bytes(AddrRange::new(address, length.into()), tick)
    }

    /// The global, or the variable on the running thread's stack, that lay at `address` at `tick`.
    pub fn variable_at(&mut self, address: GuestAddr, tick: Tick) -> Result<Option<Variable>> {
        Variable::at(&mut self.run, address, tick)
    }

    pub(super) fn entries_of(&self, name: &str) -> Vec<GuestAddr> {
        let functions =
            self.run.symbols.lookup(name).into_iter().filter(|symbol| symbol.kind == SymbolKind::Function);
        functions.map(|symbol| symbol.range.start).collect()
    }

    pub(super) fn calls_at(&mut self, entries: &[GuestAddr], before: Tick) -> Result<Vec<FunctionCall>> {
        let functions = entries.iter().copied().map(FunctionProbe::at).collect();
        let (mut calls, mut entered_at) = (Vec::new(), Vec::new());
        let ticks = self.heap.loaded..if entries.is_empty() { Tick::ZERO } else { before };
        self.run.each(ticks, &Probes { functions, ..Probes::default() }, |hit, context| match hit {
            Hit::Entered { arguments, .. } => {
                let (tick, thread) = (call_tick(context), context.thread);
                calls.push(FunctionCall { tick, thread, arguments, result: None });
                entered_at.push(context.tick);
            }
            Hit::Left { entered, result, .. } => {
                if let Ok(index) = entered_at.binary_search(&entered) {
                    calls[index].result = result;
                }
            }
            _ => {}
        })?;
        Ok(calls)
    }

    /// The moment at which the user's code made the call that `tick` lies in.
    pub(super) fn user_scene(&mut self, tick: Tick) -> Result<Scene> {
        let inner = self.scene(tick)?;
        if inner.is_in_earlier_call {
            return Ok(inner);
        }
        let mut scene = self.scene(inner.user_tick)?;
        (scene.callee, scene.inner_tick) = (inner.callee, tick);
        Ok(scene)
    }

    /// The call stack and site of any thread, which need not run then.
    pub(super) fn scene_of_thread(&mut self, at: Moment) -> Result<Scene> {
        match self.run.history.thread_at(at.tick) == at.thread {
            true => self.scene(at.tick),
            false => Ok(Scene::new(&self.run.followed_stack_of(at)?, at.thread, self.run.symbols)),
        }
    }

    /// The moment of `call`. For one from before the trace, it is `open`, a tick within the call, seen from the caller.
    pub(super) fn scene_of_call(&mut self, call: &Frame, open: Tick) -> Result<Scene> {
        if call.is_dated {
            return self.scene(call.tick);
        }
        let scene = self.scene(open)?;
        let mut outward = scene.stack.iter().enumerate().skip_while(|(_, frame)| frame.address != call.site);
        Ok(match outward.find(|(_, frame)| frame.is_user) {
            Some((index, _)) => scene.in_frame(index),
            None => scene,
        })
    }

    /// Follows the pointer in a register back to the object that it came from.
    pub(super) fn slice_pointer(&mut self, thread: ThreadId, gpr: Gpr, tick: Tick) -> Result<Slice> {
        self.slicer(SliceMode::Object).follow(ValueLocation::gpr(thread, gpr), tick)
    }

    pub(super) fn slicer(&mut self, mode: SliceMode) -> Slicer<'_, 'a> {
        Slicer::new(&mut self.run, &mut self.walker, &self.heap, mode)
    }
}
