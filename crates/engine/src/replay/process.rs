//! The process in which a replay runs: empty but for what the trace maps, with one thread.
//!
//! All its memory is private, readable and writable. The trace says when the program faulted, so
//! no protection is needed, and a fork is a whole checkpoint.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE, Pid};
use raconteur_core::trace::{AddressMap, Backing, Protection, SharedId};

use crate::error::{IoContext, Result};
use crate::layout::Area;
use crate::tracee::{ProcessMemory, Spawn, Tracee, is_zero, procfs, seccomp};
use crate::{cache, tracee};

/// What the supervisor may make it do, and the trap's own call, which is never made. Even these
/// only stop it: nothing runs unless the supervisor asked for it. Any other syscall kills it.
const ALLOWED: [i64; 7] = [
    libc::SYS_prctl,
    libc::SYS_mprotect,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_clone,
    libc::SYS_getpid,
];
const READ_WRITE: u64 = (libc::PROT_READ | libc::PROT_WRITE) as u64;
const ANONYMOUS: i32 = libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
const MOVE_TO: u64 = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;

pub struct ReplayProcess {
    pub tracee: Tracee,
    pub memory: ProcessMemory,
    area: Area,
}

impl ReplayProcess {
    /// Any program will do, since it is unmapped before its first instruction; this one is at hand.
    pub fn empty(area: Area, xcr0: u64) -> Result<ReplayProcess> {
        let (program, argv) = (Path::new("/proc/self/exe"), ["raconteur-replay".into()]);
        let spawn = Spawn {
            program,
            argv: &argv,
            environment: &[],
            stdio: [None; 3],
            detached: true,
            is_filtered: true,
        };
        let tracee = tracee::spawn(&spawn)?;
        let process = ReplayProcess::adopt(tracee, area);
        process.clear(xcr0).doing("prepare a process for the replay")?;
        Ok(process)
    }

    fn adopt(tracee: Tracee, area: Area) -> ReplayProcess {
        ReplayProcess { tracee, memory: ProcessMemory::of_stopped(tracee.0), area }
    }

