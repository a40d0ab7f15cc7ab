//! The observer of the second replay. It follows threads, locks, syscalls and chunks, and checks each access.

mod events;
mod late_start;

use std::collections::BTreeMap;
use std::iter::Peekable;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE, Registers, ThreadId, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::symbols::runtime_names::{LIBC_HANDOVER, STANDARD_STREAM, THREAD_BOOKKEEPING};
use raconteur_core::timeline::{Context, Frame, FunctionProbe, Hit, LoggedStep, Probes, Sharing};
use raconteur_core::trace::History;
use rustc_hash::FxHashMap;

use super::callers::{Callers, Owner};
use super::clocks::{Clock, Clocks, Lane};
use super::conflicts::{Releases, Seen, Touch};
use super::kernel::{Channel, Kernel};
use super::shadow::Shadow;
use super::sites::{Means, SiteId, Sites};
use super::stamp::Stamp;
use crate::Run;
use crate::heap::{ChunkId, HeapLog, Nesting};
use crate::locks::{Holdings, LockAction, LockCalls, LockEvent, LockMode};

/// Old clocks are not worth a walk of the shadow until there are so many, and one for each [`CELLS_PER_CLOCK`].
const FEWEST_SWEPT_CLOCKS: usize = 1 << 14;
const CELLS_PER_CLOCK: usize = 16;
/// So much of a freed chunk remembers the free, for the sake of a later use. The rest costs no memory.
const REMEMBERED_OF_FREED: u64 = 16 * PAGE_SIZE;

pub struct Detector<'a> {
    symbols: &'a Symbols,
    history: &'a History,
    heap: &'a HeapLog,
    shadow: Shadow,
    clocks: Clocks,
    sweep_at: usize,
    channels: BTreeMap<Channel, Clock>,
    sites: Sites<'a>,
    seen: Seen,

    lanes: FxHashMap<ThreadId, Lane>,
    /// The threads that may still be in a function of a lock that they entered before the trace starts.
    in_lock_calls: Vec<ThreadId>,
    /// Of the thread that runs.
    lane: Lane,
    releases: Releases,
    holds_lock: bool,
    /// The registers of its last syscall.
    syscall: Registers,

    callers: Callers<'a>,
    kernel: Kernel,
    locks: LockCalls,
    holdings: Holdings,
    allocator_calls: Nesting,
    /// The allocations and frees that are still to come.
    chunks: Peekable<Box<dyn Iterator<Item = (Tick, ChunkId, bool)> + 'a>>,
    /// By entry, whether the function releases into [`Channel::Libc`], or else acquires from it.
    handovers: FxHashMap<GuestAddr, bool>,
    /// The entries of [`THREAD_BOOKKEEPING`], and the threads that are in one.
    bookkeeping: Vec<GuestAddr>,
    bookkeepers: Vec<ThreadId>,
    /// `std::cout` and its kin may be used by any thread, though each use sets their width.
    streams: Vec<AddrRange>,
}

impl<'a> Detector<'a> {
    pub fn new<'r: 'a>(run: &Run<'r>, heap: &'a HeapLog, pages: &[GuestAddr], start: Tick) -> Result<Self> {
        let (symbols, history) = (run.symbols, run.history);
        let defined = |name| symbols.lookup_linkage_name(name).into_iter().map(|symbol| symbol.range);
        let handovers = LIBC_HANDOVER
            .iter()
            .flat_map(|(name, releases)| defined(name).map(move |it| (it.start, releases)));
        let chunks: Box<dyn Iterator<Item = _>> =
            Box::new(heap.changes().skip_while(move |&(tick, ..)| tick < start));
        Ok(Detector {
            symbols,
            history,
            heap,
            shadow: Shadow::new(pages),
            clocks: Clocks::new(),
            sweep_at: FEWEST_SWEPT_CLOCKS,
            channels: BTreeMap::new(),
            sites: Sites::new(symbols),
            seen: Seen::default(),
            lanes: FxHashMap::default(),
            in_lock_calls: Vec::new(),
            lane: Lane::default(),
            releases: Releases::default(),
            holds_lock: false,
            syscall: Registers::default(),
            callers: Callers::new(symbols),
            kernel: Kernel::new(history)?,
            locks: LockCalls::new(symbols),
            holdings: Holdings::default(),
            allocator_calls: Nesting::default(),
            chunks: chunks.peekable(),
            handovers: handovers.collect(),
            bookkeeping: symbols
                .lookup_where(|name| THREAD_BOOKKEEPING.has(name))
                .iter()
                .map(|it| it.range.start)
                .collect(),
            bookkeepers: Vec::new(),
            streams: STANDARD_STREAM.iter().flat_map(defined).collect(),
        })
    }

