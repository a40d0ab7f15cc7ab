//! The scrolling list that most panes are. A row may have several lines, a link that Enter or a click
//! follows, and an item that other keys act on. Rows are made only when they show, so a list may have millions.

use std::path::PathBuf;

use raconteur_core::model::{GuestAddr, Pid, ThreadId, Tick};
use raconteur_session::{Query, TickRange};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::tui::appearance::theme::Theme;

/// Where Enter or a click leads.
#[derive(Clone, Debug, PartialEq)]
pub enum RowLink {
    Tick(Tick),
    /// A tick of one of the trace's programs, as `processes` numbers them.
    TickOf(u32, Tick),
    /// One of the story's, by its index.
    Moment(usize),
    /// One of the races, by its index.
    Race(usize),
    /// Where the line of output with this number was printed.
    Printed(usize),
    /// A node of the tree of `why`, by its index.
    Reason(usize),
    /// The start of a call, with the timeline zoomed to it.
    Call(TickRange),
    /// A kept query, to run again.
    Query(Query),
    Mark(String),
    Frame(usize),
    Thread(ThreadId),
    Process(Pid),
    Line(PathBuf, u32),
    /// Folds or unfolds what has this key.
    Fold(String),
}

/// What the keys that ask or remove act on.
#[derive(Clone, Debug, PartialEq)]
pub enum RowItem {
    Value {
        expression: String,
        points_to: Option<GuestAddr>,
        /// The tick at which the expression means this value, if not the position's.
        at: Option<Tick>,
    },
    Function(String),
    Mark {
        name: String,
        note: String,
    },
    Breakpoint(u32),
    Query(Query),
    Instruction(GuestAddr),
}

impl RowItem {
    /// The eight bytes at `address`.
    pub fn word_at(address: GuestAddr, points_to: Option<GuestAddr>) -> RowItem {
        RowItem::Value { expression: format!("*(long *){address}"), points_to, at: None }
    }

    pub fn value_at(expression: String, tick: Tick) -> RowItem {
        RowItem::Value { expression, points_to: None, at: Some(tick) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ListRow {
    pub lines: Vec<Line<'static>>,
    pub link: Option<RowLink>,
    pub item: Option<RowItem>,
    /// What copying gives, if not the text shown.
    pub copy: Option<String>,
    /// The one line to highlight when the row is selected, if the others only head it.
    pub lit: Option<usize>,
}

impl ListRow {
    pub fn new(line: impl Into<Line<'static>>) -> ListRow {
        ListRow::tall(vec![line.into()])
    }

    pub fn tall(lines: Vec<Line<'static>>) -> ListRow {
        ListRow { lines, ..ListRow::default() }
    }

    pub fn link(self, link: impl Into<Option<RowLink>>) -> ListRow {
        ListRow { link: link.into(), ..self }
    }

    pub fn item(self, item: impl Into<Option<RowItem>>) -> ListRow {
        ListRow { item: item.into(), ..self }
    }

    pub fn copy(self, text: impl Into<String>) -> ListRow {
        ListRow { copy: Some(text.into()), ..self }
    }

    pub fn lit(self, line: usize) -> ListRow {
        ListRow { lit: Some(line), ..self }
    }

    /// For a row that shows by itself what is selected in it.
    pub fn unlit(self) -> ListRow {
        self.lit(usize::MAX)
    }

    pub fn text(&self) -> String {
        let shown = || self.lines.iter().map(|line| line.to_string().trim().to_owned()).collect::<Vec<_>>();
        self.copy.clone().unwrap_or_else(|| shown().join(" "))
    }
}

/// Rows made on demand, so that a frame costs only those that show.
pub struct ListRows<'a> {
    pub len: usize,
    make: Box<dyn Fn(usize) -> ListRow + 'a>,
}

impl<'a> ListRows<'a> {
    pub fn new(len: usize, make: impl Fn(usize) -> ListRow + 'a) -> ListRows<'a> {
        ListRows { len, make: Box::new(make) }
    }

    pub fn none() -> ListRows<'a> {
        Vec::new().into()
    }

    pub fn get(&self, index: usize) -> Option<ListRow> {
        (index < self.len).then(|| (self.make)(index))
    }
}

impl From<Vec<ListRow>> for ListRows<'_> {
    fn from(rows: Vec<ListRow>) -> Self {
        ListRows::new(rows.len(), move |index| rows[index].clone())
    }
}

/// The selection and the scroll position of one list.
#[derive(Clone, Debug, Default)]
pub struct ListState {
    /// Past the end means the last row.
    pub selected: usize,
    first: usize,
    /// Lines of the first row that are scrolled away, when it alone is taller than the pane.
    skipped: usize,
    overflow: usize,
    centering: bool,
    /// The selected row is being unfolded, and its parts may take a while to come.
    revealing: bool,
    len: usize,
    height: usize,
    /// The row on each line of the screen, as last drawn.
    drawn: Vec<(u16, usize)>,
}

impl ListState {
    pub fn move_by(&mut self, rows: isize, len: usize) {
        let within_row = self.skipped.saturating_add_signed(rows).min(self.overflow);
        if within_row != self.skipped && rows.unsigned_abs() < len.max(self.overflow + 1) {
            self.skipped = within_row;
            return;
        }
        let last = len.saturating_sub(1);
        self.select(self.selected.min(last).saturating_add_signed(rows).min(last));
    }

