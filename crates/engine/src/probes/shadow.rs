//! Call stacks kept from the calls and returns themselves, so they survive a smashed stack.

use raconteur_core::arch::LONGEST_INSTRUCTION;
use raconteur_core::model::{GuestAddr, Moment, ThreadId, Tick};
use raconteur_core::timeline::Frame;
use rustc_hash::FxHashMap;

/// Functions that tail-call each other in a loop would otherwise grow the stack for ever.
pub const MOST_TAIL_FRAMES: usize = 4;
/// Two stacks lie further apart than this, and a function takes fewer bytes of arguments off its own.
const NEAR: u64 = 4096;
/// The frames that unwinding has missed between two that it found take less than this.
const LARGEST_GAP: u64 = 1 << 20;

/// The call stacks of every thread of a process.
#[derive(Clone, Debug, Default)]
pub struct ShadowStacks {
    current: Vec<Frame>,
    other_threads: FxHashMap<ThreadId, Vec<Frame>>,
    /// Stacks that `swapcontext` left, by the slot through which they will return.
    parked: FxHashMap<GuestAddr, Vec<Frame>>,
    /// The tick from which calls have been followed.
    pub since: Tick,
    /// A thread has gone on to a stack that is not known, such as a fiber that was parked before `since`.
    pub has_lost_one: bool,
}

impl ShadowStacks {
    /// From each thread's frames at a moment, outermost first.
    pub fn of(at: Moment, threads: impl Iterator<Item = (ThreadId, Vec<Frame>)>) -> ShadowStacks {
        let mut other_threads: FxHashMap<_, _> = threads.collect();
        let current = other_threads.remove(&at.thread).unwrap_or_default();
        ShadowStacks { current, other_threads, since: at.tick, ..ShadowStacks::default() }
    }

    /// The frames of any thread, while `current` runs.
    pub fn frames_of(&self, thread: ThreadId, current: ThreadId) -> &[Frame] {
        if thread == current {
            &self.current
        } else {
            self.other_threads.get(&thread).map_or(&[], Vec::as_slice)
        }
    }

    /// The current thread's frames, outermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.current
    }

    pub(super) fn frames_mut(&mut self) -> &mut [Frame] {
        &mut self.current
    }

    /// The frames of the threads that are not current.
    pub(super) fn others(&self) -> impl Iterator<Item = (ThreadId, &[Frame])> {
        self.other_threads.iter().map(|(&thread, frames)| (thread, &frames[..]))
    }

    pub(super) fn switch(&mut self, from: ThreadId, to: ThreadId) {
        let next = self.other_threads.remove(&to).unwrap_or_default();
        let left = std::mem::replace(&mut self.current, next);
        if !left.is_empty() {
            self.other_threads.insert(from, left);
        }
    }

    /// A vfork child goes on in its parent's frames.
    pub(super) fn share_with(&mut self, thread: ThreadId) {
        self.other_threads.insert(thread, self.current.clone());
    }

    /// Drops the frames that lie below `sp`, which `longjmp` or an exception has left.
    pub(super) fn unwind_to(&mut self, sp: GuestAddr) {
        while self.current.last().is_some_and(|frame| frame.return_slot < sp) {
            self.current.pop();
        }
    }

    /// A call, or a signal's entry into its handler.
    pub(super) fn push(&mut self, site: GuestAddr, target: GuestAddr, return_slot: GuestAddr, tick: Tick) {
        self.current.push(Frame::call(site, target, return_slot, tick));
    }

    /// The innermost frame, if its function has nothing on the stack.
    pub(super) fn bare_frame(&mut self, sp: GuestAddr) -> Option<&mut Frame> {
        self.current.last_mut().filter(|frame| frame.return_slot == sp)
    }

    pub(super) fn push_tail(
        &mut self,
        site: GuestAddr,
        target: GuestAddr,
        return_slot: GuestAddr,
        tick: Tick,
    ) {
        let first_tail = self.depth();
        if self.current.len() - first_tail == MOST_TAIL_FRAMES {
            self.current.remove(first_tail);
            self.current[first_tail..].iter_mut().for_each(Frame::forget_stack);
        }
        self.current.push(Frame::jump(site, target, return_slot, tick));
    }

    /// The number of frames up to the innermost real call.
    pub(super) fn depth(&self) -> usize {
        self.current.iter().rposition(|frame| !frame.tail_jump).map_or(0, |index| index + 1)
    }

    /// Before a `ret` through `slot` to `target`: makes the frame that it returns from the innermost, if any is.
    /// `starts_function` says whether `target` is the entry of one.
    pub(super) fn prepare_return(
        &mut self,
        slot: GuestAddr,
        target: GuestAddr,
        starts_function: impl FnOnce() -> bool,
    ) {
        if let Some(index) = self.current.iter().rposition(|frame| frame.return_slot == slot) {
            return self.current.truncate(index + 1);
        }
        let resumed = self.parked.remove(&slot);
        // A fiber's first function has only the jump that started it.
        if let Some(&call) = self.current.get(self.depth().saturating_sub(1)).filter(|_| resumed.is_none())
            && !starts_function()
        {
            let is_near = slot.0.abs_diff(call.return_slot.0) < NEAR;
            // A JIT's function may move its return address, to take its arguments off the stack.
            if is_near && (call.site + 1..=call.site + LONGEST_INSTRUCTION as u64).contains(&target) {
                return;
            }
            // It returns from a frame that unwinding missed, and those outside stay open.
            if !call.is_dated && (slot..slot + LARGEST_GAP).contains(&call.return_slot) {
                let missed = Frame::call(GuestAddr(target.0.wrapping_sub(1)), target, slot, self.since);
                return self.current.push(Frame::undated(missed.without_date(), self.since));
            }
            self.has_lost_one |= !is_near;
        }
        let left = std::mem::replace(&mut self.current, resumed.unwrap_or_default());
        if let Some(innermost) = left.last() {
            self.parked.insert(innermost.return_slot, left);
        }
    }

    pub(super) fn pop(&mut self) {
        self.current.truncate(self.depth().saturating_sub(1));
    }
}
