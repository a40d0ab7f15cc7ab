//! While recording: translations of files' code, which processes and recordings share.
//!
//! A short process spends far longer having its code translated than running it, and a build or a script starts the
//! same few programs again and again. So the code of a program or a library is translated once, from the copy that the
//! trace carries, into a [`FileCode`]. That is made as if for fixed addresses, and lists the fields that depend on them.
//!
//! When a process first runs in a file's mapping, the file's code is *placed*: it gets room in the process's area,
//! and a copy is written there with those fields changed to suit. A miss adds to the one [`FileCode`], and each process
//! catches up when it next stops in that file. A mapping that the program changes in any way stops being shared, and
//! is translated from the process's memory like any other code.
//!
//! [`Translations`] finds a file's code, and keeps it on disk for the next recording. None of this reaches the trace.

mod code;
mod folder;
mod mapped;
mod placement;
mod rows;
#[cfg(test)]
mod tests;
mod translations;

pub use mapped::{Entered, MappedFiles};
pub use translations::Translations;
