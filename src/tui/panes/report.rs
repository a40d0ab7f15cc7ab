//! The verdict, the story as numbered moments, and the evidence behind it.

use raconteur_core::model::{AnalysisReport, BugClass, Confidence, Coverage, Tick};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::list::{ListRow, ListRows, RowLink};
use super::view::PaneView;
use super::{chain, race};
use crate::tui::appearance::text;
use crate::tui::appearance::theme::badge;
use crate::tui::settings::keymap::Action;
use crate::tui::state::ReportStatus;
use crate::tui::story::{self, StoryMoment};

/// The verdict's row comes before the moments'.
pub const FIRST_MOMENT_ROW: usize = 1;

pub const OTHER_FINDINGS: &str = "Other findings";

pub fn caption(view: &PaneView) -> String {
    let Some(report) = view.state.report().filter(|report| report.bug.is_bug()) else { return String::new() };
    let signal = report.crash.as_ref().map(|crash| format!("{}, ", crash.signal)).unwrap_or_default();
    format!("{signal}events {}, severity {}", report.confidence, report.severity.level)
}

pub fn rows(view: &PaneView) -> ListRows<'static> {
    let known = &view.state.known_so_far;
    let after_ending = |words: &str| {
        let ending = view.state.run.overview.ending.iter().map(|ending| format!("The program {ending}.\n"));
        view.notice(&(ending.collect::<String>() + words))
    };
    if let Some(report) = view.state.report() {
        return report_rows(view, report).into();
    }
    match &view.state.report {
        ReportStatus::Outdated(words) => view.notice(words),
        ReportStatus::Pending if view.state.lacks_past() => view.notice("Looking for what went wrong…"),
        ReportStatus::Pending if !known.is_empty() => view.notice(&(known.join("\n") + "\nReading on…")),
        ReportStatus::Pending | ReportStatus::Ready(_) => {
            after_ending("Reading the recording to find what went wrong…")
        }
        ReportStatus::Withheld => {
            after_ending("The report is kept back, for you to find the bug. Type :report to see it.")
        }
        ReportStatus::Failed(why) => view.notice(&format!("No report: {why}. Type :report to try again.")),
    }
}

fn report_rows(view: &PaneView, report: &AnalysisReport) -> Vec<ListRow> {
    let mut story = moment_rows(view, &view.state.moments, true);
    let mut races = race::listed(view);
    // In a run that ended well, they are the story.
    let is_of_races = story.is_empty() && !races.is_empty() && !report.bug.is_bug();
    if is_of_races {
        story.append(&mut races);
    }
    let is_early = matches!(view.state.report, ReportStatus::Pending);
    let room = view
        .height()
        .saturating_sub(story.iter().map(|row| row.lines.len()).sum::<usize>() + usize::from(is_early));
    // With room to spare, blank lines part the verdict, the story and the rest.
    let airy = room >= 9;
    let (label, headline) = match is_of_races {
        true => (Span::styled("race found", view.theme.danger), Some(warning(view))),
        false => (label(view, report), story::headline(report)),
    };
    let mut verdict =
        verdict(view, label, headline.as_ref().unwrap_or(&report.summary), room - 3 * usize::from(airy));
    if airy {
        verdict.lines.push(Line::default());
        story.last_mut().into_iter().for_each(|row| row.lines.push(Line::default()));
    }
    let mut rows = vec![verdict];
    rows.extend(story);
    rows.extend(
        is_early.then(|| view.paragraph("That is what happened. Looking for why…", view.theme.warning)),
    );
    rows.extend(chain::rows(view));
    if !races.is_empty() {
        let key = view.keymap.label(Action::NextRace);
        rows.push(view.paragraph(&format!("Races; {key} goes to the next:"), view.theme.dim));
        rows.extend(races);
    }
    rows.extend(headline.map(|_| view.paragraph(&report.summary, view.theme.dim)));
    if report.bug.is_bug() {
        fold(view, &mut rows, "Evidence", || evidence(view, report));
    }
    if !report.other_findings.is_empty() {
        let title = format!("{OTHER_FINDINGS} ({})", report.other_findings.len());
        fold(view, &mut rows, &title, || other_findings(view, report));
    }
    if report.incomplete_checks().next().is_some() {
        let gap = |entry: &Coverage| labelled(view, "   ", &entry.check, entry.why.as_deref().unwrap_or(""));
        fold(view, &mut rows, "Not checked", || report.incomplete_checks().map(gap).collect());
    }
    rows
}

