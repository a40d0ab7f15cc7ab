//! Opening a crash before the replay has got there.

use raconteur_core::model::Progress;
use raconteur_core::trace::Trace;

use super::{Result, Session, SessionOptions};

#[doc(hidden)]
impl Session {
    /// Opens a trace in a time that does not grow with the instructions that it ran, if it ends in
    /// a crash or is cut short. Until [`Session::settle`], ask only for the position, its thread's
    /// stack and source files: the frames' numbers may yet change.
    pub async fn preview(trace: Trace, options: SessionOptions, progress: Progress) -> Result<Session> {
        let stream = options.stream_in(&trace)?;
        let backend = options.replay_backend(trace, stream)?.for_preview();
        Session::on_backend(Box::new(backend), options, progress).await
    }

    /// Replays to the position, unless that has been done. Says whether the stack may have changed.
    pub async fn settle(&mut self) -> Result<bool> {
        let was_preview = self.backend.settle(&self.progress).await?;
        if was_preview {
            // The replay is there now, and a position with a stale frame must not be left behind.
            let at = self.position.moment();
            self.position = super::state::locate(&mut *self.backend, at, None, &Progress::default()).await?;
        }
        Ok(was_preview)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::recording::{self, Program, RecordOptions};

    /// A call through a null pointer, and a handler that aborts.
    const SOURCE: &str = "#include <signal.h>\n#include <stdlib.h>\nvoid (*volatile hook)(void);
        void handler(int signal) { abort(); }
        void inner(int depth) { depth ? inner(depth - 1) : hook(); }
        int main(void) { signal(SIGSEGV, handler); inner(2); }";

    async fn users_frames(session: &mut Session) -> Vec<String> {
        let frames =
            session.stack(100, None).await.unwrap().frames.into_iter().map(|numbered| numbered.frame);
        frames
            .filter(|frame| frame.is_user)
            .map(|frame| format!("{} {}", frame.function.unwrap(), frame.site))
            .collect()
    }

    #[tokio::test]
    async fn the_crashs_stack_needs_no_replay() {
        let folder = tempfile::tempdir().unwrap();
        let [source, program, trace] = ["a.c", "a", "trace"].map(|name| folder.path().join(name));
        std::fs::write(&source, SOURCE).unwrap();
        assert!(Command::new("gcc").args(["-g", "-o"]).args([&program, &source]).status().unwrap().success());
        let options =
            RecordOptions { output: Some(trace.clone()), unlisted: true, ..RecordOptions::default() };
        let program = Program::find(program.as_os_str(), &[]).unwrap();
        recording::record(&program, &options, Default::default(), &Progress::default()).unwrap();

        // Whatever needs the replay is refused.
        let cancelled = Progress::default();
        cancelled.cancel();
        let opened =
            Session::preview(Trace::open(&trace).unwrap(), SessionOptions::default(), cancelled).await;
        let mut session = opened.unwrap();
        let expected = ["handler a.c:4", "inner a.c:5", "inner a.c:5", "inner a.c:5", "main a.c:6"];
        assert_eq!(session.position().site.as_str(), "a.c:4");
        assert_eq!(users_frames(&mut session).await, expected);
        assert!(session.settle().await.is_err());

        session.set_progress(Progress::default());
        assert!(session.settle().await.unwrap());
        assert_eq!(users_frames(&mut session).await, expected);
    }
}
