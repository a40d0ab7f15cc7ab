//! The report as a story: the few moments that matter, numbered, under a one-line headline. The suspects come
//! first, best first, and then the other events in time order. For a use after free with one suspect they
//! are `1 freed`, `2 allocated`, `3 reused` and `4 used`.

use std::path::PathBuf;

use raconteur_core::model::site_key::{ALLOCATED_AT, ORIGIN_AT, RAISED_AT};
use raconteur_core::model::{
    AnalysisReport, Basis, Keyed, Location, Pid, SeverityLevel, Site, StackFrame, Suspect, ThreadId, Tick,
    innermost_user_frame,
};
use raconteur_core::symbols::without_template_arguments;
use serde_json::Value;

/// The verb of a suspect that is none of the events told.
pub const SUSPECT: &str = "suspect";
/// A line with no loop in it runs no more instructions than this.
const ONE_LINE: u64 = 64;

/// One step of the story.
#[derive(Clone, Debug)]
pub struct StoryMoment {
    /// What happened, in a word or two: `freed`, `second free`.
    pub verb: String,
    pub tick: Tick,
    pub site: Site,
    pub function: Option<String>,
    pub thread: Option<ThreadId>,
    pub line: Option<(PathBuf, u32)>,
    /// It is the last event, where the mistake showed.
    pub is_outcome: bool,
}

impl StoryMoment {
    fn of_suspect(suspect: &Suspect) -> StoryMoment {
        StoryMoment {
            verb: SUSPECT.into(),
            tick: suspect.tick,
            site: suspect.site.clone(),
            function: suspect.function.clone(),
            thread: None,
            line: suspect.path.as_ref().map(PathBuf::from).zip(suspect.line),
            is_outcome: false,
        }
    }

    /// Whether it lies in the run of the line at `site` that has the instruction at `tick`.
    pub fn is_run_of(&self, site: &Site, tick: Tick) -> bool {
        self.site == *site && self.tick.0.abs_diff(tick.0) <= ONE_LINE
    }

    pub fn in_frame(verb: &str, tick: Tick, thread: ThreadId, frame: &StackFrame) -> StoryMoment {
        StoryMoment {
            verb: verb.into(),
            tick,
            site: frame.site.clone(),
            function: frame.function.clone(),
            thread: Some(thread),
            line: frame.path.as_ref().map(PathBuf::from).zip(frame.line),
            is_outcome: false,
        }
    }
}

/// A function that is named a second time is "it".
pub fn headline(report: &AnalysisReport) -> Option<String> {
    let pattern = report.bug.headline()?;
    let name = |key: &str| {
        let function = report.locations.get(key).and_then(|location| location.function.as_deref());
        function.map(without_template_arguments).or(report.sites.get(key).map(Site::to_string))
    };
    let fact = |key: &str| match report.evidence.get(key)? {
        Value::String(text) => text.lines().next().map(str::to_owned),
        number => number.as_i64().map(|number| number.to_string()),
    };
    let thread = |key: &str| report.locations.get(key).map(|location| location.thread);
    let subject = pattern.split(['{', '}']).nth(1)?;
    let part = |(index, text): (usize, &str)| match index {
        _ if index % 2 == 0 => Some(text.to_owned()),
        2.. if name(text) == name(subject) && thread(text) == thread(subject) => Some("it".into()),
        2.. if name(text) == name(subject) && pattern.contains("another thread") => Some("itself".into()),
        2.. if name(text) == name(subject) => Some("another thread".into()),
        _ => name(text).or_else(|| fact(text)),
    };
    pattern.split(['{', '}']).enumerate().map(part).collect()
}

/// Where to open the run, if not at its end: at the first suspect, or else at what was found. A crash is the
/// end already, but a panic is followed by its clean-up, and other bugs by the rest of the run.
pub fn opening(report: &AnalysisReport) -> Option<(Pid, Tick)> {
    let suspected = |suspects: &[Suspect]| {
        suspects.first().filter(|first| first.basis != Basis::Symptom).map(|it| it.tick)
    };
    let last = |ticks: &Keyed<Tick>| ticks.iter().map(|(_, &tick)| tick).max();
    if report.bug.is_bug() {
        let shown = report.ticks.get(RAISED_AT).copied().or(last(&report.ticks));
        return Some((report.pid, suspected(&report.suspects).or(shown.filter(|_| report.crash.is_none()))?));
    }
    let other = &report.other_findings[first_that_matters(report)?];
    Some((other.pid.unwrap_or(report.pid), suspected(&other.suspects).or(last(&other.ticks))?))
}

