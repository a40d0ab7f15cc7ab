//! A folder of files that traces share through hard links. Removing it harms no trace.
//!
//! Hashing a compiler's libraries takes longer than compiling a small file. So for each file that it has a copy of, the
//! pool has a *note*: a symbolic link to the copy, whose name is a hash of the file's inode, size and times. A file that
//! has not changed since is linked with no need to read it, as git does with its index.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::files::{Digest, create_private_folders};

/// Two writes that are closer than this may get the same time: FAT counts in two seconds.
const CLOCK_STEP: Duration = Duration::from_secs(3);
/// The start of a program, which has its build id. An image's file system may give every file the same times.
const HEAD_LEN: usize = 4096;

#[derive(Clone, Debug)]
pub struct FilePool(pub PathBuf);

/// A file that can have a note, since any change to it from now on will show.
pub struct Original<'a> {
    pool: &'a FilePool,
    file: &'a File,
    note: PathBuf,
}

impl FilePool {
    /// Removes the files that no trace links to, and then the notes of those.
    pub fn sweep(&self) {
        let remove = |is_unused: fn(&Path, Metadata) -> bool| {
            for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
                if entry.metadata().is_ok_and(|metadata| is_unused(&entry.path(), metadata)) {
                    let _ = fs::remove_file(entry.path());
                }
            }
        };
        remove(|_, metadata| metadata.is_file() && metadata.nlink() == 1);
        remove(|path, _| !path.exists());
        let _ = fs::remove_dir(&self.0);
    }

    pub(super) fn look_at<'a>(&'a self, file: &'a File) -> Option<Original<'a>> {
        let metadata = file.metadata().ok()?;
        let changed = UNIX_EPOCH + Duration::from_secs(metadata.ctime().try_into().ok()?);
        let mut head = [0; HEAD_LEN];
        file.read_at(&mut head, 0).ok().filter(|_| changed.elapsed().is_ok_and(|age| age > CLOCK_STEP))?;
        let identity = (metadata.dev(), metadata.ino(), metadata.len());
        let times = (metadata.ctime(), metadata.ctime_nsec(), metadata.mtime(), metadata.mtime_nsec());
        let version = blake3::Hasher::new()
            .update(format!("{identity:?}{times:?}").as_bytes())
            .update(&head)
            .finalize();
        Some(Original { pool: self, file, note: self.0.join(format!("of-{version}")) })
    }

    /// Links its copy of `contents` into `folder`, if it has one.
    pub(super) fn link(&self, contents: Digest, folder: &Path) -> bool {
        let pooled = contents.path_in(&self.0);
        // Damage done through one trace's link must not spread to new traces.
        if !contents.are_in(&pooled) {
            let _ = fs::remove_file(pooled);
            return false;
        }
        fs::hard_link(pooled, contents.path_in(folder)).is_ok()
    }

    /// Takes the `copy` that has just been made in `folder`. It is dated back, so that any write to it will show.
    pub(super) fn offer(&self, copy: &File, contents: Digest, folder: &Path) {
        if create_private_folders(&self.0).is_ok()
            && copy.set_modified(SystemTime::now() - CLOCK_STEP).is_ok()
        {
            let _ = fs::hard_link(contents.path_in(folder), contents.path_in(&self.0));
        }
    }
}

impl Original<'_> {
    /// Links the copy that its note names into `folder`, unless that has been written since the note.
    pub fn link_known_copy(&self, folder: &Path) -> Option<Digest> {
        let hash = blake3::Hash::from_hex(fs::read_link(&self.note).ok()?.to_str()?).ok()?;
        let contents = Digest { size: self.file.metadata().ok()?.len(), hash };
        let (pooled, path) = (contents.path_in(&self.pool.0), contents.path_in(folder));
        let (copy, note) = (pooled.symlink_metadata().ok()?, self.note.symlink_metadata().ok()?);
        let is_whole =
            copy.is_file() && copy.len() == contents.size && copy.modified().ok()? < note.modified().ok()?;
        (is_whole && (path.exists() || fs::hard_link(pooled, path).is_ok())).then_some(contents)
    }

    /// Notes what it has just been read to hold, unless it changed meanwhile.
    pub fn note(&self, contents: Digest) {
        let _ = fs::remove_file(&self.note);
        if self.pool.look_at(self.file).is_some_and(|now| now.note == self.note) {
            let _ = symlink(contents.hash.to_hex().as_str(), &self.note);
        }
    }
}