/// The headline of a run that has races and no failure.
fn warning(view: &PaneView) -> String {
    let ending = view.state.run.overview.ending.as_deref().unwrap_or("did not fail");
    format!("It {ending}, but other timing may make it fail.")
}

fn label(view: &PaneView, report: &AnalysisReport) -> Span<'static> {
    let style = match report.confidence {
        _ if report.has_bug() => view.theme.danger,
        Confidence::Proven => view.theme.success,
        _ => view.theme.warning,
    };
    let class = if report.bug == BugClass::NONE { "no bug found" } else { report.bug.as_str() };
    Span::styled(text::clean(class), style)
}

/// The label, then as much of `words` as leaves the moments in view.
fn verdict(view: &PaneView, label: Span, words: &str, room: usize) -> ListRow {
    let theme = view.theme;
    let label = Span::styled(format!(" {} ", label.content), badge(label.style));
    let width = view.width().saturating_sub(2);
    let summary = words.replace('\n', " ");
    let mut wrapped = text::wrap(&format!("{} {summary}", "#".repeat(label.width())), width);
    let room = room.max(1);
    if wrapped.len() > room && !view.state.is_unfolded("Summary") {
        let rest = wrapped.split_off(room - 1).join(" ");
        wrapped.push(text::cut(&rest, width));
    }
    let weight = if wrapped.len() <= 2 { theme.title } else { Style::new() };
    let line = |(index, words): (usize, &String)| match index {
        0 => {
            let words = words.trim_start_matches('#').to_owned();
            Line::from(vec![" ".into(), label.clone(), Span::styled(words, weight)])
        }
        _ => Line::styled(format!(" {words}"), weight),
    };
    ListRow::tall(wrapped.iter().enumerate().map(line).collect())
        .link(RowLink::Fold("Summary".into()))
        .copy(summary)
}

fn moment_rows(view: &PaneView, moments: &[StoryMoment], numbered: bool) -> Vec<ListRow> {
    let theme = view.theme;
    let widest =
        |part: fn(&StoryMoment) -> &str| moments.iter().map(|moment| part(moment).width()).max().unwrap_or(0);
    let verbs = widest(|moment| &moment.verb);
    let sites = widest(|moment| moment.site.as_str()).min(view.width() / 3);
    let function =
        |moment: &StoryMoment| text::function(moment.function.as_deref().unwrap_or(""), view.width() / 6);
    let functions = moments.iter().map(|moment| function(moment).width()).max().unwrap_or(0);
    let first_thread = moments.iter().find_map(|moment| moment.thread);
    let crosses_threads =
        moments.iter().any(|moment| moment.thread.is_some_and(|it| Some(it) != first_thread));
    let row = |(index, moment): (usize, &StoryMoment)| {
        let style = if numbered { view.moment_style(index) } else { theme.accent };
        let suspect = view.state.suspect(index).filter(|_| numbered);
        let here = numbered && view.state.current_moment() == Some(index);
        let mut line = Line::from(vec![
            Span::styled(if here { "▶" } else { " " }, style),
            if numbered { Span::styled(format!(" {} ", index + 1), badge(style)) } else { "   ".into() },
            Span::styled(format!(" {}  ", text::pad(&moment.verb, verbs)), style).bold(),
            format!("{}  ", text::pad(&text::cut_start(moment.site.as_str(), sites), sites)).into(),
        ]);
        if crosses_threads {
            line.push_span(moment.thread.map_or(" ".repeat(10), |thread| format!("thread {thread}  ")));
        }
        if view.width() >= if crosses_threads { 84 } else { 74 } {
            line.push_span(Span::styled(text::pad(&function(moment), functions) + "  ", theme.function));
        }
        let tag = suspect.map(|suspect| format!(" ◀ {}", suspect.basis.in_words())).unwrap_or_default();
        let code = moment.line.as_ref().and_then(|(path, line)| view.state.sources.line(path, *line));
        let room = view.width().saturating_sub(line.width() + tag.width() + 1);
        line.push_span(Span::styled(text::cut(code.unwrap_or("").trim(), room), theme.dim));
        line.push_span(Span::styled(tag, style).bold());
        let why = suspect.filter(|_| index == view.state.chosen).map(|suspect| &suspect.why);
        let why = why.into_iter().flat_map(|why| text::wrap(why, view.width().saturating_sub(6)));
        let lines = [line].into_iter().chain(why.map(|words| format!("     {words}").into()));
        let link = if numbered { RowLink::Moment(index) } else { RowLink::Tick(moment.tick) };
        ListRow::tall(lines.collect()).link(link)
    };
    moments.iter().enumerate().map(row).collect()
}

