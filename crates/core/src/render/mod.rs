//! The report as text, as Markdown and as SARIF.

pub mod markdown;
pub mod sarif;

use std::fmt;

use crate::model::AnalysisReport;

impl AnalysisReport {
    /// The numbered narration, and then the whole report on one line that begins `JSON: `.
    pub fn to_text(&self) -> String {
        format!("{self}JSON: {}\n", serde_json::to_string(self).unwrap_or_default())
    }
}

/// The numbered narration.
impl fmt::Display for AnalysisReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.narration.iter().try_for_each(|line| writeln!(f, "{}. {}", line.n, line.text))
    }
}
