//! What every operation gives back.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::Serialize;

/// How much of a value a sentence quotes.
const MAX_QUOTED_CHARS: usize = 80;

/// The result of an operation. It serialises for programs and displays for people.
pub trait Answer: Serialize + JsonSchema + Display {
    /// What was done and what it showed, in one sentence.
    fn sentence(&self) -> String;
}

pub(super) fn shorten(text: &str, limit: usize) -> String {
    let mut kept: String = text.chars().take(limit).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.chars().nth(limit).is_some() {
        kept.push('…');
    }
    kept
}

/// As much of a value as belongs in a sentence.
pub(super) fn brief(value: &str) -> String {
    shorten(value, MAX_QUOTED_CHARS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_is_marked_and_falls_between_letters() {
        assert_eq!(shorten("éé\né", 3), "éé …");
        assert_eq!(shorten("ééé", 3), "ééé");
    }
}
