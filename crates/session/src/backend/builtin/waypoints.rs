//! Finds the nearest stop on rr, where examining every instruction is too slow: breakpoints go where
//! a stop can lie, and the judge is shown only those.

use std::ops::{ControlFlow, Range};

use iced_x86::{Decoder, DecoderOptions};
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Progress, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Context, Frame, Hit, Probes, Timeline};
use raconteur_engine::rr;
use rustc_hash::FxHashSet;

use super::search::Search;
use super::stops::{Goal, Judge, Origin, Stop, Verdict};

/// The instructions to stop rr at.
pub struct Waypoints {
    probes: Probes,
    /// Those that begin a function.
    entries: FxHashSet<GuestAddr>,
    origin: Origin,
}

/// A waypoint that was reached.
struct Passing {
    pc: GuestAddr,
    tick: Tick,
    calls: Vec<Frame>,
}

/// The judge knows a call by its tick, which rr does not tell. The place of its return address and
/// its site do as well, and like ticks they grow with the depth.
pub fn identify(calls: &[Frame]) -> Vec<Frame> {
    let mut calls = calls.to_vec();
    for call in &mut calls {
        call.tick = Tick(!call.return_slot.0 << 16 | call.site.0 & 0xffff);
    }
    calls
}

impl Waypoints {
    /// For a move that starts at `origin.tick`.
    pub fn new(
        goal: Goal,
        origin: &Origin,
        symbols: &Symbols,
        timeline: &mut dyn Timeline,
        progress: &Progress,
    ) -> Result<Waypoints> {
        let (tick, mut places) = (origin.tick, Vec::new());
        let mut sites: Vec<GuestAddr> = origin.calls.iter().map(|call| call.site).collect();
        if matches!(goal, Goal::UserCode | Goal::OutwardInstruction) {
            for near in [tick.back(1), tick, tick + 1] {
                sites.extend(timeline.undated_frames_at(near, progress)?.iter().map(|call| call.site));
                timeline.seek(near, progress)?;
                places.extend(timeline.registers(timeline.thread()).map(|registers| registers.pc));
            }
            places.extend(&sites);
        }
        if !matches!(goal, Goal::Line | Goal::OutwardLine) {
            places.extend(sites.iter().filter_map(|&site| after(site, symbols, tick)));
        }
        let is_inlined = symbols.frames(origin.pc, tick).len() > origin.inner + 1;
        let own = (goal != Goal::Caller || is_inlined).then_some(origin.pc);
        let code: Vec<(AddrRange, Tick)> = match goal {
            Goal::Line | Goal::UserCode => {
                symbols.user_modules().map(|module| (module.range, module.alive.end)).collect()
            }
            _ => (sites.into_iter().chain(own).filter(|&pc| symbols.is_user(pc, tick)))
                .collect::<FxHashSet<_>>()
                .into_iter()
                .filter_map(|pc| Some((symbols.symbol_at(pc, tick)?.range, tick)))
                .collect(),
        };
        let mut entries = FxHashSet::default();
        for (range, tick) in code {
            let rows = symbols.lines_in(range, tick).into_iter();
            for pc in rows.filter(|row| goal == Goal::Caller || row.is_user).map(|row| row.range.start) {
                let function =
                    symbols.symbol_at(pc, tick).filter(|function| !function.name.contains(".cold"));
                entries.extend(function.map(|function| function.range.start));
                places.push(pc);
            }
        }
        places.extend(&entries);
        let probes = Probes { executed: places, stacks: true, allows_gaps: true, ..Probes::default() };
        Ok(Waypoints { probes, entries, origin: origin.clone() })
    }
}

