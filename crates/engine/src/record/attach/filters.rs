//! The seccomp filters that a running process has, as a systemd service or a container does.
//!
//! They judge the calls that we have it make too, and may answer one with death. So we run them on each such call first.

use libc::*;
use raconteur_core::model::{GuestAddr, Pid};

use super::obstacles::refuse;
use super::permission::has_capability;
use crate::record::bpf::{Confinement, Filter};
use crate::record::error::{Handled, StopError};
use crate::syscalls;
use crate::tracee::{Tracee, procfs};

const CAP_SYS_ADMIN: u32 = 21;

/// Only a thread that is stopped shows its filters, but whether it will is known before.
pub fn check_beforehand(tid: Pid) -> Handled {
    let can_read = has_capability(CAP_SYS_ADMIN) && procfs::own_seccomp_mode() == 0;
    if has_filters(tid)? && !can_read { check_unread(tid) } else { Ok(()) }
}

fn has_filters(tid: Pid) -> Handled<bool> {
    match procfs::status(tid, "Seccomp").as_deref() {
        None | Some("0") => Ok(false),
        Some("1") => refuse("it is in seccomp's strict mode"),
        _ => Ok(true),
    }
}

/// Filters that we are under too do no harm, since we make the same calls. They are taken to be those if it has as
/// many as we have, and has them from us or from the first process of our container.
fn check_unread(tid: Pid) -> Handled {
    let (us, count) = (Pid(std::process::id() as i32), |pid| procfs::status(pid, "Seccomp_filters"));
    let source = if procfs::parent_of(tid) == Some(us) { us } else { Pid(1) };
    if count(tid).is_some() && [us, source].map(count) == [count(tid), count(tid)] {
        return Ok(());
    }
    let why = "it has a seccomp filter, which might kill it for a call of the recorder's; run raconteur with sudo and outside any container, so that it can read the filter";
    Err(StopError::Unsupported(why.into()))
}

/// Makes sure that a stopped thread may make `calls` from `gate`, and those that any recorded thread makes.
pub fn check(tracee: Tracee, gate: GuestAddr, calls: &[(i64, [u64; 6])]) -> Handled {
    if !has_filters(tracee.0)? {
        return Ok(());
    }
    let filters = tracee.seccomp_filters().ok().and_then(|filters| {
        filters.iter().map(|code| Filter::parse(code).map(Into::into)).collect::<Option<Vec<_>>>()
    });
    let Some(filters) = filters else { return check_unread(tracee.0) };
    let confinement = Confinement { is_strict: false, filters };
    let is_allowed = |number, arguments| {
        let action = confinement.verdict(number, arguments, gate) & SECCOMP_RET_ACTION_FULL;
        matches!(action, SECCOMP_RET_ALLOW | SECCOMP_RET_LOG)
    };
    // The trap, the vDSO's calls, and what the kernel makes of a sleep that we have woken.
    let of_vdso = [SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_time, SYS_getcpu];
    let routine = [SYS_getpid, SYS_restart_syscall, SYS_rt_sigprocmask].into_iter().chain(of_vdso);
    let mut needed = Vec::from_iter(routine.map(|number| (number, [0; 6])).chain(calls.iter().copied()));
    if is_allowed(SYS_clone3, [0; 6]) {
        let thread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
        let ids = CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
        needed.push((SYS_clone, [(thread | ids) as u64, 0, 0, 0, 0, 0]));
    }
    match needed.into_iter().find(|&(number, arguments)| !is_allowed(number, arguments)) {
        Some((number, _)) => refuse(&format!(
            "its seccomp filter forbids a call of {} that the recorder needs",
            syscalls::name(number as u64)
        )),
        None => Ok(()),
    }
}
