//! Records one run of a program, and decides whether its trace is kept.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use raconteur_core::config::own_folders;
use raconteur_core::model::Progress;
use raconteur_core::prose::printable;
use raconteur_core::trace::{
    CutReason, Ending, Invocation, Trace, TraceWriter, carry_sources, child_failed, has_finding, has_marks,
    remove_trace,
};
use raconteur_engine::EngineError;
use raconteur_engine::record::{Aim, HeldSignals, Launch, Recorded, Start};

use super::error::{RecordingError, Result};
use super::{PASSED_SUFFIX, Program, RecordOptions, Recording, RunOutcome, Stdio, Store};

/// A trace can be opened while it is recorded, and what was then noted on it must not go with it.
pub fn is_wanted(trace: &Path) -> bool {
    has_marks(trace) || has_finding(trace)
}

pub fn own_stdin() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

pub struct Recorder<'a> {
    pub program: &'a Program,
    pub options: &'a RecordOptions,
    pub stdio: Stdio,
    pub progress: &'a Progress,
    /// Where the trace goes.
    pub path: PathBuf,
    pub store: Option<Store>,
    /// Where the recorder's stdin stood, if it is a file that each try can read again.
    pub stdin_start: Option<u64>,
}

/// What may differ between the runs of one recorder.
#[derive(Default)]
pub struct Attempt {
    pub path: PathBuf,
    pub chaos: Option<u64>,
    pub aim: Option<Aim>,
    /// See [`Launch::deadlock_limit`].
    pub deadlock_limit: Option<Duration>,
    /// See [`Launch::dismissal`].
    pub dismissal: Progress,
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
    pub fn record_one_run(&self) -> Result<Recording> {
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
        let mut invocation = Invocation { chaos, ..Invocation::new(program, &launch.argv, cpu) };
        if let Start::Attach(pid) = launch.start {
            invocation.cwd = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        }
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
        // Nor does one that loses files as it goes, since the pool would keep them.
        let shares_files = self.options.output.is_none() && self.options.last.is_none();
        let pool = self.store.as_ref().filter(|_| shares_files).map(Store::pool);
        let mut writer = TraceWriter::create(path, invocation, pool).inspect_err(|error| {
            if error.is_disk_full() {
                let _ = remove_trace(path).or_else(|_| fs::remove_dir(path));
            }
        })?;
        writer.syncs = !self.options.unlisted;
        // Set now as well as at the end, which a killed recorder never reaches.
        self.store.iter().for_each(|store| store.set_latest(path));

        let mut recorded = match raconteur_engine::record::record(launch, &mut writer, progress) {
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
        let without_sources = writer.bytes_written();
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
        if self.options.last.is_some_and(|size| (without_sources..writer.bytes_written()).contains(&size)) {
            recorded
                .notices
                .push("With its sources and debug files, the trace is larger than --last allows.".into());
        }
        writer.finish(&recorded.ending, &recorded.notices)?;
        Ok(recorded)
    }

    fn keeps(&self, path: &Path, recorded: &Recorded, keep_a_pass: bool) -> bool {
        let is_last_of_a_search = recorded.asked_to_stop && !self.options.keep_only_failed;
        !RunOutcome(&recorded.ending).passed() || keep_a_pass || is_last_of_a_search || is_wanted(path)
    }

    fn launch(
        &self,
        Attempt { chaos, aim, deadlock_limit, dismissal, own_stdio, .. }: Attempt,
    ) -> Result<Launch> {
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
            start: self.options.start.clone(),
            program,
            argv,
            variables: self.options.variables.clone(),
            detached: detached || !is_alone,
            stdio,
            timeout: timeout.map(|limit| limit.saturating_mul(slowdown).saturating_add(delay)),
            max_size,
            last: self.options.last,
            snapshot_period: self.options.snapshot_period,
            tell: self.options.tell,
            chaos,
            aim,
            deadlock_limit,
            notes_side_effects: self.options.until_crash.is_some(),
            dismissal,
            translations: own_folders().map(|own| own.cache_dir().join("translations")),
            native_cpu: native_cpu || self.options.start != Start::Launch,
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
