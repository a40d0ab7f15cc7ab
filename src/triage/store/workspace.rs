//! A process's folder for work in progress. Its lock tells the others that the process is alive.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use raconteur_core::trace::create_private_folders;
use tempfile::TempDir;

use super::FindingsDb;
use crate::triage::error::{Result, TriageError};
use crate::triage::inputs::name_of;

const WORK: &str = "work";
const LOCK: &str = "lock";

/// It lies beside the kept traces, so that keeping one is a rename.
pub struct Workspace {
    folder: TempDir,
    _lock: File,
}

impl Workspace {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn name(&self) -> String {
        name_of(self.path()).into_owned()
    }
}

impl FindingsDb {
    /// Also clears away those of processes that were killed.
    pub fn new_workspace(&self) -> Result<Workspace> {
        let work = self.folder().join(WORK);
        create_private_folders(&work).map_err(TriageError::trace)?;
        let failed = TriageError::io("work in", &work);
        // Under the store's lock, no folder can be seen between its making and its locking.
        let (workspace, abandoned) = self.write(|_| {
            let others = fs::read_dir(&work).map_err(&failed)?.flatten().map(|entry| entry.path());
            let abandoned: Vec<_> = others.filter(|other| !is_locked(other)).collect();
            let folder = tempfile::Builder::new().prefix("run-").tempdir_in(&work).map_err(&failed)?;
            let lock = File::create(folder.path().join(LOCK)).map_err(&failed)?;
            lock.lock().map_err(&failed)?;
            Ok((Workspace { folder, _lock: lock }, abandoned))
        })?;
        abandoned.iter().for_each(|folder| drop(fs::remove_dir_all(folder)));
        Ok(workspace)
    }

    pub(super) fn is_alive(&self, owner: &str) -> bool {
        is_locked(&self.folder().join(WORK).join(owner))
    }
}

fn is_locked(folder: &Path) -> bool {
    File::open(folder.join(LOCK))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
