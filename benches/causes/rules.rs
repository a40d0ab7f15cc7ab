//! The one-line mistakes that a source file allows.
//!
//! The rules match text, with comments and literals masked, and know no types. The compiler turns away the
//! few edits that make no sense. `n = count(list);` allows one mistake, a dropped store, and
//! `if (i < n) return;` allows three: `if ((i < n) && 0)`, `if (i <= n)` and `if (!(i < n))`.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::codebase::Language;
use super::source::{closing, mask, pattern};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    DroppedCall,
    DroppedStore,
    DroppedGuard,
    OffByOne,
    ReversedTest,
    NarrowedType,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mistake {
    pub rule: Rule,
    /// Relative to the code base's root.
    pub file: String,
    pub line: usize,
    pub before: String,
    pub after: String,
}

impl Mistake {
    /// The file's text with the mistake in it, unless the line is not the one expected.
    pub fn apply(&self, text: &str) -> Option<String> {
        let mut lines: Vec<_> = text.split('\n').map(str::to_owned).collect();
        let line = lines.get_mut(self.line - 1).filter(|line| line.trim() == self.before)?;
        *line = line.replacen(&self.before, &self.after, 1);
        Some(lines.join("\n"))
    }
}

macro_rules! patterns {
    ($($name:ident = $text:literal;)*) => {
        $(static $name: LazyLock<Regex> = LazyLock::new(|| pattern($text));)*
    };
}

patterns! {
    CALL = r"^(\(void\) ?)?[A-Za-z_(][\w:.>*()\[\]-]* ?\(.*\)\??;$";
    STORE = r"^[\w*(]([\w.*()>+-]|\[.*\])*(\s*([-+*|&^]|<<|>>)?=[^=>].*|\+\+|--);$|^(\+\+|--)[\w.>-]+;$";
    KEYWORD = r"^(return|if|else|for|while|do|switch|case|goto|break|throw|let|match)\b";
    ASSERTION = r"(?i)assert|panic!|unreachable!";
    IF = r"^(\}\s*)?(else\s+)?if\b\s*";
    EXIT = r"\b(return|break|continue|goto|throw)\b";
    TEST = r"\b(if|while|for)\b";
    COMPARISON = r"[\w)\]] (<=|>=|<|>) |\w(<=|<)\w+(->\w+)?;";
    ONE = r"[\w)\]]( ?[-+] ?1)\s*[;,)\]]";
    RANGE = r"[\w)](\.\.)[\w(]";
    DECLARATION = r"^(?:for ?\()?(?:const |register )?((?:(?:unsigned|long|int|short|s?size_t|ptrdiff_t|u?int(?:16|32|64)(?:_t)?) +)+)\w+\s*(?:=|;|, *\w)";
    RUST_INTEGER = r"( as (usize|u32|u64|isize|i32|i64))\b|(\.len\(\))[;,)]";
}

/// What to put in place of a part of the line.
type Edit = (Rule, Range<usize>, String);

/// `ran` says whether the driver runs a line. A C declaration has no code of its own, so it need not have run.
pub fn mistakes(language: Language, file: &str, text: &str, ran: impl Fn(usize) -> bool) -> Vec<Mistake> {
    let masked = mask(text);
    let (mut mistakes, mut offset, mut previous) = (Vec::new(), 0, "");
    for (line, whole) in (1..).zip(masked.split_inclusive('\n')) {
        let (code, start) = (whole.trim(), offset + whole.len() - whole.trim_start().len());
        let original = &text[offset..offset + whole.len()];
        let indent = start - offset;
        offset += whole.len();
        if code.is_empty() || code.starts_with('#') {
            continue;
        }
        let starts_statement = previous.ends_with([';', '{', '}', ':', ')']) || previous.ends_with("else");
        previous = code;
        if ASSERTION.is_match(code) || code.ends_with('\\') {
            continue;
        }
        let mut edits = Vec::new();
        if ran(line) {
            edits.extend(dropped_statement(language, code).filter(|_| starts_statement));
            edits.extend(changed_tests(language, code, &text[start..], &masked[start..], |n| ran(line + n)));
            edits.extend(bounds(language, code));
        }
        edits.extend(narrowed(language, code).filter(|_| ran(line) || language != Language::Rust));
        mistakes.extend(edits.into_iter().map(|(rule, part, new)| {
            let mut after = original.to_owned();
            after.replace_range(indent + part.start..indent + part.end, &new);
            Mistake {
                rule,
                file: file.into(),
                line,
                before: original.trim().into(),
                after: after.trim().into(),
            }
        }));
    }
    mistakes
}

