//! What translation produces: code, and the tables that lead from it back to the program's state.

use std::ops::Range;

use raconteur_core::model::{Gpr, GuestAddr};

use super::asm::{JMP_REL32, displacement};
use super::relocation::Relocation;
use crate::layout::{CacheAddr, CacheRegion};

/// More than one miss can add to the code, or to the stubs.
const HEADROOM: u64 = 2 << 20;
const FIVE_BYTE_NOP: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];

/// How to find the program's state when the processor is at some point of translated code.
///
/// Every host instruction has one, so a signal may land anywhere. A program instruction becomes a
/// sequence in which a single host instruction commits it: before that one the state map names the
/// program's instruction, and after it, the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateMap {
    /// `None` during an indirect branch, whose target is in its slot.
    pub pc: Option<GuestAddr>,
    /// What to add to the counter, which is raised for a whole run of instructions at its start.
    pub ticks: i8,
    /// One bit for each register whose value is in its slot. While r11's is, r11 is the counter.
    borrowed: u16,
    pub phase: Phase,
}

/// Whether the thread is in a routine that handles a syscall. There, its state is in the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Outside,
    BeforeSyscall,
    /// The kernel has made the call, and its result is in rax.
    AfterSyscall,
}

impl StateMap {
    /// The state between blocks.
    pub fn at(pc: GuestAddr) -> StateMap {
        StateMap { pc: Some(pc), ticks: 0, borrowed: 1 << Gpr::R11 as u16, phase: Phase::Outside }
    }

    /// The state in which an indirect branch looks for its target.
    pub fn looking_up() -> StateMap {
        let mut state = StateMap { pc: None, ..StateMap::at(GuestAddr(0)) };
        state.set_borrowed(Gpr::Rax, true);
        state.set_borrowed(Gpr::Rcx, true);
        state
    }

    pub fn is_borrowed(self, register: Gpr) -> bool {
        self.borrowed >> register as u16 & 1 != 0
    }

    pub fn set_borrowed(&mut self, register: Gpr, borrowed: bool) {
        self.borrowed = self.borrowed & !(1 << register as u16) | u16::from(borrowed) << register as u16;
    }

    /// In one word, with the pc as a distance from `base`. It must be outside the routines.
    pub fn pack(self, base: GuestAddr) -> u64 {
        let pc = self.pc.map_or(0, |pc| pc.0.wrapping_sub(base.0) << 1 | 1);
        pc << 24 | u64::from(self.ticks as u8) << 16 | u64::from(self.borrowed)
    }

    pub fn unpack(packed: u64, base: GuestAddr) -> StateMap {
        let pc = (packed >> 24 & 1 != 0).then(|| GuestAddr(base.0.wrapping_add_signed(packed as i64 >> 25)));
        StateMap { pc, ticks: (packed >> 16) as i8, borrowed: packed as u16, phase: Phase::Outside }
    }
}

/// Why translated code called the supervisor. The instruction at the pc has not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// There is no translation linked for the pc.
    Continue,
    /// An indirect branch did not find its target in the table.
    IndirectMiss,
    /// The tick limit is near. The flags may be wrong, but then the next instruction sets them all.
    Budget,
    /// The program is spinning, so another thread should run.
    Yield,
    /// The countdown of the stop point at the pc has run out.
    StopPoint,
    /// The code at the pc is not what was translated.
    Stale,
    Syscall,
    /// Its result differs between runs.
    Unrepeatable,
    /// It cannot be fetched or decoded, so the processor will fault.
    Invalid,
    Unsupported,
    /// The probe log must be read. The code goes on at `resume`.
    LogFull {
        resume: CacheAddr,
    },
    /// The supervisor must work out which bytes the instruction accesses.
    Inspect {
        resume: CacheAddr,
    },
}

/// A place in translated code that writes to the probe log. A record is the tick counter, the
/// site's number, and then the words that its kind lists.
#[derive(Clone, Copy, Debug)]
pub struct ProbeSite {
    pub pc: GuestAddr,
    /// As in [`StateMap::ticks`].
    pub ticks: i8,
    pub kind: SiteKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    Step,
    /// A step: the address of its access unless the size is 0, then its main input if it has one.
    Trail {
        size: u16,
        reads: bool,
        writes: bool,
        has_value: bool,
    },
    Branch {
        is_taken: bool,
    },
    /// The flags as `lahf` and `seto` leave them in ax, then the 16 registers.
    Executed,
    /// Nothing if it has no values. Otherwise a bit for each that is known, and then the values.
    Captured {
        index: u32,
        values: u8,
    },
    /// rsp, then the arguments.
    Entered {
        arguments: u8,
    },
    /// The address, less the start of the first watched span.
    Access {
        size: u16,
        reads: bool,
        writes: bool,
    },
    /// A `rep movs`, `stos` or `lods`: where `lodsb` moved a pointer from the first slot, then rsi,
    /// rdi and rcx.
    Repeat {
        element: u8,
        reads: bool,
        writes: bool,
    },
    /// The target, rsp, and the record of the call that was open before.
    Call,
    /// The target, then rsp.
    Jump,
    /// The target, rsp and rax.
    Return,
    /// A syscall that was replayed from the feed: the frame, up to the flags.
    Syscall,
    /// What a routine of shadow memory logs. It has the base and the index of the access, if it is about one.
    Shadow {
        registers: [Option<Gpr>; 2],
    },
}

