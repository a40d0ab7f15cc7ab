//! Any descriptor, and files, file systems and devices.

use libc::*;

use crate::syscalls::builder::{CallBuilder, INT, LONG};
use crate::syscalls::call::{DataSource, Plan};

const SHORT: u64 = 2;
const FSXATTR: u64 = 28;
const LABEL: u64 = 256;
const FSUUID: u64 = 17;
const SYSFS_PATH: u64 = 129;
const EPOLL_PARAMS: u64 = 8;
/// These two are headers, with a count of the items that follow.
const FIEMAP: u64 = 32;
const FIEMAP_COUNT_OFFSET: u64 = 24;
const FIEMAP_EXTENT: u64 = 56;
const DEDUPE_RANGE: u64 = 24;
const DEDUPE_COUNT_OFFSET: u64 = 16;
const DEDUPE_RESULT: u64 = 32;

const FIGETBSZ: Ioctl = 2;
const FIDEDUPERANGE: Ioctl = 0xc018_9436;
const FS_IOC_FIEMAP: Ioctl = 0xc020_660b;
const FS_IOC_FSGETXATTR: Ioctl = 0x801c_581f;
const FS_IOC_FSSETXATTR: Ioctl = 0x401c_5820;
const FS_IOC_GETFSLABEL: Ioctl = 0x8100_9431;
const FS_IOC_GETFSUUID: Ioctl = 0x8011_1500;
const FS_IOC_GETFSSYSFSPATH: Ioctl = 0x8081_1501;
const BLKROGET: Ioctl = 0x125e;
const BLKGETSIZE: Ioctl = 0x1260;
const BLKFLSBUF: Ioctl = 0x1261;
const BLKRAGET: Ioctl = 0x1263;
const BLKSECTGET: Ioctl = 0x1267;
const BLKBSZGET: Ioctl = 0x8008_1270;
const BLKGETSIZE64: Ioctl = 0x8008_1272;
const BLKDISCARD: Ioctl = 0x1277;
const BLKALIGNOFF: Ioctl = 0x127a;
const BLKDISCARDZEROES: Ioctl = 0x127c;
const BLKROTATIONAL: Ioctl = 0x127e;
const BLKZEROOUT: Ioctl = 0x127f;
const BLKGETDISKSEQ: Ioctl = 0x8008_1280;
const RNDGETENTCNT: Ioctl = 0x8004_5200;
const RNDADDENTROPY: Ioctl = 0x4008_5203;
const TFD_IOC_SET_TICKS: Ioctl = 0x4008_5400;
const INOTIFY_IOC_SETNEXTWD: Ioctl = 0x4004_4900;
const USERFAULTFD_IOC_NEW: Ioctl = 0xaa00;
const KVM_RUN: Ioctl = 0xae80;

pub fn plan(request: Ioctl, call: CallBuilder) -> Plan {
    let count_at = |offset| call.load_u32(call.at(2).addr + offset);
    match request {
        FIONBIO | FIOASYNC | FIOCLEX | FIONCLEX => call,
        FIONREAD | FIGETBSZ => call.out(2, INT),
        FIOQSIZE => call.out(2, LONG),

        FS_IOC_SETFLAGS | FS_IOC_SETVERSION | FS_IOC_FSSETXATTR => call,
        // Their numbers say `long`, but an `int` is stored.
        FS_IOC_GETFLAGS | FS_IOC_GETVERSION | BLKBSZGET => call.out(2, INT),
        FS_IOC_FSGETXATTR => call.out(2, FSXATTR),
        FS_IOC_GETFSLABEL => call.may_change(2, LABEL),
        FS_IOC_GETFSUUID => call.out(2, FSUUID),
        FS_IOC_GETFSSYSFSPATH => call.out(2, SYSFS_PATH),
        FS_IOC_FIEMAP => call.may_change(2, FIEMAP + count_at(FIEMAP_COUNT_OFFSET) * FIEMAP_EXTENT),
        FICLONE | FICLONERANGE => call.writes(0, DataSource::None),
        FIDEDUPERANGE => {
            call.may_change(2, DEDUPE_RANGE + (count_at(DEDUPE_COUNT_OFFSET) & 0xffff) * DEDUPE_RESULT)
        }

        BLKSECTGET | BLKROTATIONAL => call.out(2, SHORT),
        BLKROGET | BLKSSZGET | BLKPBSZGET | BLKIOMIN | BLKIOOPT | BLKALIGNOFF | BLKDISCARDZEROES => {
            call.out(2, INT)
        }
        BLKGETSIZE | BLKGETSIZE64 | BLKRAGET | BLKGETDISKSEQ => call.out(2, LONG),
        BLKFLSBUF | BLKDISCARD | BLKZEROOUT => call.blocks(),

        RNDGETENTCNT => call.out(2, INT),
        EPIOCGPARAMS => call.out(2, EPOLL_PARAMS),
        RNDADDENTROPY | EPIOCSPARAMS | TFD_IOC_SET_TICKS | INOTIFY_IOC_SETNEXTWD => call,
        USERFAULTFD_IOC_NEW => return Plan::decline("USERFAULTFD_IOC_NEW", EPERM),
        KVM_RUN => return Plan::Refuse("a virtual machine (KVM_RUN)"),
        _ => return Plan::Unlisted,
    }
    .run()
}
