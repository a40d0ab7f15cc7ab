//! An expression over registers and memory, as a program for a stack machine whose values are 64-bit words.

use std::sync::Arc;

use crate::model::{Gpr, GuestAddr, Registers};

/// A deeper stack is more than a person types.
pub const DEEPEST: usize = 64;

/// A condition: it holds unless its value is 0.
pub type Predicate = Bytecode;

/// Computes one word at one instruction. It jumps only forward, and never pops what is not there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bytecode {
    /// Each with the depth of the stack before it.
    ops: Arc<[(Op, usize)]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Constant(u64),
    Register(Gpr),
    /// The low half of the xmm register with this number, from 0 to 15. Only a probe can read it.
    Vector(u8),
    /// A word that a probe has captured before. A probe cannot read it.
    Captured(usize),
    /// Stands for what is optimised out or was not compiled: if it is reached, there is no value.
    Unknown,
    /// Reads this many bytes: 1, 2, 4 or 8.
    Load(u32),
    /// Keeps this many bits, from 1 to 64, and extends the sign or not.
    Extend(u32, bool),
    IsZero,
    Complement,
    Binary(Binary),
    /// On the bits of two doubles.
    Float(FloatOp),
    Convert(Conversion),
    Swap,
    Pick(usize),
    Pop,
    /// To an index further on, always or if the top is not 0.
    Jump(usize, bool),
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide { signed: bool },
    Remainder { signed: bool },
    ShiftLeft,
    ShiftRight { signed: bool },
    And,
    Or,
    Xor,
    Equal,
    Less { signed: bool },
}

/// A comparison gives 0 or 1, and the others a double.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    Equal,
    Less,
    LessOrEqual,
}

/// A `float` lies in the low half of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    SignedToDouble,
    FloatToDouble,
    DoubleToFloat,
}

impl FloatOp {
    fn apply(self, a: f64, b: f64) -> u64 {
        match self {
            FloatOp::Add => (a + b).to_bits(),
            FloatOp::Subtract => (a - b).to_bits(),
            FloatOp::Multiply => (a * b).to_bits(),
            FloatOp::Divide => (a / b).to_bits(),
            FloatOp::Equal => (a == b).into(),
            FloatOp::Less => (a < b).into(),
            FloatOp::LessOrEqual => (a <= b).into(),
        }
    }
}

impl Conversion {
    fn apply(self, word: u64) -> u64 {
        match self {
            Conversion::SignedToDouble => (word.cast_signed() as f64).to_bits(),
            Conversion::FloatToDouble => f64::from(f32::from_bits(word as u32)).to_bits(),
            Conversion::DoubleToFloat => (f64::from_bits(word) as f32).to_bits().into(),
        }
    }
}

impl Op {
    /// How many values it needs, and how many it leaves in their place.
    fn arity(self) -> (usize, usize) {
        match self {
            Op::Constant(_) | Op::Register(_) | Op::Vector(_) | Op::Captured(_) | Op::Unknown => (0, 1),
            Op::Load(_) | Op::Extend(..) | Op::IsZero | Op::Complement | Op::Convert(_) => (1, 1),
            Op::Binary(_) | Op::Float(_) => (2, 1),
            Op::Swap => (2, 2),
            Op::Pick(depth) => (depth.saturating_add(1), depth.saturating_add(2)),
            Op::Pop | Op::Jump(_, true) | Op::End => (1, 0),
            Op::Jump(_, false) => (0, 0),
        }
    }
}

impl Binary {
    /// `None` where C leaves it undefined.
    fn apply(self, a: u64, b: u64) -> Option<u64> {
        let (x, y, count) = (a.cast_signed(), b.cast_signed(), u32::try_from(b).ok());
        match self {
            Binary::Add => Some(a.wrapping_add(b)),
            Binary::Subtract => Some(a.wrapping_sub(b)),
            Binary::Multiply => Some(a.wrapping_mul(b)),
            Binary::Divide { signed: true } => x.checked_div(y).map(i64::cast_unsigned),
            Binary::Divide { signed: false } => a.checked_div(b),
            Binary::Remainder { signed: true } => x.checked_rem(y).map(i64::cast_unsigned),
            Binary::Remainder { signed: false } => a.checked_rem(b),
            Binary::ShiftLeft => a.checked_shl(count?),
            Binary::ShiftRight { signed: true } => x.checked_shr(count?).map(i64::cast_unsigned),
            Binary::ShiftRight { signed: false } => a.checked_shr(count?),
            Binary::And => Some(a & b),
            Binary::Or => Some(a | b),
            Binary::Xor => Some(a ^ b),
            Binary::Equal => Some((a == b).into()),
            Binary::Less { signed } => Some(if signed { x < y } else { a < b }.into()),
        }
    }
}

