//! What a scan can ask for, and what it is told.

use std::ops::ControlFlow;

use super::{Bytecode, Frame, Predicate, ShadowHit, StackId, StackTable};
use crate::model::{AddrRange, GuestAddr, Registers, ThreadId, Tick};
use crate::trace::Event;

/// See [`Probes::first_branches`].
pub const COUNTED_BRANCHES: u8 = 32;

/// What to report while replaying a range of ticks. Hits are logged inside the replay and read in
/// bulk, so millions of them are cheap.
#[derive(Clone, Debug, Default)]
pub struct Probes {
    /// Report [`Hit::Executed`] at these instructions.
    pub executed: Vec<GuestAddr>,
    /// Some of those instructions need not be reported while a test is false. It is made inside the
    /// replay, and costs nanoseconds.
    pub unless_false: Vec<(GuestAddr, Predicate)>,
    /// Report [`Hit::Captured`] for these.
    pub captures: Vec<Capture>,
    /// Report [`Hit::Executed`] before the [`Hit::Event`] of each syscall.
    pub syscalls: bool,
    /// Stop the replay at each hit, so that [`Context::read_word`] sees that moment.
    /// A hit then costs tens of microseconds.
    pub pause: bool,
    /// Report [`Hit::Entered`] and [`Hit::Left`] for these functions. Implies `stacks`.
    pub functions: Vec<FunctionProbe>,
    /// Report [`Hit::Left`] for their calls that are open when the scan begins, too, if the timeline has cheap
    /// stacks. Such a call counts as entered at the tick of its frame.
    pub earlier_calls: bool,
    /// Steps and accesses inside these functions, and what they call, need not be reported. Implies `stacks`.
    pub opaque: Vec<GuestAddr>,
    /// Report [`Hit::Access`] for these ranges, the kernel's accesses included.
    pub watches: Vec<Watch>,
    /// Report [`Hit::Step`] for every instruction.
    pub steps: bool,
    /// Report [`Hit::Steps`] in place of most steps, if the timeline can. It needs `steps` and a watch on all
    /// memory, and rules out `pause`.
    pub values: bool,
    /// Report [`Hit::Branch`] for the first [`COUNTED_BRANCHES`] times, at least, that each jump, call and
    /// return goes each way. A timeline without dense scans reports none.
    pub first_branches: bool,
    /// Report [`Hit::Call`] and [`Hit::Return`] for every function. Implies `stacks`.
    pub calls: bool,
    /// Keep call stacks, so that [`Context::stack`] and [`Context::frames`] answer.
    pub stacks: bool,
    /// Where hits may be missing, report [`Hit::Gap`] in place of an error.
    pub allows_gaps: bool,
    /// A search must not leave out the events of stretches in which no address or watch is hit.
    pub every_event: bool,
    /// Report accesses by their pages, if the timeline has dense scans. It rules out `watches`.
    pub sharing: Option<Sharing>,
}

/// Which accesses a search for what threads share is shown. They come as [`Hit::Steps`], or as [`Hit::Access`] for a
/// `rep` instruction. Pushes, pops, gathers and masked moves are left out, and more than was asked for may come.
///
/// A thread that begins to wait in a syscall reports [`Hit::Executed`] before the switch.
#[derive(Clone, Debug)]
pub enum Sharing {
    /// The first read and the first write of each page, after each switch of threads and each change of mappings.
    FirstTouches,
    /// Every access that begins in one of the pages with these addresses.
    Pages(Vec<GuestAddr>),
}

/// Words to compute inside the replay, each time that an instruction is about to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capture {
    pub pc: GuestAddr,
    /// Nothing is reported while this is false.
    pub test: Option<Predicate>,
    /// At most [`Capture::MOST_VALUES`].
    pub values: Vec<Bytecode>,
}

impl Capture {
    /// One for each bit of [`Hit::Captured::known`].
    pub const MOST_VALUES: usize = u32::BITS as usize;

    /// One that only says when the instruction runs.
    pub fn at(pc: GuestAddr) -> Capture {
        Capture { pc, test: None, values: Vec::new() }
    }

    /// Does a probe's work where there is no probe. It gives `known` and `words`, unless the test is false.
    pub fn interpret(
        &self,
        registers: &Registers,
        read_word: &dyn Fn(GuestAddr) -> Option<u64>,
    ) -> Option<(u32, Vec<u64>)> {
        if self.test.as_ref().is_some_and(|test| test.holds(registers, read_word) == Some(false)) {
            return None;
        }
        let values: Vec<_> =
            self.values.iter().map(|code| code.value(registers, read_word, |_| None)).collect();
        let known = values.iter().rfold(0, |later, value| later << 1 | u32::from(value.is_some()));
        Some((known, values.into_iter().map(Option::unwrap_or_default).collect()))
    }
}

/// A function whose calls are wanted, however they reach it: by call, jump or pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FunctionProbe {
    pub entry: GuestAddr,
    /// The argument (from 0) through which the function stores its result, as `posix_memalign`
    /// does. Each such call costs two stops of the replay.
    pub result_through: Option<usize>,
    /// How many of its arguments are wanted, up to six. The rest may read as 0.
    pub arguments: u8,
    /// Stop the replay at its entry, so that [`Context::read_word`] sees that moment.
    pub pauses: bool,
}

