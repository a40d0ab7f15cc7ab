//! The memory check: finds the accesses of a recorded run that were out of bounds or came too late.
//!
//! A program seldom crashes at such an access, and its address alone may look right:
//!
//! ```c
//! char *a = malloc(16); free(a);
//! char *b = malloc(16);   // the same address again
//! a[0] = 1;               // lies in a live chunk, but is a use after free
//! ```
//!
//! So the check replays the run and keeps each pointer's *provenance*: the chunk or the variable that it
//! was made from. An access is held against that, or against the chunk at its address where the provenance
//! is not known. `passes` chooses one of two ways to follow pointers:
//!
//! - The replay keeps shadow memory itself, by a `plan`, and `shadowed` takes the few accesses that look wrong. This
//!   also sees the values that were never set.
//! - Where it cannot, `stepped` is shown every instruction. `pointers` then carries `provenance` through registers
//!   and `shadow_memory`, and `variables` and `library_calls` gather the `spans` of the stack and the globals.
//!
//! Either way the `judge` decides: `chunks` checks an access to the heap, `routines` exempts libc's tricks, and the
//! rest are `violations`. It may be asked millions of times, so whatever asks the symbols keeps the answer.

mod chunks;
mod judge;
mod library_calls;
mod passes;
mod plan;
mod pointers;
mod provenance;
mod routines;
mod shadow_memory;
mod shadowed;
mod spans;
mod stepped;
mod variables;
mod violations;

pub use passes::{Checking, MemoryCheck};
pub(crate) use routines::{OPENING_TICKS, read_past, reads_its_argument};
pub use shadowed::UnsetUse;
pub use spans::{AccessAfterReturn, FirstUse};
pub use violations::{Violation, ViolationKind};
