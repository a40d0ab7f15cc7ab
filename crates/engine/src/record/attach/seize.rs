//! Stops every thread of a running process, while threads are born and die.
//!
//! A thread is *at rest* in the stop that `PTRACE_INTERRUPT` or job control brings. It then has no signal in hand,
//! and a syscall that it was waiting in will be made again when it goes on.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, PAGE_SIZE, Pid};

use super::obstacles::has_ended;
use super::permission;
use super::vdso::Vdso;
use super::waits::undo_interruption;
use crate::record::error::{Handled, StopError};
use crate::tracee::{self, ProcessMemory, PtraceStop, Tracee, is_restart, procfs};

/// The threads that have stopped wait this long for one that cannot, as while it waits for a disk.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a thread is given to get out of the vDSO, before it is stopped again.
const MOMENT: Duration = Duration::from_micros(20);
/// What looks like a signal's frame may be left over from an old one.
const MOST_LOOKS: u32 = 100;

/// Gives each thread at rest, outside the vDSO. `filter` sees each stop first, and gives it back unless it has
/// dealt with it.
pub fn stop_all(
    process: Pid,
    vdso: Vdso,
    mut filter: impl FnMut(Tracee, PtraceStop) -> io::Result<Option<PtraceStop>>,
) -> Handled<Vec<(Tracee, PtraceStop)>> {
    let (mut threads, began) = (BTreeMap::<Pid, Option<PtraceStop>>::new(), Instant::now());
    let mut looks = MOST_LOOKS;
    loop {
        // A leader that ends before its other threads stays in the list, and its end is not reported.
        let ended = procfs::is_zombie(process).then_some(process);
        let mut listed = procfs::threads(process);
        let is_whole = procfs::thread_count(process) == Some(listed.len());
        listed.retain(|&tid| Some(tid) != ended);
        if listed.is_empty() {
            return Err(has_ended());
        }
        threads.retain(|tid, _| listed.contains(tid));
        // Any thread that was not known to stand still may have made another since it was listed.
        if is_whole && threads.len() == listed.len() && threads.values().all(Option::is_some) {
            return Ok(threads.into_iter().filter_map(|(tid, stop)| Some((Tracee(tid), stop?))).collect());
        }
        if began.elapsed() > PATIENCE {
            let why = "one of its threads does not stop, as while it waits for a disk; try again";
            return Err(StopError::Unsupported(why.into()));
        }
        for tid in listed {
            if !threads.contains_key(&tid) && interrupt(Tracee(tid))? {
                threads.insert(tid, None);
            }
        }
        while threads.values().any(Option::is_none) && began.elapsed() <= PATIENCE {
            match tracee::wait_for_any() {
                Ok((tracee, Ok(stop))) => {
                    // An error is its death, which is reported next.
                    let stop = filter(tracee, stop).ok().flatten();
                    let stop = stop.filter(|&stop| is_ready(tracee, stop, vdso, &mut looks).unwrap_or(false));
                    if stop.is_some() || threads.contains_key(&tracee.0) {
                        threads.insert(tracee.0, stop);
                    }
                }
                Ok((tracee, Err(_))) => drop(threads.remove(&tracee.0)),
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
fn is_ready(tracee: Tracee, stop: PtraceStop, vdso: Vdso, looks: &mut u32) -> io::Result<bool> {
    if !is_at_rest(tracee, stop)? {
        return Ok(false);
    }
    let registers = tracee.registers()?;
    if !vdso.0.contains(registers.pc) {
        let is_waiting = is_restart(registers[Gpr::Rax] as i64);
        if is_waiting || *looks == 0 || !has_frame_of(vdso, tracee, registers.sp()) {
            return Ok(true);
        }
        *looks -= 1;
    }
    tracee.resume()?;
    std::thread::sleep(MOMENT);
    tracee.interrupt().map(|()| false)
}

/// Whether it seems to be in the handler of a signal that came in the vDSO. The frame has the pc, the flags and the
/// code segment in a row (`struct sigcontext`).
fn has_frame_of(vdso: Vdso, tracee: Tracee, sp: GuestAddr) -> bool {
    const USER_CODE: u16 = 0x33;
    let stack = ProcessMemory::of_stopped(tracee.0).contents(AddrRange::new(GuestAddr(sp.0 & !7), PAGE_SIZE));
    let words = Vec::from_iter(stack.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
    words.windows(3).any(|it| vdso.0.contains(GuestAddr(it[0])) && it[2] as u16 == USER_CODE)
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
