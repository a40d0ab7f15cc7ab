//! The parts of a chunk's story that every heap bug tells.

use raconteur_core::model::{AllocKind, Chunk, Gpr, GuestAddr, HeapContext, Tick};
use raconteur_core::{Result, keys, prose};

use super::{Case, Finding, Scene};
use crate::heap::{AllocatorCall, ChunkId, ChunkRecord, MemoryAccess};
use crate::slice::{SliceMode, Transfer, ValueLocation, ValueSource};

const LONGEST_HISTORY: usize = 32;
/// glibc's tcache has 64 bins, for chunks from 32 bytes up in steps of 16.
const TCACHE_BINS: u64 = 64;

/// A chunk, with the scene of its allocation.
pub struct Birth {
    pub id: ChunkId,
    pub record: ChunkRecord,
    pub scene: Scene,
    pub allocator: String,
}

impl Birth {
    /// `A chunk of 48 bytes was allocated in main at a.c:3`.
    pub fn told(&self) -> String {
        format!("A chunk of {} was allocated {}", prose::size(self.record.size), self.scene)
    }

    pub fn attach(&self, finding: Finding) -> Finding {
        let Birth { record, scene, allocator, .. } = self;
        let sentence = format!(
            "{allocator} handed out the chunk at {}, {}, {scene}.",
            record.address,
            prose::size(record.size)
        );
        finding
            .site("allocated_at", scene)
            .evidence("chunk_address", record.address)
            .evidence("chunk_size", record.size)
            .evidence("allocator", allocator)
            .tell(scene.tick, sentence)
    }
}

