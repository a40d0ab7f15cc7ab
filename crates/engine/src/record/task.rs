//! One thread of a recorded program.

use std::time::Instant;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Pid, Registers, Signal, ThreadId, Tick};
use raconteur_core::trace::{Channel, StreamId};

use super::bpf::Confinement;
use super::descriptors::Destination;
use super::fallback::MemoryBefore;
use super::files::MappedWrite;
use super::guide::Guidance;
use crate::cache::Runner;
use crate::syscalls::ListedCall;
use crate::tracee::{PtraceStop, Rseq, Siginfo, Tracee};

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
    /// What it had registered before the recording began, and is to have again after.
    pub rseq: Option<Rseq>,
    pub confinement: Confinement,
    /// It has asked to be traced by a parent that is not recorded.
    pub has_outside_tracer: bool,
    /// Its last syscall was a `clone3`, which was declined.
    pub has_tried_clone3: bool,
    /// SIGSEGV was blocked when it last ran with pages withheld.
    pub blocks_faults: bool,
    /// Under chaos, other threads go first until then.
    pub starved_until: Tick,
    pub guidance: Guidance,
    pub throttle: Throttle,
    /// Its vector registers, while it waits where ptrace cannot read them.
    pub saved_vectors: Option<Vec<u8>>,
    /// It has been interrupted for a snapshot, and has not stopped since.
    pub is_interrupted: bool,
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
            rseq: None,
            confinement: Confinement::default(),
            has_outside_tracer: false,
            has_tried_clone3: false,
            blocks_faults: false,
            starved_until: Tick::ZERO,
            guidance: Guidance::default(),
            throttle: Throttle::default(),
            saved_vectors: None,
            is_interrupted: false,
        }
    }

    pub fn tid(&self) -> Pid {
        self.tracee.0
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, TaskState::Running(_))
    }

    /// Whether it is in a call that may take long, and that changes neither mappings nor threads.
    pub fn is_waiting(&self) -> bool {
        let is_plain = |call: &Pending| matches!(call.kind, CallKind::Listed(_) | CallKind::Inherited);
        self.saved_vectors.is_some() && matches!(&self.state, TaskState::InSyscall(call) if is_plain(call))
    }

    pub fn save_vectors(&mut self) {
        self.saved_vectors = self.tracee.vector_state().ok();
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
    /// Stopped until its tracer lets it go on.
    Traced(Box<TracerStop>),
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
    /// Its syscall was interrupted, and it has come to this stop since.
    Restart(Box<Pending>, PtraceStop),
    /// Its tracer has let it go on.
    Resume(Box<TracerStop>),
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
    /// While the remainder of a transfer is made: the bytes before that, and the pc after the program's call.
    pub transferred: Option<(u64, GuestAddr)>,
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
            transferred: None,
            destination: None,
            mapped_write: None,
        })
    }

    pub fn may_wait(&self) -> bool {
        match &self.kind {
            CallKind::Listed(call) => call.may_block,
            kind => matches!(kind, CallKind::Clone),
        }
    }

    /// Its result, were it to end now.
    pub fn restart_code(&self) -> i64 {
        let transferred = self.transferred.map(|(done, _)| done as i64);
        transferred.or(self.interrupted).unwrap_or(-i64::from(libc::EINTR))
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
    Unlisted(MemoryBefore),
    /// It began before the recording did, and has been interrupted.
    Inherited,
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

/// A stop for a tracer of the program's own.
pub struct TracerStop {
    pub place: StopPlace,
    /// The signal in a wait's status, and above it the event.
    pub code: i32,
    /// A group stop has none, unless the thread was seized.
    pub info: Option<Siginfo>,
    /// As the tracer sees them, and may change them.
    pub registers: Registers,
    /// `orig_rax`.
    pub call: Option<u64>,
    /// The syscall that the stop has interrupted, if the trace has yet to log it.
    pub interrupted: Option<Box<Pending>>,
    /// A wait has told of it.
    pub is_reported: bool,
    pub has_new_registers: bool,
    pub has_new_vectors: bool,
    /// The signal that the thread takes when it goes on.
    pub passed: Option<Signal>,
}

/// Where a thread goes on from such a stop.
pub enum StopPlace {
    BeforeCall {
        is_made: bool,
    },
    InClone(Box<Pending>),
    AfterCall,
    /// After a call that this signal has interrupted. The tracer is told of the signal next.
    BeforeSignal(Signal),
    AtSignal(Signal),
    /// The tracer has passed on a signal that kills.
    Dying,
    Elsewhere,
}
