//! The table's question, its headings and its rows.

use raconteur_core::model::GuestAddr;
use raconteur_core::prose::counted;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::list::{ListRow, ListRows, RowItem, RowLink};
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::settings::keymap::Action;
use crate::tui::table::{Row, Table};

/// The lines above the rows.
pub const HEADER_LINES: usize = 2;
const GUTTER: usize = 2;
const GAP: usize = 2;

/// No column is squeezed below this. If there is still no room, the table scrolls sideways.
const NARROWEST: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Tick,
    Thread,
    Cell(usize),
    Site,
}

struct Column {
    field: Field,
    width: usize,
    is_numeric: bool,
}

impl Field {
    fn of(self, row: &Row) -> String {
        let text = match self {
            Field::Tick => row.tick.map(|tick| tick.to_string()),
            Field::Thread => row.thread.map(|thread| thread.to_string()),
            Field::Cell(index) => row.cells.get(index).cloned(),
            Field::Site => row.site.as_ref().map(ToString::to_string),
        };
        text.unwrap_or_default()
    }

    fn heading(self, table: &Table) -> String {
        let name = match self {
            Field::Tick => "tick",
            Field::Thread => "thread",
            Field::Cell(index) => &table.status.columns[index],
            Field::Site => "site",
        };
        let is_sorted = self == table.order.sort.map_or(Field::Tick, Field::Cell);
        match (is_sorted && (table.order.sort.is_some() || table.order.descending), table.order.descending) {
            (false, _) => name.into(),
            (true, false) => format!("▲ {name}"),
            (true, true) => format!("▼ {name}"),
        }
    }
}

fn selected(table: &Table) -> Field {
    table.column.map_or(Field::Tick, Field::Cell)
}

/// The columns that show, each as wide as the rows at hand need.
fn columns(view: &PaneView, table: &Table) -> Vec<Column> {
    let has_threads = view.state.run.overview.turns.len() > 1;
    let cells = (0..table.status.columns.len()).map(Field::Cell);
    let fields = [Field::Tick].into_iter().chain(has_threads.then_some(Field::Thread)).chain(cells);
    let column = |field: Field| {
        let texts: Vec<String> = table.view.rows.iter().map(|row| field.of(row)).collect();
        let width = texts.iter().map(|text| text.width()).fold(field.heading(table).width(), usize::max);
        let is_numeric = texts.iter().all(|text| text.is_empty() || text.parse::<f64>().is_ok());
        Column { field, width: width.min(view.width()), is_numeric }
    };
    let mut columns: Vec<Column> = fields.chain([Field::Site]).map(column).collect();
    let used = |columns: &[Column]| GUTTER + columns.iter().map(|it| it.width + GAP).sum::<usize>() - 1;
    // A number that is cut is another number.
    let gives_way = |it: &&mut Column| !it.is_numeric && it.width > NARROWEST;
    while used(&columns) > view.width() {
        let by_need = |it: &&mut Column| it.width / if it.field == selected(table) { 2 } else { 1 };
        let Some(widest) = columns.iter_mut().filter(gives_way).max_by_key(by_need) else { break };
        widest.width -= 1;
    }
    while let Some(last @ 2..) = columns.iter().position(|it| it.field == selected(table))
        && used(&columns[..=last]) > view.width()
    {
        columns.remove(1);
    }
    columns
}

fn fitted(column: &Column, words: &str) -> String {
    match column.field {
        _ if column.is_numeric => format!("{:>1$}", text::cut(words, column.width), column.width),
        Field::Site => text::pad(&text::cut_start(words, column.width), column.width),
        _ => text::pad(words, column.width),
    }
}

/// The table's column at screen column `x`, if it can be selected. The ticks' is `None`.
pub fn column_under(view: &PaneView, x: u16) -> Option<Option<usize>> {
    let mut right = usize::from(view.area.x) + GUTTER;
    let is_under = |column: &Column| {
        right += column.width + GAP;
        usize::from(x) < right
    };
    match columns(view, view.state.table.as_ref()?).into_iter().find(is_under)?.field {
        Field::Tick => Some(None),
        Field::Cell(index) => Some(Some(index)),
        Field::Thread | Field::Site => None,
    }
}

