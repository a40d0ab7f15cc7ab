//! Stops every thread of a running process, while threads are born and die.
//!
//! A thread is *at rest* in the stop that `PTRACE_INTERRUPT` or job control brings. It then has no signal in hand,
//! and a syscall that it was waiting in will be made again when it goes on.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use raconteur_core::model::Pid;

use super::obstacles::has_ended;
use super::permission;
use super::vdso::Vdso;
use super::waits::undo_interruption;
use crate::record::error::{Handled, StopError};
use crate::tracee::{self, PtraceStop, Tracee, procfs};

/// The threads that have stopped wait this long for one that cannot, as while it waits for a disk.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a thread is given to get out of the vDSO, before it is stopped again.
const MOMENT: Duration = Duration::from_micros(20);

/// Gives each thread at rest, outside the vDSO. `filter` sees each stop first, and gives it back unless it has
/// dealt with it.
pub fn stop_all(
    process: Pid,
    vdso: Vdso,
    mut filter: impl FnMut(Tracee, PtraceStop) -> io::Result<Option<PtraceStop>>,
) -> Handled<Vec<(Tracee, PtraceStop)>> {
    let (mut threads, began) = (BTreeMap::<Pid, Option<PtraceStop>>::new(), Instant::now());
    loop {
        // Only a list that was made while all the known threads stood still is whole.
        let were_still = threads.values().all(Option::is_some);
        let listed = procfs::threads(process);
        let is_whole = procfs::thread_count(process) == Some(listed.len());
        let live: Vec<Pid> = listed.into_iter().filter(|&tid| !procfs::is_zombie(tid)).collect();
        if live.is_empty() {
            return Err(has_ended());
        }
        threads.retain(|tid, _| live.contains(tid));
        if were_still && is_whole && threads.len() == live.len() {
            return Ok(threads.into_iter().filter_map(|(tid, stop)| Some((Tracee(tid), stop?))).collect());
        }
        for tid in live {
            if !threads.contains_key(&tid) && interrupt(Tracee(tid))? {
                threads.insert(tid, None);
            }
        }
        while let Some((&late, _)) = threads.iter().find(|(_, stop)| stop.is_none()) {
            if began.elapsed() > PATIENCE {
                let why = format!("its thread {late} does not stop, as while it waits for a disk; try again");
                return Err(StopError::Unsupported(why));
            }
            match tracee::wait_for_any() {
                Ok((tracee, Ok(stop))) => {
                    // An error is its death, which is reported next.
                    let stop = filter(tracee, stop).ok().flatten();
                    let stop = stop.filter(|&stop| is_ready(tracee, stop, vdso).unwrap_or(false));
                    if stop.is_some() || threads.contains_key(&tracee.0) {
                        threads.insert(tracee.0, stop);
                    }
                }
                Ok((tracee, Err(_))) => drop(threads.remove(&tracee.0)),
                // A leader that ends before its other threads is not reported.
                Err(_) => break,
            }
        }
    }
}

/// Traces it if we do not yet. Says whether it is still there.
fn interrupt(tracee: Tracee) -> Handled<bool> {
    match tracee.interrupt().or_else(|_| tracee.seize().and_then(|()| tracee.interrupt())) {
        Ok(()) => Ok(true),
        Err(_) if procfs::is_zombie(tracee.0) => Ok(false),
        Err(_) => Err(StopError::Unsupported(permission::why_forbidden(tracee.0))),
    }
}

/// If it is not, it is sent on to its next stop.
fn is_ready(tracee: Tracee, stop: PtraceStop, vdso: Vdso) -> io::Result<bool> {
    if !is_at_rest(tracee, stop)? {
        return Ok(false);
    }
    if !vdso.0.contains(tracee.registers()?.pc) {
        return Ok(true);
    }
    tracee.resume()?;
    std::thread::sleep(MOMENT);
    tracee.interrupt().map(|()| false)
}

/// If it is not, it is sent on toward that. A signal is delivered on the way.
fn is_at_rest(tracee: Tracee, stop: PtraceStop) -> io::Result<bool> {
    undo_interruption(tracee)?;
    match stop {
        PtraceStop::Woken | PtraceStop::JobControl => return Ok(true),
        PtraceStop::Signal(signal) => tracee.interrupt().and_then(|()| tracee.resume_with(signal))?,
        _ => tracee.interrupt().and_then(|()| tracee.resume())?,
    }
    Ok(false)
}

/// Brings one thread to rest from `stop`, with none of its code run.
pub fn come_to_rest(tracee: Tracee, mut stop: PtraceStop) -> io::Result<PtraceStop> {
    while !is_at_rest(tracee, stop)? {
        stop = tracee.wait()?;
    }
    Ok(stop)
}
