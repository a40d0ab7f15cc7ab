//! What a line of source names, read without a parser: the same rules serve C, C++ and Rust.

/// Words that start many lines, and that gdb would search every library for.
const KEYWORDS: &str = "as auto bool break case char const continue default delete do double else enum false \
    float fn for goto if in int let long loop match mut new NULL nullptr return short signed size_t sizeof static \
    struct switch true unsigned void volatile while";

/// The expressions in `code` that may name an object, each once: for `d[i].n`, that and `d[i]`, `d` and `i`.
/// None of them can have an effect.
pub fn objects_in(code: &str) -> Vec<String> {
    let (code, mut found, mut at) = (without_comment(code), Vec::new(), 0);
    while let Some(first) = code[at..].chars().next() {
        let (before, rest) = code.split_at(at);
        at += match first {
            '"' => {
                // Rust's formats name variables.
                let text = &rest[..string_length(rest)];
                let names = text.split('{').skip(1).map(|part| &part[..word_length(part)]);
                found.extend(names.filter(|name| is_name(name)).map(str::to_owned));
                text.len()
            }
            _ if word_length(rest) == 0 => token_length(rest, first),
            _ => {
                let is_member = ["->", "::"].iter().any(|joint| before.ends_with(joint))
                    || (before.ends_with('.') && !before.ends_with(".."));
                if !is_member && is_name(&rest[..word_length(rest)]) {
                    let chains = chains_at(rest);
                    found.extend(
                        chains.last().filter(|_| before.ends_with('*')).map(|chain| format!("*{chain}")),
                    );
                    found.extend(chains.into_iter().rev().map(str::to_owned));
                }
                word_length(rest)
            }
        };
    }
    let mut seen = rustc_hash::FxHashSet::default();
    found.retain(|expression| seen.insert(expression.clone()));
    found
}

/// `code` up to where a comment begins.
pub fn without_comment(code: &str) -> &str {
    let mut at = 0;
    while let Some(next) =
        code[at..].chars().next().filter(|_| !["//", "/*"].iter().any(|it| code[at..].starts_with(it)))
    {
        at += token_length(&code[at..], next);
    }
    code[..at].trim_end()
}

/// The call of `function` as `code` writes it, if it has just one.
pub fn call_in<'a>(code: &'a str, function: &str) -> Option<&'a str> {
    let is_call = |&(at, _): &(usize, _)| {
        code[at + function.len()..].starts_with('(') && !code[..at].ends_with(is_word_character)
    };
    let mut calls = code.match_indices(function).filter(is_call);
    let (at, _) = calls.next().filter(|_| calls.next().is_none())?;
    let mut start = at;
    while let Some(receiver) = ["->", ".", "::"].iter().find_map(|joint| code[..start].strip_suffix(joint))
        && receiver.ends_with(is_word_character)
    {
        start = receiver.trim_end_matches(is_word_character).len();
    }
    Some(&code[start..at + function.len() + bracketed_length(&code[at + function.len()..])?])
}

/// The condition that `code` tests, if it has just one and all of it.
pub fn condition_in(code: &str) -> Option<&str> {
    let is_test = |word: &(usize, &str)| ["if", "while", "for", "switch", "match"].contains(&word.1);
    let words = code
        .split(|c| !is_word_character(c))
        .map(|word| (word.as_ptr() as usize - code.as_ptr() as usize, word));
    let mut tests = words.filter(is_test);
    let (at, keyword) = tests.next().filter(|_| tests.next().is_none())?;
    let rest = code[at + keyword.len()..].trim_start();
    let inside = bracketed_length(rest)
        .filter(|&end| !rest[end..].trim_start().starts_with(|c| "&|<>=!.".contains(c)));
    let condition = match inside {
        Some(end) if keyword == "for" => rest[1..end - 1].split(';').nth(1)?,
        Some(end) => &rest[1..end - 1],
        None if keyword == "for" => return None,
        None => rest.split_once('{')?.0,
    };
    Some(condition.trim()).filter(|condition| !condition.is_empty())
}

