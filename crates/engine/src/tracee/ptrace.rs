//! The requests of ptrace(2).

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;

use libc::{c_uint, user_regs_struct};
use raconteur_core::model::{GuestAddr, Pid, Registers, Signal};

use super::unfiltered;
use crate::cpu::xsave;

/// EXITKILL is what keeps a tracee from outliving a tracer that was killed.
pub(super) const OPTIONS: i32 = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK;
/// `orig_rax` of a thread that is in no syscall. At a seccomp stop it skips the call.
const NO_SYSCALL: u64 = u64::MAX;
/// The flags that a program can change, but for the trap flag.
pub const PROGRAM_FLAGS: u64 = 0x24_0cd5;
/// The interrupt flag and bit 1, which always read as set.
pub const FIXED_FLAGS: u64 = 0x202;
pub const NT_X86_XSTATE: usize = 0x202;
/// Where they lie in `struct user`.
pub const DEBUG_REGISTERS: usize = std::mem::offset_of!(libc::user, u_debugreg);
/// Room for any processor's XSAVE area, AMX tiles included.
const XSAVE_CAPACITY: usize = 16 * 1024;

/// A traced thread. Only the thread that attached to it may use this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracee(pub Pid);

impl Tracee {
    pub(super) fn attach(self) -> io::Result<()> {
        self.request(libc::PTRACE_SEIZE, 0, OPTIONS as usize)
    }

    /// Runs on until the next stop.
    pub fn resume(self) -> io::Result<()> {
        self.request(unfiltered::resumption(), 0, 0)
    }

    /// From a signal's stop: lets the signal take effect.
    pub fn resume_with(self, signal: Signal) -> io::Result<()> {
        self.request(unfiltered::resumption(), 0, signal.0 as usize)
    }

    /// Lets the syscall at which it is stopped run, and stops again at its end.
    pub fn run_syscall(self) -> io::Result<()> {
        self.request(libc::PTRACE_SYSCALL, 0, 0)
    }

    /// Runs one instruction or, given a signal, enters its handler and stops before it.
    pub fn step(self, signal: Option<Signal>) -> io::Result<()> {
        self.request(libc::PTRACE_SINGLESTEP, 0, signal.map_or(0, |signal| signal.0 as usize))
    }

    /// From a group stop: stays stopped until SIGCONT, and reports that.
    pub fn listen(self) -> io::Result<()> {
        self.request(libc::PTRACE_LISTEN, 0, 0)
    }

    pub fn interrupt(self) -> io::Result<()> {
        self.request(libc::PTRACE_INTERRUPT, 0, 0)
    }

