//! Choosing the thread and the frame to look from.

use raconteur_core::model::{Moment, ThreadId};

use super::state::locate;
use super::{Position, Result, Session, Viewpoint};
use crate::backend::{Inspector, Scope};

impl Session {
    /// Where the session is.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// Selects a frame, for looks and for the next move.
    pub async fn select_frame(&mut self, frame: usize) -> Result<Position> {
        let located = self.locate(self.position.moment(), Some(frame)).await?;
        let line =
            self.stop_at(located.moment()).filter(|stop| stop.frame == frame).and_then(|stop| stop.line);
        self.position = located.at_line(line);
        self.chosen_frame = Some(self.position.clone());
        self.narrate(self.position.tick, format!("Selected frame {frame}: {}.", self.position.place()));
        Ok(self.position.clone())
    }

    /// Selects a thread, for looks and for the next move. The tick stays.
    pub async fn select_thread(&mut self, thread: ThreadId) -> Result<Position> {
        self.position = self.seen_from(Viewpoint::new(None, Some(thread))).await?;
        let place = self.position.place();
        self.narrate(self.position.tick, format!("Selected thread {thread}, which is at {place}."));
        Ok(self.position.clone())
    }

    /// Where the last move ended, if that is at `at`.
    pub(super) fn stop_at(&self, at: Moment) -> Option<&Position> {
        self.last_stop.as_ref().filter(|stop| stop.moment() == at && stop.program == self.position.program)
    }

    pub(super) async fn locate(&mut self, at: Moment, frame: Option<usize>) -> Result<Position> {
        locate(&mut *self.backend, at, frame, &self.progress).await
    }

    pub(super) async fn seen_from(&mut self, from: Viewpoint) -> Result<Position> {
        let Position { tick, thread, .. } = self.position;
        if from == Viewpoint::default() {
            return Ok(self.position.clone());
        }
        if let Some(other) = from.thread.filter(|&other| other != thread)
            && !self.backend.threads(tick).await?.iter().any(|&(id, _)| id == other)
        {
            bail!("there is no thread {other} at this moment; `threads` lists them");
        }
        self.locate(Moment { tick, thread: from.thread.unwrap_or(thread) }, from.frame).await
    }

    /// Where gdb looks up names for a viewpoint, always in the present.
    pub(super) async fn scope(&mut self, from: Viewpoint) -> Result<Scope> {
        let position = self.seen_from(from).await?;
        let scope = self.backend.scope(position.moment(), position.frame, &self.progress).await?;
        Ok(if scope.level == 0 && position.frame == 0 { scope } else { scope.at_tick(position.tick) })
    }

    /// gdb, showing the moment of `scope`.
    pub(super) async fn inspector(&mut self, scope: Scope) -> Result<&mut Inspector> {
        self.backend.inspector(scope.tick, &self.progress).await
    }
}
