//! Where a variable is at one instruction, as bytecode that a probe can run (DWARF 5, 2.5 and 2.6).
//!
//! `DW_OP_fbreg -20`, in a function whose frame is at rbp + 16, becomes "memory at rbp + 16 - 20". What needs
//! more than this moment, such as a register's value on entry, has no bytecode.

use gimli::{AttributeValue, Operation, constants as dw};

use super::Scope;
use super::bytes::Reader;
use super::entries::Die;
use super::unwind::frame_address;
use super::variables::only_operation;
use crate::model::Gpr;
use crate::timeline::{Binary, Op};

/// DWARF's number for xmm0 (System V ABI, figure 3.36).
const FIRST_VECTOR: u16 = 17;

/// Each list of ops leaves one word, and has no jumps.
#[derive(Clone, Debug)]
pub enum Location {
    /// The word is its address.
    Memory(Vec<Op>),
    /// It is the word's low bytes.
    Value(Vec<Op>),
    /// Parts that lie in different places, or nowhere, each with its size in bytes.
    Pieces(Vec<(u64, Option<Location>)>),
}

impl Location {
    /// That of a variable that is optimised out.
    fn nowhere() -> Location {
        Location::Value(vec![Op::Unknown])
    }

    /// Where `size` of its bytes are, from `offset` on.
    pub fn part(&self, offset: u64, size: u64) -> Option<Location> {
        let then = |ops: &[Op], operand, binary| [ops, &[Op::Constant(operand), Op::Binary(binary)]].concat();
        match self {
            Location::Memory(_) | Location::Value(_) if offset == 0 && size <= 8 => Some(self.clone()),
            Location::Memory(address) => Some(Location::Memory(then(address, offset, Binary::Add))),
            Location::Value(word) => (offset.checked_add(size)? <= 8)
                .then(|| Location::Value(then(word, 8 * offset, Binary::ShiftRight { signed: false }))),
            Location::Pieces(pieces) => {
                let (mut start, end, mut parts) = (0u64, offset.checked_add(size)?, Vec::new());
                for (length, piece) in pieces {
                    let (from, to) = (start.max(offset), start.checked_add(*length)?.min(end));
                    if from < to {
                        parts.push((
                            to - from,
                            piece.as_ref().and_then(|piece| piece.part(from - start, to - from)),
                        ));
                    }
                    start += length;
                }
                match &parts[..] {
                    [(length, only)] if *length == size => only.clone(),
                    _ => Some(Location::Pieces(parts)),
                }
            }
        }
    }
}

