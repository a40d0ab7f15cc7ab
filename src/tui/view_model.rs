//! What the worker has found out, in the form in which the panes show it.

use std::collections::HashMap;
use std::path::PathBuf;

use raconteur_core::model::{Chunk, GuestAddr, NarrationLine, Pid, StackFrame, ThreadId, Tick};
use raconteur_session::{
    Breakpoint, CallDepth, Lanes, Mark, OutputLine, Query, RunOverview, Samples, TickRange,
};

/// What holds for the whole of one process.
#[derive(Debug, Default)]
pub struct RunInfo {
    pub pid: Option<Pid>,
    /// Which of the trace's programs it is.
    pub program: u32,
    /// The processes on their shared clock, if there are several.
    pub lanes: Option<Lanes>,
    /// False for a core file or a live process, which is always at tick 0.
    pub has_past: bool,
    pub is_live: bool,
    /// Whether a replay is quick enough to be made unasked.
    pub replays_quickly: bool,
    /// The first tick of the user's code, once it is known.
    pub user_start: Tick,
    pub overview: RunOverview,
    /// When this process wrote output.
    pub output_ticks: Vec<Tick>,
    /// The end of the output of all processes, and how many lines come before that.
    pub output: Vec<OutputLine>,
    pub output_before: usize,
    /// Every process of the trace, with its command line.
    pub processes: Vec<(Pid, String)>,
}

/// Why a live process is no longer running.
#[derive(Debug)]
pub enum LiveStop {
    Paused,
    Signalled,
    /// With how: `exited with status 0`.
    Ended(String),
}

/// Where the session is.
#[derive(Clone, Debug, PartialEq)]
pub struct PositionInfo {
    pub tick: Tick,
    pub thread: ThreadId,
    pub site: String,
    pub function: Option<String>,
    /// Innermost first.
    pub frames: Vec<StackFrame>,
    pub has_more_frames: bool,
    /// The selected one of `frames`.
    pub frame: usize,
}

/// What the user has added, and what has been said.
#[derive(Debug, Default)]
pub struct SessionNotes {
    pub narration: Vec<NarrationLine>,
    pub marks: Vec<Mark>,
    pub breakpoints: Vec<Breakpoint>,
    pub queries: Vec<Query>,
    pub agent: Option<Agent>,
}

/// An agent that has joined.
#[derive(Clone, Debug)]
pub struct Agent {
    pub is_followed: bool,
    pub site: String,
}

/// What there is to see at a position. Only what shows is asked for.
#[derive(Debug, Default)]
pub struct Details {
    pub values: Vec<ValueRow>,
    /// The earlier tick that the variables are from, if their frame cannot be read now.
    pub as_of: Option<Tick>,
    pub threads: Vec<(ThreadId, String)>,
    pub registers: Vec<ValueRow>,
    pub instructions: Vec<InstructionRow>,
    /// The instructions around each address of the query's `racing_code`.
    pub racing_code: HashMap<GuestAddr, Vec<InstructionRow>>,
    pub memory: Option<(GuestAddr, Vec<u8>)>,
    /// The query's claim, if it is true here.
    pub true_claim: Option<String>,
}

/// One line of the tree of values.
#[derive(Clone, Debug, Default)]
pub struct ValueRow {
    /// Names the row from one moment to the next.
    pub key: String,
    pub depth: usize,
    pub name: String,
    pub value: String,
    pub type_name: String,
    /// The class that it really points to.
    pub dynamic_type: Option<String>,
    /// It is an entry of a map, and its name is the key.
    pub is_entry: bool,
    pub is_available: bool,
    /// It is optimised out here, and this is the earlier tick at which it had `value`.
    pub as_of: Option<Tick>,
    pub is_watch: bool,
    /// It is no value, and only says why the variables are missing.
    pub is_notice: bool,
    pub unfolds: bool,
    pub expression: Option<String>,
    pub points_to: Option<GuestAddr>,
    pub target: Option<Pointee>,
}

