//! What the screen asks of the worker, and what it hears back.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use raconteur_core::model::{AnalysisReport, Claim, GuestAddr, Tick};
use raconteur_session::{
    CallDepth, Direction, FlameSpan, Lanes, LockLane, LockSpan, OutputLine, Query, Samples, StoppointHits,
    TickRange, Why,
};
use serde_json::Value as Json;

use super::appearance::highlight::Tokens;
use super::sources::Lines;
use super::story::StoryMoment;
use super::table::{TableRequest, TableSource, TableStatus, TableView};
use super::view_model::{
    Details, ErrorNotice, HeapView, LiveStop, PositionInfo, QueryResult, RunInfo, SessionNotes, SourceName,
};
use super::why_tree::WhyTree;
use crate::pairing::AgentNews;

/// How many frames of a stack are fetched at first.
pub const FIRST_DEPTH: usize = 200;

/// More steps than this are a key held down, and must not run on after it is let go.
const MOST_REPEATS_WAITING: usize = 10;

/// Something that the user asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum UiRequest {
    /// A line for the table of operations.
    Operation(String),
    /// An operation that needs no argument, from a key.
    Move(&'static str),
    Seek(Tick),
    /// A seek in another of the trace's programs.
    SeekIn(u32, Tick),
    /// A seek to where the line of output with this number was printed.
    SeekPrinted(usize),
    /// Lists some of the lines of output that come before this one.
    OutputBefore(usize),
    /// Ends the session on a live process, so that it can be recorded.
    Record,
    /// Shows a query in the table.
    Query(Query),
    ForgetQuery(Query),
    /// Goes to the next or the previous run of a line.
    LineRun(PathBuf, u32, Direction),
    Why(WhySubject),
    /// Unfolds the node of the tree that has this index and id, and perhaps goes to where its value was made.
    Unfold {
        index: usize,
        id: String,
        goes_there: bool,
    },
    /// Shows the memory that an expression points to, or else its own.
    Examine(String),
    /// A seek that leaves no narration. With a direction, it goes on to the user's code.
    Scrub(Tick, Option<Direction>),
    /// An operation, with its arguments.
    Call(&'static str, Json),
    /// An empty note removes the old one.
    Annotate {
        mark: String,
        note: String,
    },
    ExportReport(PathBuf),
    /// Takes up the breakpoints and watch expressions that are kept with the trace.
    RestoreKept,
    KeepWatch(String, bool),
    HearAgent(AgentNews),
    /// Follows the agent, or stops.
    FollowAgent,
    UndoAgent,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WhySubject {
    /// The current line.
    Line,
    /// The last run of this line, or else its next.
    OtherLine(PathBuf, u32),
    Value(String),
    /// A byte of the line of output with this number.
    Printed {
        line: usize,
        byte: usize,
    },
}

impl UiRequest {
    /// For a line of the prompt. A plain `why` is answered as a tree.
    pub fn of_line(line: String) -> UiRequest {
        match line.split_once(' ') {
            None if line == "why" => UiRequest::Why(WhySubject::Line),
            Some(("why", rest)) if !rest.contains("--") => {
                UiRequest::Why(WhySubject::Value(rest.trim().into()))
            }
            _ => UiRequest::Operation(line),
        }
    }

    /// The text that may hold an expression.
    pub fn expression(&mut self) -> Option<&mut String> {
        match self {
            UiRequest::Operation(text) | UiRequest::Why(WhySubject::Value(text)) => Some(text),
            UiRequest::Call(_, arguments) => match arguments.get_mut("expr")? {
                Json::String(text) => Some(text),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn is_seek(&self) -> bool {
        matches!(self, UiRequest::Seek(_) | UiRequest::Scrub(..))
    }
}

/// Which details the screen shows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DetailsQuery {
    pub depth: usize,
    /// The text of the current line.
    pub code: String,
    pub watches: Vec<String>,
    pub unfolded: BTreeSet<String>,
    pub registers: bool,
    pub disassembly: bool,
    /// The instructions of the accesses in view that have no source.
    pub racing_code: Vec<GuestAddr>,
    pub memory: bool,
    pub examined: Option<GuestAddr>,
    /// Say what pointers point into. That reads the whole heap, so it waits for the investigation.
    pub targets: bool,
    /// Leave out what would give the bug away.
    pub blind: bool,
    /// An expression that a lesson waits to come true.
    pub claim: Option<String>,
}

/// One piece of work for the worker. It answers with updates, the last of which is [`Update::Done`].
#[derive(Clone, Debug, PartialEq)]
pub enum UiJob {
    Open,
    /// Replays up to the first position. Only the stack and the source can be shown before.
    Settle,
    Request(UiRequest),
    Source(PathBuf),
    Details(DetailsQuery),
    Investigate,
    Names,
    Heap {
        window: TickRange,
        filter: String,
        page: usize,
    },
    CallDepth(TickRange),
    /// The calls in a window of so many columns.
    Flame(TickRange, usize),
    /// The holds and waits in a window of so many columns.
    LockLanes(TickRange, usize),
    LocksAt(Tick),
    LineCounts(PathBuf),
    /// When these lines of output were printed, which for buffered ones is before they were written.
    PrintedTicks(Range<usize>),
    /// Looks for the query's rows, for a moment.
    Fill(Query),
    TableView(Box<TableRequest>),
    /// The breakpoints, by their numbers.
    Hits(Vec<u32>),
    /// The claims of the marks that have no outcome yet.
    Claims(Vec<Claim>),
}

impl UiJob {
    /// Whether it only fills in a plot or a check, and so is cancelled for anything that the user asks for.
    pub fn gives_way(&self) -> bool {
        matches!(self, UiJob::Heap { .. } | UiJob::CallDepth(_) | UiJob::Hits(_) | UiJob::Claims(_))
            || matches!(self, UiJob::Flame(..) | UiJob::LineCounts(_) | UiJob::PrintedTicks(_))
            || matches!(self, UiJob::LockLanes(..) | UiJob::LocksAt(_))
    }

    /// Whether nothing else can be done until it is, so that there is no point in cancelling it.
    pub fn is_essential(&self) -> bool {
        matches!(self, UiJob::Open | UiJob::Settle)
    }

    pub fn activity(&self) -> &'static str {
        match self {
            UiJob::Open => "opening the recording",
            UiJob::Settle => "replaying",
            UiJob::Investigate => "investigating",
            UiJob::Request(request) if request.is_seek() => "seeking",
            UiJob::Request(UiRequest::Move(_)) => "running",
            UiJob::Request(UiRequest::Why(_) | UiRequest::Unfold { .. }) => "asking why",
            UiJob::Request(_) => "working",
            UiJob::Source(_) | UiJob::Details(_) | UiJob::Names => "reading",
            UiJob::Fill(_) => "searching the run",
            UiJob::TableView(_) => "reading the table",
            UiJob::PrintedTicks(_) => "reading the output",
            UiJob::Flame(..) => "following the calls",
            UiJob::LockLanes(..) | UiJob::LocksAt(_) => "following the locks",
            UiJob::LineCounts(_) => "counting lines",
            UiJob::Claims(_) => "checking claims",
            UiJob::Heap { .. } => "reading the heap",
            UiJob::CallDepth(_) | UiJob::Hits(_) => "drawing the timeline",
        }
    }
}

#[derive(Debug)]
pub enum Update {
    /// The session has opened, or has gone to another process.
    Run(RunInfo),
    /// Those of a long run, as this program sees them.
    Lanes(u32, Lanes),
    /// The first tick of the user's code.
    UserStart(Tick),
    /// A live process has run on, so its report no longer holds.
    Ran(LiveStop),
    Position(PositionInfo),
    Notes(SessionNotes),
    Details(Details),
    Report(Arc<AnalysisReport>, Vec<StoryMoment>),
    NoReport(String),
    Source(PathBuf, Option<Lines>),
    Highlighted(PathBuf, usize, Vec<Tokens>),
    Names(Vec<SourceName>),
    Heap(HeapView),
    /// Lines that come just before the one with this number.
    OutputBefore(usize, Vec<OutputLine>),
    CallDepth(Samples<CallDepth>),
    Hits(StoppointHits),
    Answer(QueryResult),
    /// A new table, perhaps with its first rows.
    Table(TableSource, TableStatus, Option<Box<TableView>>),
    TableStatus(TableSource, TableStatus),
    TableView(Box<TableRequest>, Box<TableView>),
    /// The search for the table's rows has failed.
    TableStopped,
    /// Those of the lines of output from this number on.
    PrintedTicks(usize, Vec<Tick>),
    Flame(Result<Vec<FlameSpan>, String>),
    LockLanes(Vec<LockLane>),
    LocksAt(Tick, Vec<LockSpan>),
    LineCounts(PathBuf, HashMap<u32, u64>),
    Why(WhyTree),
    /// The answer for the node of the tree that has this index and id.
    Unfolded(usize, String, Box<Why>),
    Examined(GuestAddr),
    /// The watch expressions that were kept with the trace.
    Watches(Vec<String>),
    /// The operation of this name succeeded.
    Performed(String),
    /// A sentence for the status line.
    Said(String),
    /// An agent that has joined did something.
    Agent(AgentNews),
    Failed(ErrorNotice),
    /// The job is over, and the worker is free.
    Done,
}

/// The requests that wait while a job runs.
#[derive(Debug, Default)]
pub struct Queue(VecDeque<UiRequest>);

impl Queue {
    /// A seek makes the moves just before it pointless, so the newest wins. Steps all count.
    pub fn push(&mut self, request: UiRequest) {
        if request.is_seek() {
            while self.0.pop_back_if(|last| last.is_seek() || matches!(last, UiRequest::Move(_))).is_some() {}
        } else if self.0.iter().rev().take_while(|last| **last == request).count() >= MOST_REPEATS_WAITING {
            return;
        }
        self.0.push_back(request);
    }

    /// Drops the user's requests. What an agent has done cannot be called off, and what is kept must not be lost.
    pub fn drop_users_requests(&mut self) {
        self.0.retain(|request| {
            matches!(request, UiRequest::HearAgent(_) | UiRequest::RestoreKept | UiRequest::KeepWatch(..))
        });
    }

    pub fn pop(&mut self) -> Option<UiRequest> {
        self.0.pop_front()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn starts_with_seek(&self) -> bool {
        self.0.front().is_some_and(UiRequest::is_seek)
    }

    pub fn has_seek(&self) -> bool {
        self.0.iter().any(UiRequest::is_seek)
    }
}

#[cfg(test)]
mod tests {
    use super::UiRequest::*;
    use super::*;

    fn waiting(requests: impl IntoIterator<Item = UiRequest>) -> Vec<UiRequest> {
        let mut queue = Queue::default();
        requests.into_iter().for_each(|request| queue.push(request));
        queue.0.into()
    }

    #[test]
    fn the_newest_seek_wins_unless_something_was_asked_at_an_older_one() {
        assert_eq!(waiting([Move("next"), Scrub(Tick(1), None), Seek(Tick(2))]), [Seek(Tick(2))]);
        let asked = [Seek(Tick(1)), Operation("p p".into()), Seek(Tick(2)), Move("next"), Move("next")];
        assert_eq!(waiting(asked.clone()), asked);
    }

    #[test]
    fn a_held_key_does_not_pile_up() {
        assert_eq!(waiting(vec![Move("next"); 500]).len(), MOST_REPEATS_WAITING);
    }
}
