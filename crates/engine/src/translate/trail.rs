//! The probe that logs an instruction with its access and its main input, in one short record.
//!
//! A slice asks for all three at every instruction. Separate probes would make the code four times as long, and
//! for a short run it is translating and uploading that code which takes the time.

use iced_x86::UsedMemory;
use raconteur_core::arch::{Operand, Word, main_input_of};
use raconteur_core::model::Gpr::{Rax, Rcx};

use super::access::load_address;
use super::asm::{Asm, at};
use super::decode::InsnKind;
use super::log::{payload, spend_budget, store_header, with_scratch};
use super::output::{ProbeSite, SiteKind};
use super::request::{BlockRequest, Step};
use crate::layout::Slot;

const SETZ_CL: [u8; 3] = [0x0f, 0x94, 0xc1];
/// This many of these records are no longer than the longest other, so they count as one.
const RECORDS_PER_BUDGET: usize = SiteKind::MOST_WORDS / 3;

/// `access` is the instruction's only one.
pub fn emit_probe(
    asm: &mut Asm<'_>,
    (request, step): (&BlockRequest<'_>, &Step<'_>),
    access: Option<(&UsedMemory, SiteKind)>,
) {
    let input =
        main_input_of(&step.instruction).filter(|&input| input != Operand::Memory || access.is_some());
    let has_value = input.is_some() || step.kind == InsnKind::Branch;
    let (size, reads, writes) = match access {
        Some((_, SiteKind::Access { size, reads, writes })) => (size, reads, writes),
        _ => (0, false, false),
    };
    let (kind, number) = (SiteKind::Trail { size, reads, writes, has_value }, asm.out.sites.len());
    asm.out.sites.push(ProbeSite { pc: step.pc(), ticks: asm.state.ticks, kind });
    with_scratch(asm, |asm| {
        access.iter().for_each(|(used, _)| load_address(asm, used));
        asm.load(Rax, asm.slot(Slot::LOG_NEXT));
        store_header(asm, Rax, number as u32);
        if access.is_some() {
            asm.store(payload(0), Rcx);
        }
        if let Some(input) = input {
            let mut holder = Rcx;
            match input {
                Operand::Constant(value) => asm.set(Rcx, value),
                Operand::Register { word: Word::Gpr(gpr), .. } if !asm.state.is_borrowed(gpr) => holder = gpr,
                Operand::Register { word: Word::Gpr(gpr), .. } => asm.load(Rcx, asm.slot(Slot::saved(gpr))),
                _ => asm.load_bytes(Rcx, at(Rcx, 0), size.into()),
            }
            asm.store(payload(kind.payload_words() - 1), holder);
        }
        if step.kind == InsnKind::Branch {
            asm.set(Rcx, 0);
            asm.raw(&SETZ_CL);
            asm.store(payload(0), Rcx);
        }
        asm.lea(Rax, payload(kind.payload_words()));
        asm.store(asm.slot(Slot::LOG_NEXT), Rax);
        if step.pc() == request.pc || number.is_multiple_of(RECORDS_PER_BUDGET) {
            spend_budget(asm);
        }
    });
}
