//! The keys that act on what is selected: a value, a line, a function or a mark.

use raconteur_core::model::GuestAddr;
use raconteur_session::Direction;
use raconteur_session::source_line;
use serde_json::json;

use super::App;
use crate::tui::jobs::{UiRequest, WhySubject};
use crate::tui::overlays::prompt::Purpose;
use crate::tui::panes::list::{RowItem, RowLink};
use crate::tui::panes::{Pane, source};
use crate::tui::view_model::CodePlace;

impl App {
    pub(super) fn item(&self) -> Option<RowItem> {
        self.selected_row(self.focus())?.item
    }

    pub(super) fn selected_place(&self) -> Option<CodePlace> {
        let pane = if self.focus() == Pane::Disassembly { Pane::Disassembly } else { Pane::Source };
        match self.selected_row(pane)?.item {
            Some(RowItem::Instruction(address)) => Some(CodePlace::Instruction(address)),
            _ => Some(CodePlace::Line(self.state.open_file.clone()?, self.selected_index(pane) as u32 + 1)),
        }
    }

    pub(super) fn run_to_selection(&mut self, direction: Direction) {
        if let Some(place) = self.selected_place() {
            let reverse = direction == Direction::Backward;
            self.call("run_until", json!({"loc": place.location(), "reverse": reverse}));
        }
    }

    /// The selected row's expression. If the row speaks of another moment, the cursor goes there.
    fn go_to_selected_value(&mut self) -> Option<String> {
        let Some(RowItem::Value { expression, at, .. }) = self.item() else { return None };
        if let Some(tick) = at.filter(|&tick| tick != self.state.cursor) {
            self.seek(tick);
        }
        Some(expression)
    }

    /// Asks about the selected value, or else about the line that the selected row leads to.
    pub(super) fn ask_why(&mut self) {
        let subject = match self.focus() {
            Pane::Why => return self.unfold_selected(),
            Pane::Output => self.selected_character(),
            Pane::Source => Some(match self.selected_place() {
                Some(CodePlace::Line(path, number)) if self.state.current_line() != Some((&path, number)) => {
                    WhySubject::OtherLine(path, number)
                }
                _ => WhySubject::Line,
            }),
            _ => Some(self.go_to_selected_value().map_or(WhySubject::Line, WhySubject::Value)),
        };
        let Some(subject) = subject else { return self.message = "No character is selected.".into() };
        let link = self.selected_row(self.focus()).and_then(|row| row.link);
        if let Some(
            link @ (RowLink::Tick(_)
            | RowLink::TickOf(..)
            | RowLink::Moment(_)
            | RowLink::Frame(_)
            | RowLink::Mark(_)),
        ) = link.filter(|_| subject == WhySubject::Line)
        {
            self.follow_link(link, self.focus());
        }
        self.request(UiRequest::Why(subject));
    }

    /// Away from a value, the prompt opens with the likeliest one of the selected line.
    pub(super) fn ask_about_value(&mut self, operation: &'static str) {
        if let Some(expression) = self.go_to_selected_value() {
            return self.call(operation, json!({"expr": expression}));
        }
        self.offer_likeliest_value(operation);
    }

    pub(super) fn ask_for_history(&mut self) {
        match self.go_to_selected_value() {
            Some(expression) => self.request(UiRequest::Operation(format!("history {expression}"))),
            None => self.offer_likeliest_value("history"),
        }
    }

    /// Opens the prompt with a `log` of the selected value, or of what the selected line names.
    pub(super) fn offer_log(&mut self) {
        let Some(CodePlace::Line(path, number)) = self.selected_place() else {
            return self.open_prompt(Purpose::Operation, "log ");
        };
        let (code, current) = (self.selected_code(), self.state.current_line());
        let values = match self.item() {
            Some(RowItem::Value { expression, at: None, .. }) => expression,
            // Here it is known which of the names are values.
            _ if current == Some((&path, number)) => {
                let named = source::values_named(&self.state, &code);
                named.iter().map(|value| value.name.as_str()).collect::<Vec<_>>().join(", ")
            }
            _ => source_line::named_in(&code).join(", "),
        };
        let is_this_file = current.is_some_and(|(file, _)| file == path);
        let place = if is_this_file { number.to_string() } else { CodePlace::Line(path, number).location() };
        self.open_prompt(Purpose::Operation, &format!("log {place} {values}"));
    }

    pub(super) fn go_to_run(&mut self, direction: Direction) {
        match self.selected_place() {
            Some(CodePlace::Line(path, number)) => self.request(UiRequest::LineRun(path, number, direction)),
            _ => self.message = "Select a line of the source first.".into(),
        }
    }

    fn selected_code(&self) -> String {
        self.selected_row(Pane::Source).map(|row| row.text()).unwrap_or_default()
    }

    fn offer_likeliest_value(&mut self, operation: &str) {
        let code = self.selected_code();
        let named = source::values_named(&self.state, &code);
        let suspect = named.first().filter(|value| value.alarm().is_some());
        let name = suspect.or(named.last()).map_or("", |value| &value.name);
        self.open_prompt(Purpose::Operation, &format!("{operation} {name}"));
    }

    pub(super) fn list_calls(&mut self) {
        let function = match self.item() {
            Some(RowItem::Function(name)) => Some(name),
            _ => self.state.frame().and_then(|frame| frame.function.clone()),
        };
        match function {
            Some(function) => self.request(UiRequest::Operation(format!("calls {function}"))),
            None => self.open_prompt(Purpose::Operation, "calls "),
        }
    }

    pub(super) fn examine(&mut self) {
        if let Some(RowItem::Value { points_to: Some(address), .. }) = self.item() {
            return self.show_memory(Some(address));
        }
        match self.go_to_selected_value() {
            Some(expression) => self.request(UiRequest::Examine(expression)),
            None => self.show_memory(None),
        }
    }

    /// With no address, it shows the top of the stack.
    pub(super) fn show_memory(&mut self, address: Option<GuestAddr>) {
        self.state.examined = address;
        self.lists.remove(&Pane::Memory);
        self.raise(Pane::Memory);
    }

    pub(super) fn toggle_breakpoint(&mut self) {
        match (self.go_to_selected_value(), self.selected_place()) {
            (Some(expression), _) => self.call("watch", json!({"expr": expression})),
            _ if matches!(self.item(), Some(RowItem::Breakpoint(_))) => self.delete_selection(),
            (_, Some(place)) => match self.state.breakpoint_on(&place) {
                Some(id) => self.call("delete", json!({"id": id})),
                None => self.call("break", json!({"loc": place.location()})),
            },
            (_, None) => {}
        }
    }

    pub(super) fn delete_selection(&mut self) {
        match self.item() {
            Some(RowItem::Mark { name, .. }) => self.call("unmark", json!({"name": name})),
            Some(RowItem::Query(query)) => self.request(UiRequest::ForgetQuery(query)),
            Some(RowItem::Breakpoint(id)) => self.call("delete", json!({"id": id})),
            Some(RowItem::Value { expression, .. }) => self.set_watch(expression, false),
            _ => {}
        }
    }

    pub(super) fn set_watch(&mut self, expression: String, is_watched: bool) {
        self.state.watches.retain(|watch| *watch != expression);
        self.state.watches.extend(is_watched.then(|| expression.clone()));
        if self.keeps_watches {
            self.request(UiRequest::KeepWatch(expression, is_watched));
        }
    }
}
