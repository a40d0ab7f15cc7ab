//! How often each line ran, and when.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use raconteur_analysis::query::{LineTally, count_lines, lines_of};
use raconteur_analysis::{Run, late_start};
use raconteur_core::model::{Direction, Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::symbols::LineSpan;
use raconteur_core::timeline::{Context, Hit, Probes};
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::{brief, write_page_notes};
use super::{Answer, Result, Session};

/// A page of the lines that ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct LineCounts {
    /// How many lines ran.
    pub total: usize,
    /// The page, in order of file and line.
    pub items: Vec<LineCount>,
    /// If a file was named, those of its lines that have code and never ran.
    pub never_ran: Vec<u32>,
    /// What is left out, if anything is.
    pub caveat: Option<String>,
}

/// One line that ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct LineCount {
    /// When it first ran.
    pub tick: Tick,
    /// The thread that ran it then.
    pub thread: ThreadId,
    /// The line.
    pub site: Site,
    /// Its file, as it was when the program was built.
    pub path: String,
    /// Its number.
    pub line: u32,
    /// How often it ran, in all threads.
    pub count: u64,
}

impl Session {
    /// How often each line of a file ran in the whole run, or each line of the user's.
    pub async fn line_counts(&mut self, file: Option<&str>, page: Range<usize>) -> Result<LineCounts> {
        let tallies = self.line_tallies(file).await?;
        let ran = || tallies.iter().filter_map(|tally| Some((tally, tally.first?)));
        let item = |(LineTally { path, line, count, .. }, (tick, thread)): (&LineTally, _)| {
            let (site, path) = (Site::at_line(path, *line), path.to_string_lossy().into_owned());
            LineCount { tick, thread, site, path, line: *line, count: *count }
        };
        let never_ran =
            tallies.iter().filter(|tally| file.is_some() && tally.count == 0).map(|tally| tally.line);
        let items = ran().take(page.end).skip(page.start).map(item).collect();
        let caveat = self.late_start().map(late_start::caveat);
        Ok(LineCounts { total: ran().count(), items, never_ran: never_ran.collect(), caveat })
    }

    /// The nearest of the runs of a line that [`Session::line_counts`] counts, before or after the position.
    #[doc(hidden)]
    pub async fn line_run(&mut self, file: &str, line: u32, direction: Direction) -> Result<Option<Tick>> {
        let tallies = self.line_tallies(Some(file)).await?;
        let ran = tallies.iter().filter(|tally| tally.line == line && tally.count > 0);
        let probes =
            Probes { executed: ran.flat_map(|tally| tally.pcs.clone()).collect(), ..Probes::default() };
        let (replay, now) = (self.replay("`line_counts`")?, self.position.tick);
        let ticks = match direction {
            _ if probes.executed.is_empty() => return Ok(None),
            Direction::Forward => now + 1..replay.end(),
            Direction::Backward => replay.history().start..now,
        };
        let pick = |hit: Hit<'_>, context: &mut Context<'_>| {
            matches!(hit, Hit::Executed { .. }).then_some(context.tick)
        };
        replay
            .query(&self.progress, move |mut run| Ok(run.find((ticks, direction), &probes, 1, pick)?.pop()))
            .await
    }

    async fn line_tallies(&mut self, file: Option<&str>) -> Result<Arc<[LineTally]>> {
        let replay = self.replay("`line_counts`")?.clone();
        let key = (replay.stream(), file.map(|file| file.trim_start_matches("./").to_owned()));
        if let Some(known) = self.queries.line_tallies.get(&key) {
            return Ok(known.clone());
        }
        let file = key.1.clone();
        let count = move |mut run: Run<'_>| {
            let is_wanted =
                |row: &LineSpan| file.as_ref().map_or(row.is_user, |file| row.path.ends_with(file));
            let lines = lines_of(run.symbols, is_wanted);
            match (&file, lines.iter().find(|code| code.path != lines[0].path)) {
                (None, _) if lines.is_empty() => bail!("the program has no lines to count; build it with -g"),
                (Some(file), _) if lines.is_empty() => {
                    bail!("no code comes from a file `{file}`; `line_counts` alone lists every file's lines")
                }
                (Some(file), Some(other)) => {
                    bail!(
                        "`{file}` may be {} or {}; give more of its path",
                        lines[0].path.display(),
                        other.path.display()
                    )
                }
                _ => count_lines(&mut run, &lines),
            }
        };
        let tallies: Arc<[LineTally]> = replay.query(&self.progress, count).await?.into();
        self.queries.line_tallies.insert(key, tallies.clone());
        Ok(tallies)
    }
}

impl Answer for LineCounts {
    fn sentence(&self) -> String {
        format!("Counted how often this process ran {}.", counted(self.total, "line"))
    }
}

impl Display for LineCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for LineCount { tick, site, count, .. } in &self.items {
            writeln!(f, "{count:>10}  {site}, first at tick {tick}")?;
        }
        let lines: Vec<_> = self.never_ran.iter().map(u32::to_string).collect();
        let scope = if self.caveat.is_some() { "trace" } else { "process" };
        let never_ran =
            (!lines.is_empty()).then(|| brief(&format!("never ran in this {scope}: {}", lines.join(", "))));
        let notes = Vec::from_iter(never_ran.into_iter().chain(self.caveat.clone()));
        write_page_notes(f, self.items.len(), self.total, &(!notes.is_empty()).then(|| notes.join("; ")))
    }
}
