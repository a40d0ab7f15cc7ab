//! What a front end shows of a query, complete or not: a page, its rows along the timeline, and a plot.

use std::ops::Range;
use std::sync::Arc;

use raconteur_core::model::{Direction, Site, ThreadId, Tick};

use super::{OpenQuery, Query, RowOrder, ShownRow, State};
use crate::session::{Result, Samples, Session, TickRange};

/// Some rows of a query.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TablePage {
    /// How many pass the filter.
    pub total: usize,
    pub rows: Vec<TableRow>,
    /// The sort or the filter could not look at every cell: there are too many rows, or too many that only gdb prints.
    pub is_partial: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRow {
    pub tick: Tick,
    pub thread: ThreadId,
    pub site: Site,
    pub cells: Vec<String>,
}

#[doc(hidden)]
impl Session {
    /// A page of the rows so far.
    pub async fn query_page(
        &mut self,
        query: &Query,
        order: &RowOrder,
        page: Range<usize>,
    ) -> Result<TablePage> {
        let open = self.open_query(query).await?;
        let count = open.state().table.count();
        let (indices, total, is_partial) = if order.is_by_time() {
            let index = |place| if order.descending { count - 1 - place } else { place };
            ((page.start..page.end.min(count)).map(index).collect(), count, false)
        } else {
            self.put_in_order(&open, order).await?;
            let state = open.state();
            let (all, is_partial) =
                state.ordered.as_ref().map_or((&[][..], false), |it| (&it.indices[..], it.is_partial));
            (all.iter().copied().take(page.end).skip(page.start).collect(), all.len(), is_partial)
        };
        let row = |ShownRow { row, place, cells }| TableRow {
            tick: row.tick,
            thread: row.thread,
            site: place.site,
            cells,
        };
        Ok(TablePage {
            total,
            rows: self.shown_rows(&open, indices).await?.into_iter().map(row).collect(),
            is_partial,
        })
    }

    /// Where the first row at or after `tick` is in that order, or else the last before it. An order that is not by
    /// time must be that of the last page.
    pub fn query_row_at(&self, query: &Query, order: &RowOrder, tick: Tick) -> usize {
        self.look_at(query, |state| {
            let (wanted, last) = (state.table.count_before(tick), state.table.count().saturating_sub(1));
            let Some(ordered) = state.ordered.as_ref().filter(|ordered| ordered.order == *order) else {
                return if order.descending { last.saturating_sub(wanted) } else { wanted.min(last) };
            };
            let places = ordered.indices.iter().enumerate();
            places
                .min_by_key(|&(_, &index)| (index < wanted, index.abs_diff(wanted)))
                .map_or(0, |(place, _)| place)
        })
    }

    /// The nearest row before or after `tick`.
    pub fn query_neighbour(&self, query: &Query, tick: Tick, direction: Direction) -> Option<Tick> {
        self.look_at(query, |State { table, .. }| {
            let index = match direction {
                Direction::Forward => table.count_before(tick + 1),
                Direction::Backward => table.count_before(tick).checked_sub(1)?,
            };
            Some(table.get(index)?.tick)
        })
    }

    /// How many rows lie in each of so many equal parts of `range`.
    pub fn query_hits(&self, query: &Query, range: TickRange, buckets: usize) -> Samples<u32> {
        let mut counts = vec![0; buckets.max(1)];
        let buckets = counts.len();
        self.look_at(query, |State { table, .. }| {
            let before = |bucket| table.count_before(range.tick_at(bucket, buckets));
            for (bucket, count) in counts.iter_mut().enumerate() {
                *count = (before(bucket + 1) - before(bucket)) as u32;
            }
        });
        Samples { range, buckets: counts }
    }

    /// The least and the greatest of a column's numbers in each of so many equal parts of `range`.
    pub fn query_plot(
        &self,
        query: &Query,
        column: usize,
        range: TickRange,
        buckets: usize,
    ) -> Samples<Option<(f64, f64)>> {
        let mut extremes = vec![None; buckets.max(1)];
        self.look_at(query, |state| {
            let rows = state.table.kept().skip_while(|(_, row)| row.tick < range.first);
            for (_, row) in rows.take_while(|(_, row)| row.tick <= range.last) {
                if let Some(number) = state.number(&row, column) {
                    let bucket = range.column(row.tick, extremes.len());
                    let (least, greatest) = extremes[bucket].unwrap_or((number, number));
                    extremes[bucket] = Some((number.min(least), number.max(greatest)));
                }
            }
        });
        Samples { range, buckets: extremes }
    }
}

impl Session {
    /// A query that has not been begun has no rows.
    fn look_at<T: Default>(&self, query: &Query, look: impl FnOnce(&State) -> T) -> T {
        self.open_queries()
            .find(|open| open.query == *query)
            .map(|open| look(&open.state()))
            .unwrap_or_default()
    }

    async fn put_in_order(&mut self, open: &Arc<OpenQuery>, order: &RowOrder) -> Result<()> {
        let is_current = |state: &State| {
            state.ordered.as_ref().is_some_and(|it| it.order == *order && it.of == state.table.count())
        };
        if is_current(&open.state()) {
            return Ok(());
        }
        let missing = open.state().order(order, &open.columns, self.symbols());
        for (row, column) in &missing {
            self.cell(open, row, *column).await?;
        }
        if !missing.is_empty() {
            open.state().order(order, &open.columns, self.symbols());
        }
        Ok(())
    }
}
