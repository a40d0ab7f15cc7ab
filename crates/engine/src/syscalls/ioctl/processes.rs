//! What is known of a process through a descriptor: a pidfd, a namespace, its mappings, a performance counter.

use libc::*;

use crate::syscalls::builder::{CallBuilder, INT, LONG};
use crate::syscalls::call::Plan;

/// Where a request's number has the size of its argument.
const SIZE_BITS: Ioctl = 0x3fff << 16;
/// Their structures grow, and the kernel takes the size from the number.
const EXTENSIBLE: [Ioctl; 4] = [PIDFD_GET_INFO, NS_MNT_GET_INFO, NS_MNT_GET_NEXT, NS_MNT_GET_PREV];

const NS_GET_ID: Ioctl = 0x8008_b70d;
const PERF_EVENT_IOC_ENABLE: Ioctl = 0x2400;
const PERF_EVENT_IOC_RESET: Ioctl = 0x2403;
const PERF_EVENT_IOC_ID: Ioctl = 0x8008_2407;

const PROCMAP_QUERY: Ioctl = 0xc068_6611;
/// In its structure: the offsets of the pointer to a name and of its size, and the same for a build id.
const PROCMAP_BUFFERS: [(u64, u64); 2] = [(88, 80), (96, 84)];
const PAGEMAP_SCAN: Ioctl = 0xc060_6610;
/// In its structure: the pointer to the regions, which their number follows.
const REGIONS_OFFSET: u64 = 40;
const REGION: u64 = 24;

pub fn plan(request: Ioctl, call: CallBuilder) -> Plan {
    let (argument, size) = (call.at(2).addr, (request & SIZE_BITS) >> 16);
    match request {
        _ if EXTENSIBLE.iter().any(|known| known | SIZE_BITS == request | SIZE_BITS) => {
            call.may_change(2, size)
        }
        PIDFD_GET_CGROUP_NAMESPACE..=PIDFD_GET_UTS_NAMESPACE => call,
        NS_GET_USERNS..=NS_GET_NSTYPE | NS_GET_PID_FROM_PIDNS..=NS_GET_TGID_IN_PIDNS => call,
        NS_GET_OWNER_UID => call.out(2, INT),
        NS_GET_MNTNS_ID | NS_GET_ID | PERF_EVENT_IOC_ID => call.out(2, LONG),
        PERF_EVENT_IOC_ENABLE..=PERF_EVENT_IOC_RESET => call,
        PROCMAP_QUERY => PROCMAP_BUFFERS.iter().fold(call.may_change(2, size), |call, &(pointer, len)| {
            call.may_change_behind(2, pointer, call.load_u32(argument + len))
        }),
        PAGEMAP_SCAN => {
            let regions = call.load_u64(argument + REGIONS_OFFSET + LONG).unwrap_or(0);
            call.may_change(2, size).may_change_behind(2, REGIONS_OFFSET, regions.saturating_mul(REGION))
        }
        _ => return Plan::Unlisted,
    }
    .run()
}
