//! Writes the report from the investigators' findings.

mod claims;
mod compose;
mod key;
mod notes;
mod opening;

pub use compose::{RANKING, compose, report_without_past};
pub use key::key_of_lines;
pub use notes::Notes;
pub use opening::ProcessIdentity;
