//! One run of the program as it is, within the limits.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{fmt, io};

use raconteur_core::model::{Progress, Signal};

use super::background::HEARTBEAT;
use super::build::Build;
use super::diagnosis::Diagnosis;
use super::error::{Result, TriageError};
use super::process::{ChildKind, Subprocess, drop_middle};
use super::sanitizers::Reporting;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Passed,
    Exited(i32),
    Killed(Signal),
    TimedOut,
    OutOfMemory,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            End::Passed => f.write_str("passed"),
            End::Exited(status) => write!(f, "exited with {status}"),
            End::Killed(signal) => write!(f, "was killed by {signal}"),
            End::TimedOut => f.write_str("ran into the time limit"),
            End::OutOfMemory => f.write_str("ran into the memory limit"),
        }
    }
}

pub struct NativeRun {
    pub end: End,
    /// What sanitizers and the like reported.
    pub reports: Vec<Diagnosis>,
}

impl NativeRun {
    /// UndefinedBehaviorSanitizer reports, and lets the program exit with 0.
    pub fn has_failed(&self) -> bool {
        self.end != End::Passed || !self.reports.is_empty()
    }
}

pub fn run(build: &Build, input: &Path, reporting: Reporting<'_>, stop: &Progress) -> Result<NativeRun> {
    let program = build.program_for(input);
    let stdin = match build.reads_stdin() {
        true => File::open(input).map_err(TriageError::io("read", input))?.into(),
        false => Stdio::null(),
    };
    let mut command = Command::new(&program.path);
    command.arg0(&program.argv[0]).args(&program.argv[1..]).stdin(stdin).envs(reporting.variables());

    let mut process = Subprocess::spawn(command, ChildKind::Program)?;
    let (began, mut stderr) = (Instant::now(), Vec::new());
    let mut checked = began;
    let mut cut = None;
    while cut.is_none() && !process.has_ended() {
        stop.check()?;
        process.read_into(&mut stderr, HEARTBEAT);
        drop_middle(&mut stderr);
        if checked.elapsed() >= HEARTBEAT {
            checked = Instant::now();
            cut = limit_reached(build, &process, began).filter(|_| !process.has_ended());
        }
    }
    let status = process.finish(&mut stderr)?;
    let end = cut.unwrap_or(match status.code() {
        Some(code) if code == 0 || build.options.ok_exits.contains(&code) => End::Passed,
        Some(code) => End::Exited(code),
        None => End::Killed(Signal(status.signal().unwrap_or_default())),
    });
    let mut reports =
        Diagnosis::all_in_log(&stderr[..], &build.options, stop).map_err(TriageError::io("read", input))?;
    if let Some(folder) = reporting.folder {
        reports.extend(take_reports(folder, build, stop).map_err(TriageError::io("read", folder))?);
    }
    if end == End::Passed {
        // A panic that was caught prints the same words as one that was not.
        reports.retain(Diagnosis::is_from_a_sanitizer);
    }
    Ok(NativeRun { end, reports })
}

/// Reads and removes the files that sanitizers wrote, one for each process.
fn take_reports(folder: &Path, build: &Build, stop: &Progress) -> io::Result<Vec<Diagnosis>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort_unstable();
    let mut reports = Vec::new();
    for file in files {
        reports.extend(Diagnosis::all_in_log(File::open(&file)?, &build.options, stop)?);
        fs::remove_file(file)?;
    }
    Ok(reports)
}

fn limit_reached(build: &Build, process: &Subprocess, began: Instant) -> Option<End> {
    let (elapsed, timeout) = (began.elapsed(), build.options.timeout);
    if process.resident_bytes() > build.options.max_memory {
        return Some(End::OutOfMemory);
    }
    (elapsed > timeout && elapsed > timeout + process.time_kept_waiting()).then_some(End::TimedOut)
}
