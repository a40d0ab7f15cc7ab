//! What a stream holds. These types are the stored format: postcard encodes fields by position
//! and variants by index, so a variant may be appended but nothing may be changed or reordered.

use serde::{Deserialize, Serialize};

use crate::model::{AddrRange, Gpr, GuestAddr, Pid, Registers, Signal, ThreadId, Tick};

/// Names a stream: the history of one address space. Numbered in order of creation, from 0 unless the
/// trace has lost its beginning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StreamId(pub u32);

/// Names a file whose contents the trace carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FileId(pub u32);

/// Names memory that was mapped shared, so that two mappings of it can be told to be one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SharedId(pub u32);

/// What is known of a stream before its first event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamHeader {
    pub pid: Pid,
    pub origin: StreamOrigin,
    pub executable: FileId,
    /// The arguments, the program's name first, as bytes.
    pub argv: Vec<Vec<u8>>,
    /// Addresses that the program never used, because the recorder's code cache lay there.
    pub reserved: AddrRange,
}

/// How a stream came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamOrigin {
    /// The program that the recorder started. Ticks start at 0.
    Launch,
    /// An exec made at `tick` of `parent`. Ticks start at 0.
    Exec { parent: StreamId, tick: Tick },
    /// A fork made at `tick` of `parent`. The child's history is the parent's events before
    /// `tick`, then its own, of which the first has that tick.
    Fork { parent: StreamId, tick: Tick },
    /// The process was running already. The stream has no `Start`, and begins with its snapshot at `tick`.
    /// `is_root`: it is the process that was launched or attached to.
    Snapshot { tick: Tick, parent: Option<StreamId>, is_root: bool },
}

/// Something that replay cannot work out by running the program's instructions.
///
/// Every event but `Start` and `End` is one step: it leads from `tick` to `tick + 1`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Orders events across all the streams of a trace.
    pub sequence: u64,
    /// Wall-clock time, in nanoseconds since the recording began.
    pub time: u64,
    pub tick: Tick,
    /// The thread that is current at `tick`.
    pub thread: ThreadId,
    /// A hash of that thread's registers at `tick`, against which replay checks itself.
    pub check: Option<u32>,
    pub cause: Cause,
    /// What changes, in order, after what `cause` itself implies.
    pub effects: Vec<Effect>,
}

impl Event {
    /// What it wrote to the run's stdout and stderr.
    pub fn outputs(&self) -> impl Iterator<Item = (Channel, &[u8])> {
        self.effects.iter().filter_map(|effect| match effect {
            Effect::Output { channel, bytes } => Some((*channel, &bytes[..])),
            _ => None,
        })
    }
}

/// Why an event happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// First in a launched or exec'd stream: its effects build the state at tick 0.
    Start {
        #[serde(with = "serde_bytes")]
        auxv: Vec<u8>,
    },
    /// Last in a stream: `tick` is its final state. The registers are the current thread's. A
    /// `Write` effect changes nothing: it shows the top of that thread's stack.
    End { ending: Ending, registers: Option<Box<Registers>> },
    /// A `syscall` instruction ran to its end. A thread that blocks rests before the instruction.
    /// Implies: rax is `result`, rcx and the pc follow the instruction, r11 and rflags are `flags`.
    Syscall { number: u32, result: i64, flags: u32 },
    /// An instruction whose result differs between runs, such as `cpuid` or `rdtsc`.
    /// Implies: the pc moves on by `length`.
    Instruction { length: u8 },
    /// A signal entered its handler. A fatal signal is an `End` instead.
    Signal(SignalInfo),
    /// A `rep` instruction was interrupted. Implies: it runs until rcx is `remaining`.
    PartialRepeat { remaining: u64 },
    /// Implies: `to` becomes the current thread. `blocked`: the old one waits in a syscall.
    Switch { to: ThreadId, blocked: bool },
    /// The kernel or another process changed something with no instruction of this process.
    External,
    /// First in a forked stream, in place of the parent's fork. Implies: other threads are gone.
    Forked { tid: Pid },
}

impl Cause {
    /// Whether its event takes a tick.
    #[inline]
    pub fn is_step(&self) -> bool {
        !matches!(self, Cause::Start { .. } | Cause::End { .. })
    }
}

/// A signal, with what the kernel said of it (sigaction(2), "The siginfo_t argument").
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignalInfo {
    pub signal: Signal,
    pub code: i32,
    /// `si_addr` of a fault that the kernel raised. A general protection fault has 0.
    pub address: Option<GuestAddr>,
    /// `si_pid` of a signal that a process sent.
    pub sender: Option<Pid>,
}

impl SignalInfo {
    /// With no address and no sender.
    pub fn bare(signal: Signal, code: i32) -> SignalInfo {
        SignalInfo { signal, code, address: None, sender: None }
    }
}

