//! The tools that group many inputs into bugs, and read what they stored.

use std::path::PathBuf;
use std::time::Duration;

use raconteur_core::prose::printable;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::mcp::reply::{Result, ToolError, ToolReply};
use crate::mcp::server::ToolCall;
use crate::mcp::target::time_limit;
use crate::mcp::tool::{McpTool, ToolEffect};
use crate::triage::{
    self, DEFAULT_DB, MinimizeOptions, Minimized, RunOptions, Status, TriageOptions, TriageSummary,
    TriagedBug, render,
};

/// Clients give up on a call long before the command line's default.
const MINIMIZING_TIME: Duration = Duration::from_secs(45);

pub fn tools() -> Vec<McpTool> {
    vec![
        McpTool::new(
            "triage",
            ToolEffect::RunsPrograms,
            "Runs many inputs through a program, and groups those that fail by root cause into a ranked list. It \
             also takes logs and traces. Use it on a fuzzer's crashes, and again after a fix to see which bugs \
             are gone. If it is cancelled, the same call goes on from there.",
            run_triage,
        ),
        McpTool::new(
            "findings",
            ToolEffect::ReadsOnly,
            "Lists the ranked bugs that triage and fuzzing have stored. Use it with `bug` for one bug in full.",
            findings,
        ),
        McpTool::new(
            "annotate_finding",
            ToolEffect::Destroys,
            "Sets a stored bug's status, or replaces its note. Use it to record what you made of the bug.",
            annotate,
        ),
        McpTool::new(
            "minimize",
            ToolEffect::RunsPrograms,
            "Writes the smallest input that still shows the same bug. Use it to make a regression test, or when \
             an input is too large to read.",
            minimize,
        ),
    ]
}

/// The program, and how each input is run.
#[derive(Deserialize, JsonSchema)]
pub struct ProgramArgs {
    /// A program, or C and C++ source files to build, and then its arguments, one string each. "@@" stands
    /// for the input's file; without it the input is stdin.
    #[serde(default)]
    command: Vec<String>,
    /// More options for the compiler, one string each.
    #[serde(default)]
    cflags: Vec<String>,
    /// A run of one input that takes longer is a hang. The default is 5.
    timeout_seconds: Option<f64>,
    /// End a run that holds more memory than this. The default is 2048.
    max_memory_mib: Option<std::num::NonZeroU32>,
    /// Exit statuses besides 0 that count as passing.
    #[serde(default)]
    ok_exits: Vec<u8>,
    /// The program's own allocators, such as "pool_alloc=alloc:1" and "pool_free=free:1".
    #[serde(default)]
    allocators: Vec<String>,
    /// Globs of source files and modules that are not the user's code.
    #[serde(default)]
    library_code: Vec<String>,
}

