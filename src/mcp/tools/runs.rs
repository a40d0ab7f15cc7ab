//! The tools that answer about a whole run in one call, and keep no session.

use raconteur_core::model::AnalysisReport;
use raconteur_core::prose::printable;
use raconteur_session::{AllocatorSuggestions, Answer, OutputLines, Session};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::mcp::reply::{Result, ToolReply};
use crate::mcp::server::ToolCall;
use crate::mcp::target::{self, AnalysisArgs, RunArgs};
use crate::mcp::tool::{McpTool, ToolEffect};

const LAST_LINES: usize = 10;

pub fn tools() -> Vec<McpTool> {
    vec![
        McpTool::new(
            "narrate_run",
            ToolEffect::RunsPrograms,
            "Runs a native program once and tells the root cause of its crash, hang or memory error, with \
             source lines. Use this first, whenever you need to know why a program fails.",
            narrate_run,
        ),
        McpTool::new(
            "analyze_trace",
            ToolEffect::ReadsOnly,
            "Tells the root cause in a run that is recorded already. Use it when you have a trace or a core \
             file, and not a program to run.",
            analyze_trace,
        ),
        McpTool::new(
            "suggest_allocators",
            ToolEffect::RunsPrograms,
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
    run: RunArgs,
    #[serde(flatten)]
    analysis: AnalysisArgs,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AnalyzeTrace {
    /// The path of a trace or a core file.
    trace: String,
    #[serde(flatten)]
    analysis: AnalysisArgs,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SuggestAllocators {
    /// A trace, or a program to record first.
    target: String,
    #[serde(flatten)]
    run: RunArgs,
    #[serde(flatten)]
    analysis: AnalysisArgs,
}

#[derive(Serialize, JsonSchema)]
struct RunReport {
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

async fn narrate_run(call: ToolCall, arguments: NarrateRun) -> Result<ToolReply<RunReport>> {
    target::with_session(&call, &arguments.binary, Some(arguments.run), arguments.analysis, tell).await
}

async fn analyze_trace(call: ToolCall, arguments: AnalyzeTrace) -> Result<ToolReply<RunReport>> {
    target::with_session(&call, &arguments.trace, None, arguments.analysis, tell).await
}

/// The suspects come first, since a long text is cut. Then come the output and the narration.
async fn tell(session: &mut Session) -> Result<ToolReply<RunReport>> {
    let report = session.report().await?;
    let last = |all: OutputLines| session.output(all.total.saturating_sub(LAST_LINES)..all.total);
    let output = session.output(0..0).and_then(last).ok();
    let mut data = String::new();
    for (n, suspect) in (1..).zip(&report.suspects) {
        let label = if n == 1 { format!("{}. Look first at", report.bug) } else { format!("Suspect {n}:") };
        data += &(printable(&format!("{label} {suspect} It ran at tick {}.", suspect.tick)) + "\n");
    }
    for line in output.iter().flat_map(|output| &output.items) {
        data += &format!("{}: {:.200}\n", line.stream, printable(&line.text));
    }
    data += &report.to_string();
    let first = report.suspects.first().map(|first| format!("the first suspect {}", first.tick));
    let moments: Vec<_> =
        first.into_iter().chain(report.ticks.iter().map(|(key, tick)| format!("{key} {tick}"))).collect();
    let mut seek = String::new();
    if !moments.is_empty() && output.is_some() {
        seek = format!(", then rcr_seek to a tick: {}", moments.join(", "));
    }
    let advice = format!("To look further, call rcr_open with the target {:?}{seek}.", report.trace);
    Ok(ToolReply { value: RunReport { report, output }, advice, data })
}

async fn suggest_allocators(call: ToolCall, arguments: SuggestAllocators) -> Result<ToolReply<Suggestions>> {
    target::with_session(&call, &arguments.target, Some(arguments.run), arguments.analysis, suggest).await
}

async fn suggest(session: &mut Session) -> Result<ToolReply<Suggestions>> {
    let found = session.suggest_allocators().await?;
    let trace = session.target_path().unwrap_or_default().to_string_lossy().into_owned();
    let (data, advice) = (format!("{}\n{found}", found.sentence()), format!("The trace is {trace:?}."));
    Ok(ToolReply { value: Suggestions { found, trace }, advice, data })
}
