//! Builds a code base with its driver, as it is or with one file changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use color_eyre::Result;
use color_eyre::eyre::{OptionExt, ensure};
use serde::{Deserialize, Serialize};

use super::codebase::{Codebase, Language, download, driver_file};
use super::process::output;
use super::rules::Mistake;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Level {
    O0,
    O2,
}

/// A code base's copy in the cache. raconteur would take files in cargo's own folder for a library's.
pub struct Tree<'a> {
    pub codebase: &'a Codebase,
    pub folder: PathBuf,
    pub root: PathBuf,
    pub files: Vec<String>,
    driver: PathBuf,
}

impl<'a> Tree<'a> {
    pub fn new(codebase: &'a Codebase, cache: &Path) -> Result<Self> {
        let folder = cache.join("codebases").join(&codebase.name);
        let crate_folder = |spec: &str| folder.join(spec.split('@').next().unwrap_or(spec));
        let root = crate_folder(&codebase.crates[0]).join(&codebase.root);
        let extension = codebase.driver.rsplit('.').next().unwrap_or_default();
        let driver = folder.join(format!("driver.{extension}"));
        let code = fs::read_to_string(driver_file(&codebase.driver))?;
        let input = codebase.input.iter().map(|it| fs::read_to_string(driver_file(it)));
        let input = input.collect::<Result<String, _>>()?;
        let recipe = format!("{:?}", (&codebase.crates, &codebase.flags, &code, &input));
        if let Ok(old) = fs::read_to_string(folder.join("recipe")) {
            ensure!(
                old == recipe,
                "{} has changed since it was built: delete {}",
                codebase.name,
                cache.display()
            );
        } else {
            fs::create_dir_all(&folder)?;
            for spec in &codebase.crates {
                output(Command::new("cp").arg("-rT").arg(download(spec)?).arg(crate_folder(spec)))?;
            }
            for (name, text) in &codebase.headers {
                fs::write(root.join(name), text)?;
            }
            fs::write(&driver, code)?;
            fs::write(folder.join("input"), input)?;
            fs::write(folder.join("recipe"), recipe)?;
        }
        let root = root.canonicalize()?;
        Ok(Tree { files: codebase.files(&root)?, codebase, folder, root, driver })
    }

    /// The command line of a program that was built from this tree.
    pub fn command_line(&self, program: PathBuf) -> Vec<PathBuf> {
        [program].into_iter().chain(self.codebase.input.as_ref().map(|_| self.folder.join("input"))).collect()
    }

    /// The program without a mistake. Its object files stay, for the programs with one.
    pub fn original(&self, level: Level) -> Result<PathBuf> {
        let folder = self.folder.join(format!("{level:?}"));
        let program = folder.join("program");
        if program.exists() {
            return Ok(program);
        }
        fs::create_dir_all(&folder)?;
        if self.codebase.language == Language::Rust {
            self.rustc(level, &self.root, &program)?;
        } else {
            for file in &self.files {
                self.compile(level, file, &self.root.join(file), &self.object(level, file))?;
            }
            self.compile(level, "", &self.driver, &self.object(level, "driver"))?;
            self.link(level, None, &program)?;
        }
        Ok(program)
    }

    /// Builds `program` in `folder`, and returns the changed file's path, or `None` if it does not compile.
    pub fn mutant(&self, level: Level, mistake: &Mistake, folder: &Path) -> Result<Option<PathBuf>> {
        let text = mistake.apply(&fs::read_to_string(self.root.join(&mistake.file))?);
        let text =
            text.ok_or_eyre(format!("{}:{} is not `{}`", mistake.file, mistake.line, mistake.before))?;
        let (path, program) = (folder.join(&mistake.file), folder.join("program"));
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        if self.codebase.language == Language::Rust {
            output(Command::new("cp").arg("-rlT").arg(&self.root).arg(folder))?;
            // It is a hard link to the original.
            fs::remove_file(&path)?;
            fs::write(&path, text)?;
            return Ok(self.rustc(level, folder, &program).is_ok().then_some(path));
        }
        self.original(level)?;
        fs::write(&path, text)?;
        let object = folder.join("mutant.o");
        let built = self.compile(level, &mistake.file, &path, &object);
        let built = built.and_then(|()| self.link(level, Some((&mistake.file, &object)), &program));
        Ok(built.and_then(|()| Ok(fs::remove_file(object)?)).is_ok().then_some(path))
    }

