//! The mappings of one process whose code is shared, and the room that their copies take.

use std::collections::BTreeMap;
use std::io;

use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::trace::Mapping;

use super::placement::Placement;
use super::translations::SharedCode;
use crate::cache::table::IndirectTable;
use crate::layout::{CacheAddr, CacheRegion};
use crate::translate::{CodeBuffer, Exit, GuestCode, StateMap};

#[derive(Clone, Debug)]
pub struct MappedFiles {
    region: CacheRegion,
    /// By their ends. Each holds just what its file does.
    mappings: BTreeMap<GuestAddr, MappedFile>,
    /// The end of each mapping that is placed, by where its room begins.
    rooms: BTreeMap<CacheAddr, GuestAddr>,
    /// Rooms are not used again, since chains of entries still pass through them.
    free: CacheAddr,
    /// What must be written before the process next runs.
    withdrawals: Vec<(GuestAddr, [u8; 2])>,
}

#[derive(Clone, Debug)]
struct MappedFile {
    mapping: Mapping,
    code: Option<SharedCode>,
    placement: Option<Placement>,
}

/// What came of asking for a block of a shared mapping.
pub enum Entered {
    At(CacheAddr),
    /// What this range had has been withdrawn. Links to it must be changed, and then the block be asked for again.
    Withdrawn(AddrRange),
    /// Most of the room is taken by what has been withdrawn.
    NoRoom,
}

impl MappedFiles {
    pub fn new(region: CacheRegion) -> MappedFiles {
        let free = CacheAddr(region.area.file_code().start.0);
        MappedFiles {
            region,
            mappings: BTreeMap::new(),
            rooms: BTreeMap::new(),
            free,
            withdrawals: Vec::new(),
        }
    }

    /// The same mappings, with nothing placed. For another mode, they need other code.
    pub fn emptied(&self, changes_mode: bool) -> MappedFiles {
        let emptied = self.mappings.iter().map(|(&end, file)| {
            (end, MappedFile { code: file.code.clone().filter(|_| !changes_mode), placement: None, ..*file })
        });
        MappedFiles { mappings: emptied.collect(), ..MappedFiles::new(self.region) }
    }

    /// `mapping` has just been made of a file that the trace carries, and cannot be written.
    pub fn add(&mut self, mapping: Mapping) {
        self.mappings.insert(mapping.range.end, MappedFile { mapping, code: None, placement: None });
    }

    fn find(&self, pc: GuestAddr) -> Option<&MappedFile> {
        let (_, file) = self.mappings.range(GuestAddr(pc.0.saturating_add(1))..).next()?;
        Some(file).filter(|file| file.mapping.range.contains(pc))
    }

    pub fn covers(&self, pc: GuestAddr) -> bool {
        self.find(pc).is_some()
    }

    /// If the mapping at `pc` has no code yet, gets that from `find`. If there is none, it is not shared.
    pub fn supply(&mut self, pc: GuestAddr, find: impl FnOnce(Mapping) -> Option<SharedCode>) {
        let Some(mut mapping) = self.find(pc).filter(|it| it.code.is_none()).map(|it| it.mapping) else {
            return;
        };
        self.mappings.remove(&mapping.range.end);
        if let Some(code) = find(mapping) {
            // The file may end before the mapping does.
            mapping.range = AddrRange::new(mapping.range.start, code.lock().source.span.len() as u64);
            self.mappings
                .insert(mapping.range.end, MappedFile { mapping, code: Some(code), placement: None });
        }
    }

    /// Stops sharing the mappings that `range` touches, and gives those that had been placed.
    pub fn forget(&mut self, range: AddrRange) -> Vec<AddrRange> {
        let later =
            self.mappings.range(GuestAddr(range.start.0.saturating_add(1))..).map(|(_, it)| it.mapping);
        let touched: Vec<_> = later.take_while(|mapping| mapping.range.start < range.end).collect();
        let mut withdrawn = Vec::new();
        for mapping in touched {
            withdrawn.extend(self.withdraw(mapping.range.end));
            let has_run = self.mappings.remove(&mapping.range.end).is_some_and(|file| file.code.is_some());
            // A loader maps the whole of a library, and then changes all but the start of that.
            if !has_run && mapping.range.start < range.start && range.start == range.start.page_floor() {
                self.add(Mapping { range: AddrRange { end: range.start, ..mapping.range }, ..mapping });
            }
        }
        withdrawn
    }

