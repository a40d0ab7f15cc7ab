//! The editor's buttons, and what follows any move.
//!
//! A button is an operation, run as if it had been typed. The session knows nothing of hit counts, nor that an editor
//! is blank where there is no source. So a move that has passed a counted hit or the failure is taken back to that,
//! and one that has run off an end of the recording rests in the user's code nearest to it.

use raconteur_core::model::{Direction, ThreadId, Tick};
use raconteur_core::{Error, Result};
use raconteur_session::{Outcome, Place, Viewpoint};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::breakpoints::Breakpoints;
use super::debuggee::{Debuggee, Stopped};
use super::editor::Request;

/// A request, its operation, and its operation by instructions.
const BUTTONS: [(&str, &str, &str); 6] = [
    ("continue", "cont", "cont"),
    ("reverseContinue", "rcont", "rcont"),
    ("next", "next", "nexti"),
    ("stepBack", "rnext", "rnexti"),
    ("stepIn", "step", "stepi"),
    ("stepOut", "finish", "finish"),
];

/// The operations that run through the moments between, where others jump.
const RUNS: [&str; 9] = ["cont", "rcont", "step", "rstep", "next", "rnext", "finish", "rfinish", "run_until"];
const RUNS_BY_INSTRUCTION: [&str; 4] = ["stepi", "rstepi", "nexti", "rnexti"];

/// In place of a reason: a live process is gone, so there is no stop.
const EXITED: &str = "exited";

