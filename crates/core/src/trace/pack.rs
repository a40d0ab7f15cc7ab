//! Chooses what goes into a pack, which is a trace as one file, or into a copy of a trace.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::archive::{belongs_in_a_trace, starts_with, write_archive};
use super::atomic_file::AtomicFile;
use super::blanking::Blanker;
use super::error::{Result, TraceError};
use super::exercise::Exercise;
use super::files::{FILES_FOLDER, NOTES_FOLDER, StoredFile};
use super::folder::rr_files;
use super::journal::JOURNAL_NAME;
use super::notes::{BREAKPOINTS_NOTE, MARKS_NOTE, QUERIES_NOTE};
use super::{Trace, exercise, files};

/// How a pack differs from its trace.
#[derive(Default)]
pub struct PackContents<'a> {
    /// The pack is an exercise as this says, whatever the trace is.
    pub exercise: Exercise,
    /// Carry the marks into a blind pack too.
    pub keep_marks: bool,
    /// Files to add to its notes, each under the name given.
    pub debug_files: &'a [(String, PathBuf)],
    /// What [`Blanker::copy_of`] gave, and the same blanker for the notes.
    pub blanked: Option<(&'a Trace, &'a Blanker)>,
}

/// Fails as [`write_pack`] would, before any work is spent.
pub fn check_packable(trace: &Trace, output: &Path) -> Result<()> {
    if trace.is_by_rr() {
        return Err(TraceError::PackedByRr(trace.path().into()));
    }
    if output.symlink_metadata().is_ok() {
        return Err(TraceError::Exists(output.into()));
    }
    files::parent_of(output).metadata().map(drop).map_err(TraceError::io("write", output))
}

/// Writes the trace as one new file, which appears only when it is whole.
pub fn write_pack(trace: &Trace, output: &Path, contents: &PackContents<'_>) -> Result<()> {
    check_packable(trace, output)?;
    let failed = TraceError::io("write", output);
    let own = names_of_parts(
        trace,
        &trace.files()?,
        &[BREAKPOINTS_NOTE, MARKS_NOTE, QUERIES_NOTE, exercise::NOTE_NAME],
    )?;
    let mut parts: BTreeMap<_, _> =
        own.iter().map(|name| (name.clone(), trace.folder().join(name))).collect();
    let in_notes = |name: &str| format!("{NOTES_FOLDER}/{name}");
    if contents.exercise.blind {
        // Any other note, such as a finding, may tell the answer.
        parts.retain(|name, path| !name.starts_with(NOTES_FOLDER) || starts_with(path, &object::elf::ELFMAG));
    }
    for name in [BREAKPOINTS_NOTE, MARKS_NOTE, QUERIES_NOTE] {
        let note = trace.note(name);
        if ((contents.keep_marks && name == MARKS_NOTE) || !contents.exercise.blind) && note.path().exists() {
            parts.insert(in_notes(name), note.path().into());
        }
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
    let mut packed = AtomicFile::new(output).map_err(&failed)?;
    write_archive(&parts, &rewritten, &mut packed.file).map_err(&failed)?;
    packed.publish().map_err(failed)
}

/// The notes that a pack carries as they are, since only JSON can be blanked.
pub fn opaque_notes(trace: &Trace) -> Result<Vec<PathBuf>> {
    let notes = names_of_parts(trace, &[], &[])?.into_iter().filter(|name| name.starts_with(NOTES_FOLDER));
    Ok(notes.map(|name| trace.folder().join(name)).filter(|path| !is_json(path)).collect())
}

/// Writes the trace, packed or not, as a new folder that shares no file with it.
pub fn copy_trace(trace: &Trace, output: &Path) -> Result<()> {
    files::create_new_private_folder(output)?;
    copy_files_and_notes(trace, &trace.files()?, output, &[exercise::NOTE_NAME])?;
    files::copy_file(&trace.folder().join(JOURNAL_NAME), &output.join(JOURNAL_NAME))?;
    for file in rr_files(trace.path()) {
        let copy = output.join(file.file_name().unwrap_or_default());
        files::copy_file(&file, &copy)?;
        // rr runs some of its files.
        fs::set_permissions(&copy, fs::Permissions::from_mode(0o700))
            .map_err(TraceError::io("write", &copy))?;
    }
    Ok(())
}

/// Copies its notes and some of its files into an empty folder.
pub(super) fn copy_files_and_notes(
    trace: &Trace,
    carried: &[&StoredFile],
    output: &Path,
    notes_left_out: &[&str],
) -> Result<()> {
    [FILES_FOLDER, NOTES_FOLDER]
        .iter()
        .try_for_each(|it| files::create_new_private_folder(&output.join(it)))?;
    let mut names =
        names_of_parts(trace, carried, notes_left_out)?.into_iter().filter(|name| name != JOURNAL_NAME);
    names.try_for_each(|name| files::copy_file(&trace.folder().join(&name), &output.join(&name)))
}

/// The files that make it up, relative to its folder.
fn names_of_parts(trace: &Trace, carried: &[&StoredFile], notes_left_out: &[&str]) -> Result<Vec<String>> {
    let notes = fs::read_dir(trace.folder().join(NOTES_FOLDER)).into_iter().flatten().flatten();
    let mut paths: BTreeSet<_> = notes.map(|note| note.path()).collect();
    paths.retain(|note| note.parent().is_some_and(|folder| !folder.is_symlink()) && !note.is_symlink());
    paths.retain(|note| notes_left_out.iter().all(|name| !note.ends_with(name)));
    paths.extend(carried.iter().map(|file| file.local.clone()));
    let mut names = vec![JOURNAL_NAME];
    names.extend(paths.iter().filter_map(|path| path.strip_prefix(trace.folder()).ok()?.to_str()));
    names.retain(|name| belongs_in_a_trace(name));
    Ok(names.into_iter().map(String::from).collect())
}

fn is_json(note: &Path) -> bool {
    note.extension().is_some_and(|extension| extension == "json")
}

fn blanked_note(path: &Path, blanker: &Blanker) -> io::Result<Vec<u8>> {
    let mut note = serde_json::from_reader(io::BufReader::new(files::open_plain_file(path)?))?;
    blanker.blank_json(&mut note);
    Ok(serde_json::to_vec_pretty(&note)?)
}
