//! Finds the strings on the stack and in globals that were read past their ends.
//!
//! A string routine reads ahead on purpose, so nearly every span of one leaves a small array. That is a mistake
//! only if the array holds no terminator, which takes a look at the moment of the call.

use raconteur_core::Result;
use raconteur_core::model::AddrRange;
use raconteur_core::symbols::runtime_names::StringRead;

use super::variable_errors::OutOfBounds;
use crate::heap::read_past;
use crate::investigate::case::Case;

/// Whether the routine meant to leave the variable. If so, the span is cut where it met a terminator.
pub fn confirm_overread(case: &mut Case<'_>, stray: &mut OutOfBounds, reading: StringRead) -> Result<bool> {
    let (bounds, extent) = (stray.buffer.range, &mut stray.span.extent);
    let Some(call) = case.run.calls(stray.span.first.tick)?.pop() else { return Ok(false) };
    let registers = case.run.registers(call.tick)?;
    if extent.end <= bounds.end || !read_past(&mut case.run, reading, &registers, bounds, call.tick)? {
        return Ok(false);
    }
    if reading.ends_at_nul {
        let beyond = case.run.string(bounds.end, extent.end.offset_from(bounds.end) - 1, call.tick)?;
        *extent = AddrRange { start: extent.start, end: bounds.end + beyond.len() as u64 + 1 };
    }
    Ok(true)
}
