//! The places where the fix most likely lies.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Basis, RootCause, Site, StackFrame, Tick};
use crate::keys::plain_function;

/// A function that may need the fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Suspect {
    /// Its line.
    pub site: Site,
    /// The function, if it has a name.
    pub function: Option<String>,
    /// The site's source file, as it was when the program was built.
    pub path: Option<String>,
    /// The site's line in that file.
    pub line: Option<u32>,
    /// The moment at which that line ran.
    pub tick: Tick,
    /// How far to trust that the fix lies here.
    pub basis: Basis,
    /// One sentence.
    pub why: String,
    /// The lines through which it led to the failure, in time order. The last is where the failure showed.
    /// It is empty if no such way is known, or if the failure showed at this very line.
    #[serde(default)]
    pub chain: Vec<ChainLink>,
}

/// A line on the way from a suspect to the failure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ChainLink {
    /// The line.
    pub site: Site,
    /// The function that holds it.
    pub function: Option<String>,
    /// The site's source file.
    pub path: Option<String>,
    /// The site's line in that file.
    pub line: Option<u32>,
    /// The moment.
    pub tick: Tick,
    /// A few words on its part, such as `branches on it`.
    pub what: String,
}

impl Suspect {
    /// A suspect with no chain.
    pub fn new(frame: &StackFrame, tick: Tick, basis: Basis, why: String) -> Suspect {
        let StackFrame { site, function, path, line, .. } = frame.clone();
        Suspect { site, function, path, line, tick, basis, why, chain: Vec::new() }
    }

    /// `table.c:34 in add_alias`.
    pub fn place(&self) -> String {
        match &self.function {
            Some(function) => format!("{} in {}", self.site, plain_function(function)),
            None => self.site.to_string(),
        }
    }

    /// The same place as a report's `root_cause`.
    pub fn as_root_cause(&self) -> RootCause {
        RootCause::new(self.site.clone(), self.tick, self.basis, self.why.clone())
    }
}

/// The place, how sure it is and why: `table.c:34 in add_alias (suspected). It kept ...`.
impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}). {}", self.place(), self.basis.in_words(), self.why)
    }
}

impl ChainLink {
    pub fn new(frame: &StackFrame, tick: Tick, what: String) -> ChainLink {
        let StackFrame { site, function, path, line, .. } = frame.clone();
        ChainLink { site, function, path, line, tick, what }
    }
}
