//! From `launch` or `attach` to an open session.
//!
//! A program is recorded to its end first. That goes on beside the requests, so that `pause` can end the
//! recording of a program that hangs, and open what there is of it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use raconteur_core::model::Progress;
use raconteur_core::trace::Trace;
use raconteur_core::{Error, Result};
use raconteur_session::recording::{self, Program, RecordOptions, RunOutcome, cut_short};
use raconteur_session::{SessionOptions, Target};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio::task::{JoinHandle, spawn_blocking};

use super::adapter::Adapter;
use super::debuggee::Debuggee;
use super::editor::{Editor, Request, path_in};
use super::first_stop::FirstStop;
use super::jobs::{Job, OnPause};
use super::program_output;
use super::shared_cursor::SharedCursor;

/// `launch` waits this long for a recording, so that a short one's errors and breakpoints are known in its answer.
/// Neovim warns of an adapter that is silent for twice as long.
const BRIEF_RECORDING: Duration = Duration::from_secs(2);

/// What to open, and how.
pub struct Plan {
    pub target: Target,
    pub recording: RecordOptions,
    pub session: SessionOptions,
}

/// Makes the plan for a TARGET, its arguments and some options of the command line.
pub type Planner = fn(Option<OsString>, Vec<OsString>, Vec<String>) -> Result<Plan>;

/// Editors add keys of their own, so unknown ones are no mistake.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Launch {
    program: Option<String>,
    args: Option<Words>,
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
    options: Option<Words>,
    process_id: Option<Json>,
    join: Option<Json>,
    stop_on_entry: Option<bool>,
    report: Option<bool>,
}

/// Helix can ask its user only for strings.
#[derive(Deserialize)]
#[serde(untagged, expecting = "`args` and `options` are each a list of strings, or one string")]
enum Words {
    List(Vec<String>),
    Line(String),
}

fn words(given: Option<Words>) -> Result<Vec<String>> {
    match given {
        None => Ok(Vec::new()),
        Some(Words::List(words)) => Ok(words),
        Some(Words::Line(line)) => shlex::split(&line)
            .ok_or_else(|| Error::invalid(format!("a quote is not closed in `{line}`; close it"))),
    }
}

/// A recording under way.
pub struct Recorder {
    task: JoinHandle<Result<Trace>>,
    options: SessionOptions,
    _job: Job,
}

impl Recorder {
    pub async fn finished(&mut self) -> Result<Trace> {
        (&mut self.task).await.map_err(refusal)?
    }
}

pub fn refusal(why: impl ToString) -> Error {
    Error::Invalid(why.to_string())
}

impl Adapter {
    pub async fn launch(&mut self, request: &Request, job: &Job) -> Result<Json> {
        if self.recorder.is_some() || self.debuggee.is_some() {
            return Err(refusal("a target is open already; start another adapter for the next"));
        }
        let launch: Launch = request.arguments()?;
        let (on_entry, with_report) = (launch.stop_on_entry == Some(true), launch.report != Some(false));
        self.first_stop = Some(FirstStop { on_entry, with_report });
        if let Some(which) = launch.join.as_ref().filter(|&which| *which != false) {
            job.begin("Joining the UI");
            let (ui, session) = SharedCursor::join(which, &job.progress).await?;
            let mut debuggee = Debuggee::new(self, session, None);
            debuggee.ui = Some(ui);
            self.adopt(debuggee).await;
            return Ok(Json::Null);
        }
        let Plan { target, recording, session } = self.plan(launch).await?;
        job.progress.check()?;
        let Target::Program(program) = target else {
            job.begin("Opening");
            self.open(target, session, job.progress.clone()).await?;
            self.debuggee.iter().for_each(|it| program_output::show_recorded(&it.session, &self.editor));
            return Ok(Json::Null);
        };
        let job = self.jobs.begin("Recording", OnPause::Cancel);
        let task = tokio::spawn(record(program, recording, self.editor.clone(), job.progress.clone()));
        let recorder = self.recorder.insert(Recorder { task, options: session, _job: job });
        match tokio::time::timeout(BRIEF_RECORDING, recorder.finished()).await {
            Ok(recorded) => self.open_recorded(recorded).await?,
            Err(_) => self.editor.say("Recording the program to its end. Pause to end the recording now."),
        }
        Ok(Json::Null)
    }

