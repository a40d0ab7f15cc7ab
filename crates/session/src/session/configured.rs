//! The allocators that the user's `config.toml` names.

use std::path::Path;

use raconteur_analysis::heap::AllocatorSpec;
use raconteur_core::config::{self, ConfigError, Mistake};
use serde::Deserialize;
use toml::Spanned;

use super::{Result, SessionError, SessionOptions};

/// The rest of the file is the UI's.
#[derive(Deserialize)]
struct ConfiguredAllocators {
    #[serde(default)]
    allocators: Vec<Spanned<String>>,
}

#[doc(hidden)]
impl SessionOptions {
    /// Adds them. The file serves every program, so a program need not have them.
    pub fn with_configured_allocators(mut self) -> Result<SessionOptions> {
        if let Some(folders) = config::own_folders() {
            self.add_allocators_from(folders.config_dir())
                .map_err(|why| SessionError::invalid(why.to_string()))?;
        }
        Ok(self)
    }

    fn add_allocators_from(&mut self, folder: &Path) -> Result<(), ConfigError> {
        config::read_config(folder, |ConfiguredAllocators { allocators }| {
            for text in &allocators {
                let spec: AllocatorSpec = text.get_ref().parse().map_err(|why| Mistake::at(text, why))?;
                self.allocators.push(spec.optional());
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_allocator_is_reported_with_its_line_and_the_uis_settings_are_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("config.toml"), "allocators = [\n'nonsense']\ncolour = 1").unwrap();
        let message = SessionOptions::default().add_allocators_from(folder.path()).unwrap_err().to_string();
        assert!(message.contains("config.toml, line 2: "), "{message}");
    }
}