impl SiteKind {
    /// Of any record but a capture's.
    pub const MOST_WORDS: usize = 1 + 18;

    pub fn payload_words(self) -> usize {
        match self {
            SiteKind::Step | SiteKind::Branch { .. } => 0,
            SiteKind::Access { .. } => 1,
            SiteKind::Trail { size, has_value, .. } => usize::from(size > 0) + usize::from(has_value),
            SiteKind::Jump => 2,
            SiteKind::Call | SiteKind::Return => 3,
            SiteKind::Repeat { .. } => 4,
            SiteKind::Entered { arguments } => 1 + usize::from(arguments),
            SiteKind::Captured { values, .. } => usize::from(values > 0) + usize::from(values),
            SiteKind::Shadow { .. } => crate::shadow::routines::PAYLOAD_WORDS,
            SiteKind::Executed => 17,
            SiteKind::Syscall => 18,
        }
    }
}

/// A direct branch in translated code, whose displacement the cache fills in.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// The offset of the byte after it.
    pub end: u32,
    /// A five-byte `jmp`, which may become a `nop`.
    pub unconditional: bool,
}

/// The contents of one code cache. Everything is only appended to, but for links.
#[derive(Clone, Debug)]
pub struct CodeBuffer {
    pub region: CacheRegion,
    pub code: Vec<u8>,
    /// By code offset. Each holds until the next.
    pub states: Vec<(u32, StateMap)>,
    /// Each has a stub of [`CodeBuffer::STUB_LEN`] bytes.
    pub exits: Vec<(Exit, StateMap)>,
    /// How many exits came before those, and have been taken away.
    pub first_exit: usize,
    /// Kept only for code that is to be moved.
    pub relocations: Option<Vec<Relocation>>,
    pub sites: Vec<ProbeSite>,
    /// The code of tests and captures, which may fault. If one does, it goes on at the end of its range.
    pub tests: Vec<Range<u32>>,
    /// Where a `syscall` instruction goes, if not to the supervisor.
    pub syscall_routine: Option<CacheAddr>,
    pub shadow_routines: Option<CacheAddr>,
}

impl CodeBuffer {
    pub const STUB_LEN: usize = 16;

    pub fn new(region: CacheRegion) -> CodeBuffer {
        CodeBuffer {
            region,
            code: vec![],
            states: vec![],
            exits: vec![],
            first_exit: 0,
            relocations: None,
            sites: vec![],
            tests: vec![],
            syscall_routine: None,
            shadow_routines: None,
        }
    }

    pub fn address_of(&self, offset: u32) -> CacheAddr {
        self.region.code() + u64::from(offset)
    }

    pub fn stubs_len(&self) -> usize {
        (self.first_exit + self.exits.len()) * CodeBuffer::STUB_LEN
    }

    pub fn is_full(&self) -> bool {
        self.code.len() as u64 + HEADROOM > CacheRegion::CODE_LEN
            || self.stubs_len() as u64 + HEADROOM > CacheRegion::STUBS_LEN
    }

    /// Makes a link lead to `destination`, and says whether that changed it.
    pub fn point(&mut self, link: Link, destination: CacheAddr) -> bool {
        let end = self.address_of(link.end);
        let bytes = &mut self.code[link.end as usize - 5..link.end as usize];
        let [a, b, c, d] = displacement(end, destination);
        let new = match link.unconditional {
            true if destination == end => FIVE_BYTE_NOP,
            true => [JMP_REL32, a, b, c, d],
            false => [bytes[0], a, b, c, d],
        };
        let changes = *bytes != new;
        bytes.copy_from_slice(&new);
        changes
    }

    /// Where to go on after a fault at `addr`, if it was a test that faulted.
    pub fn after_test(&self, addr: CacheAddr) -> Option<CacheAddr> {
        let offset = u32::try_from(addr.0.checked_sub(self.region.code().0)?).ok()?;
        self.tests.iter().find(|test| test.contains(&offset)).map(|test| self.address_of(test.end))
    }

    /// The exit whose stub is at `addr`.
    pub fn exit_at(&self, addr: CacheAddr) -> Option<(Exit, StateMap)> {
        self.exits.get(addr.0.checked_sub(self.region.stubs().0)? as usize / CodeBuffer::STUB_LEN).copied()
    }

    /// The state map in force at an address of the code.
    pub fn state_at(&self, addr: CacheAddr) -> Option<StateMap> {
        let offset =
            addr.0.checked_sub(self.region.code().0).filter(|&offset| offset < self.code.len() as u64)?;
        let after = self.states.partition_point(|&(start, _)| u64::from(start) <= offset);
        self.states.get(after.checked_sub(1)?).map(|&(_, state)| state)
    }
}
