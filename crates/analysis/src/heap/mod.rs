//! The heap: every chunk of a run, and a check of every access against them.

mod allocators;
mod calls;
mod check;
mod checker;
mod collect;
mod copies;
mod judge;
mod log;
mod pointers;
pub mod presets;
mod references;
mod routines;
mod stack_search;
mod suggest;
mod tag;
mod violations;
mod word_map;

pub use allocators::{AllocatorRole, AllocatorSpec, BadAllocatorSpec};
pub use calls::{Allocator, Allocators};
pub use check::{CheckScope, MemoryCheck};
pub use collect::call_tick;
pub use log::{AllocatorCall, BadFree, ChunkId, ChunkRecord, HeapLog};
pub use references::{AccessAfterReturn, AccessSpan, Storage};
pub use suggest::suggest_allocators;
pub use violations::{MemoryAccess, Violation, ViolationKind};
