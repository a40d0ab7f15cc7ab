//! Reads a line of the prompt as a query, for a front end that shows its table as it grows.

use raconteur_core::model::{ThreadId, Tick};

use super::{Operation, syntax};
use crate::expression::split_list;
use crate::session::{Query, Result, Session, Viewpoint};

#[doc(hidden)]
impl Session {
    /// `None` unless the line's operation answers with a table.
    pub async fn parse_query(&mut self, line: &str) -> Result<Option<Query>> {
        let (name, rest) = syntax::split_name(line.trim());
        let is_query =
            |it: &&Operation| ["log", "history", "calls", "call_tree", "syscalls"].contains(&it.name);
        let Some(operation) = Operation::find(name).filter(is_query) else { return Ok(None) };
        let arguments = syntax::parse(operation, rest)?;
        let (text, number) = (|name| arguments[name].as_str(), |name| arguments[name].as_u64());
        let needed = |name| {
            text(name).ok_or_else(|| {
                invalid!("missing field `{name}`; the usage is `{} {}`", operation.name, operation.usage)
            })
        };
        let (condition, small) =
            (text("cond"), |name| number(name).map(|it| it.try_into().unwrap_or(u32::MAX)));
        Ok(Some(match operation.name {
            "log" => self.log_query(needed("loc")?, &items(text("expr")), condition),
            "history" => {
                let from = Viewpoint::new(
                    number("frame").map(|frame| frame as usize),
                    small("thread").map(ThreadId),
                );
                self.history_query(needed("expr")?, condition, arguments["all"] == true, from).await?
            }
            "calls" => Query::Calls {
                function: needed("function")?.to_owned(),
                condition: condition.map(str::to_owned),
            },
            "call_tree" => Query::CallTree {
                from: number("from").map(Tick),
                to: number("to").map(Tick),
                depth: small("depth"),
            },
            _ => {
                let names = items(text("name")).into_iter().map(str::to_owned).collect();
                Query::Syscalls { names, failed: arguments["failed"] == true }
            }
        }))
    }
}

/// What the commas of an argument divide it into.
pub fn items(list: Option<&str>) -> Vec<&str> {
    list.map(split_list).unwrap_or_default()
}
