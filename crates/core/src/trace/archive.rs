//! The file format of a pack: a tar archive of a trace's folder, compressed with zstd.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::error::{Result, TraceError};
use super::files::{self, FILES_FOLDER, NOTES_FOLDER};
use super::journal::JOURNAL_NAME;
use crate::scratch::ScratchDir;

/// A skippable zstd frame (RFC 8878, 3.1.2): it names the file, and `tar` still reads it.
const MAGIC: &[u8] = b"\x50\x2a\x4d\x18\x10\0\0\0raconteur trace\n";
const COMPRESSION_LEVEL: i32 = 3;
const MAX_ENTRIES: usize = 1 << 20;

pub fn is_pack(path: &Path) -> bool {
    starts_with(path, MAGIC)
}

pub fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    path.is_file()
        && File::open(path).and_then(|file| file.read_exact_at(&mut start, 0)).is_ok()
        && start == magic
}

/// Each of `files` and `made` has its name in the archive first.
pub fn write_archive(
    files: &BTreeMap<String, PathBuf>,
    made: &[(String, Vec<u8>)],
    output: &mut File,
) -> io::Result<()> {
    output.write_all(MAGIC)?;
    let mut encoder = zstd::Encoder::new(output, COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    let mut archive = tar::Builder::new(encoder);
    let mut append = |name: &str, size: u64, contents: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        archive.append_data(&mut header, name, contents.take(size))
    };
    for (name, path) in files {
        let mut file = files::open_plain_file(path)?;
        append(name, file.metadata()?.len(), &mut file)?;
    }
    for (name, bytes) in made {
        append(name, bytes.len() as u64, &mut &bytes[..])?;
    }
    archive.into_inner()?.finish().map(drop)
}

/// Unpacks into a private folder. Only plain files with a trace's own names are ever made.
pub fn unpack(pack: &Path) -> Result<ScratchDir> {
    let folder = files::private_temporary_folder()?;
    for part in [FILES_FOLDER, NOTES_FOLDER] {
        files::create_new_private_folder(&folder.path().join(part))?;
    }
    let damaged = |error: io::Error| match TraceError::io("write", folder.path())(error) {
        TraceError::Io { source, .. } => {
            TraceError::damaged(pack, format!("it does not unpack ({})", source.to_string().escape_debug()))
        }
        other => other,
    };
    let file = File::open(pack).map_err(TraceError::io("open", pack))?;
    let mut archive = tar::Archive::new(zstd::Decoder::new(file).map_err(damaged)?);
    // Raw, or the crate would read a "long name" of any length into memory.
    for (count, entry) in archive.entries().map_err(damaged)?.raw(true).enumerate() {
        let mut entry = entry.map_err(damaged)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let path = folder.path().join(&name);
        let plain = entry.header().entry_type().is_file();
        if !plain || !belongs_in_a_trace(&name) || path.exists() || count >= MAX_ENTRIES {
            return Err(TraceError::damaged(pack, format!("it holds {name:?}, which is no part of a trace")));
        }
        check_room(folder.path(), entry.size())?;
        io::copy(&mut entry, &mut files::create_private_file(&path)?).map_err(damaged)?;
    }
    // The checksum comes after the archive's closing blocks.
    io::copy(&mut archive.into_inner().take(1 << 20), &mut io::sink()).map_err(damaged)?;
    Ok(folder)
}

pub fn belongs_in_a_trace(name: &str) -> bool {
    let simple = |name: &str| {
        (1..=80).contains(&name.len())
            && !name.starts_with('.')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    };
    name == JOURNAL_NAME
        || matches!(name.split_once('/'), Some((FILES_FOLDER | NOTES_FOLDER, name)) if simple(name))
}

/// Refuses at once what would fill the disk.
fn check_room(folder: &Path, size: u64) -> Result<()> {
    let room = nix::sys::statvfs::statvfs(folder).map(|disk| disk.blocks_available() * disk.fragment_size());
    match room {
        Ok(room) if size > room => Err(TraceError::io("write", folder)(io::ErrorKind::StorageFull.into())),
        _ => Ok(()),
    }
}
