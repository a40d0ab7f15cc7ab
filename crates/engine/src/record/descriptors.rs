//! Where a program's bytes go and come from: the run's own stdout and stderr, and its input.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use raconteur_core::model::{AddrRange, GuestAddr, Pid};
use raconteur_core::trace::{Channel, Effect};
use rustc_hash::{FxHashMap, FxHashSet};

use super::files::{Identity, read_up_to};
use crate::syscalls::{DataSource, ReadFrom, WriteTo};
use crate::tracee::{ProcessMemory, Tracee, procfs};

/// The run's stdout and stderr. A descriptor's file is looked up at each write, which also covers
/// a reopened `/dev/stdout` and descriptors passed through a socket.
pub struct Outputs {
    /// Our own descriptor of each, and its file.
    own: [(RawFd, Option<Identity>); 2],
    null_device: Option<Identity>,
    proc_device: Option<u64>,
    writers: [Option<Pid>; 2],
    /// For each process, the descriptors that descend from stderr. Where stdout is the same file, as on a
    /// terminal, nothing else tells the two apart.
    stderr_copies: FxHashMap<Pid, FxHashSet<RawFd>>,
}

/// The file that a syscall writes.
pub struct WrittenFile {
    pub identity: Identity,
    /// If it is a regular file.
    pub size: Option<u64>,
    pub destination: Option<Destination>,
    /// If it is `/proc/PID/mem`: whose memory is written, and where.
    pub memory: Option<(Pid, GuestAddr)>,
}

/// A write to stdout or stderr.
pub struct Destination {
    pub channel: Channel,
    bytes: OutputBytes,
}

enum OutputBytes {
    Memory(Vec<AddrRange>),
    File(File, u64),
    /// They pass from a pipe or a socket inside the kernel.
    Unseen,
}

impl Outputs {
    /// `given` must stay open for as long as this is used. `None` stands for our own.
    pub fn new(given: [Option<BorrowedFd<'_>>; 2], root: Pid) -> Outputs {
        let own = [0, 1].map(|index| {
            let fd = given[index].map_or(index as RawFd + 1, |fd| fd.as_raw_fd());
            (fd, identity_of(format!("/proc/self/fd/{fd}")))
        });
        Outputs::of_files(own, root)
    }

    /// Those that a running process has now. To hold them open would keep their readers from seeing the end.
    pub fn of_process(root: Pid) -> Outputs {
        let threads = procfs::threads(root);
        let file = |fd| threads.iter().find_map(|&tid| identity_of(procfs::fd_path(tid, fd)));
        Outputs::of_files([1, 2].map(|fd| (-1, file(fd))), root)
    }

    fn of_files(own: [(RawFd, Option<Identity>); 2], root: Pid) -> Outputs {
        let proc_device = fs::metadata("/proc/self").ok().map(|metadata| metadata.dev());
        let stderr_copies = FxHashMap::from_iter([(root, FxHashSet::from_iter([libc::STDERR_FILENO]))]);
        Outputs { own, null_device: identity_of("/dev/null"), proc_device, writers: [None; 2], stderr_copies }
    }

    /// Follows a finished syscall that may have copied or closed a descriptor.
    pub fn follow(&mut self, process: Pid, (number, [fd, command, ..]): (i64, [u64; 6]), result: i64) {
        let copies = [libc::SYS_dup, libc::SYS_dup2, libc::SYS_dup3].contains(&number)
            || (number == libc::SYS_fcntl && matches!(command as i32, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC));
        let Some(known) = self.stderr_copies.get_mut(&process).filter(|_| result >= 0) else { return };
        match (copies, known.contains(&(fd as RawFd))) {
            (true, true) => drop(known.insert(result as RawFd)),
            (true, false) => drop(known.remove(&(result as RawFd))),
            (false, true) if number == libc::SYS_close => drop(known.remove(&(fd as RawFd))),
            _ => {}
        }
    }

    pub fn inherit(&mut self, parent: Pid, child: Pid) {
        let copies = self.stderr_copies.get(&parent).cloned().unwrap_or_default();
        self.stderr_copies.insert(child, copies);
    }

    pub fn forget_process(&mut self, process: Pid) {
        self.stderr_copies.remove(&process);
    }

    pub fn inspect(&self, tracee: Tracee, process: Pid, written: &WriteTo) -> Option<WrittenFile> {
        let metadata = fs::metadata(procfs::fd_path(tracee.0, written.fd)).ok()?;
        let identity = Identity::of(&metadata);
        let is_in_proc = Some(metadata.dev()) == self.proc_device;
        let memory = is_in_proc.then(|| memory_behind(tracee.0, written)).flatten();
        let leads_to = |channel: Channel| {
            let (own, file) = self.own[channel as usize];
            // Anyone may open /dev/null, and that is not the run's output.
            let is_ours =
                || tracee.shares_open_file(written.fd, own).unwrap_or(written.fd == channel as RawFd + 1);
            file == Some(identity) && (file != self.null_device || is_ours())
        };
        let order = if self.stderr_copies.get(&process).is_some_and(|copies| copies.contains(&written.fd)) {
            [Channel::Stderr, Channel::Stdout]
        } else {
            [Channel::Stdout, Channel::Stderr]
        };
        let channel = order.into_iter().find(|&channel| leads_to(channel));
        let destination = channel
            .and_then(|channel| Some(Destination { channel, bytes: locate(tracee.0, &written.source)? }));
        let size = metadata.is_file().then_some(metadata.len());
        Some(WrittenFile { identity, size, destination, memory })
    }

    pub fn is_busy(&self, channel: Channel) -> bool {
        self.writers[self.queue_of(channel)].is_some()
    }

    pub fn claim(&mut self, channel: Channel, writer: Pid) {
        self.writers[self.queue_of(channel)] = Some(writer);
    }

    pub fn release(&mut self, writer: Pid) {
        self.writers = self.writers.map(|holder| holder.filter(|&holder| holder != writer));
    }

    fn queue_of(&self, channel: Channel) -> usize {
        if self.own[0].1 == self.own[1].1 { 0 } else { channel as usize }
    }
}

impl Destination {
    pub fn can_be_logged(&self) -> bool {
        !matches!(self.bytes, OutputBytes::Unseen)
    }