impl Bytecode {
    /// `None` unless every op is reached, with one depth of stack, and every way leads to an `End`.
    pub fn new(ops: Vec<Op>) -> Option<Bytecode> {
        let mut depths = vec![None; ops.len()];
        *depths.first_mut()? = Some(0);
        for (index, &op) in ops.iter().enumerate() {
            let (needs, leaves) = op.arity();
            let after = usize::checked_sub(depths[index]?, needs)? + leaves;
            let successors = match op {
                Op::End => [None, None],
                Op::Jump(target, is_conditional) => [Some(target), is_conditional.then_some(index + 1)],
                _ => [Some(index + 1), None],
            };
            for next in successors.into_iter().flatten() {
                if next <= index || after > DEEPEST || *depths.get_mut(next)?.get_or_insert(after) != after {
                    return None;
                }
            }
        }
        Some(Bytecode { ops: ops.into_iter().zip(depths.into_iter().flatten()).collect() })
    }

    /// One that holds if any of `tests` does.
    pub fn any_of(tests: &[&Predicate]) -> Option<Predicate> {
        let (mut ops, total) = (Vec::new(), tests.iter().map(|test| test.ops.len() + 1).sum::<usize>());
        for test in tests {
            let (start, end) = (ops.len(), ops.len() + test.ops.len());
            ops.extend(test.ops.iter().map(|&(op, _)| match op {
                Op::Jump(target, is_conditional) => Op::Jump(start + target, is_conditional),
                Op::End => Op::Jump(end, false),
                other => other,
            }));
            ops.push(Op::Jump(total + 2, true));
        }
        ops.extend([Op::Constant(0), Op::End, Op::Constant(1), Op::End]);
        if let [only] = tests { Some((*only).clone()) } else { Predicate::new(ops) }
    }

    pub fn ops(&self) -> &[(Op, usize)] {
        &self.ops
    }

    pub fn reads_memory(&self) -> bool {
        self.ops.iter().any(|(op, _)| matches!(op, Op::Load(_)))
    }

    pub fn reads_registers(&self) -> bool {
        self.ops.iter().any(|(op, _)| matches!(op, Op::Register(_) | Op::Vector(_)))
    }

    /// `None` if it cannot be told, as when it reads through a bad pointer.
    pub fn holds(&self, registers: &Registers, read_word: impl Fn(GuestAddr) -> Option<u64>) -> Option<bool> {
        Some(self.value(registers, read_word, |_| None)? != 0)
    }

    /// The same for its value. `captured` gives the words of [`Op::Captured`].
    pub fn value(
        &self,
        registers: &Registers,
        read_word: impl Fn(GuestAddr) -> Option<u64>,
        captured: impl Fn(usize) -> Option<u64>,
    ) -> Option<u64> {
        let (mut stack, mut next) = (Vec::<u64>::new(), 0);
        loop {
            next += 1;
            let value = match self.ops.get(next - 1)?.0 {
                Op::Constant(value) => value,
                Op::Register(register) => registers[register],
                Op::Captured(index) => captured(index)?,
                Op::Vector(_) | Op::Unknown => return None,
                Op::Load(bytes) => read_word(GuestAddr(stack.pop()?))? & u64::MAX >> (64 - 8 * bytes),
                Op::Extend(bits, true) => {
                    ((stack.pop()? << (64 - bits)).cast_signed() >> (64 - bits)).cast_unsigned()
                }
                Op::Extend(bits, false) => stack.pop()? & u64::MAX >> (64 - bits),
                Op::IsZero => (stack.pop()? == 0).into(),
                Op::Complement => !stack.pop()?,
                Op::Binary(binary) => {
                    let right = stack.pop()?;
                    binary.apply(stack.pop()?, right)?
                }
                Op::Float(op) => {
                    let right = f64::from_bits(stack.pop()?);
                    op.apply(f64::from_bits(stack.pop()?), right)
                }
                Op::Convert(conversion) => conversion.apply(stack.pop()?),
                Op::Swap => stack.remove(stack.len().checked_sub(2)?),
                Op::Pick(depth) => *stack.iter().rev().nth(depth)?,
                Op::Pop => {
                    stack.pop()?;
                    continue;
                }
                Op::Jump(target, is_conditional) => {
                    if !is_conditional || stack.pop()? != 0 {
                        next = target;
                    }
                    continue;
                }
                Op::End => return stack.pop(),
            };
            stack.push(value);
        }
    }
}
