//! The result of the [race check](crate::races).

use raconteur_core::model::{Coverage, Tick};
use raconteur_core::{Result, prose};

use crate::investigate::case::{Analysis, Case};
use crate::investigate::coverage::RACES;
use crate::races::{RaceCheck, threaded_ticks, why_unwatched};

/// What the race check saw. Its coverage is that of `races`, and a run with one thread has none.
#[derive(Default)]
pub struct CheckedRaces {
    pub(crate) check: RaceCheck,
    coverage: Option<Coverage>,
    narration: Option<(Tick, String)>,
}

impl Analysis for CheckedRaces {
    fn compute(case: &mut Case<'_>) -> Result<CheckedRaces> {
        let skipped =
            |why| CheckedRaces { coverage: Some(Coverage::skipped(RACES, why)), ..CheckedRaces::default() };
        if let Some(why) = why_unwatched(&case.run) {
            return Ok(skipped(format!("Races were not looked for, since {why}.")));
        }
        let Some(ticks) = threaded_ticks(&case.run) else { return Ok(CheckedRaces::default()) };
        if !case.run.costs().dense_scans {
            let why = format!(
                "On {} races are not looked for; the built-in recorder looks for them.",
                case.run.backend()
            );
            return Ok(skipped(why));
        }
        let check = RaceCheck::of(&mut case.run, &case.heap)?;
        // What it saw is worth looking into, even if it ran out of time.
        case.run.allow(case.limits.time);
        let coverage = match check.gap(case.run.symbols) {
            Some(why) => Coverage::partial(RACES, Tick::ZERO..check.checked_until, why),
            None => Coverage::whole(RACES, case.final_tick()),
        };
        let threads = prose::counted(case.run.history.threads.len(), "thread");
        let told = format!("Looked for races on the memory that the run's {threads} shared.");
        Ok(CheckedRaces { check, coverage: Some(coverage), narration: Some((ticks.start, told)) })
    }

    fn fallback() -> Option<CheckedRaces> {
        Some(CheckedRaces::default())
    }

    fn coverage(&self) -> &[Coverage] {
        self.coverage.as_slice()
    }

    fn narration(&self) -> &[(Tick, String)] {
        self.narration.as_slice()
    }
}
