//! Long work on a second replay of the recording, so that the session can move meanwhile.

use std::pin::Pin;

use raconteur_core::trace::StreamId;
use tokio::sync::oneshot;

use super::{AllocatorSpec, Result, Session};
use crate::backend::{Replay, ReplayBackend};

/// A job that [`Session::spawn`] has started. The session's progress at that time cancels it.
pub struct BackgroundJob<T>(oneshot::Receiver<(T, Session)>);

#[doc(hidden)]
impl Session {
    /// Starts `job` on a second session at the same position, unless the target cannot have one.
    /// `on_done` hears the result at once, however busy this session is, and by then the job can be joined.
    pub fn spawn<T: Clone + Send + 'static>(
        &self,
        job: fn(&mut Session) -> Pin<Box<dyn Future<Output = T> + Send + '_>>,
        on_done: impl FnOnce(T) + Send + 'static,
    ) -> Option<BackgroundJob<T>> {
        let (mut second, (sender, receiver)) = (self.second_session().ok()??, oneshot::channel());
        tokio::spawn(async move {
            let result = job(&mut second).await;
            if sender.send((result.clone(), second)).is_ok() {
                on_done(result);
            }
        });
        Some(BackgroundJob(receiver))
    }

    /// The job's result, if it has ended. This session then keeps the heap and the report that it worked out.
    pub fn try_join<T>(&mut self, job: &mut BackgroundJob<T>) -> Option<T> {
        let (result, second) = job.0.try_recv().ok()?;
        self.learn_from(second);
        Some(result)
    }

    /// Nothing, unless the target is a recording. The two share the memory for checkpoints.
    fn second_session(&self) -> Result<Option<Session>> {
        let Some(replay) = self.backend.replay() else { return Ok(None) };
        let (reopened, half) = (replay.reopen()?, self.options.allowance().divided_by(2));
        replay.allow(half);
        reopened.allow(half);
        let backend = Box::new(ReplayBackend::new(reopened)?);
        let second = Session::at(backend, self.options.clone(), self.progress.clone(), self.position.clone());
        Ok(Some(Session { heap: self.heap.clone(), locks: self.locks.clone(), ..second }))
    }

    /// A session on another process, for a report on it. Its position means nothing.
    pub(crate) fn beside(&self, stream: StreamId) -> Result<Session> {
        let mut options = self.options.clone();
        options.allocators = options.allocators.into_iter().map(AllocatorSpec::optional).collect();
        let backend = Box::new(options.replay_backend(self.replay("a report")?.trace().clone(), stream)?);
        Ok(Session::at(backend, options, self.progress.clone(), self.position.clone()))
    }

    /// Takes over the heap and the report that a second session has worked out, unless this session has left
    /// that process since.
    fn learn_from(&mut self, second: Session) {
        let stream = |session: &Session| session.backend.replay().map(Replay::stream);
        self.backend.replay().inspect(|replay| replay.allow(self.options.allowance()));
        if stream(self) == stream(&second) {
            self.heap = self.heap.take().or(second.heap);
            self.locks = self.locks.take().or(second.locks);
            if let Some(report) = second.report.filter(|report| self.report.as_ref() != Some(report)) {
                self.adopt_report(report);
            }
        }
    }
}
