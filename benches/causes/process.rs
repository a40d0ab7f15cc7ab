//! Runs a child to its end or to a limit, and times it.

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use color_eyre::Result;
use color_eyre::eyre::{WrapErr, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

/// In seconds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Time {
    pub wall: f64,
    pub cpu: f64,
}

/// In seconds. A tight limit goes on CPU time, which a busy machine does not stretch.
pub type Limit = Time;

pub struct Finished {
    /// `None` if it reached a limit.
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
    pub time: Time,
}

pub fn run(command: &mut Command, limit: Limit) -> Result<Finished> {
    run_watched(command, limit, |_| ())
}

/// Calls `watch` with the child's id, at least ten times a second while it runs.
pub fn run_watched(command: &mut Command, limit: Limit, mut watch: impl FnMut(u32)) -> Result<Finished> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    command.env("RUST_BACKTRACE", "0").env("LC_ALL", "C").process_group(0);
    let began = Instant::now();
    let mut child = command.spawn().wrap_err_with(|| format!("install {:?}", command.get_program()))?;
    let (time, ended) = loop {
        let (ended, cpu) = state(child.id())?;
        let time = Time { wall: began.elapsed().as_secs_f64(), cpu };
        if ended || time.cpu > limit.cpu || time.wall > limit.wall {
            break (time, ended);
        }
        watch(child.id());
        // Looking this often keeps the error in `wall` under a millisecond or 2%.
        std::thread::sleep(Duration::from_secs_f64((time.wall / 50.0).clamp(0.001, 0.1)));
    };
    if !ended {
        killpg(Pid::from_raw(child.id().try_into()?), Signal::SIGKILL)?;
    }
    let status = child.wait()?;
    Ok(Finished { status: ended.then_some(status), stdout: text(stdout)?, stderr: text(stderr)?, time })
}

/// The output of a tool that must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let done = command.output().wrap_err_with(|| format!("install {:?}", command.get_program()))?;
    ensure!(done.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&done.stderr));
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}

/// Whether it has ended, and its CPU time with that of the children it waited for (proc_pid_stat(5)).
fn state(pid: u32) -> Result<(bool, f64)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    let hundredths: f64 = after_name.split(' ').skip(11).take(4).flat_map(str::parse::<f64>).sum();
    Ok((after_name.starts_with('Z'), hundredths / 100.0))
}

fn text(mut file: std::fs::File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
