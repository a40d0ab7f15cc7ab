//! raconteur's folders in the user's home, and the TOML files that users write: `config.toml`, themes and lessons.
//!
//! Each layer takes its own settings out of `config.toml`, so a mistake in one of the UI's stops only the UI.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use directories::ProjectDirs;
use serde::de::DeserializeOwned;
use toml::Spanned;

/// A configuration file that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}; fix or remove it", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{}, line {line}: {why}", path.display())]
    Mistaken { path: PathBuf, line: usize, why: String },
}

/// What is wrong in a file, and at which byte.
#[derive(Debug)]
pub struct Mistake {
    offset: usize,
    why: String,
}

impl Mistake {
    pub fn at<T>(value: &Spanned<T>, why: impl ToString) -> Mistake {
        Mistake { offset: value.span().start, why: why.to_string() }
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Mistake {
        let offset = error.span().map_or(0, |span| span.start);
        Mistake { offset, why: error.message().replace('\n', "; ") }
    }
}

/// Nothing, if the user has no home.
pub fn own_folders() -> Option<ProjectDirs> {
    ProjectDirs::from("", "", "raconteur")
}

/// Where something is kept between runs.
pub fn state_path(name: &str) -> Option<PathBuf> {
    Some(own_folders()?.state_dir()?.join(name))
}

/// Hands `apply` the settings that `T` has fields for, if `folder` has a `config.toml`.
pub fn read_config<T: DeserializeOwned>(
    folder: &Path,
    apply: impl FnOnce(T) -> Result<(), Mistake>,
) -> Result<(), ConfigError> {
    parse_if_present(&folder.join("config.toml"), |text| apply(toml::from_str(text)?))
}

/// As [`parse_file`], for a file that need not be there.
pub fn parse_if_present(
    path: &Path,
    apply: impl FnOnce(&str) -> Result<(), Mistake>,
) -> Result<(), ConfigError> {
    match parse_file(path, apply) {
        Err(ConfigError::Unreadable { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// Hands the text of a file to `parse`, and gives a mistake its line.
pub fn parse_file<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, Mistake>) -> Result<T, ConfigError> {
    let text =
        crate::text::read_file(path).map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
    parse(&text).map_err(|Mistake { offset, why }| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        ConfigError::Mistaken { path: path.into(), line, why }
    })
}
