//! Compiles, records and replays each self-checking program in `tests/programs`.
//!
//! Adding a case is adding a source file to one of its folders. It must exit with 0, or with 77
//! and a reason on stderr if the machine lacks something. Its first comment may say otherwise:
//!
//! | line | meaning |
//! |---|---|
//! | `// compilers: gcc clang` | build and run it with each |
//! | `// flags: -static` | more flags for the compiler |
//! | `// library: ./name.so` | also build it with `-DLIBRARY`, as that library |
//! | `// record: --chaos 1` | more options for `record` |
//! | `// exit: 139` | the status that it must end with |
//! | `// says: TEXT` | its stderr must hold this |
//!
//! `PROGRAM=name cargo test programs::` runs only those whose file name holds `name`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use crate::support::{Run, Sandbox, repository, skip};

const NO_FAST_PATHS: &str = "RACONTEUR_NO_FAST_PATHS";
const SKIPPED: i32 = 77;
/// Ends a program that hangs, before the suite's patience does.
const TIMEOUT: &str = "180";
/// So short that snapshots fall among whatever a program tries. The replay checks each.
const SNAPSHOT_PERIOD: &str = "0.01";

#[test]
fn cpu() {
    check_folder("cpu");
}

#[test]
fn memory() {
    check_folder("memory");
}

#[test]
fn processes() {
    check_folder("processes");
}

#[test]
fn signals() {
    check_folder("signals");
}

#[test]
fn syscalls() {
    check_folder("syscalls");
}

#[test]
fn threads() {
    check_folder("threads");
}

#[test]
fn toolchains() {
    check_folder("toolchains");
}

/// Replay checks the tick of every event, so these show that both paths count alike.
#[test]
fn fast_and_slow_paths_agree() {
    check_folder_with("syscalls", Paths::SlowRecording);
    check_folder_with("syscalls", Paths::SlowReplay);
}

#[derive(Clone, Copy, PartialEq)]
enum Paths {
    Fast,
    SlowRecording,
    SlowReplay,
}

fn check_folder(folder: &str) {
    check_folder_with(folder, Paths::Fast);
}

fn check_folder_with(folder: &str, paths: Paths) {
    let entries = fs::read_dir(repository("tests/programs").join(folder)).unwrap();
    let mut programs: Vec<_> = entries.map(|entry| Program::read(entry.unwrap().path())).collect();
    assert!(!programs.is_empty());
    programs.sort_by(|a, b| a.path.cmp(&b.path));
    let wanted = std::env::var("PROGRAM").unwrap_or_default();
    let mut failures = Vec::new();
    for program in programs.iter().filter(|program| program.name().contains(&wanted)) {
        for compiler in program.compilers() {
            if let Err(problem) = program.check(compiler, paths) {
                failures.push(format!("=== {folder}/{} ({compiler}): {problem}", program.name()));
            }
        }
    }
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

pub struct Program {
    path: PathBuf,
    text: String,
}

impl Program {
    pub fn read(path: PathBuf) -> Program {
        Program { text: fs::read_to_string(&path).unwrap(), path }
    }

    fn name(&self) -> &str {
        self.path.file_name().unwrap().to_str().unwrap()
    }

    fn setting(&self, key: &str) -> Option<&str> {
        let mut header = self.text.lines().map_while(|line| line.strip_prefix("// "));
        header.find_map(|line| line.strip_prefix(key)?.strip_prefix(": "))
    }

    fn words(&self, key: &str) -> Vec<&str> {
        self.setting(key).unwrap_or_default().split_whitespace().collect()
    }

    fn compilers(&self) -> Vec<&str> {
        match self.path.extension().unwrap().to_str().unwrap() {
            _ if self.setting("compilers").is_some() => self.words("compilers"),
            "rs" => vec!["rustc"],
            "cc" => vec!["g++"],
            _ => vec!["gcc"],
        }
    }

    /// Builds it, unless an earlier run has built the same text in the same way.
    pub fn build(&self, sandbox: &Sandbox, compiler: &str, extra: &[&str]) -> PathBuf {
        let usual = if compiler == "rustc" { ["-g", "--edition", "2024"] } else { ["-g", "-O1", "-pthread"] };
        let flags = [&usual[..], &self.words("flags"), extra].concat();
        let mut hasher = DefaultHasher::new();
        let shared = fs::read(repository("tests/programs/check.h")).unwrap();
        (&self.path, &self.text, shared, compiler, &flags).hash(&mut hasher);
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("programs/{:x}", hasher.finish()));
        let built = folder.join(self.path.file_stem().unwrap());
        if !built.exists() {
            fs::create_dir_all(&folder).unwrap();
            let draft = tempfile::tempdir_in(&folder).unwrap();
            let output = draft.path().join("program");
            sandbox.command(compiler).arg(&self.path).arg("-o").arg(&output).args(flags).succeeds();
            fs::rename(output, &built).unwrap();
        }
        built
    }

    fn check(&self, compiler: &str, paths: Paths) -> Result<(), String> {
        let sandbox = Sandbox::new();
        let executable = self.build(&sandbox, compiler, &[]);
        if let Some(name) = self.setting("library") {
            fs::copy(self.build(&sandbox, compiler, &["-DLIBRARY", "-shared", "-fPIC"]), sandbox.path(name))
                .unwrap();
        }
        let mut record = sandbox.raconteur(&["record", "-o", "trace", "--timeout", TIMEOUT]);
        if paths == Paths::Fast {
            record.args(["--snapshot-every", SNAPSHOT_PERIOD]);
        }
        record.env(NO_FAST_PATHS, if paths == Paths::SlowRecording { "1" } else { "" });
        let recorded = record.args(self.words("record")).arg("--").arg(executable).run();
        if recorded.status == SKIPPED {
            skip(&format!("{}: {}", self.name(), recorded.stderr));
            return Ok(());
        }
        let status = self.setting("exit").map_or(0, |status| status.parse().unwrap());
        let says = self.setting("says").unwrap_or_default();
        if recorded.status != status || !recorded.stderr.contains(says) {
            return Err(format!(
                "expected status {status} and {says:?} from the recording, got {recorded:#?}"
            ));
        }
        let replayed = sandbox
            .raconteur(&["replay", "-a", "trace"])
            .env(NO_FAST_PATHS, if paths == Paths::SlowReplay { "1" } else { "" })
            .run();
        if !replayed.repeats(&recorded) {
            return Err(format!("the replay differs: {replayed:#?}\nfrom the recording: {recorded:#?}"));
        }
        Ok(())
    }
}
