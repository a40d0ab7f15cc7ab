//! A row for each time that one of some instructions is about to run.

use std::ops::{ControlFlow, Range};

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, ThreadId, Tick};
use raconteur_core::timeline::{Capture, Hit, Probes};
use raconteur_core::trace::crashed;

use super::{Found, Phase, Place, Row, Source};
use crate::Run;

pub struct LogSource {
    /// Each with the ticks at which its code is loaded.
    points: Vec<(Place, Range<Tick>)>,
    probes: Probes,
}

impl LogSource {
    pub fn new(points: Vec<(Place, Range<Tick>)>) -> LogSource {
        let capture = |(Place { plan, pc, .. }, _): &(Place, _)| {
            let test = plan.condition.as_ref().and_then(|condition| condition.test.clone());
            Capture { test, ..plan.probe(Phase::Before, *pc) }
        };
        LogSource {
            probes: Probes { captures: points.iter().map(capture).collect(), ..Probes::default() },
            points,
        }
    }
}

impl Source for LogSource {
    fn scan(&mut self, run: &mut Run<'_>, ticks: Range<Tick>, found: &mut Found<'_>) -> Result<()> {
        let numbered = self.points.iter().zip(0..);
        let places: Vec<_> =
            numbered.map(|((place, _), index)| found.place((index, 0), || place.clone())).collect();
        each_capture(run, ticks, &self.probes, |index, (tick, thread), known, words| {
            found.has_room(tick)?;
            let (place, during) = &self.points[index];
            if tick < during.start || during.end < tick {
                return ControlFlow::Continue(());
            }
            // A log's words are its one probe's, so most hits need no `Row`.
            if place.plan.holds(|index| (known >> index & 1 != 0).then(|| words[index])) == Some(true) {
                found.rows.push_words((tick, thread), places[index], known, words);
            } else {
                let mut row = Row::new(tick, thread, places[index]);
                place.plan.fill(&mut row, Phase::Before, known, words);
                found.add(&row);
            }
            ControlFlow::Continue(())
        })
    }
}

/// Shows `observer` each [`Hit::Captured`] of `ticks`. If they reach to a crash, that includes the instruction
/// that crashed, which no scan runs.
pub(super) fn each_capture(
    run: &mut Run<'_>,
    ticks: Range<Tick>,
    probes: &Probes,
    mut observer: impl FnMut(usize, (Tick, ThreadId), u32, &[u64]) -> ControlFlow<()>,
) -> Result<()> {
    let (end, mut flow) = (ticks.end, ControlFlow::Continue(()));
    run.scan(ticks, probes, |hit, context| {
        if let Hit::Captured { index, known, words } = hit {
            flow = observer(index, (context.tick, context.thread), known, words);
        }
        flow
    })?;
    let (history, is_at_end) = (run.history, flow.is_continue() && end == run.end());
    let Some(registers) = history.final_registers.filter(|_| is_at_end && crashed(&history.ending)) else {
        return Ok(());
    };
    for (index, capture) in
        probes.captures.iter().enumerate().filter(|(_, capture)| capture.pc == registers.pc)
    {
        let state = run.state_at(end)?;
        let read_word = |address: GuestAddr| {
            let mut word = [0; 8];
            (state.read_memory(address, &mut word) == word.len()).then(|| u64::from_le_bytes(word))
        };
        if let Some((known, words)) = capture.interpret(&registers, &read_word) {
            _ = observer(index, (end, history.thread_at(end)), known, &words);
        }
    }
    Ok(())
}
