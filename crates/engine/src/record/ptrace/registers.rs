//! The requests for a parked thread's registers.
//!
//! The general ones are the program's own, never those of the code cache: LeakSanitizer must find a pointer that is only
//! in r11. The vector registers and the watchpoints are the real ones. A hardware breakpoint cannot be, since the code runs
//! elsewhere, so a thread that has one is stepped.

use std::mem::offset_of;
use std::ops::Range;

use libc::*;
use raconteur_core::model::{GuestAddr, Pid};

use super::requests::{Answer, Refusal, Reply};
use crate::record::supervisor::StopHandler;
use crate::syscalls::{ARCH_GET_FS, ARCH_GET_GS, ARCH_SET_FS, ARCH_SET_GS};
use crate::tracee::{DEBUG_REGISTERS, NT_X86_XSTATE, Tracee, UserRegisters, registers_of, user_registers};

const PTRACE_ARCH_PRCTL: u32 = 30;
const FS_BASE: usize = offset_of!(user_regs_struct, fs_base);
const GS_BASE: usize = offset_of!(user_regs_struct, gs_base);
const GENERAL_LEN: usize = size_of::<UserRegisters>();
/// `NT_FPREGSET` is the start of the XSAVE area.
const FXSAVE_LEN: usize = 512;
/// The words of that area that name its components: those that there are, and those in use.
const COMPONENTS: [usize; 2] = [464 / 8, 512 / 8];
/// The x87 and SSE components.
const LEGACY_COMPONENTS: u8 = 3;
/// The kernel's `struct user`, which is two words longer than the C library's.
const USER_LEN: usize = size_of::<user>() + 16;
const DEBUG_AREA: Range<usize> = DEBUG_REGISTERS..DEBUG_REGISTERS + 8 * 8;
const DEBUG_CONTROL: usize = 7;
const USER_HALF: u64 = 1 << 47;

impl StopHandler<'_, '_> {
    pub(super) fn ask_of_registers(&mut self, request: u32, tid: Pid, addr: u64, data: u64) -> Answer {
        let (general, floating) = (NT_PRSTATUS as usize, NT_FPREGSET as usize);
        let span = || -> Result<_, i32> {
            let [base, len] = [self.load(data)?, self.load(data.wrapping_add(8))?].map(u64::from_le_bytes);
            Ok((base, len as usize))
        };
        match request {
            PTRACE_GETREGS => Ok(Reply::storing(data, self.register_set(tid, general)?)),
            PTRACE_GETFPREGS => Ok(Reply::storing(data, self.register_set(tid, floating)?)),
            PTRACE_SETREGS => self.change_set(tid, general, (data, GENERAL_LEN)).map(|_| Reply::default()),
            PTRACE_SETFPREGS => self.change_set(tid, floating, (data, FXSAVE_LEN)).map(|_| Reply::default()),
            PTRACE_GETREGSET => {
                let ((base, room), mut bytes) = (span()?, self.register_set(tid, addr as usize)?);
                bytes.truncate(room);
                let mut reply = Reply::storing(data + 8, bytes.len().to_le_bytes());
                reply.writes.push((GuestAddr(base), bytes));
                Ok(reply)
            }
            PTRACE_SETREGSET => {
                let given = span()?;
                Ok(Reply::storing(data + 8, self.change_set(tid, addr as usize, given)?.to_le_bytes()))
            }
            PTRACE_PEEKUSER | PTRACE_POKEUSER if !addr.is_multiple_of(8) || addr as usize >= USER_LEN => {
                Err(EIO.into())
            }
            PTRACE_PEEKUSER => Ok(Reply::storing(data, self.user_word(tid, addr as usize)?.to_le_bytes())),
            PTRACE_POKEUSER => self.change_user_word(tid, addr as usize, data).map(|()| Reply::default()),
            PTRACE_ARCH_PRCTL => match data as i32 {
                ARCH_GET_FS => Ok(Reply::storing(addr, self.user_word(tid, FS_BASE)?.to_le_bytes())),
                ARCH_GET_GS => Ok(Reply::storing(addr, self.user_word(tid, GS_BASE)?.to_le_bytes())),
                ARCH_SET_FS => self.change_user_word(tid, FS_BASE, addr).map(|()| Reply::default()),
                ARCH_SET_GS => self.change_user_word(tid, GS_BASE, addr).map(|()| Reply::default()),
                _ => Err(EINVAL.into()),
            },
            PTRACE_PEEKSIGINFO => Err(Refusal::Declined("PTRACE_PEEKSIGINFO".into(), EIO)),
            _ => Err(Refusal::Declined(format!("request {request:#x}"), EIO)),
        }
    }

