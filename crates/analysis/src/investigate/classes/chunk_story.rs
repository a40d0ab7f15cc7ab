//! The parts of a chunk's story that every heap bug tells.

use raconteur_core::model::site_key::ALLOCATED_AT;
use raconteur_core::model::{AllocEvent, AllocKind, Chunk, Gpr, GuestAddr, HeapContext, Site, Tick};
use raconteur_core::symbols::runtime_names::{GLIBC_MALLOC, MALLOC, OPERATOR_DELETE};
use raconteur_core::{Result, keys, prose};

use super::wording::clause;
use crate::finding::{Finding, Scene};
use crate::heap::{AllocatorCall, ChunkId, ChunkRecord, MemoryAccess, Requester};
use crate::investigate::case::Case;
use crate::slice::Transfer;

const LONGEST_HISTORY: usize = 32;
/// An inlined wrapper runs no more instructions than this before it calls.
const INLINED_WRAPPER: u64 = 24;
/// Memory that is further than this from the stack pointer is no frame of a wrapper's.
const NEAR_STACK: u64 = 1 << 16;
/// glibc's tcache has 64 bins, for chunks from 32 bytes up in steps of 16.
const TCACHE_BINS: u64 = 64;

/// A chunk, with the scene of its allocation unless that is before the trace starts.
pub struct Allocation {
    id: ChunkId,
    pub record: ChunkRecord,
    scene: Option<Scene>,
    pub allocator: String,
}

impl Allocation {
    pub fn of(case: &mut Case<'_>, id: ChunkId) -> Result<Allocation> {
        let mut record = *case.heap.get(id);
        let region = case.sanitizer.reports.first().and_then(|report| report.printed.region);
        if let Some(region) = region.filter(|region| region.start == record.address) {
            record.size = region.len();
        }
        let allocator = case.heap.allocator(&record.allocated).name.clone();
        let scene =
            (!record.is_inherited()).then(|| allocation_scene(case, &record.allocated)).transpose()?;
        Ok(Allocation { id, record, scene, allocator })
    }

    /// `A chunk of 48 bytes was allocated in main at a.c:3`.
    pub fn told(&self) -> String {
        match self.scene {
            Some(_) => {
                format!("A chunk of {} was allocated {}", prose::size(self.record.size), self.whence())
            }
            None => format!("A chunk was allocated {}", self.whence()),
        }
    }

    /// `in main at a.c:3`.
    pub fn whence(&self) -> String {
        self.scene.as_ref().map_or("before the trace starts".into(), Scene::to_string)
    }

    pub fn site(&self) -> Site {
        self.scene.as_ref().map_or_else(Site::before_trace, |scene| scene.site().clone())
    }

    pub fn attach(&self, finding: Finding) -> Finding {
        let Allocation { record, scene, allocator, .. } = self;
        let Some(scene) = scene else {
            let sentence = format!("The chunk at {} was allocated before the trace starts.", record.address);
            return finding.evidence("chunk_address", record.address).tell(record.allocated.tick, sentence);
        };
        let (address, size) = (record.address, prose::size(record.size));
        let sentence = format!("{allocator} handed out the chunk at {address}, {size}, {scene}.");
        finding
            .site(ALLOCATED_AT, scene)
            .evidence("chunk_address", record.address)
            .evidence("chunk_size", record.size)
            .evidence("allocator", allocator)
            .evidence("allocated_tick", Some(record.allocated.tick).filter(|&tick| tick != scene.tick))
            .tell(scene.tick, sentence)
    }
}

/// Where the chunk was asked for: the call to the allocator, or to the wrappers around it.
pub fn allocation_scene(case: &mut Case<'_>, call: &AllocatorCall) -> Result<Scene> {
    let Some(Requester { pc, level }) = case.heap.requester(call) else { return case.scene(call.tick) };
    let open = case.run.calls(call.tick)?.into_iter().rfind(|open| open.site == pc);
    if let Some(open) = open.filter(|open| !open.is_dated) {
        return case.scene_of_call(&open, call.tick);
    }
    let is_innermost = case.run.registers(call.tick)?.pc == pc;
    let tick = open.filter(|_| !is_innermost).map_or(call.tick, |open| open.tick);
    let (scene, symbols) = (case.scene(tick)?, case.run.symbols);
    if scene.user == level {
        return Ok(scene);
    }
    // The wrapper was inlined. A seek shows the caller's line only at an instruction of that line's own.
    let (site, ticks) = (&scene.stack[level].site, case.run.reach_back(tick, INLINED_WRAPPER)..tick);
    let own = case.walker.find(&mut case.run, call.thread, ticks, |step, _| {
        symbols.site([step.pc], step.tick).as_ref() == Some(site)
    })?;
    match own {
        Some(step) => case.scene(step.tick),
        None => Ok(scene.in_frame(level)),
    }
}

