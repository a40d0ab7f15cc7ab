//! Breakpoints, watchpoints and catchpoints, as they are shown.

use std::fmt::{self, Display};

use raconteur_core::model::{AddrRange, Site, StackFrame};
use raconteur_core::prose::counted;
use schemars::JsonSchema;
use serde::Serialize;

use crate::backend::Access;
use crate::session::Answer;

/// A sentence names so many of a breakpoint's places.
const MOST_PLACES_TOLD: usize = 4;

/// A breakpoint, a watchpoint or a catchpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Breakpoint {
    /// Its number, from 1.
    pub id: u32,
    /// `breakpoint`, `watchpoint` or `catchpoint`.
    pub kind: &'static str,
    /// The location, the watched expression or the event, as it was given.
    pub what: String,
    /// It stops only where this is true.
    pub condition: Option<String>,
    /// It is deleted once it has stopped a move.
    pub temporary: bool,
    /// It has no code or memory in this process, and so stops nothing here.
    pub pending: bool,
    /// A breakpoint's instructions, each with the line that it really lies at.
    pub places: Vec<StackFrame>,
    /// For each of those that is in an inlined copy, in order, the call that the copy stands for.
    pub inlined_at: Vec<Site>,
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
    /// The functions and files that `step` passes over.
    pub skips: Vec<String>,
}

impl Breakpoint {
    pub(crate) fn describe(&self) -> String {
        let Breakpoint { id, kind, what, .. } = self;
        let temporary = if self.temporary { "temporary " } else { "" };
        let subject = match self.access {
            Some(Access::Write) => "on writes to",
            Some(Access::Read) => "on reads of",
            Some(Access::Access) => "on reads and writes of",
            None if *kind == "catchpoint" => "on",
            None => "at",
        };
        let place = self.whereabouts().map(|place| format!(" ({place})")).unwrap_or_default();
        let condition =
            self.condition.as_ref().map(|condition| format!(" if {condition}")).unwrap_or_default();
        format!("{temporary}{kind} {id} {subject} {what}{place}{condition}")
    }

    /// Where it really lies, unless that is just what was asked for.
    fn whereabouts(&self) -> Option<String> {
        if self.pending {
            return Some("not in this process".to_owned());
        }
        if let Some(memory) = self.memory {
            return Some(format!("{} at {}", counted(memory.len() as usize, "byte"), memory.start));
        }
        let mut calls = self.inlined_at.iter();
        let tell = |place: &StackFrame| match place.inlined.then(|| calls.next()).flatten() {
            Some(call) => format!("{} inlined at {call}", place.site),
            None => place.site.to_string(),
        };
        let mut places: Vec<_> = self.places.iter().map(tell).collect();
        places.sort();
        places.dedup();
        let more = if places.len() > MOST_PLACES_TOLD { ", …" } else { "" };
        let list = places[..places.len().min(MOST_PLACES_TOLD)].join(", ");
        match self.places.len() {
            0 => None,
            1 => Some(list).filter(|only| *only != self.what),
            count => Some(format!("{}: {list}{more}", counted(count, "place"))),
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
        self.breakpoints.iter().try_for_each(|breakpoint| breakpoint.fmt(f))?;
        self.skips.iter().try_for_each(|skip| writeln!(f, "skip {skip}"))
    }
}