    fn general_registers(&mut self, tid: Pid) -> Result<UserRegisters, i32> {
        self.all.parked(tid).map(|(_, stop)| user_registers(&stop.registers, stop.call))
    }

    fn change_general_registers(&mut self, tid: Pid, words: UserRegisters) -> Result<(), Refusal> {
        let ((_, stop), (registers, call)) = (self.all.parked(tid)?, registers_of(words));
        if registers.fs_base.max(registers.gs_base) >= USER_HALF {
            return Err(EIO.into());
        }
        stop.has_new_registers |= (registers, call) != (stop.registers, stop.call);
        (stop.registers, stop.call) = (registers, call);
        Ok(())
    }

    fn register_set(&mut self, tid: Pid, kind: usize) -> Result<Vec<u8>, Refusal> {
        match kind as i32 {
            NT_PRSTATUS => Ok(self.general_registers(tid)?.map(u64::to_le_bytes).concat()),
            NT_FPREGSET => Ok(Tracee(tid).xsave_area()?[..FXSAVE_LEN].to_vec()),
            _ if kind == NT_X86_XSTATE => {
                // They must agree with what `cpuid` tells the tracer.
                let mut area = Tracee(tid).xsave_area()?;
                for index in COMPONENTS {
                    let word = &mut area.as_chunks_mut().0[index];
                    *word = (u64::from_le_bytes(*word) & self.all.cpu.xcr0).to_le_bytes();
                }
                Ok(area)
            }
            _ => Err(EINVAL.into()),
        }
    }

    /// Lays the tracer's bytes over the start of a set, and says how many that took.
    fn change_set(&mut self, tid: Pid, kind: usize, (addr, len): (u64, usize)) -> Result<usize, Refusal> {
        let mut bytes = self.register_set(tid, kind)?;
        let len = len.min(bytes.len());
        self.space.memory.read_exact(GuestAddr(addr), &mut bytes[..len]).map_err(|_| EFAULT)?;
        if kind == NT_PRSTATUS as usize {
            let words = std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
            return self.change_general_registers(tid, words).map(|()| len);
        }
        let mut area = Tracee(tid).xsave_area()?;
        area[COMPONENTS[1] * 8] |= LEGACY_COMPONENTS;
        area[..len].copy_from_slice(&bytes[..len]);
        Tracee(tid).set_xsave_area(&area)?;
        self.all.parked(tid)?.1.has_new_vectors = true;
        Ok(len)
    }

    fn user_word(&mut self, tid: Pid, offset: usize) -> Result<u64, Refusal> {
        Ok(match DEBUG_AREA.contains(&offset).then(|| (offset - DEBUG_REGISTERS) / 8) {
            Some(index) => Tracee(tid).debug_register(index)?,
            None => self.general_registers(tid)?.get(offset / 8).copied().unwrap_or(0),
        })
    }

    fn change_user_word(&mut self, tid: Pid, offset: usize, value: u64) -> Result<(), Refusal> {
        match DEBUG_AREA.contains(&offset).then(|| (offset - DEBUG_REGISTERS) / 8) {
            Some(DEBUG_CONTROL) => {
                Tracee(tid).set_debug_register(DEBUG_CONTROL, value)?;
                self.all.parked(tid)?.0.debug_control = value;
            }
            Some(index) => Tracee(tid).set_debug_register(index, value)?,
            None => {
                let mut words = self.general_registers(tid)?;
                *words.get_mut(offset / 8).ok_or(EIO)? = value;
                self.change_general_registers(tid, words)?;
            }
        }
        Ok(())
    }
}
