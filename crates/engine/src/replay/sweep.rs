//! Searching a long range from one end, piece by piece.

use std::ops::Range;

use raconteur_core::model::{Progress, Tick};
use raconteur_core::timeline::Probes;

use super::{Replayer, prescan};
use crate::error::Result;
use crate::fast_paths;

/// A backward search looks this far first, and then four times as far each time.
const FIRST_WINDOW: u64 = 1 << 12;
/// The same for watches alone, whose hits are cheap. A shorter piece takes less time than the fork that it needs.
const FIRST_WATCHED_WINDOW: u64 = 1 << 18;
/// Fewer stretches than this are not worth starting threads for.
const FEWEST_STRETCHES: usize = 4;

/// The ticks that a search has still to look at.
pub struct Sweep {
    left: Range<Tick>,
    is_backward: bool,
    /// The length of the next piece, where checkpoints don't decide it.
    window: u64,
    /// The last piece held no answer, so it is worth looking far ahead.
    has_begun: bool,
}

impl Sweep {
    pub fn forward(ticks: Range<Tick>) -> Sweep {
        Sweep { left: ticks, is_backward: false, window: u64::MAX, has_begun: false }
    }

    pub fn backward(ticks: Range<Tick>, probes: &Probes) -> Sweep {
        let only_watches = probes.are_sparse() && probes.executed.is_empty() && !probes.pause;
        let window = if only_watches { FIRST_WATCHED_WINDOW } else { FIRST_WINDOW };
        Sweep { left: ticks, is_backward: true, window, has_begun: false }
    }

    /// Takes the ticks from the near end to `boundary`.
    fn take_to(&mut self, boundary: Tick) -> Range<Tick> {
        let Range { start, end } = self.left;
        let (before, after) = (start..boundary.clamp(start, end), boundary.clamp(start, end)..end);
        let piece;
        (piece, self.left) = if self.is_backward { (after, before) } else { (before, after) };
        piece
    }

    /// Going backward, it does not pass `floor`.
    fn take_window(&mut self, floor: Tick) -> Range<Tick> {
        let end = self.left.end;
        let floor = if floor < end { floor } else { Tick::ZERO };
        let boundary = if self.is_backward { end.back(self.window).max(floor) } else { end };
        self.window = self.window.saturating_mul(4);
        self.take_to(boundary)
    }
}

impl Replayer {
    /// The next piece to scan. Where the probes are only addresses and watches, stretches in which
    /// none of them hits are ruled out on all cores and left out, events and all.
    pub fn next_piece(
        &mut self,
        sweep: &mut Sweep,
        probes: &Probes,
        progress: &Progress,
    ) -> Result<Option<Range<Tick>>> {
        sweep.left = sweep.left.start.max(self.start)..sweep.left.end.min(self.end);
        if sweep.left.is_empty() {
            return Ok(None);
        }
        let has_begun = std::mem::replace(&mut sweep.has_begun, true);
        let is_far = sweep.window > self.checkpoints.interval() / 4;
        let bounds = self.bounds(sweep);
        if !(is_far && self.jobs > 1 && probes.are_sparse() && fast_paths::enabled())
            || bounds.len() <= FEWEST_STRETCHES
        {
            // What lies just before a snapshot is the furthest from any.
            let floor =
                if probes.needs_stacks() { self.seed() } else { self.origins.latest(sweep.left.end.back(1)) };
            return Ok(Some(sweep.take_window(floor)));
        }
        let near_end = if sweep.is_backward { sweep.left.end } else { sweep.left.start };
        if bounds[0] != near_end || !has_begun {
            return Ok(Some(sweep.take_to(bounds[usize::from(bounds[0] == near_end)])));
        }
        let stretch = |pair: &[Tick]| pair[0].min(pair[1])..pair[0].max(pair[1]);
        let stretches: Vec<_> = bounds.windows(2).map(stretch).collect();
        let skipped = prescan::count_without_hits(self, &stretches, probes, progress)?;
        sweep.take_to(bounds[skipped]);
        match bounds.get(skipped + 1) {
            Some(&bound) => Ok(Some(sweep.take_to(bound))),
            None => self.next_piece(sweep, probes, progress),
        }
    }

    /// The ticks of checkpoints and snapshots that are well apart, from the near end on.
    fn bounds(&self, sweep: &Sweep) -> Vec<Tick> {
        let ticks = sweep.left.start..sweep.left.end + 1;
        let mut bounds: Vec<Tick> = self.origins.ticks().filter(|origin| ticks.contains(origin)).collect();
        bounds.extend(self.checkpoints.within(ticks).map(|machine| machine.tick()));
        bounds.sort_unstable();
        if sweep.is_backward {
            bounds.reverse();
        }
        bounds.dedup_by(|next, last| next.0.abs_diff(last.0) < self.checkpoints.interval() / 2);
        bounds
    }
}
