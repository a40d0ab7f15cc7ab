//! Scopes and variables. A value's parts are read when the editor opens it, a page at a time.

use std::collections::HashMap;

use raconteur_core::prose::counted;
use raconteur_core::{Error, Result};
use raconteur_session::{Access, Place, Value, ValuePath, Viewpoint};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::debuggee::Debuggee;

/// A container's length is not known, so a page that is not its last ends in a row that opens the next.
const PAGE: usize = 100;
/// The session's limit.
const MAX_PAGE: usize = 1000;

/// What a `variablesReference` stands for.
pub struct Container {
    contents: Contents,
    from: Viewpoint,
    /// By name, for the rows that have been shown. A data breakpoint is asked for by a row's name.
    expressions: HashMap<String, String>,
}

#[derive(Clone)]
enum Contents {
    Locals,
    Registers,
    /// From this one on.
    Parts(ValuePath, usize),
}

/// What a `dataId` stands for.
#[derive(Clone)]
pub struct Watchable {
    pub expression: String,
    pub place: Place,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scopes {
    frame_id: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Variables {
    variables_reference: usize,
    start: Option<u32>,
    count: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataBreakpointInfo {
    name: String,
    variables_reference: Option<usize>,
    frame_id: Option<usize>,
}

impl Debuggee {
    pub fn scopes(&mut self, asked: Scopes) -> Result<Json> {
        let from = self.viewpoint(Some(asked.frame_id))?;
        // The registers are the thread's, whichever frame is asked about.
        let scopes = [("Locals", Contents::Locals), ("Registers", Contents::Registers)].map(|(name, contents)| {
            let (hint, reference) = (name.to_lowercase(), self.reference(contents, from));
            json!({"name": name, "presentationHint": hint, "variablesReference": reference, "expensive": false})
        });
        Ok(json!({"scopes": scopes}))
    }

    fn reference(&mut self, contents: Contents, from: Viewpoint) -> usize {
        self.containers.add(Container { contents, from, expressions: HashMap::new() })
    }

    pub async fn variables(&mut self, asked: Variables) -> Result<Json> {
        let container = self.containers.get(asked.variables_reference)?;
        let (contents, from) = (container.contents.clone(), container.from);
        let (start, count) = (asked.start.unwrap_or(0) as usize, asked.count.filter(|&count| count > 0));
        let page = |rows: Vec<Json>| rows.into_iter().skip(start).take(count.unwrap_or(usize::MAX)).collect();
        let rows: Vec<Json> = match contents {
            Contents::Locals => page(self.locals(from).await?),
            Contents::Registers => {
                let values = self.session.registers(from.thread).await?;
                let register = |(name, value)| json!({"name": name, "value": value, "memoryReference": value, "variablesReference": 0});
                let flags = plain_row("flags", &values.flags.join(" "));
                page(values.registers.iter().map(register).chain([flags]).collect())
            }
            Contents::Parts(path, first) => {
                let (first, length) = (first + start, count.unwrap_or(PAGE).min(MAX_PAGE));
                let parts = self.session.children(&path, first..first + length, from).await?;
                let mut rows: Vec<_> = parts.items.iter().map(|part| self.row(part, from)).collect();
                if parts.more && count.is_none() {
                    let rest = self.reference(Contents::Parts(path, first + length), from);
                    let value = format!("from {} on", first + length);
                    rows.push(json!({"name": "more", "value": value, "variablesReference": rest}));
                }
                rows
            }
        };
        let named = |row: &Json| Some((row["name"].as_str()?.into(), row["evaluateName"].as_str()?.into()));
        self.containers.get(asked.variables_reference)?.expressions.extend(rows.iter().filter_map(named));
        Ok(json!({"variables": rows}))
    }

    async fn locals(&mut self, from: Viewpoint) -> Result<Vec<Json>> {
        let locals = match self.session.locals(from).await {
            // A row is read, where an editor may hide an error. This one says how to get gdb.
            Err(Error::Gdb(why)) => return Ok(vec![plain_row("no variables", &why.to_string())]),
            locals => locals?,
        };
        let as_of =
            locals.as_of.map(|tick| plain_row("as of", &format!("tick {tick}, when it made its call")));
        Ok(as_of.into_iter().chain(locals.variables.iter().map(|value| self.row(value, from))).collect())
    }

    pub fn row(&mut self, value: &Value, from: Viewpoint) -> Json {
        let earlier =
            value.last_known.as_ref().map(|last| format!(" (last {}, at {})", last.value, last.site));
        let parts = value.children.clone().map(|path| self.reference(Contents::Parts(path, 0), from));
        json!({
            "name": value.key.as_ref().unwrap_or(&value.name),
            "value": value.value.clone() + &earlier.unwrap_or_default(),
            "type": value.dynamic_type.as_ref().unwrap_or(&value.type_name),
            "evaluateName": value.expression,
            "variablesReference": parts.unwrap_or(0),
            "memoryReference": value.points_to,
            "presentationHint": {"attributes": ["readOnly"]},
        })
    }

    pub async fn data_breakpoint_info(&mut self, asked: DataBreakpointInfo) -> Result<Json> {
        let (expression, from) = match asked.variables_reference.filter(|&reference| reference > 0) {
            Some(reference) => {
                let container = self.containers.get(reference)?;
                (container.expressions.get(&asked.name).cloned().unwrap_or(asked.name), container.from)
            }
            None => (asked.name, self.viewpoint(asked.frame_id)?),
        };
        let tried = match self.session.set_watchpoint(&expression, Access::Write, None, from).await {
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(why) => return Ok(json!({"dataId": null, "description": why.to_string()})),
            Ok(tried) => tried,
        };
        self.session.delete_breakpoint(Some(tried.id))?;
        let memory =
            tried.memory.map(|it| format!(" ({} at {})", counted(it.len() as usize, "byte"), it.start));
        let description = expression.clone() + &memory.unwrap_or_default();
        let here = self.session.place();
        let place = Place {
            thread: from.thread.unwrap_or(here.thread),
            frame: from.frame.unwrap_or(here.frame),
            ..here
        };
        Ok(json!({
            "dataId": self.watchables.add(Watchable { expression, place }).to_string(),
            "description": description, "accessTypes": ["write", "read", "readWrite"],
        }))
    }
}

fn plain_row(name: &str, value: &str) -> Json {
    json!({"name": name, "value": value, "variablesReference": 0})
}
