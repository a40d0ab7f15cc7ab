//! The program that inputs are run through: found or built, and told from its other builds.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use memchr::memmem;
use raconteur_core::model::Progress;
use raconteur_core::symbols::LibraryCode;
use raconteur_core::symbols::runtime_names::{AFL_DRIVER_MARKS, AFL_MARK, LIBFUZZER_MARK};
use raconteur_session::recording::{Program, command_line};

use super::error::{Result, TriageError};
use super::inputs::ContentHash;
use super::options::{Fuzzer, RunOptions};
use super::process::run_tool;
use super::{compile, inputs};

/// Stands for the input's file, as in AFL++.
const PLACEHOLDER: &[u8] = b"@@";

/// One version of the program, with its arguments.
pub struct Build {
    /// With the arguments as they were given.
    pub program: Program,
    pub options: RunOptions,
    /// The fuzzer that it is instrumented for.
    pub fuzzer: Option<Fuzzer>,
    /// Equal for two builds only if they would treat every input alike.
    pub fingerprint: String,
    /// A harness's `main` takes inputs as arguments, and with none it starts to fuzz.
    has_fuzzer_main: bool,
    /// What a script starts is no part of its fingerprint.
    pub is_script: bool,
    /// The files that make up the build, as they were at the start.
    stamps: Vec<(PathBuf, Stamp)>,
}

/// The inode, the size and the time of the last write.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.size(), file.mtime(), file.mtime_nsec()))
}

impl Build {
    /// Refuses what is plainly wrong, before anything is made.
    pub fn check(options: &RunOptions) -> Result<()> {
        LibraryCode::with_globs(&options.session.library_code)
            .map_err(|error| TriageError::Invalid(error.to_string()))?;
        match compile::split_sources(&options.command) {
            ([], _) if !options.cflags.is_empty() => {
                Err(TriageError::invalid("--cflags is for source files; name some, or leave it out"))
            }
            ([], [name, args @ ..]) => Ok(Program::find(name, args).map(drop)?),
            (sources, _) => sources.iter().try_for_each(|source| inputs::check(source.as_ref()).map(drop)),
        }
    }

    /// Source files are built into `folder`, for `fuzzer` if they are a harness.
    pub fn prepare(options: &RunOptions, fuzzer: Fuzzer, folder: &Path, stop: &Progress) -> Result<Build> {
        Build::check(options)?;
        let program = match compile::split_sources(&options.command) {
            ([], []) => return Err(TriageError::invalid("name a program or its source files, after `--`")),
            ([], [name, args @ ..]) => Program::find(name, args)?,
            (sources, args) => {
                let built = compile::build(sources, &options.cflags, fuzzer, folder, stop)?;
                Program::find(built.as_os_str(), args)?
            }
        };
        let parts = parts_of(&program, stop);
        let stamps = parts.iter().map(|part| (part.clone(), stamp(part))).collect();
        let fingerprint = fingerprint(&program, &parts, options)?;
        let code = std::fs::read(&program.path).map_err(TriageError::io("read", &program.path))?;
        let has = |mark: &str| memmem::find(&code, mark.as_bytes()).is_some();
        let fuzzer =
            has(LIBFUZZER_MARK).then_some(Fuzzer::LibFuzzer).or(has(AFL_MARK).then_some(Fuzzer::Afl));
        let has_fuzzer_main = fuzzer == Some(Fuzzer::LibFuzzer) || AFL_DRIVER_MARKS.into_iter().any(has);
        let (options, is_script) = (options.clone(), code.starts_with(b"#!"));
        Ok(Build { program, options, fuzzer, fingerprint, has_fuzzer_main, is_script, stamps })
    }

    /// The file's name and the arguments, which a moved checkout does not change.
    pub fn default_name(&self) -> String {
        let arguments = self.program.argv[1..].iter().map(|argument| argument.as_bytes().to_vec());
        let words = [self.program.name().into_bytes()].into_iter().chain(arguments);
        command_line(&words.filter(|word| word != PLACEHOLDER).collect::<Vec<_>>())
    }

