//! A *machine* is a replayed process at one tick. All the threads of the program run on its one thread, by
//! swapping registers.

use std::collections::BTreeMap;
use std::sync::Arc;

use iced_x86::Instruction;
use raconteur_core::model::{AddrRange, Cancelled, Pid, Registers, ThreadId, Tick};
use raconteur_core::symbols::Bytes;
use raconteur_core::trace::{
    AddressMap, Cause, Event, EventCursor, EventReader, FileId, StoredSnapshot, StreamId, Trace,
};
use rustc_hash::FxHashMap;

use super::caches::Caches;
use super::process::ReplayProcess;
use super::restore::Contents;
use super::shadowed::ShadowState;
use crate::cache::Visited;
use crate::cpu;
use crate::error::{EngineError, IoContext, Result};
use crate::functions::FunctionMap;
use crate::layout::Area;
use crate::probes::{ProcessView, Scan, ShadowStacks};
use crate::tracee::Footprint;
use crate::translate::GuestCode;

/// Told how far a run has come. It may cancel it.
pub type Heartbeat<'a> = &'a dyn Fn(Tick) -> Result<(), Cancelled>;

/// Judges the registers at each event in place of the fingerprint, and says whether the replay may go
/// on. The last argument decodes the instruction at the pc.
pub type RegisterCheck = Arc<dyn Fn(&Event, &Registers, &dyn Fn() -> Instruction) -> bool + Send + Sync>;

/// What all the machines of one replay share.
pub struct SharedState {
    pub trace: Trace,
    pub events: EventReader,
    pub caches: Caches,
    pub visited: Visited,
    pub files: FxHashMap<FileId, Bytes>,
    pub functions: FunctionMap,
    pub area: Area,
    pub log: Vec<u8>,
    /// It is known once a machine has been built.
    pub auxv: Vec<u8>,
}

impl SharedState {
    /// With it comes an empty process, in which to build a machine.
    pub fn open(trace: &Trace, stream: StreamId) -> Result<(SharedState, ReplayProcess)> {
        cpu::require(trace.cpu())?;
        let root = trace.stream(trace.owner_of(stream, Tick::ZERO))?;
        let area = Area::at(root.header.reserved.start);
        let shared = SharedState {
            trace: trace.clone(),
            events: trace.lineage(stream)?,
            caches: Caches::new(area, trace.snapshots(stream).iter().map(|it| it.at.tick).collect()),
            visited: Visited::default(),
            files: FxHashMap::default(),
            functions: FunctionMap::new(trace.clone()),
            area,
            log: Vec::new(),
            auxv: Vec::new(),
        };
        Ok((shared, ReplayProcess::empty(area, trace.cpu().xcr0)?))
    }

    /// A copy that has the translations of one cache at most. Machines that run on it must not come back.
    pub fn for_another_thread(&self, cache: Option<usize>) -> SharedState {
        SharedState {
            trace: self.trace.clone(),
            events: self.events.clone(),
            caches: self.caches.with_only(cache),
            visited: self.visited.clone(),
            files: self.files.clone(),
            functions: self.functions.clone(),
            area: self.area,
            log: Vec::new(),
            auxv: Vec::new(),
        }
    }
}

/// One call of [`Machine::advance`].
pub struct Advance<'r, 'a, 'o> {
    pub shared: &'r mut SharedState,
    /// The number of the cache that has the scan's probes.
    pub cache: usize,
    pub scan: &'r mut Scan<'a, 'o>,
}

/// A machine on its way to another thread.
pub struct InTransit(Machine);

impl InTransit {
    /// It gets caches of its own, since it will run while others do.
    pub fn receive(self, shared: &mut SharedState) -> Result<Machine> {
        let process = &self.0.process;
        process
            .tracee
            .take_over()
            .and_then(|()| process.renew_common_area())
            .doing("take over a checkpoint")?;
        shared.caches.forget_uploads();
        Ok(self.0)
    }
}

pub struct Machine {
    pub process: ReplayProcess,
    pub state: MachineState,
}

/// The part of a machine that the supervisor holds.
#[derive(Clone)]
pub struct MachineState {
    pub tick: Tick,
    /// The tick of the exec or the snapshot from which it has run.
    pub origin: Tick,
    /// The mappings of read-only code that were not as they began then.
    pub altered_code: Arc<[AddrRange]>,
    /// How many events the supervisor has had to apply on the way here.
    pub stops: u64,
    pub current: ThreadId,
    pub threads: BTreeMap<ThreadId, ThreadState>,
    pub map: Arc<AddressMap>,
    /// The next event, and the place after it.
    pub next: Arc<Event>,
    pub after_next: EventCursor,
    /// `None` once it has run without following calls.
    pub shadow: Option<ShadowStacks>,
    /// A machine that has it is never kept as a checkpoint.
    pub shadow_memory: Option<Box<ShadowState>>,
    pub register_check: Option<RegisterCheck>,
}

#[derive(Clone)]
pub struct ThreadState {
    pub tid: Pid,
    pub registers: Registers,
    /// The current thread's are in the process.
    pub vectors: Option<Arc<[u8]>>,
    /// It stays current until the next switch.
    pub exited: bool,
}

impl Machine {
    /// The machine at the first tick of a stream's history.
    pub fn start(trace: &Trace, stream: StreamId) -> Result<(SharedState, Machine)> {
        Machine::start_at(trace, stream, trace.first_snapshot(stream))
    }

