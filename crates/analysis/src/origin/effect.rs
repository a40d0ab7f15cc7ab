//! Sorts instructions by how their result relates to their inputs.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use raconteur_core::model::Gpr;

use super::flow::gpr_of;

/// The lanes of a ymm register. What lies above them in a zmm register is not followed.
pub const LANES: u8 = 4;

/// Eight bytes that an instruction reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Gpr(Gpr),
    /// A vector register, and a lane of it.
    Lane(u8, u8),
    /// A lane of what the instruction loads or stores.
    Memory(u8),
}

impl Cell {
    pub fn of(register: Register) -> Option<Cell> {
        match register.is_vector_register() {
            true => Some(Cell::Lane(register.number() as u8, 0)),
            false => gpr_of(register).map(Cell::Gpr),
        }
    }

    fn lane(self, lane: u8) -> Cell {
        match self {
            Cell::Gpr(_) => self,
            Cell::Lane(vector, _) => Cell::Lane(vector, lane),
            Cell::Memory(_) => Cell::Memory(lane),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Pairs of destination and source, all copied at once; a source of `None` is a constant.
    /// `width` is the number of bytes taken from each source.
    Copy {
        pairs: Vec<(Cell, Option<Cell>)>,
        width: u8,
    },
    /// The destination is `first`, plus or minus `second`, plus a constant. A scaled index is `second`.
    Sum {
        to: Cell,
        first: Cell,
        second: Option<Cell>,
        subtracts: bool,
        scaled: bool,
    },
    /// An address that is known from the instruction alone.
    Address(Cell),
    /// The source times a constant.
    Scale {
        to: Cell,
        from: Cell,
    },
    /// Rounds an address to an alignment.
    Round(Cell),
    /// A conditional move.
    Select {
        to: Cell,
        from: Cell,
    },
    Compare(Cell, Cell),
    /// `movs`: what is loaded is stored, however long it is.
    BlockCopy,
    /// `stos`: rax is stored over and over.
    BlockFill,
    /// Anything else: what is written is made from what is read.
    Compute,
}

pub fn effect_of(instruction: &Instruction) -> Effect {
    scalar(instruction).or_else(|| vector(instruction)).unwrap_or(Effect::Compute)
}

fn operand(instruction: &Instruction, n: u32) -> Option<Cell> {
    match instruction.op_kind(n) {
        _ if n >= instruction.op_count() => None,
        OpKind::Register => Cell::of(instruction.op_register(n)),
        OpKind::Memory => Some(Cell::Memory(0)),
        _ => None,
    }
}

fn size(instruction: &Instruction, n: u32) -> u8 {
    match instruction.op_kind(n) {
        OpKind::Register => instruction.op_register(n).size() as u8,
        OpKind::Memory => instruction.memory_size().size() as u8,
        _ => 8,
    }
}

fn scalar(instruction: &Instruction) -> Option<Effect> {
    use Mnemonic::*;
    let (first, second) = (operand(instruction, 0), operand(instruction, 1));
    let copy = |to, from, width| Effect::Copy { pairs: vec![(to, from)], width };
    let immediate = instruction.try_immediate(1).ok().map(|value| value as i64);
    if instruction.is_string_instruction() {
        return match instruction.mnemonic() {
            Movsb | Movsw | Movsd | Movsq => Some(Effect::BlockCopy),
            Stosb | Stosw | Stosd | Stosq => Some(Effect::BlockFill),
            _ => Some(Effect::Compute),
        };
    }
    Some(match instruction.mnemonic() {
        Mov | Movzx | Movsx | Movsxd | Movnti => copy(first?, second, size(instruction, 1)),
        Cdqe | Cwde => copy(Cell::Gpr(Gpr::Rax), Some(Cell::Gpr(Gpr::Rax)), 4),
        Push => copy(Cell::Memory(0), first, 8),
        Pop => copy(first?, Some(Cell::Memory(0)), 8),
        Leave => copy(Cell::Gpr(Gpr::Rbp), Some(Cell::Memory(0)), 8),
        Xchg => Effect::Copy { pairs: vec![(first?, second), (second?, first)], width: size(instruction, 0) },
        Xor | Sub if first == second => copy(first?, None, 8),
        Add | Sub | Inc | Dec => Effect::Sum {
            to: first?,
            first: first?,
            second,
            subtracts: instruction.mnemonic() == Sub,
            scaled: false,
        },
        Lea => address(instruction, first?),
        And if immediate.is_some_and(|mask| mask < 0) && size(instruction, 0) == 8 => Effect::Round(first?),
        Or if immediate.is_some_and(|bits| (0..4096).contains(&bits)) => Effect::Round(first?),
        Shl | Sal if immediate.is_some() => Effect::Scale { to: first?, from: first? },
        Imul if instruction.op_count() == 3 => Effect::Scale { to: first?, from: second? },
        Cmp if size(instruction, 0) == 8 => Effect::Compare(first?, second?),
        Cmova | Cmovae | Cmovb | Cmovbe | Cmove | Cmovg | Cmovge | Cmovl | Cmovle | Cmovne | Cmovns
        | Cmovs => Effect::Select { to: first?, from: second? },
        _ => return None,
    })
}

fn address(instruction: &Instruction, to: Cell) -> Effect {
    let [base, index] =
        [instruction.memory_base(), instruction.memory_index()].map(|r| gpr_of(r).map(Cell::Gpr));
    match (base, index) {
        (None, None) => Effect::Address(to),
        (None, Some(from)) => Effect::Scale { to, from },
        (Some(from), _) if base == index => Effect::Scale { to, from },
        (Some(first), second) => {
            Effect::Sum { to, first, second, subtracts: false, scaled: instruction.memory_index_scale() > 1 }
        }
    }
}

fn vector(instruction: &Instruction) -> Option<Effect> {
    use Mnemonic::*;
    let (to, count) = (operand(instruction, 0)?, instruction.op_count());
    let has_immediate = instruction.try_immediate(count - 1).is_ok();
    let last = count.checked_sub(1 + u32::from(has_immediate))?;
    // The SSE form's destination is also its first source, which the AVX form names separately.
    let (left, right) = (operand(instruction, last.checked_sub(1)?)?, operand(instruction, last)?);
    let lanes = (size(instruction, 0) / 8).clamp(1, LANES);
    let from = |cell: Cell, lane: u8| Some(cell.lane(lane));
    let (mut width, high) = (8, instruction.immediate8() & 1);
    let sources: Vec<Option<Cell>> = match instruction.mnemonic() {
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
                matches!(instruction.mnemonic(), Movsd | Movss) && matches!(right, Cell::Lane(..));
            [from(right, 0), from(left, 1).filter(|_| keeps_high)][..lanes.min(2).into()].to_vec()
        }
        Movhps | Movhpd | Vmovhps | Vmovhpd if to == Cell::Memory(0) => vec![from(right, 1)],
        Movlps | Movlpd | Vmovlps | Vmovlpd if to == Cell::Memory(0) => vec![from(right, 0)],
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
    Some(Effect::Copy { pairs, width })
}

#[cfg(test)]
mod tests {
    use super::super::Flow;
    use super::*;
    use raconteur_core::model::GuestAddr;

    fn effect(bytes: &[u8]) -> Effect {
        Flow::decode(bytes, GuestAddr(0x1000)).effect
    }

    #[test]
    fn vector_moves_keep_their_lanes() {
        let store =
            vec![(Cell::Memory(0), Some(Cell::Lane(1, 0))), (Cell::Memory(1), Some(Cell::Lane(1, 1)))];
        assert_eq!(
            effect(&[0x0f, 0x11, 0x0f]),
            Effect::Copy { pairs: store, width: 8 },
            "movups [rdi], xmm1"
        );
        let pack =
            vec![(Cell::Lane(0, 0), Some(Cell::Lane(0, 0))), (Cell::Lane(0, 1), Some(Cell::Lane(1, 0)))];
        assert_eq!(
            effect(&[0x66, 0x0f, 0x6c, 0xc1]),
            Effect::Copy { pairs: pack, width: 8 },
            "punpcklqdq xmm0, xmm1"
        );
    }

    #[test]
    fn idioms_are_recognised() {
        let rax = Cell::Gpr(Gpr::Rax);
        assert_eq!(
            effect(&[0x31, 0xc0]),
            Effect::Copy { pairs: vec![(rax, None)], width: 8 },
            "xor eax, eax"
        );
        assert_eq!(effect(&[0x48, 0x83, 0xe0, 0xf0]), Effect::Round(rax), "and rax, -16");
        assert_eq!(effect(&[0x48, 0x83, 0xe0, 0x0f]), Effect::Compute, "and rax, 15");
        assert_eq!(
            effect(&[0x48, 0x8d, 0x04, 0x40]),
            Effect::Scale { to: rax, from: rax },
            "lea rax, [rax+rax*2]"
        );
    }
}
