//! The recording on disk. It knows nothing of ptrace, source lines or bug classes.
//!
//! A trace is a folder with one append-only journal and the files that the run needs.
//! docs/trace-format.md describes the bytes.

mod address_map;
mod blame;
mod blanking;
mod draft;
mod error;
mod event;
mod exercise;
mod files;
mod history;
mod index;
mod journal;
mod modules;
mod notes;
mod open;
mod pack;
mod reader;
mod records;
mod secrets;
#[cfg(test)]
mod tests;
mod writer;

pub use address_map::*;
pub use blame::{SANITIZER_MARK, crashed, is_installed};
pub use blanking::{BLANK, Blanker};
pub use error::TraceError;
pub use event::*;
pub use exercise::Exercise;
pub use files::{FilePool, StoredFile, create_private_folders, sync_trace};
pub use history::*;
pub use index::StreamInfo;
pub use modules::LoadedModule;
pub use notes::{MARKS_NOTE, Note};
pub use open::{Summary, Trace};
pub use pack::PackContents;
pub use reader::{EventCursor, EventReader};
pub use records::{FileRole, Invocation};
pub use secrets::Secret;
pub use writer::TraceWriter;
