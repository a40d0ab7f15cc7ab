//! Lets two replays be compared.

use raconteur_analysis::Run;
use raconteur_analysis::investigate::compare::Replayed;
use raconteur_core::Result;
use raconteur_core::model::{Progress, Tick};
use raconteur_core::trace::History;

use crate::backend::{Direction, Replay};

impl Replayed for Replay {
    async fn look_back<T: Send + 'static>(
        &self,
        progress: &Progress,
        analysis: impl FnOnce(Run<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Replay::look_back(self, progress, analysis).await
    }

    fn history(&self) -> &History {
        Replay::history(self)
    }

    async fn first_user_tick(&self, progress: &Progress) -> Result<Option<Tick>> {
        self.nearest_user_code(Tick::ZERO, Direction::Forward, progress).await
    }
}
