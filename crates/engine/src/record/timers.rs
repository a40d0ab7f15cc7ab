//! When the program's timers will send their signals. Until then, threads that all wait are not deadlocked.

use std::time::{Duration, Instant};

use libc::{ITIMER_REAL, TIMER_ABSTIME, c_long};
use raconteur_core::model::{GuestAddr, Pid};
use rustc_hash::FxHashMap;

use crate::tracee::ProcessMemory;

/// By process and id. The one that `alarm` and `setitimer` share has no id.
#[derive(Default)]
pub struct Timers(FxHashMap<(Pid, Option<i32>), Timer>);

struct Timer {
    set_at: Instant,
    /// Until its last signal. The longest there is, if it repeats or is set to a time on some clock.
    delay: Duration,
}

impl Timers {
    /// Before any call that is not buffered.
    pub fn follow(&mut self, process: Pid, number: c_long, arguments: [u64; 6], memory: &ProcessMemory) {
        let [first, second, third, ..] = arguments;
        let (id, delay) = match number {
            libc::SYS_alarm => (None, Some(Duration::from_secs((first as u32).into()))),
            libc::SYS_setitimer if first as i32 == ITIMER_REAL => {
                (None, read_delay(memory, second, Duration::from_micros))
            }
            libc::SYS_timer_settime => {
                let is_absolute = second as i32 & TIMER_ABSTIME != 0;
                let delay = read_delay(memory, third, Duration::from_nanos);
                (
                    Some(first as i32),
                    delay.map(|it| if is_absolute && !it.is_zero() { Duration::MAX } else { it }),
                )
            }
            libc::SYS_timer_delete => (Some(first as i32), None),
            _ => return,
        };
        match delay.filter(|delay| !delay.is_zero()) {
            Some(delay) => self.0.insert((process, id), Timer { set_at: Instant::now(), delay }),
            None => self.0.remove(&(process, id)),
        };
    }

    /// Whether a timer of `process` is still to fire, or was due within the last `margin`.
    pub fn may_wake(&self, process: Pid, margin: Duration) -> bool {
        let is_pending = |timer: &Timer| timer.set_at.elapsed() < timer.delay.saturating_add(margin);
        self.0.iter().any(|(&(owner, _), timer)| owner == process && is_pending(timer))
    }
}

/// Reads an `itimerval` or an `itimerspec`, which differ only in the unit of a second's `fraction`.
fn read_delay(memory: &ProcessMemory, addr: u64, fraction: fn(u64) -> Duration) -> Option<Duration> {
    let word = |offset| memory.read_word(GuestAddr(addr.checked_add(offset)?));
    let time = |offset| Some(Duration::from_secs(word(offset)?).saturating_add(fraction(word(offset + 8)?)));
    let (interval, delay) = (time(0)?, time(16)?);
    Some(if interval.is_zero() || delay.is_zero() { delay } else { Duration::MAX })
}
