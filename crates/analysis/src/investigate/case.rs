//! The run under investigation, with the facts that several investigators need worked out once.

use std::rc::Rc;
use std::sync::Arc;

use raconteur_core::model::{AddrRange, GuestAddr, Signal, ThreadId, Tick};
use raconteur_core::symbols::SymbolKind;
use raconteur_core::timeline::{FunctionProbe, Hit, Probes, ShadowStack};
use raconteur_core::trace::{CutReason, Ending};
use raconteur_core::{Result, prose};

use super::Scene;
use super::coverage::Checks;
use super::culprit::Culprit;
use super::excursions::Excursion;
use super::finale::Finale;
use super::heap_errors::HeapError;
use super::sanitized::{Objection, SanitizerOutput, sanitizer_output};
use crate::Run;
use crate::failed_tests::FailedTest;
use crate::heap::{AccessAfterReturn, AccessSpan, AllocatorCall, HeapLog, call_tick};
use crate::slice::{BackwardWalker, SliceMode, Slicer};

/// One recorded process, as an [`Investigator`](super::Investigator) sees it.
pub struct Case<'a> {
    pub(super) run: Run<'a>,
    pub(super) heap: Arc<HeapLog>,
    pub(super) walker: BackwardWalker<'a>,
    pub(super) finale: Rc<Finale>,
    pub(super) objections: Vec<Objection>,
    /// The line in which a sanitizer says that it could not do its work.
    pub(super) sanitizer_failure: Option<String>,
    /// The last line printed in an allocator's call that the run failed in.
    pub(super) allocator_words: Option<String>,
    pub(super) narration: Vec<(Tick, String)>,
    pub(super) checks: Checks,
    failed_tests: Option<Rc<[FailedTest]>>,
    pub(super) culprit: Option<Rc<Culprit>>,
    pub(super) heap_errors: Option<Rc<[HeapError]>>,
    /// What the memory check saw of the stack and the globals. It runs for `heap_errors`.
    pub(super) spans: Vec<AccessSpan>,
    pub(super) after_return: Vec<AccessAfterReturn>,
    pub(super) excursions: Option<Rc<[Excursion]>>,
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
    pub(super) fn open(mut run: Run<'a>, heap: Arc<HeapLog>, checks: Checks) -> Result<Case<'a>> {
        let SanitizerOutput { objections, own_failure } = sanitizer_output(&mut run)?;
        let mut case = Case {
            finale: Rc::new(Finale::find(&mut run)?),
            walker: BackwardWalker::new(&run, heap.loaded),
            objections,
            sanitizer_failure: own_failure,
            allocator_words: None,
            run,
            heap,
            narration: Vec::new(),
            checks,
            failed_tests: None,
            culprit: None,
            heap_errors: None,
            spans: Vec::new(),
            after_return: Vec::new(),
            excursions: None,
        };
        if let Some(open) = case.fatal_allocator_call() {
            case.allocator_words = case.run.last_words(open.tick)?;
        }
        Ok(case)
    }

    /// The tick at which the run crashed, exited or was cut short.
    pub fn final_tick(&self) -> Tick {
        self.finale.tick
    }

    /// The signal that ended the run, itself or through a handler that gave up.
    pub fn fatal_signal(&self) -> Option<Signal> {
        self.finale.signal.map(|info| info.signal)
    }

    /// The status that the process exited with.
    pub fn exit_status(&self) -> Option<i32> {
        match self.run.history.ending {
            Ending::Exited { status } => Some(status),
            _ => None,
        }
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
        // After a jump to nowhere, the place to show is the jump.
        let tick =
            self.finale.fault.as_ref().filter(|_| tick == self.finale.tick).map_or(tick, |fault| fault.tick);
        let stack: ShadowStack = self.run.shadow_stack(tick)?;
        Ok(Scene::new(&stack, self.run.history.thread_at(tick), self.run.symbols))
    }

    /// The bytes at `address` as they were at `tick`, up to the first that could not be read.
    pub fn read_memory(&mut self, tick: Tick, address: GuestAddr, length: u32) -> Result<Vec<u8>> {
        self.run.bytes(AddrRange::new(address, length.into()), tick)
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
                calls.push(FunctionCall {
                    tick: call_tick(context),
                    thread: context.thread,
                    arguments,
                    result: None,
                });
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
        Ok(Scene { callee: inner.callee.clone(), ..self.scene(inner.user_tick)? })
    }

    pub(super) fn slicer(&mut self, mode: SliceMode) -> Slicer<'_, 'a> {
        Slicer::new(&mut self.run, &mut self.walker, &self.heap, mode)
    }

    pub(super) fn narrate(&mut self, tick: Tick, sentence: String) {
        self.checks.progress.tell(prose::printable(&sentence));
        self.narration.push((tick, sentence));
    }

    pub(super) fn failed_tests(&mut self) -> Result<Rc<[FailedTest]>> {
        match &self.failed_tests {
            Some(known) => Ok(known.clone()),
            None => Ok(self.failed_tests.insert(self.run.failed_tests()?.into()).clone()),
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.finale.signal.is_some() || self.exit_status().is_some_and(|status| status != 0)
    }

    /// The call to an allocator in which the run failed.
    pub(super) fn fatal_allocator_call(&self) -> Option<AllocatorCall> {
        let is_fatal =
            |open: &&AllocatorCall| open.thread == self.finale.thread && open.tick < self.finale.tick;
        self.heap.unfinished.iter().find(is_fatal).filter(|_| self.has_failed()).copied()
    }

    /// How the run ended, to follow "the program".
    pub(super) fn ending(&mut self) -> Result<String> {
        let finale = self.finale.clone();
        if let Some(info) = finale.signal {
            let scene = self.scene(finale.tick)?;
            let verb = if finale.is_crash() { "crashed with" } else { "was ended by" };
            return Ok(format!("{verb} {} {scene}{}", info.signal, scene.inside()));
        }
        Ok(match &self.run.history.ending {
            Ending::Exited { status } => format!("exited with status {status}"),
            Ending::Exec { .. } => "went on as another program".into(),
            Ending::CutShort(CutReason::Timeout) => "ran into the time limit".into(),
            Ending::CutShort(CutReason::SizeLimit) => "was stopped at the trace's size limit".into(),
            Ending::CutShort(CutReason::Outlived) => {
                "was still running when the recorded program ended".into()
            }
            Ending::CutShort(CutReason::Unsupported(what)) => {
                format!("was stopped at {what}, which cannot be recorded")
            }
            Ending::CutShort(CutReason::RecorderLost) => {
                "was still running when its recorder was lost".into()
            }
            Ending::CutShort(CutReason::Stopped) | Ending::Killed(_) => "was stopped".into(),
        })
    }

    /// A sentence that ends the story of a mistake made at `tick`.
    pub(super) fn aftermath(&mut self, tick: Tick, explains_ending: bool) -> Result<String> {
        let (ending, finale) = (self.ending()?, self.finale.clone());
        Ok(match (explains_ending, finale.signal, self.objections.first()) {
            (true, None, Some(objection)) => {
                format!("{} stopped the program there.", objection.report.reporter)
            }
            (true, Some(info), _) if tick == finale.tick => {
                format!("That access crashed the program with {}.", info.signal)
            }
            (true, ..) => {
                let delay = prose::count(finale.tick.since(tick), "tick");
                let said = self.allocator_words.as_ref();
                let said = said.map(|words| format!(", saying {}", prose::quote(words))).unwrap_or_default();
                format!("As a result, {delay} later the program {ending}{said}.")
            }
            (false, ..) if finale.is_crash() => "No link from this to the crash was found.".into(),
            (false, ..) => format!("Nothing caught it, and the program {ending}."),
        })
    }
}
