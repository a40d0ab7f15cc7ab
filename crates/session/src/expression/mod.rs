//! The syntax of expressions, in C, C++ and Rust at once. It knows no names and no types.
//!
//! gdb has a parser for each language, but shows nobody its tree, and gives `v[3]` or `s == "ops"` no meaning
//! without a call into the program. So expressions are taken apart here, far enough to find their operands and
//! operators. Names, numbers and types stay text, for gdb to read.

pub mod line;
mod mistake;
mod parse;
mod tokens;
mod tree;

pub use mistake::{Mistake, near_names};
pub use parse::{Dialect, parse};
pub use tokens::{split_condition, split_list};
pub use tree::{Kind, Node};

/// The names that stand for values in an expression, from left to right. Bad syntax has none.
pub fn variables_in(source: &str) -> Vec<String> {
    let tree = parse(source, Dialect::C);
    let name = |node: &Node| if let Kind::Name(name) = &node.kind { Some(name.clone()) } else { None };
    tree.iter().flat_map(Node::variables).filter_map(name).collect()
}
