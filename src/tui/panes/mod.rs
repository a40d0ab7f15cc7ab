//! The panes. Each turns the state into lines, and knows nothing of the session or the keyboard.
//!
//! A pane is a variant of [`Pane`], a function that gives its rows, its key hints, and a place in `layout`.

mod chain;
pub mod flame;
mod heap;
pub mod journal;
mod lanes;
pub mod lesson;
pub mod list;
mod machine;
pub mod output;
mod plot;
pub mod processes;
pub mod race;
pub mod report;
pub mod source;
pub mod stack;
pub mod table;
pub mod timeline;
pub mod track;
mod values;
mod view;
mod why;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use self::list::{ListRows, ListState};
pub use self::view::PaneView;
use super::settings::keymap::{Action, KeyHint};
use super::state::UiState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pane {
    Lesson,
    Report,
    Source,
    Race,
    Disassembly,
    Stack,
    Locals,
    Registers,
    Memory,
    Narration,
    Output,
    Marks,
    Answer,
    Table,
    Why,
    Timeline,
    Heap,
    Flame,
    Processes,
}

/// Each pane's letter in the menu of panes, and the action that goes straight there.
pub const PANE_KEYS: [(Pane, char, Option<Action>); 19] = [
    (Pane::Report, 'r', Some(Action::ToReport)),
    (Pane::Source, 's', Some(Action::ToSource)),
    (Pane::Stack, 'k', Some(Action::ToStack)),
    (Pane::Locals, 'l', Some(Action::ToLocals)),
    (Pane::Output, 'o', Some(Action::ToOutput)),
    (Pane::Table, 't', Some(Action::ToTable)),
    (Pane::Why, 'w', Some(Action::ToWhy)),
    (Pane::Timeline, 'i', Some(Action::ToTimeline)),
    (Pane::Race, 'c', None),
    (Pane::Heap, 'h', None),
    (Pane::Flame, 'f', None),
    (Pane::Processes, 'p', None),
    (Pane::Narration, 'n', None),
    (Pane::Marks, 'm', None),
    (Pane::Answer, 'a', None),
    (Pane::Registers, 'g', None),
    (Pane::Memory, 'x', None),
    (Pane::Disassembly, 'd', None),
    (Pane::Lesson, 'e', None),
];

/// These stand in for the pairs of keys, whose backward halves need a past.
pub const LIVE_HINTS: [KeyHint; 5] = [
    (&[Action::Continue], "continue"),
    (&[Action::Record], "record"),
    (&[Action::Next], "next"),
    (&[Action::Step], "in"),
    (&[Action::Finish], "out"),
];

/// For a race that is chosen, and for another that could be.
pub const RACE_HINTS: [KeyHint; 2] =
    [(&[Action::PreviousAccess, Action::NextAccess], "other access"), (&[Action::NextRace], "next race")];

impl Pane {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Some panes have a tab only once there is something to show in them.
    pub fn exists(self, state: &UiState) -> bool {
        match self {
            Pane::Lesson => state.course.is_some(),
            Pane::Answer => state.answer.is_some(),
            Pane::Table => state.table.is_some(),
            Pane::Race => state.race().is_some(),
            Pane::Flame => state.run.has_past,
            Pane::Processes => state.run.lanes.is_some(),
            Pane::Why => state.why.is_some(),
            _ => true,
        }
    }

    /// The pane whose rows this one shows: with no source, disassembly takes its place.
    pub fn content(self, state: &UiState) -> Pane {
        if self == Pane::Source && state.lacks_source() { Pane::Disassembly } else { self }
    }

    pub fn caption(self, view: &PaneView) -> String {
        match self {
            Pane::Lesson => lesson::caption(view),
            Pane::Report => report::caption(view),
            Pane::Source => source::caption(view),
            Pane::Race => race::caption(view),
            Pane::Timeline if view.state.run.has_past => timeline::caption(view),
            Pane::Heap => heap::caption(view),
            Pane::Processes => processes::caption(view),
            Pane::Flame => flame::caption(view),
            Pane::Output => output::caption(view),
            _ => String::new(),
        }
    }

