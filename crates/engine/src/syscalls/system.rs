//! The machine as a whole: its name, randomness, mounts, modules, keys, security modules and performance counters.

use raconteur_core::model::AddrRange;
use syscalls::Sysno::{self, *};

use super::builder::{CallBuilder, INT, LONG};
use super::call::Plan;

const UTSNAME: u64 = 390;
const SYSINFO: u64 = 112;
/// The actions of syslog(2) that read the log. The first waits for more of it.
const SYSLOG_READ: i32 = 2;
const SYSLOG_READ_ALL: i32 = 3;
const SYSLOG_READ_CLEAR: i32 = 4;
const KEYCTL_WATCH_KEY: u32 = 32;
/// Offsets in `struct perf_event_attr`, which begins with the event's type.
const ATTRIBUTES_SIZE: u64 = 4;
const SAMPLE_PERIOD: u64 = 16;
const PERF_TYPE_BREAKPOINT: u64 = 5;

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    match syscall {
        uname => call.out(0, UTSNAME),
        sysinfo => call.out(0, SYSINFO),
        getrandom => call.out_bytes(0),
        syslog => match call.int(0) {
            action @ (SYSLOG_READ | SYSLOG_READ_ALL | SYSLOG_READ_CLEAR) => {
                call.out_items(1, call.count(2), 1).blocks_if(action == SYSLOG_READ)
            }
            _ => call,
        },
        sethostname | setdomainname | acct | vhangup | reboot | swapon | swapoff => call,
        init_module | finit_module | delete_module | kexec_load | kexec_file_load => call,

        // A FUSE server in the same program may have to answer.
        mount | umount2 => call.blocks(),
        pivot_root | open_tree | open_tree_attr | move_mount | mount_setattr => call,
        fsopen | fsconfig | fsmount | fspick => call,
        statmount => call.may_change(1, call.arg(2)),
        listmount => call.out_items(1, call.arg(2), LONG),

        // The recorder keeps filters itself, and passes on only the questions.
        seccomp => call,
        add_key => call,
        request_key => call.blocks(),
        keyctl => return key_operation(call),
        landlock_create_ruleset | landlock_add_rule | lsm_set_self_attr => call,
        // It can have every other thread do the same, and waits for them.
        landlock_restrict_self => call.blocks(),
        perf_event_open => return performance_event(call),
        lsm_get_self_attr => sized_list(call, 1),
        lsm_list_modules => sized_list(call, 0),
        _ => return Plan::Unlisted,
    }
    .run()
}

/// The next argument points to the buffer's size, which is replaced even if that is too small.
fn sized_list(call: CallBuilder, argument: usize) -> CallBuilder {
    let capacity = call.load_count(call.at(argument + 1).addr);
    call.may_change(argument, capacity).in_out(argument + 1, INT)
}

/// A counter is read as any descriptor is. Samples and breakpoints would be of the code cache's addresses.
fn performance_event(call: CallBuilder) -> Plan {
    let attributes = call.at(0).addr;
    let samples = call.load_u64(attributes + SAMPLE_PERIOD).is_some_and(|period| period != 0);
    if samples || call.load_u32(attributes) == PERF_TYPE_BREAKPOINT {
        return Plan::Decline { errno: libc::EACCES, case: None };
    }
    // With E2BIG, the size that the kernel expects is stored.
    call.may_change_in_place(AddrRange::new(attributes + ATTRIBUTES_SIZE, INT)).run()
}

fn key_operation(call: CallBuilder) -> Plan {
    use libc::*;
    match call.arg(0) as u32 {
        // The result is the size needed, and a buffer that is smaller may be left alone.
        KEYCTL_DESCRIBE | KEYCTL_READ | KEYCTL_GET_SECURITY => call.may_change(2, call.arg(3)).run(),
        KEYCTL_CAPABILITIES => call.may_change(1, call.arg(2)).run(),
        KEYCTL_GET_KEYRING_ID..=KEYCTL_GET_PERSISTENT | KEYCTL_RESTRICT_KEYRING..=KEYCTL_WATCH_KEY => {
            call.run()
        }
        _ => Plan::Unlisted,
    }
}
