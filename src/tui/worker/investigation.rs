//! Investigates on a twin of the session, while the user goes on moving.

use std::sync::Arc;

use raconteur_core::model::AnalysisReport;
use raconteur_session::Session;

use super::Worker;
use crate::tui::jobs::Update;
use crate::tui::story::{self, Moment};

/// The report with its moments, or why there is none.
pub type Conclusion = Result<(Arc<AnalysisReport>, Vec<Moment>), String>;

impl Worker {
    /// The screen hears of the end directly, since the worker may be deep in another job by then.
    pub(super) async fn investigate(&mut self) {
        let outbox = self.outbox.clone();
        let tell = move |conclusion| drop(outbox.send(update_for(conclusion)));
        self.investigation = self.session.spawn(|session| Box::pin(conclude(session)), tell.clone());
        if self.investigation.is_none() {
            tell(self.report.insert(conclude(&mut self.session).await).clone());
        }
    }

    /// Takes over what an investigation has found, if one has ended.
    pub(super) fn catch_up(&mut self) {
        if let Some(conclusion) = self.investigation.as_mut().and_then(|job| self.session.try_join(job)) {
            (self.report, self.investigation) = (Some(conclusion), None);
            self.tell_notes();
        }
    }
}

fn update_for(conclusion: Conclusion) -> Update {
    conclusion.map_or_else(Update::NoReport, |(report, moments)| Update::Report(report, moments))
}

async fn conclude(session: &mut Session) -> Conclusion {
    session.settle().await.map_err(|error| error.to_string())?;
    let report = session.report().await.map_err(|error| error.to_string())?;
    let mut asides = Vec::new();
    for (verb, tick) in story::asides(&report) {
        if let Ok((thread, frame)) = session.site_at(tick).await {
            asides.push(Moment::in_frame(verb, tick, thread, &frame));
        }
    }
    let moments = story::moments(&report, asides);
    Ok((Arc::new(report), moments))
}
