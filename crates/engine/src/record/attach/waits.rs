//! The syscalls that threads are waiting in when they are stopped.
//!
//! Stopping a thread wakes it as a signal would. Most calls then come back with one of the kernel's `ERESTART*`
//! codes, and are made again when the thread goes on, unless a handler runs first. They are left in just that state,
//! so a signal that comes meanwhile still interrupts them. The few that give `EINTR` are put into it.

use std::io;

use iced_x86::{FlowControl, InstructionInfoFactory};
use raconteur_core::arch::gpr_of;
use raconteur_core::model::Gpr::{self, Rax};
use raconteur_core::model::{GuestAddr, Registers};

use super::code::SYSCALL;
use super::injector::before_call;
use super::sleepers::is_epoll_wait;
use crate::record::ignored_signals::ERESTARTNOHAND;
use crate::record::space::Space;
use crate::record::task::{CallKind, Pending, syscall_in};
use crate::syscalls::{self, Plan};
use crate::tracee::{Tracee, is_restart};

/// The kernel has kept the call's deadline, and goes on with `restart_syscall`.
pub const ERESTART_RESTARTBLOCK: i64 = -516;

/// If a stopped thread's call has failed with `EINTR`, has it made again unless a handler runs.
pub fn undo_interruption(tracee: Tracee) -> io::Result<()> {
    let (mut registers, call) = tracee.registers_and_call()?;
    // An interrupted `close` has closed its descriptor.
    if registers[Rax] as i64 == -i64::from(libc::EINTR) && call.is_some_and(|it| it != libc::SYS_close as u64)
    {
        registers[Rax] = -ERESTARTNOHAND as u64;
        tracee.set_registers(&registers, call)?;
    }
    Ok(())
}

impl Space {
    /// Of a thread at rest: its registers as the trace has them, and the call that it is in.
    pub fn inherit_call(&mut self, tracee: Tracee) -> io::Result<(Registers, Option<Box<Pending>>)> {
        let (mut host, call) = self.registers_at_rest(tracee)?;
        let Some(number) = call else { return Ok((host, None)) };
        let result = host[Rax] as i64;
        let is_restarted = number == libc::SYS_restart_syscall as u64;
        let before = before_call(host, if is_restarted { self.restarted_call(&host) as u64 } else { number });
        let mut pending = Pending::of(&before, CallKind::Inherited);
        // Any other call is made from its start, and is planned then.
        if (result == ERESTART_RESTARTBLOCK || result > 0 || is_epoll_wait(pending.number))
            && let Plan::Run(call) = syscalls::plan(pending.number as u64, pending.arguments, self)
        {
            pending.kind = CallKind::Listed(call);
        }
        if !is_restart(result) && !self.go_on_with_transfer(tracee, &mut pending, &mut host)? {
            return Ok((host, None));
        }
        pending.interrupted = Some(host[Rax] as i64);
        Ok((before, Some(pending)))
    }

    /// A thread that is just about to make a `restart_syscall` is put back into the call that this resumes.
    fn registers_at_rest(&self, tracee: Tracee) -> io::Result<(Registers, Option<u64>)> {
        let (mut registers, mut call) = tracee.registers_and_call()?;
        let number = libc::SYS_restart_syscall as u64;
        if registers[Rax] == number && self.guest().fetch(registers.pc, SYSCALL.len()).bytes == SYSCALL {
            (registers.pc, call) = (registers.pc + SYSCALL.len() as u64, Some(number));
            registers[Rax] = ERESTART_RESTARTBLOCK as u64;
            tracee.set_registers(&registers, call)?;
        }
        Ok((registers, call))
    }

    /// Which of the four calls that use it a `restart_syscall` stands for. Only its arguments are left to tell.
    fn restarted_call(&self, registers: &Registers) -> i64 {
        use libc::{FUTEX_CMD_MASK, FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAIT_BITSET};
        let (_, [first, second, third, fourth, ..]) = syscall_in(registers);
        let is_pointer = |word| self.map.find(GuestAddr(word)).is_some();
        let is_futex_wait = matches!(second as i32 & FUTEX_CMD_MASK, FUTEX_WAIT | FUTEX_WAIT_BITSET);
        if !is_pointer(first) && is_pointer(third) {
            libc::SYS_clock_nanosleep
        } else if is_pointer(first) && (second == 0 || is_pointer(second)) {
            libc::SYS_nanosleep
        } else if is_futex_wait && second as i32 & FUTEX_PRIVATE_FLAG != 0 && is_pointer(fourth) {
            libc::SYS_futex
        } else {
            libc::SYS_poll
        }
    }

    /// Whether the code at `pc` comes to a call or a return without reading `register`, which neither keeps. An
    /// argument of the syscall before it may then be changed for good.
    pub fn is_dead(&self, register: Gpr, mut pc: GuestAddr) -> bool {
        const LONGEST_WRAPPER: usize = 32;
        let mut infos = InstructionInfoFactory::new();
        for _ in 0..LONGEST_WRAPPER {
            let instruction = self.guest().instruction_at(pc);
            if infos
                .info(&instruction)
                .used_registers()
                .iter()
                .any(|it| gpr_of(it.register()) == Some(register))
            {
                return false;
            }
            match instruction.flow_control() {
                FlowControl::Next | FlowControl::ConditionalBranch => pc = GuestAddr(instruction.next_ip()),
                FlowControl::Return => return true,
                // iced counts `syscall` as a call.
                _ => return instruction.is_call_near(),
            }
        }
        false
    }
}