impl FunctionProbe {
    pub fn at(entry: GuestAddr) -> FunctionProbe {
        FunctionProbe { entry, result_through: None, arguments: 6, pauses: false }
    }
}

/// Memory to watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    pub range: AddrRange,
    pub reads: bool,
    pub writes: bool,
}

/// Something that a probe saw. Hits arrive in the order of the run.
#[derive(Clone, Copy, Debug)]
pub enum Hit<'a> {
    /// The instruction at `pc` is about to run.
    Step { pc: GuestAddr },
    /// Some instructions, between which the stack stays the same. The context has the tick of the last.
    Steps(&'a [LoggedStep]),
    /// A jump, a call or a return is about to run. Only a conditional jump is ever not taken.
    Branch { pc: GuestAddr, is_taken: bool },
    /// A probed instruction is about to run, with these registers.
    Executed { registers: &'a Registers },
    /// The first instruction of a probed function is about to run. The stack's innermost entry is
    /// the call or jump that led here.
    Entered { entry: GuestAddr, arguments: [u64; 6] },
    /// The instruction of the capture with this `index` is about to run. `known` has a bit, from the lowest, for
    /// each of `words` that could be computed. It comes after the instruction's `Entered`, and before its `Left`.
    Captured { index: usize, known: u32, words: &'a [u64] },
    /// The function entered at tick `entered` is about to return `result` (rax, or what it stored
    /// through `result_through`). `None` if it was unwound by `longjmp` or an exception.
    Left { entry: GuestAddr, entered: Tick, result: Option<u64> },
    /// The instruction at `pc` is about to access memory that overlaps a watch. `range` is the
    /// whole access. `by_kernel` marks a syscall's buffer or path, or a signal frame.
    Access { pc: GuestAddr, range: AddrRange, reads: bool, writes: bool, by_kernel: bool },
    /// A `call` instruction is about to run. Its frame is not on the stack yet.
    Call { pc: GuestAddr, target: GuestAddr },
    /// A `ret` instruction is about to run. Its frame is still on the stack.
    Return { pc: GuestAddr, target: GuestAddr },
    /// What [shadow memory](super::Shadowing) saw.
    Shadow(&'a ShadowHit),
    /// On rr, the rest of a long loop, whose steps have no ticks.
    Gap,
    /// A recorded event is about to be applied. Always reported.
    Event(&'a Event),
}

/// An instruction that is about to run. A slice reads millions, so they come in bulk.
#[derive(Clone, Copy, Debug)]
pub struct LoggedStep {
    pub tick: Tick,
    pub pc: GuestAddr,
    /// What its [main input](crate::arch::Decoded::main_input) holds: a whole register, or the bytes of memory
    /// that it names. For a conditional jump it is 1 if the values compared were equal.
    pub value: u64,
    /// Its access, if it `reads` or `writes`. Where there are several, each follows as a [`Hit::Access`].
    pub range: AddrRange,
    pub reads: bool,
    pub writes: bool,
}

/// Where in the run a hit happened.
pub struct Context<'a> {
    pub tick: Tick,
    pub thread: ThreadId,
    frames: &'a mut [Frame],
    table: &'a StackTable,
    read_word: &'a dyn Fn(GuestAddr) -> Option<u64>,
}

impl<'a> Context<'a> {
    pub fn new(
        tick: Tick,
        thread: ThreadId,
        frames: &'a mut [Frame],
        table: &'a StackTable,
        read_word: &'a dyn Fn(GuestAddr) -> Option<u64>,
    ) -> Self {
        Context { tick, thread, frames, table, read_word }
    }

    /// The thread's open calls, outermost first. Empty unless stacks were asked for.
    pub fn frames(&self) -> &[Frame] {
        self.frames
    }

    /// Memory where the replay has got to, which is past the hit unless it paused there.
    pub fn read_word(&self, addr: GuestAddr) -> Option<u64> {
        (self.read_word)(addr)
    }

    /// The open calls as one number, which stays valid for as long as the replay is open.
    pub fn stack(&mut self) -> StackId {
        self.table.intern(self.frames)
    }
}

/// Receives hits. Breaking ends the scan.
pub type Observer<'a> = dyn FnMut(Hit<'_>, &mut Context<'_>) -> ControlFlow<()> + 'a;

impl Probes {
    pub fn needs_stacks(&self) -> bool {
        self.stacks || self.calls || !self.functions.is_empty() || !self.opaque.is_empty()
    }

    /// Whether they name only addresses and watches, which long stretches may never hit.
    pub fn are_sparse(&self) -> bool {
        let names_any = !self.executed.is_empty() || !self.captures.is_empty() || !self.watches.is_empty();
        names_any
            && !self.every_event
            && !self.syscalls
            && !self.steps
            && self.sharing.is_none()
            && !self.first_branches
            && !self.calls
            && self.functions.is_empty()
    }
}
