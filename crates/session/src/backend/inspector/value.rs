//! Values, as front ends see them.

use raconteur_core::model::{GuestAddr, Site, Tick};
use raconteur_core::prose::shorten;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::refusal::placeholder;
use super::script::Described;

/// The most characters of a value's one-line form.
const MAX_VALUE_CHARS: usize = 2000;

/// A variable, a part of one, or the result of an expression.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Value {
    /// The variable, field, index or expression.
    pub name: String,
    /// Its type, in the program's language.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The value on one line, or why there is none. A long one ends in `…`.
    pub value: String,
    /// Whether `value` is a value.
    pub availability: Availability,
    /// Whether this is a parameter of the frame's function.
    pub is_argument: bool,
    /// The address that a pointer holds, a smart one too.
    pub points_to: Option<GuestAddr>,
    /// The type of the object that a pointer or a reference leads to, if that is not the declared one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dynamic_type: Option<String>,
    /// For an entry of a map, its key. The rest tells of the value under that key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// For a variable that is optimised out here, or whose frame is gone, the last value that it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_known: Option<LastKnown>,
    /// An expression that evaluates to it. Only a gdb with no Python leaves some without.
    pub expression: Option<String>,
    /// How to ask for its fields, elements or target, if it has any.
    pub children: Option<ValuePath>,
}

/// What a variable held when the compiler last kept it anywhere, in the same call of its function. The source
/// may have changed it since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct LastKnown {
    /// The value then.
    pub value: String,
    /// The last tick at which it can be read.
    pub tick: Tick,
    /// Where its function was then.
    pub site: Site,
}

/// Whether a value could be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Availability {
    /// It was read.
    Available,
    /// The compiler kept it nowhere at this instruction.
    OptimizedOut,
    /// It lies in memory that cannot be read.
    Unreadable,
}

/// Names a value by the way down to it. It stays good as long as its expression does.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ValuePath {
    /// Where to start.
    pub expression: String,
    /// Which child to take at each level, from 0.
    pub path: Vec<usize>,
    /// Set for a local of a frame that is shown as it was at this earlier tick.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Tick>,
}

impl ValuePath {
    /// Names the value of an expression.
    pub fn new(expression: impl Into<String>) -> ValuePath {
        ValuePath { expression: expression.into(), path: Vec::new(), as_of: None }
    }

    pub(super) fn child(&self, index: usize) -> ValuePath {
        ValuePath { path: [&self.path[..], &[index]].concat(), ..self.clone() }
    }
}

/// One page of a value's fields or elements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Children {
    /// The page.
    pub items: Vec<Value>,
    /// Whether others follow it.
    pub more: bool,
}

impl Value {
    /// Reads what it can out of gdb's text. `children` is kept only if there is something to show.
    pub(super) fn new(name: &str, type_name: &str, text: &str, children: Option<ValuePath>) -> Value {
        let availability = if text == "<optimized out>" {
            Availability::OptimizedOut
        } else if text.is_empty() || text.starts_with("<error") || text.starts_with("<unavailable") {
            Availability::Unreadable
        } else {
            Availability::Available
        };
        let points_to = leading_address(text);
        let is_leaf = points_to.is_some_and(|address| {
            let is_aggregate = text.starts_with('@') && text.ends_with(['}', '.']) && text.contains('{');
            let is_opaque = type_name.ends_with("void *") || type_name.contains("(*)(");
            address.0 == 0 || (!is_aggregate && (text.contains('"') || is_opaque))
        });
        Value {
            name: name.to_owned(),
            type_name: type_name.to_owned(),
            value: if text.is_empty() { "<unreadable>".to_owned() } else { shorten(text, MAX_VALUE_CHARS) },
            availability,
            is_argument: false,
            points_to,
            dynamic_type: None,
            key: None,
            last_known: None,
            expression: None,
            children: children.filter(|_| availability == Availability::Available && !is_leaf),
        }
    }

    /// What this value, which was read at an earlier tick, is worth now that it cannot be read.
    pub(crate) fn into_last_known(self, tick: Tick, site: Site) -> Value {
        if self.availability != Availability::Available {
            return self;
        }
        let unreadable = Value::new(&self.name, &self.type_name, "", None);
        Value {
            last_known: Some(LastKnown { value: self.value, tick, site }),
            expression: self.expression,
            ..unreadable
        }
    }

    /// `path` is the way to it, by which its own parts are asked for.
    pub(super) fn described(told: Described, path: ValuePath) -> Value {
        let text = told.text.unwrap_or_else(|why| placeholder(&why).unwrap_or(format!("<error: {why}>")));
        let value = Value::new(&told.name, &told.type_name, &text, told.has_parts.then_some(path));
        Value {
            is_argument: told.is_argument,
            points_to: told.points_to.or(value.points_to),
            dynamic_type: told.dynamic_type,
            key: told.key.map(|key| shorten(&key, MAX_VALUE_CHARS)),
            expression: Some(told.expression),
            ..value
        }
    }
}

/// The address in `0x10 <f>`, `(T *) 0x10`, `{int (void)} 0x10 <f>` or the reference `@0x10: 1`.
pub(super) fn leading_address(text: &str) -> Option<GuestAddr> {
    let bare = match text.as_bytes().first()? {
        b'(' if !text.ends_with(')') => &text[text.find(") 0x")? + 2..],
        b'{' if text.ends_with('>') => &text[text.find("} 0x")? + 2..],
        _ => text.trim_start_matches('@'),
    };
    let digits = bare.strip_prefix("0x")?.split([' ', ':']).next()?;
    u64::from_str_radix(digits, 16).ok().map(GuestAddr)
}

/// Memory of no known type: a word or less as one number, and more as bytes.
pub fn show_bytes(bytes: &[u8]) -> String {
    match bytes.len() {
        0 => "<unreadable>".to_owned(),
        1 | 2 | 4 | 8 => {
            format!("{:#x}", bytes.iter().rfold(0u64, |word, &byte| word << 8 | u64::from(byte)))
        }
        _ => bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_to_a_struct_has_parts_even_if_it_holds_a_string() {
        let has_parts = |text| Value::new("x", "T &", text, Some(ValuePath::new("x"))).children.is_some();
        assert!(
            has_parts("@0x10: {name = \"a\"}") && !has_parts("@0x10: \"{a}\"") && !has_parts("0x10 \"a\"")
        );
    }

    #[test]
    fn finds_the_address_in_each_spelling_of_a_pointer() {
        for text in [
            "0x10",
            "0x10 \"a\"",
            "(T *) 0x10",
            "{int (void)} 0x10 <f>",
            "@0x10: 1",
            "(int (*)(int)) 0x10 <f>",
        ] {
            assert_eq!(leading_address(text), Some(GuestAddr(16)), "{text}");
        }
        for text in ["16", "{a = 0x10}", "(1, 0x10)", ""] {
            assert_eq!(leading_address(text), None, "{text}");
        }
    }
}
