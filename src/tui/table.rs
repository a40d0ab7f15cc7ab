//! The table: the rows of one question about the whole run, which stay while the user moves.
//!
//! There may be millions, so the session keeps them, and sorts and filters them. The screen holds the pages
//! around its selection, and a sample of the rows for each column of the timeline.

use raconteur_core::model::{Site, ThreadId, Tick};
use raconteur_session::{Query, RowOrder, Samples, TickRange};

/// More than a screen holds, so a page and its neighbours cover all that shows.
pub const PAGE: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum TableSource {
    /// Its rows come as they are found.
    Query(Query),
    /// A line of the prompt, for an operation that gives its list a page at a time.
    Listing(String),
}

#[derive(Debug)]
pub struct Table {
    pub source: TableSource,
    pub status: TableStatus,
    /// The user has stopped the search for more rows.
    pub is_stopped: bool,
    pub order: RowOrder,
    /// The selected one of the status's columns. With none, the ticks are.
    pub column: Option<usize>,
    pub view: TableView,
    /// Counts the times that `view` went out of date because rows were found.
    pub revision: usize,
    /// The selection should go to the row at this tick, which was last seen at this index.
    pub anchor: Option<(Tick, usize)>,
}

#[derive(Clone, Debug, Default)]
pub struct TableStatus {
    pub columns: Vec<String>,
    /// For each column, an expression that has the cell's value at so many ticks after the row's.
    pub expressions: Vec<Option<(String, u64)>>,
    pub rows: usize,
    /// From the first row to the last, once all are found.
    pub span: Option<TickRange>,
    /// The share of the run that is searched, until all is.
    pub searched: Option<f64>,
    pub caveat: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub tick: Option<Tick>,
    pub thread: Option<ThreadId>,
    pub site: Option<Site>,
    pub cells: Vec<String>,
}

/// What the screen needs of a table.
#[derive(Clone, Debug, PartialEq)]
pub struct TableRequest {
    pub source: TableSource,
    pub order: RowOrder,
    pub revision: usize,
    pub page: usize,
    pub anchor: Option<(Tick, usize)>,
    /// The timeline's window and its columns, and the table's column that is plotted there.
    pub window: TickRange,
    pub buckets: usize,
    pub plotted: usize,
}

#[derive(Debug, Default)]
pub struct TableView {
    /// How many rows the filter leaves.
    pub total: usize,
    /// Some of them, from number `first` on.
    pub rows: Vec<Row>,
    pub first: usize,
    /// The sort or the filter could not look at every cell.
    pub is_partial: bool,
    /// The index of the row that the request's anchor named.
    pub anchored: Option<usize>,
    pub hits: Samples<u32>,
    /// The lowest and the highest number.
    pub plot: Samples<Option<(f64, f64)>>,
}

impl TableSource {
    pub fn question(&self) -> String {
        match self {
            TableSource::Query(query) => query.to_string(),
            TableSource::Listing(line) => line.clone(),
        }
    }
}

impl Table {
    pub fn new(source: TableSource, status: TableStatus) -> Table {
        let (order, view) = Default::default();
        let column = (!status.columns.is_empty()).then(|| status.likeliest_column());
        Table { source, status, is_stopped: false, order, column, view, revision: 0, anchor: None }
    }

    /// The query, while there may be more rows to find.
    pub fn filling(&self) -> Option<&Query> {
        match &self.source {
            TableSource::Query(query) if self.status.searched.is_some() && !self.is_stopped => Some(query),
            _ => None,
        }
    }

    pub fn plotted(&self) -> usize {
        self.column.unwrap_or(self.status.likeliest_column())
    }

    pub fn caveat(&self) -> Option<&str> {
        let partial = "Some cells were not sorted or filtered; narrow the question with `if`.";
        self.view.is_partial.then_some(partial).or(self.status.caveat.as_deref())
    }

    pub fn has_plot(&self) -> bool {
        self.view.plot.buckets.iter().any(Option::is_some)
    }

    pub fn row(&self, index: usize) -> Option<&Row> {
        self.view.rows.get(index.checked_sub(self.view.first)?)
    }
}

impl TableStatus {
    /// Of a history, the new value.
    fn likeliest_column(&self) -> usize {
        self.columns.iter().position(|name| name == "new").unwrap_or(0)
    }
}
