//! Decides what one input does to the program.
//!
//! A recording costs many native runs, so the input runs natively first. If it fails, it is run again to see
//! whether it is flaky, and then recorded and investigated. The diagnosis comes from the best evidence
//! there is: the recording's report, else what a sanitizer printed, else the fatal signal. For example, a
//! leak that only LeakSanitizer sees is diagnosed from its log.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use raconteur_core::model::{AnalysisReport, BugClass, OtherFinding, Progress, SeverityLevel};
use raconteur_core::trace::{CutReason, Ending, Trace, is_trace};
use raconteur_session::recording::{self, RecordOptions, RecordingError, RunOutcome};
use raconteur_session::{SessionOptions, Target};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::bug::{InputOutcome, is_stuck};
use super::build::Build;
use super::diagnosis::Diagnosis;
use super::error::{Result, TriageError};
use super::native::{self, End, NativeRun};
use super::sanitizers::Reporting;

/// How often an input that failed is run again, to see whether it always does.
const CONFIRMATIONS: usize = 2;
/// How often a flaky input is run, or recorded, before its failure is given up on.
const FLAKY_TRIES: u32 = 10;
/// The same for one that always fails natively.
const RECORDING_TRIES: u32 = 3;
/// A run that ended natively gets this many times its limit under the recorder, and a minute.
const SLOWDOWN: u32 = 10;
const START_UP: Duration = Duration::from_secs(60);
/// A hang is recorded for at least this long, so that it gets past the loader.
const SHORTEST_HANG: Duration = Duration::from_secs(3);
const MAX_TRACE_SIZE: u64 = 4 << 30;
const REPORTS: &str = "reports";

/// How hard to look at an input that passes.
#[derive(Clone, Copy, Default)]
pub struct Recheck {
    /// Record it all the same: a mistake need not crash.
    pub record: bool,
    /// Run it several times.
    pub was_flaky: bool,
}

pub struct InputResult {
    pub outcome: InputOutcome,
    /// What a person should know of it, if anything.
    pub detail: String,
    pub was_recorded: bool,
    pub diagnoses: Vec<Diagnosis>,
    /// The recording of the first diagnosis.
    pub trace: Option<PathBuf>,
}

impl InputResult {
    pub fn plain(outcome: InputOutcome, detail: impl ToString) -> InputResult {
        let detail = detail.to_string();
        InputResult { outcome, detail, was_recorded: false, diagnoses: Vec::new(), trace: None }
    }

    pub fn error(detail: impl ToString) -> InputResult {
        InputResult::plain(InputOutcome::Error, detail)
    }
}

/// What came of recording an input: the report and how the run ended, or why there is no report. The
/// trace lasts until the next recording.
pub type Investigation = Result<(AnalysisReport, Ending), String>;

/// Runs and records inputs in a folder of its own. Each thread has one.
pub struct Examiner<'a> {
    folder: TempDir,
    runtime: Runtime,
    stop: &'a Progress,
}

