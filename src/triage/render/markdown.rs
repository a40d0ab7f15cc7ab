//! The bugs as one write-up. Everything in a store may be a program's text, so all of it is escaped.

use raconteur_core::prose::count;
use raconteur_core::render::markdown::{code, excerpt, stack, text};
use raconteur_core::trace::Trace;

use super::text::{HEADINGS, facts, row};
use crate::triage::bug::TriagedBug;

/// The facts that are names and paths, not prose.
const LITERAL: [&str; 5] = ["Sites", "Key", "Program", "Trace", "Inputs"];

pub fn markdown(bugs: &[TriagedBug]) -> String {
    let mut blocks = vec![format!("# {}", count(bugs.len() as u64, "bug"))];
    if !bugs.is_empty() {
        let line = |cells: [String; 8]| format!("| {} |", cells.join(" | "));
        let heads = [HEADINGS.map(str::to_lowercase), HEADINGS.map(|_| "---".into())];
        let rows = bugs.iter().map(|bug| row(bug).map(|cell| text(&cell).replace('|', r"\|")));
        blocks.push(heads.into_iter().chain(rows).map(line).collect::<Vec<_>>().join("\n"));
    }
    blocks.extend(bugs.iter().flat_map(section));
    blocks.join("\n\n") + "\n"
}

fn section(bug: &TriagedBug) -> Vec<String> {
    let place =
        Some(bug.place()).filter(|place| !place.is_empty()).map(|place| format!(" at {}", code(&place)));
    let mut list = format!("- **Summary:** {}", text(&bug.summary));
    let mut current = "";
    let is_blank = |(label, value): &(&str, String)| label.is_empty() && value.is_empty();
    for (label, value) in facts(bug).into_iter().filter(|fact| !is_blank(fact)) {
        current = if label.is_empty() { current } else { label };
        let is_literal = LITERAL.contains(&current);
        // Nothing of a value starts a line, where it could be a heading or a list.
        list += &match label {
            "" => if is_literal { ", " } else { " " }.into(),
            _ => format!("\n- **{label}:** "),
        };
        list += &if is_literal { code(&value) } else { text(&value) };
    }
    let mut blocks =
        vec![format!("## {}. {}{}", bug.rank, text(bug.bug.as_str()), place.unwrap_or_default()), list];
    if let Some((_, root)) = bug.locations.iter().next() {
        let trace = bug.trace.as_ref().and_then(|path| Trace::open(path).ok());
        let (path, line) = bug.suspects.first().map_or((&root.path, root.line), |it| (&it.path, it.line));
        blocks.extend(excerpt(path.as_deref(), line, trace.as_ref()));
        blocks.push(stack(root));
    }
    blocks
}
