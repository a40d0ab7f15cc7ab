//! What the syscalls around a fork say of its purpose. An event has only a syscall's number, so each
//! purpose is known by an order of calls.

use libc::{
    SYS_clone, SYS_clone3, SYS_dup, SYS_dup2, SYS_fork, SYS_pipe, SYS_pipe2, SYS_read, SYS_vfork, SYS_wait4,
    SYS_waitid,
};

use crate::model::Tick;
use crate::trace::{Cause, StreamId, Trace};

pub struct Fork {
    pub tick: Tick,
    /// The parent made a pipe for it, and forked again without reading or waiting. So a shell starts
    /// every stage of a pipeline but the last.
    pub feeds_pipeline: bool,
    /// The parent made a pipe, then saved a descriptor and replaced it. So GoogleTest captures stderr
    /// for a death test.
    pub is_captured: bool,
}

/// The forks of one stream, in order, up to any damage.
pub fn forks(trace: &Trace, stream: StreamId) -> Vec<Fork> {
    let (mut forks, Ok(mut events)) = (Vec::<Fork>::new(), trace.events(stream)) else { return Vec::new() };
    // How far the parent has come through pipe, dup and dup2.
    let (mut steps, mut is_last_unread) = (0, false);
    while let Ok(Some(event)) = events.next_event() {
        let Cause::Syscall { number, .. } = event.cause else { continue };
        let is = |numbers: &[i64]| numbers.contains(&number.into());
        if is(&[SYS_pipe, SYS_pipe2]) {
            steps = 1;
        } else if (steps == 1 && is(&[SYS_dup])) || (steps == 2 && is(&[SYS_dup2])) {
            steps += 1;
        } else if is(&[SYS_read, SYS_wait4, SYS_waitid]) {
            (steps, is_last_unread) = (0, false);
        } else if is(&[SYS_clone, SYS_clone3, SYS_fork, SYS_vfork]) {
            if let Some(last) = forks.last_mut() {
                last.feeds_pipeline = is_last_unread;
            }
            forks.push(Fork { tick: event.tick, feeds_pipeline: false, is_captured: steps == 3 });
            (steps, is_last_unread) = (0, steps > 0);
        }
    }
    forks
}
