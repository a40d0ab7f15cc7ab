//! What stepping needs to know of an instruction, worked out once for each address.

use std::hash::{BuildHasher, Hash};
use std::path::Path;
use std::rc::Rc;

use raconteur_core::arch::sets_frame_pointer;
use raconteur_core::model::{AddrRange, GuestAddr, StackFrame, Tick};
use raconteur_core::symbols::{Symbols, is_known_as};
use rustc_hash::{FxBuildHasher, FxHashMap};

/// A line of one function at one depth of inlining.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    /// 0 in the function that was really called.
    pub level: usize,
    pub number: u32,
    /// Stands for the function and the file.
    function: u64,
}

struct Level {
    function: u64,
    line: Line,
    is_user_line: bool,
}

/// One instruction of the user's.
pub struct InlineStack {
    /// The functions that it belongs to, outermost first.
    levels: Vec<Level>,
    /// How many of them the instruction before it in memory belongs to as well. A piece of each of the rest begins here.
    pub continued: usize,
    /// The last statement of the user's that begins here. Optimised, it is often not the instruction's own line.
    pub statement: Option<Line>,
    /// Its function's arguments are not in place yet.
    pub is_in_prologue: bool,
    pub is_optimised: bool,
}

/// How a function's line table is to be read.
#[derive(Clone, Copy, Default)]
struct Body {
    /// Where its prologue ends.
    start: GuestAddr,
    /// Where the code begins with which a Go function grows its stack and starts again.
    growth: Option<GuestAddr>,
    /// gcc optimised it, as its statements with no instructions show.
    is_optimised: bool,
}

impl InlineStack {
    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    /// The lines of the user's among the first `depth` levels, outermost first.
    pub fn lines_within(&self, depth: usize) -> impl DoubleEndedIterator<Item = Line> {
        self.levels.iter().take(depth).filter(|level| level.is_user_line).map(|level| level.line)
    }

    /// How many levels, at most `depth`, are the same inlined calls here as at `other`.
    pub fn shared_depth(&self, other: &InlineStack, depth: usize) -> usize {
        shared_levels(&self.levels, &other.levels).min(depth)
    }

    /// Whether a move by lines can ever stop here.
    pub fn may_begin_line(&self) -> bool {
        let innermost = self.lines_within(usize::MAX).next_back();
        let begins_call =
            self.continued < self.depth() && innermost.is_some_and(|it| it.level + 1 >= self.continued);
        !self.is_in_prologue && (self.statement.is_some() || begins_call)
    }
}

fn shared_levels(one: &[Level], other: &[Level]) -> usize {
    let pairs = one.windows(2).zip(other.windows(2));
    1 + pairs.take_while(|(a, b)| a[0].line == b[0].line && a[1].function == b[1].function).count()
}

pub struct Statements {
    pub symbols: Symbols,
    /// Functions and files that count as a library's, with all that is inlined into them.
    skips: Vec<String>,
    user_code: Vec<AddrRange>,
    known: FxHashMap<GuestAddr, Option<Rc<InlineStack>>>,
    skipped: FxHashMap<GuestAddr, bool>,
    bodies: FxHashMap<GuestAddr, Body>,
}

impl Statements {
    pub fn new(symbols: Symbols, skips: Vec<String>) -> Statements {
        let user_code = symbols.user_modules().map(|module| module.range).collect();
        let (known, skipped, bodies) = Default::default();
        Statements { symbols, skips, user_code, known, skipped, bodies }
    }

    /// `None` outside the user's code.
    pub fn get(&mut self, pc: GuestAddr, tick: Tick) -> Option<Rc<InlineStack>> {
        if !self.user_code.iter().any(|range| range.contains(pc)) {
            return None;
        }
        if let Some(known) = self.known.get(&pc) {
            return known.clone();
        }
        let place = self.symbols.is_user(pc, tick).then(|| Rc::new(self.read(pc, tick)));
        self.known.insert(pc, place.clone());
        place
    }

    /// Whether any of these calls is made by a function that is skipped, or to one. An unwound stack has no frame
    /// for a function that went on by a tail call, as `qsort` does.
    pub fn skips_any(&mut self, pcs: impl IntoIterator<Item = GuestAddr>, tick: Tick) -> bool {
        let Statements { symbols, skips, skipped, .. } = self;
        let look = |pc| {
            let callee = symbols.callee(pc, GuestAddr(0), tick);
            callee.is_some_and(|callee| skips.iter().any(|skip| is_known_as(&callee, skip)))
                || symbols.frames(pc, tick).iter().any(|frame| is_skipped(frame, skips))
        };
        !skips.is_empty() && pcs.into_iter().any(|pc| *skipped.entry(pc).or_insert_with(|| look(pc)))
    }