    async fn plan(&self, launch: Launch) -> Result<Plan> {
        let mut variables: Vec<(OsString, OsString)> = Vec::new();
        if let Some(folder) = launch.cwd.as_deref().filter(|folder| !folder.is_empty()).map(path_in) {
            let entered = std::env::set_current_dir(&folder).and_then(|()| std::env::current_dir());
            let wrong = |why| refusal(format!("cannot enter {}: {why}; check `cwd`", folder.display()));
            variables.push(("PWD".into(), entered.map_err(wrong)?.into()));
        }
        for (name, value) in launch.env.unwrap_or_default() {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(refusal(format!("{name:?} cannot be set so; check `env`")));
            }
            variables.retain(|(set, _)| *set != *name);
            variables.push((name.into(), value.into()));
        }
        let (args, mut options) = (words(launch.args)?, words(launch.options)?);
        if let Some(pid) = launch.process_id {
            options.push(format!("--attach={}", pid.to_string().trim_matches('"')));
        }
        // An editor's user means the file in the working folder, with or without `./`.
        let program = launch.program.as_deref().map(path_in);
        let program = program.map(|path| if path.is_file() { Path::new(".").join(path) } else { path });
        let (planner, args) = (self.planner, args.into_iter().map(OsString::from).collect());
        let planned = spawn_blocking(move || planner(program.map(OsString::from), args, options));
        let mut plan = planned.await.map_err(refusal)??;
        // Nobody waits for it in a terminal.
        plan.recording =
            RecordOptions { variables, detached: true, forward_signals: false, ..plan.recording };
        Ok(plan)
    }

    pub async fn open_recorded(&mut self, recorded: Result<Trace>) -> Result<()> {
        let options = self.recorder.take().map(|recorder| recorder.options).unwrap_or_default();
        if self.jobs.is_closing() {
            return Err(Error::Cancelled);
        }
        let job = self.jobs.begin("Opening", OnPause::Nothing);
        self.open(Target::Trace(recorded?), options, job.progress.clone()).await
    }

    async fn open(&mut self, target: Target, options: SessionOptions, progress: Progress) -> Result<()> {
        let trace = if let Target::Trace(trace) = &target { Some(trace.clone()) } else { None };
        if let Some(ending) = trace.as_ref().and_then(cut_short) {
            self.editor.say(format_args!("The recording was {}.", RunOutcome(ending)));
        }
        let session = target.open(options.with_configured_allocators()?, progress).await?;
        self.adopt(Debuggee::new(self, session, trace)).await;
        Ok(())
    }

    async fn adopt(&mut self, debuggee: Debuggee) {
        let debuggee = self.debuggee.insert(debuggee);
        debuggee.session.warm_up();
        if !debuggee.session.capabilities().past {
            self.editor.event("capabilities", json!({"capabilities": {"supportsStepBack": false}}));
        }
        self.breakpoints.set_pending(debuggee).await;
    }
}

async fn record(
    program: Program,
    options: RecordOptions,
    editor: Editor,
    progress: Progress,
) -> Result<Trace> {
    let (stdio, output) = program_output::show_live(&editor).map_err(refusal)?;
    let recording = spawn_blocking(move || recording::record(&program, &options, stdio, &progress)).await;
    output.await;
    let recording = recording.map_err(refusal)?.map_err(refusal)?;
    recording.notices.iter().for_each(|notice| editor.say(notice));
    editor.say(format_args!(
        "The run is in {}: {}.",
        recording.path.display(),
        RunOutcome(&recording.ending)
    ));
    Ok(Trace::open(&recording.path)?)
}