pub fn header(view: &PaneView) -> Vec<Line<'static>> {
    let (theme, Some(table)) = (view.theme, &view.state.table) else { return Vec::new() };
    let (summary, style) = summary(view, table);
    let summary = text::cut(&summary, view.width() * 2 / 3);
    let question = text::pad(
        &without_folders(&table.source.question()),
        view.width().saturating_sub(summary.width() + 6),
    );
    let title = Span::styled(format!(" : {question}  "), theme.accent) + Span::styled(summary, style);
    let mut headings = Line::from(" ".repeat(GUTTER));
    for column in columns(view, table) {
        let style = if column.field == selected(table) { theme.focus.bold().underlined() } else { theme.dim };
        headings.extend([
            Span::styled(fitted(&column, &column.field.heading(table)), style),
            " ".repeat(GAP).into(),
        ]);
    }
    let caveat = table.caveat().into_iter().map(|words| text::cut(&format!(" {words}"), view.width()));
    [title]
        .into_iter()
        .chain(caveat.map(|words| Line::styled(words, theme.warning)))
        .chain([headings])
        .collect()
}

/// `log /src/a.c:7 n` becomes `log a.c:7 n`.
fn without_folders(question: &str) -> String {
    let path = question.strip_prefix("log /").and_then(|rest| rest.split(':').next());
    match path.and_then(|path| path.rsplit_once('/')) {
        Some((folders, _)) => question.replacen(&format!("/{folders}/"), "", 1),
        None => question.into(),
    }
}

fn summary(view: &PaneView, table: &Table) -> (String, Style) {
    let rows = match table.order.filter.as_str() {
        "" => counted(table.status.rows, "row"),
        filter => format!("{} of {} with “{filter}”", table.view.total, table.status.rows),
    };
    match table.status.searched.map(|share| share * 100.0) {
        None => (rows, view.theme.dim),
        Some(percent) if table.is_stopped => {
            let key = view.keymap.label(Action::Edit);
            (format!("{rows} in {percent:.0}% of the run · {key} goes on"), view.theme.warning)
        }
        Some(_) => (format!("{rows} so far"), view.theme.warning),
    }
}

pub fn rows<'a>(view: &'a PaneView) -> ListRows<'a> {
    let Some(table) = &view.state.table else { return ListRows::none() };
    let columns = columns(view, table);
    ListRows::new(table.view.total, move |index| match table.row(index) {
        Some(found) => row(view, table, &columns, found),
        None => ListRow::new(Line::styled("  …", view.theme.dim)),
    })
}

fn row(view: &PaneView, table: &Table, columns: &[Column], row: &Row) -> ListRow {
    let is_here = row.tick == Some(view.state.cursor);
    let mut line = Line::from(Span::styled(if is_here { "▶ " } else { "  " }, view.theme.focus));
    for column in columns {
        let style = if matches!(column.field, Field::Cell(_)) { Style::new() } else { view.theme.dim };
        line.push_span(Span::styled(fitted(column, &column.field.of(row)) + &" ".repeat(GAP), style));
    }
    let known = table.status.expressions.get(table.plotted()).cloned().flatten().zip(row.tick);
    let address = || row.cells.get(table.plotted())?.split(' ').next()?.strip_prefix("0x");
    let address = address().and_then(|digits| u64::from_str_radix(digits, 16).ok()).map(GuestAddr);
    let item = match known {
        Some(((expression, later), tick)) => Some(RowItem::value_at(expression, tick + later)),
        None => address.map(|address| RowItem::word_at(address, Some(address))),
    };
    let all = [Field::Tick.of(row)].into_iter().chain(row.cells.clone()).chain([Field::Site.of(row)]);
    ListRow::new(line).link(row.tick.map(RowLink::Tick)).item(item).copy(all.collect::<Vec<_>>().join("\t"))
}
