//! The files' code that one recording has in use, and where more comes from.
//!
//! A process pays for all of a file's code that it is given, and most programs use little of libc. So each program, by
//! its name, has its own *variant* of each file's code. A new one starts as a copy of the smallest that there is.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::symbols::Bytes;
use raconteur_core::trace::StoredFile;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::code::{FileCode, Source};
use super::folder::{Folder, Name};
use crate::translate::Mode;

/// Code that lies lower has shorter forms, which hold only for its own address. It is seldom loaded anywhere else.
const LOWEST_MOVABLE: GuestAddr = GuestAddr(1 << 33);
const NOMINAL_BASE: GuestAddr = GuestAddr(0x7000_0000_0000);
/// Offsets in a state map have 32 bits and a sign.
const LONGEST_SOURCE: u64 = 1 << 30;
/// Past this, what no process has in use is put away.
const MOST_IN_MEMORY: usize = 256 << 20;
/// Each also holds a mapping or two, of which a process may have only so many.
const LEAST_COUNTED: usize = 256 << 10;
/// A miss costs about as much as writing this many bytes.
const BYTES_FOR_A_MISS: usize = 128 << 10;

#[derive(Clone, Debug)]
pub struct SharedCode(Arc<Mutex<FileCode>>);

impl SharedCode {
    pub fn lock(&self) -> MutexGuard<'_, FileCode> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Translations {
    in_memory: BTreeMap<Name, SharedCode>,
    folder: Option<Folder>,
}

impl Translations {
    /// They are kept between recordings in `folder`.
    pub fn new(folder: Option<PathBuf>) -> Translations {
        Translations { in_memory: BTreeMap::new(), folder: folder.and_then(Folder::open) }
    }

    /// The code of `file`, which `program` has mapped at `range` from `offset`.
    pub fn find(
        &mut self,
        (file, offset): (&StoredFile, u64),
        range: AddrRange,
        (program, mode): (&OsStr, Mode),
    ) -> Option<SharedCode> {
        let len =
            Some(range.len().min(file.size().checked_sub(offset)?)).filter(|&it| it < LONGEST_SOURCE)?;
        let base = if range.start < LOWEST_MOVABLE { range.start } else { NOMINAL_BASE };
        // A carried file is named by the hash of its contents.
        let source = xxh3_128(format!("{:?}", (file.local.file_name(), offset, len, base, mode)).as_bytes());
        let name = Name { source, program: xxh3_64(program.as_encoded_bytes()) };
        if let Some(code) = self.in_memory.get(&name).filter(|code| !code.lock().out.is_full()) {
            return Some(code.clone());
        }
        let span = offset as usize..(offset + len) as usize;
        let file =
            Bytes::map(&file.local).filter(|file| file.get(span.clone()).is_some_and(|it| !it.is_empty()))?;
        let empty = FileCode::new(Source { file, span, base, mode }).ok()?;
        // One that has filled up is begun again.
        let code =
            if self.in_memory.contains_key(&name) { empty } else { self.start_from_others(name, empty) };
        self.make_room();
        let code = SharedCode(Arc::new(Mutex::new(code)));
        self.in_memory.insert(name, code.clone());
        Some(code)
    }

    fn start_from_others(&mut self, name: Name, empty: FileCode) -> FileCode {
        let read = |folder: &Folder, name| empty.clone().read(folder.read(name)?);
        let others = self.in_memory.range(Name { program: 0, ..name }..=Name { program: u64::MAX, ..name });
        (self.folder.as_ref().and_then(|folder| read(folder, name)))
            .or_else(|| {
                let (_, smallest) = others.min_by_key(|(_, code)| code.lock().size())?;
                let mut copy = smallest.lock().clone();
                copy.misses = 0;
                Some(copy)
            })
            .or_else(|| {
                let folder = self.folder.as_mut()?;
                let smallest = folder.smallest_variant(name)?;
                read(folder, smallest)
            })
            .filter(|code| !code.out.is_full())
            .unwrap_or(empty)
    }

    fn make_room(&mut self) {
        if self.in_memory.values().map(|it| it.lock().size().max(LEAST_COUNTED)).sum::<usize>()
            > MOST_IN_MEMORY
        {
            let unused = self.in_memory.extract_if(.., |_, code| Arc::strong_count(&code.0) == 1).collect();
            self.keep(unused);
        }
    }

    /// Keeps what has grown, for later recordings.
    pub fn finish(mut self) {
        let all = std::mem::take(&mut self.in_memory);
        self.keep(all);
    }

    fn keep(&mut self, mut codes: BTreeMap<Name, SharedCode>) {
        codes.retain(|_, code| {
            let code = code.lock();
            code.misses * BYTES_FOR_A_MISS >= code.size()
        });
        if let Some(folder) = self.folder.as_mut().filter(|_| !codes.is_empty()) {
            // With no room or no right to write, the next recording only takes longer.
            let _ = codes.iter().try_for_each(|(&name, code)| folder.write(name, &code.lock()));
            folder.prune();
        }
    }
}
