//! The calls that the user's code made or took, as a tree and as a chart.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use raconteur_analysis::query::{CallTreeSource, FlameCall, Table, flame_chart};
use raconteur_core::model::{Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::symbols::without_template_arguments;
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::write_page_notes;
use super::queries::{OpenQuery, Query, ShownRow};
use super::{Answer, Result, Session, TickRange};

/// Deeper calls are indented no further.
const MOST_INDENTED: u32 = 30;

/// A page of the calls that the user's code made or took.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CallTree {
    /// How many there are in the ticks and to the depth that were asked for.
    pub total: usize,
    /// The page, in the order in which they were made, so each is followed by its own calls.
    pub items: Vec<TreeCall>,
}

/// One call. An inlined function makes none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct TreeCall {
    /// The tick of the call.
    pub tick: Tick,
    /// The calling thread.
    pub thread: ThreadId,
    /// Where it was made.
    pub site: Site,
    /// The function that was called, or its site if it has no name.
    pub function: String,
    /// How many such calls are open around it in its thread.
    pub depth: u32,
    /// The tick at which it returned, if it did so in those ticks.
    pub returned_tick: Option<Tick>,
}

/// One bar of a flame chart: a call, or several that are too short to tell apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlameSpan {
    pub thread: ThreadId,
    pub depth: u32,
    /// That of the longest call.
    pub function: Arc<str>,
    pub is_user: bool,
    pub range: TickRange,
    pub calls: u64,
}

impl Session {
    /// The calls that were made from one tick and before another, by default in the whole run, down to `depth`.
    pub async fn call_tree(
        &mut self,
        from: Option<Tick>,
        to: Option<Tick>,
        depth: Option<u32>,
        page: Range<usize>,
    ) -> Result<CallTree> {
        let (open, rows) = self.answer(&Query::CallTree { from, to, depth }, page).await?;
        let call = |ShownRow { row, place, .. }| TreeCall {
            tick: row.tick,
            thread: row.thread,
            site: place.site,
            function: place.function.unwrap_or_default(),
            depth: row.word(CallTreeSource::DEPTH).unwrap_or(0) as u32,
            returned_tick: row.word(CallTreeSource::RETURNED).map(Tick),
        };
        Ok(self.tell(CallTree { total: open.status().rows, items: rows.into_iter().map(call).collect() }))
    }

    /// The same calls in `range`, for a chart so many columns wide: by thread, then by depth, then in order of time.
    #[doc(hidden)]
    pub async fn flame_chart(&self, range: TickRange, columns: usize) -> Result<Vec<FlameSpan>> {
        let replay = self.replay("a flame chart")?;
        let ticks = range.first.min(replay.end())..(range.last + 1).min(replay.end());
        let calls =
            replay.query(&self.progress, move |mut run| flame_chart(&mut run, ticks, columns)).await?;
        let span = |FlameCall { thread, depth, function, is_user, first, last, calls }| FlameSpan {
            thread,
            depth,
            function,
            is_user,
            range: TickRange { first, last: last.min(range.last) },
            calls,
        };
        Ok(calls.into_iter().map(span).collect())
    }

    pub(super) fn open_call_tree(
        &self,
        query: &Query,
        (from, to): (Option<Tick>, Option<Tick>),
        depth: Option<u32>,
    ) -> Result<OpenQuery> {
        let Range { start, end } = self.replay("`call_tree`")?.history().ticks();
        let ticks = from.unwrap_or(start).max(start)..to.unwrap_or(end).min(end);
        if ticks.start > ticks.end {
            bail!(
                "--from must come before --to, and the trace goes from tick {start} to {end}; give other ticks"
            );
        }
        let table = Table::new(CallTreeSource::new(depth.unwrap_or(u32::MAX)), ticks);
        Ok(OpenQuery::new(query, CallTreeSource::COLUMNS.map(String::from).into(), table))
    }
}

impl Answer for CallTree {
    fn sentence(&self) -> String {
        format!("The user's code made or took {}.", counted(self.total, "call"))
    }
}

impl Display for CallTree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shallowest = self.items.iter().map(|call| call.depth).min().unwrap_or(0);
        for TreeCall { tick, thread, site, function, depth, returned_tick } in &self.items {
            let indent = "  ".repeat((depth - shallowest).min(MOST_INDENTED) as usize);
            let until = returned_tick.map_or_else(|| "on".to_owned(), |tick| format!("to {tick}"));
            writeln!(
                f,
                "{indent}{} (tick {tick} {until}, thread {thread}, {site})",
                without_template_arguments(function)
            )?;
        }
        write_page_notes(f, self.items.len(), self.total, &None)
    }
}
