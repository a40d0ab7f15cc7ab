//! What each syscall adds to the log of reads and writes.

use std::os::unix::fs::MetadataExt;

use libc::*;
use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::trace::IoDirection::{Read, Write};
use raconteur_core::trace::{IoCall, IoDirection, IoPosition, ObjectId};

use super::objects::{Descriptor, ObjectKind};
use super::{MOST_REMEMBERED, NOT_OVER, OpenCall};
use crate::record::files::Identity;
use crate::record::supervisor::StopHandler;
use crate::record::task::{CallKind, Pending};
use crate::syscalls::{DataSource, ListedCall};
use crate::tracee::{SocketName, procfs};

/// Until a `connect` or an `accept` is over, it is not known whose connection it is.
const ANY_BACKLOG: ObjectId = ObjectId(0);

impl StopHandler<'_, '_> {
    /// Just before the kernel is given the call.
    pub fn begin_io(&mut self, pending: &Pending) {
        let CallKind::Listed(listed) = &pending.kind else { return };
        let first = pending.arguments[0] as i32;
        let is = |numbers: &[c_long]| numbers.contains(&pending.number);
        let written = listed.written_to.as_ref().map(|to| to.fd).filter(|_| pending.destination.is_none());
        let read = listed.read_from.is_some() || is(&[SYS_splice, SYS_vmsplice, SYS_accept, SYS_accept4]);
        let ends = [
            written.or(is(&[SYS_connect]).then_some(first)).map(|fd| (Write, fd)),
            (read && pending.message_flags() & MSG_ERRQUEUE == 0).then_some((Read, first)),
        ];
        let open =
            ends.into_iter().flatten().filter_map(|(direction, fd)| self.open_call(pending, direction, fd));
        let open = Vec::from_iter(open);
        if !open.is_empty() {
            self.all.io.open.insert(self.task.tid(), open);
        }
    }

    /// After the call's outputs are in the program's memory, and before its event is logged.
    pub fn end_io(&mut self, pending: &Pending, listed: &ListedCall, result: i64) {
        let open = self.all.io.open.remove(&self.task.tid()).unwrap_or_default();
        let Ok(result) = u64::try_from(result) else { return };
        if pending.number == SYS_socketpair {
            self.note_socket_pair(pending);
        }
        for open in open {
            if let Some(call) = self.close_call(open, pending, listed, result) {
                let ended = call.ended.min(self.all.events.now());
                self.all.events.writer.append_io(&IoCall { tick: self.space.tick, ended, ..call });
            }
        }
    }

    /// A call that the current thread makes at the present tick.
    pub fn io_call(
        &self,
        object: ObjectId,
        direction: IoDirection,
        position: IoPosition,
        began: u64,
    ) -> IoCall {
        let (stream, thread, tick) = (self.space.stream, self.task.thread, self.space.tick);
        let (ended, len, memory) = (NOT_OVER, None, Vec::new());
        IoCall {
            stream,
            thread,
            first_tick: tick,
            tick,
            began,
            ended,
            object,
            direction,
            position,
            len,
            memory,
        }
    }

    fn descriptor(&self, fd: i32) -> Option<Descriptor> {
        Descriptor::of(self.task.tid(), self.task.process, fd)
    }

    fn open_call(&mut self, pending: &Pending, direction: IoDirection, fd: i32) -> Option<OpenCall> {
        let (descriptor, address) = (self.descriptor(fd)?, self.destination_of(pending));
        let io = &mut self.all.io;
        let (kind, object) = if [SYS_connect, SYS_accept, SYS_accept4].contains(&pending.number) {
            (descriptor.borrow()?.option(SO_DOMAIN)? == AF_UNIX)
                .then_some((ObjectKind::Backlog, ANY_BACKLOG))?
        } else {
            io.objects.behind(&descriptor, direction, address)?
        };
        if !matches!(kind, ObjectKind::File | ObjectKind::Datagrams) {
            io.settle(object, kind, direction, &self.all.events);
        }
        let is_empty = || {
            io.users_of(object).iter().all(|&(other, _)| other == Read)
                && descriptor.borrow().is_some_and(|fifo| fifo.unread().is_ok_and(|count| count == 0))
        };
        let position = match (kind, direction) {
            _ if direction == Read && pending.message_flags() & MSG_PEEK != 0 => IoPosition::Peek,
            (ObjectKind::File, _) => {
                // Stores to a shared mapping change a file with no syscall.
                let is_mapped = self.all.shared_objects.has(Identity::of(&descriptor.metadata));
                if direction == Write {
                    if io.written_files.len() >= MOST_REMEMBERED {
                        io.written_files.clear();
                    }
                    io.written_files.insert(object);
                } else if is_mapped || !io.written_files.contains(&object) {
                    return None;
                }
                IoPosition::At { offset: 0, size: Some(descriptor.metadata.len()) }
            }
            (ObjectKind::Datagrams, _) => IoPosition::Datagram,
            (ObjectKind::NewQueue, _) => IoPosition::First,
            (ObjectKind::Fifo, Write) if is_empty() => IoPosition::First,
            _ => IoPosition::Next,
        };
        Some(OpenCall { call: self.io_call(object, direction, position, self.all.events.now()), kind, fd })
    }