/// The index of the first of the other findings that does any harm.
pub fn first_that_matters(report: &AnalysisReport) -> Option<usize> {
    report.other_findings.iter().position(|other| other.severity.level != SeverityLevel::None)
}

/// The keys of the story's chunks: the guilty one, then those that reused its memory, newest first.
pub fn allocations(report: &AnalysisReport) -> impl Iterator<Item = Tick> {
    let heap = report.heap_context.as_ref();
    let guilty = heap.map(|heap| heap.dangling_chunk.key());
    let reuses = heap.into_iter().flat_map(|heap| heap.reallocs_spanning_gap.iter().rev());
    let behind_wrapper = report.evidence.get("allocated_tick").and_then(Value::as_u64).map(Tick);
    guilty
        .or(behind_wrapper)
        .or(report.ticks.get(ALLOCATED_AT).copied())
        .into_iter()
        .chain(reuses.map(|reuse| reuse.tick))
}

/// The moments that are not among the report's sites: the last reuse of a freed chunk before its use, and
/// each lock and wait of a deadlock.
pub fn asides(report: &AnalysisReport) -> Vec<(&'static str, Tick)> {
    let reuse = report.heap_context.as_ref().and_then(|heap| heap.reallocs_spanning_gap.last());
    let mut asides: Vec<_> = reuse.map(|reuse| ("reused", reuse.tick)).into_iter().collect();
    for wait in report.evidence.get("threads").and_then(Value::as_array).into_iter().flatten() {
        let at = |(verb, key): (_, &str)| Some((verb, Tick(wait[key].as_u64()?)));
        asides.extend([("locked", "taken_tick"), ("blocked", "tick")].into_iter().filter_map(at));
    }
    asides
}

/// A moment for each suspect, at its index. Then, in time order, the report's other sites, its [`asides`], and the crash.
pub fn moments(report: &AnalysisReport, asides: Vec<StoryMoment>) -> Vec<StoryMoment> {
    let mut moments = from_sites(&report.sites, &report.ticks, &report.locations);
    for aside in asides {
        let is_told = |told: &StoryMoment| {
            (&told.verb, told.thread, &told.site) == (&aside.verb, aside.thread, &aside.site)
        };
        if !moments.iter().any(is_told) {
            moments.push(aside);
        }
    }
    moments.sort_by_key(|moment| moment.tick);
    if let Some(crash) = &report.crash
        && let Some(frame) = innermost_user_frame(&crash.stack)
        && moments.last().is_none_or(|last| last.site != frame.site && last.tick < crash.tick)
    {
        moments.push(StoryMoment::in_frame("crashed", crash.tick, crash.thread, frame));
    }
    if let Some(last) = moments.last_mut() {
        last.is_outcome = true;
    }
    let mut story = Vec::new();
    for suspect in &report.suspects {
        // A suspect's tick may be that of another instruction of the same run of the line.
        let same = moments.iter().enumerate().filter(|(_, it)| it.is_run_of(&suspect.site, suspect.tick));
        let nearest = same.min_by_key(|(_, moment)| moment.tick.0.abs_diff(suspect.tick.0));
        story.push(match nearest.map(|(index, _)| index) {
            Some(index) => StoryMoment { tick: suspect.tick, ..moments.remove(index) },
            None => StoryMoment::of_suspect(suspect),
        });
    }
    story.extend(moments);
    story
}

/// The sites of one finding, in time order.
pub fn from_sites(sites: &Keyed<Site>, ticks: &Keyed<Tick>, locations: &Keyed<Location>) -> Vec<StoryMoment> {
    let moment = |(key, site): (&str, &Site)| {
        let location = locations.get(key);
        Some(StoryMoment {
            verb: if key == ORIGIN_AT { "made" } else { key.trim_end_matches("_at") }.replace('_', " "),
            thread: location.map(|location| location.thread),
            tick: *ticks.get(key)?,
            site: site.clone(),
            function: location.and_then(|location| location.function.clone()),
            line: location.and_then(|location| location.path.as_ref().map(PathBuf::from).zip(location.line)),
            is_outcome: false,
        })
    };
    let mut moments: Vec<StoryMoment> = sites.iter().filter_map(moment).collect();
    moments.sort_by_key(|moment| moment.tick);
    moments
}
