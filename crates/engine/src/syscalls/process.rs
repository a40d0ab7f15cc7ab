//! A process's identity, limits, scheduling and memory policy, and waiting for its children.

use raconteur_core::model::PAGE_SIZE;
use syscalls::Sysno::{self, *};

use super::builder::{CallBuilder, INT, LONG, TIMESPEC};
use super::call::{Extent, Plan, When};

const RUSAGE: u64 = 144;
const RLIMIT: u64 = 16;
const CAPABILITY_HEADER: u64 = 8;
/// Versions 2 and 3 have two sets of masks. Version 1 has one.
const CAPABILITY_DATA: u64 = 24;
/// The start of a `siginfo_t`, up to and including `si_status`.
const CHILD_SIGINFO: u64 = 28;

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    match syscall {
        wait4 => {
            let (waits, reaped) = (!call.has_flag(2, libc::WNOHANG), When::AtLeast(1));
            call.out_when(reaped, 1, INT).out_when(reaped, 3, RUSAGE).blocks_if(waits)
        }
        waitid => wait_for_id(call),
        sched_yield => call.blocks(),

        getpid | getppid | gettid | getuid | geteuid | getgid | getegid => call,
        getpgrp | getpgid | getsid | setpgid | setsid => call,
        setuid | setreuid | setresuid | setfsuid => call,
        setgid | setregid | setresgid | setfsgid | setgroups => call,
        getresuid | getresgid => call.out(0, INT).out(1, INT).out(2, INT),
        getgroups => call.out_items(1, call.count(0), INT),
        // A header with an unknown version is given the kernel's.
        capget => call.may_change(0, CAPABILITY_HEADER).may_change(1, CAPABILITY_DATA),
        capset => call.may_change(0, CAPABILITY_HEADER),
        personality | unshare | setns | kcmp | pidfd_open | pidfd_getfd | process_mrelease => call,
        set_tid_address | set_robust_list => call,
        get_robust_list => call.out(1, LONG).out(2, LONG),
        process_vm_readv => call.out_vector(1),

        getrlimit => call.out(1, RLIMIT),
        prlimit64 => call.out(3, RLIMIT),
        getrusage => call.out(1, RUSAGE),
        setrlimit | getpriority | setpriority | ioprio_get | ioprio_set => call,

        getcpu => call.out(0, INT).out(1, INT),
        sched_getparam => call.out(1, INT),
        sched_rr_get_interval => call.out(1, TIMESPEC),
        sched_getaffinity => call.out_items(2, u64::from(call.arg(1) as u32), 1),
        sched_getattr => call.may_change(1, call.count(2)),
        // With E2BIG, the size that the kernel expects is stored.
        sched_setattr => call.may_change(1, INT),
        sched_setparam | sched_setscheduler | sched_getscheduler | sched_setaffinity => call,
        sched_get_priority_max | sched_get_priority_min => call,

        // It may fail on a hole, after the pages before that.
        mincore => call.in_out(2, call.arg(1).div_ceil(PAGE_SIZE)),
        get_mempolicy => {
            let mask = call.arg(2).saturating_sub(1).div_ceil(64) * LONG;
            call.out(0, INT).in_out(1, mask)
        }
        move_pages => call.may_change(4, call.arg(1).saturating_mul(INT)),
        mlock | mlock2 | munlock | mlockall | munlockall => call,
        mbind | set_mempolicy | set_mempolicy_home_node | migrate_pages => call,
        _ => return Plan::Unlisted,
    }
    .run()
}

/// Six fields of the `siginfo_t` are stored whatever the result, and the usage only for a child.
fn wait_for_id(call: CallBuilder) -> CallBuilder {
    let fields = Extent::Fields(vec![0..12, 16..CHILD_SIGINFO]);
    call.add_output(call.at(2), CHILD_SIGINFO, When::Always, fields);
    call.may_change(4, RUSAGE).blocks_if(!call.has_flag(3, libc::WNOHANG))
}
