//! The table, as an answer.

use std::fmt::{self, Display};

use raconteur_core::prose::counted;
use schemars::JsonSchema;
use serde::Serialize;

use super::Operation;
use crate::session::Answer;

/// Some operations.
#[derive(Serialize, JsonSchema)]
pub struct Help {
    operations: Vec<Entry>,
}

#[derive(Serialize, JsonSchema)]
struct Entry {
    name: &'static str,
    aliases: &'static [&'static str],
    group: &'static str,
    usage: &'static str,
    options: Vec<String>,
    help: &'static str,
}

impl Help {
    pub fn on(operations: &[Operation]) -> Help {
        let entry = |operation: &Operation| {
            let &Operation { name, aliases, group, usage, help, .. } = operation;
            Entry { name, aliases, group, usage, options: operation.options(), help }
        };
        Help { operations: operations.iter().map(entry).collect() }
    }
}

impl Answer for Help {
    fn sentence(&self) -> String {
        format!("Looked up {}.", counted(self.operations.len(), "operation"))
    }
}

impl Display for Help {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [Entry { name, aliases, usage, options, help, .. }] = &self.operations[..] {
            writeln!(f, "{name} {usage}\n{help}")?;
            let lists = [("options", options.join(" ")), ("also", aliases.join(" "))];
            let mut given = lists.iter().filter(|(_, list)| !list.is_empty());
            return given.try_for_each(|(title, list)| writeln!(f, "{title}: {list}"));
        }
        for group in self.operations.chunk_by(|a, b| a.group == b.group) {
            let names: Vec<_> = group.iter().map(|entry| entry.name).collect();
            writeln!(f, "{}: {}", group[0].group, names.join(" "))?;
        }
        writeln!(f, "`help NAME` explains one.")
    }
}
