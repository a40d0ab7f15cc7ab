//! From words to a tree, by precedence climbing.
//!
//! C cannot be parsed without its typedefs: `(a) * b` is a product or a cast. It is taken for a cast here if the
//! parentheses hold what only a type can be, or if nothing else could follow them. Whoever evaluates a wrong
//! guess is told by gdb that `a` is a type, and can give gdb the whole text instead.

use std::ops::Range;

use super::tokens::{Token, TokenKind, tokenize};
use super::{Kind, Mistake, Node};

/// No person's expression has so many operators, and whoever walks the tree recurses that deep.
const MAX_DEPTH: usize = 100;
const TYPE_WORDS: &[&str] = &[
    "struct", "union", "enum", "class", "const", "volatile", "unsigned", "signed", "void", "bool", "char",
    "short", "int", "long", "float", "double",
];

const ASSIGNMENT: u8 = 1;
const RANGE: u8 = 2;
const CONDITIONAL: u8 = 3;
const PREFIX: u8 = 16;

/// The one way in which the languages order their operators differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// `a & 1 == 0` is `a & (1 == 0)`.
    C,
    /// It is `(a & 1) == 0`.
    Rust,
}

type Parsed = Result<Node, Mistake>;

pub fn parse(source: &str, dialect: Dialect) -> Parsed {
    let mut parser = Parser { source, dialect, tokens: tokenize(source), next: 0, depth: 0 };
    let tree = parser.expression(0)?;
    if parser.next < parser.tokens.len() { Err(parser.expected("an operator")) } else { Ok(tree) }
}

