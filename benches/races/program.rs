//! A program of one source file: its marked lines, and its builds.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use color_eyre::Result;
use color_eyre::eyre::{WrapErr, ensure};

use crate::Options;
use crate::alarms::{ATOMICITY, DATA_RACE, LOCK_ORDER, USE_AFTER_FREE};
use crate::process::output;

/// Ends each line that is part of the bug.
const MARK: &str = "// BUG";

pub struct Program {
    /// The source file's name, as stack traces give it.
    pub name: String,
    source: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Build {
    Plain,
    ThreadSanitizer,
    ForValgrind,
}

impl Program {
    pub fn open(path: &Path) -> Result<Program> {
        let source = fs::read_to_string(path).wrap_err_with(|| format!("cannot read {}", path.display()))?;
        Ok(Program { name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(), source })
    }

    pub fn all_in(folder: &Path, filter: &str) -> Result<Vec<Program>> {
        let mut programs = Vec::new();
        for entry in fs::read_dir(folder).wrap_err_with(|| format!("cannot list {}", folder.display()))? {
            let path = entry?.path();
            if matches!(path.extension().and_then(|it| it.to_str()), Some("c" | "cpp" | "rs")) {
                programs.push(Program::open(&path)?);
            }
        }
        programs.retain(|program| program.name.contains(filter));
        ensure!(!programs.is_empty(), "no program in {} has `{filter}` in its name", folder.display());
        programs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(programs)
    }

    pub fn is_rust(&self) -> bool {
        self.name.ends_with(".rs")
    }

    pub fn has_bug(&self) -> bool {
        self.source.lines().any(|text| text.ends_with(MARK))
    }

    /// The classes that can tell of its bug. Where every access holds a lock, a data race is a false alarm
    /// even on a marked line.
    pub fn classes(&self) -> &'static [&'static str] {
        match self.name.split('_').next() {
            Some("atomicity") => &[ATOMICITY],
            Some("order") => &[LOCK_ORDER],
            _ => &[DATA_RACE, ATOMICITY, USE_AFTER_FREE],
        }
    }

    pub fn is_marked(&self, line: usize) -> bool {
        (1..).zip(self.source.lines()).any(|(number, text)| number == line && text.ends_with(MARK))
    }

    /// The executable, in a folder of the cache that is named after the source and the command.
    pub fn build(&self, options: &Options, level: u8, build: Build) -> Result<PathBuf> {
        let mut compiler = self.compiler(options, level, build);
        let key = blake3::hash(format!("{compiler:?}{}", self.source).as_bytes()).to_hex();
        let folder = options.cache.join(format!("{}-O{level}-{}", self.name, &key[..12]));
        let source = folder.join(&self.name);
        let executable = source.with_extension("");
        if !executable.exists() {
            fs::create_dir_all(&folder)?;
            fs::write(&source, &self.source)?;
            output(compiler.arg("-o").arg(&executable).current_dir(&folder))?;
        }
        Ok(executable)
    }

    fn compiler(&self, options: &Options, level: u8, build: Build) -> Command {
        if self.is_rust() {
            let mut rustc = Command::new("rustc");
            rustc.args([&self.name, "--edition=2021", "-g", &format!("-Copt-level={level}")]);
            if build == Build::ThreadSanitizer {
                // Both flags are unstable. The second lets it link a standard library that is not instrumented.
                rustc.args(["-Zsanitizer=thread", "-Cunsafe-allow-abi-mismatch=sanitizer"]);
                rustc.env("RUSTC_BOOTSTRAP", "1");
            }
            return rustc;
        }
        let (uses_openmp, is_cpp) = (self.source.contains("#pragma omp"), self.name.ends_with(".cpp"));
        let is_clang = options.clang && !uses_openmp;
        let [c, cpp] = if is_clang { ["clang", "clang++"] } else { ["gcc", "g++"] };
        let mut compiler = Command::new(if is_cpp { cpp } else { c });
        compiler.args([&self.name, "-g", &format!("-O{level}"), "-pthread", "-lm"]);
        compiler.args(is_cpp.then_some("-std=c++20")).args(uses_openmp.then_some("-fopenmp"));
        compiler.args((build == Build::ThreadSanitizer).then_some("-fsanitize=thread"));
        // Valgrind 3.19 cannot read clang's DWARF 5.
        compiler.args((build == Build::ForValgrind && is_clang).then_some("-gdwarf-4"));
        compiler
    }
}
