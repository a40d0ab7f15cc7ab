//! gdb's requests to move and to stop, turned into a move, and its outcome into a stop reply.

use gdbstub::common::{Signal, Tid};
use gdbstub::stub::MultiThreadStopReason as StopReply;
use gdbstub::target::TargetResult;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::base::reverse_exec::*;
use gdbstub::target::ext::breakpoints::*;
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::trace::SignalInfo;

use super::debuggee::{Debuggee, ResumeAction};
use super::moves::{MoveRequest, Skipped, StopCause};
use super::threads::{find_thread, from_tid, reported_thread, to_tid};
use super::{moves, signals};

impl Debuggee {
    /// Moves, and gives the stop reply. `note` may get a line for gdb's console.
    pub fn make_requested_move(&mut self, note: &mut String) -> Result<StopReply<u64>> {
        let (action, stops, progress) = (self.action, self.stops.clone(), self.interrupt.progress());
        self.vanished = None;
        if let Some(tid) = action.thread.filter(|_| action.alone && action.step)
            && self.jobs.call(move |replayer| Ok(find_thread(replayer, tid).is_none()))?
        {
            // A seek took the thread away, and gdb 13 crashes if another answers for it.
            self.vanished = Some(tid);
            return Ok(StopReply::SignalWithThread { tid: to_tid(tid), signal: Signal::SIGTRAP });
        }
        let (reason, tick, thread, skipped) = self.jobs.call(move |replayer| {
            let named = action.thread.and_then(|tid| find_thread(replayer, tid));
            let step = action.step.then(|| named.unwrap_or(replayer.thread()));
            let request =
                MoveRequest { backward: action.backward, step, only: named.filter(|_| action.alone) };
            let from = replayer.tick();
            let reason = moves::make(replayer, &stops, request, &progress)?;
            let to = replayer.tick();
            let skipped = request.only.and(step).map(|thread| Skipped { from, to, thread });
            let unborn = step.filter(|_| action.backward && matches!(reason, StopCause::ThreadEnded));
            Ok((reason, to, reported_thread(replayer, unborn.or(request.only)), skipped))
        })?;
        self.stops.skipped = skipped.filter(|skipped| skipped.from.0.abs_diff(tick.0) > 1);
        self.inspected = Some(thread);
        self.stops.announced = self.stops.announced.filter(|&(at, _)| at == tick);
        let tid = to_tid(thread);
        let signalled = |signal| StopReply::SignalWithThread { tid, signal };
        let mut boundary = |pos| {
            if !(action.alone && action.step) {
                return StopReply::ReplayLog { tid: Some(tid), pos };
            }
            // Told of a boundary while it steps over a breakpoint, gdb 13 never resumes again.
            "\nNo more reverse-execution history.\n".clone_into(note);
            signalled(Signal::SIGZERO)
        };
        Ok(match reason {
            StopCause::Stepped => signalled(Signal::SIGTRAP),
            StopCause::Breakpoint { hardware: false } => StopReply::SwBreak(tid),
            StopCause::Breakpoint { hardware: true } => StopReply::HwBreak(tid),
            StopCause::Watchpoint(addr, kind) => StopReply::Watch { tid, kind, addr: addr.0 },
            StopCause::Signal(info) => {
                self.stops.announced = Some((tick, info));
                signalled(signals::to_gdb(info.signal))
            }
            StopCause::ThreadEnded if action.backward => boundary(ReplayLogPosition::Begin),
            StopCause::ThreadEnded => signalled(Signal::SIGZERO),
            StopCause::Beginning => boundary(ReplayLogPosition::Begin),
            StopCause::End => boundary(ReplayLogPosition::End),
            StopCause::Interrupted => {
                self.interrupt.clear();
                signalled(Signal::SIGINT)
            }
        })
    }

    /// A stop with no reason, wherever the replay is.
    pub fn plain_stop(&self) -> Result<StopReply<u64>> {
        let thread = self.jobs.call(|replayer| Ok(reported_thread(replayer, None)))?;
        Ok(StopReply::SignalWithThread { tid: to_tid(thread), signal: Signal::SIGZERO })
    }

