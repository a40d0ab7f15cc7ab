//! Records one run of a program, and decides whether its trace is kept.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use raconteur_core::model::{Cancelled, Progress, Signal};
use raconteur_core::prose::printable;
use raconteur_core::trace::{
    CutReason, Ending, Invocation, Trace, TraceError, TraceWriter, carry_sources, child_failed,
    create_private_folders, has_finding, has_marks, is_trace, remove_trace,
};
use raconteur_engine::EngineError;
use raconteur_engine::record::{Aim, HeldSignals, Launch, Recorded};

use super::error::{RecordingError, Result};
use super::search::search;
use super::{PASSED_SUFFIX, Program, RunOutcome, Store};

/// The program's stdin, stdout and stderr. `None` passes on the recorder's own.
pub type Stdio = [Option<OwnedFd>; 3];

/// For a program that reads nothing, and whose output goes only into the trace.
pub fn no_stdio() -> Result<Stdio> {
    let null = || {
        let opened = File::options().read(true).write(true).open("/dev/null");
        opened.map_err(|source| RecordingError::Input { path: "/dev/null".into(), source })
    };
    Ok([Some(null()?.into()), Some(null()?.into()), Some(null()?.into())])
}

/// How to record.
#[derive(Clone, Debug, Default)]
pub struct RecordOptions {
    /// Where the trace goes, if not into the store.
    pub output: Option<PathBuf>,
    /// The trace is a working copy: it does not become the store's latest, and is not synced to
    /// the disk. Only with `output`.
    pub unlisted: bool,
    /// A file to be the program's stdin.
    pub stdin: Option<PathBuf>,
    /// See [`Launch::variables`].
    pub variables: Vec<(OsString, OsString)>,
    /// See [`Launch::detached`].
    pub detached: bool,
    pub timeout: Option<Duration>,
    pub max_size: Option<u64>,
    /// Schedule threads at random. Each further try adds 1 to this seed, and may be guided by those before.
    pub chaos: Option<u64>,
    pub native_cpu: bool,
    /// Record with rr, not with the built-in recorder.
    pub with_rr: bool,
    /// Record up to this many times, until a run fails.
    pub until_crash: Option<u32>,
    /// How many of those may run at once. By default it is one for each core, unless they could clash.
    pub jobs: Option<NonZeroUsize>,
    /// Remove the trace of a run that passes.
    pub keep_only_failed: bool,
    /// See [`Launch::forward_signals`].
    pub forward_signals: bool,
}

/// What came of recording.
#[derive(Clone, Debug)]
pub struct Recording {
    /// The trace's absolute path. With `keep_only_failed`, that of a run that passed is gone.
    pub path: PathBuf,
    pub ending: Ending,
    pub notices: Vec<String>,
    pub chaos: Option<u64>,
    /// Its threads were also held where earlier tries had suggested, so the seed alone does not give its schedule.
    pub was_guided: bool,
    /// Which try this was, from 1.
    pub tries: u32,
    /// Beside a failure that `until_crash` found, a trace of a run that passed.
    pub passed: Option<PathBuf>,
    /// A signal that ended the search, and that no run was given.
    pub stopped_by: Option<Signal>,
}

/// Blocks until the run ends or `progress` is cancelled. Either leaves a trace that opens.
pub fn record(
    program: &Program,
    options: &RecordOptions,
    stdio: Stdio,
    progress: &Progress,
) -> Result<Recording> {
    let store = Store::locate();
    let (path, store) = match &options.output {
        Some(output) => (prepare_output(output)?, store.ok().filter(|_| !options.unlisted)),
        None => store.and_then(|store| Ok((store.claim(&program.name())?, Some(store))))?,
    };
    let stdin_start = own_stdin().and_then(|mut stdin| stdin.stream_position()).ok();
    let recorder = Recorder { program, options, stdio, progress, path, store, stdin_start };
    let recording =
        options.until_crash.map_or_else(|| recorder.record_one_run(), |limit| search(&recorder, limit));
    if let Some(store) = &recorder.store {
        if is_trace(&recorder.path) {
            store.set_latest(&recorder.path);
        } else {
            store.tidy();
        }
    }
    recording
}

/// Records on a thread of its own, with [`no_stdio`], and opens the trace. A cancelled run is an error.
pub async fn record_unattended(
    program: Program,
    options: RecordOptions,
    progress: &Progress,
) -> Result<Trace> {
    let progress = progress.clone();
    let recorder = tokio::task::spawn_blocking(move || {
        let recording = record(&program, &options, no_stdio()?, &progress)?;
        progress.check().map_err(EngineError::from)?;
        Ok(Trace::open(&recording.path)?)
    });
    recorder.await.unwrap_or_else(|ended| match ended.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Err(EngineError::from(Cancelled).into()),
    })
}

