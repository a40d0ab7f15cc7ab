//! The recorder's own area in the program's address space, and where everything lies in it.
//!
//! Translated code reaches all of it relative to rip, so no segment register is taken. One set of
//! slots serves every thread, because only one runs at a time and each stop empties them.

use std::ops::{Add, Range};

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, PAGE_SIZE, Registers};

const MIB: u64 = 1 << 20;

/// The filter of watched memory tests only an access's first byte, so its spans start this much early.
pub const WIDEST_FILTERED_ACCESS: u64 = 64;
/// The same for the [table](Area::watch_table) that is looked at first.
pub const WIDEST_LOOKED_UP_ACCESS: u64 = 16;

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

/// A word that translated code and the supervisor share, by its index.
#[derive(Clone, Copy, Debug)]
pub struct Slot(pub usize);

impl Slot {
    /// The tick counter, while r11 holds the program's value.
    pub const TICKS: Slot = Slot(16);
    /// Where the indirect branch under way is going, and the code offset that it came from.
    pub const TARGET: Slot = Slot(17);
    pub const SOURCE: Slot = Slot(18);
    /// The number of the exit being taken.
    pub const EXIT: Slot = Slot(19);
    /// What the trap's own syscall overwrites.
    pub const TRAP_RAX: Slot = Slot(20);
    pub const TRAP_RCX: Slot = Slot(21);
    pub const TRAP_R11: Slot = Slot(22);
    /// Where the next probe record goes, and how many more may be written before a stop.
    pub const LOG_NEXT: Slot = Slot(23);
    pub const LOG_BUDGET: Slot = Slot(24);
    pub const FS_BASE: Slot = Slot(25);
    pub const GS_BASE: Slot = Slot(26);
    /// Two watched spans: the first's start and length, then the second's distance and length.
    pub const WATCH_START: Slot = Slot(27);
    pub const WATCH_LEN: Slot = Slot(28);
    pub const WATCH_GAP: Slot = Slot(29);
    pub const WATCH_SECOND_LEN: Slot = Slot(30);
    /// The tick at which the counter reaches zero.
    pub const COUNTER_ZERO: Slot = Slot(31);
    /// While replaying: the next entry of the feed.
    pub const FEED_NEXT: Slot = Slot(32);
    /// While recording: the classes of syscall that may be made inside the cache now.
    pub const CLASSES: Slot = Slot(33);
    /// The record of the innermost call that can still be taken out of the log, or `Area::no_call`.
    pub const OPEN_CALL: Slot = Slot(34);
    /// The stack pointer on entry to a function whose steps and accesses are left out of the log, or 0.
    pub const MUTED: Slot = Slot(35);
    /// The address of `Area::page_table`, and what is added to a page's number there.
    pub const PAGE_TABLE: Slot = Slot(36);
    pub const PAGE_SALT: Slot = Slot(37);
    const FRAME: usize = 38;
    /// How many stop points a recording can have.
    pub const COUNTDOWNS: usize = 32;
    pub const COUNT: usize = Slot::FRAME + Field::COUNT + Slot::COUNTDOWNS;

    /// The program's value of a register that translated code has borrowed.
    pub fn saved(register: Gpr) -> Slot {
        Slot(register as usize)
    }

    /// The hits that a stop point has left before it calls the supervisor.
    pub fn countdown(index: usize) -> Slot {
        Slot(Slot::FRAME + Field::COUNT + index)
    }

    pub const fn frame(field: Field) -> Slot {
        Slot(Slot::FRAME + field.0)
    }
}

/// The address of a slot, and a value for it.
pub type SlotWrite = (GuestAddr, [u8; 8]);

/// A word of the frame, where a routine that handles a syscall keeps the program's state, by its index.
#[derive(Clone, Copy, Debug)]
pub struct Field(pub usize);

impl Field {
    pub const PC: Field = Field(16);
    pub const FLAGS: Field = Field(17);
    pub const COUNTER: Field = Field(18);
    pub const RESULT: Field = Field(19);
    /// The descriptor's position before the call.
    pub const POSITION: Field = Field(20);
    /// What `rdtsc` gave before the call.
    pub const TIME: Field = Field(21);
    /// How many bytes the call wrote.
    pub const LEN: Field = Field(22);
    pub const COUNT: usize = 23;

    pub fn register(register: Gpr) -> Field {
        Field(register as usize)
    }

