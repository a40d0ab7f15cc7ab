//! Where a value came from, if it is a pointer, and what arithmetic makes of that.
//!
//! A value's provenance is one of: none (a plain number), a chunk, one taking of a variable's address, the
//! frame itself, or mixed. With `p` and `q` from two chunks and `n` a number:
//!
//! ```text
//! p + n   p's chunk      p - p   none     q - p   mixed      p + (q - p)   mixed
//! ```
//!
//! The last of these rightly points into `q`'s chunk, as when a program moves its pointers after `realloc`.
//! Only an access with a known provenance is held against it, and any other is checked by its address alone.
//! So wherever there is doubt the rules give mixed or none, and would rather miss a bug than invent one.

use crate::heap::ChunkId;

/// In the 32 bits that shadow memory has for a word. A value that has one is said to be *tagged* with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Provenance(pub u32);

/// Set in the tags of the stack and the globals. Beside a chunk's tag they count as plain numbers.
const NOT_HEAP: u32 = 1 << 31;

impl Provenance {
    pub const NONE: Provenance = Provenance(0);
    /// Made from several pointers, such as the distance by which `realloc` moved a chunk. Added to
    /// a pointer, it may lead into another chunk.
    pub const MIXED_HEAP: Provenance = Provenance(1);
    /// The same among variables.
    pub const MIXED_VARIABLES: Provenance = Provenance(NOT_HEAP);
    /// The stack pointer, or the frame pointer.
    pub const FRAME: Provenance = Provenance(NOT_HEAP | 1);

    pub fn of_chunk(chunk: ChunkId) -> Provenance {
        Provenance(chunk.0 + 2)
    }

    /// For the `n`th time that the address of a variable was taken.
    pub fn of_variable(n: usize) -> Provenance {
        Provenance(NOT_HEAP | (n as u32 + 2))
    }

    pub fn chunk(self) -> Option<ChunkId> {
        self.0.checked_sub(2).filter(|_| !self.is_off_heap()).map(ChunkId)
    }

    pub fn variable(self) -> Option<usize> {
        self.0.checked_sub(NOT_HEAP + 2).map(|n| n as usize)
    }

    fn is_off_heap(self) -> bool {
        self.0 & NOT_HEAP != 0
    }

    /// The tag of a number that is made from this value.
    pub fn as_number(self) -> Provenance {
        if self == Provenance::MIXED_HEAP || self == Provenance::MIXED_VARIABLES {
            self
        } else {
            Provenance::NONE
        }
    }

    /// The tag of a value that may be either of two, or was rounded from them.
    pub fn mixed_with(self, other: Provenance) -> Provenance {
        let is_heaps = |tag: Provenance| tag != Provenance::NONE && !tag.is_off_heap();
        if is_heaps(self) || is_heaps(other) { Provenance::MIXED_HEAP } else { Provenance::MIXED_VARIABLES }
    }

    pub fn plus(self, other: Provenance) -> Provenance {
        match (self, other) {
            (tag, Provenance::NONE) | (Provenance::NONE, tag) => tag,
            _ if self.is_off_heap() == other.is_off_heap() => self.mixed_with(other),
            _ if self.is_off_heap() => other,
            _ => self,
        }
    }

    pub fn minus(self, other: Provenance) -> Provenance {
        match other {
            Provenance::NONE => self,
            _ if other == self => self.as_number(),
            _ if other.is_off_heap() && self.chunk().is_some() => self,
            _ => self.mixed_with(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distance_between_variables_mixes_a_variables_pointer_but_not_a_chunks() {
        let (chunk, first, second) =
            (Provenance::of_chunk(ChunkId(3)), Provenance::of_variable(3), Provenance::of_variable(4));
        let distance = second.minus(first);
        assert_eq!(first.plus(distance).variable(), None);
        assert_eq!(chunk.plus(distance).chunk(), Some(ChunkId(3)));
        assert_eq!(first.plus(first.minus(first)).variable(), Some(3));
        assert_eq!((first.chunk(), chunk.variable()), (None, None));
    }
}
