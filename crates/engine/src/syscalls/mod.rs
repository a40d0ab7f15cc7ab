//! The table that says what each syscall writes, and whether it may wait.
//!
//! Replay makes no syscall, so the recorder must log every byte that the kernel wrote. Each file here has the
//! rows of one family. A row names the buffers by the position of their argument, from 0:
//!
//! ```text
//! fstat => call.out(1, STAT),                         // on success, 144 bytes at argument 1
//! rt_sigtimedwait => call.out(1, SIGINFO).blocks(),   // other threads run while it waits
//! ```
//!
//! `builder.rs` has all the words for rows. A syscall with no row is recorded by comparing memory, which is
//! slow. Those that change the mappings, the threads or the registers have none either: they are the
//! recorder's own business. Sizes are those of the kernel's x86-64 structures, which are not always glibc's.

mod builder;
mod call;
mod declined;
mod files;
mod ioctl;
mod ipc;
mod polling;
mod prctl;
mod process;
mod recent;
mod signals;
mod sockets;
mod system;
#[cfg(test)]
mod tests;
mod time;
mod transfer;

use std::cell::RefCell;

use syscalls::Sysno;

use builder::CallBuilder;
pub use call::{DataSource, GuestMemory, ListedCall, Plan, ReadFrom, WriteTo};
pub use prctl::{ARCH_GET_FS, ARCH_GET_GS, ARCH_SET_FS, ARCH_SET_GS};

/// Each family answers [`Plan::Unlisted`] for the syscalls of the others.
const FAMILIES: [fn(Sysno, CallBuilder) -> Plan; 12] = [
    transfer::plan,
    files::plan,
    ipc::plan,
    polling::plan,
    time::plan,
    signals::plan,
    sockets::plan,
    process::plan,
    ioctl::plan,
    prctl::plan,
    system::plan,
    declined::plan,
];

/// Marks a syscall of the x32 ABI, whose structures differ.
const X32_SYSCALL_BIT: u32 = 0x4000_0000;

/// Looks a syscall up, before it is made.
pub fn plan(number: u64, args: [u64; 6], memory: &dyn GuestMemory) -> Plan {
    // The kernel looks at eax alone.
    let number = number as u32;
    if number >= X32_SYSCALL_BIT {
        return Plan::Decline { errno: libc::ENOSYS, case: None };
    }
    let Some(syscall) = Sysno::new(number as usize) else {
        return recent::plan(number, CallBuilder { args, memory, call: &RefCell::default() });
    };
    let mut plans = FAMILIES
        .iter()
        .map(|family| family(syscall, CallBuilder { args, memory, call: &RefCell::default() }));
    plans.find(|plan| !matches!(plan, Plan::Unlisted)).unwrap_or(Plan::Unlisted)
}

/// The syscall's name, as in its man page.
pub fn name(number: u64) -> String {
    Sysno::new(number as usize).map_or_else(|| format!("syscall {number}"), |known| known.name().to_owned())
}
