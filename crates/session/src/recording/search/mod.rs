//! `--until-crash`: records a program again and again, until a run fails.
//!
//! The *tries* are made in *rounds*, each twice as long as the last. Under chaos, some that pass are replayed to
//! learn where threads should be preempted, and the next round aims there. So what a try aims at depends on the seed and
//! on earlier rounds, and not on which of its neighbours ended first.
//!
//! The tries of a round run side by side. But two copies of a program may want the same port or file, and one would
//! then fail for no fault of its own. So the first try runs alone, and if it has any side effect of that kind, the
//! rest do too. Should a later one be the first to have any, another's failure beside it is in doubt: that trace is
//! kept, and the try is made again alone.

mod learning;
mod own_stdio;
mod round;
mod strategy;

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use raconteur_core::model::Signal;
use raconteur_core::trace::{CutReason, Ending, TraceError, create_private_folders, remove_trace};
use raconteur_engine::EngineError;
use raconteur_engine::record::{Aim, HeldSignals, SideEffects};

use super::error::Result;
use super::recorder::{Attempt, Recorder, is_wanted};
use super::{RecordOptions, Recording, RunOutcome};
use own_stdio::own_stdio;
use round::{FinishedTry, Round, Try};
use strategy::{Strategy, TimeSpent};

/// For each try that runs at once. A round waits for its slowest try, so longer ones waste less, but learn later.
const LONGEST_ROUND: usize = 32;
/// How long all threads may wait for each other before the first pass, and after it, beyond twice its time. A timer's
/// signal could still wake them.
const DEADLOCK_LIMITS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(1)];

pub(super) fn search(recorder: &Recorder<'_>, limit: u32) -> Result<Recording> {
    let signals = recorder.options.forward_signals.then(HeldSignals::new).transpose();
    let signals = signals.map_err(|source| EngineError::System { action: "handle signals", source })?;
    let cores = || std::thread::available_parallelism().ok();
    // There may be no terminals to be had, or no right to open stdin's file again.
    let can_be_apart = own_stdio(&recorder.stdio, recorder.stdin_start).is_ok();
    let width = recorder.options.jobs.or_else(cores).filter(|_| can_be_apart).map_or(1, NonZeroUsize::get);
    let (strategy, spent, unfinished, passes, last_pass, notices, doubts, stopped_by) = Default::default();
    let mut search = Search {
        recorder,
        limit,
        width,
        next: 1,
        strategy,
        spent,
        unfinished,
        passes,
        last_pass,
        notices,
        doubts,
        signals,
        stopped_by,
    };
    let recording = search.run();
    // This removes only a folder that was left empty.
    let _ = fs::remove_dir(&recorder.path);
    recording
}

struct Search<'a> {
    recorder: &'a Recorder<'a>,
    limit: u32,
    /// How many tries after the first may run at once.
    width: usize,
    next: u32,
    /// The tries before `next` that are still to be made, each with its aim.
    unfinished: BTreeMap<u32, Option<Aim>>,
    strategy: Strategy,
    spent: Mutex<TimeSpent>,
    /// The traces that are kept of tries which passed, oldest first.
    passes: Vec<PathBuf>,
    last_pass: Option<FinishedTry>,
    notices: Vec<String>,
    /// A notice for each failure that may have been a clash.
    doubts: Vec<String>,
    signals: Option<HeldSignals>,
    stopped_by: Option<Signal>,
}