    pub fn probes(&self, pages: Vec<GuestAddr>) -> Probes {
        let allocators = self.heap.allocators.iter().map(|allocator| allocator.entry);
        let bare = allocators.chain(self.handovers.keys().chain(&self.bookkeeping).copied());
        let bare = bare.map(|entry| FunctionProbe { arguments: 0, ..FunctionProbe::at(entry) });
        let functions = bare.chain(self.locks.probes()).collect();
        Probes { sharing: Some(Sharing::Pages(pages)), functions, syscalls: true, ..Probes::default() }
    }

    pub fn finish(self) -> (Sites<'a>, Seen) {
        (self.sites, self.seen)
    }

    pub fn observe(&mut self, hit: Hit<'_>, context: &Context<'_>) {
        let Context { tick, thread, .. } = *context;
        match hit {
            Hit::Steps(steps) => return self.on_accesses(steps, context),
            Hit::Access { pc, range, reads, writes, .. } => {
                return self.on_accesses(&[LoggedStep { tick, pc, value: 0, range, reads, writes }], context);
            }
            Hit::Executed { registers } => {
                self.syscall = *registers;
                self.kernel
                    .releases(registers, tick)
                    .into_iter()
                    .for_each(|it| self.pass_kernel(it, true, context));
            }
            Hit::Event(event) => self.on_event(event, context),
            Hit::Entered { entry, arguments } => {
                self.allocator_calls.enter(&self.heap.allocators, thread, entry, tick, arguments);
                self.bookkeepers.extend(self.bookkeeping.contains(&entry).then_some(thread));
                if self.handovers.get(&entry) == Some(&true) {
                    self.release(Channel::Libc, tick);
                } else if self.handovers.contains_key(&entry) {
                    self.acquire(Channel::Libc, tick);
                }
            }
            Hit::Left { entry, entered, .. } => {
                self.allocator_calls.leave(thread, entered);
                self.bookkeepers.retain(|&keeper| keeper != thread || !self.bookkeeping.contains(&entry));
                if self.handovers.get(&entry) == Some(&false) {
                    self.acquire(Channel::Libc, tick);
                }
            }
            _ => {}
        }
        self.follow_chunks(tick);
        for event in self.locks.follow(&hit, context) {
            self.on_lock(&event, tick);
        }
    }

    /// A runtime's lists and their locks order nothing that the program can count on, and a lock's calls are followed.
    #[inline]
    fn is_unseen(&self, thread: ThreadId) -> bool {
        self.allocator_calls.outermost(thread).is_some()
            || self.locks.is_inside(thread)
            || self.bookkeepers.contains(&thread)
    }

    /// They were all made in one call.
    fn on_accesses(&mut self, steps: &[LoggedStep], context: &Context<'_>) {
        if self.is_unseen(context.thread) {
            return;
        }
        self.note_running(context.thread, &steps[0]);
        let owner = self.callers.owner(steps[0].pc, context.frames(), steps[0].tick);
        for step in steps {
            if let Owner::Library { call: Some(call) } | Owner::Caller { call, copies: false } = owner
                && !step.writes
                && self.callers.reads_string(step.pc, context.frames(), step.tick)
            {
                let first_byte = LoggedStep { range: AddrRange::new(step.range.start, 1), ..*step };
                self.on_access(&first_byte, Owner::Caller { call, copies: true }, &[]);
            } else if !(step.writes && self.streams.iter().any(|stream| stream.contains(step.range.start))) {
                self.on_access(step, owner, context.frames());
            }
        }
        if self.clocks.count() > self.sweep_at {
            self.clocks.keep_for(self.shadow.cells().flatten().map(|stamp| (stamp.lane(), stamp.tick)));
            let least = FEWEST_SWEPT_CLOCKS.max(self.shadow.cell_count() / CELLS_PER_CLOCK);
            self.sweep_at = 2 * self.clocks.count() + least;
        }
    }

