//! Lessons, tours of a trace's marks, and the gdb command behind each action.

use raconteur_session::{Direction, Operation};
use serde_json::json;

use super::App;
use crate::tui::jobs::Request;
use crate::tui::lesson::{Course, Finished, Goal, Lesson};
use crate::tui::overlays::Failure;
use crate::tui::panes::Pane;
use crate::tui::state::{State, Verdict};

impl App {
    pub fn teach(&mut self, lesson: Lesson) {
        self.state.course = Some(Course::new(lesson));
        self.raise(Pane::Source);
    }

    /// Keeps back the report, and what would give it away, until it is asked for.
    pub fn blindfold(&mut self) {
        self.state.verdict = Verdict::Withheld;
    }

    /// Goes on to the next step if the debugger's state shows that this one is done.
    pub(super) fn check_lesson(&mut self) {
        let state = &self.state;
        let is_done =
            |course: &Course| course.current().is_some_and(|step| is_met(step.goal(), course, state));
        let is_done = state.course.as_ref().is_some_and(is_done);
        let Some(course) = self.state.course.as_mut().filter(|_| is_done) else { return };
        course.advance();
        self.lists.remove(&Pane::Lesson);
        if self.news.is_empty() {
            self.news = format!("✓ Step {} is done.", course.step);
        }
        if course.current().is_none()
            && let Err(error) = Finished::add(&course.lesson)
        {
            self.failure = Some(Failure { what: "saving your progress".into(), why: error.to_string() });
        }
    }

    pub(super) fn give_hint(&mut self) {
        match &mut self.state.course {
            Some(course) => course.hints_asked += 1,
            None => self.news = "Hints are for lessons; try `raconteur learn`.".into(),
        }
    }

    /// Goes to the neighbouring mark, and shows its note.
    pub(super) fn tour(&mut self, direction: Direction) {
        let state = &self.state;
        let marks = state.notes.marks.iter().enumerate().filter(|(_, mark)| Some(mark.pid) == state.run.pid);
        let next = match direction {
            Direction::Forward => {
                marks.clone().filter(|(_, mark)| mark.tick > state.cursor).min_by_key(|(_, mark)| mark.tick)
            }
            Direction::Backward => {
                marks.clone().filter(|(_, mark)| mark.tick < state.cursor).max_by_key(|(_, mark)| mark.tick)
            }
        };
        // A trace opens at its end, so a tour wraps round to its first mark.
        let Some((row, mark)) = next.or_else(|| marks.min_by_key(|(_, mark)| mark.tick)) else {
            return self.news = "There are no marks in this process.".into();
        };
        let name = mark.name.clone();
        self.call("seek", json!({"target": name}));
        self.list(Pane::Marks).select(row);
        self.raise(Pane::Marks);
    }
}

fn is_met(goal: &Goal, course: &Course, state: &State) -> bool {
    let code =
        state.current_line().and_then(|(path, line)| state.sources.line(path, line)).unwrap_or_default();
    let function = state.frame().and_then(|frame| frame.function.as_ref());
    let was_performed =
        |name: &str| Operation::find(name).is_some_and(|known| course.performed.contains(known.name()));
    goal.line.as_ref().is_none_or(|part| code.contains(part))
        && goal.function.as_ref().is_none_or(|name| Some(name) == function)
        && goal
            .moment
            .as_ref()
            .is_none_or(|name| state.tick_named(name) == state.scene.as_ref().map(|scene| scene.tick))
        && goal.operation.as_deref().is_none_or(was_performed)
        && goal.expression == state.details.true_claim
}

/// What someone would type into gdb, on rr or on `raconteur serve`, to do the same.
pub fn in_gdb(request: &Request) -> Option<String> {
    match request {
        Request::Move(name) => spelled(name, "", false),
        Request::Seek(tick) | Request::Scrub(tick, _) => spelled("seek", &tick.to_string(), false),
        Request::Call(name, arguments) => {
            let first = arguments.as_object()?.values().next()?;
            let first = first.as_str().map_or_else(|| first.to_string(), str::to_owned);
            let first = if first.starts_with('/') { first.rsplit('/').next()? } else { &first };
            spelled(name, first, arguments["reverse"] == true)
        }
        Request::Operation(line) => {
            let (name, rest) = line.split_once(' ').unwrap_or((line, ""));
            let operand = rest.replace("--reverse", "");
            spelled(Operation::find(name)?.name(), operand.trim(), operand != rest)
        }
        Request::SeekPrinted(_) | Request::Annotate { .. } | Request::ExportReport(_) => None,
        Request::HearAgent(_) | Request::FollowAgent | Request::UndoAgent => None,
    }
}

fn spelled(operation: &str, operand: &str, reverse: bool) -> Option<String> {
    let command = match operation {
        "cont" => "continue".into(),
        "rcont" => "reverse-continue".into(),
        "rnext" | "rstep" | "rfinish" | "rstepi" => format!("reverse-{}", &operation[1..]),
        "next" | "step" | "finish" | "stepi" | "break" | "delete" | "frame" | "thread" => operation.into(),
        "locals" | "threads" | "registers" | "breakpoints" => format!("info {operation}"),
        "where" => "backtrace".into(),
        "eval" => "print".into(),
        "watch" => "watch -l".into(),
        "seek" if operand.parse::<u64>().is_ok() => "monitor seek".into(),
        "find_last_write" => return Some(format!("watch -l {operand}, then reverse-continue")),
        "origin" => return Some(format!("watch -l {operand}, then reverse-continue, again for each copy")),
        "calls" => return Some(format!("break {operand}, then continue, again for each call")),
        "run_until" if reverse => return Some(format!("tbreak {operand}, then reverse-continue")),
        "run_until" => return Some(format!("tbreak {operand}, then continue")),
        "mark" => return Some("checkpoint (in rr)".into()),
        _ => return None,
    };
    Some(if operand.is_empty() { command } else { format!("{command} {operand}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn actions_have_their_gdb_spelling() {
        let run_back = Request::Call("run_until", json!({"loc": "/src/a.c:7", "reverse": true}));
        assert_eq!(in_gdb(&run_back).unwrap(), "tbreak a.c:7, then reverse-continue");
        assert_eq!(in_gdb(&Request::Move("rstepi")).unwrap(), "reverse-stepi");
        assert_eq!(in_gdb(&Request::Operation("p a + b".into())).unwrap(), "print a + b");
        assert_eq!(in_gdb(&Request::Move("back")), None);
    }
}
