//! The syscalls that change the address space.

use std::cmp::Ordering;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::path::Path;

use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::trace::{Backing, Effect, Mapping, Protection};

use super::error::{Handled, StopError};
use super::files::{Identity, is_loadable};
use super::image;
use super::supervisor::StopHandler;
use super::task::Pending;
use crate::syscalls;
use crate::tracee::{errno_of, procfs};

const MAP_DROPPABLE: i32 = 8;
const MADV_DONTNEED_LOCKED: i32 = 24;
const MADV_GUARD_INSTALL: i32 = 102;
/// How far a `MAP_GROWSDOWN` mapping may grow: the usual limit of a stack.
const GROWTH: u64 = 8 << 20;
/// Programs map their locales and caches shared, but nothing writes them in place.
const SYSTEM_FOLDERS: [&str; 6] =
    ["/usr/lib", "/usr/lib64", "/usr/share", "/lib", "/var/cache/fontconfig", "/nix/store"];

/// What a finished call did, and the ranges that it filled from a file.
pub type Change = (Vec<Effect>, Vec<AddrRange>);

pub fn changes_mappings(number: i64) -> bool {
    use libc::{SYS_brk, SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_shmat, SYS_shmdt};
    [SYS_mmap, SYS_munmap, SYS_mprotect, SYS_mremap, SYS_brk, SYS_madvise, SYS_shmat, SYS_shmdt]
        .contains(&number)
}

pub fn pages(start: u64, len: u64) -> AddrRange {
    AddrRange { start: GuestAddr(start), end: GuestAddr(start.saturating_add(len)).page_ceil() }
}

impl StopHandler<'_, '_> {
    /// Refuses a call that would damage the code cache, and gives the arguments to issue it with.
    pub fn check_mapping_call(&mut self, number: i64, mut arguments: [u64; 6]) -> Handled<[u64; 6]> {
        let [addr, len, third, flags, fifth, _] = arguments;
        let replaced = match number {
            libc::SYS_mmap if flags as i32 & libc::MAP_FIXED != 0 => Some(pages(addr, len)),
            libc::SYS_mremap if flags as i32 & libc::MREMAP_FIXED != 0 => Some(pages(fifth, third)),
            libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_madvise => Some(pages(addr, len)),
            _ => None,
        };
        // The kernel turns away a range that goes past the user's half, such as one of length -1.
        if replaced.is_some_and(|range| range.overlaps(self.space.area.range()) && range.end.0 <= 1 << 47) {
            let (name, start) = (syscalls::name(number as u64), self.space.area.range().start);
            return Err(StopError::Unsupported(format!(
                "a call of {name} over {start}, where the recorder keeps its code"
            )));
        }
        self.space.has_fork_advice |= is_droppable(number, arguments);
        if self.keeps_droppable(number, arguments) {
            arguments[3] = flags & !(MAP_DROPPABLE as u64) | (libc::MAP_PRIVATE | libc::MAP_NORESERVE) as u64;
        }
        if number == libc::SYS_madvise {
            match third as i32 {
                // It would drop the pages at a moment of the kernel's choosing.
                libc::MADV_FREE if self.is_anonymous(pages(addr, len)) => {
                    arguments[2] = libc::MADV_DONTNEED as u64
                }
                libc::MADV_DONTFORK | libc::MADV_WIPEONFORK => self.space.has_fork_advice = true,
                _ => {}
            }
        }
        Ok(arguments)
    }

    /// The kernel would drop such pages at a moment of its own choosing, so they become ordinary ones that a fork wipes.
    /// A process that will be let go gets what it asked for.
    fn keeps_droppable(&self, number: i64, arguments: [u64; 6]) -> bool {
        is_droppable(number, arguments) && !self.all.is_attached()
    }

