//! A write to a file that a process has mapped changes its memory, unless the page is a private one
//! that it has already written.
//!
//! The writer logs what its own mappings show at once. Another process with a private mapping runs
//! in parallel, and logs it at its next stop in a syscall: by one of those it must learn of the write.
//!
//! A store through a shared mapping makes no syscall. So a private view of such a file is recorded as a shared
//! one, for as long as it is read-only. Some JITs run their code from such a view.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::trace::{Backing, Cause, Effect, Mapping};

use super::descriptors::WrittenFile;
use super::error::Handled;
use super::files::{Identity, MappedWrite};
use super::supervisor::StopHandler;
use super::task::Pending;
use crate::syscalls::{DataSource, WriteTo};
use crate::tracee::procfs;

impl StopHandler<'_, '_> {
    pub fn mapped_write(&self, written: &WriteTo, file: &WrittenFile) -> Option<MappedWrite> {
        let (objects, identity) = (&self.all.shared_objects, file.identity);
        // Other changes to a shared mapping are found by comparing it.
        let is_from_memory = matches!(written.source, DataSource::Memory(_));
        let write = MappedWrite { identity, fd: written.fd, offset: written.offset, size_before: file.size? };
        (objects.mapped_privately.contains_key(&identity) || (is_from_memory && objects.has(identity)))
            .then_some(write)
    }

    /// The same for `truncate`, which names its file by a path.
    pub fn mapped_truncation(&self, pending: &Pending) -> Option<MappedWrite> {
        let path = (pending.number == libc::SYS_truncate).then_some(GuestAddr(pending.arguments[0]))?;
        let path = self.space.memory.read_string(path, libc::PATH_MAX as usize)?;
        let file = procfs::resolve(self.task.tid(), &path).metadata().ok()?;
        let write =
            MappedWrite { identity: Identity::of(&file), fd: -1, offset: None, size_before: file.len() };
        self.all.shared_objects.mapped_privately.contains_key(&write.identity).then_some(write)
    }

    /// The read-only private views of a file that has just been mapped with `backing`, as shared ones.
    pub fn views_to_join(&self, fd: i32, backing: Backing) -> Handled<Vec<Mapping>> {
        let file = procfs::fd_path(self.task.tid(), fd).metadata()?;
        let has_views = self.all.shared_objects.mapped_privately.contains_key(&Identity::of(&file));
        let (true, Backing::Shared { object, .. }) = (has_views, backing) else { return Ok(Vec::new()) };
        let can_join = |it: &Mapping| {
            it.backing == Backing::Data && it.protection.readable() && !it.protection.writable()
        };
        let views = procfs::unwritten_mappings(self.task.tid())?.into_iter();
        let mut joined: Vec<Mapping> = Vec::new();
        for view in views.filter(|view| view.inode == file.ino() && !view.is_shared) {
            // The kernel has a large mapping in pieces, and gives no access to those that are withheld.
            for piece in self.space.map.within(view.range).filter(can_join) {
                // As a new mapping it is withheld anew, if it is still large.
                self.space
                    .withheld
                    .within(piece.range)
                    .into_iter()
                    .try_for_each(|it| self.give_access(it))?;
                let offset = view.offset + piece.range.start.offset_from(view.range.start);
                let goes_on = |last: &&mut Mapping| {
                    let backing =
                        offset.checked_sub(last.range.len()).map(|offset| Backing::Shared { object, offset });
                    (last.range.end, last.protection, Some(last.backing))
                        == (piece.range.start, piece.protection, backing)
                };
                match joined.last_mut().filter(goes_on) {
                    Some(last) => last.range.end = piece.range.end,
                    None => joined.push(Mapping { backing: Backing::Shared { object, offset }, ..piece }),
                }
            }
        }
        Ok(joined)
    }

    /// The private views in `range` that are recorded as shared, and must stop being so to be written.
    pub fn views_to_part(&self, range: AddrRange) -> Handled<Vec<AddrRange>> {
        let may_be_one =
            |it: &Mapping| matches!(it.backing, Backing::Shared { .. }) && !it.protection.writable();
        let views: Vec<_> = self.space.map.within(range).filter(may_be_one).map(|it| it.range).collect();
        if views.is_empty() {
            return Ok(views);
        }
        let private = procfs::mappings(self.task.tid())?.into_iter().filter(|mapping| !mapping.is_shared);
        Ok(private.flat_map(|it| views.iter().filter_map(move |view| view.intersect(it.range))).collect())
    }

