//! Lessons: data files that set tasks on a recording, and say how to tell that each is done.

mod progress;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crossterm::event::{KeyCode, KeyEvent};
use raconteur_core::config::{self, ConfigError, Mistake};
use raconteur_session::Operation;
use serde::Deserialize;
use toml::Spanned;

pub use self::progress::FinishedLessons;
use super::settings::keys::Key;
use crate::demo::Demo;

const VERSION: u32 = 1;

macro_rules! lessons {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../lessons/", $name, ".toml")))),*] };
}

/// In the order in which to take them.
const BUILT_IN: [(&str, &str); 8] = lessons!(
    "stepping-back",
    "reverse-watch",
    "origin",
    "heap",
    "smashed-stack",
    "race",
    "hidden-race",
    "wrong-total"
);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    /// A built-in lesson's name, or the path of a teacher's.
    #[serde(skip)]
    pub name: String,
    version: Spanned<u32>,
    pub title: String,
    demo: Option<Spanned<String>>,
    trace: Option<PathBuf>,
    #[serde(default)]
    pub blind: bool,
    #[serde(default)]
    pub closing: String,
    #[serde(rename = "step")]
    pub steps: Vec<LessonStep>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LessonStep {
    pub task: String,
    #[serde(default)]
    pub hints: Vec<String>,
    /// One way to do it, for `learn --check` and for a student who skips it.
    #[serde(default)]
    pub keys: Vec<Spanned<String>>,
    done: Spanned<LessonGoal>,
}

/// All that is set must hold.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LessonGoal {
    /// A part of the current line's text.
    pub line: Option<String>,
    pub function: Option<String>,
    /// A key of the `ticks` of the report or of the chosen race, or a mark.
    pub moment: Option<String>,
    /// It must be true here.
    pub expression: Option<String>,
    /// It must have succeeded since the step began.
    pub operation: Option<String>,
    /// The student must have typed one of these.
    #[serde(default)]
    pub answers: Vec<String>,
}

/// What a lesson is taught on. A lesson cannot name a program: opening one runs nothing of its author's.
pub enum LessonSubject<'a> {
    Demo(Demo),
    Trace(&'a Path),
}

impl LessonGoal {
    /// Case, spaces and the commas in a number do not matter.
    pub fn accepts(&self, typed: &str) -> bool {
        let bare = |answer: &str| answer.replace([' ', ','], "").to_lowercase();
        self.answers.iter().any(|answer| bare(answer) == bare(typed))
    }

    /// Fails with the reason why no student could reach it.
    fn check(&self, is_blind: bool) -> Result<(), String> {
        if *self == LessonGoal::default() {
            Err("`done` needs a line, function, moment, expression, operation or answers".into())
        } else if is_blind && self.moment.as_ref().is_some_and(|name| name.ends_with("_at")) {
            Err("a blind lesson has no report to take that moment from; use `line` or a mark".into())
        } else if let Some(unknown) = self.operation.as_ref().filter(|name| Operation::find(name).is_none()) {
            Err(format!("`{unknown}` is no operation; docs/operations.md lists them"))
        } else {
            Ok(())
        }
    }
}

impl LessonStep {
    pub fn goal(&self) -> &LessonGoal {
        self.done.get_ref()
    }
}

/// One of a step's `keys`: a key's name, or a line that begins with `:` or `/` and ends with Enter.
pub fn presses(entry: &str) -> Result<Vec<KeyEvent>, String> {
    if entry.len() > 1 && entry.starts_with([':', '/']) {
        return Ok(entry.chars().map(KeyCode::Char).chain([KeyCode::Enter]).map(KeyEvent::from).collect());
    }
    Ok(vec![entry.parse::<Key>()?.into()])
}

impl Lesson {
    pub fn built_in() -> Vec<Lesson> {
        BUILT_IN.iter().filter_map(|(name, text)| Lesson::parse(name, text).ok()).collect()
    }

