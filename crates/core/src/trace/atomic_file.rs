//! A new file that gets its name only when it is whole and on the disk.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};

use super::files::{parent_of, sync};
use crate::scratch::ScratchDir;

const DRAFT_NAME: &str = "draft";

pub struct AtomicFile {
    pub file: File,
    destination: PathBuf,
    /// Holds the file, where the file system cannot make one without a name.
    folder: Option<ScratchDir>,
}

impl AtomicFile {
    /// A file with no name (open(2), `O_TMPFILE`) leaves nothing behind, even after SIGKILL.
    pub fn new(destination: &Path) -> io::Result<AtomicFile> {
        let mut private = File::options();
        private.write(true).mode(0o600);
        let (file, folder) = match private.clone().custom_flags(libc::O_TMPFILE).open(parent_of(destination))
        {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                let folder = ScratchDir::new_in(parent_of(destination))?;
                (private.create_new(true).open(folder.path().join(DRAFT_NAME))?, Some(folder))
            }
            nameless => (nameless?, None),
        };
        Ok(AtomicFile { file, destination: destination.into(), folder })
    }

    /// Fails if the name is taken.
    pub fn publish(self) -> io::Result<()> {
        self.file.sync_all()?;
        match &self.folder {
            // Such a file system may have no hard links either.
            Some(_) if self.destination.symlink_metadata().is_ok() => {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            Some(folder) => fs::rename(folder.path().join(DRAFT_NAME), &self.destination)?,
            None => {
                let (open, follow) =
                    (format!("/proc/self/fd/{}", self.file.as_raw_fd()), AtFlags::AT_SYMLINK_FOLLOW);
                nix::unistd::linkat(AT_FDCWD, open.as_str(), AT_FDCWD, &self.destination, follow)?;
            }
        }
        sync(parent_of(&self.destination))
    }
}
