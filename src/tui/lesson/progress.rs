//! Which lessons the user has finished, kept between runs.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use raconteur_core::config;
use serde::{Deserialize, Serialize};

use super::Lesson;

const VERSION: u32 = 1;
const PROGRESS_FILE: &str = "lessons.json";

/// The lessons that have been played to their end.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FinishedLessons {
    version: u32,
    pub lessons: BTreeSet<String>,
}

impl FinishedLessons {
    pub fn load() -> FinishedLessons {
        let path = config::state_path(PROGRESS_FILE);
        path.and_then(|path| FinishedLessons::read(&path).ok()).unwrap_or_default()
    }

    pub fn add(lesson: &Lesson) -> io::Result<()> {
        let path = config::state_path(PROGRESS_FILE).ok_or(io::ErrorKind::NotFound)?;
        FinishedLessons::add_at(&path, &lesson.name)
    }

    fn read(path: &Path) -> io::Result<FinishedLessons> {
        let unusable = |why: &str| io::Error::other(format!("{} {why}", path.display()));
        let stored: serde_json::Value = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(FinishedLessons::default()),
            bytes => serde_json::from_slice(&bytes?).unwrap_or_default(),
        };
        if stored["version"].as_u64() > Some(VERSION.into()) {
            return Err(unusable("was written by a newer raconteur; upgrade raconteur"));
        }
        serde_json::from_value(stored).map_err(|_| unusable("is damaged; mend or remove it"))
    }

    /// A file that cannot be read is left as it is.
    fn add_at(path: &Path, name: &str) -> io::Result<()> {
        let mut finished = FinishedLessons { version: VERSION, ..FinishedLessons::read(path)? };
        finished.lessons.insert(name.into());
        std::fs::create_dir_all(path.with_file_name(""))?;
        let draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        serde_json::to_writer(&draft, &finished)?;
        Ok(draft.persist(path).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_of_version_1_grows_and_a_newer_one_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(PROGRESS_FILE);
        std::fs::write(&path, r#"{"version":1,"lessons":["heap"]}"#).unwrap();
        FinishedLessons::add_at(&path, "race").unwrap();
        assert_eq!(Vec::from_iter(FinishedLessons::read(&path).unwrap().lessons), ["heap", "race"]);

        std::fs::write(&path, r#"{"version":2}"#).unwrap();
        assert!(FinishedLessons::add_at(&path, "race").unwrap_err().to_string().contains("newer raconteur"));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), r#"{"version":2}"#);
    }
}
