//! The one form in which a bug is told, whether an investigator, a core file or a log shows it.

mod scene;

use std::collections::BTreeSet;

use raconteur_core::model::site_key::{ALLOCATED_AT, CHANGED_AT};
use raconteur_core::model::{
    Basis, BugClass, Confidence, HeapContext, Keyed, OtherFinding, Severity, SeverityLevel, Suspect, Tick,
};
use serde::Serialize;

pub use scene::Scene;
pub(crate) use scene::plain_name;

const UNDAMAGED: &str = "The program stops, with no sign of damage to its memory.";

/// How a finding bears on the way that the run ended. The report leads with the first of these
/// that there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Bearing {
    /// A mistake, made at this tick, from which the ending followed. The earliest leads.
    Cause(Tick),
    /// The ending itself, such as a failed assertion. It is dropped when a cause is known.
    Symptom,
    /// A mistake, made at this tick, that the ending does not depend on.
    Aside(Tick),
    /// What is said when nothing else is.
    LastResort,
    /// Worth a mention, but never the main finding.
    Remark,
}

/// One bug. It starts out proven and of low severity.
#[derive(Clone, Debug)]
#[must_use]
pub struct Finding {
    pub(crate) bug: BugClass,
    pub(crate) bearing: Bearing,
    pub(crate) summary: String,
    pub(crate) sites: Vec<(String, Scene)>,
    pub(crate) why: Option<String>,
    pub(crate) basis: Basis,
    /// The ranked suspects. While there are none, the first site stands for them.
    pub(crate) suspects: Vec<Suspect>,
    pub(crate) confidence: Confidence,
    pub(crate) severity: Severity,
    pub(crate) evidence: serde_json::Map<String, serde_json::Value>,
    pub(crate) heap_context: Option<HeapContext>,
    pub(crate) steps: Vec<(Tick, String)>,
    /// How many of the innermost functions at the root cause only do their caller's bidding.
    pub(crate) wrappers: usize,
    /// For a test that failed, when it began.
    pub(crate) test_started: Option<Tick>,
    /// Its cause lies before the trace starts, so nothing in the trace is to be suspected of it.
    pub(crate) predates_trace: bool,
}

impl Finding {
    /// `summary` is one paragraph that tells the story in time order.
    pub fn new(bug: BugClass, bearing: Bearing, summary: impl Into<String>) -> Finding {
        Finding {
            bug,
            bearing,
            summary: summary.into(),
            sites: Vec::new(),
            why: None,
            basis: match bearing {
                Bearing::Symptom | Bearing::LastResort => Basis::Symptom,
                Bearing::Cause(_) | Bearing::Aside(_) | Bearing::Remark => Basis::Suspected,
            },
            suspects: Vec::new(),
            confidence: Confidence::Proven,
            severity: Severity::new(SeverityLevel::Low, UNDAMAGED),
            evidence: serde_json::Map::new(),
            heap_context: None,
            steps: Vec::new(),
            wrappers: 0,
            test_started: None,
            predates_trace: false,
        }
    }

    /// A mistake that was made at `tick`, and that the ending depended on or not.
    pub(crate) fn mistake(bug: BugClass, tick: Tick, explains_ending: bool, summary: String) -> Finding {
        Finding::new(bug, if explains_ending { Bearing::Cause(tick) } else { Bearing::Aside(tick) }, summary)
    }

    /// The site to look at first, under a key such as `freed_at`, and one sentence on why.
    pub fn root_cause(mut self, key: &str, scene: &Scene, why: impl Into<String>) -> Finding {
        self.sites.insert(0, (key.to_owned(), scene.clone()));
        self.why = Some(why.into());
        self
    }

    /// The same, under the key that a built-in class has for its root cause.
    pub fn blame(self, scene: &Scene, why: impl Into<String>) -> Finding {
        let key = self.bug.cause_key();
        self.root_cause(key, scene, why)
    }

    /// The site where the bug shows, under the key that a built-in class has for that.
    pub fn shows_at(self, scene: &Scene) -> Finding {
        let key = self.bug.failure_key();
        self.site(key, scene)
    }

    /// How far to trust the root cause. It starts out as a symptom for an ending, and as suspected for a mistake.
    pub fn basis(self, basis: Basis) -> Finding {
        Finding { basis, ..self }
    }

    /// Another site of the story.
    pub fn site(mut self, key: &str, scene: &Scene) -> Finding {
        self.sites.push((key.to_owned(), scene.clone()));
        self
    }

    /// Says that a step was inferred. `basis` is a sentence on from what, and ends the summary.
    pub fn likely(mut self, basis: &str) -> Finding {
        self.confidence = Confidence::Likely;
        self.summary = format!("{} {basis}", self.summary);
        self
    }

    /// How bad it is, and one sentence on why.
    pub fn severity(mut self, level: SeverityLevel, why: impl Into<String>) -> Finding {
        self.severity = Severity::new(level, why);
        self
    }

