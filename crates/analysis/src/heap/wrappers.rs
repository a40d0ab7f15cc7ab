//! Finds the call that wanted a chunk, behind the program's wrappers around its allocator.
//!
//! Most programs allocate through a helper or two, whose line would be the site of every chunk. A *wrapper*
//! is known by what it does, and not by its name: it [forwards](super::forwarding) the size and the chunk,
//! and the run shows it allocating for more than one caller. With the stack `malloc < checked < xmalloc <
//! parse`, the site is in `parse`, although `checked` has only one caller.
//!
//! A function that was inlined has no arguments left to follow. It counts as a wrapper if its copies ask
//! for different sizes, and it stores nothing once it has the chunk.

use raconteur_core::arch::Decoded;
use raconteur_core::model::{AddrRange, GuestAddr, StackFrame, Tick};
use raconteur_core::symbols::{Symbol, SymbolKind};
use raconteur_core::timeline::StackId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::forwarding::{Arguments, forwarded, uses_result};
use super::{AllocatorCall, HeapLog};

/// No more calls than this lie between an allocator and the code that wants the chunk.
const MAX_DEPTH: usize = 8;
/// How much code after its call an inlined wrapper may have, in bytes.
const INLINED_TAIL: u64 = 96;

/// A call on an allocation's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requester {
    pub pc: GuestAddr,
    /// Which of the functions at `pc` made it, from the innermost.
    pub level: usize,
}

/// What has been worked out so far.
#[derive(Default)]
pub struct Wrappers {
    requesters: FxHashMap<StackId, Option<Requester>>,
    forwarded: FxHashMap<(GuestAddr, Arguments), Option<Arguments>>,
    uses_result: FxHashMap<GuestAddr, bool>,
    shared: FxHashMap<GuestAddr, bool>,
    inlined: FxHashMap<GuestAddr, usize>,
    usage: Option<FxHashMap<GuestAddr, Usage>>,
}

/// How the run used one call instruction to allocate.
struct Usage {
    /// Those that called its function.
    callers: FxHashSet<GuestAddr>,
    /// One time that it ran.
    tick: Tick,
    size: u64,
}

impl Wrappers {
    /// `None` unless `call` went through a wrapper.
    pub fn requester(&mut self, heap: &HeapLog, call: &AllocatorCall) -> Option<Requester> {
        if let Some(&known) = self.requesters.get(&call.stack) {
            return known;
        }
        let found = self.find(heap, call);
        *self.requesters.entry(call.stack).or_insert(found)
    }

    fn find(&mut self, heap: &HeapLog, call: &AllocatorCall) -> Option<Requester> {
        let (symbols, tick) = (&heap.symbols, call.tick);
        let mut sizes = Arguments::at(heap.allocator(call).role.size_positions()?);
        let pcs: Vec<_> = heap.callers(call).take(MAX_DEPTH).filter(|&pc| !is_stub(heap, pc, tick)).collect();
        let first = pcs.iter().position(|&pc| symbols.is_user(pc, tick))?;
        if let Some(library) = first.checked_sub(1) {
            // Such as `strdup`. One that is compiled into the program, as a container is, builds an object.
            let module = |pc| symbols.module_at(pc, tick).map(|module| module.range);
            sizes = Arguments::at((module(pcs[library]) != module(pcs[first])).then_some(0));
        }
        let mut wanting = first;
        for index in (first..pcs.len() - 1).take_while(|index| symbols.is_user(pcs[index + 1], tick)) {
            let function = symbols.symbol_at(pcs[index], tick).filter(|it| !it.name.contains(".cold"));
            let Some(Symbol { range, .. }) = function else { break };
            let read = || forwarded(symbols.file_bytes(range, tick)?, range.start, pcs[index], sizes);
            let Some(own) = *self.forwarded.entry((pcs[index], sizes)).or_insert_with(read) else { break };
            sizes = own;
            if self.is_shared(heap, range) && self.uses_result(heap, pcs[index + 1], tick) {
                wanting = index + 1;
            }
        }
        let pc = pcs[wanting];
        let frames = symbols.frames(pc, tick);
        let innermost = frames.iter().position(|frame| frame.is_user)?;
        let level = self.inlined.get(&pc).copied().unwrap_or_else(|| {
            let is_wrapper = |&level: &usize| {
                frames.get(level + 1).is_some_and(|caller| caller.is_user)
                    && self.is_inlined_wrapper(heap, &frames[level], tick)
            };
            innermost + (innermost..).take_while(is_wrapper).count()
        });
        self.inlined.insert(pc, level);
        ((wanting, level) != (first, innermost)).then_some(Requester { pc, level })
    }

