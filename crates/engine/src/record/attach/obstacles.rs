//! What a running process may have that rules recording out. Each reason completes "cannot record process 7:".

use std::fs::{self, File};

use object::{Object, ReadCache};
use raconteur_core::model::Pid;
use raconteur_core::prose::printable;
use raconteur_core::trace::{AddressMap, Backing};

use super::filters;
use super::permission::name_of;
use crate::layout::Area;
use crate::record::error::{Handled, StopError};
use crate::record::files::is_x86_64;
use crate::tracee::procfs::{self, KernelMapping};

/// Mapped files and shared memory are stored whole, and this much takes seconds.
pub const MOST_MAPPED: u64 = 1 << 30;

const FROM_ITS_START: &str = "record it from its start instead, with `raconteur record -- PROGRAM`";

pub fn refuse<T>(what: &str) -> Handled<T> {
    Err(StopError::Unsupported(format!("{what}; {FROM_ITS_START}")))
}

pub fn has_ended() -> StopError {
    StopError::Unsupported("it has ended".into())
}

/// All that can be seen without stopping it.
pub fn check_process(tid: Pid, mappings: &[KernelMapping]) -> Handled {
    if !is_x86_64(&File::open(format!("/proc/{tid}/exe"))?) {
        return Err(StopError::Unsupported("it is a 32-bit program; build it for x86-64".into()));
    }
    // Translated calls and returns would leave it out of step.
    if procfs::status(tid, "x86_Thread_features").is_some_and(|features| features.contains("shstk")) {
        return refuse("it has a shadow stack");
    }
    for (limit, used) in [("Max address space", "VmSize"), ("Max data size", "VmData")] {
        let used = procfs::status(tid, used).and_then(|it| it.strip_suffix(" kB")?.parse::<u64>().ok());
        if procfs::limit(tid, limit).is_some_and(|limit| limit < used.unwrap_or(0) * 1024 + 2 * Area::LEN) {
            let why = "its limit on memory leaves too little room beside the recorder's 256 MiB; raise it with `prlimit`";
            return Err(StopError::Unsupported(why.into()));
        }
    }
    // The kernel restarts such a sequence by its address, which in the cache is another.
    let has_sequences = |mapping: &&KernelMapping| {
        let Ok(file) = procfs::open_mapped(tid, mapping) else { return false };
        let file = ReadCache::new(file);
        object::File::parse(&file).is_ok_and(|elf| elf.section_by_name("__rseq_cs").is_some())
    };
    let mut code = mappings.iter().filter(|it| it.protection.executable() && it.inode != 0);
    if let Some(mapping) = code.find(has_sequences) {
        return refuse(&format!("{} uses restartable sequences (rseq)", shown(mapping)));
    }
    filters::check_beforehand(tid)?;
    check_descriptors(tid)
}

/// The kernel, or a thread that is stopped, would fill its memory with no syscall.
fn check_descriptors(tid: Pid) -> Handled {
    for entry in fs::read_dir(format!("/proc/{tid}/fd"))?.flatten() {
        match fs::read_link(entry.path()).unwrap_or_default().to_str() {
            Some("anon_inode:[io_uring]") => return refuse("it uses io_uring"),
            Some("anon_inode:[userfaultfd]") => return refuse("it uses userfaultfd"),
            _ => {}
        }
    }
    Ok(())
}

pub fn check_size(map: &AddressMap) -> Handled {
    let stored = map.iter().filter(|it| matches!(it.backing, Backing::Data | Backing::Shared { .. }));
    match stored.map(|mapping| mapping.range.len()).sum::<u64>() {
        ..=MOST_MAPPED => Ok(()),
        _ => refuse("it has mapped more than 1 GiB of files and shared memory"),
    }
}

pub fn shown(mapping: &KernelMapping) -> String {
    printable(&mapping.name.to_string_lossy())
}

/// A notice, if a process outside the recording can write this one's memory.
pub fn outside_writers(process: Pid, mappings: &[KernelMapping]) -> Option<String> {
    let shared: Vec<_> = mappings.iter().filter(|mapping| mapping.is_shared).collect();
    let is_common = |theirs: &KernelMapping| {
        theirs.is_shared
            && theirs.protection.writable()
            && shared.iter().any(|ours| (ours.inode, &ours.name) == (theirs.inode, &theirs.name))
    };
    let writes =
        |&other: &Pid| other != process && procfs::mappings(other).is_ok_and(|its| its.iter().any(is_common));
    let other = (!shared.is_empty()).then(|| procfs::processes().find(writes))??;
    Some(format!(
        "Process {other} ({}) shares memory with this one, and is not recorded. If it wrote there while this one ran, the replay stops at that point, and says so.",
        name_of(other)
    ))
}
