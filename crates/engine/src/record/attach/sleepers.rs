//! How long threads have slept in `epoll_wait`, found just before they are stopped.
//!
//! The kernel keeps no deadline for that call when it is interrupted. Made again with its whole time limit, it would
//! fire an event loop's one-minute timer up to a minute late. The scheduler knows when the thread last ran, though, by
//! a clock of its processor's. That clock leaves out interrupts, so the time found is never too long.

use std::fs;
use std::time::{Duration, Instant};

use raconteur_core::model::Pid;
use rustc_hash::FxHashMap;

use crate::tracee::{on_processor, procfs};

/// For each thread: since when it has slept, and how often it had left a processor by then.
#[derive(Default)]
pub struct Sleepers(FxHashMap<Pid, (Instant, u64)>);

impl Sleepers {
    pub fn of(process: Pid) -> Sleepers {
        let mut clocks = FxHashMap::default();
        let since = |tid| {
            let switches = voluntary_switches(tid)?;
            let call = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
            call.split(' ').next()?.parse().ok().filter(|&number| is_epoll_wait(number))?;
            let (slept_at, processor) = (last_ran(&tid.to_string())?, procfs::last_processor(tid)?);
            let read_clock = || on_processor(processor, || Some((last_ran("thread-self")?, Instant::now())))?;
            let (clock, now) = (*clocks.entry(processor).or_insert_with(read_clock))?;
            Some((tid, (now.checked_sub(clock.checked_sub(slept_at)?)?, switches)))
        };
        Sleepers(procfs::threads(process).into_iter().filter_map(since).collect())
    }

    /// Of a thread that has stopped once since: when its call began at the latest, if it is still the same call.
    pub fn since(&self, tid: Pid) -> Option<Instant> {
        let &(since, switches) = self.0.get(&tid)?;
        (voluntary_switches(tid)? <= switches + 1).then_some(since)
    }
}

pub fn is_epoll_wait(number: i64) -> bool {
    [libc::SYS_epoll_wait, libc::SYS_epoll_pwait].contains(&number)
}

fn voluntary_switches(tid: Pid) -> Option<u64> {
    procfs::status(tid, "voluntary_ctxt_switches")?.parse().ok()
}

fn last_ran(thread: &str) -> Option<Duration> {
    let text = fs::read(format!("/proc/{thread}/sched")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let milliseconds = text.lines().find_map(|line| line.strip_prefix("se.exec_start"))?.split_once(':')?.1;
    // A move to another processor sets it to 0.
    let milliseconds = milliseconds.trim().parse::<f64>().ok().filter(|&time| time > 0.0)?;
    Duration::try_from_secs_f64(milliseconds / 1000.0).ok()
}
