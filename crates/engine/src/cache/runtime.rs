//! The little code that stays in the area whatever happens to the caches.

use std::io;

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use super::escape::raconteur_escape;
use crate::layout::{Area, CacheAddr, Slot};
use crate::tracee::{ProcessMemory, Tracee};
use crate::translate::{JMP_REL32, displacement};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// Three seven-byte stores and a five-byte move come before the trap routine's `syscall`.
const GATE_OFFSET: u64 = 26;

/// The trap routine's `syscall` instruction, through which every syscall of a tracee is made.
pub fn syscall_gate(area: Area) -> CacheAddr {
    area.trap() + GATE_OFFSET
}

/// Maps the area in a process that has just been exec'd. Its registers are lost.
pub fn install(tracee: Tracee, memory: &ProcessMemory, area: Area, xcr0: u64) -> io::Result<()> {
    // There is no gate yet, so the program's first instruction stands in for one.
    let entry = tracee.registers()?.pc;
    let mut original = [0; SYSCALL.len()];
    memory.read_protected(entry, &mut original);
    memory.write(entry, &SYSCALL)?;
    let [mapped, _] = mapping_calls(area).map(|(number, arguments)| tracee.inject(entry, number, &arguments));
    memory.write(entry, &original)?;
    mapped?;
    write_runtime(memory, area, xcr0)
}

pub fn write_runtime(memory: &ProcessMemory, area: Area, xcr0: u64) -> io::Result<()> {
    let masks: Vec<u8> = (0..=u8::MAX).map(|components| components & xcr0 as u8).collect();
    let trap = trap_routine(area).map_err(io::Error::other)?;
    memory.write_all(&[(area.trap().in_process(), trap), (area.xsave_masks().in_process(), masks)])
}

/// Has the trap routine go on to the escape routine, should its syscall ever return.
pub fn write_escape(memory: &ProcessMemory, area: Area) -> io::Result<()> {
    let (after, escape) = (syscall_gate(area) + SYSCALL.len() as u64, area.at_offset(Area::ESCAPE));
    let jump = [&[JMP_REL32][..], &displacement(after + 5, escape)].concat();
    memory.write_all(&[(escape.in_process(), &raconteur_escape[..]), (after.in_process(), &jump)])
}

/// The syscalls that map the area. The second fails on a kernel that has no huge pages, which is as good.
pub fn mapping_calls(area: Area) -> [(i64, [u64; 6]); 2] {
    let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    let start = area.range().start.0;
    [
        (libc::SYS_mmap, [start, Area::LEN, protection as u64, flags as u64, u64::MAX, 0]),
        // The area is sparse, and a checkpoint would copy a huge page for each slot that it wrote.
        (libc::SYS_madvise, [start, Area::LEN, libc::MADV_NOHUGEPAGE as u64, 0, 0, 0]),
    ]
}

fn trap_routine(area: Area) -> Result<Vec<u8>, IcedError> {
    let save = |slot, register| {
        let place = MemoryOperand::with_base_displ(Register::RIP, area.slot(slot).0 as i64);
        Instruction::with2(Code::Mov_rm64_r64, place, register)
    };
    let routine = [
        save(Slot::TRAP_RAX, Register::RAX)?,
        save(Slot::TRAP_RCX, Register::RCX)?,
        save(Slot::TRAP_R11, Register::R11)?,
        // The call is never made, but a container's own filter must let it through to ours.
        Instruction::with2(Code::Mov_r32_imm32, Register::EAX, libc::SYS_getpid as u32)?,
        Instruction::with(Code::Syscall),
        Instruction::with(Code::Ud2),
    ];
    let mut encoder = Encoder::new(64);
    let mut addr = area.trap();
    for instruction in &routine {
        addr = addr + encoder.encode(instruction, addr.0)? as u64;
    }
    Ok(encoder.take_buffer())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gate_is_the_trap_routines_syscall() {
        let routine = trap_routine(Area::candidates().next().unwrap()).unwrap();
        assert_eq!(routine[GATE_OFFSET as usize..][..2], SYSCALL);
    }
}
