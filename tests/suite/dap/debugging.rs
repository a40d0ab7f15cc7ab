//! Looks, moves and breakpoints in a recording.

use serde_json::{Value, json};

use super::client::{Editor, items};
use crate::support::terminal::Terminal;
use crate::support::{Sandbox, repository};

/// It is stopped at the crash of acceptance/uaf.c, whose `source` is given too.
fn at_the_crash(sandbox: &Sandbox) -> (Editor, Value) {
    let mut editor = Editor::start(sandbox);
    let stopped = editor.launch(json!({"program": sandbox.build("acceptance/uaf.c", &[])}));
    assert_eq!([&stopped["reason"], &stopped["text"]], ["exception", "use-after-free"]);
    (editor, json!({"path": repository("acceptance/uaf.c")}))
}

#[test]
fn the_crash_can_be_looked_at_and_the_console_runs_operations() {
    let sandbox = Sandbox::new();
    let (mut editor, source) = at_the_crash(&sandbox);
    editor.shows("dropped the frame buffer");
    editor.shows("uaf.c:20");
    let exception = editor.ask("exceptionInfo", json!({"threadId": 1}));
    assert!(exception["description"].as_str().unwrap().contains("uaf.c:20"), "{exception}");
    assert_eq!(items(editor.ask("threads", json!({})), "threads").len(), 1);
    let frames = editor.frames();
    let top = &frames[0];
    assert_eq!(
        json!([top["name"], top["line"], top["source"]["path"]]),
        json!(["draw_frame", 25, source["path"]])
    );
    let page = editor.ask("stackTrace", json!({"threadId": 1, "startFrame": 1, "levels": 1}));
    assert_eq!(items(page, "stackFrames").iter().map(|it| &it["name"]).collect::<Vec<_>>(), ["main"]);

    let hover = json!({"expression": "second", "frameId": frames[1]["id"], "context": "hover"});
    assert_eq!(editor.ask("evaluate", hover.clone())["result"], "3");
    let pointer = editor.scope(0).remove(0);
    let drawn = editor.variables(&pointer).remove(1);
    assert_eq!([&drawn["name"], &drawn["value"]], ["frames_drawn", "3"]);
    assert_eq!(editor.types(drawn["evaluateName"].as_str().unwrap()), "3");
    let array = editor.ask("evaluate", json!({"expression": "*(char (*)[150]) main", "context": "watch"}));
    let first_page = editor.variables(&array);
    assert_eq!([first_page.len(), editor.variables(&first_page[100]).len()], [101, 50]);

    let memory = json!({"memoryReference": pointer["memoryReference"], "offset": 8, "count": 4});
    assert_eq!(editor.ask("readMemory", memory)["data"], "AwAAAA==");
    assert_eq!(
        editor.ask("readMemory", json!({"memoryReference": "0x10", "count": 4}))["unreadableBytes"],
        4
    );
    let pc = &top["instructionPointerReference"];
    assert!(editor.scope(1).iter().any(|row| row["name"] == "rip" && row["value"] == *pc));
    let around = |pc| json!({"memoryReference": pc, "instructionOffset": -20, "instructionCount": 50});
    let code = items(editor.ask("disassemble", around(pc.clone())), "instructions");
    assert_eq!(json!([code.len(), code[20]["address"], code[20]["line"]]), json!([50, pc, 25]));
    assert!(code[0]["symbol"].as_str().is_some_and(|name| !name.contains("draw_frame")), "{}", code[0]);
    let nothing = items(editor.ask("disassemble", around(json!("0x100"))), "instructions");
    assert!(nothing.len() == 50 && nothing.iter().all(|it| it["presentationHint"] == "invalid"));

    for (text, label) in
        [("rfi", "rfinish"), ("seek fr", "freed_at"), ("p v->pi", "pixels"), ("b tri", "trim_memory")]
    {
        let found =
            items(editor.ask("completions", json!({"text": text, "column": text.len() + 1})), "targets");
        assert_eq!(found.iter().map(|it| &it["label"]).collect::<Vec<_>>(), [label]);
    }
    assert!(editor.types("where").contains("main at uaf.c:35"));
    editor.is_refused("evaluate", json!({"expression": "seek nowhere", "context": "repl"}), "no mark named");
    editor.types("seek freed_at");
    editor.event("continued");
    assert_eq!(editor.event("stopped")["reason"], "goto");
    assert!(editor.frames().iter().any(|frame| frame["name"] == "trim_memory" && frame["line"] == 20));
    editor.is_refused("evaluate", hover, "names nothing at this stop");
    editor.types("seek crash");
    editor.stops("exception", 25);
    editor.disconnects(&sandbox);
}

