//! The code of a stop point, at which a guided recording may preempt a thread.

use raconteur_core::model::Gpr::Rcx;

use super::asm::{Asm, at};
use super::output::Exit;
use crate::layout::Slot;

/// Takes 1 from the countdown with this index, and exits if that leaves 0.
pub fn emit(asm: &mut Asm<'_>, index: usize) {
    let countdown = asm.slot(Slot::countdown(index));
    asm.borrow(Rcx);
    asm.load(Rcx, countdown);
    asm.lea(Rcx, at(Rcx, -1));
    asm.store(countdown, Rcx);
    let goes_on = asm.jump_unless_rcx_zero();
    asm.exit(Exit::StopPoint);
    asm.land(goes_on);
    asm.give_back(Rcx);
}
