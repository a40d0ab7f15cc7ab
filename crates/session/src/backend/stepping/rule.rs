//! Which instructions a move may stop at. Both directions apply this one rule to the same run of
//! instructions, which is why a reverse move undoes a forward one.
//!
//! The lines are gdb's. An instruction *marks* a line if the line table says that a statement begins there, or if
//! a piece of a call that the line inlines begins there. A mark is a stop unless the mark before it, in the same call,
//! was of the same line. Optimised code may so go 14, 15, 14, 16, since the compiler mixes the lines' instructions.

use std::rc::Rc;

use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::Frame;

use super::statements::{InlineStack, Line, Statements};
use super::stops::{StartFrame, StepGoal, StepStop};

/// How many rows of the line table are searched for the mark before a call.
const MOST_ROWS_BACK: usize = 64;

/// One call of a function: how deep it lies, and when it was made.
type Activation = (usize, Option<Tick>);

fn activation(calls: &[Frame]) -> Activation {
    (calls.len(), calls.last().map(|call| call.tick))
}

/// Which line a call is in.
#[derive(Clone, Copy)]
enum Within {
    Unknown,
    /// That of the last mark before this instruction, whose call has just returned. Finding it is put off.
    CallAt(GuestAddr),
    /// The same, and a move could stop in that call. In optimised code it may then stop at the line again, as gdb does.
    SteppedCallAt(GuestAddr),
    Line(Option<Line>),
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

impl Decision {
    pub fn stop(self) -> Option<StepStop> {
        if let Decision::Stop(stop) = self { Some(stop) } else { None }
    }
}

/// Follows one thread, an instruction at a time.
pub struct StopRule {
    goal: StepGoal,
    origin: StartFrame,
    statements: Statements,
    /// The activation of the last instruction, and the sites of its open calls.
    current: Option<Activation>,
    sites: Vec<GuestAddr>,
    within: Within,
    /// Whether a stop could lie in the code of the last instruction.
    was_of_interest: bool,
}

impl StopRule {
    pub fn new(goal: StepGoal, origin: StartFrame, symbols: &Symbols) -> StopRule {
        let statements = Statements::new(symbols.clone(), origin.skips.clone());
        StopRule {
            goal,
            origin,
            statements,
            current: None,
            sites: Vec::new(),
            within: Within::Unknown,
            was_of_interest: false,
        }
    }

    /// Forgets the instructions so far, because the next one to be shown did not run straight after them.
    pub fn lose_track(&mut self) {
        (self.current, self.within) = (None, Within::Unknown);
    }

    /// Takes the thread to be within the line of `pc` already.
    pub fn assume_within(&mut self, pc: GuestAddr, tick: Tick, calls: &[Frame]) {
        self.follow(calls);
        self.was_of_interest = self.is_of_interest(pc, tick, calls);
        self.within = Within::Line(self.line_of(pc, tick, calls.len()));
    }

    pub fn origins_line(&mut self) -> Option<Line> {
        self.line_of(self.origin.pc, self.origin.tick, self.origin.calls.len())
    }

    /// The origin's instruction, with every line that it marks.
    pub fn origin_as_stop(&mut self) -> StepStop {
        let StartFrame { pc, tick, .. } = self.origin;
        let depth = self.statements.get(pc, tick).map_or(0, |place| place.depth());
        StepStop {
            tick,
            pc,
            lines: self.marks(pc, tick, self.origin.calls.len()),
            depth,
            ..StepStop::default()
        }
    }

    pub fn may_begin_line(&mut self, pc: GuestAddr, tick: Tick) -> bool {
        self.statements.get(pc, tick).is_some_and(|place| place.may_begin_line())
    }

