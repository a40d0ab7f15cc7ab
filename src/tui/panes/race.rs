//! The chosen race: the source of each access, headed by its thread, what it does and the locks that it holds.
//! Also the list of races in the Report.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::list::{ListRow, RowLink, draw_lines};
use super::source;
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::appearance::theme::badge;
use crate::tui::race::{Access, Race};

/// Sources stand side by side only if each has so many columns. In fewer, most lines would be cut.
const WIDE_ENOUGH: u16 = 56;

/// With fewer rows, an access has none to spare for its callers.
const ROWS_FOR_CALLERS: u16 = 4;

pub fn caption(view: &PaneView) -> String {
    let (Some(index), Some(race)) = (view.state.chosen_race, view.state.race()) else { return String::new() };
    match view.state.races.len() {
        1 => race.bug.to_string(),
        count => format!("{} of {count}: {}", index + 1, race.bug),
    }
}

/// Where each access is drawn.
fn areas(view: &PaneView, race: &Race) -> Vec<Rect> {
    let shares = race.accesses.iter().map(|_| Constraint::Fill(1));
    match view.area.width / race.accesses.len() as u16 {
        WIDE_ENOUGH.. => Layout::horizontal(shares).spacing(1).split(view.area).to_vec(),
        _ => Layout::vertical(shares).split(view.area).to_vec(),
    }
}

/// The index of the access whose source is under the mouse.
pub fn access_under(view: &PaneView, at: Position) -> Option<usize> {
    areas(view, view.state.race()?).iter().position(|area| area.contains(at))
}

pub fn draw(view: &PaneView, buffer: &mut Buffer) {
    let Some(race) = view.state.race() else { return };
    let areas = areas(view, race);
    let has_callers = areas.iter().all(|area| area.height >= ROWS_FOR_CALLERS);
    for (index, (access, area)) in race.accesses.iter().zip(areas).enumerate() {
        let (part, is_current) = (PaneView { area, ..*view }, view.state.current_access() == Some(index));
        let mut lines = headings(&part, access, is_current, has_callers);
        let code = if access.lacks_source(&view.state.sources) { instructions } else { excerpt };
        lines.extend(code(&part, access, is_current, part.height() - lines.len()).unwrap_or_default());
        draw_lines(&lines, area, buffer);
        if area.x > view.area.x {
            area.rows().for_each(|row| buffer.set_string(row.x - 1, row.y, "│", view.theme.border));
        }
    }
}

/// That of an access's letter, here and on its thread's lane.
pub fn letter_style(view: &PaneView, is_current: bool) -> Style {
    badge(if is_current { view.theme.focus } else { view.theme.danger })
}

/// ` W  thread 2 writes hits ╌╌╌╌╌╌ holds mu`, and then the callers. With no row for those, the site shows if it fits.
/// With one, locks that would cut the first row short go there.
fn headings(view: &PaneView, access: &Access, is_current: bool, has_callers: bool) -> Vec<Line<'static>> {
    let (theme, width) = (view.theme, view.width());
    if view.height() < 2 {
        return Vec::new();
    }
    let letter = Span::styled(format!(" {} ", access.letter), letter_style(view, is_current));
    let deed = format!(" thread {} {} ", access.thread, access.deed);
    let locks = match access.locks.as_deref() {
        None => Span::default(),
        Some([]) => Span::styled(" no lock ", theme.warning),
        Some(names) => {
            Span::styled(text::cut(&format!(" holds {} ", names.join(", ")), width / 2), theme.success)
        }
    };
    let is_crowded = has_callers && letter.width() + deed.width() + locks.width() > width;
    let (above, below) = if is_crowded { (Span::default(), locks) } else { (locks, Span::default()) };

    let room = width.saturating_sub(letter.width() + above.width());
    let deed =
        Span::styled(text::cut(&deed, room), if is_current { theme.focus.bold() } else { theme.title });
    let site = format!(" {} ", text::clean(access.site.as_str()));
    let site = if !has_callers && deed.width() + site.width() <= room { site } else { String::new() };
    let rule = Span::styled("╌".repeat(room - deed.width() - site.width()), theme.border);
    let mut lines = vec![Line::from(vec![letter, deed, rule, Span::styled(site, theme.dim), above])];
    if has_callers {
        let callers = text::pad(&callers(access, width / 3), width.saturating_sub(below.width()));
        lines.push(Span::styled(callers, theme.dim) + below);
    }
    lines
}

/// `bank.c:14 in get ← transfer:26 ← teller:43`
fn callers(access: &Access, longest_name: usize) -> String {
    let mut words = format!("    {}", access.frames.first().map_or(&access.site, |frame| &frame.site));
    for (index, frame) in access.frames.iter().enumerate() {
        let function = frame.function.as_deref().map(|name| text::function(name, longest_name));
        words += &match (function, frame.line) {
            (None, _) if index == 0 => continue,
            (None, _) => format!(" ← {}", frame.site),
            (Some(function), _) if index == 0 => format!(" in {function}"),
            (Some(function), Some(line)) => format!(" ← {function}:{line}"),
            (Some(function), None) => format!(" ← {function}"),
        };
    }
    words
}

