//! A row for each write to an object, with what it held before and after.
//!
//! A probe runs before its instruction, so a watch cannot tell what a write leaves. A piece is therefore scanned
//! twice. The first scan watches the object, and so learns which instructions write it. The second captures the
//! object at each of those, and at the instruction after it. A syscall is such an instruction too.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Hit, Probes};
use rustc_hash::FxHashSet;

use super::{Found, Phase, Place, Plan, Row, Source};
use crate::{Run, writes_to};

/// Makes the plan for the writes after which this instruction is next.
type Planner = Box<dyn FnMut(GuestAddr, Tick) -> Plan + Send>;

pub struct WritesSource {
    object: AddrRange,
    planner: Planner,
    /// Some write is a library's, so its site is up the stack.
    needs_stacks: bool,
}

struct Write {
    tick: Tick,
    thread: ThreadId,
    place: u32,
    by_kernel: bool,
}

impl WritesSource {
    /// The word of a row that is 1 if the kernel wrote.
    pub const BY_KERNEL: usize = 0;
    pub const OWN_WORDS: usize = 1;

    pub fn new(
        object: AddrRange,
        planner: impl FnMut(GuestAddr, Tick) -> Plan + Send + 'static,
    ) -> WritesSource {
        WritesSource { object, planner: Box::new(planner), needs_stacks: false }
    }

    fn watch(&mut self, run: &mut Run<'_>, ticks: Range<Tick>, found: &mut Found<'_>) -> Result<Vec<Write>> {
        let (symbols, mut writes, had_stacks) = (run.symbols, Vec::<Write>::new(), self.needs_stacks);
        run.scan(ticks.clone(), &Probes { stacks: had_stacks, ..writes_to(self.object) }, |hit, context| {
            let (Hit::Access { pc, writes: true, by_kernel, .. }, tick) = (hit, context.tick) else {
                return ControlFlow::Continue(());
            };
            found.has_room_beside(writes.len(), tick)?;
            if !had_stacks && !found.is_user(symbols, pc, tick) {
                self.needs_stacks = true;
                return ControlFlow::Break(());
            }
            let callers = context.frames().iter().rev().map(|frame| frame.site);
            let user_pc = found.user_pc(symbols, [pc].into_iter().chain(callers), tick).unwrap_or(pc);
            let place = found.place((pc.0, user_pc.0), || {
                let plan = (self.planner)(successor(symbols, pc, tick).unwrap_or(pc), tick);
                Place::at(symbols, (pc, user_pc), tick, Arc::new(plan))
            });
            if writes.last().is_none_or(|last| last.tick != tick) {
                writes.push(Write { tick, thread: context.thread, place, by_kernel });
            }
            ControlFlow::Continue(())
        })?;
        if self.needs_stacks == had_stacks { Ok(writes) } else { self.watch(run, ticks, found) }
    }
}

impl Source for WritesSource {
    fn scan(&mut self, run: &mut Run<'_>, ticks: Range<Tick>, found: &mut Found<'_>) -> Result<()> {
        let writes = self.watch(run, ticks, found)?;
        let (Some(first), Some(last)) = (writes.first(), writes.last()) else { return Ok(()) };
        let (mut probes, mut probed, mut is_probed) = (Probes::default(), Vec::new(), FxHashSet::default());
        for write in &writes {
            let Place { pc, plan, .. } = &found.places.all[write.place as usize];
            // Where each hit is a stop, one at every call of `memcpy` costs more than asking gdb.
            if !is_probed.insert(*pc) || !run.costs().dense_scans {
                continue;
            }
            // No probe can read memory at a syscall.
            let before = Some(*pc).filter(|_| !write.by_kernel);
            for (phase, at) in
                [(Phase::Before, before), (Phase::After, successor(run.symbols, *pc, write.tick))]
            {
                if let Some(at) = at.filter(|_| plan.captures(phase)) {
                    probes.captures.push(plan.probe(phase, at));
                    probed.push((*pc, phase));
                }
            }
        }
        let mut rows = writes.iter().map(|write| {
            let mut row = Row::new(write.tick, write.thread, write.place);
            row.set(WritesSource::BY_KERNEL, write.by_kernel.into());
            row
        });
        // One instruction may be the one after a write, and itself the next write.
        let mut current = [rows.next(), rows.next()];
        let ticks = first.tick..if probed.is_empty() { first.tick } else { last.tick + 2 };
        run.each(ticks, &probes, |hit, context| {
            let Hit::Captured { index, known, words } = hit else { return };
            while let Some(done) = current[0].filter(|row| row.tick + 1 < context.tick) {
                found.add(&done);
                current = [current[1], rows.next()];
            }
            let (pc, phase) = probed[index];
            for row in current.iter_mut().flatten() {
                let place = &found.places.all[row.place as usize];
                if row.tick + u64::from(phase == Phase::After) == context.tick && place.pc == pc {
                    place.plan.fill(row, phase, known, words);
                }
            }
        })?;
        current.into_iter().flatten().chain(rows).for_each(|row| found.add(&row));
        Ok(())
    }
}

fn successor(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> Option<GuestAddr> {
    let bytes = symbols.file_bytes(AddrRange::new(pc, LONGEST_INSTRUCTION as u64), tick)?;
    Some(Decoded::new(bytes, pc).next_pc())
}
