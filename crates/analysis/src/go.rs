//! How a Go program died. Its runtime turns a fault into a panic, and a panic into an exit with 2, so the
//! ending shows neither. It also moves stacks and switches between them, so the calls that are open at
//! the end say little. What it printed is the evidence: the message, the fault's pc, and a traceback.

use raconteur_core::Result;
use raconteur_core::model::Tick;
use raconteur_core::trace::{Channel, Ending, HandledSignal};

use crate::Run;
use crate::executions::last_run_of;
use crate::printed::printed;
use crate::runtimes::is_go;

/// The status after a panic or a fatal error. Under `GOTRACEBACK=crash` it aborts.
const PANIC_STATUS: i32 = 2;
const OPENINGS: [&str; 2] = ["panic: ", "fatal error: "];

/// The runtime's last words.
pub struct GoDeath {
    /// When it began to print them.
    pub tick: Tick,
    /// Such as `runtime error: index out of range [3] with length 3`.
    pub message: String,
    pub is_panic: bool,
    /// The last run of the innermost line of the user's in the first goroutine's traceback.
    pub raised: Option<Tick>,
}

/// Whether it is a Go program that ended as its runtime ends one.
pub(crate) fn has_died(run: &Run<'_>) -> bool {
    let is_runtimes_ending = match run.history.ending {
        Ending::Exited { status } => status == PANIC_STATUS,
        Ending::Killed(info) => info.signal.0 == libc::SIGABRT,
        _ => false,
    };
    is_runtimes_ending && is_go(run.symbols)
}

/// Whether the runtime names `fault` in its last words. One that the program recovered from is not named.
pub(crate) fn died_of(run: &mut Run<'_>, fault: &HandledSignal) -> Result<bool> {
    let pc = run.registers(fault.tick)?.pc.0;
    let printed = printed(run, Channel::Stderr, fault.tick)?.text();
    // The second form is for a fault in C code.
    let (in_go, in_c) = (format!(" pc={pc:#x}]"), format!("PC={pc:#x} "));
    let is_named =
        |line: &str| (line.starts_with("[signal ") && line.ends_with(&in_go)) || line.starts_with(&in_c);
    Ok(printed.lines().any(is_named))
}

pub fn death(run: &mut Run<'_>) -> Result<Option<GoDeath>> {
    if !has_died(run) {
        return Ok(None);
    }
    let printed = printed(run, Channel::Stderr, Tick::ZERO)?;
    let starts_of = |opening: &'static str| {
        let starts = memchr::memmem::find_iter(&printed.bytes, opening).filter(|&start| {
            // A later panic in the same chain is indented.
            start == 0 || printed.bytes[start - 1] != b'\t'
        });
        starts.last().map(|start| (start, opening))
    };
    let Some((start, opening)) = OPENINGS.into_iter().filter_map(starts_of).max() else { return Ok(None) };
    let text = String::from_utf8_lossy(&printed.bytes[start + opening.len()..]);
    let Some(((message, stacks), tick)) = text.split_once("\ngoroutine ").zip(printed.tick_of(start)) else {
        return Ok(None);
    };
    let message = message.lines().next().unwrap_or_default();
    let place = |line: &str| {
        let (file, line) = line.strip_prefix('\t')?.rsplit_once(':')?;
        Some((file.to_owned(), line.split(' ').next()?.parse().ok()?))
    };
    let (files, is_panic) = (run.symbols.user_source_files(), opening == OPENINGS[0]);
    let mut traceback = stacks.lines().take_while(|line| !line.is_empty()).filter_map(place);
    let mut raised = None;
    if let Some((file, line)) = traceback.find(|(file, _)| files.iter().any(|path| path.ends_with(file))) {
        // Other goroutines may run the same line. One that panics almost always dies on the same thread.
        for thread in [is_panic.then(|| run.history.thread_at(tick)), None] {
            if raised.is_none() {
                raised = last_run_of(run, (&file, line), thread, Tick::ZERO..tick)?;
            }
        }
    }
    let message = message.split(" [recovered").next().unwrap_or_default().to_owned();
    Ok(Some(GoDeath { tick, message, is_panic, raised }))
}