impl Case<'_> {
    pub(super) fn birth(&mut self, id: ChunkId) -> Result<Birth> {
        let mut record = *self.heap.get(id);
        let region = self.objections.first().and_then(|objection| objection.report.region);
        if let Some(region) = region.filter(|region| region.start == record.address) {
            record.size = region.len();
        }
        let allocator = self.heap.allocator(&record.allocated).name.clone();
        Ok(Birth { id, record, scene: self.scene(record.allocated.tick)?, allocator })
    }

    /// Under a sanitizer an access is known by its report, and the user's code is where it called out.
    pub(super) fn access_scene(&mut self, access: &MemoryAccess) -> Result<Scene> {
        if self.objections.iter().any(|objection| objection.tick == access.tick) {
            let scene = self.user_scene(access.tick)?;
            return Ok(Scene {
                callee: scene.callee.clone().filter(|name| !name.starts_with("__")),
                ..scene
            });
        }
        self.scene(access.tick)
    }

    /// A `delete` of an object with a virtual destructor is at the `delete`, not in the destructor.
    pub(super) fn free_scene(&mut self, tick: Tick) -> Result<Scene> {
        let (mut scene, symbols) = (self.scene(tick)?, self.run.symbols);
        let pc = scene.frame().address;
        if scene.user_tick != tick {
            return Ok(scene);
        }
        scene.callee = scene.callee.or_else(|| symbols.callee(pc, GuestAddr(0), tick));
        if scene.frame().inlined
            || scene.callee.as_deref() != Some("operator delete")
            || !symbols.is_in_deleting_destructor(pc, tick)
        {
            return Ok(scene);
        }
        self.run.calls(tick)?.last().map_or(Ok(scene), |delete| self.scene(delete.tick))
    }

    /// How many of the user's functions at a free only passed on the pointer that they were given.
    pub(super) fn wrappers_of(&mut self, free: &Scene) -> Result<usize> {
        let callers: Vec<_> = free.stack.iter().filter(|frame| frame.is_user).collect();
        let named = callers.iter().take_while(|frame| keys::is_named_for_releasing(frame)).count();
        if named == 0 {
            return Ok(0);
        }
        let (heap, symbols) = (self.heap.clone(), self.run.symbols);
        let call =
            heap.records().iter().filter_map(|record| record.freed).find(|call| call.tick == free.tick);
        let gpr = call.and_then(|call| heap.allocator(&call).role.released_register()).unwrap_or(Gpr::Rdi);
        let slice = self.slicer(SliceMode::Object).follow(ValueLocation::gpr(free.thread, gpr), free.tick)?;
        let mut wrappers = 0;
        for Transfer { step, from, .. } in slice.transfers {
            let frames = symbols.frames(step.pc, step.tick);
            let function = frames.iter().find(|frame| frame.is_user).map(|frame| &frame.function);
            let depth = callers.iter().position(|caller| Some(&caller.function) == function);
            wrappers = wrappers.max(depth.unwrap_or(0));
            // The function that takes the pointer out of an object or a global is the one that owns it.
            let is_kept =
                |at| heap.owner_of(at, step.tick).is_some() || symbols.module_at(at, step.tick).is_some();
            if wrappers >= named || from.is_some_and(|range| is_kept(range.start)) {
                return Ok(wrappers.min(named));
            }
        }
        Ok(named)
    }

    /// ` by realloc`, or ` by std::vector::push_back`, where the user did not write the free.
    pub(super) fn freed_by(&self, scene: &Scene) -> String {
        match &scene.callee {
            Some(callee) if !callee.starts_with("operator delete") && !callee.ends_with("free") => {
                format!(" by {callee}")
            }
            _ => String::new(),
        }
    }

    /// The bin of glibc's per-thread cache that a chunk of this size goes to.
    pub(super) fn tcache_bin(&self, record: &ChunkRecord) -> Option<u64> {
        let symbols = self.run.symbols;
        let in_glibc = |module: &str| module.contains("/libc.so") || module.contains("/ld-");
        let is_glibc = symbols
            .lookup_linkage_name("malloc")
            .iter()
            .all(|symbol| in_glibc(&symbol.module.to_string_lossy()));
        let bin = (record.size.saturating_add(23) / 16).saturating_sub(2);
        (is_glibc && !self.heap.allocator(&record.allocated).is_custom && bin < TCACHE_BINS).then_some(bin)
    }

    pub(super) fn allocator_message(&self) -> Option<String> {
        self.allocator_words.clone().filter(|_| self.objections.is_empty())
    }

    /// The chunk that the pointer given to a free came from.
    pub(super) fn chunk_freed_by(&mut self, call: &AllocatorCall) -> Result<Option<ChunkId>> {
        let Some(gpr) = self.heap.allocator(call).role.released_register() else { return Ok(None) };
        Ok(
            match self
                .slicer(SliceMode::Object)
                .follow(ValueLocation::gpr(call.thread, gpr), call.tick)?
                .source
            {
                ValueSource::Allocation(chunk) => Some(self.heap.resized_by(chunk, call.tick)),
                _ => None,
            },
        )
    }

    pub(super) fn heap_context(&self, birth: &Birth, free: &Scene, used: Tick) -> HeapContext {
        let (heap, record) = (&self.heap, &birth.record);
        let freed = free.tick;
        let site = heap.site(&record.allocated);
        let mut is_sibling = heap.is_at(site.as_str());
        let siblings: Vec<ChunkId> =
            heap.iter().filter(|(_, other)| is_sibling(&other.allocated)).map(|(id, _)| id).collect();
        let centre = siblings.partition_point(|&id| id < birth.id);
        let first =
            centre.saturating_sub(LONGEST_HISTORY / 2).min(siblings.len().saturating_sub(LONGEST_HISTORY));

        let in_gap = heap.before(used).rev().take_while(|(_, other)| other.returned > freed);
        let reclaiming =
            in_gap.filter(|(_, other)| other.range().overlaps(record.range())).take(LONGEST_HISTORY);
        let mut reallocs_spanning_gap: Vec<_> =
            reclaiming.map(|(_, other)| heap.event(AllocKind::Alloc, other, &other.allocated)).collect();
        reallocs_spanning_gap.reverse();
        HeapContext {
            dangling_chunk: Chunk {
                freed_at: Some(free.site().clone()),
                freed_tick: Some(freed),
                ..heap.describe(record)
            },
            alloc_site_history: siblings[first..]
                .iter()
                .take(LONGEST_HISTORY)
                .map(|&id| heap.describe(heap.get(id)))
                .collect(),
            alloc_site_total: siblings.len() as u64,
            free_to_use_ticks: used.since(freed),
            reallocs_spanning_gap,
        }
    }
}

/// `read` or `written`.
pub fn participle(access: &MemoryAccess) -> &'static str {
    if access.writes { "written" } else { "read" }
}

pub fn noun(access: &MemoryAccess) -> &'static str {
    if access.writes { "write" } else { "read" }
}
