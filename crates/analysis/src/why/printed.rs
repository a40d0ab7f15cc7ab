//! The value behind one character of output.
//!
//! The character is followed back along its copies, through every buffer. A digit ends at the arithmetic or the table
//! by which some library call made it, and the value is what that call was given. Any other character is text, and the
//! value is the text that the last call to print it was given.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Tick};
use raconteur_core::trace::Output;

use super::wants::{Place, whole_registers};
use super::{Inquiry, Maker, Operand};
use crate::buffered_output::address_of;
use crate::slice::ValueLocation;

impl Inquiry<'_, '_> {
    /// The number that a library made that byte of `output` from, if it did.
    pub fn printed_number(&mut self, output: &Output, offset: u64) -> Result<Option<Operand>> {
        let Some(address) = address_of(self.run, output, offset)? else { return Ok(None) };
        let copies = self.copies(ValueLocation::Memory(AddrRange::new(address, 1)), output.tick)?;
        // libstdc++ takes its digits from a table that it fills as the program starts.
        for transfer in &copies.transfers {
            let step = transfer.step;
            if transfer.from.is_some_and(|from| self.is_librarys(from.start, step.tick))
                && !self.is_copying(&step)?
            {
                let index = whole_registers(self.walker.code.at(step.pc, step.tick).address_registers());
                if let Some(number) = self.formatted(step.tick, index.collect())? {
                    return Ok(Some(number));
                }
            }
        }
        match self.inputs_of_maker(&copies)?.zip(copies.transfers.last()) {
            Some((inputs, maker)) => self.formatted(maker.step.tick, inputs),
            None => Ok(None),
        }
    }

    /// That byte as a character of some text: where it lay when the user's code last handed it to a library.
    /// `None` if it never was in the process's memory, as with `sendfile`.
    pub fn printed_character(&mut self, output: &Output, offset: u64) -> Result<Option<Operand>> {
        let Some(address) = address_of(self.run, output, offset)? else { return Ok(None) };
        let (mut byte, mut tick) = (AddrRange::new(address, 1), output.tick);
        let copies = self.copies(ValueLocation::Memory(byte), tick)?;
        let buffered = copies.transfers.first().map(|newest| self.library_call(newest.step.tick));
        if let Some(call) = buffered.transpose()?.flatten() {
            let inside = copies.transfers.iter().take_while(|transfer| transfer.step.tick > call.tick);
            (byte, tick) = match inside.last().and_then(|oldest| oldest.from) {
                Some(text) => (text, call.tick),
                None => (byte, copies.transfers[0].step.tick + 1),
            };
        }
        self.read_operand(Place::Memory(byte), tick, Maker::Load).map(Some)
    }

    /// The argument behind the `inputs` of the library's instruction at `tick`.
    fn formatted(&mut self, tick: Tick, inputs: Vec<Place>) -> Result<Option<Operand>> {
        let (call, arguments, _) = self.leave_library(tick, inputs)?;
        if call == tick {
            return Ok(None);
        }
        let mut values = Vec::new();
        for argument in arguments {
            if matches!(argument, Place::Memory(range) if self.is_librarys(range.start, call)) {
                continue;
            }
            values.push(self.operand_or(argument, call, Maker::Constant)?);
        }
        // A width or a precision has a say in a digit too, but is a constant, or comes before the number.
        Ok(values
            .into_iter()
            .max_by_key(|value| (value.maker != Maker::Constant, value.is_float, value.bytes.len())))
    }
}
