//! Takes one input, log or trace from its file to the store.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard};

use raconteur_core::model::{BugClass, Progress};
use raconteur_core::trace::Trace;

use super::account::Account;
use super::background::{HEARTBEAT, lock};
use super::bug::TriagedBug;
use super::error::{Result, TriageError};
use super::examine::{Examiner, Verdict, names_a_bug, why_not_clean};
use super::fuzz::Fuzzer;
use super::harness::Harness;
use super::inputs::{Digest, Input, may_be_log};
use super::listing::ranked;
use super::options::TriageOptions;
use super::store::{Claim, Known, Store, Subject, TargetId, Workspace};
use super::summary::{InputOutcome, NotableInput};

/// After so many processes have died over an input, it is taken to be what kills them.
const MAX_DEATHS: u32 = 3;

pub enum Sorted {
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

/// Whether to wait for an input, or put it off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    First,
    Last,
}

pub struct Sorter<'a> {
    pub target: Option<(Harness, TargetId)>,
    pub workspace: Workspace,
    /// The bugs as they stood while another build was the latest.
    pub bugs_before: Vec<TriagedBug>,
    store: Mutex<Store>,
    /// What logs and traces are filed under.
    no_target: TargetId,
    options: &'a TriageOptions,
    stop: &'a Progress,
}

