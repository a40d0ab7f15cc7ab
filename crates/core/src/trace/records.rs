//! What the journal holds besides events. These types are the stored format: postcard encodes
//! fields by position. A reader ignores bytes after a record, so a later version may append some.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::{Ending, RecordedCpu};
use crate::model::Tick;

/// What was recorded, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    #[serde(with = "path_bytes")]
    pub program: PathBuf,
    /// The arguments, the program's name first.
    pub argv: Vec<Vec<u8>>,
    #[serde(with = "path_bytes")]
    pub cwd: PathBuf,
    pub cpu: RecordedCpu,
    /// The seed of the random scheduler, if it was used.
    pub chaos: Option<u64>,
    /// When recording began, in nanoseconds since 1970.
    pub started: u64,
    /// The version of raconteur that recorded.
    pub recorder: String,
}

impl Invocation {
    /// Describes a recording that begins now, in the current folder.
    pub fn new(program: PathBuf, argv: &[std::ffi::OsString], cpu: RecordedCpu) -> Invocation {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Invocation {
            program,
            argv: argv.iter().map(|argument| argument.as_bytes().to_vec()).collect(),
            cwd: std::env::current_dir().unwrap_or_default(),
            cpu,
            chaos: None,
            started: since_epoch.as_nanos() as u64,
            recorder: env!("CARGO_PKG_VERSION").into(),
        }
    }

    /// How long ago recording began.
    pub fn age(&self) -> Duration {
        (UNIX_EPOCH + Duration::from_nanos(self.started)).elapsed().unwrap_or_default()
    }
}

/// Why a trace carries a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileRole {
    /// An ELF file that the program mapped.
    Mapped,
    Source,
    /// Debug info kept apart from its ELF file.
    DebugInfo,
}

/// A file that the trace carries. Its chunk has its `FileId` in the place of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileRecord {
    pub role: FileRole,
    #[serde(with = "path_bytes")]
    pub original: PathBuf,
    pub size: u64,
    pub blake3: [u8; 32],
}

/// Repeats a stream's `End` event, so that listing processes unpacks no events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamEnd {
    pub tick: Tick,
    pub time: u64,
    pub ending: Ending,
}

/// The source files that were left out, since they are not what was compiled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangedSources {
    pub paths: Vec<Vec<u8>>,
}

/// The trace has lost its beginning.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cut {
    /// It has every process from this time on, which is on the clock of `Event::time`.
    pub time: u64,
}

/// The last record of a finished trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finish {
    /// How the launched process ended, after any execs.
    pub ending: Ending,
    pub notices: Vec<String>,
}

/// serde refuses a path that is not UTF-8; Linux does not.
mod path_bytes {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        serde_bytes::deserialize(deserializer).map(|bytes| OsString::from_vec(bytes).into())
    }
}
