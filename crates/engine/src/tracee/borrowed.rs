//! A copy of one of a tracee's descriptors, to ask the kernel what `/proc` does not say of a socket or a FIFO.

use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use libc::{c_int, sockaddr, socklen_t};
use raconteur_core::model::Pid;

use super::procfs;

/// It shares the tracee's open file, so having it changes nothing there.
pub struct BorrowedDescriptor(File);

/// What a socket is bound or connected to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SocketName {
    Internet(SocketAddr),
    Unix(Vec<u8>),
}

impl SocketName {
    /// The size of `struct sockaddr_storage`.
    pub const LONGEST: usize = 128;

    /// Reads a `struct sockaddr`.
    pub fn parse(bytes: &[u8]) -> Option<SocketName> {
        let (family, rest) = bytes.split_first_chunk()?;
        let internet = |ip: IpAddr| {
            let port = u16::from_be_bytes(*rest.first_chunk()?);
            Some(SocketName::Internet(SocketAddr::new(ip.to_canonical(), port)))
        };
        match c_int::from(u16::from_ne_bytes(*family)) {
            libc::AF_INET => internet(IpAddr::from(*rest.get(2..)?.first_chunk::<4>()?)),
            libc::AF_INET6 => internet(IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?)),
            // An abstract name starts with a zero, and a path ends with one (unix(7)).
            libc::AF_UNIX if *rest.first()? == 0 => Some(SocketName::Unix(rest.to_vec())),
            libc::AF_UNIX => Some(SocketName::Unix(rest.split(|&byte| byte == 0).next()?.to_vec())),
            _ => None,
        }
    }
}

impl BorrowedDescriptor {
    /// The descriptor `fd` of `process`, if the kernel lends it (pidfd_getfd(2)) and it leads to `inode`.
    pub fn new(process: Pid, fd: RawFd, inode: u64) -> Option<BorrowedDescriptor> {
        // SAFETY: these calls take no memory, and each returns a new descriptor that nothing else owns.
        let copy = unsafe {
            let own = |fd: libc::c_long| (fd >= 0).then(|| File::from_raw_fd(fd as RawFd));
            let process = own(libc::syscall(libc::SYS_pidfd_open, process.0, 0))?;
            own(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0))?
        };
        copy.metadata().is_ok_and(|found| found.ino() == inode).then_some(BorrowedDescriptor(copy))
    }

    /// The same for any thread, and whatever the descriptor leads to.
    pub fn of_thread(tid: Pid, fd: RawFd) -> Option<BorrowedDescriptor> {
        BorrowedDescriptor::new(procfs::process_of(tid)?, fd, procfs::fd_path(tid, fd).metadata().ok()?.ino())
    }

    /// How many bytes wait to be read.
    pub fn unread(&self) -> io::Result<c_int> {
        let mut count: c_int = 0;
        // SAFETY: FIONREAD writes one int.
        let failed = unsafe { libc::ioctl(self.0.as_raw_fd(), libc::FIONREAD, &raw mut count) } != 0;
        if failed { Err(io::Error::last_os_error()) } else { Ok(count) }
    }

    /// The first int of an option at the level of sockets, such as `SO_TYPE`. For `SO_PEERCRED` that is a pid.
    pub fn option(&self, name: c_int) -> Option<c_int> {
        self.ints_of(libc::SOL_SOCKET, name).map(|[value]| value)
    }

    /// `SO_RCVTIMEO` or `SO_SNDTIMEO`, if it is set.
    pub fn time_limit(&self, name: c_int) -> Option<Duration> {
        let [seconds, _, micros, _] =
            self.ints_of(libc::SOL_SOCKET, name)?.map(|half| u64::from(half as u32));
        Some(Duration::from_secs(seconds) + Duration::from_micros(micros)).filter(|limit| !limit.is_zero())
    }

    /// Whether it is a TCP socket to which nothing has ever been written.
    pub fn is_unused_connection(&self) -> bool {
        // In `struct tcp_info`, these are `tcpi_notsent_bytes` and `tcpi_data_segs_out`.
        self.ints_of::<40>(libc::SOL_TCP, libc::TCP_INFO).is_some_and(|info| [info[36], info[39]] == [0, 0])
    }

    /// The start of an option's value, if it is that long.
    fn ints_of<const N: usize>(&self, level: c_int, name: c_int) -> Option<[c_int; N]> {
        let (mut value, whole) = ([0; N], size_of::<[c_int; N]>() as socklen_t);
        let mut len = whole;
        // SAFETY: the kernel writes at most `len` bytes.
        let result = unsafe {
            libc::getsockopt(self.0.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &raw mut len)
        };
        (result == 0 && len == whole).then_some(value)
    }

    pub fn name(&self) -> Option<SocketName> {
        self.name_by(libc::getsockname)
    }

    pub fn peer_name(&self) -> Option<SocketName> {
        self.name_by(libc::getpeername)
    }

    fn name_by(
        &self,
        ask: unsafe extern "C" fn(c_int, *mut sockaddr, *mut socklen_t) -> c_int,
    ) -> Option<SocketName> {
        let (mut bytes, mut len) = ([0u8; SocketName::LONGEST], SocketName::LONGEST as socklen_t);
        // SAFETY: both calls write at most `len` bytes.
        let result = unsafe { ask(self.0.as_raw_fd(), bytes.as_mut_ptr().cast(), &raw mut len) };
        SocketName::parse(bytes.get(..len as usize).filter(|_| result == 0)?)
    }
}
