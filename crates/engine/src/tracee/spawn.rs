//! Starting a program traced, stopped before its first instruction.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::c_char;
use raconteur_core::model::{Gpr, Pid, Signal};

use super::disposition::swap_action;
use super::limits::usual_descriptor_limit;
use super::ptrace::{Tracee, errno_of};
use super::wait::{Death, PtraceStop};
use super::{inherited, seccomp};
use crate::error::{EngineError, IoContext, Result};

/// What to start.
pub struct Spawn<'a> {
    pub program: &'a Path,
    pub argv: &'a [OsString],
    /// `NAME=value` entries.
    pub environment: &'a [OsString],
    /// `None` passes on our own.
    pub stdio: [Option<BorrowedFd<'a>>; 3],
    /// Start a session of its own, out of reach of the terminal's signals.
    pub detached: bool,
    /// Give it the filter that stops it at each syscall.
    pub is_filtered: bool,
}

/// Starts `child`, and returns it stopped at the end of its exec.
pub fn spawn(child: &Spawn<'_>) -> Result<Tracee> {
    let cannot_run = |source| EngineError::CannotRun { program: child.program.to_owned(), source };
    let program = c_string(child.program.as_os_str()).map_err(cannot_run)?;
    let argv = CStrings::new(child.argv).map_err(cannot_run)?;
    let environment = CStrings::new(child.environment).map_err(cannot_run)?;
    let stdio = child.stdio.map(|fd| fd.map(|fd| fd.as_raw_fd()));
    let mut filter = if child.is_filtered { seccomp::trace_all() } else { Vec::new() };
    let descriptors =
        usual_descriptor_limit().map(|(rlim_cur, rlim_max)| libc::rlimit { rlim_cur, rlim_max });
    let (attached, mut tell_attached) = io::pipe().doing("make a pipe")?;

    // SAFETY: the child calls only async-signal-safe functions, on data made before the fork.
    let tracee = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).doing("start a process"),
        // SAFETY: this is the forked child, and the pointers are to live, terminated arrays.
        0 => unsafe {
            libc::close(tell_attached.as_raw_fd());
            if let Some(limit) = &descriptors {
                libc::setrlimit(libc::RLIMIT_NOFILE, limit);
            }
            prepare_child(attached.as_raw_fd(), stdio, child.detached, &mut filter);
            libc::execve(program.as_ptr(), argv.pointers.as_ptr(), environment.pointers.as_ptr());
            libc::_exit(*libc::__errno_location())
        },
        id => Tracee(Pid(id)),
    };
    let started =
        tracee.attach().and_then(|()| tell_attached.write_all(&[0])).and_then(|()| run_exec(tracee));
    let error = match started {
        Ok(None) => return Ok(tracee),
        Ok(Some(errno)) => cannot_run(io::Error::from_raw_os_error(errno)),
        Err(error) => match Death::behind(&error) {
            Some(Death { signal: None, status, .. }) if !child.is_filtered => {
                return Err(cannot_run(io::Error::from_raw_os_error(status)));
            }
            Some(Death { signal: None, status, .. }) => {
                return Err(io::Error::from_raw_os_error(status)).doing("install a seccomp filter");
            }
            Some(_) => return Err(cannot_run(error)),
            None => EngineError::PtraceForbidden(error),
        },
    };
    tracee.destroy();
    Err(error)
}

/// Follows the child through its exec, and gives the error number if that failed.
fn run_exec(tracee: Tracee) -> io::Result<Option<i32>> {
    loop {
        match tracee.wait()? {
            PtraceStop::Trap | PtraceStop::Execed => tracee.run_syscall()?,
            PtraceStop::SyscallDone => return Ok(errno_of(tracee.registers()?[Gpr::Rax] as i64)),
            _ => tracee.resume()?,
        }
    }
}

/// # Safety
/// Call it only in a forked child that is about to exec. It may exit.
unsafe fn prepare_child(
    attached: RawFd,
    stdio: [Option<RawFd>; 3],
    detached: bool,
    filter: &mut [libc::sock_filter],
) {
    // SAFETY: all these are async-signal-safe, and are given live locals.
    unsafe {
        for (target, source) in (0..).zip(stdio) {
            if let Some(source) = source {
                libc::dup2(source, target);
            } else if inherited::was_closed(target) {
                libc::close(target);
            }
        }
        let terminal = stdio.into_iter().flatten().find(|&fd| libc::isatty(fd) == 1);
        // A terminal that is not ours becomes the child's own, so that /dev/tty leads there.
        if let Some(terminal) = terminal.filter(|&fd| libc::tcgetsid(fd) == -1) {
            libc::setsid();
            libc::ioctl(terminal, libc::TIOCSCTTY, 0);
        } else if detached {
            libc::setsid();
        }
        for signal in (1..=libc::SIGRTMAX()).map(Signal) {
            let disposition = if inherited::was_ignored(signal) { libc::SIG_IGN } else { libc::SIG_DFL };
            swap_action(signal, Some([disposition, 0, 0, 0]));
        }
        let mut byte = 0u8;
        loop {
            match libc::read(attached, (&raw mut byte).cast(), 1) {
                1 => break,
                -1 if *libc::__errno_location() == libc::EINTR => {}
                _ => libc::_exit(0),
            }
        }

        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // Without SPEC_ALLOW, kernels before 5.16 slow every filtered process with mitigations.
        let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let install = || {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) == 0
        };
        // Without CAP_SYS_ADMIN, the price of a filter is that setuid bits lose their effect.
        let is_installed = filter.is_empty()
            || install()
            || (libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && install());
        if !is_installed {
            libc::_exit(*libc::__errno_location());
        }
    }
}

/// A NULL-terminated array of C strings.
struct CStrings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl CStrings {
    fn new(strings: &[OsString]) -> io::Result<CStrings> {
        let owned = strings.iter().map(|text| c_string(text)).collect::<io::Result<Vec<_>>>()?;
        let pointers = owned.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(CStrings { pointers, _owned: owned })
    }
}

fn c_string(text: &OsStr) -> io::Result<CString> {
    Ok(CString::new(text.as_bytes())?)
}
