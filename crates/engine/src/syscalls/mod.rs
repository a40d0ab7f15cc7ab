//! The table that says what each syscall writes, and whether it may wait.
//!
//! It is pure logic over [`Memory`]. Syscalls that change the mappings, the threads or the
//! registers are the recorder's own business, and are [`Plan::Unlisted`] here. Sizes are those of
//! the kernel's x86-64 structures, which are not always glibc's.

mod call;
mod declined;
mod draft;
mod files;
mod ioctl;
mod ipc;
mod polling;
mod prctl;
mod process;
mod signals;
mod sockets;
mod system;
#[cfg(test)]
mod tests;
mod time;
mod transfer;

use raconteur_core::model::{GuestAddr, PAGE_SIZE};
use syscalls::Sysno;

pub use call::{Call, ReadFrom, Source, Written};
use draft::Draft;

/// The memory of the process that makes the call.
pub trait Memory {
    /// Reads until the first byte that cannot be read, and returns how many were.
    fn read(&self, addr: GuestAddr, buf: &mut [u8]) -> usize;

    /// How many of the `len` bytes at `addr` the kernel could write before it faulted. Unless
    /// overridden, whatever can be read is taken to be writable.
    fn writable(&self, addr: GuestAddr, len: u64) -> u64 {
        let mut done = 0;
        while done < len && self.read(addr + done, &mut [0]) == 1 {
            done += PAGE_SIZE - (addr + done).0 % PAGE_SIZE;
        }
        done.min(len)
    }
}

/// What to do about a syscall that is about to be made.
#[derive(Debug)]
pub enum Plan {
    /// Make it: its outputs are known.
    Run(Call),
    /// Don't make it, and return `-errno`, so that the program takes its other path.
    Decline { errno: i32 },
    /// It can be neither recorded nor declined. The text completes "cannot record".
    Refuse(&'static str),
    /// Its outputs are not known, so they must be found by comparing memory.
    Unlisted,
}

/// Each family answers [`Plan::Unlisted`] for the syscalls of the others.
const FAMILIES: [fn(Sysno, Draft) -> Plan; 12] = [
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
pub fn plan(number: u64, args: [u64; 6], memory: &dyn Memory) -> Plan {
    // The kernel looks at eax alone.
    let number = number as u32;
    if number >= X32_SYSCALL_BIT {
        return Plan::Decline { errno: libc::ENOSYS };
    }
    let Some(syscall) = Sysno::new(number as usize) else { return Plan::Unlisted };
    FAMILIES
        .iter()
        .map(|family| family(syscall, Draft::new(args, memory)))
        .find(|plan| !matches!(plan, Plan::Unlisted))
        .unwrap_or(Plan::Unlisted)
}

/// The syscall's name, as in its man page.
pub fn name(number: u64) -> String {
    Sysno::new(number as usize).map_or_else(|| format!("syscall {number}"), |known| known.name().to_owned())
}
