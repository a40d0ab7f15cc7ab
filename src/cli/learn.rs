//! `raconteur learn`: short lessons in reverse debugging.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::Progress;
use raconteur_core::prose::printable;
use raconteur_core::scratch::ScratchDir;
use raconteur_core::tools;
use raconteur_core::trace::copy_trace;
use raconteur_session::Target;
use raconteur_session::recording::{RecordOptions, record_unattended};

use super::exit::{FAILED, wrong_call};
use super::output::print_table;
use super::runtime::{block_on, interruptible};
use super::ui;
use crate::tui::lesson::{FinishedLessons, Lesson, LessonSubject};
use crate::tui::{FirstScreen, StepVerdict, UiOptions, rehearse};

const LISTED: &str = "`raconteur learn --list` has the names";

#[derive(Debug, Args)]
pub struct LearnArgs {
    /// A lesson's name, or a lesson file [default: the first that is not done]
    #[arg(value_hint = ValueHint::FilePath)]
    lesson: Option<PathBuf>,
    /// List the lessons, and which are done
    #[arg(long, conflicts_with = "lesson")]
    list: bool,
    /// Play the lesson, or all the built-in ones, with no terminal; exit with 1 if a step cannot be done
    #[arg(long, conflicts_with = "list")]
    check: bool,
    /// Keep back the report, even if the lesson shows it
    #[arg(long)]
    blind: bool,
}

pub fn run(args: &LearnArgs) -> Result<ExitCode> {
    let (lessons, finished) = (Lesson::built_in(), FinishedLessons::load().lessons);
    let named = args.lesson.as_deref().map(|name| find(name, &lessons)).transpose()?;
    if args.check {
        return check(named.map_or(lessons, |lesson| vec![lesson]), args.blind);
    }
    let next = lessons.iter().find(|lesson| !finished.contains(&lesson.name)).cloned();
    match named.or(next.filter(|_| !args.list && ui::has_terminal())) {
        Some(lesson) => play(lesson, args.blind)?,
        None => {
            let row = |lesson: Lesson| {
                let done = if finished.contains(&lesson.name) { "done" } else { "" };
                [lesson.name, lesson.title, done.into()]
            };
            print_table(&lessons.into_iter().map(row).collect::<Vec<_>>())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn find(name: &Path, built_in: &[Lesson]) -> Result<Lesson> {
    match built_in.iter().find(|lesson| name.as_os_str() == &*lesson.name) {
        Some(lesson) => Ok(lesson.clone()),
        None if name.exists() => Lesson::read(name).or_else(|error| wrong_call(error.to_string())),
        None => wrong_call(format!("{} is no lesson and no file; {LISTED}", name.display())),
    }
}

fn play(lesson: Lesson, blind: bool) -> Result<()> {
    if !ui::has_terminal() {
        return wrong_call("a lesson is played in the UI; run this in a terminal, or add --check");
    }
    tools::GDB.find()?;
    let start = match lesson.material() {
        Some(LessonSubject::Demo(demo)) => FirstScreen::Target(Target::Program(demo.build()?)),
        Some(LessonSubject::Trace(path)) => FirstScreen::Target(Target::Trace(Target::open_trace(path)?)),
        None => FirstScreen::Pick,
    };
    let blind = blind || lesson.blind;
    block_on(ui::show(UiOptions { start, blind, lesson: Some(lesson), ..UiOptions::default() }))
}

fn check(lessons: Vec<Lesson>, blind: bool) -> Result<ExitCode> {
    tools::GDB.find()?;
    let mut status = ExitCode::SUCCESS;
    for mut lesson in lessons {
        lesson.blind |= blind;
        let name = lesson.name.clone();
        let verdicts = interruptible("playing the lesson", |progress| check_one(lesson, progress))?;
        for (verdict, number) in verdicts.into_iter().zip(1..) {
            let words = verdict.unwrap_or_else(|why| {
                status = FAILED.into();
                format!("cannot be done: {why}")
            });
            writeln!(io::stdout(), "{}", printable(&format!("{name}, step {number}: {words}")))?;
        }
    }
    Ok(status)
}

/// It plays on a trace of its own, since a step may make marks.
async fn check_one(mut lesson: Lesson, progress: Progress) -> Result<Vec<StepVerdict>> {
    let scratch = ScratchDir::new()?;
    let copy = scratch.path().join("trace");
    match lesson.material() {
        Some(LessonSubject::Demo(demo)) => {
            let options = RecordOptions { output: Some(copy.clone()), unlisted: true, ..Default::default() };
            record_unattended(demo.build()?, options, &progress).await?;
        }
        Some(LessonSubject::Trace(path)) => {
            let original = Target::open_trace(path)?;
            copy_trace(&original, &copy)?;
            lesson.blind |= original.exercise()?.blind;
        }
        None => {}
    }
    Ok(rehearse(lesson, Target::open_trace(&copy)?, progress).await?)
}
