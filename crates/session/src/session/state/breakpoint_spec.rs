//! A breakpoint as it was asked for. It can be kept with the trace, and found again in any process.

use raconteur_core::model::{ThreadId, Tick};
use serde::{Deserialize, Serialize};

use crate::backend::Access;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BreakpointSpec {
    pub what: String,
    pub condition: Option<String>,
    pub temporary: bool,
    #[serde(flatten)]
    pub kind: BreakpointKind,
}

/// A `program` is one of the trace's, from 0, as `processes` lists them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum BreakpointKind {
    /// An address means something only in the `program` that it was given in.
    Code {
        location: String,
        program: Option<u32>,
    },
    /// What the expression named, seen from there.
    Memory {
        access: Access,
        program: u32,
        tick: Tick,
        thread: ThreadId,
        frame: usize,
    },
    Event,
}

impl BreakpointSpec {
    pub fn new(what: &str, condition: Option<&str>, kind: BreakpointKind) -> BreakpointSpec {
        BreakpointSpec {
            what: what.to_owned(),
            condition: condition.map(str::to_owned),
            temporary: false,
            kind,
        }
    }
}
