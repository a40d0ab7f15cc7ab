//! The loop that waits for the recorded threads and hands each stop to its handler.

use std::io;
use std::time::{Duration, Instant};

use raconteur_core::model::Pid;
use raconteur_core::trace::{CutReason, Ending, StreamOrigin};

use super::aim::RunLength;
use super::error::{Handled, StopError};
use super::launch::{Recorded, Start};
use super::ring::Ring;
use super::snapshots::HeldSnapshot;
use super::supervisor::{StopHandler, Supervisor};
use super::task::TaskState;
use crate::error::{EngineError, IoContext, Result};
use crate::tracee::{
    self, Death, MoreDescriptors, PtraceStop, SaveSignal, SignalForwarding, Tracee, WakeupTimer, procfs,
};

/// How often limits and cancellation are looked at.
const WAKEUP_PERIOD: Duration = Duration::from_millis(20);
/// The most that a killed recorder loses.
const FLUSH_PERIOD: Duration = Duration::from_millis(200);
/// How long processes may go on after the launched one has ended.
const GRACE: Duration = Duration::from_secs(2);

/// The slow work that is left when the supervisor has ended. An attached thread that was asleep then would wait for it.
pub struct Leftovers {
    pub held: Vec<HeldSnapshot>,
    pub ring: Option<Ring>,
}

impl<'a> Supervisor<'a> {
    pub fn run(mut self) -> Result<(Recorded, Leftovers)> {
        let _wakeups = WakeupTimer::start(WAKEUP_PERIOD).doing("start a timer")?;
        let _descriptors = MoreDescriptors::allow();
        let forwarding =
            self.launch.forward_signals.then(|| SignalForwarding::to(self.root)?.with_job_control());
        let forwarding = forwarding.transpose().doing("handle signals")?;
        let _saves = self.launch.last.map(|_| SaveSignal::catch()).transpose().doing("handle signals")?;
        self.begin()?;
        let cut = match self.follow() {
            Err(StopError::Unsupported(what)) => Some(CutReason::Unsupported(what)),
            outcome => outcome?,
        };
        let held = cut.as_ref().map_or(Ok(Vec::new()), |reason| self.cut_short(reason))?;
        let ending = match (cut, self.root_ending.take()) {
            (None | Some(CutReason::Outlived), Some((ending, _))) => ending,
            (reason, _) => Ending::CutShort(reason.unwrap_or(CutReason::RecorderLost)),
        };
        if ending != (Ending::Exited { status: 0 }) && !self.declined.is_empty() {
            let calls = Vec::from_iter(std::mem::take(&mut self.declined)).join(", ");
            self.notice(&format!("The recorder made these calls fail, so a plain run may differ: {calls}."));
        }
        let asked_to_stop = forwarding.is_some_and(|forwarding| forwarding.asked_to_stop());
        let recorded = Recorded {
            ending,
            notices: std::mem::take(&mut self.notices),
            asked_to_stop,
            length: RunLength { work: self.work(), time: self.events.began.elapsed() },
            holds: self.guide.take().map_or(Vec::new(), |guide| guide.told),
            side_effects: std::mem::take(&mut self.side_effects),
        };
        Ok((recorded, Leftovers { held, ring: self.ring.take() }))
    }

