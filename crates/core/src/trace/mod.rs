//! The recording on disk. It knows nothing of ptrace, source lines or bug classes.
//!
//! A trace is a folder with one append-only *journal* and the files that the run needs. The journal holds a
//! *stream* of [`Event`]s for each address space, and [`Snapshot`]s of them. docs/trace-format.md describes the bytes.
//!
//! [`TraceWriter`] makes a trace and [`Trace`] reads one. What is worked out from an open trace is a function
//! or a type of its own: its [`History`], the process to blame, its secrets, a pack of it.

mod address_map;
mod archive;
mod atomic_file;
mod blame;
mod blanking;
mod clock;
mod codec;
mod error;
mod event;
mod exercise;
mod files;
mod folder;
mod history;
mod index;
mod io_call;
mod journal;
mod modules;
mod notes;
mod open;
mod outline;
mod pack;
mod pages;
mod pool;
mod program_start;
mod reader;
mod records;
mod secrets;
mod senders;
mod snapshot;
mod sources;
mod tail;
#[cfg(test)]
mod tests;
mod transfers;
mod writer;

pub use address_map::AddressMap;
pub use blame::{child_failed, default_stream, has_sanitizer, is_installed, runs_tool};
pub use blanking::Blanker;
pub use clock::{RunClock, RunTime};
pub use error::TraceError;
pub use event::*;
pub use exercise::Exercise;
pub use files::{StoredFile, create_private_folders, sync_trace};
pub use folder::{Summary, is_trace, is_trace_open, move_index, remove_trace, trace_size};
pub use history::{HandledSignal, History, Output, ThreadLife};
pub use index::StreamInfo;
pub use io_call::{IoCall, IoDirection, IoPosition, ObjectId};
pub use modules::LoadedModule;
pub use notes::{BREAKPOINTS_NOTE, MARKS_NOTE, Note, QUERIES_NOTE, has_finding, has_marks, note_finding};
pub use open::Trace;
pub use pack::{PackContents, check_packable, copy_trace, opaque_notes, write_pack};
pub use pages::{MemoryReader, PageId, PageTable};
pub use pool::FilePool;
pub use program_start::ProgramStart;
pub use reader::{EventCursor, EventReader};
pub use records::{FileRole, Invocation};
pub use secrets::{BLANK, Secret, find_secrets};
pub use senders::{Sender, sender_of};
pub use snapshot::{OpenCall, Snapshot, SnapshotMoment, SnapshotWriter, StoredSnapshot, ThreadSnapshot};
pub use sources::carry_sources;
pub use tail::{TrimmedStart, TrimmedTrace};
pub use transfers::{Input, is_write};
pub use writer::{Shortening, TraceWriter};
