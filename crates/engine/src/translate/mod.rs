//! A dynamic binary translator from x86-64 to x86-64, which makes a program count its own instructions.
//!
//! Replay must stop at the very instruction where a signal or a thread switch came, and virtual machines
//! seldom have hardware counters. So the program runs as a copy that keeps a count, the *tick*, in r11. Its
//! own code, stack, return addresses, flags and red zone stay as they are.
//!
//! The unit is a *block*, which has one entry and runs on through conditional branches. Most instructions are
//! copied unchanged. The count is raised once for each run of instructions up to a branch:
//!
//! ```text
//! the program          its translation
//!                      lea r11, [r11+3]   ; lea leaves the flags alone
//! mov eax, [rdi]       mov eax, [rdi]
//! test eax, eax        test eax, eax
//! jz done              jz <the translation of done>
//! ```
//!
//! A branch whose target has no translation yet, and anything that cannot be copied, leads to an *exit*: a
//! call of the supervisor. Where the program uses r11 itself, or a rewritten instruction needs a register,
//! the program's value waits in a slot of memory: the register is *borrowed*.
//!
//! A fault or a signal can land on any host instruction, so each has a [`StateMap`] that leads back to the
//! program's state. If the `mov` above faults, its state map gives the program's pc and takes 3 off the
//! count.
//!
//! In a replay, *probes* are compiled in too. They append to a log what an analysis has asked to see.

mod access;
mod asm;
mod branch_counts;
mod buffering;
mod checks;
mod condition;
mod countdown;
pub mod decode;
mod experiment;
mod feeding;
mod guest;
mod indirect;
mod instrument;
mod log;
mod output;
mod relocation;
mod request;
mod rewrite;
mod shadowing;
mod sharing;
mod syscall_frame;
mod trail;
mod transfers;

use iced_x86::{IcedError, InstructionInfoFactory};
use raconteur_core::arch::LONGEST_INSTRUCTION;
use raconteur_core::model::{Gpr, GuestAddr};

pub use asm::{Asm, JMP_REL32, displacement, stubs};
pub use buffering::BufferRule;
use decode::InsnKind;
pub use feeding::{FEED_END, append_feed_entry};
pub use guest::{CodePages, Fetched, GuestCode};
pub use indirect::{emit_indirect_entry, emit_lookup};
pub use output::{CodeBuffer, Exit, Link, Phase, ProbeSite, SiteKind, StateMap};
pub use relocation::{FieldKind, Relocation, Shift};
use request::Step;
pub use request::{BlockRequest, Mode, PageFilter, Point, Points, ShadowedCode};
use shadowing::ShadowedBlock;

/// The most instructions in a block.
pub const MAX_BLOCK: u8 = 32;
/// The most bytes of the program that a block covers.
pub const MAX_BLOCK_BYTES: usize = MAX_BLOCK as usize * LONGEST_INSTRUCTION;
/// A block checks the budget before one of its first this many instructions.
const CHECK_WITHIN: usize = 8;
/// More than the most instructions that can run from one budget check to the next.
pub const CHECK_DISTANCE: u64 = MAX_BLOCK as u64 + CHECK_WITHIN as u64 + 1;

/// A translated block.
pub struct Block {
    /// Its offset in the code.
    pub entry: u32,
    /// The bytes of the program that it covers.
    pub len: u32,
    pub links: Vec<(GuestAddr, Link)>,
    /// Where the call that ends it will return.
    pub return_address: Option<GuestAddr>,
    /// It ends in the middle of a run of instructions.
    pub is_cut: bool,
    pub volatile: bool,
}

/// Emits the routines with which every cache starts.
pub fn emit_routines(mode: Mode, out: &mut CodeBuffer) -> Result<(), IcedError> {
    let mut asm = Asm::new(out, StateMap::looking_up());
    // The table of indirect branches starts as zeros, so every chain ends here.
    asm.exit(Exit::IndirectMiss);
    if mode.fast_syscalls {
        asm.out.syscall_routine = Some(asm.here());
        if mode.replaying {
            feeding::emit_feeding_routine(&mut asm, mode)
        } else {
            buffering::emit_buffering_routine(&mut asm, mode)
        }
    }
    if mode.shadows {
        shadowing::emit_routines(&mut asm);
    }
    asm.finish().map(drop)
}

