//! Works out, from mappings alone, which ELF files were loaded where and when.

use std::collections::HashMap;
use std::fs::File;

use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};

use super::error::Result;
use super::{AddressMap, Backing, Effect, FileId, Mapping, Trace};
use crate::model::{AddrRange, GuestAddr, Tick};

/// One load of an executable or a library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadedModule {
    pub file: FileId,
    /// From its first segment to the end of its last. `range.start` is its load address.
    pub range: AddrRange,
    /// Added to an address in the file, this gives the address in memory.
    pub bias: u64,
    /// The first tick at which it is there.
    pub mapped: Tick,
    /// The first tick at which it is gone.
    pub unmapped: Option<Tick>,
}

impl LoadedModule {
    pub fn is_loaded_at(&self, tick: Tick) -> bool {
        self.mapped <= tick && self.unmapped.is_none_or(|gone| tick < gone)
    }
}

/// Where an ELF file asks to be put.
#[derive(Clone, Copy)]
struct LoadLayout {
    first_offset: u64,
    span: AddrRange,
}

struct Load {
    module: LoadedModule,
    /// Linkers and symbolisers map ELF files too, but only to read them.
    was_executable: bool,
}

#[derive(Default)]
pub struct ModuleTracker {
    layouts: HashMap<FileId, Option<LoadLayout>>,
    live: Vec<Load>,
    gone: Vec<Load>,
}

impl ModuleTracker {
    /// Follows an effect that `map` already shows, and that holds from `tick` on.
    pub fn follow(&mut self, trace: &Trace, effect: &Effect, map: &AddressMap, tick: Tick) -> Result<()> {
        let changed = match *effect {
            Effect::Map(Mapping { range, .. })
            | Effect::Unmap(range)
            | Effect::Protect { range, .. }
            | Effect::Remap { from: range, .. } => range,
            _ => return Ok(()),
        };
        if let Effect::Map(Mapping { range, backing: Backing::File { file, offset }, .. }) = *effect {
            self.note_mapping(trace, file, offset, range.start, tick)?;
        }
        let unloaded = self.live.extract_if(.., |load| {
            let LoadedModule { file, range, .. } = load.module;
            if !range.overlaps(changed) {
                return false;
            }
            let parts: Vec<_> = map
                .within(range)
                .filter(|part| matches!(part.backing, Backing::File { file: its, .. } if its == file))
                .collect();
            load.was_executable |= parts.iter().any(|part| part.protection.executable());
            load.module.unmapped = parts.is_empty().then_some(tick);
            parts.is_empty()
        });
        self.gone.extend(unloaded.filter(|load| load.was_executable));
        Ok(())
    }

    /// In order of loading.
    pub fn finish(self) -> Vec<LoadedModule> {
        let loads = self.live.into_iter().chain(self.gone).filter(|load| load.was_executable);
        let mut modules: Vec<_> = loads.map(|load| load.module).collect();
        modules.sort_by_key(|module| module.mapped);
        modules
    }

    fn note_mapping(
        &mut self,
        trace: &Trace,
        file: FileId,
        offset: u64,
        at: GuestAddr,
        tick: Tick,
    ) -> Result<()> {
        if self.live.iter().any(|load| load.module.file == file && load.module.range.contains(at)) {
            return Ok(());
        }
        let path = &trace.file(file)?.local;
        let layout = self.layouts.entry(file).or_insert_with(|| read_layout(File::open(path).ok()?));
        if let Some(LoadLayout { span, .. }) = layout.filter(|layout| layout.first_offset == offset) {
            let (range, bias) = (AddrRange::new(at, span.len()), at.0.wrapping_sub(span.start.0));
            let module = LoadedModule { file, range, bias, mapped: tick, unmapped: None };
            self.live.push(Load { module, was_executable: false });
        }
        Ok(())
    }
}

fn read_layout(file: File) -> Option<LoadLayout> {
    let data = ReadCache::new(file);
    let headers = FileHeader64::parse(&data).ok()?.program_headers(LittleEndian, &data).ok()?;
    let segments = || headers.iter().filter(|header| header.p_type(LittleEndian) == PT_LOAD);
    let first = segments().min_by_key(|segment| segment.p_vaddr(LittleEndian))?;
    let ends = segments().map(|s| s.p_vaddr(LittleEndian).saturating_add(s.p_memsz(LittleEndian)));
    let start = GuestAddr(first.p_vaddr(LittleEndian)).page_floor();
    let span = AddrRange { start, end: GuestAddr(ends.max()?).page_ceil() };
    Some(LoadLayout { first_offset: GuestAddr(first.p_offset(LittleEndian)).page_floor().0, span })
}
