//! Finds a program as a shell would, and says beforehand why it cannot be recorded.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use object::elf::{ELFCLASS32, ELFMAG, EM_X86_64, ET_CORE, ET_DYN, ET_EXEC, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};

use super::error::{RecordingError, Result};

/// What execvp(3) searches when PATH is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// The kernel follows this many `#!` lines (execve(2), "Interpreter scripts").
const MAX_INTERPRETERS: usize = 5;

/// A program that can be recorded, with its arguments.
#[derive(Clone, Debug)]
pub struct Program {
    pub path: PathBuf,
    /// The name as it was given, then the arguments.
    pub argv: Vec<OsString>,
}

impl Program {
    /// A name with no slash is looked up on PATH.
    pub fn find(name: &OsStr, args: &[OsString]) -> Result<Program> {
        let path = if name.as_bytes().contains(&b'/') { name.into() } else { search_path(name)? };
        if let Err(error) = path.metadata()
            && error.kind() != ErrorKind::PermissionDenied
        {
            return Err(RecordingError::NotFound { name: path, why: "no such file; check the path".into() });
        }
        check(&path, MAX_INTERPRETERS)
            .map_err(|why| RecordingError::CannotRun { program: path.clone(), why })?;
        Ok(Program { path, argv: [&[name.to_owned()], args].concat() })
    }

    /// The file's name, without its folder.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

fn search_path(name: &OsStr) -> Result<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let files: Vec<_> = std::env::split_paths(&folders)
        .map(|folder| Path::new(".").join(folder).join(name))
        .map(|path| path.components().collect::<PathBuf>())
        .filter(|path| path.is_file())
        .collect();
    files.iter().find(|path| is_executable(path)).or(files.first()).cloned().ok_or_else(|| {
        let why = if Path::new(name).is_file() {
            format!("not found on PATH; for the file in this folder, write ./{}", name.display())
        } else {
            "not found on PATH or in this folder; check the name".into()
        };
        RecordingError::NotFound { name: name.into(), why }
    })
}

fn is_executable(path: &Path) -> bool {
    access(path, AccessFlags::X_OK).is_ok()
}

/// As much of a file as the kernel reads to tell its kind.
fn first_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?.take(256).read_to_end(&mut start)?;
    Ok(start)
}

pub fn is_core_file(path: &Path) -> bool {
    path.is_file() && first_bytes(path).is_ok_and(|start| elf_field(&start, 16) == Some(ET_CORE.0))
}

/// `e_type` and `e_machine` lie at the same offsets in both classes of ELF.
fn elf_field(start: &[u8], offset: usize) -> Option<u16> {
    let bytes = start.get(offset..)?.first_chunk()?;
    start.starts_with(&ELFMAG).then(|| u16::from_le_bytes(*bytes))
}

fn check(path: &Path, interpreters_left: usize) -> Result<(), String> {
    match path.metadata() {
        Ok(metadata) if metadata.is_dir() => return Err("it is a folder; name a program".into()),
        Ok(metadata) if !metadata.is_file() => return Err("it is not a regular file; name a program".into()),
        _ => {}
    }
    let start = first_bytes(path).map_err(|error| format!("{error}; recording needs to read it"))?;
    if let Some(line) = start.strip_prefix(b"#!") {
        check_interpreter(line, interpreters_left)?;
    } else if start.starts_with(&ELFMAG) {
        check_elf(path, &start)?;
    } else {
        let mode = if is_executable(path) { "" } else { "not executable, and " };
        return Err(format!(
            "it is {mode}neither an ELF program nor a #! script; compile it, or name the program that runs it"
        ));
    }
    if !is_executable(path) {
        return Err("it is not executable; run chmod +x on it".into());
    }
    Ok(())
}

fn check_interpreter(line: &[u8], interpreters_left: usize) -> Result<(), String> {
    let line = line.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let name = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty()).unwrap_or_default();
    let interpreter = Path::new(OsStr::from_bytes(name));
    if !interpreter.exists() {
        return Err(format!("its interpreter {interpreter:?} does not exist; install it or fix the #! line"));
    }
    let left = interpreters_left.checked_sub(1).ok_or("its #! lines lead on too far; name a real program")?;
    check(interpreter, left).map_err(|why| format!("it needs {}, and {why}", interpreter.display()))
}

fn check_elf(path: &Path, start: &[u8]) -> Result<(), String> {
    const DAMAGED: &str = "it is a damaged or truncated ELF file; build it again";
    if start.get(4) == Some(&ELFCLASS32.0) {
        return Err("it is a 32-bit program, and only x86-64 can be recorded; build it for x86-64".into());
    }
    if elf_field(start, 18).ok_or(DAMAGED)? != EM_X86_64.0 {
        return Err(
            "it is for another processor, and only x86-64 can be recorded; build it for x86-64".into()
        );
    }
    let data = ReadCache::new(File::open(path).map_err(|error| error.to_string())?);
    let header = FileHeader64::<LittleEndian>::parse(&data).map_err(|_| DAMAGED)?;
    if ![ET_EXEC, ET_DYN].contains(&header.e_type(LittleEndian)) || header.e_entry(LittleEndian) == 0 {
        return Err("it is an ELF file but not a program; name the program that it belongs to".into());
    }
    let size = path.metadata().map_or(u64::MAX, |metadata| metadata.len());
    for segment in header.program_headers(LittleEndian, &data).map_err(|_| DAMAGED)? {
        let (offset, len) = segment.file_range(LittleEndian);
        if len > 0 && offset.saturating_add(len) > size {
            return Err(DAMAGED.into());
        }
        if let Ok(Some(loader)) = segment.interpreter(LittleEndian, &data)
            && let loader = Path::new(OsStr::from_bytes(loader))
            && !loader.exists()
        {
            return Err(format!(
                "its loader {loader:?} does not exist; install the C library it was built for"
            ));
        }
    }
    Ok(())
}
