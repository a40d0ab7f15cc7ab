//! Futexes, System V objects and POSIX message queues.

use raconteur_core::model::{AddrRange, GuestAddr};
use syscalls::Sysno::{self, *};

use super::builder::{CallBuilder, INT, LONG};
use super::call::{Count, Extent, Plan, When};

const SHMID_DS: u64 = 112;
const SHMINFO: u64 = 72;
const SHM_INFO_STRUCT: u64 = 48;
const MSQID_DS: u64 = 120;
const MSGINFO: u64 = 32;
const SEMID_DS: u64 = 104;
const SEMINFO: u64 = 40;
/// SEMMSL semaphores of two bytes each.
const ALL_SEMAPHORES: u64 = 2 * 32000;
const MQ_ATTR: u64 = 64;

/// `struct futex_waitv`: a value, an address and flags.
const WAITER: u64 = 24;
const MOST_WAITERS: u64 = 128;
/// The word after the futex names a node, and the kernel fills it in if it is -1.
const FUTEX2_NUMA: u64 = 4;

/// Since Linux 7.2, a wake can also unlock a robust futex, and clear the list's pointer to it.
const FUTEX_ROBUST_UNLOCK: i32 = 512;
/// That pointer has 32 bits.
const FUTEX_ROBUST_LIST32: i32 = 1024;

const SHM_STAT: i32 = 13;
const SHM_INFO: i32 = 14;
const SHM_STAT_ANY: i32 = 15;
const MSG_STAT_ANY: i32 = 13;

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    match syscall {
        futex => return futex_operation(call),
        futex_wait => with_node(call, call.arg(0), call.arg(3)).blocks(),
        futex_wake => with_node(call, call.arg(0), call.arg(3)),
        futex_waitv => nodes_of_waiters(call, call.count(1).min(MOST_WAITERS)).blocks(),
        futex_requeue => nodes_of_waiters(call, 2),
        membarrier => call,

        shmget | semget | msgget => call,
        semop | semtimedop | msgsnd => call.blocks(),
        msgrcv => typed_message(call).blocks(),
        shmctl => match call.int(1) {
            libc::IPC_STAT | SHM_STAT | SHM_STAT_ANY => call.out(2, SHMID_DS),
            libc::IPC_INFO => call.out(2, SHMINFO),
            SHM_INFO => call.out(2, SHM_INFO_STRUCT),
            _ => call,
        },
        msgctl => match call.int(1) {
            libc::IPC_STAT | libc::MSG_STAT | MSG_STAT_ANY => call.out(2, MSQID_DS),
            libc::IPC_INFO | libc::MSG_INFO => call.out(2, MSGINFO),
            _ => call,
        },
        semctl => match call.int(2) {
            libc::IPC_STAT | libc::SEM_STAT | libc::SEM_STAT_ANY => call.out(3, SEMID_DS),
            libc::IPC_INFO | libc::SEM_INFO => call.out(3, SEMINFO),
            // Only the kernel knows how many the set has.
            libc::GETALL => call.may_change_in_place(AddrRange::new(call.at(3).addr, ALL_SEMAPHORES)),
            _ => call,
        },

        mq_open | mq_unlink | mq_notify => call,
        mq_timedsend => call.blocks(),
        mq_timedreceive => call.out_bytes(1).out(3, INT).blocks(),
        mq_getsetattr => call.out(2, MQ_ATTR),
        _ => return Plan::Unlisted,
    }
    .run()
}

/// The result counts the message's text, which follows its type.
fn typed_message(call: CallBuilder) -> CallBuilder {
    let extent = Extent::Counted { count: Count::Result, unit: 1, bias: LONG as i64 };
    call.add_output(call.at(1), call.arg(2).saturating_add(LONG), When::AtLeast(0), extent);
    call
}

fn nodes_of_waiters(call: CallBuilder, count: u64) -> CallBuilder {
    (0..count).fold(call, |call, index| {
        let field = |offset| call.load_u64(call.at(0).addr + index * WAITER + offset).unwrap_or(0);
        with_node(call, field(LONG), field(2 * LONG))
    })
}

fn with_node(call: CallBuilder, futex_word: u64, flags: u64) -> CallBuilder {
    if flags & FUTEX2_NUMA == 0 { call } else { call.futex_word_at(GuestAddr(futex_word) + INT) }
}

fn futex_operation(call: CallBuilder) -> Plan {
    match call.int(1) & libc::FUTEX_CMD_MASK & !(FUTEX_ROBUST_UNLOCK | FUTEX_ROBUST_LIST32) {
        _ if call.has_flag(1, FUTEX_ROBUST_UNLOCK) => {
            call.futex_word(0).in_out(4, if call.has_flag(1, FUTEX_ROBUST_LIST32) { INT } else { LONG })
        }
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => call.blocks(),
        libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET | libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE => call,
        libc::FUTEX_WAKE_OP | libc::FUTEX_CMP_REQUEUE_PI => call.futex_word(4),
        libc::FUTEX_WAIT_REQUEUE_PI => call.futex_word(4).blocks(),
        libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => call.futex_word(0).blocks(),
        libc::FUTEX_TRYLOCK_PI | libc::FUTEX_UNLOCK_PI => call.futex_word(0),
        _ => return Plan::Unlisted,
    }
    .run()
}
