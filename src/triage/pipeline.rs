//! Takes one input, log or trace from its file to the store.
//!
//! Several processes may share a store, and any of them may be killed, even by the input in its hands. So an
//! input is first reserved in the store, by its contents and the build. One with a stored result is not run
//! again. One that another process has reserved is deferred to the end, and taken over if that process has
//! died. An input that keeps killing its process is in the end stored as an error.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard};

use raconteur_core::model::{BugClass, Progress};
use raconteur_core::trace::{Trace, copy_trace, is_trace, note_finding};

use super::background::HEARTBEAT;
use super::bug::{InputOutcome, TriagedBug};
use super::build::Build;
use super::diagnosis::Diagnosis;
use super::error::{Result, TriageError};
use super::examine::{Examiner, InputResult, names_a_bug, why_not_clean};
use super::inputs::{ContentHash, InputFile, may_be_log};
use super::listing::ranked;
use super::options::{Fuzzer, TriageOptions};
use super::store::{FindingsDb, InputKey, Reservation, StoredResult, TargetId, Workspace};
use super::summary::NotableInput;
use crate::sync::lock;

/// After so many processes have died over an input, it is taken to be what kills them.
const MAX_DEATHS: u32 = 3;

pub enum Processed {
    Done {
        input: NotableInput,
        was_known: bool,
        /// It shows a bug, or it is known not to.
        is_judged: bool,
    },
    /// Another process has it, or died over it. It is for the end, when it holds up no other.
    Later,
    /// It is another shard's.
    NotOurs,
}

/// What to do with an input that another process has, or died over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfTaken {
    Defer,
    Wait,
}

pub struct Pipeline<'a> {
    pub build: Option<(Build, TargetId)>,
    pub workspace: Workspace,
    /// The bugs as they stood while another build was the latest.
    pub bugs_before: Vec<TriagedBug>,
    store: Mutex<FindingsDb>,
    /// What logs and traces are filed under.
    no_target: TargetId,
    pub options: &'a TriageOptions,
    stop: &'a Progress,
}