impl<'a> Examiner<'a> {
    pub fn new(under: &Path, stop: &'a Progress) -> Result<Examiner<'a>> {
        let failed = TriageError::io("work in", under);
        let folder = tempfile::Builder::new().prefix("job-").tempdir_in(under).map_err(&failed)?;
        for name in ["input", REPORTS] {
            fs::create_dir(folder.path().join(name)).map_err(&failed)?;
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        Ok(Examiner { folder, runtime, stop })
    }

    /// An empty place for a trace.
    pub fn room_for_trace(&self) -> PathBuf {
        // Beside a flaky input's trace lies that of a try which passed, for its report to compare with.
        let traces =
            fs::read_dir(self.folder.path()).into_iter().flatten().flatten().map(|entry| entry.path());
        for trace in traces.filter(|path| is_trace(path)).chain([self.trace()]) {
            let _ = fs::remove_dir_all(trace);
        }
        self.trace()
    }

    fn trace(&self) -> PathBuf {
        self.folder.path().join("trace")
    }

    pub fn examine(&self, build: &Build, input: &Path, recheck: Recheck) -> Result<InputResult> {
        let (run, mut is_flaky) = self.run_until_sure(build, input, recheck)?;
        if run.end == End::OutOfMemory {
            return Ok(InputResult::plain(InputOutcome::OutOfMemory, format_args!("It {}.", run.end)));
        }
        if !run.has_failed() && !recheck.record {
            return Ok(InputResult::plain(InputOutcome::Passed, ""));
        }
        let (mut report, mut trouble, mut doubt) = (None, None, None);
        match self.record_until_seen(build, input, &run, is_flaky)? {
            Ok((found, ending)) => {
                is_flaky |= match run.end {
                    // It may only be slow.
                    End::TimedOut if matches!(ending, Ending::CutShort(_)) => false,
                    End::TimedOut => !self.run(build, input)?.has_failed(),
                    End::Passed => matches!(ending, Ending::Killed(_)) && run.reports.is_empty(),
                    _ => false,
                };
                doubt = match run.end {
                    End::Exited(_) if found.bug == BugClass::NONE => {
                        Some("Its recordings pass, so none shows why.".into())
                    }
                    _ => why_not_clean(&found),
                };
                report = Some(found).filter(|found| explains(found, &run));
            }
            Err(why) => trouble = Some(why),
        }
        let diagnoses = match (&report, run.end) {
            (Some(report), _) => vec![Diagnosis::of_recording(report, &build.options.session)],
            (None, End::Killed(signal)) if run.reports.is_empty() && !is_flaky => {
                vec![Diagnosis::of_signal(signal)]
            }
            (None, _) if run.reports.is_empty() => Vec::new(),
            // The log is all there is, so it is worth the time to name its frames.
            (None, _) => {
                let named = self.symbolized_reports(build, input)?;
                let logged = if named.is_empty() { run.reports } else { named };
                self.keyed_by_code(logged, &build.options.session)
            }
        };
        let is_stuck = diagnoses.iter().all(|diagnosis| is_stuck(&diagnosis.bug));
        let outcome = match run.end {
            _ if is_flaky => InputOutcome::Flaky,
            End::TimedOut if is_stuck => InputOutcome::Hang,
            _ if !diagnoses.is_empty() => InputOutcome::Bug,
            _ if trouble.is_some() => InputOutcome::Error,
            _ if doubt.is_some() => InputOutcome::Incomplete,
            End::Passed => InputOutcome::Passed,
            _ => InputOutcome::FailedExit,
        };
        let detail = match (trouble, outcome) {
            (Some(why), _) => format!("It {}, and could not be investigated: {why}.", run.end),
            (None, InputOutcome::Flaky) => format!("One run {}, and another did not.", run.end),
            (None, InputOutcome::Hang) if diagnoses.is_empty() => format!("It {}.", run.end),
            (None, InputOutcome::Incomplete) => format!("It {}. {}", run.end, doubt.unwrap_or_default()),
            (None, _) => String::new(),
        };
        let trace = report.map(|report| report.trace);
        Ok(InputResult { outcome, detail, was_recorded: true, diagnoses, trace })
    }

    /// Records an input that passes, and moves its trace to `path`.
    pub fn keep_passing_run(&self, build: &Build, input: &Path, path: &Path) -> Result<()> {
        let why = match self.record(build, input, End::Passed, None)? {
            Ok((report, ending)) if RunOutcome(&ending).passed() && !report.has_bug() => {
                return fs::rename(self.trace(), path).map_err(TriageError::io("keep the trace as", path));
            }
            Ok((report, _)) => format!("its report is {}", report.bug),
            Err(why) => why,
        };
        Err(TriageError::Invalid(format!(
            "{} does not pass: {why}; give --passing another input",
            input.display()
        )))
    }

    /// With the symbols of the last recording, if there is one.
    fn keyed_by_code(&self, mut logged: Vec<Diagnosis>, options: &SessionOptions) -> Vec<Diagnosis> {
        let has_leak = logged.iter().any(|diagnosis| diagnosis.bug == BugClass::MEMORY_LEAK);
        let Some(trace) = has_leak.then(|| Trace::open(&self.trace()).ok()).flatten() else { return logged };
        self.runtime.block_on(async {
            if let Ok(session) = Target::Trace(trace).open(options.clone(), self.stop.clone()).await {
                logged.iter_mut().for_each(|diagnosis| diagnosis.key_by_code(&session));
                session.close().await;
            }
        });
        logged
    }

    /// A run that failed if any did, and whether another passed.
    fn run_until_sure(&self, build: &Build, input: &Path, recheck: Recheck) -> Result<(NativeRun, bool)> {
        let mut run = self.run(build, input)?;
        if !run.has_failed() && recheck.was_flaky {
            for _ in 1..FLAKY_TRIES {
                run = self.run(build, input)?;
                if run.has_failed() {
                    return Ok((run, true));
                }
            }
        }
        // Reaching a limit is costly, and a hang is confirmed by its recording.
        if run.has_failed() && !matches!(run.end, End::TimedOut | End::OutOfMemory) {
            for _ in 0..CONFIRMATIONS {
                if !self.run(build, input)?.has_failed() {
                    return Ok((run, true));
                }
            }
        }
        Ok((run, false))
    }

    /// A failure that the first recording misses may hang on the order of threads, so the others vary that.
    fn record_until_seen(
        &self,
        build: &Build,
        input: &Path,
        run: &NativeRun,
        is_flaky: bool,
    ) -> Result<Investigation> {
        let first = self.record(build, input, run.end, None)?;
        let is_missed = first.as_ref().is_ok_and(|(report, _)| report.bug == BugClass::NONE);
        // A leak is told by its log.
        let is_leak = !is_flaky && run.reports.iter().any(|report| report.bug == BugClass::MEMORY_LEAK);
        if !is_missed || is_leak || matches!(run.end, End::Passed | End::TimedOut) {
            return Ok(first);
        }
        let tries = if is_flaky { FLAKY_TRIES } else { RECORDING_TRIES };
        self.record(build, input, run.end, Some(tries - 1))
    }

    pub fn run(&self, build: &Build, input: &Path) -> Result<NativeRun> {
        let folder = self.folder.path().join(REPORTS);
        let reporting =
            Reporting { symbolize: false, folder: Some(&folder), ok_exits: &build.options.ok_exits };
        self.run_with(build, input, reporting)
    }

    /// Stderr comes first, since libFuzzer writes there and leaves only its stacks to the sanitizer.
    fn symbolized_reports(&self, build: &Build, input: &Path) -> Result<Vec<Diagnosis>> {
        let run = |folder| self.run_with(build, input, Reporting { symbolize: true, folder, ok_exits: &[] });
        let found = run(None)?.reports;
        Ok(if found.is_empty() { run(Some(&self.folder.path().join(REPORTS)))?.reports } else { found })
    }

    fn run_with(&self, build: &Build, input: &Path, reporting: Reporting<'_>) -> Result<NativeRun> {
        self.with_copy(input, |copy| native::run(build, copy, reporting, self.stop))
    }

    /// Records and investigates an input whose native run had this `end`.
    pub fn record(
        &self,
        build: &Build,
        input: &Path,
        end: End,
        chaotic_tries: Option<u32>,
    ) -> Result<Investigation> {
        let limit = build.options.timeout;
        let timeout =
            if end == End::TimedOut { limit.max(SHORTEST_HANG) } else { limit * SLOWDOWN + START_UP };
        let recording = self.with_copy(input, |copy| {
            let options = RecordOptions {
                output: Some(self.room_for_trace()),
                unlisted: true,
                stdin: build.reads_stdin().then(|| copy.into()),
                variables: Reporting::default().variables(),
                detached: true,
                timeout: Some(timeout),
                max_size: Some(MAX_TRACE_SIZE),
                chaos: chaotic_tries.map(|_| 1),
                until_crash: chaotic_tries,
                // Other inputs have the other cores.
                jobs: Some(std::num::NonZeroUsize::MIN),
                ..RecordOptions::default()
            };
            Ok(recording::record(&build.program_for(copy), &options, recording::no_stdio()?, self.stop))
        })?;
        self.stop.check()?;
        let recording = match recording {
            Ok(recording) => recording,
            Err(error) if error.spoils_every_recording() => return Err(error.into()),
            Err(RecordingError::Interrupted { source, .. }) => return Ok(Err(source.to_string())),
            Err(error) => return Ok(Err(error.to_string())),
        };
        let ending = recording.ending;
        let is_expected = end == End::TimedOut || ending == Ending::CutShort(CutReason::Outlived);
        if matches!(ending, Ending::CutShort(_)) && !is_expected {
            return Ok(Err(format!("its recording was {}", RunOutcome(&ending))));
        }
        let report = match Trace::open(&recording.path) {
            Ok(trace) => self.investigate(trace, &build.options.session)?,
            Err(error) => Err(error.to_string()),
        };
        Ok(report.map(|report| (report, ending)))
    }

    /// The report on the process that has the bug. The limits of the checks are lifted only if none is
    /// found within them, since most recordings show one at once. The inner error concerns this trace alone.
    pub fn investigate(
        &self,
        trace: Trace,
        options: &SessionOptions,
    ) -> Result<Result<AnalysisReport, String>> {
        let report = match self.report_on(trace.clone(), options)? {
            Ok(report) if !names_a_bug(&report) => report,
            other => return Ok(other),
        };
        let mut options = options.clone();
        if let Some(child) = childs_bug(&report) {
            options.pid = child.pid;
            let its = self.report_on(trace, &options)?;
            Ok(Ok(its.ok().filter(names_a_bug).unwrap_or(report)))
        } else if !options.check_whole_run && report.incomplete_checks().next().is_some() {
            options.check_whole_run = true;
            self.investigate(trace, &options)
        } else {
            Ok(Ok(report))
        }
    }

    fn report_on(&self, trace: Trace, options: &SessionOptions) -> Result<Result<AnalysisReport, String>> {
        let report = self.runtime.block_on(Target::Trace(trace).report(options.clone(), self.stop.clone()));
        self.stop.check()?;
        Ok(report.map_err(|error| error.to_string()))
    }

    /// Programs rewrite and remove their inputs, and some go by the name's extension.
    fn with_copy<T>(&self, input: &Path, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let folder = self.folder.path().join("input");
        let copy = folder.join(input.file_name().unwrap_or("input".as_ref()));
        let copied =
            File::open(input).and_then(|mut from| std::io::copy(&mut from, &mut File::create(&copy)?));
        copied.map_err(TriageError::io("copy", input))?;
        let result = work(&copy);
        let left = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        left.for_each(|path| drop(fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))));
        result
    }
}

