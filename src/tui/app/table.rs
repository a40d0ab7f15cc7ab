//! Fills, sorts and filters the table, and keeps its selection on the same row meanwhile.

use std::time::{Duration, Instant};

use raconteur_session::{Direction, RowOrder};

use super::App;
use crate::tui::jobs::UiRequest;
use crate::tui::overlays::prompt::Purpose;
use crate::tui::panes::Pane;
use crate::tui::panes::track::time_area;
use crate::tui::table::{PAGE, Table, TableRequest, TableSource, TableStatus, TableView};

/// Sorting a million rows takes about as long as finding them, so new rows show no more often than this.
const REFRESH: Duration = Duration::from_millis(400);

impl App {
    pub(super) fn show_table(&mut self, source: TableSource, status: TableStatus, first: Option<TableView>) {
        let mut table = Table::new(source, status);
        self.lists.remove(&Pane::Table);
        match first {
            Some(view) => {
                self.list(Pane::Table).center(view.anchored.unwrap_or(0));
                table.view = view;
            }
            None => table.anchor = Some((self.state.cursor, 0)),
        }
        self.state.table = Some(table);
        self.schedule.table_asked = None;
        self.fit_rows();
        self.raise(Pane::Table);
    }

    pub(super) fn take_table_status(&mut self, source: &TableSource, status: TableStatus) {
        let (index, cursor) = (self.selected_index(Pane::Table), self.state.cursor);
        let Some(table) = self.state.table.as_mut().filter(|table| table.source == *source) else { return };
        let is_due =
            status.searched.is_none() || self.table_refreshed.is_none_or(|last| last.elapsed() > REFRESH);
        table.status = status;
        if is_due {
            self.table_refreshed = Some(Instant::now());
            table.revision += 1;
            // In a sorted table it is the top that matters, whichever row is there.
            let tick = table.row(index).and_then(|row| row.tick).unwrap_or(cursor);
            table.anchor = (table.order.sort.is_none() || index > 0).then_some((tick, index));
        }
        self.fit_rows();
    }

    fn fit_rows(&mut self) {
        if self.state.table.as_ref().is_some_and(|table| table.status.span.is_some()) {
            self.fit_story_unless_zoomed();
        }
    }

    pub(super) fn take_table_view(&mut self, request: TableRequest, view: TableView) {
        let Some(table) = self.state.table.as_mut().filter(|table| table.source == request.source) else {
            return;
        };
        let anchor = table.anchor.take_if(|anchor| Some(*anchor) == request.anchor);
        let anchored = view.anchored;
        table.view = view;
        if let Some(((_, before), now)) = anchor.zip(anchored) {
            // The user may have moved the selection since.
            self.list(Pane::Table).shift(now as isize - before as isize);
            self.schedule.table_asked = Some(TableRequest { anchor: None, page: now / PAGE, ..request });
        }
    }

    /// What the screen needs of the table, if it lacks that.
    pub(super) fn table_request(&self) -> Option<TableRequest> {
        let (table, selected) = (self.state.table.as_ref()?, self.selected_index(Pane::Table));
        let request = TableRequest {
            source: table.source.clone(),
            order: table.order.clone(),
            revision: table.revision,
            page: selected.min(table.view.total) / PAGE,
            anchor: table.anchor,
            window: self.state.window,
            buckets: time_area(self.area_of(Pane::Timeline)).width.max(1).into(),
            plotted: table.plotted(),
        };
        let reach = usize::from(self.area_of(Pane::Table).height);
        let mut near = selected.saturating_sub(reach)..(selected + reach).min(table.view.total);
        let is_lacking =
            matches!(table.source, TableSource::Query(_)) || near.any(|row| table.row(row).is_none());
        Some(request).filter(|request| is_lacking && self.schedule.table_asked.as_ref() != Some(request))
    }

    /// Selects the row nearest to the cursor, unless the user is reading the table.
    pub(super) fn let_table_follow(&mut self) {
        let (anchor, is_read) =
            ((self.state.cursor, self.selected_index(Pane::Table)), self.focus() == Pane::Table);
        if let Some(table) = self.query_table().filter(|table| !is_read && table.order.sort.is_none()) {
            table.anchor = Some(anchor);
        }
    }

    pub(super) fn move_by_column(&mut self, direction: Direction) {
        let Some(table) = &mut self.state.table else { return };
        let next = table.column.map_or(0, |column| column + 1);
        table.column = match direction {
            Direction::Backward => table.column.and_then(|column| column.checked_sub(1)),
            Direction::Forward => {
                Some(next).filter(|&next| next < table.status.columns.len()).or(table.column)
            }
        };
    }

    /// Ascending, then descending, then by time again.
    pub(super) fn sort_table(&mut self) {
        let Some(table) = self.query_table() else { return self.refuse_to_arrange() };
        let (sort, descending) = match &table.order {
            RowOrder { sort, .. } if *sort != table.column => (table.column, false),
            RowOrder { descending: false, .. } => (table.column, true),
            _ => (None, false),
        };
        (table.order.sort, table.order.descending, table.anchor) = (sort, descending, None);
        self.lists.remove(&Pane::Table);
        self.raise(Pane::Table);
    }

    pub(super) fn ask_for_table_filter(&mut self) {
        match self.query_table().map(|table| table.order.filter.clone()) {
            Some(filter) => self.open_prompt(Purpose::TableFilter, &filter),
            None => self.refuse_to_arrange(),
        }
    }

    pub(super) fn filter_table(&mut self, filter: String) {
        self.lists.remove(&Pane::Table);
        if let Some(table) = self.query_table() {
            (table.order.filter, table.anchor) = (filter, None);
        }
    }

    /// A search that was stopped goes on. Otherwise the question is put in the prompt.
    pub(super) fn edit_table(&mut self) {
        match &mut self.state.table {
            Some(table) if table.is_stopped && table.status.searched.is_some() => table.is_stopped = false,
            Some(table) => {
                let question = table.source.question();
                self.open_prompt(Purpose::Operation, &question);
            }
            None => {}
        }
    }

    /// Says whether rows were being looked for.
    pub(super) fn stop_filling_table(&mut self) -> bool {
        let Some(table) = self.state.table.as_mut().filter(|table| table.filling().is_some()) else {
            return false;
        };
        (table.is_stopped, table.revision) = (true, table.revision + 1);
        self.schedule.cancel_filling();
        true
    }

    pub(super) fn remove_table(&mut self) {
        if let Some(Table { source: TableSource::Query(query), .. }) = self.state.table.take() {
            self.request(UiRequest::ForgetQuery(query));
        }
        self.recent.retain(|&pane| pane != Pane::Table);
    }

    fn query_table(&mut self) -> Option<&mut Table> {
        self.state.table.as_mut().filter(|table| matches!(table.source, TableSource::Query(_)))
    }

    fn refuse_to_arrange(&mut self) {
        self.message = "That works on a table of log, history, calls or syscalls.".into();
    }
}
