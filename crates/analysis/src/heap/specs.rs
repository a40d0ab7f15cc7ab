//! Which functions hand memory out and take it back.

use std::fmt;
use std::str::FromStr;

use raconteur_core::arch::RegisterSet;
use raconteur_core::model::Gpr;

/// What an allocator's function does, with the positions (from 0) of its integer arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AllocatorRole {
    /// Returns a chunk, as `malloc` does.
    Alloc {
        /// The size in bytes.
        size: u8,
    },
    /// Returns an array, as `calloc` does.
    AllocArray {
        /// The number of elements.
        count: u8,
        /// The size of one.
        size: u8,
    },
    /// Stores a chunk's address, as `posix_memalign` does.
    AllocThrough {
        /// Where the address is stored.
        out: u8,
        /// The size in bytes.
        size: u8,
    },
    /// Takes a chunk and returns one, as `realloc` does.
    Realloc {
        /// The old chunk.
        pointer: u8,
        /// The new size in bytes.
        size: u8,
    },
    /// The same for an array, as `reallocarray` does.
    ReallocArray {
        /// The old chunk.
        pointer: u8,
        /// The number of elements.
        count: u8,
        /// The size of one.
        size: u8,
    },
    /// Takes a chunk back, as `free` does.
    Free {
        /// The chunk.
        pointer: u8,
    },
    /// Tells how many bytes of a chunk may be used, as `malloc_usable_size` does.
    UsableSize {
        /// The chunk.
        pointer: u8,
    },
    /// Looks at the allocator's own data, as `malloc_trim` does.
    Internal,
}

/// One function of an allocator. It parses from `SYMBOL=ROLE` or `SYMBOL=ROLE:POSITIONS`, such as
/// `pool_alloc=alloc:1` for `pool_alloc(pool, size)`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllocatorSpec {
    /// The function's name, mangled or not.
    pub symbol: String,
    /// What it does.
    pub role: AllocatorRole,
    pub(super) is_optional: bool,
}

impl AllocatorSpec {
    /// Says that `symbol` has `role`.
    pub fn new(symbol: impl Into<String>, role: AllocatorRole) -> AllocatorSpec {
        AllocatorSpec { symbol: symbol.into(), role, is_optional: false }
    }

    /// The same, for a program that need not have the function.
    pub fn optional(self) -> AllocatorSpec {
        AllocatorSpec { is_optional: true, ..self }
    }
}

/// Text that is not an [`AllocatorSpec`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not an allocator; write SYMBOL=ROLE[:POSITIONS], such as pool_alloc=alloc:1, where ROLE is alloc, calloc, alloc-through, realloc, reallocarray, free, usable-size or internal, and positions run from 0 to 5"
)]
pub struct BadAllocatorSpec(String);

impl FromStr for AllocatorSpec {
    type Err = BadAllocatorSpec;

    fn from_str(text: &str) -> Result<AllocatorSpec, BadAllocatorSpec> {
        let parse = || {
            let (symbol, role) = text.rsplit_once('=').filter(|(symbol, _)| !symbol.trim().is_empty())?;
            Some(AllocatorSpec::new(symbol.trim(), parse_role(role.trim())?))
        };
        parse().ok_or_else(|| BadAllocatorSpec(text.to_owned()))
    }
}

fn parse_role(text: &str) -> Option<AllocatorRole> {
    use AllocatorRole::*;
    let (name, given) = text.split_once(':').map_or((text, None), |(name, given)| (name, Some(given)));
    let position = |word: &str| word.trim().parse().ok().filter(|&position: &u8| position < 6);
    let positions: Vec<u8> = match (given, name) {
        (Some(given), _) => given.split(',').map(position).collect::<Option<_>>()?,
        (None, "internal") => vec![],
        (None, "calloc" | "realloc" | "alloc-through") => vec![0, 1],
        (None, "reallocarray") => vec![0, 1, 2],
        (None, _) => vec![0],
    };
    Some(match (name, &positions[..]) {
        ("alloc" | "malloc", &[size]) => Alloc { size },
        ("calloc", &[count, size]) => AllocArray { count, size },
        ("alloc-through", &[out, size]) => AllocThrough { out, size },
        ("realloc", &[pointer, size]) => Realloc { pointer, size },
        ("reallocarray", &[pointer, count, size]) => ReallocArray { pointer, count, size },
        ("free", &[pointer]) => Free { pointer },
        ("usable-size", &[pointer]) => UsableSize { pointer },
        ("internal", []) => Internal,
        _ => return None,
    })
}