    /// Whether an `mmap` is of a performance counter, whose page the kernel writes at any time.
    pub fn maps_counter(&self, [_, _, _, flags, fd, _]: [u64; 6]) -> bool {
        let link = || fs::read_link(procfs::fd_path(self.task.tid(), fd as i32));
        flags as i32 & (libc::MAP_SHARED | libc::MAP_ANONYMOUS) == libc::MAP_SHARED
            && link().is_ok_and(|path| path.as_os_str() == "anon_inode:[perf_event]")
    }

    pub fn mapping_effects(&mut self, number: i64, arguments: [u64; 6], result: i64) -> Handled<Change> {
        let [addr, len, third, ..] = arguments;
        if let Some(errno) = errno_of(result) {
            return self.effects_of_failure(number, arguments, errno);
        }
        let effects = match number {
            libc::SYS_mmap => return self.mmap_effects(arguments, result as u64),
            libc::SYS_mremap => return Ok(self.mremap_effects(arguments, result as u64)),
            libc::SYS_madvise => return Ok(self.madvise_effects(pages(addr, len), third as i32)),
            libc::SYS_shmat => return self.shmat_effects(addr as i32, GuestAddr(result as u64)),
            libc::SYS_brk => self.brk_effects(GuestAddr(result as u64)),
            libc::SYS_munmap => vec![Effect::Unmap(pages(addr, len))],
            libc::SYS_shmdt => self.shmdt_effects(GuestAddr(addr)),
            _ => return self.mprotect_effects(pages(addr, len), third as i32),
        };
        Ok((effects, Vec::new()))
    }

    pub fn is_anonymous(&self, range: AddrRange) -> bool {
        self.space.map.within(range).all(|mapping| starts_as_zeros(mapping.backing))
    }

    /// The shared memory in `range` that is not withheld.
    pub fn shown_shared(&self, range: AddrRange) -> Vec<AddrRange> {
        let shared = self.space.map.within(range).filter(|it| matches!(it.backing, Backing::Shared { .. }));
        shared.flat_map(|mapping| self.space.withheld.rest_of(mapping.range)).collect()
    }

    pub fn mprotect_effects(&self, mut range: AddrRange, bits: i32) -> Handled<Change> {
        if bits & libc::PROT_GROWSDOWN != 0 {
            range.start = self.space.map.find(range.start).map_or(range.start, |mapping| mapping.range.start);
        }
        let protection = Protection(bits as u8 & 7);
        let parted = if protection.writable() { self.views_to_part(range)? } else { Vec::new() };
        let own =
            parted.iter().map(|&range| Effect::Map(Mapping { range, protection, backing: Backing::Data }));
        let effects = (!range.is_empty()).then_some(Effect::Protect { range, protection });
        Ok((effects.into_iter().chain(own).collect(), parted))
    }

    /// The room that the main stack has gained, if the call raised its limit.
    pub fn stack_growth(&self, pending: &Pending) -> Option<Effect> {
        let resource = match (pending.number, pending.arguments) {
            (libc::SYS_setrlimit, [resource, ..]) | (libc::SYS_prlimit64, [_, resource, (1..), ..]) => {
                resource
            }
            _ => return None,
        };
        let stack = || self.space.map.iter().filter(|mapping| mapping.backing == Backing::Stack);
        let (lowest, top) =
            (stack().next().filter(|_| resource as u32 == libc::RLIMIT_STACK)?, stack().last()?.range.end);
        let room = AddrRange { start: image::stack_floor(self.task.tid(), top), end: lowest.range.start };
        let start = self.space.map.within(room).last().map_or(room.start, |below| below.range.end);
        (start < room.end).then_some(Effect::Map(Mapping { range: AddrRange { start, ..room }, ..*lowest }))
    }

