//! Typed places, and the code that reads them.
//!
//! While an expression is put together, a jump counts the ops that it skips, so that pieces can be joined freely.

use raconteur_analysis::query::Phase;
use raconteur_core::symbols::{Integer, Location, Member, Type};
use raconteur_core::timeline::{Binary, Bytecode, Conversion, Op};

use super::Compiler;

/// When some code can be run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Always,
    At(Phase),
    /// Once both phases have been captured. There is no memory to read then.
    Later,
}

#[derive(Clone)]
pub struct Operand<'a> {
    pub type_: Type<'a>,
    /// A value in it may have stray bits above its size, and a `float` is not yet widened.
    pub(super) location: Location,
    pub(super) when: When,
}

/// Code that leaves one word.
#[derive(Clone)]
pub struct Word {
    pub ops: Vec<Op>,
    pub when: When,
}

pub fn assemble(ops: &[Op]) -> Option<Bytecode> {
    let placed = ops.iter().enumerate().map(|(index, &op)| match op {
        Op::Jump(skipped, is_conditional) => Op::Jump(index + 1 + skipped, is_conditional),
        other => other,
    });
    Bytecode::new(placed.chain([Op::End]).collect())
}

/// `test ? then : otherwise`
pub fn choose(test: &[Op], then: &[Op], otherwise: &[Op]) -> Vec<Op> {
    [test, &[Op::Jump(otherwise.len() + 1, true)], otherwise, &[Op::Jump(then.len(), false)], then].concat()
}

/// `left OP right`
pub fn combine(left: &[Op], binary: Binary, right: &[Op]) -> Vec<Op> {
    [left, right, &[Op::Binary(binary)]].concat()
}

/// The word, or the byte, that lies `offset` after `address`.
pub fn load_at(address: &[Op], offset: usize, bytes: u32) -> Vec<Op> {
    [&combine(address, Binary::Add, &[Op::Constant(offset as u64)])[..], &[Op::Load(bytes)]].concat()
}

impl<'a> Operand<'a> {
    /// One that `word` computes, with a `float` as a `double`.
    pub(super) fn computed(type_: Type<'a>, Word { mut ops, when }: Word) -> Operand<'a> {
        ops.extend(
            matches!(type_, Type::Float { bytes: 4 }).then_some(Op::Convert(Conversion::DoubleToFloat)),
        );
        Operand { type_, location: Location::Value(ops), when }
    }

    /// Its value as a whole word. That of an array is its address.
    pub(super) fn word(&self) -> Option<Word> {
        let (bytes, finish) = match self.type_ {
            Type::Array { .. } => return self.address(),
            Type::Integer(Integer { bytes: 8, .. }) | Type::Float { bytes: 8 } => (8, None),
            Type::Pointer(_) | Type::Reference(_) => (8, None),
            Type::Integer(Integer { bytes, signed, .. }) => {
                (bytes, Some(Op::Extend(8 * bytes as u32, signed)))
            }
            Type::Float { bytes } => (bytes, Some(Op::Convert(Conversion::FloatToDouble))),
            Type::Record(_) | Type::Other => return None,
        };
        let mut ops = self.bytes(0, bytes)?;
        ops.extend(finish);
        Some(Word { ops, when: self.when })
    }

    /// Code for 1, 2, 4 or 8 of its bytes.
    pub(super) fn bytes(&self, offset: u64, count: u64) -> Option<Vec<Op>> {
        match self.location.part(offset, count)? {
            Location::Memory(address) => Some([&address[..], &[Op::Load(count as u32)]].concat()),
            Location::Value(ops) => Some(ops),
            Location::Pieces(_) => None,
        }
    }

    pub(super) fn address(&self) -> Option<Word> {
        let Location::Memory(ops) = &self.location else { return None };
        Some(Word { ops: ops.clone(), when: self.when })
    }

    /// A member of the record that it is.
    pub(super) fn field(&self, name: &str) -> Option<Operand<'a>> {
        let Type::Record(record) = &self.type_ else { return None };
        let Member { type_, offset, bits } = record.member(name)?;
        let location = match (bits, &type_) {
            (None, _) => self.location.part(offset, type_.size().unwrap_or(0))?,
            (Some((first, width @ 1..=56)), Type::Integer(integer)) => {
                let word = self.bytes(offset, (first + width).div_ceil(8).next_power_of_two())?;
                let mut ops = combine(&word, Binary::ShiftRight { signed: false }, &[Op::Constant(first)]);
                ops.push(Op::Extend(width as u32, integer.signed));
                Location::Value(ops)
            }
            _ => return None,
        };
        Some(Operand { type_, location, when: self.when })
    }

    /// Its value as a `double`. An integer is first rounded to a `float`, if that is wanted.
    pub(super) fn as_double(&self, bytes: u64) -> Option<Word> {
        let mut word = self.word()?;
        match self.type_ {
            Type::Float { .. } => return Some(word),
            Type::Integer(integer) if integer.signed || integer.bytes < 8 => {
                word.ops.push(Op::Convert(Conversion::SignedToDouble));
            }
            _ => return None,
        }
        Operand::computed(Type::Float { bytes }, word).word()
    }

    pub(super) fn cast(self, type_: Type<'a>) -> Option<Operand<'a>> {
        let word = match (&self.type_, &type_) {
            (_, Type::Float { bytes }) => self.as_double(*bytes)?,
            (Type::Float { .. }, _) => return None,
            _ => self.word()?,
        };
        Some(Operand::computed(type_, word))
    }
}

impl<'a> Compiler<'a> {
    /// The object of this type at an address.
    pub(super) fn object(&self, type_: Type<'a>, address: Word) -> Option<Operand<'a>> {
        let when = match address.when {
            When::Always => When::At(self.phase),
            When::Later => return None,
            when => when,
        };
        Some(Operand { type_, location: Location::Memory(address.ops), when })
    }

    /// What a pointer, a reference or an array leads to.
    pub(super) fn target(&self, pointer: &Operand<'a>) -> Option<Operand<'a>> {
        let (Type::Pointer(target) | Type::Reference(target) | Type::Array { element: target, .. }) =
            &pointer.type_
        else {
            return self.owned_by(pointer);
        };
        self.object((**target).clone(), pointer.word()?)
    }

    /// Makes two words fit to be computed together.
    pub(super) fn join(&mut self, left: Word, right: Word) -> Option<(Vec<Op>, Vec<Op>, When)> {
        match (left.when, right.when) {
            (When::Always, when) | (when, When::Always) => Some((left.ops, right.ops, when)),
            (one, other) if one == other => Some((left.ops, right.ops, one)),
            _ => Some((self.captured(left)?, self.captured(right)?, When::Later)),
        }
    }

    /// Code that gives the word once the row is there.
    pub(super) fn captured(&mut self, word: Word) -> Option<Vec<Op>> {
        let When::At(phase) = word.when else { return Some(word.ops) };
        Some(vec![Op::Captured(self.plan.capture(phase, vec![assemble(&word.ops)?])?)])
    }
}
