//! Finds the process to attach to, and says what forbids that (ptrace(2), "Ptrace access mode checking").

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use raconteur_core::model::Pid;
use raconteur_core::prose::printable;

use super::memory_map::without_deleted;
use crate::error::{EngineError, Result};
use crate::tracee::{ProcessMemory, procfs};

const CAP_SYS_PTRACE: u32 = 19;
/// A recorder that has just been told to stop has let go within this.
const TIME_TO_LET_GO: Duration = Duration::from_millis(1500);

/// A process that we may attach to.
#[derive(Clone, Debug)]
pub struct RunningProcess {
    pub pid: Pid,
    pub program: PathBuf,
    pub argv: Vec<OsString>,
}

impl RunningProcess {
    /// `id` may be that of any of its threads. It is not touched.
    pub fn find(id: Pid) -> Result<RunningProcess> {
        let refuse = |why: &str| EngineError::CannotAttach { pid: id, why: why.into() };
        let pid =
            procfs::process_of(id).ok_or_else(|| refuse("there is no such process; `ps` lists them"))?;
        let tid =
            live_thread(pid).ok_or_else(|| refuse("it has ended, and its parent has yet to wait for it"))?;
        let us = Pid(std::process::id() as i32);
        if pid == us || (Some(pid) == procfs::parent_of(us) && is_raconteur(pid)) {
            return Err(refuse("it is raconteur itself; name another process"));
        }
        if procfs::status(tid, "VmSize").is_none() {
            return Err(refuse("it is a thread of the kernel; name another process"));
        }
        let began = Instant::now();
        while tracer_of(tid).is_some_and(is_raconteur) && began.elapsed() < TIME_TO_LET_GO {
            std::thread::sleep(Duration::from_millis(10));
        }
        // Opening its memory takes the same permission as attaching.
        if tracer_of(tid).is_some() || ProcessMemory::open(tid).is_err() {
            return Err(refuse(&why_forbidden(tid)));
        }
        Ok(RunningProcess {
            pid,
            program: without_deleted(&fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default()).into(),
            argv: arguments(tid).iter().map(|argument| OsStr::from_bytes(argument).into()).collect(),
        })
    }
}

/// A leader that has ended shows nothing of its process.
pub fn live_thread(process: Pid) -> Option<Pid> {
    procfs::threads(process).into_iter().find(|&tid| !procfs::is_zombie(tid))
}

/// As `ps` shows them. A server that sets its title pads them with zeros.
pub fn arguments(tid: Pid) -> Vec<Vec<u8>> {
    let line = fs::read(format!("/proc/{tid}/cmdline")).unwrap_or_default();
    let len = line.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    line[..len].split(|&byte| byte == 0).map(<[u8]>::to_vec).collect()
}

pub fn name_of(pid: Pid) -> String {
    printable(&procfs::status(pid, "Name").unwrap_or_default())
}

fn is_raconteur(pid: Pid) -> bool {
    let program = |pid: &dyn std::fmt::Display| fs::read_link(format!("/proc/{pid}/exe")).ok();
    program(&pid).is_some_and(|its| Some(its) == program(&"self"))
}

fn tracer_of(tid: Pid) -> Option<Pid> {
    procfs::process_of(Pid(procfs::status(tid, "TracerPid")?.parse().ok()?))
}

fn capabilities(pid: Pid, set: &str) -> u64 {
    procfs::status(pid, set).and_then(|bits| u64::from_str_radix(&bits, 16).ok()).unwrap_or(0)
}

pub fn has_capability(number: u32) -> bool {
    capabilities(Pid(std::process::id() as i32), "CapEff") >> number & 1 != 0
}

pub fn may_trace_anyone() -> bool {
    has_capability(CAP_SYS_PTRACE)
}

/// What decides whether we may attach.
#[derive(Clone, Copy, Default)]
struct Access {
    /// kernel.yama.ptrace_scope, or 0 if there is no Yama.
    scope: u8,
    has_capability: bool,
    is_root: bool,
    /// The target's user, if any of its ids is not ours.
    other_user: Option<u32>,
    is_undumpable: bool,
    has_more_capabilities: bool,
}

impl Access {
    fn ours() -> Access {
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        Access {
            scope: scope.trim().parse().unwrap_or(0),
            has_capability: may_trace_anyone(),
            is_root: nix::unistd::geteuid().is_root(),
            ..Access::default()
        }
    }

