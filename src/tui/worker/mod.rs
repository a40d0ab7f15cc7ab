//! Owns the session, and does one job at a time away from the screen.

mod details;
mod investigation;
mod pairing;
mod requests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::model::{Progress, Tick};
use raconteur_core::trace::Trace;
use raconteur_session::{
    BackgroundJob, ChunkList, ChunkQuery, Session, SessionError, SessionOptions, TickRange,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use self::investigation::Conclusion;
use self::pairing::Pairing;
use super::UiError;
use super::facts::{Details, HeapView, Name, Notes, Run, Scene};
use super::jobs::{Job, Update};
use super::look::text;
use super::overlays::Failure;
use super::panes::stack;
use crate::pairing::Export;

/// The last lines of output that are listed.
const MOST_OUTPUT_LINES: usize = 1_000_000;

/// What the worker begins with.
pub enum Subject {
    Trace(Trace, Box<SessionOptions>),
    Open(Box<Session>),
}

struct Worker {
    session: Session,
    outbox: UnboundedSender<Update>,
    export: Option<Export>,
    pairing: Pairing,
    report: Option<Conclusion>,
    investigation: Option<BackgroundJob<Conclusion>>,
    chunks: Option<ChunkList>,
    /// Which of the trace's programs the screen was last told of.
    program: u32,
    /// How many frames the screen wants.
    depth: usize,
    /// A live process has exited, and there is nothing left to look at.
    has_ended: bool,
}

/// Does the jobs until there are no more. Only a session that does not open is an error.
pub async fn serve(
    subject: Subject,
    export: Option<Export>,
    mut inbox: UnboundedReceiver<(Job, Progress)>,
    outbox: UnboundedSender<Update>,
) -> Result<(), UiError> {
    let Some((_, progress)) = inbox.recv().await else { return Ok(()) };
    let mut session = match subject {
        Subject::Trace(trace, options) => Session::glance_at(trace, *options, progress).await?,
        Subject::Open(session) => *session,
    };
    session.warm_up();
    let mut worker = Worker {
        pairing: Pairing::open(&session, outbox.clone()),
        program: session.place().program,
        session,
        outbox,
        export,
        report: None,
        investigation: None,
        chunks: None,
        depth: stack::FIRST_DEPTH,
        has_ended: false,
    };
    worker.send(Update::Run(worker.run()?));
    worker.tell_scene().await?;
    worker.send(Update::Done);

    while let Some((job, progress)) = inbox.recv().await {
        worker.catch_up();
        worker.session.set_progress(progress);
        let (activity, restarts) = (job.activity(), worker.session.gdb_restarts());
        match worker.work(job).await {
            Ok(()) | Err(SessionError::Cancelled) => {}
            Err(error) => worker.fail(activity, error),
        }
        if worker.session.gdb_restarts() > restarts {
            worker.send(Update::Said("gdb died, and was restarted at this tick.".into()));
        }
        worker.send(Update::Done);
    }
    worker.session.close().await;
    Ok(())
}

impl Worker {
    fn send(&self, update: Update) {
        // The screen closes before the worker does.
        let _ = self.outbox.send(update);
    }

    fn fail(&self, what: &str, why: impl ToString) {
        self.send(Update::Failed(Failure { what: what.into(), why: why.to_string() }));
    }

    async fn work(&mut self, job: Job) -> Result<()> {
        let update = match job {
            Job::Open => return self.tell_scene().await,
            Job::Settle => {
                if self.session.settle().await? {
                    self.tell_scene().await?;
                }
                return self.tell_user_start().await;
            }
            Job::Request(request) => {
                let from = self.session.position().tick;
                let done = self.perform(request).await;
                if self.session.position().tick != from {
                    self.depth = stack::FIRST_DEPTH;
                }
                // The session may have moved just before a cancel, and the screen must know.
                self.session.set_progress(Progress::default());
                return self.tell_scene().await.and(done);
            }
            Job::Look(_) if self.has_ended => Update::Details(Details::default()),
            Job::Look(inquiry) => {
                if std::mem::replace(&mut self.depth, inquiry.depth) != inquiry.depth {
                    self.tell_scene().await?;
                }
                let restarts = self.session.gdb_restarts();
                let mut details = details::look(&mut self.session, &inquiry).await?;
                // The value that gdb was asked for as it died shows only that.
                if self.session.gdb_restarts() > restarts {
                    details = details::look(&mut self.session, &inquiry).await?;
                }
                self.send(Update::Details(details));
                // A reader should not meet a file with no report just because it was quick.
                return if self.report.is_some() || inquiry.blind { self.export().await } else { Ok(()) };
            }
            Job::Investigate => {
                self.investigate().await;
                self.tell_notes();
                return Ok(());
            }
            Job::Source(path) => {
                let file = self.session.source_file(&path);
                Update::Source(path, file.map(|file| text::lines_of(&file.bytes).into()))
            }
            Job::Claims(_) => {
                self.session.check_new_claims().await?;
                self.tell_notes();
                return Ok(());
            }
            Job::Names => Update::Names(self.names()),
            Job::Heap { window, filter, page } => Update::Heap(
                self.heap_page(ChunkQuery { range: window, filter, pinned: self.chunks_told() }, page)
                    .await?,
            ),
            Job::Shape(window) => {
                // As much again on each side is ready for scrubbing there.
                let (first, last) = (window.first.back(window.ticks()), window.last + window.ticks());
                Update::Shape(self.session.call_depth(TickRange { first, last }).await?)
            }
            Job::Hits(_) => Update::Hits(self.session.breakpoint_hits().await?),
        };
        self.send(update);
        Ok(())
    }

    /// Tells the screen where the session is, and what has been noted.
    async fn tell_scene(&mut self) -> Result<()> {
        self.pairing.show(&self.session);
        let program = self.session.place().program;
        if std::mem::replace(&mut self.program, program) != program {
            self.chunks = None;
            self.send(Update::Run(self.run()?));
            self.tell_user_start().await?;
        }
        self.tell_notes();
        if self.has_ended {
            return Ok(());
        }
        let position = self.session.position().clone();
        let stack = self.session.stack(self.depth.max(position.frame + 1), None).await?;
        self.send(Update::Scene(Scene {
            tick: position.tick,
            thread: position.thread,
            site: position.site.to_string(),
            function: position.function,
            frames: stack.frames.into_iter().map(|numbered| numbered.frame).collect(),
            has_more_frames: stack.more,
            frame: position.frame,
        }));
        Ok(())
    }

    async fn tell_user_start(&self) -> Result<()> {
        self.send(Update::UserStart(self.session.first_user_tick().await?));
        Ok(())
    }

    fn tell_notes(&self) {
        self.send(Update::Notes(Notes {
            narration: self.session.narration().to_vec(),
            // Marks that cannot be read are reported when the user asks for one.
            marks: self.session.marks().map(|book| book.marks).unwrap_or_default(),
            breakpoints: self.session.breakpoints().breakpoints,
            agent: self.pairing.agent(),
        }));
    }

    /// That page, or the last, with its two neighbours.
    async fn heap_page(&mut self, query: ChunkQuery, page: usize) -> Result<HeapView> {
        let list = match self.chunks.take().filter(|list| list.query == query) {
            Some(list) => list,
            None => match details::unless_cancelled(self.session.list_chunks(query).await)? {
                Ok(list) => list,
                Err(error) => {
                    return Ok(HeapView { failure: Some(error.to_string()), ..HeapView::default() });
                }
            },
        };
        let list = self.chunks.insert(list);
        let first = page.min(list.total() / HeapView::PAGE).saturating_sub(1) * HeapView::PAGE;
        let chunks = list.page(first..first + 3 * HeapView::PAGE);
        Ok(HeapView { total: list.total(), chunks, first, live: list.live_bytes.clone(), failure: None })
    }

    fn run(&self) -> Result<Run> {
        let pid = Some(self.session.position().pid);
        let Some(overview) = self.session.overview() else {
            return Ok(Run { pid, is_live: self.is_live(), ..Run::default() });
        };
        let lines = self.session.output(0..0)?.total;
        let output = self.session.output(lines.saturating_sub(MOST_OUTPUT_LINES)..lines)?.items;
        // A process is listed once, as the last program that it ran.
        let programs = self.session.processes().processes.into_iter();
        let processes: BTreeMap<_, _> =
            programs.map(|program| (program.pid, program.argv.join(" "))).collect();
        let processes = processes.into_iter().collect();
        Ok(Run { pid, has_past: true, overview, output, processes, ..Run::default() })
    }

    fn is_live(&self) -> bool {
        let capabilities = self.session.capabilities();
        capabilities.forward && !capabilities.past
    }

    fn names(&self) -> Vec<Name> {
        let symbols = self.session.symbols();
        let file = |path: Arc<Path>| {
            let name = path.file_name()?.to_string_lossy().into_owned();
            Some(Name { name, is_file: true, line: Some((PathBuf::from(&*path), 1)) })
        };
        let is_written =
            |name: &str| !["_GLOBAL__", "__static_init", "__cxx_"].iter().any(|made| name.starts_with(made));
        let functions = symbols.user_functions().into_iter().filter(|function| is_written(&function.name));
        let functions = functions.map(|function| Name {
            name: function.name,
            is_file: false,
            line: function.source.map(|(path, line)| (PathBuf::from(&*path), line)),
        });
        functions.chain(symbols.user_source_files().into_iter().filter_map(file)).collect()
    }

    /// The ticks that allocated the chunks of the story.
    fn chunks_told(&self) -> Vec<Tick> {
        let Some(Ok((report, _))) = &self.report else { return Vec::new() };
        match &report.heap_context {
            _ if report.pid != self.session.position().pid => Vec::new(),
            Some(heap) => {
                let reuses = heap.reallocs_spanning_gap.iter().rev().map(|reuse| reuse.tick);
                std::iter::once(heap.dangling_chunk.allocated_tick).chain(reuses).collect()
            }
            None => report.ticks.get("allocated_at").copied().into_iter().collect(),
        }
    }

    async fn export(&mut self) -> Result<()> {
        let Some(export) = &self.export else { return Ok(()) };
        let report =
            self.report.as_ref().and_then(|report| report.as_ref().ok()).map(|(report, _)| &**report);
        if let Err(error) = export.write(&mut self.session, report).await? {
            self.fail("--export", error);
        }
        Ok(())
    }
}
