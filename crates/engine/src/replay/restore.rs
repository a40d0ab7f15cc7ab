//! From a snapshot to a machine, and back.

use std::sync::Arc;

use raconteur_core::model::{AddrRange, GuestAddr, ThreadId};
use raconteur_core::timeline::Frame;
use raconteur_core::trace::{Backing, Effect, Mapping, Snapshot, ThreadSnapshot};
use rustc_hash::FxHashSet;

use super::machine::{Machine, MachineState, SharedState, ThreadState, diverged};
use super::process::ReplayProcess;
use crate::check::fingerprint;
use crate::error::{IoContext, Result};
use crate::probes::ShadowStacks;
use crate::tracee::{Pagemap, is_zero, procfs};

impl Machine {
    /// Builds the snapshot's state in an empty process.
    pub(super) fn restore(
        process: ReplayProcess,
        snapshot: &Snapshot,
        shared: &mut SharedState,
    ) -> Result<Machine> {
        let (tick, current) = (snapshot.at.tick, snapshot.at.thread);
        shared.events.seek_to_tick(tick)?;
        let next = shared.events.next_event()?.filter(|next| next.tick >= tick);
        let next = Arc::new(next.ok_or_else(|| diverged(tick, "no event follows its snapshot"))?);
        let thread_state = |&ThreadSnapshot { id, tid, registers, ref vectors, .. }: &ThreadSnapshot| {
            let saved = vectors.as_deref().filter(|_| id != current).map(Arc::from);
            (id, ThreadState { tid, registers, vectors: saved, exited: vectors.is_none() })
        };
        let frames = |thread: &ThreadSnapshot| {
            (thread.id, thread.calls.iter().flatten().map(|&call| Frame::undated(call, tick)).collect())
        };
        let state = MachineState {
            tick,
            stops: 0,
            current,
            threads: snapshot.threads.iter().map(thread_state).collect(),
            map: Arc::default(),
            next,
            after_next: shared.events.cursor(),
            shadow: Some(ShadowStacks::of(current, snapshot.threads.iter().map(frames))),
            shadow_memory: None,
            register_check: None,
        };
        let mut machine = Machine { process, state };
        let own = snapshot.threads.iter().find(|thread| thread.id == current);
        let vectors = own.and_then(|thread| thread.vectors.clone()).map(Effect::VectorState);
        let effects = Vec::from_iter(snapshot.mappings.iter().copied().map(Effect::Map).chain(vectors));
        machine.apply(&effects, shared)?;
        let mut memory = shared.trace.memory(&snapshot.pages);
        while let Some((start, bytes)) = memory.next_piece()? {
            machine.process.write(start, bytes).doing("restore a snapshot")?;
        }
        Ok(machine)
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
