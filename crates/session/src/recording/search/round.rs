//! Makes the tries of one round, on as many threads as may run at once.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use raconteur_core::model::Progress;
use raconteur_core::trace::{TraceError, is_trace, remove_trace};
use raconteur_engine::EngineError;
use raconteur_engine::record::{Aim, Recorded, SideEffects};

use super::learning::{Lesson, learn};
use super::own_stdio::{HeldOutput, own_stdio};
use super::strategy::TimeSpent;
use crate::recording::RunOutcome;
use crate::recording::error::Result;
use crate::recording::recorder::{Attempt, Recorder, is_wanted};

/// How often the search looks for a request to stop.
const POLL_PERIOD: Duration = Duration::from_millis(20);
/// A lesson may take this long, and this many times as long as its run.
const LESSON_LIMIT: (Duration, u32) = (Duration::from_secs(10), 20);

/// One run of a search.
pub struct Try {
    /// From 1.
    pub number: u32,
    pub attempt: Attempt,
    pub wants_lesson: bool,
}

pub struct FinishedTry {
    pub number: u32,
    pub aim: Option<Aim>,
    pub recorded: Recorded,
    /// `None` if it has been removed.
    pub trace: Option<PathBuf>,
    pub lesson: Lesson,
    /// That of a try which passed has been shown.
    pub output: HeldOutput,
}

pub struct Round<'a> {
    pub recorder: &'a Recorder<'a>,
    /// How many tries run at once. One that runs alone has the search's own stdio and signals.
    pub width: usize,
    pub spent: &'a Mutex<TimeSpent>,
    /// Whether a try with these side effects should have run alone.
    pub must_be_alone: &'a (dyn Fn(&SideEffects) -> bool + Sync),
}

/// What the threads of a round share.
struct Queue {
    tries: Mutex<std::vec::IntoIter<Try>>,
    /// Once it is cancelled, no more start, and the lessons end, as do the tries that have had no side effect.
    dismissal: Progress,
    /// Cancelling it ends every try under way.
    progress: Progress,
    showing: Mutex<()>,
    /// A replay may take much of the memory, so there is one at a time.
    learning: Mutex<()>,
}

impl Queue {
    fn cancel(&self) {
        self.progress.cancel();
        self.dismissal.cancel();
    }
}

impl Round<'_> {
    /// Gives the tries that were made, in order. It ends early if one fails, or if it `should_stop`.
    pub fn run(&self, tries: Vec<Try>, mut should_stop: impl FnMut() -> bool) -> Vec<Result<FinishedTry>> {
        let (dismissal, progress, showing, learning) = Default::default();
        let (workers, tries) = (self.width.min(tries.len()), Mutex::new(tries.into_iter()));
        let queue = &Queue { tries, dismissal, progress, showing, learning };
        let (sender, results) = mpsc::channel();
        let mut finished = Vec::new();
        std::thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, workers) {
                scope.spawn(move || self.work(queue, &sender));
            }
            loop {
                match results.recv_timeout(POLL_PERIOD) {
                    Ok(result) => finished.push(result),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                }
                self.recorder.progress.report(queue.progress.done(), 0);
                if should_stop() {
                    queue.cancel();
                }
            }
        });
        finished.sort_by_key(|result| result.as_ref().map(|it| it.number).ok());
        finished
    }

    fn work(&self, queue: &Queue, results: &mpsc::Sender<Result<FinishedTry>>) {
        let take = || lock(&queue.tries).next();
        while let Some(next) = take() {
            let result = self.make(next, queue);
            if result.is_err() {
                queue.cancel();
            }
            if results.send(result).is_err() || queue.dismissal.check().is_err() {
                return;
            }
        }
    }

    fn make(&self, Try { number, mut attempt, wants_lesson }: Try, queue: &Queue) -> Result<FinishedTry> {
        let (began, mut output) = (Instant::now(), HeldOutput::default());
        if self.width > 1 {
            let own = own_stdio(&self.recorder.stdio, self.recorder.stdin_start);
            let (stdio, held) =
                own.map_err(|source| EngineError::System { action: "hold a run's output", source })?;
            (attempt.own_stdio, output) = (Some(stdio), held);
            attempt.path = self.recorder.free_path(&format!("-run{number}"));
        }
        attempt.dismissal = queue.dismissal.clone();
        attempt.is_to_be_read = wants_lesson && lock(self.spent).allows_learning();
        let (path, aim) = (attempt.path.clone(), attempt.aim.clone());
        let (keep_a_pass, learns) = (attempt.keep_a_pass, attempt.is_to_be_read);
        let recorded = self.recorder.record_once(attempt, &queue.progress)?;
        let took = began.elapsed();
        lock(self.spent).trying += took;

        let goes_on = RunOutcome(&recorded.ending).passed() && !recorded.asked_to_stop;
        if !goes_on && self.recorder.options.jobs.is_some() {
            queue.cancel();
        } else if !goes_on || (self.width > 1 && (self.must_be_alone)(&recorded.side_effects)) {
            // A try that was killed now could leave its files behind, for a later one to trip over.
            queue.dismissal.cancel();
        }
        let (mut lesson, mut trace) = (Lesson::default(), Some(path).filter(|path| is_trace(path)));
        if goes_on {
            let alone = lock(&queue.showing);
            std::mem::take(&mut output).show();
            drop(alone);
            if let Some(path) = trace.as_deref().filter(|_| learns) {
                lesson = self.learn_in_turn(path, number, took, queue);
            }
            trace = trace.map(|path| self.put_aside(path, keep_a_pass)).transpose()?.flatten();
        }
        Ok(FinishedTry { number, aim, recorded, trace, lesson, output })
    }

    fn learn_in_turn(&self, trace: &Path, number: u32, took: Duration, queue: &Queue) -> Lesson {
        let _alone = lock(&queue.learning);
        if !lock(self.spent).allows_learning() {
            return Lesson::default();
        }
        let began = Instant::now();
        let lesson = learn(trace, number, LESSON_LIMIT.0 + took * LESSON_LIMIT.1, &queue.dismissal);
        lock(self.spent).learning += began.elapsed();
        lesson
    }

    /// Frees the path of a try that passed for the next, and gives where its trace is now.
    fn put_aside(&self, path: PathBuf, is_kept: bool) -> Result<Option<PathBuf>> {
        if !is_kept && !is_wanted(&path) {
            return Ok(remove_trace(&path).map(|()| None)?);
        }
        if path != self.recorder.path {
            return Ok(Some(path));
        }
        let aside = self.recorder.path_for_a_pass();
        fs::rename(&path, &aside).map_err(TraceError::io("rename", &path))?;
        Ok(Some(aside))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
