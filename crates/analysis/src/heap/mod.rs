//! The heap: a log of every chunk of a run, and a check of every access against it.
//!
//! A *chunk* is one block that an allocator handed out. `specs` and `presets` say which functions are
//! allocators, `allocators` finds them in the process, and `collect` replays the run once to list their
//! calls in a [`HeapLog`]. The memory `check` then replays it again, knowing every chunk's life.
//! `wrappers` tells who wanted a chunk that came through a helper. `inherited` has the chunks that were
//! allocated before the trace starts.

mod allocators;
mod check;
mod collect;
mod forwarding;
mod inherited;
mod log;
mod narrow;
pub mod presets;
mod specs;
mod stack_search;
mod suggest;
mod wrappers;

pub(crate) use allocators::Nesting;
pub use allocators::{Allocator, Allocators};
pub use check::{AccessAfterReturn, Checking, FirstUse, MemoryCheck, UnsetUse, Violation, ViolationKind};
pub(crate) use check::{OPENING_TICKS, read_past, reads_its_argument};
pub(crate) use collect::call_tick;
pub use log::{AllocatorCall, BadFree, ChunkId, ChunkRecord, HeapLog};
pub use narrow::narrowed_log;
pub use raconteur_core::timeline::{AccessSpan, MemoryAccess, Storage};
pub use specs::{AllocatorRole, AllocatorSpec, BadAllocatorSpec};
pub use suggest::suggest_allocators;
pub use wrappers::Requester;
