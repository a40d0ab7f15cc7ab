//! The editor's breakpoints. Each request replaces a whole group of them, and may come before there is a session.

use raconteur_core::model::Direction;
use raconteur_core::{Error, Result};
use raconteur_session::{Access, Breakpoint, Session, Viewpoint};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::debuggee::Debuggee;
use super::editor::{Editor, Request};
use super::log_points::LogPoint;
use super::machine::address_of;
use super::sources::Source;
use super::variables::Watchable;

#[derive(Default)]
pub struct Breakpoints {
    entries: Vec<Entry>,
    made: u32,
}

struct Entry {
    /// The editor's number for it, which is not the session's.
    id: u32,
    group: Group,
    spec: Spec,
    state: State,
}

#[derive(Clone, PartialEq)]
enum Group {
    Source(Source),
    Functions,
    Instructions,
    Data,
    Exceptions,
}

/// A breakpoint of any group, as the editor gives it.
#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    line: Option<u32>,
    name: Option<String>,
    instruction_reference: Option<String>,
    offset: Option<i64>,
    data_id: Option<String>,
    access_type: Option<String>,
    condition: Option<String>,
    hit_condition: Option<String>,
    log_message: Option<String>,
}

enum State {
    Pending,
    Failed(String),
    /// The session has it.
    Set(Breakpoint),
    /// The session had it just long enough to say where it lies.
    Logged(Breakpoint, LogPoint),
}

#[derive(Deserialize)]
struct Replacement {
    source: Option<Source>,
    breakpoints: Option<Vec<Spec>>,
    filters: Option<Vec<String>>,
}

impl Breakpoints {
    /// Those that have not changed stay as they are, so a data breakpoint keeps its memory.
    pub async fn replace(
        &mut self,
        request: &Request,
        editor: &Editor,
        mut debuggee: Option<&mut Debuggee>,
    ) -> Result<Json> {
        let Replacement { source, breakpoints, filters } = request.arguments()?;
        let group = match request.command.as_str() {
            "setBreakpoints" => Group::Source(required(source, "source")?),
            "setFunctionBreakpoints" => Group::Functions,
            "setInstructionBreakpoints" => Group::Instructions,
            "setDataBreakpoints" => Group::Data,
            _ => Group::Exceptions,
        };
        let events = filters.into_iter().flatten().map(|name| Spec { name: Some(name), ..Spec::default() });
        let mut old: Vec<_> = self.entries.extract_if(.., |entry| entry.group == group).collect();
        let mut shown = Vec::new();
        for spec in breakpoints.into_iter().flatten().chain(events) {
            let same = old.iter().position(|entry| entry.spec == spec).map(|index| old.remove(index));
            let mut entry = same.unwrap_or_else(|| {
                self.made += 1;
                Entry { id: self.made, group: group.clone(), spec, state: State::Pending }
            });
            if let Some(debuggee) = debuggee.as_deref_mut().filter(|_| entry.found().is_none()) {
                entry.set(debuggee).await;
            }
            shown.push(entry.shown(editor));
            self.entries.push(entry);
        }
        if let Some(Debuggee { session, .. }) = debuggee {
            old.iter().filter_map(Entry::session_id).for_each(|id| drop(session.delete_breakpoint(Some(id))));
        }
        Ok(json!({"breakpoints": shown}))
    }

    /// Sets those that came before the session did.
    pub async fn set_pending(&mut self, debuggee: &mut Debuggee) {
        for entry in &mut self.entries {
            entry.set(debuggee).await;
            let breakpoint = entry.shown(&debuggee.editor);
            debuggee.editor.event("breakpoint", json!({"reason": "changed", "breakpoint": breakpoint}));
        }
    }

    /// Tells the editor of those that `delete` has removed in the console.
    pub fn forget_deleted(&mut self, session: &Session, editor: &Editor) {
        let left = session.breakpoints().breakpoints;
        let is_gone =
            |entry: &mut Entry| entry.session_id().is_some_and(|id| left.iter().all(|it| it.id != id));
        for entry in self.entries.extract_if(.., is_gone) {
            editor.event("breakpoint", json!({"reason": "removed", "breakpoint": entry.shown(editor)}));
        }
    }

    /// The editor's number for one of the session's, and the reason of a stop there.
    pub fn hit(&self, session_id: u32) -> Option<(u32, &'static str)> {
        let entry = self.entries.iter().find(|entry| entry.session_id() == Some(session_id))?;
        let reason = match entry.group {
            Group::Functions => "function breakpoint",
            Group::Instructions => "instruction breakpoint",
            _ => "breakpoint",
        };
        Some((entry.id, reason))
    }