    /// Lets it run on, untraced.
    pub fn detach(self) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH, 0, 0)
    }

    /// Kills its whole process. It may be dead already.
    pub fn kill(self) {
        self.send(Signal(libc::SIGKILL));
    }

    pub fn send(self, signal: Signal) {
        // SAFETY: kill(2) takes no memory. The id is ours until we reap it.
        unsafe { libc::kill(self.0.0, signal.0) };
    }

    /// Sends a signal that no other thread of its process can take.
    pub fn send_to_thread(self, signal: Signal) {
        // SAFETY: as for `send`.
        unsafe { libc::syscall(libc::SYS_tkill, self.0.0, signal.0) };
    }

    /// Whether it is in a stop, and no SIGKILL is on its way.
    pub fn is_stopped(self) -> bool {
        self.signal_mask().is_ok()
    }

    pub fn registers(self) -> io::Result<Registers> {
        Ok(self.registers_and_call()?.0)
    }

    /// With the syscall that it is in.
    pub fn registers_and_call(self) -> io::Result<(Registers, Option<u64>)> {
        // SAFETY: PTRACE_GETREGS fills a `user_regs_struct`.
        Ok(registers_of(unsafe { self.fetch(libc::PTRACE_GETREGS, 0) }?))
    }

    /// Sets the registers. With `syscall`, that is the call that it makes from a seccomp stop, or
    /// that the kernel may restart from a signal's stop; without, it is in no syscall.
    pub fn set_registers(self, registers: &Registers, syscall: Option<u64>) -> io::Result<()> {
        if syscall.is_none() {
            self.pass_entry()?;
        }
        let raw = user_registers(registers, syscall);
        self.request(libc::PTRACE_SETREGS, 0, &raw const raw as usize)
    }

    /// The XSAVE area, in this processor's layout.
    pub fn xsave_area(self) -> io::Result<Vec<u8>> {
        let mut area = vec![0; XSAVE_CAPACITY];
        let mut span = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
        self.request(libc::PTRACE_GETREGSET, NT_X86_XSTATE, &raw mut span as usize)?;
        area.truncate(span.iov_len);
        Ok(area)
    }

    /// The same in the layout of traces.
    pub fn vector_state(self) -> io::Result<Vec<u8>> {
        Ok(xsave::to_portable(&self.xsave_area()?))
    }

    pub fn set_vector_state(self, state: &[u8]) -> io::Result<()> {
        let mut area = self.xsave_area()?;
        xsave::load_portable(&mut area, state)
            .ok_or_else(|| io::Error::other("the vector state is cut short"))?;
        self.set_xsave_area(&area)
    }

    pub fn set_xsave_area(self, area: &[u8]) -> io::Result<()> {
        let span = libc::iovec { iov_base: area.as_ptr().cast_mut().cast(), iov_len: area.len() };
        self.request(libc::PTRACE_SETREGSET, NT_X86_XSTATE, &raw const span as usize)
    }

    pub fn debug_register(self, index: usize) -> io::Result<u64> {
        let mut value = 0u64;
        // SAFETY: unlike the C library's wrapper, the syscall stores one word at its last argument.
        let result = unsafe {
            libc::syscall(
                libc::SYS_ptrace,
                libc::PTRACE_PEEKUSER,
                self.0.0,
                DEBUG_REGISTERS + 8 * index,
                &raw mut value,
            )
        };
        if result == 0 { Ok(value) } else { Err(io::Error::last_os_error()) }
    }

    pub fn set_debug_register(self, index: usize, value: u64) -> io::Result<()> {
        self.request(libc::PTRACE_POKEUSER, DEBUG_REGISTERS + 8 * index, value as usize)
    }

    pub fn siginfo(self) -> io::Result<Siginfo> {
        // SAFETY: PTRACE_GETSIGINFO fills a `siginfo_t`, which `Siginfo` mirrors.
        unsafe { self.fetch(libc::PTRACE_GETSIGINFO, 0) }
    }

    pub fn set_siginfo(self, info: &Siginfo) -> io::Result<()> {
        self.request(libc::PTRACE_SETSIGINFO, 0, std::ptr::from_ref(info) as usize)
    }

    /// The new thread of a clone event, or the former id of the thread that made an exec.
    pub fn event_subject(self) -> io::Result<Tracee> {
        // SAFETY: PTRACE_GETEVENTMSG fills an unsigned long.
        let id: u64 = unsafe { self.fetch(libc::PTRACE_GETEVENTMSG, 0) }?;
        Ok(Tracee(Pid(id as i32)))
    }

    /// The signals that it blocks.
    pub fn signal_mask(self) -> io::Result<u64> {
        // SAFETY: PTRACE_GETSIGMASK fills as many bytes as `addr` says.
        unsafe { self.fetch(libc::PTRACE_GETSIGMASK, size_of::<u64>()) }
    }

    pub fn set_signal_mask(self, mask: u64) -> io::Result<()> {
        self.request(libc::PTRACE_SETSIGMASK, size_of::<u64>(), &raw const mask as usize)
    }

    /// Sets the mask of blocked signals, and returns the old one.
    pub fn swap_signal_mask(self, mask: u64) -> io::Result<u64> {
        let old = self.signal_mask()?;
        self.set_signal_mask(mask).map(|()| old)
    }

    /// Whether its `fd` and our `own` are one open file, if the kernel will say (kcmp(2)).
    pub fn shares_open_file(self, fd: RawFd, own: RawFd) -> Option<bool> {
        const KCMP_FILE: i32 = 0;
        // SAFETY: KCMP_FILE takes no memory.
        let order = unsafe { libc::syscall(libc::SYS_kcmp, self.0.0, libc::getpid(), KCMP_FILE, fd, own) };
        (order >= 0).then_some(order == 0)
    }

    /// # Safety
    /// `request` must fill exactly one `T` at its data pointer.
    pub(super) unsafe fn fetch<T>(self, request: c_uint, addr: usize) -> io::Result<T> {
        let mut value = MaybeUninit::<T>::uninit();
        self.request(request, addr, value.as_mut_ptr() as usize)?;
        // SAFETY: the request succeeded, so by the caller's promise it filled the value.
        Ok(unsafe { value.assume_init() })
    }

    pub(super) fn request(self, request: c_uint, addr: usize, data: usize) -> io::Result<()> {
        // SAFETY: each caller in this module passes numbers, or pointers to what `request` expects.
        match unsafe { libc::ptrace(request, self.0.0, addr, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

/// The words of a `user_regs_struct`.
pub type UserRegisters = [u64; size_of::<user_regs_struct>() / 8];

/// The registers, and the syscall that they are in.
#[rustfmt::skip]
pub fn registers_of(words: UserRegisters) -> (Registers, Option<u64>) {
    let [
        r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, orig_rax,
        pc, _, flags, rsp, _, fs_base, gs_base, ..
    ] = words;
    let gprs = [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15];
    let flags = flags & PROGRAM_FLAGS | FIXED_FLAGS;
    (Registers { gprs, pc: GuestAddr(pc), flags, fs_base, gs_base }, (orig_rax as i32 >= 0).then_some(orig_rax))
}

#[rustfmt::skip]
pub fn user_registers(registers: &Registers, syscall: Option<u64>) -> UserRegisters {
    let [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15] = registers.gprs;
    let Registers { pc, flags, fs_base, gs_base, .. } = *registers;
    let (orig_rax, flags) = (syscall.unwrap_or(NO_SYSCALL), flags & PROGRAM_FLAGS | FIXED_FLAGS);
    let (cs, ss, [ds, es, fs, gs]) = (0x33, 0x2b, [0; 4]);
    [
        r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, orig_rax,
        pc.0, cs, flags, rsp, ss, fs_base, gs_base, ds, es, fs, gs,
    ]
}

/// The kernel's `siginfo_t`. `subject` is the first word of its union: `si_addr`, or `si_pid`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Siginfo {
    pub signal: i32,
    pub errno: i32,
    pub code: i32,
    pub subject: u64,
    pub rest: [u64; 13],
}

impl Siginfo {
    pub const LEN: usize = size_of::<Siginfo>();

    pub fn new(signal: i32, code: i32, subject: u64) -> Siginfo {
        Siginfo { signal, errno: 0, code, subject, rest: [0; 13] }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let head = [self.signal, self.errno, self.code, 0].map(i32::to_le_bytes);
        let union = [self.subject].into_iter().chain(self.rest).flat_map(u64::to_le_bytes);
        head.into_iter().flatten().chain(union).collect()
    }

    pub fn from_bytes(bytes: &[u8; Siginfo::LEN]) -> Siginfo {
        let int = |index: usize| i32::from_le_bytes(bytes.as_chunks().0[index]);
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let rest = std::array::from_fn(|index| word(index + 3));
        Siginfo { signal: int(0), errno: int(1), code: int(2), subject: word(2), rest }
    }
}

/// The error that a raw syscall result stands for, if it is one.
pub fn errno_of(result: i64) -> Option<i32> {
    (-4095..0).contains(&result).then(|| -result as i32)
}

/// Whether a result is one of the kernel's private `ERESTART*` codes, which only a tracer sees.
pub fn is_restart(result: i64) -> bool {
    matches!(errno_of(result), Some(512..=514 | 516))
}
