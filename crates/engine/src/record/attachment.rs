//! What is kept of a thread that another of the program's threads traces. `ptrace/mod.rs` has the method.

use raconteur_core::model::{GuestAddr, Pid, Signal, Tick};

use crate::tracee::{Death, procfs};

pub struct Attachment {
    pub tracer: TracerIds,
    /// The thread's id in the tracer's pid namespace.
    pub known_as: Pid,
    /// The kernel itself will tell the tracer of its death.
    pub is_tracers_child: bool,
    /// It was attached by `PTRACE_SEIZE`.
    pub is_seized: bool,
    /// The `PTRACE_O_*` bits.
    pub options: i32,
    pub resumption: Resumption,
    pub stage: CallStage,
    /// Its last syscall, with the address to which that returns.
    pub last_call: Option<(u64, GuestAddr)>,
    /// A `PTRACE_EVENT_*` that is due when its syscall is over.
    pub event: Option<i32>,
    /// What `PTRACE_GETEVENTMSG` gives.
    pub message: u64,
    /// It is to stop as soon as it can, for `PTRACE_INTERRUPT` or for job control.
    pub is_interrupted: bool,
    /// The signal by which job control has stopped its process.
    pub group_stop: Option<Signal>,
    /// The tick from which it was to run one instruction.
    pub step_from: Option<Tick>,
    /// A copy of DR7.
    pub debug_control: u64,
    /// It has ended, and the tracer has yet to wait for it.
    pub death: Option<Death>,
}

#[derive(Clone, Copy)]
pub struct TracerIds {
    pub thread: Pid,
    pub process: Pid,
}

/// How the tracer last let it go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resumption {
    Continue,
    Listen,
    Syscall,
    Step,
    /// Its syscalls are reported and not made.
    Emulate,
    EmulateAndStep,
}

/// Which stops of its present syscall are behind it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallStage {
    #[default]
    Outside,
    Entered,
    Filtered,
    Exiting,
}

impl Attachment {
    /// Of the thread `tid`, in `process`.
    pub fn new(tracer: TracerIds, (tid, process): (Pid, Pid), is_seized: bool, options: i32) -> Attachment {
        Attachment {
            tracer,
            known_as: tracer.name_for(tid),
            is_tracers_child: tid == process && procfs::parent_of(tid) == Some(tracer.process),
            is_seized,
            options,
            resumption: Resumption::Continue,
            stage: CallStage::Outside,
            last_call: None,
            event: None,
            message: 0,
            is_interrupted: false,
            group_stop: None,
            step_from: None,
            debug_control: 0,
            death: None,
        }
    }

    /// Whether the tracer has asked for stops at a `PTRACE_EVENT_*`.
    pub fn wants(&self, event: i32) -> bool {
        self.options & 1 << event != 0
    }

    pub fn is_stepping(&self) -> bool {
        matches!(self.resumption, Resumption::Step | Resumption::EmulateAndStep)
    }

    /// The debug registers that are enabled, and break on an instruction (Intel's SDM, "Debug Control Register").
    pub fn code_breakpoints(&self) -> impl Iterator<Item = usize> + use<> {
        let control = self.debug_control;
        (0..4).filter(move |index| control >> (2 * index) & 3 != 0 && control >> (16 + 4 * index) & 3 == 0)
    }
}

impl TracerIds {
    /// A thread's id in the tracer's pid namespace.
    pub fn name_for(self, tid: Pid) -> Pid {
        let depth = procfs::ids(self.thread).len().saturating_sub(1);
        procfs::ids(tid).get(depth).copied().unwrap_or(tid)
    }
}
