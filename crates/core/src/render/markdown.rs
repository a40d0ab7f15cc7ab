//! A write-up to paste into a bug tracker.

use std::path::Path;

use crate::model::{AnalysisReport, Coverage, Location, OtherFinding};
use crate::prose::{printable, quoted_bytes};
use crate::trace::Trace;

/// The lines shown on each side of a site.
const CONTEXT: usize = 3;
const MAX_FRAMES: usize = 12;

type Sources<'a> = &'a dyn Fn(&Path) -> Option<Vec<u8>>;

impl AnalysisReport {
    /// A root-cause write-up, with excerpts from the sources that the trace carries.
    pub fn to_markdown(&self) -> String {
        let trace = Trace::open(&self.trace).ok();
        self.to_markdown_from(&|path| stored_source(trace.as_ref(), path))
    }

    /// The same, with excerpts from whatever `source` finds for a path.
    pub fn to_markdown_from(&self, source: Sources<'_>) -> String {
        let first = self.sites.iter().next();
        let place = first.map(|(_, site)| format!(" at {}", code(site.as_str()))).unwrap_or_default();
        let mut blocks = vec![format!("# {}{place}", self.bug), text(&self.summary)];
        let mut facts = Vec::new();
        facts.extend(self.root_cause.iter().map(|root| {
            format!("- **Root cause ({}):** {}. {}", root.basis, code(root.site.as_str()), text(&root.why))
        }));
        facts.push(format!("- **Severity:** {}. {}", self.severity.level, text(&self.severity.why)));
        facts.push(format!("- **Confidence in the events told:** {}", self.confidence));
        facts.extend(self.crash.iter().map(|crash| {
            format!("- **Crash:** {} at tick {}, thread {}", crash.signal, crash.tick, crash.thread)
        }));
        facts.push(format!("- **Key:** {}", code(&self.dedup_key)));
        blocks.push(facts.join("\n"));

        let moments = self.moments();
        blocks.extend((!moments.is_empty()).then(|| "## What happened".to_owned()));
        for (n, (key, site, tick)) in (1..).zip(moments) {
            blocks.push(format!("### {n}. {} {} (tick {tick})", key.replace('_', " "), code(site.as_str())));
            if let Some(location) = self.locations.get(key) {
                blocks.extend(excerpt_from(location, source));
                blocks.push(stack(location));
            }
        }
        let mut list = |title: &str, rows: Vec<String>| {
            blocks.extend((!rows.is_empty()).then(|| format!("## {title}\n\n{}", rows.join("\n"))));
        };
        let fact = |(key, value): (&String, &serde_json::Value)| {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            format!("- {}: {}", key.replace('_', " "), code(&value))
        };
        list("Evidence", self.evidence.iter().map(fact).collect());
        let other = |other: &OtherFinding| format!("- **{}:** {}", other.bug, text(&other.summary));
        list("Other findings", self.other_findings.iter().map(other).collect());
        let gap = |entry: &Coverage| {
            format!("- **{}:** {}", text(&entry.check), text(entry.why.as_deref().unwrap_or("")))
        };
        list("Not checked", self.incomplete_checks().map(gap).collect());
        let command = match self.trace.to_str() {
            Some(trace) => format!("raconteur replay {}", shlex::try_quote(trace).unwrap_or_default()),
            None => format!("raconteur replay {}", quoted_bytes(self.trace.as_os_str().as_encoded_bytes())),
        };
        if !self.trace.as_os_str().is_empty() {
            blocks.extend(["## To see it again".to_owned(), fenced("sh", &[command])]);
        }
        blocks.join("\n\n") + "\n"
    }
}

pub fn excerpt(location: &Location, trace: Option<&Trace>) -> Option<String> {
    excerpt_from(location, &|path| stored_source(trace, path))
}

fn stored_source(trace: Option<&Trace>, path: &Path) -> Option<Vec<u8>> {
    std::fs::read(trace?.source(path)?).ok()
}

fn excerpt_from(location: &Location, source: Sources<'_>) -> Option<String> {
    let (path, line) = (Path::new(location.path.as_ref()?), location.line? as usize);
    let source = String::from_utf8_lossy(&source(path)?).into_owned();
    let near = (1usize..).zip(source.lines()).filter(|(number, _)| number.abs_diff(line) <= CONTEXT);
    let row = |(number, text): (usize, &str)| {
        format!("{} {number:4}  {}", if number == line { '>' } else { ' ' }, text.replace('\t', "    "))
    };
    let extension = path.extension().and_then(|extension| extension.to_str());
    let language = extension.filter(|name| name.chars().all(char::is_alphanumeric));
    Some(fenced(language.unwrap_or("text"), &near.map(row).collect::<Vec<_>>()))
}

pub fn stack(location: &Location) -> String {
    let frames = location.stack.iter().take(MAX_FRAMES).enumerate();
    let rows = frames
        .map(|(n, frame)| format!("#{n} {} at {}", frame.function.as_deref().unwrap_or("??"), frame.site));
    fenced("text", &rows.collect::<Vec<_>>())
}

/// One backtick more than the longest run of them in `content`.
fn delimiter(content: &str, least: usize) -> String {
    "`".repeat(content.split(|letter| letter != '`').map(|run| run.len() + 1).max().unwrap_or(0).max(least))
}

fn fenced(language: &str, lines: &[String]) -> String {
    let content = lines.iter().map(|line| printable(line.trim_end())).collect::<Vec<_>>().join("\n");
    let fence = delimiter(&content, 3);
    format!("{fence}{language}\n{content}\n{fence}")
}

pub fn code(content: &str) -> String {
    let (ticks, pad) = (delimiter(content, 1), if content.contains('`') { " " } else { "" });
    format!("{ticks}{pad}{}{pad}{ticks}", printable(content))
}

/// Prose holds the program's own text, which must not turn into links, images or HTML.
pub fn text(prose: &str) -> String {
    let escape = |letter: char| [r"\<>[]*_&".contains(letter).then_some('\\'), Some(letter)];
    let plain = |part: &str| part.chars().flat_map(escape).flatten().collect::<String>();
    let prose = printable(prose);
    let is_name = |part: &str| {
        !part.is_empty() && part.chars().all(|letter| letter.is_alphanumeric() || "_:".contains(letter))
    };
    let parts: Vec<&str> = prose.split('`').collect();
    if parts.len() % 2 == 1 && parts.iter().skip(1).step_by(2).all(|part| is_name(part)) {
        let written =
            parts.iter().enumerate().map(|(n, part)| if n % 2 == 1 { code(part) } else { plain(part) });
        return written.collect();
    }
    plain(&prose).replace('`', "\\`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_text_stays_text() {
        assert_eq!(text("`my_buf` got \"<img src=x> [a](b)\""), r#"`my_buf` got "\<img src=x\> \[a\](b)""#);
        assert_eq!(text("said \"`<b>`\""), r#"said "\`\<b\>\`""#);
        assert_eq!(fenced("c", &["```".into()]), "````c\n```\n````");
    }
}
