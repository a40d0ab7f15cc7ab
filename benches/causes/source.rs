//! Reads source text: what is code, which brackets pair, and where each function lies.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use color_eyre::Result;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::process::output;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    #[serde(rename = "function")]
    pub name: String,
    pub first_line: usize,
    pub last_line: usize,
}

impl Function {
    pub fn holds(&self, line: usize) -> bool {
        (self.first_line..=self.last_line).contains(&line)
    }
}

pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the benchmark's patterns are valid")
}

/// The text with spaces for its comments and `_` for its literals. Every byte keeps its offset.
pub fn mask(text: &str) -> String {
    static NOT_CODE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r##"(?s)//[^\n]*|/\*.*?\*/|\br#".*?"#|\br"[^"]*"|"(\\.|[^"\\])*"|'(\\.[^'\n]*|[^'\\])'"##)
    });
    let blank = |found: &Captures| -> String {
        let filler = if found[0].starts_with('/') { ' ' } else { '_' };
        found[0].bytes().map(|byte| if byte == b'\n' { '\n' } else { filler }).collect()
    };
    NOT_CODE.replace_all(text, blank).into_owned()
}

/// The offset of the bracket that closes the one at `open`.
pub fn closing(masked: &str, open: usize) -> Option<usize> {
    let mut depth = 0;
    let length = masked[open..].bytes().position(|byte| {
        depth += i32::from(b"([{".contains(&byte)) - i32::from(b")]}".contains(&byte));
        depth == 0
    })?;
    Some(open + length)
}

/// The functions of a file in order, so that one comes before the closures inside it.
pub fn functions(file: &Path, masked: &str) -> Result<Vec<Function>> {
    #[derive(Deserialize)]
    struct Tag {
        name: String,
        kind: String,
        line: usize,
        end: Option<usize>,
    }
    let arguments = ["--options=NONE", "--fields=NKne", "--output-format=json", "--sort=no", "-f", "-"];
    let tags = output(Command::new("ctags").args(arguments).arg(file))?;
    let tags = tags.lines().flat_map(serde_json::from_str::<Tag>);
    let mut functions: Vec<_> = tags
        .filter(|tag| matches!(tag.kind.as_str(), "function" | "method"))
        .filter_map(|tag| {
            let last_line = tag.end.or_else(|| end_of_body(masked, tag.line))?;
            Some(Function { name: tag.name, first_line: tag.line, last_line })
        })
        .collect();
    functions.sort_by_key(|function| function.first_line);
    Ok(functions)
}

/// ctags gives no last line for Rust. A trait's method may have no body.
pub fn end_of_body(masked: &str, first_line: usize) -> Option<usize> {
    let mut at: usize = masked.split_inclusive('\n').take(first_line - 1).map(str::len).sum();
    loop {
        at += masked[at..].find(['(', '[', '{', ';'])?;
        match masked.as_bytes()[at] {
            b';' => return None,
            b'{' => return Some(masked[..closing(masked, at)?].matches('\n').count() + 1),
            _ => at = closing(masked, at)?,
        }
    }
}
