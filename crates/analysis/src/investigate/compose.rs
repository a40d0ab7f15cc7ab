//! Puts the findings in order and writes the report.

use std::path::PathBuf;

use raconteur_core::model::{
    AnalysisReport, BugClass, Coverage, Crash, Keyed, NarrationLine, OtherFinding, Pid, RootCause, Tick,
};
use raconteur_core::symbols::Symbols;
use raconteur_core::trace::{Ending, SignalInfo, StreamId, Trace};
use raconteur_core::{Error, Result, keys, prose};

use super::{Bearing, Case, Finding, Scene, key};

const MAX_OTHER_FINDINGS: usize = 16;

/// Which process of which trace.
pub struct Subject {
    trace: PathBuf,
    pid: Pid,
    program: String,
    /// A sentence on another process of the trace that crashed.
    other_crash: Option<String>,
}

impl Subject {
    pub fn of(trace: &Trace, stream: StreamId) -> Result<Subject> {
        let header = &trace.stream(stream)?.header;
        let program = trace
            .file(header.executable)?
            .original
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let other_crash = trace.other_crash(stream).and_then(|other| match other.ending {
            Ending::Killed(SignalInfo { signal, .. }) => {
                let pid = other.header.pid;
                Some(format!(
                    "Another process of this run, {pid}, was killed by {signal}; --pid {pid} investigates it."
                ))
            }
            _ => None,
        });
        Ok(Subject { trace: trace.path().to_owned(), pid: header.pid, program, other_crash })
    }

    pub fn without_past(core: PathBuf, pid: Pid) -> Subject {
        Subject { trace: core, pid, program: String::new(), other_crash: None }
    }

    pub fn introduce(&self, case: &mut Case<'_>) -> Result<()> {
        let (finale, ending) = (case.finale.clone(), case.ending()?);
        let length = prose::count(finale.tick.0, "tick");
        case.narrate(
            finale.tick,
            format!("Opened the recording of {}: after {length} it {ending}.", self.program),
        );
        if let Some(sentence) = &self.other_crash {
            case.narrate(finale.tick, sentence.clone());
        }
        if finale.was_handled {
            let sentence = "A handler caught that signal, but the run failed right after, so the signal is what needs explaining.";
            case.narrate(finale.tick, sentence.into());
        }
        let heap = case.heap.clone();
        let frees =
            heap.records().iter().filter(|record| record.freed.is_some()).count() + heap.bad_frees.len();
        let (allocations, frees) =
            (prose::count(heap.records().len() as u64, "allocation"), prose::count(frees as u64, "free"));
        case.narrate(
            finale.tick,
            match heap.allocators.iter().next() {
                Some(_) if heap.is_narrowed && case.run.progress.is_wrapping_up() => {
                    "Was stopped before the heap's history had been read.".into()
                }
                Some(_) if heap.is_narrowed => format!(
                    "It has too many allocations for rr to follow, so only those at the address in question were: {allocations} and {frees}."
                ),
                Some(_) => format!("Replayed it while watching its allocators: {allocations} and {frees}."),
                None => {
                    "Found no allocator by name, so the heap could not be checked; --allocator names one."
                        .into()
                }
            },
        );
        Ok(())
    }
}

