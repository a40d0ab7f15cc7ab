//! The branches of another run of the same build, which passed. They add to the control group.
//!
//! A short run does nearly everything for the first time, so being new says little in it. What a passing run
//! also did is not new. Modules load at other addresses in each run, so a branch is known by its file and offset.

use std::ffi::OsString;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use rustc_hash::FxHashMap;

use super::branch_history::BranchHistory;
use crate::Run;

/// How often each branch went each way in a run that passed.
pub struct PassingRun {
    /// Its trace, for the narration.
    pub name: String,
    times: FxHashMap<(OsString, u64), [usize; 2]>,
}

impl PassingRun {
    /// `None` where the timeline cannot afford it.
    pub fn read(run: &mut Run<'_>, name: String) -> Result<Option<PassingRun>> {
        let history = BranchHistory::read(run, Tick::ZERO, None)?;
        let place = |(pc, tick, times)| Some((place_of(run.symbols, pc, tick)?, times));
        let times: FxHashMap<_, _> = history.totals().filter_map(place).collect();
        Ok((!times.is_empty()).then_some(PassingRun { name, times }))
    }

    /// How often it did not take, and took, the branch that another run has at `pc`.
    pub(super) fn times(&self, symbols: &Symbols, pc: GuestAddr, tick: Tick) -> Option<[usize; 2]> {
        self.times.get(&place_of(symbols, pc, tick)?).copied()
    }
}

/// A trace names its copy of a file by the hash of the contents, so a library that differs matches nothing.
fn place_of(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> Option<(OsString, u64)> {
    let module = symbols.module_at(pc, tick)?;
    Some((module.file.file_name()?.to_owned(), pc.offset_from(module.range.start)))
}
