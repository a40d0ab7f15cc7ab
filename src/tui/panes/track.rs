//! What the timeline and the heap share: a label on the left, and columns of time on the right.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::tui::appearance::text;

const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The part of a pane that is time. Panes of one width get the same columns.
pub fn time_area(pane: Rect) -> Rect {
    let label = (pane.width / 5).clamp(18, 26).min(pane.width);
    Rect { x: pane.x + label, width: (pane.width - label).saturating_sub(1), ..pane }
}

pub fn label_width(pane: Rect) -> usize {
    usize::from(time_area(pane).x - pane.x).saturating_sub(2)
}

/// The part of a bar `eighths` high that falls in row number `row`, counted from the bottom.
pub fn bar(eighths: usize, row: usize) -> char {
    BLOCKS[eighths.saturating_sub(row * 8).min(8)]
}

/// One row of time.
pub struct Track(pub Vec<(char, Style)>);

impl Track {
    pub fn filled(columns: usize, symbol: char, style: Style) -> Track {
        Track(vec![(symbol, style); columns])
    }

    /// Writes one-column characters from `column` on, as far as they fit.
    pub fn write(&mut self, column: usize, words: &str, style: Style) {
        self.0.iter_mut().skip(column).zip(words.chars()).for_each(|(cell, symbol)| *cell = (symbol, style));
    }

    pub fn line(&self, pane: Rect, label: &str, style: Style) -> Line<'static> {
        let mut line = Line::from(Span::styled(format!(" {} ", text::pad(label, label_width(pane))), style));
        for run in self.0.chunk_by(|a, b| a.1 == b.1) {
            line.push_span(Span::styled(run.iter().map(|cell| cell.0).collect::<String>(), run[0].1));
        }
        line
    }
}
