//! The folder's functions as methods, for the callers that name them so.

use std::path::{Path, PathBuf};

use super::error::Result;
use super::{Blanker, Event, PackContents, Secret, StreamId, StreamInfo, Trace};
use crate::model::Progress;

#[rustfmt::skip]
impl Trace {
    pub fn is_at(path: &Path) -> bool { super::is_trace(path) }
    pub fn remove(path: &Path) -> Result<()> { super::remove_trace(path) }
    pub fn size_at(path: &Path) -> u64 { super::trace_size(path) }
    pub fn move_index(from: &Path, to: &Path) -> Result<()> { super::move_index(from, to) }
    pub fn is_open_somewhere(path: &Path) -> bool { super::is_trace_open(path) }
    pub fn has_marks(path: &Path) -> bool { super::has_marks(path) }
    pub fn has_finding(path: &Path) -> bool { super::has_finding(path) }
    pub fn note_finding(path: &Path, bug: &str) { super::note_finding(path, bug) }
    pub fn default_stream(&self) -> StreamId { super::default_stream(self) }
    pub fn runs_tool(&self, stream: &StreamInfo) -> bool { super::runs_tool(self, stream) }
    pub fn has_sanitizer(&self) -> bool { super::has_sanitizer(self) }
    pub fn hides_failure(&self) -> bool { super::child_failed(self) }
    pub fn check_packable(&self, output: &Path) -> Result<()> { super::check_packable(self, output) }
    pub fn pack(&self, output: &Path, contents: &PackContents<'_>) -> Result<()> { super::write_pack(self, output, contents) }
    pub fn opaque_notes(&self) -> Result<Vec<PathBuf>> { super::opaque_notes(self) }
    pub fn copy(&self, output: &Path) -> Result<()> { super::copy_trace(self, output) }
    pub fn secrets(&self, named: &[String]) -> Result<Vec<Secret>> { super::find_secrets(self, named) }
    pub fn blanked(&self, blanker: &Blanker, amend: &dyn Fn(&mut Event), progress: &Progress) -> Result<Trace> { blanker.copy_of(self, amend, progress) }
}
