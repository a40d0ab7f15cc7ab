//! What syscalls, new threads and switches of threads do to the order of accesses.

use raconteur_core::model::{AddrRange, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::SELF_CONTAINED_LIBRARY;
use raconteur_core::timeline::{Context, LoggedStep};
use raconteur_core::trace::{Cause, Effect, Event};

use super::Detector;
use crate::races::callers::Owner;
use crate::races::conflicts::Releases;
use crate::races::kernel::Channel;

impl Detector<'_> {
    /// That one thread had to wait for another at a lock of libc's or of an allocator's is chance.
    pub(super) fn pass_kernel(&mut self, channel: Channel, releases: bool, context: &Context<'_>) {
        let Context { tick, thread, .. } = *context;
        let is_runtimes = |address| {
            self.symbols
                .module_at(address, tick)
                .is_some_and(|it| SELF_CONTAINED_LIBRARY.has_file(&it.original))
        };
        if self.is_unseen(thread) || matches!(channel, Channel::Word { address, .. } if is_runtimes(address))
        {
            return;
        }
        if releases { self.release(channel, tick) } else { self.acquire(channel, tick) }
    }

    pub(super) fn on_event(&mut self, event: &Event, context: &Context<'_>) {
        let tick = event.tick;
        if let Some(channel) = self.kernel.acquires(&self.syscall, event) {
            self.pass_kernel(channel, false, context);
        }
        let is_input = event.effects.iter().any(|effect| matches!(effect, Effect::Input { .. }));
        for effect in &event.effects {
            match *effect {
                // The word that the kernel clears as a thread exits is what `pthread_join` reads.
                Effect::Write { addr, ref bytes } => {
                    let (pc, range) = (self.syscall.pc, AddrRange::new(addr, bytes.len() as u64));
                    let owner = self.callers.owner(pc, context.frames(), tick);
                    let owner = if is_input && matches!(owner, Owner::Caller { .. }) {
                        owner
                    } else {
                        Owner::Library { call: None }
                    };
                    self.on_access(
                        &LoggedStep { tick, pc, value: 0, range, reads: false, writes: true },
                        owner,
                        &[],
                    );
                }
                Effect::Zero(range) => self.forget(range),
                Effect::Map(mapping) => self.forget(mapping.range),
                Effect::Remap { from, to } => [from, to].into_iter().for_each(|range| self.forget(range)),
                Effect::Unmap(range) => {
                    self.forget(range);
                    self.sites.forget(range, tick);
                }
                Effect::SpawnThread { thread, .. } => {
                    let lane = if self.is_vfork_child(thread) {
                        self.lane
                    } else {
                        self.clocks.spawn(self.lane, tick)
                    };
                    self.lanes.insert(thread, lane);
                    self.releases = Releases { any: tick, explicit: tick, ..self.releases };
                }
                Effect::ExitThread(thread) if !self.is_vfork_child(thread) => {
                    self.clocks.end(self.lane_of(thread), tick)
                }
                _ => {}
            }
        }
        if let Cause::Switch { to, .. } = event.cause {
            (self.lane, self.releases) =
                (self.lane_of(to), Releases { any: tick, explicit: Tick::ZERO, turn: tick });
            self.holds_lock = !self.holdings.of(to).is_empty();
            self.order_after_unseen_wait(to, tick);
        }
    }

    fn is_vfork_child(&self, thread: ThreadId) -> bool {
        let threads = &self.history.threads;
        threads.binary_search_by_key(&thread, |life| life.id).is_ok_and(|index| threads[index].is_vfork_child)
    }
}
