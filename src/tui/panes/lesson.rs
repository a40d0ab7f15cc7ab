//! The task at hand, and a hint if one was asked for.

use super::list::ListRows;
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::lesson::{LessonRun, LessonStep};
use crate::tui::settings::keymap::Action;
use crate::tui::state::ReportStatus;

pub fn caption(view: &PaneView) -> String {
    let Some(course) = &view.state.course else { return String::new() };
    let (title, steps) = (&course.lesson.title, course.lesson.steps.len());
    match course.current() {
        Some(_) => format!("{title} · step {} of {steps}", course.step + 1),
        None => format!("{title} · done"),
    }
}

/// The rows that the longest task needs, with a hint under it, on a screen of this width.
pub fn height(course: &LessonRun, width: u16) -> u16 {
    let lines = |words: &str| text::wrap(words, usize::from(width).saturating_sub(4)).len();
    let of_step =
        |step: &LessonStep| lines(&step.task) + step.hints.iter().map(|hint| lines(hint)).fold(1, usize::max);
    let closing = lines(&format!("✓ {}", course.lesson.closing)) + 1;
    course.lesson.steps.iter().map(of_step).fold(closing, usize::max).min(u16::MAX.into()) as u16
}

pub fn rows(view: &PaneView) -> ListRows<'static> {
    let Some(course) = &view.state.course else { return ListRows::none() };
    let (theme, label) = (view.theme, |action| view.keymap.label(action));
    let Some(step) = course.current() else {
        let closing = view.paragraph(&format!("✓ {}", course.lesson.closing), theme.success);
        let next = format!("Quit with {}; `raconteur learn` starts the next lesson.", label(Action::Quit));
        return vec![closing, view.paragraph(&next, theme.dim)].into();
    };
    let state = view.state;
    let lost = step.goal().moment.as_ref().filter(|name| state.tick_named(name).is_none());
    let lost = lost.filter(|_| state.position.is_some() && !matches!(state.report, ReportStatus::Pending));
    let hint = match (course.hints_asked, lost) {
        (0, Some(name)) => {
            let is_blind = matches!(state.report, ReportStatus::Withheld);
            let why = if is_blind { "type :report, or mark it" } else { "there is no such mark yet" };
            view.paragraph(&format!("This step waits for the moment {name}: {why}."), theme.warning)
        }
        (asked @ 1.., _) if !step.hints.is_empty() => {
            view.paragraph(&step.hints[(asked - 1) % step.hints.len()], theme.warning)
        }
        _ => view.paragraph(&keys(view, step), theme.dim),
    };
    vec![view.paragraph(&step.task, theme.title), hint].into()
}

fn keys(view: &PaneView, step: &LessonStep) -> String {
    let offers = [
        (!step.goal().answers.is_empty(), Action::AnswerStep, "takes your answer"),
        (!step.hints.is_empty(), Action::Hint, "gives a hint"),
        (true, Action::SkipStep, "skips the step"),
    ];
    let offered = offers.into_iter().filter(|(applies, ..)| *applies);
    offered
        .map(|(_, action, does)| format!("{} {does}", view.keymap.label(action)))
        .collect::<Vec<_>>()
        .join(" · ")
}
