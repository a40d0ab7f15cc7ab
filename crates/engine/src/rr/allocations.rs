//! Picks out, from more calls than can be followed, those that concern some addresses. No tick is
//! worked out on the way, so each call costs only its two stops.

use std::ops::Range;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Registers, Tick};
use raconteur_core::timeline::AllocatorFunctions;

use super::search::{ForwardSearch, Triggers};
use super::spans::SLOT;
use super::walker::Walker;
use crate::error::Result;

/// Stretches, in order, with each call of an allocator that hands out memory at one of
/// `addresses`, or that is given such memory.
pub fn calls_about(
    walker: &mut Walker,
    allocators: &AllocatorFunctions<'_>,
    addresses: &[GuestAddr],
) -> Result<Vec<Range<Tick>>> {
    let AllocatorFunctions { entries, requested, released } = *allocators;
    let arguments = |call: &Registers| Gpr::CALL_ARGUMENTS.map(|gpr| call[gpr]);
    let is_given = |call: &Registers, pointers: &[GuestAddr]| {
        released(call.pc, &arguments(call)).is_some_and(|pointer| pointers.contains(&GuestAddr(pointer)))
    };
    let mut triggers = Triggers::code(entries.iter().copied(), None);
    let (mut search, end) = (ForwardSearch::new(&triggers), walker.spans.end().0 / SLOT + 1);
    let mut open: Vec<(u64, Registers, GuestAddr)> = Vec::new();
    let (mut pointers, mut found) = (addresses.to_vec(), Vec::new());
    walker.enter(0)?;
    while let Some(hit) = search.next(walker, &triggers, 0..end)? {
        let tid = walker.spans.of(hit.slot).rr.tid;
        let client = walker.rr.leave()?;
        let now = client.stop.registers;
        let returns =
            |(_, call, to): &mut (u64, Registers, GuestAddr)| *to == now.pc && call.sp() + 8 == now.sp();
        for (slot, call, _) in open.extract_if(.., returns) {
            let size = requested(call.pc, &arguments(&call)).map_or(0, |size| size.max(1));
            let chunk = AddrRange::new(GuestAddr(now[Gpr::Rax]), size);
            let hands_out = chunk.start.0 != 0 && addresses.iter().any(|&address| chunk.contains(address));
            if hands_out || is_given(&call, &pointers) {
                pointers.extend((hands_out && !pointers.contains(&chunk.start)).then_some(chunk.start));
                found.push(slot..hit.slot + 1);
            }
        }
        if entries.contains(&now.pc)
            && let Some(to) = client.word(now.sp())?.map(GuestAddr)
        {
            triggers.code.insert(to);
            open.push((hit.slot, now, to));
        }
        if walker.spans.of(hit.slot).slots.end == end && walker.spans.of(hit.slot).ends_with(&now) {
            break;
        }
        walker.rr.leave()?.step(tid)?;
    }
    found.extend(open.iter().filter(|(_, call, _)| is_given(call, &pointers)).map(|&(slot, ..)| slot..end));
    found.sort_by_key(|slots| slots.start);
    found.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        kept.end = if joins { kept.end.max(next.end) } else { kept.end };
        joins
    });
    Ok(found.into_iter().map(|slots| Tick(slots.start * SLOT)..Tick(slots.end * SLOT)).collect())
}
