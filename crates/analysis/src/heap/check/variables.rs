//! Gathers the accesses to the stack and the globals, where no allocator says what the bounds are.
//!
//! Each time that the user's code takes the address of a variable, the pointer gets a provenance of its own.
//! But compilers move a loop's base off its array, so the address does not say which variable is meant. What
//! does hold is that one instruction, or one `memcpy`, serves one variable through one taken address. So its
//! accesses are joined into a *span*:
//!
//! ```c
//! char name[8], *p = name;                   // the address is taken
//! for (int i = 0; i <= 8; i++) p[i] = 0;     // one store, whose span is 9 bytes
//! ```
//!
//! An investigator later holds the spans against the variables in the debug info. Only an access to a frame
//! that has returned is known to be wrong here already.

use raconteur_core::arch::{Decoded, MemoryOperand, may_be_fixed_address};
use raconteur_core::model::{Gpr, GuestAddr, Tick};
use raconteur_core::symbols::{SymbolKind, Symbols};
use raconteur_core::timeline::{AccessSpan, Context, Frame, MemoryAccess, Storage, TakenAddress};
use rustc_hash::{FxHashMap, FxHashSet};

use super::library_calls::LibraryCalls;
use super::provenance::Provenance;
use super::spans::{AccessAfterReturn, LateAccesses, in_time_order};
use crate::heap::stack_search::UserCode;

/// Tags are searched for the addresses that are still in use after at least this many were taken.
const SWEEP_INTERVAL: usize = 1 << 18;

/// Of the times that one instruction worked on an address that was taken at one place.
struct SiteSpans {
    latest: AccessSpan,
    widest: AccessSpan,
    /// The lowest and the highest access of all, measured from the frame.
    extremes: [AccessSpan; 2],
}

pub struct VariableTracker<'a> {
    symbols: &'a Symbols,
    user_code: UserCode<'a>,
    /// By the number in their tags, each with the tick of its frame's call.
    addresses: Vec<(TakenAddress, Option<Tick>)>,
    /// The numbers that no tag has any more.
    vacant: Vec<usize>,
    takes_until_sweep: usize,
    /// For each call in whose frame an address was taken, when it returned.
    returns: FxHashMap<Tick, Option<Tick>>,
    /// The innermost frame, as of the instruction that is running.
    frame: Option<Frame>,
    /// The tick of the latest `ret`.
    returning: Option<Tick>,
    is_global: FxHashMap<GuestAddr, bool>,
    library_calls: LibraryCalls<'a>,
    /// By where the address was taken, the instruction that used it, and whether that wrote.
    spans: FxHashMap<(GuestAddr, GuestAddr, bool), SiteSpans>,
    after_return: LateAccesses,
}