    pub fn read(path: &Path) -> Result<Lesson, ConfigError> {
        let whole =
            path.canonicalize().map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
        let mut lesson = config::parse_file(path, |text| Lesson::parse(&whole.to_string_lossy(), text))?;
        lesson.trace = lesson.trace.map(|trace| whole.with_file_name("").join(trace));
        Ok(lesson)
    }

    pub fn material(&self) -> Option<LessonSubject<'_>> {
        match (&self.demo, &self.trace) {
            (Some(name), None) => Demo::for_lesson(name.get_ref()).map(LessonSubject::Demo),
            (None, Some(path)) => Some(LessonSubject::Trace(path)),
            _ => None,
        }
    }

    fn parse(name: &str, text: &str) -> Result<Lesson, Mistake> {
        #[derive(Deserialize)]
        struct Versioned {
            version: Spanned<u32>,
        }
        let Versioned { version } = toml::from_str(text)?;
        if *version.get_ref() != VERSION {
            let why = format!("this raconteur reads lessons of version {VERSION}; update it");
            return Err(Mistake::at(&version, why));
        }
        let lesson = Lesson { name: name.into(), ..toml::from_str(text)? };
        if lesson.material().is_none() {
            let why = "set either `demo`, to a name that `raconteur demo --help` lists, or `trace`";
            return Err(match &lesson.demo {
                Some(demo) => Mistake::at(demo, why),
                None => Mistake::at(&lesson.version, why),
            });
        }
        for step in &lesson.steps {
            step.goal().check(lesson.blind).map_err(|why| Mistake::at(&step.done, why))?;
            for entry in &step.keys {
                presses(entry.get_ref()).map_err(|why| Mistake::at(entry, why))?;
            }
        }
        Ok(lesson)
    }
}

/// A lesson that is being taken.
#[derive(Debug)]
pub struct LessonRun {
    pub lesson: Lesson,
    pub step: usize,
    /// How often a hint was asked for in this step.
    pub hints_asked: usize,
    /// The operations that succeeded in this step.
    pub performed: BTreeSet<String>,
    pub is_answered: bool,
}

impl LessonRun {
    pub fn new(lesson: Lesson) -> LessonRun {
        LessonRun { lesson, step: 0, hints_asked: 0, performed: BTreeSet::new(), is_answered: false }
    }

    /// Nothing, once the lesson is done.
    pub fn current(&self) -> Option<&LessonStep> {
        self.lesson.steps.get(self.step)
    }

    pub fn advance(&mut self) {
        self.step += 1;
        (self.hints_asked, self.is_answered) = (0, false);
        self.performed.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_lesson_is_sound() {
        for (name, text) in BUILT_IN {
            assert!(!Lesson::parse(name, text).unwrap().steps.is_empty());
        }
    }

    #[test]
    fn a_teachers_mistake_is_named() {
        for (text, expected) in [
            ("version = 2\nnovelty = 1", "version 1"),
            ("version = 1\ntitle = ''\ndemo = 'nope'\nstep = []", "set either `demo`"),
            ("version = 1\ntitle = ''\ndemo = 'uaf'\nstep = [{task = '', done = {}}]", "`done` needs"),
            (
                "version = 1\ntitle = ''\ndemo = 'uaf'\nstep = [{task = '', done = {operation = 'fly'}}]",
                "`fly` is no",
            ),
            (
                "version = 1\ntitle = ''\ndemo = 'uaf'\nblind = true\nstep = [{task = '', done = {moment = 'freed_at'}}]",
                "has no report",
            ),
            (
                "version = 1\ntitle = ''\ndemo = 'uaf'\nstep = [{task = '', keys = ['entr'], done = {line = 'x'}}]",
                "`entr` is no key",
            ),
        ] {
            let mistake = format!("{:?}", Lesson::parse("", text).unwrap_err());
            assert!(mistake.contains(expected), "{mistake}");
        }
    }
}
