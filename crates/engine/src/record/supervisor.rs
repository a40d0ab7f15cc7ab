//! The state of a whole recording, and the view of it that the handler of one thread's stop has.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use raconteur_core::model::{Pid, Progress, Signal};
use raconteur_core::trace::{Cause, Effect, Ending, RecordedCpu, StreamId, TraceWriter};
use rustc_hash::{FxHashMap, FxHashSet};

use super::attachment::Attachment;
use super::chaos::Chaos;
use super::descriptors::Outputs;
use super::error::Handled;
use super::files::SharedObjects;
use super::guide::Guide;
use super::instruction;
use super::io_log::IoLog;
use super::launch::{Launch, SideEffects, Start};
use super::ring::Ring;
use super::space::{EventLog, Space};
use super::task::Task;
use super::timers::Timers;
use crate::cache::Translations;
use crate::error::Result;
use crate::tracee::{Death, PtraceStop, Siginfo, Spawn, Tracee};
use crate::{cpu, tracee};

/// What has lately happened to the launched process.
#[derive(Default)]
pub struct JobState {
    pub stopped_since: Option<Instant>,
    pub signalled_from_outside: Option<(Signal, Instant)>,
}

pub struct Supervisor<'a> {
    pub events: EventLog<'a>,
    pub cpu: RecordedCpu,
    pub translations: &'a mut Translations,
    pub tasks: FxHashMap<Pid, Box<Task>>,
    pub spaces: BTreeMap<StreamId, Box<Space>>,
    /// Threads whose first stop came before their creator's.
    pub newborn: FxHashSet<Pid>,
    /// Threads that wait for a turn, longest first.
    pub ready: VecDeque<Pid>,
    /// Threads that have a tracer of the program's own.
    pub attachments: FxHashMap<Pid, Attachment>,
    /// Each process that has been such a tracer, with what the last SIGCHLD that we sent it stands for.
    pub tracers: FxHashMap<Pid, Option<Siginfo>>,
    /// What a handler learned by waiting for a thread other than its own.
    pub postponed: VecDeque<(Tracee, Result<PtraceStop, Death>)>,
    /// Of the spaces that share memory, the one that may run.
    pub shared_turn: Option<StreamId>,
    pub shared_objects: SharedObjects,
    pub outputs: Outputs,
    pub io: IoLog,
    pub chaos: Option<Chaos>,
    pub guide: Option<Guide<'a>>,
    pub side_effects: SideEffects,
    pub timers: Timers,
    pub ring: Option<Ring>,
    /// What snapshots have added to the journal.
    pub snapshot_bytes: u64,
    pub root: Pid,
    /// When an attached process went on after its pause.
    pub attached_at: Option<Instant>,
    pub job: JobState,
    pub root_ending: Option<(Ending, Instant)>,
    pub ticks: u64,
    /// How many syscalls, emulated instructions and `pause`s there have been.
    pub stops: u64,
    /// When its work was last seen to grow, and to what.
    pub last_progress: (Instant, u64),
    /// The calls that were made to fail, and that a program may have no way round.
    pub declined: BTreeSet<String>,
    pub notices: Vec<String>,
    pub launch: &'a Launch,
    pub progress: &'a Progress,
    pub flushed: Instant,
    pub sought_snapshots: Instant,
}

/// Handles a stop of one thread. That thread and its space are taken out of the supervisor meanwhile, so
/// `all` has every other.
pub struct StopHandler<'s, 'a> {
    pub all: &'s mut Supervisor<'a>,
    pub space: &'s mut Space,
    pub task: &'s mut Task,
}

impl<'a> Supervisor<'a> {
    pub fn launch(
        launch: &'a Launch,
        writer: &'a mut TraceWriter,
        translations: &'a mut Translations,
        progress: &'a Progress,
    ) -> Result<Self> {
        let is_set = |name: &_| launch.variables.iter().any(|(set, _)| set == name);
        let variables = std::env::vars_os().filter(|(name, _)| !is_set(name)).chain(launch.variables.clone());
        let environment: Vec<_> = variables.map(|(name, value)| [name, value].join("=".as_ref())).collect();
        let stdio = [0, 1, 2].map(|index| launch.stdio[index].as_ref().map(AsFd::as_fd));
        let Launch { ref program, ref argv, detached, .. } = *launch;
        let (root, outputs) = if let Start::Attach(root) = launch.start {
            (root, Outputs::of_process(root))
        } else {
            let is_filtered = launch.start == Start::Launch;
            let spawn = Spawn { program, argv, environment: &environment, stdio, detached, is_filtered };
            let root = tracee::spawn(&spawn)?.0;
            (root, Outputs::new([stdio[1], stdio[2]], root))
        };
        Ok(Supervisor {
            events: EventLog {
                writer,
                began: Instant::now(),
                sequence: 0,
                first_time_stamp: instruction::time_stamp(),
                backdated: None,
            },
            cpu: cpu::recorded_cpu(launch.native_cpu),
            translations,
            tasks: FxHashMap::default(),
            spaces: BTreeMap::new(),
            newborn: FxHashSet::from_iter([root]),
            ready: VecDeque::new(),
            attachments: FxHashMap::default(),
            tracers: FxHashMap::default(),
            postponed: VecDeque::new(),
            shared_turn: None,
            shared_objects: SharedObjects::default(),
            outputs,
            io: IoLog::default(),
            chaos: launch.chaos.map(Chaos::new),
            guide: launch.aim.as_ref().zip(launch.chaos).map(|(aim, seed)| Guide::new(aim, seed)),
            side_effects: SideEffects::default(),
            timers: Timers::default(),
            ring: launch.last.map(Ring::new),
            snapshot_bytes: 0,
            root,
            attached_at: None,
            root_ending: None,
            ticks: 0,
            stops: 0,
            last_progress: (Instant::now(), 0),
            declined: BTreeSet::new(),
            notices: Vec::new(),
            launch,
            progress,
            flushed: Instant::now(),
            sought_snapshots: Instant::now(),
            job: JobState::default(),
        })
    }

    /// Tells the user something, once.
    pub fn notice(&mut self, text: &str) {
        if !self.notices.iter().any(|said| said == text) {
            self.notices.push(text.to_owned());
        }
    }
}

impl StopHandler<'_, '_> {
    /// Logs an event in the thread's stream.
    pub fn log(&mut self, cause: Cause, effects: Vec<Effect>) -> Handled {
        self.space.log(&mut self.all.events, cause, effects)
    }
}

/// No launched process outlives its recorder, and every attached one does.
impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        if self.is_attached() {
            return self.let_go();
        }
        self.tasks.keys().chain(&self.newborn).for_each(|&tid| Tracee(tid).kill());
        loop {
            match tracee::wait_for_any() {
                Ok((tracee, Ok(_))) => tracee.kill(),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return,
                _ => {}
            }
        }
    }
}