impl fmt::Display for AllocatorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use AllocatorRole::*;
        write!(f, "{}=", self.symbol)?;
        match self.role {
            Alloc { size } => write!(f, "alloc:{size}"),
            AllocArray { count, size } => write!(f, "calloc:{count},{size}"),
            AllocThrough { out, size } => write!(f, "alloc-through:{out},{size}"),
            Realloc { pointer, size } => write!(f, "realloc:{pointer},{size}"),
            ReallocArray { pointer, count, size } => write!(f, "reallocarray:{pointer},{count},{size}"),
            Free { pointer } => write!(f, "free:{pointer}"),
            UsableSize { pointer } => write!(f, "usable-size:{pointer}"),
            Internal => f.write_str("internal"),
        }
    }
}

impl AllocatorRole {
    /// The chunk that a call gives back.
    pub(crate) fn released(self, arguments: &[u64; 6]) -> Option<u64> {
        self.released_position().map(|position| argument(arguments, position)).filter(|&address| address != 0)
    }

    pub fn released_register(self) -> Option<Gpr> {
        Gpr::CALL_ARGUMENTS.get(usize::from(self.released_position()?)).copied()
    }

    /// The arguments that say how much a call asks for.
    pub(crate) fn size_registers(self) -> RegisterSet {
        use AllocatorRole::*;
        let register = |position: u8| RegisterSet::from(Gpr::CALL_ARGUMENTS[usize::from(position.min(5))]);
        match self {
            Alloc { size } | AllocThrough { size, .. } | Realloc { size, .. } => register(size),
            AllocArray { count, size } | ReallocArray { count, size, .. } => register(count) | register(size),
            _ => RegisterSet::NONE,
        }
    }

    fn released_position(self) -> Option<u8> {
        use AllocatorRole::*;
        match self {
            Realloc { pointer, .. } | ReallocArray { pointer, .. } | Free { pointer } => Some(pointer),
            _ => None,
        }
    }

    /// The arguments that make up the size, of one that returns a chunk.
    pub(super) fn size_positions(self) -> Option<[u8; 2]> {
        use AllocatorRole::*;
        match self {
            Alloc { size } | Realloc { size, .. } => Some([size, size]),
            AllocArray { count, size } | ReallocArray { count, size, .. } => Some([count, size]),
            _ => None,
        }
    }

    /// The bytes that a call asks for.
    pub(crate) fn requested(self, arguments: &[u64; 6]) -> Option<u64> {
        use AllocatorRole::*;
        match self {
            Alloc { size } | AllocThrough { size, .. } | Realloc { size, .. } => {
                Some(argument(arguments, size))
            }
            AllocArray { count, size } | ReallocArray { count, size, .. } => {
                Some(argument(arguments, count).saturating_mul(argument(arguments, size)))
            }
            _ => None,
        }
    }

    /// How many of a call's arguments, from the first, take in all that matter.
    pub(crate) fn arity(self) -> u8 {
        use AllocatorRole::*;
        let last = match self {
            Internal => 0,
            Alloc { size: only } | Free { pointer: only } | UsableSize { pointer: only } => only,
            AllocThrough { out: other, size }
            | AllocArray { count: other, size }
            | Realloc { pointer: other, size } => other.max(size),
            ReallocArray { pointer, count, size } => pointer.max(count).max(size),
        };
        last.min(5) + 1
    }

    pub(crate) fn resizes(self) -> bool {
        matches!(self, AllocatorRole::Realloc { .. } | AllocatorRole::ReallocArray { .. })
    }
}

pub(super) fn argument(arguments: &[u64; 6], position: u8) -> u64 {
    arguments.get(usize::from(position)).copied().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heap::presets;

    #[test]
    fn every_preset_parses_back_from_its_text() {
        for spec in presets::all() {
            assert_eq!(spec.to_string().parse(), Ok(spec));
        }
    }

    #[test]
    fn positions_have_defaults_and_limits() {
        let role = |text: &str| text.parse::<AllocatorSpec>().ok().map(|spec| spec.role);
        assert_eq!(role("Pool::put=free"), Some(AllocatorRole::Free { pointer: 0 }));
        assert_eq!(role("grow=realloc:1,3"), Some(AllocatorRole::Realloc { pointer: 1, size: 3 }));
        for bad in ["get", "=alloc", "get=take", "get=alloc:6", "get=alloc:0,1", "get=calloc:0"] {
            assert_eq!(role(bad), None, "{bad}");
        }
    }
}
