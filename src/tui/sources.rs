//! The source files that have been read, and as much highlighting as has been worked out.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::appearance::highlight::{BLOCK, Tokens};

/// The cleaned lines of a file.
pub type Lines = Arc<[String]>;

#[derive(Debug, Default)]
pub struct Sources {
    /// `None` for a file that cannot be had.
    files: HashMap<PathBuf, Option<Lines>>,
    tokens: HashMap<PathBuf, HashMap<usize, Vec<Tokens>>>,
    claimed: HashSet<(PathBuf, usize)>,
}

impl Sources {
    pub fn insert(&mut self, path: PathBuf, lines: Option<Lines>) {
        self.files.insert(path, lines);
    }

    pub fn was_sought(&self, path: &Path) -> bool {
        self.files.contains_key(path)
    }

    pub fn lines(&self, path: &Path) -> Option<&Lines> {
        self.files.get(path)?.as_ref()
    }

    /// The line with this number, counted from 1.
    pub fn line(&self, path: &Path, number: u32) -> Option<&str> {
        self.lines(path)?.get((number as usize).checked_sub(1)?).map(String::as_str)
    }

    pub fn tokens(&self, path: &Path, index: usize) -> Option<&Tokens> {
        self.tokens.get(path)?.get(&(index / BLOCK))?.get(index % BLOCK)
    }

    /// The file's lines, if nobody has yet set out to highlight that block of it.
    pub fn claim_block(&mut self, path: &Path, block: usize) -> Option<Lines> {
        let lines = self.lines(path).filter(|lines| block * BLOCK < lines.len())?.clone();
        self.claimed.insert((path.into(), block)).then_some(lines)
    }

    pub fn insert_block(&mut self, path: PathBuf, block: usize, tokens: Vec<Tokens>) {
        self.tokens.entry(path).or_default().insert(block, tokens);
    }
}
