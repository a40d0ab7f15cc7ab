//! Plays a lesson with no terminal, to find the steps that cannot be done.
//!
//! The app and the worker are those of a student, on a screen of 80x24, and the app judges each step as it
//! would theirs. A step that has `keys` is done by pressing them. For any other, the run is searched:
//! `done = { line = "free(p)", expression = "n == 3" }` sets a breakpoint with that condition on each line
//! that has the text, and continues from the start until the app is satisfied.

use std::path::PathBuf;

use crossterm::event::Event;
use raconteur_core::model::Progress;
use raconteur_core::trace::Trace;
use raconteur_session::source_line;
use raconteur_session::{Operation, ReleasedProcess, SessionError, SessionOptions};
use ratatui::buffer::Buffer;
use serde_json::json;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

use super::App;
use crate::tui::error::UiError;
use crate::tui::jobs::{UiJob, UiRequest, Update};
use crate::tui::lesson::{self, Lesson, LessonGoal, LessonStep};
use crate::tui::view_model::{CodePlace, ErrorNotice};
use crate::tui::worker::{self, SessionSource};

/// A search sets at most so many breakpoints, and looks at so many of their hits. Each takes some 30 ms.
const MOST_PLACES: usize = 200;
const MOST_HITS: usize = 200;

/// How a step was done, or why it cannot be.
pub type StepVerdict = Result<String, String>;

struct Rehearsal {
    app: App,
    /// Cancels the whole rehearsal, between two jobs.
    progress: Progress,
    jobs: UnboundedSender<(UiJob, Progress)>,
    updates: UnboundedReceiver<Update>,
    worker: JoinHandle<Result<Option<ReleasedProcess>, UiError>>,
}

/// A verdict for each step. The lesson may leave marks in `trace`.
pub async fn rehearse(lesson: Lesson, trace: Trace, progress: Progress) -> Result<Vec<StepVerdict>, UiError> {
    let mut app = App { is_rehearsal: true, ..App::new(Default::default(), Default::default()) };
    app.handle(Event::Resize(80, 24));
    if lesson.blind {
        app.withhold_report();
    }
    let steps = lesson.steps.clone();
    app.teach(lesson);
    let ((jobs, inbox), (outbox, updates)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let source = SessionSource::Trace(trace, SessionOptions::default().into());
    let worker = tokio::spawn(worker::serve(source, None, inbox, outbox));
    let mut rehearsal = Rehearsal { app, progress, jobs, updates, worker };
    rehearsal.settle().await?;

    let mut verdicts = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let verdict = match rehearsal.is_done(index) {
            true => Ok("done as soon as it begins".into()),
            false if step.keys.is_empty() => rehearsal.search(index, step.goal()).await?,
            false => rehearsal.press_keys(index, step).await?,
        };
        if verdict.is_err() {
            rehearsal.app.skip_step();
            rehearsal.settle().await?;
        }
        verdicts.push(verdict);
    }
    drop(rehearsal.jobs);
    rehearsal.worker.await.map_err(|_| UiError::Panicked)?.map(|_| verdicts)
}

impl Rehearsal {
    /// Waits until the worker has nothing left to do.
    async fn settle(&mut self) -> Result<(), UiError> {
        loop {
            self.progress.check().map_err(SessionError::from)?;
            if let Some(job) = self.app.next_job() {
                let _ = self.jobs.send(job);
            }
            if self.app.schedule.all_running().next().is_none() {
                self.app.draw(&mut Buffer::empty(self.app.screen));
                return Ok(());
            }
            tokio::select! {
                Some(update) = self.updates.recv() => self.app.apply(update),
                ended = &mut self.worker => {
                    return Err(ended.ok().and_then(Result::err).unwrap_or(UiError::Panicked));
                }
            }
        }
    }

    fn is_done(&self, index: usize) -> bool {
        self.app.state.course.as_ref().is_some_and(|course| course.step > index)
    }

    fn site(&self) -> &str {
        self.app.state.position.as_ref().map_or("?", |position| &position.site)
    }

    /// A check cannot tell whether an answer is true, so it takes the teacher's word.
    fn give_answer(&mut self, goal: &LessonGoal) {
        goal.answers.iter().take(1).for_each(|answer| self.app.judge_answer(answer));
    }

    async fn press_keys(&mut self, index: usize, step: &LessonStep) -> Result<StepVerdict, UiError> {
        for entry in &step.keys {
            for key in lesson::presses(entry.get_ref()).unwrap_or_default() {
                self.app.handle(Event::Key(key));
            }
            self.settle().await?;
            if let Some(ErrorNotice { what, why }) = self.app.failure.take().filter(|_| !self.is_done(index))
            {
                return Ok(Err(format!("{what} fails: {why}")));
            }
        }
        if !self.is_done(index) {
            self.give_answer(step.goal());
        }
        Ok(match self.is_done(index) {
            true => Ok(format!("done by its keys, at {}", self.site())),
            false => Err(format!("its keys lead to {}, and `done` does not hold there", self.site())),
        })
    }

