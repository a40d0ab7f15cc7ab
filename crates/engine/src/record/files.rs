//! The files and shared objects that recorded processes have mapped.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use raconteur_core::trace::{Backing, SharedId};
use rustc_hash::FxHashMap;

/// What a shared object is known by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// Device and inode.
    File(u64, u64),
    /// A System V segment.
    Segment(i32),
}

impl Identity {
    pub fn of(file: &Metadata) -> Identity {
        Identity::File(file.dev(), file.ino())
    }
}

#[derive(Default)]
pub struct SharedObjects {
    known: FxHashMap<Identity, SharedId>,
    count: u32,
    /// Files that have been mapped, but not as shared objects.
    /// Each has the size that it was last seen with.
    pub mapped_privately: FxHashMap<Identity, u64>,
    /// The run has written to one of those.
    pub has_changed_private_file: bool,
}

impl SharedObjects {
    /// With no identity, a new object.
    pub fn backing(&mut self, identity: Option<Identity>, offset: u64) -> Backing {
        self.count += 1;
        let new = SharedId(self.count);
        let object = identity.map_or(new, |identity| *self.known.entry(identity).or_insert(new));
        Backing::Shared { object, offset }
    }

    pub fn find(&self, identity: Identity) -> Option<SharedId> {
        self.known.get(&identity).copied()
    }

    pub fn has(&self, identity: Identity) -> bool {
        self.known.contains_key(&identity)
    }
}

/// A change to a file that some recorded process has mapped. Unless it must wait for a pipe, the
/// thread keeps its turn, and no other sees the bytes arrive.
#[derive(Clone, Copy)]
pub struct MappedWrite {
    pub identity: Identity,
    pub fd: i32,
    pub offset: Option<u64>,
    pub size_before: u64,
}

/// The first bytes of an ELF header: magic, class, and at 16 the type and the machine.
fn elf_identity(file: &File) -> Option<(u8, u8, u8)> {
    let mut header = [0; 20];
    file.read_exact_at(&mut header, 0).ok()?;
    header.starts_with(&object::elf::ELFMAG).then_some((header[4], header[16], header[18]))
}

pub fn is_x86_64(file: &File) -> bool {
    matches!(elf_identity(file), Some((2, _, 62)))
}

/// Whether it is a program or a library that this machine could run.
pub fn is_loadable(file: &File) -> bool {
    matches!(elf_identity(file), Some((2, 2 | 3, 62)))
}

pub fn read_up_to(file: &File, offset: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.metadata()?.len().saturating_sub(offset).min(len) as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}
