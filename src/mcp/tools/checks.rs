//! The tools that judge what the agent brings: a log, or claims.

use raconteur_analysis::logs::{LogFinding, parse_log};
use raconteur_core::model::Claim;
use raconteur_session::{Session, Verification};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::mcp::reply::{Result, ToolReply};
use crate::mcp::server::ToolCall;
use crate::mcp::target::{self, AnalysisArgs};
use crate::mcp::tool::{McpTool, ToolEffect};

const MOST_FINDINGS: usize = 200;

pub fn tools() -> Vec<McpTool> {
    vec![
        McpTool::new(
            "parse_sanitizer_output",
            ToolEffect::ReadsOnly,
            "Reads the reports of sanitizers, glibc, libFuzzer and Rust panics out of a log, and gives each \
             one's bug and source lines. Use it when you have a log, and cannot run the program.",
            parse,
        ),
        McpTool::new(
            "verify",
            ToolEffect::ReadsOnly,
            "Replays a trace and says which claims hold. A claim is that at a tick, an expression has a value. \
             Use it to check your explanation, or the report's, before you give it.",
            verify,
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Log {
    /// The log. Other lines may lie between the reports.
    text: String,
}

#[derive(Serialize, JsonSchema)]
struct LogFindings {
    /// The first 200, in the log's order.
    findings: Vec<LogFinding>,
    /// How many the log holds.
    total: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Verify {
    /// The trace's path.
    trace: String,
    /// The default is those of the trace's report and marks.
    claims: Option<Vec<Claim>>,
    #[serde(flatten)]
    analysis: AnalysisArgs,
}

async fn parse(_: ToolCall, Log { text }: Log) -> Result<ToolReply<LogFindings>> {
    let read = move || {
        let mut all = parse_log(text.as_bytes());
        let findings: Vec<_> = all.by_ref().take(MOST_FINDINGS).collect::<Result<_, _>>()?;
        std::io::Result::Ok(LogFindings { total: findings.len() + all.count(), findings })
    };
    let value = tokio::task::spawn_blocking(read).await??;
    let line = |found: &LogFinding| format!("line {}: {}. {}\n", found.log_line, found.bug, found.summary);
    let advice = match value.total {
        0 => "The text holds no report. If you can run the program, call narrate_run.".into(),
        1..=MOST_FINDINGS => {
            "A log shows only the stacks that were printed; narrate_run finds the rest.".into()
        }
        total => {
            format!("[These are the first {MOST_FINDINGS} of {total}; send the rest of the log for more.]")
        }
    };
    Ok(ToolReply { data: value.findings.iter().map(line).collect(), value, advice })
}

async fn verify(call: ToolCall, arguments: Verify) -> Result<ToolReply<Verification>> {
    let Verify { trace, claims, analysis } = arguments;
    let check = async |session: &mut Session| match claims {
        Some(claims) => Ok(session.verify(claims).await?),
        None => {
            session.report().await?;
            Ok(session.verify_known().await?)
        }
    };
    let value: Verification = target::with_session(&call, &trace, None, analysis, check).await?;
    let advice = if value.all_hold { "" } else { "Do not repeat a claim that does not hold." }.into();
    Ok(ToolReply { data: value.to_string(), value, advice })
}
