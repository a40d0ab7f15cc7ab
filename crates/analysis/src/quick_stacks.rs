//! Stacks that cost no replay from the start. Their frames may not say when they were opened, which is then searched
//! for one frame at a time.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Moment, Tick};
use raconteur_core::timeline::{Frame, Hit, Probes, ShadowStack};

use crate::Run;

impl Run<'_> {
    /// Answers a question about the moments around `tick`, with stacks that are followed only from a snapshot before
    /// it: see [`SeededStacks`](raconteur_core::timeline::SeededStacks). If the question looks further back, it is
    /// asked again, from at least twice as far.
    pub fn near<T>(&mut self, tick: Tick, mut question: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let mut by = tick;
        loop {
            let Some(seed) = self.timeline.seeded_stacks().and_then(|stacks| stacks.seed_by(by)) else {
                return question(self);
            };
            let answer = question(self);
            let Some(needed) = self.timeline.seeded_stacks().and_then(|stacks| stacks.unseed()) else {
                return answer;
            };
            by = needed.min(seed.back(tick.since(seed)));
        }
    }

    /// As [`Run::calls`], but quick on every timeline: a frame's tick is exact only after [`Run::date`].
    pub fn undated_calls(&mut self, tick: Tick) -> Result<Vec<Frame>> {
        match self.timeline.unwound_stacks() {
            Some(stacks) => stacks.undated_frames_at(tick, &self.progress),
            // An undated frame keeps its snapshot's tick, by which a scan from that snapshot knows it.
            None => self.near(tick, |run| {
                run.check_deadline().and_then(|()| run.timeline.frames_at(tick, &run.progress))
            }),
        }
    }

    /// The stack of any thread, with undated calls.
    pub fn stack_of(&mut self, at: Moment) -> Result<ShadowStack> {
        self.near(at.tick, |run| run.followed_stack_of(at))
    }

    /// The same, with the calls that [`Run::calls`] would give if the timeline has cheap stacks.
    pub fn followed_stack_of(&mut self, at: Moment) -> Result<ShadowStack> {
        let pc = self.registers_of(at.thread, at.tick)?.pc;
        let calls = match self.timeline.seeded_stacks() {
            Some(stacks) => Some(stacks.frames_of(at, &self.progress)),
            None => self.history.turn_at_or_before(at).map(|tick| self.undated_calls(tick)),
        };
        Ok(ShadowStack { tick: at.tick, pc, calls: calls.transpose()?.unwrap_or_default() })
    }

    /// When one of [`Run::undated_calls`] was made, or the trace's first tick if that was before it.
    pub fn date(&mut self, call: &Frame) -> Result<Tick> {
        Ok(self.date_if_recorded(call)?.unwrap_or(self.history.start))
    }

    /// The same, or `None` if that was before the trace begins.
    pub fn date_if_recorded(&mut self, call: &Frame) -> Result<Option<Tick>> {
        if let Some(stacks) = self.timeline.unwound_stacks() {
            return stacks.date(call, &self.progress).map(Some);
        }
        let before = self.history.start..call.tick;
        if call.is_dated {
            Ok(Some(call.tick))
        } else if call.tail_jump {
            let probes = Probes { executed: vec![call.site], ..Probes::default() };
            // A conditional jump also runs when it is not taken, but then not for the last time.
            self.latest(
                before,
                &probes,
                |hit, _| matches!(hit, Hit::Executed { registers } if registers.sp() == call.return_slot),
            )
        } else {
            // The call, or a signal's delivery, wrote the return address.
            self.last_write(AddrRange::new(call.return_slot, 8), before)
        }
    }
}
