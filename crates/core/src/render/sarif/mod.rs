//! SARIF 2.1.0, with what GitHub's code scanning asks for beyond the standard: a place in a file for
//! every result, paths from the repository's root, a line hash, and each rule's help and severity.

mod checkout;
mod line_hash;
mod rules;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde_json::{Value, json};

use crate::model::{
    AnalysisReport, BugClass, Keyed, Location, SeverityLevel, Suspect, Tick, innermost_user_frame,
};
use checkout::Checkout;

/// What one result is made from.
pub struct Alert<'a> {
    pub bug: &'a BugClass,
    pub summary: &'a str,
    pub severity: SeverityLevel,
    pub locations: &'a Keyed<Location>,
    pub ticks: &'a Keyed<Tick>,
    pub suspects: &'a [Suspect],
    pub dedup_key: Option<&'a str>,
    /// The file that it is put on if it has no place in any source or module.
    pub subject: &'a Path,
    /// More members of the result, and more of its `properties`.
    pub extra: Value,
}

impl AnalysisReport {
    /// A SARIF log with one result for each finding. A run with no bug has none. Paths are relative to
    /// the repository that the current folder is in.
    pub fn to_sarif(&self) -> Value {
        let main = self.bug.is_bug().then(|| self.main_finding());
        let keyed = main.iter().map(|main| (main, Some(self.dedup_key.as_str())));
        let findings = keyed.chain(self.other_findings.iter().map(|other| (other, None)));
        let alerts = findings.map(|(finding, dedup_key)| Alert {
            bug: &finding.bug,
            summary: &finding.summary,
            severity: finding.severity.level,
            locations: &finding.locations,
            ticks: &finding.ticks,
            suspects: &finding.suspects,
            dedup_key,
            subject: &self.trace,
            extra: json!({ "properties": { "confidence": finding.confidence } }),
        });
        let mut log = log(&alerts.collect::<Vec<_>>());
        let missed = self.incomplete_checks().map(|check| {
            let why = check.why.as_deref().unwrap_or_default();
            let text = format!("The {} check is incomplete. {why}", check.check);
            json!({ "level": "warning", "message": { "text": plain_message(&text) } })
        });
        log["runs"][0]["invocations"] = json!([{ "executionSuccessful": true, "toolExecutionNotifications": missed.collect::<Vec<_>>() }]);
        log
    }
}

pub fn log(alerts: &[Alert<'_>]) -> Value {
    let sources =
        alerts.iter().flat_map(|alert| alert.locations.iter()).filter_map(|(_, at)| at.path.as_deref());
    let suspected = alerts.iter().flat_map(|alert| alert.suspects).flat_map(|suspect| {
        suspect.chain.iter().map(|link| &link.path).chain([&suspect.path]).filter_map(Option::as_deref)
    });
    let checkout = Checkout::of(&sources.chain(suspected).map(Path::new).collect::<Vec<_>>());
    let mut worst: BTreeMap<&str, (&BugClass, SeverityLevel)> = BTreeMap::new();
    for alert in alerts {
        let (_, severity) = worst.entry(alert.bug.as_str()).or_insert((alert.bug, alert.severity));
        *severity = alert.severity.max(*severity);
    }
    let rules: Vec<_> = worst.into_values().map(|(bug, severity)| rules::describe(bug, severity)).collect();
    let results =
        alerts.iter().zip(line_hashes(alerts, &checkout)).map(|(alert, hash)| alert.result(&checkout, hash));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "raconteur", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "originalUriBaseIds": checkout.base_ids(),
            "results": results.collect::<Vec<_>>(),
        }],
    })
}

/// GitHub takes results with one rule, file and hash to be one alert. So two bugs on one line, as in
/// a wrapper of `malloc`, are hashed by their keys, and so is a bug whose source is not at hand.
fn line_hashes(alerts: &[Alert<'_>], checkout: &Checkout) -> Vec<String> {
    let places: Vec<_> =
        alerts.iter().map(|alert| (alert.bug.as_str(), alert.primary(checkout).place)).collect();
    let mut counts = HashMap::new();
    places.iter().for_each(|place| *counts.entry(place).or_insert(0) += 1);
    let hash = |(alert, key): (&Alert<'_>, &(_, FileLine<'_>))| {
        let of_line = || line_hash::of(&checkout.read(key.1.file)?, key.1.line?);
        (counts[key] == 1).then(of_line).flatten().unwrap_or_else(|| alert.hash())
    };
    alerts.iter().zip(&places).map(hash).collect()
}

/// A line of a source file, or another file as a whole.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileLine<'a> {
    file: &'a Path,
    line: Option<u32>,
}

/// One of a finding's sites, a suspect, or a step of a suspect's chain.
struct FlowStep<'a> {
    message: Option<String>,
    tick: Option<Tick>,
    function: Option<&'a str>,
    place: FileLine<'a>,
}

