//! The requests that only a process which was already running needs.

use std::io;
use std::path::Path;

use nix::NixPath;
use raconteur_core::model::{GuestAddr, Signal};

use super::ptrace::{OPTIONS, Tracee};

const PTRACE_SECCOMP_GET_FILTER: libc::c_uint = 0x420c;

/// Which of ptrace's options a tracee has.
#[derive(Clone, Copy)]
pub enum Following {
    /// Its new threads and processes are not traced.
    Alone,
    /// They are, and all live on if the tracer dies.
    Attached,
    /// As [`spawn`](super::spawn) leaves it.
    Launched,
}

impl Following {
    fn options(self) -> usize {
        (match self {
            Following::Alone => libc::PTRACE_O_TRACESYSGOOD,
            Following::Attached => OPTIONS & !(libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACESECCOMP),
            Following::Launched => OPTIONS,
        }) as usize
    }
}

/// What a thread has registered with rseq(2).
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rseq {
    pub address: u64,
    pub len: u32,
    pub signature: u32,
}

impl Tracee {
    /// Begins to trace it, which neither stops nor wakes it.
    pub fn seize(self) -> io::Result<()> {
        self.request(libc::PTRACE_SEIZE, 0, Following::Alone.options())
    }

    pub fn follow(self, following: Following) -> io::Result<()> {
        self.request(libc::PTRACE_SETOPTIONS, 0, following.options())
    }

    /// From a signal's stop: lets it take the signal, untraced.
    pub fn detach_with(self, signal: Signal) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH, 0, signal.0 as usize)
    }

    /// `None` too before Linux 5.13, which cannot tell.
    pub fn rseq(self) -> Option<Rseq> {
        // SAFETY: the request fills as many bytes as `addr` says of a structure that starts as `Rseq` does.
        let rseq = unsafe { self.fetch::<Rseq>(libc::PTRACE_GET_RSEQ_CONFIGURATION, size_of::<Rseq>()) };
        rseq.ok().filter(|rseq| rseq.address != 0)
    }

    /// Where its list of robust futexes starts (get_robust_list(2)).
    pub fn robust_list(self) -> Option<GuestAddr> {
        let (mut head, mut len) = (0u64, 0usize);
        // SAFETY: the call stores one word at each pointer.
        unsafe { libc::syscall(libc::SYS_get_robust_list, self.0.0, &raw mut head, &raw mut len) };
        (head != 0).then_some(GuestAddr(head))
    }

    /// The `struct sock_filter`s of each of its seccomp filters, oldest first. It takes CAP_SYS_ADMIN.
    pub fn seccomp_filters(self) -> io::Result<Vec<Vec<[u8; 8]>>> {
        let mut filters = Vec::new();
        loop {
            let mut code = vec![[0; 8]; libc::BPF_MAXINSNS as usize];
            // SAFETY: no filter is longer than `code`.
            let len = unsafe {
                libc::ptrace(PTRACE_SECCOMP_GET_FILTER, self.0.0, filters.len(), code.as_mut_ptr())
            };
            let Ok(len) = usize::try_from(len) else {
                let error = io::Error::last_os_error();
                return if error.kind() == io::ErrorKind::NotFound { Ok(filters) } else { Err(error) };
            };
            code.truncate(len);
            filters.push(code);
        }
    }
}

/// Does `work` on a thread that runs on this processor, if we may use that.
pub fn on_processor<T: Send>(processor: usize, work: impl FnOnce() -> T + Send) -> Option<T> {
    let pinned = || {
        // SAFETY: all-zero is an empty set, the number is within it, and the call reads just the set.
        let is_there = processor < libc::CPU_SETSIZE as usize
            && unsafe {
                let mut set: libc::cpu_set_t = std::mem::zeroed();
                libc::CPU_SET(processor, &mut set);
                libc::sched_setaffinity(0, size_of_val(&set), &raw const set) == 0
            };
        is_there.then(work)
    };
    std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, pinned).ok()?.join().ok()?)
}

/// Whether running the program would give a process capabilities (capabilities(7), "File capabilities").
pub fn has_file_capabilities(program: &Path) -> bool {
    let name = c"security.capability".as_ptr();
    // SAFETY: both strings are terminated, and with a size of 0 nothing is written.
    let len =
        program.with_nix_path(|path| unsafe { libc::getxattr(path.as_ptr(), name, std::ptr::null_mut(), 0) });
    len.is_ok_and(|len| len > 0)
}
