//! Makes a large mapping cost only the pages that are touched.
//!
//! Replay has no files, so what a mapping shows must be in the trace, and shared memory is compared whenever its
//! process gets the turn. Neither can be done for a database of 100 GiB. So a large mapping is *withheld*: the recorder
//! takes away all access to it, and logs nothing. The first touch of a chunk faults. The recorder then *reveals* that
//! chunk, by giving the access back and logging the contents, and the instruction runs again.
//!
//! The program must notice none of this:
//!
//! - In a syscall the touch would be an `EFAULT`. So whatever a call may point to is revealed beforehand.
//! - If SIGSEGV is blocked or ignored, a fault unblocks it and resets its handler. Both are put back.
//! - `mprotect` gives access, and `mremap` wants one protection throughout. The recorder takes it away again after.

use libc::{SIGSEGV, SYS_mprotect, SYS_mremap, SYS_rt_sigaction};
use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE, Signal};
use raconteur_core::trace::{Backing, Cause, Effect, Mapping, Protection};

use super::error::{Handled, StopError};
use super::mappings::{changes_mappings, pages};
use super::supervisor::StopHandler;
use super::withheld::SigAction;
use crate::syscalls::{self, DataSource, Plan};

/// Logging less takes under a tenth of a second, and lets a debugger show the parts that were never touched.
const LARGE: u64 = 64 << 20;
/// Logging this much takes about as long as the fault does.
const CHUNK: u64 = 256 << 10;
/// Each withheld part costs two of the 65,530 mappings that a process may have (proc(5), max_map_count).
const MOST_PARTS: usize = 8192;
/// How far the kernel may read from a pointer whose length is not known: the longest argument of an exec.
const REACH: u64 = 128 << 10;
/// The commonest calls that are not in the table. They follow no pointer but their arguments.
const SHALLOW: [i64; 6] = [
    libc::SYS_rt_sigreturn,
    libc::SYS_clone,
    libc::SYS_fork,
    libc::SYS_vfork,
    libc::SYS_exit,
    libc::SYS_exit_group,
];
const MSGHDR: u64 = 56;
const MADV_POPULATE: [i32; 2] = [libc::MADV_POPULATE_READ, libc::MADV_POPULATE_WRITE];
const FAULT_BIT: u64 = 1 << (SIGSEGV - 1);
const SIGSET: u64 = 8;

impl StopHandler<'_, '_> {
    /// Withholds a range that has just been filled, if it is worth that, and says whether it did.
    pub fn withhold(&mut self, range: AddrRange) -> Handled<bool> {
        if self.all.is_attached() {
            return self.check_attached_mapping(range).map(|()| false);
        }
        let is_data = |mapping: &Mapping| {
            matches!(mapping.backing, Backing::Data | Backing::Shared { .. })
                && !mapping.protection.executable()
        };
        if range.len() <= LARGE || self.space.map.extent(range.start, range.len(), is_data) < range.len() {
            return Ok(false);
        }
        if self.space.map.find(range.start).is_some_and(|mapping| mapping.backing == Backing::Data) {
            // Private pieces that are first written apart can never be one mapping again, which `mremap` needs.
            // So a page is copied now and dropped again. That fails harmlessly if it cannot be written.
            for advice in [libc::MADV_POPULATE_WRITE, libc::MADV_DONTNEED] {
                let _ = self.inject(libc::SYS_madvise, &[range.start.0, PAGE_SIZE, advice as u64])?;
            }
        }
        // Huge pages cannot be protected in smaller pieces.
        if self.inject(SYS_mprotect, &[range.start.0, PAGE_SIZE, 0])?.is_err() {
            return Ok(false);
        }
        self.protect(range, Protection(0))?;
        self.space.withheld.add(range);
        self.space.withheld.fault_action = None;
        Ok(true)
    }

    /// Before the thread runs: notes what a fault of the recorder's making would destroy.
    pub fn note_fault_handling(&mut self) -> Handled {
        if self.space.withheld.is_empty() {
            return Ok(());
        }
        self.task.blocks_faults = self.task.tracee.signal_mask()? & FAULT_BIT != 0;
        if self.space.withheld.fault_action.is_none_or(|(process, _)| process != self.task.process) {
            let mut action = SigAction::default();
            let place = self.stage(action.as_flattened())?;
            self.inject(SYS_rt_sigaction, &[SIGSEGV as u64, 0, place.0, SIGSET])?.map_err(failed)?;
            self.space.memory.read_exact(place, action.as_flattened_mut())?;
            self.space.withheld.fault_action = Some((self.task.process, action));
        }
        Ok(())
    }

    /// If the signal is for the touch of a withheld page, reveals that, and says so.
    pub fn reveal_at_fault(&mut self, signal: Signal) -> Handled<bool> {
        if signal.0 != SIGSEGV || self.space.withheld.is_empty() {
            return Ok(false);
        }
        let fault = self.task.tracee.siginfo()?;
        // A handler may be for one use only.
        let action = self.space.withheld.fault_action.take();
        if fault.code <= 0 || !self.reveal(&[AddrRange::new(GuestAddr(fault.subject), 1)])? {
            return Ok(false);
        }
        self.space.withheld.fault_action = action;
        let is_ignored = |action: &SigAction| usize::from_le_bytes(action[0]) == libc::SIG_IGN;
        if let Some((_, action)) = action.filter(|(_, action)| self.task.blocks_faults || is_ignored(action))
        {
            let place = self.stage(action.as_flattened())?;
            self.inject(SYS_rt_sigaction, &[SIGSEGV as u64, place.0, 0, SIGSET])?.map_err(failed)?;
        }
        if self.task.blocks_faults {
            self.task.tracee.set_signal_mask(self.task.tracee.signal_mask()? | FAULT_BIT)?;
        }
        Ok(true)
    }

