//! Temporary folders that do not outlive raconteur, however it ends.
//!
//! A folder goes when it is dropped, or through [`remove_all`] when a signal ends the process. After
//! SIGKILL the next run [`sweep`]s it. The owner holds a lock on the folder, which the kernel lifts
//! at its death, so a sweep never takes one that is in use.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Longer than `raconteur-`, so that a sweep spares the folders of a running 0.1.0, which have no lock.
const PREFIX: &str = "raconteur-tmp-";
/// With the mode, they tell such a folder from one that a person named.
const RANDOM_LETTERS: usize = 16;
const PRIVATE: u32 = 0o700;
/// Another thread may still be adding files to a folder that is being removed.
const REMOVAL_TRIES: usize = 8;

static LIVE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A private temporary folder.
#[derive(Debug)]
pub struct ScratchDir {
    path: PathBuf,
    _lock: File,
}

impl ScratchDir {
    /// In `$TMPDIR`.
    pub fn new() -> io::Result<ScratchDir> {
        ScratchDir::new_in(&std::env::temp_dir())
    }

    pub fn new_in(parent: &Path) -> io::Result<ScratchDir> {
        sweep(parent);
        let mut live = live();
        loop {
            let mut builder = tempfile::Builder::new();
            let path = builder
                .prefix(PREFIX)
                .rand_bytes(RANDOM_LETTERS)
                .permissions(Permissions::from_mode(PRIVATE))
                .tempdir_in(parent)?
                .keep();
            let lock = match open_folder(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened.inspect_err(|_| remove(&path))?,
            };
            // Where there are no locks, no sweep gets one either.
            let _ = lock.lock();
            // A sweep may have come between the making and the locking.
            if path.exists() {
                live.push(path.clone());
                return Ok(ScratchDir { path, _lock: lock });
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        let mut live = live();
        remove(&self.path);
        live.retain(|path| *path != self.path);
    }
}

/// Removes the folders in `parent` that this user's dead processes left.
pub fn sweep(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let is_ours =
        |about: Metadata| about.uid() == nix::unistd::geteuid().as_raw() && about.mode() & 0o777 == PRIVATE;
    for entry in entries.filter(|entry| is_scratch_name(entry.file_name().as_encoded_bytes())) {
        if let Ok(folder) = open_folder(&entry.path())
            && folder.metadata().is_ok_and(is_ours)
            && folder.try_lock().is_ok()
        {
            remove(&entry.path());
        }
    }
}

fn is_scratch_name(name: &[u8]) -> bool {
    let random = name.strip_prefix(PREFIX.as_bytes());
    random
        .is_some_and(|random| random.len() == RANDOM_LETTERS && random.iter().all(u8::is_ascii_alphanumeric))
}

/// For a process that is about to end. While the result lives, any thread that makes or drops a
/// folder waits, and so does not report the loss of its own as an error.
pub fn remove_all() -> impl Sized {
    let live = live();
    live.iter().for_each(|path| remove(path));
    live
}

fn live() -> MutexGuard<'static, Vec<PathBuf>> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn open_folder(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)
}

fn remove(path: &Path) {
    let _ = (0..REMOVAL_TRIES).find(|_| fs::remove_dir_all(path).is_ok() || !path.exists());
}
