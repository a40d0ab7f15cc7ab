//! Keeps the corpus and the crashes. The fuzzers rewrite and remove files, so they work on copies.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use raconteur_core::model::Progress;
use raconteur_core::trace::create_private_folders;

use crate::triage::error::{Result, TriageError};
use crate::triage::inputs::{self, ContentHash, InputFile, name_of};
use crate::triage::options::FuzzOptions;

/// A file that a running fuzzer wrote more lately than this may not be whole.
const SETTLING: Duration = Duration::from_millis(500);
/// Neither fuzzer reads more of a seed by default.
const MAX_SEED_LEN: u64 = 1 << 20;
pub const FIRST_SEED: &[u8] = b"\n";
const MAX_LOG_LEN: u64 = 16 << 20;

pub struct Folders {
    pub corpus: PathBuf,
    pub crashes: PathBuf,
    pub log_path: PathBuf,
    /// The copies that the fuzzers start from.
    pub seeds: PathBuf,
    log: File,
    in_corpus: HashSet<ContentHash>,
    /// The crashes of this run.
    crashed: HashSet<ContentHash>,
    /// The fuzzers' files that have been read in this round.
    harvested: HashSet<PathBuf>,
}

impl Folders {
    /// What is kept goes under `home`, and the copies under `work`.
    pub fn new(home: &Path, work: &Path, options: &FuzzOptions) -> Result<Folders> {
        let (crashes, seeds, log_path) = (home.join("crashes"), work.join("seeds"), home.join("fuzzer.log"));
        create_private_folders(&crashes).map_err(TriageError::trace)?;
        create_private_folders(&seeds).map_err(TriageError::trace)?;
        let corpus = options.corpus.clone().unwrap_or_else(|| home.join("corpus"));
        let made = fs::create_dir_all(&corpus).and_then(|()| fs::canonicalize(&corpus));
        let corpus = made.map_err(TriageError::io("keep the corpus in", &corpus))?;
        let log = File::create(&log_path).map_err(TriageError::io("write", &log_path))?;
        let (in_corpus, crashed, harvested) = Default::default();
        Ok(Folders { corpus, crashes, log_path, seeds, log, in_corpus, crashed, harvested })
    }

    /// Copies the corpus and `more` for the fuzzers, and gives how many files were too large.
    pub fn copy_seeds(&mut self, more: &[PathBuf], ours: &[PathBuf], stop: &Progress) -> Result<u64> {
        let mut too_large = 0;
        let given = [more, std::slice::from_ref(&self.corpus)].concat();
        for InputFile { size, path } in inputs::find(&given, ours)?.inputs {
            stop.check()?;
            if size > MAX_SEED_LEN || path.is_dir() {
                too_large += 1;
                continue;
            }
            let bytes = fs::read(&path).map_err(TriageError::io("read", &path))?;
            let digest = ContentHash::of_bytes(&bytes);
            self.in_corpus.extend(path.starts_with(&self.corpus).then_some(digest));
            write_whole(&self.seeds.join(digest.to_string()), &bytes)?;
        }
        // libFuzzer would start from the same, but never save it, and its coverage would be lost.
        if files_in(&self.seeds).is_empty() {
            let digest = ContentHash::of_bytes(FIRST_SEED);
            self.in_corpus.insert(digest);
            for folder in [&self.seeds, &self.corpus] {
                write_whole(&folder.join(digest.to_string()), FIRST_SEED)?;
            }
        }
        Ok(too_large)
    }

    pub fn corpus_size(&self) -> u64 {
        self.in_corpus.len() as u64
    }

    /// Adds what is new in a fuzzer's queue to the corpus.
    pub fn keep_queue(&mut self, queue: &Path, has_ended: bool) -> Result<()> {
        for bytes in files_in(queue).iter().filter_map(|path| read_once(&mut self.harvested, path, has_ended))
        {
            let digest = ContentHash::of_bytes(&bytes);
            if !self.crashed.contains(&digest) && self.in_corpus.insert(digest) {
                write_whole(&self.corpus.join(digest.to_string()), &bytes)?;
            }
        }
        Ok(())
    }

    /// Reads a fuzzer's finds, and gives those that this run has not seen before, and the number of the
    /// others. One that is among the seeds or in `queue` is taken out, or every round would end at it.
    pub fn read_finds(&mut self, finds: &[PathBuf], queue: &Path, has_ended: bool) -> (Vec<Vec<u8>>, u64) {
        let (mut new, mut repeats) = (Vec::new(), 0);
        for find in finds {
            let Some(bytes) = read_once(&mut self.harvested, find, has_ended) else { continue };
            let digest = ContentHash::of_bytes(&bytes);
            let _ = fs::remove_file(self.seeds.join(digest.to_string()));
            if let Some((_, sha1)) = name_of(find).rsplit_once('-') {
                let _ = fs::remove_file(queue.join(sha1));
            }
            if self.crashed.insert(digest) {
                new.push(bytes);
            } else {
                repeats += 1;
            }
        }
        (new, repeats)
    }

    pub fn keep_crash(&self, bytes: &[u8]) -> Result<InputFile> {
        let path = self.crashes.join(ContentHash::of_bytes(bytes).to_string());
        write_whole(&path, bytes).map(|()| InputFile::at(path))
    }

    /// Lets the next round use the same names.
    pub fn forget(&mut self, finds: &[PathBuf]) {
        for find in finds {
            self.harvested.remove(find);
            let _ = fs::remove_file(find);
        }
    }

    /// The log starts afresh when it is full. Fuzzing goes on if it cannot be written.
    pub fn log(&mut self, text: &[u8]) {
        if self.log.stream_position().is_ok_and(|len| len > MAX_LOG_LEN) {
            let _ = self.log.set_len(0).and_then(|()| self.log.rewind());
        }
        let _ = self.log.write_all(text);
    }
}

fn read_once(harvested: &mut HashSet<PathBuf>, path: &Path, has_ended: bool) -> Option<Vec<u8>> {
    let is_settled = || Some(path.metadata().ok()?.modified().ok()?.elapsed().ok()? > SETTLING);
    if harvested.contains(path) || !(has_ended || is_settled()?) {
        return None;
    }
    let bytes = fs::read(path).ok()?;
    harvested.insert(path.into());
    Some(bytes)
}

/// A kill leaves no part of a file under its name.
fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_file_name(format!(".{}.{}", name_of(path), std::process::id()));
    fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path)).map_err(TriageError::io("write", path))
}

/// By name, without the hidden ones. A folder that is not there yet has none.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = paths.filter(|path| !name_of(path).starts_with('.')).collect();
    paths.sort_unstable();
    paths
}
