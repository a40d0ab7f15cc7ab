//! The parts of large mappings that a process has not touched yet. `large_mappings.rs` says why.

use raconteur_core::model::{AddrRange, Pid};
use raconteur_core::trace::{AddressMap, Backing, Effect, Mapping, Protection};

/// The kernel's `struct sigaction`: the handler, the flags, the restorer and the mask.
pub type SigAction = [[u8; 8]; 4];

#[derive(Clone, Default)]
pub struct Withheld {
    /// Only their ranges mean anything.
    parts: AddressMap,
    /// What a process last asked to be done with SIGSEGV, unless that may have changed.
    pub fault_action: Option<(Pid, SigAction)>,
}

impl Withheld {
    pub fn is_empty(&self) -> bool {
        self.parts.iter().next().is_none()
    }

    pub fn count(&self) -> usize {
        self.parts.iter().count()
    }

    pub fn add(&mut self, range: AddrRange) {
        self.parts.apply(&Effect::Map(Mapping { range, protection: Protection(0), backing: Backing::Data }));
    }

    pub fn remove(&mut self, range: AddrRange) {
        self.parts.apply(&Effect::Unmap(range));
    }

    /// What is withheld of `range`.
    pub fn within(&self, range: AddrRange) -> Vec<AddrRange> {
        self.parts.within(range).map(|part| part.range).collect()
    }

    /// The whole part in which `range` starts.
    pub fn around(&self, range: AddrRange) -> AddrRange {
        self.parts.find(range.start).map_or(range, |part| part.range)
    }

    /// What is not withheld of `range`.
    pub fn rest_of(&self, range: AddrRange) -> Vec<AddrRange> {
        range.without(&self.within(range))
    }

    /// Keeps up with a change to the mappings.
    pub fn follow(&mut self, effect: &Effect) {
        match *effect {
            Effect::Map(Mapping { range, .. }) | Effect::Unmap(range) => self.remove(range),
            Effect::Remap { from, to } => {
                let moved = self.within(AddrRange::new(from.start, from.len().min(to.len())));
                self.remove(from);
                self.remove(to);
                for part in moved {
                    self.add(AddrRange::new(to.start + part.start.offset_from(from.start), part.len()));
                }
            }
            _ => {}
        }
    }
}
