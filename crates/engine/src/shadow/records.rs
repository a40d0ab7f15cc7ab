//! What goes to the routines and comes back from them: the feed's entries, the log's records, and the spans.

use raconteur_core::arch::Word;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::timeline::{
    AccessSpan, ChunkChange, MemoryAccess, ShadowHit, Storage, TakenAddress, UnsetPlace, Usage,
};

use super::routines::{WRITES, reason};
use super::state::{FEED_ENTRY, FIRST_VARIABLE, RECORD, SEAL_FACTOR, SPAN, UNSET_BYTES};

/// A huge chunk may be reserved and never touched, and its shadow should cost no more. So only its start is marked.
const MOST_MARKED: u64 = 4 << 20;
const MOST_UNSET: u64 = 1 << 20;
const TOP_BIT: u64 = 1 << 63;

const USAGES: [Usage; 3] = [Usage::Branch, Usage::Target, Usage::Release];
/// The general registers come first among the codes of operands, and then the vector registers.
const FIRST_VECTOR: u16 = Gpr::ALL.len() as u16;
const MEMORY: u16 = u16::MAX;

/// `None` past the 266 millionth chunk.
pub fn tag_of(chunk: u32) -> Option<u64> {
    let place =
        (0..4).fold(0, |place, byte| place | ((u64::from(chunk) + 1) >> (7 * byte) & 0x7f) << (8 * byte));
    let seal = place.wrapping_mul(SEAL_FACTOR) << 32 & !UNSET_BYTES;
    (chunk < (1 << 28) - 1 && place < FIRST_VARIABLE).then_some(seal | place)
}

fn chunk_of(tag: u64) -> Option<u32> {
    (0..4).fold(0, |number, byte| number | (tag as u32 >> (8 * byte) & 0x7f) << (7 * byte)).checked_sub(1)
}

pub fn feed_entry(change: &ChunkChange) -> Option<[u64; FEED_ENTRY as usize / 8]> {
    let ChunkChange { tick, chunk, range, is_freed, unset } = *change;
    let (end, marked) = (if is_freed { 0 } else { range.end.0 }, range.len().min(MOST_MARKED));
    Some([tick.0, tag_of(chunk)?, range.start.0, end, marked, unset.start.0, unset.len().min(MOST_UNSET)])
}

/// For a site's flags.
pub fn usage_code(usage: Usage) -> u8 {
    USAGES.iter().position(|&it| it == usage).unwrap_or(0) as u8
}

/// For a site's size.
pub fn operand_code(word: Word) -> u16 {
    match word {
        Word::Gpr(gpr) => gpr as u16,
        Word::Vector(vector, _) => FIRST_VECTOR + u16::from(vector),
        Word::Memory(_) => MEMORY,
    }
}

fn taken(pc: u64, tick: u64, base: u64) -> TakenAddress {
    let address = GuestAddr(base & !TOP_BIT);
    let storage =
        if base & TOP_BIT == 0 { Storage::Frame { return_slot: address } } else { Storage::Global(address) };
    TakenAddress { tick: Tick(tick), pc: GuestAddr(pc & !TOP_BIT), storage }
}

/// `registers` are the base and the index of the site's access.
pub fn hit_of(
    (tick, pc): (Tick, GuestAddr),
    registers: [Option<Gpr>; 2],
    word: impl Fn(usize) -> u64,
) -> Option<ShadowHit> {
    let (operand, flags, start, tag) =
        ((word(0) >> 32) as u16, (word(0) >> 48) as u8, GuestAddr(word(1)), word(3));
    let range = AddrRange::new(start, word(2).wrapping_sub(start.0));
    let access = MemoryAccess { tick, pc, range, writes: flags & WRITES != 0, by_kernel: false };
    let taken = taken(word(4), word(5), word(6));
    let unset = |usage, place| ShadowHit::Unset { pc, usage, place };
    let in_gpr = |gpr| UnsetPlace::Register(Word::Gpr(gpr));
    Some(match word(0) as u8 {
        why @ (reason::ACCESS | reason::ACCESS_AFTER_NUL) => {
            ShadowHit::Access { access, chunk: chunk_of(tag), meets_nul: why != reason::ACCESS }
        }
        reason::AFTER_RETURN => ShadowHit::AfterReturn { access, taken },
        reason::FIRST_USE => ShadowHit::FirstUse { access, taken },
        reason::ARGUMENT => ShadowHit::Argument { value: start, taken },
        reason::RELEASED => ShadowHit::Released { entry: pc, value: start, chunk: chunk_of(tag)? },
        reason::COMPARED => ShadowHit::Compared { freed: chunk_of(tag)? },
        reason::UNSET => {
            let place = match operand {
                MEMORY => UnsetPlace::Memory(start),
                FIRST_VECTOR.. => UnsetPlace::Register(Word::Vector((operand - FIRST_VECTOR) as u8, 0)),
                _ => in_gpr(Gpr::ALL[usize::from(operand)]),
            };
            unset(*USAGES.get(usize::from(flags))?, place)
        }
        reason::UNSET_ADDRESS => unset(Usage::Address, in_gpr(registers[usize::from(tag & 0x80 == 0)]?)),
        reason::UNSET_ARGUMENT => unset(Usage::Syscall, in_gpr(*Gpr::ALL.get(word(2) as usize)?)),
        reason::UNSET_BUFFER => unset(Usage::Syscall, UnsetPlace::Memory(start)),
        _ => return None,
    })
}

/// The spans of some records, each with the place that used the address.
pub fn spans_in(records: &[u8]) -> Vec<(GuestAddr, AccessSpan)> {
    let words: Vec<u64> = records.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    let mut spans = Vec::new();
    for record in words.chunks_exact(RECORD as usize / 8) {
        let (site, writes) = (GuestAddr(record[1] << 8 >> 8), (record[1] >> 56) as u8 & WRITES != 0);
        let access = |words: &[u64]| {
            let range = AddrRange { start: GuestAddr(words[2]), end: GuestAddr(words[3]) };
            MemoryAccess { tick: Tick(words[0]), pc: GuestAddr(words[1]), range, writes, by_kernel: false }
        };
        // One that was never kept has no pc.
        for span in record[2..].chunks_exact(SPAN as usize / 8).filter(|span| span[4] != 0) {
            let (taken, first, last) =
                (taken(record[0], span[0], span[1]), access(&span[3..]), access(&span[7..]));
            let [start, end] =
                [span[11], span[12]].map(|end| GuestAddr(taken.storage.base().0.wrapping_add(end)));
            let (extent, call) = (AddrRange { start, end }, (span[2] != 0).then_some(Tick(span[2])));
            spans.extend((start < end).then_some((site, AccessSpan { taken, first, last, extent, call })));
        }
    }
    spans
}
