//! Records a program with rr.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use raconteur_core::model::{Pid, Progress};
use raconteur_core::tools::die_with_parent;
use raconteur_core::trace::CutReason;

use super::program::{PULSE, USE_BUILT_IN, complaint};
use super::{leak_check, program};
use crate::error::{EngineError, IoContext, Result};
use crate::record::Launch;
use crate::tracee::SignalForwarding;

/// How a recording by rr went.
pub struct RrRecorded {
    /// Why rr was told to stop, if it was.
    pub cut: Option<CutReason>,
    pub asked_to_stop: bool,
}

/// Records into `folder`, which must not exist yet.
pub fn record(launch: Launch, folder: &Path, progress: &Progress) -> Result<RrRecorded> {
    try_out()?;
    let mut command = recorder(folder)?;
    if launch.chaos.is_some() {
        command.arg("--chaos");
    }
    command.envs(launch.variables.iter().cloned());
    command.envs([leak_check::switched_off(&launch)]);
    // rr gives the program its path as its name, and takes one that starts with a dash for an option.
    let name =
        launch.argv.first().filter(|name| which::which(name).is_ok_and(|found| found == launch.program));
    let name = name.filter(|name| !name.as_encoded_bytes().starts_with(b"-")).cloned();
    command.arg(name.unwrap_or_else(|| OsString::from(Path::new(".").join(&launch.program))));
    command.args(launch.argv.iter().skip(1));
    let [stdin, stdout, stderr] = launch.stdio.map(|given| given.map_or_else(Stdio::inherit, Stdio::from));
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    die_with_parent(&mut command, Signal::SIGTERM, launch.detached);
    let mut rr = command.spawn().doing("run rr")?;
    drop(command);
    let pid = Pid(rr.id() as i32);
    let forwarding =
        launch.forward_signals.then(|| SignalForwarding::to(pid)).transpose().doing("pass on signals")?;

    let (started, mut cut) = (Instant::now(), None);
    while rr.try_wait().doing("wait for rr")?.is_none() {
        let reason = match () {
            () if progress.check().is_err() => Some(CutReason::Stopped),
            () if launch.timeout.is_some_and(|limit| started.elapsed() > limit) => Some(CutReason::Timeout),
            () => {
                launch.max_size.filter(|&limit| size_of_folder(folder) > limit).map(|_| CutReason::SizeLimit)
            }
        };
        if cut.is_none() && reason.is_some() {
            cut = reason;
            // rr passes it on, and kills a program that is still there some seconds later.
            let _ = kill(nix::unistd::Pid::from_raw(pid.0), Signal::SIGTERM);
        }
        std::thread::sleep(PULSE);
    }
    if !super::index::holds_trace(folder) {
        return Err(EngineError::Rr(format!("rr left no whole trace, and says why above; {USE_BUILT_IN}")));
    }
    Ok(RrRecorded { cut, asked_to_stop: forwarding.is_some_and(|forwarding| forwarding.asked_to_stop()) })
}

/// With no syscall buffer each syscall is an event, so the index knows what the kernel wrote and when.
fn recorder(folder: &Path) -> Result<Command> {
    let mut command = program::command("record")?;
    command.args(["--no-syscall-buffer", "-o"]).arg(folder);
    Ok(command)
}

/// rr shares its stderr with the program, so whether it works here is found out beforehand.
pub fn try_out() -> Result<()> {
    let scratch = raconteur_core::scratch::ScratchDir::new().doing("make a temporary folder")?;
    let mut command = recorder(&scratch.path().join("trace"))?;
    let tried = command.args(["/bin/sh", "-c", ":"]).stdin(Stdio::null()).output().doing("run rr")?;
    if tried.status.success() {
        return Ok(());
    }
    let why =
        complaint(&format!("{}\nit ended with {}", String::from_utf8_lossy(&tried.stderr), tried.status));
    Err(EngineError::Rr(format!("rr cannot record on this machine: {why}; {USE_BUILT_IN}")))
}

fn size_of_folder(folder: &Path) -> u64 {
    let files = folder.read_dir().into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}
