//! What code scanning shows beside each alert: what its class means, and what to do about it.

use serde_json::{Value, json};

use crate::model::{BugClass, FOLLOW_PATH, SeverityLevel, Weakness};

const TO_SEE_IT: &str = "To step back from the failure to its cause, open the run's trace with `raconteur replay TRACE`, \
    or a triaged bug with `raconteur findings`.";

/// `severity` is that of the worst result, since a result cannot have a score of its own.
pub fn describe(bug: &BugClass, severity: SeverityLevel) -> Value {
    let (cwe, meaning, advice) = match bug.weakness() {
        Some(Weakness { cwe, meaning, advice }) => (Some(cwe), meaning, advice),
        None => (None, "The program failed.", FOLLOW_PATH),
    };
    // GitHub's grades begin at 0.1, 4.0, 7.0 and 9.0.
    let score = match severity {
        SeverityLevel::None | SeverityLevel::Low => "2.5",
        SeverityLevel::Medium => "5.5",
        SeverityLevel::High => "8.0",
        SeverityLevel::Critical => "9.5",
    };
    let tags = ["security".into()].into_iter().chain(cwe.map(|cwe| format!("external/cwe/cwe-{cwe:03}")));
    let help = format!("{meaning} {advice}\n\n{TO_SEE_IT}");
    json!({
        "id": bug,
        "shortDescription": { "text": bug.as_str().replace('-', " ") },
        "fullDescription": { "text": meaning },
        "help": { "text": help, "markdown": help },
        "properties": { "tags": tags.collect::<Vec<String>>(), "security-severity": score },
    })
}