    fn clear(&self, xcr0: u64) -> io::Result<()> {
        self.tracee.swap_signal_mask(u64::MAX)?;
        let inherited = procfs::mappings(self.pid())?;
        cache::install(self.tracee, &self.memory, self.area, xcr0)?;
        // Failures are harmless: the kernel seals some pages, and old ones have no close_range.
        for mapping in inherited {
            let _ = self.unmap(mapping.range);
        }
        let _ = self.syscall(libc::SYS_close_range, &[0, u32::MAX.into(), 0]);

        self.renew_common_area()?;

        let filter = seccomp::allow_only(&ALLOWED);
        let place = self.area.log().in_process();
        let header = [filter.len() as u64 / 8, place.0 + 16].map(u64::to_le_bytes);
        self.memory.write(place, &[header.as_flattened(), &filter].concat())?;
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER.into(), libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW);
        self.syscall(libc::SYS_seccomp, &[mode, flags, place.0]).map(drop)
    }

    /// Empties the log and the code caches, and shares the new ones with its later forks. Otherwise each fork
    /// would be sent every translation, which for a short run takes longer than running it.
    pub fn renew_common_area(&self) -> io::Result<()> {
        let (range, flags) = (self.area.common(), (ANONYMOUS | libc::MAP_SHARED | libc::MAP_FIXED) as u64);
        let protection = READ_WRITE | libc::PROT_EXEC as u64;
        self.syscall(libc::SYS_mmap, &[range.start.0, range.len(), protection, flags, u64::MAX]).map(drop)
    }

    pub fn pid(&self) -> Pid {
        self.tracee.0
    }

    pub fn fork(&self) -> io::Result<ReplayProcess> {
        // As our own child it can be reaped at once, and its parent may go first.
        let flags = (libc::CLONE_PARENT | libc::SIGCHLD) as u64;
        let (_, child) = self.tracee.inject(self.gate(), libc::SYS_clone, &[flags])?;
        let child = child.ok_or_else(|| io::Error::other("the fork was not traced"))?;
        child.wait()?;
        Ok(ReplayProcess::adopt(child, self.area))
    }

    /// Stops tracing it, so that another thread can start to.
    pub fn let_go(&self) -> io::Result<()> {
        // Until then, this is what keeps it from outliving us.
        self.syscall(libc::SYS_prctl, &[libc::PR_SET_PDEATHSIG as u64, libc::SIGKILL as u64])?;
        self.tracee.let_go()
    }

    /// Maps zeros over `range`.
    pub fn map(&self, range: AddrRange) -> io::Result<()> {
        self.keep_clear_of_area(range)?;
        let flags = (ANONYMOUS | libc::MAP_PRIVATE | libc::MAP_FIXED) as u64;
        self.syscall(libc::SYS_mmap, &[range.start.0, range.len(), READ_WRITE, flags, u64::MAX]).map(drop)
    }

    pub fn unmap(&self, range: AddrRange) -> io::Result<()> {
        self.keep_clear_of_area(range)?;
        self.syscall(libc::SYS_munmap, &[range.start.0, range.len()]).map(drop)
    }

    /// Only an experiment needs this. The program's code never runs where it lies, and is only read.
    pub fn protect(&self, range: AddrRange, protection: Protection) -> io::Result<()> {
        self.keep_clear_of_area(range)?;
        let bits = u64::from(protection.0) & READ_WRITE | u64::from(protection.executable());
        self.syscall(libc::SYS_mprotect, &[range.start.0, range.len(), bits]).map(drop)
    }

    pub fn write(&self, addr: GuestAddr, bytes: &[u8]) -> io::Result<()> {
        self.keep_clear_of_area(AddrRange::new(addr, bytes.len() as u64))?;
        self.memory.write(addr, bytes)
    }

    pub fn remap(&self, from: AddrRange, to: AddrRange) -> io::Result<()> {
        self.keep_clear_of_area(from).and(self.keep_clear_of_area(to))?;
        let kept = AddrRange::new(from.start, from.len().min(to.len()));
        // This fails if the recording had one kernel mapping where the replay has several.
        let moved =
            || self.syscall(libc::SYS_mremap, &[from.start.0, kept.len(), kept.len(), MOVE_TO, to.start.0]);
        if from.start != to.start && !kept.is_empty() && moved().is_err() {
            self.map(AddrRange::new(to.start, kept.len()))?;
            self.copy_pages(kept, to.start)?;
        }
        let dropped =
            AddrRange { start: if from.start == to.start { kept.end } else { from.start }, end: from.end };
        let added = AddrRange { start: to.start + kept.len(), end: to.end };
        if !dropped.is_empty() {
            self.unmap(dropped)?;
        }
        if added.is_empty() { Ok(()) } else { self.map(added) }
    }

    /// Where the program mapped one shared object twice, makes those pages one memory again, which
    /// no other process has. A fork needs this too, or it would write to its checkpoint.
    pub fn join_aliases(&self, map: &AddressMap) -> io::Result<()> {
        let mut objects: BTreeMap<SharedId, Vec<(u64, AddrRange)>> = BTreeMap::new();
        for mapping in map.iter() {
            if let Backing::Shared { object, offset } = mapping.backing {
                objects.entry(object).or_default().push((offset, mapping.range));
            }
        }
        for mut views in objects.into_values() {
            views.sort_by_key(|&(offset, _)| offset);
            let end_of = |&(offset, range): &(u64, AddrRange)| offset.saturating_add(range.len());
            if !views.windows(2).any(|pair| end_of(&pair[0]) > pair[1].0) {
                continue;
            }
            let first = views[0].0;
            let len = views.iter().map(end_of).fold(first, u64::max) - first;
            let flags = (ANONYMOUS | libc::MAP_SHARED) as u64;
            let object = self.syscall(libc::SYS_mmap, &[0, len, READ_WRITE, flags, u64::MAX])?;
            for (offset, range) in views {
                let place = GuestAddr(object) + (offset - first);
                self.copy_pages(range, place)?;
                // With an old length of 0, mremap(2) makes a second view.
                self.syscall(libc::SYS_mremap, &[place.0, 0, range.len(), MOVE_TO, range.start.0])?;
            }
            self.syscall(libc::SYS_munmap, &[object, len])?;
        }
        Ok(())
    }

    /// Copies the pages that are not all zeros.
    fn copy_pages(&self, from: AddrRange, to: GuestAddr) -> io::Result<()> {
        from.pieces(1 << 20).try_for_each(|piece| {
            let (start, bytes) = (to + piece.start.offset_from(from.start), self.memory.contents(piece));
            let pages = (0..).map(|index| start + index * PAGE_SIZE).zip(bytes.chunks(PAGE_SIZE as usize));
            let used: Vec<_> = pages.filter(|(_, page)| !is_zero(page)).collect();
            self.memory.write_all(&used)
        })
    }

    fn keep_clear_of_area(&self, range: AddrRange) -> io::Result<()> {
        match range.overlaps(self.area.range()) {
            true => Err(io::Error::other("the trace uses addresses that it reserved")),
            false => Ok(()),
        }
    }

    fn gate(&self) -> GuestAddr {
        cache::syscall_gate(self.area).in_process()
    }

    fn syscall(&self, number: i64, arguments: &[u64]) -> io::Result<u64> {
        self.tracee.inject(self.gate(), number, arguments).map(|(result, _)| result)
    }
}

impl Drop for ReplayProcess {
    fn drop(&mut self) {
        self.tracee.destroy();
    }
}
