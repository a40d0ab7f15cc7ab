//! Checks that a trace replays, and that this machine can record.

use std::fs::read_to_string;
use std::io;

use raconteur_core::model::Progress;
use raconteur_core::scratch::ScratchDir;
use raconteur_core::trace::{Channel, Trace};
use raconteur_engine::EngineError;

use super::{Program, RecordOptions, RecordingError, no_stdio, record};

/// Replays every process to its end. Only if all match the recording does `print` get their output.
pub fn verify(
    trace: &Trace,
    print: &mut dyn FnMut(Channel, &[u8]) -> io::Result<()>,
) -> raconteur_core::Result<()> {
    Ok(raconteur_engine::verify(trace, print, &Progress::default())?)
}

/// Has rr record a small program. The error says what is wrong.
pub fn try_rr() -> Result<(), String> {
    raconteur_engine::try_rr().map_err(|error| error.to_string())
}

/// Records and replays a small program. Its trace lasts as long as the folder.
pub fn try_recorder() -> Result<(Trace, ScratchDir), String> {
    let attempt = || -> Result<_, RecordingError> {
        let failed = |source| EngineError::System { action: "make a temporary file", source };
        let folder = ScratchDir::new().map_err(failed)?;
        let program = Program::find("/bin/sh".as_ref(), &["-c".into(), ":".into()])?;
        let output = Some(folder.path().join("trace"));
        let options = RecordOptions { output, unlisted: true, ..RecordOptions::default() };
        let trace = Trace::open(&record(&program, &options, no_stdio()?, &Progress::default())?.path)?;
        raconteur_engine::verify(&trace, &mut |_, _| Ok(()), &Progress::default())?;
        Ok((trace, folder))
    };
    attempt().map_err(|error| match error {
        RecordingError::Engine(EngineError::PtraceForbidden(error)) => {
            format!("forbidden ({error}): {}", why_ptrace_is_forbidden())
        }
        error => error.to_string(),
    })
}

/// See ptrace(2), "/proc/sys/kernel/yama/ptrace_scope".
fn why_ptrace_is_forbidden() -> &'static str {
    let read = |path| read_to_string(path).unwrap_or_default();
    let status = read("/proc/self/status");
    let is_traced = status.lines().any(|line| line.starts_with("TracerPid:") && !line.ends_with("\t0"));
    match read("/proc/sys/kernel/yama/ptrace_scope").trim() {
        _ if is_traced => "raconteur is itself being traced; run it outside strace, gdb or another recorder",
        "2" => "Yama keeps it for root; run: sudo sysctl kernel.yama.ptrace_scope=1",
        "3" => "Yama has turned it off; set kernel.yama.ptrace_scope=1 in /etc/sysctl.conf and reboot",
        _ => {
            "a sandbox denies it; start a container with --cap-add=SYS_PTRACE --security-opt seccomp=unconfined"
        }
    }
}
