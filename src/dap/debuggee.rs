//! The open session as the editor knows it: its last stop, its threads and their frames.

use raconteur_core::model::{AnalysisReport, ThreadId, Tick};
use raconteur_core::symbols::without_template_arguments;
use raconteur_core::trace::Trace;
use raconteur_core::{Error, Result};
use raconteur_session::{Answer, NumberedFrame, Place, Session, Viewpoint};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::adapter::Adapter;
use super::editor::Editor;
use super::jobs::Jobs;
use super::shared_cursor::SharedCursor;
use super::sources::Sources;
use super::variables::{Container, Watchable};

/// In one answer. A stack that overflowed has hundreds of thousands.
const MAX_FRAMES: usize = 1000;

pub struct Debuggee {
    pub editor: Editor,
    pub jobs: Jobs,
    pub session: Session,
    /// Unless it is a core, a live process, or the UI's.
    pub trace: Option<Trace>,
    pub ui: Option<SharedCursor>,
    pub sources: Sources,
    pub frames: Handles<Viewpoint>,
    pub containers: Handles<Container>,
    /// By `dataId`. They outlive the stop.
    pub watchables: Handles<Watchable>,
    /// The program and the tick at which the run went wrong. A stop there is an exception.
    pub failure: Option<(u32, Tick)>,
    pub stopped: Stopped,
    /// Where that was. The console may have selected another frame since.
    pub stopped_at: Place,
    /// The frame that the editor last named with a line in its console.
    pub console_frame: Option<Viewpoint>,
    /// How many inlined frames the stop lies outside of. They are left out, since editors show the top one.
    hidden_frames: usize,
}

/// Why the session is where it is.
#[derive(Clone, Default)]
pub struct Stopped {
    pub reason: &'static str,
    pub sentence: String,
    /// The editor's number for it.
    pub breakpoint: Option<u32>,
    /// The signal, or the event that was caught.
    pub exception: Option<String>,
}

impl Stopped {
    pub fn new(reason: &'static str, sentence: impl Into<String>) -> Stopped {
        Stopped { reason, sentence: sentence.into(), ..Stopped::default() }
    }
}

/// Things that the editor names by number. No number is used twice, so a stale one is refused.
pub struct Handles<T> {
    items: Vec<T>,
    forgotten: usize,
}

impl<T> Handles<T> {
    fn new() -> Handles<T> {
        Handles { items: Vec::new(), forgotten: 0 }
    }

    pub fn add(&mut self, item: T) -> usize {
        self.items.push(item);
        self.forgotten + self.items.len()
    }

    pub fn get(&mut self, number: usize) -> Result<&mut T> {
        let item = number.checked_sub(self.forgotten + 1).and_then(|index| self.items.get_mut(index));
        item.ok_or_else(|| Error::invalid(format!("{number} names nothing at this stop; ask for it again")))
    }