impl<'a> Pipeline<'a> {
    /// Source files are built for `fuzzer`.
    pub fn new(options: &'a TriageOptions, fuzzer: Fuzzer, stop: &'a Progress) -> Result<Pipeline<'a>> {
        if options.name.as_ref().is_some_and(|name| name.is_empty()) {
            return Err(TriageError::invalid("the program's name is empty; give one, or leave it out"));
        }
        Build::check(&options.run)?;
        let store = FindingsDb::create_or_open(&options.db)?;
        let workspace = store.new_workspace()?;
        let bugs_before = ranked(&store)?;
        let has_program = !options.run.command.is_empty();
        if !has_program && options.passing.is_some() {
            return Err(TriageError::invalid("--passing is an input to run; name the program after --"));
        }
        let no_target = store.use_target("", "", false, options.redo && !has_program)?;
        let mut build = None;
        if has_program {
            let mut prepared = Build::prepare(&options.run, fuzzer, workspace.path(), stop)?;
            if let Some(input) = &options.passing {
                let trace = workspace.path().join("passing");
                Examiner::new(workspace.path(), stop)?.keep_passing_run(&prepared, input, &trace)?;
                prepared.options.session.passing = Some(trace);
            }
            let name = options.name.clone().unwrap_or_else(|| prepared.default_name());
            let id = store.use_target(&prepared.fingerprint, &name, options.name.is_some(), options.redo)?;
            build = Some((prepared, id));
        }
        Ok(Pipeline { build, workspace, bugs_before, store: store.into(), no_target, options, stop })
    }

    pub fn store(&self) -> MutexGuard<'_, FindingsDb> {
        lock(&self.store)
    }

    pub fn examiner(&self) -> Result<Examiner<'a>> {
        Examiner::new(self.workspace.path(), self.stop)
    }

    /// Fails only for what would spoil every other input too.
    pub fn process(&self, examiner: &Examiner, input: &InputFile, if_taken: IfTaken) -> Result<Processed> {
        self.stop.check()?;
        let unreadable =
            |why: String| Ok(done(input, InputResult::error(format!("It cannot be read: {why}."))));
        let key = |target, digest| InputKey { target, input, digest };
        if is_trace(&input.path) {
            let trace = match Trace::open(&input.path) {
                Ok(trace) => trace,
                Err(error) => return unreadable(error.to_string()),
            };
            let key = key(self.no_target, ContentHash::of_trace(&trace));
            return self.judge_once(key, if_taken, || self.judge_trace(examiner, trace));
        }
        let digest = match ContentHash::of_file(&input.path) {
            Ok(digest) => digest,
            Err(error) => return unreadable(error.to_string()),
        };
        if self.build.is_none() || may_be_log(&input.path) {
            match self.judge_once(key(self.no_target, digest), if_taken, || self.judge_log(input))? {
                Processed::Done { input, .. }
                    if input.outcome == InputOutcome::NoReport && self.build.is_some() => {}
                processed => return Ok(processed),
            }
        }
        let Some((build, id)) = &self.build else { return Ok(Processed::NotOurs) };
        self.judge_once(key(*id, digest), if_taken, || {
            let mut recheck = self.store().recheck(*id, digest)?;
            recheck.record |= self.options.all;
            let result = examiner.examine(build, &input.path, recheck);
            build.check_unchanged()?;
            result
        })
    }

    /// Calls `judge` unless the result is known, and saves what it says.
    fn judge_once(
        &self,
        key: InputKey<'_>,
        if_taken: IfTaken,
        judge: impl FnOnce() -> Result<InputResult>,
    ) -> Result<Processed> {
        if self.options.shard.is_some_and(|shard| !shard.holds(key.digest)) {
            return Ok(Processed::NotOurs);
        }
        let still_holds = |known: &StoredResult| known.holds_under(&self.options.run, self.options.all);
        let mut take_over = false;
        let result = loop {
            let reservation = self.store().reserve(key, &self.workspace, take_over, still_holds)?;
            match reservation {
                Reservation::Done(StoredResult { outcome, detail, shows_bug, .. }) => {
                    let input = NotableInput { path: key.input.path.clone(), outcome, detail };
                    let is_judged = shows_bug || outcome.is_pass();
                    return Ok(Processed::Done { input, was_known: true, is_judged });
                }
                Reservation::Granted => break confine_failure(judge, key.input),
                Reservation::Taken | Reservation::Abandoned(_) if if_taken == IfTaken::Defer => {
                    return Ok(Processed::Later);
                }
                Reservation::Taken => std::thread::sleep(HEARTBEAT),
                Reservation::Abandoned(deaths) if deaths < MAX_DEATHS => take_over = true,
                Reservation::Abandoned(deaths) => {
                    let why = format!("Triage was killed {deaths} times while it was at this input.");
                    break Ok(InputResult::error(why));
                }
            }
            self.stop.check()?;
        };
        // Whatever stops us may have struck the program too, so its result is not to be trusted.
        let saved = result.and_then(|result| {
            self.stop.check()?;
            self.store().save(key, &result, &self.options.run)?;
            Ok(done(key.input, result))
        });
        saved.inspect_err(|_| drop(self.store().release(key)))
    }

    fn judge_log(&self, input: &InputFile) -> Result<InputResult> {
        let read = || Diagnosis::all_in_log(File::open(&input.path)?, &self.options.run, self.stop);
        let diagnoses = read().map_err(TriageError::io("read", &input.path))?;
        if diagnoses.is_empty() {
            return Ok(InputResult::plain(InputOutcome::NoReport, "It holds no report."));
        }
        Ok(InputResult { diagnoses, ..InputResult::plain(InputOutcome::Bug, "") })
    }

    fn judge_trace(&self, examiner: &Examiner<'_>, trace: Trace) -> Result<InputResult> {
        let report = match examiner.investigate(trace.clone(), &self.options.run.session)? {
            Ok(report) => report,
            Err(why) => return Ok(InputResult::error(format!("It could not be investigated: {why}."))),
        };
        let mut result = InputResult { was_recorded: true, ..InputResult::plain(InputOutcome::Passed, "") };
        if names_a_bug(&report) {
            note_finding(trace.path(), report.bug.as_str());
            let copy = examiner.room_for_trace();
            copy_trace(&trace, &copy).map_err(TriageError::trace)?;
            (result.outcome, result.trace) = (InputOutcome::Bug, Some(copy));
            result.diagnoses.push(Diagnosis::of_recording(&report, &self.options.run.session));
        } else if let Some(why) = why_not_clean(&report) {
            (result.outcome, result.detail) = (InputOutcome::Incomplete, why);
        } else if report.bug == BugClass::FAILED_EXIT {
            result.outcome = InputOutcome::FailedExit;
        }
        Ok(result)
    }
}

/// Turns a failure that concerns this input alone into its result.
fn confine_failure(judge: impl FnOnce() -> Result<InputResult>, input: &InputFile) -> Result<InputResult> {
    match catch_unwind(AssertUnwindSafe(judge)) {
        Ok(Err(TriageError::Io { path, action, source })) if path == input.path => {
            Ok(InputResult::error(format!("Could not {action} it: {source}.")))
        }
        Ok(result) => result,
        Err(_) => Ok(InputResult::error("raconteur panicked over it; please report that, with the input.")),
    }
}

fn done(input: &InputFile, result: InputResult) -> Processed {
    let is_judged = result.outcome.is_pass() || !result.diagnoses.is_empty();
    let input = NotableInput { path: input.path.clone(), outcome: result.outcome, detail: result.detail };
    Processed::Done { input, was_known: false, is_judged }
}
