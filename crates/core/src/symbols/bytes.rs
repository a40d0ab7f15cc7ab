//! A file's contents, mapped, so that only the pages that are looked at are read.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::fs::File;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use gimli::{EndianReader, LittleEndian};
use memmap2::Mmap;

/// A window on [`Bytes`] for gimli.
pub type Reader = EndianReader<LittleEndian, Bytes>;

/// Immutable bytes that clones share.
#[derive(Clone, Debug)]
pub enum Bytes {
    Mapped(Arc<Mmap>),
    Owned(Arc<[u8]>),
}

impl Bytes {
    pub fn map(path: &Path) -> Option<Bytes> {
        // Opening a FIFO that a debug link names would block.
        Bytes::of_file(&path.is_file().then(|| File::open(path).ok())??)
    }

    pub fn of_file(file: &File) -> Option<Bytes> {
        // SAFETY: these are a trace's stored files, kept translations and installed debug files, which are
        // replaced by renaming and never written in place.
        unsafe { Mmap::map(file) }.ok().map(|map| Bytes::Mapped(Arc::new(map)))
    }

    /// A reader of `part`, which is either a slice of these bytes or was decompressed from them.
    pub fn reader(&self, part: Cow<'_, [u8]>) -> Reader {
        match part {
            Cow::Borrowed(slice) if self.as_ptr_range().contains(&slice.as_ptr()) => {
                let start = slice.as_ptr().addr() - self.as_ptr().addr();
                Reader::new(self.clone(), LittleEndian).range(start..start + slice.len())
            }
            other => Reader::new(Bytes::Owned(other.into()), LittleEndian),
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Bytes::Mapped(map) => map,
            Bytes::Owned(bytes) => bytes,
        }
    }
}

// SAFETY: the bytes live behind an `Arc`, so moving a `Bytes` does not move them.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: a clone shares that `Arc`, and so dereferences to the same address.
unsafe impl gimli::CloneStableDeref for Bytes {}

/// Whether `text` stands anywhere in the file.
pub fn file_holds(file: &Path, text: &str) -> bool {
    Bytes::map(file).is_some_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}
