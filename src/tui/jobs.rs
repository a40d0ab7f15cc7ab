//! What the screen asks of the worker, and what it hears back.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use raconteur_core::model::{AnalysisReport, Claim, GuestAddr, Tick};
use raconteur_session::{CallDepth, Direction, Samples, StopperHits, TickRange};
use serde_json::Value as Json;

use super::facts::{Answer, Details, HeapView, LiveStop, Name, Notes, Run, Scene};
use super::look::highlight::Tokens;
use super::overlays::Failure;
use super::sources::Lines;
use super::story::Moment;
use crate::pairing::News;

/// More steps than this are a key held down, and must not run on after it is let go.
const MOST_REPEATS_WAITING: usize = 10;

/// A place to stop at.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Line(PathBuf, u32),
    Instruction(GuestAddr),
}

impl Place {
    /// As the operations take it.
    pub fn location(&self) -> String {
        match self {
            Place::Line(path, line) => format!("{}:{line}", path.display()),
            Place::Instruction(address) => format!("*{address}"),
        }
    }
}

/// Something that the user asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// A line for the table of operations.
    Operation(String),
    /// An operation that needs no argument, from a key.
    Move(&'static str),
    Seek(Tick),
    /// A seek to where a line of output was printed, counting from 1 for the last.
    SeekPrinted(usize),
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
    HearAgent(News),
    /// Follows the agent, or stops.
    FollowAgent,
    UndoAgent,
}

/// Which details the screen shows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inquiry {
    pub depth: usize,
    /// The text of the current line.
    pub code: String,
    pub watches: Vec<String>,
    pub unfolded: BTreeSet<String>,
    pub registers: bool,
    pub disassembly: bool,
    pub memory: bool,
    pub examined: Option<GuestAddr>,
    /// Say what pointers point into. That reads the whole heap, so it waits for the investigation.
    pub targets: bool,
    /// Leave out what would give the bug away.
    pub blind: bool,
    /// An expression that a lesson waits to come true.
    pub claim: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    Open,
    /// Replays up to the first position. Only the stack and the source can be shown before.
    Settle,
    Request(Request),
    Source(PathBuf),
    Look(Inquiry),
    Investigate,
    Names,
    Heap {
        window: TickRange,
        filter: String,
        page: usize,
    },
    Shape(TickRange),
    /// The breakpoints, by their numbers.
    Hits(Vec<u32>),
    /// The claims of the marks that have no outcome yet.
    Claims(Vec<Claim>),
}

impl Job {
    /// Whether it only adorns the screen, and so gives way to anything that the user asks for.
    pub fn gives_way(&self) -> bool {
        matches!(self, Job::Heap { .. } | Job::Shape(_) | Job::Hits(_) | Job::Claims(_))
    }

    /// Whether nothing else can be done until it is, so that there is no point in cancelling it.
    pub fn is_essential(&self) -> bool {
        matches!(self, Job::Open | Job::Settle)
    }

    pub fn activity(&self) -> &'static str {
        match self {
            Job::Open => "opening the recording",
            Job::Settle => "replaying",
            Job::Investigate => "investigating",
            Job::Request(Request::Seek(_) | Request::Scrub(..)) => "seeking",
            Job::Request(Request::Move(_)) => "running",
            Job::Request(_) => "working",
            Job::Source(_) | Job::Look(_) | Job::Names => "reading",
            Job::Claims(_) => "checking claims",
            Job::Heap { .. } => "reading the heap",
            Job::Shape(_) | Job::Hits(_) => "drawing the timeline",
        }
    }
}

#[derive(Debug)]
pub enum Update {
    /// The session has opened, or has gone to another process.
    Run(Run),
    /// The first tick of the user's code.
    UserStart(Tick),
    /// A live process has run on, so its report no longer holds.
    Ran(LiveStop),
    Scene(Scene),
    Notes(Notes),
    Details(Details),
    Report(Arc<AnalysisReport>, Vec<Moment>),
    NoReport(String),
    Source(PathBuf, Option<Lines>),
    Highlighted(PathBuf, usize, Vec<Tokens>),
    Names(Vec<Name>),
    Heap(HeapView),
    Shape(Samples<CallDepth>),
    Hits(StopperHits),
    Answer(Answer),
    /// The operation of this name succeeded.
    Performed(String),
    Said(String),
    /// An agent that has joined did something.
    Agent(News),
    Failed(Failure),
    /// The job is over, and the worker is free.
    Done,
}

/// The requests that wait while a job runs.
#[derive(Debug, Default)]
pub struct Queue(VecDeque<Request>);

impl Queue {
    /// A seek makes the moves just before it pointless, so the newest wins. Steps all count.
    pub fn push(&mut self, request: Request) {
        use Request::{Move, Scrub, Seek};
        match request {
            Seek(_) | Scrub(..) => {
                while self.0.pop_back_if(|last| matches!(last, Seek(_) | Scrub(..) | Move(_))).is_some() {}
            }
            _ if self.0.iter().rev().take_while(|last| **last == request).count() >= MOST_REPEATS_WAITING => {
                return;
            }
            _ => {}
        }
        self.0.push_back(request);
    }

    /// What an agent has done cannot be called off.
    pub fn drop_the_users(&mut self) {
        self.0.retain(|request| matches!(request, Request::HearAgent(_)));
    }

    pub fn pop(&mut self) -> Option<Request> {
        self.0.pop_front()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn starts_with_seek(&self) -> bool {
        matches!(self.0.front(), Some(Request::Seek(_) | Request::Scrub(..)))
    }

    pub fn has_seek(&self) -> bool {
        self.0.iter().any(|request| matches!(request, Request::Seek(_) | Request::Scrub(..)))
    }
}

#[cfg(test)]
mod tests {
    use super::Request::*;
    use super::*;

    fn waiting(requests: impl IntoIterator<Item = Request>) -> Vec<Request> {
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
