//! Replays plain syscalls with no stop. Their recorded results are written ahead into the process, as a
//! *feed* that translated code takes them from.

use std::collections::VecDeque;
use std::sync::Arc;

use raconteur_core::model::{AddrRange, GuestAddr, Registers, Tick};
use raconteur_core::timeline::kernel_reads;
use raconteur_core::trace::{Cause, Effect, Event, EventCursor, is_write};

use super::machine::{Machine, SharedState, diverged};
use crate::cache::code_changed_by;
use crate::error::{IoContext, Result};
use crate::layout::Area;
use crate::probes::Scan;
use crate::translate::{FEED_END, append_feed_entry};

/// Larger writes are quicker made once, by the supervisor.
const LARGEST_WRITE: usize = 32 << 10;

/// The events that follow each of those in the feed, with the place after each.
#[derive(Default)]
pub struct Feed(VecDeque<(Arc<Event>, EventCursor)>);

impl Machine {
    /// Writes a feed of the next events before `goal`, and gives the first that is not in it.
    pub(super) fn write_feed(
        &self,
        shared: &mut SharedState,
        goal: Tick,
        scan: &Scan<'_, '_>,
    ) -> Result<(Feed, Arc<Event>)> {
        let (mut feed, mut bytes, mut event) = (Feed::default(), Vec::new(), self.state.next.clone());
        shared.events.seek(self.state.after_next);
        while scan.mode.fast_syscalls
            && event.tick < goal
            && feed.0.len() < scan.most_fed_syscalls()
            && bytes.len() + 2 * LARGEST_WRITE < Area::FEED_LEN
            && let Cause::Syscall { number, result, flags } = event.cause
            && !(scan.sees_kernel_reads() && kernel_reads::needs_memory(number))
            // A scan that pauses may want to read the buffer.
            && (scan.may_run_ahead() || !is_write(number))
            && let Some(write) = self.only_write_of(&event, shared.area)
            && let Some(following) =
                shared.events.next_event()?.filter(|following| following.tick > event.tick)
        {
            append_feed_entry(&mut bytes, event.tick, result, flags, write);
            event = Arc::new(following);
            feed.0.push_back((event.clone(), shared.events.cursor()));
        }
        bytes.extend(FEED_END);
        let place = shared.area.feed().in_process();
        self.process.memory.write(place, &bytes).doing("write ahead for the replay")?;
        Ok((feed, event))
    }

    /// What the event writes, which may be nothing, if it does nothing else to the process.
    fn only_write_of<'e>(&self, event: &'e Event, area: Area) -> Option<(GuestAddr, &'e [u8])> {
        match &event.effects[..] {
            [] => Some((GuestAddr(0), &[])),
            [write @ Effect::Write { addr, bytes }]
            | [write @ Effect::Write { addr, bytes }, Effect::Input { .. }] => {
                let is_plain = !AddrRange::new(*addr, bytes.len() as u64).overlaps(area.range())
                    && code_changed_by(write, &self.state.map).is_empty();
                (is_plain && bytes.len() <= LARGEST_WRITE).then_some((*addr, bytes))
            }
            _ => None,
        }
    }

    /// Checks a syscall that was replayed from the feed, moves past its event, and gives that.
    pub(super) fn on_fed_syscall(
        &mut self,
        logged: (Tick, Registers),
        feed: &mut Feed,
    ) -> Result<Arc<Event>> {
        let ((tick, registers), event) = (logged, self.state.next.clone());
        let following = feed.0.pop_front().filter(|_| tick == event.tick);
        let following = following.ok_or_else(|| diverged(tick, "it made a syscall that was not recorded"))?;
        self.current_mut().registers = registers;
        self.check_arrival()?;
        (self.state.next, self.state.after_next) = following;
        Ok(event)
    }
}
