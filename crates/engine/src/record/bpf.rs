//! Classic BPF, as far as seccomp allows it (the kernel's Documentation/networking/filter.rst).

use libc::*;

/// The size of `struct seccomp_data`.
const DATA_LEN: u32 = 64;
const TAX: u32 = 0;
const TXA: u32 = 0x80;

/// A program in which every jump, load and store is in bounds.
pub struct Filter(Vec<Op>);

#[derive(Clone, Copy)]
enum Op {
    Copy {
        to: Place,
        from: Operand,
    },
    /// On the accumulator. `None` is a division by zero.
    Compute(fn(u32, u32) -> Option<u32>, Operand),
    Skip(u32),
    SkipIf {
        test: fn(u32, u32) -> bool,
        operand: Operand,
        yes: u32,
        no: u32,
    },
    Return(Operand),
}

/// An index into the scratch words, after which come the two registers.
type Place = usize;
const A: Place = BPF_MEMWORDS as usize;
const X: Place = A + 1;

#[derive(Clone, Copy)]
enum Operand {
    Constant(u32),
    At(Place),
    /// A word of `struct seccomp_data`.
    Data(usize),
}

impl Filter {
    /// From `struct sock_filter`s, unless they are no valid program.
    pub fn parse(code: &[[u8; 8]]) -> Option<Filter> {
        let ops: Vec<Op> = code.iter().map(|&bytes| decode(bytes)).collect::<Option<_>>()?;
        let stays_inside = |(index, op): (usize, &Op)| {
            let skipped = match *op {
                Op::Return(_) => return true,
                Op::Skip(count) => count,
                Op::SkipIf { yes, no, .. } => yes.max(no),
                Op::Copy { .. } | Op::Compute(..) => 0,
            };
            index + 1 + (skipped as usize) < ops.len()
        };
        let is_valid =
            (1..=BPF_MAXINSNS as usize).contains(&ops.len()) && ops.iter().enumerate().all(stays_inside);
        is_valid.then_some(Filter(ops))
    }

    /// `data` is the words of a `struct seccomp_data`.
    pub fn run(&self, data: &[u32]) -> u32 {
        let (mut places, mut next) = ([0; X + 1], 0);
        loop {
            let value = |operand| match operand {
                Operand::Constant(value) => value,
                Operand::At(place) => places[place],
                Operand::Data(index) => data[index],
            };
            match self.0[next] {
                Op::Copy { to, from } => places[to] = value(from),
                Op::Compute(compute, operand) => match compute(places[A], value(operand)) {
                    Some(result) => places[A] = result,
                    None => return 0,
                },
                Op::Skip(count) => next += count as usize,
                Op::SkipIf { test, operand, yes, no } => {
                    next += if test(places[A], value(operand)) { yes } else { no } as usize
                }
                Op::Return(operand) => return value(operand),
            }
            next += 1;
        }
    }
}

fn decode([low, high, yes, no, constant @ ..]: [u8; 8]) -> Option<Op> {
    let (code, k) = (u32::from(u16::from_le_bytes([low, high])), u32::from_le_bytes(constant));
    let (class, rest) = (code & 7, code & !7);
    let scratch = (k < A as u32).then_some(k as Place);
    let operand = if code & BPF_X != 0 { Operand::At(X) } else { Operand::Constant(k) };
    let load = |from| Op::Copy { to: if class == BPF_LD { A } else { X }, from };
    let compute = |compute| Op::Compute(compute, operand);
    let skip_if = |test| Op::SkipIf { test, operand, yes: yes.into(), no: no.into() };
    Some(match (class, if matches!(class, BPF_ALU | BPF_JMP) { rest & !BPF_X } else { rest }) {
        (BPF_LD, BPF_ABS) if k < DATA_LEN && k.is_multiple_of(4) => load(Operand::Data(k as usize / 4)),
        (BPF_LD | BPF_LDX, BPF_IMM) => load(Operand::Constant(k)),
        (BPF_LD | BPF_LDX, BPF_LEN) => load(Operand::Constant(DATA_LEN)),
        (BPF_LD | BPF_LDX, BPF_MEM) => load(Operand::At(scratch?)),
        (BPF_ST, 0) => Op::Copy { to: scratch?, from: Operand::At(A) },
        (BPF_STX, 0) => Op::Copy { to: scratch?, from: Operand::At(X) },
        (BPF_MISC, TAX) => Op::Copy { to: X, from: Operand::At(A) },
        (BPF_MISC, TXA) => Op::Copy { to: A, from: Operand::At(X) },
        (BPF_ALU, BPF_ADD) => compute(|a, b| Some(a.wrapping_add(b))),
        (BPF_ALU, BPF_SUB) => compute(|a, b| Some(a.wrapping_sub(b))),
        (BPF_ALU, BPF_MUL) => compute(|a, b| Some(a.wrapping_mul(b))),
        (BPF_ALU, BPF_DIV) => compute(u32::checked_div),
        (BPF_ALU, BPF_AND) => compute(|a, b| Some(a & b)),
        (BPF_ALU, BPF_OR) => compute(|a, b| Some(a | b)),
        (BPF_ALU, BPF_XOR) => compute(|a, b| Some(a ^ b)),
        (BPF_ALU, BPF_LSH) => compute(|a, b| Some(a.wrapping_shl(b))),
        (BPF_ALU, BPF_RSH) => compute(|a, b| Some(a.wrapping_shr(b))),
        (BPF_ALU, BPF_NEG) => compute(|a, _| Some(a.wrapping_neg())),
        (BPF_JMP, BPF_JA) => Op::Skip(k),
        (BPF_JMP, BPF_JEQ) => skip_if(|a, b| a == b),
        (BPF_JMP, BPF_JGT) => skip_if(|a, b| a > b),
        (BPF_JMP, BPF_JGE) => skip_if(|a, b| a >= b),
        (BPF_JMP, BPF_JSET) => skip_if(|a, b| a & b != 0),
        (BPF_RET, BPF_K) => Op::Return(Operand::Constant(k)),
        (BPF_RET, BPF_A) => Op::Return(Operand::At(A)),
        _ => return None,
    })
}
