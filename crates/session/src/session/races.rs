//! The data races of the whole run.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use raconteur_analysis::Run;
use raconteur_analysis::late_start::coverage_gap;
pub use raconteur_analysis::races::{AccessKind, Race, RaceAccess};
use raconteur_analysis::races::{RaceCheck, by_lines, describe, why_unchecked};
use raconteur_core::prose::counted;
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::write_page_notes;
use super::{Answer, Result, Session};

/// A page of the process's data races.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Races {
    /// How many pairs of lines raced.
    pub total: usize,
    /// The page. Each is the first race of its two lines, and those with a free come first.
    pub items: Vec<Race>,
    /// What is left out, if anything is.
    pub caveat: Option<String>,
}

impl Session {
    /// The accesses by two threads that nothing orders, once for each pair of lines.
    pub async fn races(&mut self, page: Range<usize>) -> Result<Races> {
        let replay = self.replay("`races`")?.clone();
        if replay.trace().is_by_rr() {
            bail!(
                "`races` needs every access, which rr cannot give in time; record with the built-in recorder"
            );
        }
        let all = match self.queries.races.get(&replay.stream()) {
            Some(known) => known.clone(),
            None => {
                let heap = self.heap_log().await?;
                let find = move |mut run: Run<'_>| {
                    if let Some(why) = why_unchecked(run.symbols) {
                        bail!("{why}");
                    }
                    let check = RaceCheck::of(&mut run, &heap)?;
                    let (races, is_cut) = by_lines(&mut run, &check.races)?;
                    let cut = is_cut.then(|| "There are too many to list them all.".to_owned());
                    let items = describe(&mut run, &heap, &races)?;
                    let caveat =
                        check.gap(run.symbols).or(cut).or(run.history.late_start().map(coverage_gap));
                    Ok(Races { total: items.len(), items, caveat })
                };
                let all = Arc::new(replay.query(&self.progress, find).await?);
                self.queries.races.insert(replay.stream(), all.clone());
                all
            }
        };
        let items = all.items.iter().take(page.end).skip(page.start).cloned().collect();
        Ok(self.tell(Races { total: all.total, items, caveat: all.caveat.clone() }))
    }
}

impl Answer for Races {
    fn sentence(&self) -> String {
        format!("Found {}.", counted(self.total, "data race"))
    }
}

impl Display for Races {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Race { variable, count, earlier, later, .. } in &self.items {
            writeln!(f, "{variable}, {}\n  {earlier}\n  {later}", counted(*count as usize, "time"))?;
        }
        write_page_notes(f, self.items.len(), self.total, &self.caveat)
    }
}
