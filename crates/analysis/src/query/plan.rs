//! What to capture for a row at one place in the code, and what to make of it.

use raconteur_core::model::{GuestAddr, Registers};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Bytecode, Capture, Predicate};

use super::{Cell, Format, Row};

/// A row may be about two moments: before and after a write, or a call's entry and its return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Before,
    After,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub columns: Vec<Column>,
    pub condition: Option<Condition>,
    /// For each phase, what it captures, with the word of the row that each fills.
    captured: [Vec<(usize, Bytecode)>; 2],
    own_words: usize,
    words: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// It means nothing here, as the result of a `void` function.
    Absent,
    /// Only gdb can fill it.
    Deferred,
    /// It is printed from the row's words, from this one on.
    Compiled(Format, usize),
    /// How much the number in one word is greater than that in another.
    Change { format: Format, from: usize, to: usize },
    /// The function of the row's place.
    Function,
}

#[derive(Clone, Debug)]
pub struct Condition {
    /// It reads only the row's words.
    pub code: Predicate,
    /// The same as a probe's test, if it is all about the first phase.
    pub test: Option<Predicate>,
    /// Every part of it was compiled, so where it has no value, gdb would find none either.
    pub is_complete: bool,
}

impl Plan {
    /// One whose rows begin with so many words that the source fills by itself.
    pub fn with_own_words(words: usize) -> Plan {
        Plan { own_words: words, words, ..Plan::default() }
    }

    pub(super) fn own_words(&self) -> usize {
        self.own_words
    }

    /// Has these values captured into adjacent words, and gives the first, if a row has room for them.
    pub fn capture(&mut self, phase: Phase, values: Vec<Bytecode>) -> Option<usize> {
        let first = self.words;
        self.words = Some(first + values.len()).filter(|&words| words <= Capture::MOST_VALUES)?;
        self.captured[phase as usize].extend((first..).zip(values));
        Some(first)
    }

    pub(super) fn probe(&self, phase: Phase, pc: GuestAddr) -> Capture {
        let values = self.captured[phase as usize].iter().map(|(_, code)| code.clone()).collect();
        Capture { values, ..Capture::at(pc) }
    }

    pub(super) fn captures(&self, phase: Phase) -> bool {
        !self.captured[phase as usize].is_empty()
    }

    /// Puts what the probe of a phase has captured into `row`.
    #[inline]
    pub(super) fn fill(&self, row: &mut Row, phase: Phase, known: u32, words: &[u64]) {
        for (bit, (&(index, _), &word)) in self.captured[phase as usize].iter().zip(words).enumerate() {
            if known >> bit & 1 != 0 {
                row.set(index, word);
            }
        }
        row.seen[phase as usize] = true;
    }

    /// Whether the condition holds, if the row's words tell.
    #[inline]
    pub(super) fn holds(&self, word: impl Fn(usize) -> Option<u64>) -> Option<bool> {
        let Some(condition) = &self.condition else { return Some(true) };
        Some(condition.code.value(&Registers::default(), |_| None, word)? != 0)
    }

    /// Whether the probes have seen all that the condition depends on.
    pub(super) fn has_seen_all(&self, row: &Row) -> bool {
        self.condition.as_ref().is_none_or(|condition| condition.is_complete)
            && self.captured.iter().zip(row.seen).all(|(values, is_seen)| is_seen || values.is_empty())
    }
}

impl Column {
    pub fn cell(self, row: &Row, function: Option<&str>, symbols: &Symbols) -> Cell {
        let print = |format: Format, first: usize| {
            let has_symbol = |address| symbols.extent_at(address, row.tick).is_some();
            format.print(&|index| row.word(first + index), &has_symbol)
        };
        match self {
            Column::Absent => Cell::Text(String::new()),
            Column::Deferred => Cell::Unknown,
            Column::Function => Cell::Text(function.unwrap_or_default().to_owned()),
            Column::Change { format, from, to } => Cell::Text(
                row.word(from)
                    .zip(row.word(to))
                    .and_then(|(from, to)| format.change(from, to))
                    .unwrap_or_default(),
            ),
            Column::Compiled(format, first) => print(format, first),
        }
    }

    pub fn number(self, row: &Row) -> Option<f64> {
        let number = |format: Format, first: usize| format.number(&|index| row.word(first + index));
        match self {
            Column::Compiled(format, first) => number(format, first),
            Column::Change { format, from, to } => Some(number(format, to)? - number(format, from)?),
            _ => None,
        }
    }
}