impl Scope<'_> {
    /// That of a variable, a parameter or an enumerator.
    pub(super) fn location(&self, entry: &Die<'_>) -> Option<Location> {
        let Some(stated) = entry.raw.attr_value(dw::DW_AT_location) else {
            let Some(constant) = entry.inherited(|entry| entry.raw.attr_value(dw::DW_AT_const_value)) else {
                return Some(Location::nowhere());
            };
            let word = match constant {
                AttributeValue::Sdata(number) => number.cast_unsigned(),
                AttributeValue::Block(bytes) => little_endian(&bytes)?,
                other => other.udata_value()?,
            };
            return Some(Location::Value(vec![Op::Constant(word)]));
        };
        let address = self.module.to_file(self.pc);
        let expression = match stated.exprloc_value() {
            None => self
                .listed(entry, stated)?
                .find(|it| it.range.begin <= address && address < it.range.end)
                .map(|it| it.data),
            only => only,
        };
        let Some(expression) = expression else { return Some(Location::nowhere()) };
        let mut operations = expression.operations(entry.unit.encoding());
        let (mut pieces, mut piece) = (Vec::new(), Vec::new());
        while let Some(operation) = operations.next().ok()? {
            match operation {
                Operation::Piece { size_in_bits, bit_offset: None } => {
                    pieces.push((size_in_bits / 8, self.whole(entry, &std::mem::take(&mut piece))));
                }
                other => piece.push(other),
            }
        }
        if pieces.is_empty() {
            self.whole(entry, &piece)
        } else {
            piece.is_empty().then_some(Location::Pieces(pieces))
        }
    }

    /// The entries of a location list.
    fn listed(
        &self,
        entry: &Die<'_>,
        list: AttributeValue<Reader>,
    ) -> Option<impl Iterator<Item = gimli::LocationListEntry<Reader>>> {
        let (lists, unit) = (self.debug_info.location_lists()?, entry.unit);
        let offset = match list {
            AttributeValue::LocationListsRef(offset) => offset,
            AttributeValue::DebugLocListsIndex(index) => {
                lists.get_offset(unit.encoding(), unit.loclists_base, index).ok()?
            }
            _ => return None,
        };
        let addresses = &unit.dwarf.debug_addr;
        let mut entries =
            lists.locations(offset, unit.encoding(), unit.low_pc, addresses, unit.addr_base).ok()?;
        Some(std::iter::from_fn(move || entries.next().ok()?))
    }

    /// A location that has no pieces.
    fn whole(&self, entry: &Die<'_>, operations: &[Operation<Reader>]) -> Option<Location> {
        let computed = |operations: &[Operation<Reader>]| {
            let parts = operations.iter().map(|operation| self.ops(entry, operation));
            Some(parts.collect::<Option<Vec<_>>>()?.concat())
        };
        match operations {
            [] => None,
            [Operation::Register { register: number }] => Some(Location::Value(vec![register(*number)?])),
            [Operation::ImplicitValue { data }] => {
                Some(Location::Value(vec![Op::Constant(little_endian(data)?)]))
            }
            [value @ .., Operation::StackValue] => computed(value).map(Location::Value),
            address => computed(address).map(Location::Memory),
        }
    }

    fn ops(&self, entry: &Die<'_>, operation: &Operation<Reader>) -> Option<Vec<Op>> {
        let plus = |offset: i64| [Op::Constant(offset.cast_unsigned()), Op::Binary(Binary::Add)];
        let loaded = |address| vec![Op::Constant(self.module.to_process(address).0)];
        let binary = |binary| vec![Op::Binary(binary)];
        Some(match *operation {
            // The linker moves what it dropped to address 0.
            Operation::Address { address } if address != 0 => loaded(address),
            Operation::AddressIndex { index } => {
                loaded(entry.unit.address(index).ok().filter(|&it| it != 0)?)
            }
            Operation::UnsignedConstant { value } => vec![Op::Constant(value)],
            Operation::SignedConstant { value } => vec![Op::Constant(value.cast_unsigned())],
            Operation::RegisterOffset { register: number, offset, base_type } if base_type.0 == 0 => {
                [&[register(number)?][..], &plus(offset)].concat()
            }
            Operation::FrameOffset { offset } => {
                let (number, base) = match only_operation(&self.called, dw::DW_AT_frame_base)? {
                    Operation::CallFrameCFA => frame_address(self.module, self.pc)?,
                    Operation::Register { register } => (register, 0),
                    _ => return None,
                };
                [&[register(number)?][..], &plus(base.wrapping_add(offset))].concat()
            }
            Operation::Deref { size: size @ (1 | 2 | 4 | 8), space: false, base_type }
                if base_type.0 == 0 =>
            {
                vec![Op::Load(size.into())]
            }
            Operation::PlusConstant { value } => plus(value.cast_signed()).into(),
            Operation::Plus => binary(Binary::Add),
            Operation::Minus => binary(Binary::Subtract),
            Operation::Mul => binary(Binary::Multiply),
            Operation::Div => binary(Binary::Divide { signed: true }),
            Operation::And => binary(Binary::And),
            Operation::Or => binary(Binary::Or),
            Operation::Xor => binary(Binary::Xor),
            Operation::Shl => binary(Binary::ShiftLeft),
            Operation::Shr => binary(Binary::ShiftRight { signed: false }),
            Operation::Shra => binary(Binary::ShiftRight { signed: true }),
            Operation::Not => vec![Op::Complement],
            Operation::Neg => [&[Op::Complement][..], &plus(1)].concat(),
            Operation::Pick { index } => vec![Op::Pick(index.into())],
            Operation::Swap => vec![Op::Swap],
            Operation::Drop => vec![Op::Pop],
            _ => return None,
        })
    }
}

fn register(gimli::Register(number): gimli::Register) -> Option<Op> {
    let vector = || number.checked_sub(FIRST_VECTOR).filter(|&it| it < 16).map(|it| Op::Vector(it as u8));
    Gpr::BY_DWARF_NUMBER.get(usize::from(number)).map(|&gpr| Op::Register(gpr)).or_else(vector)
}

fn little_endian(bytes: &[u8]) -> Option<u64> {
    (bytes.len() <= 8).then(|| bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
}