/// An empty folder will do, as one from `mktemp -d`.
fn prepare_output(output: &Path) -> Result<PathBuf> {
    let path: PathBuf =
        std::path::absolute(output).map_err(TraceError::io("create", output))?.components().collect();
    if path.symlink_metadata().is_ok() && !path.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(TraceError::Exists(output.into()).into());
    }
    path.parent().map(create_private_folders).transpose()?;
    Ok(path)
}

/// A trace can be opened while it is recorded, and what was then noted on it must not go with it.
pub(super) fn is_wanted(trace: &Path) -> bool {
    has_marks(trace) || has_finding(trace)
}

fn own_stdin() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

pub(super) struct Recorder<'a> {
    program: &'a Program,
    pub options: &'a RecordOptions,
    pub stdio: Stdio,
    pub progress: &'a Progress,
    /// Where the trace goes.
    pub path: PathBuf,
    store: Option<Store>,
    /// Where the recorder's stdin stood, if it is a file that each try can read again.
    pub stdin_start: Option<u64>,
}

/// What may differ between the runs of one recorder.
#[derive(Default)]
pub(super) struct Attempt {
    pub path: PathBuf,
    pub chaos: Option<u64>,
    pub aim: Option<Aim>,
    /// See [`Launch::deadlock_limit`].
    pub deadlock_limit: Option<Duration>,
    /// Its trace stays if it passes.
    pub keep_a_pass: bool,
    /// It stays at least until the caller has read it.
    pub is_to_be_read: bool,
    /// Given if it runs beside others. It then has a session of its own, and is passed no signals.
    pub own_stdio: Option<Stdio>,
}

impl Attempt {
    pub fn at(path: &Path) -> Attempt {
        Attempt { path: path.into(), ..Attempt::default() }
    }
}

