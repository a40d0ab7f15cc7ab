//! The registers by their roles, in the System V ABI and in Linux's, and by their names and numbers in tools.

use crate::model::Gpr::*;
use crate::model::{Gpr, GuestAddr, Registers};

/// What a function may use below its stack pointer (System V ABI, 3.2.2).
pub const RED_ZONE: u64 = 128;

/// gdb's names for the registers that have a role.
pub const PC_NAME: &str = "rip";
pub const SP_NAME: &str = "rsp";
pub const FLAGS_NAME: &str = "eflags";
/// gdb's expressions for what a function has just returned.
pub const RETURNED_INTEGER: &str = "$rax";
pub const RETURNED_FLOAT: &str = "$xmm0.v4_float[0]";
pub const RETURNED_DOUBLE: &str = "$xmm0.v2_double[0]";

const NAMES: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
    "r15",
];
const FLAG_BITS: [(u32, &str); 7] =
    [(0, "CF"), (2, "PF"), (4, "AF"), (6, "ZF"), (7, "SF"), (10, "DF"), (11, "OF")];

/// Where the low 16 bytes of a vector register lie in an XSAVE area, for the 16 that the ABI passes values in.
pub fn xsave_offset(vector: u8) -> Option<usize> {
    (vector < 16).then_some(160 + 16 * usize::from(vector))
}

impl Gpr {
    pub const STACK_POINTER: Gpr = Rsp;
    /// Only in code that keeps one. Elsewhere it is one more callee-saved register.
    pub const FRAME_POINTER: Gpr = Rbp;
    /// Where a function or a syscall leaves its result.
    pub const RETURN_VALUE: Gpr = Rax;
    /// Where a function finds its integer arguments (System V ABI, 3.2.3).
    pub const CALL_ARGUMENTS: [Gpr; 6] = [Rdi, Rsi, Rdx, Rcx, R8, R9];
    /// Where the kernel finds a syscall's arguments (syscall(2)).
    pub const SYSCALL_ARGUMENTS: [Gpr; 6] = [Rdi, Rsi, Rdx, R10, R8, R9];

    /// In the order of DWARF's numbers (System V ABI, figure 3.36). The return address follows.
    pub(crate) const BY_DWARF_NUMBER: [Gpr; 16] =
        [Rax, Rdx, Rcx, Rbx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15];
    pub const BY_GDB_NUMBER: [Gpr; 16] =
        [Rax, Rbx, Rcx, Rdx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15];

    pub(crate) const fn dwarf_number(self) -> usize {
        let mut number = 0;
        while Gpr::BY_DWARF_NUMBER[number] as u8 != self as u8 {
            number += 1;
        }
        number
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

impl Registers {
    #[inline]
    pub fn sp(&self) -> GuestAddr {
        GuestAddr(self[Gpr::STACK_POINTER])
    }

    pub fn frame_pointer(&self) -> GuestAddr {
        GuestAddr(self[Gpr::FRAME_POINTER])
    }

    /// Where the thread keeps the value that its functions' stack canaries are copied from.
    pub fn canary_address(&self) -> GuestAddr {
        GuestAddr(self.fs_base) + 0x28
    }

    /// At a call, or at a function's entry, its integer argument at `position` (from 0).
    pub fn argument(&self, position: usize) -> u64 {
        self[Gpr::CALL_ARGUMENTS[position]]
    }

    /// At a syscall instruction.
    pub fn syscall_number(&self) -> u64 {
        self[Rax]
    }

    pub fn syscall_argument(&self, position: usize) -> u64 {
        self[Gpr::SYSCALL_ARGUMENTS[position]]
    }

    /// The state after the `syscall` instruction at the pc has returned `result`.
    pub fn after_syscall(mut self, result: i64, flags: u64) -> Registers {
        self.pc = self.pc + 2;
        self.flags = flags;
        (self[Rax], self[Rcx], self[R11]) = (result as u64, self.pc.0, flags);
        self
    }

    /// Every register, under gdb's name for it.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let special = [
            (PC_NAME, self.pc.0),
            (FLAGS_NAME, self.flags),
            ("fs_base", self.fs_base),
            ("gs_base", self.gs_base),
        ];
        NAMES.into_iter().zip(self.gprs).chain(special)
    }

    /// The other way round. Any that has no `value` is 0, but for the pc, which must have one.
    pub fn from_names(value: impl Fn(&str) -> Option<u64>) -> Option<Registers> {
        let word = |name| value(name).unwrap_or(0);
        Some(Registers {
            gprs: NAMES.map(word),
            pc: GuestAddr(value(PC_NAME)?),
            flags: word(FLAGS_NAME),
            fs_base: word("fs_base"),
            gs_base: word("gs_base"),
        })
    }

    /// The names of the status flags that are set.
    pub fn set_flags(&self) -> impl Iterator<Item = &'static str> {
        FLAG_BITS.into_iter().filter(|(bit, _)| self.flags >> bit & 1 == 1).map(|(_, name)| name)
    }
}

/// Whether the processor takes it for an address at all: its top 17 bits are all alike. For one that is
/// not canonical, the kernel reports a fault with no address.
pub fn is_canonical(address: GuestAddr) -> bool {
    (address.0 as i64) << 16 >> 16 == address.0 as i64
}

/// Whether it lies in the lower half of the canonical addresses, which is the program's.
pub fn is_user_space(address: GuestAddr) -> bool {
    address.0 >> 47 == 0
}

/// Whether a constant in an instruction may be the address of a global, as it is in a program that was
/// built with `-fno-pie`. Linkers put those from 2 MiB on, and the small code model keeps them below 2 GiB.
#[inline]
pub fn may_be_fixed_address(constant: u64) -> bool {
    (1 << 21..1 << 31).contains(&constant)
}

/// Whether the function with this `code` opens with `push rbp; mov rbp, rsp`, after any `endbr64`.
pub fn sets_frame_pointer(code: &[u8]) -> bool {
    code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(code).starts_with(b"\x55\x48\x89\xe5")
}
