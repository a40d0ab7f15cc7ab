//! Which pages a process has written (Documentation/admin-guide/mm/pagemap.rst). Only those can differ from zeros or
//! from their file, and a sanitizer's shadow has terabytes of the others.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE, Pid};

/// `_IOWR('f', 16, struct pm_scan_arg)`, and the categories of page that it knows.
const PAGEMAP_SCAN: libc::Ioctl = 0xc060_6610;
const IS_FILE: u64 = 1 << 2;
const IS_PRESENT: u64 = 1 << 3;
const IS_SWAPPED: u64 = 1 << 4;
const IS_ZERO_PAGE: u64 = 1 << 5;
/// The bits of a page's entry in the file.
const ENTRY_FILE: u64 = 1 << 61;
const ENTRY_SWAPPED_OR_PRESENT: u64 = 3 << 62;
/// Reading the entries of this much takes about a second.
const MOST_READ: u64 = 1 << 40;

pub struct Pagemap(File);

/// The kernel's `struct pm_scan_arg`.
#[derive(Default)]
#[repr(C)]
struct ScanRequest {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    vec: u64,
    vec_len: u64,
    max_pages: u64,
    category_inverted: u64,
    category_mask: u64,
    category_anyof_mask: u64,
    return_mask: u64,
}

impl Pagemap {
    pub fn of(pid: Pid) -> io::Result<Pagemap> {
        File::open(format!("/proc/{pid}/pagemap")).map(Pagemap)
    }

    /// The parts of `range` that are the process's own copy, in memory or in swap.
    pub fn written(&self, range: AddrRange) -> io::Result<Vec<AddrRange>> {
        match self.scan(range) {
            // Before Linux 6.7.
            Err(error) if error.raw_os_error() == Some(libc::ENOTTY) => self.read(range),
            scanned => scanned,
        }
    }

    fn scan(&self, mut range: AddrRange) -> io::Result<Vec<AddrRange>> {
        // Each is a start, an end and its categories.
        let (mut found, mut regions) = (Vec::new(), [[0u64; 3]; 256]);
        while !range.is_empty() {
            let mut request = ScanRequest {
                size: size_of::<ScanRequest>() as u64,
                start: range.start.0,
                end: range.end.0,
                vec: regions.as_mut_ptr() as u64,
                vec_len: regions.len() as u64,
                category_inverted: IS_FILE | IS_ZERO_PAGE,
                category_mask: IS_FILE | IS_ZERO_PAGE,
                category_anyof_mask: IS_PRESENT | IS_SWAPPED,
                return_mask: IS_FILE,
                ..ScanRequest::default()
            };
            // SAFETY: the kernel writes only to `request`, and to as many regions as that says there are.
            let count = unsafe { libc::ioctl(self.0.as_raw_fd(), PAGEMAP_SCAN, &raw mut request) };
            let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
            let ranges = regions[..count].iter().map(|&[start, end, _]| [start, end].map(GuestAddr));
            found.extend(ranges.map(|[start, end]| AddrRange { start, end }));
            match found.last() {
                Some(last) if count == regions.len() => range.start = last.end,
                _ => break,
            }
        }
        Ok(found)
    }

    fn read(&self, range: AddrRange) -> io::Result<Vec<AddrRange>> {
        if range.len() > MOST_READ {
            return Err(io::Error::other("a mapping of over 1 TiB needs Linux 6.7"));
        }
        let mut found: Vec<AddrRange> = Vec::new();
        for piece in range.pieces(64 << 20) {
            let mut entries = vec![0; (piece.len() / PAGE_SIZE * 8) as usize];
            self.0.read_exact_at(&mut entries, piece.start.0 / PAGE_SIZE * 8)?;
            for (page, entry) in piece.pieces(PAGE_SIZE).zip(entries.as_chunks().0) {
                let entry = u64::from_le_bytes(*entry);
                match found.last_mut() {
                    _ if entry & ENTRY_SWAPPED_OR_PRESENT == 0 || entry & ENTRY_FILE != 0 => {}
                    Some(last) if last.end == page.start => last.end = page.end,
                    _ => found.push(page),
                }
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_the_pages_that_were_written() {
        const PAGE: usize = PAGE_SIZE as usize;
        // So large that it is a mapping of its own, which nothing has touched.
        let mut memory = vec![0u8; 64 << 20];
        let (base, skipped) = (memory.as_ptr() as u64, memory.as_ptr().align_offset(PAGE));
        let range = AddrRange::new(GuestAddr(base + skipped as u64), 2000 * PAGE_SIZE);
        // SAFETY: it only keeps the kernel from filling in a page's neighbours.
        unsafe { libc::madvise(range.start.0 as _, range.len() as usize, libc::MADV_NOHUGEPAGE) };
        let pages = (1000..1900).step_by(3);
        pages.clone().for_each(|page| memory[skipped + page * PAGE] = 1);
        std::hint::black_box(&memory);

        let expected =
            Vec::from_iter(pages.map(|page| AddrRange::new(range.start + (page * PAGE) as u64, PAGE_SIZE)));
        let later = AddrRange { start: expected[0].start, ..range };
        let pagemap = Pagemap::of(Pid(std::process::id() as i32)).unwrap();
        assert_eq!(pagemap.written(later).unwrap(), expected);
        assert_eq!(pagemap.read(later).unwrap(), expected);
    }
}
