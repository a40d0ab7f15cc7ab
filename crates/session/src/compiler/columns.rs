//! Which words to capture of a value, so that it can be printed.

use raconteur_analysis::query::{Column, Format, TEXT_WORDS};
use raconteur_core::symbols::{Integer, IntegerKind, Language, Type};
use raconteur_core::timeline::{Binary, Op};

use super::library::is_character;
use super::operand::{When, assemble, choose, combine, load_at};
use super::{Compiler, Operand};

impl<'a> Compiler<'a> {
    /// Has the plan capture an expression, and says how to print it.
    pub fn column(&mut self, text: &str) -> Column {
        let operand = self.parse(text).and_then(|node| self.operand(&node));
        operand.map_or(Column::Deferred, |operand| self.column_of(&operand))
    }

    pub fn column_of(&mut self, operand: &Operand<'a>) -> Column {
        self.compiled_column(operand).unwrap_or(Column::Deferred)
    }

    fn compiled_column(&mut self, operand: &Operand<'a>) -> Option<Column> {
        let phase = match operand.when {
            When::Always => self.phase,
            When::At(phase) => phase,
            When::Later => return None,
        };
        let (format, words) = match operand.type_ {
            Type::Reference(_) => self.printed(&self.target(operand)?)?,
            _ => self.printed(operand)?,
        };
        let values = words.iter().map(|ops| assemble(ops)).collect::<Option<_>>()?;
        Some(Column::Compiled(format, self.plan.capture(phase, values)?))
    }

    fn printed(&self, operand: &Operand<'a>) -> Option<(Format, Vec<Vec<Op>>)> {
        let has_c_strings = self.language != Language::Rust;
        // No word is read that cannot be text: a fault costs a stop of the replay.
        let text_words = |start: &[Op], has_word: &dyn Fn(usize) -> Vec<Op>| {
            let word = |index| choose(&has_word(index), &load_at(start, 8 * index, 8), &[Op::Constant(0)]);
            (0..TEXT_WORDS).map(word).collect::<Vec<_>>()
        };
        let format = match &operand.type_ {
            character if has_c_strings && is_character(character) => Format::Character,
            Type::Integer(Integer { kind: IntegerKind::Number, signed: true, .. }) => Format::Signed,
            Type::Integer(Integer { kind: IntegerKind::Number, .. }) => Format::Unsigned,
            Type::Integer(Integer { kind: IntegerKind::Bool, .. }) => Format::Bool,
            Type::Integer(_) => Format::Named,
            Type::Float { bytes: 4 } => Format::Float,
            Type::Float { .. } => Format::Double,
            Type::Pointer(target) if has_c_strings && is_character(target) => {
                let start = operand.word()?.ops;
                return Some((
                    Format::CString,
                    [vec![start.clone()], text_words(&start, &|_| start.clone())].concat(),
                ));
            }
            Type::Pointer(target) => match **target {
                Type::Integer(Integer { kind: IntegerKind::WideCharacter, .. }) => return None,
                Type::Array { .. } if !has_c_strings => return None,
                _ => Format::Pointer,
            },
            Type::Array { element, count } if has_c_strings && is_character(element) => {
                let count =
                    count.map(|count| count as usize).filter(|count| (1..=8 * TEXT_WORDS).contains(count))?;
                let start = operand.address()?.ops;
                return Some((
                    Format::CharArray(count),
                    (0..count).step_by(8).map(|at| load_at(&start, at, 8)).collect(),
                ));
            }
            _ => {
                let text = operand.sequence().filter(|sequence| sequence.is_text)?;
                let reaches = |index| {
                    combine(&[Op::Constant(8 * index as u64)], Binary::Less { signed: false }, &text.length)
                };
                return Some((
                    Format::String,
                    [vec![text.length.clone()], text_words(&text.start.ops, &reaches)].concat(),
                ));
            }
        };
        Some((format, vec![operand.word()?.ops]))
    }
}
