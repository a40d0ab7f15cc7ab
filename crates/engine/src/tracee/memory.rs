//! Reading and writing another process's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use libc::iovec;
use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE, Pid};

use crate::syscalls;

/// The most spans that one `process_vm_writev` takes.
const IOV_MAX: usize = 1024;
/// Pages are read in pieces that stay in the processor's cache until they have been looked at.
const PAGES_AT_ONCE: u64 = 256 << 10;

/// One address space.
#[derive(Debug)]
pub struct ProcessMemory {
    /// A live thread of it, for `process_vm_readv`, which copies once where the file copies twice.
    via: Option<Pid>,
    /// `/proc/PID/mem` ignores page protections, and outlives threads and `PR_SET_DUMPABLE`.
    file: OnceLock<File>,
    /// Jumps that each read shows, though the process does not have them.
    pub overlay: Vec<(GuestAddr, [u8; 5])>,
}

impl ProcessMemory {
    pub fn open(pid: Pid) -> io::Result<ProcessMemory> {
        let memory = ProcessMemory::of_stopped(pid);
        memory.file()?;
        Ok(memory)
    }

    /// For a process whose one thread lives as long as this does. Hundreds of checkpoints would use
    /// up the descriptors, so the file is opened only if it is needed.
    pub fn of_stopped(pid: Pid) -> ProcessMemory {
        ProcessMemory { via: Some(pid), file: OnceLock::new(), overlay: Vec::new() }
    }

