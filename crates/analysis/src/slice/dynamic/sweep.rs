//! Reads a segment from its end, and makes a node of each step that something wanted.
//!
//! Most steps write nothing that is wanted, and cost a few tests.

use std::collections::BTreeMap;

use raconteur_core::arch::RegisterSet;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, ThreadId, Tick};
use raconteur_core::trace::History;
use rustc_hash::FxHashMap;

use super::activations::ActivationId;
use super::bystanders::Bystanders;
use super::control::Waiting;
use super::graph::{Criterion, Dependence, DynamicSlice, Node, NodeId, NodeKind, Path, Seed};
use super::shares;
use super::step::{Details, EventKind, Segment, Step};
use super::totals::Totals;
use super::trail::Trail;
use super::wants::{MemoryWant, MemoryWants, RegisterWants};

/// Each time that a slice has grown by this many nodes, the least weight doubles.
const NODES_PER_DOUBLING: usize = 50_000;
/// A seed's own value counts for more than the branch that led to it.
const SEED_CONTROL: f32 = 0.7;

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
    /// The size of the slice at which that doubles.
    pub(super) next_doubling: usize,
    pub(super) jumps: u8,
    pub(super) totals: Totals,
    /// All the terms of a total are being read. To afford that, their branches are not wanted, nor the places that
    /// they were moved between, and a copy costs no weight.
    pub(super) reads_total: bool,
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
            next_doubling: NODES_PER_DOUBLING,
            jumps: 0,
            totals: Totals::default(),
            reads_total: false,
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
                entered = activation.opened.filter(|(call, _)| call.is_dated).map(|(call, _)| call.tick + 1);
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
            if self.slice.nodes.len() > nodes {
                is_waiting = true;
                if self.is_full() {
                    self.position = step.tick;
                    return;
                }
            }
        }
        self.position = segment.ticks.start;
    }

    /// Whether no step is heavy enough any more, as happens in a loop that is all on the slice.
    pub(super) fn is_full(&self) -> bool {
        self.least_weight > 1.0
    }

    /// Lets in what has that weight again.
    pub(super) fn make_room(&mut self, weight: f32) {
        if self.least_weight > weight {
            (self.least_weight, self.next_doubling) = (weight, self.slice.nodes.len() + NODES_PER_DOUBLING);
        }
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
            Criterion::Inputs => self.want_tested(node),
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
        self.slice.nodes.push(Node {
            step: *step,
            kind,
            path,
            load: None,
            store: None,
            least_weight: self.least_weight,
            jumps: self.jumps,
        });
        if self.slice.nodes.len() >= self.next_doubling {
            self.least_weight *= 2.0;
            self.next_doubling += NODES_PER_DOUBLING;
        }
        NodeId(self.slice.nodes.len() as u32 - 1)
    }

    pub(super) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.slice.nodes[id.0 as usize]
    }

    /// The registers that only find the frame, whose history explains nothing.
    pub(super) fn frame_registers(&self, step: &Step) -> RegisterSet {
        let frame = self.trail.outline(step).keeps_frame_pointer.then_some(Gpr::FRAME_POINTER);
        RegisterSet::from(Gpr::STACK_POINTER) | frame.map_or(RegisterSet::NONE, RegisterSet::from)
    }
}
