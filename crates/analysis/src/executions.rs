//! When given code ran: the entries to a function, its return, and the last run of a line. And what
//! memory holds at such a moment.

use std::ops::{ControlFlow, Range};
use std::path::Path;

use raconteur_core::Result;
use raconteur_core::model::{Gpr, GuestAddr, ThreadId, Tick};
use raconteur_core::timeline::{Context, FunctionProbe, Hit, Probes};

use crate::Run;

/// The entry to a function.
#[derive(Clone, Copy, Debug)]
pub struct FunctionEntry {
    pub function: GuestAddr,
    pub tick: Tick,
    pub thread: ThreadId,
    pub arguments: [u64; 6],
}

/// Each entry to one of `functions` during `ticks`.
pub fn entries(run: &mut Run<'_>, functions: &[GuestAddr], ticks: Range<Tick>) -> Result<Vec<FunctionEntry>> {
    probe_entries(run, functions, ticks, false, |_, _| true)
}

/// The same, for those that are `wanted`. It may read memory, which costs a stop at each entry.
pub fn entries_where(
    run: &mut Run<'_>,
    functions: &[GuestAddr],
    ticks: Range<Tick>,
    wanted: impl FnMut(&FunctionEntry, &Context<'_>) -> bool,
) -> Result<Vec<FunctionEntry>> {
    probe_entries(run, functions, ticks, true, wanted)
}

fn probe_entries(
    run: &mut Run<'_>,
    functions: &[GuestAddr],
    ticks: Range<Tick>,
    pause: bool,
    mut wanted: impl FnMut(&FunctionEntry, &Context<'_>) -> bool,
) -> Result<Vec<FunctionEntry>> {
    let (probes, mut entries) =
        (Probes { executed: functions.to_vec(), pause, ..Probes::default() }, Vec::new());
    if !functions.is_empty() {
        run.each(ticks, &probes, |hit, context| {
            if let Hit::Executed { registers } = hit {
                let (function, arguments) = (registers.pc, Gpr::CALL_ARGUMENTS.map(|gpr| registers[gpr]));
                let entry = FunctionEntry { function, tick: context.tick, thread: context.thread, arguments };
                entries.extend(wanted(&entry, context).then_some(entry));
            }
        })?;
    }
    Ok(entries)
}

/// When the function that was entered is about to return, or else the end.
pub fn return_of(run: &mut Run<'_>, entry: &FunctionEntry) -> Result<Tick> {
    let probes = Probes { functions: vec![FunctionProbe::at(entry.function)], ..Probes::default() };
    let mut left = run.end();
    run.scan(entry.tick..left, &probes, |hit, context| match hit {
        Hit::Left { entered, .. } if entered == entry.tick => {
            left = context.tick;
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    })?;
    Ok(left)
}

/// The last time during `ticks` that a line of the user's was begun, in any thread or in one.
pub fn last_run_of(
    run: &mut Run<'_>,
    (file, line): (&str, u32),
    thread: Option<ThreadId>,
    ticks: Range<Tick>,
) -> Result<Option<Tick>> {
    let symbols = run.symbols;
    let rows = symbols.user_modules().flat_map(|module| symbols.lines_in(module.range, ticks.end));
    let rows = rows.filter(|row| row.line == line && is_same_file(&row.path, file));
    let probes = Probes { executed: rows.map(|row| row.range.start).collect(), ..Probes::default() };
    if probes.executed.is_empty() {
        return Ok(None);
    }
    run.latest(ticks, &probes, |hit, context| {
        matches!(hit, Hit::Executed { .. }) && thread.is_none_or(|thread| thread == context.thread)
    })
}

/// A compiler may name a file from any folder.
pub fn is_same_file(path: &Path, named: &str) -> bool {
    path.file_name() == Path::new(named).file_name()
}

/// The bytes from `start` on, for an observer whose probes pause. They are read by aligned words, as they
/// are taken, and so never from a page that none of them lies in.
pub fn bytes_from<'c>(context: &'c Context<'_>, start: GuestAddr) -> impl Iterator<Item = u8> + 'c {
    let words = (start.0 & !7..=u64::MAX).step_by(8).map_while(|word| context.read_word(GuestAddr(word)));
    words.flat_map(u64::to_le_bytes).skip(start.0 as usize % 8)
}
