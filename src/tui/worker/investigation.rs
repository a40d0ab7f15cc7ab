//! Investigates on a twin of the session, while the user goes on moving.

use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::model::{AnalysisReport, Progress};
use raconteur_session::Session;

use super::Worker;
use crate::tui::jobs::Update;
use crate::tui::story::{self, Moment};

/// The report, or why there is none.
pub type Conclusion = Result<Arc<AnalysisReport>, String>;

impl Worker {
    /// The screen hears of the end directly, since the worker may be deep in another job by then.
    pub(super) async fn investigate(&mut self) {
        let Ok(Some(mut twin)) = self.session.twin() else {
            let (conclusion, update) = conclude(&mut self.session).await;
            self.report = Some(conclusion);
            return self.send(update);
        };
        let (outbox, (finished, handed_over)) = (self.outbox.clone(), tokio::sync::oneshot::channel());
        self.investigation = Some(handed_over);
        tokio::spawn(async move {
            let (conclusion, update) = conclude(&mut twin).await;
            finished.send((conclusion, twin)).is_ok() && outbox.send(update).is_ok()
        });
    }

    /// Takes over what an investigation has found, if one has ended.
    pub(super) fn catch_up(&mut self) {
        if let Some((conclusion, twin)) =
            self.investigation.as_mut().and_then(|waiting| waiting.try_recv().ok())
        {
            (self.report, self.investigation) = (Some(conclusion), None);
            self.session.learn_from(twin);
            self.tell_notes();
        }
    }
}

async fn conclude(session: &mut Session) -> (Conclusion, Update) {
    let report = match settled_report(session).await {
        Ok(report) => Arc::new(report),
        Err(error) => return (Err(error.to_string()), Update::NoReport(error.to_string())),
    };
    let mut asides = Vec::new();
    for (verb, tick) in story::asides(&report) {
        if let Ok(replay) = session.replay("")
            && let Ok((_, frame)) = replay.site_frame(tick, &Progress::default()).await
        {
            asides.push(Moment::in_frame(verb, tick, replay.moment(tick).thread, &frame));
        }
    }
    let moments = story::moments(&report, asides);
    (Ok(report.clone()), Update::Report(report, moments))
}

async fn settled_report(session: &mut Session) -> Result<AnalysisReport> {
    session.settle().await?;
    session.report().await
}