impl Search<'_> {
    fn run(&mut self) -> Result<Recording> {
        loop {
            let width = if self.next == 1 { 1 } else { self.width };
            let tries = self.plan_round();
            let (recorder, signals, stopped_by) = (self.recorder, &self.signals, &mut self.stopped_by);
            let mut should_stop = || {
                *stopped_by = stopped_by.or_else(|| signals.as_ref()?.take());
                stopped_by.is_some() || recorder.progress.check().is_err()
            };
            // The store would otherwise give the name to another recording.
            create_private_folders(&recorder.path)?;
            let must_be_alone =
                &|effects: &SideEffects| reason_to_be_alone(recorder.options, effects).is_some();
            let finished =
                Round { recorder, width, spent: &self.spent, must_be_alone }.run(tries, &mut should_stop);
            let is_stopped = should_stop();
            let last = self.take_in(finished, width > 1, is_stopped)?;
            let is_over = is_stopped || (self.next > self.limit && self.unfinished.is_empty());
            if let Some(last) = last.or_else(|| self.last_pass.take_if(|_| is_over)) {
                return self.conclude(last);
            }
        }
    }

    fn plan_round(&mut self) -> Vec<Try> {
        let longest = u32::try_from(LONGEST_ROUND.saturating_mul(self.width)).unwrap_or(u32::MAX);
        let last = (self.next - 1).saturating_add(self.next.min(longest)).min(self.limit);
        for number in self.next..=last {
            let aim = self.recorder.seed_of(number).and_then(|seed| self.strategy.aim(number, seed));
            self.unfinished.insert(number, aim);
        }
        self.next = last.saturating_add(1);
        let RecordOptions { keep_only_failed, with_rr, .. } = *self.recorder.options;
        let deadlock_limit = match self.strategy.usual_time() {
            None => DEADLOCK_LIMITS[0],
            Some(usual) => DEADLOCK_LIMITS[1] + 2 * usual,
        };
        let plan = |(&number, aim): (&u32, &Option<Aim>)| {
            let chaos = self.recorder.seed_of(number);
            let attempt = Attempt {
                chaos,
                aim: aim.clone(),
                deadlock_limit: chaos.map(|_| deadlock_limit),
                keep_a_pass: !keep_only_failed && [1, self.limit].contains(&number),
                ..Attempt::at(&self.recorder.path)
            };
            let may_learn = chaos.is_some() && !with_rr && last < self.limit;
            Try { number, attempt, wants_lesson: may_learn && self.strategy.wants_lesson(number) }
        };
        self.unfinished.iter().map(plan).collect()
    }

    /// Takes in what a round has shown, and gives the try that ends the search, if there is one.
    fn take_in(
        &mut self,
        finished: Vec<Result<FinishedTry>>,
        was_side_by_side: bool,
        is_stopped: bool,
    ) -> Result<Option<FinishedTry>> {
        let (mut tries, mut error, mut others) = (Vec::new(), None, Vec::new());
        for result in finished {
            match result {
                Ok(tried) => tries.push(tried),
                Err(failure) => error = Some(failure),
            }
        }
        let options = self.recorder.options;
        let clashes = tries.iter().filter_map(|tried| {
            Some((tried.number, reason_to_be_alone(options, &tried.recorded.side_effects)?))
        });
        let clashes = Vec::from_iter(clashes);
        for mut tried in tries {
            if !RunOutcome(&tried.recorded.ending).passed() || tried.recorded.asked_to_stop {
                others.push(tried);
                continue;
            }
            self.unfinished.remove(&tried.number);
            self.passes.extend(tried.trace.take());
            match &tried.aim {
                None => self.strategy.note_usual_run(tried.recorded.length),
                Some(aim) if tried.recorded.holds.is_empty() => self.strategy.note_futile(&aim.pairs),
                Some(_) => {}
            }
            self.strategy.add(tried.number, std::mem::take(&mut tried.lesson.targets));
            if let Some(setback) = tried.lesson.setback.take().filter(|_| tried.number == 1) {
                self.notices.push(format!("The first run was not learned from in full, since {setback}."));
            }
            self.last_pass = Some(tried);
        }
        let was_cancelled =
            |tried: &FinishedTry| tried.recorded.ending == Ending::CutShort(CutReason::Stopped);
        let may_lack_memory = |tried: &FinishedTry| {
            matches!(&tried.recorded.ending, Ending::Killed(info) if info.signal.0 == libc::SIGKILL)
                && options.jobs.is_none()
        };
        // A try's own side effects, such as a crash log, cast no doubt on it.
        let (doubted, mut others): (Vec<_>, Vec<_>) = others.into_iter().partition(|tried| {
            let may_have_clashed = clashes.iter().any(|(other, _)| *other != tried.number);
            was_side_by_side && !was_cancelled(tried) && (may_have_clashed || may_lack_memory(tried))
        });
        self.doubts.extend(doubted.iter().filter_map(describe_doubt));
        let failure = others.iter().position(|tried| !was_cancelled(tried));
        let killing = doubted
            .iter()
            .any(may_lack_memory)
            .then(|| "a run was killed, perhaps for want of memory".into());
        let reason = clashes.into_iter().map(|(_, reason)| reason).next().or(killing);
        if let Some(reason) = reason.filter(|_| failure.is_none()) {
            self.narrow(&reason);
        }
        // Of the tries that a stop has cut short, the oldest is the likeliest to have hung.
        let cut_short = others.iter().position(|tried| was_cancelled(tried) && is_stopped);
        let last = failure.or(cut_short.filter(|_| error.is_none())).map(|index| others.remove(index));
        others.iter().filter_map(|tried| tried.trace.as_deref()).try_for_each(remove_trace)?;
        error.filter(|_| last.is_none()).map_or(Ok(last), Err)
    }

    /// Has the rest of the tries run alone.
    fn narrow(&mut self, reason: &str) {
        let options = self.recorder.options;
        if std::mem::replace(&mut self.width, 1) > 1 && (options.jobs.is_some() || !options.with_rr) {
            self.notices.push(format!("The runs were made one at a time, since {reason}."));
        }
    }

    /// Puts the last try's trace in its place, and keeps a pass beside it if it failed.
    fn conclude(&mut self, mut last: FinishedTry) -> Result<Recording> {
        let (recorder, outcome) = (self.recorder, RunOutcome(&last.recorded.ending));
        let (path, mut notices) = (&recorder.path, std::mem::take(&mut last.recorded.notices));
        std::mem::take(&mut last.output).show();
        let trace = last
            .trace
            .or_else(|| self.passes.pop_if(|_| outcome.passed() && !recorder.options.keep_only_failed));
        if let Some(trace) = trace.filter(|trace| trace != path) {
            fs::rename(&trace, path).map_err(TraceError::io("rename", &trace))?;
        }
        let mut passes = self.passes.drain(..);
        let mut passed = if outcome.passed() { None } else { passes.next() };
        passes.filter(|other| !is_wanted(other)).try_for_each(|other| remove_trace(&other))?;

        let chaos = recorder.seed_of(last.number);
        let has_failed = !outcome.passed() && !outcome.is_cut_short();
        if has_failed
            && last.number == 1
            && self.limit > 1
            && chaos.is_some()
            && !recorder.options.keep_only_failed
        {
            passed = self.record_a_plain_pass();
        }
        let was_crowded = recorder.options.jobs.is_some() && last.number > 1 && self.width > 1;
        let shared = last.recorded.side_effects.first.filter(|_| has_failed && was_crowded);
        notices.extend(
            shared.map(|it| {
                format!("The program {it}, and may have clashed with a run beside it; try --jobs 1.")
            }),
        );
        // How the later tries would have been made is no news if there were none.
        if last.number > 1 {
            notices.append(&mut self.notices);
        }
        notices.append(&mut self.doubts);
        let made = self.next - 1 - self.unfinished.len() as u32;
        Ok(Recording {
            path: path.clone(),
            tries: if outcome.passed() { made.max(last.number) } else { last.number },
            ending: last.recorded.ending,
            notices,
            chaos,
            was_guided: last.aim.is_some(),
            passed,
            stopped_by: self.stopped_by,
        })
    }

    /// When chaos strikes at the first try, a run without it is the likeliest to pass.
    fn record_a_plain_pass(&self) -> Option<PathBuf> {
        let path = self.recorder.path_for_a_pass();
        let plain = self
            .recorder
            .record_once(Attempt { keep_a_pass: true, ..Attempt::at(&path) }, self.recorder.progress);
        if plain.is_ok_and(|plain| RunOutcome(&plain.ending).passed()) {
            return Some(path);
        }
        let _ = remove_trace(&path);
        None
    }
}

fn describe_doubt(tried: &FinishedTry) -> Option<String> {
    let (number, outcome, trace) =
        (tried.number, RunOutcome(&tried.recorded.ending), tried.trace.as_ref()?.display());
    Some(format!(
        "Run {number} failed ({outcome}), but perhaps only for the runs beside it; it is in {trace}."
    ))
}

/// Why a try with these side effects must have no other beside it.
fn reason_to_be_alone(options: &RecordOptions, effects: &SideEffects) -> Option<String> {
    if options.with_rr {
        Some("rr records them".into())
    } else if effects.consumes_stdin {
        Some("the program reads its stdin, which is no file; --stdin FILE gives each run its own".into())
    } else {
        let effect = effects.first.as_ref().filter(|_| options.jobs.is_none())?;
        Some(format!("the program {effect}; --jobs N runs them side by side all the same"))
    }
}
