//! Everything that the panes draw from. Reading it never waits.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use raconteur_core::model::{AnalysisReport, GuestAddr, StackFrame, Suspect, Tick};
use raconteur_session::{FlameSpan, OutputLine, StoppointHits, TickRange};

use super::lesson::LessonRun;
use super::locks::LockView;
use super::race::Race;
use super::sources::{Lines, Sources};
use super::story::{self, StoryMoment};
use super::table::Table;
use super::view_model::{
    CodePlace, DepthPlot, Details, HeapView, PositionInfo, QueryResult, RunInfo, SessionNotes, SourceName,
    ValueRow,
};
use super::why_tree::WhyTree;

#[derive(Debug, Default)]
pub enum ReportStatus {
    #[default]
    Pending,
    /// The user wants to find the bug unaided.
    Withheld,
    Failed(String),
    /// A live process has moved since it was looked at. This says what there is to say.
    Outdated(String),
    Ready(Arc<AnalysisReport>),
}

#[derive(Debug, Default)]
pub struct UiState {
    pub run: RunInfo,
    pub report: ReportStatus,
    /// What a pending report has found.
    pub known_so_far: Vec<String>,
    /// What a pending report has handed over, with no suspects yet.
    pub early_report: Option<Arc<AnalysisReport>>,
    pub moments: Vec<StoryMoment>,
    /// The index of the suspect whose reason and chain show.
    pub chosen: usize,
    pub races: Vec<Race>,
    /// The index of the race that the Race pane and the timeline show.
    pub chosen_race: Option<usize>,
    pub position: Option<PositionInfo>,
    pub notes: SessionNotes,
    pub details: Details,
    /// The position that `details` belong to. They stay on the screen until newer ones come.
    pub details_position: Option<PositionInfo>,
    /// The values at the position before, by key.
    pub earlier_values: HashMap<String, String>,
    pub breakpoint_hits: StoppointHits,
    pub depth_plot: DepthPlot,
    pub locks: LockView,
    pub heap: Option<HeapView>,
    pub answer: Option<QueryResult>,
    pub why: Option<WhyTree>,
    pub table: Option<Table>,
    /// The calls in a window, or why they cannot be had.
    pub flame: Option<Result<Vec<FlameSpan>, String>>,
    /// How often each line with code ran, by file.
    pub line_counts: HashMap<PathBuf, HashMap<u32, u64>>,
    pub names: Option<Vec<SourceName>>,
    pub sources: Sources,
    pub course: Option<LessonRun>,

    /// Where the user is, or has asked to be.
    pub cursor: Tick,
    pub window: TickRange,
    pub open_file: Option<PathBuf>,
    /// Columns of source that are scrolled off to the left.
    pub pan: usize,
    pub search: String,
    /// The character of the selected line of output that the user has chosen.
    pub output_column: Option<usize>,
    pub heap_filter: String,
    /// Where in the flame chart the user has pointed.
    pub flame_tick: Option<Tick>,
    /// Whether the user has turned the lines' counts on or off.
    pub wants_counts: Option<bool>,
    pub unfolded: BTreeSet<String>,
    pub watches: Vec<String>,
    /// What the memory view shows, if not the top of the stack.
    pub examined: Option<GuestAddr>,
}

impl UiState {
    /// Whether it is known that the target is a core file or a live process.
    pub fn lacks_past(&self) -> bool {
        self.run.pid.is_some() && !self.run.has_past
    }

    pub fn why_no_past(&self) -> String {
        match self.run.is_live {
            true => "A live process has no past. To go back, record it first.".into(),
            false => "A core file has no past. To go back, record it: raconteur PROGRAM".into(),
        }
    }

    pub fn report(&self) -> Option<&AnalysisReport> {
        match &self.report {
            ReportStatus::Ready(report) => Some(report),
            ReportStatus::Pending => self.early_report.as_deref(),
            _ => None,
        }
    }

    /// The suspect that the moment at `index` is.
    pub fn suspect(&self, index: usize) -> Option<&Suspect> {
        self.report()?.suspects.get(index)
    }

    pub fn chosen_suspect(&self) -> Option<&Suspect> {
        self.suspect(self.chosen)
    }

    /// The report, if its ticks are those of the process in view.
    pub fn report_here(&self) -> Option<&AnalysisReport> {
        self.report().filter(|report| Some(report.pid) == self.run.pid)
    }

    pub fn moments_here(&self) -> &[StoryMoment] {
        if self.report_here().is_some() { &self.moments } else { &[] }
    }

