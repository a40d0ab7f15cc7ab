//! The chosen suspect's chain: the lines by which it led to the failure. Each step has a letter, which is
//! the same in the report, in the source's margin and on the timeline.

use std::path::Path;

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::list::{ListRow, RowLink};
use super::track::Track;
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::settings::keymap::Action;
use raconteur_core::model::ChainLink;

fn lettered<'a>(view: &PaneView<'a>) -> impl Iterator<Item = (char, &'a ChainLink)> {
    let links = view.state.chosen_suspect().into_iter().flat_map(|suspect| &suspect.chain);
    ('a'..='z').chain(std::iter::repeat('•')).zip(links)
}

fn style(view: &PaneView) -> Style {
    view.theme.danger
}

pub fn rows(view: &PaneView) -> Vec<ListRow> {
    let Some(widest) = lettered(view).map(|(_, link)| link.site.as_str().width()).max() else {
        return Vec::new();
    };
    let sites = widest.min(view.width() / 3);
    let keys = [Action::PreviousLink, Action::NextLink].map(|action| view.keymap.label(action)).join(" and ");
    let heading = format!(" From {} to the failure; {keys} follow it:", view.state.chosen + 1);
    let row = |(letter, link): (char, &ChainLink)| {
        let mut line = Line::from(vec![
            Span::styled(if link.tick == view.state.cursor { "▶" } else { " " }, style(view)),
            Span::styled(format!(" {letter}  "), style(view)).bold(),
            format!("{}  ", text::pad(&text::cut_start(link.site.as_str(), sites), sites)).into(),
        ]);
        if let Some(function) = &link.function {
            line.push_span(Span::styled(
                text::function(function, view.width() / 4) + " ",
                view.theme.function,
            ));
        }
        line.push_span(text::cut(&link.what, view.width().saturating_sub(line.width() + 1)));
        ListRow::new(line).link(RowLink::Tick(link.tick))
    };
    let heading = ListRow::new(Span::styled(text::cut(&heading, view.width()), view.theme.dim));
    [heading].into_iter().chain(lettered(view).map(row)).collect()
}

/// The step at a line of source, as its letter and its words. Of several, the next from the cursor on.
pub fn at_line<'a>(view: &PaneView<'a>, path: &Path, line: u32) -> Option<(Span<'static>, &'a str)> {
    let here =
        lettered(view).filter(|(_, link)| link.line == Some(line) && link.path.as_deref() == path.to_str());
    let (letter, link) = here.min_by_key(|(_, link)| link.tick < view.state.cursor)?;
    Some((Span::styled(letter.to_string(), style(view)).bold(), &link.what))
}

/// Thickens the timeline's axis from the suspect to the failure.
pub fn draw_span(view: &PaneView, axis: &mut Track) {
    let (window, columns) = (view.state.window, axis.0.len());
    let Some(suspect) = view.state.chosen_suspect().filter(|_| view.state.report_here().is_some()) else {
        return;
    };
    let Some(last) = suspect.chain.last() else { return };
    if suspect.tick <= window.last && window.first <= last.tick {
        let (first, last) = (window.column(suspect.tick, columns), window.column(last.tick, columns));
        axis.write(first, &"━".repeat((last + 1).saturating_sub(first)), style(view));
    }
}

/// The steps' letters in their columns. Those that would cover each other are set side by side.
pub fn draw_letters(view: &PaneView, track: &mut Track) {
    let (window, columns) = (view.state.window, track.0.len());
    let is_shown =
        |(_, link): &(char, &ChainLink)| view.state.report_here().is_some() && window.contains(link.tick);
    let shown: Vec<_> = lettered(view).filter(is_shown).take(columns).collect();
    let mut free = 0;
    for (index, (letter, link)) in shown.iter().enumerate() {
        let column = window.column(link.tick, columns).max(free).min(columns - (shown.len() - index));
        track.0[column] = (*letter, style(view).bold());
        free = column + 1;
    }
}
