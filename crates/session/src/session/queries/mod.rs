//! Runs the questions whose answer is a table, and keeps their rows, so that another page costs no replay.
//!
//! [`raconteur_analysis::query`] has the method, and finds the rows. What its probes could not compute is asked of
//! gdb here. The work is done in slices. An operation takes slices until its table is complete. A front end takes
//! one whenever it has nothing else to do, and meanwhile shows the rows that there are.

mod cells;
mod kept;
mod order;
mod query;
mod views;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use raconteur_analysis::query::{LineTally, Place, Row, Table};
use raconteur_analysis::{Run, late_start};
use raconteur_core::model::Tick;
use raconteur_core::prose::counted;
use raconteur_core::trace::StreamId;
use rustc_hash::FxHashMap;

use super::history::WatchedObject;
use super::{Result, Session, SessionError};
use crate::backend::Replay;
use crate::gdb::UserText;
use cells::CellKey;
pub(super) use cells::as_literal;
use order::Ordered;
pub use order::RowOrder;
pub use query::Query;
pub use views::{TablePage, TableRow};

const MAX_PAGE: usize = 1000;
/// The tables that were used last are kept.
const KEPT_TABLES: usize = 6;
/// A slice for a front end is too short to notice. An operation's are longer, since each piece costs a fork.
const SHORT_SLICE: Duration = Duration::from_millis(100);
const LONG_SLICE: Duration = Duration::from_secs(2);
const PROGRESS_UNITS: u64 = 10_000;

/// What a session remembers of its questions about the whole run.
#[derive(Default)]
pub(super) struct Queries {
    /// The one that was used last is last.
    open: Vec<(StreamId, Arc<OpenQuery>)>,
    /// By the file that was asked about, if one was.
    pub line_tallies: FxHashMap<(StreamId, Option<String>), Arc<[LineTally]>>,
    pub races: FxHashMap<StreamId, Arc<super::Races>>,
}

/// How far a query has come.
#[derive(Clone, Debug, PartialEq)]
pub struct QueryStatus {
    pub columns: Vec<String>,
    /// The rows so far.
    pub rows: usize,
    /// From 0 to 1.
    pub fraction: f64,
    pub is_complete: bool,
    /// What the rows leave out.
    pub caveat: Option<String>,
}

pub(super) struct OpenQuery {
    pub query: Query,
    pub columns: Vec<String>,
    /// What `history` is about.
    pub object: Option<WatchedObject>,
    pub caveat: Option<String>,
    late_start: Option<Tick>,
    /// The replay's thread locks it while it scans.
    state: Mutex<State>,
}

struct State {
    table: Table,
    /// What gdb has printed.
    texts: FxHashMap<CellKey, String>,
    ordered: Option<Ordered>,
    /// gdb has given the condition a value, and why it last could not.
    has_tried_condition: bool,
    condition_error: Option<String>,
}

/// A row, with all its text.
pub(super) struct ShownRow {
    pub row: Row,
    pub place: Place,
    pub cells: Vec<String>,
}

