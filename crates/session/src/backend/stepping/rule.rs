//! Which instructions a move may stop at. Both directions apply this one rule to the same run of
//! instructions, which is why a reverse move undoes a forward one.

use std::ops::Range;
use std::rc::Rc;

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::Frame;

use super::statements::{InlineStack, Line, Statements};

/// What counts as a stop. The *origin* is the frame that the move starts in, and "outward" means in that same
/// call of its function, or in one of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepGoal {
    /// The start of a line of the user's.
    Line,
    /// The same, outward.
    OutwardLine,
    /// Any instruction outward.
    OutwardInstruction,
    /// Any instruction outward that is not part of the origin's function.
    Caller,
    /// Any instruction of the user's.
    UserCode,
}

/// The frame that a move starts in.
#[derive(Clone, Debug, Default)]
pub struct StartFrame {
    /// The calls that are open in it, outermost first.
    pub calls: Vec<Frame>,
    pub pc: GuestAddr,
    pub tick: Tick,
    /// How many inlined functions at `pc` lie inside it.
    pub inner: usize,
}

/// One call of a function: how deep it lies, and when it was made.
type Activation = (usize, Option<Tick>);

fn activation(calls: &[Frame]) -> Activation {
    (calls.len(), calls.last().map(|call| call.tick))
}

#[derive(Clone, Copy, Debug)]
pub struct StepStop {
    pub tick: Tick,
    /// The frame that the stop's line belongs to, where inlined ones lie inside it.
    pub frame: Option<usize>,
    /// It is the start of the line that the origin is in.
    pub is_origins_line: bool,
}

pub enum Decision {
    /// No stop can lie in this code.
    Foreign,
    /// A stop could lie in this code, but this instruction is none.
    Pass,
    /// A statement begins, and what came before it has not been seen.
    Undecided,
    Stop(StepStop),
}

/// Decides whether a backward search takes a stop. It is shown them newest first, and may refuse only the newest.
pub type Accept<'a> = &'a mut dyn FnMut(&StepStop) -> bool;

/// A way of showing a run's instructions to a [`StopRule`].
pub trait StopSearch {
    /// The first stop in `range` after the thread's first instruction there.
    fn forward(&mut self, run: &mut Run<'_>, range: Range<Tick>) -> Result<Option<StepStop>>;

    /// The last stop in `range` that is accepted.
    fn backward(
        &mut self,
        run: &mut Run<'_>,
        range: Range<Tick>,
        accept: Accept<'_>,
    ) -> Result<Option<StepStop>>;
}

/// Follows one thread, an instruction at a time.
pub struct StopRule {
    goal: StepGoal,
    origin: StartFrame,
    statements: Statements,
    /// The activation of the last instruction, and the sites of its open calls.
    current: Option<Activation>,
    sites: Vec<GuestAddr>,
    /// The line that this activation is in. The outer `None` is "not known".
    line: Option<Option<Line>>,
    /// The instruction that put it in that line.
    line_place: Option<Rc<InlineStack>>,
}

impl StopRule {
    pub fn new(goal: StepGoal, origin: StartFrame, symbols: &Symbols) -> StopRule {
        let statements = Statements::new(symbols.clone());
        StopRule { goal, origin, statements, current: None, sites: Vec::new(), line: None, line_place: None }
    }

    /// Forgets the instructions so far, because the next one to be shown did not run straight after them.
    pub fn lose_track(&mut self) {
        (self.current, self.line) = (None, None);
    }

    /// Takes the thread to be within the line of `pc` already.
    pub fn assume_within(&mut self, pc: GuestAddr, tick: Tick, calls: &[Frame]) {
        self.follow(tick, calls);
        self.enter_line(Some(pc), tick, calls.len());
    }

    /// Whether a stop could lie in the code at `pc`, run with these calls open.
    pub fn is_of_interest(&mut self, pc: GuestAddr, tick: Tick, calls: &[Frame]) -> bool {
        match self.goal {
            StepGoal::Line | StepGoal::UserCode => self.statements.get(pc, tick).is_some(),
            StepGoal::OutwardLine => self.is_outward(calls) && self.statements.get(pc, tick).is_some(),
            StepGoal::OutwardInstruction => self.is_outward(calls),
            StepGoal::Caller => {
                self.is_outward(calls) && (calls.len() < self.origin.calls.len() || self.origin_is_inlined())
            }
        }
    }

    /// The tick of the outermost of `calls` in which no stop can lie.
    pub fn foreign_since(&self, calls: &[Frame]) -> Option<Tick> {
        if matches!(self.goal, StepGoal::Line | StepGoal::UserCode) {
            return None;
        }
        let shared = calls.iter().zip(&self.origin.calls).take_while(|(a, b)| a.tick == b.tick).count();
        calls.get(shared).map(|call| call.tick)
    }

