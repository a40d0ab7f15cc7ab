//! Long work on a second replay of the recording, so that the session can move meanwhile.

use std::pin::Pin;

use tokio::sync::oneshot;

use super::Session;

/// A job that [`Session::spawn`] has started. The session's progress at that time cancels it.
pub struct BackgroundJob<T>(oneshot::Receiver<(T, Session)>);

impl Session {
    /// Starts `job` on a second session at the same position, unless the target cannot have one.
    /// `on_done` hears the result at once, however busy this session is, and by then the job can be joined.
    pub fn spawn<T: Clone + Send + 'static>(
        &self,
        job: fn(&mut Session) -> Pin<Box<dyn Future<Output = T> + Send + '_>>,
        on_done: impl FnOnce(T) + Send + 'static,
    ) -> Option<BackgroundJob<T>> {
        let (mut twin, (sender, receiver)) = (self.twin().ok()??, oneshot::channel());
        tokio::spawn(async move {
            let result = job(&mut twin).await;
            if sender.send((result.clone(), twin)).is_ok() {
                on_done(result);
            }
        });
        Some(BackgroundJob(receiver))
    }

    /// The job's result, if it has ended. This session then keeps the heap and the report that it worked out.
    pub fn try_join<T>(&mut self, job: &mut BackgroundJob<T>) -> Option<T> {
        let (result, twin) = job.0.try_recv().ok()?;
        self.learn_from(twin);
        Some(result)
    }
}