    /// The tick that allocated the chunk which the story is about.
    pub fn guilty_allocation(&self) -> Option<Tick> {
        story::allocations(self.report_here()?).next()
    }

    /// The moment that the cursor is at. A crash inside a library call counts as that call's.
    pub fn current_moment(&self) -> Option<usize> {
        if self.lacks_past() {
            let site = &self.frame()?.site;
            return self.moments.iter().position(|moment| moment.site == *site);
        }
        let exact = self.moments_here().iter().position(|moment| moment.tick == self.cursor);
        let crash = self.report_here()?.crash.as_ref().filter(|crash| crash.tick == self.cursor);
        exact.or(crash.and(self.moments.iter().position(|moment| moment.is_outcome)))
    }

    pub fn race(&self) -> Option<&Race> {
        self.races.get(self.chosen_race?)
    }

    /// The chosen race, if it is in the process in view.
    pub fn race_here(&self) -> Option<&Race> {
        self.race().filter(|race| Some(race.pid) == self.run.pid)
    }

    /// The index of the access that the cursor is at. A suspect in the same run of its line counts as there.
    pub fn current_access(&self) -> Option<usize> {
        let accesses = &self.race_here()?.accesses;
        let moment = self.moments_here().iter().find(|moment| moment.tick == self.cursor);
        let exact = accesses.iter().position(|access| access.tick == self.cursor);
        exact.or_else(|| {
            accesses.iter().position(|it| moment.is_some_and(|moment| moment.is_run_of(&it.site, it.tick)))
        })
    }

    /// The tick of a mark, or of a key of the `ticks` of the report or of the chosen race.
    pub fn tick_named(&self, name: &str) -> Option<Tick> {
        let marked = self.notes.marks.iter().find(|mark| mark.name == name).map(|mark| mark.tick);
        let access = || self.race_here()?.accesses.iter().find(|access| access.key == name).map(|it| it.tick);
        marked.or_else(|| self.report_here()?.ticks.get(name).copied()).or_else(access)
    }

    pub fn frame(&self) -> Option<&StackFrame> {
        let position = self.position.as_ref()?;
        position.frames.get(position.frame)
    }

    pub fn current_line(&self) -> Option<(&Path, u32)> {
        let frame = self.frame()?;
        Some((Path::new(frame.path.as_ref()?), frame.line?))
    }

    /// The lines of the open file, if it has been read.
    pub fn open_lines(&self) -> Option<&Lines> {
        self.sources.lines(self.open_file.as_ref()?)
    }

    /// The text of the current line, if it has been read.
    pub fn current_code(&self) -> &str {
        self.current_line().and_then(|(path, line)| self.sources.line(path, line)).unwrap_or_default()
    }

    /// Whether it is known that there is no source to show.
    pub fn lacks_source(&self) -> bool {
        match &self.open_file {
            Some(path) => self.sources.was_sought(path) && self.sources.lines(path).is_none(),
            None => self.position.is_some(),
        }
    }

    /// The cursor on the clock that several processes share.
    pub fn time(&self) -> Option<Duration> {
        Some(self.run.lanes.as_ref()?.time_of(self.run.program, self.cursor))
    }

    /// Whether the line is printed by now.
    pub fn has_printed(&self, line: &OutputLine) -> bool {
        match self.run.lanes.as_ref().filter(|_| line.program != self.run.program) {
            Some(lanes) => Some(lanes.time_of(line.program, line.tick)) < self.time(),
            None => line.tick < self.cursor,
        }
    }

    pub fn shows_counts(&self) -> bool {
        self.run.has_past && self.wants_counts.unwrap_or(self.run.replays_quickly)
    }

    pub fn details_are_current(&self) -> bool {
        self.details_position == self.position
    }

    pub fn has_changed(&self, value: &ValueRow) -> bool {
        self.earlier_values.get(&value.key).is_some_and(|earlier| *earlier != value.value)
    }

    pub fn is_unfolded(&self, key: &str) -> bool {
        self.unfolded.contains(key)
    }

    pub fn breakpoint_on(&self, place: &CodePlace) -> Option<u32> {
        let is_there = |frame: &StackFrame| match place {
            CodePlace::Line(path, line) => {
                frame.line == Some(*line) && frame.path.as_deref() == path.to_str()
            }
            CodePlace::Instruction(address) => frame.address == *address,
        };
        self.notes.breakpoints.iter().find(|it| it.places.iter().any(is_there)).map(|found| found.id)
    }
}
