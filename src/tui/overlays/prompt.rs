//! One line of input, with suggestions above it.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use tui_textarea::{CursorMove, TextArea};
use unicode_width::UnicodeWidthStr;

use super::history::PromptHistory;
use super::popup::{along_bottom, popup};
use crate::tui::appearance::text;
use crate::tui::appearance::theme::Theme;
use crate::tui::panes::list::{RowLink, draw_lines};

const SUGGESTIONS_SHOWN: usize = 8;

/// What the line is for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Operation,
    Find,
    Search,
    OutputSearch,
    HeapFilter,
    TableFilter,
    Watch,
    Mark,
    Note {
        mark: String,
    },
    ExportReport,
    LessonAnswer,
}

impl Purpose {
    /// The title, and the hint that shows while the line is empty.
    fn words(&self) -> (&str, &'static str) {
        match self {
            Purpose::Operation => ("Operation", "such as: p node->next, watch count, seek 50%"),
            Purpose::Find => ("Find a file or function", "a few letters of its name"),
            Purpose::Search => ("Search the source", "text, or a line number; nothing finds the next"),
            Purpose::OutputSearch => ("Search the output", "text; nothing finds the next"),
            Purpose::LessonAnswer => ("Your answer", "a word or a number"),
            Purpose::HeapFilter => ("Filter the heap", "an address, a site, >SIZE, <SIZE, freed or leaked"),
            Purpose::TableFilter => ("Filter the table", "words that a row holds, or a test such as new<0"),
            Purpose::Watch => ("Watch an expression", "it shows under Locals at every moment"),
            Purpose::Mark => ("Mark this moment", "a name, then a note if you like"),
            Purpose::Note { mark } => (mark, "a note"),
            Purpose::ExportReport => ("Save the report", "a file ending in .md, .json or .txt"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Suggestion {
    pub text: String,
    pub detail: String,
    pub link: Option<RowLink>,
}

impl Suggestion {
    pub fn new(text: String, detail: &str) -> Suggestion {
        Suggestion { text, detail: detail.into(), link: None }
    }
}

pub enum PromptEvent {
    /// The text changed, so the suggestions are out of date.
    Edited,
    Unchanged,
    Submitted,
    Dismissed,
}

#[derive(Default)]
pub struct Prompt {
    pub purpose: Purpose,
    input: TextArea<'static>,
    suggestions: Vec<Suggestion>,
    /// The text before the word that a suggestion would replace.
    stem: String,
    chosen: Option<usize>,
    /// How far back in the history the line is, and what was typed before going there.
    recalled: Option<(usize, String)>,
}

impl Prompt {
    pub fn new(purpose: Purpose, line: &str) -> Prompt {
        let mut prompt = Prompt { purpose, ..Prompt::default() };
        prompt.set_line(line);
        prompt
    }

    pub fn line(&self) -> &str {
        self.input.lines().first().map_or("", String::as_str)
    }

    pub fn chosen(&self) -> Option<&Suggestion> {
        self.suggestions.get(self.chosen?)
    }

    /// Offers replacements for the line from byte `from` on.
    pub fn suggest(&mut self, from: usize, suggestions: Vec<Suggestion>) {
        self.stem = self.line()[..from].to_owned();
        self.suggestions = suggestions;
        self.chosen = (self.purpose == Purpose::Find).then_some(0);
    }

    pub fn paste(&mut self, pasted: &str) {
        self.input.insert_str(pasted.trim_end().replace(text::is_unsafe, " "));
    }

    pub fn press(&mut self, key: KeyEvent, history: &PromptHistory) -> PromptEvent {
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let browsing = self.chosen.is_some() || self.purpose != Purpose::Operation;
        match key.code {
            KeyCode::Enter => return PromptEvent::Submitted,
            KeyCode::Char('m' | 'j') if control => return PromptEvent::Submitted,
            KeyCode::Esc => return PromptEvent::Dismissed,
            KeyCode::Char('c') if control => return PromptEvent::Dismissed,
            KeyCode::Backspace if self.line().is_empty() => return PromptEvent::Dismissed,
            KeyCode::Tab => self.choose(true),
            KeyCode::BackTab => self.choose(false),
            KeyCode::Up | KeyCode::Down if browsing => self.choose(key.code == KeyCode::Down),
            KeyCode::Up | KeyCode::Down => self.recall(key.code == KeyCode::Up, history),
            KeyCode::Char('u') if control => {
                self.input.delete_line_by_head();
                return PromptEvent::Edited;
            }
            _ if self.input.input(key) => return PromptEvent::Edited,
            _ => {}
        }
        PromptEvent::Unchanged
    }

    pub fn draw(&mut self, area: Rect, theme: &Theme, buffer: &mut Buffer) {
        let (title, hint) = self.purpose.words();
        let footer = match self.purpose {
            Purpose::Operation => "Enter run  Tab complete  ↑↓ history  Esc close",
            Purpose::Find => "Enter open  ↑↓ choose  Esc close",
            _ => "Enter accept  Esc close",
        };
        let rows = self.suggestions.len().min(SUGGESTIONS_SHOWN).min(usize::from(area.height / 4));
        let inner = popup(along_bottom(area, rows + 1), title, footer, theme.focus, theme, buffer);

        let first = (self.chosen.unwrap_or(0) + 1).saturating_sub(rows);
        let shown = || self.suggestions.iter().enumerate().skip(first).take(rows);
        let names = shown().map(|(_, suggestion)| suggestion.text.width()).max().unwrap_or(0);
        let mut lines: Vec<Line> = Vec::new();
        for (index, suggestion) in shown() {
            let name =
                format!("  {}  ", text::pad(&suggestion.text, names.min(usize::from(inner.width / 2))));
            let detail = text::pad(&suggestion.detail, usize::from(inner.width).saturating_sub(name.width()));
            let style = if self.chosen == Some(index) { theme.selection } else { Style::new() };
            let spans = vec![Span::styled(name, theme.accent), Span::styled(detail, theme.dim)];
            lines.push(Line::from(spans).style(style));
        }
        lines.push(Line::styled(if self.purpose == Purpose::Operation { ":" } else { "›" }, theme.focus));
        draw_lines(&lines, inner, buffer);

        self.input.set_cursor_line_style(Style::new());
        self.input.set_placeholder_text(hint);
        self.input.set_placeholder_style(theme.dim);
        let field = Rect::new(inner.x + 2, inner.y + rows as u16, inner.width.saturating_sub(2), 1);
        let field = field.intersection(inner);
        if !field.is_empty() {
            self.input.render(field, buffer);
        }
    }

    fn set_line(&mut self, line: &str) {
        self.input = TextArea::new(vec![line.replace(text::is_unsafe, " ")]);
        self.input.move_cursor(CursorMove::End);
    }

    fn choose(&mut self, forward: bool) {
        let count = self.suggestions.len();
        if count == 0 {
            return;
        }
        let chosen = match (self.chosen, forward) {
            (None, true) => 0,
            (None, false) => count - 1,
            (Some(index), _) => (index + if forward { 1 } else { count - 1 }) % count,
        };
        self.chosen = Some(chosen);
        if self.purpose != Purpose::Find {
            self.set_line(&format!("{}{}", self.stem, self.suggestions[chosen].text));
        }
    }

    fn recall(&mut self, older: bool, history: &PromptHistory) {
        let (back, typed) = self.recalled.take().unwrap_or_else(|| (0, self.line().to_owned()));
        let back = if older { (back + 1).min(history.lines.len()) } else { back.saturating_sub(1) };
        self.set_line(history.lines.get(history.lines.len() - back).unwrap_or(&typed));
        self.recalled = (back > 0).then_some((back, typed));
        self.suggestions.clear();
    }
}
