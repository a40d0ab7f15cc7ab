//! Sorts and filters a table's rows.

use std::cmp::Ordering;

use raconteur_analysis::query::Row;
use raconteur_core::symbols::Symbols;
use rustc_hash::FxHashMap;

use super::State;
use super::cells::CellKey;

/// gdb is asked for this many cells, so that they can be sorted or filtered by. That takes a few seconds.
const MOST_ASKED: usize = 500;

/// Which rows to show, and in which order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RowOrder {
    /// The column to sort by, if not by time.
    pub sort: Option<usize>,
    pub descending: bool,
    /// Words, all of which a row must match: text in a cell or in the site, `COLUMN>5`, `COLUMN<5` or `COLUMN=5`.
    /// With no column's name, any cell's number may match.
    pub filter: String,
}

/// The indices of the rows that an order shows.
pub struct Ordered {
    pub order: RowOrder,
    /// How many rows the table had.
    pub of: usize,
    pub indices: Vec<usize>,
    /// Some cells were not known, or some rows not in memory.
    pub is_partial: bool,
}

enum Test<'a> {
    Text(&'a str),
    Number { column: Option<usize>, is: Ordering, than: f64 },
}

impl RowOrder {
    /// Whether it shows every row, in order of time one way or the other.
    pub(super) fn is_by_time(&self) -> bool {
        self.sort.is_none() && self.filter.trim().is_empty()
    }
}

fn test<'a>(word: &'a str, columns: &[String]) -> Test<'a> {
    let comparison = || {
        let at = word.rfind(['<', '=', '>'])?;
        let is = [('<', Ordering::Less), ('=', Ordering::Equal), ('>', Ordering::Greater)];
        let (_, is) = is.into_iter().find(|&(sign, _)| word[at..].starts_with(sign))?;
        let column = if at == 0 { None } else { Some(columns.iter().position(|name| *name == word[..at])?) };
        Some(Test::Number { column, is, than: word[at + 1..].parse().ok()? })
    };
    comparison().unwrap_or(Test::Text(word))
}

/// One pass over the rows.
struct Pass<'a> {
    state: &'a State,
    symbols: &'a Symbols,
    /// Cells whose text only gdb knows.
    missing: FxHashMap<CellKey, (Row, usize)>,
}

impl Pass<'_> {
    fn text(&mut self, row: &Row, column: usize) -> String {
        self.state.text(row, column, self.symbols).unwrap_or_else(|key| {
            if self.missing.len() < MOST_ASKED {
                self.missing.insert(key, (*row, column));
            }
            String::new()
        })
    }

    fn number(&mut self, row: &Row, column: usize) -> Option<f64> {
        // gdb may yet print one.
        self.state.number(row, column).or_else(|| self.text(row, column).parse().ok())
    }

    fn passes(&mut self, row: &Row, test: &Test<'_>, mut columns: std::ops::Range<usize>) -> bool {
        match *test {
            Test::Text(word) => {
                self.state.table.place(row).site.as_str().contains(word)
                    || columns.any(|column| self.text(row, column).contains(word))
            }
            Test::Number { column: named, is, than } => (named.map_or(columns, |named| named..named + 1))
                .any(|column| {
                    self.number(row, column).and_then(|number| number.partial_cmp(&than)) == Some(is)
                }),
        }
    }
}

impl State {
    /// Orders the rows by what is known, and gives the cells that gdb should be asked for, oldest first.
    pub(super) fn order(
        &mut self,
        order: &RowOrder,
        columns: &[String],
        symbols: &Symbols,
    ) -> Vec<(Row, usize)> {
        let tests: Vec<_> = order.filter.split_whitespace().map(|word| test(word, columns)).collect();
        let (mut pass, mut keyed) =
            (Pass { state: self, symbols, missing: FxHashMap::default() }, Vec::new());
        for (index, row) in self.table.kept() {
            if tests.iter().all(|test| pass.passes(&row, test, 0..columns.len())) {
                let key =
                    order.sort.map(|column| pass.number(&row, column).ok_or_else(|| pass.text(&row, column)));
                keyed.push((key, index));
            }
        }
        // Numbers come before text.
        keyed.sort_by(|(one, _), (other, _)| one.partial_cmp(other).unwrap_or(Ordering::Equal));
        if order.descending {
            keyed.reverse();
        }
        let mut missing: Vec<_> = pass.missing.into_values().collect();
        missing.sort_by_key(|(row, _)| row.tick);
        let (indices, is_partial) = (
            keyed.into_iter().map(|(_, index)| index).collect(),
            !missing.is_empty() || !self.table.keeps_all(),
        );
        self.ordered = Some(Ordered { order: order.clone(), of: self.table.count(), indices, is_partial });
        missing
    }
}
