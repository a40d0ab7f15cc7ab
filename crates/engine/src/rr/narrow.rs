//! Picks out, from more calls than can be followed, those that concern some addresses. No tick is
//! worked out on the way, so each call costs only its two stops.

use std::ops::Range;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Registers, Tick};
use raconteur_core::timeline::Allocating;

use super::hunt::{Hunt, Quarry};
use super::spans::SLOT;
use super::walker::Walker;
use crate::error::Result;

impl Walker {
    /// Stretches, in order, with each call of an allocator that hands out memory at one of
    /// `addresses`, or that is given such memory.
    pub fn calls_about(
        &mut self,
        allocators: &Allocating<'_>,
        addresses: &[GuestAddr],
    ) -> Result<Vec<Range<Tick>>> {
        let Allocating { entries, requested, released } = *allocators;
        let arguments = |call: &Registers| Gpr::CALL_ARGUMENTS.map(|gpr| call[gpr]);
        let is_given = |call: &Registers, pointers: &[GuestAddr]| {
            released(call.pc, &arguments(call)).is_some_and(|pointer| pointers.contains(&GuestAddr(pointer)))
        };
        let mut quarry = Quarry::code(entries.iter().copied(), None);
        let (mut hunt, end) = (Hunt::new(&quarry), self.spans.end().0 / SLOT + 1);
        let mut open: Vec<(u64, Registers, GuestAddr)> = Vec::new();
        let (mut pointers, mut found) = (addresses.to_vec(), Vec::new());
        self.enter(0)?;
        while let Some(catch) = hunt.next(self, &quarry, 0..end)? {
            let tid = self.spans.of(catch.slot).rr.tid;
            let link = self.leave()?;
            let now = link.sight.registers;
            let returns =
                |(_, call, to): &mut (u64, Registers, GuestAddr)| *to == now.pc && call.sp() + 8 == now.sp();
            for (slot, call, _) in open.extract_if(.., returns) {
                let chunk = AddrRange::new(
                    GuestAddr(now[Gpr::Rax]),
                    requested(call.pc, &arguments(&call)).map_or(0, |size| size.max(1)),
                );
                let hands_out =
                    chunk.start.0 != 0 && addresses.iter().any(|&address| chunk.contains(address));
                if hands_out || is_given(&call, &pointers) {
                    pointers.extend((hands_out && !pointers.contains(&chunk.start)).then_some(chunk.start));
                    found.push(slot..catch.slot + 1);
                }
            }
            if entries.contains(&now.pc)
                && let Some(to) = link.word(now.sp())?.map(GuestAddr)
            {
                quarry.code.insert(to);
                open.push((catch.slot, now, to));
            }
            if self.spans.of(catch.slot).slots.end == end && self.spans.of(catch.slot).ends_with(&now) {
                break;
            }
            self.leave()?.step(tid)?;
        }
        found.extend(
            open.iter().filter(|(_, call, _)| is_given(call, &pointers)).map(|&(slot, ..)| slot..end),
        );
        found.sort_by_key(|slots| slots.start);
        found.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            kept.end = if joins { kept.end.max(next.end) } else { kept.end };
            joins
        });
        Ok(found.into_iter().map(|slots| Tick(slots.start * SLOT)..Tick(slots.end * SLOT)).collect())
    }
}
