//! `raconteur schema`.

use clap::Args;
use color_eyre::Result;
use raconteur_analysis::logs::LogFinding;
use raconteur_core::model::AnalysisReport;
use raconteur_core::model::schema::{of_input, of_output};
use raconteur_session::{ClaimList, Operation, Verification};
use serde_json::{Map, Value as Json, json};

use super::exit::WrongCall;
use super::output::print_json;
use crate::pairing::Exported;
use crate::triage::{FuzzStatus, Minimized, TriageSummary, TriagedBug};

type Describe = fn() -> Json;

/// The JSON that commands write or read. An operation of the same name is `exec.NAME`.
const DOCUMENTS: &[(&str, Describe)] = &[
    ("report", of_output::<AnalysisReport>),
    ("export", of_output::<Exported>),
    ("claims", of_input::<ClaimList>),
    ("verify", of_output::<Verification>),
    ("parse-log", of_output::<Vec<LogFinding>>),
    ("triage", of_output::<TriageSummary>),
    ("findings", of_output::<Vec<TriagedBug>>),
    ("minimize", of_output::<Minimized>),
    ("fuzz", of_output::<FuzzStatus>),
];

#[derive(Debug, Args)]
pub struct SchemaArgs {
    /// A document such as report or export, or exec.OPERATION [default: one object that holds all]
    name: Option<String>,
}

pub fn run(args: &SchemaArgs) -> Result<()> {
    let documents = DOCUMENTS.iter().map(|&(name, schema)| (name.to_owned(), schema()));
    let lines = Operation::all().iter().map(|row| (format!("exec.{}", row.name()), row.outcome_schema()));
    let all: Map<String, Json> = documents.chain(lines).collect();
    let Some(name) = &args.name else { return Ok(print_json(&json!(all))?) };
    let schema = all.get(name).or_else(|| all.get(&format!("exec.{name}"))).ok_or_else(|| {
        let names: Vec<_> = DOCUMENTS.iter().map(|&(name, _)| name).collect();
        WrongCall(format!("there is no schema {name:?}; give {} or exec.OPERATION", names.join(", ")))
    })?;
    Ok(print_json(schema)?)
}