    pub fn log_points(&self) -> impl Iterator<Item = (u32, &LogPoint)> {
        self.entries.iter().filter_map(|entry| match &entry.state {
            State::Logged(_, point) => Some((entry.id, point)),
            _ => None,
        })
    }

    pub fn can_stop(&self) -> bool {
        self.entries.iter().any(|entry| entry.session_id().is_some())
            || self.log_points().any(|(_, point)| point.stops())
    }
}

impl Entry {
    fn found(&self) -> Option<&Breakpoint> {
        match &self.state {
            State::Set(found) | State::Logged(found, _) => Some(found),
            State::Pending | State::Failed(_) => None,
        }
    }

    fn session_id(&self) -> Option<u32> {
        if let State::Set(found) = &self.state { Some(found.id) } else { None }
    }

    fn shown(&self, editor: &Editor) -> Json {
        let (reason, message) = match &self.state {
            State::Pending => (Some("pending"), Some("it is set once the run is recorded")),
            State::Failed(why) => (Some("failed"), Some(why.as_str())),
            State::Set(_) | State::Logged(..) => (None, None),
        };
        let place = self.found().and_then(|found| found.places.first());
        let line = place.and_then(|place| place.line).filter(|_| self.spec.line.is_some());
        json!({
            "id": self.id, "verified": reason.is_none(), "reason": reason, "message": message,
            "line": line.map(|line| editor.line_out(line)).or(self.spec.line),
            "instructionReference": place.map(|place| place.address),
        })
    }

    async fn set(&mut self, debuggee: &mut Debuggee) {
        self.state = self.bind(debuggee).await.unwrap_or_else(|error| State::Failed(error.to_string()));
    }

    async fn bind(&self, debuggee: &mut Debuggee) -> Result<State> {
        let spec = &self.spec;
        let [condition, hits, message] = [&spec.condition, &spec.hit_condition, &spec.log_message]
            .map(|text| text.as_deref().filter(|text| !text.trim().is_empty()));
        let location = match &self.group {
            Group::Source(source) => {
                let line = debuggee.editor.line_in(required(spec.line, "line")?);
                format!("{}:{line}", debuggee.built_path(source)?)
            }
            Group::Functions => required(spec.name.clone(), "name")?,
            Group::Instructions => {
                let reference = required(spec.instruction_reference.as_deref(), "instructionReference")?;
                format!("*{}", address_of(reference, spec.offset)?)
            }
            Group::Data if hits.is_some() => {
                return Err(Error::invalid(
                    "a data breakpoint takes no hit count; `history` lists its writes",
                ));
            }
            Group::Data => return watch(debuggee, spec, condition).await.map(State::Set),
            Group::Exceptions => {
                let event = required(spec.name.as_deref(), "filter")?;
                return debuggee.session.set_catchpoint(event, None).await.map(State::Set);
            }
        };
        let session = &mut debuggee.session;
        let found = session.set_breakpoint(&location, condition).await?;
        if hits.or(message).is_none() {
            return Ok(State::Set(found));
        }
        session.delete_breakpoint(Some(found.id))?;
        let point = LogPoint::new(&location, condition, hits, message)?;
        if !found.pending {
            point.check(session).await?;
        }
        Ok(State::Logged(found, point))
    }
}

/// The expression means the memory that it did when the editor asked about it.
async fn watch(debuggee: &mut Debuggee, spec: &Spec, condition: Option<&str>) -> Result<Breakpoint> {
    let access = match spec.access_type.as_deref() {
        Some("read") => Access::Read,
        Some("readWrite") => Access::Access,
        _ => Access::Write,
    };
    let number = required(spec.data_id.as_ref().and_then(|id| id.parse().ok()), "dataId")?;
    let Watchable { expression, place } = debuggee.watchables.get(number)?.clone();
    let (session, from) = (&mut debuggee.session, Viewpoint::new(Some(place.frame), Some(place.thread)));
    if (place.program, place.tick) == (session.position().program, session.position().tick) {
        return session.set_watchpoint(&expression, access, condition, from).await;
    }
    session.go_to(&place).await?;
    let set = session.set_watchpoint(&expression, access, condition, from).await;
    session.retrace(Direction::Backward, 1).await?;
    set
}

fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| Error::invalid(format!("`{name}` is missing or wrong; give it as the protocol says")))
}
