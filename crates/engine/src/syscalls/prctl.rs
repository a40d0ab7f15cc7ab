//! prctl and arch_prctl, whose first argument chooses what they do.

use std::ops::RangeInclusive;

use syscalls::Sysno;

use super::builder::{CallBuilder, INT, LONG};
use super::call::Plan;

const TASK_NAME: u64 = 16;

const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
const PR_GET_IO_FLUSHER: i32 = 58;
const PR_GET_AUXV: i32 = 0x4155_5856;

pub const ARCH_SET_GS: i32 = 0x1001;
pub const ARCH_SET_FS: i32 = 0x1002;
pub const ARCH_GET_FS: i32 = 0x1003;
pub const ARCH_GET_GS: i32 = 0x1004;
const ARCH_GET_CPUID: i32 = 0x1011;
const ARCH_SET_CPUID: i32 = 0x1012;
const ARCH_REQ_XCOMP_PERM: i32 = 0x1023;
/// Everything newer: AMX state, moving the vDSO, CET, tagged addresses and shadow stacks.
const ARCH_EXTENSIONS: RangeInclusive<i32> = 0x1021..=0x5fff;

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    match syscall {
        Sysno::prctl => generic(call),
        Sysno::arch_prctl => architectural(call),
        _ => Plan::Unlisted,
    }
}

fn generic(call: CallBuilder) -> Plan {
    use libc::*;
    match call.int(0) {
        // These would take the tracer's translated code or its syscalls away.
        PR_SET_TSC if call.int(1) == PR_TSC_SIGSEGV => return Plan::decline("PR_SET_TSC", EINVAL),
        PR_SET_MDWE => return Plan::decline("PR_SET_MDWE", EINVAL),
        PR_SET_SYSCALL_USER_DISPATCH => return Plan::decline("PR_SET_SYSCALL_USER_DISPATCH", EINVAL),
        PR_SET_MM => match call.int(1) {
            PR_SET_MM_MAP_SIZE => call.out(2, INT),
            PR_SET_MM_ARG_START..=PR_SET_MM_ENV_END => call,
            // The rest can move the break.
            _ => return Plan::decline("PR_SET_MM", EPERM),
        },

        PR_GET_NAME => call.out(1, TASK_NAME),
        PR_GET_PDEATHSIG | PR_GET_TSC | PR_GET_CHILD_SUBREAPER => call.out(1, INT),
        PR_GET_TID_ADDRESS => call.out(1, LONG),
        PR_GET_AUXV => call.out_bytes(1),
        PR_SCHED_CORE => call.may_change(4, LONG),

        PR_SET_NAME | PR_SET_PDEATHSIG | PR_SET_CHILD_SUBREAPER | PR_SET_PTRACER | PR_SET_VMA => call,
        PR_GET_DUMPABLE | PR_SET_DUMPABLE | PR_GET_SECCOMP | PR_GET_MDWE | PR_GET_IO_FLUSHER => call,
        PR_GET_KEEPCAPS | PR_SET_KEEPCAPS | PR_CAPBSET_READ | PR_CAPBSET_DROP | PR_CAP_AMBIENT => call,
        PR_GET_SECUREBITS | PR_SET_SECUREBITS | PR_GET_NO_NEW_PRIVS | PR_SET_NO_NEW_PRIVS => call,
        PR_GET_TIMERSLACK | PR_SET_TIMERSLACK | PR_GET_TIMING | PR_SET_TIMING => call,
        PR_GET_THP_DISABLE | PR_SET_THP_DISABLE | PR_GET_MEMORY_MERGE | PR_SET_MEMORY_MERGE => call,
        PR_GET_SPECULATION_CTRL | PR_SET_SPECULATION_CTRL | PR_MCE_KILL | PR_MCE_KILL_GET => call,
        // The recorder keeps filters itself, and passes on only a mode that does not exist.
        PR_SET_SECCOMP | PR_SET_TSC => call,
        PR_TASK_PERF_EVENTS_DISABLE | PR_TASK_PERF_EVENTS_ENABLE => call,
        _ => return Plan::Unlisted,
    }
    .run()
}

fn architectural(call: CallBuilder) -> Plan {
    match call.int(0) {
        ARCH_GET_FS | ARCH_GET_GS => call.out(1, LONG).run(),
        ARCH_SET_FS | ARCH_SET_GS | ARCH_GET_CPUID => call.run(),
        ARCH_SET_CPUID => Plan::decline("ARCH_SET_CPUID", libc::ENODEV),
        ARCH_REQ_XCOMP_PERM => Plan::decline("ARCH_REQ_XCOMP_PERM", libc::EINVAL),
        // As a kernel without them would answer.
        code if ARCH_EXTENSIONS.contains(&code) => Plan::Decline { errno: libc::EINVAL, case: None },
        _ => Plan::Unlisted,
    }
}
