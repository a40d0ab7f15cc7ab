//! One cursor for the editor and the terminal UI. The editor joins as an agent does, with a session of its own.

use std::time::Duration;

use raconteur_core::model::Progress;
use raconteur_core::{Error, Result};
use raconteur_session::{Place, Session, Target};
use serde_json::Value as Json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;

use super::debuggee::Debuggee;
use super::jobs::OnPause;
use super::launch::refusal;
use crate::pairing::{AgentNews, JoinError, UiConnection};

/// The UI only answers, so it is asked this often where it is.
const POLL_PERIOD: Duration = Duration::from_millis(150);

pub struct SharedCursor {
    news: UnboundedSender<AgentNews>,
    /// Only the newest of the UI's moves matters.
    places: watch::Receiver<Place>,
    /// Where both were last known to be.
    shared: Place,
}

impl SharedCursor {
    /// `which` is `true` for the newest UI, or a UI's process id.
    pub async fn join(which: &Json, progress: &Progress) -> Result<(SharedCursor, Session)> {
        let pid = which.as_u64().and_then(|pid| u32::try_from(pid).ok());
        if pid.is_none() && *which != true {
            return Err(refusal("`join` is true, or the process id of a UI"));
        }
        let explain = |error| match error {
            JoinError::NoUi(_) | JoinError::NoSuchUi(_) | JoinError::Closed => {
                refusal("there is no such UI to join; start one with `raconteur TARGET`")
            }
            other => refusal(other),
        };
        let mut ui = UiConnection::connect(pid).await.map_err(explain)?;
        let view = ui.exchange(None).await.map_err(explain)?;
        let path = view.target.clone().ok_or_else(|| Error::needs_recording("sharing the UI's cursor"))?;
        let target = tokio::task::spawn_blocking(move || Target::at(path.as_ref())).await.map_err(refusal)?;
        let mut session = target.map_err(refusal)?.open(view.session_options(), progress.clone()).await?;
        session.go_to(&view.place).await?;
        let ((news, inbox), (moves, places)) = (unbounded_channel(), watch::channel(view.place));
        tokio::spawn(converse(ui, view.moves, inbox, moves));
        Ok((SharedCursor { news, places, shared: session.place() }, session))
    }

    pub fn tell(&mut self, place: &Place, sentence: &str) {
        if std::mem::replace(&mut self.shared, place.clone()) != *place {
            let _ = self.news.send(AgentNews {
                place: place.clone(),
                moved: true,
                sentence: Some(sentence.into()),
            });
        }
    }

    /// The next place that the UI's user goes to, or `None` once the UI is gone.
    pub async fn moved(&mut self) -> Option<Place> {
        self.places.changed().await.ok()?;
        Some(self.places.borrow_and_update().clone())
    }
}

/// It is a task of its own, so that a UI that is suspended holds up no request.
async fn converse(
    mut ui: UiConnection,
    mut seen_moves: u64,
    mut inbox: UnboundedReceiver<AgentNews>,
    moves: watch::Sender<Place>,
) {
    while !moves.is_closed() {
        let news = tokio::time::timeout(POLL_PERIOD, inbox.recv()).await.ok().flatten();
        // The cursor comes to the editor, whatever the UI's user did meanwhile.
        let is_leading = news.is_some();
        let Ok(view) = ui.exchange(news).await else { return };
        if std::mem::replace(&mut seen_moves, view.moves) != view.moves && view.following && !is_leading {
            moves.send_replace(view.place);
        }
    }
}

impl Debuggee {
    pub async fn follow_ui(&mut self, place: Option<Place>) {
        let Some(place) = place else {
            self.ui = None;
            return self
                .editor
                .say("The UI has closed or does not answer, so the cursor is no longer shared.");
        };
        let job = self.jobs.begin("Following the UI", OnPause::Cancel);
        self.session.set_progress(job.progress.clone());
        match self.session.go_to(&place).await {
            Ok(()) => {
                self.ui.iter_mut().for_each(|ui| ui.shared = self.session.place());
                self.announce_unasked(self.stopped_here("goto")).await;
            }
            Err(error) => self.editor.say(format_args!("Cannot follow the UI: {error}.")),
        }
    }
}
