//! A trace as one file: a tar archive of its folder, compressed with zstd.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::Trace;
use super::draft::Draft;
use super::error::{Result, TraceError};
use super::exercise::{self, Exercise};
use super::files::{self, FILES_FOLDER, NOTES_FOLDER};
use super::journal::JOURNAL_NAME;
use super::notes::MARKS_NOTE;
use crate::scratch::ScratchDir;

/// A skippable zstd frame (RFC 8878, 3.1.2): it names the file, and `tar` still reads it.
const MAGIC: &[u8] = b"\x50\x2a\x4d\x18\x10\0\0\0raconteur trace\n";
const COMPRESSION_LEVEL: i32 = 3;
const MAX_ENTRIES: usize = 1 << 20;

pub fn is_pack(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    path.is_file()
        && File::open(path).and_then(|file| file.read_exact_at(&mut start, 0)).is_ok()
        && start == MAGIC
}

impl Trace {
    /// Writes the trace as one new file, which appears only when it is whole. It is an exercise
    /// as `exercise` says, whatever this trace is.
    /// `more` are files to add to its notes, each under the name given.
    pub fn pack(&self, output: &Path, exercise: Exercise, more: &[(String, PathBuf)]) -> Result<()> {
        if self.is_by_rr() {
            return Err(TraceError::PackedByRr(self.path().into()));
        }
        if output.symlink_metadata().is_ok() {
            return Err(TraceError::Exists(output.into()));
        }
        let marks = self.note(MARKS_NOTE);
        let marks = marks.read().map_err(TraceError::io("read", marks.path()))?;
        let exercise = (exercise != Exercise::default()).then(|| exercise.to_note()).transpose();
        let exercise = exercise.map_err(|error| TraceError::io("write", output)(error.into()))?;
        let mut given = vec![(MARKS_NOTE, marks), (exercise::NOTE_NAME, exercise)];
        for (name, path) in more {
            given.push((name, Some(fs::read(path).map_err(TraceError::io("read", path))?)));
        }
        let names = self.names_of_parts(&given.iter().map(|(name, _)| *name).collect::<Vec<_>>())?;

        let failed = TraceError::io("write", output);
        let mut packed = Draft::of(output).map_err(&failed)?;
        write_archive(self.folder(), &names, &given, &mut packed.file).map_err(&failed)?;
        packed.publish().map_err(failed)
    }

    /// Writes the trace, packed or not, as a new folder that shares no file with it.
    pub fn copy(&self, output: &Path) -> Result<()> {
        for folder in [output.into(), output.join(FILES_FOLDER), output.join(NOTES_FOLDER)] {
            files::create_new_private_folder(&folder)?;
        }
        let own = self.names_of_parts(&[exercise::NOTE_NAME])?;
        let own = own.iter().map(|name| (self.folder().join(name), output.join(name)));
        let rrs = super::open::rr_files(self.path()).map(|file| {
            let copy = output.join(file.file_name().unwrap_or_default());
            (file, copy)
        });
        for (from, to) in own.chain(rrs) {
            let mut file = files::open_plain_file(&from).map_err(TraceError::io("read", &from))?;
            io::copy(&mut file, &mut files::create_private_file(&to)?)
                .map_err(TraceError::io("write", &to))?;
            // rr runs some of its files.
            if self.is_by_rr() {
                fs::set_permissions(&to, fs::Permissions::from_mode(0o700))
                    .map_err(TraceError::io("write", &to))?;
            }
        }
        Ok(())
    }

    /// The files that make it up, relative to its folder.
    fn names_of_parts(&self, notes_left_out: &[&str]) -> Result<Vec<String>> {
        let notes = fs::read_dir(self.folder().join(NOTES_FOLDER)).into_iter().flatten().flatten();
        let mut paths: BTreeSet<_> = notes.map(|note| note.path()).collect();
        paths.retain(|note| note.parent().is_some_and(|folder| !folder.is_symlink()) && !note.is_symlink());
        paths.retain(|note| notes_left_out.iter().all(|name| !note.ends_with(name)));
        paths.extend(self.files()?.into_iter().map(|file| file.local.clone()));
        let mut names = vec![JOURNAL_NAME];
        names.extend(paths.iter().filter_map(|path| path.strip_prefix(self.folder()).ok()?.to_str()));
        names.retain(|name| belongs_in_a_trace(name));
        Ok(names.into_iter().map(String::from).collect())
    }
}

/// `given` are notes that are not taken from the folder.
fn write_archive(
    folder: &Path,
    names: &[String],
    given: &[(&str, Option<Vec<u8>>)],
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
    for name in names {
        let mut file = files::open_plain_file(&folder.join(name))?;
        append(name, file.metadata()?.len(), &mut file)?;
    }
    for (name, note) in given.iter().filter_map(|(name, note)| Some((name, note.as_ref()?))) {
        append(&format!("{NOTES_FOLDER}/{name}"), note.len() as u64, &mut &note[..])?;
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

fn belongs_in_a_trace(name: &str) -> bool {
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