    /// After the call has been logged.
    pub fn follow_mapping_call(&mut self, pending: &Pending, result: i64, filled: &[AddrRange]) -> Handled {
        if self.keeps_droppable(pending.number, pending.arguments) && errno_of(result).is_none() {
            let wipe = [result as u64, pending.arguments[1], libc::MADV_WIPEONFORK as u64];
            self.inject(libc::SYS_madvise, &wipe)?.map_err(std::io::Error::from_raw_os_error)?;
        }
        self.withhold_again(pending.number, pending.arguments, result)?;
        self.look_for_stop_points_again();
        if self.space.sharing || !filled.is_empty() {
            self.note_sharing();
        }
        filled.iter().try_for_each(|&range| self.log_filled(range))
    }

    fn mmap_effects(&mut self, arguments: [u64; 6], start: u64) -> Handled<Change> {
        let [_, len, protection, flags, fd, offset] = arguments;
        let mut range = pages(start, len);
        if flags as i32 & libc::MAP_GROWSDOWN != 0 {
            // It grows with no event, so the trace maps the room under it from the start.
            let room = AddrRange { start: GuestAddr(start.saturating_sub(GROWTH)), end: range.start };
            range.start = self.space.map.within(room).last().map_or(room.start, |below| below.range.end);
        }
        let protection = Protection(protection as u8 & 7);
        let is_shared = flags as i32 & libc::MAP_SHARED != 0;
        let backing = match (flags as i32 & libc::MAP_ANONYMOUS != 0, is_shared) {
            (true, false) => Backing::Anonymous,
            (true, true) => self.all.shared_objects.backing(None, 0),
            (false, _) => self.file_backing(fd as i32, offset, is_shared, protection.writable())?,
        };
        let mut mappings = vec![Mapping { range, protection, backing }];
        if is_shared && flags as i32 & libc::MAP_ANONYMOUS == 0 {
            mappings.extend(self.views_to_join(fd as i32, backing)?);
        }
        let filled =
            mappings.iter().filter(|it| matches!(it.backing, Backing::Data | Backing::Shared { .. }));
        Ok((mappings.iter().copied().map(Effect::Map).collect(), filled.map(|it| it.range).collect()))
    }

    fn file_backing(&mut self, fd: i32, offset: u64, is_shared: bool, writable: bool) -> Handled<Backing> {
        let link = procfs::fd_path(self.task.tid(), fd);
        let (path, metadata) = (fs::read_link(&link)?, fs::metadata(&link)?);
        if !metadata.is_file() {
            return match (path.to_str(), is_shared) {
                (Some("/dev/zero"), false) => Ok(Backing::Anonymous),
                (Some("/dev/zero"), true) => Ok(self.all.shared_objects.backing(None, offset)),
                _ => Err(StopError::Unsupported(format!("a mapping of the device {}", path.display()))),
            };
        }
        let identity = Identity::of(&metadata);
        if is_shared && (writable || !is_system_file(&path)) {
            self.all.forget_known_files();
            return Ok(self.all.shared_objects.backing(Some(identity), offset));
        }
        if let Entry::Vacant(new) = self.all.shared_objects.mapped_privately.entry(identity) {
            new.insert(metadata.len());
            self.all.forget_known_files();
        }
        Ok(match File::open(&link).ok().filter(is_loadable) {
            Some(file) => Backing::File { file: self.all.events.writer.add_file(&file, &path)?, offset },
            None if !writable && self.all.shared_objects.has(identity) => {
                self.all.shared_objects.backing(Some(identity), offset)
            }
            None => Backing::Data,
        })
    }

    fn mremap_effects(&self, [addr, len, new_len, flags, ..]: [u64; 6], start: u64) -> Change {
        let (from, to) = (pages(addr, len), pages(start, new_len));
        // A plain move may take several mappings, and the holes between them (Linux 6.17).
        let parts: Vec<_> = self.space.map.within(from).map(|mapping| mapping.range).collect();
        let moved =
            |from: AddrRange| AddrRange::new(to.start + from.start.offset_from(GuestAddr(addr)), from.len());
        let mut effects = match parts.len() > 1 && from.len() == to.len() {
            true => parts.into_iter().map(|from| Effect::Remap { from, to: moved(from) }).collect(),
            false => vec![Effect::Remap { from, to }],
        };
        let Some(source) = self.space.map.within(AddrRange::new(from.start, 1)).next() else {
            return (effects, Vec::new());
        };
        let mut filled = vec![AddrRange { start: to.start + from.len(), end: to.end }];
        if flags as i32 & libc::MREMAP_DONTUNMAP != 0 {
            effects.push(Effect::Map(Mapping { range: from, ..source }));
            filled.push(from);
        }
        filled.retain(|range| !range.is_empty() && !starts_as_zeros(source.backing));
        (effects, filled)
    }