    pub fn check(&mut self, pc: GuestAddr, tick: Tick, calls: &[Frame]) -> Decision {
        self.follow(tick, calls);
        if !self.is_of_interest(pc, tick, calls) {
            return Decision::Foreign;
        }
        let stop = StepStop { tick, frame: None, is_origins_line: false };
        match self.goal {
            StepGoal::UserCode | StepGoal::OutwardInstruction => Decision::Stop(stop),
            StepGoal::Caller if calls.len() < self.origin.calls.len() => Decision::Stop(stop),
            StepGoal::Caller => self.check_leaving_inlined(pc, stop),
            StepGoal::Line | StepGoal::OutwardLine => self.check_line(pc, calls, stop),
        }
    }

    fn check_line(&mut self, pc: GuestAddr, calls: &[Frame], stop: StepStop) -> Decision {
        let Some(place) = self.statements.get(pc, stop.tick).filter(|place| place.begins_statement) else {
            return Decision::Pass;
        };
        let Some(line) = self.line_of(pc, stop.tick, calls.len()) else { return Decision::Pass };
        // Coming out of an inlined call is like returning from a real one: the line goes on.
        let goes_on = self.line_place.replace(place.clone()).is_some_and(|last| last.is_called_by(line));
        match self.line.replace(Some(line)) {
            None => Decision::Undecided,
            Some(previous) if previous == Some(line) || goes_on => Decision::Pass,
            Some(_) => {
                let is_origins_line = activation(calls) == activation(&self.origin.calls)
                    && self.line_of(self.origin.pc, self.origin.tick, calls.len()) == Some(line);
                let frame = Some(place.depth() - 1 - line.level);
                Decision::Stop(StepStop { frame, is_origins_line, ..stop })
            }
        }
    }

    fn check_leaving_inlined(&mut self, pc: GuestAddr, stop: StepStop) -> Decision {
        let anchor = self.anchor(self.origin.calls.len());
        match (self.statements.get(pc, stop.tick), anchor) {
            (Some(place), Some((anchor, depth))) if place.shared_depth(&anchor, depth) == depth => {
                Decision::Pass
            }
            _ => Decision::Stop(stop),
        }
    }

    /// Notes a call or a return. After a return, the thread is in the line that made the call.
    fn follow(&mut self, tick: Tick, calls: &[Frame]) {
        let now = activation(calls);
        let Some(before) = self.current.replace(now) else {
            self.sites = calls.iter().map(|call| call.site).collect();
            return;
        };
        if before == now {
            return;
        }
        let returned_to = self.sites.get(calls.len()).copied().filter(|_| now.1 < before.1);
        self.enter_line(returned_to, tick, calls.len());
        self.sites.truncate(calls.len().saturating_sub(1));
        self.sites.extend(calls[self.sites.len()..].iter().map(|call| call.site));
    }

    fn enter_line(&mut self, pc: Option<GuestAddr>, tick: Tick, depth: usize) {
        self.line = Some(pc.and_then(|pc| self.line_of(pc, tick, depth)));
        self.line_place = pc.and_then(|pc| self.statements.get(pc, tick));
    }

    /// Stepping over calls also steps over inlined ones, which count as the line that makes them.
    fn line_of(&mut self, pc: GuestAddr, tick: Tick, depth: usize) -> Option<Line> {
        let place = self.statements.get(pc, tick)?;
        if self.goal == StepGoal::Line {
            return place.line_within(usize::MAX);
        }
        let shared = self.anchor(depth).map_or(1, |(anchor, levels)| place.shared_depth(&anchor, levels));
        place.line_within(shared)
    }

    /// The instruction of the origin's stack that has `depth` open calls: the origin's own, or a call that led to
    /// it. With it comes the number of functions, one real and the rest inlined, that the move starts inside there.
    fn anchor(&mut self, depth: usize) -> Option<(Rc<InlineStack>, usize)> {
        let StartFrame { calls, pc, tick, inner } = &self.origin;
        let (pc, inner) = calls.get(depth).map_or((*pc, *inner), |call| (call.site, 0));
        let place = self.statements.get(pc, *tick)?;
        let levels = place.depth().saturating_sub(inner);
        Some((place, levels))
    }

    fn origin_is_inlined(&mut self) -> bool {
        self.anchor(self.origin.calls.len()).is_some_and(|(_, levels)| levels > 1)
    }

    fn is_outward(&self, calls: &[Frame]) -> bool {
        self.origin.calls.get(..calls.len()).is_some_and(|outer| activation(outer) == activation(calls))
    }
}
