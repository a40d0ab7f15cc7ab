//! Makes the report in the background, while the user goes on moving.

use std::sync::Arc;

use raconteur_core::model::AnalysisReport;
use raconteur_session::{BackgroundJob, Session};
use tokio::sync::mpsc::UnboundedSender;

use crate::tui::jobs::Update;
use crate::tui::story::{self, StoryMoment};

/// The report with its moments, or why there is none.
type Conclusion = Result<(Arc<AnalysisReport>, Vec<StoryMoment>), String>;

#[derive(Default)]
pub struct ReportJob {
    job: Option<BackgroundJob<Conclusion>>,
    /// That of the last one to end.
    conclusion: Option<Conclusion>,
}

impl ReportJob {
    /// The screen hears of the end directly, since the worker may be deep in another job by then.
    pub async fn start(&mut self, session: &mut Session, outbox: UnboundedSender<Update>) {
        let tell = move |conclusion: Conclusion| {
            let update = conclusion.map(|(report, moments)| Update::Report(report, moments));
            let _ = outbox.send(update.unwrap_or_else(Update::NoReport));
        };
        self.job = session.spawn(|session| Box::pin(conclude(session)), tell.clone());
        if self.job.is_none() {
            tell(self.conclusion.insert(conclude(session).await).clone());
        }
    }

    /// Whether it has just ended. If so, `session` takes over what it found.
    pub fn try_join(&mut self, session: &mut Session) -> bool {
        let Some(conclusion) = self.job.as_mut().and_then(|job| session.try_join(job)) else { return false };
        *self = ReportJob { job: None, conclusion: Some(conclusion) };
        true
    }

    pub fn has_ended(&self) -> bool {
        self.conclusion.is_some()
    }

    pub fn report(&self) -> Option<&AnalysisReport> {
        Some(&self.conclusion.as_ref()?.as_ref().ok()?.0)
    }
}

async fn conclude(session: &mut Session) -> Conclusion {
    session.settle().await.map_err(|error| error.to_string())?;
    let report = session.report().await.map_err(|error| error.to_string())?;
    let mut asides = Vec::new();
    for (verb, tick) in story::asides(&report) {
        if let Ok((thread, frame)) = session.site_at(tick).await {
            asides.push(StoryMoment::in_frame(verb, tick, thread, &frame));
        }
    }
    let moments = story::moments(&report, asides);
    Ok((Arc::new(report), moments))
}
