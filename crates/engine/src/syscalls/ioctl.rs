//! The ioctls of terminals, network interfaces, files and block devices.
//!
//! The direction and size that a request's number encodes are not trusted: many requests point to
//! further buffers, and the old ones encode nothing. One that is not listed is [`Plan::Unlisted`].

use std::ops::RangeInclusive;

use libc::*;
use syscalls::Sysno;

use super::builder::{CallBuilder, INT, LONG, TIMESPEC};
use super::call::{BufferField, Count, DataSource, Extent, Plan, When};

const TERMIOS: u64 = 36;
const TERMIOS2: u64 = 44;
const TERMIO: u64 = 18;
const WINSIZE: u64 = 8;
const SERIAL_STRUCT: u64 = 72;
const SERIAL_COUNTERS: u64 = 80;
const IFREQ: u64 = 40;
const IFCONF: u64 = 16;
const FSXATTR: u64 = 28;
const FIEMAP: u64 = 32;
const FIEMAP_EXTENT: u64 = 56;
const FIEMAP_EXTENT_COUNT_OFFSET: u64 = 24;

const KDGKBTYPE: u32 = 0x4b33;
const KDGETMODE: u32 = 0x4b3b;
const KDGKBMODE: u32 = 0x4b44;
const FIOSETOWN_TO_SIOCSPGRP: RangeInclusive<u32> = 0x8901..=0x8902;
const FIOGETOWN_TO_SIOCATMARK: RangeInclusive<u32> = 0x8903..=0x8905;
const SIOCGSTAMP_OLD: u32 = 0x8906;
const SIOCGSTAMPNS_OLD: u32 = 0x8907;
const SIOCOUTQ_NOT_SENT: u32 = 0x894b;
const FIGETBSZ: u32 = 2;
const FS_IOC_FIEMAP: u32 = 0xc020_660b;
const FS_IOC_FSGETXATTR: u32 = 0x801c_581f;
const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;
const BLKROGET: u32 = 0x125e;
const BLKGETSIZE: u32 = 0x1260;
const BLKGETSIZE64: u32 = 0x8008_1272;
const RNDGETENTCNT: u32 = 0x8004_5200;
const USERFAULTFD_IOC_NEW: u32 = 0xaa00;
const KVM_RUN: u32 = 0xae80;

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    if syscall != Sysno::ioctl {
        return Plan::Unlisted;
    }
    let request = call.arg(1) as u32;
    match request as Ioctl {
        TCGETS | TIOCGLCKTRMIOS => call.out(2, TERMIOS),
        TCGETS2 => call.out(2, TERMIOS2),
        TCGETA => call.out(2, TERMIO),
        TIOCGWINSZ => call.out(2, WINSIZE),
        TIOCGSERIAL => call.out(2, SERIAL_STRUCT),
        TIOCGICOUNT => call.out(2, SERIAL_COUNTERS),
        TIOCGPGRP | TIOCGSID | TIOCGPTN | TIOCGDEV | TIOCGPKT | TIOCGPTLCK | TIOCGEXCL => call.out(2, INT),
        TIOCOUTQ | TIOCMGET | TIOCGETD | TIOCGSOFTCAR | TIOCSERGETLSR | FIONREAD => call.out(2, INT),
        // These wait for the output to drain.
        TCSETSW | TCSETSF | TCSETSW2 | TCSETSF2 | TCSETAW | TCSETAF => call.blocks(),
        TCSBRK | TCSBRKP | TIOCSBRK | TIOCCBRK | TIOCSETD | TIOCMIWAIT => call.blocks(),
        TCSETS | TCSETS2 | TCSETA | TCXONC | TCFLSH | TIOCSWINSZ | TIOCSLCKTRMIOS | TIOCSSOFTCAR => call,
        TIOCSCTTY | TIOCNOTTY | TIOCSPGRP | TIOCEXCL | TIOCNXCL | TIOCSTI | TIOCCONS | TIOCVHANGUP => call,
        TIOCSPTLCK | TIOCGPTPEER | TIOCPKT | TIOCSIG | TIOCMSET | TIOCMBIS | TIOCMBIC | TIOCSSERIAL => call,

        FIONBIO | FIOASYNC | FIOCLEX | FIONCLEX | FS_IOC_SETFLAGS | FS_IOC_SETVERSION => call,
        FIOQSIZE => call.out(2, LONG),
        // Their numbers say `long`, but an `int` is stored.
        FS_IOC_GETFLAGS | FS_IOC_GETVERSION => call.out(2, INT),
        FICLONE | FICLONERANGE => call.writes(0, DataSource::None),
        BLKSSZGET | BLKPBSZGET | BLKIOMIN | BLKIOOPT => call.out(2, INT),
        _ => return interface(request, call),
    }
    .run()
}

fn interface(request: u32, call: CallBuilder) -> Plan {
    match c_ulong::from(request) {
        SIOCGIFCONF => interface_list(call),
        SIOCGIFNAME | SIOCGIFINDEX | SIOCGIFFLAGS | SIOCGIFMTU | SIOCGIFMETRIC | SIOCGIFTXQLEN
        | SIOCGIFMAP | SIOCGIFADDR | SIOCGIFDSTADDR | SIOCGIFBRDADDR | SIOCGIFNETMASK | SIOCGIFHWADDR => {
            call.in_out(2, IFREQ)
        }
        SIOCSIFFLAGS | SIOCSIFMTU | SIOCSIFADDR | SIOCSIFNETMASK | SIOCSIFHWADDR | SIOCADDRT | SIOCDELRT => {
            call
        }
        _ => return other(request, call),
    }
    .run()
}

fn other(request: u32, call: CallBuilder) -> Plan {
    match request {
        USERFAULTFD_IOC_NEW => return Plan::decline("USERFAULTFD_IOC_NEW", EPERM),
        KVM_RUN => return Plan::Refuse("a virtual machine (KVM_RUN)"),
        KDGKBTYPE => call.out(2, 1),
        KDGETMODE | KDGKBMODE | SIOCOUTQ_NOT_SENT | FIGETBSZ | BLKROGET | RNDGETENTCNT => call.out(2, INT),
        BLKGETSIZE | BLKGETSIZE64 => call.out(2, LONG),
        SIOCGSTAMP_OLD | SIOCGSTAMPNS_OLD => call.out(2, TIMESPEC),
        FS_IOC_FSGETXATTR => call.out(2, FSXATTR),
        FS_IOC_FSSETXATTR => call,
        FS_IOC_FIEMAP => {
            let extents = call.load_count(call.at(2).addr + FIEMAP_EXTENT_COUNT_OFFSET);
            call.may_change(2, FIEMAP + extents * FIEMAP_EXTENT)
        }
        _ if FIOSETOWN_TO_SIOCSPGRP.contains(&request) => call,
        _ if FIOGETOWN_TO_SIOCATMARK.contains(&request) => call.out(2, INT),
        _ => return Plan::Unlisted,
    }
    .run()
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
