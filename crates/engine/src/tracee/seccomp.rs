//! The seccomp filters that send syscalls to the tracer.
//!
//! Translated code calls the supervisor with a syscall rather than `int3`, because a forced SIGTRAP
//! resets the program's own handler and mask for that signal.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

use crate::layout::Area;

pub const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// No kernel has these calls. A thread is made to try one where a filter of the program's own would
/// kill it or send it SIGSYS, since nothing but a real filter does that in the same way.
pub const KILLING_SYSCALL: u32 = 0x7fff_0000;
pub const TRAPPING_SYSCALL: u32 = 0x7fff_0001;
/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;

const ADDRESS_LOWER: u32 = 8;
const ADDRESS_UPPER: u32 = 12;

const TRACE: sock_filter = statement(BPF_RET | BPF_K, libc::SECCOMP_RET_TRACE);

/// Stops at every syscall but those that the cache's own routine makes and logs.
pub fn trace_all() -> Vec<sock_filter> {
    let mut program = vec![statement(BPF_LD | BPF_W | BPF_ABS, NUMBER)];
    for (number, action) in
        [(KILLING_SYSCALL, libc::SECCOMP_RET_KILL_PROCESS), (TRAPPING_SYSCALL, libc::SECCOMP_RET_TRAP)]
    {
        program
            .extend([sock_filter { jf: 1, ..skip_if_equal(number, 0) }, statement(BPF_RET | BPF_K, action)]);
    }
    for (half, range) in [(ADDRESS_LOWER, Area::ROUTINES), (ADDRESS_UPPER, Area::UPPER_HALVES)] {
        let at_least = |value, jt, jf| sock_filter { jt, jf, ..statement(BPF_JMP | BPF_JGE | BPF_K, value) };
        program.extend([
            statement(BPF_LD | BPF_W | BPF_ABS, half),
            at_least(range.start, 0, 1),
            at_least(range.end, 0, 1),
            TRACE,
        ]);
    }
    program.push(statement(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW));
    program
}

/// A filter, as bytes, that stops at the `allowed` syscalls and kills the process at any other.
pub fn allow_only(allowed: &[i64]) -> Vec<u8> {
    let kill = statement(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS);
    let mut program = vec![
        statement(BPF_LD | BPF_W | BPF_ABS, ARCH),
        skip_if_equal(AUDIT_ARCH_X86_64, 1),
        kill,
        statement(BPF_LD | BPF_W | BPF_ABS, NUMBER),
    ];
    for (index, &number) in allowed.iter().enumerate() {
        program.push(skip_if_equal(number as u32, (allowed.len() - index) as u8));
    }
    program.extend([kill, TRACE]);
    encode(&program)
}

pub fn encode(program: &[sock_filter]) -> Vec<u8> {
    let encode =
        |op: &sock_filter| [&op.code.to_le_bytes()[..], &[op.jt, op.jf], &op.k.to_le_bytes()].concat();
    program.iter().flat_map(encode).collect()
}

const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn skip_if_equal(value: u32, skip: u8) -> sock_filter {
    sock_filter { jt: skip, ..statement(BPF_JMP | BPF_JEQ | BPF_K, value) }
}