/// Whether a report names a bug. A program may well exit with 1 to turn down its input.
pub fn names_a_bug(report: &AnalysisReport) -> bool {
    report.bug.is_bug() && report.bug != BugClass::FAILED_EXIT
}

/// Why a report that names no bug does not show that the run has none.
pub fn why_not_clean(report: &AnalysisReport) -> Option<String> {
    let missed = report.incomplete_checks().next().map(|check| {
        let why = check.why.as_deref().unwrap_or_default();
        format!("The {} check is incomplete. {why}", check.check).trim_end().to_owned()
    });
    childs_bug(report).map(|child| child.summary.clone()).or(missed)
}

/// A bug in another process of the run, unless that was meant to die.
fn childs_bug(report: &AnalysisReport) -> Option<&OtherFinding> {
    let mut others = report.other_findings.iter();
    others.find(|other| other.pid.is_some() && other.severity.level != SeverityLevel::None)
}

/// Whether the recording tells more than the native run's own words.
pub fn explains(report: &AnalysisReport, run: &NativeRun) -> bool {
    if report.bug == BugClass::FAILED_EXIT {
        // A harness must never exit, and libFuzzer says so.
        return run.reports.iter().any(|logged| logged.bug == report.bug);
    }
    if report.bug == BugClass::MEMORY_LEAK && run.reports.iter().any(|logged| logged.bug == report.bug) {
        // LeakSanitizer lists every leak, and a report leads with one.
        return false;
    }
    names_a_bug(report) && (report.bug != BugClass::UNKNOWN || run.reports.iter().all(Diagnosis::is_vague))
}
