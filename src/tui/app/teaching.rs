//! Lessons, and tours of a trace's marks.

use raconteur_session::{Direction, Mark, Operation};
use serde_json::json;

use super::App;
use crate::tui::lesson::{FinishedLessons, Lesson, LessonRun, LessonStep};
use crate::tui::panes::Pane;
use crate::tui::state::{ReportStatus, UiState};
use crate::tui::view_model::ErrorNotice;

impl App {
    pub fn teach(&mut self, lesson: Lesson) {
        self.state.course = Some(LessonRun::new(lesson));
        self.raise(Pane::Source);
    }

    /// Keeps back the report, and what would give it away, until it is asked for.
    pub fn withhold_report(&mut self) {
        self.state.report = ReportStatus::Withheld;
    }

    /// Goes on to the next step if the debugger's state shows that this one is done.
    pub(super) fn check_lesson(&mut self) {
        let is_done = is_step_done(&self.state);
        let Some(course) = self.state.course.as_mut().filter(|_| is_done) else { return };
        course.advance();
        self.lists.remove(&Pane::Lesson);
        if self.message.is_empty() {
            self.message = format!("✓ Step {} is done.", course.step);
        }
        if course.current().is_none()
            && let Err(error) = FinishedLessons::add(&course.lesson)
        {
            self.failure = Some(ErrorNotice::new("saving your progress", error));
        }
    }

    pub(super) fn give_hint(&mut self) {
        match &mut self.state.course {
            Some(course) => course.hints_asked += 1,
            None => self.message = "Hints are for lessons; try `raconteur learn`.".into(),
        }
    }

    /// Goes to the neighbouring mark, and shows its note.
    pub(super) fn tour(&mut self, direction: Direction) {
        let state = &self.state;
        let marks = state.notes.marks.iter().enumerate().filter(|(_, mark)| Some(mark.pid) == state.run.pid);
        let tick = |(_, mark): &(usize, &Mark)| mark.tick;
        let next = match direction {
            Direction::Forward => marks.clone().filter(|it| tick(it) > state.cursor).min_by_key(tick),
            Direction::Backward => marks.clone().filter(|it| tick(it) < state.cursor).max_by_key(tick),
        };
        // A trace opens at its end, so a tour wraps round to its first mark.
        let Some((row, mark)) = next.or_else(|| marks.min_by_key(tick)) else {
            return self.message = "There are no marks in this process.".into();
        };
        let name = mark.name.clone();
        self.call("seek", json!({"target": name}));
        self.list(Pane::Marks).select(row);
        self.raise(Pane::Marks);
    }
}

fn is_step_done(state: &UiState) -> bool {
    let Some(course) = &state.course else { return false };
    let Some(goal) = course.current().map(LessonStep::goal) else { return false };
    let (code, tick) = (state.current_code(), state.position.as_ref().map(|position| position.tick));
    let function = state.frame().and_then(|frame| frame.function.as_ref());
    let was_performed =
        |name: &str| Operation::find(name).is_some_and(|known| course.performed.contains(known.name()));
    goal.line.as_ref().is_none_or(|part| code.contains(part))
        && goal.function.as_ref().is_none_or(|name| Some(name) == function)
        && goal.moment.as_ref().is_none_or(|name| state.tick_named(name) == tick)
        && goal.operation.as_deref().is_none_or(was_performed)
        && goal.expression == state.details.true_claim
}
