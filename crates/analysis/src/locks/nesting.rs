//! A thread that takes one lock while it holds another, and when several such can deadlock.

use raconteur_core::model::{GuestAddr, Moment, ThreadId, Tick};
use raconteur_core::timeline::StackId;
use smallvec::SmallVec;

use super::guard::Guard;
use super::holdings::Hold;
use super::influence::Question;

/// A thread took `second` while it held `first`.
#[derive(Clone, Debug)]
pub struct Nesting {
    pub first: Hold,
    pub second: Hold,
    /// All that it held, with `first`.
    pub held: SmallVec<[Hold; 2]>,
    /// When it released either.
    pub(super) left: Option<Tick>,
    pub(super) code: Code,
}

/// The calls and the instruction that take a lock.
pub type Code = (StackId, Option<GuestAddr>);

/// Nestings that can deadlock.
#[derive(Clone, Debug)]
pub struct Inversion {
    /// Oldest first. Each one's second lock is another's first.
    pub nestings: Vec<Nesting>,
    /// A yes to any of these puts one of them after another.
    pub(super) questions: Vec<Question>,
}

impl Inversion {
    /// `last_taken` says when a thread last took a lock.
    pub(super) fn new(
        mut nestings: Vec<Nesting>,
        last_taken: impl Fn(ThreadId, GuestAddr) -> Option<Tick>,
    ) -> Inversion {
        nestings.sort_by_key(|nesting| nesting.second.tick);
        let mut questions = Vec::new();
        for (index, earlier) in nestings.iter().enumerate() {
            for later in &nestings[index + 1..] {
                let ask = |from, to, guard| Question {
                    cause: Moment { tick: from, thread: earlier.thread() },
                    effect: Moment { tick: to, thread: later.thread() },
                    guard,
                };
                let guard = Guard { from: later.first.tick, earlier_from: earlier.first.tick };
                questions.push(ask(earlier.second.tick, later.second.tick, Some(guard)));
                let mut spans = Vec::from_iter(earlier.left.map(|left| (left, later.second.tick)));
                // A thread that takes a lock which it knows to be held, as from before its start, awaits the holder.
                let between = earlier.second.tick..later.second.tick;
                let taken = |hold: &Hold| Some((hold.tick, last_taken(later.thread(), hold.lock)?));
                spans
                    .extend(earlier.held.iter().filter_map(taken).filter(|(_, tick)| between.contains(tick)));
                questions.extend(
                    spans.into_iter().filter(|(from, to)| from < to).map(|(from, to)| ask(from, to, None)),
                );
            }
        }
        Inversion { nestings, questions }
    }

    pub(super) fn duration(&self) -> Option<u64> {
        Some(self.nestings.last()?.second.tick.since(self.nestings.first()?.second.tick))
    }
}

impl Nesting {
    pub fn thread(&self) -> ThreadId {
        self.first.thread
    }

    /// Whether both can be between their two locks at once.
    pub(super) fn can_meet(&self, other: &Nesting) -> bool {
        let is_gate =
            |ours: &Hold| other.held.iter().any(|it| it.lock == ours.lock && it.mode.excludes(ours.mode));
        self.thread() != other.thread() && !self.held.iter().any(is_gate)
    }

    pub(super) fn would_wait_for(&self, holder: &Nesting) -> bool {
        self.second.lock == holder.first.lock && holder.first.mode.excludes(self.second.mode)
    }

    pub(super) fn is_like(&self, other: &Nesting) -> bool {
        let kind = |hold: &Hold| (hold.lock, hold.mode);
        (self.thread(), self.second.mode) == (other.thread(), other.second.mode)
            && self.held.iter().map(kind).eq(other.held.iter().map(kind))
    }
}