    fn withdraw(&mut self, end: GuestAddr) -> Option<AddrRange> {
        let file = self.mappings.get_mut(&end)?;
        let placement = file.placement.take()?;
        self.rooms.remove(&placement.stubs);
        self.withdrawals.extend(placement.withdrawal(&file.code.as_ref()?.lock()));
        Some(file.mapping.range)
    }

    /// The translation of `pc`, if its mapping is shared. With `indirect`, indirect branches will find it from now on.
    pub fn enter(
        &mut self,
        (guest, table): (GuestCode<'_>, &mut IndirectTable),
        pc: GuestAddr,
        indirect: bool,
    ) -> io::Result<Option<Entered>> {
        let Some(MappedFile { mapping: Mapping { range, .. }, code, placement }) = self.find(pc).cloned()
        else {
            return Ok(None);
        };
        let Some(shared) = code.filter(|code| !code.lock().out.is_full()) else {
            return Ok(self.give_up(range));
        };
        let mut code = shared.lock();
        let entry = code.entry(guest, pc.offset_from(range.start) as u32, indirect)?;
        let mut placement = placement.unwrap_or_else(|| Placement::at(self.free, &code));
        let whole = self.region.area.file_code();
        if !placement.fits(&code) {
            drop(code);
            return Ok(self.withdraw(range.end).map(Entered::Withdrawn));
        } else if placement.end.in_process() > whole.end {
            drop(code);
            let placed = self.mappings.values().filter_map(|file| file.placement);
            let wasted = self.free.0 - whole.start.0 - placed.map(|it| it.end.0 - it.stubs.0).sum::<u64>();
            return Ok(if wasted > whole.len() / 4 { Some(Entered::NoRoom) } else { self.give_up(range) });
        }
        placement.catch_up((&code, range.start), (self.region, table), guest.memory)?;
        self.free = self.free.max(placement.end);
        self.rooms.insert(placement.stubs, range.end);
        self.mappings.entry(range.end).and_modify(|file| file.placement = Some(placement));
        Ok(Some(Entered::At(placement.code + u64::from(entry))))
    }

    fn give_up(&mut self, range: AddrRange) -> Option<Entered> {
        self.forget(range).pop().map(Entered::Withdrawn)
    }

    pub fn take_withdrawals(&mut self) -> Vec<(GuestAddr, [u8; 2])> {
        std::mem::take(&mut self.withdrawals)
    }

    /// The translation of `pc`, if the process has one.
    pub fn block(&self, pc: GuestAddr) -> Option<CacheAddr> {
        let file = self.find(pc)?;
        let entry = file.code.as_ref()?.lock().block(pc.offset_from(file.mapping.range.start) as u32)?;
        file.placement.filter(|it| (entry as usize) < it.has.code).map(|it| it.code + u64::from(entry))
    }

    fn placed_at(&self, addr: CacheAddr) -> Option<(Placement, &SharedCode, GuestAddr)> {
        let file = &self.mappings[self.rooms.range(..=addr).next_back()?.1];
        Some((file.placement.filter(|it| addr < it.end)?, file.code.as_ref()?, file.mapping.range.start))
    }

    /// The exit whose stub is at `addr`.
    pub fn exit_at(&self, addr: CacheAddr) -> Option<(Exit, StateMap)> {
        let (placement, code, start) =
            self.placed_at(addr).filter(|(placement, ..)| addr < placement.code)?;
        code.lock().exit((addr.0 - placement.stubs.0) as usize / CodeBuffer::STUB_LEN, start)
    }

    /// The state map in force at an address of the code.
    pub fn state_at(&self, addr: CacheAddr) -> Option<StateMap> {
        let Some((placement, code, start)) = self.placed_at(addr) else {
            // In a room that has been withdrawn, only the chains of entries still run.
            let rooms = self.region.area.file_code().start.0..self.free.0;
            return rooms.contains(&addr.0).then(StateMap::looking_up);
        };
        let offset = addr.0.checked_sub(placement.code.0).filter(|&it| it < placement.has.code as u64)?;
        code.lock().state_at(offset as u32, start)
    }
}
