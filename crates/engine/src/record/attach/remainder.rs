//! A large transfer on a pipe or a socket that is woken half way comes back short, which a program that has no
//! signal handlers need not expect. So the thread is made to go on with the *remainder*.
//!
//! Say `write(fd, buffer, 1000)` has moved 300 bytes. The thread is put into an interrupted `write(fd, buffer + 300,
//! 700)`, made from a page of scratch memory. The code there adds 300 to the result, restores the arguments and jumps
//! back. While we are there it never runs, since we do the same when the call ends. If a handler interrupts the
//! remainder, the result is 300, as it would have been.

use std::io;
use std::os::unix::fs::FileTypeExt;

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL};
use raconteur_core::model::Gpr::{Rax, Rcx, Rdx, Rsi};
use raconteur_core::model::{AddrRange, GuestAddr, Pid, Registers};

use super::code::{self, SYSCALL};
use crate::record::error::Handled;
use crate::record::ignored_signals::ERESTARTNOHAND;
use crate::record::space::Space;
use crate::record::supervisor::StopHandler;
use crate::record::task::{CallKind, Pending};
use crate::syscalls::{DataSource, WriteTo};
use crate::tracee::{BorrowedDescriptor, Tracee, is_restart, procfs};

/// Offsets in the scratch memory, after the code: a `struct msghdr`, and the `struct iovec`s.
const MESSAGE: u64 = 128;
const VECTOR: u64 = MESSAGE + 56;
/// test rax, rax; jns past the next; xor eax, eax
const ERROR_TO_ZERO: [u8; 7] = [0x48, 0x85, 0xc0, 0x79, 2, 0x31, 0xc0];
const ADD_RCX_TO_RAX: [u8; 3] = [0x48, 0x01, 0xc8];

impl StopHandler<'_, '_> {
    /// As a call comes back. A tracee is woken even by a signal that it ignores.
    pub fn finish_transfer(&mut self, pending: &mut Pending, returned: &mut Registers) -> Handled {
        let (tracee, result) = (self.task.tracee, returned[Rax] as i64);
        if let Some((done, pc)) = pending.transferred.take_if(|_| !is_restart(result)) {
            returned.pc = pc;
            [returned[Rsi], returned[Rdx]] = [pending.arguments[1], pending.arguments[2]];
            returned[Rax] = done + result.max(0) as u64;
            tracee.set_registers(returned, Some(pending.number as u64))?;
            pending.scratch.take().into_iter().for_each(|scratch| self.space.scratch.free(scratch));
        }
        let is_short = result > 0 && !pending.left_after(returned[Rax]).is_empty();
        if self.all.is_attached() && is_short && procfs::deliverable_signals(tracee.0) != 0 {
            self.space.go_on_with_transfer(tracee, pending, returned)?;
        }
        Ok(())
    }
}

impl Space {
    /// If a call that has `returned` would have waited to move more, has it do so, and says so.
    pub fn go_on_with_transfer(
        &mut self,
        tracee: Tracee,
        pending: &mut Pending,
        returned: &mut Registers,
    ) -> io::Result<bool> {
        let done = returned[Rax];
        let left = pending.left_after(done);
        if done as i64 <= 0 || left.is_empty() || !is_blocking_stream(tracee.0, pending.arguments[0] as i32) {
            return Ok(false);
        }
        let Some(scratch) = self.scratch.allocate(VECTOR + 16 * left.len() as u64) else { return Ok(false) };
        let (start, count) = (scratch.start, left.len() as u64);
        let message = [0, 0, (start + VECTOR).0, count, 0, 0, 0];
        let vector = left.iter().flat_map(|part| [part.start.0, part.len()]);
        let data = message.into_iter().chain(vector).flat_map(u64::to_le_bytes).collect();
        self.memory.write_all(&[(start, returning_code(returned)), (start + MESSAGE, data)])?;

        (pending.scratch, pending.transferred) = (Some(scratch), Some((done, returned.pc)));
        [returned[Rsi], returned[Rdx]] = match pending.number {
            libc::SYS_writev => [(start + VECTOR).0, count],
            libc::SYS_sendmsg => [(start + MESSAGE).0, returned[Rdx]],
            _ => [left[0].start.0, left[0].len()],
        };
        (returned.pc, returned[Rax]) = (start + SYSCALL.len() as u64, -ERESTARTNOHAND as u64);
        tracee.set_registers(returned, Some(pending.number as u64)).map(|()| true)
    }
}

impl Pending {
    /// What a call that waits to move all its bytes has still to move, after `done` of them.
    fn left_after(&self, mut done: u64) -> Vec<AddrRange> {
        let [_, buffer, third, fourth, ..] = self.arguments;
        let CallKind::Listed(call) = &self.kind else { return Vec::new() };
        let flags = match self.number {
            libc::SYS_write | libc::SYS_writev => 0,
            libc::SYS_sendto | libc::SYS_recvfrom => fourth as i32,
            libc::SYS_sendmsg => third as i32,
            _ => return Vec::new(),
        };
        let whole = match &call.written_to {
            _ if flags & (MSG_DONTWAIT | MSG_PEEK) != 0 => &[][..],
            Some(WriteTo { source: DataSource::Memory(parts), .. }) => parts,
            _ if flags & MSG_WAITALL != 0 => &[AddrRange::new(GuestAddr(buffer), third)],
            _ => &[],
        };
        let parts = whole.iter().map(|part| {
            let skipped = done.min(part.len());
            done -= skipped;
            AddrRange { start: part.start + skipped, end: part.end }
        });
        parts.filter(|part| !part.is_empty()).collect()
    }
}

fn is_blocking_stream(tid: Pid, fd: i32) -> bool {
    let is_stream = |kind: std::fs::FileType| match kind.is_socket() {
        true => {
            BorrowedDescriptor::of_thread(tid, fd).and_then(|it| it.option(libc::SO_TYPE))
                == Some(libc::SOCK_STREAM)
        }
        false => kind.is_fifo() || kind.is_char_device(),
    };
    procfs::fd_flags(tid, fd).is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
        && procfs::fd_path(tid, fd).metadata().is_ok_and(|file| is_stream(file.file_type()))
}

fn returning_code(returned: &Registers) -> Vec<u8> {
    let add = [&SYSCALL[..], &ERROR_TO_ZERO, &code::set(Rcx, returned[Rax]), &ADD_RCX_TO_RAX].concat();
    [add, code::set(Rsi, returned[Rsi]), code::set(Rdx, returned[Rdx]), code::jump(returned.pc)].concat()
}
