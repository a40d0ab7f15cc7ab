//! `raconteur learn`: short lessons in reverse debugging.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::tools;
use raconteur_session::Target;

use super::exit::{WrongCall, wrong_call};
use super::output::print_table;
use super::runtime::block_on;
use super::ui;
use crate::tui::lesson::{FinishedLessons, Lesson, LessonSubject};
use crate::tui::{FirstScreen, UiOptions};

const LISTED: &str = "`raconteur learn --list` has the names";

#[derive(Debug, Args)]
pub struct LearnArgs {
    /// A lesson's name, or a lesson file [default: the first that is not done]
    #[arg(value_hint = ValueHint::FilePath)]
    lesson: Option<PathBuf>,
    /// List the lessons, and which are done
    #[arg(long, conflicts_with = "lesson")]
    list: bool,
    /// Keep back the report, even if the lesson shows it
    #[arg(long)]
    blind: bool,
}

pub fn run(args: &LearnArgs) -> Result<()> {
    let (lessons, finished) = (Lesson::built_in(), FinishedLessons::load().lessons);
    let chosen = match &args.lesson {
        None if args.list || !ui::has_terminal() => None,
        None => lessons.iter().find(|lesson| !finished.contains(&lesson.name)).cloned(),
        Some(name) => Some(match lessons.iter().find(|lesson| name.as_os_str() == &*lesson.name) {
            Some(lesson) => lesson.clone(),
            None if name.exists() => Lesson::read(name).map_err(|error| WrongCall(error.to_string()))?,
            None => return wrong_call(format!("{} is no lesson and no file; {LISTED}", name.display())),
        }),
    };
    let Some(lesson) = chosen else {
        let row = |lesson: Lesson| {
            let done = if finished.contains(&lesson.name) { "done" } else { "" };
            [lesson.name, lesson.title, done.into()]
        };
        return Ok(print_table(&lessons.into_iter().map(row).collect::<Vec<_>>())?);
    };
    if !ui::has_terminal() {
        return wrong_call("a lesson is played in the UI; run this in a terminal");
    }
    tools::GDB.find()?;
    let start = match lesson.material() {
        Some(LessonSubject::Demo(demo)) => FirstScreen::Target(Target::Program(demo.build()?)),
        Some(LessonSubject::Trace(path)) => FirstScreen::Target(Target::Trace(Target::open_trace(path)?)),
        None => FirstScreen::Pick,
    };
    let blind = args.blind || lesson.blind;
    block_on(ui::show(UiOptions { start, blind, lesson: Some(lesson), ..UiOptions::default() }))
}
