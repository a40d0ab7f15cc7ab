//! What gdb says (gdb manual, "GDB/MI Output Syntax").

use std::str::FromStr;

use raconteur_core::model::GuestAddr;

use super::error::{GdbError, Result};

/// One line of gdb's output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MiRecord {
    /// `^done` and the like: the answer to the command that carried `token`.
    Result {
        token: Option<u64>,
        class: String,
        fields: Fields,
    },
    /// `*stopped`, `=thread-created` and the like, which may come at any time.
    Async {
        class: String,
        fields: Fields,
    },
    /// What a console command printed.
    Console(String),
    /// gdb's own log, or the target's output.
    Log(String),
    Prompt,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MiValue {
    Text(String),
    Tuple(Fields),
    /// gdb names the items of some lists, all alike; those names are dropped.
    List(Vec<MiValue>),
}

/// Named values in gdb's order. Names can repeat.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(pub Vec<(String, MiValue)>);

impl Fields {
    fn get(&self, name: &str) -> Option<&MiValue> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_text()
    }

    pub fn require(&self, name: &'static str) -> Result<&str> {
        self.text(name).ok_or(GdbError::Unexpected(name))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    pub fn address(&self, name: &str) -> Option<GuestAddr> {
        GuestAddr::from_hex(self.text(name)?)
    }

    pub fn tuple(&self, name: &str) -> Option<&Fields> {
        self.get(name)?.as_tuple()
    }

    /// The items of a list, or none if there is no such list.
    pub fn list(&self, name: &str) -> &[MiValue] {
        match self.get(name) {
            Some(MiValue::List(items)) => items,
            _ => &[],
        }
    }

    pub fn tuples(&self, name: &str) -> impl Iterator<Item = &Fields> {
        self.list(name).iter().filter_map(MiValue::as_tuple)
    }
}

impl MiValue {
    pub fn as_text(&self) -> Option<&str> {
        match self {
            MiValue::Text(text) => Some(text),
            _ => None,
        }
    }

    fn as_tuple(&self) -> Option<&Fields> {
        match self {
            MiValue::Tuple(fields) => Some(fields),
            _ => None,
        }
    }
}
