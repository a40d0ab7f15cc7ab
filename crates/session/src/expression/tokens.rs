//! The words of an expression. Any text has some, so a line can be split before it is known to be right.

use std::ops::Range;

/// Longest first, so that the first which fits is the one meant.
const SYMBOLS: &[&str] = &[
    "<<=", ">>=", "..=", "->", "..", "==", "!=", "<=", ">=", "&&", "||", "<<", ">>", "++", "--", "+=", "-=",
    "*=", "/=", "%=", "&=", "|=", "^=", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!", "<", ">", "=", "?",
    ":", "@", ".", ",", "(", ")", "[", "]", "{", "}",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// With its path and its template arguments: `std::get<0>`.
    Name,
    /// A number or a character.
    Number,
    Text(Vec<u8>),
    Symbol(&'static str),
    /// A character of no language, or a quote that is never closed.
    Stray,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: TokenKind,
    pub span: Range<usize>,
}

pub fn tokenize(source: &str) -> Vec<Token> {
    let (mut tokens, mut rest) = (Vec::<Token>::new(), source.trim_start());
    while !rest.is_empty() {
        let (kind, length) = first_token(rest, tokens.last().map(|last| &last.kind));
        let start = source.len() - rest.len();
        tokens.push(Token { kind, span: start..start + length });
        rest = rest[length..].trim_start();
    }
    tokens
}

/// The expressions of `a, f(b, c), "d,e"`.
pub fn split_list(source: &str) -> Vec<&str> {
    let (mut items, mut start) = (Vec::new(), 0);
    for comma in outside_brackets(source).filter(|token| token.kind == TokenKind::Symbol(",")) {
        items.push(source[start..comma.span.start].trim());
        start = comma.span.end;
    }
    items.push(source[start..].trim());
    items
}

/// The two sides of `a if b`. An `if` in a string is not one, nor is that of `if.c:3`.
pub fn split_condition(source: &str) -> (&str, Option<&str>) {
    let is_keyword = |span: &Range<usize>| {
        &source[span.clone()] == "if"
            && source[..span.start].ends_with(char::is_whitespace)
            && source[span.end..].starts_with([' ', '\t', '('])
    };
    match tokenize(source).into_iter().map(|token| token.span).find(is_keyword) {
        Some(keyword) => (source[..keyword.start].trim(), Some(source[keyword.end..].trim())),
        None => (source.trim(), None),
    }
}

fn outside_brackets(source: &str) -> impl Iterator<Item = Token> {
    let mut depth = 0usize;
    tokenize(source).into_iter().filter(move |token| {
        match token.kind {
            TokenKind::Symbol("(" | "[" | "{") => depth += 1,
            TokenKind::Symbol(")" | "]" | "}") => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
    })
}

/// With its length. `previous` tells the fields of `pair.0.1` from the fraction of `1 + .5`.
fn first_token(text: &str, previous: Option<&TokenKind>) -> (TokenKind, usize) {
    let is_digit = |c: char| c.is_ascii_digit();
    let prefix = usize::from(text.starts_with("b\"") || text.starts_with("b'"));
    if let Some(length) = quoted_length(&text[prefix..]) {
        let (inside, length) = (&text[prefix + 1..prefix + length - 1], prefix + length);
        return match text[prefix..].starts_with('"') {
            true => (TokenKind::Text(unescape(inside)), length),
            false if inside.chars().count() == 1 || inside.starts_with('\\') => (TokenKind::Number, length),
            false => (TokenKind::Name, path_end(text, length)),
        };
    }
    let expects_operand = previous.is_none_or(|it| matches!(it, TokenKind::Symbol(it) if !")]".contains(it)));
    if text.strip_prefix('.').filter(|_| expects_operand).unwrap_or(text).starts_with(is_digit) {
        let is_field = previous == Some(&TokenKind::Symbol(".")) && text.starts_with(is_digit);
        return (TokenKind::Number, if is_field { word_length(text) } else { number_length(text) });
    }
    match (path_end(text, word_length(text)), SYMBOLS.iter().find(|&symbol| text.starts_with(symbol))) {
        (0, Some(symbol)) => (TokenKind::Symbol(symbol), symbol.len()),
        (0, None) => (TokenKind::Stray, text.chars().next().map_or(0, char::len_utf8)),
        (length, _) => (TokenKind::Name, length),
    }
}

fn word_length(text: &str) -> usize {
    text.find(|c: char| !c.is_alphanumeric() && !"_$".contains(c)).unwrap_or(text.len())
}

/// `1_000u32`, `0x1f`, `2.5e-3` and `1.`, but only the `1` of `1..4`.
fn number_length(text: &str) -> usize {
    let mut end = word_length(text);
    if text[end..].starts_with('.') && !text[end..].starts_with("..") {
        end += 1 + word_length(&text[end + 1..]);
    }
    if text[..end].ends_with(['e', 'E']) && !text.starts_with("0x") && text[end..].starts_with(['+', '-']) {
        end += 1 + word_length(&text[end + 1..]);
    }
    end
}

/// Where a name ends whose first word ends at `end`.
fn path_end(text: &str, mut end: usize) -> usize {
    loop {
        let rest = &text[end..];
        match rest.strip_prefix("::") {
            Some(after) => end += 2 + template_length(after).unwrap_or_else(|| word_length(after)),
            // Only what follows tells `max<int>(a)` from `a < b`.
            None => match template_length(rest).filter(|_| end > 0) {
                Some(length) if rest[length..].starts_with("::") || rest[length..].starts_with('(') => {
                    end += length;
                }
                _ => return end,
            },
        }
    }
}

fn template_length(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (index, letter) in text.strip_prefix('<')?.char_indices() {
        match letter {
            '<' => depth += 1,
            '>' if depth == 0 => return Some(index + 2).filter(|_| !text[..index].contains("&&")),
            '>' => depth -= 1,
            '|' | '=' | '"' | '?' | '.' | '-' | '+' => return None,
            _ => {}
        }
    }
    None
}

/// With both quotes.
fn quoted_length(text: &str) -> Option<usize> {
    let quote = text.chars().next().filter(|first| "\"'".contains(*first))?;
    let mut is_escaped = false;
    let end = text[1..].find(|letter| {
        let is_end = letter == quote && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        is_end
    });
    end.map(|end| end + 2)
}

/// Reads the escapes of C and of Rust.
fn unescape(mut text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some((plain, rest)) = text.split_once('\\') {
        bytes.extend(plain.as_bytes());
        let (meant, length) = escape(rest).unwrap_or_else(|| (b"\\".into(), 0));
        bytes.extend(meant);
        text = &rest[length..];
    }
    [&bytes, text.as_bytes()].concat()
}

/// What the escape at the start of `text` stands for, and its length, after the backslash.
fn escape(text: &str) -> Option<(Vec<u8>, usize)> {
    let number = |start: usize, radix: u32, most: usize| {
        let end = start + text[start..].chars().take(most).take_while(|digit| digit.is_digit(radix)).count();
        Some((u32::from_str_radix(&text[start..end], radix).ok()?, end))
    };
    let byte = |(number, end): (u32, usize)| (vec![number as u8], end);
    let letter = |(number, end)| Some((char::from_u32(number)?.to_string().into_bytes(), end));
    match text.as_bytes() {
        [b'0'..=b'7', ..] => number(0, 8, 3).map(byte),
        [b'x', ..] => number(1, 16, 2).map(byte),
        [b'u', b'{', ..] => number(2, 16, 6)
            .filter(|&(_, end)| text[end..].starts_with('}'))
            .and_then(|(n, end)| letter((n, end + 1))),
        [b'u', ..] => number(1, 16, 4).and_then(letter),
        [first, ..] => {
            let index = br#"abefnrtv\'""#.iter().position(|known| known == first)?;
            Some((vec![b"\x07\x08\x1b\x0c\n\r\t\x0b\\'\""[index]], 1))
        }
        [] => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_split_only_outside_brackets_and_quotes() {
        let items = ["f(a, b)", "m[\"x,\\\"y\"]", "','", "Pair<int, long>::size", "a < b", "c > d"];
        assert_eq!(split_list(&items.join(" , ")), items);
    }

    #[test]
    fn a_condition_begins_at_the_keyword() {
        assert_eq!(split_condition("a if.c:3 \" if \" if (x) > 1"), ("a if.c:3 \" if \"", Some("(x) > 1")));
        assert_eq!(split_condition("if + diff"), ("if + diff", None));
    }

    #[test]
    fn strings_have_the_escapes_of_both_languages() {
        assert_eq!(tokenize(r#""\n\0\303\xa9\u{e9}é\"\q""#)[0].kind, TokenKind::Text("\n\0ééé\"\\q".into()));
    }
}
