//! Reads a process's memory as a replay would have it.

use std::convert::Infallible;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE, Pid};
use raconteur_core::trace::{AddressMap, Backing, PageId, PageTable, SnapshotWriter};

use crate::record::error::Handled;
use crate::record::space::RememberedShared;
use crate::record::withheld::Withheld;
use crate::tracee::{Pagemap, ProcessMemory, is_zero};

/// Less is hashed in a fiftieth of a second.
const LARGE: u64 = 64 << 20;
/// What a thread takes of it at a time.
const PIECE: u64 = 4 << 20;

/// The pages of a process that a snapshot has to look at.
pub struct ProcessPages<'a> {
    memory: &'a ProcessMemory,
    /// In address order. Each says whether it may be left out where it is zeros.
    parts: Vec<(Part<'a>, bool)>,
}

#[derive(Clone, Copy)]
enum Part<'a> {
    InProcess(AddrRange),
    /// Shared memory, which another process may have changed since the trace last told of it.
    Remembered(GuestAddr, &'a [u8]),
}

/// What the recorder knows of a process's memory.
pub struct MemoryView<'a> {
    /// Any live thread of it.
    pub tid: Pid,
    pub memory: &'a ProcessMemory,
    pub map: &'a AddressMap,
    pub withheld: &'a Withheld,
    pub shared: Option<&'a RememberedShared>,
    /// The run has written to a file that it had mapped, so the trace's copy may not be what the process sees.
    pub has_changed_files: bool,
}

/// The pages of a snapshot that may never be written.
pub struct HeldPages {
    /// Those without a number are in `new`, in this order.
    pages: Vec<(GuestAddr, Option<PageId>)>,
    new: Vec<u8>,
}

impl<'a> ProcessPages<'a> {
    pub fn find(view: &MemoryView<'a>) -> io::Result<ProcessPages<'a>> {
        let (pagemap, mut parts) = (Pagemap::of(view.tid)?, Vec::new());
        for mapping in view.map.iter() {
            let ranges = match (mapping.backing, view.shared) {
                (Backing::Shared { .. }, Some(RememberedShared(stretches))) => {
                    let own = stretches.iter().filter(|&&(start, _)| mapping.range.contains(start));
                    parts.extend(own.map(|(start, bytes)| (Part::Remembered(*start, bytes), true)));
                    continue;
                }
                (Backing::Shared { .. } | Backing::Data | Backing::Vdso, _) => {
                    view.withheld.rest_of(mapping.range)
                }
                (Backing::File { .. }, _) if view.has_changed_files => vec![mapping.range],
                (Backing::File { .. } | Backing::Anonymous | Backing::Heap | Backing::Stack, _) => {
                    pagemap.written(mapping.range)?
                }
            };
            let starts_as_zeros = !matches!(mapping.backing, Backing::File { .. });
            parts.extend(ranges.into_iter().map(|range| (Part::InProcess(range), starts_as_zeros)));
        }
        Ok(ProcessPages { memory: view.memory, parts })
    }

    pub fn bytes(&self) -> u64 {
        let len = |part: &Part<'_>| match part {
            Part::InProcess(range) => range.len(),
            Part::Remembered(_, bytes) => bytes.len() as u64,
        };
        self.parts.iter().map(|(part, _)| len(part)).sum()
    }

    /// Stores those that the trace lacks. If the process is running, the table is of no one moment, but a later
    /// call has only what changed to store.
    pub fn store(&self, snapshots: &mut SnapshotWriter<'_>) -> Handled<PageTable> {
        if self.bytes() > LARGE {
            return self.store_side_by_side(snapshots);
        }
        let mut table = PageTable::default();
        self.try_for_each(|address, page| snapshots.store_page(page).map(|page| table.push(address, page)))?;
        Ok(table)
    }

