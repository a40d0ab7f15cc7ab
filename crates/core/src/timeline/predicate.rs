//! A test on registers and memory, as a program for a stack machine.

use std::sync::Arc;

use crate::model::{Gpr, GuestAddr, Registers};

/// A deeper stack is more than a person types.
const DEEPEST: usize = 64;

/// A condition at one instruction. It jumps only forward, and never pops what is not there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Predicate {
    /// Each with the depth of the stack before it.
    ops: Arc<[(Op, usize)]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Constant(u64),
    Register(Gpr),
    /// Reads this many bytes: 1, 2, 4 or 8.
    Load(u32),
    /// Keeps this many bits, from 1 to 64, and extends the sign or not.
    Extend(u32, bool),
    IsZero,
    Complement,
    Binary(Binary),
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

impl Op {
    /// How many values it needs, and how many it leaves in their place.
    fn arity(self) -> (usize, usize) {
        match self {
            Op::Constant(_) | Op::Register(_) => (0, 1),
            Op::Load(_) | Op::Extend(..) | Op::IsZero | Op::Complement => (1, 1),
            Op::Binary(_) => (2, 1),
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

impl Predicate {
    /// `None` unless every op is reached, with one depth of stack, and every way leads to an `End`.
    pub fn new(ops: Vec<Op>) -> Option<Predicate> {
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
        Some(Predicate { ops: ops.into_iter().zip(depths.into_iter().flatten()).collect() })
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
        self.ops.iter().any(|(op, _)| matches!(op, Op::Register(_)))
    }

    /// `None` if it cannot be told, as when it reads through a bad pointer.
    pub fn holds(&self, registers: &Registers, read_word: impl Fn(GuestAddr) -> Option<u64>) -> Option<bool> {
        let (mut stack, mut next) = (Vec::<u64>::new(), 0);
        loop {
            next += 1;
            let value = match self.ops.get(next - 1)?.0 {
                Op::Constant(value) => value,
                Op::Register(register) => registers[register],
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
                Op::End => return Some(stack.pop()? != 0),
            };
            stack.push(value);
        }
    }
}