    fn read(&mut self, pc: GuestAddr, tick: Tick) -> InlineStack {
        let frames = self.symbols.frames(pc, tick);
        let levels = self.levels(&frames);
        let continued = match levels.len() {
            1 => 1,
            _ => shared_levels(&levels, &self.levels(&self.symbols.frames(pc + u64::MAX, tick))),
        };
        let statement =
            statements_at(&self.symbols, &frames, tick).into_iter().rev().find_map(|(frame, number)| {
                let level = &levels[frames.len() - 1 - frame];
                level.is_user_line.then_some(Line { number, ..level.line })
            });
        let Body { start, growth, is_optimised } = self.body_at(pc, tick);
        let is_in_prologue = pc < start || growth.is_some_and(|growth| pc >= growth);
        InlineStack { levels, continued, statement, is_in_prologue, is_optimised }
    }

    fn levels(&self, frames: &[StackFrame]) -> Vec<Level> {
        let mut is_passed_over = false;
        let level = |(level, frame): (usize, &StackFrame)| {
            is_passed_over |= is_skipped(frame, &self.skips);
            let number = frame.line.unwrap_or(0);
            Level {
                function: hash(&frame.function),
                line: Line { level, number, function: hash((&frame.function, &frame.path)) },
                is_user_line: frame.is_user && number != 0 && !is_passed_over,
            }
        };
        frames.iter().rev().enumerate().map(level).collect()
    }

    /// As in gdb, where the compiler does not say, the prologue is the function's first row. Optimised code has its
    /// arguments in place at once.
    fn body_at(&mut self, pc: GuestAddr, tick: Tick) -> Body {
        let Some(function) = self.symbols.extent_at(pc, tick) else { return Body::default() };
        *self.bodies.entry(function.start).or_insert_with(|| {
            let mut rows = self.symbols.lines_in(function, tick);
            rows.retain(|row| row.range.start >= function.start);
            let is_optimised = rows.iter().any(|row| row.is_statement && row.range.is_empty())
                && !self.symbols.file_bytes(function, tick).is_some_and(sets_frame_pointer);
            let first = rows.iter().find(|row| row.ends_prologue).or(rows.get(1).filter(|_| !is_optimised));
            let start = first.map_or(function.start, |row| row.range.start);
            let go_line =
                rows.first().filter(|row| row.path.extension() == Some("go".as_ref())).map(|row| row.line);
            let growth = rows
                .iter()
                .rev()
                .take_while(|row| Some(row.line) == go_line)
                .last()
                .map(|row| row.range.start);
            Body { start, growth: growth.filter(|&growth| growth > start), is_optimised }
        })
    }
}

/// The statements of the user's that begin at the instruction of `frames`, in the compiler's order: each one's frame
/// and line. The line table does not say whose a line is, so it goes to the function that begins nearest above it.
pub fn statements_at(symbols: &Symbols, frames: &[StackFrame], tick: Tick) -> Vec<(usize, u32)> {
    let Some(pc) = frames.first().map(|frame| frame.address) else { return Vec::new() };
    let mut rows = symbols.lines_in(AddrRange::new(pc, 1), tick);
    rows.retain(|row| row.range.start == pc && row.is_statement && row.is_user && row.line != 0);
    let owner = |path: &Path, line: u32| {
        let in_file =
            frames.iter().enumerate().filter(|(_, frame)| frame.path.as_deref().map(Path::new) == Some(path));
        let exact = in_file.clone().find(|(_, frame)| frame.line == Some(line)).map(|(index, _)| index);
        let begun = in_file.map(|(index, frame)| (index, symbols.first_line_of(frame, tick).unwrap_or(0)));
        let nearest = || begun.filter(|&(_, first)| first <= line).min_by_key(|&(_, first)| line - first);
        exact.or_else(|| Some(nearest()?.0))
    };
    rows.iter().filter_map(|row| Some((owner(&row.path, row.line)?, row.line))).collect()
}

/// Whether one of `skips` names the frame's function or its file.
pub fn is_skipped(frame: &StackFrame, skips: &[String]) -> bool {
    skips.iter().any(|skip| {
        frame.function.as_deref().is_some_and(|function| is_known_as(function, skip))
            || frame.path.as_deref().is_some_and(|path| Path::new(path).ends_with(skip))
    })
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