    /// Whether a stop could lie in the code at `pc`, run with these calls open.
    pub fn is_of_interest(&mut self, pc: GuestAddr, tick: Tick, calls: &[Frame]) -> bool {
        match self.goal {
            StepGoal::Line | StepGoal::UserCode => {
                self.statements.get(pc, tick).is_some()
                    && !self.statements.skips_any(calls.iter().map(|call| call.site), tick)
            }
            StepGoal::OutwardLine => self.is_outward(calls) && self.statements.get(pc, tick).is_some(),
            StepGoal::OutwardInstruction | StepGoal::LineOrReturn => self.is_outward(calls),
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
        // A long chain of tail calls loses its oldest, so the origin's own may have moved down.
        let is_origins = |call: &&Frame| self.origin.calls[shared..].iter().any(|own| own.tick == call.tick);
        calls[shared..].iter().find(|call| !is_origins(call)).map(|call| call.tick)
    }

    pub fn check(&mut self, pc: GuestAddr, tick: Tick, calls: &[Frame]) -> Decision {
        self.follow(calls);
        self.was_of_interest = self.is_of_interest(pc, tick, calls);
        if !self.was_of_interest {
            return Decision::Foreign;
        }
        let stop = StepStop { tick, pc, ..StepStop::default() };
        match self.goal {
            StepGoal::UserCode | StepGoal::OutwardInstruction => Decision::Stop(stop),
            StepGoal::Caller if calls.len() < self.origin.calls.len() => Decision::Stop(stop),
            StepGoal::Caller => self.check_leaving_inlined(pc, stop),
            StepGoal::LineOrReturn if calls.len() < self.origin.calls.len() => {
                let beyond = StepStop { is_beyond: true, ..stop };
                Decision::Stop(self.check_line(calls, beyond.clone()).stop().unwrap_or(beyond))
            }
            StepGoal::Line | StepGoal::OutwardLine | StepGoal::LineOrReturn => self.check_line(calls, stop),
        }
    }

    fn check_line(&mut self, calls: &[Frame], stop: StepStop) -> Decision {
        let mut lines = self.marks(stop.pc, stop.tick, calls.len());
        let Some(&innermost) = lines.last() else { return Decision::Pass };
        let previous = match std::mem::replace(&mut self.within, Within::Line(Some(innermost))) {
            Within::Unknown => return Decision::Undecided,
            Within::SteppedCallAt(site)
                if self.statements.get(site, stop.tick).is_some_and(|it| it.is_optimised) =>
            {
                None
            }
            Within::CallAt(site) | Within::SteppedCallAt(site) => {
                self.mark_before(site, stop.tick, calls.len())
            }
            Within::Line(line) => line,
        };
        if lines.first().copied() == previous {
            lines.remove(0);
        }
        if lines.is_empty() {
            return Decision::Pass;
        }
        let is_origins_line =
            activation(calls) == activation(&self.origin.calls) && self.origins_line() == Some(innermost);
        let depth = self.statements.get(stop.pc, stop.tick).map_or(0, |place| place.depth());
        Decision::Stop(StepStop { lines, depth, is_origins_line, ..stop })
    }

    /// The lines that the instruction at `pc` marks when it has `depth` open calls, outermost first.
    fn marks(&mut self, pc: GuestAddr, tick: Tick, depth: usize) -> Vec<Line> {
        let Some(place) = self.statements.get(pc, tick).filter(|place| place.may_begin_line()) else {
            return Vec::new();
        };
        let (seen, is_all_of_origin) = self.levels_seen(&place, depth);
        if self.goal == StepGoal::Line && place.continued < place.depth() {
            let begun = place.lines_within(seen).filter(|line| line.level + 1 >= place.continued);
            let statement = place.statement.filter(|line| line.level + 1 == place.depth());
            return begun.map(|line| statement.filter(|it| it.level == line.level).unwrap_or(line)).collect();
        }
        if place.depth() == seen {
            return Vec::from_iter(place.statement);
        }
        // What the compiler mixed into an inlined origin from a call beside it does not end the origin.
        let begins_call = place.continued <= seen && (is_all_of_origin || place.statement.is_some());
        Vec::from_iter(place.lines_within(seen).next_back().filter(|_| begins_call))
    }

    /// How many of the functions at an instruction a move may stop in, and whether the origin is among them. The rest
    /// are inlined calls that it steps over.
    fn levels_seen(&mut self, place: &InlineStack, depth: usize) -> (usize, bool) {
        if self.goal == StepGoal::Line {
            return (place.lines_within(usize::MAX).next_back().map_or(0, |line| line.level + 1), true);
        }
        let Some((anchor, levels)) = self.anchor(depth) else { return (1, true) };
        let shared = place.shared_depth(&anchor, levels);
        (shared, shared == levels)
    }

    /// The line that a person is shown at `pc`.
    fn line_of(&mut self, pc: GuestAddr, tick: Tick, depth: usize) -> Option<Line> {
        let place = self.statements.get(pc, tick)?;
        let (seen, _) = self.levels_seen(&place, depth);
        self.marks(pc, tick, depth).pop().or_else(|| place.lines_within(seen).next_back())
    }

    /// The nearest mark above `site` in memory. It stands for the last that ran, which a search that begins inside
    /// the call has not seen.
    fn mark_before(&mut self, site: GuestAddr, tick: Tick, depth: usize) -> Option<Line> {
        let symbols = self.statements.symbols.clone();
        let function = symbols.extent_at(site, tick);
        let row_of = |pc: GuestAddr| Some(symbols.line_at(pc, tick)?.range.start);
        let rows = std::iter::successors(row_of(site), |&row| row_of(row + u64::MAX)).take(MOST_ROWS_BACK);
        let mut own = rows.take_while(|&row| function.is_some_and(|function| function.contains(row)));
        own.find_map(|row| self.marks(row, tick, depth).pop()).or_else(|| self.line_of(site, tick, depth))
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
    fn follow(&mut self, calls: &[Frame]) {
        let now = activation(calls);
        let Some(before) = self.current.replace(now) else {
            self.sites = calls.iter().map(|call| call.site).collect();
            return;
        };
        if before == now {
            return;
        }
        // The calls that were open at a snapshot all have its tick.
        let returned_to = self.sites.get(calls.len()).copied().filter(|_| now.1 <= before.1);
        let after_call = if self.was_of_interest { Within::SteppedCallAt } else { Within::CallAt };
        self.within = returned_to.map_or(Within::Line(None), after_call);
        self.sites.truncate(calls.len().saturating_sub(1));
        self.sites.extend(calls[self.sites.len()..].iter().map(|call| call.site));
    }

    /// The instruction of the origin's stack that has `depth` open calls: the origin's own, or a call that led to
    /// it. With it comes the number of functions, one real and the rest inlined, that the move starts inside there.
    fn anchor(&mut self, depth: usize) -> Option<(Rc<InlineStack>, usize)> {
        let StartFrame { calls, pc, tick, inner, .. } = &self.origin;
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
