//! Builds the heap's log in one replay, with a probe on the entry and the return of each allocator.
//!
//! Allocators come in layers: `operator new` calls `malloc`, and a pool takes its arena from it. Only a
//! thread's outermost call makes or frees a chunk, so `new Node` is one chunk and not two. A free counts from
//! its entry, since a bad one may never return, and an allocation from its return.

use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::timeline::{AllocatorFunctions, Context, Hit, Probes};
use rustc_hash::{FxHashMap, FxHashSet};

use super::allocators::{MEASURED_SIZE, Nesting, OpenAllocatorCall};
use super::inherited::Sightings;
use super::specs::argument;
use super::stack_search::UserCode;
use super::{
    AllocatorCall, AllocatorRole, AllocatorSpec, Allocators, BadFree, ChunkId, ChunkRecord, HeapLog,
};
use crate::Run;
use crate::executions::bytes_from;

const MAX_BAD_FREES: usize = 64;
/// Of an address that is handed out again and again, a narrowed log has the last calls.
const MOST_NARROWED_CALLS: usize = 100;

impl HeapLog {
    pub fn collect(run: &mut Run<'_>, custom: &[AllocatorSpec]) -> Result<HeapLog> {
        HeapLog::collect_during(run, Allocators::find(run.symbols, custom)?, &[run.history.ticks()])
    }

    /// A log of only the chunks at `addresses`.
    pub(super) fn narrowed(
        run: &mut Run<'_>,
        custom: &[AllocatorSpec],
        addresses: &[GuestAddr],
    ) -> Result<HeapLog> {
        let allocators = Allocators::find(run.symbols, custom)?;
        let role =
            |entry| allocators.iter().find(|allocator| allocator.entry == entry).map(|found| found.role);
        let allocating = AllocatorFunctions {
            entries: &allocators.iter().map(|allocator| allocator.entry).collect::<Vec<_>>(),
            requested: &|entry, arguments| role(entry)?.requested(arguments),
            released: &|entry, arguments| role(entry)?.released(arguments),
        };
        let mut stretches =
            if addresses.is_empty() { Vec::new() } else { run.calls_about(&allocating, addresses)? };
        let cut = stretches.drain(..stretches.len().saturating_sub(MOST_NARROWED_CALLS)).next_back();
        let mut log = HeapLog::collect_during(run, allocators, &stretches)?;
        // A stretch may take in other calls, whose chunks were never seen, and may cut them off.
        let last = stretches.last().filter(|last| last.end > run.end());
        log.unfinished.retain(|call| last.is_some_and(|last| last.contains(&call.tick)));
        log.bad_frees.retain(|bad| addresses.contains(&bad.address) && log.unfinished.contains(&bad.call));
        Ok(HeapLog { is_narrowed: true, cut_before: cut.map(|ticks| ticks.end), ..log })
    }

    fn collect_during(
        run: &mut Run<'_>,
        allocators: Allocators,
        stretches: &[Range<Tick>],
    ) -> Result<HeapLog> {
        let late_start = run.history.late_start();
        let entry = entry_point(&run.history.auxv)
            .filter(|_| late_start.is_none())
            .filter(|_| run.symbols.user_modules().all(|module| module.is_executable));
        let (functions, executed) = (allocators.probes(), entry.into_iter().collect());
        let probes = Probes { functions, executed, earlier_calls: late_start.is_some(), ..Probes::default() };
        let mut collector = Collector {
            log: HeapLog {
                records: Vec::new(),
                span: None,
                bad_frees: Vec::new(),
                unfinished: Vec::new(),
                usable: FxHashMap::default(),
                resized: FxHashMap::default(),
                loaded: run.history.start,
                late_start,
                other_frees: FxHashSet::default(),
                is_narrowed: false,
                cut_before: None,
                allocators,
                stacks: run.stacks(),
                user_calls: Default::default(),
                wrappers: Default::default(),
                symbols: run.symbols.clone(),
            },
            nesting: Nesting::default(),
            pending: Vec::new(),
            live: FxHashMap::default(),
            backing: FxHashSet::default(),
            sightings: late_start.map(|_| Sightings::default()),
            user_code: UserCode::new(run.symbols),
        };
        for stretch in stretches.iter().filter(|_| !probes.functions.is_empty()) {
            collector.nesting = Nesting::default();
            run.each(stretch.clone(), &probes, |hit, context| match hit {
                Hit::Entered { entry, arguments } => collector.enter(entry, arguments, context),
                Hit::Left { entry, entered, result } => collector.leave((entry, entered), result, context),
                Hit::Executed { .. } if collector.log.loaded == Tick::ZERO => {
                    collector.log.loaded = context.tick
                }
                _ => {}
            })?;
        }
        collector.finish(run)
    }
}

