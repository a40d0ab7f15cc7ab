//! Takes requests in order, and hands each to its handler.

use std::future::pending;

use raconteur_core::{Error, Result};
use serde_json::{Value as Json, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::Queued;
use super::breakpoints::Breakpoints;
use super::debuggee::Debuggee;
use super::editor::{Editor, Request};
use super::first_stop::FirstStop;
use super::jobs::{Job, Jobs};
use super::launch::{Planner, Recorder};
use super::moves::is_move;

pub struct Adapter {
    pub editor: Editor,
    pub jobs: Jobs,
    pub planner: Planner,
    /// They may be set before there is a debuggee.
    pub breakpoints: Breakpoints,
    pub recorder: Option<Recorder>,
    pub debuggee: Option<Debuggee>,
    /// Set from `launch` until the first stop.
    pub first_stop: Option<FirstStop>,
    is_configured: bool,
}

impl Adapter {
    pub fn new(editor: Editor, jobs: Jobs, planner: Planner) -> Adapter {
        let (breakpoints, recorder, debuggee, first_stop, is_configured) = Default::default();
        Adapter { editor, jobs, planner, breakpoints, recorder, debuggee, first_stop, is_configured }
    }

    pub async fn serve(mut self, mut requests: UnboundedReceiver<Queued>) {
        loop {
            tokio::select! {
                queued = requests.recv() => {
                    let Some((request, job)) = queued.flatten() else { return self.close().await };
                    let answer = self.handle(&request, &job).await;
                    self.editor.answer(&request, answer);
                    if request.command == "disconnect" {
                        return;
                    }
                }
                recorded = or_never(self.recorder.as_mut().map(Recorder::finished)) => {
                    if let Err(error) = self.open_recorded(recorded).await {
                        self.editor.warn(error);
                        self.editor.event("terminated", Json::Null);
                    }
                }
                place = or_never(self.debuggee.as_mut().and_then(|it| it.ui.as_mut()).map(|ui| ui.moved())) => {
                    if let Some(debuggee) = &mut self.debuggee {
                        debuggee.follow_ui(place).await;
                    }
                }
            }
            if let Some(debuggee) = &mut self.debuggee
                && let Some(first_stop) = self.first_stop.take_if(|_| self.is_configured)
                && !self.jobs.is_closing()
            {
                debuggee.stop_first(first_stop, &self.breakpoints).await;
            }
        }
    }

    async fn handle(&mut self, request: &Request, job: &Job) -> Result<Json> {
        let command = request.command.as_str();
        if let Some(debuggee) = &mut self.debuggee {
            debuggee.session.set_progress(job.progress.clone());
        }
        match command {
            "launch" | "attach" => return self.launch(request, job).await,
            _ if is_move(command) => job.begin("Moving"),
            _ => job.begin("Working"),
        }
        let Adapter { editor, breakpoints, debuggee, .. } = self;
        match command {
            "initialize" => {
                editor.adopt(request.arguments()?)?;
                editor.answer(request, Ok(capabilities()));
                editor.event("initialized", Json::Null);
                Ok(Json::Null)
            }
            "configurationDone" => {
                self.is_configured = true;
                Ok(Json::Null)
            }
            "disconnect" | "terminate" => {
                self.close().await;
                Ok(Json::Null)
            }
            "setBreakpoints"
            | "setFunctionBreakpoints"
            | "setInstructionBreakpoints"
            | "setDataBreakpoints"
            | "setExceptionBreakpoints" => breakpoints.replace(request, editor, debuggee.as_mut()).await,
            "dataBreakpointInfo" => opened(debuggee)?.data_breakpoint_info(request.arguments()?).await,
            "threads" => opened(debuggee)?.threads().await,
            "stackTrace" => opened(debuggee)?.stack_trace(request.arguments()?).await,
            "exceptionInfo" => opened(debuggee)?.exception_info(),
            "scopes" => opened(debuggee)?.scopes(request.arguments()?),
            "variables" => opened(debuggee)?.variables(request.arguments()?).await,
            "evaluate" => opened(debuggee)?.evaluate(request, breakpoints).await,
            "completions" => opened(debuggee)?.completions(request.arguments()?).await,
            "source" => opened(debuggee)?.source(request.arguments()?),
            "disassemble" => opened(debuggee)?.disassemble(request.arguments()?).await,
            "readMemory" => opened(debuggee)?.read_memory(request.arguments()?).await,
            _ if is_move(command) => opened(debuggee)?.travel(request, breakpoints).await,
            _ => Err(Error::invalid(format!(
                "raconteur has no request `{command}`; its answer to `initialize` says what it supports"
            ))),
        }
    }

    /// The jobs are cancelled by now, which ends a program that is being recorded.
    async fn close(&mut self) {
        let was_launched = self.recorder.is_some() || self.debuggee.is_some();
        if let Some(mut recorder) = self.recorder.take() {
            let _ = recorder.finished().await;
        }
        if let Some(debuggee) = self.debuggee.take() {
            debuggee.session.close().await;
        }
        if was_launched {
            self.editor.event("terminated", Json::Null);
        }
    }
}

fn opened(debuggee: &mut Option<Debuggee>) -> Result<&mut Debuggee> {
    debuggee
        .as_mut()
        .ok_or_else(|| Error::invalid("nothing is open yet; send `launch`, and wait for `stopped`"))
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

fn capabilities() -> Json {
    let filter = |event, label| json!({"filter": event, "label": label, "default": false});
    json!({
        "supportsConfigurationDoneRequest": true,
        "supportsTerminateRequest": true,
        "supportsCancelRequest": true,
        "supportsStepBack": true,
        "supportsSteppingGranularity": true,
        "supportsFunctionBreakpoints": true,
        "supportsInstructionBreakpoints": true,
        "supportsDataBreakpoints": true,
        "supportsConditionalBreakpoints": true,
        "supportsHitConditionalBreakpoints": true,
        "supportsLogPoints": true,
        "exceptionBreakpointFilters": [filter("throw", "C++ throws"), filter("panic", "Rust panics")],
        "supportsExceptionInfoRequest": true,
        "supportsDelayedStackTraceLoading": true,
        "supportsEvaluateForHovers": true,
        "supportsCompletionsRequest": true,
        "completionTriggerCharacters": [".", ">", " "],
        "supportsDisassembleRequest": true,
        "supportsReadMemoryRequest": true,
    })
}
