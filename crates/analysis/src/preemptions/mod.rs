//! Where to preempt threads, so that a run which passed may fail the next time.
//!
//! The race check knows the accesses whose order is left to chance, and the halves of each check-then-act. `critical_sections`
//! adds the places at which threads take the same lock, since a program with no race may still count on who comes first.
//!
//! An access is not always the place to stop. An instruction in `memcpy` or in `std::atomic::load` serves the whole
//! program, so the stop is at the user's call. And a thread that is stopped with a lock held keeps the others out, so
//! between the halves of a check-then-act the stop is before the second half takes its lock.

mod critical_sections;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Capture, Hit, Probes};

use crate::Run;
use crate::heap::HeapLog;
use crate::races::{Access, Window, WindowKind, threaded_ticks, windows};
use critical_sections::CriticalSections;

/// Of each kind. Each may cost a look at two stacks.
const MOST_WINDOWS: usize = 64;
const TIME_TO_FINISH: Duration = Duration::from_secs(10);
/// A call that was made longer ago does too much else to stand for an access.
const OLDEST_CALL: u64 = 100_000;

/// Two places that two threads should be brought to at once. They may be the same.
#[derive(Clone, Copy, Debug)]
pub struct Preemption {
    pub kind: PreemptionKind,
    /// In the order of this run.
    pub stops: [Stop; 2],
}

/// Why the order there may matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptionKind {
    Race,
    /// Both stops are the one place between a check and its act.
    Split,
    /// Each is about to take the lock that the other holds.
    Inversion,
    /// One is about to take a lock that the other holds, who is about to take a third. It may be part of a cycle.
    Chain,
    /// Two accesses to one place, which are atomic or which a lock protects.
    Handover,
    /// They use the same lock or condition variable.
    Contention,
}

/// An instruction before which to stop a thread.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub pc: GuestAddr,
    /// When it ran.
    pub tick: Tick,
    /// The access, call or unlock with which its thread has done what matters.
    pub last: GuestAddr,
    /// How often it ran once there were threads, or 0 if there was no time to count.
    pub hits: u64,
}

impl Stop {
    fn at(pc: GuestAddr, tick: Tick) -> Stop {
        Stop { pc, tick, last: pc, hits: 0 }
    }

    /// The instruction after the last.
    pub fn end(&self, symbols: &Symbols) -> Option<GuestAddr> {
        let bytes = symbols.file_bytes(AddrRange::new(self.last, LONGEST_INSTRUCTION as u64), self.tick)?;
        Some(Decoded::new(bytes, self.last).next_pc())
    }
}

/// Adds to `found` as it goes, so that a time limit loses only the rest. The cheapest are looked for first.
pub fn find_preemptions(run: &mut Run<'_>, found: &mut Vec<Preemption>) -> Result<()> {
    let Some(ticks) = threaded_ticks(run) else { return Ok(()) };
    let sections = CriticalSections::of(run, ticks.clone())?;
    found.extend(sections.preemptions());
    let heap = HeapLog::collect(run, &[])?;
    let windows = windows(run, &heap)?;
    // The check may have used up its time, and still have found some.
    run.allow(Some(TIME_TO_FINISH));
    let of_each_kind = windows.chunk_by(|one, next| one.kind == next.kind);
    for &Window { kind, first, second } in of_each_kind.flat_map(|kind| kind.iter().take(MOST_WINDOWS)) {
        let mut add = |kind, stops| found.push(Preemption { kind, stops });
        match (kind, [first, second].map(|access| sections.around(access.tick))) {
            (WindowKind::Split, [_, Some(section)]) if section.tick > first.tick => {
                add(PreemptionKind::Split, [section; 2]);
            }
            (WindowKind::Split, _) => {
                let between = Some(stop_for(run, second)?).filter(|stop| stop.tick > first.tick);
                add(PreemptionKind::Split, [between.unwrap_or(Stop::at(second.pc, second.tick)); 2]);
            }
            (WindowKind::Handover, [Some(one), Some(other)]) => add(PreemptionKind::Handover, [one, other]),
            (WindowKind::Handover, _) => {
                add(PreemptionKind::Handover, [stop_for(run, first)?, stop_for(run, second)?]);
            }
            (WindowKind::Race, _) => {
                let stops = [stop_for(run, first)?, stop_for(run, second)?];
                add(PreemptionKind::Race, stops);
                // Two calls of `push_back` go wrong only if one is preempted inside.
                if stops.map(|stop| stop.pc) != [first.pc, second.pc] {
                    add(PreemptionKind::Race, [first, second].map(|access| Stop::at(access.pc, access.tick)));
                }
            }
        }
    }
    count_hits(run, ticks, found)
}

fn count_hits(run: &mut Run<'_>, ticks: Range<Tick>, found: &mut [Preemption]) -> Result<()> {
    let pcs = Vec::from_iter(BTreeSet::from_iter(found.iter().flat_map(|it| it.stops.map(|stop| stop.pc))));
    let probes = Probes { captures: pcs.iter().map(|&pc| Capture::at(pc)).collect(), ..Probes::default() };
    let mut hits = vec![0; pcs.len()];
    run.each(ticks, &probes, |hit, _| {
        if let Hit::Captured { index, .. } = hit {
            hits[index] += 1;
        }
    })?;
    for stop in found.iter_mut().flat_map(|it| &mut it.stops) {
        stop.hits = pcs.binary_search(&stop.pc).map_or(0, |index| hits[index]);
    }
    Ok(())
}

/// The access if it is in the user's code, or else the user's call that led to it.
fn stop_for(run: &mut Run<'_>, Access { pc, tick, .. }: Access) -> Result<Stop> {
    if run.symbols.is_user(pc, tick) {
        return Ok(Stop::at(pc, tick));
    }
    let calls = run.calls(tick)?;
    let mut recent = calls.iter().rev().take_while(|call| tick.since(call.tick) <= OLDEST_CALL);
    let users = recent.find(|call| run.symbols.is_user(call.site, tick));
    Ok(users.map_or(Stop::at(pc, tick), |call| Stop::at(call.site, call.tick)))
}
