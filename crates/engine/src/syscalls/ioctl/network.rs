//! Sockets, network interfaces and tunnels.

use libc::*;
use raconteur_core::model::GuestAddr;

use crate::syscalls::builder::{CallBuilder, INT, LONG, TIMESPEC};
use crate::syscalls::call::{BufferField, Count, Extent, Plan, When};

const IFREQ: u64 = 40;
const IFREQ_DATA_OFFSET: u64 = 16;
const IFCONF: u64 = 16;
const ARPREQ: u64 = 68;

const FIOSETOWN: Ioctl = 0x8901;
const SIOCSPGRP: Ioctl = 0x8902;
const FIOGETOWN: Ioctl = 0x8903;
const SIOCGPGRP: Ioctl = 0x8904;
const SIOCATMARK: Ioctl = 0x8905;
const SIOCGSTAMP_OLD: Ioctl = 0x8906;
const SIOCGSTAMPNS_OLD: Ioctl = 0x8907;
const SIOCGSTAMP_NEW: Ioctl = 0x8010_8906;
const SIOCGSTAMPNS_NEW: Ioctl = 0x8010_8907;
const SIOCOUTQ_NOT_SENT: Ioctl = 0x894b;

/// What programs that only watch a link ask of it: its speed in two ways, its driver, and its time stamps.
const ETHTOOL_QUESTIONS: [u64; 4] = [0x01, 0x4c, 0x03, 0x41];
/// The second, with three masks of 127 words.
const LONGEST_ETHTOOL_ANSWER: u64 = 48 + 3 * 127 * INT;

pub fn plan(request: Ioctl, call: CallBuilder) -> Plan {
    match request {
        FIOSETOWN | SIOCSPGRP | SIOCGSKNS => call,
        FIOGETOWN | SIOCGPGRP | SIOCATMARK | SIOCOUTQ_NOT_SENT => call.out(2, INT),
        SIOCGSTAMP_OLD | SIOCGSTAMPNS_OLD | SIOCGSTAMP_NEW | SIOCGSTAMPNS_NEW => call.out(2, TIMESPEC),

        SIOCGIFCONF => interface_list(call),
        SIOCGIFNAME | SIOCGIFINDEX | SIOCGIFFLAGS | SIOCGIFMTU | SIOCGIFMETRIC | SIOCGIFTXQLEN
        | SIOCGIFMAP | SIOCGIFADDR | SIOCGIFDSTADDR | SIOCGIFBRDADDR | SIOCGIFNETMASK | SIOCGIFHWADDR => {
            call.in_out(2, IFREQ)
        }
        SIOCSIFFLAGS | SIOCSIFMTU | SIOCSIFADDR | SIOCSIFNETMASK | SIOCSIFHWADDR | SIOCSIFDSTADDR => call,
        SIOCSIFBRDADDR | SIOCSIFTXQLEN | SIOCADDMULTI | SIOCDELMULTI | SIOCADDRT | SIOCDELRT => call,
        SIOCGARP => call.in_out(2, ARPREQ),
        SIOCETHTOOL if asks_about_link(call) => {
            call.may_change_behind(2, IFREQ_DATA_OFFSET, LONGEST_ETHTOOL_ANSWER)
        }

        TUNSETIFF | TUNGETIFF => call.in_out(2, IFREQ),
        TUNGETFEATURES | TUNGETSNDBUF | TUNGETVNETHDRSZ => call.out(2, INT),
        TUNSETPERSIST | TUNSETOWNER | TUNSETGROUP | TUNSETOFFLOAD | TUNSETSNDBUF | TUNSETVNETHDRSZ => call,
        _ => return Plan::Unlisted,
    }
    .run()
}

fn asks_about_link(call: CallBuilder) -> bool {
    let data = call.load_u64(call.at(2).addr + IFREQ_DATA_OFFSET);
    data.is_some_and(|data| ETHTOOL_QUESTIONS.contains(&call.load_u32(GuestAddr(data))))
}

/// `struct ifconf` holds the buffer's size, which the kernel replaces, and then its address.
fn interface_list(call: CallBuilder) -> CallBuilder {
    let capacity = call.load_count(call.at(2).addr);
    let size_field = Extent::Fields(Vec::from_iter(Some(0..INT)));
    if let Some(buffer) = call.add_in_out(call.at(2), IFCONF, When::AtLeast(0), size_field) {
        let extent =
            Extent::Counted { count: Count::Stored(BufferField { buffer, offset: 0 }), unit: 1, bias: 0 };
        call.add_output(
            call.behind(BufferField { buffer, offset: LONG }),
            capacity,
            When::AtLeast(0),
            extent,
        );
    }
    call
}