    /// The registers in a frame, with the segment bases of `thread`.
    pub fn registers(frame: impl Fn(Field) -> u64, thread: &Registers) -> Registers {
        let gprs = Gpr::ALL.map(|register| frame(Field::register(register)));
        Registers { gprs, pc: GuestAddr(frame(Field::PC)), flags: frame(Field::FLAGS), ..*thread }
    }
}

/// The whole area. A fork carries a copy of it, but for the part that a replay's checkpoints have in common.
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
    pub const BRANCH_COUNTS_LEN: usize = 448 << 10;
    pub const WATCH_TABLE_LEN: u64 = 1 << 16;
    pub const PAGE_TABLE_LEN: u64 = 512 << 10;
    const VISITED_LEN: u64 = 128 << 10;
    /// The syscall numbers that have a rule, and the descriptors that can be known.
    pub const RULES: usize = 512;
    pub const DESCRIPTORS: usize = 1024;
    /// Offsets of what the routines of shadow memory use: a record of zeros, and a page of their own.
    pub const NO_CALL: u64 = 3 * PAGE_SIZE;
    pub const SHADOW_STATE: u64 = MIB - PAGE_SIZE;
    /// Offsets of what an attached process has: the escape routine, the state map of each exit, and the top of a
    /// stack. The last two lie at the end of scratch memory, of which such a process needs little.
    pub const ESCAPE: u64 = PAGE_SIZE + 512;
    pub const EXIT_STATES: u64 = Area::LEN - CacheRegion::STUBS_LEN;
    pub const OWN_STACK: u64 = Area::EXIT_STATES - 2 * PAGE_SIZE;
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

    pub fn at_offset(self, offset: u64) -> CacheAddr {
        self.base + offset
    }

    pub fn slot(self, slot: Slot) -> CacheAddr {
        self.base + slot.0 as u64 * 8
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

    /// Two tables with a word for each syscall number: the vDSO's function that does the same, and the address of the
    /// one `syscall` instruction that stands for it.
    pub fn vdso_tables(self) -> (CacheAddr, CacheAddr) {
        (self.base + Area::OWN_STACK, self.base + Area::OWN_STACK + PAGE_SIZE)
    }

    /// A record of zeros.
    pub fn no_call(self) -> CacheAddr {
        self.base + Area::NO_CALL
    }

    /// A word of the stack on which a test works.
    pub fn operand(self, index: usize) -> CacheAddr {
        self.no_call() + 256 + index as u64 * 8
    }

    /// The recorded results of the next syscalls.
    pub fn feed(self) -> CacheAddr {
        self.base + 4 * PAGE_SIZE
    }

    /// One byte for each probe site: how often its branch has been logged in this scan.
    pub fn branch_counts(self) -> CacheAddr {
        self.feed() + Area::FEED_LEN as u64
    }

    /// The log and the code caches, which hold nothing that belongs to one checkpoint.
    pub fn common(self) -> AddrRange {
        AddrRange { start: self.log().in_process(), end: self.range().end }
    }

    pub fn log(self) -> CacheAddr {
        self.base + MIB
    }

    /// A byte for each hash of an address, which translated code sets as it runs there. The last region leaves room.
    pub fn visited(self) -> AddrRange {
        AddrRange::new((self.base + (Area::LEN - Area::VISITED_LEN)).in_process(), Area::VISITED_LEN)
    }

    /// A byte for each value of an address's low 16 bits, which is 0 if an access there may touch a watch. The
    /// table's own low 16 bits are 0.
    pub fn watch_table(self) -> CacheAddr {
        self.base + (Area::LEN - Area::VISITED_LEN - Area::WATCH_TABLE_LEN)
    }

    /// Says which accesses a scan for sharing logs. The first region leaves room.
    pub fn page_table(self) -> CacheAddr {
        self.region(0).stubs() + CacheRegion::STUBS_LEN
    }

    pub fn visited_index(pc: GuestAddr) -> usize {
        ((pc.0 / 2 + pc.0 / Area::VISITED_LEN * 977) % Area::VISITED_LEN) as usize
    }

    pub fn region(self, index: usize) -> CacheRegion {
        CacheRegion { area: self, table: self.base + Area::FIRST_REGION + index as u64 * CacheRegion::LEN }
    }

    /// While recording: the translations of files' code. It and scratch memory take the place of replay's other caches.
    pub fn file_code(self) -> AddrRange {
        AddrRange::new(self.region(1).table.in_process(), 96 * MIB)
    }

    /// While recording: where blocking syscalls write.
    pub fn scratch(self) -> AddrRange {
        AddrRange { start: self.file_code().end, end: self.range().end }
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
