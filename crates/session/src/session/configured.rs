//! The allocators that the user's `config.toml` names.

use std::io::ErrorKind;

use raconteur_analysis::heap::AllocatorSpec;
use raconteur_core::Result;
use serde::Deserialize;

use crate::SessionError;
use crate::session::SessionOptions;

/// The rest of the file is the UI's.
#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    allocators: Vec<String>,
}

impl SessionOptions {
    /// Adds them. The file serves every program, so a program need not have them.
    pub fn with_configured_allocators(mut self) -> Result<SessionOptions> {
        let Some(folders) = directories::ProjectDirs::from("", "", "raconteur") else { return Ok(self) };
        let path = folders.config_dir().join("config.toml");
        let mistake =
            |why: &dyn std::fmt::Display| SessionError::Invalid(format!("{}: {why}", path.display()));
        let text = match raconteur_core::text::read_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(self),
            read => read.map_err(|error| mistake(&error))?,
        };
        let config: Config = toml::from_str(&text).map_err(|error| mistake(&error))?;
        for text in config.allocators {
            self.allocators.push(text.parse::<AllocatorSpec>().map_err(|error| mistake(&error))?.optional());
        }
        Ok(self)
    }
}
