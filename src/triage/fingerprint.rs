//! Tells one build from another, by contents.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use raconteur_core::model::Progress;
use raconteur_session::recording::Program;

use crate::triage::error::{Result, TriageError};
use crate::triage::inputs::Digest;
use crate::triage::options::RunOptions;
use crate::triage::process::run_tool;

/// The program, those among its arguments (as after `env` or `timeout`), and the libraries that
/// they are linked with: a fix may lie in any of them.
pub fn parts_of(program: &Program, stop: &Progress) -> Vec<PathBuf> {
    let arguments = program.argv[1..].iter().map(PathBuf::from).filter(|path| is_code(path));
    let programs = [program.path.clone()].into_iter().chain(arguments);
    programs.flat_map(|path| [vec![path.clone()], libraries_of(&path, stop)].concat()).collect()
}

pub fn of(program: &Program, parts: &[PathBuf], options: &RunOptions) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    let mut add = |bytes: &[u8]| {
        hasher.update(&bytes.len().to_le_bytes()).update(bytes);
    };
    add(program.name().as_bytes());
    program.argv[1..].iter().for_each(|argument| add(argument.as_bytes()));
    for part in parts {
        add(Digest::of_file(part).map_err(TriageError::io("read", part))?.to_string().as_bytes());
    }
    // These change what is made of a run.
    options.ok_exits.iter().for_each(|status| add(format!("ok {status}").as_bytes()));
    options.session.allocators.iter().for_each(|spec| add(format!("allocator {spec}").as_bytes()));
    options.session.library_code.iter().for_each(|glob| add(format!("library {glob}").as_bytes()));
    Ok(hasher.finalize().to_string())
}

fn is_code(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && (start == object::elf::ELFMAG || start.starts_with(b"#!"))
}

/// None for a static program or a script, or where there is no ldd.
fn libraries_of(program: &Path, stop: &Progress) -> Vec<PathBuf> {
    let mut ldd = Command::new("ldd");
    ldd.arg("--").arg(program);
    let listed = run_tool(ldd, stop).map(|(_, listed)| listed).unwrap_or_default();
    let path_in = |line: &str| Some(PathBuf::from(line.split_once(" => ")?.1.rsplit_once(" (0x")?.0));
    listed.lines().filter_map(path_in).filter(|path| path.is_file()).collect()
}
