//! Shrinks an input while its `dedup_key` stays the same.

mod oracle;
mod shrink;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use raconteur_core::model::{BugClass, Progress};
use raconteur_core::prose::count;
use raconteur_core::scratch::ScratchDir;
use schemars::JsonSchema;
use serde::Serialize;

use self::oracle::{Smallest, Trial, smallest};
use super::background::off_thread;
use super::bug::{InputOutcome, SCHEMA_VERSION, lossy_path};
use super::build::Build;
use super::diagnosis::Diagnosis;
use super::error::{Result, TriageError};
use super::examine::{Examiner, Recheck};
use super::inputs;
use super::options::{Fuzzer, RunOptions};

const MAX_INPUT_LEN: u64 = 256 << 20;

/// What [`minimize`] is to do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MinimizeOptions {
    /// The input that shows a bug. It is only read.
    pub input: PathBuf,
    /// The file to write, which must be new or empty.
    pub output: PathBuf,
    /// The program.
    pub run: RunOptions,
    /// After this long, the smallest input so far is written.
    pub time: Duration,
}

impl MinimizeOptions {
    /// With ten minutes' time.
    pub fn new(input: impl Into<PathBuf>, output: impl Into<PathBuf>, run: RunOptions) -> MinimizeOptions {
        MinimizeOptions { input: input.into(), output: output.into(), run, time: Duration::from_secs(600) }
    }
}

/// What [`minimize`] did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Minimized {
    /// The version of this shape.
    pub schema_version: u32,
    /// The class of the bug that both inputs show.
    pub bug: BugClass,
    /// Its key.
    pub dedup_key: String,
    /// The file that was written.
    #[serde(serialize_with = "lossy_path")]
    pub output: PathBuf,
    /// The original's bytes.
    pub original_size: u64,
    /// The output's bytes.
    pub size: u64,
    /// How many candidates were tried.
    pub tries: u64,
    /// False if time ran out or it was cancelled, so that more might be removed.
    pub finished: bool,
}

/// One sentence.
impl fmt::Display for Minimized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Minimized { bug, output, .. } = self;
        let (before, after) = (count(self.original_size, "byte"), count(self.size, "byte"));
        let unfinished = if self.finished { "" } else { " It was stopped early, so more might go." };
        write!(f, "From {before} to {after}, in {}: the same {bug}.{unfinished}", output.display())
    }
}

/// Writes the smallest input that it can find with the same `dedup_key` as the original.
///
/// `progress` counts the bytes removed. Once it is cancelled, the smallest so far is written. It must
/// be used inside a tokio runtime.
pub async fn minimize(options: MinimizeOptions, progress: Progress) -> Result<Minimized> {
    off_thread(&progress.clone(), move |stop| minimize_file(&options, &progress, stop)).await
}

fn minimize_file(options: &MinimizeOptions, progress: &Progress, stop: &Progress) -> Result<Minimized> {
    let MinimizeOptions { input, output, .. } = options;
    let original = read_input(input)?;
    let mut draft = draft_for(output, input)?;
    let folder = ScratchDir::new().map_err(TriageError::io("work in", &std::env::temp_dir()))?;
    let build = Build::prepare(&options.run, Fuzzer::LibFuzzer, folder.path(), stop)?;
    let examiner = Examiner::new(folder.path(), stop)?;
    let wanted = bug_of(&examiner, &build, input)?;

    let candidates = folder.path().join("candidate");
    fs::create_dir(&candidates).map_err(TriageError::io("create", &candidates))?;
    let original_size = original.len() as u64;
    let file = candidates.join(input.file_name().unwrap_or_default());
    let trial = Trial { examiner: &examiner, build: &build, wanted: &wanted, file };
    let Smallest { bytes, tries, finished } = smallest(trial, original, options.time, progress)?;
    build.check_unchanged()?;
    draft.write_all(&bytes).map_err(TriageError::io("write", output))?;
    draft.persist(output).map_err(|error| TriageError::io("write", output)(error.error))?;
    let Diagnosis { bug, dedup_key, .. } = wanted;
    let (schema_version, output, size) = (SCHEMA_VERSION, output.clone(), bytes.len() as u64);
    Ok(Minimized { schema_version, bug, dedup_key, output, original_size, size, tries, finished })
}

fn read_input(input: &Path) -> Result<Vec<u8>> {
    let refuse = |why: &str| Err(TriageError::Invalid(format!("{} {why}", input.display())));
    let file = inputs::check(input)?.metadata().map_err(TriageError::io("read", input))?;
    match file.len() {
        _ if file.is_dir() => refuse("is a folder; name one input"),
        ..=MAX_INPUT_LEN => fs::read(input).map_err(TriageError::io("read", input)),
        _ => refuse("is over 256 MiB, too large to minimize; cut it down first"),
    }
}

/// Made first, so that a path that cannot be written costs no work.
fn draft_for(output: &Path, input: &Path) -> Result<tempfile::NamedTempFile> {
    let refuse = |why: &str| Err(TriageError::Invalid(format!("{} {why}", output.display())));
    if fs::canonicalize(output).is_ok_and(|output| fs::canonicalize(input).is_ok_and(|input| input == output))
    {
        return refuse("is the input, which is never changed; choose another name");
    }
    if output.symlink_metadata().is_ok_and(|file| !file.is_file() || file.len() > 0) {
        return refuse("already exists; remove it or choose another name");
    }
    let folder = output.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder);
    draft.map_err(|error| TriageError::io("write", output)(error.kind().into()))
}

fn bug_of(examiner: &Examiner<'_>, build: &Build, input: &Path) -> Result<Diagnosis> {
    let result = examiner.examine(build, input, Recheck { record: true, was_flaky: false })?;
    let problem = match (result.outcome, result.diagnoses.into_iter().next()) {
        (InputOutcome::Flaky, _) => {
            "fails only in some runs, so no smaller one could be judged; record it with --until-crash".into()
        }
        (_, Some(diagnosis)) => return Ok(diagnosis),
        (InputOutcome::Passed | InputOutcome::FailedExit, None) => {
            "shows no bug in this program; check the build, and that @@ stands where it takes a file".into()
        }
        (_, None) => format!("cannot be minimized. {}", result.detail),
    };
    Err(TriageError::Invalid(format!("{} {problem}", input.display())))
}
