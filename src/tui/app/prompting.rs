//! What the prompt suggests, and what becomes of its line.

use std::collections::HashSet;

use crossterm::event::KeyEvent;
use raconteur_session::Operation;
use serde_json::json;

use super::{App, Overlay, TerminalEffect};
use crate::tui::fuzzy;
use crate::tui::jobs::UiRequest;
use crate::tui::overlays::prompt::{Prompt, PromptEvent, Purpose, Suggestion};
use crate::tui::panes::list::RowLink;
use crate::tui::panes::{Pane, source};
use crate::tui::state::{ReportStatus, UiState};
use crate::tui::view_model::SourceName;

const MOST_SUGGESTIONS: usize = 200;

impl App {
    pub(super) fn open_prompt(&mut self, purpose: Purpose, line: &str) {
        self.overlay = Some(Overlay::Prompt(Box::new(Prompt::new(purpose, line))));
        self.suggest();
    }

    pub(super) fn type_in_prompt(&mut self, key: KeyEvent) -> Option<TerminalEffect> {
        let Some(Overlay::Prompt(prompt)) = &mut self.overlay else { return None };
        match prompt.press(key, &self.history) {
            PromptEvent::Edited => self.suggest(),
            PromptEvent::Unchanged => {}
            PromptEvent::Dismissed => self.overlay = None,
            PromptEvent::Submitted => {
                let Some(Overlay::Prompt(prompt)) = self.overlay.take() else { return None };
                let says_quit = ["q", "quit", "exit"].contains(&prompt.line().trim());
                if says_quit && prompt.purpose == Purpose::Operation {
                    return Some(TerminalEffect::Quit);
                }
                self.submit(&prompt);
            }
        }
        None
    }

    pub(super) fn suggest(&mut self) {
        let Some(Overlay::Prompt(prompt)) = &mut self.overlay else { return };
        let line = prompt.line();
        let start = line.trim_end_matches(|c: char| c.is_alphanumeric() || "_:.->".contains(c)).len();
        let (start, suggestions) = match prompt.purpose {
            Purpose::Find => (0, places(&self.state, line)),
            Purpose::Operation if !line.contains(' ') => (0, operations(line)),
            Purpose::Operation | Purpose::Watch => (start, words(&self.state, &line[start..])),
            _ => return,
        };
        prompt.suggest(start, suggestions);
    }

    fn submit(&mut self, prompt: &Prompt) {
        let line = prompt.line().trim().to_owned();
        match &prompt.purpose {
            Purpose::Find => {
                if let Some(link) = prompt.chosen().and_then(|chosen| chosen.link.clone()) {
                    self.follow_link(link, Pane::Source);
                }
            }
            Purpose::Search => self.search(line),
            Purpose::OutputSearch => self.search_output(line),
            Purpose::HeapFilter => {
                self.state.heap_filter = line;
                self.lists.remove(&Pane::Heap);
            }
            Purpose::TableFilter => self.filter_table(line),
            Purpose::Note { mark } => self.request(UiRequest::Annotate { mark: mark.clone(), note: line }),
            _ if line.is_empty() => {}
            Purpose::Operation if line == "report" => {
                self.history.add(&line);
                self.raise(Pane::Report);
                let has_report = matches!(self.state.report, ReportStatus::Ready(_) | ReportStatus::Pending);
                if self.schedule.was_cut_short || !has_report {
                    (self.state.report, self.has_zoomed) = (ReportStatus::Pending, false);
                }
            }
            Purpose::Operation => {
                self.history.add(&line);
                self.request(UiRequest::of_line(line));
            }
            Purpose::Watch => {
                self.set_watch(line, true);
                self.raise(Pane::Locals);
            }
            Purpose::Mark => {
                let (name, note) =
                    line.split_once(' ').map_or((&*line, None), |(name, note)| (name, Some(note.trim())));
                self.call("mark", json!({"name": name, "note": note}));
            }
            Purpose::LessonAnswer => self.judge_answer(&line),
            Purpose::ExportReport => self.request(UiRequest::ExportReport(line.into())),
        }
    }

    fn search(&mut self, wanted: String) {
        let Some(lines) = self.state.open_lines().cloned() else {
            return self.message = "There is no source to search.".into();
        };
        self.raise(Pane::Source);
        if let Some(number) = wanted.parse::<usize>().ok().filter(|number| (1..=lines.len()).contains(number))
        {
            return self.list(Pane::Source).center(number - 1);
        }
        if !wanted.is_empty() {
            self.state.search = wanted;
        }
        let (search, from) = (&self.state.search, self.selected_index(Pane::Source).min(lines.len()) + 1);
        let mut order = (0..lines.len()).map(|offset| (from + offset) % lines.len());
        match order.find(|&index| !source::find_all(&lines[index], search).is_empty()) {
            Some(index) => self.list(Pane::Source).center(index),
            None => self.message = format!("“{search}” is not in this file."),
        }
    }
}

/// The operations with a name that starts with `typed`, an exact one first.
fn operations(typed: &str) -> Vec<Suggestion> {
    let names = |known: &'static Operation| [known.name()].into_iter().chain(known.aliases().iter().copied());
    let mut known: Vec<_> =
        Operation::all().iter().filter(|known| names(known).any(|name| name.starts_with(typed))).collect();
    known.sort_by_key(|known| names(known).all(|name| name != typed));
    known.into_iter().map(|known| Suggestion::new(format!("{} ", known.name()), known.help())).collect()
}

/// The variables, marks, functions and files that start with `typed`.
fn words(state: &UiState, typed: &str) -> Vec<Suggestion> {
    let values =
        state.details.values.iter().filter_map(|value| Some((value.expression.as_ref()?, &*value.type_name)));
    let marks = state.notes.marks.iter().map(|mark| (&mark.name, "mark"));
    let names =
        state.names.iter().flatten().map(|name| (&name.name, if name.is_file { "file" } else { "function" }));
    let mut seen = HashSet::new();
    let matching =
        values.chain(marks).chain(names).filter(|(word, _)| word.starts_with(typed) && seen.insert(*word));
    matching.take(MOST_SUGGESTIONS).map(|(word, kind)| Suggestion::new(word.clone(), kind)).collect()
}

fn places(state: &UiState, typed: &str) -> Vec<Suggestion> {
    let names = state.names.iter().flatten();
    let mut ranked: Vec<(usize, &SourceName)> =
        names.filter_map(|name| Some((fuzzy::penalty(typed.trim(), &name.name)?, name))).collect();
    ranked.sort_by_key(|(penalty, _)| *penalty);
    let suggestion = |(_, name): (usize, &SourceName)| {
        let (path, line) = name.line.clone()?;
        let detail = if name.is_file {
            path.display().to_string()
        } else {
            format!("{}:{line}", path.file_name()?.display())
        };
        Some(Suggestion { text: name.name.clone(), detail, link: Some(RowLink::Line(path, line)) })
    };
    ranked.into_iter().filter_map(suggestion).take(MOST_SUGGESTIONS).collect()
}
