//! Between the paths that a program was built from and the files that the editor has.
//!
//! A file on the disk is named only if it holds what was built. Otherwise the editor gets a reference to the
//! trace's copy, which it asks for with `source`.

use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use raconteur_core::model::StackFrame;
use raconteur_core::{Error, Result};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::debuggee::Debuggee;
use super::editor::path_in;

#[derive(Default)]
pub struct Sources {
    /// By the path of the build. `None` for a file that cannot be had.
    shown: HashMap<String, Option<Json>>,
    /// Reference N is to item N - 1.
    referenced: Vec<String>,
}

/// A file, as the editor names it.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    path: Option<String>,
    source_reference: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceRequest {
    source: Option<Source>,
    source_reference: Option<usize>,
}

impl Debuggee {
    pub fn source_of(&mut self, frame: &StackFrame) -> Option<Json> {
        let built = frame.path.as_ref().filter(|_| frame.line.is_some())?;
        if !self.sources.shown.contains_key(built) {
            let found = self.find_source(built);
            self.sources.shown.insert(built.clone(), found);
        }
        let mut source = self.sources.shown.get(built)?.clone()?;
        source["presentationHint"] = (!frame.is_user).then_some("deemphasize").into();
        Some(source)
    }

    fn find_source(&mut self, built: &str) -> Option<Json> {
        let path = Path::new(built);
        let bytes = self.session.source_file(path)?.bytes;
        if let Some(file) = self.places_of(path).into_iter().find(|file| holds(file, &bytes)) {
            return Some(self.describe(&file));
        }
        self.sources.referenced.push(built.to_owned());
        let mut source = self.describe(path);
        source["sourceReference"] = self.sources.referenced.len().into();
        source["origin"] = "the recording's copy".into();
        Some(source)
    }

    fn describe(&self, file: &Path) -> Json {
        // Links are left as they are where they can be, since the editor may have the file open by one.
        let is_plain = file.is_absolute() && file.components().all(|part| part != Component::ParentDir);
        let file = if is_plain { None } else { file.canonicalize().ok() }.unwrap_or_else(|| file.into());
        json!({"name": file.file_name().map(|name| name.to_string_lossy()), "path": self.editor.path_out(&file)})
    }

    /// Where a file of the build may be now.
    fn places_of(&self, built: &Path) -> Vec<PathBuf> {
        let moved = self.session.options().source_map.iter();
        let moved = moved.filter_map(|(from, to)| Some(to.join(built.strip_prefix(from).ok()?)));
        moved.chain([built.to_owned()]).collect()
    }

    /// The path by which the program knows a file of the editor's.
    pub fn built_path(&mut self, source: &Source) -> Result<String> {
        let file = source.path.as_deref().map(path_in);
        // An editor may have kept a reference from an earlier session.
        let fits =
            |built: &&String| file.as_ref().is_none_or(|it| it.file_name() == Path::new(built).file_name());
        let index = source.source_reference.and_then(|reference| reference.checked_sub(1));
        if let Some(built) = index.and_then(|index| self.sources.referenced.get(index)).filter(fits) {
            return Ok(built.clone());
        }
        let file = file.ok_or_else(|| Error::invalid("that source is unknown; give its path"))?;
        let (real, builds) = (file.canonicalize().ok(), self.session.symbols().user_source_files());
        let namesakes = || builds.iter().filter(|built| built.file_name() == file.file_name());
        let is_it = |place: &PathBuf| real.is_some() && place.canonicalize().ok() == real;
        if let Some(built) = namesakes().find(|built| self.places_of(built).iter().any(is_it)) {
            return Ok(built.to_string_lossy().into_owned());
        }
        // A trace from another machine, and a checkout of the same code here.
        let is_copy =
            |built: &Path| self.session.source_file(built).is_some_and(|it| holds(&file, &it.bytes));
        let Some(built) = namesakes().find(|built| !built.exists() && is_copy(built)) else {
            return Ok(file.to_string_lossy().into_owned());
        };
        let (built, shown) = (built.to_string_lossy().into_owned(), self.describe(&file));
        self.sources.shown.insert(built.clone(), Some(shown));
        Ok(built)
    }

    pub fn source(&mut self, asked: SourceRequest) -> Result<Json> {
        let source = asked.source.unwrap_or_default();
        let source_reference = source.source_reference.or(asked.source_reference);
        let built = self.built_path(&Source { source_reference, ..source })?;
        let is_programs = self.sources.shown.contains_key(&built)
            || self.session.symbols().user_source_files().iter().any(|path| **path == *Path::new(&built));
        let file =
            is_programs.then(|| self.session.source_file(Path::new(&built))).flatten().ok_or_else(|| {
                Error::invalid(format!(
                    "{built} is not to be had as it was built; if it has moved, give --source-map"
                ))
            })?;
        Ok(json!({"content": String::from_utf8_lossy(&file.bytes)}))
    }
}

fn holds(file: &Path, bytes: &[u8]) -> bool {
    let fits = file.metadata().is_ok_and(|about| about.is_file() && about.len() == bytes.len() as u64);
    fits && fs::read(file).is_ok_and(|found| found == bytes)
}
