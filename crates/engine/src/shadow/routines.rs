//! The slow paths, which are written in assembly and copied to the start of the code cache.

#![allow(unsafe_code, reason = "the routines are assembled into this crate, as data")]

use super::placement::{MARK_BITS, UNIT_BITS};
use super::state::*;
use crate::layout::{Area, Slot};

/// They go on at their own end to stop for a full log.
pub const LEN: usize = 4096;
/// Where the area's address goes.
const AREA_AT: usize = 0;
const ENTRIES_AT: usize = 8;

/// In the order of the table in `routines.s`, which says what each takes.
#[derive(Clone, Copy, Debug)]
pub enum Routine {
    Access,
    AccessRange,
    Take,
    UseUnset,
    EnterAllocator,
    LeaveAllocator,
    Compare,
    MarkUnset,
    Syscall,
}

// The flags of a site.
pub const WRITES: u8 = 1;
pub const BY_USER: u8 = 2;
/// The address is taken by the access itself.
pub const IN_PLACE: u8 = 4;

/// Why a record was logged.
pub mod reason {
    pub const ACCESS: u8 = 0;
    pub const AFTER_RETURN: u8 = 1;
    pub const FIRST_USE: u8 = 2;
    pub const ARGUMENT: u8 = 3;
    pub const RELEASED: u8 = 4;
    pub const COMPARED: u8 = 5;
    pub const UNSET: u8 = 6;
    pub const UNSET_ADDRESS: u8 = 7;
    pub const UNSET_ARGUMENT: u8 = 8;
    pub const UNSET_BUFFER: u8 = 9;
    pub const ACCESS_AFTER_NUL: u8 = 10;
}

/// The words of a record: the site's details with the reason, a start, an end, a tag, and three words of its object.
pub const PAYLOAD_WORDS: usize = 7;
/// A use in a loop would fill the log.
const USES_LOGGED: u8 = 16;
/// glibc's string routines read four vectors at a time.
const LONGEST_READ_AHEAD: u64 = 128;
/// The most of a frame that is marked as unset.
const LARGEST_UNSET_FRAME: u64 = 1 << 16;

std::arch::global_asm!(
    include_str!("routines.s"),
    LEN = const LEN,
    LOG_NEXT = const Slot::LOG_NEXT.0 * 8,
    LOG_BUDGET = const Slot::LOG_BUDGET.0 * 8,
    OPEN_CALL = const Slot::OPEN_CALL.0 * 8,
    COUNTER_ZERO = const Slot::COUNTER_ZERO.0 * 8,
    NO_CALL = const Area::NO_CALL,
    REGISTERS = const THREAD_START,
    IN_ALLOCATOR = const IN_ALLOCATOR,
    RESULT_AT = const RESULT_AT,
    CALL_PC = const CALL_PC,
    CALL_TICK = const CALL_TICK,
    CALL_SLOT = const CALL_SLOT,
    CALL_SERIAL = const CALL_SERIAL,
    KEY = const KEY,
    SKEW = const SKEW,
    OBJECTS = const OBJECTS,
    MARKS = const MARKS,
    UNITS = const UNITS,
    NEAR_END = const NEAR_END,
    FEED_NEXT = const FEED_NEXT,
    LAST_VARIABLE = const LAST_VARIABLE,
    LAST_RECORD = const LAST_RECORD,
    UNSET = const UNSET,
    ADDRESS = const ADDRESS,
    FIRST = const FIRST,
    SECOND = const SECOND,
    RESULT = const RESULT,
    STACK_POINTER = const STACK_POINTER,
    TAKES = const TAKES,
    TAKE_HASH_BITS = const TAKE_HASH_BITS,
    USE_COUNTS = const USE_COUNTS,
    RECORD_INDEX = const RECORD_INDEX,
    RECORD_HASH_BITS = const RECORD_HASH_BITS,
    FEED_ENTRY = const FEED_ENTRY,
    RECORDS = const RECORDS,
    RECORDS_LEN = const RECORDS_LEN,
    RECORD = const RECORD,
    SPAN = const SPAN,
    OBJECT_SHIFT = const OBJECT_SHIFT,
    FIRST_VARIABLE = const FIRST_VARIABLE,
    SEAL_FACTOR = const SEAL_FACTOR,
    MARK_BITS = const MARK_BITS,
    UNIT_BITS = const UNIT_BITS,
    USES_LOGGED = const USES_LOGGED,
    LARGEST_UNSET_FRAME = const LARGEST_UNSET_FRAME,
    LONGEST_READ_AHEAD = const LONGEST_READ_AHEAD,
    WRITES = const WRITES,
    BY_USER = const BY_USER,
    IN_PLACE = const IN_PLACE,
    FOR_ACCESS = const reason::ACCESS,
    FOR_ACCESS_AFTER_NUL = const reason::ACCESS_AFTER_NUL,
    FOR_AFTER_RETURN = const reason::AFTER_RETURN,
    FOR_FIRST_USE = const reason::FIRST_USE,
    FOR_ARGUMENT = const reason::ARGUMENT,
    FOR_RELEASED = const reason::RELEASED,
    FOR_COMPARED = const reason::COMPARED,
    FOR_UNSET = const reason::UNSET,
    FOR_UNSET_ADDRESS = const reason::UNSET_ADDRESS,
    FOR_UNSET_ARGUMENT = const reason::UNSET_ARGUMENT,
    FOR_UNSET_BUFFER = const reason::UNSET_BUFFER,
    SYS_write = const libc::SYS_write,
    SYS_pwrite = const libc::SYS_pwrite64,
    SYS_sendto = const libc::SYS_sendto,
);

// SAFETY: `routines.s` defines it, in read-only data, and pads it to this length.
unsafe extern "C" {
    safe static raconteur_shadow_routines: [u8; LEN];
}

/// They run at any address.
pub fn code(area: Area) -> [u8; LEN] {
    let mut code = raconteur_shadow_routines;
    code[AREA_AT..][..8].copy_from_slice(&area.range().start.0.to_le_bytes());
    code
}

impl Routine {
    /// From the start of [`code`].
    pub fn offset(self) -> u64 {
        u16::from_le_bytes(raconteur_shadow_routines[ENTRIES_AT..].as_chunks().0[self as usize]).into()
    }
}
