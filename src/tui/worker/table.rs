//! Finds the table's rows, and reads the pages that show.

use raconteur_core::Result;
use raconteur_core::model::Tick;
use raconteur_session::{
    Direction, Operation, Query, QueryStatus, SessionError, TableRow, TickRange, Viewpoint,
};
use serde_json::{Value as Json, from_value};

use super::SessionWorker;
use crate::tui::jobs::Update;
use crate::tui::table::{PAGE, Row, TableRequest, TableSource, TableStatus, TableView};

/// The operations that are no queries and yet are shown as a table, with the fields of their columns.
const LISTINGS: [(&str, &[&str]); 5] = [
    ("heap_history", &["kind", "function", "address", "size", "callers"]),
    ("line_counts", &["count"]),
    ("locks", &["state", "name", "to"]),
    ("races", &["variable", "earlier", "later", "count"]),
    ("tasks", &["kind", "state", "frames", "awaits"]),
];

impl SessionWorker {
    /// Shows the answer to a line of the prompt as a table, if it is one. A line that chooses a page is not.
    pub(super) async fn tabulate(&mut self, line: &str) -> Result<bool> {
        let operation = line.split(' ').next().and_then(Operation::find);
        let Some(name) = operation.map(Operation::name) else { return Ok(false) };
        if line.contains("--offset") || line.contains("--limit") {
            return Ok(false);
        }
        if let Some(query) = self.session.parse_query(line).await? {
            self.start_query(query).await?;
        } else if let Some(fields) = fields_of(line) {
            let mut view = self.list(line, None).await?;
            let here = Some(self.session.position().tick);
            let is_in_time_order = name == "heap_history";
            view.anchored =
                is_in_time_order.then(|| view.first + view.rows.partition_point(|row| row.tick < here));
            let columns = fields.iter().map(|&field| field.into()).collect();
            let status = TableStatus { columns, rows: view.total, ..TableStatus::default() };
            self.send(Update::Table(TableSource::Listing(line.into()), status, Some(view.into())));
        } else {
            return Ok(false);
        }
        self.send(Update::Performed(name.into()));
        Ok(true)
    }

    pub(super) async fn start_query(&mut self, query: Query) -> Result<()> {
        let status = self.advance(&query).await?;
        if let Query::History { expression, .. } = &query {
            self.history_object = self.session.query_object(&query).map(|name| (name, expression.clone()));
        }
        if let Err(error) = self.session.keep_query(&query) {
            self.say(format!("The query is not kept with the trace: {error}"));
        }
        self.send(Update::Table(TableSource::Query(query), status, None));
        Ok(())
    }

    pub(super) async fn fill(&mut self, query: Query) -> Result<Update> {
        let advanced = self.advance(&query).await;
        if advanced.as_ref().is_err_and(|error| !matches!(error, SessionError::Cancelled)) {
            self.send(Update::TableStopped);
        }
        Ok(Update::TableStatus(TableSource::Query(query), advanced?))
    }

    async fn advance(&mut self, query: &Query) -> Result<TableStatus> {
        let status = self.session.advance_query(query).await?;
        let status = status_of(query, self.session.query_object(query), status);
        let end = self.session.overview().filter(|_| status.searched.is_none()).map(|run| run.ticks.last);
        let first = self.session.query_neighbour(query, Tick::ZERO, Direction::Forward);
        let last = end.and_then(|end| self.session.query_neighbour(query, end + 1, Direction::Backward));
        Ok(TableStatus { span: first.zip(last).map(|(first, last)| TickRange { first, last }), ..status })
    }

    /// The rows of a history know its object by a name of gdb's, which means nothing to the user. This
    /// puts the user's own words in its place, or else a cast, if here they name the same memory.
    pub(super) async fn in_plain_words(&mut self, text: &mut String) {
        let Some((name, own)) = self.history_object.clone().filter(|(name, _)| text.contains(name)) else {
            return;
        };
        let Ok(pointer) = self.session.evaluate(&format!("&{name}"), Viewpoint::default()).await else {
            return;
        };
        let Some(address) = pointer.points_to else { return };
        for words in [own, format!("*({}){address}", pointer.type_name)] {
            let found = self.session.evaluate(&format!("&({words})"), Viewpoint::default()).await;
            if found.is_ok_and(|found| found.points_to == Some(address)) {
                return *text = text.replace(&name, &words);
            }
        }
    }

