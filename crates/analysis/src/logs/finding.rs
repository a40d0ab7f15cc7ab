//! Turns a printed report into a finding, with the class and the sites that a recording would give it.

use std::cmp::Reverse;

use raconteur_core::model::{
    AnalysisReport, BugClass, Confidence, Keyed, Location, OtherFinding, Severity, Site, StackFrame,
    ThreadId, innermost_user_frame,
};
use raconteur_core::symbols::LibraryCode;
use raconteur_core::{keys, prose};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::frame::PrintedFrame;
use super::headline::Reporter;
use super::joining::KnownCause;
use super::report::{PrintedStack, Report, StackRole};
use super::{joining, ownership};
use crate::finding::{Bearing, Finding, Scene};

/// The version of a finding's JSON. Fields may be added without changing it.
const SCHEMA_VERSION: u32 = 1;

/// One report in a log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LogFinding {
    /// The version of this shape.
    pub schema_version: u32,
    /// Who wrote the report: a sanitizer such as `AddressSanitizer`, or `Valgrind`, `libFuzzer`, `glibc`, `C++` or `Rust`.
    pub sanitizer: String,
    /// Its class.
    pub bug: BugClass,
    /// A sentence or two of plain English.
    pub summary: String,
    /// Those of the class's sites that the log shows, in the order of a recording's report.
    pub sites: Keyed<Site>,
    /// Each site in full.
    pub locations: Keyed<Location>,
    /// Every stack that was printed.
    pub stacks: Vec<LogStack>,
    /// `likely` if the class is inferred, or part of the report is missing.
    pub confidence: Confidence,
    /// The facts that the report gives.
    pub evidence: Map<String, Value>,
    /// How bad it is.
    pub severity: Severity,
    /// Equal for logs of the same mistake, as far as a log can tell.
    pub dedup_key: String,
    /// A hash of the innermost functions at the crash, if a stack was printed.
    pub stack_hash: Option<String>,
    /// The line of the log on which the report starts, from 1.
    pub log_line: u64,
}

/// One stack of a report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LogStack {
    /// The line above it, such as `freed by thread T0 here`.
    pub title: String,
    /// The thread, numbered from 1.
    pub thread: ThreadId,
    /// Innermost first. A frame whose address was not printed has 0.
    pub frames: Vec<StackFrame>,
}

impl LogFinding {
    pub(super) fn new(report: &Report, library_code: &LibraryCode) -> LogFinding {
        let stacks = stacks(report, library_code);
        let printed = |role| report.stacks.iter().position(|stack| stack.role == role).map(|n| &stacks[n]);
        let shows_user = stacks.iter().flat_map(|stack| &stack.frames).any(|frame| frame.is_user);
        // Valgrind prints only twelve frames unless it is told otherwise.
        let may_be_cut = report.is_unfinished() || report.reporter == Reporter::Valgrind;
        let locate = |(key, role)| {
            let named = report.place.as_ref().filter(|_| role == StackRole::Event);
            let named = named.map(|place| place.to_stack_frame(place.has_user_source(library_code), false));
            // A stack that ends before the user's code has no site to give. The log may be cut, or
            // the sanitizer's quick unwinder may have stopped in libc.
            let is_telling = |stack: &&LogStack| {
                !(shows_user || may_be_cut) || stack.frames.iter().any(|frame| frame.is_user)
            };
            Some((key, scene_in(printed(role).filter(is_telling), named, &report.class())?))
        };
        let finding = describe(report, &report.site_roles().filter_map(locate).collect::<Vec<_>>());
        let OtherFinding { bug, summary, sites, locations, confidence, severity, .. } = finding.stated();
        LogFinding {
            schema_version: SCHEMA_VERSION,
            sanitizer: report.reporter.to_string(),
            evidence: finding.evidence,
            dedup_key: joining::dedup_key(report, &locations),
            stack_hash: printed(StackRole::Event).and_then(|stack| keys::stack_hash(&stack.frames)),
            log_line: report.line,
            bug,
            summary,
            sites,
            locations,
            stacks,
            confidence,
            severity,
        }
    }

    /// Whether the log shows the root cause that `recorded` found, in a build of the same sources.
    /// A log that shows only where the program died, as that of a null dereference does, cannot tell.
    pub fn is_same_bug_as(&self, recorded: &AnalysisReport) -> bool {
        recorded.root_cause.is_some()
            && KnownCause::of(&recorded.bug, &recorded.sites, &recorded.locations)
                .is_some_and(|cause| cause.is_shown_by(&self.bug, &self.sites, &self.locations))
    }
}

