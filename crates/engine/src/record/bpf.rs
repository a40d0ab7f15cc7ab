//! The program's own seccomp filters, and an interpreter of the classic BPF in which they are written (the
//! kernel's Documentation/networking/filter.rst).

use std::rc::Rc;

use libc::*;
use raconteur_core::model::GuestAddr;

use crate::tracee::seccomp::AUDIT_ARCH_X86_64;

/// The size of `struct seccomp_data`.
const DATA_LEN: u32 = 64;
const TAX: u32 = 0;
const TXA: u32 = 0x80;

/// A program in which every jump, load and store is in bounds.
pub struct Filter(Vec<BpfOp>);

#[derive(Clone, Copy)]
enum BpfOp {
    Copy {
        to: Cell,
        from: BpfOperand,
    },
    /// On the accumulator. `None` is a division by zero.
    Compute(fn(u32, u32) -> Option<u32>, BpfOperand),
    Skip(u32),
    SkipIf {
        test: fn(u32, u32) -> bool,
        operand: BpfOperand,
        yes: u32,
        no: u32,
    },
    Return(BpfOperand),
}

/// An index into the scratch words, after which come the two registers.
type Cell = usize;
const A: Cell = BPF_MEMWORDS as usize;
const X: Cell = A + 1;

#[derive(Clone, Copy)]
enum BpfOperand {
    Constant(u32),
    At(Cell),
    /// A word of `struct seccomp_data`.
    Data(usize),
}

/// What a thread has confined itself to. Its children inherit that, and an exec keeps it.
#[derive(Clone, Default)]
pub struct Confinement {
    pub is_strict: bool,
    /// Oldest first.
    pub filters: Vec<Rc<Filter>>,
}

impl Confinement {
    pub fn is_none(&self) -> bool {
        !self.is_strict && self.filters.is_empty()
    }

    /// The gravest action wins, and of equals the newest.
    pub fn verdict(&self, number: i64, arguments: [u64; 6], after: GuestAddr) -> u32 {
        if self.is_strict && ![SYS_read, SYS_write, SYS_exit, SYS_rt_sigreturn].contains(&number) {
            return SECCOMP_RET_KILL_THREAD;
        }
        let halves =
            [after.0].into_iter().chain(arguments).flat_map(|word| [word as u32, (word >> 32) as u32]);
        let data: Vec<u32> = [number as u32, AUDIT_ARCH_X86_64].into_iter().chain(halves).collect();
        let verdicts = self.filters.iter().rev().map(|filter| filter.run(&data));
        verdicts.min_by_key(|verdict| (verdict & SECCOMP_RET_ACTION_FULL) as i32).unwrap_or(SECCOMP_RET_ALLOW)
    }
}

impl Filter {
    /// From `struct sock_filter`s, unless they are no valid program.
    pub fn parse(code: &[[u8; 8]]) -> Option<Filter> {
        let ops: Vec<BpfOp> = code.iter().map(|&bytes| decode(bytes)).collect::<Option<_>>()?;
        let stays_inside = |(index, op): (usize, &BpfOp)| {
            let skipped = match *op {
                BpfOp::Return(_) => return true,
                BpfOp::Skip(count) => count,
                BpfOp::SkipIf { yes, no, .. } => yes.max(no),
                BpfOp::Copy { .. } | BpfOp::Compute(..) => 0,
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
                BpfOperand::Constant(value) => value,
                BpfOperand::At(place) => places[place],
                BpfOperand::Data(index) => data[index],
            };
            match self.0[next] {
                BpfOp::Copy { to, from } => places[to] = value(from),
                BpfOp::Compute(compute, operand) => match compute(places[A], value(operand)) {
                    Some(result) => places[A] = result,
                    None => return 0,
                },
                BpfOp::Skip(count) => next += count as usize,
                BpfOp::SkipIf { test, operand, yes, no } => {
                    next += if test(places[A], value(operand)) { yes } else { no } as usize
                }
                BpfOp::Return(operand) => return value(operand),
            }
            next += 1;
        }
    }
}

fn decode([low, high, yes, no, constant @ ..]: [u8; 8]) -> Option<BpfOp> {
    let (code, k) = (u32::from(u16::from_le_bytes([low, high])), u32::from_le_bytes(constant));
    let (class, rest) = (code & 7, code & !7);
    let scratch = (k < A as u32).then_some(k as Cell);
    let operand = if code & BPF_X != 0 { BpfOperand::At(X) } else { BpfOperand::Constant(k) };
    let load = |from| BpfOp::Copy { to: if class == BPF_LD { A } else { X }, from };
    let compute = |compute| BpfOp::Compute(compute, operand);
    let skip_if = |test| BpfOp::SkipIf { test, operand, yes: yes.into(), no: no.into() };
    Some(match (class, if matches!(class, BPF_ALU | BPF_JMP) { rest & !BPF_X } else { rest }) {
        (BPF_LD, BPF_ABS) if k < DATA_LEN && k.is_multiple_of(4) => load(BpfOperand::Data(k as usize / 4)),
        (BPF_LD | BPF_LDX, BPF_IMM) => load(BpfOperand::Constant(k)),
        (BPF_LD | BPF_LDX, BPF_LEN) => load(BpfOperand::Constant(DATA_LEN)),
        (BPF_LD | BPF_LDX, BPF_MEM) => load(BpfOperand::At(scratch?)),
        (BPF_ST, 0) => BpfOp::Copy { to: scratch?, from: BpfOperand::At(A) },
        (BPF_STX, 0) => BpfOp::Copy { to: scratch?, from: BpfOperand::At(X) },
        (BPF_MISC, TAX) => BpfOp::Copy { to: X, from: BpfOperand::At(A) },
        (BPF_MISC, TXA) => BpfOp::Copy { to: A, from: BpfOperand::At(X) },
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
        (BPF_JMP, BPF_JA) => BpfOp::Skip(k),
        (BPF_JMP, BPF_JEQ) => skip_if(|a, b| a == b),
        (BPF_JMP, BPF_JGT) => skip_if(|a, b| a > b),
        (BPF_JMP, BPF_JGE) => skip_if(|a, b| a >= b),
        (BPF_JMP, BPF_JSET) => skip_if(|a, b| a & b != 0),
        (BPF_RET, BPF_K) => BpfOp::Return(BpfOperand::Constant(k)),
        (BPF_RET, BPF_A) => BpfOp::Return(BpfOperand::At(A)),
        _ => return None,
    })
}
