//! The memory check's eye on the stack and the globals. Each address that the user's code takes is a
//! *reference*, and the check notes how far the accesses through it reach, and whether its frame is gone.
//!
//! Compilers move a loop's base off its array, so the address that was taken does not say which
//! variable is meant. But one instruction, or one `memcpy`, serves one variable through one reference.

use raconteur_core::arch::{Decoded, MemoryOperand, may_be_fixed_address};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::{SymbolKind, Symbols};
use raconteur_core::timeline::{Context, Frame};
use rustc_hash::{FxHashMap, FxHashSet};

use super::MemoryAccess;
use super::copies::Copies;
use super::stack_search::UserCode;
use super::tag::Tag;

/// No frame is taken to be larger than this, and no copy is followed further.
pub const REACH: u64 = 8 << 20;
/// Tags are searched for the references that are still in use after at least this many were taken.
const SWEEP_INTERVAL: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// The frame of the call that was made at this tick.
    Frame {
        called: Tick,
        return_slot: GuestAddr,
    },
    Global(GuestAddr),
}

/// One taking of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TakenAddress {
    pub tick: Tick,
    pub pc: GuestAddr,
    pub storage: Storage,
}

/// What one instruction, or one call to a copying function, touched through one reference.
#[derive(Clone, Copy, Debug)]
pub struct AccessSpan {
    pub taken: TakenAddress,
    pub first: MemoryAccess,
    pub last: MemoryAccess,
    pub extent: AddrRange,
    /// The tick of the call, if a function of the library's did it.
    pub call: Option<Tick>,
}

/// The accesses to a frame that had returned.
#[derive(Clone, Copy, Debug)]
pub struct AccessAfterReturn {
    pub span: AccessSpan,
    pub returned: Tick,
    pub has_written: bool,
}

/// Of the times that one instruction worked on a reference from one place.
struct Visits {
    latest: AccessSpan,
    widest: AccessSpan,
    /// The lowest and the highest access of all, measured from the frame.
    extremes: [AccessSpan; 2],
}

pub struct References<'a> {
    symbols: &'a Symbols,
    user_code: UserCode<'a>,
    /// By the number in their tags.
    addresses: Vec<TakenAddress>,
    /// The numbers that no tag has any more.
    vacant: Vec<usize>,
    takes_until_sweep: usize,
    /// For each call whose frame has a reference, when it returned.
    returns: FxHashMap<Tick, Option<Tick>>,
    /// The innermost frame, as of the instruction that is running.
    storage: Option<Storage>,
    /// The tick of the latest `ret`.
    returning: Option<Tick>,
    is_global: FxHashMap<GuestAddr, bool>,
    copies: Copies<'a>,
    /// By where the reference was taken, the instruction that used it, and whether that wrote.
    visits: FxHashMap<(GuestAddr, GuestAddr, bool), Visits>,
    /// For each place that takes a reference, its first haunting and its latest.
    after_return: FxHashMap<GuestAddr, [AccessAfterReturn; 2]>,
}

fn own_call(frames: &[Frame]) -> Option<&Frame> {
    frames.iter().rfind(|frame| !frame.tail_jump)
}

impl Storage {
    fn called(self) -> Option<Tick> {
        if let Storage::Frame { called, .. } = self { Some(called) } else { None }
    }
}

impl AccessSpan {
    pub(super) fn new(taken: TakenAddress, access: MemoryAccess, call: Option<Tick>) -> AccessSpan {
        AccessSpan { taken, first: access, last: access, extent: access.range, call }
    }

    fn add(&mut self, access: MemoryAccess) {
        (self.last, self.extent) = (access, self.extent.hull(access.range));
    }

    fn offset(&self) -> i64 {
        let (Storage::Frame { return_slot: base, .. } | Storage::Global(base)) = self.taken.storage;
        self.last.range.start.0.wrapping_sub(base.0) as i64
    }
}

