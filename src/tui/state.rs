//! Everything that the panes draw from. Reading it never waits.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use raconteur_core::model::{AnalysisReport, GuestAddr, StackFrame, Tick};
use raconteur_session::{StopperHits, TickRange};

use super::facts::{Answer, Details, HeapView, Name, Notes, Run, Scene, Shape, ValueRow};
use super::jobs::Place;
use super::lesson::Course;
use super::sources::Sources;
use super::story::Moment;

#[derive(Debug, Default)]
pub enum Verdict {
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
pub struct State {
    pub run: Run,
    pub verdict: Verdict,
    /// What a pending report has found.
    pub known_so_far: Vec<String>,
    pub moments: Vec<Moment>,
    pub scene: Option<Scene>,
    pub notes: Notes,
    pub details: Details,
    /// The scene that `details` belong to. They stay on the screen until newer ones come.
    pub details_scene: Option<Scene>,
    /// The values at the position before, by key.
    pub earlier_values: HashMap<String, String>,
    pub breakpoint_hits: StopperHits,
    pub shape: Shape,
    pub heap: Option<HeapView>,
    pub answer: Option<Answer>,
    pub names: Option<Vec<Name>>,
    pub sources: Sources,
    pub course: Option<Course>,

    /// Where the user is, or has asked to be.
    pub cursor: Tick,
    pub window: TickRange,
    pub open_file: Option<PathBuf>,
    /// Columns of source that are scrolled off to the left.
    pub pan: usize,
    pub search: String,
    pub heap_filter: String,
    pub unfolded: BTreeSet<String>,
    pub watches: Vec<String>,
    /// What the memory view shows, if not the top of the stack.
    pub examined: Option<GuestAddr>,
}

impl State {
    /// Whether it is known that the target is a core file or a live process.
    pub fn lacks_past(&self) -> bool {
        self.run.pid.is_some() && !self.run.has_past
    }

    pub fn why_no_past(&self) -> String {
        let target = if self.run.is_live { "live process" } else { "core file" };
        format!("A {target} has no past. To go back, record it: raconteur PROGRAM")
    }

    pub fn report(&self) -> Option<&AnalysisReport> {
        match &self.verdict {
            Verdict::Ready(report) => Some(report),
            _ => None,
        }
    }

    /// The report, if its ticks are those of the process in view.
    pub fn report_here(&self) -> Option<&AnalysisReport> {
        self.report().filter(|report| Some(report.pid) == self.run.pid)
    }

    pub fn moments_here(&self) -> &[Moment] {
        if self.report_here().is_some() { &self.moments } else { &[] }
    }

    /// The tick that allocated the chunk which the story is about.
    pub fn guilty_allocation(&self) -> Option<Tick> {
        let report = self.report_here()?;
        let dangling = report.heap_context.as_ref().map(|heap| heap.dangling_chunk.allocated_tick);
        dangling.or(report.ticks.get("allocated_at").copied())
    }

    /// The moment that the cursor is at. A crash inside a library call counts as that call's.
    pub fn current_moment(&self) -> Option<usize> {
        if self.lacks_past() {
            return self
                .moments
                .iter()
                .position(|moment| Some(&moment.site) == self.frame().map(|frame| &frame.site));
        }
        let exact = self.moments_here().iter().position(|moment| moment.tick == self.cursor);
        let crash = self.report_here()?.crash.as_ref().filter(|crash| crash.tick == self.cursor);
        exact.or(crash.and(self.moments.len().checked_sub(1)))
    }

    /// The tick of a mark, or of a key of the report's `ticks`.
    pub fn tick_named(&self, name: &str) -> Option<Tick> {
        let marked = self.notes.marks.iter().find(|mark| mark.name == name).map(|mark| mark.tick);
        marked.or_else(|| self.report_here()?.ticks.get(name).copied())
    }

    pub fn frame(&self) -> Option<&StackFrame> {
        let scene = self.scene.as_ref()?;
        scene.frames.get(scene.frame)
    }

    pub fn current_line(&self) -> Option<(&Path, u32)> {
        let frame = self.frame()?;
        Some((Path::new(frame.path.as_ref()?), frame.line?))
    }

    /// Whether it is known that there is no source to show.
    pub fn lacks_source(&self) -> bool {
        match &self.open_file {
            Some(path) => self.sources.was_sought(path) && self.sources.lines(path).is_none(),
            None => self.scene.is_some(),
        }
    }

    pub fn details_are_current(&self) -> bool {
        self.details_scene == self.scene
    }

    pub fn has_changed(&self, value: &ValueRow) -> bool {
        self.earlier_values.get(&value.key).is_some_and(|earlier| *earlier != value.value)
    }

    pub fn is_unfolded(&self, key: &str) -> bool {
        self.unfolded.contains(key)
    }

    pub fn breakpoint_on(&self, place: &Place) -> Option<u32> {
        let is_there = |frame: &StackFrame| match place {
            Place::Line(path, line) => frame.line == Some(*line) && frame.path.as_deref() == path.to_str(),
            Place::Instruction(address) => frame.address == *address,
        };
        self.notes
            .breakpoints
            .iter()
            .find(|breakpoint| breakpoint.places.iter().any(is_there))
            .map(|found| found.id)
    }
}
