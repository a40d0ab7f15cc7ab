//! Recording a process that is already running, and letting it go again.
//!
//! To begin, `seize` stops every thread, and `take_over` gives the process a code cache and writes a snapshot of
//! it. `start_at` comes to the same point with a program that it has launched, and from there the recording is like
//! any other.
//!
//! An *attached* process, though, must outlive its recording, even if the recorder is killed. The kernel then lets
//! each thread run on from wherever it is. So there is one rule: at every moment, each thread's own registers lead
//! back to the program with no help.
//!
//! | a thread that is | has |
//! |---|---|
//! | in the code cache | the escape routine ahead of it (`cache/escape.rs`) |
//! | waiting for its turn | the program's registers, since the next thread will overwrite the cache's slots |
//! | in a syscall | the program's pc and arguments: no buffer is moved to scratch memory |
//! | making a call of ours | code after the call that restores it (`injector`) |
//!
//! For the same reason it gets no seccomp filter (`tracee/unfiltered.rs`), no page is withheld from it, and its
//! vDSO goes on working (`vdso`). Where a launched program would have a call declined or imitated, the recording ends
//! (`rules`). `release` then only has to tidy up.

mod breakpoints;
mod code;
mod filters;
mod injector;
mod memory_map;
mod obstacles;
mod permission;
mod protection_keys;
mod release;
mod remainder;
mod rules;
mod seize;
mod sleepers;
mod start_at;
mod take_over;
mod time_limits;
mod vdso;
mod waits;

pub use permission::{RunningProcess, attaching_is_limited};
