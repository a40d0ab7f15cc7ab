//! The files that a trace carries. Each is named by its hash, so no name comes from outside.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use super::error::{Result, TraceError};
use super::pool::FilePool;
use super::records::{FileRecord, FileRole};
use crate::scratch::ScratchDir;

pub const FILES_FOLDER: &str = "files";
/// Holds what is added after recording, such as marks. A reader ignores what it does not know.
pub const NOTES_FOLDER: &str = "notes";

/// A file that a trace carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredFile {
    /// Where it lay when it was recorded. This is a name only: nothing is read from there.
    pub original: PathBuf,
    /// Where the trace's copy lies.
    pub local: PathBuf,
    pub role: FileRole,
    pub(super) contents: Digest,
}

/// What identifies a file's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    pub size: u64,
    pub hash: blake3::Hash,
}

impl Digest {
    /// Reads by position, since the file's offset may be shared with the recorded program.
    fn of(file: &File, copy: &mut dyn Write) -> io::Result<Digest> {
        let mut hasher = blake3::Hasher::new();
        let mut buffer = vec![0; 1 << 17];
        loop {
            match file.read_at(&mut buffer, hasher.count()) {
                Ok(0) => return Ok(Digest { size: hasher.count(), hash: hasher.finalize() }),
                Ok(len) => {
                    hasher.update(&buffer[..len]);
                    copy.write_all(&buffer[..len])?;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub fn path_in(&self, folder: &Path) -> PathBuf {
        folder.join(self.hash.to_hex().as_str())
    }

    pub fn are_in(&self, path: &Path) -> bool {
        open_plain_file(path)
            .and_then(|file| Digest::of(&file, &mut io::sink()))
            .is_ok_and(|found| found == *self)
    }
}

impl StoredFile {
    pub(super) fn new(record: FileRecord, trace: &Path) -> StoredFile {
        let contents = Digest { size: record.size, hash: record.blake3.into() };
        let local = contents.path_in(&trace.join(FILES_FOLDER));
        StoredFile { original: record.original, local, role: record.role, contents }
    }

    pub fn size(&self) -> u64 {
        self.contents.size
    }

    /// Links the copy into `root` at its original path, if that place is free.
    pub(super) fn link_under(&self, root: &Path) -> io::Result<()> {
        let mut inside = PathBuf::new();
        for component in self.original.components() {
            match component {
                Component::Normal(name) => inside.push(name),
                Component::ParentDir => drop(inside.pop()),
                _ => {}
            }
        }
        // The only links under `root` lead to plain files, so no folder can be made through one.
        let link = root.join(inside);
        fs::create_dir_all(link.parent().unwrap_or(root))?;
        symlink(&self.local, link)
    }
}

/// Puts a file's contents into a trace.
pub fn carry(file: &File, trace: &Path, pool: Option<&FilePool>) -> Result<Digest> {
    let folder = trace.join(FILES_FOLDER);
    let original = pool.and_then(|pool| pool.look_at(file));
    if let Some(contents) = original.as_ref().and_then(|original| original.link_known_copy(&folder)) {
        return Ok(contents);
    }
    let failed = TraceError::io("copy a file into", &folder);
    let mut copy = tempfile::NamedTempFile::new_in(&folder).map_err(&failed)?;
    let contents = Digest::of(file, copy.as_file_mut()).map_err(&failed)?;
    let path = contents.path_in(&folder);
    if !(path.exists() || pool.is_some_and(|pool| pool.link(contents, &folder))) {
        let copy = copy.persist(path).map_err(|error| failed(error.error))?;
        pool.inspect(|pool| pool.offer(&copy, contents, &folder));
    }
    original.inspect(|original| original.note(contents));
    Ok(contents)
}

/// Makes a folder and any missing ones above it, for this user alone.
pub fn create_private_folders(path: &Path) -> Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(path).map_err(TraceError::io("create", path))
}

pub fn create_new_private_folder(path: &Path) -> Result<()> {
    DirBuilder::new().mode(0o700).create(path).map_err(TraceError::io("create", path))
}

pub fn create_private_file(path: &Path) -> Result<File> {
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.map_err(TraceError::io("create", path))
}

/// Copies a file of one trace to another.
pub fn copy_file(from: &Path, to: &Path) -> Result<()> {
    let mut file = open_plain_file(from).map_err(TraceError::io("read", from))?;
    io::copy(&mut file, &mut create_private_file(to)?).map(drop).map_err(TraceError::io("write", to))
}

/// Opens a file of a trace, which may not be a link to elsewhere, a device or a pipe.
pub fn open_plain_file(path: &Path) -> io::Result<File> {
    if !fs::symlink_metadata(path)?.is_file() {
        return Err(io::Error::other("not a plain file"));
    }
    File::open(path)
}

pub fn private_temporary_folder() -> Result<ScratchDir> {
    ScratchDir::new().map_err(TraceError::io("make a folder in", &std::env::temp_dir()))
}

/// The folder that holds `path`, which may be a bare name.
pub fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

/// Puts a file's contents, or a folder's list of names, on the disk.
pub fn sync(path: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(path).and_then(|file| file.sync_all()) {
        // A folder may be writable but not readable, and some file systems cannot sync one.
        Err(error)
            if path.is_dir() && matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) =>
        {
            Ok(())
        }
        synced => synced,
    }
}

/// Puts all of a trace's folder on the disk, and its name too.
pub fn sync_trace(folder: &Path) -> Result<()> {
    let parts = [folder.join(FILES_FOLDER), folder.join(NOTES_FOLDER), folder.into()];
    let inside = parts.iter().flat_map(fs::read_dir).flatten().flatten();
    let inside = inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file() || kind.is_dir()));
    (inside.map(|entry| entry.path()).chain([folder, parent_of(folder)].map(PathBuf::from)))
        .try_for_each(|path| sync(&path).map_err(TraceError::io("write", &path)))
}
