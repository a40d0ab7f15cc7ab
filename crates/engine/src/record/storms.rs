//! A timer may fire faster than a tracer can deliver it, and the program would then run nothing
//! but its handler. So a timer's signal that leaves no gap after another is held back for a moment.

use std::time::{Duration, Instant};

use raconteur_core::model::{Signal, Tick};

use super::Handled;
use super::supervisor::Focus;
use crate::translate::{CHECK_DISTANCE, MAX_BLOCK};

/// A respite is counted in ticks, but one tick may be a `rep` over megabytes. So it starts short,
/// and grows only while it takes little time.
const SHORTEST_RESPITE: u64 = 1 << 4;
const LONGEST_RESPITE: u64 = 1 << 20;
const LITTLE_TIME: Duration = Duration::from_millis(20);
/// A budget may stop a run this far before its end.
const SHORTFALL: u64 = CHECK_DISTANCE + MAX_BLOCK as u64;

/// How one thread has fared with timers.
#[derive(Default)]
pub struct Storm {
    /// When it was done with its last signal, if it has made no syscall since.
    pub last_signal_over: Option<Tick>,
    respite: u64,
    /// While a signal is held back: the program's own mask, and since when.
    holding: Option<(u64, Instant)>,
}

impl Storm {
    pub fn is_holding_back(&self) -> bool {
        self.holding.is_some()
    }
}

impl Focus<'_, '_> {
    /// Blocks the signal and runs the thread until its next stop, if it has earned that. The kernel
    /// queues a signal again that is blocked by the time it is passed on.
    pub fn hold_back(&mut self, signal: Signal) -> Handled<bool> {
        let (tracee, tick, storm) = (self.task.tracee, self.space.tick, &mut self.task.storm);
        // A stop at a `rep` instruction is a tick of its own.
        match storm.last_signal_over.take().map(|over| tick.since(over)) {
            Some(0 | 1) => {}
            Some(_) => {
                storm.respite /= 2;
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
        storm.holding = Some((own_mask, Instant::now()));
        storm.respite = storm.respite.clamp(SHORTEST_RESPITE, LONGEST_RESPITE);
        self.space.slice_end = tick + storm.respite;
        // Only a budget can end the respite of a loop that makes no syscall.
        self.space.needs_budget = true;
        self.enter_cache(false)?;
        tracee.resume_with(signal)?;
        Ok(true)
    }

    /// At each stop in the cache, before the program could learn of its mask.
    pub fn end_respite(&mut self) -> Handled {
        let storm = &mut self.task.storm;
        if let Some((own_mask, since)) = storm.holding.take() {
            self.task.tracee.swap_signal_mask(own_mask)?;
            // A run that ended early says nothing of how long a whole respite takes.
            if since.elapsed() > LITTLE_TIME {
                storm.respite /= 4;
            } else if self.space.tick + SHORTFALL >= self.space.slice_end {
                storm.respite *= 4;
            }
        }
        Ok(())
    }
}
