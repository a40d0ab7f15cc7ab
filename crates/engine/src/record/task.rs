//! One thread of a recorded program.

use std::time::Instant;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Pid, Registers, Signal, ThreadId, Tick};
use raconteur_core::trace::{Channel, StreamId};

use super::bpf::Confinement;
use super::descriptors::Destination;
use super::fallback::Snapshot;
use super::files::MappedWrite;
use super::guide::Guidance;
use crate::cache::Runner;
use crate::syscalls::ListedCall;
use crate::tracee::Tracee;

pub struct Task {
    pub tracee: Tracee,
    pub process: Pid,
    pub stream: StreamId,
    pub thread: ThreadId,
    /// Its registers while another thread is current. The current thread's are in the space.
    pub registers: Registers,
    pub state: TaskState,
    /// The word that the kernel clears when it exits (set_tid_address(2)).
    pub cleared_at_exit: Option<GuestAddr>,
    /// Where its list of robust futexes starts (set_robust_list(2)).
    pub robust_list: Option<GuestAddr>,
    pub confinement: Confinement,
    /// A request of its own that ptrace has failed.
    pub failed_ptrace: Option<u32>,
    /// Under chaos, other threads go first until then.
    pub starved_until: Tick,
    pub guidance: Guidance,
    pub throttle: Throttle,
}

impl Task {
    pub fn new(
        tracee: Tracee,
        process: Pid,
        stream: StreamId,
        thread: ThreadId,
        registers: Registers,
    ) -> Task {
        let state = TaskState::Ready(NextTurn::Run);
        Task {
            tracee,
            process,
            stream,
            thread,
            registers,
            state,
            cleared_at_exit: None,
            robust_list: None,
            confinement: Confinement::default(),
            failed_ptrace: None,
            starved_until: Tick::ZERO,
            guidance: Guidance::default(),
            throttle: Throttle::default(),
        }
    }

    pub fn tid(&self) -> Pid {
        self.tracee.0
    }
}

pub enum TaskState {
    /// Stopped, and waiting for its turn.
    Ready(NextTurn),
    /// In the code cache. It has the turn.
    Running(Runner),
    /// In the kernel, with or without the turn.
    InSyscall(Box<Pending>),
    /// Stopped by job control, outside any syscall.
    Suspended,
    /// Its stop is being handled. It stays so only if it was killed meanwhile.
    Stopped,
    /// The trace is done with it.
    Gone,
}

/// What a thread does when its turn comes.
pub enum NextTurn {
    Run,
    /// Its syscall may change memory that other processes share.
    WriteShared,
    /// Its syscall writes to this output, which another is writing to.
    Write(Channel),
    /// With the registers that the kernel returned.
    FinishSyscall(Box<Pending>, Registers),
    /// It is about to make an interrupted syscall again.
    Restart(Box<Pending>),
    /// A signal has interrupted its syscall.
    TakeSignal(Box<Pending>, Signal),
}

/// A syscall that has begun and has not been logged. In the trace, a thread rests before the
/// instruction until the call is over, so restarts without a handler leave no mark.
pub struct Pending {
    pub number: i64,
    pub arguments: [u64; 6],
    pub kind: CallKind,
    pub began: Instant,
    /// The `ERESTART*` code with which it last came back.
    pub interrupted: Option<i64>,
    /// The program's mask of signals, while the call runs with another.
    pub own_mask: Option<u64>,
    pub scratch: Option<AddrRange>,
    pub destination: Option<Destination>,
    pub mapped_write: Option<MappedWrite>,
}

impl Pending {
    /// The call that a thread with these registers is about to make.
    pub fn of(registers: &Registers, kind: CallKind) -> Box<Pending> {
        let (number, arguments) = syscall_in(registers);
        Box::new(Pending {
            number,
            arguments,
            kind,
            interrupted: None,
            began: Instant::now(),
            own_mask: None,
            scratch: None,
            destination: None,
            mapped_write: None,
        })
    }
}

/// The number and the arguments. The kernel looks at eax alone.
pub fn syscall_in(registers: &Registers) -> (i64, [u64; 6]) {
    ((registers[Gpr::Rax] as u32).into(), Gpr::SYSCALL_ARGUMENTS.map(|register| registers[register]))
}

/// How the effects of a syscall are found.
pub enum CallKind {
    /// From its row in the table.
    Listed(ListedCall),
    /// By comparing memory with this.
    Unlisted(Snapshot),
    Mapping,
    Clone,
    Exec,
    SignalReturn,
}

/// How often timers have been interrupting a thread. See `timer_throttle.rs`.
#[derive(Default)]
pub struct Throttle {
    /// When it was done with its last signal, if it has made no syscall since.
    pub last_signal_over: Option<Tick>,
    /// For how many ticks the next signal is held back.
    pub delay: u64,
    /// While a signal is held back: the program's own mask, and since when.
    pub holding: Option<(u64, Instant)>,
}

/// A thread that another task of the program has stopped. Its state cannot change meanwhile.
pub struct Attachment {
    pub tracer: Pid,
    /// The thread's id in the tracer's pid namespace.
    pub known_as: Pid,
    /// A `wait4` has told of its stop.
    pub reported: bool,
    pub registers: Registers,
    pub xsave_area: Option<Vec<u8>>,
}