/// So many `rows` of source around the access, less the indentation that they share.
fn excerpt(view: &PaneView, access: &Access, is_current: bool, rows: usize) -> Option<Vec<Line<'static>>> {
    let (path, number) = access.line.as_ref()?;
    let (lines, own) = (view.state.sources.lines(path)?, (*number as usize).checked_sub(1)?);
    let shown = around(own, rows, lines.len());
    let indents = lines[shown.clone()].iter().filter_map(|code| code.find(|c| c != ' '));
    let (hidden, digits) = (indents.min().unwrap_or(0) + view.state.pan, shown.end.to_string().len().max(2));
    let line = |index: usize| {
        let mut line = gutter(view, &format!("{:>digits$}", index + 1), index == own, is_current);
        let (code, room) = (lines[index].trim_end(), view.width().saturating_sub(line.width()));
        line.extend(source::fitted(view, path, index, code, (text::fitting(code, hidden), room)));
        if index == own && is_current && view.state.current_line() == Some((path, *number)) {
            source::add_values(view, &mut line, code);
        }
        if index == own { source::as_current(view, line) } else { line }
    };
    Some(shown.map(line).collect())
}

/// The same of the disassembly.
fn instructions(
    view: &PaneView,
    access: &Access,
    is_current: bool,
    rows: usize,
) -> Option<Vec<Line<'static>>> {
    let address = access.address()?;
    let code = view.state.details.racing_code.get(&address)?;
    let own = code.iter().position(|instruction| instruction.address == address)?;
    let line = |index: usize| {
        // The heading has the place, so the last digits are enough to tell a jump's target.
        let mut line =
            gutter(view, &format!("{:04x}", code[index].address.0 & 0xffff), index == own, is_current);
        line.push_span(text::cut(&code[index].text, view.width().saturating_sub(line.width())));
        if index == own { source::as_current(view, line) } else { line }
    };
    Some(around(own, rows, code.len()).map(line).collect())
}

/// The indices of as many as `rows` items out of `len`, with `own` in the middle.
fn around(own: usize, rows: usize, len: usize) -> Range<usize> {
    let end = (own.saturating_sub(rows / 2) + rows).min(len);
    end.saturating_sub(rows)..end
}

fn gutter(view: &PaneView, label: &str, is_access: bool, is_current: bool) -> Line<'static> {
    let (marker, style) = match (is_access, is_current) {
        (true, true) => ('▶', view.theme.focus),
        (true, false) => ('•', view.theme.focus),
        (false, _) => (' ', view.theme.dim),
    };
    Span::styled(format!(" {label} {marker} "), style).into()
}

/// `W bank.c:24  R :40`. A file is not named twice running.
fn sites(race: &Race) -> String {
    let mut earlier = None;
    let site = |access: &Access| {
        let file = access.line.as_ref().map(|(path, _)| path.clone());
        let is_same = std::mem::replace(&mut earlier, file.clone()) == file;
        match access.line.as_ref().filter(|_| is_same) {
            Some((_, number)) => format!("{} :{number}", access.letter),
            None => format!("{} {}", access.letter, access.site),
        }
    };
    race.accesses.iter().map(site).collect::<Vec<_>>().join("  ")
}

/// A row of the Report for each race, unless the story is of the only one. They take the numbers if no story does.
pub fn listed(view: &PaneView) -> Vec<ListRow> {
    let (state, theme) = (view.state, view.theme);
    if state.races.iter().all(|race| race.other_finding.is_none()) {
        return Vec::new();
    }
    let classes = state.races.iter().map(|race| race.bug.as_str().width()).max().unwrap_or(0);
    let row = |(index, race): (usize, &Race)| {
        let is_chosen = state.chosen_race == Some(index);
        let style = if is_chosen { theme.danger } else { theme.keyword };
        let number = Span::styled(format!(" {} ", index + 1), badge(style));
        let mut line = Line::from(vec![
            Span::styled(if is_chosen && state.current_access().is_some() { "▶" } else { " " }, style),
            if state.moments.is_empty() { number } else { "   ".into() },
            Span::styled(format!(" {}  ", text::pad(race.bug.as_str(), classes)), style).bold(),
        ]);
        let variable = race.variable.iter().map(|name| text::cut(name, view.width() / 4) + "  ");
        line.extend(variable.map(|name| Span::styled(name, theme.function)));
        line.push_span(text::cut(&sites(race), view.width().saturating_sub(line.width() + 1)));
        let summary = (is_chosen && race.other_finding.is_some()).then_some(&race.summary);
        let summary = summary.into_iter().flat_map(|words| text::wrap(words, view.width().saturating_sub(6)));
        let lines = [line].into_iter().chain(summary.map(|words| format!("     {words}").into()));
        ListRow::tall(lines.collect()).link(RowLink::Race(index)).copy(&race.summary)
    };
    state.races.iter().enumerate().map(row).collect()
}