impl<'a> Sorter<'a> {
    /// Source files are built for `fuzzer`.
    pub fn new(options: &'a TriageOptions, fuzzer: Fuzzer, stop: &'a Progress) -> Result<Sorter<'a>> {
        if options.name.as_ref().is_some_and(|name| name.is_empty()) {
            return Err(TriageError::invalid("the program's name is empty; give one, or leave it out"));
        }
        Harness::check(&options.run)?;
        let store = Store::create_or_open(&options.db)?;
        let workspace = store.new_workspace()?;
        let bugs_before = ranked(&store)?;
        let has_program = !options.run.command.is_empty();
        let no_target = store.use_target("", "", false, options.redo && !has_program)?;
        let mut target = None;
        if has_program {
            let prepared = Harness::prepare(&options.run, fuzzer, workspace.path(), stop)?;
            let name = options.name.clone().unwrap_or_else(|| prepared.default_name());
            let id = store.use_target(&prepared.fingerprint, &name, options.name.is_some(), options.redo)?;
            target = Some((prepared, id));
        }
        Ok(Sorter { target, workspace, bugs_before, store: store.into(), no_target, options, stop })
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        lock(&self.store)
    }

    pub fn examiner(&self) -> Result<Examiner<'a>> {
        Examiner::new(self.workspace.path(), self.stop)
    }

    /// Fails only for what would spoil every other input too.
    pub fn sort(&self, examiner: &Examiner<'_>, input: &Input, turn: Turn) -> Result<Sorted> {
        self.stop.check()?;
        let unreadable = |why: String| {
            Ok(done(input, Verdict::plain(InputOutcome::Error, format!("It cannot be read: {why}."))))
        };
        if Trace::is_at(&input.path) {
            return match Trace::open(&input.path) {
                Ok(trace) => {
                    let subject = Subject { target: self.no_target, input, digest: Digest::of_trace(&trace) };
                    self.settle(subject, turn, || self.judge_trace(examiner, trace))
                }
                Err(error) => unreadable(error.to_string()),
            };
        }
        let digest = match Digest::of_file(&input.path) {
            Ok(digest) => digest,
            Err(error) => return unreadable(error.to_string()),
        };
        if self.target.is_none() || may_be_log(&input.path) {
            let subject = Subject { target: self.no_target, input, digest };
            match self.settle(subject, turn, || self.judge_log(input))? {
                Sorted::Done { input, .. }
                    if input.outcome == InputOutcome::NoReport && self.target.is_some() => {}
                sorted => return Ok(sorted),
            }
        }
        let Some((target, id)) = &self.target else { return Ok(Sorted::NotOurs) };
        self.settle(Subject { target: *id, input, digest }, turn, || {
            let mut suspicion = self.store().suspicion(*id, digest)?;
            suspicion.record |= self.options.all;
            let verdict = examiner.examine(target, &input.path, suspicion);
            target.check_unchanged()?;
            verdict
        })
    }

    /// Calls `judge` unless the result is known, and saves what it says.
    fn settle(
        &self,
        subject: Subject<'_>,
        turn: Turn,
        judge: impl FnOnce() -> Result<Verdict>,
    ) -> Result<Sorted> {
        if self.options.shard.is_some_and(|shard| !shard.holds(subject.digest)) {
            return Ok(Sorted::NotOurs);
        }
        let still_holds = |known: &Known| known.holds_under(&self.options.run, self.options.all);
        let mut take_over = false;
        let verdict = loop {
            let claim = self.store().claim(subject, &self.workspace, take_over, still_holds)?;
            match claim {
                Claim::Done(Known { outcome, detail, shows_bug, .. }) => {
                    let input = NotableInput { path: subject.input.path.clone(), outcome, detail };
                    return Ok(Sorted::Done {
                        input,
                        was_known: true,
                        is_judged: shows_bug || outcome.is_pass(),
                    });
                }
                Claim::Granted => break survive(judge, subject.input),
                Claim::Taken | Claim::Abandoned(_) if turn == Turn::First => return Ok(Sorted::Later),
                Claim::Taken => std::thread::sleep(HEARTBEAT),
                Claim::Abandoned(deaths) if deaths < MAX_DEATHS => take_over = true,
                Claim::Abandoned(deaths) => {
                    let why = format!("Triage was killed {deaths} times while it was at this input.");
                    break Ok(Verdict::plain(InputOutcome::Error, why));
                }
            }
            self.stop.check()?;
        };
        // Whatever stops us may have struck the program too, so its result is not to be trusted.
        let saved = verdict.and_then(|verdict| {
            self.stop.check()?;
            self.store().save(subject, &verdict, &self.options.run)?;
            Ok(done(subject.input, verdict))
        });
        saved.inspect_err(|_| drop(self.store().release(subject)))
    }

    fn judge_log(&self, input: &Input) -> Result<Verdict> {
        let accounts =
            File::open(&input.path).and_then(|log| Account::all_in_log(log, &self.options.run, self.stop));
        Ok(match accounts.map_err(TriageError::io("read", &input.path))? {
            accounts if accounts.is_empty() => Verdict::plain(InputOutcome::NoReport, "It holds no report."),
            accounts => Verdict { accounts, ..Verdict::plain(InputOutcome::Bug, "") },
        })
    }

    fn judge_trace(&self, examiner: &Examiner<'_>, trace: Trace) -> Result<Verdict> {
        let report = match examiner.investigate(trace.clone(), &self.options.run.session)? {
            Ok(report) => report,
            Err(why) => {
                return Ok(Verdict::plain(
                    InputOutcome::Error,
                    format!("It could not be investigated: {why}."),
                ));
            }
        };
        let mut verdict = Verdict { was_recorded: true, ..Verdict::plain(InputOutcome::Passed, "") };
        if names_a_bug(&report) {
            Trace::note_finding(trace.path(), report.bug.as_str());
            let copy = examiner.room_for_trace();
            trace.copy(&copy).map_err(TriageError::trace)?;
            (verdict.outcome, verdict.trace) = (InputOutcome::Bug, Some(copy));
            verdict.accounts.push(Account::of_recording(&report, &self.options.run.session));
        } else if let Some(why) = why_not_clean(&report) {
            (verdict.outcome, verdict.detail) = (InputOutcome::Incomplete, why);
        } else if report.bug == BugClass::FAILED_EXIT {
            verdict.outcome = InputOutcome::FailedExit;
        }
        Ok(verdict)
    }
}

/// Turns a failure that concerns this input alone into its result.
fn survive(judge: impl FnOnce() -> Result<Verdict>, input: &Input) -> Result<Verdict> {
    match catch_unwind(AssertUnwindSafe(judge)) {
        Ok(Err(TriageError::Io { path, action, source })) if path == input.path => {
            Ok(Verdict::plain(InputOutcome::Error, format!("Could not {action} it: {source}.")))
        }
        Ok(verdict) => verdict,
        Err(_) => Ok(Verdict::plain(
            InputOutcome::Error,
            "raconteur panicked over it; please report that, with the input.",
        )),
    }
}

fn done(input: &Input, verdict: Verdict) -> Sorted {
    let is_judged = verdict.is_conclusive();
    let input = NotableInput { path: input.path.clone(), outcome: verdict.outcome, detail: verdict.detail };
    Sorted::Done { input, was_known: false, is_judged }
}