    async fn search(&mut self, index: usize, goal: &LessonGoal) -> Result<StepVerdict, UiError> {
        let operation = goal.operation.as_deref().and_then(Operation::find);
        if let Some(operation) = operation {
            if operation.group() == "change" {
                return Ok(Err(format!("`{}` needs a live process", operation.name())));
            }
            self.app.apply(Update::Performed(operation.name().into()));
        }
        match goal.answers.is_empty() {
            true => self.app.check_lesson(),
            false => self.give_answer(goal),
        }
        if !self.is_done(index) {
            let why_not = match &goal.moment {
                Some(name) => self.go_to_moment(name).await?,
                None => self.try_each_hit(index, goal).await?,
            };
            if !self.is_done(index) {
                return Ok(Err(why_not));
            }
        }
        let untried =
            operation.map(|it| format!("; `{}` was not tried, since the step has no `keys`", it.name()));
        Ok(Ok(format!("can be done at {}{}", self.site(), untried.unwrap_or_default())))
    }

    /// Like the next, it gives the reason to tell if the step is still not done.
    async fn go_to_moment(&mut self, name: &str) -> Result<String, UiError> {
        let Some(tick) = self.app.state.tick_named(name) else {
            return Ok(format!("`{name}` is no mark, and no moment of the report"));
        };
        // A mark may lie in another process.
        match self.app.state.notes.marks.iter().any(|mark| mark.name == name) {
            true => self.app.call("seek", json!({"target": name})),
            false => self.app.seek(tick),
        }
        self.settle().await?;
        Ok(format!("the rest of `done` does not hold at `{name}`, which is at {}", self.site()))
    }

    async fn try_each_hit(&mut self, index: usize, goal: &LessonGoal) -> Result<String, UiError> {
        let places = self.places(goal).await?;
        if places.is_empty() {
            return Ok(match &goal.line {
                Some(part) => format!("no line of the program's source has “{part}”"),
                None => "the program's source does not name the expression's variables".into(),
            });
        }
        let ids = |app: &App| Vec::from_iter(app.state.notes.breakpoints.iter().map(|it| it.id));
        let students = ids(&self.app);
        let condition = goal.expression.as_ref().map(|it| format!(" if {it}")).unwrap_or_default();
        for place in places.iter().take(MOST_PLACES) {
            self.app.request(UiRequest::Operation(format!("break {place}{condition}")));
        }
        self.settle().await?;
        let own: Vec<u32> = ids(&self.app).into_iter().filter(|id| !students.contains(id)).collect();
        if let Some(refusal) = self.app.failure.take().filter(|_| own.is_empty()) {
            return Ok(refusal.why);
        }
        self.app.seek(self.app.state.run.overview.ticks.first);
        self.settle().await?;
        let mut hits = 0;
        while !self.is_done(index)
            && hits < MOST_HITS
            && self.app.state.cursor < self.app.state.run.overview.ticks.last
        {
            self.app.request(UiRequest::Move("cont"));
            self.settle().await?;
            hits += 1;
        }
        own.iter().for_each(|id| self.app.call("delete", json!({"id": id})));
        self.settle().await?;
        Ok(match hits == MOST_HITS || places.len() > MOST_PLACES {
            true => "the search gave up before it found where `done` holds; give the step `keys`".into(),
            false => "no line of the run begins at a moment where all of `done` holds".into(),
        })
    }

    /// The lines that have the goal's text, or else those of its function, or else those that name a
    /// variable of its expression or follow one that does.
    async fn places(&mut self, goal: &LessonGoal) -> Result<Vec<String>, UiError> {
        let mut places = Vec::from_iter(goal.function.clone().filter(|_| goal.line.is_none()));
        let starts = |is_file: bool| -> Vec<(String, PathBuf, u32)> {
            let names = self.app.state.names.iter().flatten().filter(|name| name.is_file == is_file);
            names.filter_map(|it| it.line.clone().map(|(path, line)| (it.name.clone(), path, line))).collect()
        };
        let (files, functions) = (starts(true), starts(false));
        let named = source_line::named_in(goal.expression.as_deref().unwrap_or_default());
        let variables: Vec<&str> = named.into_iter().filter_map(|it| source_line::links(it).last()).collect();
        for (_, path, _) in files {
            self.app.show_line(path.clone(), 1);
            self.settle().await?;
            let Some(lines) = self.app.state.sources.lines(&path) else { continue };
            let function_at = |number: u32| {
                let above = functions.iter().filter(|(_, file, first)| *file == path && *first <= number);
                above.max_by_key(|(.., first)| first).map(|(name, ..)| name)
            };
            for (index, code) in lines.iter().enumerate() {
                let number = index as u32 + 1;
                let is_wanted = match (&goal.line, &goal.function) {
                    (Some(part), _) => code.contains(part),
                    (None, Some(function)) => function_at(number) == Some(function),
                    (None, None) => lines[index.saturating_sub(1)..=index]
                        .iter()
                        .any(|code| variables.iter().any(|name| code.contains(name))),
                };
                places.extend(is_wanted.then(|| CodePlace::Line(path.clone(), number).location()));
            }
        }
        Ok(places)
    }
}
