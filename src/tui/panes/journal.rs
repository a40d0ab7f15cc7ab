//! Lists of things that were said, each a link to its moment: narration, marks and answers.

use raconteur_session::Truth;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::list::{ListRow, ListRows, RowItem, RowLink};
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::settings::keymap::Action;
use crate::tui::view_model::QueryResult;

pub fn narration<'a>(view: &'a PaneView) -> ListRows<'a> {
    let narration = &view.state.notes.narration;
    if narration.is_empty() {
        return view.notice("Each thing that you do is told here, and leads back to its moment.");
    }
    let digits = narration.last().map_or(1, |line| line.n.to_string().len());
    ListRows::new(narration.len(), move |index| {
        let line = &narration[index];
        let style = if index + 1 == narration.len() { Style::new() } else { view.theme.dim };
        let number = Span::styled(format!(" {:>digits$}. ", line.n), view.theme.accent);
        hanging(view, number, &line.text, style).link(RowLink::Tick(line.tick))
    })
}

pub fn marks(view: &PaneView) -> ListRows<'static> {
    let (theme, notes) = (view.theme, &view.state.notes);
    if notes.marks.is_empty() && notes.breakpoints.is_empty() && notes.queries.is_empty() {
        let [mark, breakpoint] = [Action::Mark, Action::Breakpoint].map(|action| view.keymap.label(action));
        return view.notice(&format!(
            "{mark} marks this moment, and {breakpoint} sets a breakpoint. Both are listed here, and so are queries."
        ));
    }
    let marks = notes.marks.iter().map(|mark| {
        let note = mark.note.clone().unwrap_or_default();
        let by = mark.by.as_ref().map(|by| format!(" ({by})")).unwrap_or_default();
        let outcome = mark.check.as_ref().map(|check| check.outcome);
        let claim = mark.claim.as_ref().map(|claim| match &mark.check {
            Some(check) => format!(" [{claim}: {check}]"),
            None => format!(" [{claim}: not checked yet]"),
        });
        let words = format!("{}{by} at {}{}  {note}", mark.name, mark.site, claim.unwrap_or_default());
        // The gutter is the one part that the mark's maker cannot write.
        let gutter = match outcome {
            None => Span::styled(" ◆ ", theme.success),
            Some(Truth::Holds) => Span::styled(" ✓ ", theme.success),
            Some(Truth::False) => Span::styled(" ✗ ", theme.danger),
            Some(_) => Span::styled(" ? ", theme.warning),
        };
        hanging(view, gutter, words.trim_end(), Style::new())
            .link(RowLink::Mark(mark.name.clone()))
            .item(RowItem::Mark { name: mark.name.clone(), note })
    });
    let breakpoints = notes.breakpoints.iter().map(|breakpoint| {
        let place = breakpoint.places.first();
        let what = match place {
            Some(frame) => frame.site.to_string(),
            None if breakpoint.pending => format!("{}, not in this process", breakpoint.what),
            None if breakpoint.kind == "catchpoint" => format!("catching {}", breakpoint.what),
            None => format!("watching {}", breakpoint.what),
        };
        let what = if breakpoint.temporary { what + ", once" } else { what };
        let words =
            breakpoint.condition.iter().fold(what, |what, condition| format!("{what} if {condition}"));
        hanging(view, Span::styled(format!(" ● {} ", breakpoint.id), theme.danger), &words, Style::new())
            .link(place.and_then(|frame| Some(RowLink::Line(frame.path.clone()?.into(), frame.line?))))
            .item(RowItem::Breakpoint(breakpoint.id))
    });
    let queries = notes.queries.iter().map(|query| {
        hanging(view, Span::styled(" : ", theme.accent), &query.to_string(), Style::new())
            .link(RowLink::Query(query.clone()))
            .item(RowItem::Query(query.clone()))
    });
    Vec::from_iter(marks.chain(breakpoints).chain(queries)).into()
}

pub fn question(view: &PaneView) -> Option<Line<'static>> {
    let question = text::cut(&view.state.answer.as_ref()?.question, view.width().saturating_sub(3));
    Some(Line::styled(format!(" : {question}"), view.theme.accent))
}

pub fn answer<'a>(view: &'a PaneView) -> ListRows<'a> {
    let lines = view.state.answer.as_ref().map_or(&[][..], |answer| &answer.lines);
    ListRows::new(lines.len(), move |index| {
        let (words, tick) = &lines[index];
        let mut elsewhere = view.state.answer.iter().flat_map(|answer| &answer.elsewhere);
        let program = elsewhere.find(|(known, _)| Some(*known) == *tick).map(|&(_, program)| program);
        let program = program.or(view.state.answer.as_ref().map(|answer| answer.program)).unwrap_or_default();
        let gutter = match *tick {
            Some(tick) if (program, tick) == (view.state.run.program, view.state.cursor) => " ▶ ",
            Some(_) => " → ",
            None => " ",
        };
        let value = view.state.answer.iter().flat_map(|answer| &answer.values).find(|value| value.0 == index);
        hanging(view, Span::styled(gutter, view.theme.accent), words, Style::new())
            .link(tick.map(|tick| RowLink::TickOf(program, tick)))
            .item(value.map(|(_, expression, tick)| RowItem::value_at(expression.clone(), *tick)))
    })
}

/// How many lines the answer takes in a pane of this width, with its question. It counts no further than `most`.
pub fn answer_height(answer: &QueryResult, width: u16, most: usize) -> usize {
    let lines = |words: &str| text::wrap(words, usize::from(width).saturating_sub(4)).len().max(1);
    1 + answer.lines.iter().take(most).map(|(words, _)| lines(words)).sum::<usize>()
}

/// `words`, wrapped to the right of `gutter`.
fn hanging(view: &PaneView, gutter: Span<'static>, words: &str, style: Style) -> ListRow {
    let mut wrapped = text::wrap(words, view.width().saturating_sub(gutter.width() + 1));
    wrapped.resize(wrapped.len().max(1), String::new());
    let line = |(index, words): (usize, String)| {
        let left = if index == 0 { gutter.clone() } else { " ".repeat(gutter.width()).into() };
        Line::from(vec![left, Span::styled(words, style)])
    };
    ListRow::tall(wrapped.into_iter().enumerate().map(line).collect()).copy(words)
}
