//! What no well-behaved client sends, and what a client library would hide.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{Receiver, channel};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::client::{serve_http, serve_stdio};
use crate::support::{PATIENCE, Run, Sandbox, Started, wait_for};

const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{
    "protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"0"}}}"#;

struct Pipes {
    server: Started,
    messages: Receiver<Value>,
}

impl Pipes {
    fn start(sandbox: &Sandbox) -> Pipes {
        let mut pipes = Pipes::uninitialized(sandbox);
        assert_eq!(pipes.ask(INITIALIZE.replace('\n', ""))["result"]["serverInfo"]["name"], "raconteur");
        pipes.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        pipes
    }

    fn uninitialized(sandbox: &Sandbox) -> Pipes {
        let (mut server, (sender, messages)) = (serve_stdio(sandbox, &["--timeout", "3000"]), channel());
        let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines().map_while(Result::ok);
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line.parse().unwrap())));
        Pipes { server, messages }
    }

    fn send(&mut self, line: impl ToString) {
        self.server.0.stdin.as_mut().unwrap().write_all((line.to_string() + "\n").as_bytes()).unwrap();
    }

    fn ask(&mut self, line: impl ToString) -> Value {
        self.send(line);
        self.messages.recv_timeout(PATIENCE).unwrap()
    }

    /// The processes that the server has started, and theirs.
    fn descendants(&self) -> Vec<i32> {
        let all = std::fs::read_dir("/proc").unwrap().flatten();
        let pids: Vec<i32> = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        let server = self.server.0.id().cast_signed();
        let ancestors = |pid| std::iter::successors(parent_of(pid), |&pid| parent_of(pid));
        pids.into_iter().filter(|&pid| ancestors(pid).any(|pid| pid == server)).collect()
    }
}

/// `None` if the process has ended, reaped or not.
fn parent_of(pid: i32) -> Option<i32> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z").and(fields.next()?.parse().ok())
}

fn call(id: u32, name: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments}})
}

/// The lines of the answer to a POST.
fn answer_to(address: &str, host: &str, header: &str, body: &str) -> impl Iterator<Item = String> + use<> {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let request = format!(
        "POST /mcp HTTP/1.1\r\nHost: {host}\r\n{header}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).unwrap();
    BufReader::new(socket).lines().map(Result::unwrap)
}

#[test]
fn the_version_that_requires_batches_is_not_agreed_to() {
    let sandbox = Sandbox::new();
    let (_server, url, token) = serve_http(&sandbox);
    let address = url.split('/').nth(2).unwrap();
    for (asked, agreed) in
        [("2025-03-26", "2024-11-05"), ("2025-06-18", "2025-06-18"), ("2099-01-01", "2025-11-25")]
    {
        let request = INITIALIZE.replace('\n', "").replace("2025-06-18", asked);
        assert_eq!(Pipes::uninitialized(&sandbox).ask(&request)["result"]["protocolVersion"], agreed);
        let mut lines = answer_to(address, address, &format!("Authorization: Bearer {token}"), &request);
        let answer = lines.find(|line| line.contains("jsonrpc")).unwrap();
        assert!(answer.contains(&format!(r#""protocolVersion":"{agreed}""#)), "{answer}");
    }
}

#[test]
fn bad_lines_get_errors_and_the_server_goes_on() {
    let sandbox = Sandbox::new();
    let mut pipes = Pipes::start(&sandbox);
    let huge = call(3, "narrate_run", json!({"stdin": "x".repeat(5 << 20)})).to_string();
    let cases = [
        ("not JSON".to_owned(), json!(null), -32700),
        (r#"{"jsonrpc":"2.0","id":"a","method":"ping","params":{"#.into(), json!("a"), -32700),
        (r#"{"id":1}"#.into(), json!(1), -32600),
        ("[]".into(), json!(null), -32600),
        (call(2, "nothing", json!({})).to_string(), json!(2), -32602),
        (huge, json!(3), -32600),
    ];
    for (line, id, code) in cases {
        let answer = pipes.ask(&line);
        assert_eq!([&answer["id"], &answer["error"]["code"]], [&id, &json!(code)], "{line:.80}");
    }
    assert_eq!(pipes.ask(call(4, "rcr_sessions", json!({})))["result"]["structuredContent"]["limit"], 8);
}

#[test]
fn a_long_call_reports_progress_and_can_be_cancelled() {
    let sandbox = Sandbox::new();
    let mut pipes = Pipes::start(&sandbox);
    let mut request = call(1, "narrate_run", json!({"binary": "sleep", "args": ["3000"]}));
    request["params"]["_meta"] = json!({"progressToken": "p"});
    assert_eq!(pipes.ask(request)["params"]["progressToken"], "p");
    wait_for("the program to start", || pipes.descendants().pop());
    pipes.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}));
    wait_for("the program to end", || pipes.descendants().is_empty().then_some(()));
}

#[test]
fn nothing_outlives_the_server() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build("acceptance/uaf.c", &[]), &[]);
    for signal in [None, Some(Signal::SIGTERM), Some(Signal::SIGKILL)] {
        let mut pipes = Pipes::start(&sandbox);
        let opened = pipes.ask(call(1, "rcr_open", json!({"target": trace})));
        let id = &opened["result"]["structuredContent"]["session_id"];
        pipes.ask(call(2, "rcr_locals", json!({"session_id": id})));
        let children = pipes.descendants();
        assert!(children.len() >= 2, "a gdb and a replay");
        match signal {
            Some(signal) => kill(Pid::from_raw(pipes.server.0.id().cast_signed()), signal).unwrap(),
            None => drop(pipes.server.0.stdin.take()),
        }
        let status = wait_for("the server to end", || pipes.server.0.try_wait().unwrap());
        wait_for("its children to end", || {
            children.iter().all(|&pid| parent_of(pid).is_none()).then_some(())
        });
        if signal != Some(Signal::SIGKILL) {
            assert!(status.success() && sandbox.path("tmp").read_dir().unwrap().next().is_none());
        }
    }
}

#[test]
fn http_checks_the_token_the_origin_the_host_and_the_body() {
    let sandbox = Sandbox::new();
    let (_server, url, token) = serve_http(&sandbox);
    let address = url.split('/').nth(2).unwrap();
    let post = |host: &str, header: &str, body: &str| -> u16 {
        answer_to(address, host, header, body).next().unwrap().split(' ').nth(1).unwrap().parse().unwrap()
    };
    let right = format!("Authorization: Bearer {token}");
    assert_eq!(post(address, "X-None: 1", INITIALIZE), 401);
    assert_eq!(post(address, &format!("{right}0"), INITIALIZE), 401);
    assert_eq!(post("allowed.example:8000", &right, INITIALIZE), 200);
    assert_eq!(post("elsewhere.example", &right, INITIALIZE), 403);
    assert_eq!(post(address, &format!("{right}\r\nOrigin: http://elsewhere.example"), INITIALIZE), 403);
    assert!((400..500).contains(&post(address, &right, "{")));
    assert_eq!(post(address, &right, &" ".repeat((4 << 20) + 1)), 413);
    assert_eq!(post(address, &format!("{right}\r\nOrigin: http://localhost:3000"), INITIALIZE), 200);

    let readable = sandbox.write("token", &token);
    std::fs::set_permissions(&readable, PermissionsExt::from_mode(0o644)).unwrap();
    sandbox.raconteur(&["mcp", "--http", "0", "--token-file", "token"]).run().refuses(1, &["chmod 600"]);
}
