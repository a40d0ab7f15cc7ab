//! Runs, on the program's behalf, the instructions whose results differ between runs.
#![allow(unsafe_code)]

use std::arch::x86_64::{__cpuid_count, __rdtscp, _rdtsc, _xgetbv};
use std::hash::{BuildHasher, RandomState};

use iced_x86::{Instruction, Mnemonic, Register};
use raconteur_core::arch::gpr_of;
use raconteur_core::model::Gpr::{self, Rax, Rbx, Rcx, Rdx};
use raconteur_core::model::{GuestAddr, Registers};
use raconteur_core::trace::{Effect, RecordedCpu};

use crate::cpu;

const CARRY_FLAG: u64 = 1;
const ZERO_FLAG: u64 = 0x40;
const ARITHMETIC_FLAGS: u64 = 0x8d5;

/// The registers after `instruction`, or `None` if it faults.
pub fn execute(instruction: &Instruction, before: &Registers, cpu: &RecordedCpu) -> Option<Registers> {
    let mut after = Registers { pc: GuestAddr(instruction.next_ip()), ..*before };
    let mut give_pair = |value: u64| (after[Rdx], after[Rax]) = (value >> 32, value & 0xffff_ffff);
    match instruction.mnemonic() {
        Mnemonic::Cpuid => {
            let answer = cpu::cpuid(cpu, before[Rax] as u32, before[Rcx] as u32);
            [after[Rax], after[Rbx], after[Rcx], after[Rdx]] = answer.map(u64::from);
        }
        Mnemonic::Rdtsc => give_pair(time_stamp()),
        Mnemonic::Rdtscp => {
            let (time, processor) = time_and_processor();
            give_pair(time);
            after[Rcx] = processor;
        }
        Mnemonic::Xgetbv if before[Rcx] as u32 == 0 => give_pair(cpu.xcr0),
        Mnemonic::Rdpid => after[gpr_of(instruction.op0_register())?] = time_and_processor().1,
        Mnemonic::Rdrand | Mnemonic::Rdseed => {
            let (operand, random) = (instruction.op0_register(), RandomState::new().hash_one(0));
            store(&mut after, operand, random)?;
            after.flags = after.flags & !ARITHMETIC_FLAGS | CARRY_FLAG;
        }
        Mnemonic::Lsl => {
            let limit = segment_limit(before[gpr_of(instruction.op1_register())?]);
            if let Some(limit) = limit {
                store(&mut after, instruction.op0_register(), limit)?;
            }
            after.flags = after.flags & !ZERO_FLAG | limit.map_or(0, |_| ZERO_FLAG);
        }
        _ => return None,
    }
    Some(after)
}

/// Replaces what [`execute`] has said of the processor with the truth.
pub fn show_real_processor(instruction: &Instruction, before: &Registers, after: &mut Registers) {
    if instruction.mnemonic() == Mnemonic::Cpuid {
        let real = __cpuid_count(before[Rax] as u32, before[Rcx] as u32);
        [after[Rax], after[Rbx], after[Rcx], after[Rdx]] =
            [real.eax, real.ebx, real.ecx, real.edx].map(u64::from);
    } else if instruction.mnemonic() == Mnemonic::Xgetbv && is_x86_feature_detected!("xsave") {
        // SAFETY: the processor has it.
        let components = unsafe { _xgetbv(0) };
        (after[Rdx], after[Rax]) = (components >> 32, components & 0xffff_ffff);
    }
}

fn store(registers: &mut Registers, operand: Register, value: u64) -> Option<()> {
    let whole = &mut registers[gpr_of(operand)?];
    *whole = match operand.size() {
        2 => *whole & !0xffff | value & 0xffff,
        4 => value & 0xffff_ffff,
        _ => value,
    };
    Some(())
}

/// Linux keeps the processor's number in the limit of a segment. Every process has the same segments.
fn segment_limit(selector: u64) -> Option<u64> {
    let (limit, is_valid): (u64, u8);
    // SAFETY: `lsl` takes no memory, and does not fault on any selector.
    unsafe {
        std::arch::asm!("lsl {0}, {1:e}", "setz {2}", out(reg) limit, in(reg) selector, out(reg_byte) is_valid);
    }
    (is_valid != 0).then_some(limit)
}

/// What an event must hold to lead from `before` to `after`.
pub fn effects(before: &Registers, after: &Registers) -> Vec<Effect> {
    if before.flags != after.flags {
        return vec![Effect::Registers(Box::new(*after))];
    }
    let changed = Gpr::ALL.into_iter().filter(|&register| before[register] != after[register]);
    changed.map(|register| Effect::Register(register, after[register])).collect()
}

pub fn time_stamp() -> u64 {
    // SAFETY: every x86-64 processor has `rdtsc`.
    unsafe { _rdtsc() }
}

fn time_and_processor() -> (u64, u64) {
    let mut processor = 0;
    // SAFETY: it writes only `processor`. Without `rdtscp`, the program would have faulted too.
    let time = unsafe { __rdtscp(&raw mut processor) };
    (time, processor.into())
}