    pub fn select(&mut self, row: usize) {
        if row != self.selected {
            (self.selected, self.skipped, self.revealing) = (row, 0, false);
        }
    }

    /// Selects `row`, and scrolls it to the middle unless it is well inside the pane already.
    pub fn center(&mut self, row: usize) {
        self.select(row);
        self.centering = true;
    }

    /// So many rows have appeared above the selected one. It stays where it is on the screen.
    pub fn shift(&mut self, rows: isize) {
        self.selected = self.selected.saturating_add_signed(rows);
        self.first = self.first.saturating_add_signed(rows);
    }

    /// Scrolls to the rows that are next added below the selected one.
    pub fn reveal(&mut self) {
        self.revealing = true;
    }

    pub fn row_on_line(&self, y: u16) -> Option<usize> {
        self.drawn.iter().find(|(line, _)| *line == y).map(|&(_, row)| row)
    }

    /// Which of its row's lines is drawn on line `y` of the screen.
    pub fn part_on_line(&self, y: u16) -> usize {
        let row = self.row_on_line(y);
        let above = self.drawn.iter().filter(|&&(line, other)| line < y && Some(other) == row).count();
        above + if row == Some(self.first) { self.skipped } else { 0 }
    }

    /// Draws the rows that fit, and returns whether there are more above and below.
    pub fn draw(
        &mut self,
        rows: &ListRows,
        area: Rect,
        buffer: &mut Buffer,
        theme: &Theme,
        focused: bool,
    ) -> (bool, bool) {
        self.drawn.clear();
        if rows.len == 0 || area.is_empty() {
            return (false, false);
        }
        let height = usize::from(area.height);
        let lines_of = |index: usize| (rows.make)(index).lines;
        let topmost_to_show = |last: usize| {
            let mut used = 0;
            let fits = |&index: &usize| {
                used += lines_of(index).len();
                used <= height
            };
            (0..=last).rev().take_while(fits).last().unwrap_or(last)
        };
        self.selected = self.selected.min(rows.len - 1);
        let added = rows.len.saturating_sub(std::mem::replace(&mut self.len, rows.len));
        if added > 0 && std::mem::take(&mut self.revealing) {
            self.first = self.first.max(topmost_to_show((self.selected + added).min(rows.len - 1)));
        }
        let well_inside = self.first + height / 4..self.first + height - height / 4;
        let was_resized = ![0, height].contains(&std::mem::replace(&mut self.height, height));
        if (std::mem::take(&mut self.centering) || was_resized) && !well_inside.contains(&self.selected) {
            self.first = self.selected.saturating_sub(height / 2);
        }
        let lowest = topmost_to_show(rows.len - 1);
        self.first = self.first.min(lowest).clamp(topmost_to_show(self.selected), self.selected);
        self.overflow = lines_of(self.selected).len().saturating_sub(height);
        self.skipped = self.skipped.min(self.overflow);

        let numbered = |index: usize| {
            let ListRow { lines, lit, .. } = (rows.make)(index);
            let is_lit =
                move |number, line: &Line| lit.map_or(line.width() > 0 || number == 0, |lit| lit == number);
            lines.into_iter().enumerate().map(move |(number, line)| (index, is_lit(number, &line), line))
        };
        let mut lines = (self.first..rows.len).flat_map(numbered).skip(self.skipped);
        for (strip, (index, is_lit, line)) in area.rows().zip(&mut lines) {
            buffer.set_line(strip.x, strip.y, &line, strip.width);
            if focused && is_lit && index == self.selected {
                strip.positions().for_each(|at| highlight(&mut buffer[at], theme));
            }
            self.drawn.push((strip.y, index));
        }
        (self.first + self.skipped > 0, lines.next().is_some())
    }
}

/// Text that has a background of its own, as a match does, keeps it. Faint text would be lost, so it is made plain.
fn highlight(cell: &mut Cell, theme: &Theme) {
    if [theme.text, theme.current_line].iter().all(|plain| cell.bg != plain.bg.unwrap_or_default()) {
        return;
    }
    if Some(cell.fg) == theme.dim.fg {
        cell.fg = theme.text.fg.unwrap_or_default();
    }
    cell.set_style(theme.selection);
}

pub fn draw_lines(lines: &[Line], area: Rect, buffer: &mut Buffer) {
    for (strip, line) in area.rows().zip(lines) {
        buffer.set_line(strip.x, strip.y, line, strip.width);
    }
}
