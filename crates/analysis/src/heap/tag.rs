//! What a value is known to be. When in doubt it is never a pointer, since only a pointer accuses.

use super::ChunkId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tag(pub u32);

/// Set in the tags of the stack and the globals. Beside a chunk's tag they count as plain numbers.
const NOT_HEAP: u32 = 1 << 31;

impl Tag {
    pub const PLAIN: Tag = Tag(0);
    /// Made from several pointers, such as the distance by which `realloc` moved a chunk. Added to
    /// a pointer, it may lead into another chunk.
    pub const MIXED: Tag = Tag(1);
    /// The same among variables.
    pub const LOOSE: Tag = Tag(NOT_HEAP);
    /// The stack pointer, or the frame pointer.
    pub const FRAME: Tag = Tag(NOT_HEAP | 1);

    pub fn pointer(chunk: ChunkId) -> Tag {
        Tag(chunk.0 + 2)
    }

    /// For the `n`th time that the address of a variable was taken.
    pub fn reference(n: usize) -> Tag {
        Tag(NOT_HEAP | (n as u32 + 2))
    }

    pub fn chunk(self) -> Option<ChunkId> {
        self.0.checked_sub(2).filter(|_| !self.is_off_heap()).map(ChunkId)
    }

    pub fn as_reference(self) -> Option<usize> {
        self.0.checked_sub(NOT_HEAP + 2).map(|n| n as usize)
    }

    fn is_off_heap(self) -> bool {
        self.0 & NOT_HEAP != 0
    }

    /// The tag of a number that is made from this value.
    pub fn as_number(self) -> Tag {
        if self == Tag::MIXED || self == Tag::LOOSE { self } else { Tag::PLAIN }
    }

    /// The tag of a value that may be either of two, or was rounded from them.
    pub fn blurred(self, other: Tag) -> Tag {
        let is_heaps = |tag: Tag| tag != Tag::PLAIN && !tag.is_off_heap();
        if is_heaps(self) || is_heaps(other) { Tag::MIXED } else { Tag::LOOSE }
    }

    pub fn plus(self, other: Tag) -> Tag {
        match (self, other) {
            (tag, Tag::PLAIN) | (Tag::PLAIN, tag) => tag,
            _ if self.is_off_heap() == other.is_off_heap() => self.blurred(other),
            _ if self.is_off_heap() => other,
            _ => self,
        }
    }

    pub fn minus(self, other: Tag) -> Tag {
        match other {
            Tag::PLAIN => self,
            _ if other == self => self.as_number(),
            _ if other.is_off_heap() && self.chunk().is_some() => self,
            _ => self.blurred(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distance_between_variables_unties_a_reference_but_not_a_chunks_pointer() {
        let (chunk, first, second) = (Tag::pointer(ChunkId(3)), Tag::reference(3), Tag::reference(4));
        let distance = second.minus(first);
        assert_eq!(first.plus(distance).as_reference(), None);
        assert_eq!(chunk.plus(distance).chunk(), Some(ChunkId(3)));
        assert_eq!(first.plus(first.minus(first)).as_reference(), Some(3));
        assert_eq!((first.chunk(), chunk.as_reference()), (None, None));
    }
}