fn fold(view: &PaneView, rows: &mut Vec<ListRow>, title: &str, contents: impl FnOnce() -> Vec<ListRow>) {
    let key = title.split(" (").next().unwrap_or(title);
    let open = view.state.is_unfolded(key);
    let heading = Span::styled(format!(" {} {title}", if open { '▾' } else { '▸' }), view.theme.accent);
    rows.push(ListRow::new(heading).link(RowLink::Fold(key.into())));
    if open {
        rows.extend(contents());
    }
}

/// `label: words`, wrapped, with the label faint.
fn labelled(view: &PaneView, indent: &str, label: &str, words: &str) -> ListRow {
    let label = format!("{}:", text::clean(label));
    let wrapped = text::wrap(&format!("{label} {words}"), view.width().saturating_sub(indent.len() + 1));
    let line = |(index, line): (usize, String)| match line.strip_prefix(&label).filter(|_| index == 0) {
        Some(rest) => Span::styled(format!("{indent}{label}"), view.theme.dim) + rest.to_owned().into(),
        None => Line::from(format!("{indent}{line}")),
    };
    ListRow::tall(wrapped.into_iter().enumerate().map(line).collect())
}

fn evidence(view: &PaneView, report: &AnalysisReport) -> Vec<ListRow> {
    let fact = |label: &str, words: &str| labelled(view, "   ", label, words);
    let mut rows = vec![fact(&format!("severity {}", report.severity.level), &report.severity.why)];
    if let Some(crash) = &report.crash {
        let address = crash.address.map(|address| format!(" at {address}")).unwrap_or_default();
        let words = format!("{}{address} in thread {}", crash.signal, crash.thread);
        rows.push(fact("crash", &words).link(RowLink::Tick(crash.tick)));
    }
    if let Some(heap) = &report.heap_context {
        rows.push(fact("from free to use", &format!("{} ticks", heap.free_to_use_ticks)));
        for reuse in &heap.reallocs_spanning_gap {
            let words = format!("{} of {} at {}", reuse.function, text::bytes(reuse.size), reuse.site);
            rows.push(fact("reused by", &words).link(RowLink::Tick(reuse.tick)));
        }
    }
    for (key, value) in &report.evidence {
        let label = key.replace('_', " ");
        match value {
            // Each step of a trail leads to its own moment.
            Value::Array(items) if items.iter().any(|item| item["tick"].is_u64()) => {
                rows.extend(items.iter().map(|item| fact(&label, &plain(item)).link(link_to(&item["tick"]))))
            }
            _ => {
                let tick = if key.ends_with("tick") { value } else { &value["tick"] };
                rows.push(fact(&label, &plain(value)).link(link_to(tick)));
            }
        }
    }
    rows
}

fn link_to(tick: &Value) -> Option<RowLink> {
    tick.as_u64().map(|tick| RowLink::Tick(Tick(tick)))
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join("; "),
        Value::Object(fields) => {
            let known = fields.iter().filter(|(_, value)| !value.is_null());
            let told = known.map(|(key, value)| format!("{} {}", key.replace('_', " "), plain(value)));
            told.collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    }
}

fn other_findings(view: &PaneView, report: &AnalysisReport) -> Vec<ListRow> {
    let mut rows = Vec::new();
    for finding in &report.other_findings {
        rows.push(labelled(view, "   ", finding.bug.as_str(), &finding.summary));
        let told = story::from_sites(&finding.sites, &finding.ticks, &finding.locations);
        let suspects = finding.suspects.iter().zip(1..).map(|(suspect, n): (_, usize)| {
            labelled(view, "    ", &format!("suspect {n}"), &suspect.to_string())
                .link(RowLink::Tick(suspect.tick))
        });
        let moments = suspects.chain(moment_rows(view, &told, false));
        // Another process's ticks mean nothing in this one.
        rows.extend(moments.map(|row| match finding.pid {
            Some(pid) => row.link(RowLink::Process(pid)),
            None => row,
        }));
    }
    rows
}
