//! What cannot be recorded, with the answer of a kernel or a sandbox that lacks it. Programs are
//! written to expect those answers, and take their other path.

use syscalls::Sysno::{self, *};

use super::builder::CallBuilder;
use super::call::Plan;

pub fn plan(syscall: Sysno, _: CallBuilder) -> Plan {
    let errno = match syscall {
        // The kernel would write memory, or move the program counter, after the call has returned.
        io_uring_setup | io_uring_enter | io_uring_register | rseq | userfaultfd => libc::ENOSYS,
        io_setup | io_destroy | io_submit | io_cancel | io_getevents | io_pgetevents => libc::ENOSYS,
        // glibc falls back to clone, whose flags are in a register.
        clone3 => libc::ENOSYS,
        // Replay cannot rebuild these kinds of memory or of protection.
        map_shadow_stack | memfd_secret | mseal | process_madvise | uselib | pkey_mprotect => libc::ENOSYS,
        pkey_alloc => libc::ENOSPC,
        pkey_free => libc::EINVAL,
        // Nor segments and I/O ports.
        modify_ldt | set_thread_area | get_thread_area => libc::ENOSYS,
        iopl | ioperm => libc::EPERM,
        // No kernel has these, so there is no need to compare memory around them.
        _sysctl | create_module | get_kernel_syms | query_module | nfsservctl => libc::ENOSYS,
        getpmsg | putpmsg | afs_syscall | tuxcall | security | vserver => libc::ENOSYS,
        epoll_ctl_old | epoll_wait_old | lookup_dcookie => libc::ENOSYS,
        _ => return Plan::Unlisted,
    };
    Plan::Decline { errno, case: None }
}
