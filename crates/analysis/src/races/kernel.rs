//! The order that syscalls put threads in.
//!
//! A futex orders its waker before its waiter, and a pipe, a socket or a file its writer before its reader. Where the
//! trace does not say who is at the other end, as for `epoll_wait`, an eventfd or a signal, a call that receives comes
//! after every earlier call that sent. Printing is no sending, and reading a file that the run never wrote no receiving.

use libc::*;
use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Registers, Tick};
use raconteur_core::trace::{Cause, Effect, Event, History, IoDirection, ObjectId};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

#[rustfmt::skip]
const WRITES: &[c_long] = &[
    SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
];
#[rustfmt::skip]
const OTHER_SENDS: &[c_long] = &[
    SYS_sendfile, SYS_splice, SYS_vmsplice, SYS_tee, SYS_close, SYS_shutdown, SYS_connect, SYS_listen, SYS_epoll_ctl,
    SYS_kill, SYS_tgkill, SYS_tkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_msgsnd, SYS_semop,
    SYS_semtimedop, SYS_mq_timedsend, SYS_flock, SYS_fcntl, SYS_timer_settime, SYS_timerfd_settime,
];
#[rustfmt::skip]
const RECEIVES: &[c_long] = &[
    SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_splice, SYS_accept, SYS_accept4, SYS_connect,
    SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2,
    SYS_rt_sigtimedwait, SYS_msgrcv, SYS_semop, SYS_semtimedop, SYS_mq_timedreceive, SYS_flock,
];

#[rustfmt::skip]
const CHANGES_FOLDER: &[c_long] = &[
    SYS_mkdir, SYS_mkdirat, SYS_rename, SYS_renameat, SYS_renameat2, SYS_link, SYS_linkat, SYS_unlink, SYS_unlinkat,
];
/// Those with which a thread waits for a file to come or go, whatever their result.
const LOOKS_FOR_FILE: &[c_long] =
    &[SYS_access, SYS_faccessat, SYS_faccessat2, SYS_stat, SYS_newfstatat, SYS_statx];

/// What one thread releases its past into, and another acquires it from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    /// A futex or a lock. What the lock's readers release is kept apart, since it is for its writers only.
    Word {
        address: GuestAddr,
        by_reader: bool,
    },
    Object(u64),
    Anything,
    Folders,
    /// Those of libc's own locks that guard the program's data.
    Libc,
}

impl Channel {
    pub fn word(address: GuestAddr) -> Channel {
        Channel::Word { address, by_reader: false }
    }
}

pub struct Kernel {
    /// By the ticks at which the calls began and ended.
    written: FxHashMap<Tick, ObjectId>,
    /// The reads of those objects.
    read: FxHashMap<Tick, ObjectId>,
    /// The descriptors that were last seen to lead to a file or a device. A read at its end does not say so.
    files: FxHashSet<u64>,
}

impl Kernel {
    pub fn new(history: &History) -> Result<Kernel> {
        let (writes, reads): (Vec<_>, Vec<_>) =
            history.io_calls()?.partition(|call| call.direction == IoDirection::Write);
        let objects = FxHashSet::from_iter(writes.iter().map(|call| call.object));
        let written =
            writes.iter().flat_map(|call| [call.first_tick, call.tick].map(|tick| (tick, call.object)));
        let read =
            reads.iter().filter(|call| objects.contains(&call.object)).map(|call| (call.tick, call.object));
        Ok(Kernel { written: written.collect(), read: read.collect(), files: FxHashSet::default() })
    }

    /// Of a call that is made at `tick` with these `registers`. It may have its effect long before it returns.
    pub fn releases(&self, registers: &Registers, tick: Tick) -> SmallVec<[Channel; 2]> {
        let (number, first) = (registers.syscall_number() as c_long, registers.syscall_argument(0));
        let is_output = [STDOUT_FILENO, STDERR_FILENO].contains(&(first as i32));
        let creates = || number == SYS_openat && registers.syscall_argument(2) as i32 & O_CREAT != 0;
        match self.written.get(&tick) {
            Some(object) => [Channel::Object(object.0), Channel::Anything].into(),
            None if number == SYS_futex && !waits(registers) => [Channel::word(GuestAddr(first))][..].into(),
            None if (WRITES.contains(&number) && !is_output) || OTHER_SENDS.contains(&number) => {
                [Channel::Anything][..].into()
            }
            None if CHANGES_FOLDER.contains(&number) || creates() => [Channel::Folders][..].into(),
            None => SmallVec::new(),
        }
    }

    /// `registers` are those of the last syscall.
    pub fn acquires(&mut self, registers: &Registers, event: &Event) -> Option<Channel> {
        let (number, result) = match event.cause {
            Cause::Signal(_) => return Some(Channel::Anything),
            Cause::Syscall { number, .. } if LOOKS_FOR_FILE.contains(&number.into()) => {
                // glibc's `fstat` is a `newfstatat` with no path.
                let has_path = c_long::from(number) != SYS_newfstatat
                    || registers.syscall_argument(3) as i32 & AT_EMPTY_PATH == 0;
                return has_path.then_some(Channel::Folders);
            }
            Cause::Syscall { number, result, .. } if result >= 0 => (c_long::from(number), result),
            _ => return None,
        };
        let descriptor = registers.syscall_argument(0);
        if event.effects.iter().any(|it| matches!(it, Effect::Input { path, .. } if is_file(path))) {
            self.files.insert(descriptor);
        } else if number == SYS_close {
            self.files.remove(&descriptor);
        }
        let reads_file = [SYS_read, SYS_readv].contains(&number) && self.files.contains(&descriptor);
        let is_poll = [SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6].contains(&number);
        let is_locking = || {
            [F_SETLK, F_SETLKW, F_OFD_SETLK, F_OFD_SETLKW].contains(&(registers.syscall_argument(1) as i32))
        };
        match self.read.get(&event.tick) {
            Some(object) => Some(Channel::Object(object.0)),
            None if number == SYS_futex => {
                waits(registers).then(|| Channel::word(GuestAddr(registers.syscall_argument(0))))
            }
            // One that timed out was a sleep.
            None if is_poll && result == 0 => None,
            None if number == SYS_fcntl => is_locking().then_some(Channel::Anything),
            None => (RECEIVES.contains(&number) && !reads_file).then_some(Channel::Anything),
        }
    }
}

/// Pipes and sockets have no path, and a terminal may have another thread at its other end.
fn is_file(path: &str) -> bool {
    path.starts_with('/') && !path.starts_with("/dev/pt")
}

fn waits(futex: &Registers) -> bool {
    let operation = futex.syscall_argument(1) as i32 & FUTEX_CMD_MASK;
    [FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_LOCK_PI, FUTEX_TRYLOCK_PI, FUTEX_WAIT_REQUEUE_PI]
        .contains(&operation)
}