    /// The signal that is about to be delivered, if gdb was stopped for it or it is the fatal one.
    pub fn pending_signal(&self) -> Option<SignalInfo> {
        let (tick, end) = self.jobs.call(|replayer| Ok((replayer.tick(), replayer.end()))).ok()?;
        let announced = self.stops.announced.filter(|&(at, _)| at == tick).map(|(_, info)| info);
        announced.or(self.stops.fatal_signal.filter(|_| tick == end))
    }

    fn resume_backward(&mut self, step: bool) -> Result<()> {
        // These packets name no thread. Unless gdb resumes one alone, it is the one it last read.
        let thread = self.resumed_alone.or(self.inspected);
        self.action = ResumeAction { backward: true, step, thread, alone: self.resumed_alone.is_some() };
        Ok(())
    }
}

/// The signals that gdb passes are ignored: the recording decides what is delivered.
impl MultiThreadResume for Debuggee {
    fn resume(&mut self) -> Result<()> {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<()> {
        self.action = ResumeAction::default();
        Ok(())
    }

    fn set_resume_action_continue(&mut self, tid: Tid, _: Option<Signal>) -> Result<()> {
        self.action.thread.get_or_insert(from_tid(tid));
        Ok(())
    }

    supports! {
        support_single_step -> MultiThreadSingleStepOps<'_, Self>;
        support_reverse_step -> ReverseStepOps<'_, Tid, Self>;
        support_reverse_cont -> ReverseContOps<'_, Tid, Self>;
        support_scheduler_locking -> MultiThreadSchedulerLockingOps<'_, Self>;
    }
}

impl MultiThreadSingleStep for Debuggee {
    fn set_resume_action_step(&mut self, tid: Tid, _: Option<Signal>) -> Result<()> {
        self.action = ResumeAction { step: true, thread: Some(from_tid(tid)), ..self.action };
        Ok(())
    }
}

impl MultiThreadSchedulerLocking for Debuggee {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<()> {
        self.action.alone = true;
        Ok(())
    }
}

impl ReverseStep<Tid> for Debuggee {
    fn reverse_step(&mut self, _: Tid) -> Result<()> {
        self.resume_backward(true)
    }
}

impl ReverseCont<Tid> for Debuggee {
    fn reverse_cont(&mut self) -> Result<()> {
        self.resume_backward(false)
    }
}

impl Breakpoints for Debuggee {
    supports! {
        support_sw_breakpoint -> SwBreakpointOps<'_, Self>;
        support_hw_breakpoint -> HwBreakpointOps<'_, Self>;
        support_hw_watchpoint -> HwWatchpointOps<'_, Self>;
    }
}

impl SwBreakpoint for Debuggee {
    fn add_sw_breakpoint(&mut self, addr: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(add(&mut self.stops.breakpoints, (GuestAddr(addr), false)))
    }

    fn remove_sw_breakpoint(&mut self, addr: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(remove(&mut self.stops.breakpoints, (GuestAddr(addr), false)))
    }
}

impl HwBreakpoint for Debuggee {
    fn add_hw_breakpoint(&mut self, addr: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(add(&mut self.stops.breakpoints, (GuestAddr(addr), true)))
    }

    fn remove_hw_breakpoint(&mut self, addr: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(remove(&mut self.stops.breakpoints, (GuestAddr(addr), true)))
    }
}

impl HwWatchpoint for Debuggee {
    fn add_hw_watchpoint(&mut self, addr: u64, len: u64, kind: WatchKind) -> TargetResult<bool, Self> {
        Ok(add(&mut self.stops.watchpoints, (AddrRange::new(GuestAddr(addr), len), kind)))
    }

    fn remove_hw_watchpoint(&mut self, addr: u64, len: u64, kind: WatchKind) -> TargetResult<bool, Self> {
        Ok(remove(&mut self.stops.watchpoints, (AddrRange::new(GuestAddr(addr), len), kind)))
    }
}

/// The protocol asks that adding and removing be idempotent.
fn add<T: PartialEq>(set: &mut Vec<T>, item: T) -> bool {
    if !set.contains(&item) {
        set.push(item);
    }
    true
}

fn remove<T: PartialEq>(set: &mut Vec<T>, item: T) -> bool {
    set.retain(|other| *other != item);
    true
}
