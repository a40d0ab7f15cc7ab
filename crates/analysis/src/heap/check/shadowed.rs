//! Takes the hits of a replay that keeps shadow memory. They are few, and many are harmless, so each is judged again.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::symbols::runtime_names::{BUFFER_ARGUMENT, LOADER, StringRead};
use raconteur_core::timeline::{
    AccessSpan, Context, Hit, MemoryAccess, Probes, ShadowHit, Storage, TakenAddress, UnsetPlace, Usage,
    Watch, kernel_reads,
};
use raconteur_core::trace::{Cause, Event};
use rustc_hash::FxHashMap;

use super::judge::HeapJudge;
use super::routines::Routine;
use super::spans::{AccessAfterReturn, FirstUse, LateAccesses, in_time_order};
use crate::decode_cache::DecodeCache;
use crate::heap::ChunkId;
use crate::{Run, break_if};

/// Each costs a search for the return.
const MOST_LATE_ACCESSES: usize = 32;

/// A value that was never set, as it decides something.
#[derive(Clone, Copy, Debug)]
pub struct UnsetUse {
    pub tick: Tick,
    pub pc: GuestAddr,
    pub usage: Usage,
    pub place: UnsetPlace,
}

pub struct ShadowObserver<'j, 'a> {
    symbols: &'a Symbols,
    judge: &'j mut HeapJudge<'a>,
    /// The tick of the access that faulted, and the chunk that its pointer came from.
    pub fault: Option<(Tick, Option<ChunkId>)>,
    pub late: LateAccesses,
    pub first_uses: Vec<FirstUse>,
    /// By the instruction and the user's call that it serves, the first use and the latest.
    unset: FxHashMap<(GuestAddr, Option<GuestAddr>), [UnsetUse; 2]>,
    /// What the syscall that is about to be made is given.
    arguments: Vec<(Tick, GuestAddr, TakenAddress)>,
    unset_arguments: Vec<UnsetUse>,
    /// By where the address was taken and the user's call, the most that the kernel touched.
    by_kernel: FxHashMap<(GuestAddr, GuestAddr), AccessSpan>,
}

impl<'j, 'a> ShadowObserver<'j, 'a> {
    pub fn new(symbols: &'a Symbols, judge: &'j mut HeapJudge<'a>, fault: Option<Tick>) -> Self {
        let (late, first_uses, unset, arguments, unset_arguments, by_kernel) = Default::default();
        let fault = fault.map(|tick| (tick, None));
        ShadowObserver {
            symbols,
            judge,
            fault,
            late,
            first_uses,
            unset,
            arguments,
            unset_arguments,
            by_kernel,
        }
    }

    pub fn observe(&mut self, hit: Hit<'_>, context: &mut Context<'_>) {
        match hit {
            Hit::Shadow(&hit) => self.on_shadow(hit, context),
            Hit::Access { pc, range, writes, by_kernel, .. } if !range.is_empty() => {
                let access = MemoryAccess { tick: context.tick, pc, range, writes, by_kernel };
                self.judge.access(access, None, false, context);
                self.on_kernel_access(access, context);
            }
            Hit::Event(event) => self.on_event(event, context),
            _ => {}
        }
    }

    fn on_shadow(&mut self, hit: ShadowHit, context: &mut Context<'_>) {
        let (tick, heap) = (context.tick, self.judge.heap);
        match hit {
            ShadowHit::Access { access, chunk, meets_nul } => match &mut self.fault {
                Some((refused, pointer)) if *refused == tick => *pointer = chunk.map(ChunkId).or(*pointer),
                _ => self.judge.access(access, chunk.map(ChunkId), meets_nul, context),
            },
            // When it returned is looked up afterwards.
            ShadowHit::AfterReturn { access, taken } => self.late.note(taken, access, taken.tick),
            ShadowHit::FirstUse { access, taken } => {
                // A routine can be told only while its call is open.
                let HeapJudge { code, routines, .. } = self.judge;
                routines.at(access.pc, code.at(access.pc, tick), context.frames(), tick);
                self.first_uses.extend(first_use(taken, access, context))
            }
            ShadowHit::Argument { value, taken } => {
                self.arguments.retain(|&(given, ..)| given == tick);
                self.arguments.push((tick, value, taken));
            }
            ShadowHit::Released { entry, value, chunk } => {
                self.judge.release(entry, value, ChunkId(chunk), context)
            }
            ShadowHit::Compared { freed } => {
                self.judge.aliased.insert(heap.resized_by(ChunkId(freed), tick));
            }
            ShadowHit::Unset { pc, usage, place } => match (usage, place) {
                (Usage::Syscall, UnsetPlace::Register(_)) => {
                    self.unset_arguments.push(UnsetUse { tick, pc, usage, place })
                }
                _ => self.on_unset(UnsetUse { tick, pc, usage, place }, context),
            },
        }
    }

