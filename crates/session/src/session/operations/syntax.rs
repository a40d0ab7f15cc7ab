//! Reads a prompt line by the operation's own usage and argument types.
//!
//! One argument of a line is free text, such as an expression, and is never unquoted or split.
//! Arguments before it take a word each from the front, and those after it from the back.

use raconteur_core::Result;
use serde_json::{Map, Value as Json};

use super::Operation;
use crate::expression::split_condition;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ArgumentKind {
    Number,
    Flag,
    Text,
}

/// A word of the usage: `[N]`, `EXPR` or `[ACCESS=write|read]`.
struct UsageWord {
    name: String,
    kind: ArgumentKind,
    choices: Vec<&'static str>,
}

pub fn split_name(line: &str) -> (&str, &str) {
    line.split_once(char::is_whitespace).map_or((line, ""), |(name, rest)| (name, rest.trim()))
}

pub fn parse(operation: &Operation, line: &str) -> Result<Json> {
    let schema = operation.arguments_schema();
    let kind_of = |name: &str| schema["properties"].get(name).map(kind);
    let wrong = |why: String| {
        invalid!("{why}; the usage is `{}`", format!("{} {}", operation.name, operation.usage).trim_end())
    };
    let mut arguments = Map::new();
    let line = take_options(line, &kind_of, &mut arguments).map_err(wrong)?;
    let mut rest = line.trim();
    let (usage, takes_condition) =
        operation.usage.strip_suffix("[if COND]").map_or((operation.usage, false), |usage| (usage, true));
    if takes_condition && let (before, Some(condition)) = split_condition(rest) {
        arguments.insert("cond".into(), condition.into());
        rest = before;
    }

    let slot = |word: &'static str| {
        let word = word.trim_matches(['[', ']']);
        let (name, choices) = word
            .split_once('=')
            .map_or((word, Vec::new()), |(name, choices)| (name, choices.split('|').collect()));
        let name = name.to_lowercase();
        Some(UsageWord { kind: kind_of(&name)?, name, choices })
    };
    // A list is one argument, which its operation splits.
    let usage = usage.split("[, ").next().unwrap_or(usage);
    let mut slots: Vec<UsageWord> = usage.split_whitespace().filter_map(slot).collect();
    slots.retain(|slot| !arguments.contains_key(&slot.name));
    let free = slots.iter().rposition(|slot| slot.kind == ArgumentKind::Text && slot.choices.is_empty());
    for slot in &slots[..free.unwrap_or(slots.len())] {
        let (word, after) = split_name(rest);
        if !word.is_empty() {
            arguments.insert(slot.name.clone(), convert(word, slot.kind).map_err(wrong)?);
        }
        rest = after;
    }
    let Some(free) = free else {
        return if rest.is_empty() {
            Ok(arguments.into())
        } else {
            Err(wrong(format!("`{rest}` is one argument too many")))
        };
    };
    for slot in slots[free + 1..].iter().rev() {
        let Some((before, word)) =
            rest.rsplit_once(char::is_whitespace).filter(|(before, _)| ends_an_operand(before))
        else {
            break;
        };
        if let Some(value) =
            convert(word, slot.kind).ok().filter(|_| slot.choices.is_empty() || slot.choices.contains(&word))
        {
            arguments.insert(slot.name.clone(), value);
            rest = before.trim_end();
        }
    }
    if !rest.is_empty() {
        arguments.insert(slots[free].name.clone(), rest.into());
    }
    Ok(arguments.into())
}

/// A tick to seek to, or an address, is as likely to come as a JSON number as it is as text.
pub fn accept_numbers_as_text(operation: &Operation, arguments: &mut Json) {
    let schema = operation.arguments_schema();
    for (name, value) in arguments.as_object_mut().into_iter().flatten() {
        if value.is_number() && kind(&schema["properties"][name]) == ArgumentKind::Text {
            *value = value.to_string().into();
        }
    }
}

