//! The stdio transport: one JSON-RPC message on each line.
//!
//! rmcp's own passes over a line that is not JSON in silence, which leaves its sender waiting.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex};

use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use serde::Serialize;
use serde_json::{Value as Json, json};
use tokio::sync::mpsc;

use super::handler::Handler;
use super::server::{MAX_REQUEST_BYTES, McpServer, ServerError};
use crate::stdio::take_standard_streams;
use crate::sync::lock;

/// Serves the client on stdin and stdout, until it closes stdin.
pub async fn serve_stdio(server: &Arc<McpServer>) -> Result<(), ServerError> {
    let (input, output) = take_standard_streams()?;
    let (sender, incoming) = mpsc::channel(16);
    let outgoing = Arc::new(Mutex::new(output));
    let complaints = outgoing.clone();
    std::thread::spawn(move || read_requests(BufReader::new(input), &sender, &complaints));
    // A client that leaves before its first request has asked for nothing.
    if let Ok(serving) = Handler::new(server).serve(LineTransport { incoming, outgoing }).await {
        serving.waiting().await.map_err(io::Error::other)?;
    }
    Ok(())
}

struct LineTransport {
    incoming: mpsc::Receiver<ClientJsonRpcMessage>,
    outgoing: Arc<Mutex<File>>,
}

fn write_line(output: &Mutex<File>, message: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    lock(output).write_all(line.as_bytes())
}

impl Transport<RoleServer> for LineTransport {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + 'static {
        let outgoing = self.outgoing.clone();
        async move { tokio::task::spawn_blocking(move || write_line(&outgoing, &message)).await? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn read_requests(
    mut input: impl BufRead,
    requests: &mpsc::Sender<ClientJsonRpcMessage>,
    complaints: &Mutex<File>,
) -> io::Result<()> {
    let mut line = Vec::new();
    while input.by_ref().take(MAX_REQUEST_BYTES as u64 + 1).read_until(b'\n', &mut line)? > 0 {
        let message = if line.len() > MAX_REQUEST_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            let why = format!("a request holds at most {MAX_REQUEST_BYTES} bytes; pass long input as a file");
            Err(complaint(&leading_id(&line), ErrorCode::INVALID_REQUEST, why))
        } else {
            parse(&line)
        };
        match message {
            Ok(Some(message)) => requests.blocking_send(message).map_err(|_| io::ErrorKind::BrokenPipe)?,
            Ok(None) => {}
            Err(complaint) => write_line(complaints, &complaint)?,
        }
        line.clear();
    }
    Ok(())
}

/// `None` is for what needs no answer: a blank line, an unknown notification, or a response, since
/// the server asks nothing.
fn parse(line: &[u8]) -> Result<Option<ClientJsonRpcMessage>, Json> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    let message: Json = serde_json::from_slice(line).map_err(|error| {
        complaint(&leading_id(line), ErrorCode::PARSE_ERROR, format!("that line is not JSON: {error}"))
    })?;
    let has = |key| message.get(key).is_some();
    match serde_json::from_slice(line) {
        _ if !has("method") && (has("result") || has("error")) => Ok(None),
        Ok(request @ ClientJsonRpcMessage::Request(_)) => Ok(Some(request)),
        notification if has("method") && !has("id") => Ok(notification.ok()),
        _ => {
            let why = "that is not a JSON-RPC 2.0 request; send one object, with jsonrpc, id and method";
            Err(complaint(&message["id"], ErrorCode::INVALID_REQUEST, why.into()))
        }
    }
}

/// The id of a request that cannot be read to its end, if the id comes before the params.
fn leading_id(line: &[u8]) -> Json {
    let head = &line[..memchr::memmem::find(line, b"\"params\"").unwrap_or(line.len())];
    let value = memchr::memmem::find(head, b"\"id\"")
        .and_then(|key| head[key + 4..].trim_ascii_start().strip_prefix(b":"))
        .and_then(|rest| serde_json::Deserializer::from_slice(rest).into_iter().next()?.ok());
    value.unwrap_or_default()
}

fn complaint(id: &Json, code: ErrorCode, message: String) -> Json {
    let id = Some(id).filter(|id| id.is_string() || id.is_number());
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}
