//! Descriptors, paths, folders, metadata and extended attributes.

use syscalls::Sysno::{self, *};

use super::builder::{CallBuilder, INT, LONG};
use super::call::{BufferField, Count, Extent, Plan, When};

const STAT: u64 = 144;
const STATX: u64 = 256;
const STATFS: u64 = 120;
const USTAT: u64 = 32;
const FLOCK: u64 = 32;
const DELEGATION: u64 = 8;
const CACHESTAT: u64 = 40;
const XATTR_ARGS: u64 = 16;
const FILE_HANDLE_HEADER: u64 = 8;

const F_SETSIG: i32 = 10;
const F_GETSIG: i32 = 11;
const F_SETOWN_EX: i32 = 15;
const F_GETOWN_EX: i32 = 16;
const F_GETOWNER_UIDS: i32 = 17;
const F_DUPFD_QUERY: i32 = 1027;
const F_CREATED_QUERY: i32 = 1028;
const F_GET_RW_HINT: i32 = 1035;
const F_SET_RW_HINT: i32 = 1036;
const F_GETDELEG: i32 = 1039;
const F_SETDELEG: i32 = 1040;

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    match syscall {
        // Opening waits for a FIFO's other end or for a lease, and closing for a lingering socket.
        open | openat | open_by_handle_at => {
            let truncates = call.has_flag(if syscall == open { 1 } else { 2 }, libc::O_TRUNC);
            call.truncates_if(truncates).blocks()
        }
        openat2 | creat | truncate => call.truncates_if(true).blocks(),
        close | close_range => call.blocks(),
        flock => call.blocks_if(!call.has_flag(1, libc::LOCK_NB | libc::LOCK_UN)),
        fcntl => return control(call),
        pipe | pipe2 => call.out(0, 2 * INT),

        stat | lstat | fstat => call.out(1, STAT),
        newfstatat => call.out(2, STAT),
        statx => call.out(4, STATX),
        statfs | fstatfs => call.out(1, STATFS),
        ustat => call.out(1, USTAT),
        cachestat => call.out(2, CACHESTAT),
        file_getattr => call.out(2, call.arg(3)),
        getcwd => call.out_bytes(0),
        readlink => counted_by_int(call, 1),
        readlinkat => counted_by_int(call, 2),
        getdents | getdents64 => counted_by_int(call, 1),
        // Too small a handle gets the size that it needs, with EOVERFLOW.
        name_to_handle_at => {
            let handle = FILE_HANDLE_HEADER + call.load_count(call.at(2).addr);
            call.may_change(2, handle).may_change(3, LONG)
        }

        getxattr | lgetxattr | fgetxattr => call.out_bytes(2),
        listxattr | llistxattr | flistxattr => call.out_bytes(1),
        listxattrat => call.out_bytes(3),
        getxattrat => attribute_behind_arguments(call),
        setxattr | lsetxattr | fsetxattr | setxattrat => call,
        removexattr | lremovexattr | fremovexattr | removexattrat => call,

        lseek | dup | dup2 | dup3 | fadvise64 | memfd_create | umask | chdir | fchdir | chroot => call,
        access | faccessat | faccessat2 | file_setattr => call,
        mkdir | mkdirat | mknod | mknodat | rmdir | unlink | unlinkat => call,
        rename | renameat | renameat2 | link | linkat | symlink | symlinkat => call,
        chmod | fchmod | fchmodat | fchmodat2 | chown | fchown | lchown | fchownat => call,
        utime | utimes | futimesat | utimensat => call,
        inotify_init | inotify_init1 | inotify_add_watch | inotify_rm_watch => call,
        fanotify_init | fanotify_mark => call,
        _ => return Plan::Unlisted,
    }
    .run()
}

fn counted_by_int(call: CallBuilder, argument: usize) -> CallBuilder {
    call.out_items(argument, u64::from(call.arg(argument + 1) as u32), 1)
}

/// `struct xattr_args` holds the buffer's address, then its size.
fn attribute_behind_arguments(call: CallBuilder) -> CallBuilder {
    if let Some(buffer) = call.add_in_out(call.at(4), XATTR_ARGS, When::Always, Extent::Nothing) {
        let capacity = call.load_count(call.at(4).addr + LONG);
        let extent = Extent::Counted { count: Count::Result, unit: 1, bias: 0 };
        call.add_output(call.behind(BufferField { buffer, offset: 0 }), capacity, When::AtLeast(0), extent);
    }
    call
}

fn control(call: CallBuilder) -> Plan {
    use libc::{
        F_ADD_SEALS, F_DUPFD, F_DUPFD_CLOEXEC, F_GET_SEALS, F_GETFD, F_GETFL, F_GETLEASE, F_GETLK, F_GETOWN,
        F_GETPIPE_SZ, F_NOTIFY, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_SETFD, F_SETFL, F_SETLEASE,
        F_SETLK, F_SETLKW, F_SETOWN, F_SETPIPE_SZ,
    };
    match call.int(1) {
        F_GETLK | F_OFD_GETLK => call.in_out(2, FLOCK),
        F_SETLKW | F_OFD_SETLKW => call.blocks(),
        F_GETDELEG => call.in_out(2, DELEGATION),
        F_GETOWN_EX | F_GETOWNER_UIDS | F_GET_RW_HINT => call.out(2, LONG),
        F_DUPFD | F_DUPFD_CLOEXEC | F_DUPFD_QUERY | F_CREATED_QUERY => call,
        F_GETFD | F_SETFD | F_GETFL | F_SETFL | F_SETLK | F_OFD_SETLK => call,
        F_GETOWN | F_SETOWN | F_SETOWN_EX | F_GETSIG | F_SETSIG | F_GETLEASE | F_SETLEASE | F_NOTIFY => call,
        F_GETPIPE_SZ | F_SETPIPE_SZ | F_ADD_SEALS | F_GET_SEALS | F_SET_RW_HINT | F_SETDELEG => call,
        _ => return Plan::Unlisted,
    }
    .run()
}