    /// String routines compare the bytes after a string's end, and then ignore the result.
    fn on_unset(&mut self, unset @ UnsetUse { tick, pc, usage, .. }: UnsetUse, context: &Context<'_>) {
        let HeapJudge { code, routines, .. } = self.judge;
        let is_on_purpose = match routines.at(pc, code.at(pc, tick), context.frames(), tick) {
            Routine::Scanning | Routine::Measuring(_) => usage == Usage::Branch,
            Routine::Allocator => usage != Usage::Release,
            Routine::Exact | Routine::Copying => false,
        };
        let is_loaders =
            self.symbols.module_at(pc, tick).is_some_and(|module| LOADER.has_file(&module.original));
        if !is_on_purpose && !is_loaders && routines.runs_for_user(pc, context) {
            let call = routines.user_call(pc, context).map(|call| call.site);
            self.unset.entry((pc, call)).or_insert([unset; 2])[1] = unset;
        }
    }

    fn on_event(&mut self, event: &Event, context: &Context<'_>) {
        self.judge.event(event, context);
        for unset in std::mem::take(&mut self.unset_arguments) {
            if let (Cause::Syscall { number, .. }, UnsetPlace::Register(word)) = (&event.cause, unset.place)
                && kernel_reads::arguments(*number).has(word)
            {
                self.on_unset(unset, context);
            }
        }
    }

    /// The kernel's accesses have no pointer to go by, so they count only where a library is handed a buffer.
    fn on_kernel_access(&mut self, access: MemoryAccess, context: &Context<'_>) {
        let is_buffer =
            |&&(tick, value, _): &&(Tick, GuestAddr, _)| tick == access.tick && value == access.range.start;
        if let Some(&(.., taken)) = self.arguments.iter().find(is_buffer)
            && let Some(call) = self.judge.routines.user_call(access.pc, context)
        {
            let span = AccessSpan::new(taken, access, Some(call.tick));
            let widest = self.by_kernel.entry((taken.pc, call.site)).or_insert(span);
            *widest = std::cmp::max_by_key(span, *widest, |span| span.extent.len());
        }
    }

    /// In time order.
    pub fn unset_uses(&self) -> Vec<UnsetUse> {
        let mut uses: Vec<_> = self.unset.values().flatten().copied().collect();
        uses.sort_by_key(|unset| unset.tick);
        uses.dedup_by_key(|unset| unset.tick);
        uses
    }

    /// Those of the replay's `spans` that begin in a string routine, the latest first.
    pub fn string_reads(&self, spans: &[(GuestAddr, AccessSpan)]) -> Vec<(AccessSpan, StringRead)> {
        let reads = spans.iter().map(|&(_, span)| span).filter(|span| !span.first.writes);
        let string_read = |span: AccessSpan| match self.judge.routines.known_at(span.first.pc)? {
            Routine::Measuring(reading) => Some((span, reading)),
            _ => None,
        };
        in_time_order(reads.collect()).into_iter().rev().filter_map(string_read).collect()
    }

    /// Those of the replay's `spans`, and of the kernel's, that can be held against a variable. A library may write
    /// only where it is told to, but reads ahead in strings on purpose.
    pub fn spans(&mut self, mut spans: Vec<(GuestAddr, AccessSpan)>) -> Vec<AccessSpan> {
        spans.extend(self.by_kernel.iter().map(|(&(_, site), &span)| (site, span)));
        spans.retain(|&(site, AccessSpan { first, call, .. })| {
            let Some(tick) = call.filter(|_| first.by_kernel || !first.writes) else { return true };
            let name =
                self.symbols.callee(site, self.judge.code.at(site, tick).target(), tick).unwrap_or_default();
            BUFFER_ARGUMENT
                .rows()
                .any(|(buffer, names)| buffer.is_written == first.writes && names.has(&name))
        });
        in_time_order(spans.into_iter().map(|(_, span)| span).collect())
    }
}

/// The latest accesses to frames that had returned. A frame may also have lost its return address to an
/// overflow, or have been left by `longjmp`.
pub fn after_return(
    run: &mut Run<'_>,
    late: LateAccesses,
    code: &mut DecodeCache<'_>,
) -> Result<Vec<AccessAfterReturn>> {
    let (late, mut confirmed) = (late.into_vec(), Vec::new());
    for &late in &late[late.len().saturating_sub(MOST_LATE_ACCESSES)..] {
        let AccessSpan { taken, first, .. } = late.span;
        let watches =
            vec![Watch { range: AddrRange::new(taken.storage.base(), 8), reads: true, writes: true }];
        run.scan(taken.tick..first.tick, &Probes { watches, ..Probes::default() }, |hit, context| {
            let Hit::Access { pc, writes, .. } = hit else { return break_if(false) };
            let returns = code.at(pc, context.tick).is_return();
            confirmed.extend(returns.then_some(AccessAfterReturn { returned: context.tick, ..late }));
            break_if(returns || writes)
        })?;
    }
    Ok(confirmed)
}

/// `None` unless the variable's frame is open in this thread.
fn first_use(taken: TakenAddress, access: MemoryAccess, context: &Context<'_>) -> Option<FirstUse> {
    let (Storage::Frame { return_slot }, frames) = (taken.storage, context.frames()) else { return None };
    let depth = frames.partition_point(|frame| frame.return_slot >= return_slot);
    frames[..depth].last().filter(|owner| owner.return_slot == return_slot && owner.tick < taken.tick)?;
    Some(FirstUse { taken, access, owner_at: frames.get(depth).map_or(access.pc, |call| call.site) })
}
