//! Finds the debug info that lies outside its ELF file (gdb manual, "Debugging Information in
//! Separate Files"). A file is taken only if its build id, its CRC or its DWO id says that it belongs.

use std::path::{Path, PathBuf};

use gimli::Reader as _;
use object::{Object, ObjectSection};

use super::bytes::Bytes;
use super::paths::{as_path, normalize, under};
use super::sections::Elf;

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// A file that holds some of a module's debug info.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DebugFile {
    pub kind: DebugFileKind,
    /// Where it can be read now.
    pub file: PathBuf,
    /// Where a trace must carry it for it to be found again.
    pub original: PathBuf,
}

/// What a debug file holds, and what identifies it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DebugFileKind {
    /// What `strip` took from the module.
    Separate { build_id: Option<Vec<u8>> },
    /// What `dwz` moved out of several modules.
    Supplement { build_id: Vec<u8> },
    /// One unit of a `-gsplit-dwarf` build: a `.dwo` file. The module knows it as `name`.
    SplitUnit { id: u64, name: PathBuf },
    /// The split units gathered in a `.dwp` file.
    Package,
}

impl DebugFile {
    /// Where a folder that is laid out by build id has it.
    pub fn indexed_name(&self) -> Option<PathBuf> {
        build_id_name(self.build_id()?)
    }

    /// A name that needs no folders, as in a packed trace.
    pub fn flat_name(&self) -> Option<String> {
        match self.kind {
            DebugFileKind::SplitUnit { id, .. } => Some(flat_split_name(id)),
            DebugFileKind::Package | DebugFileKind::Separate { build_id: None } => {
                Some(self.original.file_name()?.to_str()?.into())
            }
            _ => self.build_id().map(flat_name),
        }
    }

    fn build_id(&self) -> Option<&[u8]> {
        match &self.kind {
            DebugFileKind::Separate { build_id } => build_id.as_deref(),
            DebugFileKind::Supplement { build_id } => Some(build_id),
            _ => None,
        }
    }
}

/// Where to look for the debug files of one module.
#[derive(Clone, Debug)]
pub struct DebugSearch {
    /// Where the module was when the program ran.
    pub module: PathBuf,
    /// Every path is tried under this first, and then on this machine.
    sysroot: Option<PathBuf>,
    debug_dirs: Vec<PathBuf>,
}

impl DebugSearch {
    pub fn new(module: &Path, sysroot: Option<&Path>, debug_dirs: &[PathBuf]) -> DebugSearch {
        let sysroot = sysroot.map(Path::to_owned);
        DebugSearch { module: module.into(), sysroot, debug_dirs: debug_dirs.into() }
    }

    /// The file that a stripped module's debug info went to.
    pub fn separate_file(&self, elf: &Elf<'_>) -> Option<(DebugFile, Bytes)> {
        if elf.section_by_name(".debug_info").is_some() {
            return None;
        }
        let build_id = elf.build_id().ok().flatten();
        let link = elf.gnu_debuglink().ok().flatten().map(|(name, crc)| (as_path(name), crc));
        let mut candidates = build_id.map_or_else(Vec::new, |id| self.by_build_id(id));
        let indexed = candidates.clone();
        if let Some((name, _)) = link {
            let folder = self.folder();
            let folders = [folder.to_owned(), folder.join(".debug"), under(Path::new(DEBUG_ROOT), folder)];
            candidates.extend(folders.map(|folder| folder.join(name)));
            candidates.extend(self.in_debug_dirs(name));
        }
        let linked = candidates[indexed.len()..].to_vec();
        // With no build id, nothing would show that a file with the module's own name is the right one.
        if let (Some(_), Some(own)) = (build_id, self.module.file_name().map(Path::new)) {
            candidates.extend(self.in_debug_dirs(&own.with_added_extension("debug")));
            candidates.extend(self.in_debug_dirs(own));
        }
        candidates.retain(|path| *path != self.module);
        self.first_match(&candidates, |original, file, bytes| {
            let is_same_build = Elf::parse(&*bytes).ok()?.build_id().ok()? == build_id;
            // As in gdb, the CRC vouches for the file that the link names, and for no other.
            let is_linked = linked.iter().any(|path| path == original);
            let is_intact = || link.is_some_and(|(_, crc)| crc32fast::hash(&bytes) == crc);
            let kind = DebugFileKind::Separate { build_id: build_id.map(<[u8]>::to_vec) };
            (is_same_build && (!is_linked || is_intact()))
                .then(|| (DebugFile { kind, file, original: original.to_owned() }, bytes))
        })
    }

