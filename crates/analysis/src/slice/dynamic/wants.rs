//! The *wants* of a sweep: the registers and bytes whose last writers it is still looking for.

use std::collections::BTreeMap;

use raconteur_core::arch::{LANES, RegisterSet, VECTOR_REGISTERS, Word};
use raconteur_core::model::{AddrRange, GuestAddr};

use super::graph::Path;

/// One bit for each byte of a word.
pub type ByteMask = u8;

const FILTER_LEN: usize = 1 << 15;
const FLAGS: usize = 16 + VECTOR_REGISTERS * LANES as usize;

pub fn low_bytes(count: u64) -> ByteMask {
    if count >= 8 { ByteMask::MAX } else { (1 << count) - 1 }
}

/// From the first byte of `mask` to its last, in the word at `word`.
pub fn extent(word: GuestAddr, mask: ByteMask) -> AddrRange {
    AddrRange { start: word + mask.trailing_zeros().into(), end: word + (8 - mask.leading_zeros()).into() }
}

/// One thread's. A register that is wanted for two reasons keeps the heavier.
#[derive(Clone)]
pub struct RegisterWants {
    pub live: RegisterSet,
    wants: Box<[Option<(ByteMask, Path)>; FLAGS + 1]>,
}

impl Default for RegisterWants {
    fn default() -> RegisterWants {
        RegisterWants { live: RegisterSet::NONE, wants: Box::new([None; FLAGS + 1]) }
    }
}

impl RegisterWants {
    /// `None` is the flags.
    pub fn add(&mut self, word: Option<Word>, mask: ByteMask, path: Path) {
        self.live |= word.map_or(RegisterSet::FLAGS, RegisterSet::of);
        let want = &mut self.wants[slot(word)];
        *want = Some(want.map_or((mask, path), |(old, other)| (old | mask, heavier(other, path))));
    }

    /// Takes what is wanted of these bytes.
    pub fn take(&mut self, word: Option<Word>, bytes: ByteMask) -> Option<(ByteMask, Path)> {
        let want = &mut self.wants[slot(word)];
        let (mask, path) = want.filter(|(mask, _)| mask & bytes != 0)?;
        *want = (mask & !bytes != 0).then_some((mask & !bytes, path));
        let lanes = match word {
            Some(Word::Vector(vector, _)) => {
                &self.wants[slot(Some(Word::Vector(vector, 0)))..][..LANES.into()]
            }
            _ => std::slice::from_ref(want),
        };
        if lanes.iter().all(Option::is_none) {
            self.live = self.live.without(word.map_or(RegisterSet::FLAGS, RegisterSet::of));
        }
        Some((mask & bytes, path))
    }
}

fn slot(word: Option<Word>) -> usize {
    match word {
        Some(Word::Gpr(gpr)) => gpr as usize,
        Some(Word::Vector(vector, lane)) => 16 + usize::from(vector) * usize::from(LANES) + usize::from(lane),
        Some(Word::Memory(_)) | None => FLAGS,
    }
}

pub fn heavier(known: Path, new: Path) -> Path {
    if new.weight > known.weight { new } else { known }
}

/// Some bytes of an aligned word.
#[derive(Clone, Copy, Debug)]
pub struct MemoryWant {
    pub word: GuestAddr,
    pub mask: ByteMask,
    pub path: Path,
}

impl MemoryWant {
    pub fn range(&self) -> AddrRange {
        extent(self.word, self.mask)
    }
}

pub struct MemoryWants {
    wants: BTreeMap<(GuestAddr, ByteMask), Path>,
    /// How many of them have each hash. Most stores need no more than a look here.
    filter: Vec<u32>,
}

impl Default for MemoryWants {
    fn default() -> MemoryWants {
        MemoryWants { wants: BTreeMap::new(), filter: vec![0; FILTER_LEN] }
    }
}

fn hash(address: GuestAddr) -> usize {
    (address.0 / 8) as usize % FILTER_LEN
}

