//! The lines typed at the prompt, kept between runs as plain text, one to a line.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

const KEPT: usize = 1000;

#[derive(Debug, Default)]
pub struct PromptHistory {
    /// Oldest first.
    pub lines: Vec<String>,
    path: Option<PathBuf>,
}

impl PromptHistory {
    pub fn load() -> PromptHistory {
        let path = raconteur_core::config::state_path("history");
        let bytes = path.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
        let mut lines: Vec<String> = String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect();
        lines.drain(..lines.len().saturating_sub(KEPT));
        PromptHistory { lines, path }
    }

    pub fn add(&mut self, line: &str) {
        if self.lines.last().is_none_or(|last| last != line) {
            self.lines.push(line.to_owned());
            // A read-only home is no reason to interrupt debugging: the history then lasts for this run.
            let _ = self.append(line);
        }
    }

    /// Appends, so that several running copies do not overwrite each other.
    fn append(&self, line: &str) -> std::io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        path.parent().map(std::fs::create_dir_all).transpose()?;
        let mut file = std::fs::File::options().append(true).create(true).mode(0o600).open(path)?;
        file.write_all(format!("{line}\n").as_bytes())
    }
}
