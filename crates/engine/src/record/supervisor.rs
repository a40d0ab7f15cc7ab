//! The loop that waits for the recorded threads and hands each stop to its handler.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use raconteur_core::model::{Pid, Progress};
use raconteur_core::trace::{CutReason, Ending, Origin, RecordedCpu, StreamId, TraceWriter};
use rustc_hash::{FxHashMap, FxHashSet};

use super::chaos::Chaos;
use super::descriptors::Outputs;
use super::job::Job;
use super::ptrace::Attachment;
use super::shared::SharedObjects;
use super::space::{Journal, Space};
use super::task::{State, Task};
use super::{Handled, Launch, Recorded, Trouble, instruction};
use crate::error::{Doing, EngineError, Result};
use crate::tracee::{Child, Death, MoreDescriptors, SignalForwarding, Stop, Tracee, WakeupTimer, procfs};
use crate::{cpu, tracee};

/// How often limits and cancellation are looked at.
const WAKEUP_PERIOD: Duration = Duration::from_millis(20);
/// The most that a killed recorder loses.
const FLUSH_PERIOD: Duration = Duration::from_millis(200);
/// How long processes may go on after the launched one has ended.
const GRACE: Duration = Duration::from_secs(2);

pub struct Supervisor<'a> {
    pub journal: Journal<'a>,
    pub cpu: RecordedCpu,
    pub tasks: FxHashMap<Pid, Box<Task>>,
    pub spaces: BTreeMap<StreamId, Box<Space>>,
    /// Threads whose first stop came before their creator's.
    pub newborn: FxHashSet<Pid>,
    /// Threads that wait for a turn, longest first.
    pub ready: VecDeque<Pid>,
    /// Threads that get no turn, because a tracer of the program's own has stopped them.
    pub attachments: FxHashMap<Pid, Attachment>,
    /// What a handler learned by waiting for a thread other than its own.
    pub postponed: VecDeque<(Tracee, Result<Stop, Death>)>,
    /// Of the spaces that share memory, the one that may run.
    pub shared_turn: Option<StreamId>,
    pub shared_objects: SharedObjects,
    pub outputs: Outputs,
    pub chaos: Option<Chaos>,
    pub root: Pid,
    pub job: Job,
    pub root_ending: Option<(Ending, Instant)>,
    pub ticks: u64,
    /// The calls that were made to fail, and that a program may have no way round.
    pub declined: BTreeSet<String>,
    notices: Vec<String>,
    launch: &'a Launch,
    progress: &'a Progress,
    flushed: Instant,
}

/// One thread and its space, taken out of the supervisor while a stop is handled.
pub struct Focus<'s, 'a> {
    pub all: &'s mut Supervisor<'a>,
    pub space: &'s mut Space,
    pub task: &'s mut Task,
}

impl<'a> Supervisor<'a> {
    pub fn launch(launch: &'a Launch, writer: &'a mut TraceWriter, progress: &'a Progress) -> Result<Self> {
        let is_set = |name: &_| launch.variables.iter().any(|(set, _)| set == name);
        let variables = std::env::vars_os().filter(|(name, _)| !is_set(name)).chain(launch.variables.clone());
        let environment: Vec<_> = variables.map(|(name, value)| [name, value].join("=".as_ref())).collect();
        let stdio = [0, 1, 2].map(|index| launch.stdio[index].as_ref().map(AsFd::as_fd));
        let child = Child {
            program: &launch.program,
            argv: &launch.argv,
            environment: &environment,
            stdio,
            detached: launch.detached,
        };
        let root = tracee::spawn(&child)?.0;
        Ok(Supervisor {
            journal: Journal {
                writer,
                began: Instant::now(),
                sequence: 0,
                first_time_stamp: instruction::time_stamp(),
                backdated: None,
            },
            cpu: cpu::recorded_cpu(launch.native_cpu),
            tasks: FxHashMap::default(),
            spaces: BTreeMap::new(),
            newborn: FxHashSet::from_iter([root]),
            ready: VecDeque::new(),
            attachments: FxHashMap::default(),
            postponed: VecDeque::new(),
            shared_turn: None,
            shared_objects: SharedObjects::default(),
            outputs: Outputs::new([stdio[1], stdio[2]], root),
            chaos: launch.chaos.map(Chaos::new),
            root,
            root_ending: None,
            ticks: 0,
            declined: BTreeSet::new(),
            notices: Vec::new(),
            launch,
            progress,
            flushed: Instant::now(),
            job: Job::default(),
        })
    }

    pub fn run(mut self) -> Result<Recorded> {
        let _wakeups = WakeupTimer::start(WAKEUP_PERIOD).doing("start a timer")?;
        let _descriptors = MoreDescriptors::allow();
        let forwarding =
            self.launch.forward_signals.then(|| SignalForwarding::to(self.root)?.with_job_control());
        let forwarding = forwarding.transpose().doing("handle signals")?;
        self.start_image(Tracee(self.root), Origin::Launch).map_err(into_error)?;
        let cut = match self.follow() {
            Err(Trouble::Unsupported(what)) => Some(CutReason::Unsupported(what)),
            outcome => outcome.map_err(into_error)?,
        };
        if let Some(reason) = &cut {
            self.cut_short(reason).map_err(into_error)?;
        }
        let ending = match (cut, self.root_ending.take()) {
            (None | Some(CutReason::Outlived), Some((ending, _))) => ending,
            (reason, _) => Ending::CutShort(reason.unwrap_or(CutReason::RecorderLost)),
        };
        if ending != (Ending::Exited { status: 0 }) && !self.declined.is_empty() {
            let calls = Vec::from_iter(std::mem::take(&mut self.declined)).join(", ");
            self.notice(&format!("The recorder made these calls fail, so a plain run may differ: {calls}."));
        }
        let asked_to_stop = forwarding.is_some_and(|forwarding| forwarding.asked_to_stop());
        Ok(Recorded { ending, notices: std::mem::take(&mut self.notices), asked_to_stop })
    }

