//! Runs the fuzzers until the time is up. Each job takes turns between its fuzzer and triage.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use raconteur_core::model::Progress;
use raconteur_core::prose::count;

use super::afl::Afl;
use super::backlog::Backlog;
use super::driver::{Driver, FuzzerStats, Round};
use super::folders::Folders;
use super::libfuzzer::LibFuzzer;
use super::status::{FuzzPhase, FuzzStatus};
use crate::sync::lock;
use crate::triage::background::{HEARTBEAT, in_parallel};
use crate::triage::build::Build;
use crate::triage::error::{Result, TriageError};
use crate::triage::examine::Examiner;
use crate::triage::inputs::{ContentHash, file_name_for};
use crate::triage::listing::ranked;
use crate::triage::options::{FuzzOptions, Fuzzer, TriageOptions};
use crate::triage::pipeline::{IfTaken, Pipeline, Processed};
use crate::triage::process::{ChildKind, Subprocess, drop_middle};

const HARVEST_INTERVAL: Duration = Duration::from_millis(250);
/// How long a fuzzer has to put its things away when it is asked to stop.
const GRACE: Duration = Duration::from_secs(4);
/// A fuzzer that dies so often in a row, of inputs that it has died of before, is getting nowhere.
const MAX_IDLE_ROUNDS: u32 = 100;
/// A job fuzzes this many times as long as it triages crashes whose signature is not new.
const FUZZING_PER_DUPLICATE: u32 = 3;

struct Campaign<'a> {
    options: &'a FuzzOptions,
    driver: &'static dyn Driver,
    pipeline: &'a Pipeline<'a>,
    build: &'a Build,
    output: PathBuf,
    folders: Mutex<Folders>,
    backlog: Mutex<Backlog>,
    /// The crashes that have been triaged.
    triaged: Mutex<HashSet<PathBuf>>,
    /// For each job, its executions and its speed.
    speeds: Mutex<Vec<(u64, f64)>>,
    began: Instant,
    status: &'a Mutex<FuzzStatus>,
    stop: &'a Progress,
}

/// One thread, and the fuzzer that it looks after.
struct FuzzJob<'a> {
    examiner: Examiner<'a>,
    /// The size of the smallest crash of this round that no earlier one had.
    new_crash: Option<usize>,
    /// Those of its earlier rounds.
    executions: u64,
    time_fuzzed: Duration,
    time_on_duplicates: Duration,
}

pub fn run(options: &FuzzOptions, status: &Mutex<FuzzStatus>, stop: &Progress) -> Result<()> {
    let mut triage = TriageOptions::new(&options.db, [""; 0], options.run.clone());
    triage.run.session = triage.run.session.one_of(options.jobs.get());
    triage.name.clone_from(&options.name);
    let pipeline = Pipeline::new(&triage, options.fuzzer.unwrap_or(Fuzzer::LibFuzzer), stop)?;
    let Some((build, _)) = &pipeline.build else { return Ok(()) };
    let fuzzer = choose_fuzzer(build, options.fuzzer)?;

    let name = options.name.clone().unwrap_or_else(|| build.default_name());
    let home = pipeline.store().folder().join("fuzz").join(file_name_for(&name));
    let ours = pipeline.store().own_files();
    let mut folders = Folders::new(&home, pipeline.workspace.path(), options)?;
    let too_large = folders.copy_seeds(&options.seeds, &ours, stop)?;
    {
        let mut status = lock(status);
        (status.phase, status.fuzzer) = (FuzzPhase::Fuzzing, Some(fuzzer));
        (status.corpus, status.crash_folder) = (Some(folders.corpus.clone()), Some(folders.crashes.clone()));
        let left_out = (too_large > 0).then(|| count(too_large, "seed"));
        status.notes.extend(left_out.map(|seeds| format!("Left out {seeds} of over 1 MiB.")));
    }
    let campaign = Campaign {
        options,
        driver: if fuzzer == Fuzzer::Afl { &Afl } else { &LibFuzzer },
        pipeline: &pipeline,
        build,
        output: pipeline.workspace.path().join("output"),
        folders: folders.into(),
        backlog: Mutex::default(),
        triaged: Mutex::default(),
        speeds: vec![(0, 0.0); options.jobs.get()].into(),
        began: Instant::now(),
        status,
        stop,
    };
    in_parallel(options.jobs.get(), stop, |index| campaign.work(index))
}

