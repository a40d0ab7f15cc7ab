//! Has a thread of an attached process make syscalls for us, so that it survives our death at any point.
//!
//! The calls are made from the end of the vDSO. The code that follows there is written anew for each thread: it
//! restores that thread's signal mask and registers, and jumps to where it was. It runs only if we are gone.

use std::io;

use raconteur_core::model::Gpr::{self, R11, Rax, Rcx};
use raconteur_core::model::{GuestAddr, Registers, Signal};

use super::code::{self, SYSCALL};
use super::seize::come_to_rest;
use super::vdso::Vdso;
use super::waits::ERESTART_RESTARTBLOCK;
use crate::tracee::{ProcessMemory, PtraceStop, Tracee, errno_of, is_restart};

pub struct Injector {
    tracee: Tracee,
    gate: GuestAddr,
    registers: Registers,
}

impl Injector {
    /// Lends a thread to `work`, and gives it back at rest. It must not be stopped at a signal. If it is entering a
    /// syscall, it is put back before that.
    pub fn with<T>(
        tracee: Tracee,
        memory: &ProcessMemory,
        vdso: Vdso,
        work: impl FnOnce(&Injector) -> io::Result<T>,
    ) -> io::Result<(T, PtraceStop)> {
        let (mut registers, mut call) = tracee.registers_and_call()?;
        let is_entering = tracee.is_entering();
        if let Some(number) = call.take_if(|_| is_entering) {
            registers = before_call(registers, number);
        }
        let (place, mask) = (vdso.injection_code(), tracee.signal_mask()?);
        memory.write(place, &restoring_code(place, mask, &as_resumed(registers, call)))?;
        let gate = place + size_of_val(&mask) as u64;
        let at_gate = Registers { pc: gate + SYSCALL.len() as u64, ..registers };
        tracee.set_registers(&at_gate, is_entering.then_some(libc::SYS_getpid as u64))?;
        tracee.set_signal_mask(u64::MAX)?;

        let outcome = work(&Injector { tracee, gate, registers });
        tracee.set_signal_mask(mask)?;
        // The end of the `getpid` must come first, since it writes its result.
        tracee.set_registers(&at_gate, None)?;
        tracee.set_registers(&registers, call)?;
        let stop = come_to_rest(tracee, PtraceStop::SyscallDone)?;
        Ok((outcome?, stop))
    }

    /// Gives the call's result, or the error that it returned.
    pub fn call(&self, number: i64, arguments: &[u64]) -> io::Result<io::Result<u64>> {
        let mut registers = Registers { pc: self.gate, ..self.registers };
        registers[Rax] = number as u64;
        for (index, register) in Gpr::SYSCALL_ARGUMENTS.into_iter().enumerate() {
            registers[register] = arguments.get(index).copied().unwrap_or(0);
        }
        self.tracee.set_registers(&registers, None)?;
        self.tracee.resume()?;
        loop {
            match self.tracee.wait()? {
                PtraceStop::SyscallDone => match self.tracee.registers()?[Rax] as i64 {
                    result if is_restart(result) => self.tracee.resume()?,
                    result => {
                        return Ok(errno_of(result)
                            .map(io::Error::from_raw_os_error)
                            .map_or(Ok(result as u64), Err));
                    }
                },
                // It cannot be blocked. The thread stops for it once it is at rest again.
                PtraceStop::Signal(signal @ Signal(libc::SIGSTOP)) => self.tracee.resume_with(signal)?,
                PtraceStop::Signal(signal) => return Err(io::Error::other(format!("it got {signal}"))),
                _ => self.tracee.resume()?,
            }
        }
    }
}

/// The registers with which a thread came to the `syscall` instruction that it has just passed.
pub fn before_call(mut registers: Registers, number: u64) -> Registers {
    registers.pc = GuestAddr(registers.pc.0 - SYSCALL.len() as u64);
    registers[Rax] = number;
    registers
}

/// What the kernel makes of a stopped thread's registers if no handler runs.
fn as_resumed(registers: Registers, call: Option<u64>) -> Registers {
    match (call, registers[Rax] as i64) {
        (Some(_), ERESTART_RESTARTBLOCK) => before_call(registers, libc::SYS_restart_syscall as u64),
        (Some(number), result) if is_restart(result) => before_call(registers, number),
        _ => registers,
    }
}

/// For `place`: the mask, the gate, and the way back.
fn restoring_code(place: GuestAddr, mask: u64, registers: &Registers) -> Vec<u8> {
    let [how, new, old, len, ..] = Gpr::SYSCALL_ARGUMENTS;
    let set_mask = [
        (Rax, libc::SYS_rt_sigprocmask as u64),
        (how, libc::SIG_SETMASK as u64),
        (new, place.0),
        (old, 0),
        (len, 8),
    ];
    let mut bytes = [&mask.to_le_bytes()[..], &SYSCALL].concat();
    bytes.extend(set_mask.into_iter().flat_map(|(register, value)| code::set(register, value)));
    bytes.extend(SYSCALL);
    let used = Gpr::SYSCALL_ARGUMENTS.into_iter().chain([Rax, Rcx, R11]);
    bytes.extend(used.flat_map(|register| code::set(register, registers[register])));
    bytes.extend(code::jump(registers.pc));
    bytes
}