    /// Starts the stream of the root process.
    fn begin(&mut self) -> Result<()> {
        let begun = match &self.launch.start {
            Start::Launch => return Ok(self.start_image(Tracee(self.root), StreamOrigin::Launch)?),
            Start::AtFunction(function) => self.start_at(function),
            Start::Attach(_) => self.attach().map(Ok),
        };
        begun.unwrap_or_else(|error| match error {
            StopError::Unsupported(why) => Err(EngineError::CannotAttach { pid: self.root, why }),
            error => Err(error.into()),
        })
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
            self.events.writer.flush()?;
            self.flushed = now;
        }
        if now - self.sought_snapshots > WAKEUP_PERIOD / 2 {
            self.seek_snapshots()?;
            self.sought_snapshots = now;
        }
        let is_ring_full = self.turn_ring(now)?;
        self.suspend_with_job();
        let is_deadlocked = self.root_ending.is_none() && self.is_deadlocked(now);
        let is_up = |limit: Duration| now - self.attached_at.unwrap_or(self.events.began) > limit;
        let is_dismissed = self.launch.dismissal.check().is_err() && self.side_effects.first.is_none();
        let reason = if self.progress.check().is_err() || is_dismissed {
            CutReason::Stopped
        } else if self.launch.timeout.is_some_and(is_up) {
            // It is how long the user wanted to watch, and says nothing of a hang.
            if self.is_attached() { CutReason::Stopped } else { CutReason::Timeout }
        } else if is_deadlocked {
            self.notice("Every thread was waiting for another, so the run was ended as a deadlock.");
            CutReason::Timeout
        } else if is_ring_full
            || self.launch.max_size.is_some_and(|limit| self.events.writer.bytes_written() > limit)
        {
            CutReason::SizeLimit
        } else if self.root_ending.as_ref().is_some_and(|&(_, ended)| now - ended > GRACE) {
            CutReason::Outlived
        } else {
            return Ok(None);
        };
        if self.is_attached() && self.is_changing() {
            return Ok(None);
        }
        if self.root_ending.is_none() {
            return Ok(Some(reason));
        }
        if !self.spaces.is_empty() && !self.is_attached() {
            self.notice("Processes that the program left running were ended with the recording.");
        }
        Ok(Some(CutReason::Outlived))
    }

    fn on_stop(&mut self, tracee: Tracee, stop: PtraceStop) -> Handled {
        // A thread that execs takes over the id of its process.
        let tid =
            if stop == PtraceStop::Execed { tracee.event_subject().unwrap_or(tracee).0 } else { tracee.0 };
        // Any other stop of an unknown thread is that of one whose death is in the trace, and under way.
        if matches!(stop, PtraceStop::Woken | PtraceStop::JobControl) && !self.tasks.contains_key(&tid) {
            self.newborn.insert(tid);
        }
        let is_root = self.tasks.get(&tid).is_some_and(|task| task.process == self.root);
        let stop = if is_root { self.follow_job(tracee, stop) } else { stop };
        let stop = self.note_group_stop(tracee, stop);
        self.with_task(tid, |handler| match std::mem::replace(&mut handler.task.state, TaskState::Stopped) {
            TaskState::Running(runner) => handler.on_stop_in_cache(runner, stop),
            TaskState::InSyscall(pending) => handler.on_stop_in_syscall(pending, stop),
            TaskState::Suspended => handler.on_stop_while_suspended(stop),
            TaskState::Ready(_) | TaskState::Traced(_) | TaskState::Stopped | TaskState::Gone => Ok(()),
        })
    }

    fn on_death(&mut self, death: Death) -> Handled {
        self.newborn.remove(&death.tracee.0);
        self.end_tracing(death);
        self.with_task(death.tracee.0, |handler| handler.on_unannounced_death(death))
    }

    /// Runs a handler on a thread, if the trace still follows it. SIGKILL can take a thread away
    /// at any moment: the handler then fails, and the death is dealt with when it is reported.
    pub fn with_task(
        &mut self,
        tid: Pid,
        handle: impl FnOnce(&mut StopHandler<'_, 'a>) -> Handled,
    ) -> Handled {
        let Some(mut task) = self.tasks.remove(&tid) else { return Ok(()) };
        let Some(mut space) = self.spaces.remove(&task.stream) else { return Ok(()) };
        let handled = handle(&mut StopHandler { all: self, space: &mut space, task: &mut task });
        if !matches!(task.state, TaskState::Gone) {
            self.tasks.insert(tid, task);
        }
        if !space.members.is_empty() {
            self.spaces.insert(space.stream, space);
        }
        let Err(StopError::Io(error)) = &handled else { return handled };
        match Death::behind(error) {
            Some(death) => self.on_death(death),
            None if error.raw_os_error() == Some(libc::ESRCH) || procfs::is_zombie(tid) => Ok(()),
            None => handled,
        }
    }

    /// Ends every stream where its process now is.
    fn cut_short(&mut self, reason: &CutReason) -> Handled<Vec<HeldSnapshot>> {
        let running: Vec<Pid> = self.spaces.values().filter_map(|space| space.holder).collect();
        for tid in running {
            self.with_task(tid, |handler| handler.halt())?;
        }
        self.tasks.keys().for_each(|&tid| self.io.abandon(tid, &mut self.events));
        self.spaces.values_mut().for_each(|space| space.keep_final_stack());
        if self.is_attached() {
            self.let_go();
        }
        let mut held = Vec::new();
        for space in self.spaces.values_mut() {
            let ending = space.ending.take().unwrap_or_else(|| Ending::CutShort(reason.clone()));
            held.extend(space.take_held_snapshots(&ending, space.header.pid == self.root));
            space.log_end(&mut self.events, ending)?;
        }
        Ok(held)
    }
}
