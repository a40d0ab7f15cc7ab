//! Works out the loaded modules from a list of mappings.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Tick};
use raconteur_core::symbols::{ModuleSpec, Symbols};

use super::{Files, GdbTarget};
use crate::backend::Region;
use crate::gdb::Command;

/// The program headers and the build id lie here. The ELF header before them changes on stripping.
const TELLING_BYTES: std::ops::Range<usize> = 64..1024;

/// A region, with where in its file it begins.
pub struct ListedMapping {
    pub region: Region,
    pub offset: u64,
}

impl GdbTarget {
    /// Takes up new mappings. A file that is not the one that was loaded gives no symbols, since
    /// they would be wrong.
    pub(super) async fn set_mappings(
        &mut self,
        mappings: Vec<ListedMapping>,
        executable: Option<&Path>,
    ) -> Result<()> {
        let mut modules: Vec<ModuleSpec> = Vec::new();
        for (index, first) in mappings.iter().enumerate().filter(|(_, mapped)| mapped.offset == 0) {
            let Some(original) = first.region.name.as_ref().filter(|name| name.is_absolute()) else {
                continue;
            };
            let start = first.region.range.start;
            if modules.last().is_some_and(|module| module.range.contains(start)) {
                continue;
            }
            let regions = mappings[index..].iter().map(|mapped| &mapped.region);
            let parts = regions.filter(|region| region.name.is_some());
            let last = parts.take_while(|region| region.name == first.region.name).last();
            let range = AddrRange { start, end: last.unwrap_or(&first.region).range.end };
            let is_executable = Some(original.as_path()) == executable;
            let given = self.files.executable.clone().filter(|_| is_executable);
            let file = given.unwrap_or_else(|| self.files.local(original));
            let alive = Tick::ZERO..Tick::ZERO;
            let module = ModuleSpec { file, original: original.clone(), range, alive, is_executable };
            if self.symbols.modules().any(|known| *known == module) || self.is_loaded(&module).await? {
                modules.push(module);
            }
        }
        if !self.symbols.modules().eq(&modules) {
            for module in &modules {
                self.inspector.load_printers_for(&module.file).await?;
            }
            let Files { sysroot, library_code, debug_dirs, .. } = &self.files;
            self.symbols = Symbols::new(modules, sysroot.as_deref(), library_code, debug_dirs);
            if !debug_dirs.is_empty() && self.inspector.offer_debug_files(&self.symbols, None).await? {
                self.reload_symbols().await?;
            }
        }
        self.regions = mappings.into_iter().map(|mapped| mapped.region).collect();
        Ok(())
    }

    async fn reload_symbols(&mut self) -> Result<()> {
        let executables = self.symbols.modules().filter(|module| module.is_executable);
        let commands = executables.map(|module| Command::console_on_file("symbol-file", &module.file));
        for command in commands.chain(["nosharedlibrary", "sharedlibrary"].map(Command::console)) {
            self.inspector.tolerate(command).await?;
        }
        Ok(())
    }

    async fn is_loaded(&mut self, module: &ModuleSpec) -> Result<bool> {
        let mut on_disk = [0; TELLING_BYTES.end];
        let is_read = module.file.is_file()
            && File::open(&module.file).and_then(|file| file.read_exact_at(&mut on_disk, 0)).is_ok();
        if !is_read || !on_disk.starts_with(&object::elf::ELFMAG) {
            return Ok(false);
        }
        let loaded =
            self.inspector.read_memory(AddrRange::new(module.range.start, TELLING_BYTES.end as u64)).await?;
        let is_same = loaded.get(TELLING_BYTES).is_none_or(|loaded| *loaded == on_disk[TELLING_BYTES]);
        if !is_same && module.is_executable && (self.files.executable.is_some() || !self.is_live()) {
            let file = module.file.display();
            bail!("{file} is not the build that this process ran; give that one with --exe");
        }
        Ok(is_same)
    }
}
