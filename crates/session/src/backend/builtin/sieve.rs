//! Finds the writes after which a watchpoint's condition may hold, without asking gdb about each.
//!
//! A probe runs before its instruction, so it cannot see what a write leaves. But the next write's
//! probe can, if the condition depends on the watched object alone.

use std::ops::{ControlFlow, Range};

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Progress, Registers, Tick};
use raconteur_core::timeline::{Context, Hit, Probes, Watch};

use super::Replay;
use crate::backend::{Direction, Predicate};

const FIRST_WINDOW: u64 = 1 << 14;

/// The last write seen, and the latest that may have made the condition true.
#[derive(Default)]
struct Seen {
    undecided: Option<Tick>,
    passed: Option<Tick>,
}

impl Replay {
    /// The nearest write to `object` in `range` after which `predicate` is not known to be false.
    pub(super) async fn sift_writes(
        &self,
        range: Range<Tick>,
        direction: Direction,
        (object, predicate): (AddrRange, &Predicate),
        progress: &Progress,
    ) -> Result<Option<Tick>> {
        let (mut end, mut width) =
            (range.end, if direction == Direction::Forward { u64::MAX } else { FIRST_WINDOW });
        while end > range.start {
            let (start, predicate) = (end.back(width).max(range.start), predicate.clone());
            let watches = vec![Watch { range: object, reads: false, writes: true }];
            let probes = Probes { watches, pause: true, ..Probes::default() };
            let holds = move |read: &dyn Fn(_) -> Option<u64>| {
                let within = |address| object.contains(address).then(|| read(address)).flatten();
                predicate.holds(&Registers::default(), within) != Some(false)
            };
            let holds_here = holds.clone();
            let observer = move |seen: &mut Seen, hit: Hit<'_>, context: &mut Context<'_>| {
                if !matches!(hit, Hit::Access { writes: true, .. }) || seen.undecided == Some(context.tick) {
                    return ControlFlow::Continue(());
                }
                let previous = seen.undecided.replace(context.tick);
                seen.passed =
                    previous.filter(|_| holds_here(&|address| context.read_word(address))).or(seen.passed);
                if direction == Direction::Forward && seen.passed.is_some() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            };
            let seen = self.scan(start..end, probes, progress, Seen::default(), observer).await?;
            if direction == Direction::Forward && seen.passed.is_some() {
                return Ok(seen.passed);
            }
            // No write follows the last, so the replay goes to look.
            if let Some(last) = seen.undecided {
                let look = self.at(last + 1, progress, move |replayer| {
                    holds(&|address| {
                        let mut word = [0; 8];
                        (replayer.read_memory(address, &mut word) == 8).then(|| u64::from_le_bytes(word))
                    })
                });
                if look.await? {
                    return Ok(Some(last));
                }
            }
            if seen.passed.is_some() {
                return Ok(seen.passed);
            }
            (end, width) = (start, width.saturating_mul(4));
        }
        Ok(None)
    }
}
