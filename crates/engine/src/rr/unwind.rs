//! Unwinds the stack of the replay as it is now.

use super::inferior::Inferior;
use crate::error::Result;
use crate::unwind::{Backtrace, Flaw, Unwinder};

pub fn unwind(rr: &mut Inferior) -> Result<Backtrace> {
    let ((client, code), mut failure) = (rr.client_and_code()?, None);
    let registers = client.stop.registers;
    let mut read = |address| client.word(address).map_err(|error| failure = Some(error)).ok().flatten();
    let mut unwound = Unwinder::by_tables(code, &mut read).unwind(registers);
    if let Some(Flaw::Overwritten { slot, found }) = unwound.flaw
        && let Some(&root) = rr.roots.get(&(slot, found))
    {
        unwound.frames.push(root);
        unwound.flaw = None;
    }
    failure.map_or(Ok(unwound), Err)
}