    pub fn madvise_effects(&self, range: AddrRange, advice: i32) -> Change {
        if advice == libc::MADV_REMOVE {
            let zeros =
                |part: AddrRange| Effect::Write { addr: part.start, bytes: vec![0; part.len() as usize] };
            return (self.shown_shared(range).into_iter().map(zeros).collect(), Vec::new());
        }
        let mut dropped: Vec<_> = self.space.map.within(range).filter(|_| drops_pages(advice)).collect();
        dropped.retain(|mapping| !matches!(mapping.backing, Backing::Shared { .. }));
        // A private mapping goes back to what its file holds.
        let filled = dropped.iter().filter(|it| !starts_as_zeros(it.backing)).map(|it| it.range);
        (dropped.iter().map(|mapping| Effect::Zero(mapping.range)).collect(), filled.collect())
    }

    /// `mprotect` may have cut the segment into several mappings.
    fn shmdt_effects(&self, start: GuestAddr) -> Vec<Effect> {
        let in_place = self.space.map.iter().filter_map(|mapping| match mapping.backing {
            Backing::Shared { object, offset } if start + offset == mapping.range.start => {
                Some((object, mapping.range))
            }
            _ => None,
        });
        let parts: Vec<_> = in_place.collect();
        parts
            .iter()
            .filter(|(object, _)| *object == parts[0].0)
            .map(|&(_, range)| Effect::Unmap(range))
            .collect()
    }

    fn shmat_effects(&mut self, segment: i32, start: GuestAddr) -> Handled<Change> {
        let attached =
            procfs::mappings(self.task.tid())?.into_iter().find(|mapping| mapping.range.start == start);
        let Some(procfs::KernelMapping { range, protection, .. }) = attached else {
            return Ok(Default::default());
        };
        let backing = self.all.shared_objects.backing(Some(Identity::Segment(segment)), 0);
        Ok((vec![Effect::Map(Mapping { range, protection, backing })], vec![range]))
    }

    fn brk_effects(&mut self, new_break: GuestAddr) -> Vec<Effect> {
        let (old, new) =
            (std::mem::replace(&mut self.space.program_break, new_break).page_ceil(), new_break.page_ceil());
        let (protection, backing) = (Protection::READ_WRITE, Backing::Heap);
        match new.cmp(&old) {
            Ordering::Greater => {
                vec![Effect::Map(Mapping { range: AddrRange { start: old, end: new }, protection, backing })]
            }
            Ordering::Less => vec![Effect::Unmap(AddrRange { start: new, end: old })],
            Ordering::Equal => Vec::new(),
        }
    }
}

pub fn is_system_file(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

fn is_droppable(number: i64, [_, _, _, flags, ..]: [u64; 6]) -> bool {
    let kind = flags as i32 & (libc::MAP_TYPE | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB);
    number == libc::SYS_mmap && kind == MAP_DROPPABLE | libc::MAP_ANONYMOUS
}

pub fn drops_pages(advice: i32) -> bool {
    [libc::MADV_DONTNEED, libc::MADV_FREE, MADV_DONTNEED_LOCKED, MADV_GUARD_INSTALL].contains(&advice)
}

fn starts_as_zeros(backing: Backing) -> bool {
    matches!(backing, Backing::Anonymous | Backing::Heap | Backing::Stack)
}