fn entry_point(auxv: &[u8]) -> Option<GuestAddr> {
    let words: Vec<u64> = auxv.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    words.as_chunks().0.iter().find(|[key, _]| *key == libc::AT_ENTRY).map(|&[_, entry]| GuestAddr(entry))
}

/// The tick of the call or jump that led to the function just entered. Seeking there shows the
/// caller's line with its variables. If that was before the trace starts, it is the entry's own.
pub fn call_tick(context: &Context<'_>) -> Tick {
    context.frames().last().filter(|frame| frame.is_dated).map_or(context.tick, |frame| frame.tick)
}

struct Collector<'a> {
    log: HeapLog,
    nesting: Nesting,
    /// Each thread's outermost open call, and the chunk that it gave back.
    pending: Vec<(AllocatorCall, Option<ChunkId>)>,
    live: FxHashMap<u64, ChunkId>,
    /// What an inner layer handed to an outer one, such as a pool's arena. It is no chunk of the
    /// log, but it is no mistake to free it.
    backing: FxHashSet<u64>,
    /// Only in a trace that starts late.
    sightings: Option<Sightings>,
    user_code: UserCode<'a>,
}

impl Collector<'_> {
    fn enter(&mut self, entry: GuestAddr, mut arguments: [u64; 6], context: &mut Context<'_>) {
        if self.log.allocators.copies_string(entry, context.tick) {
            let length = bytes_from(context, GuestAddr(arguments[0])).take_while(|&byte| byte != 0).count();
            arguments[usize::from(MEASURED_SIZE)] = length as u64 + 1;
        }
        let entered =
            self.nesting.enter(&self.log.allocators, context.thread, entry, context.tick, arguments);
        let Some((OpenAllocatorCall { function, .. }, depth)) = entered else { return };
        let allocator = self.log.allocators.get(function);
        let (released, is_custom) = (allocator.role.released(&arguments), allocator.is_custom);
        let is_glibcs = allocator.is_glibcs;
        if depth > 0 {
            if let Some((sightings, address)) = self.sightings.as_mut().zip(released).filter(|_| is_glibcs) {
                sightings.note_passed_to_glibc(address);
            }
            // A custom free may own other chunks, and release them with the one that it was given.
            if let Some(address) = released
                && !self.backing.remove(&address)
                && self.live.contains_key(&address)
            {
                let call = self.call(function, context);
                self.release(address, call);
            } else if self.sightings.is_some()
                && self
                    .pending
                    .iter()
                    .any(|(outer, _)| outer.thread == context.thread && self.log.allocator(outer).is_custom)
            {
                self.log.other_frees.extend(released.map(GuestAddr));
            }
            return;
        }
        let call = self.call(function, context);
        let chunk = released.and_then(|address| {
            // A pool's first chunk may have the address of its arena.
            if !is_custom && self.backing.remove(&address) {
                return None;
            }
            let chunk = self.release(address, call);
            let free = BadFree { call, address: GuestAddr(address) };
            match (chunk, self.sightings.as_mut().filter(|it| !it.was_freed(address, is_custom))) {
                (Some(_), sightings) => sightings.into_iter().for_each(|it| it.note_free(address, is_custom)),
                // It may be an exiting thread's cache, whose chunks were freed before the start.
                (None, Some(_)) if self.user_code.innermost_call(context).is_none() => {
                    self.log.other_frees.insert(free.address);
                }
                (None, Some(sightings)) => sightings.add(free, is_custom, is_glibcs),
                (None, None) => self.note_bad_free(free),
            }
            chunk
        });
        self.pending.retain(|(open, _)| open.thread != call.thread);
        self.pending.push((call, chunk));
    }

    fn leave(&mut self, (entry, entered): (GuestAddr, Tick), result: Option<u64>, context: &mut Context<'_>) {
        let Some((open, depth)) = self.nesting.leave(context.thread, entered) else {
            return self.leave_earlier_call((entry, entered), result.unwrap_or(0), context);
        };
        let allocator = self.log.allocators.get(open.function);
        let (role, is_custom, result) = (allocator.role, allocator.is_custom, result.unwrap_or(0));
        if depth > 0 {
            if result != 0 && role.requested(&open.arguments).is_some() {
                self.backing.insert(result);
            }
            return;
        }
        let Some(own) = self.pending.iter().position(|(call, _)| call.thread == context.thread) else {
            return;
        };
        let (allocated, old) = self.pending.swap_remove(own);
        // As a thread exits, glibc passes the freed chunks in its cache to `free` once more.
        if self.log.bad_frees.last().is_some_and(|bad| bad.call == allocated)
            && self.user_code.innermost_call(context).is_none()
        {
            self.log.bad_frees.pop();
        }
        if let AllocatorRole::UsableSize { pointer } = role {
            let address = argument(&open.arguments, pointer);
            match self.live.get(&address) {
                Some(&chunk) => _ = self.log.usable.insert(chunk, result),
                None => self.sightings.iter_mut().for_each(|it| it.note_size(address, result)),
            }
        }
        let Some(size) = role.requested(&open.arguments) else { return };
        if result == 0 {
            // A `realloc` that fails leaves the chunk alone; one to size 0 is a free.
            if let Some(old) = old.filter(|_| size != 0) {
                self.log.records[old.0 as usize].freed = None;
                self.live.insert(self.log.get(old).address.0, old);
            } else if size != 0 {
                self.sightings.iter_mut().for_each(|it| it.take_back(allocated, is_custom));
            }
            return;
        }
        let (id, address) = (ChunkId(self.log.records.len() as u32), GuestAddr(result));
        self.log.records.push(ChunkRecord { address, size, allocated, returned: context.tick, freed: None });
        self.live.insert(result, id);
        if !is_custom {
            self.backing.remove(&result);
        }
        if let Some(old) = old.filter(|&old| self.log.get(old).address == address) {
            self.log.resized.insert(old, id);
        }
    }

    /// What a call from before the start returns may be memory that another thread has freed since.
    fn leave_earlier_call(
        &mut self,
        (entry, entered): (GuestAddr, Tick),
        result: u64,
        context: &mut Context<'_>,
    ) {
        let Some(function) = self.log.allocators.at(entry, entered) else { return };
        let role = self.log.allocators.get(function).role;
        let returns_chunk =
            role.size_positions().is_some() && !matches!(role, AllocatorRole::AllocThrough { .. });
        let is_new = result != 0 && !self.live.contains_key(&result);
        if Some(entered) != self.log.late_start || !returns_chunk || !is_new {
            return;
        }
        let (call, address) =
            (AllocatorCall { tick: context.tick, ..self.call(function, context) }, GuestAddr(result));
        let predecessor = self.log.records.iter().rfind(|record| record.address == address);
        let size = predecessor.map_or(self.log.least_size(&call), |record| record.size);
        self.live.insert(result, ChunkId(self.log.records.len() as u32));
        self.log.records.push(ChunkRecord::inherited(address, size, call));
    }

    fn call(&mut self, function: u16, context: &mut Context<'_>) -> AllocatorCall {
        AllocatorCall {
            tick: call_tick(context),
            thread: context.thread,
            stack: context.stack(),
            function,
            is_seen: true,
        }
    }

    fn release(&mut self, address: u64, call: AllocatorCall) -> Option<ChunkId> {
        let chunk = self.live.remove(&address)?;
        self.log.records[chunk.0 as usize].freed = Some(call);
        Some(chunk)
    }

    fn note_bad_free(&mut self, bad: BadFree) {
        if self.log.bad_frees.len() == MAX_BAD_FREES {
            self.log.bad_frees.remove(MAX_BAD_FREES / 2);
        }
        self.log.bad_frees.push(bad);
    }

    fn finish(mut self, run: &mut Run<'_>) -> Result<HeapLog> {
        self.log.unfinished.extend(self.pending.iter().map(|&(call, _)| call));
        if let Some(sightings) = self.sightings {
            self.log.inherit(run, sightings)?;
        }
        self.log.span = self.log.records.iter().map(ChunkRecord::range).reduce(AddrRange::hull);
        Ok(self.log)
    }
}
