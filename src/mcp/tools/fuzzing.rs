//! The tools that start a fuzzer, follow it and stop it.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use raconteur_core::prose::printable;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::triage::{InStore, ProgramArgs, duration, in_brief, what_next};
use crate::mcp::reply::{Result, ToolError, ToolReply};
use crate::mcp::server::ToolCall;
use crate::mcp::tool::{McpTool, ToolEffect};
use crate::triage::{FuzzOptions, FuzzPhase, FuzzRun, FuzzStatus, Fuzzer};

const DEFAULT_WAIT_SECONDS: u32 = 20;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub fn tools() -> Vec<McpTool> {
    vec![
        McpTool::new(
            "fuzz_start",
            ToolEffect::RunsPrograms,
            "Starts libFuzzer or AFL++ in the background, and explains each crash as it appears. `command` is the \
             harness: source files that define LLVMFuzzerTestOneInput, or a built one. Use it to look for bugs \
             when you have no failing input.",
            start,
        ),
        McpTool::new(
            "fuzz_poll",
            ToolEffect::ReadsOnly,
            "Waits for a new bug or the end of fuzzing, and gives the speed, the coverage and the bugs so far. Use \
             it after fuzz_start.",
            poll,
        ),
        McpTool::new(
            "fuzz_stop",
            ToolEffect::Changes,
            "Ends fuzzing. The corpus, the crashes and the findings are kept. Use it when you have seen enough.",
            stop,
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FuzzStart {
    #[serde(flatten)]
    program: ProgramArgs,
    #[serde(flatten)]
    store: InStore,
    /// How long to fuzz. The default is 60.
    seconds: Option<f64>,
    /// libfuzzer or afl. The default is the one that the program is built for, and for sources libfuzzer.
    #[schemars(with = "Option<String>")]
    fuzzer: Option<Fuzzer>,
    /// Stop once this many different bugs have been seen.
    max_bugs: Option<NonZeroUsize>,
    /// Files and folders to start from. They are only read.
    #[serde(default)]
    inputs: Vec<PathBuf>,
    /// A folder to start from and add to, if not the one beside the store.
    corpus: Option<PathBuf>,
    /// A dictionary of tokens, in the fuzzers' format.
    dictionary: Option<PathBuf>,
    /// Seeds the fuzzer's random numbers.
    seed: Option<u32>,
    /// How many fuzzers to run at once. The default is 1.
    jobs: Option<NonZeroUsize>,
    /// More options for the fuzzer, such as "-max_len=64".
    #[serde(default)]
    fuzzer_args: Vec<String>,
    /// Builds with one name are versions of one program. The default is its file's name and arguments.
    name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FuzzPoll {
    /// From fuzz_start.
    fuzz_id: String,
    /// Answer after this long, if nothing happens first. The default is 20.
    wait_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FuzzStop {
    /// From fuzz_start.
    fuzz_id: String,
}

#[derive(Serialize, JsonSchema)]
struct Fuzzing {
    /// For fuzz_poll and fuzz_stop.
    fuzz_id: String,
    #[serde(flatten)]
    status: FuzzStatus,
}

/// It answers once the harness is built, so that a compiler's error is this call's.
async fn start(call: ToolCall, start: FuzzStart) -> Result<ToolReply<Fuzzing>> {
    let defaults = FuzzOptions::new(start.store.path(), start.program.options()?);
    let fuzz_id = call.server.fuzz_runs.start(FuzzOptions {
        name: start.name,
        fuzzer: start.fuzzer,
        time: start.seconds.map_or(Ok(defaults.time), duration)?,
        max_bugs: start.max_bugs,
        corpus: start.corpus,
        seeds: start.inputs,
        dictionary: start.dictionary,
        seed: start.seed,
        jobs: start.jobs.unwrap_or(defaults.jobs),
        fuzzer_args: start.fuzzer_args,
        ..defaults
    })?;
    let run = call.server.fuzz_runs.get(&fuzz_id)?;
    let is_built = |status: &FuzzStatus| status.phase != FuzzPhase::Building;
    // Nobody would learn its id.
    let status = wait(&call, &run, DEFAULT_WAIT_SECONDS, is_built).await.inspect_err(|_| run.stop())?;
    status.error.clone().map_or(Ok(tell(fuzz_id, status)), |why| Err(ToolError(why)))
}

async fn poll(call: ToolCall, FuzzPoll { fuzz_id, wait_seconds }: FuzzPoll) -> Result<ToolReply<Fuzzing>> {
    let run = call.server.fuzz_runs.get(&fuzz_id)?;
    let known = run.status().bugs.len();
    let status =
        wait(&call, &run, wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS), |now| now.bugs.len() > known).await?;
    Ok(tell(fuzz_id, status))
}

async fn stop(call: ToolCall, FuzzStop { fuzz_id }: FuzzStop) -> Result<ToolReply<Fuzzing>> {
    let run = call.server.fuzz_runs.get(&fuzz_id)?;
    run.stop();
    run.ended().await;
    Ok(tell(fuzz_id, run.status()))
}

async fn wait(
    call: &ToolCall,
    run: &FuzzRun,
    seconds: u32,
    is_news: impl Fn(&FuzzStatus) -> bool,
) -> Result<FuzzStatus> {
    let (began, patience) = (Instant::now(), Duration::from_secs(seconds.into()));
    while !run.has_ended() && !is_news(&run.status()) && began.elapsed() < patience {
        call.progress.check()?;
        call.progress.report(began.elapsed().as_secs(), seconds.into());
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
    Ok(run.status())
}

fn tell(fuzz_id: String, status: FuzzStatus) -> ToolReply<Fuzzing> {
    let remarks = status.error.iter().chain(&status.notes).map(|line| printable(line) + "\n");
    let data = format!("{status}.\n{}{}", remarks.collect::<String>(), in_brief(&status.bugs));
    let advice = match status.phase {
        FuzzPhase::Building | FuzzPhase::Fuzzing => {
            format!("It is running; call fuzz_poll or fuzz_stop with the fuzz_id {fuzz_id:?}.")
        }
        FuzzPhase::Finished => format!("It has ended. {}", what_next(&status.bugs)),
        FuzzPhase::Failed => "It failed; mend the cause, and call fuzz_start again.".into(),
    };
    ToolReply { value: Fuzzing { fuzz_id, status }, advice, data }
}
