//! An agent and a person in one recording: the UI in a pseudo-terminal, and `mcp --join`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::Agent;
use crate::support::terminal::Terminal;
use crate::support::{Run, Sandbox, assert_conforms, wait_for};

#[test]
fn an_agent_and_a_person_share_one_cursor() {
    let sandbox = Sandbox::new();
    let exported = |wanted: &dyn Fn(&Value) -> bool| {
        let read = || Some(serde_json::from_slice(&fs::read(sandbox.path("state.json")).ok()?).unwrap());
        wait_for("the export", || read().filter(wanted))
    };
    let mut agent = Agent::on_stdio(&sandbox, &["--join"]);
    agent.is_refused("rcr_where", json!({}), &["no raconteur UI is running"]);

    let program = sandbox.build("acceptance/uaf.c", &[]);
    let mut terminal = Terminal::start(&sandbox, (140, 44), &[&program, &"--export", &"state.json"], &[]);
    let crash = terminal.shows("use-after-free").goes_to_end().is_at("uaf.c:25", |_| true);
    let socket = sandbox.path(format!("home/state/raconteur/ui/{}.sock", terminal.pid()));
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&socket), mode(socket.parent().unwrap())], [0o600, 0o700]);
    assert_eq!(agent.open(json!({}))["tick"], crash);
    let mut astray = Agent::on_stdio(&sandbox, &["--join", &std::process::id().to_string()]);
    astray.is_refused("rcr_where", json!({}), &["is not a running raconteur UI"]);
    let mut second = Agent::on_stdio(&sandbox, &["--join", &terminal.pid().to_string()]);
    assert_eq!(second.open(json!({}))["tick"], crash);

    let free = agent.ask("seek", json!({"target": "freed_at"}))["tick"].take();
    terminal.is_at("uaf.c:20", |tick| tick == free);
    exported(&|state| state["narration"].to_string().contains("Agent: Jumped to the report's freed_at"));

    let before = terminal.press("N").is_at("uaf.c:34", |_| true);
    exported(&|state| state["cursor"]["tick"] == before);
    let seen = agent.call("rcr_eval", json!({"expr": "second"}));
    assert_eq!(
        json!([seen["tick"], seen["result"]["value"], seen["person"]["moved"]]),
        json!([before, "3", true])
    );

    agent.ask("claim", json!({"name": "guess", "expr": "second", "value": 4, "note": "I think so"}));
    let state = exported(&|state| state["marks"][0]["check"]["outcome"] == "false");
    assert_eq!([&state["marks"][0]["by"], &state["marks"][0]["note"]], ["agent", "I think so"]);
    assert_conforms(&sandbox.raconteur(&["schema", "export"]).succeeds().json(), &state);

    agent.ask("seek", json!({"target": "crash"}));
    terminal.is_at("uaf.c:25", |tick| tick == crash);
    terminal.press("U").is_at("uaf.c:34", |tick| tick == before);
    assert_eq!(agent.ask("current_tick", json!({}))["tick"], before);

    terminal.press("A").shows("agent at uaf.c:34");
    let apart = agent.call("rcr_seek", json!({"target": "allocated_at"}));
    assert_eq!(json!([apart["person"]["tick"], apart["person"]["following"]]), json!([before, false]));
    terminal.shows("agent at uaf.c:15").is_at("uaf.c:34", |tick| tick == before);
    assert_eq!(agent.ask("seek", json!({"target": "user"}))["tick"], before);
    agent.ask("back", json!({}));
    terminal.press("A").is_at("uaf.c:15", |_| true);
    terminal.press("}").shows("✗ guess (agent) at uaf.c:34");

    terminal.quits();
    wait_for("the socket to go", || (!socket.exists()).then_some(()));
    agent.is_refused("rcr_where", json!({}), &["the session ended", "closed the UI"]);
}
