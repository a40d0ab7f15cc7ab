//! Reads a segment from its end, and makes a node of each step that something wanted.
//!
//! Most steps write nothing that is wanted, and cost a few tests. A branch is wanted by the later steps of its own
//! call that it had a say in. If there is no such branch, they want the call itself.

use std::collections::BTreeMap;
use std::rc::Rc;

use raconteur_core::arch::RegisterSet;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, ThreadId, Tick};
use raconteur_core::timeline::Frame;
use raconteur_core::trace::History;
use rustc_hash::{FxHashMap, FxHashSet};

use super::activations::ActivationId;
use super::bystanders::Bystanders;
use super::graph::{Criterion, Dependence, DynamicSlice, Node, NodeId, NodeKind, Path, Seed};
use super::post_dominators::PostDominators;
use super::shares;
use super::trail::{Details, EventKind, Segment, Step, Trail};
use super::wants::{MemoryWant, MemoryWants, RegisterWants, heavier};

/// Each time that a slice has grown by this many nodes, the least weight doubles.
const NODES_PER_DOUBLING: usize = 50_000;
/// A seed's own value counts for more than the branch that led to it.
const SEED_CONTROL: f32 = 0.7;
/// A function that cannot return and has run for longer than this is a main loop.
const LONGEST_GIVING_UP: u64 = 20_000;
/// Of the steps of one call that wait for their branch, only this many are kept.
const MOST_WAITING: usize = 32;

/// The steps of one activation that want the branch which let them run.
pub struct Waiting {
    structure: Option<Rc<PostDominators>>,
    steps: Vec<(GuestAddr, Path)>,
}

/// A step that is known to matter before the sweep has come to it.
#[derive(Clone, Copy)]
pub enum Appointment {
    Seed(Step, Criterion, Path),
    Node(NodeKind, Path, Option<AddrRange>),
}

pub struct Sweep<'t, 'a> {
    pub(super) trail: &'t mut Trail<'a>,
    pub(super) history: &'t History,
    pub(super) slice: DynamicSlice,
    /// Every step from here on has been passed.
    pub(super) position: Tick,
    pub(super) thread: ThreadId,
    /// Those of `thread`.
    pub(super) registers: RegisterWants,
    pub(super) other_threads: FxHashMap<ThreadId, RegisterWants>,
    /// Those of the code that signal handlers interrupted.
    pub(super) interrupted: Vec<RegisterWants>,
    pub(super) memory: MemoryWants,
    pub(super) waiting: FxHashMap<ActivationId, Waiting>,
    pub(super) appointments: BTreeMap<Tick, Vec<Appointment>>,
    /// How many chunks had been returned before `position`.
    pub(super) allocations: usize,
    /// The stack that was last asked about.
    pub(super) stack: AddrRange,
    pub(super) bystanders: Bystanders,
    pub(super) least_weight: f32,
    /// The instructions that have added to a heavy value.
    pub(super) sums: FxHashSet<u32>,
    /// A buffer, to save an allocation for each store.
    pub(super) taken: Vec<MemoryWant>,
}

impl<'t, 'a> Sweep<'t, 'a> {
    /// `seeds` are each with the step at its tick.
    pub fn new(trail: &'t mut Trail<'a>, history: &'t History, seeds: &[(Seed, Step)]) -> Self {
        let mut appointments: BTreeMap<Tick, Vec<Appointment>> = BTreeMap::new();
        for (index, &(seed, step)) in seeds.iter().enumerate() {
            let path = Path::of_seed(index, seed.weight);
            appointments.entry(seed.tick).or_default().push(Appointment::Seed(step, seed.criterion, path));
        }
        let position = appointments.keys().next_back().copied().unwrap_or_default();
        let mut sweep = Sweep {
            allocations: trail.heap.records().partition_point(|chunk| chunk.returned < position),
            trail,
            history,
            slice: DynamicSlice {
                seeds: seeds.iter().map(|&(seed, _)| seed).collect(),
                ..Default::default()
            },
            position,
            thread: ThreadId::MAIN,
            registers: RegisterWants::default(),
            other_threads: FxHashMap::default(),
            interrupted: Vec::new(),
            memory: MemoryWants::default(),
            waiting: FxHashMap::default(),
            appointments,
            stack: AddrRange::new(GuestAddr(0), 0),
            bystanders: Bystanders::default(),
            least_weight: shares::LEAST_WEIGHT,
            sums: FxHashSet::default(),
            taken: Vec::new(),
        };
        sweep.keep_appointments(position, None);
        sweep
    }

    pub fn finish(self) -> DynamicSlice {
        DynamicSlice { bystanders: self.bystanders.finish(), ..self.slice }
    }

