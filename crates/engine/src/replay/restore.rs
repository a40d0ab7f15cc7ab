//! From a snapshot to a machine, and back.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::{panic, thread};

use raconteur_core::model::{AddrRange, GuestAddr, Moment, PAGE_SIZE, ThreadId};
use raconteur_core::timeline::Frame;
use raconteur_core::trace::{
    AddressMap, Backing, Effect, Mapping, PageId, PageTable, Snapshot, ThreadSnapshot, Trace,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::machine::{Machine, MachineState, SharedState, ThreadState, diverged};
use super::process::ReplayProcess;
use crate::check::fingerprint;
use crate::error::{IoContext, Result};
use crate::probes::ShadowStacks;
use crate::tracee::{Pagemap, is_zero, procfs};
use crate::unwind::{Code, Unwinder};

/// Fewer are written in less time than a few hundredths of a second.
const FEWEST_PAGES_FOR_A_THREAD: usize = 4096;

/// What a process holds that has not run since it was restored.
#[derive(Default)]
pub struct Contents {
    pub map: Arc<AddressMap>,
    pub pages: PageTable,
}

impl Contents {
    /// The parts of memory that `pages` alone can turn into those of `map`.
    fn reusable_for(&self, map: &AddressMap, pages: &PageTable) -> AddressMap {
        let begins_alike = |old: &Mapping, new: &Mapping| match (old.backing, new.backing) {
            (Backing::Shared { .. }, _) | (_, Backing::Shared { .. }) => false,
            (old, new) => old == new,
        };
        let mut reusable = AddressMap::default();
        for old in map.iter().flat_map(|new| self.map.within(new.range)) {
            if map.within(old.range).all(|new| begins_alike(&old, &new)) {
                reusable.apply(&Effect::Map(old));
            }
        }
        let stored: FxHashSet<GuestAddr> = pages.iter().map(|(address, _)| address).collect();
        let reverted = Vec::from_iter(self.pages.iter().map(|(at, _)| at).filter(|at| !stored.contains(at)));
        for run in reverted.chunk_by(|&page, &next| page + PAGE_SIZE == next) {
            reusable.apply(&Effect::Unmap(AddrRange::new(run[0], run.len() as u64 * PAGE_SIZE)));
        }
        reusable
    }
}

impl Machine {
    /// Builds the snapshot's state, without stacks. Of its memory, only what the process does not hold is written.
    pub(super) fn restore(
        (process, held): (ReplayProcess, &Contents),
        snapshot: &Snapshot,
        shared: &mut SharedState,
    ) -> Result<Machine> {
        let (tick, current) = (snapshot.at.tick, snapshot.at.thread);
        shared.auxv.clone_from(&snapshot.program.auxv);
        shared.events.seek_to_tick(tick)?;
        let next = shared.events.next_event()?.filter(|next| next.tick >= tick);
        let next = Arc::new(next.ok_or_else(|| diverged(tick, "no event follows its snapshot"))?);
        let thread_state = |&ThreadSnapshot { id, tid, registers, ref vectors, .. }: &ThreadSnapshot| {
            let saved = vectors.as_deref().filter(|_| id != current).map(Arc::from);
            (id, ThreadState { tid, registers, vectors: saved, exited: vectors.is_none() })
        };
        let mut map = AddressMap::default();
        snapshot.mappings.iter().for_each(|&mapping| map.apply(&Effect::Map(mapping)));
        let is_fixed_code = |it: &&Mapping| it.protection.executable() && !it.protection.writable();
        let code = snapshot.pages.iter().filter_map(|(at, _)| map.find(at).filter(is_fixed_code));
        let mut altered_code: Vec<AddrRange> = code.map(|mapping| mapping.range).collect();
        altered_code.dedup();
        let state = MachineState {
            tick,
            origin: tick,
            altered_code: altered_code.into(),
            stops: 0,
            current,
            threads: snapshot.threads.iter().map(thread_state).collect(),
            map: held.map.clone(),
            next,
            after_next: shared.events.cursor(),
            shadow: None,
            shadow_memory: None,
            register_check: None,
        };
        let mut machine = Machine { process, state };
        machine.restore_memory(held, map, &snapshot.pages, shared)?;
        let own = snapshot.threads.iter().find(|thread| thread.id == current);
        let vectors = own.and_then(|thread| thread.vectors.clone()).map(Effect::VectorState);
        machine.apply(vectors.as_slice(), shared)?;
        Ok(machine)
    }

    fn restore_memory(
        &mut self,
        held: &Contents,
        map: AddressMap,
        pages: &PageTable,
        shared: &mut SharedState,
    ) -> Result<()> {
        let reused = held.reusable_for(&map, pages);
        let rest_of = |map: &AddressMap| {
            let mut rest = map.clone();
            reused.iter().for_each(|part| rest.apply(&Effect::Unmap(part.range)));
            Vec::from_iter(rest.iter().copied())
        };
        let unmaps = rest_of(&held.map).into_iter().map(|mapping| Effect::Unmap(mapping.range));
        self.apply(&Vec::from_iter(unmaps.chain(rest_of(&map).into_iter().map(Effect::Map))), shared)?;
        self.state.map = Arc::new(map);

        let had: FxHashSet<_> = held.pages.iter().filter(|&(at, _)| reused.find(at).is_some()).collect();
        write_pages(
            &self.process,
            &shared.trace,
            &Vec::from_iter(pages.iter().filter(|page| !had.contains(page))),
        )
    }

    /// Gives a machine that has just been restored its stacks, and says whether all are whole.
    pub(super) fn seed_stacks(&mut self, snapshot: &Snapshot, shared: &mut SharedState) -> bool {
        let (at, memory) = (Moment { tick: self.tick(), thread: self.state.current }, &self.process.memory);
        let (mut pages, mut is_whole) = (FxHashMap::default(), true);
        let mut read = |address: GuestAddr| {
            let start = self.state.map.find(address).map(|_| address.page_floor())?;
            let page =
                pages.entry(start).or_insert_with(|| memory.contents(AddrRange::new(start, PAGE_SIZE)));
            let word = page.get(address.offset_from(start) as usize..)?.first_chunk();
            word.map(|word| u64::from_le_bytes(*word)).or_else(|| memory.read_word(address))
        };
        let mut code = Code::new(shared.functions.clone(), (*self.state.map).clone());
        let mut unwinder = Unwinder::inferring(&mut code, &mut read);
        let frames = |thread: &ThreadSnapshot| {
            let calls = thread.calls.clone().unwrap_or_else(|| {
                let unwound = unwinder.unwind(thread.registers);
                is_whole &= unwound.flaw.is_none();
                unwound.frames.iter().rev().map(Frame::without_date).collect()
            });
            (thread.id, calls.into_iter().map(|call| Frame::undated(call, at.tick)).collect())
        };
        let stacks =
            ShadowStacks::of(at, snapshot.threads.iter().filter(|it| it.vectors.is_some()).map(frames));
        (self.state.shadow, shared.functions) = (Some(stacks), code.functions);
        is_whole
    }

    /// `is_vfork_child` says which threads are.
    pub(super) fn thread_snapshots(
        &self,
        is_vfork_child: impl Fn(ThreadId) -> bool,
    ) -> Result<Vec<ThreadSnapshot>> {
        let own_vectors = self.process.tracee.vector_state().doing("read the vector registers")?;
        let snapshot = |(&id, thread): (&ThreadId, &ThreadState)| ThreadSnapshot {
            id,
            tid: thread.tid,
            registers: thread.registers,
            vectors: (!thread.exited).then(|| thread.vectors.as_deref().unwrap_or(&own_vectors).to_vec()),
            is_vfork_child: is_vfork_child(id),
            calls: (self.state.shadow.as_ref()).map(|stacks| {
                stacks.frames_of(id, self.state.current).iter().map(Frame::without_date).collect()
            }),
        };
        Ok(self.state.threads.iter().map(snapshot).collect())
    }

    /// Shows `visit` each page that is not as its mapping began, in address order.
    pub(super) fn try_for_each_changed_page(
        &self,
        shared: &SharedState,
        mut visit: impl FnMut(GuestAddr, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (pid, mut buffer) = (self.process.pid(), Vec::new());
        let pagemap = Pagemap::of(pid).doing("list the replay's pages")?;
        let aliases =
            procfs::mappings(pid).doing("list the replay's pages")?.into_iter().filter(|it| it.is_shared);
        let aliases: Vec<AddrRange> = aliases.map(|alias| alias.range).collect();
        for &Mapping { range, backing, .. } in self.state.map.iter() {
            let file = match backing {
                Backing::File { file, offset } => shared.files[&file].get(offset as usize..),
                _ => None,
            };
            let parts = match file.is_some() || aliases.iter().any(|alias| alias.overlaps(range)) {
                true => vec![range],
                false => pagemap.written(range).doing("list the replay's pages")?,
            };
            for part in parts {
                self.process.memory.try_for_each_page(part, &mut buffer, |address, page| {
                    let at = address.offset_from(range.start) as usize;
                    let first = file.and_then(|file| file.get(at..)).unwrap_or_default();
                    let (start, rest) = page.split_at(first.len().min(page.len()));
                    if first.starts_with(start) && is_zero(rest) { Ok(()) } else { visit(address, page) }
                })?;
            }
        }
        Ok(())
    }

    /// Whether it has the registers and the memory that a snapshot of its tick has.
    pub(super) fn matches(&self, snapshot: &Snapshot, shared: &SharedState) -> Result<bool> {
        let own = self.state.threads.iter().map(|(&id, thread)| (id, fingerprint(&thread.registers)));
        let stored = snapshot.threads.iter().map(|thread| (thread.id, fingerprint(&thread.registers)));
        if FxHashSet::from_iter(own) != stored.collect() || !self.state.map.iter().eq(&snapshot.mappings) {
            return Ok(false);
        }
        let mut memory = shared.trace.memory(&snapshot.pages);
        while let Some((start, bytes)) = memory.next_piece()? {
            if self.process.memory.contents(AddrRange::new(start, bytes.len() as u64)) != bytes {
                return Ok(false);
            }
        }
        let (mut stored, mut has_all) = (snapshot.pages.iter().map(|(address, _)| address), true);
        self.try_for_each_changed_page(shared, |address, _| {
            has_all &= stored.any(|other| other == address);
            Ok(())
        })?;
        Ok(has_all)
    }
}

/// On all cores, since the time goes to unpacking the pages and to the faults that bring them in.
fn write_pages(process: &ReplayProcess, trace: &Trace, pages: &[(GuestAddr, PageId)]) -> Result<()> {
    let write = |part: &[(GuestAddr, PageId)]| -> Result<()> {
        let table: PageTable = part.iter().copied().collect();
        let mut memory = trace.memory(&table);
        while let Some((start, bytes)) = memory.next_piece()? {
            process.write(start, bytes).doing("restore a snapshot")?;
        }
        Ok(())
    };
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let mut parts = pages.chunks(pages.len().div_ceil(cores).max(FEWEST_PAGES_FOR_A_THREAD));
    let own = parts.next().unwrap_or_default();
    thread::scope(|scope| {
        let helpers = Vec::from_iter(
            parts.map(|part| (part, thread::Builder::new().spawn_scoped(scope, move || write(part)))),
        );
        write(own)?;
        helpers.into_iter().try_for_each(|(part, helper)| match helper {
            Ok(helper) => helper.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
            Err(_) => write(part),
        })
    })
}
