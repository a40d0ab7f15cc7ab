//! Owns the session, and does one job at a time away from the screen.

mod details;
mod flame;
mod investigation;
mod pairing;
mod requests;
mod table;
mod why;

use std::collections::BTreeMap;

use raconteur_core::Result;
use raconteur_core::model::Progress;
use raconteur_core::trace::Trace;
use raconteur_session::{
    ChunkList, ChunkQuery, LaneReader, ReleasedProcess, Session, SessionError, SessionOptions, TickRange,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use self::investigation::ReportJob;
use self::pairing::Pairing;
use super::appearance::text;
use super::jobs::{FIRST_DEPTH, UiJob, Update};
use super::story;
use super::view_model::{Details, ErrorNotice, HeapView, PositionInfo, RunInfo, SessionNotes};
use crate::pairing::Export;
use crate::tui::error::UiError;

/// So many lines of output are listed at first, from the end, and so many more when asked.
const OUTPUT_PAGE: usize = 1_000_000;

/// What the worker begins with.
pub enum SessionSource {
    Trace(Trace, Box<SessionOptions>),
    Open(Box<Session>),
}

struct SessionWorker {
    session: Session,
    outbox: UnboundedSender<Update>,
    export: Option<Export>,
    pairing: Pairing,
    investigation: ReportJob,
    chunks: Option<ChunkList>,
    /// Which of the trace's programs the screen was last told of.
    program: u32,
    /// How many frames the screen wants.
    depth: usize,
    /// A live process has exited, and there is nothing left to look at.
    has_ended: bool,
    /// The live process, once gdb has let go of it for the recorder.
    released: Option<ReleasedProcess>,
    is_on_rr: bool,
    /// The object of the last history in the table, as gdb names it and as the user did.
    history_object: Option<(String, String)>,
}

/// Does the jobs until there are no more, or a live process is to be recorded. Only a session that does not open
/// is an error.
pub async fn serve(
    source: SessionSource,
    export: Option<Export>,
    mut inbox: UnboundedReceiver<(UiJob, Progress)>,
    outbox: UnboundedSender<Update>,
) -> Result<Option<ReleasedProcess>, UiError> {
    let Some((_, progress)) = inbox.recv().await else { return Ok(None) };
    let is_on_rr = matches!(&source, SessionSource::Trace(trace, _) if trace.is_by_rr());
    let mut session = match source {
        SessionSource::Trace(trace, options) => Session::preview(trace, *options, progress).await?,
        SessionSource::Open(session) => *session,
    };
    session.warm_up();
    let mut worker = SessionWorker {
        pairing: Pairing::open(&session, outbox.clone()),
        program: session.place().program,
        session,
        outbox,
        export,
        investigation: ReportJob::default(),
        chunks: None,
        depth: FIRST_DEPTH,
        has_ended: false,
        released: None,
        is_on_rr,
        history_object: None,
    };
    worker.send_run()?;
    worker.send_position().await?;
    worker.send(Update::Done);

    while let Some((job, progress)) = inbox.recv().await {
        if worker.investigation.try_join(&mut worker.session) {
            worker.send(worker.notes());
        }
        worker.session.set_progress(progress);
        let (activity, restarts) = (job.activity(), worker.session.gdb_restarts());
        match worker.work(job).await {
            Ok(()) | Err(SessionError::Cancelled) => {}
            Err(error) => worker.fail(activity, error),
        }
        if worker.released.is_some() {
            return Ok(worker.released);
        }
        if worker.session.gdb_restarts() > restarts {
            worker.say("gdb died, and was restarted at this tick.");
        }
        worker.send(Update::Done);
    }
    worker.session.close().await;
    Ok(None)
}

impl SessionWorker {
    fn send(&self, update: Update) {
        // The screen closes before the worker does.
        let _ = self.outbox.send(update);
    }

    fn fail(&self, what: &str, why: impl ToString) {
        self.send(Update::Failed(ErrorNotice::new(what, why)));
    }

    fn say(&self, sentence: impl Into<String>) {
        self.send(Update::Said(sentence.into()));
    }

    async fn work(&mut self, job: UiJob) -> Result<()> {
        let update = match job {
            UiJob::Open => return self.send_position().await,
            UiJob::Settle => {
                if self.session.settle().await? {
                    self.send_position().await?;
                }
                Update::UserStart(self.session.first_user_tick().await?)
            }
            UiJob::Request(request) => {
                let from = self.session.position().tick;
                let done = self.perform(request).await;
                if self.released.is_some() {
                    return done;
                }
                if self.session.position().tick != from {
                    self.depth = FIRST_DEPTH;
                }
                // The session may have moved just before a cancel, and the screen must know.
                self.session.set_progress(Progress::default());
                return self.send_position().await.and(done);
            }
            UiJob::Details(_) if self.has_ended => Update::Details(Details::default()),
            UiJob::Details(query) => {
                if std::mem::replace(&mut self.depth, query.depth) != query.depth {
                    self.send_position().await?;
                }
                let restarts = self.session.gdb_restarts();
                let mut details = details::look(&mut self.session, &query).await?;
                // The value that gdb was asked for as it died shows only that.
                if self.session.gdb_restarts() > restarts {
                    details = details::look(&mut self.session, &query).await?;
                }
                self.send(Update::Details(details));
                // A reader should not meet a file with no report just because it was quick.
                let is_complete = self.investigation.has_ended() || query.blind;
                return if is_complete { self.export().await } else { Ok(()) };
            }
            UiJob::Investigate => {
                self.investigation.start(&mut self.session, self.outbox.clone()).await;
                self.notes()
            }
            UiJob::Source(path) => {
                let file = self.session.source_file(&path);
                Update::Source(path, file.map(|file| text::lines_of(&file.bytes).into()))
            }
            UiJob::Claims(_) => {
                self.session.check_new_claims().await?;
                self.notes()
            }
            UiJob::Names => Update::Names(details::names(self.session.symbols())),
            UiJob::Heap { window, filter, page } => Update::Heap(self.heap_page(window, filter, page).await?),
            UiJob::CallDepth(window) => {
                // As much again on each side is ready for scrubbing there.
                let (first, last) = (window.first.back(window.ticks()), window.last + window.ticks());
                Update::CallDepth(self.session.call_depth(TickRange { first, last }).await?)
            }
            UiJob::Flame(window, columns) => {
                let spans = details::unless_cancelled(self.session.flame_chart(window, columns).await)?;
                Update::Flame(
                    spans
                        .map(|spans| flame::join_narrow(spans, window, columns))
                        .map_err(|error| error.to_string()),
                )
            }
            // Nobody asked for them, so locks that cannot be followed are only not drawn.
            UiJob::LockLanes(window, columns) => {
                let lanes = self.session.lock_lanes(window, columns).await;
                Update::LockLanes(details::unless_cancelled(lanes)?.unwrap_or_default())
            }
            UiJob::LocksAt(tick) => {
                let spans = self.session.locks_at(tick).await;
                Update::LocksAt(tick, details::unless_cancelled(spans)?.unwrap_or_default())
            }
            UiJob::LineCounts(path) => {
                let counted = self.session.line_counts(Some(&path.to_string_lossy()), 0..usize::MAX).await;
                // Nobody asked for them, so a file that cannot be counted only has no counts.
                let lines = details::unless_cancelled(counted)?.into_iter().flat_map(|counts| {
                    let ran = counts.items.into_iter().map(|it| (it.line, it.count));
                    ran.chain(counts.never_ran.into_iter().map(|line| (line, 0)))
                });
                Update::LineCounts(path, lines.collect())
            }
            UiJob::PrintedTicks(lines) => {
                let printed = self.session.printed_run_output(lines.clone()).await?.items;
                Update::PrintedTicks(lines.start, printed.into_iter().map(|line| line.tick).collect())
            }
            UiJob::Fill(query) => self.fill(query).await?,
            UiJob::TableView(request) => {
                let view = self.table_view(&request).await?;
                Update::TableView(request, view.into())
            }
            UiJob::Hits(_) => Update::Hits(self.session.breakpoint_hits().await?),
        };
        self.send(update);
        Ok(())
    }

    /// Tells the screen where the session is, and what has been noted.
    async fn send_position(&mut self) -> Result<()> {
        self.pairing.show(&self.session);
        let program = self.session.place().program;
        if std::mem::replace(&mut self.program, program) != program {
            self.chunks = None;
            self.send_run()?;
            self.send(Update::UserStart(self.session.first_user_tick().await?));
        }
        self.send(self.notes());
        if self.has_ended {
            return Ok(());
        }
        let position = self.session.position().clone();
        let stack = self.session.stack(self.depth.max(position.frame + 1), None).await?;
        self.send(Update::Position(PositionInfo {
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

    fn notes(&self) -> Update {
        Update::Notes(SessionNotes {
            narration: self.session.narration().to_vec(),
            // Marks that cannot be read are reported when the user asks for one.
            marks: self.session.marks().map(|book| book.marks).unwrap_or_default(),
            breakpoints: self.session.breakpoints().breakpoints,
            queries: self.session.kept_queries().unwrap_or_default(),
            agent: self.pairing.agent(),
        })
    }

    /// That page, or the last, with its two neighbours.
    async fn heap_page(&mut self, range: TickRange, filter: String, page: usize) -> Result<HeapView> {
        let report = self.investigation.report().filter(|report| report.pid == self.session.position().pid);
        let query =
            ChunkQuery { range, filter, pinned: report.into_iter().flat_map(story::allocations).collect() };
        let listed = match self.chunks.take().filter(|list| list.query == query) {
            Some(list) => Ok(list),
            None => details::unless_cancelled(self.session.list_chunks(query).await)?,
        };
        let list = match listed {
            Ok(list) => self.chunks.insert(list),
            Err(error) => return Ok(HeapView { failure: Some(error.to_string()), ..HeapView::default() }),
        };
        let first = page.min(list.total() / HeapView::PAGE).saturating_sub(1) * HeapView::PAGE;
        let chunks = list.page(first..first + 3 * HeapView::PAGE);
        Ok(HeapView { total: list.total(), chunks, first, live: list.live_bytes.clone(), failure: None })
    }

    fn send_run(&self) -> Result<()> {
        let (mut run, reader) = (self.run()?, self.session.lane_reader());
        let (program, outbox) = (run.program, self.outbox.clone());
        run.lanes = reader.as_ref().filter(|it| it.is_quick()).map(LaneReader::read).transpose()?;
        self.send(Update::Run(run));
        if let Some(slow) = reader.filter(|it| !it.is_quick()) {
            std::thread::spawn(move || {
                slow.read().is_ok_and(|it| outbox.send(Update::Lanes(program, it)).is_ok())
            });
        }
        Ok(())
    }

    fn run(&self) -> Result<RunInfo> {
        let pid = Some(self.session.position().pid);
        let Some(overview) = self.session.overview() else {
            return Ok(RunInfo { pid, is_live: self.is_live(), ..RunInfo::default() });
        };
        let lines = self.session.run_output(0..0)?.total;
        let output_before = lines.saturating_sub(OUTPUT_PAGE);
        let output = self.session.run_output(output_before..lines)?.items;
        let program = self.session.place().program;
        let output_ticks =
            output.iter().filter(|line| line.program == program).map(|line| line.tick).collect();
        // A process is listed once, as the last program that it ran.
        let programs = self.session.processes().processes.into_iter();
        let processes: BTreeMap<_, _> =
            programs.map(|program| (program.pid, program.argv.join(" "))).collect();
        let processes = processes.into_iter().collect();
        let replays_quickly = !self.is_on_rr;
        Ok(RunInfo {
            pid,
            program,
            output_ticks,
            has_past: true,
            replays_quickly,
            overview,
            output,
            output_before,
            processes,
            ..RunInfo::default()
        })
    }

    fn is_live(&self) -> bool {
        let capabilities = self.session.capabilities();
        capabilities.forward && !capabilities.past
    }

    async fn export(&mut self) -> Result<()> {
        let Some(export) = &self.export else { return Ok(()) };
        if let Err(error) = export.write(&mut self.session, self.investigation.report()).await? {
            self.fail("--export", error);
        }
        Ok(())
    }
}