    fn forget(&mut self) {
        self.forgotten += self.items.drain(..).len();
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StackTrace {
    thread_id: ThreadId,
    start_frame: Option<u32>,
    levels: Option<usize>,
}

impl Debuggee {
    pub fn new(adapter: &Adapter, session: Session, trace: Option<Trace>) -> Debuggee {
        Debuggee {
            editor: adapter.editor.clone(),
            jobs: adapter.jobs.clone(),
            stopped_at: session.place(),
            session,
            trace,
            ui: None,
            sources: Sources::default(),
            frames: Handles::new(),
            containers: Handles::new(),
            watchables: Handles::new(),
            failure: None,
            stopped: Stopped::default(),
            console_frame: None,
            hidden_frames: 0,
        }
    }

    pub fn stopped_here(&self, reason: &'static str) -> Stopped {
        Stopped::new(reason, self.session.position().sentence())
    }

    fn is_at_failure(&self) -> bool {
        self.failure == Some((self.stopped_at.program, self.stopped_at.tick))
    }

    /// Sends the `stopped` event.
    pub async fn announce(&mut self, mut stopped: Stopped) {
        self.stopped_at = self.session.place();
        let Place { thread, frame, .. } = self.stopped_at;
        if self.is_at_failure() {
            if let Some(report) = self.session.report.as_ref().filter(|report| report.bug.is_bug()) {
                (stopped.exception, stopped.sentence) = (Some(report.bug.to_string()), report.sentence());
            }
            stopped.exception.get_or_insert_with(|| "crash".into());
        }
        if stopped.exception.is_some() {
            stopped.reason = "exception";
        }
        self.hidden_frames = 0;
        if frame > 0 && stopped.exception.is_none() {
            self.session.set_progress(Default::default());
            let inner = self.session.stack(frame, None).await;
            if inner.is_ok_and(|inner| inner.frames.iter().all(|it| it.frame.inlined)) {
                self.hidden_frames = frame;
            }
        }
        self.frames.forget();
        self.containers.forget();
        self.console_frame = Some(Viewpoint::new(Some(frame), Some(thread)));
        self.ui.iter_mut().for_each(|ui| ui.tell(&self.stopped_at, &stopped.sentence));
        self.jobs.set_running(false);
        self.editor.event(
            "stopped",
            json!({
                "reason": stopped.reason, "threadId": thread, "allThreadsStopped": true, "text": stopped.exception,
                "description": stopped.sentence,
                "hitBreakpointIds": stopped.breakpoint.map(|id| [id]),
            }),
        );
        self.stopped = stopped;
    }

    /// For a move that no button made. Neovim resumes if it hears of two stops in a row, in different threads.
    pub async fn announce_unasked(&mut self, stopped: Stopped) {
        self.editor
            .event("continued", json!({"threadId": self.stopped_at.thread, "allThreadsContinued": true}));
        self.announce(stopped).await;
    }

    pub fn exception_info(&self) -> Result<Json> {
        let report = self.session.report.as_ref();
        let is_crash = |report: &&AnalysisReport| {
            self.is_at_failure() || report.crash.as_ref().is_some_and(|it| it.tick == self.stopped_at.tick)
        };
        match (report.filter(is_crash), &self.stopped.exception) {
            (Some(report), _) => {
                let suspects = report.suspects.iter();
                let suspects: String = suspects
                    .map(|it| format!("\n{} ({}): {}", it.place(), it.basis.in_words(), it.why))
                    .collect();
                let heading = if suspects.is_empty() { "" } else { "\n\nSuspects, best first:" };
                Ok(json!({
                    "exceptionId": report.bug.as_str(), "breakMode": "unhandled",
                    "description": format!("{}{heading}{suspects}", report.summary),
                    "details": {"typeName": report.bug.as_str(), "message": report.to_string()},
                }))
            }
            (None, Some(name)) => {
                Ok(json!({"exceptionId": name, "breakMode": "always", "description": self.stopped.sentence}))
            }
            (None, None) => Err(Error::invalid("this stop is no exception; `report` tells of the whole run")),
        }
    }

    pub async fn threads(&mut self) -> Result<Json> {
        let mut threads: Vec<_> =
            self.session.threads().await?.threads.iter().map(|it| (it.id, it.tid)).collect();
        // At the very end of a process its last thread is gone, and yet has a stack to show.
        if threads.iter().all(|&(id, _)| id != self.stopped_at.thread) {
            threads.push((self.stopped_at.thread, self.session.position().pid));
        }
        let describe = |(id, tid)| json!({"id": id, "name": format!("thread {id} (tid {tid})")});
        let threads = json!({"threads": threads.into_iter().map(describe).collect::<Json>()});
        self.jobs.remember_threads(threads.clone());
        Ok(threads)
    }

    pub async fn stack_trace(&mut self, asked: StackTrace) -> Result<Json> {
        let hidden = if asked.thread_id == self.stopped_at.thread { self.hidden_frames } else { 0 };
        let first = hidden + asked.start_frame.unwrap_or(0) as usize;
        let count = asked.levels.filter(|&levels| levels > 0).map_or(MAX_FRAMES, |it| it.min(MAX_FRAMES));
        let stack = self.session.stack(first + count, Some(asked.thread_id)).await?;
        // A total that is too high makes the editor ask on.
        let total = stack.frames.len().saturating_sub(hidden) + if stack.more { count } else { 0 };
        let frames: Json = stack.frames.iter().skip(first).map(|it| self.frame(it, stack.thread)).collect();
        Ok(json!({"stackFrames": frames, "totalFrames": total}))
    }

    fn frame(&mut self, NumberedFrame { n, frame, .. }: &NumberedFrame, thread: ThreadId) -> Json {
        let source = self.source_of(frame);
        let function = frame.function.as_deref().map_or("??".into(), without_template_arguments);
        let (name, line, column) = match frame.line.filter(|_| source.is_some()) {
            Some(line) => (function, self.editor.line_out(line), self.editor.first_column()),
            None => (format!("{function} at {}", frame.site), 0, 0),
        };
        json!({
            "id": self.frames.add(Viewpoint::new(Some(*n), Some(thread))),
            "name": name, "source": source, "line": line, "column": column,
            "instructionPointerReference": frame.address,
            "presentationHint": if frame.is_user { "normal" } else { "subtle" },
        })
    }

    /// With no frame named, it is the selected one.
    pub fn viewpoint(&mut self, frame_id: Option<usize>) -> Result<Viewpoint> {
        frame_id.map_or(Ok(Viewpoint::default()), |id| self.frames.get(id).copied())
    }

    /// Makes that thread and frame the selected ones, for the next operation.
    pub async fn select(&mut self, Viewpoint { frame, thread, .. }: Viewpoint) -> Result<()> {
        if let Some(thread) = thread.filter(|&thread| thread != self.session.position().thread) {
            self.session.select_thread(thread).await?;
        }
        if let Some(frame) = frame.filter(|&frame| frame != self.session.position().frame) {
            self.session.select_frame(frame).await?;
        }
        Ok(())
    }
}
