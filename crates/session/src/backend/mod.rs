//! What a session debugs: a recording, a core file or a live process, behind one trait.
//!
//! A backend does time and raw state. Types and expressions are gdb's, through the [`Inspector`].
//! A backend has no position of its own: each request names its moment.

pub mod coroutine;
mod gdb_target;
mod goroutine;
mod inspector;
mod motion;
mod replay;
mod replayed;
pub mod stepping;
mod target;

pub use gdb_target::{Files, GdbTarget};
pub use inspector::{
    Availability, Children, Inspector, LastKnown, Pinned, Scope, TypeDetail, Value, ValuePath,
};
pub use motion::{Access, Arrival, CodePoint, Motion, StopReason, Stoppoint, StoppointHits, Trigger};
pub use replay::Replay;
pub use replayed::ReplayBackend;
pub use target::{Backend, Capabilities, Fatal, Region, no_such_frame};
