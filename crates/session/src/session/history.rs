//! Every write to one object, during its life.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use raconteur_analysis::query::{Row, Table, WritesSource};
use raconteur_core::model::{GuestAddr, Moment, Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::symbols::without_template_arguments;
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::{brief, write_page_notes};
use super::breakpoints::replace_operand;
use super::objects::{Lifetime, NEW, NamedObject, OLD};
use super::queries::{OpenQuery, Query, ShownRow, as_literal};
use super::state::place;
use super::{Answer, Position, Result, Session, Viewpoint};
use crate::backend::Pinned;
use crate::gdb::UserText;

/// A page of the writes to one object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ValueHistory {
    /// What was asked about.
    pub expr: String,
    /// Its first byte.
    pub address: GuestAddr,
    /// Its size.
    pub size: u64,
    /// What the history covers.
    pub lifetime: Lifetime,
    /// The first tick of that.
    pub from_tick: Tick,
    /// The tick at which it ends.
    pub to_tick: Tick,
    /// How many writes there are in that time, with the condition true.
    pub total: usize,
    /// The page, oldest first.
    pub items: Vec<ValueChange>,
    /// What is left out, if anything is.
    pub caveat: Option<String>,
}

/// One write. It may leave the value as it was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ValueChange {
    /// The tick of the instruction. Seeking there shows it about to run.
    pub tick: Tick,
    /// The thread that wrote.
    pub thread: ThreadId,
    /// The user's line that made the write, or that called the code which did.
    pub site: Site,
    /// The function that holds `site`.
    pub function: Option<String>,
    /// The innermost function, if it is another: `memcpy`, say.
    pub via: Option<String>,
    /// Whether the kernel wrote, for a syscall or a signal.
    pub by_kernel: bool,
    /// The value before.
    pub old_value: String,
    /// The value after.
    pub new_value: String,
}

pub(super) struct WatchedObject {
    expression: String,
    pinned: Pinned,
    lifetime: Lifetime,
    ticks: Range<Tick>,
}

impl Session {
    /// The writes to what `expression` names now, by any thread or the kernel, during that object's life. With `all`,
    /// those to its memory in the whole run. In the condition, `expression` and `$new` are the value after the write,
    /// and `$old` is the one before.
    pub async fn history(
        &mut self,
        expression: &str,
        condition: Option<&str>,
        all: bool,
        from: Viewpoint,
        page: Range<usize>,
    ) -> Result<ValueHistory> {
        let query = self.history_query(expression, condition, all, from).await?;
        let (open, rows) = self.answer(&query, page).await?;
        let change = |ShownRow { row, place, cells }| {
            let innermost = self.symbols().frames(place.pc, row.tick).swap_remove(0);
            let [old_value, new_value, _change] = cells.try_into().unwrap_or_default();
            ValueChange {
                tick: row.tick,
                thread: row.thread,
                via: (innermost.site != place.site)
                    .then(|| innermost.function.unwrap_or_else(|| innermost.site.to_string())),
                site: place.site,
                function: place.function,
                by_kernel: row.word(WritesSource::BY_KERNEL) == Some(1),
                old_value,
                new_value,
            }
        };
        let (items, status) = (rows.into_iter().map(change).collect(), open.status());
        let Some(WatchedObject { pinned, lifetime, ticks, .. }) = &open.object else {
            bail!("`{query}` has no object")
        };
        Ok(self.tell(ValueHistory {
            expr: expression.to_owned(),
            address: pinned.range.start,
            size: pinned.range.len(),
            lifetime: *lifetime,
            from_tick: ticks.start,
            to_tick: ticks.end,
            total: status.rows,
            items,
            caveat: status.caveat,
        }))
    }

    /// An expression, good in any frame, for the object of a history that has been begun.
    #[doc(hidden)]
    pub fn query_object(&self, query: &Query) -> Option<String> {
        let object = self.open_queries().find(|open| open.query == *query)?.object.as_ref()?;
        Some(object.pinned.alias.as_str().to_owned())
    }

    /// An earlier one, if that is about the same object, so that going to a row and asking again costs no replay.
    pub(super) async fn history_query(
        &mut self,
        expression: &str,
        condition: Option<&str>,
        all: bool,
        from: Viewpoint,
    ) -> Result<Query> {
        self.replay("`history`")?;
        let (range, Position { tick, thread, frame, .. }) =
            (self.pin(expression, from).await?.range, self.seen_from(from).await?);
        let is_same = |open: &&Arc<OpenQuery>| {
            let is_object = |it: &WatchedObject| {
                it.expression == expression
                    && it.pinned.range == range
                    && (it.ticks.start..=it.ticks.end).contains(&tick)
            };
            matches!(open.query, Query::History { all: other, .. } if other == all)
                && open.query.condition() == condition
                && open.object.as_ref().is_some_and(is_object)
        };
        let (known, condition) =
            (self.open_queries().find(is_same).map(|open| open.query.clone()), condition.map(str::to_owned));
        Ok(known.unwrap_or(Query::History {
            expression: expression.to_owned(),
            condition,
            all,
            tick,
            thread,
            frame,
        }))
    }

