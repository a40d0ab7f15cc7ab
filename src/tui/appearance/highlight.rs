//! Syntax highlighting, a block of lines at a time so that a huge file costs no more than a small one.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use ratatui::style::Style;
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use super::theme::Theme;

/// The lines in a block.
pub const BLOCK: usize = 256;

/// Parsing starts this many lines before a block, to learn whether it begins inside a comment.
const LEAD_IN: usize = 512;

/// Longer lines stay plain: the grammars' patterns take quadratic time on them.
const LONGEST_PARSED: usize = 500;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_no_newlines);

static CLASSES: LazyLock<Vec<(Scope, Class)>> = LazyLock::new(|| {
    let prefixes = [
        ("comment", Class::Comment),
        ("string", Class::String),
        ("constant", Class::Number),
        ("keyword.control.import", Class::Preprocessor),
        ("keyword.operator.word", Class::Keyword),
        ("keyword.operator", Class::Plain),
        ("keyword", Class::Keyword),
        ("storage.modifier", Class::Keyword),
        ("storage", Class::Type),
        ("support.type", Class::Type),
        ("entity.name.function", Class::Function),
        ("entity.name", Class::Type),
        ("variable.function", Class::Function),
        ("support.function", Class::Function),
        ("support.macro", Class::Preprocessor),
    ];
    prefixes.into_iter().filter_map(|(prefix, class)| Some((Scope::new(prefix).ok()?, class))).collect()
});

/// What a piece of code is. The theme decides how that looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Plain,
    Keyword,
    Type,
    Function,
    String,
    Number,
    Comment,
    Preprocessor,
}

impl Class {
    pub fn style(self, theme: &Theme) -> Style {
        match self {
            Class::Plain => Style::new(),
            Class::Keyword => theme.keyword,
            Class::Type => theme.type_name,
            Class::Function => theme.function,
            Class::String => theme.string,
            Class::Number => theme.number,
            Class::Comment => theme.comment,
            Class::Preprocessor => theme.preprocessor,
        }
    }
}

/// The byte ranges of one line that are not plain.
pub type Tokens = Vec<(Range<usize>, Class)>;

/// The tokens of each line of block number `block`.
pub fn block(path: &Path, lines: &[String], block: usize) -> Vec<Tokens> {
    let first = block * BLOCK;
    let start = first.saturating_sub(LEAD_IN);
    let mut parser = ParseState::new(syntax_of(path));
    let mut scopes = ScopeStack::new();
    let parse = |line: &String| tokens(line, &mut parser, &mut scopes).unwrap_or_default();
    lines.iter().take(first + BLOCK).skip(start).map(parse).skip(first - start).collect()
}

fn syntax_of(path: &Path) -> &'static SyntaxReference {
    // The C++ library's headers have no extension, and `.h` may be either language.
    let extension = path.extension().and_then(|extension| extension.to_str());
    let extension = extension.filter(|extension| !["h", "tcc", "inc"].contains(extension)).unwrap_or("cpp");
    SYNTAXES.find_syntax_by_extension(extension).unwrap_or_else(|| SYNTAXES.find_syntax_plain_text())
}

fn tokens(line: &str, parser: &mut ParseState, scopes: &mut ScopeStack) -> Option<Tokens> {
    if line.len() > LONGEST_PARSED {
        return None;
    }
    let changes = parser.parse_line(line, &SYNTAXES).ok()?;
    let mut tokens = Tokens::new();
    for (range, change) in ScopeRangeIterator::new(&changes, line) {
        scopes.apply(change).ok()?;
        let known = |scope: &Scope| CLASSES.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));
        if let Some(&(_, class)) = scopes.as_slice().iter().rev().find_map(known)
            && !range.is_empty()
        {
            tokens.push((range, class));
        }
    }
    Some(tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_that_spans_two_blocks_is_one_comment() {
        let mut lines = vec![String::new(); BLOCK - 1];
        lines.extend(["/* open", "return */", "return 7;"].map(String::from));
        let tokens = block(Path::new("a.c"), &lines, 1);
        assert!(!tokens[0].is_empty() && tokens[0].iter().all(|(_, class)| *class == Class::Comment));
        assert!(tokens[1].contains(&(7..8, Class::Number)), "{tokens:?}");
    }
}
