//! Packs a trace for sending: without the secrets of its environment, or not at all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use memchr::memmem;
use raconteur_core::model::Progress;
use raconteur_core::symbols::{Bytes, LibraryCode};
use raconteur_core::trace::{
    BLANK, Blanker, Exercise, FileRole, PackContents, Secret, StreamInfo, Trace, check_packable,
    find_secrets, opaque_notes, write_pack,
};
use raconteur_engine::{CopiedBytes, EngineError, verify};

use super::error::{RecordingError, Result};

/// A longer value is in no file by chance.
const LONGEST_WORD: usize = 12;
/// What may be replayed, about a minute's worth, only to tell which secrets a run depends on.
const TICKS_FOR_NARROWING: u64 = 50_000_000_000;

/// The variables whose values a pack may carry.
#[derive(Clone, Debug)]
pub enum Allowed {
    All,
    Named(Vec<String>),
}

/// What goes into a pack.
#[derive(Clone, Debug)]
pub struct PackOptions {
    pub exercise: Exercise,
    /// See [`PackContents::keep_marks`].
    pub keep_marks: bool,
    /// See [`PackContents::debug_files`].
    pub debug_files: Vec<(String, PathBuf)>,
    pub allowed: Allowed,
    /// Variables that are secret, whatever they look like.
    pub also_secret: Vec<String>,
}

/// Gives sentences on what became of the secrets.
pub fn pack(trace: &Trace, output: &Path, options: &PackOptions, progress: &Progress) -> Result<Vec<String>> {
    check_packable(trace, output)?;
    let PackOptions { exercise, keep_marks, ref debug_files, .. } = *options;
    let contents = PackContents { exercise, keep_marks, debug_files, blanked: None };
    let (carried, secrets): (Vec<_>, Vec<_>) =
        find_secrets(trace, &options.also_secret)?.into_iter().partition(|secret| match &options.allowed {
            Allowed::All => true,
            Allowed::Named(names) => names.contains(&secret.name),
        });
    let mut notices = Vec::new();
    if !carried.is_empty() {
        notices.push(format!("not blanked, as you allowed: {}", names(&carried)));
    }
    if secrets.is_empty() {
        write_pack(trace, output, &contents)?;
        return Ok(notices);
    }
    let words = words_among(&secrets, trace, debug_files)?;
    let blanker = Blanker::new(&secrets, &words);
    let blanked = blank(trace, &blanker, progress).map_err(|error| match error {
        RecordingError::Engine(error) => refusal(trace, &secrets, &words, error, progress),
        other => other,
    })?;
    write_pack(trace, output, &PackContents { blanked: Some((&blanked, &blanker)), ..contents })?;
    notices.push(format!("blanked {}; the replay still matches", names(&secrets)));
    if !words.is_empty() {
        notices.push(format!(
            "the value of {} is also a word in the program's files, where it stays",
            names(words)
        ));
    }
    Ok(notices)
}

/// The secrets that the carried files hold as ordinary words, such as `postgres` or `12345678`.
/// Any other in a file is an error: a source or a binary with bytes changed is not the program's.
fn words_among<'a>(
    secrets: &'a [Secret],
    trace: &Trace,
    debug_files: &[(String, PathBuf)],
) -> Result<Vec<&'a Secret>> {
    let library_code = LibraryCode::default();
    let mut files = Vec::new();
    for file in trace.files()? {
        let is_the_systems = file.role == FileRole::Mapped && library_code.has_module(&file.original);
        files.push((file.local.clone(), file.original.clone(), is_the_systems));
    }
    let added = opaque_notes(trace)?.into_iter().chain(debug_files.iter().map(|(_, path)| path.clone()));
    files.extend(added.map(|path| (path.clone(), path, false)));
    // What a library has is a word in the user's files too.
    files.sort_by_key(|&(.., is_the_systems)| !is_the_systems);

    let mut words = Vec::new();
    for (local, name, is_the_systems) in files {
        let contents = Bytes::map(&local);
        let texts = [contents.as_deref().unwrap_or_default(), name.as_os_str().as_encoded_bytes()];
        for secret @ Secret { value, .. } in secrets {
            if words.contains(&secret) || texts.iter().all(|text| memmem::find(text, value).is_none()) {
                continue;
            }
            let is_plain =
                value.len() <= 4 || value.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'_' | b'-'));
            if value.len() > LONGEST_WORD || !(is_plain || is_the_systems) {
                let why = format!("its value is in {} too, which the pack would carry", name.display());
                return Err(RecordingError::Secrets { names: secret.name.clone(), why });
            }
            words.push(secret);
        }
    }
    Ok(words)
}

/// A copy without the secrets, which has been replayed and is the same run.
fn blank(trace: &Trace, blanker: &Blanker, progress: &Progress) -> Result<Trace> {
    let blanked = blanker.copy_of(trace, &|_| {}, progress)?;
    let copied = CopiedBytes::find(trace, &blanked, BLANK, progress)?;
    if copied.is_empty() {
        return Ok(blanked);
    }
    drop(blanked);
    let amended = blanker.copy_of(trace, &|event| copied.amend(event), progress)?;
    replay(&amended, progress)?;
    Ok(amended)
}

fn replay(trace: &Trace, progress: &Progress) -> Result<(), EngineError> {
    verify(trace, &mut |_, _| Ok(()), progress)
}

/// Why the blanked trace did not replay, with as few names as can be found in little time.
fn refusal(
    trace: &Trace,
    secrets: &[Secret],
    words: &[&Secret],
    error: EngineError,
    progress: &Progress,
) -> RecordingError {
    let cannot_check = |error: EngineError| RecordingError::Secrets {
        names: names(secrets),
        why: format!("that takes a replay, which fails here ({error})"),
    };
    if !matches!(error, EngineError::Diverged { .. }) {
        return cannot_check(error);
    }
    if let Err(error) = replay(trace, progress) {
        return cannot_check(error);
    }
    let variables: Vec<_> = secrets.chunk_by(|a, b| a.name == b.name).collect();
    let ticks: u64 = trace.streams().iter().map(StreamInfo::own_ticks).sum();
    let is_quick = variables.len() > 1 && ticks.saturating_mul(variables.len() as u64) <= TICKS_FOR_NARROWING;
    let matters = |variable: &&[Secret]| blank(trace, &Blanker::new(variable, words), progress).is_err();
    let needed: Vec<_> =
        variables.into_iter().filter(|variable| is_quick && matters(variable)).flatten().collect();
    RecordingError::Secrets {
        names: if needed.is_empty() { names(secrets) } else { names(needed) },
        why: "the replay would no longer match the recording".into(),
    }
}

fn names<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> String {
    let names: BTreeSet<_> = secrets.into_iter().map(|secret| secret.name.as_str()).collect();
    Vec::from_iter(names).join(", ")
}