struct Parser<'a> {
    source: &'a str,
    dialect: Dialect,
    tokens: Vec<Token>,
    next: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    /// An expression whose operators bind more tightly than `weakest`.
    fn expression(&mut self, weakest: u8) -> Parsed {
        let (start, depth) = (self.here().start, self.depth);
        self.deepen()?;
        let mut left = self.operand()?;
        while let Some(power) = self.power().filter(|&power| power > weakest) {
            self.deepen()?;
            let (kind, rest) = self.operator(power)?;
            left = self.node(kind, start, [left].into_iter().chain(rest).collect());
        }
        self.depth = depth;
        Ok(left)
    }

    /// How tightly the next word binds to what is before it, if it is an operator.
    fn power(&self) -> Option<u8> {
        Some(match self.word(0) {
            "=" | "+=" | "-=" | "*=" | "/=" | "%=" | "&=" | "|=" | "^=" | "<<=" | ">>=" => ASSIGNMENT,
            ".." | "..=" => RANGE,
            "?" => CONDITIONAL,
            "||" => 4,
            "&&" => 5,
            "==" | "!=" | "<" | ">" | "<=" | ">=" if self.dialect == Dialect::Rust => 6,
            "|" => 7,
            "^" => 8,
            "&" => 9,
            "==" | "!=" => 10,
            "<" | ">" | "<=" | ">=" => 11,
            "<<" | ">>" => 12,
            "@" => 13,
            "+" | "-" => 14,
            "*" | "/" | "%" => 15,
            "as" => PREFIX,
            "." | "->" | "[" | "(" => PREFIX + 1,
            _ => return None,
        })
    }

    /// Reads an operator, and its operands after the first.
    fn operator(&mut self, power: u8) -> Result<(Kind, Vec<Node>), Mistake> {
        let operator = self.tokens[self.next].kind.clone();
        self.next += 1;
        Ok(match operator {
            TokenKind::Symbol("." | "->") => {
                let (name, span) = (self.word(0).to_owned(), self.here());
                if !matches!(self.kind(0), Some(TokenKind::Name | TokenKind::Number)) {
                    return Err(self.expected("a member's name"));
                }
                self.next += 1;
                (Kind::Member { name, span }, Vec::new())
            }
            TokenKind::Symbol("[") => (Kind::Index, vec![self.expression_until("]")?]),
            TokenKind::Symbol("(") => (Kind::Call, self.list_until(")")?),
            TokenKind::Symbol("?") => {
                (Kind::Conditional, vec![self.expression_until(":")?, self.expression(CONDITIONAL - 1)?])
            }
            TokenKind::Symbol(dots @ (".." | "..=")) => self.range(dots, true)?,
            TokenKind::Symbol(symbol) => {
                let weakest = if power == ASSIGNMENT { 0 } else { power };
                (Kind::Binary(symbol), vec![self.expression(weakest)?])
            }
            _ => {
                while ["*", "&", "const", "mut"].contains(&self.word(0)) {
                    self.next += 1;
                }
                if self.kind(0) != Some(&TokenKind::Name) {
                    return Err(self.expected("a type"));
                }
                self.next += 1;
                (Kind::Cast, Vec::new())
            }
        })
    }

    fn operand(&mut self) -> Parsed {
        let (start, word) = (self.here().start, self.word(0));
        if let Some(length) = self.cast_length() {
            self.next += length;
            let operand = self.expression(PREFIX)?;
            return Ok(self.node(Kind::Cast, start, vec![operand]));
        }
        let Some(kind) = self.kind(0).cloned() else { return Err(self.expected("a value")) };
        self.next += 1;
        let (kind, operands) = match kind {
            TokenKind::Name if word == "sizeof" => match self.cast_length() {
                Some(length) => {
                    self.next += length;
                    (Kind::Cast, Vec::new())
                }
                None => (Kind::Unary("sizeof"), vec![self.expression(PREFIX)?]),
            },
            TokenKind::Name => (Kind::Name(word.to_owned()), Vec::new()),
            TokenKind::Number => (Kind::Number, Vec::new()),
            TokenKind::Text(bytes) => (Kind::Text(bytes), Vec::new()),
            TokenKind::Symbol(symbol @ ("-" | "+" | "!" | "~" | "*" | "&")) => {
                self.next += usize::from(symbol == "&" && self.word(0) == "mut");
                (Kind::Unary(symbol), vec![self.expression(PREFIX)?])
            }
            TokenKind::Symbol(dots @ (".." | "..=")) => self.range(dots, false)?,
            TokenKind::Symbol("{") => (Kind::Tuple, self.list_until("}")?),
            TokenKind::Symbol("[") => (Kind::Tuple, self.list_until("]")?),
            TokenKind::Symbol("(") => match <[Node; 1]>::try_from(self.list_until(")")?) {
                Ok([inner]) => (inner.kind, inner.operands),
                Err(items) => (Kind::Tuple, items),
            },
            _ => {
                self.next -= 1;
                return Err(self.expected("a value"));
            }
        };
        Ok(self.node(kind, start, operands))
    }

    fn range(&mut self, dots: &str, has_start: bool) -> Result<(Kind, Vec<Node>), Mistake> {
        let end = (self.word(0) != "]").then(|| self.expression(RANGE)).transpose()?;
        Ok((Kind::Range { has_start, is_inclusive: dots == "..=" }, Vec::from_iter(end)))
    }

    /// How many words the `(T)` or `{T}` has that comes next, if one does.
    fn cast_length(&self) -> Option<usize> {
        let close = match self.word(0) {
            "(" => ")",
            "{" => "}",
            _ => return None,
        };
        let mut depth = 0;
        let end = (0..self.tokens.len() - self.next).find(|&ahead| {
            depth += i32::from(self.word(ahead) == self.word(0)) - i32::from(self.word(ahead) == close);
            depth == 0
        })?;
        let is_name = |ahead| self.kind(ahead) == Some(&TokenKind::Name);
        let is_followed_by_operand = match self.kind(end + 1) {
            Some(TokenKind::Symbol(symbol)) => end == 2 && ["(", "~", "!"].contains(symbol),
            next => next.is_some() && self.word(end + 1) != "as",
        };
        let is_type = TYPE_WORDS.contains(&self.word(1))
            || ["*", "&", ">", ">>"].contains(&self.word(end - 1))
            || end == 2 && self.word(1).ends_with("_t") && ["*", "&", "-"].contains(&self.word(end + 1));
        (is_name(1) && (is_type || is_followed_by_operand)).then_some(end + 1)
    }

    fn expression_until(&mut self, close: &str) -> Parsed {
        let expression = self.expression(0)?;
        if self.eat(close) { Ok(expression) } else { Err(self.expected(&format!("`{close}`"))) }
    }

    fn list_until(&mut self, close: &str) -> Result<Vec<Node>, Mistake> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`{close}`")));
            }
            items.push(self.expression(0)?);
        }
        Ok(items)
    }

    fn deepen(&mut self) -> Result<(), Mistake> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(self.expected("a shorter expression")) } else { Ok(()) }
    }

    /// A node that ends with the last word read.
    fn node(&self, kind: Kind, start: usize, operands: Vec<Node>) -> Node {
        Node { kind, span: start..self.tokens[self.next - 1].span.end, operands }
    }

    fn eat(&mut self, word: &str) -> bool {
        let is_next = self.word(0) == word;
        self.next += usize::from(is_next);
        is_next
    }

    fn kind(&self, ahead: usize) -> Option<&TokenKind> {
        self.tokens.get(self.next + ahead).map(|token| &token.kind)
    }

    /// Empty past the end.
    fn word(&self, ahead: usize) -> &'a str {
        self.tokens.get(self.next + ahead).map_or("", |token| &self.source[token.span.clone()])
    }

    fn here(&self) -> Range<usize> {
        self.tokens.get(self.next).map_or(self.source.len()..self.source.len(), |token| token.span.clone())
    }

    fn expected(&self, what: &str) -> Mistake {
        let message = match self.word(0) {
            "\"" | "'" => "syntax error: this quote is never closed".to_owned(),
            _ => format!("syntax error: expected {what}"),
        };
        Mistake { message, span: self.here() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The text, with angle quotes around each node that has operands.
    fn bracketed(node: &Node, source: &str) -> String {
        let (mut shown, mut copied) = (String::new(), node.span.start);
        for operand in &node.operands {
            shown += &source[copied..operand.span.start];
            shown += &bracketed(operand, source);
            copied = operand.span.end;
        }
        shown += &source[copied..node.span.end];
        if node.operands.is_empty() { shown } else { format!("«{shown}»") }
    }

    #[test]
    fn operators_bind_as_in_the_language() {
        for (dialect, expected) in [
            (Dialect::C, "««*««p->next»[.5e-3]»» + «2 * «(a - b)»»»"),
            (Dialect::C, "«a & «1 == 0»»"),
            (Dialect::Rust, "««a & 1» == 0»"),
            (Dialect::C, "««(struct node *) «q.x»» == «(size_t) «-1»»»"),
            (Dialect::C, "«sizeof (int *) + «sizeof (v)»»"),
            (Dialect::C, "«««a < b» && «c > (d)»» ? «std::get<0>(t)» : «{int} 'f.c'::n»»"),
            (Dialect::Rust, "««««t.0».1» as u8» != «Some(«&«v[«1..=n»]»»)»»"),
        ] {
            let source = expected.replace(['«', '»'], "");
            assert_eq!(bracketed(&parse(&source, dialect).unwrap(), &source), expected);
        }
    }

    #[test]
    fn a_mistake_has_its_place() {
        for (source, start) in [("a +", 3), ("v[1 + ]", 6), ("f(a b)", 4), ("s == \"x", 5), ("p->", 3)] {
            assert_eq!(parse(source, Dialect::C).unwrap_err().span.start, start, "{source}");
        }
        assert!(
            parse(&"(".repeat(4000), Dialect::C).is_err() && parse(&"a+".repeat(2000), Dialect::C).is_err()
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_is_a_tree_or_a_mistake_within_it(source in r#"[abu1é .:<>*&(){}\[\],'"\\-]{1,12}"#) {
            let span = parse(&source, Dialect::C).map_or_else(|mistake| mistake.span, |tree| tree.span);
            prop_assert!(source.get(span).is_some());
        }
    }
}
