//! What lets two sessions on one recording, a person's and an agent's, keep in step.

use raconteur_core::model::{Moment, Site, ThreadId, Tick};
use raconteur_core::trace::StreamId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Result, Session, SessionOptions};

/// A position that another session can go to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    /// Which of the trace's programs, from 0, as `processes` lists them.
    pub program: u32,
    pub tick: Tick,
    pub thread: ThreadId,
    pub frame: usize,
    pub site: Site,
}

#[doc(hidden)]
impl Session {
    pub fn options(&self) -> &SessionOptions {
        &self.options
    }

    /// The marks that this session makes or changes will say that they are an agent's.
    pub fn give_to_agent(&mut self) {
        self.marks.author = Some("agent".into());
    }

    pub fn place(&self) -> Place {
        let super::Position { program, tick, thread, frame, site, .. } = self.position.clone();
        Place { program, tick, thread, frame, site }
    }

    /// Moves without a sentence. `back` returns from there.
    pub async fn go_to(&mut self, place: &Place) -> Result<()> {
        let at = Moment { tick: place.tick, thread: place.thread };
        if place.program != self.place().program {
            self.enter_stream(StreamId(place.program), Some(at)).await?;
        }
        self.recorded(place.tick)?;
        let reached = self.locate(at, Some(place.frame)).await?;
        self.move_to(reached);
        Ok(())
    }
}