    /// A fact for the report's `evidence`. One that is `None` is left out.
    pub fn evidence(mut self, key: &str, value: impl Serialize) -> Finding {
        if let Some(value) = serde_json::to_value(value).ok().filter(|value| !value.is_null()) {
            self.evidence.insert(key.to_owned(), value);
        }
        self
    }

    /// A sentence on what was done and what it showed. It is narrated if this finding leads the report.
    pub fn tell(mut self, tick: Tick, sentence: impl Into<String>) -> Finding {
        self.steps.push((tick, sentence.into()));
        self
    }

    /// For one whose cause lies before the trace starts: `scene` is where it shows, and no more than that.
    pub(crate) fn only_shows_at(self, scene: &Scene) -> Finding {
        let (key, why) =
            (self.bug.failure_key(), "The failure only shows here, and the trace does not show its cause.");
        Finding { predates_trace: true, ..self }.root_cause(key, scene, why).basis(Basis::Symptom)
    }

    /// Puts `sites` before those that it has. The first is the root cause.
    pub(crate) fn with_sites_first<const N: usize>(
        mut self,
        sites: [(&str, &Scene); N],
        why: String,
    ) -> Finding {
        self.sites.splice(0..0, sites.map(|(key, scene)| (key.to_owned(), scene.clone())));
        Finding { why: Some(why), ..self }
    }

    pub(crate) fn tell_all(mut self, steps: impl IntoIterator<Item = (Tick, String)>) -> Finding {
        self.steps.extend(steps);
        self
    }

    pub(crate) fn access(self, writes: bool, size: u64) -> Finding {
        self.evidence("access", if writes { "write" } else { "read" }).evidence("access_size", size)
    }

    pub(crate) fn likely_if(self, basis: Option<&str>) -> Finding {
        basis.into_iter().fold(self, Finding::likely)
    }

    pub(crate) fn last_scene(&self) -> Option<&Scene> {
        self.sites.iter().map(|(_, scene)| scene).max_by_key(|scene| scene.tick)
    }

    /// The form in which it is stored and printed.
    pub(crate) fn stated(&self) -> OtherFinding {
        OtherFinding {
            bug: self.bug.clone(),
            summary: self.summary.clone(),
            sites: self.keyed(|scene| scene.site().clone()),
            ticks: self.keyed(Scene::tick),
            locations: self.keyed(Scene::location),
            suspects: match self.suspects.is_empty() {
                true => self.blamed().into_iter().collect(),
                false => self.suspects.clone(),
            },
            confidence: self.confidence,
            severity: self.severity.clone(),
            evidence: self.evidence.clone(),
            pid: None,
        }
    }

    /// The site that its investigator blamed.
    pub(crate) fn blamed(&self) -> Option<Suspect> {
        let (_, scene) = self.sites.first()?;
        Some(Suspect::new(scene.frame(), scene.tick, self.basis, self.why.clone()?))
    }

    fn keyed<T>(&self, value: impl Fn(&Scene) -> T) -> Keyed<T> {
        self.sites.iter().map(|(key, scene)| (key.as_str(), value(scene))).collect()
    }

    /// Whether both tell the same mistake, as each turn of a loop does, or the same chunk's fate.
    pub(crate) fn repeats(&self, other: &Finding) -> bool {
        let same_site = |((_, a), (_, b)): (&(String, Scene), &(String, Scene))| a.site() == b.site();
        // Two tests may fail at one check.
        if self.test_started.is_some() || other.test_started.is_some() {
            return false;
        }
        // Either access of a race may come first, and one of them may be the free of a use after free.
        if [self, other].iter().any(|finding| finding.bug == BugClass::DATA_RACE) {
            let [ours, theirs] = [self, other].map(|finding| {
                let accesses = finding.sites.iter().filter(|(key, _)| key != ALLOCATED_AT);
                BTreeSet::from_iter(accesses.map(|(_, scene)| scene.site().as_str()))
            });
            return ours == theirs
                && [self, other]
                    .iter()
                    .all(|it| [BugClass::DATA_RACE, BugClass::USE_AFTER_FREE].contains(&it.bug));
        }
        // Any of several writes may come between the same read and its use.
        if [self, other].iter().all(|finding| finding.bug == BugClass::ATOMICITY_VIOLATION) {
            return self
                .sites
                .iter()
                .zip(&other.sites)
                .filter(|((key, _), _)| key != CHANGED_AT)
                .all(same_site);
        }
        let is_stale = |finding: &Finding| finding.heap_context.is_some();
        let allocations =
            [self, other].map(|finding| finding.sites.iter().find(|(key, _)| key == ALLOCATED_AT));
        let same_free = self.sites.first().zip(other.sites.first()).is_some_and(same_site);
        match allocations {
            [Some(ours), Some(theirs)] if is_stale(self) && is_stale(other) => {
                ours.1.tick == theirs.1.tick || (same_free && same_site((ours, theirs)))
            }
            [None, None] if is_stale(self) && is_stale(other) => same_free,
            _ => self.bug == other.bug && self.sites.iter().zip(&other.sites).all(same_site),
        }
    }
}