    pub fn rows<'a>(self, view: &'a PaneView) -> ListRows<'a> {
        match self {
            Pane::Lesson => lesson::rows(view),
            Pane::Report => report::rows(view),
            Pane::Source => source::rows(view),
            Pane::Disassembly => machine::disassembly(view),
            Pane::Stack => stack::rows(view),
            Pane::Locals => values::locals(view),
            Pane::Registers => values::registers(view),
            Pane::Memory => machine::memory(view),
            Pane::Narration => journal::narration(view),
            Pane::Marks => journal::marks(view),
            Pane::Answer => journal::answer(view),
            Pane::Table => table::rows(view),
            Pane::Flame => flame::rows(view),
            Pane::Processes => processes::rows(view),
            Pane::Why => why::rows(view),
            Pane::Timeline | Pane::Heap | Pane::Output if view.state.lacks_past() => {
                view.notice(&view.state.why_no_past())
            }
            Pane::Output => output::rows(view),
            Pane::Timeline | Pane::Race => ListRows::none(),
            Pane::Heap => heap::rows(view),
        }
    }

    /// Returns whether rows are hidden above and below.
    pub fn draw(self, view: &PaneView, list: &mut ListState, buffer: &mut Buffer) -> (bool, bool) {
        let header = match self {
            Pane::Race => {
                race::draw(view, buffer);
                return (false, false);
            }
            Pane::Timeline if view.state.run.has_past => timeline::lines(view),
            Pane::Heap => heap::header(view).into_iter().collect(),
            Pane::Locals => values::caveat(view).into_iter().collect(),
            Pane::Output => output::header(view).into_iter().collect(),
            Pane::Table => table::header(view),
            Pane::Answer => journal::question(view).into_iter().collect(),
            _ => Vec::new(),
        };
        list::draw_lines(&header, view.area, buffer);
        let used = (header.len() as u16).min(view.area.height);
        let rest = Rect { y: view.area.y + used, height: view.area.height - used, ..view.area };
        list.draw(&self.rows(view), rest, buffer, view.theme, view.selected.is_some())
    }

    /// The most useful first.
    pub fn hints(self) -> &'static [KeyHint] {
        use Action::*;
        const STEP: KeyHint = (&[Next, ReverseNext], "next/back");
        const SCRUB: KeyHint = (&[ScrubBack, ScrubForward], "scrub");
        const GO: KeyHint = (&[Open], "go there");
        const ZOOM: KeyHint = (&[ZoomIn, ZoomOut], "zoom");
        const WROTE: KeyHint = (&[LastWrite], "who wrote it?");
        const WHY: KeyHint = (&[Why], "why?");
        const ORIGIN: KeyHint = (&[Origin], "origin");
        const FILL: KeyHint = (&[Maximize], "enlarge");
        const PANE: KeyHint = (&[FocusNext, PaneMenu], "pane");
        const VIEW: KeyHint = (&[PreviousTab, NextTab], "view");
        const BREAK: KeyHint = (&[Breakpoint], "break");
        const ON_WRITE: KeyHint = (&[Breakpoint], "break on write");
        const RUN_HERE: KeyHint = (&[RunToCursor, ReverseRunToCursor], "run here");
        const OUT: KeyHint = (&[Finish, ReverseFinish], "out");
        const STEPI: KeyHint = (&[Instruction, ReverseInstruction], "instruction");
        const MEMORY: KeyHint = (&[Examine], "memory");
        const COPY: KeyHint = (&[Copy], "copy");
        const PROMPT: KeyHint = (&[Prompt], "prompt");
        match self {
            Pane::Lesson => &[(&[Hint], "hint"), (&[SkipStep], "skip the step"), PANE, FILL, PROMPT],
            Pane::Report => &[
                STEP,
                SCRUB,
                PANE,
                FILL,
                (&[Open], "go there, unfold"),
                PROMPT,
                (&[CopyReport], "copy"),
                (&[ExportReport], "save"),
            ],
            Pane::Source => &[
                STEP,
                (&[Step, ReverseStep], "in"),
                OUT,
                BREAK,
                (&[Log], "log"),
                (&[Why], "why here?"),
                (&[PreviousRun, NextRun], "line's runs"),
                RUN_HERE,
                (&[Continue, ReverseContinue], "continue"),
                (&[Search], "search"),
                (&[Find], "find"),
                (&[Disassembly], "disassembly"),
            ],
            Pane::Race => &[STEP, FILL, (&[Why], "why here?"), (&[History], "history"), SCRUB, PANE],
            Pane::Disassembly => &[STEPI, BREAK, RUN_HERE, SCRUB, OUT],
            Pane::Stack => &[
                (&[Open], "select"),
                (&[Finish, ReverseFinish], "to return/call"),
                (&[Calls], "all calls"),
                STEP,
                PANE,
                FILL,
            ],
            Pane::Locals => &[
                (&[Open], "unfold"),
                WHY,
                (&[History], "history"),
                WROTE,
                ORIGIN,
                MEMORY,
                (&[AddWatch], "watch"),
                VIEW,
                ON_WRITE,
                COPY,
            ],
            Pane::Registers => &[WHY, ORIGIN, MEMORY, STEPI, VIEW, COPY],
            Pane::Memory => &[WHY, WROTE, ORIGIN, (&[Examine], "follow pointer"), VIEW, ON_WRITE],
            Pane::Marks => &[GO, (&[Mark], "mark"), (&[Edit], "edit note"), (&[Delete], "remove"), VIEW],
            Pane::Table => &[
                GO,
                (&[PanLeft, PanRight], "column"),
                (&[Sort], "sort"),
                (&[Search], "filter"),
                WHY,
                (&[Edit], "edit"),
                (&[Delete], "remove"),
                FILL,
            ],
            Pane::Flame => &[
                (&[PanLeft, PanRight], "call"),
                (&[Open], "go and zoom"),
                ZOOM,
                (&[Calls], "all calls"),
                FILL,
            ],
            Pane::Processes => &[(&[Open], "go to it, at this time"), SCRUB, FILL, VIEW],
            Pane::Why => {
                &[(&[Open], "go there, unfold"), (&[PanLeft, PanRight], "fold/unfold"), WROTE, FILL, VIEW]
            }
            Pane::Output => &[
                (&[Why], "why this value?"),
                (&[PanLeft, PanRight], "word"),
                GO,
                (&[Search], "search"),
                VIEW,
                FILL,
                COPY,
            ],
            Pane::Narration | Pane::Answer => &[GO, VIEW, (&[Back], "go back"), FILL, COPY, PANE, PROMPT],
            Pane::Timeline => &[
                SCRUB,
                ZOOM,
                (&[ZoomFit], "story/all"),
                (&[Play, ReversePlay], "play"),
                (&[Mark], "mark"),
                (&[UserCodeOnly], "libraries"),
                (&[Start, End], "ends"),
            ],
            Pane::Heap => {
                &[(&[Open], "allocation, then free"), (&[Search], "filter"), ZOOM, FILL, MEMORY, SCRUB]
            }
        }
    }
}