    fn to(tid: Pid) -> Access {
        let (user, group) = (nix::unistd::getuid().as_raw(), nix::unistd::getgid().as_raw());
        let users = procfs::user_ids(tid).unwrap_or([user; 3]);
        let groups = procfs::status(tid, "Gid").unwrap_or_default();
        let is_ours = users == [user; 3] && groups.split_whitespace().all(|it| it.parse() == Ok(group));
        let us = Pid(std::process::id() as i32);
        Access {
            other_user: (!is_ours).then_some(users[1]),
            // Its files in /proc then belong to root (proc_pid(5)).
            is_undumpable: fs::metadata(format!("/proc/{tid}/mem")).is_ok_and(|file| file.uid() != users[1]),
            has_more_capabilities: capabilities(tid, "CapPrm") & !capabilities(us, "CapEff") != 0,
            ..Access::ours()
        }
    }

    /// The cause and the next step.
    fn obstacle(self) -> Option<String> {
        let get_capability = match self.is_root {
            true => "raconteur lacks CAP_SYS_PTRACE, so start its container with --cap-add=SYS_PTRACE",
            false => "run raconteur with sudo, for CAP_SYS_PTRACE",
        };
        let or_sysctl = "or run: sudo sysctl kernel.yama.ptrace_scope=0";
        Some(match self {
            Access { scope: 3.., .. } => {
                "kernel.yama.ptrace_scope is 3, which forbids all tracing; set it to 1 in /etc/sysctl.conf and reboot".into()
            }
            Access { has_capability: true, .. } => return None,
            Access { other_user: Some(user), .. } => {
                format!("it runs as another user or group (uid {user}), which ptrace does not allow; {get_capability}")
            }
            Access { is_undumpable: true, .. } => format!(
                "it is not dumpable, as after PR_SET_DUMPABLE or a change of user, so ptrace is not allowed; {get_capability}"
            ),
            Access { has_more_capabilities: true, .. } => {
                format!("it has capabilities that raconteur has not, so ptrace is not allowed; {get_capability}")
            }
            Access { scope: 2, .. } => {
                format!("kernel.yama.ptrace_scope is 2, which lets only root trace; {get_capability}, {or_sysctl}")
            }
            Access { scope: 1, .. } => format!(
                "kernel.yama.ptrace_scope is 1, which lets a process trace only its own children; {get_capability}, {or_sysctl}"
            ),
            _ => return None,
        })
    }
}

/// Why we may not trace a thread.
pub fn why_forbidden(tid: Pid) -> String {
    if let Some(tracer) = tracer_of(tid) {
        let name = name_of(tracer);
        return format!(
            "it is already traced by process {tracer} ({name}), and can have only one tracer; detach that first"
        );
    }
    Access::to(tid).obstacle().unwrap_or_else(|| {
        "a sandbox or a security module denies ptrace; start a container with --cap-add=SYS_PTRACE, or look for a denial by AppArmor or SELinux in `dmesg`".into()
    })
}

/// What keeps us from attaching to our own user's other processes, if anything does.
pub fn attaching_is_limited() -> Option<String> {
    Access::ours().obstacle()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_that_forbids_attaching_is_named_with_its_remedy() {
        let usual = Access::default();
        let cases = [
            (Access { scope: 1, ..usual }, ["ptrace_scope is 1", "ptrace_scope=0"]),
            (Access { scope: 2, ..usual }, ["ptrace_scope is 2", "with sudo"]),
            (Access { scope: 3, has_capability: true, ..usual }, ["ptrace_scope is 3", "reboot"]),
            (Access { scope: 1, other_user: Some(33), ..usual }, ["uid 33", "with sudo"]),
            (Access { is_root: true, other_user: Some(33), ..usual }, ["uid 33", "--cap-add=SYS_PTRACE"]),
            (Access { is_undumpable: true, ..usual }, ["not dumpable", "with sudo"]),
        ];
        for (access, words) in cases {
            let why = access.obstacle().unwrap();
            assert!(words.iter().all(|word| why.contains(word)), "{why}");
        }
        assert_eq!(usual.obstacle(), None);
        assert_eq!(Access { scope: 2, other_user: Some(33), has_capability: true, ..usual }.obstacle(), None);
    }
}
