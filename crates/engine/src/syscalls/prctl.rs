//! prctl and arch_prctl, whose first argument chooses what they do.

use std::ops::RangeInclusive;

use syscalls::Sysno;

use super::builder::{CallBuilder, INT, LONG};
use super::call::Plan;

const TASK_NAME: u64 = 16;

const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
const PR_GET_CFI: i32 = 80;
const PR_SET_CFI: i32 = 81;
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
        PR_SET_CFI => return Plan::decline("PR_SET_CFI", EINVAL),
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
        PR_GET_CFI => call.may_change(2, LONG),
        PR_SCHED_CORE => call.may_change(4, LONG),

        // The other options up to that one store nothing, or are for other processors.
        0..=PR_SET_CFI | PR_SET_PTRACER | PR_SET_VMA => call,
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
