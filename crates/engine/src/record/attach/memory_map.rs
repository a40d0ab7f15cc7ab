//! The mappings of a running process, as they would be had we recorded each `mmap`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use raconteur_core::model::{AddrRange, Pid};
use raconteur_core::trace::{AddressMap, Backing, Effect, Mapping, Protection};

use super::obstacles::{refuse, shown};
use crate::layout::Area;
use crate::record::error::Handled;
use crate::record::files::{Identity, is_loadable};
use crate::record::image::stack_room;
use crate::record::mappings::is_system_file;
use crate::record::supervisor::Supervisor;
use crate::tracee::procfs::{self, KernelMapping};

impl Supervisor<'_> {
    /// Carries each ELF file, which costs nothing the second time.
    pub fn map_of(&mut self, tid: Pid, mappings: &[KernelMapping]) -> Handled<AddressMap> {
        let mut map = AddressMap::default();
        for mapping in mappings {
            let KernelMapping { mut range, protection, .. } = *mapping;
            let backing = match mapping.name.as_os_str().as_bytes() {
                _ if mapping.inode != 0 || mapping.is_shared => self.backing_of(tid, mapping)?,
                b"[heap]" => Backing::Heap,
                b"[vdso]" => Backing::Vdso,
                b"[stack]" => {
                    range = stack_room(tid, mappings).map_or(range, |stack| stack.range);
                    Backing::Stack
                }
                name if name.is_empty() || name.starts_with(b"[anon:") => Backing::Anonymous,
                // The kernel's other pages serve only the vDSO.
                _ => continue,
            };
            map.apply(&Effect::Map(Mapping { range, protection, backing }));
        }
        Ok(map)
    }

    fn backing_of(&mut self, tid: Pid, mapping: &KernelMapping) -> Handled<Backing> {
        let KernelMapping { offset, inode, is_shared, .. } = *mapping;
        let (path, objects) = (without_deleted(&mapping.name), &mut self.shared_objects);
        let name = path.as_os_str().as_bytes();
        if name.starts_with(b"/SYSV") {
            return Ok(objects.backing(Some(Identity::Segment(inode as i32)), offset));
        }
        if [&b"/dev/zero"[..], b"/anon_hugepage"].contains(&name) || name.starts_with(b"[anon_shmem:") {
            // No device has the number 0.
            let identity = Some(Identity::File(0, inode));
            return Ok(if is_shared { objects.backing(identity, offset) } else { Backing::Anonymous });
        }
        // Opening a device may do something, so its kind is asked first.
        let metadata = procfs::mapped_path(tid, mapping).and_then(fs::metadata).ok();
        if !path.is_absolute() || name == b"/[aio]" || metadata.as_ref().is_some_and(|file| !file.is_file()) {
            return refuse(&format!(
                "it has mapped {}, which the kernel or a device writes to",
                shown(mapping)
            ));
        }
        let identity = metadata.as_ref().map_or(Identity::File(0, inode), Identity::of);
        if is_shared && (mapping.protection.writable() || !is_system_file(path)) {
            return Ok(objects.backing(Some(identity), offset));
        }
        objects.mapped_privately.extend(metadata.map(|file| (identity, file.len())));
        Ok(match open(tid, mapping).filter(is_loadable) {
            Some(file) => Backing::File { file: self.events.writer.add_file(&file, path)?, offset },
            // A library that was replaced and cannot be reached costs its symbols, not the recording.
            None => Backing::Data,
        })
    }
}

fn open(tid: Pid, mapping: &KernelMapping) -> Option<File> {
    let executable = format!("/proc/{tid}/exe");
    let is_executable = || fs::read_link(&executable).is_ok_and(|path| path == mapping.name);
    procfs::open_mapped(tid, mapping)
        .ok()
        .or_else(|| is_executable().then(|| File::open(&executable).ok())?)
}

/// The name that a file had (proc_pid_maps(5)).
pub fn without_deleted(name: &Path) -> &Path {
    name.as_os_str().as_bytes().strip_suffix(b" (deleted)").map_or(name, |it| OsStr::from_bytes(it).as_ref())
}

/// Takes out of `mappings` the area that a recorder has left behind, unless `is_used`, and gives it.
pub fn take_stale_area(
    mappings: &mut Vec<KernelMapping>,
    is_used: impl Fn(AddrRange) -> bool,
) -> Option<Area> {
    let is_stale = |mapping: &KernelMapping| {
        (mapping.inode, mapping.protection) == (0, Protection(7))
            && Area::candidates().any(|area| area.range() == mapping.range)
            && !is_used(mapping.range)
    };
    let index = mappings.iter().position(is_stale)?;
    Some(Area::at(mappings.remove(index).range.start))
}
