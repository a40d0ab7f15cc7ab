//! The program's memory that a syscall reads, as far as its registers tell: the bytes that it sends,
//! and the first of each path or structure. Pointers within a structure are not followed.

use libc::*;

use crate::arch::RegisterSet;
use crate::model::{AddrRange, Gpr, GuestAddr, Registers};

/// Whether finding them needs the process's memory as it is at the call.
pub fn needs_memory(number: u32) -> bool {
    [SYS_writev, SYS_pwritev, SYS_pwritev2].contains(&number.into())
}

/// Those of its first three arguments that it is sure to take. Of the less common syscalls, none.
pub fn arguments(number: u32) -> RegisterSet {
    #[allow(non_upper_case_globals, reason = "libc's names")]
    let count = match number.into() {
        SYS_read | SYS_write | SYS_pread64 | SYS_pwrite64 | SYS_readv | SYS_writev | SYS_lseek
        | SYS_openat | SYS_mmap | SYS_mprotect | SYS_socket | SYS_bind | SYS_connect | SYS_sendto
        | SYS_recvfrom | SYS_poll | SYS_wait4 => 3,
        SYS_open | SYS_munmap | SYS_kill | SYS_dup2 | SYS_ftruncate | SYS_fcntl | SYS_ioctl | SYS_listen
        | SYS_shutdown | SYS_chmod | SYS_fchmod | SYS_mkdir => 2,
        SYS_close | SYS_dup | SYS_fsync | SYS_accept | SYS_unlink | SYS_alarm => 1,
        _ => 0,
    };
    Gpr::SYSCALL_ARGUMENTS[..count].iter().fold(RegisterSet::NONE, |all, &gpr| all | gpr.into())
}

pub fn ranges(
    number: u32,
    result: i64,
    registers: &Registers,
    read_word: &dyn Fn(GuestAddr) -> Option<u64>,
) -> Vec<AddrRange> {
    let arguments = Gpr::SYSCALL_ARGUMENTS.map(|register| registers[register]);
    let at = |index: usize, len| AddrRange::new(GuestAddr(arguments[index]), len);
    let mut unsent = result.max(0) as u64;
    #[allow(non_upper_case_globals, reason = "libc's names")]
    match number.into() {
        SYS_write | SYS_pwrite64 | SYS_sendto => vec![at(1, unsent)],
        _ if needs_memory(number) => {
            let vectors =
                (0..arguments[2].min(UIO_MAXIOV as u64)).map(|index| GuestAddr(arguments[1]) + index * 16);
            let sent = vectors.map_while(|vector| {
                let range = AddrRange::new(GuestAddr(read_word(vector)?), read_word(vector + 8)?.min(unsent));
                unsent -= range.len();
                Some(range)
            });
            sent.collect()
        }
        SYS_open | SYS_stat | SYS_lstat | SYS_access | SYS_chdir | SYS_mkdir | SYS_rmdir | SYS_unlink
        | SYS_chmod | SYS_readlink | SYS_execve => vec![at(0, 1)],
        SYS_openat | SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 | SYS_mkdirat
        | SYS_unlinkat | SYS_readlinkat => vec![at(1, 1)],
        SYS_rename | SYS_link | SYS_symlink => vec![at(0, 1), at(1, 1)],
        SYS_nanosleep => vec![at(0, 1)],
        SYS_poll | SYS_ppoll if arguments[1] > 0 => vec![at(0, 1)],
        SYS_bind | SYS_connect | SYS_sendmsg | SYS_recvmsg | SYS_readv | SYS_setrlimit => vec![at(1, 1)],
        SYS_clock_nanosleep | SYS_timerfd_settime | SYS_timer_settime => vec![at(2, 1)],
        SYS_setsockopt if arguments[4] > 0 => vec![at(3, 1)],
        SYS_epoll_ctl if arguments[1] != EPOLL_CTL_DEL as u64 => vec![at(3, 1)],
        _ => Vec::new(),
    }
}
