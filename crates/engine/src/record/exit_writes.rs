//! What the kernel writes when a thread dies: it clears the thread's id, and passes on the futexes that it held.

use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::trace::Effect;

use super::supervisor::StopHandler;
use super::task::{CallKind, Task, TaskState};

/// The kernel gives up on a robust list after this many (`ROBUST_LIST_LIMIT`).
const MOST_ROBUST_FUTEXES: usize = 2048;

impl StopHandler<'_, '_> {
    /// Of a thread that has left the space, however it did: the kernel has written some words for it.
    pub fn effects_of_exit(&self, task: &Task) -> Vec<Effect> {
        let futexes = task.robust_list.map_or(Vec::new(), |head| self.robust_futexes(head));
        let words = futexes.into_iter().chain(task.cleared_at_exit);
        let writes = words.filter_map(|word| self.space.write_of(AddrRange::new(word, 4)));
        writes.chain([Effect::ExitThread(task.thread)]).collect()
    }

    /// The futexes that the kernel marks if a thread dies holding them (get_robust_list(2)).
    fn robust_futexes(&self, head: GuestAddr) -> Vec<GuestAddr> {
        let word = |addr| self.space.memory.read_word(addr);
        // The lowest bit of a link says that the futex inherits priority.
        let link =
            |addr| word(addr).map(|next| GuestAddr(next & !1)).filter(|&next| next != head && next.0 != 0);
        let held = std::iter::successors(link(head), |&entry| link(entry)).take(MOST_ROBUST_FUTEXES);
        let futex_offset = word(head + 8).unwrap_or(0);
        held.chain(link(head + 16)).map(|entry| entry + futex_offset).collect()
    }

    /// The waiter for a priority-inheriting futex wakes when its owner dies, and stores its own id there. That may be long
    /// before the waiter's turn, so it is waited for now. Other processes find it by comparing their shared memory.
    pub fn inherited_futexes(&self) -> Vec<Effect> {
        let mut writes = Vec::new();
        for task in self.all.tasks.values() {
            if let TaskState::InSyscall(pending) = &task.state
                && let (libc::SYS_futex, CallKind::Listed(call)) = (pending.number, &pending.kind)
                && let Some(&word) = call.in_place().first()
            {
                task.tracee.wait_until_still();
                writes.extend(self.space.write_of(word).filter(|_| task.stream == self.space.stream));
            }
        }
        writes
    }
}