fn stacks(report: &Report, library_code: &LibraryCode) -> Vec<LogStack> {
    let user_sources = |stack: &PrintedStack| ownership::user_sources(&stack.frames, library_code);
    // Where the user's code has debug info, what has none was linked in from elsewhere.
    let is_described = report.stacks.iter().any(|stack| user_sources(stack).contains(&true));
    let in_allocator = [BugClass::DOUBLE_FREE, BugClass::INVALID_FREE, BugClass::MEMORY_LEAK];
    let convert = |stack: &PrintedStack| {
        // clang links its interceptors into the program, and with no symbols only their place tells them.
        let starts_in_runtime = matches!(stack.role, StackRole::Freed | StackRole::Allocated)
            || in_allocator.contains(&report.class());
        let has_user_source = user_sources(stack);
        let frame = |(index, frame): (usize, &PrintedFrame)| {
            let is_user = match is_described {
                true => has_user_source[index],
                false => frame.may_be_users(library_code) && !(index == 0 && starts_in_runtime),
            };
            let shares_address =
                |outer: &PrintedFrame| outer.address == frame.address && frame.address.0 != 0;
            let is_inlined = |outer: &PrintedFrame| shares_address(outer) && outer.source != frame.source;
            frame.to_stack_frame(is_user, stack.frames.get(index + 1).is_some_and(is_inlined))
        };
        let frames = stack.frames.iter().enumerate().map(frame).collect();
        LogStack { title: stack.title.clone(), thread: stack.thread, frames }
    };
    report.stacks.iter().map(convert).collect()
}

/// The site in a printed stack, or else the one that the headline `named`.
fn scene_in(stack: Option<&LogStack>, named: Option<StackFrame>, bug: &BugClass) -> Option<Scene> {
    let frames = stack.map_or(&[][..], |stack| &stack.frames);
    let printed = match *bug == BugClass::STACK_EXHAUSTION {
        true => commonest_call(frames).or(innermost_user_frame(frames)),
        false => innermost_user_frame(frames),
    };
    let has_line = |frame: &StackFrame| frame.is_user && frame.line.is_some();
    let frame = match (printed, named) {
        (Some(printed), Some(named)) if has_line(&named) && !has_line(printed) => named,
        (Some(printed), _) => printed.clone(),
        (None, named) => named.filter(|named| named.line.is_some() || named.module.is_some())?,
    };
    Some(match stack {
        Some(stack) => Scene::logged(frame, stack.frames.clone(), stack.thread),
        None => Scene::logged(frame.clone(), vec![frame], ThreadId::MAIN),
    })
}

/// Of the calls that recur, the one whose site sorts first, since the stack may end anywhere in the cycle.
fn commonest_call(frames: &[StackFrame]) -> Option<&StackFrame> {
    let count = |frame: &StackFrame| frames.iter().filter(|other| other.site == frame.site).count();
    let own = || frames.iter().filter(|frame| frame.is_user);
    let most = own().map(count).max().filter(|&most| most > 2)?;
    own().filter(|frame| count(frame) + 1 >= most).max_by_key(|frame| Reverse((frame.line, &frame.site)))
}

fn describe(report: &Report, sites: &[(&str, Scene)]) -> Finding {
    let told: Vec<_> =
        sites.iter().map(|(key, at)| format!("{} {}", key.replace('_', " "), at.site())).collect();
    let places = match told.is_empty() {
        true => ". The log does not say where; a recording would".into(),
        false => format!(": {}", prose::list(&told)),
    };
    let summary = format!("{} reported {}{places}.", report.reporter, prose::quote(report.complaint()));
    let offset = report.region.zip(report.address()).map(|(chunk, at)| at.offset_from(chunk.start) as i64);
    let severity = report.severity();
    let finding = Finding::new(report.class(), Bearing::Symptom, prose::printable(&summary))
        .likely_if(report.doubt())
        .severity(severity.level, severity.why)
        .evidence("message", report.complaint())
        .evidence("address", report.address().or(report.access.map(|range| range.start)))
        .evidence("access", report.access_kind())
        .evidence("access_size", report.access.map(|range| range.len()))
        .evidence("chunk_address", report.region.map(|range| range.start))
        .evidence("chunk_size", report.region.map(|range| range.len()))
        .evidence("offset", offset)
        .evidence("buffer", &report.variable);
    sites.iter().fold(finding, |finding, (key, scene)| finding.site(key, scene))
}
