//! Paths as debug info gives them: bytes, which may name files that are not on this machine.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::bytes::Reader;

pub fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

/// Joins the parts of a path in DWARF, of which each may be absolute.
pub fn join(parts: impl IntoIterator<Item = Option<Reader>>) -> PathBuf {
    let parts = parts.into_iter().flatten().map(|part| as_path(&part).to_owned());
    normalize(&parts.collect::<PathBuf>())
}

/// The source file that has this number in a unit's line table.
pub fn file_in(unit: gimli::UnitRef<'_, Reader>, number: u64) -> Option<PathBuf> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(number)?;
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts = [folder, Some(file.path_name())].map(|part| unit.attr_string(part?).ok());
    Some(join([unit.comp_dir.clone()].into_iter().chain(parts)))
}

/// Removes `.` and `..` without asking the file system.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

/// Where `root` has the file that was at `path`.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    let absolute = normalize(&Path::new("/").join(path));
    root.join(absolute.strip_prefix("/").unwrap_or(&absolute))
}
