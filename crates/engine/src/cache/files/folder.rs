//! The folder in which translations are kept between recordings.
//!
//! What is read from here is run, so a file is used only if no other user could have written it, and it ends with the
//! right checksum. That covers its name, which says what was translated and by which build of raconteur.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use raconteur_core::symbols::Bytes;
use raconteur_core::trace::create_private_folders;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::code::FileCode;
use super::rows::Sections;

/// Past this, the files that have gone longest unused are removed.
const MOST_ON_DISK: u64 = 512 << 20;

/// Hashes of what is translated, and of the name of the program that runs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub source: u128,
    pub program: u64,
}

pub struct Folder {
    path: PathBuf,
    build: u128,
    /// The names of its files, as they were when first needed.
    listing: Option<Vec<String>>,
}

impl Folder {
    /// Under `sudo`, the home folder may be another user's. Nothing is then read or left there.
    pub fn open(path: PathBuf) -> Option<Folder> {
        let nearest = path.ancestors().find_map(|folder| folder.metadata().ok())?;
        let own = fs::metadata("/proc/self/exe").ok()?;
        let build = (own.dev(), own.ino(), own.size(), own.mtime(), own.mtime_nsec());
        let build = xxh3_128(format!("{build:?}").as_bytes());
        (nearest.uid() == nix::unistd::geteuid().as_raw()).then_some(Folder { path, build, listing: None })
    }

    fn prefix(&self, name: Name) -> String {
        format!("{:032x}-", name.source ^ self.build)
    }

    fn file_name(&self, name: Name) -> String {
        format!("{}{:016x}", self.prefix(name), name.program)
    }

    pub fn read(&self, name: Name) -> Option<Sections> {
        let name = self.file_name(name);
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(self.path.join(&name)).ok()?;
        file.metadata().ok().filter(is_private_file)?;
        let bytes = Bytes::of_file(&file)?;
        let (body, checksum) = bytes.split_last_chunk()?;
        let mut hasher = Xxh3::new();
        [name.as_bytes(), body].into_iter().for_each(|part| hasher.update(part));
        let rest = Some(0..body.len()).filter(|_| hasher.digest128() == u128::from_le_bytes(*checksum))?;
        let _ = file.set_modified(SystemTime::now());
        Some(Sections { file: bytes, rest })
    }

    pub fn smallest_variant(&mut self, name: Name) -> Option<Name> {
        let prefix = self.prefix(name);
        let list = || {
            let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
        };
        let variants = self.listing.get_or_insert_with(list).iter().filter_map(|file| {
            let program = u64::from_str_radix(file.strip_prefix(&prefix)?, 16).ok()?;
            Some((self.path.join(file).metadata().ok()?.len(), program))
        });
        variants.min().map(|(_, program)| Name { program, ..name })
    }

    /// A file is replaced whole, since another recording may have it mapped.
    pub fn write(&mut self, name: Name, code: &FileCode) -> io::Result<()> {
        create_private_folders(&self.path).map_err(io::Error::other)?;
        let (name, draft) = (self.file_name(name), tempfile::NamedTempFile::new_in(&self.path)?);
        let mut out = Summing { out: BufWriter::new(draft.as_file()), hasher: Xxh3::new() };
        out.hasher.update(name.as_bytes());
        code.write_to(&mut out)?;
        let checksum = out.hasher.digest128().to_le_bytes();
        out.write_all(&checksum).and_then(|()| out.flush())?;
        drop(out);
        self.listing = None;
        draft.persist(self.path.join(name)).map(drop).map_err(|error| error.error)
    }

    pub fn prune(&self) {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry))).collect();
        files.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.modified().ok()));
        let mut total = 0;
        for (metadata, entry) in files {
            total += metadata.len();
            if total > MOST_ON_DISK {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn is_private_file(file: &Metadata) -> bool {
    file.is_file() && file.uid() == nix::unistd::geteuid().as_raw() && file.mode() & 0o022 == 0
}

struct Summing<W> {
    out: W,
    hasher: Xxh3,
}

impl<W: Write> Write for Summing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|&len| self.hasher.update(&bytes[..len]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