    /// The file that `dwz` moved shared strings and entries to, if `elf`, which was at `own_path`,
    /// names one. The error is the path of one that is missing.
    pub fn supplement(&self, elf: &Elf<'_>, own_path: &Path) -> Option<Result<(DebugFile, Bytes), PathBuf>> {
        let (name, build_id) = elf.gnu_debugaltlink().ok().flatten().or_else(|| debug_sup(elf))?;
        let beside = |path: &Path| normalize(&path.with_file_name(as_path(name)));
        let named = beside(own_path);
        let mut candidates = vec![named.clone()];
        // A distribution's `.build-id` folder holds links, and the name is relative to their targets.
        candidates.extend(own_path.canonicalize().ok().as_deref().map(beside));
        candidates.extend(self.by_build_id(build_id));
        candidates.extend(self.by_base_name(&named));
        let found = self.first_match(&candidates, |_, file, bytes| {
            let supplement = Elf::parse(&*bytes).ok()?;
            let its_id = debug_sup(&supplement).map(|(_, id)| id).or(supplement.build_id().ok()?);
            let kind = DebugFileKind::Supplement { build_id: build_id.to_vec() };
            (its_id == Some(build_id))
                .then(|| (DebugFile { kind, file, original: named.clone() }, bytes.clone()))
        });
        Some(found.ok_or(named))
    }

    /// Where the `.dwo` file may be that was written to `written`. The first is the one to name.
    pub fn split_unit_paths(&self, id: u64, written: &Path, name: &Path) -> Vec<PathBuf> {
        // `-fdebug-prefix-map` leaves the path relative, and a build folder may be moved as a whole.
        let mut paths = vec![normalize(&self.folder().join(written)), written.to_owned()];
        paths.push(normalize(&self.folder().join(name)));
        paths.extend(self.in_debug_dirs(Path::new(&flat_split_name(id))));
        paths.extend(self.in_debug_dirs(name));
        paths.extend(self.by_base_name(name));
        paths
    }

    /// Where the module's `.dwp` file may be. The first is the one to name, since gdb would read
    /// one that lay beside the module, whatever else it was offered.
    pub fn package_paths(&self) -> Vec<PathBuf> {
        let beside = self.module.with_added_extension("dwp");
        let installed = under(Path::new(DEBUG_ROOT), &beside);
        [installed].into_iter().chain(self.by_base_name(&beside)).collect()
    }

    /// The first answer of `accept`, which is given a candidate, where it was found, and its contents.
    pub fn first_match<T>(
        &self,
        candidates: &[PathBuf],
        mut accept: impl FnMut(&Path, PathBuf, Bytes) -> Option<T>,
    ) -> Option<T> {
        let carried =
            self.sysroot.iter().flat_map(|root| candidates.iter().map(|path| (path, under(root, path))));
        carried.chain(candidates.iter().map(|path| (path, path.clone()))).find_map(|(original, file)| {
            let bytes = Bytes::map(&file)?;
            accept(original, file, bytes)
        })
    }

    fn folder(&self) -> &Path {
        self.module.parent().unwrap_or(Path::new("/"))
    }

    fn by_build_id(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let Some(indexed) = build_id_name(build_id) else { return Vec::new() };
        let mut paths = vec![Path::new(DEBUG_ROOT).join(&indexed)];
        paths.extend(self.in_debug_dirs(&indexed));
        paths.extend(self.in_debug_dirs(Path::new(&flat_name(build_id))));
        paths
    }

    fn by_base_name(&self, path: &Path) -> Vec<PathBuf> {
        let Some(name) = path.file_name().map(Path::new) else { return Vec::new() };
        [self.folder().join(name)].into_iter().chain(self.in_debug_dirs(name)).collect()
    }

    fn in_debug_dirs(&self, name: &Path) -> impl Iterator<Item = PathBuf> {
        self.debug_dirs.iter().map(move |folder| under(folder, name))
    }
}

/// The name and the checksum in `.debug_sup`, the standard's form of `.gnu_debugaltlink` (DWARF 5, 7.3.6).
fn debug_sup<'a>(elf: &Elf<'a>) -> Option<(&'a [u8], &'a [u8])> {
    const VERSION_AND_FLAG: usize = 3;
    let data = elf.section_by_name(".debug_sup")?.data().ok()?;
    let mut rest = gimli::EndianSlice::new(data.get(VERSION_AND_FLAG..)?, gimli::LittleEndian);
    let name = rest.read_null_terminated_slice().ok()?;
    let length = rest.read_uleb128().ok()?;
    Some((name.slice(), rest.slice().get(..length as usize)?))
}

fn build_id_name(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}", flat_name(rest)).into())
}

fn flat_name(build_id: &[u8]) -> String {
    format!("{}.debug", crate::prose::hex(build_id))
}

fn flat_split_name(id: u64) -> String {
    format!("{id:016x}.dwo")
}
