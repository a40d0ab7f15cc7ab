//! Lessons, and tours of a trace's marks.

use raconteur_session::{Direction, Mark, Operation};
use serde_json::json;

use super::App;
use crate::tui::lesson::{FinishedLessons, Lesson, LessonRun, LessonStep};
use crate::tui::overlays::prompt::Purpose;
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
        let Some(course) = self.state.course.as_ref().filter(|_| is_step_done(&self.state)) else { return };
        if self.message.is_empty() {
            self.message = format!("✓ Step {} is done.", course.step + 1);
        }
        self.advance_lesson();
    }

    fn advance_lesson(&mut self) {
        let Some(course) = &mut self.state.course else { return };
        course.advance();
        self.lists.remove(&Pane::Lesson);
        if course.current().is_none()
            && !self.is_rehearsal
            && let Err(error) = FinishedLessons::add(&course.lesson)
        {
            self.failure = Some(ErrorNotice::new("saving your progress", error));
        }
    }

    pub(super) fn lesson_step(&self) -> Option<&LessonStep> {
        self.state.course.as_ref()?.current()
    }

    pub(super) fn give_hint(&mut self) {
        self.state.course.iter_mut().for_each(|course| course.hints_asked += 1);
    }

    pub(super) fn ask_for_answer(&mut self) {
        match self.lesson_step().filter(|step| !step.goal().answers.is_empty()) {
            Some(_) => self.open_prompt(Purpose::LessonAnswer, ""),
            None => self.message = "This step asks no question.".into(),
        }
    }

    pub(super) fn judge_answer(&mut self, typed: &str) {
        if !self.lesson_step().is_some_and(|step| step.goal().accepts(typed)) {
            return self.message = format!("✗ It is not “{typed}”.");
        }
        self.state.course.iter_mut().for_each(|course| course.is_answered = true);
        self.message = "✓ That is right.".into();
        self.check_lesson();
    }

    /// Tells the student how the step was to be done, and takes them to its moment if it has one.
    pub(super) fn skip_step(&mut self) {
        let Some(step) = self.lesson_step().cloned() else { return };
        let keys: Vec<&str> = step.keys.iter().map(|entry| entry.get_ref().as_str()).collect();
        self.message = match step.goal().answers.first() {
            Some(answer) => format!("Skipped. The answer was: {answer}"),
            None if keys.is_empty() => "Skipped.".into(),
            None => format!("Skipped. One way was: {}", keys.join("  ")),
        };
        if let Some(tick) = step.goal().moment.as_ref().and_then(|name| self.state.tick_named(name)) {
            self.seek(tick);
        }
        self.advance_lesson();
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
        && (goal.answers.is_empty() || course.is_answered)
        && goal.expression == state.details.true_claim
}
