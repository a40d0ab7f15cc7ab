//! The trait of the built-in investigators, and of those from outside.

use raconteur_core::{Error, Result};

use super::case::Case;
use crate::finding::Finding;

/// Knows one kind of bug.
pub trait Investigator: Send + Sync {
    /// A short name, for the note that the narration gets if it fails.
    fn name(&self) -> &str;

    /// Whether the run is worth a look. It should be quick.
    fn matches(&self, case: &Case<'_>) -> bool;

    /// Looks. It runs on the replay's own thread, so it may block.
    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>, Error>;
}
