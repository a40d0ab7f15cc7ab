//! The tools that answer about a whole run in one call, and keep no session.

use raconteur_core::model::AnalysisReport;
use raconteur_session::{AllocatorSuggestions, Answer, OutputLines, Session};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::mcp::reply::{Reply, Result};
use crate::mcp::server::Call;
use crate::mcp::target::{self, Reading, Run};
use crate::mcp::tool::{Effect, Tool};

const LAST_LINES: usize = 10;

pub fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "narrate_run",
            Effect::RunsPrograms,
            "Runs a native program once and tells the root cause of its crash, hang or memory error, with \
             source lines. Use this first, whenever you need to know why a program fails.",
            narrate_run,
        ),
        Tool::new(
            "analyze_trace",
            Effect::ReadsOnly,
            "Tells the root cause in a run that is recorded already. Use it when you have a trace or a core \
             file, and not a program to run.",
            analyze_trace,
        ),
        Tool::new(
            "suggest_allocators",
            Effect::RunsPrograms,
            "Finds the functions of a program that behave like allocators. Use it when a program has its own \
             pool or arena, and give what it finds as `allocators` to analyze_trace.",
            suggest_allocators,
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NarrateRun {
    /// The program's path, or its name on PATH. A trace will do too.
    binary: String,
    #[serde(flatten)]
    run: Run,
    #[serde(flatten)]
    reading: Reading,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AnalyzeTrace {
    /// The path of a trace or a core file.
    trace: String,
    #[serde(flatten)]
    reading: Reading,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SuggestAllocators {
    /// A trace, or a program to record first.
    target: String,
    #[serde(flatten)]
    run: Run,
    #[serde(flatten)]
    reading: Reading,
}

#[derive(Serialize, JsonSchema)]
struct Story {
    #[serde(flatten)]
    report: AnalysisReport,
    /// The last lines that the process printed. A core file has none.
    output: Option<OutputLines>,
}

#[derive(Serialize, JsonSchema)]
struct Suggestions {
    #[serde(flatten)]
    found: AllocatorSuggestions,
    /// The trace, for analyze_trace.
    trace: String,
}

async fn narrate_run(call: Call, arguments: NarrateRun) -> Result<Reply<Story>> {
    target::with_session(&call, &arguments.binary, Some(arguments.run), arguments.reading, tell).await
}

async fn analyze_trace(call: Call, arguments: AnalyzeTrace) -> Result<Reply<Story>> {
    target::with_session(&call, &arguments.trace, None, arguments.reading, tell).await
}

/// The conclusion comes last, as in `raconteur report`, and the output first.
async fn tell(session: &mut Session) -> Result<Reply<Story>> {
    let report = session.report().await?;
    let last = |all: OutputLines| session.output(all.total.saturating_sub(LAST_LINES)..all.total);
    let output = session.output(0..0).and_then(last).ok();
    let mut data = String::new();
    for line in output.iter().flat_map(|output| &output.items) {
        data += &format!("{}: {:.200}\n", line.stream, raconteur_core::prose::printable(&line.text));
    }
    data += &report.to_string();
    if let Some(cause) = &report.root_cause {
        data +=
            &format!("Root cause: {} at {}, tick {}. {}\n", report.bug, cause.site, cause.tick, cause.why);
    }
    let moments: Vec<_> = report.ticks.iter().map(|(key, tick)| format!("{key} {tick}")).collect();
    let seek = if moments.is_empty() || output.is_none() {
        String::new()
    } else {
        format!(", then rcr_seek to a tick: {}", moments.join(", "))
    };
    let advice = format!("To look further, call rcr_open with the target {:?}{seek}.", report.trace);
    Ok(Reply { value: Story { report, output }, advice, data })
}

async fn suggest_allocators(call: Call, arguments: SuggestAllocators) -> Result<Reply<Suggestions>> {
    target::with_session(&call, &arguments.target, Some(arguments.run), arguments.reading, suggest).await
}

async fn suggest(session: &mut Session) -> Result<Reply<Suggestions>> {
    let found = session.suggest_allocators().await?;
    let trace = session.target_path().unwrap_or_default().to_string_lossy().into_owned();
    let (data, advice) = (format!("{}\n{found}", found.sentence()), format!("The trace is {trace:?}."));
    Ok(Reply { value: Suggestions { found, trace }, advice, data })
}
