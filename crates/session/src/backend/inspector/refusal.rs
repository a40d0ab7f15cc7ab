//! Turns the refusal of an expression into an error that says where the mistake is, and what may have been meant.

use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::model::GuestAddr;
use serde::Deserialize;

use super::script::Request;
use super::{Inspector, Scope};
use crate::SessionError;
use crate::expression::{Dialect, Kind, Mistake, Node, near_names, parse};
use crate::gdb::UserText;

/// If no name is near, a list of up to so many is given whole.
const MOST_LISTED: usize = 8;
/// In what gdb's parsers for C and for Rust say of bad syntax.
const SYNTAX_WORDS: [&str; 5] = ["yntax error", "xpected", "Unterminated", "Unmatched", "Invalid character"];
const NO_CALLS: &str = "look at the data itself, or use `calls FUNCTION`";

/// Why gdb, or our package in it, gave no value.
#[derive(Debug, Deserialize)]
pub struct Refusal {
    pub message: String,
    span: Option<Range<usize>>,
    /// A member, a method or a key that is not among those that are `known`.
    name: Option<String>,
    known: Vec<String>,
}

impl Refusal {
    pub fn new(message: String) -> Refusal {
        Refusal { message, span: None, name: None, known: Vec::new() }
    }

    /// The name in `No symbol "n" in current context`, which in Rust has single quotes.
    fn unknown_variable(&self) -> Option<&str> {
        self.message.strip_prefix("No symbol ")?.split(['"', '\'']).nth(1)
    }
}

impl From<Refusal> for SessionError {
    fn from(refusal: Refusal) -> SessionError {
        SessionError::Invalid(refusal.message)
    }
}

/// The text that stands for a value, if `why` only says that it cannot be had now.
pub fn placeholder(why: &str) -> Option<String> {
    if why.contains("optimized out") {
        Some("<optimized out>".into())
    } else if why.contains("max-value-size") {
        // Its parts can still be asked for.
        Some("{…}".into())
    } else {
        why.starts_with("Cannot access memory").then(|| format!("<error: {why}>"))
    }
}

impl Inspector {
    /// Passes an answer on, and explains a refusal of `expression`.
    pub(super) async fn explained<T>(
        &mut self,
        scope: Scope,
        expression: &UserText,
        answer: Result<T, Refusal>,
    ) -> Result<T> {
        match answer {
            Ok(answer) => Ok(answer),
            Err(refusal) => {
                Err(SessionError::Invalid(self.explain((scope, None), expression, refusal).await?))
            }
        }
    }

    /// Names are those of the instruction, if there is one, and else of the scope.
    pub(super) async fn explain(
        &mut self,
        (scope, pc): (Scope, Option<GuestAddr>),
        expression: &UserText,
        refusal: Refusal,
    ) -> Result<String> {
        let (source, message) = (expression.as_str(), refusal.message.as_str());
        let tree = parse(source, Dialect::C);
        let mut span = refusal.span.clone().unwrap_or(0..source.len());
        let (message, advice) = match (refusal.unknown_variable(), &tree) {
            _ if placeholder(message).is_some() => return Ok(refusal.message),
            (None, Err(mistake)) if SYNTAX_WORDS.iter().any(|words| message.contains(words)) => {
                return Ok(mistake.located_in(source));
            }
            (Some(name), _) => {
                let variables = tree.iter().flat_map(Node::variables);
                let mut mentions = variables.filter(|it| matches!(&it.kind, Kind::Name(it) if it == name));
                span = mentions.next().map_or(span, |it| it.span.clone());
                (message, Some(self.advise_on_variable((scope, pc), name).await?))
            }
            _ if message.contains("may-call-functions") || message.contains("may be inlined") => {
                ("an expression cannot call the program's functions", Some(NO_CALLS.into()))
            }
            _ if message.starts_with("Writing to") && message.contains("not allowed") => {
                ("the past cannot be changed", Some("to compare, write `==`".into()))
            }
            _ => (message, advise_on_part(&refusal)),
        };
        let lack = (!self.has_script && refusal.unknown_variable().is_none())
            .then(|| "containers, strings and smart pointers need a gdb with Python 3.9 or later".into());
        let located = Mistake { message: message.into(), span }.located_in(source);
        Ok([Some(located), advice, lack].into_iter().flatten().collect::<Vec<_>>().join("; "))
    }

    async fn advise_on_variable(
        &mut self,
        (scope, pc): (Scope, Option<GuestAddr>),
        name: &str,
    ) -> Result<String> {
        let request = Request::Names { pc: pc.map(|pc| pc.0) };
        let known: Vec<String> = self.request(scope, None, request).await?.unwrap_or_default();
        Ok(near_names(name, known.iter().map(String::as_str)).unwrap_or_else(|| match pc {
            Some(_) => "a condition has the variables of its own line".into(),
            None => "`locals` lists this frame's variables, and `frame N` selects another".into(),
        }))
    }
}

fn advise_on_part(Refusal { name, known, .. }: &Refusal) -> Option<String> {
    let name = name.as_deref()?;
    near_names(name, known.iter().map(String::as_str)).or_else(|| match known.len() {
        _ if name.ends_with("()") => Some(NO_CALLS.into()),
        0 => None,
        1..=MOST_LISTED => Some(format!("it has `{}`", known.join("`, `"))),
        _ => Some("`expand` lists what it has".into()),
    })
}
