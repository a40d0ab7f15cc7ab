//! Call frame information: the functions that `.eh_frame` lists, and what one of its rows says of a
//! caller's registers (DWARF 5, 6.4).

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, Encoding, EndianSlice, EvaluationResult, Format, LittleEndian,
    Location, RegisterRule, UnwindExpression, UnwindSection, UnwindTableRow, Value,
};

use crate::model::{Gpr, GuestAddr, Registers};

/// DWARF's numbers for the stack pointer and the return address.
pub(super) const SP: usize = Gpr::STACK_POINTER.dwarf_number();
const PC: usize = Gpr::BY_DWARF_NUMBER.len();
/// An expression of a damaged table may loop.
const MOST_EXPRESSION_STEPS: u32 = 256;

pub type Table<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;
pub type ReadWord<'a> = dyn FnMut(GuestAddr) -> Option<u64> + 'a;

/// Each function's addresses in its file, with the offset of its entry, in order of address.
pub fn functions(table: &Table<'_>, bases: &BaseAddresses) -> Vec<(Range<u64>, usize)> {
    let (mut entries, mut functions) = (table.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
        {
            functions.push((function.initial_address()..function.end_address(), function.offset()));
        }
    }
    functions.sort_by_key(|(range, _)| range.start);
    functions
}

/// One frame's registers, as far as they are known.
#[derive(Clone, Copy)]
pub struct FrameRegisters([Option<u64>; PC + 1]);

impl FrameRegisters {
    pub fn of(registers: &Registers) -> FrameRegisters {
        let value =
            |number| Some(Gpr::BY_DWARF_NUMBER.get(number).map_or(registers.pc.0, |&gpr| registers[gpr]));
        FrameRegisters(std::array::from_fn(value))
    }

    /// With those of `callee` for any that are not known. `None` if the pc is not.
    pub fn completed_by(&self, callee: &Registers) -> Option<Registers> {
        let mut registers = Registers { pc: GuestAddr(self.0[PC]?), ..*callee };
        for (gpr, value) in Gpr::BY_DWARF_NUMBER.into_iter().zip(self.0) {
            registers[gpr] = value.unwrap_or(callee[gpr]);
        }
        Some(registers)
    }

    /// The caller by this frame's `row`, and where the return address lay.
    pub fn caller(
        &self,
        row: &UnwindTableRow<usize>,
        table: &Table<'_>,
        read: &mut ReadWord<'_>,
    ) -> Option<(FrameRegisters, GuestAddr)> {
        let base = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.value(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => self.evaluate(expression, table, None, read)?,
        };
        let (mut caller, mut return_slot) = (*self, GuestAddr(base.wrapping_sub(8)));
        (caller.0[SP], caller.0[PC]) = (Some(base), None);
        for (register, rule) in row.registers().filter(|(register, _)| usize::from(register.0) <= PC) {
            let slot = match rule {
                RegisterRule::Offset(offset) => Some(base.wrapping_add_signed(*offset)),
                RegisterRule::Expression(place) => self.evaluate(place, table, Some(base), read),
                _ => None,
            };
            caller.0[usize::from(register.0)] = match rule {
                RegisterRule::SameValue => self.value(*register),
                RegisterRule::Register(other) => self.value(*other),
                RegisterRule::ValOffset(offset) => Some(base.wrapping_add_signed(*offset)),
                RegisterRule::ValExpression(value) => self.evaluate(value, table, Some(base), read),
                _ => slot.and_then(|slot| read(GuestAddr(slot))),
            };
            if usize::from(register.0) == PC {
                return_slot = slot.map_or(return_slot, GuestAddr);
            }
        }
        Some((caller, return_slot))
    }

    fn value(&self, register: gimli::Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        table: &Table<'_>,
        initial: Option<u64>,
        read: &mut ReadWord<'_>,
    ) -> Option<u64> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation = expression.get(table).ok()?.evaluation(encoding);
        evaluation.set_max_iterations(MOST_EXPRESSION_STEPS);
        if let Some(initial) = initial {
            evaluation.set_initial_value(initial);
        }
        let mut need = evaluation.evaluate();
        loop {
            need = match need.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.value(register)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(read(GuestAddr(address))?))
                }
                _ => return None,
            };
        }
        match evaluation.result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
