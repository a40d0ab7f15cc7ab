//! The recorder's own area in the program's address space, and where everything lies in it.
//!
//! Translated code reaches all of it relative to rip, so no segment register is taken. One set of
//! slots serves every thread, because only one runs at a time and each stop empties them.

use std::ops::{Add, Range};

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, PAGE_SIZE, Registers};

const MIB: u64 = 1 << 20;

/// The filter of watched memory tests only an access's first byte, so its spans start this much early.
pub const WIDEST_FILTERED_ACCESS: u64 = 64;

/// An address in the recorder's area. The program never sees one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CacheAddr(pub u64);

impl CacheAddr {
    /// The same place, for reading and writing the process's memory.
    pub fn in_process(self) -> GuestAddr {
        GuestAddr(self.0)
    }
}

impl Add<u64> for CacheAddr {
    type Output = CacheAddr;

    fn add(self, bytes: u64) -> CacheAddr {
        CacheAddr(self.0 + bytes)
    }
}

/// A word that translated code and the supervisor share.
#[derive(Clone, Copy, Debug)]
pub enum Slot {
    /// The program's value of a register that translated code has borrowed.
    Saved(Gpr),
    /// The tick counter, while r11 holds the program's value.
    Ticks,
    /// Where the indirect branch under way is going, and the code offset that it came from.
    Target,
    Source,
    /// The number of the exit being taken.
    Exit,
    /// What the trap's own syscall overwrites.
    TrapRax,
    TrapRcx,
    TrapR11,
    /// Where the next probe record goes, and how many more may be written before a stop.
    LogNext,
    LogBudget,
    FsBase,
    GsBase,
    /// Two watched spans: the first's start and length, then the second's distance and length.
    WatchStart,
    WatchLen,
    WatchGap,
    WatchSecondLen,
    /// The tick at which the counter reaches zero.
    CounterZero,
    /// While replaying: the next entry of the feed.
    FeedNext,
    /// While recording: the classes of syscall that may be made inside the cache now.
    Classes,
    /// The record of the innermost call that can still be taken out of the log, or `Area::no_call`.
    OpenCall,
    /// The stack pointer on entry to a function whose steps and accesses are left out of the log, or 0.
    Muted,
    Frame(Field),
}

/// The address of a slot, and a value for it.
pub type SlotWrite = (GuestAddr, [u8; 8]);

/// A word of the frame, where a routine that handles a syscall keeps the program's state.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    Register(Gpr),
    Pc,
    Flags,
    Counter,
    Result,
    /// The descriptor's position before the call.
    Position,
    /// What `rdtsc` gave before the call.
    Time,
    /// How many bytes the call wrote.
    Len,
}

impl Field {
    pub const COUNT: usize = 23;

    pub fn index(self) -> usize {
        match self {
            Field::Register(register) => register as usize,
            Field::Pc => 16,
            Field::Flags => 17,
            Field::Counter => 18,
            Field::Result => 19,
            Field::Position => 20,
            Field::Time => 21,
            Field::Len => 22,
        }
    }

    /// The registers in a frame, with the segment bases of `thread`.
    pub fn registers(frame: impl Fn(Field) -> u64, thread: &Registers) -> Registers {
        let gprs = Gpr::ALL.map(|register| frame(Field::Register(register)));
        Registers { gprs, pc: GuestAddr(frame(Field::Pc)), flags: frame(Field::Flags), ..*thread }
    }
}

impl Slot {
    pub const COUNT: usize = 36 + Field::COUNT;

    pub fn index(self) -> usize {
        match self {
            Slot::Saved(register) => register as usize,
            Slot::Ticks => 16,
            Slot::Target => 17,
            Slot::Source => 18,
            Slot::Exit => 19,
            Slot::TrapRax => 20,
            Slot::TrapRcx => 21,
            Slot::TrapR11 => 22,
            Slot::LogNext => 23,
            Slot::LogBudget => 24,
            Slot::FsBase => 25,
            Slot::GsBase => 26,
            Slot::WatchStart => 27,
            Slot::WatchLen => 28,
            Slot::WatchGap => 29,
            Slot::WatchSecondLen => 30,
            Slot::CounterZero => 31,
            Slot::FeedNext => 32,
            Slot::Classes => 33,
            Slot::OpenCall => 34,
            Slot::Muted => 35,
            Slot::Frame(field) => 36 + field.index(),
        }
    }
}