    /// The same at one of its snapshots, or with none at its exec.
    pub fn start_at(
        trace: &Trace,
        stream: StreamId,
        snapshot: Option<StoredSnapshot>,
    ) -> Result<(SharedState, Machine)> {
        let (mut shared, process) = SharedState::open(trace, stream)?;
        let machine = match snapshot {
            Some(stored) => {
                Machine::restore((process, &Contents::default()), &trace.snapshot(&stored)?, &mut shared)?
            }
            None => Machine::exec(process, stream, &mut shared)?,
        };
        Ok((shared, machine))
    }

    /// Builds the state at tick 0 of a stream's history in an empty process.
    pub(super) fn exec(
        process: ReplayProcess,
        stream: StreamId,
        shared: &mut SharedState,
    ) -> Result<Machine> {
        let tid = shared.trace.stream(shared.trace.owner_of(stream, Tick::ZERO))?.header.pid;
        shared.events.seek(EventCursor::default());
        let next = shared.events.next_event()?.ok_or_else(|| diverged(Tick::ZERO, "the stream is empty"))?;
        let Cause::Start { auxv } = next.cause.clone() else {
            return Err(diverged(Tick::ZERO, "the recording ends before the program's first instruction"));
        };
        let main = ThreadState { tid, registers: Registers::default(), vectors: None, exited: false };
        let state = MachineState {
            tick: Tick::ZERO,
            origin: Tick::ZERO,
            altered_code: Arc::default(),
            stops: 0,
            current: next.thread,
            threads: BTreeMap::from([(next.thread, main)]),
            map: Arc::default(),
            after_next: shared.events.cursor(),
            next: Arc::new(next),
            shadow: Some(ShadowStacks::default()),
            shadow_memory: None,
            register_check: None,
        };
        let mut machine = Machine { process, state };
        machine.apply_effects(shared)?;
        machine.read_next(shared)?;
        shared.auxv = auxv;
        Ok(machine)
    }

    pub fn fork(&self) -> Result<Machine> {
        let process = self.process.fork().doing("make a checkpoint")?;
        process.join_aliases(&self.state.map).doing("copy shared memory")?;
        Ok(Machine { process, state: self.state.clone() })
    }

    pub fn send_off(self) -> Result<InTransit> {
        self.process.let_go().doing("hand over a checkpoint")?;
        Ok(InTransit(self))
    }

    pub fn footprint(&self) -> Footprint {
        Footprint::of(self.process.pid())
    }

    pub fn tick(&self) -> Tick {
        self.state.tick
    }

    pub fn has_stacks(&self) -> bool {
        self.state.shadow.is_some()
    }

    /// The tick from which it has followed calls, if it has.
    pub fn stacks_since(&self) -> Option<Tick> {
        self.state.shadow.as_ref().map(|stacks| stacks.since)
    }

    pub fn registers(&self) -> &Registers {
        &self.state.threads[&self.state.current].registers
    }

    pub fn current_mut(&mut self) -> &mut ThreadState {
        self.state.threads.get_mut(&self.state.current).expect("a switch checks that its thread exists")
    }

    /// Runs to `goal`, or until the scan halts. After an error the machine is of no use.
    pub fn advance(
        &mut self,
        shared: &mut SharedState,
        goal: Tick,
        scan: &mut Scan<'_, '_>,
        heartbeat: Heartbeat<'_>,
    ) -> Result<()> {
        if !scan.mode.stacks && self.tick() < goal {
            self.state.shadow = None;
        }
        let cache = shared.caches.choose(scan.mode, &scan.points);
        shared.caches.arrive(cache, &self.state);
        shared.visited.refresh(&self.process.memory, shared.area);
        for (place, table) in scan.filter_tables(shared.area) {
            self.process.memory.write(place.in_process(), &table).doing("set the watches")?;
        }
        while self.tick() < goal && !scan.halted {
            heartbeat(self.tick())?;
            let event = self.state.next.clone();
            if self.tick() < event.tick {
                self.run_instructions(Advance { shared, cache, scan }, goal, heartbeat)?;
            } else {
                self.check_arrival()?;
                self.check_output()?;
                self.observe(shared, |view| scan.before_event(&event, view));
                self.apply_cause(Advance { shared, cache, scan })?;
                let changed = self.apply_effects(shared)?;
                self.follow_in_shadow(&event)?;
                shared.caches.note_step(event.tick, changed);
                self.state.tick = event.tick + 1;
                self.state.stops += 1;
                self.read_next(shared)?;
            }
        }
        if self.tick() == self.state.next.tick { self.check_arrival() } else { Ok(()) }
    }

    pub fn guest(&self) -> GuestCode<'_> {
        GuestCode { memory: &self.process.memory, map: &self.state.map, functions: None, shadowed: None }
    }

    pub(super) fn observe<T>(
        &mut self,
        shared: &SharedState,
        look: impl FnOnce(&mut ProcessView<'_>) -> T,
    ) -> T {
        let mut no_stacks = ShadowStacks::default();
        look(&mut ProcessView {
            tick: self.state.tick,
            thread: self.state.current,
            registers: &self.state.threads[&self.state.current].registers,
            shadow: self.state.shadow.as_mut().unwrap_or(&mut no_stacks),
            map: &self.state.map,
            functions: &shared.functions,
            read_word: &|addr| self.process.memory.read_word(addr),
        })
    }
}

pub fn diverged(tick: Tick, what: &str) -> EngineError {
    EngineError::Diverged { tick, what: what.to_owned() }
}
