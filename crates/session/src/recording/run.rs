//! Records a program, as often as it takes, and decides which traces are kept.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use raconteur_core::model::{Cancelled, Progress};
use raconteur_core::trace::{
    CutReason, Ending, Invocation, Trace, TraceError, TraceWriter, carry_sources, child_failed,
    create_private_folders, has_finding, has_marks, is_trace, remove_trace,
};
use raconteur_engine::EngineError;
use raconteur_engine::record::{HeldSignals, Launch, Recorded};

use super::error::{RecordingError, Result};
use super::{Program, RunOutcome, Store};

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
    /// Schedule threads at random. Each further try adds 1 to this seed.
    pub chaos: Option<u64>,
    pub native_cpu: bool,
    /// Record with rr, not with the built-in recorder.
    pub with_rr: bool,
    /// Record up to this many times, until a run fails.
    pub until_crash: Option<u32>,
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
    /// Which try this was, from 1.
    pub tries: u32,
    /// Beside a failure that `until_crash` found, a trace of a run that passed.
    pub passed: Option<PathBuf>,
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
    let recording = recorder.record_until_failure();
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
fn is_wanted(trace: &Path) -> bool {
    has_marks(trace) || has_finding(trace)
}

fn own_stdin() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

struct Recorder<'a> {
    program: &'a Program,
    options: &'a RecordOptions,
    stdio: Stdio,
    progress: &'a Progress,
    path: PathBuf,
    store: Option<Store>,
    /// Where the recorder's stdin stood, if it is a file that each try can read again.
    stdin_start: Option<u64>,
}

impl Recorder<'_> {
    fn record_until_failure(&self) -> Result<Recording> {
        let RecordOptions { until_crash, keep_only_failed, .. } = *self.options;
        let mut passed = None;
        let mut tries = 1;
        loop {
            let chaos = self.options.chaos.map(|seed| seed.wrapping_add(u64::from(tries - 1)));
            let is_last = tries >= until_crash.unwrap_or(1);
            let keep_a_pass = !keep_only_failed && (is_last || passed.is_none());
            let Recorded { ending, notices, asked_to_stop } =
                self.record_once(&self.path, chaos, keep_a_pass)?;
            let outcome = RunOutcome(&ending);
            if outcome.passed() && !is_last && !asked_to_stop {
                if is_trace(&self.path) {
                    let aside = self.path_for_a_pass();
                    fs::rename(&self.path, &aside).map_err(TraceError::io("rename", &self.path))?;
                    passed = Some(aside);
                }
                tries += 1;
                continue;
            }
            if outcome.passed() {
                passed.take_if(|twin| !is_wanted(twin)).as_deref().map(remove_trace).transpose()?;
            } else if tries == 1 && !is_last && chaos.is_some() && keep_a_pass && !outcome.is_cut_short() {
                passed = self.record_a_plain_pass();
            }
            return Ok(Recording { path: self.path.clone(), ending, notices, chaos, tries, passed });
        }
    }

    /// When chaos strikes at the first try, a run without it is the likeliest to pass.
    fn record_a_plain_pass(&self) -> Option<PathBuf> {
        let path = self.path_for_a_pass();
        if self.record_once(&path, None, true).is_ok_and(|plain| RunOutcome(&plain.ending).passed()) {
            return Some(path);
        }
        let _ = remove_trace(&path);
        None
    }

    fn path_for_a_pass(&self) -> PathBuf {
        let mut path = self.path.clone();
        while path == self.path || path.symlink_metadata().is_ok() {
            path.as_mut_os_string().push("-passed");
        }
        path
    }

    fn record_once(&self, path: &Path, chaos: Option<u64>, keep_a_pass: bool) -> Result<Recorded> {
        let launch = self.launch(chaos).inspect_err(|_| drop(fs::remove_dir(path)))?;
        let cpu = raconteur_engine::cpu::recorded_cpu(launch.native_cpu);
        let program = std::path::absolute(&launch.program).unwrap_or_else(|_| launch.program.clone());
        let invocation = Invocation { chaos, ..Invocation::new(program, &launch.argv, cpu) };
        if self.options.with_rr {
            let recorded = raconteur_engine::record_with_rr(launch, invocation, path, self.progress)?;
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
            let thread = scope.spawn(|| raconteur_engine::record::record(launch, &mut writer, self.progress));
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        let mut recorded = match recorded {
            Ok(recorded) => recorded,
            Err(error) => return Err(salvage(writer, path, error)),
        };
        if let (Some(held), Ending::Killed(info)) = (&held, &recorded.ending) {
            held.forget(info.signal);
        }
        if !self.keeps(path, &recorded, keep_a_pass) {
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

    fn launch(&self, chaos: Option<u64>) -> Result<Launch> {
        let RecordOptions { timeout, max_size, native_cpu, forward_signals, .. } = *self.options;
        let mut stdio = Stdio::default();
        for (copy, given) in stdio.iter_mut().zip(&self.stdio) {
            *copy = (given.as_ref().map(OwnedFd::try_clone).transpose())
                .map_err(|source| EngineError::System { action: "copy a file descriptor", source })?;
        }
        if let Some(path) = &self.options.stdin {
            let file = if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { File::open(path) };
            stdio[0] =
                Some(file.map_err(|source| RecordingError::Input { path: path.clone(), source })?.into());
        } else if let Some(start) = self.stdin_start.filter(|_| self.options.until_crash.is_some()) {
            let _ = own_stdin().and_then(|mut stdin| stdin.seek(SeekFrom::Start(start)));
        }
        let Program { path: program, argv } = self.program.clone();
        let (variables, detached) = (self.options.variables.clone(), self.options.detached);
        Ok(Launch {
            program,
            argv,
            variables,
            detached,
            stdio,
            timeout,
            max_size,
            chaos,
            native_cpu,
            forward_signals,
        })
    }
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