    fn file(&self) -> io::Result<&File> {
        if let (None, Some(pid)) = (self.file.get(), self.via) {
            let _ = self.file.set(File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))?);
        }
        self.file.get().ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))
    }

    /// Names a thread that is known to be alive in this address space, or none.
    pub fn reach_through(&mut self, thread: Option<Pid>) {
        self.via = thread;
    }

    /// Reads as much as the program itself could, and says how much that was.
    pub fn read(&self, addr: GuestAddr, buffer: &mut [u8]) -> usize {
        let Some(pid) = self.via else { return self.read_protected(addr, buffer) };
        let local = iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = iovec { iov_base: addr.0 as *mut _, iov_len: buffer.len() };
        // SAFETY: `local` is exactly `buffer`; `remote` is in another process.
        match unsafe { libc::process_vm_readv(pid.0, &raw const local, 1, &raw const remote, 1, 0) } {
            -1 if io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT) => 0,
            -1 => self.read_protected(addr, buffer),
            count => self.overlaid(addr, &mut buffer[..count as usize]),
        }
    }

    /// Reads whatever the protection, up to the first page that has no contents.
    pub fn read_protected(&self, addr: GuestAddr, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len()
            && let Ok(file) = self.file()
            && let Ok(count @ 1..) = file.read_at(&mut buffer[done..], (addr + done as u64).0)
        {
            done += count;
        }
        self.overlaid(addr, &mut buffer[..done])
    }

    /// Puts the overlay over what has been read at `addr`, and gives its length.
    fn overlaid(&self, addr: GuestAddr, bytes: &mut [u8]) -> usize {
        for (start, jump) in &self.overlay {
            for (place, &byte) in (start.0..).zip(jump) {
                if let Some(shown) = bytes.get_mut(place.wrapping_sub(addr.0) as usize) {
                    *shown = byte;
                }
            }
        }
        bytes.len()
    }

    pub fn read_exact(&self, addr: GuestAddr, buffer: &mut [u8]) -> io::Result<()> {
        if self.read(addr, buffer) == buffer.len() {
            return Ok(());
        }
        // Either it has died, or the address is bad; callers treat both as its death.
        Err(io::Error::from_raw_os_error(libc::ESRCH))
    }

    /// The same as [`ProcessMemory::read_protected`], but quicker for much memory that is readable.
    pub fn read_any(&self, addr: GuestAddr, buffer: &mut [u8]) -> usize {
        let done = self.read(addr, buffer);
        done + self.read_protected(addr + done as u64, &mut buffer[done..])
    }

    /// The contents of `range`, whatever the protection, with zeros from where there are none.
    pub fn contents(&self, range: AddrRange) -> Vec<u8> {
        let mut bytes = vec![0; range.len() as usize];
        self.read_any(range.start, &mut bytes);
        bytes
    }

    /// Shows `visit` each page of `range` that has contents, whatever its protection.
    pub fn try_for_each_page<E>(
        &self,
        mut range: AddrRange,
        buffer: &mut Vec<u8>,
        mut visit: impl FnMut(GuestAddr, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        buffer.resize(PAGES_AT_ONCE as usize, 0);
        while !range.is_empty() {
            let piece = &mut buffer[..range.len().min(PAGES_AT_ONCE) as usize];
            let read = self.read_any(range.start, piece);
            for page in piece[..read].chunks_exact(PAGE_SIZE as usize) {
                visit(range.start, page)?;
                range.start = range.start + PAGE_SIZE;
            }
            range.start = range.start + if read < piece.len() { PAGE_SIZE } else { 0 };
        }
        Ok(())
    }

    /// The first `len` bytes of `ranges`, taken one after the other.
    pub fn gather(&self, ranges: &[AddrRange], len: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        for range in ranges {
            let wanted = range.len().min(len - bytes.len() as u64);
            bytes.extend(self.contents(AddrRange::new(range.start, wanted)));
        }
        bytes
    }

    pub fn read_word(&self, addr: GuestAddr) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read(addr, &mut bytes) == 8).then(|| u64::from_le_bytes(bytes))
    }

    /// Reads up to a NUL, which must come within `limit` bytes.
    pub fn read_string(&self, addr: GuestAddr, limit: usize) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        let mut piece = [0; 256];
        while text.len() < limit {
            let count = self.read(addr + text.len() as u64, &mut piece);
            let end = piece[..count].iter().position(|&byte| byte == 0);
            text.extend_from_slice(&piece[..end.unwrap_or(count)]);
            if end.is_some() || count == 0 {
                return end.map(|_| text);
            }
        }
        None
    }

    /// Writes whatever the protection.
    pub fn write(&self, addr: GuestAddr, bytes: &[u8]) -> io::Result<()> {
        self.write_all(&[(addr, bytes)])
    }

    /// Makes many writes, in order, with few syscalls.
    pub fn write_all(&self, writes: &[(GuestAddr, impl AsRef<[u8]>)]) -> io::Result<()> {
        for batch in writes.chunks(IOV_MAX) {
            if !self.via.is_some_and(|pid| write_directly(pid, batch)) {
                for (addr, bytes) in batch {
                    self.file()?.write_all_at(bytes.as_ref(), addr.0).map_err(|error| {
                        match error.kind() {
                            // The file takes no more bytes once the process has gone.
                            io::ErrorKind::WriteZero => io::Error::from_raw_os_error(libc::ESRCH),
                            _ => error,
                        }
                    })?;
                }
            }
        }
        Ok(())
    }
}

impl syscalls::GuestMemory for ProcessMemory {
    fn read(&self, addr: GuestAddr, buffer: &mut [u8]) -> usize {
        ProcessMemory::read(self, addr, buffer)
    }
}

/// Of at most a page.
pub fn is_zero(bytes: &[u8]) -> bool {
    [0; PAGE_SIZE as usize].starts_with(bytes)
}

fn write_directly(pid: Pid, writes: &[(GuestAddr, impl AsRef<[u8]>)]) -> bool {
    let span =
        |base: *const u8, bytes: &[u8]| iovec { iov_base: base.cast_mut().cast(), iov_len: bytes.len() };
    let pair = |addr: &GuestAddr, bytes: &[u8]| (span(bytes.as_ptr(), bytes), span(addr.0 as _, bytes));
    let (local, remote): (Vec<_>, Vec<_>) = writes.iter().map(|(addr, it)| pair(addr, it.as_ref())).unzip();
    let count = writes.len() as u64;
    // SAFETY: `local` points into `writes`, which is only read; `remote` is in another process.
    let written = unsafe { libc::process_vm_writev(pid.0, local.as_ptr(), count, remote.as_ptr(), count, 0) };
    usize::try_from(written) == Ok(local.iter().map(|span| span.iov_len).sum())
}
