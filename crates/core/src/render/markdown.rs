//! A write-up to paste into a bug tracker.

use std::path::Path;

use crate::keys::plain_function;
use crate::model::{AnalysisReport, Basis, ChainLink, Coverage, Location, OtherFinding, Suspect};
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
        let first =
            self.root_cause.as_ref().map(|root| &root.site).or(self.sites.iter().next().map(|it| it.1));
        let place = first.map(|site| format!(" at {}", code(site.as_str()))).unwrap_or_default();
        let mut blocks = vec![format!("# {}{place}", self.bug)];
        blocks.extend(self.root_cause.iter().map(|root| {
            let place = self.suspects.first().map_or_else(|| root.site.to_string(), Suspect::place);
            format!("**Look first at {} ({}).** {}", code(&place), root.basis.in_words(), text(&root.why))
        }));
        blocks.push(text(&self.summary));
        let mut facts = Vec::new();
        facts.push(format!("- **Severity:** {}. {}", self.severity.level, text(&self.severity.why)));
        facts.push(format!("- **Confidence in the events told:** {}", self.confidence));
        facts.extend(self.crash.iter().map(|crash| {
            format!("- **Crash:** {} at tick {}, thread {}", crash.signal, crash.tick, crash.thread)
        }));
        facts.push(format!("- **Key:** {}", code(&self.dedup_key)));
        blocks.push(facts.join("\n"));

        // A lone suspect that is one of the sites has been told, and its excerpt follows.
        let is_told =
            |only: &Suspect| only.chain.is_empty() && self.sites.iter().any(|it| *it.1 == only.site);
        if !matches!(&self.suspects[..], [only] if is_told(only)) && !self.suspects.is_empty() {
            blocks.push("## Suspects".to_owned());
            blocks.extend(
                (1..).zip(&self.suspects).flat_map(|(n, suspect)| suspect_section(n, suspect, source)),
            );
        }
        let moments = self.moments();
        blocks.extend((!moments.is_empty()).then(|| "## What happened".to_owned()));
        for (n, (key, site, tick)) in (1..).zip(moments) {
            blocks.push(format!("### {n}. {} {} (tick {tick})", key.replace('_', " "), code(site.as_str())));
            if let Some(location) = self.locations.get(key) {
                blocks.extend(excerpt_from(location.path.as_deref(), location.line, source));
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
        let other = |other: &OtherFinding| {
            let suspect = other.suspects.first().filter(|first| first.basis != Basis::Symptom);
            let look = suspect.map(|first| format!(" Look first at {}", text(&first.to_string())));
            format!("- **{}:** {}{}", other.bug, text(&other.summary), look.unwrap_or_default())
        };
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

fn suspect_section(n: usize, suspect: &Suspect, source: Sources<'_>) -> Vec<String> {
    let Suspect { tick, basis, why, chain, .. } = suspect;
    let heading = format!("### {n}. {} ({}, tick {tick})", code(&suspect.place()), basis.in_words());
    // Nothing of the program's text starts a line, where it could be a heading or a list.
    let mut blocks = vec![heading, format!("Why: {}", text(why))];
    blocks.extend(excerpt_from(suspect.path.as_deref(), suspect.line, source));
    let step = |(n, link): (usize, &ChainLink)| {
        let function = link.function.as_deref().map(|name| format!(" in {}", code(&plain_function(name))));
        let (site, what) = (code(link.site.as_str()), text(&link.what));
        format!("{n}. {site}{} {what} (tick {})", function.unwrap_or_default(), link.tick)
    };
    if !chain.is_empty() {
        blocks.push("From there to the failure:".to_owned());
        blocks.push((1..).zip(chain).map(step).collect::<Vec<_>>().join("\n"));
    }
    blocks
}

pub fn excerpt(path: Option<&str>, line: Option<u32>, trace: Option<&Trace>) -> Option<String> {
    excerpt_from(path, line, &|path| stored_source(trace, path))
}

fn stored_source(trace: Option<&Trace>, path: &Path) -> Option<Vec<u8>> {
    std::fs::read(trace?.source(path)?).ok()
}

fn excerpt_from(path: Option<&str>, line: Option<u32>, source: Sources<'_>) -> Option<String> {
    let (path, line) = (Path::new(path?), line? as usize);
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
