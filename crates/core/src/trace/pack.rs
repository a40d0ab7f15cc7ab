//! A trace as one file: a tar archive of its folder, compressed with zstd.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::blanking::Blanker;
use super::draft::Draft;
use super::error::{Result, TraceError};
use super::exercise::Exercise;
use super::files::{FILES_FOLDER, NOTES_FOLDER};
use super::journal::JOURNAL_NAME;
use super::notes::MARKS_NOTE;
use super::{Trace, exercise, files};
use crate::scratch::ScratchDir;

/// A skippable zstd frame (RFC 8878, 3.1.2): it names the file, and `tar` still reads it.
const MAGIC: &[u8] = b"\x50\x2a\x4d\x18\x10\0\0\0raconteur trace\n";
const COMPRESSION_LEVEL: i32 = 3;
const MAX_ENTRIES: usize = 1 << 20;

pub fn is_pack(path: &Path) -> bool {
    starts_with(path, MAGIC)
}

fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    path.is_file()
        && File::open(path).and_then(|file| file.read_exact_at(&mut start, 0)).is_ok()
        && start == magic
}

/// How a pack differs from its trace.
#[derive(Default)]
pub struct PackContents<'a> {
    /// The pack is an exercise as this says, whatever the trace is.
    pub exercise: Exercise,
    /// Carry the marks into a blind pack too.
    pub keep_marks: bool,
    /// Files to add to its notes, each under the name given.
    pub debug_files: &'a [(String, PathBuf)],
    /// What [`Trace::blanked`] gave, and the same blanker for the notes.
    pub blanked: Option<(&'a Trace, &'a Blanker)>,
}

impl Trace {
    /// Fails as [`Trace::pack`] would, before any work is spent.
    pub fn check_packable(&self, output: &Path) -> Result<()> {
        if self.is_by_rr() {
            return Err(TraceError::PackedByRr(self.path().into()));
        }
        if output.symlink_metadata().is_ok() {
            return Err(TraceError::Exists(output.into()));
        }
        files::parent_of(output).metadata().map(drop).map_err(TraceError::io("write", output))
    }

    /// Writes the trace as one new file, which appears only when it is whole.
    pub fn pack(&self, output: &Path, contents: &PackContents<'_>) -> Result<()> {
        self.check_packable(output)?;
        let failed = TraceError::io("write", output);
        let own = self.names_of_parts(&[MARKS_NOTE, exercise::NOTE_NAME])?;
        let mut parts: BTreeMap<_, _> =
            own.iter().map(|name| (name.clone(), self.folder().join(name))).collect();
        let in_notes = |name: &str| format!("{NOTES_FOLDER}/{name}");
        if contents.exercise.blind {
            // Any other note, such as a finding, may tell the answer.
            parts.retain(|name, path| {
                !name.starts_with(NOTES_FOLDER) || starts_with(path, &object::elf::ELFMAG)
            });
        }
        let marks = self.note(MARKS_NOTE);
        if (contents.keep_marks || !contents.exercise.blind) && marks.path().exists() {
            parts.insert(in_notes(MARKS_NOTE), marks.path().into());
        }
        for (name, path) in contents.debug_files {
            parts.insert(in_notes(name), path.canonicalize().map_err(TraceError::io("read", path))?);
        }
        let mut rewritten = Vec::new();
        if let Some((blanked, blanker)) = contents.blanked {
            parts.insert(JOURNAL_NAME.into(), blanked.folder().join(JOURNAL_NAME));
            for (name, path) in parts.extract_if(.., |_, path| is_json(path)) {
                rewritten.push((name, blanked_note(&path, blanker).map_err(TraceError::io("read", &path))?));
            }
        }
        if contents.exercise != Exercise::default() {
            let note = contents.exercise.to_note().map_err(|error| failed(error.into()))?;
            rewritten.push((in_notes(exercise::NOTE_NAME), note));
        }
        let mut packed = Draft::of(output).map_err(&failed)?;
        write_archive(&parts, &rewritten, &mut packed.file).map_err(&failed)?;
        packed.publish().map_err(failed)
    }

    /// The notes that a pack carries as they are, since only JSON can be blanked.
    pub fn opaque_notes(&self) -> Result<Vec<PathBuf>> {
        let notes = self.names_of_parts(&[])?.into_iter().filter(|name| name.starts_with(NOTES_FOLDER));
        Ok(notes.map(|name| self.folder().join(name)).filter(|path| !is_json(path)).collect())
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

fn is_json(note: &Path) -> bool {
    note.extension().is_some_and(|extension| extension == "json")
}

fn blanked_note(path: &Path, blanker: &Blanker) -> io::Result<Vec<u8>> {
    let mut note = serde_json::from_reader(io::BufReader::new(files::open_plain_file(path)?))?;
    blanker.blank_json(&mut note);
    Ok(serde_json::to_vec_pretty(&note)?)
}

/// Each of `files` and `made` has its name in the archive first.
fn write_archive(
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
