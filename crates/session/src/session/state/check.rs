//! The outcome of checking a claim.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::Serialize;

/// Whether a claim is true of the recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Truth {
    /// The expression has that value.
    Holds,
    /// It has another, or the program is at another site.
    False,
    /// The value cannot be had: there is no such tick or name, or it is optimised out.
    Unknown,
}

/// What a replay showed of one claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Check {
    /// Whether it holds.
    pub outcome: Truth,
    /// The value that the expression has.
    pub actual: Option<String>,
    /// Why it does not hold.
    pub why: Option<String>,
}

impl Display for Truth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Truth::Holds => "holds",
            Truth::False => "FALSE",
            Truth::Unknown => "unknown",
        })
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.outcome)?;
        self.why.iter().try_for_each(|why| write!(f, ": {why}"))
    }
}
