use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How bad a finding is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Severity {
    /// The grade.
    pub level: SeverityLevel,
    /// One sentence, from the evidence.
    pub why: String,
}

impl Severity {
    pub fn new(level: SeverityLevel, why: impl Into<String>) -> Severity {
        Severity { level, why: why.into() }
    }
}

/// The grades of [`Severity`], mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SeverityLevel {
    /// Nothing is wrong.
    None,
    /// The program stops, and its memory is intact.
    Low,
    /// Memory may be disclosed.
    Medium,
    /// Memory is corrupted.
    High,
    /// Control flow, or the target of a write, can be steered.
    Critical,
}

impl fmt::Display for SeverityLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            SeverityLevel::None => "none",
            SeverityLevel::Low => "low",
            SeverityLevel::Medium => "medium",
            SeverityLevel::High => "high",
            SeverityLevel::Critical => "critical",
        })
    }
}
