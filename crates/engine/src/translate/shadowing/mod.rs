//! The code that keeps [shadow memory](crate::shadow). It runs before each instruction:
//!
//! ```text
//! the program          what comes before it
//! mov rax, [rdi+8]     lea r8, [rdi+8]          ; `checks`: is the address inside the object of rdi's tag?
//!                      mov r9d, [shadow of rdi]
//!                      ...                      ; if not, a routine is called, from the end of the block
//!                      lea r8, [rdi+8+4096]     ; `flow`: rax gets the shadow of what it loads
//!                      xor r8, [key]
//!                      mov r9, [r8]
//!                      mov [shadow of rax], r9
//! ```
//!
//! `frames` adds what calls, returns and taken addresses need, and `emitter` finds registers for it all.

mod checks;
mod emitter;
mod flow;
mod frames;
mod operands;
mod vectors;

use iced_x86::{Code, Instruction, InstructionInfo};

use super::asm::Asm;
use super::output::Exit;
use super::request::{BlockRequest, ShadowedCode, Step};
use crate::shadow::routines;
use emitter::Emitter;
pub use emitter::ShadowedBlock;

/// Emits the routines, and after them the stop for a full log.
pub fn emit_routines(asm: &mut Asm<'_>) {
    asm.out.code.resize(asm.out.code.len().next_multiple_of(64), 0xcc);
    asm.out.shadow_routines = Some(asm.here());
    asm.raw(&routines::code(asm.out.region.area));
    asm.pause(|resume| Exit::LogFull { resume });
    asm.emit(Ok(Instruction::with(Code::Retnq)));
}

/// Emits what comes before the step at `index`, and leaves all that the step needs in place.
pub fn emit(
    asm: &mut Asm<'_>,
    (request, code): (&BlockRequest<'_>, ShadowedCode<'_>),
    block: &mut ShadowedBlock,
    (steps, index): (&[Step<'_>], usize),
    info: &InstructionInfo,
) {
    let mut emitter = Emitter::begin(asm, (request, code), block, (steps, index), info);
    let point = request.points.get(&steps[index].pc());
    if point.is_some_and(|point| point.is_refused) {
        // A wild address has no shadow.
        let start = emitter.asm.offset();
        checks::emit(&mut emitter, true);
        let end = emitter.asm.offset();
        emitter.asm.out.tests.push(start..end);
    } else {
        if let Some(allocator) = point.and_then(|point| point.allocator) {
            checks::enter_allocator(&mut emitter, allocator);
        }
        checks::emit(&mut emitter, false);
        frames::emit(&mut emitter);
        flow::emit(&mut emitter);
    }
    emitter.end();
}