/// How a stream ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited {
        status: i32,
    },
    Killed(SignalInfo),
    /// The process went on as another program.
    Exec {
        next: StreamId,
    },
    /// Recording stopped while the process was alive.
    CutShort(CutReason),
}

/// Whether a process died of a signal that a bug raises.
pub fn crashed(ending: &Ending) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    matches!(ending, Ending::Killed(info) if [SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS].contains(&info.signal.0))
}

/// Why a recording stopped early.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CutReason {
    Timeout,
    /// A person or a caller asked for it.
    Stopped,
    SizeLimit,
    /// The launched process ended and left this one behind.
    Outlived,
    /// The program did something that cannot be recorded, which is named here.
    Unsupported(String),
    /// The recorder died or could not write; the stream ends at its last whole event.
    RecorderLost,
}

/// One change of state. Registers are those of the event's thread.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    Write {
        addr: GuestAddr,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// Whole pages now read as zero.
    Zero(AddrRange),
    /// Replaces whatever was there.
    Map(Mapping),
    Unmap(AddrRange),
    Protect {
        range: AddrRange,
        protection: Protection,
    },
    /// Moves `from` to `to`. If `to` is longer, the rest is zero.
    Remap {
        from: AddrRange,
        to: AddrRange,
    },
    Register(Gpr, u64),
    Registers(Box<Registers>),
    /// The x87, SSE, AVX and AVX-512 state, as a standard XSAVE area with Intel's offsets.
    VectorState(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A thread starts, with the vector state of the event's thread. A vfork child is a thread of
    /// its parent's stream until it execs or exits, since they share their memory.
    SpawnThread {
        thread: ThreadId,
        tid: Pid,
        registers: Box<Registers>,
    },
    /// A thread is gone. If it was current, the next event is a `Switch` or the `End`.
    ExitThread(ThreadId),
    /// Bytes that reached the recorder's own stdout or stderr.
    Output {
        channel: Channel,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// The syscall's `Write` effects hold bytes read from this file, pipe or socket.
    Input {
        path: String,
        offset: Option<u64>,
    },
    /// In the index of an rr trace, in place of `Write`: rr has the bytes.
    Written(AddrRange),
    /// In the index of an rr trace, last in an event: what ran since the event before.
    RrSpan(Box<RrSpan>),
    /// The recorder made a call fail that a plain run could have made. This is its name.
    Declined(String),
}

/// What one thread ran between two of rr's events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RrSpan {
    pub pid: Pid,
    pub tid: Pid,
    /// rr's numbers for the events during which it ran.
    pub first_event: u64,
    pub last_event: u64,
    /// The thread's count of branches before it, and how many it adds.
    pub first_branch: u64,
    pub branches: u64,
    pub end: SpanEnd,
    /// It has syscalls that rr buffered.
    pub is_buffered: bool,
    /// It ends in a fork.
    pub forks: bool,
    /// At its last state. A thread rests before a `syscall` instruction.
    pub registers: Registers,
}

/// What the last state of an [`RrSpan`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SpanEnd {
    /// A syscall that returns before any other thread of the process runs.
    Syscall,
    /// A syscall that does not.
    Blocked,
    /// The return of a syscall that was blocked. It is the span's only state.
    Resumption,
    /// A signal or a preemption comes before the instruction.
    Interrupt,
    /// An instruction that rr emulates or patches.
    Trap,
}

/// One of the two outputs of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    Stdout,
    Stderr,
}

/// A range of pages with one protection and one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mapping {
    pub range: AddrRange,
    pub protection: Protection,
    pub backing: Backing,
}

/// What a mapping holds when it is made. All but `File` and `Shared` start as zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Backing {
    Anonymous,
    /// The program break.
    Heap,
    /// The main thread's stack, as far down as it may grow.
    Stack,
    Vdso,
    /// An ELF file that the trace carries. Bytes past its end are zero.
    File {
        file: FileId,
        offset: u64,
    },
    /// Any other file, mapped privately or never written: `Write` effects bring its contents.
    Data,
    /// Memory that other mappings may show too. `Write` effects bring its contents.
    Shared {
        object: SharedId,
        offset: u64,
    },
}

/// The `PROT_*` bits of mmap(2).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Protection(pub u8);

impl Protection {
    pub const READ_WRITE: Protection = Protection(3);

    pub fn readable(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn writable(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn executable(self) -> bool {
        self.0 & 4 != 0
    }
}

/// As in proc(5): `r-x`.
impl std::fmt::Display for Protection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let letters = [(self.readable(), "r"), (self.writable(), "w"), (self.executable(), "x")];
        letters.into_iter().try_for_each(|(is_set, letter)| f.write_str(if is_set { letter } else { "-" }))
    }
}

/// The processor that the program was shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedCpu {
    /// The instruction set extensions, named as in `/proc/cpuinfo`. Replay needs them all.
    pub features: Vec<String>,
    /// The XCR0 register: which vector state there is.
    pub xcr0: u64,
}
