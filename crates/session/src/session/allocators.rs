//! The `suggest_allocators` operation.

use std::fmt::{self, Display};

use raconteur_analysis::Run;
use raconteur_analysis::heap::suggest_allocators;
use raconteur_core::Result;
use raconteur_core::model::Tick;
use raconteur_core::prose::counted;
use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Session};

/// The allocators that are followed, and those that could be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct AllocatorSuggestions {
    /// The functions that the run called and that are followed already.
    pub in_use: Vec<String>,
    /// Values for `--allocator`, guessed from the functions' names, arguments and results.
    pub suggestions: Vec<String>,
    /// In a run with over a million calls of such functions, the tick at which the search stopped.
    pub stopped_at: Option<Tick>,
}

impl Session {
    /// The allocators that are followed, and the user's functions that behave like others.
    pub async fn suggest_allocators(&mut self) -> Result<AllocatorSuggestions> {
        let heap = self.heap_log().await?;
        let calls = heap.records().iter().flat_map(|record| [Some(record.allocated), record.freed]).flatten();
        let names: FxHashSet<&str> = calls.map(|call| heap.allocator(&call).name.as_str()).collect();
        let mut in_use: Vec<String> = names.into_iter().map(str::to_owned).collect();
        in_use.sort();
        let replay = self.replay("`suggest_allocators`")?;
        let search = move |mut run: Run<'_>| suggest_allocators(&mut run, &heap);
        let (found, stopped_at) = replay.query(&self.progress, search).await?;
        let suggestions = found.iter().map(ToString::to_string).collect();
        Ok(self.tell(AllocatorSuggestions { in_use, suggestions, stopped_at }))
    }
}

impl Answer for AllocatorSuggestions {
    fn sentence(&self) -> String {
        let (known, more) =
            (counted(self.in_use.len(), "allocator function"), counted(self.suggestions.len(), "other"));
        format!("The run used {known}, and {more} behaved like one.")
    }
}

impl Display for AllocatorSuggestions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let followed = if self.in_use.is_empty() { "none".into() } else { self.in_use.join(", ") };
        writeln!(f, "followed: {followed}")?;
        self.suggestions.iter().try_for_each(|spec| writeln!(f, "try: --allocator '{spec}'"))?;
        let Some(tick) = self.stopped_at else { return Ok(()) };
        writeln!(f, "(calls after tick {tick} were not looked at)")
    }
}