#[test]
fn each_kind_of_breakpoint_stops_moves_both_ways() {
    let sandbox = Sandbox::new();
    let (mut editor, source) = at_the_crash(&sandbox);
    let set =
        editor.set_breakpoints(&source, json!([{"line": 33, "condition": "second == 1"}, {"line": 900}]));
    assert_eq!([&set[0]["verified"], &set[1]["verified"]], [true, false]);
    assert_eq!(editor.goes("reverseContinue", "breakpoint", 33)["hitBreakpointIds"], json!([set[0]["id"]]));
    editor.goes("next", "step", 35);
    editor.goes("stepIn", "step", 25);
    editor.goes("next", "step", 26);
    editor.goes("stepBack", "step", 25);
    let pc = editor.frames()[0]["instructionPointerReference"].clone();
    editor.ask("next", json!({"threadId": 1, "granularity": "instruction"}));
    editor.stops("step", 25);
    assert_ne!(editor.frames()[0]["instructionPointerReference"], pc);

    let pointer = editor.scope(0).remove(0);
    editor.variables(&pointer);
    let field = json!({"variablesReference": pointer["variablesReference"], "name": "frames_drawn"});
    let data = editor.ask("dataBreakpointInfo", field)["dataId"].take();
    assert_eq!(editor.ask("dataBreakpointInfo", json!({"name": "1 + 1"}))["dataId"], Value::Null);
    editor.types("delete");
    assert_eq!(editor.event("breakpoint")["reason"], "removed");
    // It is set where `v` means nothing.
    editor.goes("reverseContinue", "entry", 29);
    editor.ask("setDataBreakpoints", json!({"breakpoints": [{"dataId": data}]}));
    editor.goes("continue", "data breakpoint", 26);
    editor.ask("setDataBreakpoints", json!({"breakpoints": []}));

    editor.ask("setFunctionBreakpoints", json!({"breakpoints": [{"name": "trim_memory"}]}));
    editor.goes("continue", "function breakpoint", 20);
    editor.goes("stepOut", "step", 35);
    editor.ask("setFunctionBreakpoints", json!({"breakpoints": []}));
    editor.ask("setInstructionBreakpoints", json!({"breakpoints": [{"instructionReference": pc}]}));
    editor.goes("continue", "instruction breakpoint", 25);
    editor.ask("setInstructionBreakpoints", json!({"breakpoints": []}));
    editor.goes("continue", "exception", 25);

    let log = json!({"line": 35, "logMessage": "second {second} of {viewer.frames_drawn + 1}"});
    let set = editor.set_breakpoints(&source, json!([{"line": 33, "hitCondition": "2"}, log]));
    editor.console.clear();
    assert_eq!(editor.goes("reverseContinue", "breakpoint", 33)["hitBreakpointIds"], json!([set[0]["id"]]));
    assert_eq!(editor.console, "second 3 of 4\nsecond 2 of 3\nsecond 1 of 2\n");
    editor.goes("reverseContinue", "entry", 29);
    editor.console.clear();
    editor.goes("continue", "breakpoint", 33);
    assert_eq!([editor.types("second"), editor.console.clone()], ["1", "second 0 of 1\n"]);
    editor.closes_stdin(&sandbox);
}

#[test]
fn an_editor_and_the_ui_share_one_cursor() {
    let sandbox = Sandbox::new();
    let mut editor = Editor::start(&sandbox);
    editor.is_refused("attach", json!({"join": true}), "no such UI");
    let program = sandbox.build("acceptance/uaf.c", &[]);
    let mut terminal = Terminal::start(&sandbox, (140, 44), &[&program], &[]);
    terminal.shows("use-after-free").goes_to_end().is_at("uaf.c:25", |_| true);
    editor.ask("attach", json!({"join": terminal.pid().as_raw()}));
    editor.ask("configurationDone", json!({}));
    editor.event("stopped");
    editor.types("rfinish");
    editor.stops("step", 35);
    terminal.is_at("uaf.c:35", |_| true);
    terminal.goes_to_end();
    while editor.event("stopped")["reason"] != "goto" || editor.frames()[0]["line"] != 25 {}
    terminal.quits();
    editor.shows("no longer shared");
    editor.disconnects(&sandbox);
}
