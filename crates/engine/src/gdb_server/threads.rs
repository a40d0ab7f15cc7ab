//! gdb names a thread by the kernel's id, and the timeline by its order of creation.

use gdbstub::common::Tid;
use raconteur_core::model::{Pid, ThreadId};
use raconteur_core::timeline::Timeline;

pub fn to_tid(pid: Pid) -> Tid {
    Tid::new(pid.0 as usize).unwrap_or(Tid::MIN)
}

pub fn from_tid(tid: Tid) -> Pid {
    Pid(tid.get() as i32)
}

pub fn find_thread(replayer: &dyn Timeline, tid: Pid) -> Option<ThreadId> {
    replayer.threads().into_iter().find(|&(_, its)| its == tid).map(|(thread, _)| thread)
}

/// The kernel's id of `preferred`, or else of the current thread, or else of any.
pub fn reported_thread(replayer: &dyn Timeline, preferred: Option<ThreadId>) -> Pid {
    let (wanted, threads) = (preferred.unwrap_or(replayer.thread()), replayer.threads());
    threads.iter().find(|&&(thread, _)| thread == wanted).or(threads.first()).map_or(Pid(1), |&(_, tid)| tid)
}