/// Under a sanitizer an access is known by its report, and the user's code is where it called out.
pub fn access_scene(case: &mut Case<'_>, access: &MemoryAccess) -> Result<Scene> {
    if !case.sanitizer.reports.iter().any(|report| report.tick == access.tick) {
        return case.scene(access.tick);
    }
    let mut scene = case.user_scene(access.tick)?;
    scene.callee.take_if(|name| name.starts_with("__"));
    Ok(scene)
}

/// A `delete` of an object with a virtual destructor is at the `delete`, not in the destructor.
pub fn free_scene(case: &mut Case<'_>, tick: Tick) -> Result<Scene> {
    let (mut scene, symbols) = (case.scene(tick)?, case.run.symbols);
    let pc = scene.frame().address;
    if scene.user_tick != tick {
        return Ok(scene);
    }
    scene.callee = scene.callee.take().or_else(|| symbols.callee(pc, GuestAddr(0), tick));
    if scene.frame().inlined
        || scene.callee.as_deref() != Some(OPERATOR_DELETE)
        || !symbols.is_in_deleting_destructor(pc, tick)
    {
        return Ok(scene);
    }
    case.run.calls(tick)?.last().map_or(Ok(scene), |delete| case.scene_of_call(delete, tick))
}

/// ` by realloc`, or ` by std::vector::push_back`, where the user did not write the free.
pub fn freed_by(scene: &Scene) -> String {
    let is_plain = |callee: &str| callee.starts_with(OPERATOR_DELETE) || callee.ends_with("free");
    clause(" by ", scene.callee.as_deref().filter(|callee| !is_plain(callee)))
}

pub fn allocator_message(case: &Case<'_>) -> Option<String> {
    case.final_state.allocator_words.clone().filter(|_| case.sanitizer.reports.is_empty())
}

/// A chunk that was freed, and then used or freed again.
pub struct StaleChunk {
    pub allocation: Allocation,
    pub free: AllocatorCall,
    pub freed: Scene,
    /// The last allocation that took some of its memory in between.
    pub reclaimer: Option<AllocEvent>,
    /// The time in between, as `12 ticks`.
    pub gap: String,
    context: HeapContext,
}

impl StaleChunk {
    /// `None` if the chunk was never freed.
    pub fn of(case: &mut Case<'_>, id: ChunkId, used: Tick) -> Result<Option<StaleChunk>> {
        let allocation = Allocation::of(case, id)?;
        let Some(free) = allocation.record.freed else { return Ok(None) };
        let freed = free_scene(case, free.tick)?;
        let context = heap_context(case, &allocation, &freed, used);
        let reclaimer = context.reallocs_spanning_gap.last().cloned();
        let gap = prose::count(context.free_to_use_ticks, "tick");
        Ok(Some(StaleChunk { allocation, free, freed, reclaimer, gap, context }))
    }

    /// Its life until it is misused. `part` is the word for what may have been handed out again.
    pub fn told(&self, part: &str) -> String {
        let again = |event: &AllocEvent| format!(" Its {part} was then handed out again at {}.", event.site);
        let reclaimed = self.reclaimer.as_ref().map(again).unwrap_or_default();
        let comma = if self.allocation.scene.is_some() { "" } else { "," };
        format!("{}{comma} and {}.{reclaimed}", self.allocation.told(), self.freeing())
    }

    /// `freed by realloc in grow at a.c:9 (called from a.c:20)`.
    pub fn freeing(&self) -> String {
        format!("freed{} {}", freed_by(&self.freed), self.freed.with_caller())
    }

    /// Makes the free the root cause of `finding`.
    pub fn blame(&self, case: &mut Case<'_>, finding: Finding, why: String) -> Result<Finding> {
        let (heap_context, wrappers) = (Some(self.context.clone()), wrappers_of(case, &self.freed)?);
        Ok(self.allocation.attach(Finding { heap_context, wrappers, ..finding }.blame(&self.freed, why)))
    }

