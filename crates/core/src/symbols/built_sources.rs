//! Tells whether a source file is still the one that a module was built from.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Reproducible builds date their files 1970 or 1980, which says nothing of when they were made.
const EARLIEST_BUILD: Duration = Duration::from_secs(20 * 365 * 86400);

/// A source file, as a module's line table describes it.
#[derive(Clone, Debug)]
pub struct BuiltSource {
    /// Byte for byte, whereas a frame's path is text.
    pub path: PathBuf,
    pub is_user: bool,
    /// The MD5 that each unit gives (DWARF 5, 6.2.4.1). clang writes them, and gcc does not.
    pub(super) checksums: Vec<[u8; 16]>,
}

impl BuiltSource {
    /// Whether `contents` is what was compiled, if the debug info can tell.
    pub fn matches(&self, contents: &[u8]) -> Option<bool> {
        let checksum = (!self.checksums.is_empty()).then(|| md5::compute(contents).0)?;
        Some(self.checksums == [checksum])
    }
}

/// Whether a file that was last written at `modified` cannot be what was compiled at `built`.
pub fn is_newer_than_build(modified: SystemTime, built: SystemTime) -> bool {
    built > UNIX_EPOCH + EARLIEST_BUILD && modified > built
}
