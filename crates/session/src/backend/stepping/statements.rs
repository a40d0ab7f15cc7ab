//! What stepping needs to know of an instruction, worked out once for each address.

use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// A line of one function at one depth of inlining.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    /// 0 in the function that was really called.
    pub level: usize,
    id: u64,
}

struct Level {
    function: u64,
    line: u64,
    is_user_line: bool,
}

/// One instruction of the user's.
pub struct InlineStack {
    /// The functions that it belongs to, outermost first.
    levels: Vec<Level>,
    /// It begins a statement, and its function's arguments are in place.
    pub begins_statement: bool,
}

impl InlineStack {
    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    /// The innermost line of the user's among the first `depth` levels.
    pub fn line_within(&self, depth: usize) -> Option<Line> {
        let level = self.levels.iter().take(depth).rposition(|level| level.is_user_line)?;
        Some(Line { level, id: self.levels[level].line })
    }

    /// Whether `line` makes one of the inlined calls that this instruction is inside.
    pub fn is_called_by(&self, line: Line) -> bool {
        line.level + 1 < self.levels.len() && self.levels[line.level].line == line.id
    }

    /// How many levels, at most `depth`, are the same inlined calls here as at `other`.
    pub fn shared_depth(&self, other: &InlineStack, depth: usize) -> usize {
        let pairs = self.levels.windows(2).zip(other.levels.windows(2));
        let same = pairs.take_while(|(a, b)| a[0].line == b[0].line && a[1].function == b[1].function);
        (1 + same.count()).min(depth)
    }
}

/// How a function's line table is to be read.
#[derive(Clone, Copy, Default)]
struct Body {
    /// Where its prologue ends.
    start: GuestAddr,
    /// Optimising, gcc gives each statement a row, even one that has only inlined code. The rows of
    /// that code can then be ignored, and with them the jumping about that scheduling causes.
    marks_statements: bool,
}

pub struct Statements {
    symbols: Symbols,
    user_code: Vec<AddrRange>,
    known: FxHashMap<GuestAddr, Option<Rc<InlineStack>>>,
    bodies: FxHashMap<GuestAddr, Body>,
}

impl Statements {
    pub fn new(symbols: Symbols) -> Statements {
        let user_code = symbols.user_modules().map(|module| module.range).collect();
        Statements { symbols, user_code, known: FxHashMap::default(), bodies: FxHashMap::default() }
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

    fn read(&mut self, pc: GuestAddr, tick: Tick) -> InlineStack {
        let frames = self.symbols.frames(pc, tick);
        let levels = frames.iter().rev().map(|frame| Level {
            function: hash(&frame.function),
            line: hash((&frame.function, &frame.path, frame.line)),
            is_user_line: frame.is_user && frame.line.is_some_and(|line| line != 0),
        });
        let body = self.body_at(pc, tick);
        let mut rows = self.symbols.lines_in(AddrRange::new(pc, 1), tick);
        rows.retain(|row| row.range.start == pc && row.is_statement && row.line != 0);
        let is_marked = rows.iter().any(|row| row.is_user || !body.marks_statements);
        InlineStack { levels: levels.collect(), begins_statement: is_marked && pc >= body.start }
    }

    /// As in gdb, where the compiler does not say, the prologue is the function's first row.
    fn body_at(&mut self, pc: GuestAddr, tick: Tick) -> Body {
        let Some(function) = self.symbols.symbol_at(pc, tick).map(|symbol| symbol.range) else {
            return Body::default();
        };
        *self.bodies.entry(function.start).or_insert_with(|| {
            let mut rows = self.symbols.lines_in(function, tick);
            rows.retain(|row| row.range.start >= function.start);
            let said = rows.iter().find(|row| row.ends_prologue);
            Body {
                start: said.or(rows.get(1)).map_or(function.start, |row| row.range.start),
                marks_statements: said.is_none()
                    && rows.iter().any(|row| row.is_user && row.is_statement && row.range.is_empty()),
            }
        })
    }
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