    #[inline(always)]
    fn on_access(&mut self, step: &LoggedStep, owner: Owner, frames: &[Frame]) {
        let &LoggedStep { tick, pc, range, reads, writes, .. } = step;
        let mut site = match owner {
            Owner::Itself => self.sites.id_of(pc, Means::Itself, tick),
            Owner::Caller { call, copies } if writes || copies => self.sites.id_of(call, Means::Call, tick),
            Owner::Caller { .. } | Owner::Library { .. } => SiteId::LIBRARY,
            Owner::Nobody => return,
        };
        let is_locked = reads && writes && self.sites[site].is_locked;
        if is_locked && self.callers.counts_reference(pc, frames, tick) {
            site = self.sites.id_of(pc, Means::Counting, tick);
        }
        if is_locked {
            // It is never taken for a repeat, since its neighbours must meet it.
            self.releases.explicit = tick;
        }
        self.touch(range, Stamp::new(tick, site, self.lane, writes), reads);
        if writes {
            self.releases.any = tick;
        }
    }

    #[inline(always)]
    fn touch(&mut self, range: AddrRange, stamp: Stamp, reads: bool) {
        let Detector { clocks, sites, seen, .. } = self;
        let mut touch =
            Touch { clocks, sites, seen, releases: self.releases, holds_lock: self.holds_lock, reads };
        self.shadow.each(range, |cell, word, bytes| touch.apply(cell, word, stamp.with(bytes)));
    }

    fn release(&mut self, channel: Channel, tick: Tick) {
        self.clocks.release((self.lane, tick), self.channels.entry(channel).or_default());
        self.releases = Releases { any: tick, explicit: tick, ..self.releases };
    }

    fn acquire(&mut self, channel: Channel, tick: Tick) {
        self.channels
            .get(&channel)
            .into_iter()
            .for_each(|clock| self.clocks.acquire((self.lane, tick), clock));
    }

    fn on_lock(&mut self, event: &LockEvent, tick: Tick) {
        let (address, mut ended) = (event.lock, None);
        self.holdings.apply(event, |hold| ended = Some(hold.mode));
        self.holds_lock = !self.holdings.of(event.thread).is_empty();
        match event.action {
            LockAction::Acquired { mode, .. } => {
                self.acquire(Channel::word(address), tick);
                if mode == LockMode::Exclusive {
                    self.acquire(Channel::Word { address, by_reader: true }, tick);
                }
            }
            LockAction::Released => {
                self.release(Channel::Word { address, by_reader: ended == Some(LockMode::Shared) }, tick)
            }
            LockAction::Signals => self.release(Channel::word(address), tick),
            LockAction::Woken => self.acquire(Channel::word(address), tick),
            _ => {}
        }
    }

    fn lane_of(&self, thread: ThreadId) -> Lane {
        self.lanes.get(&thread).copied().unwrap_or_default()
    }

    /// A free is a write to the whole chunk. A new chunk has no past, whoever had its memory before.
    fn follow_chunks(&mut self, now: Tick) {
        while let Some((tick, chunk, is_freed)) = self.chunks.next_if(|&(tick, ..)| tick <= now) {
            let record = self.heap.get(chunk);
            let Some(free) = record.freed.filter(|_| is_freed) else {
                self.forget(self.heap.usable_range(chunk));
                continue;
            };
            let (range, call) = (record.range(), self.heap.callers(&free).next().unwrap_or_default());
            let is_librarys = self.callers.is_librarys(call, tick);
            let site = if is_librarys { SiteId::LIBRARY } else { self.sites.id_of(call, Means::Free, tick) };
            let stamp = Stamp::new(tick, site, self.lane_of(free.thread), true);
            self.releases.explicit = now;
            self.shadow.used_parts(range).into_iter().for_each(|part| self.touch(part, stamp, false));
            self.forget(AddrRange { start: range.end.min(range.start + REMEMBERED_OF_FREED), ..range });
        }
    }

    fn forget(&mut self, range: AddrRange) {
        self.shadow.forget(range);
        self.channels
            .extract_if(Channel::word(range.start)..Channel::word(range.end), |_, _| true)
            .for_each(drop);
    }
}
