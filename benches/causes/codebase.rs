//! The code bases of `codebases.toml`, and their download.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use color_eyre::Result;
use color_eyre::eyre::OptionExt;
use serde::{Deserialize, Serialize};

use super::process::output;
use super::rules::Mistake;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Language {
    C,
    #[serde(rename = "C++")]
    Cpp,
    Rust,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Codebase {
    pub name: String,
    pub set: String,
    pub language: Language,
    /// Each is `name@version`. The first holds the code base.
    pub crates: Vec<String>,
    /// The folder of the first crate that the paths below start from.
    #[serde(default)]
    pub root: String,
    /// Folders whose source files are compiled, and single files.
    pub sources: Vec<String>,
    /// Files whose paths end so are left out.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// Files that are compiled but get no mistakes, since a tool wrote them.
    #[serde(default)]
    pub generated: Vec<String>,
    #[serde(default)]
    pub flags: Vec<String>,
    /// Headers that the code base's own configure step would write.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A file of `drivers/`.
    pub driver: String,
    /// A file of `drivers/` whose path is the driver's argument.
    pub input: Option<String>,
    /// How many mistakes to keep.
    pub mistakes: usize,
    /// A mistake chosen by hand, in place of those that the rules give. It is built at -O2 alone.
    pub mistake: Option<Mistake>,
}

pub fn all() -> Result<Vec<Codebase>> {
    #[derive(Deserialize)]
    struct List {
        codebase: Vec<Codebase>,
    }
    Ok(toml::from_str::<List>(include_str!("codebases.toml"))?.codebase)
}

pub fn driver_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/causes/drivers").join(name)
}

/// The folder in which cargo has unpacked `name@version`, downloaded if need be.
pub fn download(spec: &str) -> Result<PathBuf> {
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(std::env::home_dir()?.join(".cargo"))).ok_or_eyre("set CARGO_HOME")?;
    let unpacked = || {
        let registries = std::fs::read_dir(home.join("registry/src")).ok()?.flatten();
        registries.map(|it| it.path().join(spec.replace('@', "-"))).find(|it| it.join(".cargo-ok").exists())
    };
    if unpacked().is_none() {
        // Unlike `cargo fetch`, this leaves the crate's dependencies alone.
        output(Command::new("cargo").args(["info", spec]).current_dir(std::env::temp_dir()))?;
    }
    unpacked().ok_or_eyre(format!("cargo did not unpack {spec} under {}", home.display()))
}

impl Codebase {
    /// The files to compile, relative to `root` and sorted.
    pub fn files(&self, root: &Path) -> Result<Vec<String>> {
        let endings: &[&str] = match self.language {
            Language::C => &[".c"],
            Language::Cpp => &[".cpp", ".cc"],
            Language::Rust => &[".rs"],
        };
        let found = output(Command::new("find").args(&self.sources).args(["-type", "f"]).current_dir(root))?;
        let mut files: Vec<_> = found
            .lines()
            .filter(|file| endings.iter().any(|ending| file.ends_with(ending)))
            .filter(|file| !self.exclude.iter().any(|ending| file.ends_with(ending)))
            .map(|file| file.trim_start_matches("./").to_owned())
            .collect();
        files.sort();
        Ok(files)
    }
}
