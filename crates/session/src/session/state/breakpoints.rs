//! The breakpoints and watchpoints that are set.

use std::fmt::{self, Display};

use raconteur_core::model::{AddrRange, StackFrame};
use raconteur_core::prose::counted;
use raconteur_core::timeline::Predicate;
use schemars::JsonSchema;
use serde::Serialize;

use crate::backend::{Access, Stoppoint, Trigger};
use crate::gdb::UserText;
use crate::session::Answer;

/// A breakpoint, or with `access` a watchpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Breakpoint {
    /// Its number, from 1.
    pub id: u32,
    /// The location or the watched expression, as it was given.
    pub what: String,
    /// It stops only where this is true.
    pub condition: Option<String>,
    /// A breakpoint's instructions.
    pub places: Vec<StackFrame>,
    /// What a watchpoint stops for.
    pub access: Option<Access>,
    /// The memory that it watches.
    pub memory: Option<AddrRange>,
}

/// Some breakpoints and watchpoints.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Breakpoints {
    /// In order of creation.
    pub breakpoints: Vec<Breakpoint>,
}

#[derive(Default)]
pub struct BreakpointList {
    pub entries: Vec<(Breakpoint, Stoppoint)>,
    made: u32,
}

impl BreakpointList {
    pub fn stoppoints(&self) -> Vec<Stoppoint> {
        self.entries.iter().map(|(_, stoppoint)| stoppoint.clone()).collect()
    }

    pub fn add(
        &mut self,
        mut shown: Breakpoint,
        trigger: Trigger,
        condition: Option<UserText>,
        predicate: Option<Predicate>,
    ) -> Breakpoint {
        self.made += 1;
        shown.id = self.made;
        self.entries.push((shown.clone(), Stoppoint { id: shown.id, trigger, condition, predicate }));
        shown
    }
}

impl Breakpoint {
    pub(crate) fn new(what: &str, condition: Option<&str>) -> Breakpoint {
        let condition = condition.map(str::to_owned);
        Breakpoint { id: 0, what: what.to_owned(), condition, places: Vec::new(), access: None, memory: None }
    }

    pub(crate) fn describe(&self) -> String {
        let Breakpoint { id, what, .. } = self;
        let condition =
            self.condition.as_ref().map_or_else(String::new, |condition| format!(" if {condition}"));
        match (self.memory, self.access, &self.places[..]) {
            (Some(memory), Some(access), _) => {
                let access = match access {
                    Access::Write => "writes to",
                    Access::Read => "reads of",
                    Access::Access => "reads and writes of",
                };
                let bytes = counted(memory.len() as usize, "byte");
                format!("watchpoint {id} on {access} {what} ({bytes} at {}){condition}", memory.start)
            }
            (_, _, [only]) if only.site.as_str() == what => format!("breakpoint {id} at {what}{condition}"),
            (_, _, [only]) => format!("breakpoint {id} at {what} ({}){condition}", only.site),
            (_, _, places) => {
                format!("breakpoint {id} at {what} ({}){condition}", counted(places.len(), "place"))
            }
        }
    }
}

impl Answer for Breakpoint {
    fn sentence(&self) -> String {
        format!("Set {}.", self.describe())
    }
}

impl Display for Breakpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.describe())
    }
}

impl Answer for Breakpoints {
    fn sentence(&self) -> String {
        format!("Listed {}.", counted(self.breakpoints.len(), "breakpoint"))
    }
}

impl Display for Breakpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.breakpoints.iter().try_for_each(|breakpoint| breakpoint.fmt(f))
    }
}
