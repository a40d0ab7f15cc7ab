//! Follows the calls that the user's code makes or takes, each from its start to its end.
//!
//! A scan reports calls and returns, but a frame can also come by a tail jump or a signal, and go by `longjmp` or
//! an exception. So at each hit a copy of the thread's stack is compared with the real one, from the top. What
//! is no longer there has ended, and what is new has begun.

use std::ops::{ControlFlow, Range};

use raconteur_core::model::{GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Frame, Hit, Probes};
use raconteur_core::{Error, Result};
use rustc_hash::FxHashMap;

use crate::Run;

/// One call, as far as it lies in the ticks that were followed.
#[derive(Clone, Copy)]
pub struct FollowedCall {
    pub thread: ThreadId,
    pub frame: Frame,
    /// How many such calls are open around it.
    pub depth: u32,
    /// It was made at `first`, and was not already open then, or parked with its fiber.
    pub is_new: bool,
    pub first: Tick,
    pub last: Tick,
    /// `last` is the tick of its `ret`.
    pub has_returned: bool,
    is_followed: bool,
}

struct Follower<'a, F> {
    symbols: &'a Symbols,
    start: Tick,
    /// Each thread's calls, with the tick at which they were last compared.
    threads: FxHashMap<ThreadId, (Vec<FollowedCall>, Tick)>,
    is_user: FxHashMap<GuestAddr, bool>,
    on_end: F,
    has_enough: bool,
}

/// Shows `on_end` each call as it ends, and at last those that are still open. Once it breaks, the scan ends
/// early, and the tick at which it did is given back.
pub fn follow_calls(
    run: &mut Run<'_>,
    ticks: Range<Tick>,
    on_end: impl FnMut(&FollowedCall) -> ControlFlow<()>,
) -> Result<Option<Tick>> {
    if !run.costs().dense_scans {
        return Err(Error::TooSlow(
            "on rr, following every call takes a step for each instruction; use `calls FUNCTION`, or record with the built-in recorder".into(),
        ));
    }
    let (threads, is_user, has_enough) = Default::default();
    let mut follower =
        Follower { symbols: run.symbols, start: ticks.start, threads, is_user, on_end, has_enough };
    let (mut cut, mut last_hit) = (None, ticks.start);
    run.scan(ticks.clone(), &Probes { calls: true, ..Probes::default() }, |hit, context| {
        let (tick, thread) = (context.tick, context.thread);
        follower.compare(thread, context.frames(), tick);
        if std::mem::replace(&mut last_hit, tick) < tick && follower.has_enough {
            cut = Some(tick);
            return ControlFlow::Break(());
        }
        if let Hit::Return { .. } = hit {
            let returning = context.frames().iter().rposition(|frame| !frame.tail_jump).unwrap_or(0);
            follower.end_calls(thread, returning, tick, true);
        }
        ControlFlow::Continue(())
    })?;
    let end = cut.unwrap_or(ticks.end);
    if cut.is_none() {
        follower.compare(run.history.thread_at(end), &run.calls(end)?, end);
    }
    for thread in follower.threads.keys().copied().collect::<Vec<_>>() {
        follower.end_calls(thread, 0, end.min(run.history.life_of(thread).end), false);
    }
    Ok(cut)
}

impl<F: FnMut(&FollowedCall) -> ControlFlow<()>> Follower<'_, F> {
    fn compare(&mut self, thread: ThreadId, frames: &[Frame], now: Tick) {
        let (calls, _) = self.threads.entry(thread).or_insert((Vec::new(), self.start));
        let same = calls.iter().zip(frames).rposition(|(call, frame)| call.frame.id() == frame.id());
        let same = same.map_or(0, |index| index + 1);
        if same < calls.len() {
            self.end_calls(thread, same, now, false);
        }
        let Some((calls, compared)) = self.threads.get_mut(&thread) else { return };
        for &frame in &frames[same..] {
            let mut is_user =
                |pc| *self.is_user.entry(pc).or_insert_with(|| self.symbols.is_user(pc, frame.tick));
            calls.push(FollowedCall {
                thread,
                frame,
                depth: calls.last().map_or(0, |outer| outer.depth + u32::from(outer.is_followed)),
                is_new: frame.is_dated && frame.tick >= *compared,
                first: frame.tick.max(*compared),
                last: now,
                has_returned: false,
                is_followed: is_user(frame.site) || is_user(frame.target),
            });
        }
        *compared = now;
    }

    fn end_calls(&mut self, thread: ThreadId, from: usize, last: Tick, has_returned: bool) {
        let Some((calls, _)) = self.threads.get_mut(&thread) else { return };
        for call in calls.drain(from.min(calls.len())..).rev().filter(|call| call.is_followed) {
            self.has_enough |= (self.on_end)(&FollowedCall { last, has_returned, ..call }).is_break();
        }
    }
}

/// The name by which a frame's function was called, or else its site.
pub fn callee_name(symbols: &Symbols, &Frame { site, target, tick, .. }: &Frame) -> String {
    let called = || symbols.frames(target, tick).pop();
    let described = called().filter(|frame| frame.is_user).and_then(|frame| frame.function);
    let named = described.or_else(|| symbols.callee(site, target, tick));
    named.or_else(|| Some(called()?.site.to_string())).unwrap_or_default()
}