    /// Follows the processes until none is left, or there is a reason to stop.
    fn follow(&mut self) -> Handled<Option<CutReason>> {
        loop {
            if self.postponed.is_empty() {
                self.give_turns()?;
            }
            if let Some(reason) = self.housekeeping()? {
                return Ok(Some(reason));
            }
            match self.postponed.pop_front().map_or_else(tracee::wait_for_any, Ok) {
                Ok((tracee, Ok(stop))) => self.on_stop(tracee, stop)?,
                Ok((_, Err(death))) => self.on_death(death)?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn housekeeping(&mut self) -> Handled<Option<CutReason>> {
        let now = Instant::now();
        self.progress.report(self.ticks, 0);
        if now - self.flushed > FLUSH_PERIOD {
            self.journal.writer.flush()?;
            self.flushed = now;
        }
        self.suspend_with_job();
        let is_up = |limit: Duration| now - self.journal.began > limit;
        let reason = if self.progress.check().is_err() {
            CutReason::Stopped
        } else if self.launch.timeout.is_some_and(is_up) {
            // That would be no hang of the program's own.
            match self.tasks.values().any(|task| task.failed_ptrace.is_some()) {
                true => CutReason::Unsupported("the time limit, after a use of ptrace".into()),
                false => CutReason::Timeout,
            }
        } else if self.launch.max_size.is_some_and(|limit| self.journal.writer.bytes_written() > limit) {
            CutReason::SizeLimit
        } else if self.root_ending.as_ref().is_some_and(|&(_, ended)| now - ended > GRACE) {
            CutReason::Outlived
        } else {
            return Ok(None);
        };
        if self.root_ending.is_none() {
            return Ok(Some(reason));
        }
        if !self.spaces.is_empty() {
            self.notice("Processes that the program left running were ended with the recording.");
        }
        Ok(Some(CutReason::Outlived))
    }

    fn on_stop(&mut self, tracee: Tracee, stop: Stop) -> Handled {
        // A thread that execs takes over the id of its process.
        let tid = if stop == Stop::Execed { tracee.event_subject().unwrap_or(tracee).0 } else { tracee.0 };
        // Any other stop of an unknown thread is that of one whose death is in the trace, and under way.
        if matches!(stop, Stop::Woken | Stop::JobControl) && !self.tasks.contains_key(&tid) {
            self.newborn.insert(tid);
        }
        let is_root = self.tasks.get(&tid).is_some_and(|task| task.process == self.root);
        let stop = if is_root { self.follow_job(tracee, stop) } else { stop };
        self.with_task(tid, |focus| match std::mem::replace(&mut focus.task.state, State::Stopped) {
            State::Running(runner) => focus.on_stop_in_cache(runner, stop),
            State::InSyscall(pending) => focus.on_stop_in_syscall(pending, stop),
            State::Suspended => focus.on_stop_while_suspended(stop),
            State::Ready(_) | State::Stopped | State::Gone => Ok(()),
        })
    }

    fn on_death(&mut self, death: Death) -> Handled {
        self.newborn.remove(&death.tracee.0);
        self.with_task(death.tracee.0, |focus| focus.on_unannounced_death(death))
    }

    /// Runs a handler on a thread, if the trace still follows it. SIGKILL can take a thread away
    /// at any moment: the handler then fails, and the death is dealt with when it is reported.
    pub fn with_task(&mut self, tid: Pid, handle: impl FnOnce(&mut Focus<'_, 'a>) -> Handled) -> Handled {
        let Some(mut task) = self.tasks.remove(&tid) else { return Ok(()) };
        let Some(mut space) = self.spaces.remove(&task.stream) else { return Ok(()) };
        let handled = handle(&mut Focus { all: self, space: &mut space, task: &mut task });
        if !matches!(task.state, State::Gone) {
            self.tasks.insert(tid, task);
        }
        if !space.members.is_empty() {
            self.spaces.insert(space.stream, space);
        }
        let Err(Trouble::Io(error)) = &handled else { return handled };
        match Death::behind(error) {
            Some(death) => self.on_death(death),
            None if error.raw_os_error() == Some(libc::ESRCH) || procfs::is_zombie(tid) => Ok(()),
            None => handled,
        }
    }

    /// Ends every stream where its process now is.
    fn cut_short(&mut self, reason: &CutReason) -> Handled {
        let running: Vec<Pid> = self.spaces.values().filter_map(|space| space.holder).collect();
        for tid in running {
            self.with_task(tid, |focus| focus.halt())?;
        }
        for space in self.spaces.values_mut() {
            let ending = space.ending.take().unwrap_or_else(|| Ending::CutShort(reason.clone()));
            space.keep_final_stack();
            space.log_end(&mut self.journal, ending)?;
        }
        Ok(())
    }

    /// Tells the user something, once.
    pub fn notice(&mut self, text: &str) {
        if !self.notices.iter().any(|said| said == text) {
            self.notices.push(text.to_owned());
        }
    }
}

/// No recorded process outlives its recorder.
impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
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

fn into_error(trouble: Trouble) -> EngineError {
    match trouble {
        Trouble::Io(source) => EngineError::System { action: "follow the program", source },
        Trouble::Trace(error) => error.into(),
        Trouble::Unsupported(what) => EngineError::Unsupported(what),
    }
}
