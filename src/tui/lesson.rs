//! Lessons: data files that set tasks on a recording, and say how to tell that each is done.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use raconteur_core::config::{self, ConfigError, Mistake};
use raconteur_session::Operation;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::demo::Demo;

const VERSION: u32 = 1;
const PROGRESS_FILE: &str = "lessons.json";

macro_rules! lessons {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../lessons/", $name, ".toml")))),*] };
}

/// In the order in which to take them.
const BUILT_IN: [(&str, &str); 6] =
    lessons!("stepping-back", "reverse-watch", "origin", "heap", "smashed-stack", "race");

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
    done: Spanned<LessonGoal>,
}

/// All that is set must hold.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LessonGoal {
    /// A part of the current line's text.
    pub line: Option<String>,
    pub function: Option<String>,
    /// A key of the report's `ticks`, or a mark.
    pub moment: Option<String>,
    /// It must be true here.
    pub expression: Option<String>,
    /// It must have succeeded since the step began.
    pub operation: Option<String>,
}

/// What a lesson is taught on. A lesson cannot name a program: opening one runs nothing of its author's.
pub enum LessonSubject<'a> {
    Demo(Demo),
    Trace(&'a Path),
}

impl LessonGoal {
    /// Fails with the reason why no student could reach it.
    fn check(&self, is_blind: bool) -> Result<(), String> {
        if *self == LessonGoal::default() {
            Err("`done` needs a line, function, moment, expression or operation".into())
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
}

impl LessonRun {
    pub fn new(lesson: Lesson) -> LessonRun {
        LessonRun { lesson, step: 0, hints_asked: 0, performed: BTreeSet::new() }
    }

    /// Nothing, once the lesson is done.
    pub fn current(&self) -> Option<&LessonStep> {
        self.lesson.steps.get(self.step)
    }

    pub fn advance(&mut self) {
        self.step += 1;
        self.hints_asked = 0;
        self.performed.clear();
    }
}

/// The lessons that have been played to their end.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FinishedLessons {
    version: u32,
    pub lessons: BTreeSet<String>,
}

impl FinishedLessons {
    pub fn load() -> FinishedLessons {
        let path = config::state_path(PROGRESS_FILE);
        path.and_then(|path| FinishedLessons::read(&path).ok()).unwrap_or_default()
    }

    pub fn add(lesson: &Lesson) -> io::Result<()> {
        let path = config::state_path(PROGRESS_FILE).ok_or(io::ErrorKind::NotFound)?;
        FinishedLessons::add_at(&path, &lesson.name)
    }

    fn read(path: &Path) -> io::Result<FinishedLessons> {
        let unusable = |why: &str| io::Error::other(format!("{} {why}", path.display()));
        let stored: serde_json::Value = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(FinishedLessons::default()),
            bytes => serde_json::from_slice(&bytes?).unwrap_or_default(),
        };
        if stored["version"].as_u64() > Some(VERSION.into()) {
            return Err(unusable("was written by a newer raconteur; upgrade raconteur"));
        }
        serde_json::from_value(stored).map_err(|_| unusable("is damaged; mend or remove it"))
    }

    /// A file that cannot be read is left as it is.
    fn add_at(path: &Path, name: &str) -> io::Result<()> {
        let mut finished = FinishedLessons { version: VERSION, ..FinishedLessons::read(path)? };
        finished.lessons.insert(name.into());
        std::fs::create_dir_all(path.with_file_name(""))?;
        let draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        serde_json::to_writer(&draft, &finished)?;
        Ok(draft.persist(path).map(drop)?)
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
    fn progress_of_version_1_grows_and_a_newer_one_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(PROGRESS_FILE);
        std::fs::write(&path, r#"{"version":1,"lessons":["heap"]}"#).unwrap();
        FinishedLessons::add_at(&path, "race").unwrap();
        assert_eq!(Vec::from_iter(FinishedLessons::read(&path).unwrap().lessons), ["heap", "race"]);

        std::fs::write(&path, r#"{"version":2}"#).unwrap();
        assert!(FinishedLessons::add_at(&path, "race").unwrap_err().to_string().contains("newer raconteur"));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), r#"{"version":2}"#);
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
        ] {
            let mistake = format!("{:?}", Lesson::parse("", text).unwrap_err());
            assert!(mistake.contains(expected), "{mistake}");
        }
    }
}