    /// What the process's mappings now show of the bytes that a call changed.
    pub fn mapped_write_effects(&mut self, pending: &Pending, result: i64) -> Vec<Effect> {
        let Some((write, count)) = pending.mapped_write.zip(u64::try_from(result).ok()) else {
            return Vec::new();
        };
        let link = procfs::fd_path(self.task.tid(), write.fd);
        let size = match pending.number {
            libc::SYS_truncate => pending.arguments[1],
            _ => link.metadata().map_or(write.size_before, |file| file.len()),
        };
        let mut changed = self.changed_offsets(pending, write, count, size);
        if let Some(last_size) = self.all.shared_objects.mapped_privately.get_mut(&write.identity) {
            // An `open` has cut it unseen.
            if write.size_before < *last_size {
                changed = hull(&changed, &(write.size_before..*last_size));
            }
            *last_size = size;
            self.all.shared_objects.has_changed_private_file = true;
            for other in self.all.spaces.values_mut() {
                let so_far = other.changed_files.entry(write.identity).or_insert(changed.clone());
                *so_far = hull(so_far, &changed);
            }
        }
        self.shown_of(write.identity, changed)
    }

    /// Logs what other processes have written to the files that this one has mapped privately.
    pub fn log_changed_files(&mut self) -> Handled {
        let changed = std::mem::take(&mut self.space.changed_files).into_iter();
        let effects: Vec<_> =
            changed.flat_map(|(identity, offsets)| self.shown_of(identity, offsets)).collect();
        if effects.is_empty() { Ok(()) } else { self.log(Cause::External, effects) }
    }

    fn shown_of(&self, identity: Identity, changed: Range<u64>) -> Vec<Effect> {
        let shown = self.views_of(identity).into_iter().map(|(view, offset)| {
            let address = |at: u64| view.start + at.saturating_sub(offset).min(view.len());
            AddrRange { start: address(changed.start), end: address(changed.end) }
        });
        let shown = shown.flat_map(|range| self.space.withheld.rest_of(range));
        shown.flat_map(|range| self.contents_of(range)).collect()
    }

    fn changed_offsets(&self, pending: &Pending, write: MappedWrite, count: u64, size: u64) -> Range<u64> {
        let MappedWrite { fd, offset, size_before, .. } = write;
        let [_, mode, start, len, ..] = pending.arguments;
        match (pending.number, mode as i32 & !libc::FALLOC_FL_KEEP_SIZE) {
            (libc::SYS_ftruncate | libc::SYS_truncate, _) => size..size_before,
            // It has cloned another file into this one, and counts no bytes.
            (libc::SYS_ioctl, _) => 0..size.max(size_before),
            (libc::SYS_fallocate, 0) => 0..0,
            (libc::SYS_fallocate, libc::FALLOC_FL_COLLAPSE_RANGE | libc::FALLOC_FL_INSERT_RANGE) => {
                start..size.max(size_before)
            }
            (libc::SYS_fallocate, _) => start..start.saturating_add(len),
            _ => {
                let position = || procfs::fd_position(self.task.tid(), fd)?.checked_sub(count);
                let start = offset.or_else(position).unwrap_or(0);
                let end = start.saturating_add(count);
                // With O_APPEND or RWF_APPEND the offset is ignored (pwrite(2), BUGS).
                if size == size_before + count && end != size { size_before..size } else { start..end }
            }
        }
    }

    /// Pages past the file's end have no contents, and will be zeros if it grows again.
    fn contents_of(&self, range: AddrRange) -> Vec<Effect> {
        let mut bytes = vec![0; range.len() as usize];
        let read = self.space.memory.read_protected(range.start, &mut bytes);
        let mapping = self.space.map.find(range.start);
        let is_private = mapping.is_some_and(|mapping| !matches!(mapping.backing, Backing::Shared { .. }));
        let lost = AddrRange { start: (range.start + read as u64).page_floor(), end: range.end.page_ceil() };
        let zeroed = (is_private && read < bytes.len()).then_some(Effect::Zero(lost));
        if zeroed.is_some() {
            bytes.truncate(read);
        }
        let write = (!bytes.is_empty()).then_some(Effect::Write { addr: range.start, bytes });
        write.into_iter().chain(zeroed).collect()
    }

    /// Each mapping of a file, with the offset at which it starts.
    fn views_of(&self, identity: Identity) -> Vec<(AddrRange, u64)> {
        let objects = &self.all.shared_objects;
        if let Identity::File(_, inode) = identity
            && objects.mapped_privately.contains_key(&identity)
        {
            // The trace does not say which file a private mapping is of.
            let views =
                procfs::mappings(self.task.tid()).into_iter().flatten().filter(|view| view.inode == inode);
            return views.map(|view| (view.range, view.offset)).collect();
        }
        let views = self.space.map.iter().filter_map(|mapping| match mapping.backing {
            Backing::Shared { object, offset } if objects.find(identity) == Some(object) => {
                Some((mapping.range, offset))
            }
            _ => None,
        });
        views.collect()
    }
}

fn hull(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.min(other.start)..one.end.max(other.end)
}
