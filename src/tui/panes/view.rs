//! What every pane is given.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::list::{ListRow, ListRows};
use super::track::time_area;
use crate::tui::appearance::text;
use crate::tui::appearance::theme::Theme;
use crate::tui::settings::keymap::Keymap;
use crate::tui::state::UiState;
use crate::tui::view_model::CodePlace;

/// What a pane draws from, and the room that it has.
pub struct PaneView<'a> {
    pub state: &'a UiState,
    pub theme: &'a Theme,
    pub keymap: &'a Keymap,
    pub area: Rect,
    /// The selected row, if the pane has the focus. Past the end means the last.
    pub selected: Option<usize>,
}

impl PaneView<'_> {
    pub fn width(&self) -> usize {
        self.area.width.into()
    }

    pub fn height(&self) -> usize {
        self.area.height.into()
    }

    /// How many columns stand for time, in a pane that has the timeline's axis.
    pub fn time_columns(&self) -> usize {
        time_area(self.area).width.into()
    }

    /// `words`, wrapped to the pane, as one row.
    pub fn paragraph(&self, words: &str, style: Style) -> ListRow {
        let lines = text::wrap(words, self.width().saturating_sub(2)).into_iter();
        ListRow::tall(lines.map(|line| Line::styled(format!(" {line}"), style)).collect())
    }

    /// What an empty pane says.
    pub fn notice(&self, words: &str) -> ListRows<'static> {
        vec![self.paragraph(words, self.theme.dim)].into()
    }

    /// What a line of source or an instruction begins with: its breakpoint, `label`, and the cursor.
    pub fn gutter(&self, place: &CodePlace, label: String, is_current: bool) -> Line<'static> {
        let has_breakpoint = self.state.breakpoint_on(place).is_some();
        Line::from(vec![
            Span::styled(if has_breakpoint { "●" } else { " " }, self.theme.danger),
            Span::styled(label, if is_current { self.theme.focus } else { self.theme.dim }),
            Span::styled(if is_current { " ▶ " } else { "   " }, self.theme.focus),
        ])
    }

    /// That of the story's moment at `index`.
    pub fn moment_style(&self, index: usize) -> Style {
        match self.state.suspect(index) {
            Some(_) if index == self.state.chosen => self.theme.danger,
            Some(_) => self.theme.keyword,
            None if self.state.moments[index].is_outcome => self.theme.warning,
            None => self.theme.accent,
        }
    }
}
