//! Reads what sanitizers, Valgrind, glibc, libFuzzer and Rust print when a program fails. It knows nothing
//! of recordings.
//!
//! `lines` splits the text and `margin` strips what CI put around it. `recognize`, `aborts`, `frame` and
//! `valgrind` read single lines, and `reader` gathers them. `ownership` tells the user's frames from
//! libraries', and `verdict` and `finding` say what a report means.

mod aborts;
mod finding;
mod frame;
mod headline;
mod joining;
mod lines;
mod margin;
mod ownership;
mod reader;
mod recognize;
mod report;
mod signature;
mod valgrind;
mod verdict;

use std::io::{self, Read};

use raconteur_core::symbols::LibraryCode;

pub use finding::{LogFinding, LogStack};
pub(crate) use headline::Reporter;
pub use joining::{KnownCause, wrappers_caller};
pub(crate) use reader::ReportReader;
pub(crate) use report::{Report, StackRole};

/// The findings in a log of sanitizers' and Valgrind's reports, glibc's last words, libFuzzer's reports
/// and Rust panics, in the log's order. It reads as it goes, so the log may be of any size.
///
/// ```
/// let log = "free(): double free detected in tcache 2\n";
/// let findings = raconteur::parse_log(log.as_bytes()).collect::<Result<Vec<_>, _>>()?;
/// assert_eq!(findings[0].bug, raconteur::BugClass::DOUBLE_FREE);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn parse_log(log: impl Read) -> impl Iterator<Item = io::Result<LogFinding>> {
    parse_log_with(log, LibraryCode::default())
}

/// The same, where more than the system's and the toolchains' code is not the user's.
pub fn parse_log_with(
    log: impl Read,
    library_code: LibraryCode,
) -> impl Iterator<Item = io::Result<LogFinding>> {
    ReportReader::new(log).map(move |report| Ok(LogFinding::new(&report?, &library_code)))
}
