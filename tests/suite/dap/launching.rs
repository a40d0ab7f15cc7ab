//! Each kind of target, each way to end, and what a wrong message gets.

use std::fs;

use serde_json::json;

use super::client::Editor;
use crate::support::{Run, Sandbox};

const GREETER: &str = r#"#include <stdio.h>
#include <stdlib.h>
int main(int n, char **argv) {
    char name[9];
    fscanf(fopen("name", "r"), "%8s", name);
    printf("%s %s %s %d\n", getenv("GREETING"), name, argv[1], getchar());
    return 0;
}"#;

#[test]
fn a_run_that_passes_stops_at_a_breakpoint_that_was_set_before_the_launch() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", &sandbox.write("é 1/greeter.c", GREETER), &["-w"]);
    sandbox.write("é 1/name", "Ada");
    let conventions = json!({"linesStartAt1": false, "columnsStartAt1": false, "pathFormat": "uri"});
    let mut editor = Editor::on(&mut sandbox.raconteur(&["dap"]), conventions);
    let source = json!({"path": format!("file://{}/%C3%A9%201/greeter.c", sandbox.root().display())});
    assert_eq!(editor.set_breakpoints(&source, json!([{"line": 3}]))[0]["verified"], false);
    let launch = json!({"program": "../greeter", "args": ["$a b"], "cwd": "é 1", "env": {"GREETING": "hi"}});
    assert_eq!(editor.launch(launch)["reason"], "breakpoint");
    editor.shows("hi Ada $a b -1\n");
    let moved = editor.event("breakpoint")["breakpoint"].take();
    assert_eq!(json!([moved["verified"], moved["line"]]), json!([true, 4]));
    let top = editor.frames().remove(0);
    assert_eq!(json!([top["line"], top["column"], top["source"]["path"]]), json!([4, 0, source["path"]]));
    assert_eq!([editor.types("n"), editor.types("n + 1")], ["2", "3"]);
    for _ in 0..2 {
        let end = editor.goes("continue", "step", 7);
        assert!(end["description"].as_str().unwrap().contains("the end of the recording"), "{end}");
    }
    editor.goes("reverseContinue", "breakpoint", 4);
    editor.is_refused("launch", json!({"program": "true"}), "open already");
    editor.disconnects(&sandbox);
}

#[test]
fn a_trace_opens_with_no_gdb_and_no_sources_and_a_core_has_no_past() {
    let sandbox = Sandbox::new();
    let code =
        "#include <stdio.h>\nint main(void) {\n int *p = 0; fputs(\"so far\\n\", stderr);\n return *p;\n}\n";
    let program = sandbox.build_c("null", code, &[]);
    let trace = sandbox.record(&program, &[]);
    sandbox
        .command("gdb")
        .args(["-nx", "-batch", "-ex", "run", "-ex", "gcore dump"])
        .arg(&program)
        .succeeds();
    let mut editor = Editor::start(&sandbox);
    assert_eq!(editor.launch(json!({"program": "dump"}))["reason"], "exception");
    assert_eq!(editor.event("capabilities")["capabilities"]["supportsStepBack"], false);
    assert_eq!(editor.scope(0)[0]["value"], "0x0");
    editor.is_refused("stepBack", json!({"threadId": 1}), "needs a recording");
    editor.stops("exception", 4);
    editor.disconnects(&sandbox);

    fs::write(sandbox.path("null.c"), "edited").unwrap();
    let mut editor = Editor::on(sandbox.raconteur(&["dap"]).env("RACONTEUR_GDB", "/no/gdb"), json!({}));
    assert_eq!(editor.launch(json!({"program": trace}))["reason"], "exception");
    editor.shows("so far");
    let source = editor.frames()[0]["source"].take();
    assert_eq!(editor.ask("source", json!({"sourceReference": source["sourceReference"]}))["content"], code);
    editor.is_refused("source", json!({"source": {"path": sandbox.path("dump")}}), "not to be had");
    assert!(editor.scope(0)[0]["value"].as_str().unwrap().contains("get gdb with"));
    let refused = editor.set_breakpoints(&source, json!([{"line": 3}])).remove(0);
    assert!(refused["message"].as_str().unwrap().contains("get gdb with"), "{refused}");
    editor.goes("stepBack", "step", 3);
    editor.disconnects(&sandbox);
}