    fn close_call(
        &self,
        open: OpenCall,
        pending: &Pending,
        listed: &ListedCall,
        count: u64,
    ) -> Option<IoCall> {
        let OpenCall { mut call, kind, fd } = open;
        if kind == ObjectKind::Backlog {
            let connected = if call.direction == Write { fd } else { count as i32 };
            return self.connection(call, &self.descriptor(connected)?);
        }
        let (buffers, offset) = match (call.direction, &listed.written_to) {
            (Write, Some(to)) => match &to.source {
                DataSource::Memory(parts) => (parts.clone(), to.offset),
                DataSource::File { .. } => (Vec::new(), to.offset),
                // It changes the file's size, and any call but `ftruncate` may change its contents too.
                DataSource::None if kind == ObjectKind::File => {
                    let forgets_all = IoPosition::At { offset: 0, size: Some(0) };
                    let position = if pending.number == SYS_ftruncate { call.position } else { forgets_all };
                    return Some(IoCall { position, len: Some(0), ..call });
                }
                DataSource::None => (Vec::new(), None),
            },
            _ => (listed.payload(), listed.read_from.and_then(|from| from.offset)),
        };
        // These count messages, or bytes that go another way.
        let is_uncounted = [SYS_sendmmsg, SYS_recvmmsg, SYS_vmsplice].contains(&pending.number)
            || pending.message_flags() & MSG_OOB != 0;
        if is_uncounted || count == 0 {
            return Some(call).filter(|_| count > 0);
        }
        (call.len, call.memory) = (Some(count), first_bytes(buffers, count));
        if let IoPosition::At { offset: at, .. } = &mut call.position {
            *at = offset.or_else(|| procfs::fd_position(self.task.tid(), fd)?.checked_sub(count))?;
        } else if kind == ObjectKind::Datagrams {
            call.object =
                self.all.io.objects.id((call.object, self.space.memory.gather(&call.memory, count)));
        }
        Some(call)
    }

    /// Connections wait in order, and both ends know the listener's name and the client's process.
    fn connection(&self, call: IoCall, connected: &Descriptor) -> Option<IoCall> {
        let (socket, objects) = (connected.borrow()?, &self.all.io.objects);
        let object = objects.id(match call.direction {
            Write => (socket.peer_name()?, self.task.process.0),
            Read => (socket.name()?, socket.option(SO_PEERCRED)?),
        });
        let (outgoing, incoming) = objects.unix_end(connected.metadata.ino());
        Some(IoCall { object, position: IoPosition::Connection { outgoing, incoming }, len: Some(1), ..call })
    }

    fn note_socket_pair(&mut self, pending: &Pending) {
        let Some(both) = self.space.memory.read_word(GuestAddr(pending.arguments[3])) else { return };
        let inode = |fd: u64| Some(self.descriptor(fd as i32)?.metadata.ino());
        let is_stream = pending.arguments[1] as i32 & !(SOCK_NONBLOCK | SOCK_CLOEXEC) == SOCK_STREAM;
        if let Some(inodes) = inode(both).zip(inode(both >> 32)) {
            self.all.io.objects.pair(inodes.into(), is_stream);
        }
    }

    /// The address that a `sendto` or a `sendmsg` gives. A `msghdr` starts with it and its length.
    fn destination_of(&self, pending: &Pending) -> Option<SocketName> {
        let (memory, [_, header, _, _, name, len]) = (&self.space.memory, pending.arguments);
        let (name, len) = match pending.number {
            libc::SYS_sendto => (name, len),
            libc::SYS_sendmsg => {
                (memory.read_word(GuestAddr(header))?, memory.read_word(GuestAddr(header) + 8)?)
            }
            _ => return None,
        };
        let len = (len as socklen_t as usize).min(SocketName::LONGEST);
        SocketName::parse(&memory.contents(AddrRange::new(GuestAddr(name), len as u64)))
    }
}

impl Pending {
    /// The `MSG_*` flags of a call on a socket.
    fn message_flags(&self) -> i32 {
        match self.number {
            libc::SYS_sendto | libc::SYS_recvfrom => self.arguments[3] as i32,
            libc::SYS_sendmsg | libc::SYS_recvmsg => self.arguments[2] as i32,
            _ => 0,
        }
    }
}

/// The first `count` bytes of some buffers.
fn first_bytes(buffers: Vec<AddrRange>, mut count: u64) -> Vec<AddrRange> {
    let filled = buffers.into_iter().map(|buffer| {
        let len = buffer.len().min(count);
        count -= len;
        AddrRange::new(buffer.start, len)
    });
    filled.filter(|part| !part.is_empty()).collect()
}