    /// Passes the steps of `segment` that lie before the position.
    pub fn pass(&mut self, segment: &Segment) {
        let count = segment.steps.partition_point(|step| step.tick < self.position);
        let mut details = &segment.details[..segment.details.partition_point(|&(index, _)| index < count)];
        let (mut due, mut current) = (self.next_due(), None);
        let (mut is_in_allocator, mut is_waiting, mut entered) = (false, false, None);
        for (index, step) in segment.steps[..count].iter().enumerate().rev() {
            let own = details.split_last().filter(|((at, _), _)| *at == index).map(|((_, own), rest)| {
                details = rest;
                own
            });
            if current != Some(step.activation) {
                let activation = self.trail.activations[step.activation];
                self.switch_to(activation.thread);
                if let Some(later) = current.filter(|_| self.trail.outline(step).chooses) {
                    self.pass_unwinding(step, later);
                    due = self.next_due();
                }
                entered = activation.opened.map(|(call, _)| call.tick + 1);
                (current, is_in_allocator) = (Some(step.activation), activation.is_in_allocator);
                is_waiting = self.waiting.contains_key(&step.activation);
            }
            let nodes = self.slice.nodes.len();
            if due >= Some(step.tick) {
                self.pass_allocations(step.tick);
            }
            if !is_in_allocator {
                self.pass_step(step, own, is_waiting);
            }
            if entered == Some(step.tick) {
                self.pass_entry(step);
            }
            if due >= Some(step.tick) || entered == Some(step.tick) {
                self.keep_appointments(step.tick, Some(step));
                due = self.next_due();
            }
            is_waiting |= self.slice.nodes.len() > nodes;
        }
        self.position = segment.ticks.start;
    }

    /// The latest tick at which there is more to do than to pass a step.
    fn next_due(&self) -> Option<Tick> {
        self.appointments.keys().next_back().copied().max(self.next_allocation())
    }

    #[inline]
    fn pass_step(&mut self, step: &Step, details: Option<&Details>, is_waiting: bool) {
        let outline = self.trail.outline(step);
        let (chooses, size) = (outline.chooses, u64::from(outline.store_size));
        self.bystanders.see(step, outline, &self.memory);
        let may_matter = self.registers.live.intersects(outline.writes)
            || (size > 0 && self.memory.may_overlap(step.address, size));
        match details.and_then(|details| details.event.zip(Some(details))) {
            Some((EventKind::SignalReturn, _)) => self.interrupted.push(std::mem::take(&mut self.registers)),
            Some((EventKind::SignalEntry, _)) => self.registers = self.interrupted.pop().unwrap_or_default(),
            Some((kind, details)) => self.pass_kernel(step, kind == EventKind::Syscall, &details.stores),
            None if may_matter || details.is_some() => self.pass_instruction(step, details),
            None => {}
        }
        if chooses && is_waiting {
            self.pass_branch(step);
        }
    }

    fn pass_branch(&mut self, step: &Step) {
        let pc = self.trail.decoded(step).pc();
        let Some(Waiting { structure, steps }) = self.waiting.get_mut(&step.activation) else { return };
        // A routine that gives up does so whichever way its branches go. The decision was to call it.
        let is_brief = |(call, _): (Frame, _)| {
            step.tick.since(call.tick) < LONGEST_GIVING_UP && self.trail.symbols.is_user(call.site, call.tick)
        };
        if structure.as_ref().is_some_and(|it| !it.can_return)
            && self.trail.activations[step.activation].opened.is_some_and(is_brief)
        {
            return;
        }
        let had_a_say =
            |&mut (later, _): &mut _| !structure.as_ref().is_some_and(|it| it.is_inevitable(later, pc));
        let Some(mut path) = steps.extract_if(.., had_a_say).map(|(_, path)| path).reduce(heavier) else {
            return;
        };
        let [this_way, other_way] = self.trail.ways(step, self.slice.seeds[0].tick);
        // What a seed had to get past is the failure's own condition, however often it has held before.
        let is_seeds = path.is_relay && path.operands == 0 && path.weight >= 0.99;
        let is_relay = path.is_relay
            && (is_seeds || !self.trail.is_user(step) || shares::is_unusual(this_way, other_way));
        if !is_relay && self.trail.outline(step).is_conditional {
            path.weight *= shares::branch(this_way, other_way);
        }
        path.is_relay = is_relay;
        let node = self.add_node(step, NodeKind::Branch, path);
        self.want_inputs(node, None, 1.0);
    }

    /// If `step` went back to the caller `later` by `longjmp` or an exception, that is why the caller went on there.
    fn pass_unwinding(&mut self, step: &Step, later: ActivationId) {
        let activations = &self.trail.activations;
        let (inner, outer) = (activations[step.activation], activations[later]);
        if inner.thread == outer.thread && inner.depth > outer.depth + 1 {
            let waiting = self.waiting.get(&later).into_iter().flat_map(|waiting| &waiting.steps);
            let path = waiting.map(|&(_, path)| path).reduce(heavier);
            // The unwinder's own branches decide nothing, so the way goes on from the call that began it.
            let calls: Vec<_> =
                activations.outward(step.activation).map(|(call, _)| call).take(MOST_WAITING).collect();
            let thrown = calls.into_iter().find(|call| self.trail.symbols.is_user(call.site, call.tick));
            if let Some((path, call)) = path.zip(thrown) {
                self.appoint(call.tick, NodeKind::Call, path, None);
            }
        }
    }