/// `a`, `a.b` and `a.b[i]`, for a text that starts with the last. What is called is left out.
fn chains_at(text: &str) -> Vec<&str> {
    let mut ends = vec![word_length(text)];
    while let Some(&end) = ends.last() {
        let rest = &text[end..];
        let field = ["->", ".", "::"].iter().find_map(|joint| rest.strip_prefix(joint));
        let index =
            bracketed_length(rest).filter(|&length| rest.starts_with('[') && is_pure(&rest[..length]));
        match (field, index) {
            (Some(field), _) if word_length(field) > 0 => {
                ends.push(text.len() - field.len() + word_length(field))
            }
            (_, Some(length)) => ends.push(end + length),
            _ => break,
        }
    }
    ends.retain(|&end| {
        !text[end..].starts_with(['(', ':', '!']) || text[end..].starts_with("!=") || is_label(&text[end..])
    });
    ends.into_iter().map(|end| &text[..end]).collect()
}

/// Whether evaluating `code` changes nothing and calls nothing.
pub fn is_pure(code: &str) -> bool {
    let assigns = code.replace("==", "").replace("!=", "").replace("<=", "").replace(">=", "").contains('=');
    let calls = code.match_indices('(').any(|(at, _)| code[..at].trim_end().ends_with(is_word_character));
    !assigns && !calls && !["++", "--", "<<=", ">>="].iter().any(|operator| code.contains(operator))
}

/// A single colon ends an operand of `?:`, and two go on to a name.
fn is_label(rest: &str) -> bool {
    rest.starts_with(':') && !rest.starts_with("::")
}

fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| !c.is_ascii_digit()) && !KEYWORDS.split(' ').any(|keyword| keyword == word)
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn word_length(text: &str) -> usize {
    text.find(|c| !is_word_character(c)).unwrap_or(text.len())
}

/// Up to and with the bracket that closes the one which `text` starts with.
fn bracketed_length(text: &str) -> Option<usize> {
    let (mut depth, mut at) = (0, 0);
    while let Some(next) = text[at..].chars().next().filter(|&c| at > 0 || "([".contains(c)) {
        depth += i32::from("([".contains(next)) - i32::from(")]".contains(next));
        at += token_length(&text[at..], next);
        if depth == 0 {
            return Some(at);
        }
    }
    None
}

/// That of the literal that `text` starts with, or else of its `first` character.
fn token_length(text: &str, first: char) -> usize {
    match first {
        '"' => string_length(text),
        '\'' if text.get(2..3) == Some("'") => 3,
        _ => first.len_utf8(),
    }
}

fn string_length(text: &str) -> usize {
    let mut escaped = false;
    let closes = |c: char| {
        let closes = c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        closes
    };
    text[1..].find(closes).map_or(text.len(), |index| index + 2)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn finds_objects_and_leaves_out_what_has_an_effect() {
        for (code, expected) in [
            ("h += e->hours[d];", &["h", "e->hours[d]", "e->hours", "e", "d"][..]),
            ("*out = a[i++] + f(x.len()); // y", &["*out", "out", "a", "i", "x"]),
            (r#"println!("{total:5} {}", 0..n);"#, &["total", "n"]),
            (r#"return ok ? m["a]"]: Limits::top;"#, &["ok", r#"m["a]"]"#, "m", "Limits::top"]),
        ] {
            assert_eq!(objects_in(code), expected, "{code}");
        }
    }

    #[test]
    fn finds_a_call_and_a_condition_only_if_there_is_one() {
        assert_eq!(call_in("return gross-tax(f(gross), \")\");", "tax"), Some("tax(f(gross), \")\")"));
        assert_eq!(call_in("n = 1 + book->rows.size();", "size"), Some("book->rows.size()"));
        assert_eq!(call_in("tax(a) + tax(b) + syntax(c)", "tax"), None);
        assert_eq!(condition_in("} else if (h > (40)) {"), Some("h > (40)"));
        assert_eq!(condition_in("for (int d = 0; d < 5; d++)"), Some("d < 5"));
        assert_eq!(condition_in("if (a + b) > 2 && c {"), Some("(a + b) > 2 && c"));
        assert_eq!(condition_in("while (a) if (b) c();"), None);
        assert_eq!(condition_in("if (a &&"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(15), ..Default::default() })]

        #[test]
        fn whatever_is_found_in_any_line_has_no_effect(code in r#"(if|f|é|[a-c1 ()\[\]{}.:;*=+!'"\\]|->){0,30}"#) {
            for object in objects_in(&code) {
                prop_assert!(is_pure(&object), "{object}");
            }
            prop_assert!(call_in(&code, "f").into_iter().chain(condition_in(&code)).all(|part| code.contains(part)));
        }
    }
}
