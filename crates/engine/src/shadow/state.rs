//! Where everything lies that translated code, the routines and the supervisor share.

use raconteur_core::arch::{LANES, VECTOR_REGISTERS};
use raconteur_core::model::Gpr;

use crate::layout::Area;

// Words of the area, by their offsets. Each thread has its own up to `THREAD_END`.

pub const THREAD_START: u64 = Area::SHADOW_STATE;
const VECTORS: u64 = THREAD_START + 8 * Gpr::ALL.len() as u64;
pub const REGISTERS_END: u64 = VECTORS + 8 * LANES as u64 * VECTOR_REGISTERS as u64;
/// The stack pointer on entry to the outermost open allocator, or all ones.
pub const IN_ALLOCATOR: u64 = REGISTERS_END;
/// Where that allocator will store its result, or 0.
pub const RESULT_AT: u64 = IN_ALLOCATOR + 8;
/// The latest call that the user's code made. It is open while the shadow at `CALL_SLOT` holds its serial number.
pub const CALL_PC: u64 = RESULT_AT + 8;
pub const CALL_TICK: u64 = CALL_PC + 8;
pub const CALL_SLOT: u64 = CALL_TICK + 8;
pub const CALL_SERIAL: u64 = CALL_SLOT + 8;
pub const THREAD_END: u64 = CALL_SERIAL + 8;

pub const KEY: u64 = THREAD_END;
pub const OBJECTS: u64 = KEY + 8;
pub const MARKS: u64 = OBJECTS + 8;
/// Two words, with a bit for each unit of addresses that has a shadow.
pub const UNITS: u64 = MARKS + 8;
/// From this tick on, every use of an unset value is logged.
pub const NEAR_END: u64 = UNITS + 16;
pub const FEED_NEXT: u64 = NEAR_END + 8;
pub const SERIAL: u64 = FEED_NEXT + 8;
/// The last place in the table of objects that a variable was given.
pub const LAST_VARIABLE: u64 = SERIAL + 8;
/// The offset of the last record of spans.
pub const LAST_RECORD: u64 = LAST_VARIABLE + 8;
/// Constants: 0, [`UNSET_BYTES`] and its complement.
pub const ZERO: u64 = LAST_RECORD + 8;
pub const UNSET: u64 = ZERO + 8;
pub const TAG_BITS: u64 = UNSET + 8;
/// The arguments of a routine, and its result.
pub const ADDRESS: u64 = TAG_BITS + 8;
pub const FIRST: u64 = ADDRESS + 8;
pub const SECOND: u64 = FIRST + 8;
pub const RESULT: u64 = SECOND + 8;
/// The program's own, while they are put away.
pub const FLAGS: u64 = RESULT + 8;
pub const STACK_POINTER: u64 = FLAGS + 8;
/// The top of the routines' stack.
pub const STACK: u64 = THREAD_START + 4096;

/// It is added to an address before the key is applied. AMD's first-level cache tells lines apart by the low 28 bits
/// of their addresses, so without it a byte and its shadow would push each other out at every access.
pub const SKEW: u64 = 4096;
pub const UNSET_BYTES: u64 = 0x8080_8080_8080_8080;

// Tables, by their distance below that of the objects.

/// For each hash of an instruction and a frame, the tag that it made last.
pub const TAKES: u64 = 8 << TAKE_HASH_BITS;
pub const TAKE_HASH_BITS: u64 = 18;
/// For each probe site's low 16 bits, how many uses of unset values it has logged.
pub const USE_COUNTS: u64 = TAKES + (1 << 16);
/// A hash table of the records' offsets. It is never more than half full.
pub const RECORD_INDEX: u64 = USE_COUNTS + (4 << RECORD_HASH_BITS);
pub const RECORD_HASH_BITS: u64 = 20;
pub const FEED: u64 = RECORD_INDEX + FEED_ENTRY * (FEED_ENTRIES + 1);
pub const FEED_ENTRIES: u64 = 1 << 16;
/// The tick, the tag, the start, the end or 0, the bytes to mark, and the start and length of what is unset.
pub const FEED_ENTRY: u64 = 7 * 8;
pub const RECORDS: u64 = FEED + RECORD + RECORDS_LEN;
pub const RECORDS_LEN: u64 = RECORD << (RECORD_HASH_BITS - 1);

/// An object has four words. A chunk's are its start, its end or 0, and its tag. A variable's are the pc that took
/// its address with the top bit set, that tick, its tag, and its frame's return slot, or the global with the top bit.
pub const OBJECT_SHIFT: u64 = 5;
/// The places of variables begin here, and chunks have those below.
pub const FIRST_VARIABLE: u64 = 0x7f00_0000;
/// A tag's seal is its low half times this, plus a local's serial number.
pub const SEAL_FACTOR: u64 = 0x2545_f491;

/// A record is the pc that took the address, the pc that used it with its site's flags in the top byte, and then
/// four spans: the current one, the widest, the lowest and the highest.
pub const RECORD: u64 = 16 + 4 * SPAN;
/// A span is the tick of the taking, the object's last word, the tick of the call or 0, its first and its last access
/// (tick, pc, start and end), and its two ends, measured from that object's base.
pub const SPAN: u64 = 13 * 8;

pub fn register(gpr: Gpr) -> u64 {
    THREAD_START + 8 * gpr as u64
}

pub fn lane(vector: u8, lane: u8) -> u64 {
    VECTORS + 8 * (u64::from(vector) * u64::from(LANES) + u64::from(lane))
}
