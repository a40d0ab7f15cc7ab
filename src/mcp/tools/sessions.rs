//! The tools that open, list and close sessions, and the one that pages long results.

use raconteur_core::model::Pid;
use raconteur_session::{Position, Session, Target};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::mcp::join::{self, UiLink};
use crate::mcp::paging::{self, ResultPage};
use crate::mcp::reply::{Result, ToolError, ToolReply};
use crate::mcp::server::ToolCall;
use crate::mcp::target::{self, AnalysisArgs, RunArgs};
use crate::mcp::tool::{McpTool, ToolEffect};

pub fn tools() -> Vec<McpTool> {
    vec![
        McpTool::new(
            "rcr_open",
            ToolEffect::RunsPrograms,
            "Opens a debugging session at the crash, and gives the session_id that the other rcr_ tools take. \
             Use it after narrate_run, on the trace that it names, to look at variables at any moment.",
            open,
        ),
        McpTool::new(
            "rcr_close",
            ToolEffect::Changes,
            "Ends a session. Its trace and its marks stay. Use it when you are done with the session.",
            close,
        ),
        McpTool::new(
            "rcr_sessions",
            ToolEffect::ReadsOnly,
            "Lists the open sessions. Use it when you have lost a session_id.",
            list,
        ),
        McpTool::new(
            "rcr_more",
            ToolEffect::ReadsOnly,
            "Gives the next page of a long result. Use it only when a result says that it was cut.",
            more,
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Open {
    /// A trace, a core file, or a program to record first. None means the user's session, if that is shared.
    target: Option<String>,
    /// In place of a target, the id of a running process to stop and debug. It has no past.
    attach: Option<i32>,
    #[serde(flatten)]
    run: RunArgs,
    #[serde(flatten)]
    analysis: AnalysisArgs,
}

#[derive(Serialize, JsonSchema)]
struct Opened {
    session_id: String,
    /// The trace or the core file. A running process has none.
    trace: Option<String>,
    #[serde(flatten)]
    position: Position,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SessionId {
    /// From rcr_open.
    session_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Serialize, JsonSchema)]
struct SessionList {
    sessions: Vec<Listed>,
    /// How many may be open at once.
    limit: usize,
}

#[derive(Serialize, JsonSchema)]
struct Listed {
    session_id: String,
    target: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct More {
    /// From the result that was cut.
    result_id: u64,
    /// "text", which is the default, or a JSON pointer from the result's `truncated`.
    part: Option<String>,
    /// How many characters or items to pass over.
    #[serde(default)]
    offset: usize,
}

async fn open(call: ToolCall, arguments: Open) -> Result<ToolReply<Opened>> {
    if let (None, None, Some(joined)) = (&arguments.target, arguments.attach, &call.server.joined) {
        return open_beside_person(&mut *joined.enter(&call.progress).await?).await;
    }
    let slot = call.server.sessions.reserve()?;
    let mut session = match (arguments.target, arguments.attach) {
        (Some(name), None) => target::open(&call, &name, Some(arguments.run), arguments.analysis).await?,
        (None, Some(pid)) if arguments.run == RunArgs::default() => {
            Target::Process(Pid(pid)).open(arguments.analysis.options()?, call.progress.clone()).await?
        }
        _ => Err(ToolError("give a target, such as the trace from narrate_run, or attach alone".into()))?,
    };
    // The client would never learn the id.
    if let Err(cancelled) = call.progress.check() {
        session.close().await;
        return Err(cancelled.into());
    }
    session.warm_up();
    let trace = session.target_path().map(|path| path.to_string_lossy().into_owned());
    let position = session.position().clone();
    let title = trace.clone().unwrap_or_else(|| format!("process {}", position.pid));
    let late = late_start_sentence(&session);
    let session_id = call.server.sessions.add(slot, title.clone(), session);
    let advice = format!("Opened {title}. Give the other rcr_ tools the session_id {session_id:?}.{late}");
    Ok(ToolReply { data: position.to_string(), advice, value: Opened { session_id, trace, position } })
}

fn late_start_sentence(session: &Session) -> String {
    let sentence = |start| {
        format!(
            " The trace starts in the middle of the run, at tick {start}: what was there by then has no known origin."
        )
    };
    session.late_start().map(sentence).unwrap_or_default()
}

async fn open_beside_person(link: &mut UiLink) -> Result<ToolReply<Opened>> {
    let person = link.tell(&link.session.place(), Some("Joined this session.".into())).await?;
    let trace = link.session.target_path().map(|path| path.to_string_lossy().into_owned());
    let (position, session_id) = (link.session.position().clone(), join::SESSION_ID.to_owned());
    let advice = format!(
        "Joined the user's session, whose session_id is {session_id:?}.{}{}",
        late_start_sentence(&link.session),
        person.sentence()
    );
    Ok(ToolReply { data: position.to_string(), advice, value: Opened { session_id, trace, position } })
}

async fn close(call: ToolCall, which: SessionId) -> Result<ToolReply<SessionId>> {
    match call.server.joined.as_ref().filter(|_| which.session_id == join::SESSION_ID) {
        Some(joined) => joined.leave().await,
        None => call.server.sessions.close(&which.session_id).await?,
    }
    let advice = format!("Closed the session {}.", which.session_id);
    Ok(ToolReply { value: which, advice, data: String::new() })
}

async fn list(call: ToolCall, Nothing {}: Nothing) -> Result<ToolReply<SessionList>> {
    let open = call.server.sessions.list().into_iter();
    let sessions = open.map(|(session_id, target)| Listed { session_id, target }).collect();
    let value = SessionList { sessions, limit: call.server.settings.max_sessions };
    let joined =
        call.server.joined.as_ref().map_or("", |_| " With no session_id, a tool works in the user's UI.");
    Ok(ToolReply { value, advice: call.server.sessions.summary() + joined, data: String::new() })
}

async fn more(call: ToolCall, More { result_id, part, offset }: More) -> Result<ToolReply<ResultPage>> {
    let value = call.server.long_results.page(result_id, part.as_deref().unwrap_or(paging::TEXT), offset)?;
    let data = value.page.as_str().map_or_else(|| value.page.to_string(), str::to_owned);
    let advice = match value.next_offset {
        Some(next) => format!("[There is more: call rcr_more again with the offset {next}.]"),
        None => "That is the end.".into(),
    };
    Ok(ToolReply { value, advice, data })
}