#[test]
fn a_crash_under_a_script_that_passes_is_the_first_stop() {
    let sandbox = Sandbox::new();
    sandbox.build("acceptance/uaf.c", &[]);
    let mut editor = Editor::start(&sandbox);
    editor.ask("launch", json!({"program": "sh", "args": "-c './uaf; true'"}));
    editor.ask("configurationDone", json!({}));
    assert_eq!(editor.stops("exception", 25)["text"], "use-after-free");
    editor.disconnects(&sandbox);
}

const ENDLESS: &str = r#"#include <stdio.h>
#include <unistd.h>
int step(int i) { return i + 1; }
int main(void) {
    for (int i = 0; i < 3000000; i = step(i)) {}
    fputs("waiting\n", stderr);
    for (;;) pause();
}"#;

#[test]
fn a_recording_and_a_move_can_be_paused_or_cancelled() {
    let sandbox = Sandbox::new();
    let launch = json!({"program": sandbox.build_c("endless", ENDLESS, &[]), "report": false});
    let mut editor = Editor::start(&sandbox);
    editor.send("launch", launch.clone());
    editor.shows("waiting");
    editor.closes_stdin(&sandbox);

    let mut editor = Editor::start(&sandbox);
    editor.ask("launch", launch);
    editor.ask("configurationDone", json!({}));
    editor.shows("waiting");
    while editor.event("progressStart")["title"] != "Recording" {}
    assert_eq!(editor.ask("threads", json!({}))["threads"][0]["id"], 1);
    editor.ask("pause", json!({"threadId": 1}));
    assert_eq!(editor.event("stopped")["reason"], "pause");
    editor.event("progressEnd");
    let end = editor.types("when");

    // Only gdb can try this condition, and it would be asked three million times.
    let slow = json!([{"name": "step", "condition": "$_strlen(\"a\") == 2"}]);
    assert_eq!(
        editor.ask("setFunctionBreakpoints", json!({"breakpoints": slow}))["breakpoints"][0]["verified"],
        true
    );
    editor.ask("reverseContinue", json!({"threadId": 1}));
    editor.ask("threads", json!({}));
    editor.ask("pause", json!({"threadId": 1}));
    assert_eq!(editor.event("stopped")["reason"], "pause");
    let typed = editor.send("evaluate", json!({"expression": "rcont", "context": "repl"}));
    editor.ask("cancel", json!({"requestId": typed}));
    assert_eq!(editor.response(typed)["message"], "cancelled");
    assert_eq!(editor.types("when"), end);
    editor.ask("reverseContinue", json!({"threadId": 1}));
    editor.disconnects(&sandbox);
}

#[test]
fn a_wrong_message_gets_an_error_and_the_next_is_answered() {
    let sandbox = Sandbox::new();
    let mut editor = Editor::start(&sandbox);
    let framed = |text: &str| format!("Content-Length: {}\r\n\r\n{text}", text.len());
    for (bytes, words) in [
        (framed("{\"seq\":"), "not JSON"),
        (framed(&"[".repeat(100_000)), "not JSON"),
        (framed("[1]"), "not an object"),
        ("Content-Length: -1\r\n\r\n{}".into(), "Content-Length is not from 0"),
        (
            format!("Content-Length: 99999999999\r\n\r\n{}", "x".repeat(1 << 20)),
            "Content-Length is not from 0",
        ),
        ("{\"seq\": 1}\n".into(), "does not begin with a Content-Length"),
    ] {
        editor.write(bytes);
        editor.shows(words);
        editor.is_refused("fly", json!({}), "no request `fly`");
    }
    editor.is_refused("initialize", json!({}), "sent before");
    editor.is_refused("stackTrace", json!({"threadId": 1}), "nothing is open yet");
    editor.is_refused("setBreakpoints", json!({"breakpoints": 1}), "arguments of `setBreakpoints`");
    for (launch, words) in [
        (json!({}), "set `program`"),
        (json!({"program": "./missing"}), "no such file"),
        (json!({"program": "true", "args": [1]}), "list of strings"),
        (json!({"program": "true", "cwd": "missing"}), "check `cwd`"),
        (json!({"program": "true", "env": {"A=B": ""}}), "check `env`"),
        (json!({"program": "true", "options": ["--fast"]}), "--fast"),
    ] {
        editor.is_refused("launch", launch, words);
    }
    editor.write("Content-Length: 50\r\n\r\n{");
    editor.closes_stdin(&sandbox);
}
