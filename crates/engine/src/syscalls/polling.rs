//! Waiting for descriptors: poll, select and epoll.

use syscalls::Sysno::{self, *};

use super::builder::{CallBuilder, LONG, TIMESPEC};
use super::call::Plan;

const POLLFD: u64 = 8;
const REVENTS_OFFSET: u64 = 6;
/// It is packed on x86-64.
const EPOLL_EVENT: u64 = 12;
/// The default limit of descriptors in a process (proc(5), nr_open).
const MAX_DESCRIPTORS: u64 = 1 << 20;

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    match syscall {
        poll => poll_array(call).blocks_if(call.int(2) != 0),
        // The kernel stores the time that is left, also when interrupted; glibc hides that.
        ppoll => poll_array(call).may_change(2, TIMESPEC).blocks(),
        select | pselect6 => descriptor_sets(call).may_change(4, TIMESPEC).blocks(),
        epoll_wait | epoll_pwait | epoll_pwait2 => {
            let (capacity, waits) = (call.count(2), syscall == epoll_pwait2 || call.int(3) != 0);
            call.out_items(1, capacity, EPOLL_EVENT).blocks_if(waits)
        }
        epoll_create | epoll_create1 | epoll_ctl | eventfd | eventfd2 => call,
        _ => return Plan::Unlisted,
    }
    .run()
}

fn poll_array(call: CallBuilder) -> CallBuilder {
    let entries = call.count(1).min(MAX_DESCRIPTORS);
    let revents = (0..entries).map(|entry| entry * POLLFD + REVENTS_OFFSET..(entry + 1) * POLLFD).collect();
    call.in_out_fields(0, entries * POLLFD, revents)
}

fn descriptor_sets(call: CallBuilder) -> CallBuilder {
    let descriptors = call.count(0).min(MAX_DESCRIPTORS);
    let len = descriptors.div_ceil(64) * LONG;
    // The kernel stops at the size of the descriptor table, so `select(getdtablesize(), ...)`
    // works on sets far smaller than it claims. What lies past them must not be copied back.
    let may_overstate = descriptors > libc::FD_SETSIZE as u64;
    (1..=3)
        .fold(call, |call, set| if may_overstate { call.may_change(set, len) } else { call.in_out(set, len) })
}
