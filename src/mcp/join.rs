//! The session that `--join` shares with the person's UI.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use raconteur_core::model::Progress;
use raconteur_session::{Place, Session, Target};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use super::reply::{Result, ToolError};
use crate::pairing::{AgentNews, JoinError, UiConnection, UiView};

pub const SESSION_ID: &str = "ui";

#[derive(Clone, Copy, Debug)]
pub struct WhichUi {
    /// Its process, if not the newest.
    pub pid: Option<u32>,
}

/// It connects on first use, since a client starts its servers before the person starts a UI.
pub struct Joined {
    ui: WhichUi,
    link: Mutex<Option<UiLink>>,
    /// The next call must learn that the breakpoints are gone.
    has_idled_out: AtomicBool,
}

pub struct UiLink {
    guest: UiConnection,
    pub session: Session,
    /// What the UI said before this call.
    view: UiView,
    /// Whether the person's move brought the session along, just before this call.
    was_moved: bool,
    last_used: Instant,
}

/// Where the person at the UI is.
#[derive(Serialize, JsonSchema)]
pub struct Person {
    #[serde(flatten)]
    pub place: Place,
    /// Whether the two of you share one cursor.
    following: bool,
    /// Whether they moved it since your last call.
    moved: bool,
}

impl Joined {
    pub fn new(ui: WhichUi) -> Joined {
        Joined { ui, link: Mutex::default(), has_idled_out: AtomicBool::new(false) }
    }

    /// Waits for the session's turn, and brings it to wherever the person has moved the shared cursor.
    pub async fn enter(&self, progress: &Progress) -> Result<MappedMutexGuard<'_, UiLink>> {
        let mut turn = self.link.lock().await;
        progress.check()?;
        let link = match turn.take() {
            None if self.has_idled_out.swap(false, Ordering::Relaxed) => {
                let why = "the session ended: it was idle, and its breakpoints are gone; the next call joins the UI again";
                return Err(ToolError(why.into()));
            }
            None => UiLink::connect(self.ui.pid, progress).await?,
            Some(mut link) => match link.guest.exchange(None).await {
                Ok(view) => {
                    let has_moved = view.moves != link.view.moves || link.was_moved;
                    UiLink { was_moved: view.following && has_moved, view, ..link }
                }
                Err(error) => {
                    link.session.close().await;
                    return Err(error.into());
                }
            },
        };
        let mut link = MutexGuard::map(turn, |slot| slot.insert(link));
        link.session.set_progress(progress.clone());
        if link.was_moved {
            link.go_to_person().await?;
        }
        Ok(link)
    }

    pub async fn leave_if_idle(&self, timeout: Duration) {
        let Ok(mut turn) = self.link.try_lock() else { return };
        if let Some(link) = turn.take_if(|link| link.last_used.elapsed() > timeout) {
            self.has_idled_out.store(true, Ordering::Relaxed);
            link.session.close().await;
        }
    }

    pub async fn leave(&self) {
        if let Some(link) = self.link.lock().await.take() {
            link.session.close().await;
        }
    }
}

impl UiLink {
    async fn connect(pid: Option<u32>, progress: &Progress) -> Result<UiLink> {
        let mut guest = UiConnection::connect(pid).await?;
        let view = guest.exchange(None).await?;
        let path = view.target.clone().ok_or_else(|| {
            ToolError("the UI is on a live process, which takes one debugger at a time; record it".into())
        })?;
        let target = tokio::task::spawn_blocking(move || Target::at(path.as_ref())).await??;
        let mut session = target.open(view.session_options(), progress.clone()).await?;
        session.give_to_agent();
        session.go_to(&view.place).await?;
        session.warm_up();
        Ok(UiLink { guest, session, view, was_moved: false, last_used: Instant::now() })
    }

    pub fn persons_place(&self) -> &Place {
        &self.view.place
    }

    pub async fn go_to_person(&mut self) -> Result<()> {
        Ok(self.session.go_to(&self.view.place).await?)
    }

    /// Shows the person what a call that began at `start` has done.
    pub async fn tell(&mut self, start: &Place, sentence: Option<String>) -> Result<Person, JoinError> {
        self.last_used = Instant::now();
        let place = self.session.place();
        let moved = place != *start;
        let view = self.guest.exchange(Some(AgentNews { place: place.clone(), moved, sentence })).await?;
        if moved {
            // The shared cursor comes here, whatever the person did during the call.
            self.view.moves = view.moves;
        }
        Ok(Person {
            place: if view.following && moved { place } else { view.place },
            following: view.following,
            moved: std::mem::take(&mut self.was_moved),
        })
    }
}

impl Person {
    pub fn sentence(&self) -> String {
        let tick = self.place.tick;
        if !self.following {
            return format!(" The user is at tick {tick} and does not follow; rcr_seek \"user\" goes there.");
        }
        let moved = " The user had moved the shared cursor, so this call began where they left it.";
        if self.moved { moved } else { " The user follows your moves." }.into()
    }
}