impl OpenQuery {
    pub fn new(query: &Query, columns: Vec<String>, table: Table) -> OpenQuery {
        let (texts, ordered, has_tried_condition, condition_error) = Default::default();
        let state = Mutex::new(State { table, texts, ordered, has_tried_condition, condition_error });
        OpenQuery { query: query.clone(), columns, object: None, caveat: None, late_start: None, state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> QueryStatus {
        let State { table, condition_error, .. } = &*self.state();
        let left_out = Some(table.unevaluated()).filter(|&count| count > 0).map(|count| {
            let why = condition_error.as_deref().unwrap_or(
                "a variable is optimised out, a pointer is bad, a divisor is 0, or there is no result",
            );
            format!("left out {} at which the condition has no value: {why}", counted(count, "moment"))
        });
        let caveats: Vec<_> = self
            .caveat
            .iter()
            .cloned()
            .chain(left_out)
            .chain(self.late_start.map(late_start::caveat))
            .collect();
        QueryStatus {
            columns: self.columns.clone(),
            rows: table.count(),
            fraction: table.fraction(),
            is_complete: table.is_complete(),
            caveat: (!caveats.is_empty()).then(|| caveats.join("; ")),
        }
    }
}

#[doc(hidden)]
impl Session {
    /// Does a moment's work on a query, as near to the position as there is any left.
    pub async fn advance_query(&mut self, query: &Query) -> Result<QueryStatus> {
        let open = self.open_query(query).await?;
        self.take_slice(&open, self.position.tick, SHORT_SLICE).await?;
        Ok(open.status())
    }
}

impl Session {
    /// Completes a query, and gives one page of it.
    pub(super) async fn answer(
        &mut self,
        query: &Query,
        page: Range<usize>,
    ) -> Result<(Arc<OpenQuery>, Vec<ShownRow>)> {
        if page.len() > MAX_PAGE {
            bail!("a page holds at most {MAX_PAGE} rows; give a smaller --limit");
        }
        let open = self.open_query(query).await?;
        while !open.status().is_complete {
            self.take_slice(&open, Tick::ZERO, LONG_SLICE).await?;
            self.progress.report((open.status().fraction * PROGRESS_UNITS as f64) as u64, PROGRESS_UNITS);
        }
        let rows = self.shown_rows(&open, page.collect()).await?;
        Ok((open, rows))
    }

    /// Those that are open on this process.
    pub(super) fn open_queries(&self) -> impl Iterator<Item = &Arc<OpenQuery>> {
        let stream = self.backend.replay().map(Replay::stream);
        self.queries.open.iter().filter(move |(own, _)| Some(*own) == stream).map(|(_, open)| open)
    }

    async fn open_query(&mut self, query: &Query) -> Result<Arc<OpenQuery>> {
        let name = query.to_string();
        let stream = self.replay(&format!("`{}`", name.split(' ').next().unwrap_or_default()))?.stream();
        query.condition().map(UserText::new).transpose()?;
        let known = self.queries.open.iter().position(|(own, open)| *own == stream && open.query == *query);
        let open = match known {
            Some(index) => self.queries.open.remove(index).1,
            None => self.begin_query(query).await?.into(),
        };
        self.queries.open.push((stream, Arc::clone(&open)));
        self.queries.open.drain(..self.queries.open.len().saturating_sub(KEPT_TABLES));
        Ok(open)
    }

    async fn begin_query(&mut self, query: &Query) -> Result<OpenQuery> {
        let open = match query {
            Query::Log { location, expressions, .. } => self.open_log(query, location, expressions).await?,
            Query::History { .. } => self.open_history(query).await?,
            Query::Calls { function, .. } => self.open_calls(query, function).await?,
            &Query::CallTree { from, to, depth } => self.open_call_tree(query, (from, to), depth)?,
            Query::Syscalls { names, failed } => self.open_syscalls(query, names, *failed)?,
        };
        let late_start = self.late_start().filter(|&start| open.state().table.ticks().start == start);
        Ok(OpenQuery { late_start, ..open })
    }

    async fn take_slice(&mut self, open: &Arc<OpenQuery>, focus: Tick, time: Duration) -> Result<()> {
        let began = Instant::now();
        if open.state().table.undecided().is_none() {
            let shared = Arc::clone(open);
            let scan = move |mut run: Run<'_>| shared.state().table.scan_next(&mut run, focus, time);
            self.replay("a query")?.query(&self.progress.silent(), scan).await?;
        }
        while began.elapsed() < time {
            let Some(row) = open.state().table.undecided() else { break };
            let place = open.state().table.place(&row).clone();
            let holds = self.condition_holds(open, &row, &place).await;
            let mut state = open.state();
            match holds {
                Ok(holds) => {
                    state.has_tried_condition = true;
                    state.table.decide(Some(holds));
                }
                Err(SessionError::Invalid(why))
                    if state.has_tried_condition || state.table.count() > 0 || !is_mistake(&why) =>
                {
                    state.condition_error = Some(why);
                    state.table.decide(None);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Asks gdb.
    async fn condition_holds(&mut self, open: &OpenQuery, row: &Row, place: &Place) -> Result<bool> {
        let condition = open.query.condition().unwrap_or_default();
        let (tick, frame, condition) = match (&open.query, &open.object) {
            (_, Some(object)) => self.history_condition(open, object, row, condition).await?,
            (Query::Calls { .. }, _) => self.call_condition(open, row, place, condition).await?,
            _ => (row.tick, place.frame.unwrap_or(0), condition.to_owned()),
        };
        let scope = self.scope_at(tick, frame).await?;
        self.inspector(scope).await?.is_true(scope, &UserText::new(&condition)?).await
    }
}

/// Whether a refusal is about the expression itself, and not about one moment's values.
fn is_mistake(refusal: &str) -> bool {
    ["No symbol", "no member", "syntax error", "cannot call"].iter().any(|words| refusal.contains(words))
}
