//! Names what a descriptor leads to, so that a read and a write of the same bytes name the same object.

use std::fs::{self, Metadata};
use std::hash::{BuildHasher, Hash, RandomState};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use raconteur_core::model::Pid;
use raconteur_core::trace::{IoDirection, ObjectId};
use rustc_hash::FxHashMap;

use super::MOST_REMEMBERED;
use crate::tracee::{BorrowedDescriptor, SocketName, procfs};

/// One of a thread's descriptors.
pub struct Descriptor {
    pub process: Pid,
    pub fd: i32,
    pub metadata: Metadata,
}

impl Descriptor {
    pub fn of(tid: Pid, process: Pid, fd: i32) -> Option<Descriptor> {
        Some(Descriptor { process, fd, metadata: fs::metadata(procfs::fd_path(tid, fd)).ok()? })
    }

    pub fn borrow(&self) -> Option<BorrowedDescriptor> {
        BorrowedDescriptor::new(self.process, self.fd, self.metadata.ino())
    }
}

/// How an object holds its bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ObjectKind {
    File,
    /// A pipe or a connection.
    Queue,
    /// A connection that nothing has been written to. An earlier one may have had the same ports.
    NewQueue,
    /// A pipe with a name. It loses its bytes when its last user closes it.
    Fifo,
    /// A socket that takes datagrams.
    Datagrams,
    /// The connections that wait for an `accept`.
    Backlog,
}

#[derive(Clone, Copy)]
enum Socket {
    /// One end of a connection, or of a pair.
    Connected { kind: ObjectKind, outgoing: ObjectId, incoming: ObjectId },
    /// Each datagram has an address.
    Addressed,
    /// It leads out of the machine, or the kernel does not say where.
    Unknown,
}

#[derive(Default)]
pub struct Objects {
    /// Its key is thrown away, so an id tells nothing of a datagram's contents.
    hasher: RandomState,
    /// By inode.
    sockets: FxHashMap<u64, Socket>,
    /// The same for those of `socketpair`, which could not be examined again.
    pairs: FxHashMap<u64, Socket>,
}

impl Objects {
    pub fn id(&self, of: impl Hash) -> ObjectId {
        ObjectId(self.hasher.hash_one(of))
    }

    /// A new file often gets the inode of one that was just deleted.
    pub fn file(&self, file: &Metadata) -> ObjectId {
        self.id((file.dev(), file.ino(), file.created().ok()))
    }

    /// `address` is where the call itself says that a datagram is to go.
    pub fn behind(
        &mut self,
        descriptor: &Descriptor,
        direction: IoDirection,
        address: Option<SocketName>,
    ) -> Option<(ObjectKind, ObjectId)> {
        let metadata = &descriptor.metadata;
        if metadata.is_file() {
            return Some((ObjectKind::File, self.file(metadata)));
        }
        if metadata.file_type().is_fifo() {
            let kind = if is_anonymous(metadata) { ObjectKind::Queue } else { ObjectKind::Fifo };
            return Some((kind, self.file(metadata)));
        }
        if !metadata.file_type().is_socket() {
            return None;
        }
        if self.sockets.len() >= MOST_REMEMBERED {
            self.sockets.clear();
        }
        let known = self.sockets.get(&metadata.ino()).or_else(|| self.pairs.get(&metadata.ino())).copied();
        let socket = known.or_else(|| self.examine(descriptor)).unwrap_or(Socket::Unknown);
        match (self.sockets.entry(metadata.ino()).or_insert(socket), direction) {
            (&mut Socket::Connected { kind, incoming, .. }, IoDirection::Read) => {
                Some((kind.once_used(), incoming))
            }
            (Socket::Connected { kind, outgoing, .. }, IoDirection::Write) => {
                Some((std::mem::replace(kind, kind.once_used()), *outgoing))
            }
            (Socket::Addressed, IoDirection::Read) => self.mailbox(descriptor.borrow()?.name()?),
            (Socket::Addressed, IoDirection::Write) => {
                self.mailbox(address.or_else(|| descriptor.borrow()?.peer_name())?)
            }
            (Socket::Unknown, _) => None,
        }
    }

    /// Notes the two sockets that `socketpair` made.
    pub fn pair(&mut self, [one, other]: [u64; 2], is_stream: bool) {
        let kind = if is_stream { ObjectKind::Queue } else { ObjectKind::Datagrams };
        if self.pairs.len() >= MOST_REMEMBERED {
            self.pairs.clear();
        }
        for (own, peer) in [(one, other), (other, one)] {
            let (outgoing, incoming) = (self.id((own, peer)), self.id((peer, own)));
            self.pairs.insert(own, Socket::Connected { kind, outgoing, incoming });
        }
    }

    /// What a Unix socket writes to and reads from. Only the order of `connect` and `accept` tells its peer.
    pub fn unix_end(&self, inode: u64) -> (ObjectId, ObjectId) {
        (self.id(("outgoing", inode)), self.id(("incoming", inode)))
    }

    fn examine(&self, descriptor: &Descriptor) -> Option<Socket> {
        let socket = descriptor.borrow()?;
        let (kind, (outgoing, incoming)) =
            match (socket.option(libc::SO_DOMAIN)?, socket.option(libc::SO_TYPE)?) {
                (libc::AF_UNIX | libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM) => {
                    return Some(Socket::Addressed);
                }
                (libc::AF_UNIX, libc::SOCK_STREAM) => {
                    (ObjectKind::Queue, self.unix_end(descriptor.metadata.ino()))
                }
                (_, libc::SOCK_STREAM) if socket.option(libc::SO_PROTOCOL)? != libc::IPPROTO_SCTP => {
                    let (SocketName::Internet(own), SocketName::Internet(peer)) =
                        (socket.name()?, socket.peer_name()?)
                    else {
                        return None;
                    };
                    if !peer.ip().is_loopback() && peer.ip() != own.ip() {
                        return None;
                    }
                    let kind =
                        if socket.is_unused_connection() { ObjectKind::NewQueue } else { ObjectKind::Queue };
                    (kind, (self.id((own, peer)), self.id((peer, own))))
                }
                _ => return None,
            };
        Some(Socket::Connected { kind, outgoing, incoming })
    }

    /// A socket that is bound to every address gets what is sent to any, so only the port counts.
    fn mailbox(&self, name: SocketName) -> Option<(ObjectKind, ObjectId)> {
        let id = match name {
            SocketName::Internet(at) if at.ip().is_loopback() || at.ip().is_unspecified() => {
                self.id(at.port())
            }
            SocketName::Internet(_) => return None,
            SocketName::Unix(path) => self.id(path),
        };
        Some((ObjectKind::Datagrams, id))
    }
}

impl ObjectKind {
    fn once_used(self) -> ObjectKind {
        if self == ObjectKind::NewQueue { ObjectKind::Queue } else { self }
    }
}

/// Pipes that have no name all lie on one device.
fn is_anonymous(pipe: &Metadata) -> bool {
    static DEVICE: std::sync::LazyLock<Option<u64>> = std::sync::LazyLock::new(|| {
        let (reader, _) = std::io::pipe().ok()?;
        Some(fs::File::from(std::os::fd::OwnedFd::from(reader)).metadata().ok()?.dev())
    });
    *DEVICE == Some(pipe.dev())
}