/// The whole area. It is private memory, so a fork carries a copy of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Area {
    base: CacheAddr,
}

impl Area {
    pub const LEN: u64 = 256 * MIB;
    /// Replay keeps this many code caches, each with different probes. Recording has one.
    pub const REGIONS: usize = 4;
    pub const LOG_LEN: u64 = 3 * MIB;
    pub const FEED_LEN: usize = 512 << 10;
    /// The syscall numbers that have a rule, and the descriptors that can be known.
    pub const RULES: usize = 512;
    pub const DESCRIPTORS: usize = 1024;
    const FIRST_REGION: u64 = 4 * MIB;
    /// Candidates differ only in the upper half of their address.
    pub const UPPER_HALVES: Range<u32> = 0x5510..0x5550;
    /// The lower half of the addresses of the first cache's routines.
    pub const ROUTINES: Range<u32> = {
        let start = (Area::FIRST_REGION + CacheRegion::TABLE_LEN) as u32;
        start..start + PAGE_SIZE as u32
    };

    /// Places to try, just under where the kernel puts position-independent executables. ASan,
    /// MSan and TSan all count that range as the program's own, and leave it alone.
    pub fn candidates() -> impl Iterator<Item = Area> {
        Area::UPPER_HALVES.map(|upper| Area::at(GuestAddr(u64::from(upper) << 32)))
    }

    pub fn at(base: GuestAddr) -> Area {
        Area { base: CacheAddr(base.0) }
    }

    pub fn range(self) -> AddrRange {
        AddrRange::new(self.base.in_process(), Area::LEN)
    }

    pub fn slot(self, slot: Slot) -> CacheAddr {
        self.base + slot.index() as u64 * 8
    }

    pub fn slot_writes(self, values: &[(Slot, u64)]) -> Vec<SlotWrite> {
        values.iter().map(|&(slot, value)| (self.slot(slot).in_process(), value.to_le_bytes())).collect()
    }

    /// The routine through which translated code calls the supervisor. It has a page of its own,
    /// since a store near running code costs a pipeline flush.
    pub fn trap(self) -> CacheAddr {
        self.base + PAGE_SIZE
    }

    /// 256 bytes: each number, cut down to the XSAVE components that the program was shown.
    pub fn xsave_masks(self) -> CacheAddr {
        self.trap() + 256
    }

    /// One byte for each descriptor, saying what may be done with it inside the cache.
    pub fn descriptors(self) -> CacheAddr {
        self.base + 1024
    }

    /// Eight bytes for each syscall number, saying how it is made inside the cache.
    pub fn rules(self) -> CacheAddr {
        self.base + 2 * PAGE_SIZE
    }

    /// A record of zeros.
    pub fn no_call(self) -> CacheAddr {
        self.base + 3 * PAGE_SIZE
    }

    /// A word of the stack on which a test works.
    pub fn operand(self, index: usize) -> CacheAddr {
        self.no_call() + 256 + index as u64 * 8
    }

    /// The recorded results of the next syscalls.
    pub fn feed(self) -> CacheAddr {
        self.base + 4 * PAGE_SIZE
    }

    pub fn log(self) -> CacheAddr {
        self.base + MIB
    }

    pub fn region(self, index: usize) -> CacheRegion {
        CacheRegion { area: self, table: self.base + Area::FIRST_REGION + index as u64 * CacheRegion::LEN }
    }

    /// While recording: where blocking syscalls write. It takes the place of replay's other caches.
    pub fn scratch(self) -> AddrRange {
        AddrRange { start: self.region(1).table.in_process(), end: self.range().end }
    }
}

/// The memory of one code cache.
#[derive(Clone, Copy, Debug)]
pub struct CacheRegion {
    pub area: Area,
    /// For indirect branches: a 32-bit code offset for each value of an address's low 16 bits.
    pub table: CacheAddr,
}

impl CacheRegion {
    pub const TABLE_LEN: u64 = 4 << 16;
    pub const CODE_LEN: u64 = 52 * MIB;
    pub const STUBS_LEN: u64 = 10 * MIB;
    const LEN: u64 = 63 * MIB;

    pub fn code(self) -> CacheAddr {
        self.table + CacheRegion::TABLE_LEN
    }

    /// Exit stubs lie apart, so that they don't dilute the instruction cache.
    pub fn stubs(self) -> CacheAddr {
        self.code() + CacheRegion::CODE_LEN
    }
}