    /// Most of a large process has not changed, so the time goes to finding that out, which every core can do.
    fn store_side_by_side(&self, snapshots: &mut SnapshotWriter<'_>) -> Handled<PageTable> {
        let pieces = self.parts.iter().flat_map(|&(part, starts_as_zeros)| {
            let parts = match part {
                Part::InProcess(range) => range.pieces(PIECE).map(Part::InProcess).collect(),
                Part::Remembered(..) => vec![part],
            };
            parts
                .into_iter()
                .map(move |part| ProcessPages { memory: self.memory, parts: vec![(part, starts_as_zeros)] })
        });
        let pieces: Vec<_> = pieces.map(|piece| (piece, OnceLock::new())).collect();
        let (next, known) = (AtomicUsize::new(0), &*snapshots);
        let look_up = || {
            while let Some((piece, found)) = pieces.get(next.fetch_add(1, Relaxed)) {
                let mut pages = Vec::new();
                let Ok(()) = piece.try_for_each::<Infallible>(|address, page| {
                    pages.push((address, known.find_page(page)));
                    Ok(())
                });
                let _ = found.set(pages);
            }
        };
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, usize::from) {
                let _ = thread::Builder::new().spawn_scoped(scope, look_up);
            }
            look_up();
        });
        let mut table = PageTable::default();
        for (piece, found) in pieces {
            // A new page is read again, and one at a time that is slow.
            let is_mostly_known = |pages: &Vec<(_, Option<_>)>| {
                matches!(piece.parts[..], [(Part::InProcess(_), _)])
                    && pages.iter().filter(|(_, page)| page.is_some()).count() > pages.len() / 2
            };
            let Some(pages) = found.into_inner().filter(is_mostly_known) else {
                piece.try_for_each(|address, page| {
                    snapshots.store_page(page).map(|it| table.push(address, it))
                })?;
                continue;
            };
            for (address, known) in pages {
                let store =
                    || snapshots.store_page(&self.memory.contents(AddrRange::new(address, PAGE_SIZE)));
                table.push(address, known.map_or_else(store, Ok)?);
            }
        }
        Ok(table)
    }

    /// Copies those that the trace lacks, unless they are more than `most_bytes`.
    pub fn hold(&self, snapshots: &SnapshotWriter<'_>, most_bytes: u64) -> Option<HeldPages> {
        let mut held = HeldPages { pages: Vec::new(), new: Vec::new() };
        let copied = self.try_for_each(|address, page| {
            let known = snapshots.find_page(page);
            held.new.extend_from_slice(if known.is_none() { page } else { &[] });
            held.pages.push((address, known));
            if held.new_bytes() <= most_bytes { Ok(()) } else { Err(()) }
        });
        copied.ok().map(|()| held)
    }

    fn try_for_each<E>(&self, mut visit: impl FnMut(GuestAddr, &[u8]) -> Result<(), E>) -> Result<(), E> {
        let mut buffer = Vec::new();
        for &(ref part, starts_as_zeros) in &self.parts {
            let mut visit = |address, page: &[u8]| {
                if starts_as_zeros && is_zero(page) { Ok(()) } else { visit(address, page) }
            };
            match *part {
                Part::InProcess(range) => self.memory.try_for_each_page(range, &mut buffer, visit)?,
                Part::Remembered(start, bytes) => (0..)
                    .zip(bytes.chunks_exact(PAGE_SIZE as usize))
                    .try_for_each(|(index, page)| visit(start + index * PAGE_SIZE, page))?,
            }
        }
        Ok(())
    }
}

impl HeldPages {
    pub fn new_bytes(&self) -> u64 {
        self.new.len() as u64
    }

    pub fn store(self, snapshots: &mut SnapshotWriter<'_>) -> Handled<PageTable> {
        let (mut table, mut new) = (PageTable::default(), self.new.chunks(PAGE_SIZE as usize));
        for (address, known) in self.pages {
            let page = known.map_or_else(|| snapshots.store_page(new.next().unwrap_or_default()), Ok)?;
            table.push(address, page);
        }
        Ok(table)
    }
}