pub fn is_move(command: &str) -> bool {
    BUTTONS.iter().any(|&(request, ..)| request == command)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Move {
    thread_id: Option<ThreadId>,
    granularity: Option<String>,
}

/// What is needed of a move's result.
#[derive(Default, Deserialize)]
struct Arrival {
    reason: String,
    id: Option<u32>,
    signal: Option<String>,
    caught: Option<String>,
    condition_error: Option<String>,
    returned: Option<String>,
}

impl Debuggee {
    pub async fn travel(&mut self, request: &Request, breakpoints: &Breakpoints) -> Result<Json> {
        match self.prepare(request).await {
            Ok(operation) => {
                self.jobs.set_running(true);
                let body = (request.command == "continue").then(|| json!({"allThreadsContinued": true}));
                self.editor.answer(request, Ok(body.into()));
                let stopped =
                    self.run(operation, breakpoints).await.unwrap_or_else(|error| self.stay(&error));
                self.announce_unless_exited(stopped, false).await;
            }
            Err(error) => {
                self.editor.answer(request, Err(error));
                // Some editors drop their frames as they ask.
                self.announce(self.stopped.clone()).await;
            }
        }
        Ok(Json::Null)
    }

    /// Selects where the move starts, and gives its operation.
    async fn prepare(&mut self, request: &Request) -> Result<&'static str> {
        let Move { thread_id, granularity } = request.arguments()?;
        let &(_, by_line, by_instruction) =
            BUTTONS.iter().find(|button| button.0 == request.command).unwrap_or(&BUTTONS[0]);
        let can = self.session.capabilities();
        if !can.forward || (by_line.starts_with('r') && !can.past) {
            return Err(Error::needs_recording("that move"));
        }
        let Place { thread, frame, .. } = self.stopped_at;
        // Continuing is the same from any thread.
        let other = thread_id.filter(|&asked| asked != thread && !by_line.ends_with("cont"));
        self.select(Viewpoint::new(other.is_none().then_some(frame), other.or(Some(thread)))).await?;
        Ok(if granularity.as_deref() == Some("instruction") { by_instruction } else { by_line })
    }

    pub async fn run(&mut self, operation: &str, breakpoints: &Breakpoints) -> Result<Stopped> {
        let from = self.session.place();
        let outcome = self.session.execute(operation).await;
        if let Some(error) = outcome.error {
            self.session.progress().check()?;
            return Err(Error::Invalid(error));
        }
        let (stopped, is_news) = self.arrive(&from, &outcome, breakpoints).await?;
        if is_news {
            self.editor.say(&stopped.sentence);
        }
        Ok(stopped)
    }

    /// The stop after a move that failed.
    pub fn stay(&self, error: &Error) -> Stopped {
        match error {
            Error::Cancelled => self.editor.say("The move was cancelled."),
            other => self.editor.warn(other),
        }
        self.stopped_here("pause")
    }

    pub async fn announce_unless_exited(&mut self, stopped: Stopped, is_unasked: bool) {
        match stopped.reason {
            EXITED => self.editor.event("terminated", Json::Null),
            _ if is_unasked => self.announce_unasked(stopped).await,
            _ => self.announce(stopped).await,
        }
    }

    /// Finishes a move that began at `from`. Also says whether its sentence tells more than the editor will show.
    pub async fn arrive(
        &mut self,
        from: &Place,
        outcome: &Outcome,
        breakpoints: &Breakpoints,
    ) -> Result<(Stopped, bool)> {
        let arrival =
            outcome.result.as_ref().and_then(|it| Arrival::deserialize(it).ok()).unwrap_or_default();
        let (operation, reason) = (outcome.op.as_str(), arrival.reason.as_str());
        let is_run = RUNS.contains(&operation) || RUNS_BY_INSTRUCTION.contains(&operation);
        let mut stopped = Stopped::new(if is_run { "step" } else { "goto" }, outcome.text.trim_end());
        let editors_own = arrival.id.and_then(|id| breakpoints.hit(id));
        stopped.reason = match reason {
            "breakpoint" => editors_own.map_or("breakpoint", |(_, reason)| reason),
            "watchpoint" => "data breakpoint",
            "start" => "entry",
            "interrupted" => "pause",
            "exited" => EXITED,
            _ => stopped.reason,
        };
        stopped.breakpoint = editors_own.map(|(id, _)| id);
        stopped.exception = arrival.signal.or(arrival.caught);
        let is_news = !["arrived", "breakpoint"].contains(&reason)
            || arrival.condition_error.or(arrival.returned).is_some();
        if !is_run || !self.session.capabilities().past || self.session.place().program != from.program {
            return Ok((stopped, is_news));
        }
        let amended = async {
            let sooner = self.go_to_passed_stop(from.tick, breakpoints).await?;
            if sooner.is_none() && RUNS.contains(&operation) {
                self.rest_in_user_code(from.tick, reason).await?;
            }
            self.print_log_points(from.tick, breakpoints).await.map(|()| sooner)
        };
        match amended.await {
            Ok(sooner) => Ok(sooner.map_or((stopped, is_news), |sooner| (sooner, false))),
            Err(error) => {
                self.session.set_progress(Default::default());
                self.session.go_to(from).await.and(Err(error))
            }
        }
    }

    /// Goes to the first counted hit on the way here from `from`, or to the failure if that came first.
    async fn go_to_passed_stop(&mut self, from: Tick, breakpoints: &Breakpoints) -> Result<Option<Stopped>> {
        let here = self.session.place();
        let is_passed =
            |&(program, tick): &(u32, Tick)| program == here.program && from < tick && tick < here.tick;
        let mut passed = Vec::from_iter(self.failure.filter(is_passed).map(|(_, tick)| (tick, None)));
        for (id, point) in breakpoints.log_points().filter(|(_, point)| point.stops()) {
            let hit = point.first_hit(&mut self.session, from, here.tick).await;
            passed.extend(self.unless_mistaken(hit)?.map(|tick| (tick, Some(id))));
        }
        let Some((tick, breakpoint)) = passed.into_iter().min_by_key(|(tick, _)| tick.0.abs_diff(from.0))
        else {
            return Ok(None);
        };
        self.session.scrub(tick, None).await?;
        let stopped = Stopped { breakpoint, ..self.stopped_here("breakpoint") };
        self.session.narrate(tick, &stopped.sentence);
        Ok(Some(stopped))
    }

    /// It never goes to the other side of `from`.
    async fn rest_in_user_code(&mut self, from: Tick, reason: &str) -> Result<()> {
        if !["start", "end"].contains(&reason) {
            return Ok(());
        }
        let Place { tick: edge, frame, .. } = self.session.place();
        if self.session.stack(frame + 1, None).await?.frames.iter().any(|it| it.frame.is_user) {
            return Ok(());
        }
        let inward = if reason == "start" { Direction::Forward } else { Direction::Backward };
        let rest = self.session.scrub(edge, Some(inward)).await?.tick;
        if rest.0.abs_diff(edge.0) > from.0.abs_diff(edge.0) {
            self.session.scrub(edge, None).await?;
        }
        Ok(())
    }
}
