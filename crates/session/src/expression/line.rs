//! What a line of source names. A line is seldom one expression, so it is read by its tokens and not parsed.

use super::tokens::TokenKind::{Name, Number, Symbol, Text};
use super::tokens::{Token, tokenize};

/// Words that start many lines, and that gdb would search every library for.
const KEYWORDS: &str = "as auto bool break case char const continue default delete do double else enum false \
    float fn for goto if in int let long loop match mut new NULL nullptr return short signed size_t sizeof static \
    struct switch true unsigned void volatile while";
const EFFECTS: [&str; 13] = ["=", "++", "--", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="];

/// A name and the fields and elements that follow it.
struct Chain<'a> {
    /// `a`, `a.b` and `a.b[i]`.
    links: Vec<&'a str>,
    /// The last link is called, so it is a method or a field that points to code.
    is_called: bool,
    is_dereferenced: bool,
}

/// The expressions in `code` that may name an object, each once: for `d[i].n`, that and `d[i]`, `d` and `i`.
/// None of them can have an effect.
pub fn objects_in(code: &str) -> Vec<String> {
    let objects = chains(code).into_iter().flat_map(|Chain { mut links, is_called, is_dereferenced }| {
        links.truncate(links.len() - usize::from(is_called));
        let target =
            links.last().filter(|_| is_dereferenced && !is_called).map(|pointer| format!("*{pointer}"));
        target.into_iter().chain(links.into_iter().rev().map(str::to_owned))
    });
    each_once(objects)
}

/// Each name, or chain of fields such as `list->head.next`, once. They are what is worth showing beside the line.
pub fn named_in(code: &str) -> Vec<&str> {
    each_once(chains(code).into_iter().flat_map(|Chain { links, is_called, .. }| {
        let fields = links.iter().take_while(|link| !link.contains('[')).count();
        let shown = if is_called && fields == links.len() { 2 } else { 1 };
        fields.checked_sub(shown).map_or_else(Vec::new, |first| links[first..fields].to_vec())
    }))
}

/// `a->b.c`, then `a->b`, then `a`.
pub fn links(chain: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(chain), |chain| Some(&chain[..chain.rfind(['.', '-'])?]))
}

/// `code` up to where a comment begins.
pub fn without_comment(code: &str) -> &str {
    let mut starts = tokenize(code).into_iter().map(|token| token.span.start);
    let comment = starts.find(|&start| code[start..].starts_with("//") || code[start..].starts_with("/*"));
    code[..comment.unwrap_or(code.len())].trim_end()
}

/// The call of `function` as `code` writes it, if it has just one.
pub fn call_in<'a>(code: &'a str, function: &str) -> Option<&'a str> {
    let tokens = tokenize(code);
    let is_call = |&at: &usize| {
        let name = code[tokens[at].span.clone()].split('<').next().unwrap_or_default();
        tokens[at].kind == Name
            && name.rsplit("::").find(|it| !it.is_empty()) == Some(function)
            && is(&tokens, at + 1, "(")
    };
    let mut first = only((0..tokens.len()).filter(is_call))?;
    let last = closing(&tokens, first + 1)?;
    while first >= 2 && is_joint(&tokens[first - 1]) && tokens[first - 2].kind == Name {
        first -= 2;
    }
    Some(&code[tokens[first].span.start..tokens[last].span.end])
}

/// What a statement branches on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition<'a> {
    pub text: &'a str,
    /// It is true or false. That of a `switch` or a `match` chooses among many.
    pub is_test: bool,
}

/// The condition of `code`, if it has just one and all of it.
pub fn condition_in(code: &str) -> Option<Condition<'_>> {
    let tokens = tokenize(code);
    let word = |at: usize| &code[tokens[at].span.clone()];
    let keyword =
        only((0..tokens.len()).filter(|&at| ["if", "while", "for", "switch", "match"].contains(&word(at))))?;
    // Rust needs no parentheses, and may have some around the first operand.
    let goes_on = |&last: &usize| matches!(tokens.get(last + 1), Some(Token { kind: Symbol(it), .. }) if it.starts_with(|c| "&|<>=!.".contains(c)));
    let enclosed = is(&tokens, keyword + 1, "(")
        .then(|| closing(&tokens, keyword + 1))
        .flatten()
        .filter(|last| !goes_on(last));
    let between = |first: usize, last: usize| &code[tokens[first].span.end..tokens[last].span.start];
    let condition = match (word(keyword), enclosed) {
        ("for", last) => between(keyword + 1, last?).split(';').nth(1)?,
        (_, Some(last)) => between(keyword + 1, last),
        (_, None) => between(keyword, (keyword..tokens.len()).find(|&at| is(&tokens, at, "{"))?),
    };
    let is_test = !["switch", "match"].contains(&word(keyword));
    Some(Condition { text: condition.trim(), is_test }).filter(|condition| !condition.text.is_empty())
}

/// Whether evaluating `code` changes nothing and calls nothing.
pub fn is_pure(code: &str) -> bool {
    let tokens = tokenize(code);
    (0..tokens.len()).all(|at| match tokens[at].kind {
        Symbol(symbol) => !EFFECTS.contains(&symbol),
        Name => !is(&tokens, at + 1, "("),
        _ => true,
    })
}