impl<'a> VariableTracker<'a> {
    pub fn new(symbols: &'a Symbols) -> VariableTracker<'a> {
        VariableTracker {
            symbols,
            user_code: UserCode::new(symbols),
            addresses: Vec::new(),
            vacant: Vec::new(),
            takes_until_sweep: SWEEP_INTERVAL,
            returns: FxHashMap::default(),
            frame: None,
            returning: None,
            is_global: FxHashMap::default(),
            library_calls: LibraryCalls::new(symbols),
            spans: FxHashMap::default(),
            after_return: LateAccesses::default(),
        }
    }

    /// The instruction is about to run. `tag_in` looks into a register.
    pub fn step(&mut self, decoded: &Decoded, context: &Context<'_>, tag_in: impl Fn(Gpr) -> Provenance) {
        let (frames, thread) = (context.frames(), context.thread);
        self.frame = frames.iter().rfind(|frame| !frame.tail_jump).copied();
        while let Some((site, buffer)) = self.library_calls.next_closed(thread, frames.len()) {
            self.add_span(site, buffer);
        }
        if decoded.is_call() {
            let address_in = |gpr| tag_in(gpr).variable().map(|n| self.addresses[n].0);
            self.library_calls.begin(decoded, context, address_in);
        } else if decoded.is_return() {
            self.returning = Some(context.tick);
        }
    }

    /// The tag for an address that the instruction at `pc` makes: that of `global`, or one in its frame.
    pub fn take(&mut self, pc: GuestAddr, tick: Tick, global: Option<GuestAddr>) -> Provenance {
        let anonymous = if global.is_some() { Provenance::NONE } else { Provenance::MIXED_VARIABLES };
        let storage = match global {
            _ if !self.user_code.has(pc, tick) => None,
            Some(address) => self.global_at(address, tick),
            None => self.frame.map(|Frame { return_slot, .. }| Storage::Frame { return_slot }),
        };
        let Some(storage) = storage else { return anonymous };
        let called = self.frame.filter(|_| global.is_none()).map(|frame| frame.tick);
        if let Some(called) = called {
            self.returns.entry(called).or_default();
        }
        self.takes_until_sweep = self.takes_until_sweep.saturating_sub(1);
        let (taken, n) =
            ((TakenAddress { tick, pc, storage }, called), self.vacant.pop().unwrap_or(self.addresses.len()));
        match self.addresses.get_mut(n) {
            Some(vacant) => *vacant = taken,
            None => self.addresses.push(taken),
        }
        Provenance::of_variable(n)
    }

    fn global_at(&mut self, address: GuestAddr, tick: Tick) -> Option<Storage> {
        let is_variable =
            || self.symbols.symbol_at(address, tick).is_some_and(|at| at.kind == SymbolKind::Variable);
        self.is_global.entry(address).or_insert_with(is_variable).then_some(Storage::Global(address))
    }

    pub fn needs_sweep(&self) -> bool {
        self.takes_until_sweep == 0
    }

    /// Forgets the addresses that none of `tags` names, so that memory does not grow with the run.
    pub fn sweep(&mut self, tags: impl Iterator<Item = Provenance>) {
        let (mut is_used, mut searched) = (vec![false; self.addresses.len()], 0);
        for n in tags.inspect(|_| searched += 1).filter_map(Provenance::variable) {
            is_used[n] = true;
        }
        self.vacant = (0..is_used.len()).filter(|&n| !is_used[n]).collect();
        let kept = self.addresses.iter().zip(&is_used).filter(|(_, is_used)| **is_used);
        let calls: FxHashSet<Tick> = kept.filter_map(|((_, called), _)| *called).collect();
        self.returns.retain(|called, _| calls.contains(called));
        self.takes_until_sweep = SWEEP_INTERVAL.max(searched / 8);
    }

    /// `pointer` is the tag of the address that `operand` makes. For the kernel's accesses it is only a guess.
    pub fn access(
        &mut self,
        access: MemoryAccess,
        pointer: Provenance,
        operand: Option<&MemoryOperand>,
        context: &Context<'_>,
    ) {
        // A `ret` that takes its address from elsewhere switches stacks, and the frame lives on.
        if self.returning == Some(access.tick)
            && let Some(Frame { tick: called, return_slot, .. }) = self.frame
            && return_slot == access.range.start
            && let Some(returned) = self.returns.get_mut(&called)
        {
            *returned = Some(access.tick);
        }
        let (tagged, called) = pointer.variable().map(|n| self.addresses[n]).unzip();
        self.library_calls.note(access, context.thread, tagged);
        if access.by_kernel {
            return;
        }
        let Some(taken) = tagged.or_else(|| self.indexed_in_place(access, pointer, operand?)) else {
            return;
        };
        if let Some(returned) = called.flatten().and_then(|called| *self.returns.get(&called)?) {
            self.after_return.note(taken, access, returned);
        } else if self.user_code.has(access.pc, access.tick) {
            self.add_span(access.pc, AccessSpan::new(taken, access, None));
        } else if access.writes
            && tagged.is_some()
            && let Some(depth) = self.user_code.innermost_call(context)
        {
            self.library_calls.adopt(taken, access, depth, context);
        }
    }

    /// An array in the frame, or a global at a fixed address, is indexed with no address being taken.
    fn indexed_in_place(
        &mut self,
        access: MemoryAccess,
        pointer: Provenance,
        operand: &MemoryOperand,
    ) -> Option<TakenAddress> {
        let frame = self.frame?;
        let storage = match pointer {
            Provenance::FRAME if operand.index.is_some() => Storage::Frame { return_slot: frame.return_slot },
            Provenance::NONE
                if operand.base.or(operand.index).is_some() && may_be_fixed_address(operand.displacement) =>
            {
                self.global_at(GuestAddr(operand.displacement), access.tick)?
            }
            _ => return None,
        };
        Some(TakenAddress { tick: frame.tick, pc: access.pc, storage })
    }

    /// Some instructions went unseen, among them the returns of calls that were open.
    pub fn close_library_calls(&mut self) {
        for (site, buffer) in self.library_calls.close_all() {
            self.add_span(site, buffer);
        }
    }

    /// Both lists are in time order.
    pub fn finish(mut self) -> (Vec<AccessSpan>, Vec<AccessAfterReturn>) {
        self.close_library_calls();
        let kept = |spans: SiteSpans| [spans.widest, spans.extremes[0], spans.extremes[1]];
        (in_time_order(self.spans.into_values().flat_map(kept).collect()), self.after_return.into_vec())
    }

    /// A run has millions of spans, so of each instruction only those most likely to be out of bounds are kept.
    fn add_span(&mut self, pc: GuestAddr, span: AccessSpan) {
        let fresh = || SiteSpans { latest: span, widest: span, extremes: [span; 2] };
        let spans = self.spans.entry((span.taken.pc, pc, span.first.writes)).or_insert_with(fresh);
        match spans.latest.taken == span.taken && span.call.is_none() {
            true => spans.latest.add(span.first),
            false => spans.latest = span,
        }
        if spans.latest.extent.len() > spans.widest.extent.len() {
            spans.widest = spans.latest;
        }
        let [lowest, highest] = &mut spans.extremes;
        if offset(&span) < offset(lowest) {
            *lowest = spans.latest;
        } else if offset(&span) > offset(highest) {
            *highest = spans.latest;
        }
    }
}

/// Of its last access, from the frame or the global.
fn offset(span: &AccessSpan) -> i64 {
    span.last.range.start.0.wrapping_sub(span.taken.storage.base().0) as i64
}