impl<'a> Alert<'a> {
    fn result(&self, checkout: &Checkout, line_hash: String) -> Value {
        let is_mild = self.severity < SeverityLevel::Medium && *self.bug == BugClass::MEMORY_LEAK;
        let mut result = self.extra.clone();
        result["ruleId"] = json!(self.bug);
        result["level"] = json!(if is_mild { "warning" } else { "error" });
        let first = self.suspects.first();
        let message =
            first.map_or_else(|| self.summary.into(), |it| format!("Look first at {it} {}", self.summary));
        result["message"] = json!({ "text": plain_message(&message) });
        result["locations"] = json!([self.primary(checkout).location(checkout)]);
        result["partialFingerprints"] = json!({ "primaryLocationLineHash": line_hash });
        if let Some(key) = self.dedup_key {
            result["partialFingerprints"]["raconteurDedupKey/v1"] = json!(key);
        }
        result["properties"]["severity"] = json!(self.severity);
        result["properties"]["ticks"] = json!(self.ticks);
        if let Some(first) = first {
            result["properties"]["cause_basis"] = json!(first.basis);
        }
        let mut story: Vec<_> = self.steps().collect();
        story.sort_by_key(|step| step.tick);
        let flows = [("From the first suspect to the failure", self.chain()), ("What happened", story)];
        let flow = |(title, steps): &(&str, Vec<FlowStep<'_>>)| {
            let steps: Vec<_> =
                steps.iter().map(|step| json!({ "location": step.location(checkout) })).collect();
            json!({ "message": { "text": title }, "threadFlows": [{ "locations": steps }] })
        };
        let flows: Vec<_> = flows.iter().filter(|(_, steps)| steps.len() > 1).map(flow).collect();
        let related = |(id, suspect): (usize, FlowStep<'_>)| {
            let mut location = suspect.location(checkout);
            location["id"] = json!(id);
            location
        };
        let primary = self.primary(checkout).place;
        let others = (1..).zip(self.suspected()).filter(|(_, suspect)| suspect.place != primary);
        for (member, items) in [("codeFlows", flows), ("relatedLocations", others.map(related).collect())] {
            if !items.is_empty() {
                result[member] = json!(items);
            }
        }
        result
    }

    /// The suspects that have a line, best first.
    fn suspected(&self) -> impl Iterator<Item = FlowStep<'a>> {
        (1..).zip(self.suspects).filter_map(|(n, suspect): (usize, _)| {
            let message = format!("Suspect {n} ({}). {}", suspect.basis.in_words(), suspect.why);
            FlowStep::at_line(&suspect.path, suspect.line, &suspect.function, message)
        })
    }

    /// The first suspect, and its way to the failure.
    fn chain(&self) -> Vec<FlowStep<'a>> {
        let Some(first) = self.suspects.first() else { return Vec::new() };
        let links = first.chain.iter().map(|link| (&link.path, link.line, &link.function, &link.what));
        let steps = [(&first.path, first.line, &first.function, &first.why)].into_iter().chain(links);
        steps
            .filter_map(|(path, line, function, what)| FlowStep::at_line(path, line, function, what.clone()))
            .collect()
    }

    /// The finding's sites.
    fn steps(&self) -> impl Iterator<Item = FlowStep<'a>> {
        self.locations.iter().map(|(key, location)| {
            let in_source = location.path.as_deref().zip(location.line.filter(|&line| line > 0));
            let module = innermost_user_frame(&location.stack).and_then(|frame| frame.module.as_deref());
            let place = match in_source {
                Some((path, line)) => FileLine { file: path.as_ref(), line: Some(line) },
                None => FileLine { file: module.map_or(self.subject, Path::new), line: None },
            };
            let (message, tick) = (Some(key.replace('_', " ")), self.ticks.get(key).copied());
            FlowStep { message, tick, function: location.function.as_deref(), place }
        })
    }

    /// The first suspect, or else site, that can be shown best: a line in the repository, any line, or else a file.
    fn primary(&self, checkout: &Checkout) -> FlowStep<'a> {
        let best = self
            .suspected()
            .chain(self.steps())
            .min_by_key(|step| (step.place.line.is_none(), !checkout.holds(step.place.file)));
        let place = FileLine { file: self.subject, line: None };
        best.unwrap_or(FlowStep { message: None, tick: None, function: None, place })
    }

    /// It leaves out lines, so that it survives edits.
    fn hash(&self) -> String {
        let functions = || {
            let frames = self.locations.iter().flat_map(|(_, location)| &location.stack);
            let names = frames.filter(|frame| frame.is_user).filter_map(|frame| frame.function.as_deref());
            [self.bug.as_str()].into_iter().chain(names).collect::<Vec<_>>().join("\n")
        };
        let identity = self.dedup_key.map_or_else(functions, str::to_owned);
        format!("{:.16}:1", blake3::hash(identity.as_bytes()).to_hex().as_str())
    }
}

impl<'a> FlowStep<'a> {
    fn at_line(
        path: &'a Option<String>,
        line: Option<u32>,
        function: &'a Option<String>,
        message: String,
    ) -> Option<FlowStep<'a>> {
        let place = FileLine { file: path.as_ref()?.as_ref(), line: Some(line.filter(|&line| line > 0)?) };
        Some(FlowStep { message: Some(message), tick: None, function: function.as_deref(), place })
    }

    fn location(&self, checkout: &Checkout) -> Value {
        let mut value = json!({ "physicalLocation": {
            "artifactLocation": checkout.artifact_location(self.place.file),
            "region": { "startLine": self.place.line.unwrap_or(1) },
        } });
        if let Some(message) = &self.message {
            value["message"] = json!({ "text": plain_message(message) });
        }
        if let Some(function) = self.function {
            value["logicalLocations"] = json!([{ "fullyQualifiedName": function, "kind": "function" }]);
        }
        value
    }
}

/// A message's brackets would make links, and its braces placeholders (3.11.5 and 3.11.6).
fn plain_message(text: &str) -> String {
    text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]").replace('{', "{{").replace('}', "}}")
}