fn chains(code: &str) -> Vec<Chain<'_>> {
    let (code, mut chains) = (without_comment(code), Vec::new());
    let (tokens, is_value) =
        (tokenize(code), |name: &str| !KEYWORDS.split(' ').any(|keyword| keyword == name));
    for (at, token) in tokens.iter().enumerate() {
        let (text, before) = (&code[token.span.clone()], at.checked_sub(1).map(|before| &tokens[before]));
        let is_part = before.is_some_and(|it| is_joint(it) || &code[it.span.clone()] == "struct");
        match token.kind {
            // Rust's formats name variables.
            Text(_) => {
                let names = text.split('{').skip(1).filter_map(|part| part.split([':', '}']).next());
                let is_name =
                    |name: &&str| matches!(&tokenize(name)[..], [Token { kind: Name, .. }]) && is_value(name);
                chains.extend(names.filter(is_name).map(|name| Chain {
                    links: vec![name],
                    is_called: false,
                    is_dereferenced: false,
                }));
            }
            Name if !is_part && is_value(text) => {
                let ends: Vec<usize> =
                    std::iter::successors(Some(at), |&last| next_link(code, &tokens, last)).collect();
                let after = ends[ends.len() - 1] + 1;
                chains.push(Chain {
                    links: ends.iter().map(|&last| &code[token.span.start..tokens[last].span.end]).collect(),
                    is_called: is(&tokens, after, "(") || is(&tokens, after, "!"),
                    is_dereferenced: before
                        .is_some_and(|it| it.kind == Symbol("*") && it.span.end == token.span.start),
                });
            }
            _ => {}
        }
    }
    chains
}

/// The last token of the field or the element that follows the token `last`.
fn next_link(code: &str, tokens: &[Token], last: usize) -> Option<usize> {
    let next = tokens.get(last + 1)?;
    if is_joint(next) {
        return matches!(tokens.get(last + 2)?.kind, Name | Number).then_some(last + 2);
    }
    let end = is(tokens, last + 1, "[").then(|| closing(tokens, last + 1))??;
    is_pure(&code[next.span.start..tokens[end].span.end]).then_some(end)
}

/// The token that closes the bracket at `open`.
fn closing(tokens: &[Token], open: usize) -> Option<usize> {
    let mut depth = 0;
    (open..tokens.len()).find(|&at| {
        depth += i32::from(matches!(tokens[at].kind, Symbol("(" | "[")))
            - i32::from(matches!(tokens[at].kind, Symbol(")" | "]")));
        depth == 0
    })
}

fn is(tokens: &[Token], at: usize, symbol: &'static str) -> bool {
    tokens.get(at).is_some_and(|token| token.kind == Symbol(symbol))
}

fn is_joint(token: &Token) -> bool {
    matches!(token.kind, Symbol("." | "->"))
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

fn each_once<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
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
    fn names_values_and_leaves_out_calls_strings_and_comments() {
        for (code, expected) in [
            ("int b = v->pixels[4096];", &["b", "v->pixels"][..]),
            (r#"printf("a \"b\" %d", ++s.n, 'c', 1.5f); // d"#, &["s.n"]),
            ("focus->on_key(std::move(é), a[i].x);", &["focus", "focus->on_key", "é", "a", "i"]),
            ("if (p != NULL && p) return \"", &["p"]),
        ] {
            assert_eq!(named_in(code), expected, "{code}");
        }
        assert_eq!(links("a->b.c").collect::<Vec<_>>(), ["a->b.c", "a->b", "a"]);
    }

    #[test]
    fn finds_a_call_and_a_condition_only_if_there_is_one() {
        assert_eq!(call_in("return gross-tax(f(gross), \")\");", "tax"), Some("tax(f(gross), \")\")"));
        assert_eq!(call_in("n = 1 + book->rows.size();", "size"), Some("book->rows.size()"));
        assert_eq!(call_in("s = std::to_string(n);", "to_string"), Some("std::to_string(n)"));
        assert_eq!(call_in("tax(a) + tax(b) + syntax(c)", "tax"), None);
        let test = |text| Some(Condition { text, is_test: true });
        assert_eq!(condition_in("} else if (h > (40)) {"), test("h > (40)"));
        assert_eq!(condition_in("if (switched)"), test("switched"));
        assert_eq!(condition_in("match kind {"), Some(Condition { text: "kind", is_test: false }));
        assert_eq!(condition_in("for (int d = 0; d < 5; d++)"), test("d < 5"));
        assert_eq!(condition_in("if (a + b) > 2 && c {"), test("(a + b) > 2 && c"));
        assert_eq!(condition_in("while (a) if (b) c();"), None);
        assert_eq!(condition_in("if (a &&"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(15), ..Default::default() })]

        #[test]
        fn whatever_is_found_in_any_line_has_no_effect(code in r#"(if|f|é|[a-c1 ()\[\]{}.:;*=+!'"\\]|->){0,30}"#) {
            for object in objects_in(&code).iter().map(String::as_str).chain(named_in(&code)) {
                prop_assert!(is_pure(object), "{object}");
            }
            prop_assert!(call_in(&code, "f").into_iter().chain(condition_in(&code).map(|it| it.text)).all(|part| code.contains(part)));
        }
    }
}
