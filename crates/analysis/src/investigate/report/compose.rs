//! Puts the findings in order, and writes the report around the one that leads.
//!
//! They are sorted by their [`Bearing`]. Say an overflow damages a header, and `free` later aborts: the
//! overflow is a cause and leads, the abort is a symptom and is dropped, and a leak is listed beside them.

use std::collections::BTreeSet;
use std::path::Path;

use raconteur_core::model::{AnalysisReport, BugClass, Crash, NarrationLine, Pid, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::{Error, Result, keys, prose};

use super::notes::Notes;
use super::opening::ProcessIdentity;
use super::{claims, key};
use crate::finding::{Bearing, Finding};
use crate::investigate::case::Case;
use crate::investigate::classes::NO_BUG;
use crate::investigate::coverage::unchecked_memory;
use crate::investigate::{declined, suspects};

/// Where the ranking begins, as a share of a typical report's time.
pub const RANKING: f64 = 0.8;
const MAX_OTHER_FINDINGS: usize = 16;
/// Each costs a slice.
const MAX_RANKED_TESTS: usize = 8;

pub fn compose(
    case: &mut Case<'_>,
    process: &ProcessIdentity,
    mut notes: Notes,
    mut findings: Vec<Finding>,
) -> Result<AnalysisReport> {
    findings.sort_by_key(|finding| finding.bearing);
    let mut findings = findings.into_iter();
    let Some(mut main) = findings.next().filter(|finding| finding.bearing != Bearing::Remark) else {
        let last = notes.narration.last().map(|(_, note)| note.as_str()).unwrap_or_default();
        return Err(Error::Invalid(format!(
            "no investigator could finish, so check the trace with `raconteur replay -a`. {last}"
        )));
    };
    let doubt = doubt_about(&main, case, &notes);
    main = main.likely_if(doubt.as_deref());
    let mut others: Vec<Finding> = Vec::new();
    for finding in findings {
        if others.len() == MAX_OTHER_FINDINGS || others.iter().chain([&main]).any(|it| it.repeats(&finding)) {
            continue;
        }
        match finding.bearing {
            Bearing::Symptom | Bearing::LastResort => {}
            // A later consequence of the leading finding is no bug of its own.
            Bearing::Cause(tick) => {
                let link = format!("case of {},", finding.bug);
                if !main.steps.iter().any(|(_, told)| told.contains(&link)) {
                    let opening = "On the way from there to the end, the run also shows a";
                    main = main.tell(tick, format!("{opening} {link} at tick {tick}."));
                }
            }
            Bearing::Aside(_) | Bearing::Remark => others.push(finding),
        }
    }
    if main.bug == BugClass::NONE && !others.is_empty() {
        main.summary = main.summary.replacen(NO_BUG, &what_else(&others), 1);
    }
    let crash = match case.final_state.signal {
        Some(info) if main.bug != BugClass::STOPPED => Some(Crash {
            signal: info.signal.to_string(),
            address: case.final_state.fault_address(),
            tick: case.final_tick(),
            thread: case.final_state.thread,
            stack: case.scene(case.final_tick())?.stack,
        }),
        _ => None,
    };
    let identity = (process.trace.as_path(), process.pid);
    case.run.progress.hand_over(assemble(
        identity,
        main.clone(),
        &others,
        crash.clone(),
        &notes,
        case.run.symbols,
    ));
    case.run.progress.part(RANKING..1.0).begin_pass("ranking the suspects", 0.0..1.0, 0);
    let tests = others.iter_mut().filter(|other| other.test_started.is_some()).take(MAX_RANKED_TESTS);
    for (index, finding) in [&mut main].into_iter().chain(tests).enumerate() {
        notes.attempt("suspects", case, |case| suspects::rank(case, finding, index == 0))?;
    }
    let doubt = declined::doubt_about(case, &main);
    main = main.likely_if(doubt.as_deref());
    notes.coverage.extend(case.slice_coverage());
    case.run.lift_limits();
    let mut report = assemble(identity, main, &others, crash, &notes, case.run.symbols);
    report.claims = claims::of(&report, case)?;
    Ok(report)
}

/// What stands for [`NO_BUG`] when there are findings, but none that may lead.
fn what_else(others: &[Finding]) -> String {
    let classes = BTreeSet::from_iter(others.iter().map(|other| other.bug.to_string()));
    format!(
        "and nothing harmed this run, but see the other findings ({})",
        Vec::from_iter(classes).join(", ")
    )
}

/// What may have been missed, if that could change which finding leads.
fn doubt_about(main: &Finding, case: &Case<'_>, notes: &Notes) -> Option<String> {
    let (gaps, unfinished) = (notes.gaps().join(" "), prose::list(&notes.unfinished));
    if main.bearing == Bearing::LastResort && !gaps.is_empty() {
        Some(format!("A mistake cannot be ruled out, since not all of the run was checked. {gaps}"))
    } else if case.heap.is_narrowed {
        Some("An earlier mistake on the heap cannot be ruled out, since most of it went unchecked.".into())
    } else if !notes.unfinished.is_empty() && !matches!(main.bearing, Bearing::Cause(_)) {
        Some(format!("An earlier mistake cannot be ruled out, since these did not finish: {unfinished}."))
    } else if notes.late_start.is_some() && main.bearing == Bearing::Symptom {
        Some("The trace starts in the middle of the run, so the cause may lie before it.".into())
    } else {
        None
    }
}

/// The report on a core file or a live process, whose one moment shows `finding`.
pub fn report_without_past(
    process: (&Path, Pid),
    finding: Finding,
    crash: Option<Crash>,
    opening: &[String],
    symbols: &Symbols,
) -> AnalysisReport {
    let mut notes = Notes::default();
    opening.iter().for_each(|sentence| notes.narrate(Tick::ZERO, sentence));
    notes.coverage = unchecked_memory("There is no recording, so no access could be checked.").into();
    assemble(process, finding, &[], crash, &notes, symbols)
}

fn assemble(
    (trace, pid): (&Path, Pid),
    main: Finding,
    others: &[Finding],
    crash: Option<Crash>,
    notes: &Notes,
    symbols: &Symbols,
) -> AnalysisReport {
    let last_stack = crash.as_ref().map(|crash| &crash.stack).or(main.last_scene().map(|scene| &scene.stack));
    let mut report = AnalysisReport::new(trace.to_owned(), pid, main.stated());
    report.dedup_key = key::dedup_key(&main, symbols);
    report.stack_hash = last_stack.and_then(|stack| keys::stack_hash(stack));
    report.narration = narration(&notes.narration, &main, others);
    report.other_findings = others.iter().map(Finding::stated).collect();
    (report.crash, report.coverage) = (crash, notes.final_coverage());
    (report.evidence, report.heap_context) = (main.evidence, main.heap_context);
    report
}

fn narration(opening: &[(Tick, String)], main: &Finding, others: &[Finding]) -> Vec<NarrationLine> {
    let end = opening.first().map_or(Tick::ZERO, |&(tick, _)| tick);
    let tick_of = |finding: &Finding| finding.sites.first().map_or(end, |(_, scene)| scene.tick);
    let story = |finding: &Finding| match finding.suspects.first() {
        Some(first) => format!("Look first at {first} {}", finding.summary),
        None => finding.summary.clone(),
    };
    let asides =
        others.iter().map(|other| (tick_of(other), format!("Also found ({}): {}", other.bug, story(other))));
    let runners_up = main.suspects.iter().zip(1..).skip(1);
    let runners_up = runners_up.map(|(suspect, n)| (suspect.tick, format!("Suspect {n} is {suspect}")));
    let verdict = if main.bug == BugClass::NONE { String::new() } else { format!("{}. ", main.bug) };
    let first = main.suspects.first().map_or(tick_of(main), |first| first.tick);
    let conclusion = (first, format!("Conclusion: {verdict}{}", story(main)));
    let lines =
        opening.iter().chain(&main.steps).cloned().chain(asides).chain(runners_up).chain([conclusion]);
    lines.zip(1..).map(|((tick, text), n)| NarrationLine::new(n, tick, prose::printable(&text))).collect()
}