impl MemoryWants {
    pub fn of(wants: &[MemoryWant]) -> MemoryWants {
        let mut all = MemoryWants::default();
        wants.iter().for_each(|want| all.add(want.word, want.mask, want.path));
        all
    }

    /// Wants the bytes of `mask`, counted from `start`, which need not be aligned.
    pub fn add(&mut self, start: GuestAddr, mask: ByteMask, path: Path) {
        let (word, spread) = (GuestAddr(start.0 & !7), u16::from(mask) << (start.0 % 8));
        for (word, mask) in
            [word, word + 8].into_iter().zip(spread.to_le_bytes()).filter(|&(_, mask)| mask != 0)
        {
            self.wants.entry((word, mask)).and_modify(|known| *known = heavier(*known, path)).or_insert_with(
                || {
                    self.filter[hash(word)] += 1;
                    path
                },
            );
        }
    }

    pub fn add_range(&mut self, range: AddrRange, path: Path) {
        range.pieces(8).for_each(|piece| self.add(piece.start, low_bytes(piece.len()), path));
    }

    /// A quick test that errs toward yes.
    #[inline]
    pub fn may_overlap(&self, start: GuestAddr, len: u64) -> bool {
        len > 8 || self.filter[hash(start)] | self.filter[hash(start + len.saturating_sub(1))] != 0
    }

    /// Moves what is wanted of `range` to `taken`.
    pub fn take(&mut self, range: AddrRange, taken: &mut Vec<MemoryWant>) {
        let first = taken.len();
        let inside = |word: GuestAddr| {
            !low_bytes(range.start.offset_from(word)) & low_bytes(range.end.offset_from(word))
        };
        let near = self
            .wants
            .range((GuestAddr(range.start.0 & !7), 0)..)
            .take_while(|((word, _), _)| *word < range.end);
        let hit = near.filter(|((word, mask), _)| inside(*word) & mask != 0);
        taken.extend(hit.map(|(&(word, mask), &path)| MemoryWant { word, mask, path }));
        for want in &mut taken[first..] {
            self.wants.remove(&(want.word, want.mask));
            self.filter[hash(want.word)] -= 1;
            self.add(want.word, want.mask & !inside(want.word), want.path);
            want.mask &= inside(want.word);
        }
    }

    pub fn is_wanted(&self, address: GuestAddr) -> bool {
        let word = GuestAddr(address.0 & !7);
        self.wants
            .range((word, 0)..=(word, ByteMask::MAX))
            .any(|((_, mask), _)| mask >> (address.0 % 8) & 1 == 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = MemoryWant> {
        self.wants.iter().map(|(&(word, mask), &path)| MemoryWant { word, mask, path })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(14), ..Default::default() })]

        #[test]
        fn memory_wants_are_a_set_of_bytes(changes in prop::collection::vec((any::<bool>(), 0..48u64, 1..20u64), 1..40)) {
            let (mut wants, mut model) = (MemoryWants::default(), BTreeSet::new());
            for (adds, start, len) in changes {
                let range = AddrRange::new(GuestAddr(start), len);
                if adds {
                    wants.add_range(range, Path::of_seed(0, 1.0));
                    model.extend(start..start + len);
                    continue;
                }
                let expected: BTreeSet<u64> = model.extract_if(start..start + len, |_| true).collect();
                prop_assert!(expected.is_empty() || wants.may_overlap(range.start, len));
                let mut taken = Vec::new();
                wants.take(range, &mut taken);
                let bytes = |want: &MemoryWant| {
                    let MemoryWant { word, mask, .. } = *want;
                    (0..8).filter(move |byte| mask >> byte & 1 == 1).map(move |byte| word.0 + byte)
                };
                prop_assert_eq!(taken.iter().flat_map(bytes).collect::<BTreeSet<_>>(), expected);
            }
            prop_assert!((0..80).all(|byte| wants.is_wanted(GuestAddr(byte)) == model.contains(&byte)));
        }
    }
}
