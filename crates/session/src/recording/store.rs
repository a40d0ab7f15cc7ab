//! The folder where traces go when no other place is named.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use raconteur_core::config::own_folders;
use raconteur_core::trace::{
    FilePool, Summary, TraceError, create_private_folders, is_trace, remove_trace, trace_size,
};

use super::error::{RecordingError, Result};

const POOL: &str = ".pool";
/// A link to the trace that was recorded last, wherever it is.
const LATEST: &str = ".latest";

/// The default place for traces.
#[derive(Clone, Debug)]
pub struct Store {
    pub folder: PathBuf,
}

/// A trace in the store.
#[derive(Debug)]
pub struct StoredTrace {
    pub path: PathBuf,
    pub summary: Result<Summary, TraceError>,
}

impl StoredTrace {
    /// What commands take in place of its path.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Files that it shares with other traces count in full.
    pub fn size(&self) -> u64 {
        trace_size(&self.path)
    }
}

impl Store {
    /// `$RACONTEUR_TRACES`, or a folder in the user's data folder. It need not exist yet.
    pub fn locate() -> Result<Store> {
        let chosen = std::env::var_os("RACONTEUR_TRACES").filter(|folder| !folder.is_empty());
        let folder = match chosen {
            Some(folder) => std::path::absolute(folder).ok(),
            None => own_folders().map(|own| own.data_dir().join("traces")),
        };
        folder.map(|folder| Store { folder }).ok_or(RecordingError::NoStore)
    }

    /// The trace at `name`, or else the one of that name in the store.
    pub fn find_trace(name: &Path) -> Result<PathBuf> {
        let is_bare = name.file_name() == Some(name.as_os_str());
        let stored = Store::locate().ok().filter(|_| is_bare).map(|store| store.folder.join(name));
        let mut places = [name.to_owned()].into_iter().chain(stored);
        if let Some(path) = places.find(|path| raconteur_engine::can_open(path)) {
            return Ok(path);
        }
        // An unreadable folder would otherwise pass for one that is no trace.
        Err(match name.read_dir().map_err(|error| (error.kind(), error)) {
            Err((ErrorKind::PermissionDenied, error)) => TraceError::io("read", name)(error).into(),
            Err((ErrorKind::NotFound, _)) => {
                let why = "no such trace; `raconteur traces` lists those you have".into();
                RecordingError::NotFound { name: name.into(), why }
            }
            _ => TraceError::NotATrace(name.into()).into(),
        })
    }

    /// The traces in the store, newest first and unreadable ones last.
    pub fn traces(&self) -> Vec<StoredTrace> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut traces: Vec<_> = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()) && is_trace(&entry.path()))
            .map(|entry| StoredTrace { summary: Summary::read(&entry.path()), path: entry.path() })
            .collect();
        traces.sort_by_key(|trace| {
            std::cmp::Reverse(trace.summary.as_ref().ok().map(|s| s.invocation.started))
        });
        traces
    }

    /// The trace that was recorded last, in the store or not.
    pub fn latest(&self) -> Result<PathBuf> {
        let linked = fs::read_link(self.folder.join(LATEST)).ok().filter(|path| is_trace(path));
        linked
            .or_else(|| self.traces().into_iter().next().map(|trace| trace.path))
            .ok_or_else(|| RecordingError::NoTraces(self.folder.clone()))
    }

    /// Removes a trace, damaged or not, and nothing that is no trace.
    pub fn remove(path: &Path) -> Result<()> {
        if !is_trace(path) {
            return Err(TraceError::NotATrace(path.into()).into());
        }
        if Summary::read(path).is_ok_and(|summary| summary.ending.is_none()) {
            return Err(RecordingError::InUse(path.into()));
        }
        Ok(remove_trace(path)?)
    }

    /// Frees what only removed traces used.
    pub fn tidy(&self) {
        self.pool().sweep();
        if !self.folder.join(LATEST).exists() {
            let _ = fs::remove_file(self.folder.join(LATEST));
        }
    }

    pub(super) fn pool(&self) -> FilePool {
        FilePool(self.folder.join(POOL))
    }

    /// A convenience, so a store that cannot be written is no error here.
    pub(super) fn set_latest(&self, trace: &Path) {
        let link = self.folder.join(LATEST);
        let _ = create_private_folders(&self.folder);
        let _ = fs::remove_file(&link);
        let _ = symlink(trace, link);
    }

    /// Makes an empty folder such as `gzip-3`. Recorders that run at once get different ones.
    pub(super) fn claim(&self, program: &str) -> Result<PathBuf> {
        let unwritable = RecordingError::moved_by("RACONTEUR_TRACES");
        create_private_folders(&self.folder).map_err(&unwritable)?;
        let plain =
            |letter: char| if letter.is_alphanumeric() || "-_.+".contains(letter) { letter } else { '_' };
        let stem: String = program.trim_start_matches(['.', '-']).chars().map(plain).take(48).collect();
        let numbers = fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(|entry| {
            entry.file_name().to_str()?.strip_prefix(&stem)?.strip_prefix('-')?.parse::<u32>().ok()
        });
        let mut number = numbers.max().map_or(0, |highest| u64::from(highest) + 1);
        loop {
            let path = self.folder.join(format!("{stem}-{number}"));
            match DirBuilder::new().mode(0o700).create(&path) {
                Ok(()) => return Ok(path),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                Err(error) => return Err(unwritable(TraceError::io("create", &self.folder)(error))),
            }
        }
    }
}
