//! A timer may fire faster than a tracer can deliver it, and the program would then run nothing
//! but its handler. So a timer's signal that leaves no gap after another is held back for a moment.

use std::time::{Duration, Instant};

use raconteur_core::model::Signal;

use super::error::Handled;
use super::supervisor::StopHandler;
use crate::translate::{CHECK_DISTANCE, MAX_BLOCK};

/// A delay is counted in ticks, but one tick may be a `rep` over megabytes. So it starts short,
/// and grows only while it takes little time.
const SHORTEST_DELAY: u64 = 1 << 4;
const LONGEST_DELAY: u64 = 1 << 20;
const LITTLE_TIME: Duration = Duration::from_millis(20);
/// A budget may stop a run this far before its end.
const SHORTFALL: u64 = CHECK_DISTANCE + MAX_BLOCK as u64;

impl StopHandler<'_, '_> {
    /// If the thread has not run since its last signal, blocks this one and runs it until its next stop. The
    /// kernel queues a signal again that is blocked by the time it is passed on.
    pub fn hold_back(&mut self, signal: Signal) -> Handled<bool> {
        let (tracee, tick, throttle) = (self.task.tracee, self.space.tick, &mut self.task.throttle);
        // A stop at a `rep` instruction is a tick of its own.
        match throttle.last_signal_over.take().map(|over| tick.since(over)) {
            Some(0 | 1) => {}
            Some(_) => {
                throttle.delay /= 2;
                return Ok(false);
            }
            None => return Ok(false),
        }
        let is_interval_timer = matches!(signal.0, libc::SIGALRM | libc::SIGVTALRM | libc::SIGPROF);
        match tracee.siginfo()?.code {
            libc::SI_TIMER => {}
            libc::SI_KERNEL if is_interval_timer => {}
            _ => return Ok(false),
        }
        let own_mask = tracee.swap_signal_mask(u64::MAX)?;
        tracee.swap_signal_mask(own_mask | 1 << (signal.0 - 1))?;
        throttle.holding = Some((own_mask, Instant::now()));
        throttle.delay = throttle.delay.clamp(SHORTEST_DELAY, LONGEST_DELAY);
        self.space.slice_end = tick + throttle.delay;
        // Only a budget can end the delay of a loop that makes no syscall.
        self.space.needs_budget = true;
        self.enter_cache(false)?;
        tracee.resume_with(signal)?;
        Ok(true)
    }

    /// At each stop in the cache, before the program could learn of its mask.
    pub fn unblock_held_signal(&mut self) -> Handled {
        let throttle = &mut self.task.throttle;
        if let Some((own_mask, since)) = throttle.holding.take() {
            self.task.tracee.swap_signal_mask(own_mask)?;
            // A run that ended early says nothing of how long a whole delay takes.
            if since.elapsed() > LITTLE_TIME {
                throttle.delay /= 4;
            } else if self.space.tick + SHORTFALL >= self.space.slice_end {
                throttle.delay *= 4;
            }
        }
        Ok(())
    }
}
