//! Vector clocks, whose times are ticks.
//!
//! A thread's clock says, for each other thread, up to which tick that one's steps happen before its own. Any write
//! may turn out to be a release, so a thread also keeps the clocks that it had earlier. It gets a new one only when it
//! learns something, and those that no remembered access needs are dropped.
//!
//! Clocks are indexed by *lanes*, not by threads. A new thread goes on in the lane of one that is gone, if all of that
//! one happens before it. So a program that starts and joins a million threads has short clocks.

use raconteur_core::model::Tick;

/// Past so many, a new thread takes over the lane of any that is gone. That can hide a race, but never make one.
const MOST_LANES: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lane(pub u16);

#[derive(Clone, Debug, Default)]
pub struct Clock(Vec<Tick>);

impl Clock {
    #[inline]
    pub fn of(&self, lane: Lane) -> Tick {
        self.0.get(usize::from(lane.0)).copied().unwrap_or(Tick::ZERO)
    }

    fn raise(&mut self, lane: Lane, tick: Tick) {
        let index = usize::from(lane.0);
        self.0.resize(self.0.len().max(index + 1), Tick::ZERO);
        self.0[index] = self.0[index].max(tick);
    }

    fn join(&mut self, other: &Clock) {
        self.0.resize(self.0.len().max(other.0.len()), Tick::ZERO);
        self.0.iter_mut().zip(&other.0).for_each(|(own, &other)| *own = other.max(*own));
    }
}

struct LaneHistory {
    /// Each with the tick from which it held. It is never empty.
    clocks: Vec<(Tick, Clock)>,
    ended: Option<Tick>,
}

impl LaneHistory {
    fn index_at(&self, tick: Tick) -> usize {
        self.clocks.partition_point(|&(from, _)| from <= tick).saturating_sub(1)
    }
}

pub struct Clocks {
    lanes: Vec<LaneHistory>,
    count: usize,
}

impl Clocks {
    /// The first thread has the default lane.
    pub fn new() -> Clocks {
        Clocks { lanes: vec![LaneHistory { clocks: vec![Default::default()], ended: None }], count: 1 }
    }

    /// How many are kept.
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn now(&self, lane: Lane) -> &Clock {
        let clocks = &self.lanes[usize::from(lane.0)].clocks;
        &clocks[clocks.len() - 1].1
    }

    /// It is right only for the tick of a remembered access.
    pub fn at(&self, lane: Lane, tick: Tick) -> &Clock {
        let history = &self.lanes[usize::from(lane.0)];
        &history.clocks[history.index_at(tick)].1
    }

    /// Adds to `channel` all that happens before the step at `tick` of `lane`, and that step.
    pub fn release(&self, (lane, tick): (Lane, Tick), channel: &mut Clock) {
        channel.join(self.at(lane, tick));
        channel.raise(lane, tick);
    }

    /// From `tick` on, all that is in `channel` happens before the steps of `lane`.
    pub fn acquire(&mut self, (lane, tick): (Lane, Tick), channel: &Clock) {
        let now = self.now(lane);
        if (0..).map(Lane).zip(&channel.0).any(|(other, &known)| other != lane && known > now.of(other)) {
            let mut clock = now.clone();
            clock.join(channel);
            self.lanes[usize::from(lane.0)].clocks.push((tick, clock));
            self.count += 1;
        }
    }

    pub fn order(&mut self, earlier: (Lane, Tick), later: (Lane, Tick)) {
        let mut channel = Clock::default();
        self.release(earlier, &mut channel);
        self.acquire(later, &channel);
    }

    /// The lane of a thread that `parent` starts at `tick`.
    pub fn spawn(&mut self, parent: Lane, tick: Tick) -> Lane {
        let (known, is_full) = (self.now(parent), self.lanes.len() >= MOST_LANES);
        let is_free = |(history, lane): &(&LaneHistory, u16)| {
            history.ended.is_some_and(|ended| is_full || ended <= known.of(Lane(*lane)))
        };
        let lane = self.lanes.iter().zip(0..=u16::MAX).find(is_free).map(|(_, lane)| Lane(lane));
        let lane = lane.unwrap_or_else(|| {
            self.lanes.push(LaneHistory { clocks: vec![Default::default()], ended: None });
            self.count += 1;
            Lane(u16::try_from(self.lanes.len() - 1).unwrap_or(u16::MAX))
        });
        self.lanes[usize::from(lane.0)].ended = None;
        self.order((parent, tick), (lane, tick));
        lane
    }

    pub fn end(&mut self, lane: Lane, tick: Tick) {
        self.lanes[usize::from(lane.0)].ended = Some(tick);
    }

    /// Drops all but the present clocks, and those that held at `steps`.
    pub fn keep_for(&mut self, steps: impl Iterator<Item = (Lane, Tick)>) {
        let mut needed = Vec::from_iter(self.lanes.iter().map(|history| vec![false; history.clocks.len()]));
        for (Lane(lane), tick) in steps {
            needed[usize::from(lane)][self.lanes[usize::from(lane)].index_at(tick)] = true;
        }
        for (history, mut needed) in self.lanes.iter_mut().zip(needed) {
            needed.pop();
            let mut needed = needed.into_iter();
            history.clocks.retain(|_| needed.next().unwrap_or(true));
        }
        self.count = self.lanes.iter().map(|history| history.clocks.len()).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_joined_threads_lane_is_used_again() {
        let (mut clocks, main) = (Clocks::new(), Lane::default());
        let first = clocks.spawn(main, Tick(1));
        clocks.end(first, Tick(2));
        assert_ne!(clocks.spawn(main, Tick(3)), first);
        clocks.order((first, Tick(2)), (main, Tick(4)));
        assert_eq!(clocks.spawn(main, Tick(5)), first);
    }

    #[test]
    fn a_write_releases_only_what_its_thread_knew_then() {
        let (mut clocks, main) = (Clocks::new(), Lane::default());
        let [writer, reader] = [1, 2].map(|tick| clocks.spawn(main, Tick(tick)));
        for tick in [10, 20, 30] {
            clocks.order((main, Tick(tick)), (writer, Tick(tick + 1)));
        }
        let before = clocks.count();
        clocks.keep_for([(writer, Tick(25))].into_iter());
        assert!(clocks.count() < before);
        clocks.order((writer, Tick(25)), (reader, Tick(40)));
        assert_eq!([main, writer].map(|lane| clocks.now(reader).of(lane)), [Tick(20), Tick(25)]);
    }
}
