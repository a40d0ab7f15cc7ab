//! How a trace that is handed out as an exercise asks to be opened.

use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::error::{Result, TraceError};
use super::files;

pub(super) const NOTE_NAME: &str = "exercise.json";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exercise {
    /// The UI keeps back the report until it is asked for.
    pub blind: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    #[serde(flatten)]
    contents: T,
}

impl Exercise {
    pub(super) fn to_note(self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Stored { version: VERSION, contents: self })
    }

    /// From the folder of `notes` of `trace`.
    pub(super) fn read(notes: &Path, trace: &Path) -> Result<Exercise> {
        let (path, mut bytes) = (notes.join(NOTE_NAME), Vec::new());
        match files::open_plain_file(&path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Exercise::default()),
            read => read.map_err(TraceError::io("read", &path))?,
        };
        let damaged = |error| TraceError::damaged(trace, format!("its {NOTE_NAME} is not valid ({error})"));
        let Stored { version, contents } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if version > VERSION {
            let what = format!("{NOTE_NAME} of version {version}");
            return Err(TraceError::Newer { path: trace.into(), what });
        }
        serde_json::from_value(contents).map_err(damaged)
    }
}
