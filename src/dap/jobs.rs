//! The work that waits or is under way: its progress events, and the requests that must overtake it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use raconteur_core::Result;
use raconteur_core::model::Progress;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio_util::sync::CancellationToken;

use super::editor::{Editor, Request};
use super::moves::is_move;
use crate::sync::lock;

/// Quicker work shows no progress, and slower work shows it this often.
const PROGRESS_PERIOD: Duration = Duration::from_millis(300);

/// What `pause` does to a job.
#[derive(Clone, Copy, PartialEq)]
pub enum OnPause {
    Nothing,
    Cancel,
    /// A report answers with what it has found. A second pause cancels it.
    WrapUp,
}

#[derive(Clone)]
pub struct Jobs {
    editor: Editor,
    state: Arc<Mutex<State>>,
    closing: CancellationToken,
}

struct State {
    entries: Vec<Entry>,
    made: u64,
    /// Whether the editor waits for a `stopped` event.
    is_running: bool,
    /// The last answer to `threads`. An editor needs a thread in order to pause.
    threads: Json,
}

struct Entry {
    id: String,
    request: Option<u64>,
    on_pause: OnPause,
    progress: Progress,
    /// Its title, and when it began.
    begun: Option<(&'static str, Instant)>,
    is_shown: bool,
}

/// It ends when it is dropped.
pub struct Job {
    jobs: Jobs,
    id: String,
    pub progress: Progress,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cancel {
    request_id: Option<u64>,
    progress_id: Option<String>,
}

impl Jobs {
    pub fn new(editor: Editor) -> Jobs {
        let threads = json!({"threads": [{"id": 1, "name": "thread 1"}]});
        let state = State { entries: Vec::new(), made: 0, is_running: true, threads };
        Jobs { editor, state: Arc::new(state.into()), closing: CancellationToken::new() }
    }

    /// Answers a request that must not wait, and gives any other a job.
    pub fn admit(&self, request: Request) -> Option<(Request, Job)> {
        let is_running = lock(&self.state).is_running;
        let on_pause = match request.command.as_str() {
            "cancel" => return self.answer_now(&request, self.cancel(&request)),
            "threads" if is_running => {
                return self.answer_now(&request, Ok(lock(&self.state).threads.clone()));
            }
            "pause" => {
                // First, so that the answer comes before the `stopped` event.
                self.editor.answer(&request, Ok(Json::Null));
                lock(&self.state).entries.iter().filter(|it| it.on_pause != OnPause::Nothing).for_each(stop);
                return None;
            }
            "disconnect" | "terminate" => {
                self.close();
                OnPause::Nothing
            }
            "evaluate" => OnPause::Cancel,
            command if is_move(command) => {
                self.set_running(true);
                OnPause::Cancel
            }
            _ => OnPause::Nothing,
        };
        let job = self.add(Some(request.seq), on_pause);
        Some((request, job))
    }

    fn answer_now(&self, request: &Request, answer: Result<Json>) -> Option<(Request, Job)> {
        self.editor.answer(request, answer);
        None
    }

    fn cancel(&self, request: &Request) -> Result<Json> {
        let Cancel { request_id, progress_id } = request.arguments()?;
        let is_meant = |entry: &&Entry| {
            (request_id.is_some() && entry.request == request_id) || Some(&entry.id) == progress_id.as_ref()
        };
        lock(&self.state).entries.iter().filter(is_meant).for_each(stop);
        Ok(Json::Null)
    }

    /// Begins work that no request waits for.
    pub fn begin(&self, title: &'static str, on_pause: OnPause) -> Job {
        let job = self.add(None, on_pause);
        job.begin(title);
        job
    }

    fn add(&self, request: Option<u64>, on_pause: OnPause) -> Job {
        let (mut state, progress) = (lock(&self.state), Progress::default());
        if self.is_closing() {
            progress.cancel();
        }
        state.made += 1;
        let id = state.made.to_string();
        let job = Job { jobs: self.clone(), id: id.clone(), progress: progress.clone() };
        state.entries.push(Entry { id, request, on_pause, progress, begun: None, is_shown: false });
        job
    }

    pub fn set_running(&self, is_running: bool) {
        lock(&self.state).is_running = is_running;
    }

    pub fn remember_threads(&self, threads: Json) {
        lock(&self.state).threads = threads;
    }

    /// Cancels all work, now and to come.
    pub fn close(&self) {
        self.closing.cancel();
        lock(&self.state).entries.iter().for_each(|entry| entry.progress.cancel());
    }

    pub fn is_closing(&self) -> bool {
        self.closing.is_cancelled()
    }

    pub async fn closed(&self) {
        self.closing.cancelled().await;
    }

    /// It never ends.
    pub async fn show_progress(&self) {
        loop {
            tokio::time::sleep(PROGRESS_PERIOD).await;
            if self.editor.says(|it| it.supports_progress_reporting) == Some(true) {
                lock(&self.state).entries.iter_mut().for_each(|entry| self.show(entry));
            }
        }
    }

    fn show(&self, entry: &mut Entry) {
        let Some((title, _)) = entry.begun.filter(|(_, began)| began.elapsed() >= PROGRESS_PERIOD) else {
            return;
        };
        let percentage = entry.progress.fraction().map(|fraction| (fraction * 100.0) as u8);
        let mut body =
            json!({"progressId": entry.id, "message": entry.progress.pass(), "percentage": percentage});
        if std::mem::replace(&mut entry.is_shown, true) {
            return self.editor.event("progressUpdate", body);
        }
        (body["title"], body["cancellable"]) = (title.into(), true.into());
        self.editor.event("progressStart", body);
    }
}

fn stop(entry: &Entry) {
    match entry.on_pause {
        OnPause::WrapUp if !entry.progress.is_wrapping_up() => entry.progress.wrap_up(),
        _ => entry.progress.cancel(),
    }
}

impl Job {
    pub fn begin(&self, title: &'static str) {
        let mut state = lock(&self.jobs.state);
        if let Some(entry) = state.entries.iter_mut().find(|entry| entry.id == self.id) {
            entry.begun = Some((title, Instant::now()));
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let ended = lock(&self.jobs.state).entries.extract_if(.., |entry| entry.id == self.id).next();
        if ended.is_some_and(|entry| entry.is_shown) {
            self.jobs.editor.event("progressEnd", json!({"progressId": self.id}));
        }
    }
}