fn choose_fuzzer(build: &Build, asked: Option<Fuzzer>) -> Result<Fuzzer> {
    let name = build.program.name();
    match (build.fuzzer, asked) {
        (Some(built), Some(asked)) if built != asked => Err(TriageError::Invalid(format!(
            "{name} is built for {built}, not {asked}; leave out --fuzzer, or name the harness's source files"
        ))),
        (Some(built), _) => Ok(built),
        (None, _) => Err(TriageError::Invalid(format!(
            "{name} is no fuzzing harness; name sources that define LLVMFuzzerTestOneInput and no main, or a program \
             built with -fsanitize=fuzzer or afl-clang-fast. Sources with a main of their own need --fuzzer afl"
        ))),
    }
}

impl Campaign<'_> {
    fn work(&self, index: usize) -> Result<()> {
        let examiner = self.pipeline.examiner()?;
        let (executions, time_fuzzed, time_on_duplicates) = Default::default();
        let mut job = FuzzJob { examiner, new_crash: None, executions, time_fuzzed, time_on_duplicates };
        let (seeds, mut idle_rounds) = (lock(&self.folders).seeds.clone(), 0);
        // No two rounds of any jobs share a seed.
        for offset in (index as u32..).step_by(self.options.jobs.get()) {
            let round = Round {
                build: self.build,
                options: self.options,
                seeds: &seeds,
                output: &self.output,
                job: index,
                seed: self.options.seed.map(|seed| seed.wrapping_add(offset)),
                seconds: (self.time_left().as_secs_f64().ceil() as u64).clamp(1, i32::MAX as u64),
            };
            let has_crashed = self.fuzz(&mut job, &round)?;
            let new_crash = job.new_crash.take();
            let has_empty_input = new_crash == Some(0);
            idle_rounds = if new_crash.is_none() { idle_rounds + 1 } else { 0 };
            while self.triage_next(&mut job)? {}
            if !has_crashed || self.is_over() {
                break;
            }
            if has_empty_input || idle_rounds >= MAX_IDLE_ROUNDS {
                let empty = "the empty input, which is always tried first";
                let which = if has_empty_input { empty } else { "the same inputs" };
                let why = format!("the harness fails on {which}");
                lock(self.status).note(format!("Fuzzing ended early, since {why}; fix that bug to go on."));
                break;
            }
        }
        Ok(())
    }

    /// Runs the fuzzer once, and tells whether a crash ended it.
    fn fuzz(&self, job: &mut FuzzJob<'_>, round: &Round<'_>) -> Result<bool> {
        let mut process = Subprocess::spawn(self.driver.command(round)?, ChildKind::Tool)?;
        let (said, stats) = Default::default();
        let mut watch = RoundOutput { round, began: Instant::now(), said, logged: 0, stats };

        let watched = self.watch(job, &mut process, &mut watch);
        let was_stopped = !process.has_ended();
        process.stop_within(GRACE, &mut watch.said);
        let ended = process.finish(&mut watch.said)?;
        let finds = self.harvest(job, &mut watch, true)?;
        lock(&self.folders).forget(&finds);
        job.executions += watch.stats.executions;
        job.time_fuzzed += watch.began.elapsed();
        watched?;
        if was_stopped || ended.success() || !finds.is_empty() {
            return Ok(!was_stopped && !ended.success());
        }
        let said = String::from_utf8_lossy(&watch.said);
        let last_words = self.driver.complaint(&said).or(said.lines().rfind(|line| !line.trim().is_empty()));
        let said = last_words.map_or_else(|| ended.to_string(), without_colours);
        Err(TriageError::Fuzzer { said, log: lock(&self.folders).log_path.clone() })
    }

    fn watch(&self, job: &mut FuzzJob, process: &mut Subprocess, watch: &mut RoundOutput) -> Result<()> {
        let mut harvested = Instant::now();
        while !process.has_ended() && !self.is_over() {
            process.read_into(&mut watch.said, HEARTBEAT);
            if harvested.elapsed() >= HARVEST_INTERVAL {
                self.harvest(job, watch, false)?;
                harvested = Instant::now();
                if !self.driver.dies_of_crashes() {
                    self.triage_next(job)?;
                }
            }
        }
        Ok(())
    }

    /// Keeps what the fuzzer has written, and brings the status up to date. Gives all its finds.
    fn harvest(&self, job: &mut FuzzJob, watch: &mut RoundOutput, has_ended: bool) -> Result<Vec<PathBuf>> {
        let (round, mut folders) = (watch.round, lock(&self.folders));
        folders.log(&watch.said[watch.logged..]);
        drop_middle(&mut watch.said);
        watch.logged = watch.said.len();
        let (said, queue) = (String::from_utf8_lossy(&watch.said), self.driver.queue(round));
        let finds = self.driver.finds(round, &said);
        let (new, repeats) = folders.read_finds(&finds, &queue, has_ended);
        for bytes in &new {
            job.new_crash = Some(job.new_crash.unwrap_or(usize::MAX).min(bytes.len()));
            let signature = self.driver.signature(&said).unwrap_or_else(|| ContentHash::of_bytes(bytes));
            let crash = folders.keep_crash(bytes)?;
            // Before another job can take it.
            lock(self.status).count_crash();
            lock(&self.backlog).add(signature, crash);
        }
        folders.keep_queue(&queue, has_ended)?;

        let (stats, mut speeds) = (self.driver.stats(round, &said), lock(&self.speeds));
        // A fuzzer may say nothing for a long time, which is no sign that it has slowed.
        if std::mem::replace(&mut watch.stats, stats) != stats {
            let executions = job.executions + stats.executions;
            speeds[round.job] =
                (executions, executions as f64 / (job.time_fuzzed + watch.began.elapsed()).as_secs_f64());
        }
        let mut status = lock(self.status);
        status.elapsed_seconds = self.began.elapsed().as_secs_f64();
        status.executions = speeds.iter().map(|(executions, _)| executions).sum();
        status.executions_per_second = speeds.iter().map(|(_, speed)| speed).sum::<f64>() as u64;
        status.coverage = status.coverage.max(stats.coverage);
        status.corpus_size = folders.corpus_size();
        status.repeated_crashes += repeats;
        Ok(finds)
    }

    /// False if none is due.
    fn triage_next(&self, job: &mut FuzzJob<'_>) -> Result<bool> {
        let has_time = job.time_on_duplicates * FUZZING_PER_DUPLICATE <= job.time_fuzzed && !self.is_over();
        let next = (!self.has_enough()).then(|| lock(&self.backlog).take(has_time)).flatten();
        let Some((crash, is_duplicate)) = next else { return Ok(false) };
        let began = Instant::now();
        let processed = self.pipeline.process(&job.examiner, &crash, IfTaken::Wait)?;
        let Processed::Done { input, is_judged, .. } = processed else { return Ok(true) };
        if is_duplicate {
            job.time_on_duplicates += began.elapsed();
        }
        let mut triaged = lock(&self.triaged);
        triaged.insert(crash.path);
        let mut bugs = ranked(&self.pipeline.store())?;
        bugs.retain(|bug| bug.inputs.iter().any(|path| triaged.contains(path)));
        let mut status = lock(self.status);
        status.inputs.add(input.outcome);
        status.unjudged -= u64::from(is_judged && !input.outcome.is_pass());
        status.bugs = bugs;
        status.elapsed_seconds = self.began.elapsed().as_secs_f64();
        if input.outcome.is_pass() {
            let why = "the harness may keep state from one input to the next";
            status.note(format!("Some crashes pass when run alone; {why}."));
        } else if !is_judged {
            status.note(format!("A crash could not be judged. {}", input.detail));
        }
        Ok(true)
    }

    fn time_left(&self) -> Duration {
        self.options.time.saturating_sub(self.began.elapsed())
    }

    fn has_enough(&self) -> bool {
        self.options.max_bugs.is_some_and(|most| lock(self.status).bugs.len() >= most.get())
    }

    fn is_over(&self) -> bool {
        self.has_enough() || self.time_left().is_zero() || self.stop.check().is_err()
    }
}

/// What has been seen of one round.
struct RoundOutput<'a> {
    round: &'a Round<'a>,
    began: Instant,
    said: Vec<u8>,
    /// How much of that is in the log.
    logged: usize,
    stats: FuzzerStats,
}

fn without_colours(line: &str) -> String {
    let mut parts = line.split('\x1b');
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.split_once(char::is_alphabetic).map_or("", |(_, text)| text));
    [first].into_iter().chain(rest).collect::<String>().trim().to_owned()
}