impl<'a> References<'a> {
    pub fn new(symbols: &'a Symbols) -> References<'a> {
        References {
            symbols,
            user_code: UserCode::new(symbols),
            addresses: Vec::new(),
            vacant: Vec::new(),
            takes_until_sweep: SWEEP_INTERVAL,
            returns: FxHashMap::default(),
            storage: None,
            returning: None,
            is_global: FxHashMap::default(),
            copies: Copies::new(symbols),
            visits: FxHashMap::default(),
            after_return: FxHashMap::default(),
        }
    }

    /// The instruction is about to run. `tag_in` looks into a register.
    pub fn step(&mut self, decoded: &Decoded, context: &Context<'_>, tag_in: impl Fn(Gpr) -> Tag) {
        let (frames, thread) = (context.frames(), context.thread);
        let call = own_call(frames);
        self.storage = call.map(|call| Storage::Frame { called: call.tick, return_slot: call.return_slot });
        while let Some((site, buffer)) = self.copies.next_closed(thread, frames.len()) {
            self.visit(site, buffer);
        }
        if decoded.is_call() {
            self.copies.begin(decoded, context, |gpr| tag_in(gpr).as_reference().map(|n| self.addresses[n]));
        } else if decoded.is_return() {
            self.returning = Some(context.tick);
        }
    }

    /// The tag for an address that the instruction at `pc` makes: that of `global`, or one in its frame.
    pub fn take(&mut self, pc: GuestAddr, tick: Tick, global: Option<GuestAddr>) -> Tag {
        let untied = if global.is_some() { Tag::PLAIN } else { Tag::LOOSE };
        let storage = match global {
            _ if !self.user_code.has(pc, tick) => None,
            Some(address) => self.global_at(address, tick),
            None => self.storage,
        };
        let Some(storage) = storage else { return untied };
        if let Storage::Frame { called, .. } = storage {
            self.returns.entry(called).or_default();
        }
        self.takes_until_sweep = self.takes_until_sweep.saturating_sub(1);
        let (taken, n) =
            (TakenAddress { tick, pc, storage }, self.vacant.pop().unwrap_or(self.addresses.len()));
        match self.addresses.get_mut(n) {
            Some(vacant) => *vacant = taken,
            None => self.addresses.push(taken),
        }
        Tag::reference(n)
    }

    fn global_at(&mut self, address: GuestAddr, tick: Tick) -> Option<Storage> {
        let is_variable =
            || self.symbols.symbol_at(address, tick).is_some_and(|at| at.kind == SymbolKind::Variable);
        self.is_global.entry(address).or_insert_with(is_variable).then_some(Storage::Global(address))
    }

    pub fn needs_sweep(&self) -> bool {
        self.takes_until_sweep == 0
    }

    /// Forgets the references that none of `tags` names, so that memory does not grow with the run.
    pub fn sweep(&mut self, tags: impl Iterator<Item = Tag>) {
        let (mut is_used, mut searched) = (vec![false; self.addresses.len()], 0);
        for n in tags.inspect(|_| searched += 1).filter_map(Tag::as_reference) {
            is_used[n] = true;
        }
        self.vacant = (0..is_used.len()).filter(|&n| !is_used[n]).collect();
        let storages = self.addresses.iter().zip(&is_used).filter(|(_, is_used)| **is_used);
        let calls: FxHashSet<Tick> = storages.filter_map(|(taken, _)| taken.storage.called()).collect();
        self.returns.retain(|called, _| calls.contains(called));
        self.takes_until_sweep = SWEEP_INTERVAL.max(searched / 8);
    }

    /// `pointer` is the tag of the address that `operand` makes. For the kernel's accesses it is only a guess.
    pub fn access(
        &mut self,
        access: MemoryAccess,
        pointer: Tag,
        operand: Option<MemoryOperand>,
        context: &Context<'_>,
    ) {
        // A `ret` that takes its address from elsewhere switches stacks, and the frame lives on.
        if self.returning == Some(access.tick)
            && let Some(Storage::Frame { called, return_slot }) = self.storage
            && return_slot == access.range.start
            && let Some(returned) = self.returns.get_mut(&called)
        {
            *returned = Some(access.tick);
        }
        let tagged = pointer.as_reference().map(|n| self.addresses[n]);
        self.copies.note(access, context.thread, tagged);
        if access.by_kernel {
            return;
        }
        let Some(taken) = tagged.or_else(|| self.indexed_in_place(access, pointer, operand?)) else {
            return;
        };
        if let Storage::Frame { called, return_slot } = taken.storage
            && let Some(&Some(returned)) = self.returns.get(&called)
        {
            if (1..REACH).contains(&return_slot.offset_from(access.range.start)) {
                self.note_after_return(taken, access, returned);
            }
        } else if self.user_code.has(access.pc, access.tick) {
            self.visit(access.pc, AccessSpan::new(taken, access, None));
        } else if access.writes
            && tagged.is_some()
            && let Some(depth) = self.user_code.innermost_call(context)
        {
            self.copies.adopt(taken, access, depth, context);
        }
    }

    /// An array in the frame, or a global at a fixed address, is indexed with no address being taken.
    fn indexed_in_place(
        &mut self,
        access: MemoryAccess,
        pointer: Tag,
        operand: MemoryOperand,
    ) -> Option<TakenAddress> {
        let frame = self.storage?;
        let storage = match pointer {
            Tag::FRAME if operand.index.is_some() => frame,
            Tag::PLAIN
                if operand.base.or(operand.index).is_some() && may_be_fixed_address(operand.displacement) =>
            {
                self.global_at(GuestAddr(operand.displacement), access.tick)?
            }
            _ => return None,
        };
        Some(TakenAddress { tick: frame.called()?, pc: access.pc, storage })
    }

    /// Some instructions went unseen, among them the returns of calls that were open.
    pub fn close_copies(&mut self) {
        for (site, buffer) in self.copies.close_all() {
            self.visit(site, buffer);
        }
    }

    /// Both lists are in time order.
    pub fn finish(mut self) -> (Vec<AccessSpan>, Vec<AccessAfterReturn>) {
        self.close_copies();
        let telling = |visits: Visits| [visits.widest, visits.extremes[0], visits.extremes[1]];
        let mut spans: Vec<_> = self.visits.into_values().flat_map(telling).collect();
        spans.sort_by_key(|span| (span.first.tick, span.first.writes, std::cmp::Reverse(span.last.tick)));
        spans.dedup_by_key(|span| (span.first.tick, span.first.writes));
        let mut after_return: Vec<_> = self.after_return.into_values().flatten().collect();
        after_return.sort_by_key(|late| late.span.first.tick);
        after_return.dedup_by_key(|late| late.span.first.tick);
        (spans, after_return)
    }

    fn visit(&mut self, pc: GuestAddr, span: AccessSpan) {
        let fresh = || Visits { latest: span, widest: span, extremes: [span; 2] };
        let visits = self.visits.entry((span.taken.pc, pc, span.first.writes)).or_insert_with(fresh);
        match visits.latest.taken == span.taken && span.call.is_none() {
            true => visits.latest.add(span.first),
            false => visits.latest = span,
        }
        if visits.latest.extent.len() > visits.widest.extent.len() {
            visits.widest = visits.latest;
        }
        let [lowest, highest] = &mut visits.extremes;
        if span.offset() < lowest.offset() {
            *lowest = visits.latest;
        } else if span.offset() > highest.offset() {
            *highest = visits.latest;
        }
    }

    fn note_after_return(&mut self, taken: TakenAddress, access: MemoryAccess, returned: Tick) {
        let fresh =
            AccessAfterReturn { span: AccessSpan::new(taken, access, None), returned, has_written: false };
        let [first, latest] = self.after_return.entry(taken.pc).or_insert([fresh; 2]);
        if latest.span.taken != taken {
            *latest = fresh;
        }
        for late in [first, latest].into_iter().filter(|known| known.span.taken == taken) {
            late.span.add(access);
            late.has_written |= access.writes;
        }
    }
}
