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
//! is not known. `passes` decides which stretches of a long run get which treatment, and `observer` takes
//! the hits of each scan to the rest:
//!
//! - `pointers` carries `provenance` through registers and `shadow_memory`, instruction by instruction;
//! - `chunks` checks an access to the heap, `routines` exempts libc's tricks, and the rest are `violations`;
//! - `variables` and `library_calls` gather the accesses to the stack and the globals into `spans`.
//!
//! Most of this runs for every instruction, so whatever asks the symbols keeps the answer.

mod chunks;
mod library_calls;
mod observer;
mod passes;
mod pointers;
mod provenance;
mod routines;
mod shadow_memory;
mod spans;
mod variables;
mod violations;

pub use passes::{CheckScope, MemoryCheck};
pub use spans::{AccessAfterReturn, AccessSpan, Storage};
pub use violations::{MemoryAccess, Violation, ViolationKind};