    fn uses_result(&mut self, heap: &HeapLog, call: GuestAddr, tick: Tick) -> bool {
        let read = || {
            let range = heap.symbols.symbol_at(call, tick)?.range;
            Some(uses_result(heap.symbols.file_bytes(range, tick)?, range.start, call))
        };
        *self.uses_result.entry(call).or_insert_with(|| read().unwrap_or(false))
    }

    fn is_shared(&mut self, heap: &HeapLog, function: AddrRange) -> bool {
        let is_shared =
            self.shared.get(&function.start).copied().unwrap_or_else(|| self.has_callers(heap, function));
        *self.shared.entry(function.start).or_insert(is_shared)
    }

    fn has_callers(&mut self, heap: &HeapLog, function: AddrRange) -> bool {
        let own = self.usage(heap).iter().filter(|(pc, _)| function.contains(**pc));
        let mut callers = own.flat_map(|(_, usage)| usage.callers.iter().map(|&caller| (caller, usage.tick)));
        // A stub hides who called, and is there because anyone may.
        callers.next().is_some_and(|(first, tick)| {
            is_stub(heap, first, tick) || callers.any(|(other, _)| other != first)
        })
    }

    fn is_inlined_wrapper(&mut self, heap: &HeapLog, frame: &StackFrame, tick: Tick) -> bool {
        let symbols = &heap.symbols;
        let is_in_copy = |pc, tick| {
            symbols.frames(pc, tick).iter().any(|it| it.function == frame.function && it.path == frame.path)
        };
        let tail = symbols.file_bytes(AddrRange::new(frame.address, INLINED_TAIL), tick).unwrap_or_default();
        if Decoded::all(tail, frame.address).any(|it| it.assigns_outside_frame() && is_in_copy(it.pc(), tick))
        {
            return false;
        }
        let is_same_line = |pc, tick| symbols.frames(pc, tick).iter().any(|it| it.site == frame.site);
        let copies = self.usage(heap).iter().filter(|(pc, usage)| is_same_line(**pc, usage.tick));
        copies.map(|(_, usage)| usage.size).collect::<FxHashSet<_>>().len() > 1
    }

    fn usage(&mut self, heap: &HeapLog) -> &FxHashMap<GuestAddr, Usage> {
        self.usage.get_or_insert_with(|| {
            let (mut usage, mut seen) = (FxHashMap::default(), FxHashSet::default());
            for record in heap.records().iter().filter(|record| seen.insert(record.allocated.stack)) {
                let pcs: Vec<_> = heap.callers(&record.allocated).take(MAX_DEPTH + 1).collect();
                for pair in pcs.windows(2) {
                    let new =
                        || Usage { callers: FxHashSet::default(), tick: record.returned, size: record.size };
                    usage.entry(pair[0]).or_insert_with(new).callers.insert(pair[1]);
                }
            }
            usage
        })
    }
}

fn is_stub(heap: &HeapLog, pc: GuestAddr, tick: Tick) -> bool {
    heap.symbols.symbol_at(pc, tick).is_some_and(|symbol| symbol.kind == SymbolKind::Stub)
}
