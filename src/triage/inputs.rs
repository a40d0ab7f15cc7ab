//! Finds the inputs, logs and traces in files and folders, as fuzzers leave them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use raconteur_core::trace::{Trace, is_trace};

use super::error::{Result, TriageError};

pub const CXX_EXTENSIONS: [&str; 5] = ["cc", "cpp", "cxx", "c++", "C"];
/// Files that are read as logs even when there is a program, if they hold a report.
const LOG_EXTENSIONS: [&str; 5] = ["log", "txt", "out", "err", "stderr"];
/// libFuzzer names what it saves with one of these and the SHA-1 of the contents.
const ARTIFACT_KINDS: [&str; 5] = ["crash-", "leak-", "timeout-", "oom-", "slow-unit-"];
const SHA1_DIGITS: usize = 40;

/// Names an input by its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContentHash(blake3::Hash);

impl ContentHash {
    pub fn of_bytes(bytes: &[u8]) -> ContentHash {
        ContentHash(blake3::hash(bytes))
    }

    pub fn of_file(path: &Path) -> io::Result<ContentHash> {
        Ok(ContentHash(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize()))
    }

    /// The same for a folder and its packed copy, with marks or without.
    pub fn of_trace(trace: &Trace) -> ContentHash {
        let run = trace.invocation();
        ContentHash::of_bytes(&[&run.started.to_le_bytes()[..], &run.argv.join(&0)].concat())
    }

    pub fn number(self) -> u64 {
        self.0.as_bytes()[..8].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }
}

/// 128 bits, in hex.
impl fmt::Display for ContentHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_hex()[..32])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InputFile {
    /// First, so that small inputs sort first and become their bugs' examples.
    pub size: u64,
    pub path: PathBuf,
}

impl InputFile {
    pub fn at(path: PathBuf) -> InputFile {
        InputFile { size: path.metadata().map_or(0, |file| file.len()), path }
    }
}

/// Whether `path` is named as C or C++ is.
pub fn is_source_file(path: &Path) -> bool {
    has_extension(path, &["c"]) || has_extension(path, &CXX_EXTENSIONS)
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own == *extension))
}

pub fn may_be_log(path: &Path) -> bool {
    path.extension().is_some_and(|own| LOG_EXTENSIONS.iter().any(|log| own.eq_ignore_ascii_case(log)))
}

/// What was found, smallest first, and sentences on what was left out.
#[derive(Default)]
pub struct FoundInputs {
    pub inputs: Vec<InputFile>,
    pub notes: Vec<String>,
    pub unreadable_folders: u64,
}

/// `ours` are the store's files and the program, which are no inputs wherever they lie.
pub fn find(paths: &[PathBuf], ours: &[PathBuf]) -> Result<FoundInputs> {
    let mut found = FoundInputs::default();
    for given in paths {
        let path = check(given)?;
        if is_folder(&path) {
            found.search(&path, ours).map_err(TriageError::io("read", given))?;
        } else if !ours.contains(&path) {
            found.inputs.push(InputFile::at(path));
        }
    }
    found.inputs.sort_unstable();
    found.inputs.dedup();
    Ok(found)
}

/// The absolute path of a file or folder that the user named.
pub fn check(given: &Path) -> Result<PathBuf> {
    let refuse = |why: &dyn fmt::Display| TriageError::Invalid(format!("{}: {why}", given.display()));
    let file = given.metadata().map_err(|error| refuse(&format_args!("{error}; check the path")))?;
    if !file.is_dir() && !file.is_file() {
        return Err(refuse(&"it is not a regular file or a folder; save it to a file first"));
    }
    fs::canonicalize(given).map_err(TriageError::io("open", given))
}

fn is_folder(path: &Path) -> bool {
    path.is_dir() && !is_trace(path)
}

impl FoundInputs {
    fn search(&mut self, folder: &Path, ours: &[PathBuf]) -> io::Result<()> {
        let mut entries =
            fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.retain(|path| !name_of(path).starts_with('.'));
        self.leave_out_what_fuzzers_keep(folder, &mut entries, ours);
        for path in entries.into_iter().filter(|path| !ours.contains(path)) {
            if !is_folder(&path) {
                // A dangling link stays, to be reported as unreadable.
                let is_special = path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
                self.inputs.extend((!is_special).then(|| InputFile::at(path)));
            } else if path.is_symlink() {
                self.notes.push(format!("The link {} to a folder was not followed.", path.display()));
            } else if let Err(error) = self.search(&path, ours) {
                self.unreadable_folders += 1;
                self.notes.push(format!("The folder {} could not be read: {error}.", path.display()));
            }
        }
        Ok(())
    }

