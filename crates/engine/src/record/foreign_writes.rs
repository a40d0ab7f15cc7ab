//! One recorded process writes the memory of another, by `/proc/PID/mem`, `process_vm_writev` or ptrace.
//!
//! The bytes must arrive at a tick that the target's stream can name. So a thread that is running there is stopped
//! first, and the write is over before that stop is handled. The target logs the bytes before it next runs.

use raconteur_core::model::{AddrRange, GuestAddr, Pid};
use raconteur_core::trace::{Backing, Cause, Effect};

use super::error::Handled;
use super::space::Space;
use super::supervisor::StopHandler;
use super::task::{CallKind, Pending, TaskState};
use crate::syscalls::ListedCall;
use crate::tracee::procfs;

impl StopHandler<'_, '_> {
    /// The other recorded thread that has `id` in this one's pid namespace.
    pub fn thread_known_as(&self, id: Pid) -> Option<Pid> {
        let depth = procfs::ids(self.task.tid()).len().checked_sub(1)?;
        if depth == 0 {
            return self.all.tasks.contains_key(&id).then_some(id);
        }
        let namespace = procfs::pid_namespace(self.task.tid());
        self.all.tasks.keys().copied().find(|&tid| {
            let ids = procfs::ids(tid);
            ids.get(depth) == Some(&id) && (ids.len() > depth + 1 || procfs::pid_namespace(tid) == namespace)
        })
    }

    /// The space of another thread, which may be this one's too.
    pub fn space_of(&mut self, tid: Pid) -> Option<&mut Space> {
        match self.all.tasks.get(&tid)?.stream {
            stream if stream == self.space.stream => Some(self.space),
            stream => self.all.spaces.get_mut(&stream).map(Box::as_mut),
        }
    }

    /// Prepares for a write to the memory of `tid`, and says whether it can be recorded. A third process could be
    /// running in memory that is shared.
    pub fn expect_write(&mut self, tid: Pid, ranges: &[AddrRange]) -> bool {
        let Some(space) = self.space_of(tid) else { return false };
        let mappings: Vec<_> = ranges.iter().flat_map(|&range| space.map.within(range)).collect();
        if mappings.iter().any(|mapping| matches!(mapping.backing, Backing::Shared { .. })) {
            return false;
        }
        space.foreign_writes.extend(mappings.iter().map(|mapping| mapping.range));
        let holder = space.holder;
        let running = holder
            .and_then(|it| self.all.tasks.get(&it))
            .filter(|it| matches!(it.state, TaskState::Running(_)));
        if let Some(tracee) = running.map(|task| task.tracee)
            && self.all.postponed.iter().all(|(stopped, _)| *stopped != tracee)
        {
            self.postpone(tracee, tracee.interrupt().and_then(|()| tracee.wait()));
        }
        true
    }

    /// A `process_vm_writev` to another process.
    pub fn begin_write_to_process(&mut self, arguments @ [id, _, _, iovecs, count, _]: [u64; 6]) -> Handled {
        let word = |index: u64| self.space.memory.read_word(GuestAddr(iovecs) + index * 8);
        let range = |index| Some(AddrRange::new(GuestAddr(word(2 * index)?), word(2 * index + 1)?));
        let ranges: Vec<_> = (0..count.min(libc::UIO_MAXIOV as u64)).map_while(range).collect();
        if !self.thread_known_as(Pid(id as i32)).is_some_and(|tid| self.expect_write(tid, &ranges)) {
            return self.decline(libc::SYS_process_vm_writev, None, libc::EPERM);
        }
        self.issue_and_wait(
            Pending::of(&self.space.registers, CallKind::Listed(ListedCall::default())),
            arguments,
        )
    }

    pub fn log_foreign_writes(&mut self) -> Handled {
        if self.space.foreign_writes.is_empty() {
            return Ok(());
        }
        let writes = std::mem::take(&mut self.space.foreign_writes).into_iter().filter_map(|range| {
            let mut bytes = vec![0; range.len() as usize];
            let read = self.space.memory.read_protected(range.start, &mut bytes);
            bytes.truncate(read);
            (read > 0).then_some(Effect::Write { addr: range.start, bytes })
        });
        let writes = writes.collect();
        self.log(Cause::External, writes)
    }
}