/// Moves each `--name VALUE` and `--name=VALUE` that names an argument out of the line. Any other
/// `--` is left, since it may be C.
fn take_options(
    line: &str,
    kind_of: &dyn Fn(&str) -> Option<ArgumentKind>,
    arguments: &mut Map<String, Json>,
) -> Result<String, String> {
    let (mut kept, mut rest) = (String::new(), line);
    while !rest.is_empty() {
        let (word, after) = split_name(rest);
        let option = word.strip_prefix("--").filter(|_| kept.matches('"').count().is_multiple_of(2));
        let (name, value) = option.map_or(("", None), |option| {
            option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)))
        });
        let name = name.replace('-', "_");
        let Some(kind) = kind_of(&name) else {
            kept += rest.trim_end().strip_suffix(after).unwrap_or(rest);
            rest = after;
            continue;
        };
        let (value, after) = match value {
            Some(value) => (value, after),
            None if kind == ArgumentKind::Flag => ("true", after),
            None if after.is_empty() => return Err(format!("{word} needs a value")),
            None => split_name(after),
        };
        arguments.insert(name, convert(value, kind)?);
        rest = after;
    }
    Ok(kept)
}

/// Whether a number after this text is a word of its own, and not the rest of `p + 8` or `(T *) 8`.
fn ends_an_operand(text: &str) -> bool {
    let text = text.trim_end();
    text.ends_with(|c: char| c.is_alphanumeric() || "_)]'\"".contains(c)) && !text.ends_with("*)")
}

fn convert(word: &str, kind: ArgumentKind) -> Result<Json, String> {
    match kind {
        ArgumentKind::Text => Ok(word.into()),
        ArgumentKind::Flag => {
            word.parse::<bool>().map(Json::from).map_err(|_| format!("`{word}` is not true or false"))
        }
        ArgumentKind::Number => {
            let number = word
                .strip_prefix("0x")
                .map_or_else(|| word.parse(), |digits| u64::from_str_radix(digits, 16));
            number.map(Json::from).map_err(|_| format!("`{word}` is not a number from 0 up"))
        }
    }
}

fn kind(property: &Json) -> ArgumentKind {
    let is = |name: &str| {
        property["type"] == name || property["type"].as_array().is_some_and(|all| all.contains(&name.into()))
    };
    match () {
        () if is("integer") => ArgumentKind::Number,
        () if is("boolean") => ArgumentKind::Flag,
        () => ArgumentKind::Text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::gdb_spellings::rewrite;
    use super::*;

    fn read(line: &str) -> Result<(&'static str, Json)> {
        let line = rewrite(line);
        let (name, rest) = split_name(&line);
        let operation = Operation::find(name).unwrap();
        Ok((operation.name, parse(operation, rest)?))
    }

    #[test]
    fn lines_become_arguments() {
        for (line, name, arguments) in [
            ("rn 3", "rnext", json!({"count": 3})),
            ("b my file.c:7 if s[0] == ' '", "break", json!({"loc": "my file.c:7", "cond": "s[0] == ' '"})),
            (
                "watch a[i] read if a[i] > 2",
                "watch",
                json!({"expr": "a[i]", "access": "read", "cond": "a[i] > 2"}),
            ),
            ("watch read", "watch", json!({"expr": "read"})),
            ("rwatch -l p->n", "watch", json!({"expr": "p->n", "access": "read"})),
            (
                "p  a -  --b --frame 2 --thread=3",
                "eval",
                json!({"expr": "a -  --b", "frame": 2, "thread": 3}),
            ),
            ("p \"a --frame 2\"", "eval", json!({"expr": "\"a --frame 2\""})),
            ("p/x n", "eval", json!({"expr": "n", "hex": true})),
            ("find_writes_to p + 8", "find_writes_to", json!({"addr": "p + 8"})),
            ("find_writes_to p + 8 3", "find_writes_to", json!({"addr": "p + 8", "n": 3})),
            ("x (char *) 16", "read_memory", json!({"addr": "(char *) 16"})),
            ("x/4gx $rsp", "read_memory", json!({"addr": "$rsp", "len": 32})),
            ("mark here it's 2 late", "mark", json!({"name": "here", "note": "it's 2 late"})),
            ("info locals", "locals", json!({})),
        ] {
            assert_eq!(read(line).unwrap(), (name, arguments), "{line}");
        }
    }

    #[test]
    fn only_arguments_that_are_text_lose_their_numbers() {
        let mut arguments = json!({"addr": 4096, "len": 8});
        accept_numbers_as_text(Operation::find("read_memory").unwrap(), &mut arguments);
        assert_eq!(arguments, json!({"addr": "4096", "len": 8}));
    }

    #[test]
    fn a_wrong_line_is_told_the_usage() {
        for line in ["next two", "next -1", "threads 3", "eval x --frame"] {
            assert!(read(line).unwrap_err().to_string().contains("the usage is"), "{line}");
        }
    }
}
