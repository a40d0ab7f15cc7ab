//! The toolchains' pretty-printers. gdb's own auto-loading would take scripts from the debugged
//! program's files, so it is off, and these are loaded from this machine's system folders.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use object::{Object, ObjectSection, ReadCache};
use raconteur_core::Result;

use super::Inspector;
use crate::gdb::Command;

const LOAD_CXX: &str = "import sys; sys.path.insert(0, folder); \
    from libstdcxx.v6 import register_libstdcxx_printers as register; register(None)";
const LOAD_RUST: &str = "import sys; sys.path.insert(0, folder); \
    import gdb_lookup; gdb_lookup.register_printers(gdb.current_progspace())";

impl Inspector {
    /// Loads the printers that a module's languages call for. Ours stand in for any that are missing.
    pub(in crate::backend) async fn load_printers_for(&mut self, module: &Path) -> Result<()> {
        let (cxx, rust) = languages(module).unwrap_or_default();
        if cxx
            && !std::mem::replace(&mut self.has_cxx_printers, true)
            && let Some(folder) = cxx_printers()
        {
            self.tolerate(Command::python_with_folder(LOAD_CXX, &folder)).await?;
        }
        if rust
            && !std::mem::replace(&mut self.has_rust_printers, true)
            && let Some(folder) = rust_printers().await
        {
            self.tolerate(Command::python_with_folder(LOAD_RUST, &folder)).await?;
        }
        Ok(())
    }
}

/// Whether an ELF file holds C++ and Rust, going by its symbols' names and its compilers' stamps.
fn languages(module: &Path) -> Option<(bool, bool)> {
    let cache = ReadCache::new(File::open(module).ok()?);
    let elf = object::File::parse(&cache).ok()?;
    let mentions = |section: &str, word: &[u8]| {
        let data = elf.section_by_name(section).and_then(|section| section.data().ok());
        data.is_some_and(|data| data.windows(word.len()).any(|window| window == word))
    };
    let rust = mentions(".comment", b"rustc");
    Some((mentions(".dynstr", b"libstdc++") || (!rust && mentions(".strtab", b"_ZNSt")), rust))
}

/// Distributions name the folder `gcc` or `gcc-VERSION`.
fn cxx_printers() -> Option<PathBuf> {
    let entries = fs::read_dir("/usr/share").ok()?.flatten();
    let gcc = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("gcc"));
    gcc.map(|entry| entry.path().join("python")).filter(|folder| folder.join("libstdcxx").is_dir()).max()
}

async fn rust_printers() -> Option<PathBuf> {
    // Run from the root, where no project's rust-toolchain file can choose what is run.
    let mut rustc = tokio::process::Command::new("rustc");
    rustc.args(["--print", "sysroot"]).current_dir("/").env("RUSTUP_AUTO_INSTALL", "0");
    let output = rustc.stdin(Stdio::null()).kill_on_drop(true).output().await.ok()?;
    let folder = Path::new(str::from_utf8(&output.stdout).ok()?.trim_end()).join("lib/rustlib/etc");
    (folder.is_absolute() && folder.is_dir()).then_some(folder)
}
