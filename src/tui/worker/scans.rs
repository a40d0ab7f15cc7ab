//! Questions that only the timeline has, answered by scans of the replay.

use std::ops::ControlFlow;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Progress, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Hit, Probes};
use raconteur_session::Replay;
use rustc_hash::FxHashMap;

use crate::tui::facts::Depth;
use crate::tui::window::{Samples, Window};

const BUCKETS: u64 = 4096;

/// Remembers which addresses are the user's, since a scan asks millions of times.
struct UserCode {
    symbols: Symbols,
    known: FxHashMap<GuestAddr, bool>,
}

impl UserCode {
    fn of(replay: &Replay) -> UserCode {
        UserCode { symbols: replay.symbols().clone(), known: FxHashMap::default() }
    }

    fn has(&mut self, pc: GuestAddr, tick: Tick) -> bool {
        *self.known.entry(pc).or_insert_with(|| self.symbols.is_user(pc, tick))
    }
}

/// The call depth of `shown` and of as much again on each side, ready for scrubbing there.
pub async fn shape(replay: &Replay, shown: Window, progress: &Progress) -> Result<Samples<Depth>> {
    let window = Window {
        first: shown.first.back(shown.ticks()),
        last: (shown.last + shown.ticks()).min(replay.end()),
    };
    let mut user = UserCode::of(replay);
    let pc = replay.registers_at(replay.moment(window.first), progress).await?.pc;
    let depth = replay.frames_at(window.first, progress).await?.len() as u32;
    let profile = Profile::new(window, Depth { depth, user: user.has(pc, window.first) });
    if replay.is_by_rr() {
        // Following every call would take a step for each instruction.
        return Ok(Profile::new(window, Depth { depth: 1, user: true }).finish());
    }
    let probes = Probes { calls: true, ..Probes::default() };
    let profile =
        replay.scan(window.first..window.last, probes, progress, profile, move |profile, hit, context| {
            let open = context.frames().len() as u32;
            let (depth, target) = match hit {
                Hit::Call { target, .. } => (open + 1, target),
                Hit::Return { target, .. } => {
                    let jumps =
                        context.frames().iter().rev().take_while(|frame| frame.tail_jump).count() as u32;
                    (open.saturating_sub(1 + jumps), target)
                }
                _ => return ControlFlow::Continue(()),
            };
            profile.change(context.tick + 1, Depth { depth, user: user.has(target, context.tick) });
            ControlFlow::Continue(())
        });
    Ok(profile.await?.finish())
}

/// Fills buckets from the changes of depth, which come in order.
struct Profile {
    window: Window,
    count: usize,
    buckets: Vec<Depth>,
    now: Depth,
    /// The first tick that no bucket has been started for.
    boundary: Tick,
}

impl Profile {
    fn new(window: Window, now: Depth) -> Profile {
        Profile {
            window,
            count: window.ticks().min(BUCKETS) as usize,
            buckets: Vec::new(),
            now,
            boundary: window.first,
        }
    }

    fn change(&mut self, tick: Tick, next: Depth) {
        while self.boundary <= tick && self.buckets.len() < self.count {
            self.buckets.push(if self.boundary == tick { next } else { self.now });
            self.boundary = self.window.tick_at(self.buckets.len(), self.count);
        }
        if let Some(bucket) = self.buckets.last_mut() {
            *bucket = bucket.merge(next);
        }
        self.now = next;
    }

    fn finish(mut self) -> Samples<Depth> {
        self.buckets.resize(self.count, self.now);
        Samples { window: self.window, buckets: self.buckets }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_holds_the_deepest_call_of_its_own_ticks() {
        let at = |depth| Depth { depth, user: false };
        let mut profile = Profile::new(Window::whole(Tick(10 * BUCKETS - 1)), at(1));
        for (tick, depth) in [(12, 5), (14, 2), (30, 1), (45, 3)] {
            profile.change(Tick(tick), at(depth));
        }
        assert_eq!(profile.finish().buckets[..6], [1, 5, 2, 1, 3, 3].map(at));
    }
}