    fn leave_out_what_fuzzers_keep(&mut self, folder: &Path, entries: &mut Vec<PathBuf>, ours: &[PathBuf]) {
        let any = |test: &dyn Fn(&str) -> bool| entries.iter().any(|path| test(&name_of(path)));
        let has = |wanted: &str| any(&|name| name == wanted);
        let is_worked_in = entries.iter().any(|path| ours.first() == Some(path) || is_source_file(path))
            || any(&|name| name.starts_with("fuzz-") && name.ends_with(".log"));
        if has("crashes") && (has("fuzzer_stats") || has("queue")) {
            // A resumed AFL++ moves its earlier finds to `crashes.DATE`.
            entries.retain(|path| matches!(name_of(path).split('.').next(), Some("crashes" | "hangs")));
            self.notes.push(format!("{} is AFL++'s, so its crashes and hangs were taken.", folder.display()));
        } else if has("README.txt") && (name_of(folder).starts_with("crashes") || any(&is_named_by_afl)) {
            entries.retain(|path| name_of(path) != "README.txt");
        } else if is_worked_in && any(&is_libfuzzer_artifact) {
            let is_log = |path: &Path| path.extension().is_some_and(|extension| extension == "log");
            entries.retain(|path| is_libfuzzer_artifact(&name_of(path)) || is_log(path) || is_trace(path));
            self.notes
                .push(format!("libFuzzer ran in {}, so its finds and logs were taken.", folder.display()));
        }
    }
}

pub fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// A name that is safe as a file's, and differs for each `text`.
pub fn file_name_for(text: &str) -> String {
    let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || "-_".contains(*letter);
    let start: String = text.chars().take_while(is_plain).take(40).collect();
    format!("{start}-{:.8}", ContentHash::of_bytes(text.as_bytes()).to_string())
}

/// Whether a fuzzer saved it because it failed.
pub fn is_saved_crash(path: &Path) -> bool {
    let is_in_crashes = path.parent().is_some_and(|folder| name_of(folder).starts_with("crashes"));
    let name = name_of(path);
    // As AFL++ names them under AFL_SHA1_FILENAMES.
    let is_sha1 = name.bytes().take_while(u8::is_ascii_hexdigit).count() == SHA1_DIGITS;
    (is_in_crashes && (is_named_by_afl(&name) || is_sha1))
        || (is_libfuzzer_artifact(&name) && name.contains("crash-"))
}

/// Archives and other systems have `id_` for `id:`.
fn is_named_by_afl(name: &str) -> bool {
    name.starts_with("id:") || name.starts_with("id_")
}

fn is_libfuzzer_artifact(name: &str) -> bool {
    let kind = name.trim_end_matches(|letter: char| letter.is_ascii_hexdigit());
    name.len() - kind.len() == SHA1_DIGITS && ARTIFACT_KINDS.iter().any(|known| kind.ends_with(known))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found_among(files: &[&str]) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for file in files {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), "").unwrap();
        }
        let found =
            find(&[root.clone(), root.clone()], &[root.join("program"), root.join("bugs.db")]).unwrap();
        found
            .inputs
            .iter()
            .map(|input| input.path.strip_prefix(&root).unwrap().display().to_string())
            .collect()
    }

    #[test]
    fn of_afls_folders_only_crashes_and_hangs_are_taken() {
        let wanted = [
            "a/crashes/id:000000,sig:11",
            "a/crashes.2026-01-01/id:000000",
            "b/crashes/id_0",
            "b/hangs/id:0",
        ];
        let others = [
            "a/fuzzer_stats",
            "a/queue/id:0",
            "a/crashes/README.txt",
            "a/.cur_input",
            "b/queue/id:0",
            "b/plot_data",
        ];
        assert_eq!(found_among(&[&wanted[..], &others].concat()), wanted);
    }

    #[test]
    fn where_libfuzzer_ran_only_its_finds_and_logs_are_taken() {
        let crash = format!("crash-{}", "a1".repeat(20));
        assert_eq!(
            found_among(&[&crash, "fuzz-0.log", "harness.c", "program", "corpus/1"]),
            [&crash, "fuzz-0.log"]
        );
        assert_eq!(found_among(&[&crash, "more/by-hand", "bugs.db"]), [&crash, "more/by-hand"]);
    }
}
