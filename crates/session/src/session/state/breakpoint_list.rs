//! The breakpoints that are set, each with what it means in the session's process.

use raconteur_core::model::StackFrame;
use raconteur_core::timeline::Predicate;

use super::breakpoint_spec::{BreakpointKind, BreakpointSpec};
use super::breakpoints::Breakpoint;
use super::kept::KeptFile;
use crate::backend::{Stoppoint, Trigger};
use crate::gdb::UserText;

#[derive(Default)]
pub struct BreakpointList {
    pub entries: Vec<BreakpointEntry>,
    pub skips: Vec<String>,
    /// Where changes are kept, once that has been asked for.
    pub file: Option<KeptFile>,
    /// The breakpoints and the skips as this session last read or wrote them there.
    pub saved: (Vec<BreakpointSpec>, Vec<String>),
    made: u32,
}

pub struct BreakpointEntry {
    pub id: u32,
    pub spec: BreakpointSpec,
    pub binding: Option<Binding>,
}

/// What a breakpoint means in one process.
#[derive(Clone)]
pub struct Binding {
    pub trigger: Trigger,
    pub condition: Option<UserText>,
    pub predicate: Option<Predicate>,
    /// For each instruction of a location, the frames from the one that it means outward.
    pub stacks: Vec<Vec<StackFrame>>,
}

impl BreakpointList {
    pub fn stoppoints(&self) -> Vec<Stoppoint> {
        self.entries.iter().filter_map(|entry| Some(entry.binding.as_ref()?.stoppoint(entry.id))).collect()
    }

    pub fn specs(&self) -> Vec<BreakpointSpec> {
        self.entries.iter().map(|entry| entry.spec.clone()).collect()
    }

    pub fn spec(&self, id: u32) -> Option<&BreakpointSpec> {
        self.entries.iter().find(|entry| entry.id == id).map(|entry| &entry.spec)
    }

    pub fn add(&mut self, spec: BreakpointSpec, binding: Option<Binding>) -> Breakpoint {
        self.made += 1;
        let entry = BreakpointEntry { id: self.made, spec, binding };
        let shown = entry.shown();
        self.entries.push(entry);
        shown
    }
}

impl BreakpointEntry {
    pub fn shown(&self) -> Breakpoint {
        let BreakpointSpec { what, condition, temporary, kind } = self.spec.clone();
        let (kind, access) = match kind {
            BreakpointKind::Code { .. } => ("breakpoint", None),
            BreakpointKind::Memory { access, .. } => ("watchpoint", Some(access)),
            BreakpointKind::Event => ("catchpoint", None),
        };
        let memory = match self.binding.as_ref().map(|binding| &binding.trigger) {
            Some(Trigger::Data(object, _)) => Some(object.range),
            _ => None,
        };
        let stacks = || self.binding.iter().flat_map(|binding| &binding.stacks);
        let places = stacks().filter_map(|frames| frames.first().cloned()).collect();
        let inlined_at = stacks().filter_map(|frames| Some(frames.get(1)?.site.clone())).collect();
        let (id, pending) = (self.id, self.binding.is_none());
        Breakpoint { id, kind, what, condition, temporary, pending, places, inlined_at, access, memory }
    }
}

impl Binding {
    pub fn new(trigger: Trigger, condition: Option<UserText>) -> Binding {
        Binding { trigger, condition, predicate: None, stacks: Vec::new() }
    }

    pub fn stoppoint(&self, id: u32) -> Stoppoint {
        let Binding { trigger, condition, predicate, .. } = self;
        Stoppoint { id, trigger: trigger.clone(), condition: condition.clone(), predicate: predicate.clone() }
    }
}
