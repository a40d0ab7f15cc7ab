//! What every operation gives back.

use std::fmt::{self, Display};

use raconteur_core::prose::shorten;
use schemars::JsonSchema;
use serde::Serialize;

/// How much of a value a sentence quotes.
const MAX_QUOTED_CHARS: usize = 80;

/// The result of an operation. It serialises for programs and displays for people.
pub trait Answer: Serialize + JsonSchema + Display {
    /// What was done and what it showed, in one sentence.
    fn sentence(&self) -> String;
}

/// As much of a value as belongs in a sentence.
pub(super) fn brief(value: &str) -> String {
    shorten(value, MAX_QUOTED_CHARS)
}

/// Says so if a page is not the whole, or the whole leaves something out.
pub(super) fn write_page_notes(
    f: &mut fmt::Formatter<'_>,
    shown: usize,
    total: usize,
    caveat: &Option<String>,
) -> fmt::Result {
    if shown != total {
        writeln!(f, "({shown} of {total}; --offset and --limit choose the page)")?;
    }
    caveat.iter().try_for_each(|caveat| writeln!(f, "({caveat})"))
}