    /// The bin of glibc's per-thread cache that a chunk of this size goes to.
    pub fn tcache_bin(&self, case: &Case<'_>) -> Option<u64> {
        let (record, mallocs) = (&self.allocation.record, case.run.symbols.lookup_linkage_name(MALLOC));
        let is_glibc = mallocs.iter().all(|symbol| GLIBC_MALLOC.has_file(&symbol.module));
        let bin = (record.size.saturating_add(23) / 16).saturating_sub(2);
        (is_glibc
            && record.has_known_size()
            && !case.heap.allocator(&record.allocated).is_custom
            && bin < TCACHE_BINS)
            .then_some(bin)
    }
}

/// How many of the user's functions at a free only passed on the pointer that they were given.
fn wrappers_of(case: &mut Case<'_>, free: &Scene) -> Result<usize> {
    let callers: Vec<_> = free.stack.iter().filter(|frame| frame.is_user).collect();
    let named = callers.iter().take_while(|frame| keys::is_named_for_releasing(frame)).count();
    if named == 0 {
        return Ok(0);
    }
    let (heap, symbols) = (case.heap.clone(), case.run.symbols);
    let call = heap.records().iter().filter_map(|record| record.freed).find(|call| call.tick == free.tick);
    let gpr = call
        .and_then(|call| heap.allocator(&call).role.released_register())
        .unwrap_or(Gpr::CALL_ARGUMENTS[0]);
    let slice = case.slice_pointer(free.thread, gpr, free.tick)?;
    let (mut wrappers, sp) = (0, case.run.registers(free.tick)?.sp());
    for Transfer { step, from, .. } in slice.transfers {
        let frames = symbols.frames(step.pc, step.tick);
        let function = frames.iter().find(|frame| frame.is_user).map(|frame| &frame.function);
        let depth = callers.iter().position(|caller| Some(&caller.function) == function);
        wrappers = wrappers.max(depth.unwrap_or(0));
        // The function that takes the pointer out of an object or a global is the one that owns it.
        let is_old_heap = |at: GuestAddr| heap.late_start.is_some() && sp.0.abs_diff(at.0) > NEAR_STACK;
        let is_kept = |at| {
            heap.owner_of(at, step.tick).is_some()
                || symbols.module_at(at, step.tick).is_some()
                || is_old_heap(at)
        };
        if wrappers >= named || from.is_some_and(|range| is_kept(range.start)) {
            return Ok(wrappers.min(named));
        }
    }
    Ok(named)
}

fn heap_context(case: &Case<'_>, allocation: &Allocation, free: &Scene, used: Tick) -> HeapContext {
    let (heap, record) = (&case.heap, &allocation.record);
    let freed = free.tick;
    let site = heap.site(&record.allocated);
    let mut is_sibling = heap.is_at(AllocKind::Alloc, |at| at == site.as_str());
    let siblings: Vec<ChunkId> = heap
        .iter()
        .filter(|(_, other)| !other.is_inherited() && is_sibling(&other.allocated))
        .map(|(id, _)| id)
        .collect();
    let centre = siblings.partition_point(|&id| id < allocation.id);
    let first =
        centre.saturating_sub(LONGEST_HISTORY / 2).min(siblings.len().saturating_sub(LONGEST_HISTORY));
    let history = siblings[first..].iter().take(LONGEST_HISTORY).map(|&id| heap.describe(heap.get(id)));

    let in_gap = heap.before(used).rev().take_while(|(_, other)| other.returned > freed);
    let reclaiming = in_gap.filter(|(_, other)| other.range().overlaps(record.range())).take(LONGEST_HISTORY);
    let mut reallocs_spanning_gap: Vec<_> =
        reclaiming.map(|(_, other)| heap.event(AllocKind::Alloc, other, &other.allocated)).collect();
    reallocs_spanning_gap.reverse();
    HeapContext {
        dangling_chunk: Chunk {
            freed_at: Some(free.site().clone()),
            freed_tick: Some(freed),
            ..heap.describe(record)
        },
        alloc_site_history: history.collect(),
        alloc_site_total: siblings.len() as u64,
        free_to_use_ticks: used.since(freed),
        reallocs_spanning_gap,
    }
}
