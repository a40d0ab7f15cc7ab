//! Records a syscall that the table does not list, by comparing memory before and after. The
//! process's other threads are held meanwhile.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE, Pid};
use raconteur_core::trace::{Backing, Effect};
use rustc_hash::FxHashMap;

use super::error::{Handled, StopError};
use super::space::{Space, differences};
use crate::syscalls;
use crate::tracee::procfs::{self, KernelMapping};

/// Only a sanitizer's shadow is larger. It is too sparse to search, and no syscall is given it.
const LARGEST_SEARCHED: u64 = 64 << 30;
/// In `/proc/PID/pagemap`: the page is in memory, or swapped out.
const PRESENT_OR_SWAPPED: u64 = 3 << 62;

pub struct MemoryBefore {
    pages: FxHashMap<GuestAddr, Vec<u8>>,
    mappings: Vec<KernelMapping>,
}

impl MemoryBefore {
    pub fn take(space: &Space, tid: Pid) -> io::Result<MemoryBefore> {
        let pages = used_pages(space, tid)?.into_iter().map(|page| (page, contents(space, page))).collect();
        Ok(MemoryBefore { pages, mappings: mappings_but_stack(tid)? })
    }

    pub fn changes(&self, space: &Space, tid: Pid, number: i64) -> Handled<Vec<Effect>> {
        if mappings_but_stack(tid)? != self.mappings {
            let name = syscalls::name(number as u64);
            return Err(StopError::Unsupported(format!("{name}, which changed the program's mappings")));
        }
        let change_of =
            |page| match (self.pages.get(&page), space.map.find(page).map(|mapping| mapping.backing)) {
                (Some(before), _) => differences(page, before, &contents(space, page)),
                (None, Some(Backing::Anonymous | Backing::Heap | Backing::Stack)) => {
                    differences(page, &[], &contents(space, page))
                }
                (None, _) => vec![Effect::Write { addr: page, bytes: contents(space, page) }],
            };
        Ok(used_pages(space, tid)?.into_iter().flat_map(change_of).collect())
    }
}

fn contents(space: &Space, page: GuestAddr) -> Vec<u8> {
    space.memory.contents(AddrRange::new(page, PAGE_SIZE))
}

/// The writable pages that have ever been touched.
fn used_pages(space: &Space, tid: Pid) -> io::Result<Vec<GuestAddr>> {
    let pagemap = File::open(format!("/proc/{tid}/pagemap"))?;
    let writable = space.map.iter().filter(|mapping| mapping.protection.writable());
    let searched = writable.filter(|mapping| mapping.range.len() <= LARGEST_SEARCHED);
    let mut pages = Vec::new();
    for piece in searched.flat_map(|mapping| mapping.range.pieces(1 << 30)) {
        let mut entries = vec![[0; 8]; (piece.len() / PAGE_SIZE) as usize];
        pagemap.read_exact_at(entries.as_flattened_mut(), piece.start.0 / PAGE_SIZE * 8)?;
        let is_used = |entry| u64::from_le_bytes(entry) & PRESENT_OR_SWAPPED != 0;
        let entries = piece.pieces(PAGE_SIZE).zip(entries);
        pages.extend(entries.filter_map(|(page, entry)| is_used(entry).then_some(page.start)));
    }
    Ok(pages)
}

fn mappings_but_stack(tid: Pid) -> io::Result<Vec<KernelMapping>> {
    let mut mappings = procfs::mappings(tid)?;
    mappings.retain(|mapping| mapping.name != Path::new("[stack]"));
    Ok(mappings)
}