    pub fn reads_stdin(&self) -> bool {
        !self.has_fuzzer_main && !self.has_placeholder()
    }

    pub fn program_for(&self, input: &Path) -> Program {
        let mut program = self.program.clone();
        if self.has_fuzzer_main && !self.has_placeholder() {
            program.argv.push(input.into());
        } else {
            program.argv[1..].iter_mut().for_each(|argument| *argument = fill_in(argument, input));
        }
        program
    }

    /// The arguments for a fuzzer to start it with. A harness gets its inputs through memory.
    pub fn fuzzing_arguments(&self) -> impl Iterator<Item = &OsString> {
        let arguments = self.program.argv[1..].iter();
        arguments.filter(|argument| !self.has_fuzzer_main || argument.as_bytes() != PLACEHOLDER)
    }

    /// Fails if results would now be put down to the wrong build.
    pub fn check_unchanged(&self) -> Result<()> {
        let changed = self.stamps.iter().find(|(path, first)| stamp(path) != *first);
        changed.map_or(Ok(()), |(path, _)| Err(TriageError::Rebuilt(path.clone())))
    }

    fn has_placeholder(&self) -> bool {
        self.program.argv[1..].iter().any(|argument| memmem::find(argument.as_bytes(), PLACEHOLDER).is_some())
    }
}

/// The program, those among its arguments (as after `env` or `timeout`), and the libraries that
/// they are linked with: a fix may lie in any of them.
fn parts_of(program: &Program, stop: &Progress) -> Vec<PathBuf> {
    let arguments = program.argv[1..].iter().map(PathBuf::from).filter(|path| is_code(path));
    let programs = [program.path.clone()].into_iter().chain(arguments);
    programs.flat_map(|path| [vec![path.clone()], libraries_of(&path, stop)].concat()).collect()
}

/// Tells one build from another, by contents.
fn fingerprint(program: &Program, parts: &[PathBuf], options: &RunOptions) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    let mut add = |bytes: &[u8]| {
        hasher.update(&bytes.len().to_le_bytes()).update(bytes);
    };
    add(program.name().as_bytes());
    program.argv[1..].iter().for_each(|argument| add(argument.as_bytes()));
    for part in parts {
        add(ContentHash::of_file(part).map_err(TriageError::io("read", part))?.to_string().as_bytes());
    }
    // These change what is made of a run.
    options.ok_exits.iter().for_each(|status| add(format!("ok {status}").as_bytes()));
    options.session.allocators.iter().for_each(|spec| add(format!("allocator {spec}").as_bytes()));
    options.session.library_code.iter().for_each(|glob| add(format!("library {glob}").as_bytes()));
    Ok(hasher.finalize().to_string())
}

fn is_code(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && (start == object::elf::ELFMAG || start.starts_with(b"#!"))
}

/// None for a static program or a script, or where there is no ldd.
fn libraries_of(program: &Path, stop: &Progress) -> Vec<PathBuf> {
    let mut ldd = Command::new("ldd");
    ldd.arg("--").arg(program);
    let listed = run_tool(ldd, stop).map(|(_, listed)| listed).unwrap_or_default();
    let path_in = |line: &str| Some(PathBuf::from(line.split_once(" => ")?.1.rsplit_once(" (0x")?.0));
    listed.lines().filter_map(path_in).filter(|path| path.is_file()).collect()
}

fn fill_in(argument: &OsStr, input: &Path) -> OsString {
    let (mut rest, mut filled) = (argument.as_bytes(), Vec::new());
    while let Some(at) = memmem::find(rest, PLACEHOLDER) {
        filled.extend([&rest[..at], input.as_os_str().as_bytes()].concat());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    OsString::from_vec([&filled, rest].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_input_takes_the_place_of_each_placeholder_once() {
        assert_eq!(fill_in("--in=@@,@@".as_ref(), Path::new("/a/@@")), "--in=/a/@@,/a/@@");
        assert_eq!(fill_in("-v@".as_ref(), Path::new("/a")), "-v@");
    }
}