    pub(super) async fn open_history(&mut self, query: &Query) -> Result<OpenQuery> {
        let &Query::History { ref expression, ref condition, all, tick, thread, frame } = query else {
            bail!("`{query}` is no history")
        };
        let at = Moment { tick, thread };
        let position = self.locate(at, Some(frame)).await?;
        let scope = self.backend.scope(at, frame, &self.progress).await?.at_tick(tick);
        let inspector = self.inspector(scope).await?;
        let pinned = inspector.pin(scope, &UserText::new(expression)?).await?;
        let type_name = inspector.evaluate(scope, &pinned.alias).await?.type_name;
        let (lifetime, ticks) = match all {
            true => (Lifetime::Run, self.replay("`history`")?.history().ticks()),
            false => self.lifetime_of(pinned.range.start, tick).await?,
        };

        let object = NamedObject {
            expression: expression.clone(),
            position,
            type_name,
            range: pinned.range,
            is_bit_field: pinned.is_bit_field,
        };
        let (symbols, condition) = (self.symbols().clone(), condition.clone());
        let planner = move |next, tick| object.plan(&symbols, (next, tick), condition.as_deref());
        let table = Table::new(WritesSource::new(pinned.range, planner), ticks.clone());
        let mut open = OpenQuery::new(query, ["old", "new", "change"].map(String::from).into(), table);
        open.object = Some(WatchedObject { expression: expression.clone(), pinned, lifetime, ticks });
        Ok(open)
    }

    /// The old value or the new, by gdb.
    pub(super) async fn history_cell(
        &mut self,
        object: &WatchedObject,
        row: &Row,
        column: usize,
    ) -> Result<String> {
        let at = self.replay("`history`")?.moment(row.tick + column as u64);
        self.backend.show(&object.pinned, at, &self.progress).await
    }

    /// Where gdb is to try the condition, and how it is spelled for that: after the write, in the user's frame.
    pub(super) async fn history_condition(
        &mut self,
        open: &OpenQuery,
        object: &WatchedObject,
        row: &Row,
        condition: &str,
    ) -> Result<(Tick, usize, String)> {
        let (after, alias) = (row.tick + 1, object.pinned.alias.as_str());
        let mut condition =
            replace_operand(&replace_operand(condition, object.expression.trim(), alias), NEW, alias);
        if condition.contains(OLD) {
            condition = replace_operand(&condition, OLD, &as_literal(&self.cell(open, row, 0).await?));
        }
        let frame =
            self.replay("`history`")?.query(&self.progress, move |mut run| run.site_frame(after)).await?.0;
        Ok((after, frame, condition))
    }
}

impl ValueHistory {
    fn extent(&self) -> String {
        let ValueHistory { from_tick, to_tick, .. } = self;
        match self.lifetime {
            Lifetime::Call => format!("during its call, from tick {from_tick} to {to_tick}"),
            Lifetime::Chunk => format!("in its chunk, from tick {from_tick} to {to_tick}"),
            Lifetime::Run => "in the whole trace".to_owned(),
        }
    }
}

impl Answer for ValueHistory {
    fn sentence(&self) -> String {
        format!("Found {} to {} {}.", counted(self.total, "write"), brief(&self.expr), self.extent())
    }
}

impl Display for ValueHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ValueChange { tick, thread, site, function, via, by_kernel, old_value, new_value } in &self.items
        {
            let how = match (via, by_kernel) {
                (_, true) => ", by the kernel".to_owned(),
                (Some(via), _) => format!(", through {}", without_template_arguments(via)),
                (None, _) => String::new(),
            };
            writeln!(
                f,
                "tick {tick}, thread {thread}, {}{how}: {old_value} -> {new_value}",
                place(site, function.as_deref())
            )?;
        }
        write_page_notes(f, self.items.len(), self.total, &self.caveat)?;
        match self.lifetime {
            Lifetime::Run => Ok(()),
            _ => writeln!(f, "(the writes {}; --all lists every write to that memory)", self.extent()),
        }
    }
}