    /// After a call that wrote `count` bytes.
    pub fn output(&self, memory: &ProcessMemory, count: u64) -> Effect {
        let bytes = match &self.bytes {
            OutputBytes::Memory(ranges) => memory.gather(ranges, count),
            OutputBytes::File(file, offset) => read_up_to(file, *offset, count).unwrap_or_default(),
            OutputBytes::Unseen => Vec::new(),
        };
        Effect::Output { channel: self.channel, bytes }
    }
}

fn identity_of(path: impl AsRef<Path>) -> Option<Identity> {
    fs::metadata(path).ok().as_ref().map(Identity::of)
}

fn memory_behind(tid: Pid, written: &WriteTo) -> Option<(Pid, GuestAddr)> {
    let path = fs::read_link(procfs::fd_path(tid, written.fd)).ok().filter(|path| path.ends_with("mem"))?;
    let owner = path.parent()?.file_name()?.to_str()?.parse().ok()?;
    Some((Pid(owner), GuestAddr(written.offset.or_else(|| procfs::fd_position(tid, written.fd))?)))
}

fn locate(tid: Pid, source: &DataSource) -> Option<OutputBytes> {
    Some(match *source {
        DataSource::None => return None,
        DataSource::Memory(ref ranges) => OutputBytes::Memory(ranges.clone()),
        DataSource::File { fd, offset } => {
            let link = procfs::fd_path(tid, fd);
            // Files in /proc have no size, and other contents at each read.
            let is_plain = fs::metadata(&link).is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);
            let file = is_plain.then(|| File::open(&link).ok()).flatten();
            file.zip(offset.or_else(|| procfs::fd_position(tid, fd)))
                .map_or(OutputBytes::Unseen, |(file, offset)| OutputBytes::File(file, offset))
        }
    })
}

/// Whether a read into `buffer` is by `O_DIRECT`. At the file's end, such a read stores more than it counts.
pub fn is_direct(tid: Pid, fd: i32, buffer: GuestAddr) -> bool {
    /// Programs align those buffers, so few others cost a look at `/proc`.
    const SECTOR: u64 = 512;
    buffer.0.is_multiple_of(SECTOR) && procfs::fd_has_flag(tid, fd, libc::O_DIRECT)
}

/// After a call that read `count` bytes.
pub fn input(tid: Pid, source: ReadFrom, count: u64) -> Option<Effect> {
    let path = fs::read_link(procfs::fd_path(tid, source.fd)).ok()?;
    let position = || procfs::fd_position(tid, source.fd)?.checked_sub(count);
    let offset = source.offset.or_else(|| path.is_absolute().then(position).flatten());
    Some(Effect::Input { path: path.to_string_lossy().into_owned(), offset })
}
