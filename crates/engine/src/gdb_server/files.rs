//! The files that gdb may read through the connection: those that the trace carries, and the
//! process's `maps`. No name that gdb sends is ever looked up on this machine.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use gdbstub::target::ext::host_io::*;
use raconteur_core::Result;
use raconteur_core::trace::{Backing, Mapping};

use super::debuggee::{Debuggee, ServedFile};
use super::wire::copy_part;

/// gdb keeps one descriptor for each library and each debug file.
const MAX_OPEN: usize = 1 << 14;

impl Debuggee {
    fn contents_of(&self, path: &Path) -> Result<Option<ServedFile>> {
        let process = Path::new("/proc").join(self.pid.to_string());
        if path.starts_with(process) && path.ends_with("maps") {
            return Ok(Some(ServedFile::Text(self.maps()?)));
        }
        let stored = match self.modules.file_named(path)? {
            Some(loaded) => Some(self.trace.file(loaded)?),
            None => self.trace.files()?.into_iter().rfind(|file| file.original == path),
        };
        Ok(stored.map(|file| ServedFile::Stored(file.local.clone())))
    }

    /// As in proc(5). gdb reads it to find the vDSO, and for `info proc mappings`.
    fn maps(&self) -> Result<String> {
        let mappings = self.jobs.call(|replayer| Ok(replayer.mappings().clone()))?;
        let line = |&Mapping { range, protection, backing }: &Mapping| {
            let (offset, name) = match backing {
                Backing::File { file, offset } => (offset, self.trace.file(file)?.original.to_string_lossy()),
                Backing::Heap => (0, "[heap]".into()),
                Backing::Stack => (0, "[stack]".into()),
                Backing::Vdso => (0, "[vdso]".into()),
                Backing::Anonymous | Backing::Data | Backing::Shared { .. } => (0, "".into()),
            };
            let sharing = if matches!(backing, Backing::Shared { .. }) { 's' } else { 'p' };
            let (start, end, name) = (range.start.0, range.end.0, name.replace('\n', "\\012"));
            Ok(format!("{start:08x}-{end:08x} {protection}{sharing} {offset:08x} 00:00 0 {name}\n"))
        };
        mappings.iter().map(line).collect()
    }

    fn open_file(&self, descriptor: u32) -> HostIoResult<&ServedFile, Self> {
        self.files.by_descriptor.get(&descriptor).ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl HostIo for Debuggee {
    supports! {
        support_open -> HostIoOpenOps<'_, Self>;
        support_close -> HostIoCloseOps<'_, Self>;
        support_pread -> HostIoPreadOps<'_, Self>;
        support_fstat -> HostIoFstatOps<'_, Self>;
    }
}

impl HostIoOpen for Debuggee {
    fn open(&mut self, name: &[u8], flags: HostIoOpenFlags, _: HostIoOpenMode) -> HostIoResult<u32, Self> {
        use HostIoOpenFlags as Flags;
        if flags.intersects(Flags::O_WRONLY | Flags::O_RDWR | Flags::O_CREAT | Flags::O_TRUNC) {
            return Err(HostIoError::Errno(HostIoErrno::EROFS));
        }
        if self.files.by_descriptor.len() >= MAX_OPEN {
            return Err(HostIoError::Errno(HostIoErrno::EMFILE));
        }
        let found = self.contents_of(Path::new(OsStr::from_bytes(name)));
        let found = found.map_err(|_| HostIoError::Errno(HostIoErrno::EIO))?;
        let contents = found.ok_or(HostIoError::Errno(HostIoErrno::ENOENT))?;
        self.files.last_descriptor = self.files.last_descriptor.wrapping_add(1);
        self.files.by_descriptor.insert(self.files.last_descriptor, contents);
        Ok(self.files.last_descriptor)
    }
}

impl HostIoClose for Debuggee {
    fn close(&mut self, descriptor: u32) -> HostIoResult<(), Self> {
        self.files.by_descriptor.remove(&descriptor).map(drop).ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl HostIoPread for Debuggee {
    fn pread(
        &mut self,
        descriptor: u32,
        count: usize,
        offset: u64,
        buf: &mut [u8],
    ) -> HostIoResult<usize, Self> {
        let count = count.min(buf.len());
        match self.open_file(descriptor)? {
            ServedFile::Stored(path) => Ok(File::open(path)?.read_at(&mut buf[..count], offset)?),
            ServedFile::Text(text) => Ok(copy_part(text.as_bytes(), offset, count, buf)),
        }
    }
}

impl HostIoFstat for Debuggee {
    fn fstat(&mut self, descriptor: u32) -> HostIoResult<HostIoStat, Self> {
        let size = match self.open_file(descriptor)? {
            ServedFile::Stored(path) => path.metadata()?.len(),
            ServedFile::Text(text) => text.len() as u64,
        };
        Ok(HostIoStat {
            st_dev: 0,
            st_ino: 0,
            st_mode: HostIoOpenMode::S_IFREG | HostIoOpenMode::S_IRUSR,
            st_nlink: 1,
            st_uid: 0,
            st_gid: 0,
            st_rdev: 0,
            st_size: size,
            st_blksize: 512,
            st_blocks: size.div_ceil(512),
            st_atime: 0,
            st_mtime: 0,
            st_ctime: 0,
        })
    }
}
