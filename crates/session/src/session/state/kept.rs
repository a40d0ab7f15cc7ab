//! The file that holds a trace's breakpoints. It is among the trace's notes, so `pack` carries it.

use raconteur_core::Result;
use raconteur_core::trace::{BREAKPOINTS_NOTE, Note, Trace};
use serde::{Deserialize, Serialize};

use super::breakpoint_spec::BreakpointSpec;

const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kept {
    version: u32,
    pub breakpoints: Vec<BreakpointSpec>,
    pub skips: Vec<String>,
    pub watch_expressions: Vec<String>,
}

pub struct KeptFile(Note);

impl KeptFile {
    pub fn of(trace: &Trace) -> KeptFile {
        KeptFile(trace.note(BREAKPOINTS_NOTE))
    }

    pub fn read(&self) -> Result<Kept> {
        let unusable =
            |why: String| invalid!("cannot use {}: {why}; mend or remove it", self.0.path().display());
        let Some(bytes) = self.0.read().map_err(|error| unusable(error.to_string()))? else {
            return Ok(Kept::default());
        };
        let kept: Kept = serde_json::from_slice(&bytes).map_err(|error| unusable(error.to_string()))?;
        if kept.version > VERSION { Err(unusable("a newer raconteur wrote it".into())) } else { Ok(kept) }
    }

    /// Other sessions wait with their changes meanwhile.
    pub fn change(&self, change: impl FnOnce(&mut Kept)) -> Result<()> {
        let _lock = self.0.lock();
        let mut kept = Kept { version: VERSION, ..self.read()? };
        change(&mut kept);
        let saved =
            serde_json::to_vec_pretty(&kept).map_err(Into::into).and_then(|bytes| self.0.write(&bytes));
        saved.map_err(|error| invalid!("neither the trace nor your data folder can be written ({error})"))
    }
}