    pub(super) async fn table_view(&mut self, request: &TableRequest) -> Result<TableView> {
        let first_around = |page: usize| page.saturating_sub(1) * PAGE;
        let query = match &request.source {
            TableSource::Listing(line) => return self.list(line, Some(first_around(request.page))).await,
            TableSource::Query(query) => query,
        };
        // This puts the rows in order, which finding one needs.
        self.session.query_page(query, &request.order, 0..0).await?;
        let anchored = request.anchor.map(|(tick, _)| self.session.query_row_at(query, &request.order, tick));
        let first = first_around(anchored.map_or(request.page, |row| row / PAGE));
        let page = self.session.query_page(query, &request.order, first..first + 3 * PAGE).await?;
        let row = |TableRow { tick, thread, site, cells, .. }| Row {
            tick: Some(tick),
            thread: Some(thread),
            site: Some(site),
            cells,
        };
        Ok(TableView {
            total: page.total,
            rows: page.rows.into_iter().map(row).collect(),
            first,
            is_partial: page.is_partial,
            anchored: anchored.map(|row| row.min(page.total.saturating_sub(1))),
            hits: self.session.query_hits(query, request.window, request.buckets),
            plot: self.session.query_plot(query, request.plotted, request.window, request.buckets),
        })
    }

    /// Three pages of a listing from row `first` on, or from where the operation chooses.
    async fn list(&mut self, line: &str, first: Option<usize>) -> Result<TableView> {
        let offset = first.map(|first| format!(" --offset {first}")).unwrap_or_default();
        let outcome = self.session.execute(&format!("{line}{offset} --limit {}", 3 * PAGE)).await;
        self.session.progress().check()?;
        let result =
            outcome.result.ok_or_else(|| SessionError::Invalid(outcome.error.unwrap_or_default()))?;
        let row = |item: &Json| Row {
            tick: from_value(item["tick"].clone()).ok(),
            thread: from_value(item["thread"].clone()).ok(),
            site: from_value(item["site"].clone()).ok(),
            cells: fields_of(line).unwrap_or_default().iter().map(|field| cell_of(item, field)).collect(),
        };
        let number = |key: &str| result[key].as_u64().map(|number| number as usize);
        Ok(TableView {
            total: number("total").unwrap_or(0),
            rows: result["items"].as_array().into_iter().flatten().map(row).collect(),
            first: number("offset").or(first).unwrap_or(0),
            ..TableView::default()
        })
    }
}

fn fields_of(line: &str) -> Option<&'static [&'static str]> {
    let name = Operation::find(line.split(' ').next()?)?.name();
    LISTINGS.into_iter().find(|(listing, _)| *listing == name).map(|(_, fields)| fields)
}

fn cell_of(item: &Json, field: &str) -> String {
    let value = &item[field];
    match field {
        "earlier" => {
            format!("{} {}, thread {}", cell(&value["site"]), access_in_words(value), value["thread"])
        }
        // Its site and its thread are the row's.
        "later" => access_in_words(value),
        _ => cell(value),
    }
}

/// A list in a cell is a stack, innermost first.
fn cell(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        Json::Array(frames) => frames.iter().map(cell).collect::<Vec<_>>().join(" ← "),
        Json::Object(_) if value["function"].is_string() => cell(&value["function"]),
        Json::Object(_) => cell(&value["site"]),
        other => other.to_string(),
    }
}

/// One side of a race: `write, holds mu`.
fn access_in_words(access: &Json) -> String {
    let locks: Vec<_> =
        access["locks"].as_array().into_iter().flatten().map(|lock| cell(&lock["name"])).collect();
    let locks = if locks.is_empty() { "no lock".into() } else { format!("holds {}", locks.join(", ")) };
    format!("{}, {locks}", cell(&access["access"]))
}

/// `object` is an expression for what a history is about.
fn status_of(query: &Query, object: Option<String>, status: QueryStatus) -> TableStatus {
    let expressions = match (query, object) {
        (Query::Log { expressions, .. }, _) => expressions.iter().map(|it| Some((it.clone(), 0))).collect(),
        // The old value is there at the write's tick, and the new one after it.
        (_, Some(object)) => [0, 1, 1].map(|later| Some((object.clone(), later))).into(),
        _ => Vec::new(),
    };
    TableStatus {
        expressions,
        columns: status.columns,
        rows: status.rows,
        searched: (!status.is_complete).then_some(status.fraction),
        caveat: status.caveat,
        span: None,
    }
}
