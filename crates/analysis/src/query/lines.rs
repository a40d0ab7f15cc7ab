//! Where to probe so as to see each run of a source line once.
//!
//! The line table has many rows for one line, for three reasons. The line may be in several functions, as a
//! template's or an inlined function's is: those are kept apart. It may have several parts, as `for (a; b; c)`
//! has: each is a *statement* here. And the optimiser may have copied a statement, to peel or unroll a loop.
//!
//! Only gcc tells the last two apart. When it optimises, it marks the start of each statement with its column,
//! so rows with one column are copies. But a macro gives all its statements one column. They follow each other
//! in the table, as copies never do, and then only the first is probed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::{LineSpan, Symbols};

/// One line's code in one copy of a function.
pub struct LineCode {
    pub path: Arc<Path>,
    pub line: u32,
    /// When it is loaded.
    pub during: Range<Tick>,
    /// The one that begins the line is first. Each has the start of each of its copies.
    pub statements: Vec<Vec<Spot>>,
    /// The first statement's column comes up again, and nothing says whether as a copy or as its own rest.
    pub may_lack_copies: bool,
}

/// An instruction, and which of the frames there the line is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    pub pc: GuestAddr,
    pub frame: usize,
}

/// The code of the lines that are `wanted`, in the user's modules.
pub fn lines_of(symbols: &Symbols, wanted: impl Fn(&LineSpan) -> bool) -> Vec<LineCode> {
    let mut lines = Vec::new();
    for module in symbols.user_modules() {
        let (tick, mut rest) = (module.alive.start, &symbols.lines_in(module.range, module.alive.start)[..]);
        // By function, so that the part that the optimiser moved away as seldom run joins the rest.
        let mut found = BTreeMap::new();
        while let Some(next) = rest.iter().position(|row| row.is_statement && row.line != 0 && wanted(row)) {
            let start = rest[next].range.start;
            let extent = symbols
                .extent_at(start, tick)
                .filter(|it| it.contains(start))
                .unwrap_or(AddrRange::new(start, 1));
            let rows = &rest[rest.partition_point(|row| row.range.start < extent.start)..];
            let function;
            (function, rest) = rows.split_at(rows.partition_point(|row| row.range.start < extent.end));
            add_function(symbols, (function, extent.start), tick, &wanted, &mut found);
        }
        for ((path, line, _), statements) in found {
            let statements: Vec<Statement> = BTreeMap::into_values(statements).collect();
            let may_lack_copies = statements.split_first().is_some_and(|(first, others)| {
                let is_again =
                    |other: &Statement| other.column == first.column && other.copies != first.copies;
                others.iter().any(is_again) && !symbols.is_unoptimised(first.copies[0].pc, tick)
            });
            let statements = statements.into_iter().map(Statement::spots).collect();
            lines.push(LineCode { path, line, during: module.alive.clone(), statements, may_lack_copies });
        }
    }
    lines
}

/// The first instruction at which the function at `entry` has its arguments in place. As in gdb, where the
/// compiler does not say, the prologue is the function's first row.
pub fn body_of(symbols: &Symbols, entry: GuestAddr, tick: Tick) -> GuestAddr {
    let mut rows =
        symbols.extent_at(entry, tick).map(|extent| symbols.lines_in(extent, tick)).unwrap_or_default();
    rows.retain(|row| row.range.start >= entry);
    body_in(&rows).unwrap_or(entry)
}

fn body_in(rows: &[LineSpan]) -> Option<GuestAddr> {
    // A function that several units define has each row once for each.
    let second = rows.iter().find(|&row| *row != rows[0]);
    rows.iter().find(|row| row.ends_prologue).or(second).map(|row| row.range.start)
}

#[derive(Default)]
struct Statement {
    copies: Vec<Spot>,
    column: u16,
    is_macro: bool,
}

impl Statement {
    fn spots(mut self) -> Vec<Spot> {
        self.copies.truncate(if self.is_macro { 1 } else { usize::MAX });
        self.copies.dedup();
        self.copies
    }
}

/// By a line and a copy of its function, and then by column or by address.
type Statements = BTreeMap<(Arc<Path>, u32, (usize, usize)), BTreeMap<u64, Statement>>;

fn add_function(
    symbols: &Symbols,
    (rows, entry): (&[LineSpan], GuestAddr),
    tick: Tick,
    wanted: impl Fn(&LineSpan) -> bool,
    found: &mut Statements,
) {
    let marks_statements = !rows.iter().any(|row| row.ends_prologue)
        && rows.iter().any(|row| row.is_statement && row.range.is_empty());
    let body = body_in(rows).unwrap_or(entry);
    let statements: Vec<_> = rows.iter().filter(|row| row.is_statement && row.line != 0).collect();
    for (index, row) in statements.iter().enumerate().filter(|(_, row)| wanted(row)) {
        let pc = if row.range.start == entry && !marks_statements { body } else { row.range.start };
        // A statement with no instructions of its own lies at those of another, which may be inlined.
        let (frames, declarations) = (symbols.frames(pc, tick), symbols.declarations(pc, tick));
        let may_hold_it = |&(frame, &(_, first_line)): &(usize, &(_, u32))| {
            first_line <= row.line
                && frames.get(frame).and_then(|it| it.path.as_deref()).map(Path::new) == Some(&row.path)
        };
        let owner =
            declarations.iter().enumerate().rev().filter(may_hold_it).max_by_key(|(_, (_, line))| *line);
        let (frame, (function, first_line)) =
            owner.map_or((0, ((0, entry.0 as usize), 0)), |(frame, it)| (frame, *it));
        let key = if marks_statements { row.column.into() } else { pc.0 };
        let statement =
            found.entry((row.path.clone(), row.line, function)).or_default().entry(key).or_default();
        let previous =
            statements[..index].iter().rfind(|other| other.path == row.path && other.line >= first_line);
        statement.is_macro |=
            previous.is_some_and(|other| (other.line, other.column) == (row.line, row.column));
        statement.column = row.column;
        statement.copies.push(Spot { pc, frame });
    }
}