/// `fetched` is the code at the request's pc.
pub fn translate(
    request: &BlockRequest<'_>,
    mut fetched: Fetched,
    out: &mut CodeBuffer,
) -> Result<Block, IcedError> {
    if request.mode.experiment && !fetched.volatile {
        experiment::change_code(request, &mut fetched.bytes);
    }
    let mut infos = InstructionInfoFactory::new();
    let steps = decode_block(request, &fetched.bytes, fetched.volatile, &mut infos);
    let len = steps.iter().map(|step| step.bytes.len()).sum();

    let mut asm = Asm::new(out, StateMap::at(request.pc));
    let entry = asm.offset();
    if fetched.volatile {
        checks::emit_code_check(&mut asm, request.pc, &fetched.bytes[..len]);
    }
    let needs_budget_check = request.mode.budget && request.exactly.is_none();
    let cheap_check = steps
        .iter()
        .take(CHECK_WITHIN)
        .take_while(|step| matches!(step.kind, InsnKind::Plain | InsnKind::Nop))
        .find(|step| decode::overwrites_flags(&step.instruction) && !instrument::may_probe(request, step))
        .filter(|_| needs_budget_check)
        .map(Step::pc);
    let mut shadowed = request.guest.shadowed.map(|code| (code, ShadowedBlock::new(&steps, &mut infos)));
    match &shadowed {
        _ if !needs_budget_check || cheap_check.is_some() => {}
        Some((_, block)) if block.begins_with_dead_flags() => {
            checks::emit_budget_check_over_dead_flags(&mut asm)
        }
        _ => checks::emit_budget_check(&mut asm),
    }
    let mut indices = 0..;
    for run in steps.split_inclusive(|step| step.kind == InsnKind::Branch) {
        let count = run.iter().filter(|step| !matches!(step.kind, InsnKind::Exit(_))).count();
        if request.notes_visits {
            asm.note_visit(run[0].pc());
        }
        if count > 0 {
            asm.lea(Gpr::R11, asm::at(Gpr::R11, count as i64));
            asm.state.ticks = -(count as i8);
        }
        for (step, index) in run.iter().zip(&mut indices) {
            if cheap_check == Some(step.pc()) {
                checks::emit_budget_check_over_dead_flags(&mut asm);
            }
            let info = infos.info(&step.instruction);
            if let Some((code, block)) = &mut shadowed {
                shadowing::emit(&mut asm, (request, *code), block, (&steps, index), info);
            }
            instrument::emit_probes(&mut asm, request, step, info);
            rewrite::emit_step(&mut asm, request, step, info);
        }
    }
    if let Some(last) = steps.last().filter(|last| last.kind.falls_through()) {
        shadowed.iter_mut().for_each(|(_, block)| block.release(&mut asm));
        rewrite::leave(&mut asm, request, None, last.next());
    }
    shadowed.into_iter().for_each(|(_, block)| block.emit_cold_calls(&mut asm));
    let call = steps.last().filter(|last| matches!(last.kind, InsnKind::Call | InsnKind::IndirectCall));
    let links = asm.finish()?;
    // An instruction that cannot be fetched has no bytes, but the block is about its address too.
    let len = len + usize::from(steps.last().is_some_and(|last| last.bytes.is_empty()));
    let return_address = call.map(Step::next);
    let is_cut = steps.last().is_some_and(|last| last.kind.falls_through() && last.kind != InsnKind::Branch);
    Ok(Block { entry, len: len as u32, links, return_address, is_cut, volatile: fetched.volatile })
}

fn decode_block<'a>(
    request: &BlockRequest<'_>,
    bytes: &'a [u8],
    volatile: bool,
    infos: &mut InstructionInfoFactory,
) -> Vec<Step<'a>> {
    let mut decoder = decode::decoder(bytes, request.pc);
    let mut steps = Vec::with_capacity(MAX_BLOCK.into());
    loop {
        let start = decoder.position();
        let instruction = decoder.decode();
        let kind = decode::classify(&instruction);
        let mut step = Step { instruction, kind, bytes: &bytes[start..decoder.position()] };
        if request.mode.experiment {
            experiment::retarget(request, &mut step);
        }
        let is_last = !kind.falls_through()
            || steps.len() + 1 == usize::from(request.exactly.unwrap_or(MAX_BLOCK))
            || (request.exactly.is_none() && kind == InsnKind::Branch && (request.ends_before)(step.next()))
            // A store may rewrite the very next instruction.
            || (volatile && decode::may_write_code(infos.info(&instruction)));
        steps.push(step);
        if is_last {
            // Shadows are tested by a comparison's neighbours, so it had better not be parted from its branch.
            if request.mode.shadows && request.exactly.is_none() && kind.falls_through() {
                let branch = steps.iter().rposition(|step| step.kind == InsnKind::Branch);
                steps.truncate(branch.map_or(steps.len(), |index| index + 1));
            }
            return steps;
        }
    }
}
