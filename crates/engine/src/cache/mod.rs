//! The code cache: the translations of a program's code, which run inside the program's process.
//!
//! A replay has hundreds of checkpoints, each a fork, and none should translate what another already has. So
//! the supervisor owns the one true copy, a [`CodeCache`]. It only grows, apart from a list of small edits.
//! [`Uploaded`] says how much of it a process has, and the rest is sent before that runs. The checkpoints of one
//! replay share their copy.
//!
//! A block is translated when it is first needed, along with those that probably follow. A direct branch in
//! it is a *link*. While its target has no translation, a link leads to a stub that calls the supervisor, and
//! afterwards straight to the target. Forgetting a block, because its code or its probes changed, points the
//! links back at the stub. A cache that fills up is emptied.
//!
//! A recording has one cache for each process, and most of its blocks lie apart, in the shared translations of `files`.
//!
//! [`Runner`] starts a thread in the cache, and recovers the program's state wherever it stops. To stop at
//! tick 1,000,000 exactly, it sets the counter so that a block's budget check exits a little before. It then
//! runs one-off blocks of just the instructions that are left.

mod blocks;
mod escape;
mod files;
mod look_ahead;
mod runner;
mod runtime;
mod table;
mod visited;

pub use blocks::{CodeCache, Uploaded, code_changed_by};
pub use files::Translations;
pub use runner::{Paused, RunStart, Runner};
pub use runtime::{install, mapping_calls, syscall_gate, write_escape, write_runtime};
pub use visited::Visited;