pub fn compose(case: &mut Case<'_>, subject: &Subject, mut findings: Vec<Finding>) -> Result<AnalysisReport> {
    findings.sort_by_key(|finding| finding.bearing);
    let mut findings = findings.into_iter();
    let Some(mut main) = findings.next().filter(|finding| finding.bearing != Bearing::Remark) else {
        let notes = case.narration.last().map(|(_, note)| note.as_str()).unwrap_or_default();
        return Err(Error::Invalid(format!(
            "no investigator could finish, so check the trace with `raconteur replay -a`. {notes}"
        )));
    };
    let (gaps, unfinished) = (case.checks.gaps().join(" "), prose::list(&case.checks.unfinished));
    if main.bearing == Bearing::LastResort && !gaps.is_empty() {
        main = main
            .likely(&format!("A mistake cannot be ruled out, since not all of the run was checked. {gaps}"));
    } else if case.heap.is_narrowed {
        main = main
            .likely("An earlier mistake on the heap cannot be ruled out, since most of it went unchecked.");
    } else if !case.checks.unfinished.is_empty() && !matches!(main.bearing, Bearing::Cause(_)) {
        main = main.likely(&format!(
            "An earlier mistake cannot be ruled out, since these did not finish: {unfinished}."
        ));
    }
    let mut others: Vec<Finding> = Vec::new();
    for finding in
        findings.filter(|finding| !matches!(finding.bearing, Bearing::Symptom | Bearing::LastResort))
    {
        if others.len() == MAX_OTHER_FINDINGS
            || others.iter().chain([&main]).any(|known| known.repeats(&finding))
        {
            continue;
        }
        // A later link in the same chain is part of the story, and no bug of its own.
        match finding.bearing {
            Bearing::Cause(tick) => {
                let sentence = format!(
                    "On the way from there to the end, the run also shows a case of {}, at tick {tick}.",
                    finding.bug
                );
                if !main.steps.iter().any(|(_, told)| told.contains(&format!("case of {},", finding.bug))) {
                    main = main.tell(tick, sentence);
                }
            }
            _ => others.push(finding),
        }
    }
    let crash = match case.finale.signal {
        Some(info) if main.bug != BugClass::STOPPED => Some(Crash {
            signal: info.signal.to_string(),
            address: case.finale.fault_address(),
            tick: case.finale.tick,
            thread: case.finale.thread,
            stack: case.scene(case.finale.tick)?.stack,
        }),
        _ => None,
    };
    let coverage = std::mem::take(&mut case.checks.coverage);
    Ok(assemble(subject, (main, others), crash, coverage, &case.narration, case.run.symbols))
}

/// `opening` is the narration so far, and has at least one sentence.
pub fn assemble(
    subject: &Subject,
    (main, others): (Finding, Vec<Finding>),
    crash: Option<Crash>,
    coverage: Vec<Coverage>,
    opening: &[(Tick, String)],
    symbols: &Symbols,
) -> AnalysisReport {
    let root = main.sites.first().zip(main.why.clone());
    let last_scene = main.sites.iter().map(|(_, scene)| scene).max_by_key(|scene| scene.tick);
    let last_stack = crash.as_ref().map(|crash| &crash.stack).or(last_scene.map(|scene| &scene.stack));
    let (trace, bug, summary) = (subject.trace.clone(), main.bug.clone(), main.summary.clone());
    let mut report =
        AnalysisReport::new(trace, subject.pid, bug, summary, main.confidence, main.severity.clone());
    report.sites = keyed(&main, |scene| scene.site().clone());
    report.ticks = keyed(&main, Scene::tick);
    report.locations = keyed(&main, Scene::location);
    report.root_cause =
        root.map(|((_, scene), why)| RootCause::new(scene.site().clone(), scene.tick, main.basis, why));
    report.dedup_key = key::dedup_key(&main, symbols);
    report.stack_hash = last_stack.and_then(|stack| keys::stack_hash(stack));
    report.narration = narration(opening, &main, &others);
    report.other_findings = others.into_iter().map(other_finding).collect();
    (report.crash, report.coverage) = (crash, coverage);
    (report.evidence, report.heap_context) = (main.evidence, main.heap_context);
    report
}

fn keyed<T>(finding: &Finding, value: impl Fn(&Scene) -> T) -> Keyed<T> {
    finding.sites.iter().map(|(key, scene)| (key.as_str(), value(scene))).collect()
}

fn other_finding(finding: Finding) -> OtherFinding {
    OtherFinding {
        sites: keyed(&finding, |scene| scene.site().clone()),
        ticks: keyed(&finding, Scene::tick),
        locations: keyed(&finding, Scene::location),
        bug: finding.bug,
        summary: finding.summary,
        confidence: finding.confidence,
        severity: finding.severity,
        pid: None,
    }
}

fn narration(opening: &[(Tick, String)], main: &Finding, others: &[Finding]) -> Vec<NarrationLine> {
    let end = opening.first().map_or(Tick::ZERO, |&(tick, _)| tick);
    let tick_of = |finding: &Finding| finding.sites.first().map_or(end, |(_, scene)| scene.tick);
    let asides =
        others.iter().map(|other| (tick_of(other), format!("Also found ({}): {}", other.bug, other.summary)));
    let verdict = if main.bug == BugClass::NONE { String::new() } else { format!("{}. ", main.bug) };
    let conclusion = (tick_of(main), format!("Conclusion: {verdict}{}", main.summary));
    let lines = opening.iter().chain(&main.steps).cloned().chain(asides).chain([conclusion]);
    lines.zip(1..).map(|((tick, text), n)| NarrationLine::new(n, tick, prose::printable(&text))).collect()
}
