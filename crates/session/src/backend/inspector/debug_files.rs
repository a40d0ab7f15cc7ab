//! Shows gdb the separate debug files that we found, wherever they lie.

use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use raconteur_core::Result;
use raconteur_core::scratch::ScratchDir;
use raconteur_core::symbols::{DebugFile, DebugFileKind, ModuleSpec, Symbols, rename_split_units, under};
use rustc_hash::FxHashMap;
use tempfile::NamedTempFile;

use super::Inspector;
use crate::gdb::Command;

impl Inspector {
    /// It holds for the modules that gdb loads from now on. Says whether there are any such files.
    /// `sysroot` is a trace's, in which a module may be replaced by a copy that is fit for gdb.
    pub(in crate::backend) async fn offer_debug_files(
        &mut self,
        symbols: &Symbols,
        sysroot: Option<&Path>,
    ) -> Result<bool> {
        let modules: Vec<_> = symbols.debug_files().filter(|(_, files)| !files.is_empty()).collect();
        // With no folder to link them in, gdb is left to its own search.
        let Some(index) = (!modules.is_empty()).then(|| make_index(&modules, sysroot).ok()).flatten() else {
            return Ok(false);
        };
        let mut folders = index.path().as_os_str().to_owned();
        folders.push(":/usr/lib/debug");
        self.gdb.run(Command::console_setting("set debug-file-directory", Path::new(&folders))?).await?;
        self.debug_index = Some(index);
        Ok(true)
    }
}

/// A folder that has each file under the name by which gdb looks for it.
fn make_index(modules: &[(&ModuleSpec, Vec<DebugFile>)], sysroot: Option<&Path>) -> io::Result<ScratchDir> {
    let index = ScratchDir::new()?;
    for (module, files) in modules {
        let is_split =
            |file: &DebugFile| matches!(file.kind, DebugFileKind::SplitUnit { .. } | DebugFileKind::Package);
        let skeletons = sysroot.and_then(|root| file_for_gdb(module, files, root, index.path()));
        let mut renamed = None;
        if files.iter().any(is_split)
            && let Some((file, place)) = skeletons
        {
            renamed = rename_split_units(file);
            renamed.iter().try_for_each(|copy| replace(&place, &copy.contents))?;
        }
        for debug in files {
            let name = match &debug.kind {
                DebugFileKind::SplitUnit { id, name } => {
                    Some(renamed.as_ref().and_then(|copy| copy.names.get(id)).unwrap_or(name).clone())
                }
                DebugFileKind::Package
                    if renamed.as_ref().is_some_and(|copy| unpack(debug, &copy.names, index.path())) =>
                {
                    None
                }
                DebugFileKind::Package => debug.original.file_name().map(PathBuf::from),
                DebugFileKind::Separate { build_id: None } => {
                    let beside = debug.original.file_name().map(|name| module.original.with_file_name(name));
                    beside.map(|path| under(Path::new(""), &path))
                }
                _ => debug.indexed_name(),
            };
            let is_plain =
                |name: &PathBuf| name.components().all(|part| matches!(part, Component::Normal(_)));
            if let Some(name) = name.filter(is_plain) {
                // A name that is taken or too long only costs gdb that file.
                _ = link(&debug.file, &index.path().join(name));
            }
        }
    }
    Ok(index)
}

/// Says whether the package's units are now in `index`, each under its name among `names`.
fn unpack(package: &DebugFile, names: &FxHashMap<u64, PathBuf>, index: &Path) -> bool {
    // A name that is too long only costs gdb that unit.
    let write = |id, contents: &[u8]| _ = replace(&index.join(&names[&id]), contents);
    package.unpack(names.keys().copied(), write).is_some()
}

/// The file that has a module's own debug info, and the private place from which gdb reads that.
fn file_for_gdb<'a>(
    module: &'a ModuleSpec,
    files: &'a [DebugFile],
    sysroot: &Path,
    index: &Path,
) -> Option<(&'a Path, PathBuf)> {
    if let Some(separate) = files.iter().find(|file| matches!(file.kind, DebugFileKind::Separate { .. })) {
        return Some((&separate.file, index.join(separate.indexed_name()?)));
    }
    let place = under(sysroot, &module.original);
    // A path that held several files links to only one of them.
    let is_its_own = place.read_link().map_or(place.is_file(), |target| target == module.file);
    is_its_own.then_some((&module.file, place))
}

/// In one step, since another gdb may be reading it.
fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(make_folder_of(path)?)?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}

fn link(file: &Path, path: &Path) -> io::Result<()> {
    make_folder_of(path)?;
    std::os::unix::fs::symlink(file.canonicalize()?, path)
}

fn make_folder_of(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder).map(|()| folder)
}
