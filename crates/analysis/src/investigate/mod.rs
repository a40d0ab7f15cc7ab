//! Finds the root cause. An investigator reads the recording through a [`Case`] and answers with
//! [`Finding`]s; it knows nothing of gdb.

mod bad_frees;
mod case;
mod claims;
mod classes;
pub mod compare;
mod compose;
pub mod coverage;
mod culprit;
mod dispatcher;
mod excursions;
mod finale;
mod finding;
mod heap_errors;
mod heap_story;
mod key;
mod overrun;
mod sanitized;
mod scene;

pub use case::{Case, FunctionCall};
pub use classes::built_in;
pub use compose::{Subject, assemble};
pub use dispatcher::{HEAP_READ, Investigator, investigate};
pub use finding::{Bearing, Finding};
pub use key::key_of_lines;
pub use scene::Scene;
