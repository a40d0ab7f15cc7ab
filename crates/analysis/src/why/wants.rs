//! The registers and bytes whose last writers a backward walk is looking for, and what each writer took them from.

use std::collections::BTreeMap;

use raconteur_core::arch::{DataFlow, Decoded, LANES, Operand, RegisterSet, Word};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr};

use crate::slice::dynamic::{ByteMask, low_bytes};
use crate::slice::{ExecutedStep, ValueLocation};

/// Of a longer read by an instruction that is no copy, only the first bytes are wanted.
const WIDEST_OPERAND: u64 = 64;

/// Where a value lies in the thread that is walked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Register(Word, ByteMask),
    Flags,
    Memory(AddrRange),
}

impl From<ValueLocation> for Place {
    fn from(location: ValueLocation) -> Place {
        match location {
            ValueLocation::Register { word, byte, width, .. } => {
                Place::Register(word, low_bytes(width.into()) << byte)
            }
            ValueLocation::Memory(range) => Place::Memory(range),
        }
    }
}

impl Place {
    fn registers(self) -> RegisterSet {
        match self {
            Place::Register(word, _) => RegisterSet::of(word),
            Place::Flags => RegisterSet::FLAGS,
            Place::Memory(_) => RegisterSet::NONE,
        }
    }
}

/// Each want has a `T` that says what it is wanted for. A place that is wanted twice keeps the first.
pub struct Wants<T> {
    registers: Vec<(Place, T)>,
    live: RegisterSet,
    bytes: BTreeMap<GuestAddr, T>,
}

impl<T: Copy> Wants<T> {
    pub fn new() -> Wants<T> {
        Wants { registers: Vec::new(), live: RegisterSet::NONE, bytes: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.registers.is_empty() && self.bytes.is_empty()
    }

    /// The stack pointer is never wanted: its history explains nothing.
    pub fn add(&mut self, place: Place, purpose: T) {
        match place {
            Place::Register(Word::Gpr(Gpr::STACK_POINTER), _) => {}
            Place::Memory(range) => (0..range.len()).for_each(|offset| {
                self.bytes.entry(range.start + offset).or_insert(purpose);
            }),
            Place::Register(word, mask) => {
                let known = self.registers.iter_mut().find_map(|(known, _)| match known {
                    Place::Register(known, bytes) if *known == word => Some(bytes),
                    _ => None,
                });
                match known {
                    Some(bytes) => *bytes |= mask,
                    None => self.registers.push((place, purpose)),
                }
            }
            Place::Flags if self.live.intersects(RegisterSet::FLAGS) => {}
            Place::Flags => self.registers.push((place, purpose)),
        }
        self.live |= place.registers();
    }

    /// Removes the wants that lie in `written` or in the memory that `step` stored to.
    pub fn take(&mut self, step: &ExecutedStep, written: RegisterSet) -> Vec<(Place, T)> {
        let mut taken = Vec::new();
        if self.live.intersects(written) {
            taken.extend(self.registers.extract_if(.., |(place, _)| place.registers().intersects(written)));
            self.live = self.live.without(written);
        }
        if let Some(store) =
            step.store.filter(|store| self.bytes.range(store.start..store.end).next().is_some())
        {
            let bytes: Vec<_> = self.bytes.extract_if(store.start..store.end, |_, _| true).collect();
            // A copy takes each lane of its store from one word.
            taken.extend(stretches(&bytes, |address| address.offset_from(store.start) % 8 != 0));
        }
        taken
    }

    /// Those that are left, with neighbouring bytes as one.
    pub fn into_places(mut self) -> Vec<(Place, T)> {
        self.registers.extend(stretches(&self.bytes.into_iter().collect::<Vec<_>>(), |_| true));
        self.registers
    }
}

/// Joins each byte to the one before it, if it `may_join`.
fn stretches<T: Copy>(bytes: &[(GuestAddr, T)], may_join: impl Fn(GuestAddr) -> bool) -> Vec<(Place, T)> {
    let groups = bytes.chunk_by(|one, next| one.0 + 1 == next.0 && may_join(next.0));
    groups.map(|group| (Place::Memory(AddrRange::new(group[0].0, group.len() as u64)), group[0].1)).collect()
}

/// Where `step` took what it wrote to `place` from, if it copied it: `Some(None)` for a constant.
pub fn copied_from(place: Place, step: &ExecutedStep, decoded: &Decoded) -> Option<Option<Place>> {
    let offset = |range: AddrRange| Some(range.start.offset_from(step.store?.start));
    let (pairs, width) = match (&decoded.data_flow, place) {
        (DataFlow::Copy { pairs, width }, _) => (pairs, *width),
        (DataFlow::BlockCopy, Place::Memory(range)) => {
            return Some(Some(Place::Memory(AddrRange::new(step.load?.start + offset(range)?, range.len()))));
        }
        _ => return None,
    };
    let (word, mask) = match place {
        Place::Register(word, mask) => (word, mask),
        Place::Memory(range) => {
            (Word::Memory((offset(range)? / 8) as u8), low_bytes(range.len()) << (offset(range)? % 8))
        }
        Place::Flags => return Some(None),
    };
    // The bytes that an extension adds come from the top one.
    let mask = Some(mask & low_bytes(width.into()))
        .filter(|&mask| mask != 0)
        .unwrap_or(1 << (width.clamp(1, 8) - 1));
    Some(pairs.iter().find(|(to, _)| *to == word).and_then(|&(_, from)| match from? {
        Word::Memory(lane) => {
            let start = step.load?.start + (u64::from(lane) * 8 + u64::from(mask.trailing_zeros()));
            Some(Place::Memory(AddrRange::new(start, mask.count_ones().into())))
        }
        register => Some(Place::Register(register, mask)),
    }))
}

/// All that `step` computed with.
pub fn computed_from(step: &ExecutedStep, decoded: &Decoded) -> Vec<Place> {
    let inputs = decoded.value_inputs();
    let size_of = |wanted: Word| {
        let mut sizes = decoded.operands().filter_map(|operand| match operand {
            Operand::Register { word, size, .. } if word == wanted => Some(size),
            _ => None,
        });
        // `lea eax, [rdi+1]` and `idiv ecx` use as much of the others as they name of the first.
        sizes.next().or(match decoded.operand(0) {
            Some(Operand::Register { word: Word::Gpr(_), size, .. }) => Some(size),
            _ => None,
        })
    };
    let gprs = inputs.gprs().map(Word::Gpr);
    let mut places: Vec<_> =
        gprs.map(|word| Place::Register(word, low_bytes(size_of(word).unwrap_or(8).into()))).collect();
    for vector in inputs.vectors() {
        let size = size_of(Word::Vector(vector, 0)).unwrap_or(16);
        let lanes = if decoded.is_scalar_float() { 1 } else { (size / 8).clamp(1, LANES) };
        let mask = low_bytes(if decoded.is_single_precision() { 4 } else { 8 });
        places.extend((0..lanes).map(|lane| Place::Register(Word::Vector(vector, lane), mask)));
    }
    places.extend(inputs.intersects(RegisterSet::FLAGS).then_some(Place::Flags));
    places.extend(
        step.load.map(|load| Place::Memory(AddrRange::new(load.start, load.len().min(WIDEST_OPERAND)))),
    );
    places
}

pub fn whole_registers(registers: RegisterSet) -> impl Iterator<Item = Place> {
    registers.gprs().map(|gpr| Place::Register(Word::Gpr(gpr), ByteMask::MAX))
}
