//! Notices what a program does that a second copy of it, running at the same time, could clash with.
//!
//! It errs toward a clash: a temporary file counts, though its name may be another in each run.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;

use libc::*;
use raconteur_core::model::GuestAddr;
use raconteur_core::prose::printable;

use super::files::Identity;
use super::supervisor::StopHandler;
use super::task::{CallKind, Pending};
use crate::syscalls;
use crate::tracee::procfs;

/// The calls that make, take or use a name which every process sees.
const NAMING_CALLS: [c_long; 25] = [
    SYS_mkdir,
    SYS_mkdirat,
    SYS_rmdir,
    SYS_mknod,
    SYS_mknodat,
    SYS_creat,
    SYS_truncate,
    SYS_flock,
    SYS_link,
    SYS_linkat,
    SYS_symlink,
    SYS_symlinkat,
    SYS_unlink,
    SYS_unlinkat,
    SYS_rename,
    SYS_renameat,
    SYS_renameat2,
    SYS_bind,
    SYS_connect,
    SYS_shmget,
    SYS_semget,
    SYS_msgget,
    SYS_mq_open,
    SYS_chmod,
    SYS_fchmodat,
];
/// Each process has its own of what is written under these, or else nothing is kept.
const PRIVATE_PATHS: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/ptmx", "/dev/pts", "/proc"];

impl StopHandler<'_, '_> {
    /// Before any call that is not buffered.
    pub fn note_side_effect(&mut self, number: c_long, arguments: [u64; 6]) {
        if !self.all.launch.notes_side_effects {
            return;
        }
        let [fd, command, _, flags, fifth, _] = arguments;
        let locks = || [F_SETLK, F_SETLKW, F_OFD_SETLK, F_OFD_SETLKW].contains(&(command as i32));
        let is_shared_file = flags as i32 & (MAP_SHARED | MAP_ANONYMOUS) == MAP_SHARED;
        #[allow(non_upper_case_globals, reason = "libc's names")]
        match number {
            SYS_mmap if is_shared_file && arguments[2] as i32 & PROT_WRITE != 0 => {
                self.note_change_of(fifth as i32)
            }
            SYS_open => self.note_open(arguments[0], arguments[1] as i32),
            SYS_openat => self.note_open(arguments[1], arguments[2] as i32),
            SYS_ftruncate | SYS_fallocate => self.note_change_of(fd as i32),
            SYS_fcntl if locks() => self.note_change_of(fd as i32),
            _ if NAMING_CALLS.contains(&number) || (number == SYS_sendto && fifth != 0) => {
                let name = syscalls::name(number as u64);
                self.all.side_effects.first.get_or_insert_with(|| format!("calls {name}"));
            }
            _ => {}
        }
    }

    /// Before a listed call. The first to read or write a descriptor is never buffered.
    pub fn note_transfer(&mut self, pending: &Pending) {
        let CallKind::Listed(call) = &pending.kind else { return };
        if !self.all.launch.notes_side_effects {
            return;
        }
        if let Some(written) = call.written_to.as_ref().filter(|_| pending.destination.is_none()) {
            self.note_change_of(written.fd);
        }
        self.all.side_effects.consumes_stdin |=
            call.read_from.is_some_and(|source| self.is_consumable_stdin(source.fd));
    }

    fn note_open(&mut self, path: u64, flags: i32) {
        let Some(path) = self.space.memory.read_string(GuestAddr(path), PATH_MAX as usize) else { return };
        let is_exclusive = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
        // Only a run that is alone has our terminal. Every bash probes for one, with O_NONBLOCK, and does without.
        let needs_terminal =
            path == b"/dev/tty" && flags & O_NONBLOCK == 0 && fs::File::open("/dev/tty").is_ok();
        if is_exclusive || needs_terminal {
            let (verb, path) = (if is_exclusive { "makes" } else { "opens" }, String::from_utf8_lossy(&path));
            self.all.side_effects.first.get_or_insert_with(|| format!("{verb} {}", printable(&path)));
        }
    }

    fn note_change_of(&mut self, fd: i32) {
        if self.all.side_effects.first.is_some() {
            return;
        }
        let Ok(path) = fs::read_link(procfs::fd_path(self.task.tid(), fd)) else { return };
        // Pipes and sockets have no absolute path, and a file that has no name shows as deleted (proc_pid_fd(5)).
        let is_named = path.is_absolute() && !path.to_string_lossy().ends_with(" (deleted)");
        if is_named && !PRIVATE_PATHS.iter().any(|private| path.starts_with(private)) {
            self.all.side_effects.first = Some(format!("writes {}", printable(&path.to_string_lossy())));
        }
    }

    /// Whether `fd` is the run's stdin, and what is read from that cannot be read again.
    fn is_consumable_stdin(&self, fd: i32) -> bool {
        let stdin = self.all.launch.stdio[0].as_ref().map_or(STDIN_FILENO, AsRawFd::as_raw_fd);
        let Ok(ours) = fs::metadata(format!("/proc/self/fd/{stdin}")) else { return false };
        let is_ours = |path: &std::path::Path| {
            fs::metadata(path).is_ok_and(|it| Identity::of(&it) == Identity::of(&ours))
        };
        let kind = ours.file_type();
        (kind.is_fifo() || kind.is_socket() || (kind.is_char_device() && !is_ours("/dev/null".as_ref())))
            && is_ours(procfs::fd_path(self.task.tid(), fd).as_ref())
    }
}
