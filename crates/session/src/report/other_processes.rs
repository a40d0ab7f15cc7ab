//! The other processes of a run. A shell or a test runner exits with 0 whatever its children did wrong, so
//! "no bug" is said only once they have been looked at too. And it goes on after one has failed, so each
//! that failed is told.

use std::collections::BTreeSet;
use std::sync::Arc;

use raconteur_analysis::investigate::Investigator;
use raconteur_analysis::investigate::coverage::{RUN, TO_CHECK_ALL};
use raconteur_analysis::late_start::coverage_gap;
use raconteur_core::model::site_key::RAISED_AT;
use raconteur_core::model::{
    AnalysisReport, BugClass, Confidence, Coverage, NarrationLine, OtherFinding, Pid, Progress, Severity,
    SeverityLevel, Tick,
};
use raconteur_core::symbols::runtime_names::GTEST_FRAME;
use raconteur_core::trace::{
    Ending, History, StreamId, StreamOrigin, Trace, crashed, default_stream, is_installed, runs_tool,
};
use raconteur_core::{Result, prose};

use super::one_process::analyze_process;
use crate::SessionError;
use crate::backend::Replay;
use crate::session::Session;

const PROCESSES: &str = "processes";
/// Each costs a report.
const MAX_EXAMINED: usize = 16;
const MAX_LISTED: usize = 16;

/// One program that one process ran.
struct Other {
    stream: StreamId,
    pid: Pid,
    program: String,
    has_crashed: bool,
    was_killed: bool,
    has_failed: bool,
    /// It runs the program that started it.
    is_own_child: bool,
    /// The process went on as no other program, so its pid names this one.
    is_last: bool,
}

pub struct OtherProcesses {
    /// Those that crashed or ran code of the user's, the likeliest to have a bug first.
    others: Vec<Other>,
    examined: usize,
    progress: Progress,
}

impl OtherProcesses {
    /// None, if the user chose the session's process.
    pub fn of(session: &Session) -> Result<OtherProcesses> {
        let replay = session.replay("a report")?;
        let is_chosen = session.options().pid.is_some() || replay.stream() != default_stream(replay.trace());
        let others = if is_chosen { Vec::new() } else { worth_a_look(replay)? };
        let examined =
            if session.options().check_whole_run { others.len() } else { others.len().min(MAX_EXAMINED) };
        Ok(OtherProcesses { others, examined, progress: session.progress().clone() })
    }

    /// The share of the process that is examined at `index`. The session's own is the first.
    pub fn progress_of(&self, index: usize) -> Progress {
        let share = |index| index as f64 / (self.examined + 1) as f64;
        self.progress.part(share(index)..share(index + 1))
    }

    /// Has them examined, and adds what they show to the `report` on the session's process. If that failed, only
    /// the other failures under the same runner count.
    pub async fn add_to(
        self,
        mut report: AnalysisReport,
        session: &mut Session,
        investigators: &[Arc<dyn Investigator>],
    ) -> Result<AnalysisReport> {
        if self.others.is_empty() {
            return Ok(report);
        }
        let replay = session.replay("a report")?;
        let (end, is_runner) =
            (replay.end(), runs_tool(replay.trace(), replay.trace().stream(replay.stream())?));
        let has_failed = report.bug.is_bug() && replay.history().ending != (Ending::Exited { status: 0 });
        let (mut found, mut races, mut gap, mut looked_at) = (Vec::new(), Vec::new(), None, 0);
        let is_under_runner = runs_tool(replay.trace(), replay.trace().root()) && !is_runner;
        let counts =
            |other: &&Other| !has_failed || (is_under_runner && other.has_failed && !other.is_own_child);
        for other in self.others.iter().filter(counts).take(self.examined) {
            if self.progress.is_wrapping_up() {
                break;
            }
            looked_at += 1;
            let examined = match session.beside(other.stream) {
                Ok(mut beside) => {
                    analyze_process(investigators, &mut beside, None, self.progress_of(looked_at)).await
                }
                Err(error) => Err(error),
            };
            let its_races =
                examined.iter().flat_map(|its| &its.other_findings).filter(|it| it.bug.depends_on_schedule());
            races.extend(its_races.map(|race| (other, race.clone())));
            match examined {
                // Its parent has seen its status, and found it good.
                Ok(its) if its.bug.is_bug() && its.bug != BugClass::FAILED_EXIT => found.push((other, its)),
                Ok(its) => {
                    // A parent may kill its child on purpose, but what the child did until then counts.
                    let counts = |entry: &&Coverage| !(other.was_killed && entry.check == RUN);
                    let missed = its.incomplete_checks().filter(counts).find_map(|entry| entry.why.clone());
                    gap = gap.or(missed.map(|why| format!("{} was not wholly checked. {why}", other.name())));
                }
                Err(SessionError::Cancelled) => return Err(SessionError::Cancelled),
                Err(error) => gap = gap.or(Some(format!("{} could not be checked: {error}.", other.name()))),
            }
        }
        let gap = gap.or((looked_at < self.others.len()).then(|| {
            let left = prose::count((self.others.len() - looked_at) as u64, "other program");
            let next = match has_failed {
                true => "--pid investigates one",
                false if self.progress.is_wrapping_up() => "the report was stopped early",
                false => TO_CHECK_ALL,
            };
            format!("The run has {left} that went unchecked; {next}.")
        }));

        let is_silent = |(other, _): &(&Other, AnalysisReport)| other.is_last && !other.has_failed;
        if let Some(index) = found.iter().position(is_silent).filter(|_| is_runner && !report.bug.is_bug()) {
            let (other, its) = found.remove(index);
            session.select_process(other.pid).await?;
            report = its;
        }
        let entry = match &gap {
            Some(why) => Coverage::partial(PROCESSES, Tick::ZERO..end, why),
            None => Coverage::whole(PROCESSES, end),
        };
        report.coverage.push(match session.late_start() {
            Some(start) => entry.starting_at(start, &coverage_gap(start)),
            None => entry,
        });
        list(&mut report, found, races, gap);
        Ok(report)
    }
}

