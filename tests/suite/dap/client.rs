//! An editor's end of the protocol. With `DAP_SCHEMA` set to debugAdapterProtocol.json, as `scripts/test` sets it,
//! every message that it receives is checked against that.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

use crate::support::{PATIENCE, Sandbox, Started, skip, wait_for};

pub struct Editor {
    adapter: Started,
    messages: Receiver<Value>,
    /// What has come and has not been asked for.
    unread: VecDeque<Value>,
    schema: Option<(boon::Compiler, boon::Schemas)>,
    sent: u64,
    received: u64,
    /// The text of every `output` event so far.
    pub console: String,
}

impl Editor {
    pub fn start(sandbox: &Sandbox) -> Editor {
        Editor::on(&mut sandbox.raconteur(&["dap"]), json!({}))
    }

    /// `conventions` are the arguments of `initialize`.
    pub fn on(command: &mut Command, mut conventions: Value) -> Editor {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, (sender, messages)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            while let Some(message) = read_message(&mut output) {
                _ = sender.send(message);
            }
        });
        let (unread, sent, received, console) = Default::default();
        let mut editor =
            Editor { adapter: Started(child), messages, unread, schema: schema(), sent, received, console };
        (conventions["adapterID"], conventions["supportsProgressReporting"]) =
            ("raconteur".into(), true.into());
        assert_eq!(editor.ask("initialize", conventions)["supportsStepBack"], true);
        editor.event("initialized");
        editor
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.adapter.0.stdin.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    /// Gives the request's number.
    pub fn send(&mut self, command: &str, arguments: Value) -> u64 {
        self.sent += 1;
        let text = json!({"seq": self.sent, "type": "request", "command": command, "arguments": arguments})
            .to_string();
        self.write(format!("Content-Length: {}\r\n\r\n{text}", text.len()));
        self.sent
    }

    #[track_caller]
    fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(index) = self.unread.iter().position(&is_wanted) {
                return self.unread.remove(index).unwrap();
            }
            let message = self.messages.recv_timeout(PATIENCE);
            let message = message
                .unwrap_or_else(|why| panic!("{why}; unread: {:.4000}", json!(self.unread).to_string()));
            self.check(&message);
            self.console += message["body"]["output"].as_str().unwrap_or_default();
            self.unread.push_back(message);
        }
    }

    fn check(&mut self, message: &Value) {
        self.received += 1;
        assert_eq!(message["seq"], self.received);
        let Some((compiler, schemas)) = &mut self.schema else { return };
        let (name, kind) = match message["event"].as_str() {
            Some(event) => (event, "Event"),
            None if message["success"] == true => (message["command"].as_str().unwrap(), "Response"),
            None => ("error", "Response"),
        };
        let definition = format!("urn:dap#/definitions/{}{}{kind}", name[..1].to_uppercase(), &name[1..]);
        let index = compiler.compile(&definition, schemas).unwrap();
        if let Err(error) = schemas.validate(message, index) {
            panic!("{error:#}\nin {:.2000}", message.to_string());
        }
    }

    #[track_caller]
    pub fn response(&mut self, seq: u64) -> Value {
        self.receive(|message| message["request_seq"] == seq)
    }

    /// The body of the oldest such event that has not been asked for.
    #[track_caller]
    pub fn event(&mut self, name: &str) -> Value {
        self.receive(|message| message["event"] == name)["body"].take()
    }

    #[track_caller]
    pub fn shows(&mut self, words: &str) {
        self.receive(|message| message["body"]["output"].as_str().is_some_and(|text| text.contains(words)));
    }

    #[track_caller]
    pub fn ask(&mut self, command: &str, arguments: Value) -> Value {
        let seq = self.send(command, arguments);
        let mut response = self.response(seq);
        assert_eq!(response["success"], true, "{response}");
        response["body"].take()
    }

    #[track_caller]
    pub fn is_refused(&mut self, command: &str, arguments: Value, words: &str) {
        let seq = self.send(command, arguments);
        let response = self.response(seq);
        assert!(response["message"].as_str().is_some_and(|why| why.contains(words)), "{response}");
    }

    /// Gives the first `stopped` event.
    #[track_caller]
    pub fn launch(&mut self, arguments: Value) -> Value {
        self.ask("launch", arguments);
        self.ask("configurationDone", json!({}));
        self.event("stopped")
    }

    #[track_caller]
    pub fn frames(&mut self) -> Vec<Value> {
        items(self.ask("stackTrace", json!({"threadId": 1})), "stackFrames")
    }

    /// Presses a button, and checks why and in which line it stops.
    #[track_caller]
    pub fn goes(&mut self, command: &str, reason: &str, line: u32) -> Value {
        self.ask(command, json!({"threadId": 1}));
        self.stops(reason, line)
    }

    #[track_caller]
    pub fn stops(&mut self, reason: &str, line: u32) -> Value {
        let (stopped, top) = (self.event("stopped"), self.frames().remove(0));
        assert_eq!(
            json!([stopped["reason"], top["line"]]),
            json!([reason, line]),
            "{stopped}\n{}",
            self.console
        );
        stopped
    }

    #[track_caller]
    pub fn set_breakpoints(&mut self, source: &Value, breakpoints: Value) -> Vec<Value> {
        items(
            self.ask("setBreakpoints", json!({"source": source, "breakpoints": breakpoints})),
            "breakpoints",
        )
    }

    #[track_caller]
    pub fn variables(&mut self, of: &Value) -> Vec<Value> {
        items(self.ask("variables", json!({"variablesReference": of["variablesReference"]})), "variables")
    }

    /// The rows of one of the top frame's scopes.
    #[track_caller]
    pub fn scope(&mut self, index: usize) -> Vec<Value> {
        let frame = self.frames().remove(0);
        let scopes = self.ask("scopes", json!({"frameId": frame["id"]}));
        self.variables(&scopes["scopes"][index])
    }

    /// Types a line in the console.
    #[track_caller]
    pub fn types(&mut self, line: &str) -> String {
        self.ask("evaluate", json!({"expression": line, "context": "repl"}))["result"]
            .as_str()
            .unwrap()
            .into()
    }

    #[track_caller]
    pub fn disconnects(mut self, sandbox: &Sandbox) {
        self.ask("disconnect", json!({}));
        self.has_tidied_up(sandbox);
    }

    #[track_caller]
    pub fn closes_stdin(mut self, sandbox: &Sandbox) {
        self.adapter.0.stdin = None;
        self.has_tidied_up(sandbox);
    }

    #[track_caller]
    fn has_tidied_up(mut self, sandbox: &Sandbox) {
        assert!(wait_for("the adapter to end", || self.adapter.0.try_wait().unwrap()).success());
        while let Ok(message) = self.messages.recv_timeout(PATIENCE) {
            self.check(&message);
        }
        assert_eq!(std::fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
        // gdb, the replays and the program all work in the sandbox.
        let is_ours = |process: std::fs::DirEntry| {
            process.path().join("cwd").read_link().is_ok_and(|folder| folder.starts_with(sandbox.root()))
        };
        wait_for("its children to end", || {
            (!std::fs::read_dir("/proc").unwrap().flatten().any(is_ours)).then_some(())
        });
    }
}

pub fn items(mut body: Value, name: &str) -> Vec<Value> {
    serde_json::from_value(body[name].take()).unwrap()
}

/// Anything but a message on the adapter's stdout is a failure.
fn read_message(output: &mut impl BufRead) -> Option<Value> {
    let mut header = String::new();
    (0..2).try_for_each(|_| output.read_line(&mut header).ok().filter(|&bytes| bytes > 0).map(drop))?;
    let length = header.strip_prefix("Content-Length: ").and_then(|rest| rest.strip_suffix("\r\n\r\n"));
    Some(serde_json::from_reader(output.take(length.unwrap().parse().unwrap())).unwrap())
}

fn schema() -> Option<(boon::Compiler, boon::Schemas)> {
    let Some(path) = std::env::var_os("DAP_SCHEMA").filter(|path| !path.is_empty()) else {
        skip("the check against the protocol's schema, since DAP_SCHEMA is not set");
        return None;
    };
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("urn:dap", serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()).unwrap();
    Some((compiler, boon::Schemas::new()))
}
