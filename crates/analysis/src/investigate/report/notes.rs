//! Gathers the narration and the coverage, so that a report never passes a run that was not looked at.

use std::panic::{AssertUnwindSafe, catch_unwind};

use raconteur_core::model::{Coverage, Progress, Tick};
use raconteur_core::{Error, Result, prose};

use crate::investigate::case::Case;
use crate::late_start::coverage_gap;

/// What has been said and seen so far.
#[derive(Default)]
pub struct Notes {
    pub(super) narration: Vec<(Tick, String)>,
    pub(super) coverage: Vec<Coverage>,
    /// The names of the investigators that failed.
    pub(super) unfinished: Vec<String>,
    /// How many of the case's analyses are in here.
    gathered: usize,
    /// The first tick of a trace that starts in the middle of the run.
    pub(super) late_start: Option<Tick>,
    /// Whoever waits for the report sees each sentence at once.
    progress: Progress,
}

impl Notes {
    pub fn new(progress: Progress) -> Notes {
        Notes { progress, ..Notes::default() }
    }

    /// Gives `inquiry` its time. One that fails is noted, and has found nothing.
    pub fn attempt<T: Default>(
        &mut self,
        name: &str,
        case: &mut Case<'_>,
        inquiry: impl FnOnce(&mut Case<'_>) -> Result<T>,
    ) -> Result<T> {
        case.run.allow(case.limits.time);
        let outcome = catch_unwind(AssertUnwindSafe(|| inquiry(case)));
        self.gather(case);
        let failure = match outcome {
            Ok(Ok(found)) => return Ok(found),
            Ok(Err(Error::Cancelled)) => return Err(Error::Cancelled),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it panicked".to_owned(),
        };
        self.note_failure(name, &failure, case.final_tick());
        Ok(T::default())
    }

    /// Takes up the analyses that have finished since the last call.
    fn gather(&mut self, case: &Case<'_>) {
        for analysis in &case.analyses()[self.gathered..] {
            analysis.coverage().iter().for_each(|entry| self.cover(entry.clone()));
            analysis.narration().iter().for_each(|(tick, sentence)| self.narrate(*tick, sentence));
        }
        self.gathered = case.analyses().len();
    }

    fn note_failure(&mut self, investigator: &str, failure: &str, end: Tick) {
        let sentence = format!("The {investigator} investigator could not finish: {failure}.");
        self.unfinished.push(investigator.to_owned());
        self.cover(Coverage::skipped(investigator, &sentence));
        self.narrate(end, &sentence);
    }

    pub(super) fn narrate(&mut self, tick: Tick, sentence: &str) {
        self.progress.tell(prose::printable(sentence));
        self.narration.push((tick, sentence.to_owned()));
    }

    /// Of two entries for one check, the first that is incomplete stands.
    fn cover(&mut self, entry: Coverage) {
        match self.coverage.iter_mut().find(|known| known.check == entry.check) {
            Some(known) if known.complete => *known = entry,
            Some(_) => {}
            None => self.coverage.push(entry),
        }
    }

    /// The entries as the report has them. No check saw what came before the trace.
    pub(super) fn final_coverage(&self) -> Vec<Coverage> {
        let Some(start) = self.late_start else { return self.coverage.clone() };
        self.coverage.iter().map(|entry| entry.clone().starting_at(start, &coverage_gap(start))).collect()
    }

    /// The reasons for which checks are incomplete, each once.
    pub(super) fn gaps(&self) -> Vec<&str> {
        let mut gaps = Vec::new();
        for why in self.coverage.iter().filter_map(|entry| entry.why.as_deref()) {
            if !gaps.contains(&why) {
                gaps.push(why);
            }
        }
        gaps
    }
}
