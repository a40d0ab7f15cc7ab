//! JSON has no way to write a name that is not UTF-8, and one such must not spoil a whole document.

use std::path::Path;

use serde::Serializer;

/// For `serialize_with`.
pub fn lossy_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}