impl Recorder<'_> {
    fn record_one_run(&self) -> Result<Recording> {
        let RecordOptions { chaos, keep_only_failed, .. } = *self.options;
        let attempt = Attempt { chaos, keep_a_pass: !keep_only_failed, ..Attempt::at(&self.path) };
        let Recorded { ending, notices, .. } = self.record_once(attempt, self.progress)?;
        let path = self.path.clone();
        Ok(Recording {
            path,
            ending,
            notices,
            chaos,
            was_guided: false,
            tries: 1,
            passed: None,
            stopped_by: None,
        })
    }

    /// The seed of the try with this number.
    pub fn seed_of(&self, number: u32) -> Option<u64> {
        self.options.chaos.map(|seed| seed.wrapping_add(u64::from(number - 1)))
    }

    pub fn path_for_a_pass(&self) -> PathBuf {
        self.free_path(PASSED_SUFFIX)
    }

    /// The trace's path, with `suffix` as often as it takes to name nothing.
    pub fn free_path(&self, suffix: &str) -> PathBuf {
        let mut path = self.path.clone();
        while path == self.path || path.symlink_metadata().is_ok() {
            path.as_mut_os_string().push(suffix);
        }
        path
    }

    pub fn record_once(&self, attempt: Attempt, progress: &Progress) -> Result<Recorded> {
        let Attempt { chaos, keep_a_pass, is_to_be_read, .. } = attempt;
        let path = &attempt.path.clone();
        let launch = self.launch(attempt).inspect_err(|_| drop(fs::remove_dir(path)))?;
        let cpu = raconteur_engine::cpu::recorded_cpu(launch.native_cpu);
        let program = std::path::absolute(&launch.program).unwrap_or_else(|_| launch.program.clone());
        let invocation = Invocation { chaos, ..Invocation::new(program, &launch.argv, cpu) };
        if self.options.with_rr {
            let recorded = raconteur_engine::record_with_rr(launch, invocation, path, progress)?;
            if !self.keeps(path, &recorded, keep_a_pass) {
                remove_trace(path)?;
            }
            return Ok(recorded);
        }
        let held = launch.forward_signals.then(HeldSignals::new).transpose();
        let held = held.map_err(|source| EngineError::System { action: "handle signals", source })?;
        // A trace outside the store shares no file with others, so it can be treated as any folder.
        let pool = self.store.as_ref().filter(|_| self.options.output.is_none()).map(Store::pool);
        let mut writer = TraceWriter::create(path, invocation, pool).inspect_err(|error| {
            if error.is_disk_full() {
                let _ = remove_trace(path).or_else(|_| fs::remove_dir(path));
            }
        })?;
        writer.syncs = !self.options.unlisted;
        // Set now as well as at the end, which a killed recorder never reaches.
        self.store.iter().for_each(|store| store.set_latest(path));

        // ptrace binds the program to a thread, and ends it when that thread ends.
        let recorded = std::thread::scope(|scope| {
            let thread = scope.spawn(|| raconteur_engine::record::record(launch, &mut writer, progress));
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        let mut recorded = match recorded {
            Ok(recorded) => recorded,
            Err(error) => return Err(salvage(writer, path, error)),
        };
        if let (Some(held), Ending::Killed(info)) = (&held, &recorded.ending) {
            held.forget(info.signal);
        }
        recorded.notices.extend(describe_holds(&recorded));
        let keeps = self.keeps(path, &recorded, keep_a_pass);
        if !keeps && is_to_be_read {
            writer.syncs = false;
        } else if !keeps {
            let has_children = writer.next_stream_id().0 > 1 && self.options.until_crash.is_none();
            let can_open = has_children && writer.flush().is_ok();
            if !(can_open && Trace::open(path).is_ok_and(|trace| child_failed(&trace))) {
                drop(writer);
                remove_trace(path)?;
                return Ok(recorded);
            }
            let notice =
                format!("The run exited with 0, but a child process failed, so {} is kept.", path.display());
            recorded.notices.push(notice);
        }
        match carry_sources(&mut writer) {
            Ok(changed) if !changed.is_empty() && !RunOutcome(&recorded.ending).passed() => {
                let more = (changed.len() > 1).then(|| format!(" and {} more", changed.len() - 1));
                recorded.notices.push(format!(
                    "{}{} changed after the build, and will not be shown; rebuild and record again.",
                    changed[0].display(),
                    more.unwrap_or_default()
                ));
            }
            Ok(_) => {}
            Err(error) => recorded.notices.push(format!("The trace lacks some source files: {error}.")),
        }
        writer.finish(&recorded.ending, &recorded.notices)?;
        Ok(recorded)
    }

    fn keeps(&self, path: &Path, recorded: &Recorded, keep_a_pass: bool) -> bool {
        let is_last_of_a_search = recorded.asked_to_stop && !self.options.keep_only_failed;
        !RunOutcome(&recorded.ending).passed() || keep_a_pass || is_last_of_a_search || is_wanted(path)
    }

    fn launch(&self, Attempt { chaos, aim, deadlock_limit, own_stdio, .. }: Attempt) -> Result<Launch> {
        let RecordOptions { timeout, max_size, native_cpu, forward_signals, detached, .. } = *self.options;
        let is_alone = own_stdio.is_none();
        let mut stdio = own_stdio.map_or_else(|| self.shared_stdio(), Ok)?;
        if let Some(path) = &self.options.stdin {
            let file = if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { File::open(path) };
            stdio[0] =
                Some(file.map_err(|source| RecordingError::Input { path: path.clone(), source })?.into());
        }
        // That a run is slowed by its neighbours, or by holding its threads, is no failure of its own.
        let (slowdown, delay) =
            (if is_alone { 1 } else { 2 }, aim.as_ref().map_or(Duration::ZERO, Aim::longest_delay));
        let Program { path: program, argv } = self.program.clone();
        Ok(Launch {
            program,
            argv,
            variables: self.options.variables.clone(),
            detached: detached || !is_alone,
            stdio,
            timeout: timeout.map(|limit| limit.saturating_mul(slowdown).saturating_add(delay)),
            max_size,
            chaos,
            aim,
            deadlock_limit,
            notes_side_effects: self.options.until_crash.is_some(),
            native_cpu,
            forward_signals: forward_signals && is_alone,
        })
    }

    fn shared_stdio(&self) -> Result<Stdio> {
        let mut stdio = Stdio::default();
        for (copy, given) in stdio.iter_mut().zip(&self.stdio) {
            *copy = (given.as_ref().map(OwnedFd::try_clone).transpose())
                .map_err(|source| EngineError::System { action: "copy a file descriptor", source })?;
        }
        if let Some(start) = self.stdin_start.filter(|_| self.options.until_crash.is_some()) {
            let _ = own_stdin().and_then(|mut stdin| stdin.seek(SeekFrom::Start(start)));
        }
        Ok(stdio)
    }
}

/// What a guided run that failed was made to do, latest first.
fn describe_holds(recorded: &Recorded) -> Option<String> {
    let is_failure =
        !RunOutcome(&recorded.ending).passed() && recorded.ending != Ending::CutShort(CutReason::Stopped);
    let holds: Vec<_> = recorded.holds.iter().rev().map(ToString::to_string).collect();
    (is_failure && !holds.is_empty())
        .then(|| printable(&format!("The run {}.", holds.join("; before that it "))))
}

/// Keeps what a failed recorder wrote, if that is enough to open.
fn salvage(mut writer: TraceWriter, path: &Path, source: EngineError) -> RecordingError {
    // The disk may be full, and then the trace stays as it is: unfinished, but readable.
    let _ = writer.flush().and_then(|()| carry_sources(&mut writer));
    let reason = match &source {
        EngineError::Unsupported(what) => CutReason::Unsupported(what.clone()),
        _ => CutReason::RecorderLost,
    };
    let _ = writer.finish(&Ending::CutShort(reason), &[]);
    if Trace::open(path).is_ok() {
        return RecordingError::Interrupted { source, trace: path.into() };
    }
    let _ = remove_trace(path);
    source.into()
}
