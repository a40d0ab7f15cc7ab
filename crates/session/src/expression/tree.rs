//! An expression, taken apart.

use std::ops::Range;

use serde::Serialize;

/// An expression or a part of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Node {
    #[serde(flatten)]
    pub kind: Kind,
    /// Its bytes in the whole text, with any parentheses around it.
    pub span: Range<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operands: Vec<Node>,
}

/// What a node does. The examples name its operands in their order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "is", rename_all = "lowercase")]
pub enum Kind {
    /// `n`, `Side::Buy`, `'file.c'::n` or `$rax`.
    Name(String),
    /// A number or a character.
    Number,
    /// A string, with its escapes read.
    Text(Vec<u8>),
    /// `a.name`, `a->name` or `a.0`.
    Member { name: String, span: Range<usize> },
    /// `a[b]`.
    Index,
    /// `a(b, c)`. For a method, `a` is a member.
    Call,
    /// `-a`, `*a`, `&a`, `!a` or `sizeof a`.
    Unary(&'static str),
    /// `a + b`, `a == b`, `a && b`, `a = b` or `a @ b`.
    Binary(&'static str),
    /// `a ? b : c`.
    Conditional,
    /// `(T) a`, `{T} a` or `a as T`. With no operand it is `sizeof (T)`.
    Cast,
    /// `(a, b)`, `{a, b}` or `[a, b]`.
    Tuple,
    /// `a..b`, which may lack either end.
    Range { has_start: bool, is_inclusive: bool },
}

impl Node {
    /// Its part of `source`, the text that was parsed.
    pub fn text<'a>(&self, source: &'a str) -> &'a str {
        &source[self.span.clone()]
    }

    /// The names that stand for values, and not for functions, from left to right.
    pub fn variables(&self) -> Vec<&Node> {
        match (&self.kind, &self.operands[..]) {
            (Kind::Name(_), _) => vec![self],
            (Kind::Call, [Node { kind: Kind::Name(_), .. }, operands @ ..]) | (_, operands) => {
                operands.iter().flat_map(Node::variables).collect()
            }
        }
    }
}
