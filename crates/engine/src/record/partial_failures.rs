//! `madvise` and `mprotect` go from one mapping to the next, and what they did before they failed stays done.

use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE};
use raconteur_core::trace::Protection;

use super::error::Handled;
use super::mappings::{Change, drops_pages, pages};
use super::supervisor::StopHandler;
use crate::tracee::procfs;

impl StopHandler<'_, '_> {
    pub fn effects_of_failure(
        &self,
        number: i64,
        [addr, len, third, ..]: [u64; 6],
        errno: i32,
    ) -> Handled<Change> {
        let (tid, range, third) = (self.task.tid(), pages(addr, len), third as i32);
        let up_to = |end: GuestAddr| AddrRange { start: range.start, end: end.clamp(range.start, range.end) };
        if !addr.is_multiple_of(PAGE_SIZE) || range.is_empty() {
            return Ok(Change::default());
        }
        match (number, errno) {
            // It goes on past a hole.
            (libc::SYS_madvise, libc::ENOMEM) => Ok(self.madvise_effects(range, third)),
            (libc::SYS_madvise, _) if third == libc::MADV_REMOVE => {
                let shared = self.shown_shared(range).into_iter();
                Ok((shared.filter_map(|part| self.space.write_of(part)).collect(), Vec::new()))
            }
            (libc::SYS_madvise, libc::EINVAL)
                if drops_pages(third) && (third != libc::MADV_FREE || self.is_anonymous(range)) =>
            {
                let locked = procfs::ranges_flagged(tid, "lo")?.into_iter().find(|it| it.overlaps(range));
                Ok(locked.map(|it| self.madvise_effects(up_to(it.start), third)).unwrap_or_default())
            }
            (libc::SYS_mprotect, libc::ENOMEM | libc::EACCES | libc::EPERM) => {
                let mappings = procfs::mappings(tid)?.into_iter();
                let done = mappings.filter(|mapping| mapping.protection == Protection(third as u8 & 7));
                let end =
                    done.fold(range.start, |end, it| if it.range.contains(end) { it.range.end } else { end });
                self.mprotect_effects(up_to(end), third)
            }
            _ => Ok(Change::default()),
        }
    }
}
