//! The sessions that agents have open, and why the others ended.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use raconteur_core::model::Progress;
use raconteur_session::Session;
use tokio::sync::{OwnedMappedMutexGuard, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use super::reply::{Result, ToolError};
use crate::sync::lock;

const ENDINGS_REMEMBERED: usize = 1024;

/// A session, for the length of one call.
pub type Lease = OwnedMappedMutexGuard<Option<Session>, Session>;

/// The right to open one session. It is given back when dropped.
pub type Slot = OwnedSemaphorePermit;

pub struct Sessions {
    limit: usize,
    slots: Arc<Semaphore>,
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    open: Vec<OpenSession>,
    /// Ids, and why each ended.
    ended: VecDeque<(String, String)>,
}

struct OpenSession {
    id: String,
    target: String,
    /// Calls take turns. It is `None` for those that were waiting when the session was closed.
    session: Arc<tokio::sync::Mutex<Option<Session>>>,
    last_used: Instant,
    /// That of the call that has, or last had, the session.
    progress: Progress,
    _slot: Slot,
}

impl Sessions {
    pub fn new(limit: usize) -> Sessions {
        Sessions { limit, slots: Arc::new(Semaphore::new(limit)), registry: Mutex::default() }
    }

    /// Asked before a program is recorded, so that a refusal is quick.
    pub fn reserve(&self) -> Result<Slot> {
        self.slots.clone().try_acquire_owned().map_err(|_| {
            let (limit, open) = (self.limit, lock(&self.registry).summary());
            ToolError(format!("the limit of {limit} sessions is reached; end one with rcr_close. {open}"))
        })
    }

    /// Gives the session's id. It is random, so that one from before a restart names no other session.
    pub fn add(&self, slot: Slot, target: String, session: Session) -> String {
        let id = format!("s{:08x}", RandomState::new().hash_one(&target) as u32);
        lock(&self.registry).open.push(OpenSession {
            id: id.clone(),
            target,
            session: Arc::new(Some(session).into()),
            last_used: Instant::now(),
            progress: Progress::default(),
            _slot: slot,
        });
        id
    }

    /// Each open session's id and target.
    pub fn list(&self) -> Vec<(String, String)> {
        lock(&self.registry).open.iter().map(|entry| (entry.id.clone(), entry.target.clone())).collect()
    }

    /// Waits for the session's turn. It then reports to `progress`.
    pub async fn lease(&self, id: &str, progress: &Progress) -> Result<Lease> {
        let shared = lock(&self.registry).find(id)?.session.clone();
        let turn = shared.lock_owned().await;
        progress.check()?;
        let mut registry = lock(&self.registry);
        let mut lease = OwnedMutexGuard::try_map(turn, Option::as_mut).map_err(|_| registry.missing(id))?;
        let entry = registry.find(id)?;
        (entry.progress, entry.last_used) = (progress.clone(), Instant::now());
        lease.set_progress(progress.clone());
        Ok(lease)
    }

    pub async fn close(&self, id: &str) -> Result<()> {
        lock(&self.registry).find(id)?;
        self.end(|entry| entry.id == id, "it was closed with rcr_close").await;
        Ok(())
    }

    pub async fn close_all(&self) {
        self.end(|_| true, "the server is stopping").await;
    }

    pub async fn close_idle(&self, timeout: Duration) {
        let why = format!("it was idle for {} s", timeout.as_secs_f64());
        let is_idle = |entry: &mut OpenSession| {
            if entry.session.try_lock().is_err() {
                entry.last_used = Instant::now();
            }
            entry.last_used.elapsed() > timeout
        };
        self.end(is_idle, &why).await;
    }

    async fn end(&self, is_due: impl FnMut(&mut OpenSession) -> bool, why: &str) {
        let due = lock(&self.registry).retire(is_due, why);
        for entry in due {
            entry.progress.cancel();
            if let Some(session) = entry.session.lock().await.take() {
                session.close().await;
            }
        }
    }

    pub fn summary(&self) -> String {
        lock(&self.registry).summary()
    }
}

impl Registry {
    fn find(&mut self, id: &str) -> Result<&mut OpenSession> {
        let index = self.open.iter().position(|entry| entry.id == id).ok_or_else(|| self.missing(id))?;
        Ok(&mut self.open[index])
    }

    fn retire(&mut self, is_due: impl FnMut(&mut OpenSession) -> bool, why: &str) -> Vec<OpenSession> {
        let due: Vec<OpenSession> = self.open.extract_if(.., is_due).collect();
        for OpenSession { id, target, .. } in &due {
            self.ended.push_front((id.clone(), format!("{why}; rcr_open opens {target} again")));
        }
        self.ended.truncate(ENDINGS_REMEMBERED);
        due
    }

    fn missing(&self, id: &str) -> ToolError {
        ToolError(match self.ended.iter().find(|(ended, _)| ended == id) {
            Some((_, why)) => format!("the session ended: {why}"),
            None => format!("no such session: {id:?}; rcr_open gives a session_id. {}", self.summary()),
        })
    }

    fn summary(&self) -> String {
        let open: Vec<_> = self.open.iter().map(|entry| format!("{} ({})", entry.id, entry.target)).collect();
        if open.is_empty() { "No session is open.".into() } else { format!("Open: {}.", open.join(", ")) }
    }
}
