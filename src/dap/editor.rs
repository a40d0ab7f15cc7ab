//! The other end: its requests, what is sent to it, and how it writes lines and paths.

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use raconteur_core::prose::{printable, shorten};
use raconteur_core::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use tokio::sync::oneshot;

use super::wire;

/// An error may quote a request, which may be huge.
const MAX_ERROR_CHARS: usize = 2000;
/// All but the slash and what RFC 3986 calls unreserved.
const ESCAPED_IN_URIS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Request {
    pub seq: u64,
    pub command: String,
    arguments: Json,
    is_answered: Cell<bool>,
}

impl Request {
    /// Whatever has a number can be answered, if only with an error.
    pub fn parse(content: &[u8]) -> Result<Request, String> {
        let passed_over = |why: String| format!("A message was passed over: {why}.");
        let mut message: Json =
            serde_json::from_slice(content).map_err(|why| passed_over(format!("it is not JSON ({why})")))?;
        let Some(seq) = message["seq"].as_u64().filter(|_| message["type"] == "request") else {
            return Err(passed_over("it is not an object with a `seq` and the `type` \"request\"".into()));
        };
        let command = shorten(message["command"].as_str().unwrap_or_default(), MAX_ERROR_CHARS);
        let arguments = Some(message["arguments"].take()).filter(|it| !it.is_null()).unwrap_or(json!({}));
        Ok(Request { seq, command, arguments, is_answered: Cell::new(false) })
    }

    pub fn arguments<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.arguments)
            .map_err(|why| Error::invalid(format!("the arguments of `{}` are wrong: {why}", self.command)))
    }
}

/// What an editor says of itself in `initialize`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Conventions {
    #[serde(rename = "clientID")]
    client_id: Option<String>,
    lines_start_at1: Option<bool>,
    columns_start_at1: Option<bool>,
    path_format: Option<String>,
    pub supports_progress_reporting: Option<bool>,
    pub supports_invalidated_event: Option<bool>,
}

/// Sending never waits for the editor to read.
#[derive(Clone)]
pub struct Editor {
    /// `None` is the last.
    outbox: mpsc::Sender<Option<Json>>,
    conventions: Arc<OnceLock<Conventions>>,
}

impl Editor {
    /// The receiver learns when nothing more will be written.
    pub fn on(mut output: File) -> (Editor, oneshot::Receiver<()>) {
        let ((outbox, messages), (done, writer)) = (mpsc::channel::<Option<Json>>(), oneshot::channel());
        std::thread::spawn(move || {
            let _ = (1..).zip(messages.iter().map_while(|message| message)).try_for_each(
                |(seq, mut message): (u64, Json)| {
                    message["seq"] = seq.into();
                    wire::write_message(&mut output, &without_nulls(message).to_string())
                },
            );
            let _ = done.send(());
        });
        (Editor { outbox, conventions: Arc::default() }, writer)
    }

    pub fn hang_up(&self) {
        let _ = self.outbox.send(None);
    }

    pub fn adopt(&self, conventions: Conventions) -> Result<()> {
        let adopted = self.conventions.set(conventions);
        adopted.map_err(|_| Error::invalid("`initialize` was sent before; start another adapter"))
    }

    pub fn says(&self, flag: impl FnOnce(&Conventions) -> Option<bool>) -> Option<bool> {
        self.conventions.get().and_then(flag)
    }

    /// Helix 25.07 takes up a session at the end of its first `stopped` event, too late to show that stop.
    pub fn misses_first_stop(&self) -> bool {
        self.says(|it| Some(it.client_id.as_deref() == Some("hx"))) == Some(true)
    }

    /// Only a request's first answer is sent, so a handler may answer early and work on.
    pub fn answer(&self, request: &Request, answer: Result<Json>) {
        if request.is_answered.replace(true) {
            return;
        }
        let (message, body) = match answer {
            Ok(body) => (None, body),
            Err(error) => {
                let why = shorten(&error.to_string(), MAX_ERROR_CHARS);
                let is_shown = matches!(request.command.as_str(), "launch" | "attach");
                (Some(why.clone()), json!({"error": {"id": 1, "format": why, "showUser": is_shown}}))
            }
        };
        let _ = self.outbox.send(Some(json!({
            "type": "response", "request_seq": request.seq, "command": request.command,
            "success": message.is_none(), "message": message, "body": body,
        })));
    }

    pub fn event(&self, event: &str, body: Json) {
        let _ = self.outbox.send(Some(json!({"type": "event", "event": event, "body": body})));
    }

    /// Writes lines to the console. Names and values in them come from the program, so they are made printable.
    pub fn say(&self, text: impl Display) {
        self.write_lines("console", &text.to_string());
    }

    /// The same, for what the user must not miss.
    pub fn warn(&self, text: impl Display) {
        self.write_lines("important", &text.to_string());
    }

    fn write_lines(&self, category: &str, text: &str) {
        let output: String = text.lines().map(|line| printable(line) + "\n").collect();
        self.event("output", json!({"category": category, "output": output}));
    }

    fn first_line(&self) -> u32 {
        self.says(|it| it.lines_start_at1).map_or(1, u32::from)
    }

    pub fn first_column(&self) -> u32 {
        self.says(|it| it.columns_start_at1).map_or(1, u32::from)
    }

    /// The editor's number for a line that is counted from 1.
    pub fn line_out(&self, line: u32) -> u32 {
        line.saturating_sub(1) + self.first_line()
    }

    pub fn line_in(&self, line: u32) -> u32 {
        line.saturating_add(1 - self.first_line())
    }

    pub fn path_out(&self, path: &Path) -> String {
        let path = path.to_string_lossy();
        match self.conventions.get().and_then(|it| it.path_format.as_deref()) {
            Some("uri") => format!("file://{}", utf8_percent_encode(&path, ESCAPED_IN_URIS)),
            _ => path.into_owned(),
        }
    }
}

/// A path that an editor gave, in either format.
pub fn path_in(text: &str) -> PathBuf {
    match text.strip_prefix("file://localhost").or(text.strip_prefix("file://")) {
        Some(escaped) => percent_decode_str(escaped).decode_utf8_lossy().into_owned().into(),
        None => text.into(),
    }
}

/// The protocol leaves out what is absent. Its one null says that there can be no data breakpoint.
fn without_nulls(value: Json) -> Json {
    match value {
        Json::Array(items) => items.into_iter().map(without_nulls).collect(),
        Json::Object(fields) => {
            let kept = fields.into_iter().filter(|(name, field)| !field.is_null() || name == "dataId");
            kept.map(|(name, field)| (name, without_nulls(field))).collect()
        }
        other => other,
    }
}