    /// Before a syscall.
    pub fn reveal_for_call(&mut self, number: i64, arguments: [u64; 6]) -> Handled {
        if self.space.withheld.is_empty() {
            return Ok(());
        }
        if number == SYS_rt_sigaction && arguments[0] as i32 == SIGSEGV {
            self.space.withheld.fault_action = None;
        }
        // What has been revealed may hold further pointers.
        while self.reveal(&self.reached_by(number, arguments))? {}
        if number == SYS_mremap {
            for part in self.space.withheld.within(pages(arguments[0], arguments[1].max(1))) {
                self.give_access(part)?;
            }
        }
        Ok(())
    }

    /// After a call that changes mappings has been logged.
    pub fn withhold_again(&mut self, number: i64, [addr, len, third, ..]: [u64; 6], result: i64) -> Handled {
        let opened = match number {
            libc::SYS_mremap if result >= 0 => vec![pages(addr, len.max(1)), pages(result as u64, third)],
            libc::SYS_mremap | libc::SYS_mprotect => vec![pages(addr, len.max(1))],
            _ => Vec::new(),
        };
        let mut parts = opened.into_iter().flat_map(|range| self.space.withheld.within(range));
        parts.try_for_each(|part| self.protect(part, Protection(0)))
    }

    /// All that the kernel may touch for a call. A number that only looks like a pointer costs a chunk at worst.
    fn reached_by(&self, number: i64, arguments: [u64; 6]) -> Vec<AddrRange> {
        let [addr, len, third, ..] = arguments;
        let needs_contents = match number {
            libc::SYS_mprotect => Protection(third as u8).executable(),
            libc::SYS_madvise => MADV_POPULATE.contains(&(third as i32)),
            libc::SYS_mlock | libc::SYS_mlock2 => true,
            _ => false,
        };
        if needs_contents || changes_mappings(number) {
            return Vec::from_iter(needs_contents.then(|| pages(addr, len)));
        }
        let (mut ranges, mut pointers) = (Vec::new(), arguments.to_vec());
        match syscalls::plan(number as u64, arguments, self.space) {
            Plan::Run(call) if number != libc::SYS_sendmmsg => {
                ranges.extend(call.buffers());
                if let Some(DataSource::Memory(parts)) = call.written_to.map(|written| written.source) {
                    ranges.extend(parts);
                }
                if [libc::SYS_sendmsg, libc::SYS_recvmsg].contains(&number) {
                    pointers.extend(self.words_at(&arguments[1..2], MSGHDR));
                }
            }
            Plan::Decline { .. } => {}
            _ if SHALLOW.contains(&number) => {}
            // No call goes deeper than an array of structures that point to arrays of pointers.
            _ => {
                let inner = self.words_at(&arguments, PAGE_SIZE);
                pointers.extend(self.words_at(&inner, MSGHDR).into_iter().chain(inner));
            }
        }
        ranges.extend(pointers.into_iter().map(|pointer| AddrRange::new(GuestAddr(pointer), REACH)));
        ranges
    }

    /// The words in the first `len` bytes at each of these addresses.
    fn words_at(&self, pointers: &[u64], len: u64) -> Vec<u64> {
        let mapped = pointers.iter().map(|&it| GuestAddr(it)).filter(|&it| self.space.map.find(it).is_some());
        let mut words = Vec::new();
        for pointer in mapped {
            let mut bytes = vec![0; len as usize];
            let read = self.space.memory.read(pointer, &mut bytes);
            words.extend(bytes[..read].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
        }
        words
    }

    /// Reveals the chunks that `ranges` touch, and says whether there were any.
    fn reveal(&mut self, ranges: &[AddrRange]) -> Handled<bool> {
        let mut was_withheld = false;
        for &range in ranges {
            for touched in self.space.withheld.within(range) {
                let whole = self.space.withheld.around(touched);
                let is_crowded = self.space.withheld.count() >= MOST_PARTS;
                let start = if is_crowded { 0 } else { touched.start.0 / CHUNK * CHUNK };
                let end = GuestAddr(touched.end.0.next_multiple_of(CHUNK)).min(whole.end);
                self.reveal_part(AddrRange { start: GuestAddr(start).max(whole.start), end })?;
                was_withheld = true;
            }
        }
        Ok(was_withheld)
    }

    fn reveal_part(&mut self, part: AddrRange) -> Handled {
        self.give_access(part)?;
        self.space.withheld.remove(part);
        for chunk in part.pieces(CHUNK) {
            // Zeros are logged too, since the replay may have something else there from a second view.
            let write = Effect::Write { addr: chunk.start, bytes: self.space.memory.contents(chunk) };
            self.log(Cause::External, vec![write])?;
        }
        Ok(())
    }

    pub fn give_access(&self, part: AddrRange) -> Handled {
        self.space.map.within(part).try_for_each(|mapping| self.protect(mapping.range, mapping.protection))
    }

    fn protect(&self, range: AddrRange, protection: Protection) -> Handled {
        self.inject(SYS_mprotect, &[range.start.0, range.len(), protection.0.into()])?
            .map(drop)
            .map_err(failed)
    }
}

fn failed(errno: i32) -> StopError {
    StopError::Unsupported(format!("a large mapping ({})", std::io::Error::from_raw_os_error(errno)))
}
