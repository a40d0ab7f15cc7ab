//! How often each line ran.
//!
//! Each statement of a line is counted, and the line ran as often as the one that ran most. So the head of a loop
//! of five turns ran six times, as gcov has it. The copies of a function add up.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, ThreadId, Tick};
use raconteur_core::timeline::{Capture, Probes};

use super::LineCode;
use super::log::each_capture;
use crate::Run;

#[derive(Clone, Debug)]
pub struct LineTally {
    pub path: Arc<Path>,
    pub line: u32,
    pub count: u64,
    /// When it first ran.
    pub first: Option<(Tick, ThreadId)>,
    /// The instructions that were counted.
    pub pcs: Vec<GuestAddr>,
}

/// In order of file and line.
pub fn count_lines(run: &mut Run<'_>, lines: &[LineCode]) -> Result<Vec<LineTally>> {
    let (mut probes, mut owners, mut counts) = (Probes::default(), Vec::new(), Vec::new());
    for code in lines {
        for copies in &code.statements {
            probes.captures.extend(copies.iter().map(|spot| Capture::at(spot.pc)));
            owners.extend(copies.iter().map(|_| (counts.len(), code.during.start..=code.during.end)));
            counts.push((0u64, None));
        }
    }
    each_capture(run, Tick::ZERO..run.end(), &probes, |index, moment, _, _| {
        let (statement, during) = &owners[index];
        if during.contains(&moment.0) {
            let (count, first) = &mut counts[*statement];
            *count += 1;
            first.get_or_insert(moment);
        }
        ControlFlow::Continue(())
    })?;
    let (mut tallies, mut rest) = (BTreeMap::new(), &counts[..]);
    for LineCode { path, line, statements, .. } in lines {
        let own;
        (own, rest) = rest.split_at(statements.len());
        let Some(((count, _), copies)) =
            own.iter().zip(statements).rev().max_by_key(|((count, _), _)| *count)
        else {
            continue;
        };
        let none = || LineTally { path: path.clone(), line: *line, count: 0, first: None, pcs: Vec::new() };
        let tally = tallies.entry((path.clone(), *line)).or_insert_with(none);
        tally.count += count;
        tally.first = own.iter().filter_map(|&(_, first)| first).chain(tally.first).min();
        tally.pcs.extend(copies.iter().map(|spot| spot.pc));
    }
    Ok(tallies.into_values().collect())
}
