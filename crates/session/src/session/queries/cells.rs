//! The text of a table's cells: printed from the captured words, or else by gdb, once.

use std::sync::Arc;

use raconteur_analysis::Run;
use raconteur_analysis::query::{Cell, Column, Place, Row};
use raconteur_core::model::Tick;
use raconteur_core::symbols::Symbols;

use super::{OpenQuery, Query, ShownRow, State, is_mistake};
use crate::backend::Scope;
use crate::gdb::UserText;
use crate::session::{Result, Session, SessionError};

/// The cells that share a text of gdb's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CellKey {
    place: u32,
    column: usize,
    which: Which,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Which {
    WithValue(u64),
    At(Tick),
}

impl State {
    /// A cell's text, or else the key under which gdb's is to be kept.
    pub(super) fn text(&self, row: &Row, column: usize, symbols: &Symbols) -> Result<String, CellKey> {
        let place = self.table.place(row);
        let cell = place.plan.columns.get(column).map(|it| it.cell(row, place.function.as_deref(), symbols));
        let which = match cell {
            None => return Ok(String::new()),
            Some(Cell::Text(text)) => return Ok(text),
            Some(Cell::Like(word)) => Which::WithValue(word),
            Some(Cell::Unknown) => Which::At(row.tick),
        };
        let key = CellKey { place: row.place, column, which };
        self.texts.get(&key).cloned().ok_or(key)
    }

    /// The number in a cell, if that is known without asking gdb.
    pub(super) fn number(&self, row: &Row, column: usize) -> Option<f64> {
        let printed = || self.texts.get(&CellKey { place: row.place, column, which: Which::At(row.tick) });
        let captured = self.table.place(row).plan.columns.get(column)?.number(row);
        captured
            .or_else(|| printed()?.split(' ').next()?.parse().ok().filter(|number: &f64| number.is_finite()))
    }
}

/// A printed value as an operand: a string, or the number or the name that the text begins with.
pub fn as_literal(text: &str) -> String {
    let value = text.strip_prefix('@').and_then(|it| it.split_once(": ")).map_or(text, |(_, value)| value);
    format!("({})", if value.starts_with('"') { value } else { value.split(' ').next().unwrap_or(value) })
}

impl Session {
    /// The rows with these indices. Those past the end are left out.
    pub(super) async fn shown_rows(
        &mut self,
        open: &Arc<OpenQuery>,
        indices: Vec<usize>,
    ) -> Result<Vec<ShownRow>> {
        let shared = Arc::clone(open);
        let fetch = move |mut run: Run<'_>| shared.state().table.page(&mut run, indices.into_iter());
        let mut shown = Vec::new();
        for row in self.replay("a query")?.query(&self.progress, fetch).await? {
            let (place, mut cells) = (open.state().table.place(&row).clone(), Vec::new());
            for column in 0..open.columns.len() {
                cells.push(self.cell(open, &row, column).await?);
            }
            shown.push(ShownRow { row, place, cells });
        }
        Ok(shown)
    }

    pub(in crate::session) async fn cell(
        &mut self,
        open: &OpenQuery,
        row: &Row,
        column: usize,
    ) -> Result<String> {
        let known = open.state().text(row, column, self.symbols());
        let key = match known {
            Ok(text) => return Ok(text),
            Err(key) => key,
        };
        let place = open.state().table.place(row).clone();
        let text = match self.ask_for_cell(open, row, &place, column).await {
            Err(SessionError::Invalid(why)) if !is_mistake(&why) || open.has_values_in(column) => {
                format!("<error: {}>", why.lines().next().unwrap_or_default())
            }
            other => other?,
        };
        open.state().texts.insert(key, text.clone());
        Ok(text)
    }

    async fn ask_for_cell(
        &mut self,
        open: &OpenQuery,
        row: &Row,
        place: &Place,
        column: usize,
    ) -> Result<String> {
        match (&open.query, &open.object) {
            (_, Some(object)) => self.history_cell(object, row, column).await,
            (Query::Calls { .. }, _) => self.call_cell(open, row, place, column).await,
            (Query::Syscalls { .. }, _) => self.syscall_arguments(*row).await,
            _ => self.value_at(row.tick, place.frame.unwrap_or(0), &open.columns[column]).await,
        }
    }

    /// What `eval` would print in that frame of the thread that runs at `tick`.
    pub(in crate::session) async fn value_at(
        &mut self,
        tick: Tick,
        frame: usize,
        expression: &str,
    ) -> Result<String> {
        let scope = self.scope_at(tick, frame).await?;
        Ok(self.inspector(scope).await?.evaluate(scope, &UserText::new(expression)?).await?.value)
    }

    pub(in crate::session) async fn scope_at(&mut self, tick: Tick, frame: usize) -> Result<Scope> {
        let at = self.replay("a query")?.moment(tick);
        Ok(self.backend.scope(at, frame, &self.progress).await?.at_tick(tick))
    }
}

impl OpenQuery {
    /// Whether the column's expression is known to mean something somewhere. It may lack a name at one place of many.
    fn has_values_in(&self, column: usize) -> bool {
        let state = self.state();
        let is_compiled =
            |place: &Place| place.plan.columns.get(column).is_some_and(|it| *it != Column::Deferred);
        state.table.places().iter().any(is_compiled)
            || state.texts.iter().any(|(key, text)| key.column == column && !text.starts_with("<error"))
    }
}