impl Other {
    fn name(&self) -> String {
        format!("Process {} ({})", self.pid, self.program)
    }

    /// Whether GoogleTest ran it and went on, so meant it to die. This goes by where it died. The choice of a
    /// trace's default process has no stacks to look at, and goes by how the child was started.
    fn is_death_test(&self, its: &AnalysisReport) -> bool {
        let frames = its.locations.iter().flat_map(|(_, location)| &location.stack);
        let mut functions = frames.filter_map(|frame| frame.function.as_deref());
        self.is_own_child && self.has_failed && functions.any(|function| GTEST_FRAME.has(function))
    }
}

fn worth_a_look(replay: &Replay) -> Result<Vec<Other>> {
    let (trace, mut has_users_code, mut others) = (replay.trace(), BTreeSet::new(), Vec::new());
    for stream in trace.streams().iter().filter(|_| trace.streams().len() > 1) {
        let is_users = match stream.header.origin {
            StreamOrigin::Fork { parent, .. } => has_users_code.contains(&parent),
            _ => !runs_tool(trace, stream) || has_users_sources(trace, stream.id)?,
        };
        has_users_code.extend(is_users.then_some(stream.id));
        if stream.id == replay.stream() || !(is_users || crashed(&stream.ending)) {
            continue;
        }
        let parent = stream.parent().and_then(|parent| trace.stream(parent).ok());
        let program = trace.original_path(stream.header.executable).and_then(|path| path.file_name());
        others.push(Other {
            stream: stream.id,
            pid: stream.header.pid,
            program: program.unwrap_or_default().to_string_lossy().into_owned(),
            has_crashed: crashed(&stream.ending),
            has_failed: !matches!(stream.ending, Ending::Exited { status: 0 } | Ending::Exec { .. }),
            was_killed: matches!(stream.ending, Ending::Killed(_)),
            is_own_child: parent.is_some_and(|parent| parent.header.executable == stream.header.executable),
            is_last: !matches!(stream.ending, Ending::Exec { .. }),
        });
    }
    others.sort_by_key(|other| (!other.has_crashed, !other.is_last));
    Ok(others)
}

/// As an interpreter has that runs the user's extension, or a program of the user's that is named like a tool.
fn has_users_sources(trace: &Trace, stream: StreamId) -> Result<bool> {
    let modules = History::read(trace, stream)?.modules;
    if modules.iter().all(|module| trace.original_path(module.file).is_none_or(is_installed)) {
        return Ok(false);
    }
    let replay = Replay::open(trace.clone(), stream, &Default::default(), &[])?;
    Ok(!replay.symbols().user_source_files().is_empty())
}

/// Puts the other processes' bugs among the report's other findings, and keeps its verdict from denying them.
fn list(
    report: &mut AnalysisReport,
    mut found: Vec<(&Other, AnalysisReport)>,
    races: Vec<(&Other, OtherFinding)>,
    gap: Option<String>,
) {
    // A forked child has its parent's past, and workers repeat each other.
    let identity =
        |its: &AnalysisReport| (its.dedup_key.clone(), its.evidence.get("test").map(ToString::to_string));
    let mut told = BTreeSet::from([identity(report)]);
    found.retain(|(_, its)| told.insert(identity(its)));
    found.sort_by_key(|(other, its)| other.is_death_test(its));
    let Some(mut conclusion) = report.narration.pop() else { return };
    let mut listed = Vec::new();
    for (other, its) in found.into_iter().take(MAX_LISTED) {
        let severity = match other.is_death_test(&its) {
            true => Severity::new(SeverityLevel::None, "It died in a death test, as it was meant to."),
            false => its.severity.clone(),
        };
        // Beside the finding that leads, those that were raised are its other failed tests.
        let tests = its.other_findings.iter().filter(|finding| finding.bug.cause_key() == RAISED_AT).cloned();
        let findings = [OtherFinding { severity, ..its.main_finding() }].into_iter().chain(tests);
        listed.extend(findings.map(|finding| (other, finding)));
    }
    let lines = |it: &OtherFinding| {
        (it.bug.to_string(), BTreeSet::from_iter(it.sites.iter().map(|(_, site)| site.to_string())))
    };
    let mut told = BTreeSet::from_iter(report.other_findings.iter().map(lines));
    listed.extend(races.into_iter().filter(|(_, race)| told.insert(lines(race))).take(MAX_LISTED));
    let caveat =
        listed.iter().find(|(_, it)| it.severity.level != SeverityLevel::None).map(|(other, finding)| {
            let sentence = format!(
                "That is true of process {} alone. {} has a case of {}",
                report.pid,
                other.name(),
                finding.bug
            );
            format!("{sentence}; --pid {} investigates it.", other.pid)
        });
    for (other, finding) in listed {
        let summary = format!("{}: {}", other.name(), finding.summary);
        let text = prose::printable(&format!("Also found ({}): {summary}", finding.bug));
        report.narration.push(NarrationLine::new(conclusion.n, conclusion.tick, text));
        conclusion.n += 1;
        report.other_findings.push(OtherFinding { summary, pid: Some(other.pid), ..finding });
    }
    if let Some(caveat) = caveat.or(gap).filter(|_| !report.bug.is_bug()) {
        report.confidence = Confidence::Likely;
        report.summary = format!("{} {caveat}", report.summary);
        conclusion.text = format!("{} {}", conclusion.text, prose::printable(&caveat));
    }
    report.narration.push(conclusion);
}