impl ValueRow {
    /// What it points into, if following it would be a bug.
    pub fn alarm(&self) -> Option<&str> {
        self.target.as_ref().filter(|target| target.is_alarming).map(|target| target.words.as_str())
    }
}

/// What a pointer points into.
#[derive(Clone, Debug)]
pub struct Pointee {
    pub words: String,
    /// Whether following the pointer would be a bug.
    pub is_alarming: bool,
}

#[derive(Clone, Debug)]
pub struct InstructionRow {
    pub address: GuestAddr,
    pub text: String,
    /// Set on the first instruction shown of each function.
    pub function: Option<String>,
}

/// The chunks of a window.
#[derive(Debug, Default)]
pub struct HeapView {
    /// How many there are. Those of the story come first.
    pub total: usize,
    /// A few pages of them, from number `first` on.
    pub chunks: Vec<Chunk>,
    pub first: usize,
    pub live: Samples<u64>,
    pub failure: Option<String>,
}

impl HeapView {
    /// More than a screen holds, so a page and its neighbours cover all that shows.
    pub const PAGE: usize = 256;

    pub fn chunk(&self, index: usize) -> Option<&Chunk> {
        self.chunks.get(index.checked_sub(self.first)?)
    }
}

/// The call depth, from the last few scans, so that zooming shows something at once.
#[derive(Debug, Default)]
pub struct DepthPlot(Vec<Samples<CallDepth>>);

impl DepthPlot {
    const SCANS_KEPT: usize = 8;

    /// Keeps the finest first, and always the coarsest, which cost the most.
    pub fn add(&mut self, scan: Samples<CallDepth>) {
        if self.0.len() == DepthPlot::SCANS_KEPT {
            self.0.remove(0);
        }
        self.0.insert(self.0.partition_point(|known| known.range.ticks() < scan.range.ticks()), scan);
    }

    pub fn over(&self, slice: TickRange) -> Option<CallDepth> {
        self.0.iter().find_map(|scan| scan.over(slice))?.iter().copied().reduce(CallDepth::merge)
    }

    /// Whether some scan is fine enough for every column of `window`.
    pub fn resolves(&self, window: TickRange, columns: usize) -> bool {
        let needed = window.ticks().min(2 * columns as u64);
        self.0.iter().filter_map(|scan| scan.over(window)).any(|buckets| buckets.len() as u64 >= needed)
    }
}

/// The result of a question.
#[derive(Debug, Default)]
pub struct QueryResult {
    pub question: String,
    /// Each with the moment that it speaks of.
    pub lines: Vec<(String, Option<Tick>)>,
    /// The program that was asked, and those of the ticks that lie in another.
    pub program: u32,
    pub elsewhere: Vec<(Tick, u32)>,
    /// For each line that shows a value: its index, an expression for the value, and the tick at which that holds.
    pub values: Vec<(usize, String, Tick)>,
}

/// A function or a file of the user's.
#[derive(Debug)]
pub struct SourceName {
    pub name: String,
    pub is_file: bool,
    pub line: Option<(PathBuf, u32)>,
}

/// A place to stop at.
#[derive(Clone, Debug, PartialEq)]
pub enum CodePlace {
    Line(PathBuf, u32),
    Instruction(GuestAddr),
}

impl CodePlace {
    /// As the operations take it.
    pub fn location(&self) -> String {
        match self {
            CodePlace::Line(path, line) => format!("{}:{line}", path.display()),
            CodePlace::Instruction(address) => format!("*{address}"),
        }
    }
}

/// What failed, and why, for a popup.
#[derive(Clone, Debug)]
pub struct ErrorNotice {
    pub what: String,
    pub why: String,
}

impl ErrorNotice {
    pub fn new(what: &str, why: impl ToString) -> ErrorNotice {
        ErrorNotice { what: what.into(), why: why.to_string() }
    }
}
