//! Recognises the lines that open and end a report.

use std::sync::LazyLock;

use raconteur_core::pattern;

use super::aborts;
use super::frame::PrintedFrame;
use super::headline::{Headline, PANICKED, Reporter};

/// A quick test that every headline and summary passes, and most other lines fail.
pub fn may_matter(line: &[u8]) -> bool {
    static SIGNS: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
        let signs = r"Sanitizer: |libFuzzer: |runtime error: |leak of |panicked at |overflowed its|ssertion |terminat|\(\): |corrupt|\*\*\* |chunk in|tcache|fastbin|glibc error|-fno-exceptions|virtual function|[0-9]==";
        regex::bytes::Regex::new(&signs.replace(' ', r"[ \u{a0}\u{2007}\u{202f}]"))
            .expect("the pattern is valid")
    });
    SIGNS.is_match(line)
}

pub fn read_headline(text: &str) -> Option<Headline> {
    may_matter(text.as_bytes()).then_some(())?;
    [sanitizer, leak, undefined_behavior, panic, aborts::read].iter().find_map(|read| read(text))
}

/// The line that ends a report. It is all there is of one whose start was lost.
pub fn read_summary(text: &str) -> Option<Headline> {
    let found = pattern!(r"SUMMARY: ([A-Za-z]+Sanitizer|libFuzzer): (.*)").captures(text)?;
    let reporter = Reporter::named(&found[1])?;
    // Only ThreadSanitizer has kinds of several words, so elsewhere the second word begins the place.
    let spaced = pattern!(r"^([A-Za-z-]+) (.+?(?::[0-9]+|[0-9a-f]\)))(?: in ?(.*))?$");
    let placed = (spaced.captures(&found[2]).filter(|_| reporter != Reporter::Thread))
        .or_else(|| pattern!(r"^([A-Za-z -]+?) (\S*[/\\.(].*?)(?: in ?(.*))?$").captures(&found[2]));
    let Some(placed) = placed else { return Some(Headline::new(reporter, &found[2])) };
    let function = placed.get(3).map_or("", |function| function.as_str());
    Some(Headline::new(reporter, &placed[1]).at(PrintedFrame::placed(&placed[2]).in_function(function)))
}

fn sanitizer(text: &str) -> Option<Headline> {
    let found = pattern!(r"(?:ERROR|WARNING): ([A-Za-z]+Sanitizer|libFuzzer): (.+)").captures(text)?;
    // A runtime that cannot start, or that returns null as it was told to, has found no bug.
    let is_own_trouble = ["failed to", "unexpected memory", "memory layout", "CHECK failed"];
    (!is_own_trouble.iter().any(|words| found[2].starts_with(words))).then_some(())?;
    Some(Headline::new(Reporter::named(&found[1])?, &found[2]))
}

fn leak(text: &str) -> Option<Headline> {
    let found = pattern!(r"((?:Direct|Indirect) leak of [0-9]+ byte.*) allocated from:").captures(text)?;
    Some(Headline::new(Reporter::Leak, &found[1]))
}

fn undefined_behavior(text: &str) -> Option<Headline> {
    let headline = pattern!(r"^(.*?(?::[0-9]+|[0-9a-f]\)|<unknown>)): runtime error: (.+)");
    let found = headline.captures(text)?;
    Some(Headline::new(Reporter::UndefinedBehavior, &found[2]).at(PrintedFrame::after_output(&found[1])))
}

fn panic(text: &str) -> Option<Headline> {
    if pattern!(r"thread '.*'.* has overflowed its stack").is_match(text) {
        return Some(Headline::new(Reporter::Rust, "stack-overflow"));
    }
    // Before Rust 1.73 the message came first, on the same line.
    let found = pattern!(r"thread '.*' (?:\([0-9]+\) )?panicked at (?:'(.*)', )?(.+):([0-9]+):([0-9]+):?$")
        .captures(text);
    let Some(found) = found else {
        let unfinished = pattern!(r"thread '.*' panicked at '(.*)").captures(text)?;
        return Some(Headline::new(Reporter::Rust, &format!("{PANICKED}: {}", &unfinished[1])));
    };
    let message = found.get(1).map_or(PANICKED.into(), |words| format!("{PANICKED}: {}", words.as_str()));
    Some(Headline::new(Reporter::Rust, &message).at(PrintedFrame::at(&found[2], &found[3], Some(&found[4]))))
}
