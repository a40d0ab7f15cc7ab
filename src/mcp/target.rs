//! From a tool's arguments to a session. A program is recorded first, away from the protocol.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use raconteur_core::model::Pid;
use raconteur_core::scratch::ScratchDir;
use raconteur_core::trace::Trace;
use raconteur_session::recording::{self, Program, RecordOptions};
use raconteur_session::{Session, SessionOptions, Target};
use schemars::JsonSchema;
use serde::Deserialize;

use super::reply::{Result, ToolError};
use super::server::ToolCall;

const MAX_TIME_LIMIT: Duration = Duration::from_secs(3600);
/// A program that prints without end would otherwise fill the disk within its time limit.
const MAX_TRACE_BYTES: u64 = 2 << 30;

/// How to run a program.
#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct RunArgs {
    /// The program's arguments, one string each. No shell reads them.
    #[serde(default)]
    args: Vec<String>,
    /// Text for the program's standard input, which is otherwise empty.
    stdin: Option<String>,
    /// A file for its standard input, in place of `stdin`.
    stdin_file: Option<PathBuf>,
    /// End the program after this many seconds, and treat that as a hang.
    timeout_seconds: Option<f64>,
}

/// How to read a run.
#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct AnalysisArgs {
    /// The process to look at, if not the one that crashed.
    pid: Option<i32>,
    /// The program's own allocators, such as "pool_alloc=alloc:1" and "pool_free=free:1".
    #[serde(default)]
    allocators: Vec<String>,
    /// Globs of source files and modules that are not the user's code.
    #[serde(default)]
    library_code: Vec<String>,
    /// The trace of a run of the same build that passed. It sharpens the ranking of suspects.
    passing: Option<PathBuf>,
    /// Lift the limits on the time and the counts of a report's checks.
    #[serde(default)]
    check_whole_run: bool,
    /// Source folders that have moved since the build, each as "FROM=TO".
    #[serde(default)]
    source_map: Vec<String>,
    /// More folders in which to look for separate debug files.
    #[serde(default)]
    debug_dirs: Vec<PathBuf>,
    /// The program of a core file or a running process, if it is not where it was.
    executable: Option<PathBuf>,
}

impl AnalysisArgs {
    pub fn options(self) -> Result<SessionOptions> {
        let mut options = SessionOptions::default();
        options.allocators = self.allocators.iter().map(|spec| spec.parse()).collect::<Result<_, _>>()?;
        (options.pid, options.library_code) = (self.pid.map(Pid), self.library_code);
        (options.passing, options.check_whole_run) = (self.passing, self.check_whole_run);
        (options.debug_dirs, options.executable) = (self.debug_dirs, self.executable);
        for pair in &self.source_map {
            let wrong = || ToolError(format!("{pair:?} in source_map is not FROM=TO; name both folders"));
            options
                .source_map
                .push(pair.split_once('=').map(|(from, to)| (from.into(), to.into())).ok_or_else(wrong)?);
        }
        Ok(options.with_configured_allocators()?)
    }
}

/// Opens a TARGET as the command line does. With no `run`, a program is refused.
pub async fn open(
    call: &ToolCall,
    name: &str,
    run: Option<RunArgs>,
    analysis: AnalysisArgs,
) -> Result<Session> {
    let options = analysis.options()?;
    let is_run_described = run.as_ref().is_some_and(|run| *run != RunArgs::default());
    let target = match (resolve(name, run.as_ref()).await?, run) {
        (Target::Program(program), Some(run)) => Target::Trace(record(call, program, run).await?),
        (Target::Program(_), None) => {
            return Err(ToolError(format!("{name} is a program, not a trace; narrate_run records it")));
        }
        _ if is_run_described => {
            let advice = "leave out args, stdin, stdin_file and timeout_seconds";
            return Err(ToolError(format!("{name} has run already; {advice}")));
        }
        (target, _) => target,
    };
    let mut session = target.open(options, call.progress.clone()).await?;
    session.give_to_agent();
    Ok(session)
}

/// Opens a target for the length of one call.
pub async fn with_session<T>(
    call: &ToolCall,
    name: &str,
    run: Option<RunArgs>,
    analysis: AnalysisArgs,
    work: impl AsyncFnOnce(&mut Session) -> Result<T>,
) -> Result<T> {
    let _turn = call.server.one_off_runs.acquire().await?;
    call.progress.check()?;
    let mut session = open(call, name, run, analysis).await?;
    let outcome = work(&mut session).await;
    session.close().await;
    outcome
}

async fn resolve(name: &str, run: Option<&RunArgs>) -> Result<Target> {
    let args: Vec<OsString> = run.iter().flat_map(|run| &run.args).map(OsString::from).collect();
    let path = PathBuf::from(name);
    let is_relative = path.is_relative();
    let find = move || match Target::resolve(path.as_os_str(), &args) {
        // Models leave out the `./` of a program that they have just built.
        Err(_) if is_relative && path.is_file() => {
            Target::resolve(Path::new(".").join(path).as_os_str(), &args)
        }
        found => found,
    };
    let target = tokio::task::spawn_blocking(find).await?;
    // A client starts the server in a folder of its own choosing, which the agent may not know.
    target.map_err(|error| match std::env::current_dir() {
        Ok(folder) if is_relative => ToolError(format!("{error} (the server runs in {})", folder.display())),
        _ => error.into(),
    })
}

async fn record(call: &ToolCall, program: Program, run: RunArgs) -> Result<Trace> {
    let timeout = run.timeout_seconds.map_or(Ok(call.server.settings.time_limit), time_limit)?;
    let scratch = ScratchDir::new()?;
    let typed = scratch.path().join("stdin");
    let stdin = match (run.stdin, run.stdin_file) {
        (Some(_), Some(_)) => return Err(ToolError("give stdin or stdin_file, not both".into())),
        (Some(text), None) => std::fs::write(&typed, text).map(|()| Some(typed))?,
        (None, Some(file)) if !file.is_file() => {
            return Err(ToolError(format!("stdin_file {} is not a file; check the path", file.display())));
        }
        (None, file) => file,
    };
    let options = RecordOptions {
        stdin,
        timeout: Some(timeout),
        max_size: Some(MAX_TRACE_BYTES),
        detached: true,
        ..RecordOptions::default()
    };
    Ok(recording::record_unattended(program, options, &call.progress).await?)
}

pub fn time_limit(seconds: f64) -> Result<Duration> {
    let limit = Duration::try_from_secs_f64(seconds).ok();
    limit.filter(|limit| !limit.is_zero() && *limit <= MAX_TIME_LIMIT).ok_or_else(|| {
        ToolError(format!("timeout_seconds must be above 0 and at most {}", MAX_TIME_LIMIT.as_secs()))
    })
}
