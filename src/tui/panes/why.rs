//! Why a value is what it is, or why a line ran: a tree on the left, and each node's line of code on the right.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::list::{ListRow, ListRows, RowItem, RowLink};
use super::view::PaneView;
use crate::tui::appearance::text;
use crate::tui::why_tree::{NodeKind, WhyNode, WhyTree};

pub fn rows<'a>(view: &'a PaneView) -> ListRows<'a> {
    let Some(tree) = &view.state.why else { return ListRows::none() };
    let widest = |width: &dyn Fn(&WhyNode) -> usize| tree.0.iter().map(width).max().unwrap_or(0);
    let sites =
        widest(&|node| node.site.as_ref().map_or(0, |site| site.as_str().width())).min(view.width() / 4);
    let words = |node: &WhyNode| node.what.width() + node.value.as_ref().map_or(0, |value| value.width() + 3);
    let left = widest(&|node| 3 + 2 * node.depth + if node.site.is_some() { words(node) } else { 0 });
    let left = left.min(view.width().saturating_sub(sites + 2 + view.width() / 5));
    ListRows::new(tree.0.len(), move |index| row(view, tree, index, left, sites))
}

/// The lines that join a node to its parent, and those that go on past it. A deep node loses the outer ones.
fn branches(view: &PaneView, tree: &WhyTree, index: usize) -> (String, String) {
    let path = std::iter::successors(Some(index), |&index| tree.parent(index)).filter(|&index| index > 0);
    let (mut joining, mut passing) = (String::new(), String::new());
    for step in path.take(view.width() / 8) {
        let (own, outer) = if tree.has_sibling_below(step) { ("├─", "│ ") } else { ("╰─", "  ") };
        joining.insert_str(0, if step == index { own } else { outer });
        passing.insert_str(0, outer);
    }
    let has_children = tree.0.get(index + 1).is_some_and(|next| next.depth > tree.0[index].depth);
    (joining, passing + if has_children { "│ " } else { "  " })
}

fn row(view: &PaneView, tree: &WhyTree, index: usize, left: usize, sites: usize) -> ListRow {
    let (theme, node) = (view.theme, &tree.0[index]);
    let (joining, passing) = branches(view, tree, index);
    let fold = match (node.is_open, &node.id) {
        (true, _) => "▾ ",
        (false, Some(_)) => "▸ ",
        (false, None) => "· ",
    };
    let (style, joint) = match node.kind {
        NodeKind::Value => (theme.function, " = "),
        NodeKind::Branch => (theme.keyword, ": "),
        NodeKind::Warning => (theme.warning.bold(), " = "),
        NodeKind::Rest => (theme.dim, ""),
    };
    let is_here = node.site.is_some() && node.tick == view.state.cursor;
    let mut line = Line::from(vec![
        Span::styled(if is_here { "▶" } else { " " }, theme.focus),
        Span::styled(joining + fold, theme.dim),
    ]);
    let Some(site) = &node.site else { return ListRow::new(line + Span::styled(node.what.clone(), style)) };

    let room = left.saturating_sub(line.width());
    let value = node.value.as_ref().map(|value| format!("{joint}{value}")).unwrap_or_default();
    let what = text::cut(&node.what, room.saturating_sub(value.width()).max(room / 2));
    let value = text::pad(&value, room.saturating_sub(what.width()));
    line.extend([
        Span::styled(what, style),
        Span::styled(value, if index == 0 { theme.title } else { Style::new() }),
    ]);
    line.push_span(Span::styled(
        format!("  {}  ", text::pad(&text::cut_start(site.as_str(), sites), sites)),
        theme.dim,
    ));
    let code = node.code.as_deref().unwrap_or_default().trim();
    line.push_span(text::cut(code, view.width().saturating_sub(line.width() + 1)));

    let note =
        node.note.iter().flat_map(|note| text::wrap(note, view.width().saturating_sub(passing.width() + 2)));
    let faint = if node.kind == NodeKind::Warning { theme.warning } else { theme.dim };
    let note = note.map(|words| Span::styled(format!(" {passing}"), theme.dim) + Span::styled(words, faint));
    let item = node.expression.clone().map(|(expression, tick)| RowItem::value_at(expression, tick));
    ListRow::tall([line].into_iter().chain(note).collect()).link(RowLink::Reason(index)).item(item)
}