impl ProgramArgs {
    pub fn options(self) -> Result<RunOptions> {
        let mut options = RunOptions::new(self.command);
        options.cflags = self.cflags;
        options.timeout = self.timeout_seconds.map_or(Ok(options.timeout), time_limit)?;
        options.max_memory = self.max_memory_mib.map_or(options.max_memory, |mib| u64::from(mib.get()) << 20);
        options.ok_exits = self.ok_exits.into_iter().map(i32::from).collect();
        options.session.allocators =
            self.allocators.iter().map(|spec| spec.parse()).collect::<Result<_, _>>()?;
        options.session.library_code = self.library_code;
        options.session = options.session.with_configured_allocators()?;
        Ok(options)
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct InStore {
    /// The store's path. The default is findings.db, in the server's folder.
    db: Option<PathBuf>,
}

impl InStore {
    pub fn path(self) -> PathBuf {
        self.db.unwrap_or_else(|| DEFAULT_DB.into())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Triage {
    /// Files and folders of inputs, logs and traces. With none, the inputs of the known bugs are run again.
    #[serde(default)]
    inputs: Vec<PathBuf>,
    #[serde(flatten)]
    program: ProgramArgs,
    #[serde(flatten)]
    store: InStore,
    /// Builds with one name are versions of one program. The default is its file's name and arguments.
    name: Option<String>,
    /// Investigate the inputs that pass, too.
    #[serde(default)]
    all: bool,
    /// Run every input again, though the build is the same.
    #[serde(default)]
    redo: bool,
}

/// A rank, a key or a part of one. Models write a rank as a number, whatever the schema says.
#[derive(JsonSchema)]
#[schemars(transparent)]
struct RankOrKey(String);

impl<'de> Deserialize<'de> for RankOrKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<RankOrKey, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        Ok(RankOrKey(value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FindingsQuery {
    /// Only this bug: its rank or its dedup_key.
    bug: Option<RankOrKey>,
    #[serde(flatten)]
    store: InStore,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Annotate {
    /// Its rank or its dedup_key. Ranks change, so prefer the key.
    bug: RankOrKey,
    /// new, confirmed, fixed or ignored.
    #[schemars(with = "Option<String>")]
    status: Option<Status>,
    /// The new note.
    note: Option<String>,
    #[serde(flatten)]
    store: InStore,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Minimize {
    /// The file that shows a bug. It is only read.
    input: PathBuf,
    /// The new file to write.
    output: PathBuf,
    #[serde(flatten)]
    program: ProgramArgs,
    /// After this long, the smallest input so far is written. The default is 45.
    seconds: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct Bugs {
    /// The most pressing first.
    bugs: Vec<TriagedBug>,
}

async fn run_triage(call: ToolCall, arguments: Triage) -> Result<ToolReply<TriageSummary>> {
    let Triage { inputs, program, store, name, all, redo } = arguments;
    let options =
        TriageOptions { name, all, redo, ..TriageOptions::new(store.path(), inputs, program.options()?) };
    let _turn = call.server.one_off_runs.acquire().await?;
    let value = triage::triage(options, call.progress.clone()).await?;
    let told = render::changes(&value).into_iter().chain(value.notes.iter().cloned());
    let data = told.map(|line| printable(&line) + "\n").collect::<String>() + &in_brief(&value.bugs);
    let advice = match value.unjudged {
        _ if !value.finished => "It was stopped; the same call goes on.",
        0 => what_next(&value.bugs),
        _ => "Some inputs could not be judged, so a bug may have been missed; `notable` says why.",
    };
    Ok(ToolReply { advice: advice.into(), value, data })
}

async fn findings(_: ToolCall, FindingsQuery { bug, store }: FindingsQuery) -> Result<ToolReply<Bugs>> {
    let bugs = tokio::task::spawn_blocking(|| triage::findings(store.path())).await??;
    Ok(match bug {
        Some(RankOrKey(which)) => in_full(triage::select(bugs, &which)?),
        None => ToolReply { data: in_brief(&bugs), advice: what_next(&bugs).into(), value: Bugs { bugs } },
    })
}

async fn annotate(_: ToolCall, Annotate { bug, status, note, store }: Annotate) -> Result<ToolReply<Bugs>> {
    if status.is_none() && note.is_none() {
        return Err(ToolError("give a status or a note".into()));
    }
    let annotate = move || triage::annotate(store.path(), &bug.0, status, note.as_deref());
    Ok(in_full(tokio::task::spawn_blocking(annotate).await??))
}

async fn minimize(call: ToolCall, arguments: Minimize) -> Result<ToolReply<Minimized>> {
    let Minimize { input, output, program, seconds } = arguments;
    let time = seconds.map_or(Ok(MINIMIZING_TIME), duration)?;
    let options = MinimizeOptions { input, output, run: program.options()?, time };
    let _turn = call.server.one_off_runs.acquire().await?;
    let value = triage::minimize(options, call.progress.clone()).await?;
    let advice = if value.finished { "" } else { "To go on, minimize the output." }.into();
    Ok(ToolReply { data: printable(&value.to_string()), value, advice })
}

pub fn duration(seconds: f64) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(seconds).ok().filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| ToolError("seconds must be above 0".into()))
}

pub fn in_brief(bugs: &[TriagedBug]) -> String {
    let line = |bug: &TriagedBug| {
        let [rank, severity, class, place, inputs, _, basis, state] = render::row(bug);
        let facts = format!("{severity}, {basis}, {state}; inputs: {inputs}");
        printable(&format!("{rank}. {class} at {place} ({facts}). {}", bug.summary)) + "\n"
    };
    bugs.iter().map(line).collect()
}

pub fn what_next(bugs: &[TriagedBug]) -> &'static str {
    match bugs {
        [] => "No bug has been found.",
        _ => "Call findings with a rank as `bug` for its inputs and its trace.",
    }
}

fn in_full(bug: TriagedBug) -> ToolReply<Bugs> {
    let further = |trace| format!("To look further, call rcr_open with the target {trace:?}.");
    let advice = bug.trace.as_ref().map(further).unwrap_or_default();
    ToolReply { data: render::details(&bug), advice, value: Bugs { bugs: vec![bug] } }
}
