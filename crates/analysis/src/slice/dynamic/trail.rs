//! What is known of a run's steps: their instructions, their calls, and how their branches have gone.

use std::rc::Rc;
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, sets_frame_pointer};
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use rustc_hash::FxHashMap;

use super::activations::{ActivationId, Activations};
use super::branch_history::BranchHistory;
use super::outline::{Outline, Usage, is_frame_register};
use super::passing_run::PassingRun;
use super::step::{Segment, Step, WAS_TAKEN};
use crate::Run;
use crate::decode_cache::DecodeCache;
use crate::heap::HeapLog;
use crate::slice::PostDominators;

/// A longer function is taken to have no structure, so that its nearest branch decides.
const LONGEST_FUNCTION: u64 = 1 << 18;

pub struct Trail<'a> {
    pub code: DecodeCache<'a>,
    pub outlines: Vec<Outline>,
    pub usage: Vec<Usage>,
    pub activations: Activations,
    pub branches: BranchHistory,
    pub passing: Option<Arc<PassingRun>>,
    pub heap: Arc<HeapLog>,
    /// The steps at which a branch went a way that it seldom goes.
    pub rare_turns: Vec<Step>,
    pub symbols: &'a Symbols,
    /// The function that the last new instruction was in, and whether it keeps a frame pointer.
    last_function: Option<(AddrRange, bool)>,
    structures: FxHashMap<GuestAddr, Option<Rc<PostDominators>>>,
    pub(super) kept: Vec<Rc<Segment>>,
}

impl<'a> Trail<'a> {
    pub fn new(symbols: &'a Symbols, heap: Arc<HeapLog>) -> Trail<'a> {
        let (branches, outlines, usage, activations, rare_turns, last_function, structures, kept) =
            Default::default();
        let code = DecodeCache::new(symbols);
        Trail {
            code,
            outlines,
            usage,
            activations,
            branches,
            heap,
            rare_turns,
            passing: None,
            symbols,
            last_function,
            structures,
            kept,
        }
    }

    pub fn read_branches(&mut self, run: &mut Run<'_>) -> Result<()> {
        if self.branches.is_empty() {
            self.branches = BranchHistory::read(run, self.heap.loaded, self.passing.as_deref())?;
        }
        Ok(())
    }

    pub fn decoded(&self, step: &Step) -> &Decoded {
        self.code.by_index(step.instruction as usize)
    }

    pub fn outline(&self, step: &Step) -> &Outline {
        &self.outlines[step.instruction as usize]
    }

    pub fn is_user(&mut self, step: &Step) -> bool {
        let pc = self.decoded(step).pc();
        *self.outlines[step.instruction as usize]
            .is_user
            .get_or_insert_with(|| self.symbols.is_user(pc, step.tick))
    }

    /// How often by `end` the branch at `step` had gone the same way, and how often the other.
    pub fn ways(&self, step: &Step, end: Tick) -> [usize; 2] {
        let is_taken = step.value & WAS_TAKEN != 0 || !self.outline(step).is_conditional;
        [is_taken, !is_taken].map(|way| self.branches.times(self.decoded(step).pc(), way, end + 1))
    }

    /// Whether a passing run reached the branch at `step`, and only ever went the other way.
    pub fn parts_from_passing_run(&self, step: &Step) -> bool {
        let (pc, is_taken) = (self.decoded(step).pc(), step.value & WAS_TAKEN != 0);
        self.outline(step).is_conditional
            && self.branches.passed(pc, is_taken) == 0
            && self.branches.passed(pc, !is_taken) > 0
    }

    /// Whether `step` stored to anything but a fixed place in its own frame.
    pub fn stores_outside_frame(&self, step: &Step) -> bool {
        let is_frame = |gpr| is_frame_register(gpr, self.outline(step).keeps_frame_pointer);
        self.decoded(step)
            .store
            .is_some_and(|store| store.index.is_some() || !store.base.is_some_and(is_frame))
    }

    /// The first jump, call or return from `pc` on.
    pub fn next_branch(&mut self, mut pc: GuestAddr, tick: Tick) -> Option<GuestAddr> {
        loop {
            match self.code.at(pc, tick) {
                decoded if !decoded.is_known() => return None,
                decoded if decoded.is_jump() || decoded.is_call() || decoded.is_return() => return Some(pc),
                decoded => pc = decoded.next_pc(),
            }
        }
    }

    /// The structure of the function that begins at `entry`, if its extent is known.
    pub fn structure(&mut self, entry: GuestAddr, tick: Tick) -> Option<Rc<PostDominators>> {
        let read = || {
            let code = self.symbols.extent_at(entry, tick)?;
            let bytes = self.symbols.file_bytes(code, tick).filter(|_| code.len() <= LONGEST_FUNCTION)?;
            Some(Rc::new(PostDominators::new(bytes, code.start, |_| false)))
        };
        self.structures.entry(entry).or_insert_with(read).clone()
    }

    /// The step that is about to be taken at `tick`, which may never have completed.
    pub fn step_at(&mut self, run: &mut Run<'_>, tick: Tick) -> Result<Step> {
        let (registers, calls) = (run.registers(tick)?, run.calls(tick)?);
        let activation = self.activations.intern(run.history.thread_at(tick), &calls, &self.heap.allocators);
        let mut step = self.begin(registers.pc, tick, activation);
        let decoded = self.decoded(&step);
        step.address = decoded.load.or(decoded.store).map_or(GuestAddr(0), |it| it.range(&registers).start);
        Ok(step)
    }

    /// How the instruction at `pc` has run.
    pub fn usage_at(&self, pc: GuestAddr) -> Usage {
        self.code.known(pc).and_then(|index| self.usage.get(index)).copied().unwrap_or_default()
    }

    pub(super) fn begin(&mut self, pc: GuestAddr, tick: Tick, activation: ActivationId) -> Step {
        let index = self.code.index_of(pc, tick);
        while self.outlines.len() <= index {
            let outline = self.outline_of(self.outlines.len(), tick);
            self.outlines.push(outline);
            self.usage.push(Usage::default());
        }
        Step { tick, address: GuestAddr(0), value: 0, instruction: index as u32, activation }
    }

    fn outline_of(&mut self, index: usize, tick: Tick) -> Outline {
        let (decoded, symbols) = (self.code.by_index(index), self.symbols);
        if self.last_function.is_none_or(|(code, _)| !code.contains(decoded.pc())) {
            let keeps = |code| (code, symbols.file_bytes(code, tick).is_some_and(sets_frame_pointer));
            self.last_function = symbols.extent_at(decoded.pc(), tick).map(keeps);
        }
        let keeps_frame_pointer = self.last_function.is_some_and(|(_, keeps)| keeps);
        Outline::new(decoded, keeps_frame_pointer)
    }
}