/// The instruction after the one at `pc`.
fn after(pc: GuestAddr, symbols: &Symbols, tick: Tick) -> Option<GuestAddr> {
    let bytes = symbols.file_bytes(AddrRange::new(pc, 15), tick)?;
    let instruction = Decoder::with_ip(64, bytes, pc.0, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then(|| GuestAddr(instruction.next_ip()))
}

impl Search<'_> {
    pub(super) fn forward_by(&mut self, waypoints: &Waypoints, range: Range<Tick>) -> Result<Option<Stop>> {
        let (judge, thread, mut found) = (&mut self.judge, self.thread, None);
        let Origin { pc, tick, calls, .. } = &waypoints.origin;
        judge.lose_track();
        judge.assume_within(*pc, *tick, calls);
        let mut gap = None;
        let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            // If many turns of a loop had no stop, nor have the rest.
            if matches!(hit, Hit::Gap) && context.tick.since(range.start) < rr::STEPS_BEFORE_LEAP as u64 / 2 {
                gap = Some(context.tick);
                return ControlFlow::Break(());
            }
            let passing = Passing::of(hit, context).filter(|_| thread.is_none_or(|it| it == context.thread));
            match passing.map(|passing| passing.show(judge, waypoints)) {
                Some(Verdict::Stop(stop)) => found = Some(stop),
                _ => return ControlFlow::Continue(()),
            }
            ControlFlow::Break(())
        };
        self.replayer.scan(range.start + 1..range.end, &waypoints.probes, &mut observer, self.progress)?;
        gap.map_or(Ok(found), |tick| Err(rr::hidden_by_gap(tick).into()))
    }

    /// Whether a statement begins a line shows only with the waypoint before it.
    pub(super) fn backward_by(
        &mut self,
        waypoints: &Waypoints,
        range: Range<Tick>,
        mut accept: impl FnMut(&Stop) -> bool,
    ) -> Result<Option<Stop>> {
        let (judge, thread, mut found) = (&mut self.judge, self.thread, None);
        let (mut undecided, mut gap): (Option<Passing>, _) = (None, None);
        let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            let passing = Passing::of(hit, context).filter(|_| thread.is_none_or(|it| it == context.thread));
            judge.lose_track();
            if matches!(hit, Hit::Gap) {
                // What a loop leads out to begins a line.
                found =
                    undecided.take().and_then(|after| after.show_afresh(judge).stop()).filter(&mut accept);
                gap = Some(context.tick);
                return ControlFlow::Break(());
            }
            let Some(passing) = passing else { return ControlFlow::Continue(()) };
            let own = passing.show(judge, waypoints);
            let later = undecided
                .take_if(|_| !matches!(own, Verdict::Pass) || waypoints.entries.contains(&passing.pc));
            let later = later.map(|later| later.show(judge, waypoints));
            if matches!(own, Verdict::Undecided) {
                undecided = Some(passing);
            }
            found = later.into_iter().chain([own]).find_map(|verdict| verdict.stop().filter(&mut accept));
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        self.replayer.scan_back(range, &waypoints.probes, &mut observer, self.progress)?;
        gap.filter(|_| found.is_none()).map_or(Ok(found), |tick| Err(rr::hidden_by_gap(tick).into()))
    }
}

impl Passing {
    fn of(hit: Hit<'_>, context: &Context<'_>) -> Option<Passing> {
        let Hit::Executed { registers } = hit else { return None };
        Some(Passing { pc: registers.pc, tick: context.tick, calls: identify(context.frames()) })
    }

    fn show(&self, judge: &mut Judge, waypoints: &Waypoints) -> Verdict {
        // One call from a site cannot be told from the next, so each entry starts afresh.
        if waypoints.entries.contains(&self.pc) {
            return self.show_afresh(judge);
        }
        judge.judge(self.pc, self.tick, &self.calls)
    }

    fn show_afresh(&self, judge: &mut Judge) -> Verdict {
        judge.lose_track();
        judge.assume_within(GuestAddr(0), self.tick, &self.calls);
        judge.judge(self.pc, self.tick, &self.calls)
    }
}

impl Verdict {
    fn stop(self) -> Option<Stop> {
        if let Verdict::Stop(stop) = self { Some(stop) } else { None }
    }
}