    /// The lines that the driver runs, by file. Callgrind tells for every language, and needs no other build.
    pub fn coverage(&self) -> Result<BTreeMap<PathBuf, BTreeSet<usize>>> {
        let profile = self.folder.join("callgrind.out");
        if !profile.exists() {
            let partial = self.folder.join("callgrind.partial");
            let mut valgrind = Command::new("valgrind");
            valgrind.args(["--tool=callgrind", "--compress-pos=no", "--compress-strings=no"]);
            valgrind.arg(format!("--callgrind-out-file={}", partial.display()));
            output(valgrind.args(self.command_line(self.original(Level::O0)?)))?;
            fs::rename(partial, &profile)?;
        }
        let (mut lines, mut file) = (BTreeMap::<_, BTreeSet<_>>::new(), PathBuf::new());
        for row in fs::read_to_string(profile)?.lines() {
            if let Some(("fl" | "fi" | "fe", path)) = row.split_once('=') {
                file = path.into();
            } else if let Some(Ok(line)) = row.split(' ').next().map(str::parse) {
                lines.entry(file.clone()).or_default().insert(line);
            }
        }
        Ok(lines)
    }

    fn object(&self, level: Level, file: &str) -> PathBuf {
        self.folder.join(format!("{level:?}/{}.o", file.replace('/', "-")))
    }

    fn compiler(&self) -> Command {
        let mut compiler = Command::new(if self.codebase.language == Language::C { "gcc" } else { "g++" });
        compiler.current_dir(&self.root);
        compiler
    }

    /// `source` is `file` or its changed copy, which must find the same headers.
    fn compile(&self, level: Level, file: &str, source: &Path, object: &Path) -> Result<()> {
        let mut compiler = self.compiler();
        compiler.args(["-c", "-g", "-pipe", &format!("-{level:?}")]).args(&self.codebase.flags);
        if self.codebase.language == Language::C {
            // A narrowed variable whose address is passed on is a mistake that the compiler points out.
            compiler.arg("-Werror=incompatible-pointer-types");
        }
        compiler.arg("-iquote").arg(self.root.join(Path::new(file).parent().unwrap_or(Path::new(""))));
        output(compiler.arg(source).arg("-o").arg(object)).map(drop)
    }

    fn link(&self, level: Level, changed: Option<(&str, &Path)>, program: &Path) -> Result<()> {
        let objects = self.files.iter().map(String::as_str).chain(["driver"]).map(|file| match changed {
            Some((changed, object)) if changed == file => object.to_owned(),
            _ => self.object(level, file),
        });
        output(self.compiler().args(objects).args(["-lm", "-pthread", "-o"]).arg(program)).map(drop)
    }

    /// As cargo's two profiles do, -O0 checks overflow and `debug_assert!`, and -O2 does not.
    fn rustc(&self, level: Level, root: &Path, program: &Path) -> Result<()> {
        let rustc = || {
            let mut rustc = Command::new("rustc");
            rustc.args(["-g", "--cap-lints=allow"]);
            rustc.arg(if level == Level::O0 { "-Copt-level=0" } else { "-Copt-level=2" });
            rustc
        };
        let name = self.codebase.name.replace('-', "_");
        let library = program.with_file_name(format!("lib{name}.rlib"));
        let mut first = rustc();
        first.args(["--crate-type=rlib", "--crate-name", &name]).args(&self.codebase.flags);
        output(first.arg(root.join("src/lib.rs")).arg("-o").arg(&library))?;
        let mut second = rustc();
        second.args(["--edition=2021", "--extern", &format!("{name}={}", library.display())]);
        output(second.arg(&self.driver).arg("-o").arg(program))?;
        Ok(fs::remove_file(library)?)
    }
}