fn dropped_statement(language: Language, code: &str) -> Option<Edit> {
    let is_whole = code.matches(';').count() == 1 && code.matches('(').count() == code.matches(')').count();
    let rule = match () {
        () if !is_whole || KEYWORD.is_match(code) => return None,
        () if STORE.is_match(code) => Rule::DroppedStore,
        () if CALL.is_match(code) => Rule::DroppedCall,
        () => return None,
    };
    // In C the statement may be all the body of an `if`.
    Some((rule, 0..code.len(), if language == Language::Rust { "" } else { ";" }.into()))
}

/// `text` and `masked` run from `code` to the end of the file. `ran` counts lines from this one.
fn changed_tests(
    language: Language,
    code: &str,
    text: &str,
    masked: &str,
    ran: impl Fn(usize) -> bool,
) -> Vec<Edit> {
    let Some((test, body)) = parts_of_if(language, code, masked) else { return Vec::new() };
    let old = &text[test.clone()];
    let mut edits = vec![(Rule::ReversedTest, test.clone(), format!("!({old})"))];
    if masked[body.end..].trim_start().starts_with("else") {
        return edits;
    }
    // C's tests often have effects, which must stay.
    let (never, always) = match language {
        Language::Rust => ("false".into(), "true".into()),
        _ => (format!("({old}) && 0"), format!("({old}) || 1")),
    };
    let line_of = |offset: usize| masked[..offset].matches('\n').count();
    let inside = body.end - masked[body.clone()].trim_start_matches(['{', ' ', '\t', '\r', '\n']).len();
    if (line_of(inside)..=line_of(body.end)).any(ran) {
        edits.push((Rule::DroppedGuard, test.clone(), never));
    }
    if !EXIT.is_match(&masked[body]) {
        edits.push((Rule::DroppedGuard, test, always));
    }
    edits
}

/// The test of an `if`, which must end on this line, and its body.
fn parts_of_if(language: Language, code: &str, masked: &str) -> Option<(Range<usize>, Range<usize>)> {
    let start = IF.find(code)?.end();
    let (test, rest) = if language == Language::Rust {
        let end = code.strip_suffix(" {").filter(|_| !code.contains("let "))?.len();
        (start..end, end)
    } else {
        let end = closing(code, start).filter(|_| code[start..].starts_with('('))?;
        (start + 1..end, end + 1)
    };
    let body = masked.len() - masked[rest..].trim_start().len();
    let end = if masked[body..].starts_with('{') {
        closing(masked, body)?
    } else {
        body + masked[body..].find(';')?
    };
    Some((test, body..end + 1))
}

fn bounds(language: Language, code: &str) -> Vec<Edit> {
    let first_groups = |regex: &Regex| -> Vec<_> {
        regex.captures_iter(code).filter_map(|found| found.iter().skip(1).flatten().next()).collect()
    };
    let mut edits: Vec<_> = first_groups(&ONE).into_iter().map(|one| (one.range(), "")).collect();
    if TEST.is_match(code) {
        edits.extend(first_groups(&COMPARISON).into_iter().map(|operator| {
            let other = match operator.as_str() {
                "<" => "<=",
                "<=" => "<",
                ">" => ">=",
                _ => ">",
            };
            (operator.range(), other)
        }));
    }
    if language == Language::Rust {
        edits.extend(first_groups(&RANGE).into_iter().map(|dots| (dots.range(), "..=")));
    }
    edits.into_iter().map(|(part, new)| (Rule::OffByOne, part, new.into())).collect()
}

/// To one byte, since the drivers' values are small.
fn narrowed(language: Language, code: &str) -> Option<Edit> {
    if language == Language::Rust {
        let found = RUST_INTEGER.captures(code)?;
        let (part, new) = match found.get(1) {
            Some(cast) => (cast, format!(" as u8{}", cast.as_str())),
            None => (found.get(3)?, ".len() as u8 as usize".into()),
        };
        return Some((Rule::NarrowedType, part.range(), new));
    }
    let old = DECLARATION.captures(code)?.get(1)?;
    let is_unsigned = old.as_str().starts_with(['u']) || old.as_str().starts_with("size_t");
    Some((
        Rule::NarrowedType,
        old.range(),
        if is_unsigned { "unsigned char " } else { "signed char " }.into(),
    ))
}
