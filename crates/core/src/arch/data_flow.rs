//! Sorts instructions by how their result relates to their inputs.
//!
//! The slicer follows a value backward and the memory check follows pointers forward. Both ask the same of
//! each instruction: does it copy a word, offset one, or make something new? So a thousand mnemonics come
//! down to the few cases of [`DataFlow`]. `mov rax, [rdi]` copies memory to rax, `lea rax, [rdi+rsi*8]` is
//! a sum, and whatever is not listed here just computes. Vector moves are followed lane by lane, since
//! compilers copy structs, and the pointers in them, through vector registers.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::operands::{LANES, Operand, Word, gpr_of};
use crate::model::{Gpr, GuestAddr};

/// The source and the destination of a block copy or fill, which it advances.
pub const BLOCK_POINTERS: [Word; 2] = [Word::Gpr(Gpr::Rsi), Word::Gpr(Gpr::Rdi)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DataFlow {
    /// Pairs of destination and source, all copied at once; a source of `None` is a constant.
    /// `width` is the number of bytes taken from each source.
    Copy {
        pairs: Vec<(Word, Option<Word>)>,
        width: u8,
    },
    /// The destination is `first`, plus or minus `second`, plus a constant. A scaled index is `second`.
    Sum {
        to: Word,
        first: Word,
        second: Option<Word>,
        subtracts: bool,
        scaled: bool,
        /// The result has 32 bits, too few for a pointer.
        is_narrow: bool,
    },
    /// An address that is known from the instruction alone.
    Address(Word, GuestAddr),
    /// The source times a constant.
    Scale {
        to: Word,
        from: Word,
    },
    /// Rounds an address to an alignment.
    Round(Word),
    /// A conditional move.
    Select {
        to: Word,
        from: Word,
    },
    Compare(Word, Word),
    /// `movs`: what is loaded is stored, however long it is.
    BlockCopy,
    /// `stos`: this register is stored over and over.
    BlockFill(Gpr),
    /// Anything else: what is written is made from what is read.
    Compute,
}

pub(super) fn data_flow_of(instruction: &Instruction) -> DataFlow {
    scalar(instruction).or_else(|| vector(instruction)).unwrap_or(DataFlow::Compute)
}

fn operand(instruction: &Instruction, n: u32) -> Option<Word> {
    Operand::of(instruction, n)?.word()
}

fn size(instruction: &Instruction, n: u32) -> u8 {
    match instruction.op_kind(n) {
        OpKind::Register => instruction.op_register(n).size() as u8,
        OpKind::Memory => instruction.memory_size().size() as u8,
        _ => 8,
    }
}

fn scalar(instruction: &Instruction) -> Option<DataFlow> {
    use Mnemonic::*;
    let (first, second) = (operand(instruction, 0), operand(instruction, 1));
    let copy = |to, from, width| DataFlow::Copy { pairs: vec![(to, from)], width };
    let immediate = instruction.try_immediate(1).ok().map(|value| value as i64);
    if instruction.is_string_instruction() {
        return match instruction.mnemonic() {
            Movsb | Movsw | Movsd | Movsq => Some(DataFlow::BlockCopy),
            Stosb | Stosw | Stosd | Stosq => Some(DataFlow::BlockFill(Gpr::Rax)),
            _ => Some(DataFlow::Compute),
        };
    }
    Some(match instruction.mnemonic() {
        Mov | Movzx | Movsx | Movsxd | Movnti => copy(first?, second, size(instruction, 1)),
        Cdqe | Cwde => copy(Word::Gpr(Gpr::Rax), Some(Word::Gpr(Gpr::Rax)), 4),
        Push => copy(Word::Memory(0), first, 8),
        Pop => copy(first?, Some(Word::Memory(0)), 8),
        Leave => copy(Word::Gpr(Gpr::Rbp), Some(Word::Memory(0)), 8),
        Xchg => {
            DataFlow::Copy { pairs: vec![(first?, second), (second?, first)], width: size(instruction, 0) }
        }
        Xor | Sub if first == second => copy(first?, None, 8),
        Add | Sub | Inc | Dec => DataFlow::Sum {
            to: first?,
            first: first?,
            second,
            subtracts: instruction.mnemonic() == Sub,
            scaled: false,
            is_narrow: instruction.op0_register().is_gpr32(),
        },
        Lea => address(instruction, first?),
        And if immediate.is_some_and(|mask| mask < 0) && size(instruction, 0) == 8 => DataFlow::Round(first?),
        Or if immediate.is_some_and(|bits| (0..4096).contains(&bits)) => DataFlow::Round(first?),
        Shl | Sal if immediate.is_some() => DataFlow::Scale { to: first?, from: first? },
        Imul if instruction.op_count() == 3 => DataFlow::Scale { to: first?, from: second? },
        Cmp if size(instruction, 0) == 8 => DataFlow::Compare(first?, second?),
        Cmova | Cmovae | Cmovb | Cmovbe | Cmove | Cmovg | Cmovge | Cmovl | Cmovle | Cmovne | Cmovns
        | Cmovs => DataFlow::Select { to: first?, from: second? },
        _ => return None,
    })
}

fn address(instruction: &Instruction, to: Word) -> DataFlow {
    let [base, index] =
        [instruction.memory_base(), instruction.memory_index()].map(|r| gpr_of(r).map(Word::Gpr));
    match (base, index) {
        (None, None) => DataFlow::Address(to, GuestAddr(instruction.memory_displacement64())),
        (None, Some(from)) => DataFlow::Scale { to, from },
        (Some(from), _) if base == index => DataFlow::Scale { to, from },
        (Some(first), second) => DataFlow::Sum {
            to,
            first,
            second,
            subtracts: false,
            scaled: instruction.memory_index_scale() > 1,
            is_narrow: instruction.op0_register().is_gpr32(),
        },
    }
}

fn vector(instruction: &Instruction) -> Option<DataFlow> {
    use Mnemonic::*;
    let (to, count) = (operand(instruction, 0)?, instruction.op_count());
    let has_immediate = instruction.try_immediate(count - 1).is_ok();
    let last = count.checked_sub(1 + u32::from(has_immediate))?;
    // The SSE form's destination is also its first source, which the AVX form names separately.
    let (left, right) = (operand(instruction, last.checked_sub(1)?)?, operand(instruction, last)?);
    let lanes = (size(instruction, 0) / 8).clamp(1, LANES);
    let from = |word: Word, lane: u8| Some(word.lane(lane));
    let (mut width, high) = (8, instruction.immediate8() & 1);
    let sources: Vec<Option<Word>> = match instruction.mnemonic() {
        _ if instruction.op_mask() != Register::None => return None,
        Movups | Movaps | Movupd | Movapd | Movdqu | Movdqa | Movntdq | Movntps | Lddqu | Vmovups
        | Vmovaps | Vmovupd | Vmovapd | Vmovdqu | Vmovdqa | Vmovntdq | Vmovdqu64 | Vmovdqa64 | Vmovdqu8
        | Vmovdqu32 => (0..lanes).map(|lane| from(right, lane)).collect(),
        Pxor | Xorps | Xorpd | Vpxor | Vxorps | Vxorpd | Vpxord | Vpxorq if left == right => {
            vec![None; LANES.into()]
        }
        Movq | Vmovq | Movd | Vmovd | Movsd | Vmovsd | Movss | Vmovss if count == 2 => {
            width = size(instruction, 0).min(size(instruction, 1)).min(8);
            let keeps_high =
                matches!(instruction.mnemonic(), Movsd | Movss) && matches!(right, Word::Vector(..));
            [from(right, 0), from(left, 1).filter(|_| keeps_high)][..lanes.min(2).into()].to_vec()
        }
        Movhps | Movhpd | Vmovhps | Vmovhpd if to == Word::Memory(0) => vec![from(right, 1)],
        Movlps | Movlpd | Vmovlps | Vmovlpd if to == Word::Memory(0) => vec![from(right, 0)],
        Movlps | Movlpd | Vmovlps | Vmovlpd => vec![from(right, 0), from(left, 1)],
        Movhps | Movhpd | Vmovhps | Vmovhpd | Punpcklqdq | Vpunpcklqdq | Movlhps | Vmovlhps | Unpcklpd => {
            vec![from(left, 0), from(right, 0)]
        }
        Movhlps => vec![from(right, 1), from(left, 1)],
        Pinsrq | Vpinsrq if high == 1 => vec![from(left, 0), from(right, 0)],
        Pextrq | Vpextrq => vec![from(right, high)],
        Movddup | Vmovddup | Vpbroadcastq => vec![from(right, 0); lanes.into()],
        Pshufd | Vpshufd if lanes == 2 => {
            let half = |selector: u8| match selector {
                0b0100 => Some(from(right, 0)),
                0b1110 => Some(from(right, 1)),
                _ => None,
            };
            vec![half(instruction.immediate8() & 0xf)?, half(instruction.immediate8() >> 4)?]
        }
        _ => return None,
    };
    let pairs = sources.into_iter().enumerate().map(|(lane, source)| (to.lane(lane as u8), source)).collect();
    Some(DataFlow::Copy { pairs, width })
}

#[cfg(test)]
mod tests {
    use super::super::Decoded;
    use super::*;

    fn data_flow(bytes: &[u8]) -> DataFlow {
        Decoded::new(bytes, GuestAddr(0x1000)).data_flow
    }

    #[test]
    fn vector_moves_keep_their_lanes() {
        let store =
            vec![(Word::Memory(0), Some(Word::Vector(1, 0))), (Word::Memory(1), Some(Word::Vector(1, 1)))];
        assert_eq!(
            data_flow(&[0x0f, 0x11, 0x0f]),
            DataFlow::Copy { pairs: store, width: 8 },
            "movups [rdi], xmm1"
        );
        let pack = vec![
            (Word::Vector(0, 0), Some(Word::Vector(0, 0))),
            (Word::Vector(0, 1), Some(Word::Vector(1, 0))),
        ];
        assert_eq!(
            data_flow(&[0x66, 0x0f, 0x6c, 0xc1]),
            DataFlow::Copy { pairs: pack, width: 8 },
            "punpcklqdq xmm0, xmm1"
        );
    }

    #[test]
    fn idioms_are_recognised() {
        let rax = Word::Gpr(Gpr::Rax);
        assert_eq!(
            data_flow(&[0x31, 0xc0]),
            DataFlow::Copy { pairs: vec![(rax, None)], width: 8 },
            "xor eax, eax"
        );
        assert_eq!(data_flow(&[0x48, 0x83, 0xe0, 0xf0]), DataFlow::Round(rax), "and rax, -16");
        assert_eq!(data_flow(&[0x48, 0x83, 0xe0, 0x0f]), DataFlow::Compute, "and rax, 15");
        assert_eq!(
            data_flow(&[0x48, 0x8d, 0x04, 0x40]),
            DataFlow::Scale { to: rax, from: rax },
            "lea rax, [rax+rax*2]"
        );
    }
}