    /// The first step of a call has been passed.
    fn pass_entry(&mut self, step: &Step) {
        self.pass_frame(step);
        let waiting = self.waiting.remove(&step.activation).into_iter().flat_map(|waiting| waiting.steps);
        if let Some(path) = waiting.map(|(_, path)| path).reduce(heavier) {
            self.appoint(step.tick.back(1), NodeKind::Call, path, None);
        }
    }

    pub(super) fn appoint(&mut self, tick: Tick, kind: NodeKind, path: Path, store: Option<AddrRange>) {
        self.appointments.entry(tick).or_default().push(Appointment::Node(kind, path, store));
    }

    /// Keeps those from `tick` on. Any but a seed's needs the very step that it was made for.
    pub(super) fn keep_appointments(&mut self, tick: Tick, step: Option<&Step>) {
        while let Some(entry) = self.appointments.last_entry().filter(|entry| *entry.key() >= tick) {
            let (appointed, all) = entry.remove_entry();
            for appointment in all {
                match (appointment, step.filter(|step| step.tick == appointed)) {
                    (Appointment::Seed(step, criterion, path), _) => self.plant(&step, criterion, path),
                    (Appointment::Node(kind, path, store), Some(step)) => {
                        self.pass_call(step, kind, path, store)
                    }
                    _ => {}
                }
            }
        }
    }

    fn plant(&mut self, step: &Step, criterion: Criterion, path: Path) {
        let thread = self.thread;
        self.switch_to(self.trail.activations[step.activation].thread);
        let node = self.push_node(step, NodeKind::Seed, path);
        let is_decision = criterion == Criterion::Reached;
        let share = if is_decision { 1.0 } else { SEED_CONTROL };
        self.want_branch(step, path.through(node, Dependence::Control, share).relaying_if(is_decision));
        match criterion {
            Criterion::Reached => {}
            Criterion::Registers(registers) => self.want_registers(node, registers, Dependence::Copy, 1.0),
            Criterion::FirstOperand => self.want_first_operand(node),
            Criterion::Inputs => self.want_inputs(node, None, 1.0),
        }
        self.switch_to(thread);
    }

    pub(super) fn switch_to(&mut self, thread: ThreadId) {
        if thread != self.thread {
            let registers = self.other_threads.remove(&thread).unwrap_or_default();
            self.other_threads.insert(self.thread, std::mem::replace(&mut self.registers, registers));
            self.thread = thread;
        }
    }

    /// Adds a node, and wants the branch that let it run.
    pub(super) fn add_node(&mut self, step: &Step, kind: NodeKind, path: Path) -> NodeId {
        let (node, relays) =
            (self.push_node(step, kind, path), matches!(kind, NodeKind::Constant | NodeKind::Call));
        let share = if relays && path.is_relay {
            shares::COPY
        } else {
            shares::control(kind, self.trail.is_user(step))
        };
        self.want_branch(step, path.through(node, Dependence::Control, share).relaying_if(relays));
        node
    }

    pub(super) fn push_node(&mut self, step: &Step, kind: NodeKind, path: Path) -> NodeId {
        self.slice.nodes.push(Node { step: *step, kind, path, load: None, store: None });
        if self.slice.nodes.len().is_multiple_of(NODES_PER_DOUBLING) {
            self.least_weight *= 2.0;
        }
        NodeId(self.slice.nodes.len() as u32 - 1)
    }

    pub(super) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.slice.nodes[id.0 as usize]
    }

    fn want_branch(&mut self, step: &Step, path: Path) {
        if path.weight < self.least_weight {
            return;
        }
        let pc = self.trail.decoded(step).pc();
        let waiting = self.waiting.entry(step.activation).or_insert_with(|| {
            let entry = self.trail.activations.entry(step.activation);
            Waiting {
                structure: entry.and_then(|entry| self.trail.structure(entry, step.tick)),
                steps: Vec::new(),
            }
        });
        // With no branch between them, two steps wait for the same one.
        match (waiting.steps.len() >= MOST_WAITING, waiting.steps.last_mut()) {
            (is_full, Some((later, known)))
                if is_full || waiting.structure.as_ref().is_none_or(|it| it.are_in_one_block(*later, pc)) =>
            {
                *known = heavier(*known, path)
            }
            _ => waiting.steps.push((pc, path)),
        }
    }

    /// The registers that only find the frame, whose history explains nothing.
    pub(super) fn frame_registers(&self, step: &Step) -> RegisterSet {
        let frame = self.trail.outline(step).keeps_frame_pointer.then_some(Gpr::FRAME_POINTER);
        RegisterSet::from(Gpr::STACK_POINTER) | frame.map_or(RegisterSet::NONE, RegisterSet::from)
    }
}
