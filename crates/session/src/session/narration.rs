//! The numbered sentences that say what was done and what it showed.

use std::fmt::{self, Display};

use raconteur_core::model::{NarrationLine, Tick};
use raconteur_core::prose::{counted, shorten};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Session};

const MAX_SENTENCE_CHARS: usize = 600;

/// The story so far.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Narration {
    /// Oldest first.
    pub lines: Vec<NarrationLine>,
}

impl Session {
    /// The sentences so far, oldest first.
    pub fn narration(&self) -> &[NarrationLine] {
        &self.narration
    }

    /// Adds a sentence about the moment `tick`. A very long one is cut, and then ends in `…`.
    pub fn narrate(&mut self, tick: Tick, sentence: impl AsRef<str>) {
        let n = self.narration.len() as u32 + 1;
        self.narration.push(NarrationLine::new(n, tick, shorten(sentence.as_ref(), MAX_SENTENCE_CHARS)));
    }

    pub(super) fn tell<A: Answer>(&mut self, answer: A) -> A {
        self.narrate(self.position.tick, answer.sentence());
        answer
    }
}

impl Answer for Narration {
    fn sentence(&self) -> String {
        format!("Read back the story so far: {}.", counted(self.lines.len(), "sentence"))
    }
}

impl Display for Narration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{}. {}", line.n, line.text))
    }
}
