//! Leads a gdb that reads no XML to the libraries of a trace.
//!
//! Such a gdb cannot be sent the list of libraries, and reads the loader's own. The names there,
//! such as `./plugin.so` or `/lib/libz.so.1`, are not the real paths under which a trace keeps its
//! files. As a last resort gdb looks for a name's last part in `solib-search-path`, so that is a
//! folder with a link for each.

use std::collections::HashMap;
use std::os::unix::fs::symlink;

use raconteur_core::Result;
use raconteur_core::model::{Progress, Tick};
use raconteur_core::scratch::ScratchDir;
use raconteur_core::trace::LoadedModule;
use raconteur_engine::{EngineError, link_map};

use super::Replay;
use crate::backend::Inspector;
use crate::gdb::Command;

pub struct LibraryLinks(ScratchDir);

impl LibraryLinks {
    pub async fn offer_to(inspector: &mut Inspector) -> Result<LibraryLinks> {
        let folder = ScratchDir::new().map_err(failed)?;
        inspector.gdb.run(Command::console_setting("set solib-search-path", folder.path())?).await?;
        Ok(LibraryLinks(folder))
    }

    /// Makes the links for `tick`, and gives the modules that the loader lists then.
    pub async fn renew(&self, replay: &Replay, tick: Tick, progress: &Progress) -> Result<Vec<LoadedModule>> {
        let (mut listed, mut files) = (Vec::new(), HashMap::new());
        let entries = replay.query(progress, move |mut run| Ok(link_map(run.state_at(tick)?))).await?;
        for entry in &entries {
            let mut modules = replay.history().modules.iter();
            let holds =
                |module: &&LoadedModule| module.is_loaded_at(tick) && module.range.contains(entry.dynamic);
            let Some(module) = modules.find(holds) else { continue };
            listed.push(*module);
            // With the loader's file, gdb would wait for its probes to report each change to the list.
            if let Some(name) = entry.name.file_name().filter(|_| !entry.is_interpreter) {
                // Two files of one name get no link: no symbols are better than another file's.
                files.entry(name).or_insert(Some(module.file)).take_if(|file| *file != module.file);
            }
        }
        for (name, file) in files {
            let link = self.0.path().join(name);
            if link.is_symlink() {
                std::fs::remove_file(&link).map_err(failed)?;
            }
            if let Some(file) = file {
                // A name that no file can have only costs gdb that library's symbols.
                _ = symlink(replay.path_for_gdb(file)?, link);
            }
        }
        Ok(listed)
    }
}

fn failed(source: std::io::Error) -> EngineError {
    EngineError::System { action: "show gdb the recorded libraries", source }
}
