//! Second sessions on the same recording, so that an investigation holds up no move and changes no position.

use raconteur_core::trace::StreamId;

use super::{AllocatorSpec, Replay, Result, Session};
use crate::backend::{Backend, ReplayBackend};

impl Session {
    /// Nothing, unless the target is a recording. The two share the memory for checkpoints.
    pub fn twin(&self) -> Result<Option<Session>> {
        let Some(replay) = self.backend.replay() else { return Ok(None) };
        let (second, half) = (replay.twin()?, self.options.allowance().divided_by(2));
        replay.allow(half);
        second.allow(half);
        let backend = Box::new(ReplayBackend::new(second)?);
        let twin = Session::at(backend, self.options.clone(), self.progress.clone(), self.position.clone());
        Ok(Some(Session { heap: self.heap.clone(), ..twin }))
    }

    /// A session on another process, for a report on it. Its position means nothing.
    pub fn beside(&self, stream: StreamId) -> Result<Session> {
        let mut options = self.options.clone();
        options.allocators = options.allocators.into_iter().map(AllocatorSpec::optional).collect();
        let backend: Box<dyn Backend> =
            Box::new(options.replay_backend(self.replay("a report")?.trace().clone(), stream)?);
        Ok(Session::at(backend, options, self.progress.clone(), self.position.clone()))
    }

    /// Takes over the heap and the report that a twin has worked out, unless this session has left
    /// that process since.
    pub fn learn_from(&mut self, twin: Session) {
        let stream = |session: &Session| session.backend.replay().map(Replay::stream);
        self.backend.replay().inspect(|replay| replay.allow(self.options.allowance()));
        if stream(self) == stream(&twin) {
            self.heap = self.heap.take().or(twin.heap);
            if let Some(report) = twin.report.filter(|report| self.report.as_ref() != Some(report)) {
                self.adopt_report(report);
            }
        }
    }
}
