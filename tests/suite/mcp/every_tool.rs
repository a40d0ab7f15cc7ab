//! Calls every tool over each transport, once with all of them listed and once with the default few. A tool that
//! is not called here fails the test.

use serde_json::{Value, json};

use super::Agent;
use crate::support::Sandbox;

#[test]
fn over_stdio() {
    let sandbox = Sandbox::new();
    call_every_tool(Agent::on_stdio(&sandbox, &["--tools", "all"]), &sandbox);
}

#[test]
fn over_http() {
    let sandbox = Sandbox::new();
    call_every_tool(Agent::on_http(&sandbox), &sandbox);
}

fn call_every_tool(mut agent: Agent, sandbox: &Sandbox) {
    assert_eq!(agent.tools[0].name, "narrate_run");
    let report = whole_runs(&mut agent, sandbox);
    assert_eq!(agent.open(json!({"target": report["trace"]}))["site"], "uaf.c:25");
    looks(&mut agent);
    questions(&mut agent, &report);
    moves(&mut agent, &report);
    by_name(&mut agent);
    memories(&mut agent);
    let session = json!({"session_id": agent.session});
    assert_eq!(agent.call("rcr_sessions", json!({}))["sessions"][0]["session_id"], agent.session);
    assert_eq!(agent.call("rcr_close", session.clone()), session);
    changes(&mut agent, sandbox);
    crate::triage::agents::call_each_tool(&mut agent, sandbox);

    let catalog = agent.call("rcr_tools", json!({}));
    let names = catalog["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap());
    let uncalled: Vec<&str> = names.filter(|name| !agent.answered.contains(*name)).collect();
    assert!(uncalled.is_empty(), "add a call of each of these to this test: {uncalled:?}");
}

fn whole_runs(agent: &mut Agent, sandbox: &Sandbox) -> Value {
    let report = agent.call("narrate_run", json!({"binary": sandbox.build("acceptance/uaf.c", &[])}));
    assert_eq!([&report["bug"], &report["root_cause"]["site"]], ["use-after-free", "uaf.c:20"]);
    assert_eq!(report["output"]["items"][3]["text"], "memory is low: dropped the frame buffer");
    assert!(agent.text.starts_with("<program-data>") && agent.text.contains("Conclusion: use-after-free"));
    let trace = &report["trace"];
    assert_eq!(agent.call("analyze_trace", json!({"trace": trace}))["ticks"], report["ticks"]);
    assert_eq!(agent.call("suggest_allocators", json!({"target": trace}))["suggestions"], json!([]));
    assert_eq!(agent.call("verify", json!({"trace": trace}))["all_hold"], true);
    let wrong = json!([{"tick": report["ticks"]["used_at"], "expr": "v->frames_drawn", "value": 4}]);
    assert_eq!(
        agent.call("verify", json!({"trace": trace, "claims": wrong}))["claims"][0]["outcome"],
        "false"
    );
    let log = json!({"text": "free(): double free detected in tcache 2\n"});
    assert_eq!(agent.call("parse_sanitizer_output", log)["findings"][0]["bug"], "double-free");
    report
}

fn looks(agent: &mut Agent) {
    assert_eq!(agent.ask("where", json!({}))["frames"][1]["site"], "uaf.c:35");
    assert_eq!(agent.ask("locals", json!({"frame": 1}))["variables"][0]["value"], "3");
    assert_eq!(agent.ask("frame_args", json!({}))["variables"][0]["name"], "v");
    assert_eq!(agent.ask("eval", json!({"expr": "v->frames_drawn", "frame": null}))["value"], "3");
    assert_eq!(agent.ask("expand", json!({"expr": "*v"}))["items"][0]["name"], "pixels");
    assert_eq!(agent.ask("whatis", json!({"expr": "v->frames_drawn"}))["type"], "int");
    assert!(agent.ask("ptype", json!({"expr": "v"})).to_string().contains("frames_drawn"));
    assert!(agent.ask("recent_calls", json!({})).to_string().contains("trim_memory"));
    assert_eq!(agent.ask("tasks", json!({}))["total"], 0);
    assert_eq!(agent.ask("threads", json!({}))["threads"][0]["site"], "uaf.c:25");
    assert_eq!(agent.ask("processes", json!({}))["processes"][0]["ending"], "killed by SIGSEGV");
    let pc = agent.ask("registers", json!({}))["registers"]["rip"].take();
    assert_eq!(agent.ask("disassemble", json!({}))["address"], pc);
    assert_eq!(agent.ask("current_tick", json!({}))["address"], pc);
    assert_eq!(agent.ask("read_memory", json!({"addr": "&v->frames_drawn", "len": 1}))["bytes"], "03");
    assert_ne!(agent.ask("search_memory", json!({"pattern": "memory is low"}))["addresses"], json!([]));
    assert_eq!(agent.ask("lookup_symbol", json!({"name": "viewer"}))["symbols"][0]["name"], "viewer");
    assert_eq!(agent.ask("read_source", json!({}))["line"], 25);
    assert_eq!(agent.ask("classify_addr", json!({"addr": "$sp"}))["kind"], "stack");
    assert!(agent.ask("mappings", json!({})).to_string().contains("libc"));
    assert_eq!(agent.ask("crash_context", json!({}))["signal"], "SIGSEGV");
    assert_eq!(agent.ask("help", json!({"name": "p"}))["operations"][0]["name"], "eval");

    let mut cut = json!({"session_id": agent.session, "addr": "$sp - 32768", "len": 32768});
    cut = agent.call("rcr_read_memory", cut)["truncated"].take();
    assert!(agent.text.len() < 9000 && agent.text.contains("call rcr_more"), "{}", agent.text);
    let last = json!({"result_id": cut["result_id"], "part": "/result/bytes", "offset": 65530});
    assert_eq!(agent.call("rcr_more", last)["page"].as_str().map(str::len), Some(6));
}

fn questions(agent: &mut Agent, report: &Value) {
    assert_eq!(agent.ask("find_last_write", json!({"expr": "v->pixels"}))["loc"], "uaf.c:15");
    let writes = agent.ask("find_writes_to", json!({"addr": "&v->frames_drawn", "n": 2}));
    assert_eq!(writes["writes"][1]["loc"], "uaf.c:26");
    assert!(agent.ask("origin", json!({"expr": "v->pixels"}))["steps"].to_string().contains("uaf.c:15"));
    assert_eq!(agent.ask("why", json!({"expr": "v->frames_drawn"}))["reasons"][0]["value"], "2");
    assert_eq!(agent.ask("why_printed", json!({"text": "brightness 32"}))["value"], "32");
    assert_eq!(agent.ask("heap_history", json!({"addr": "v->pixels"}))["total"], 2);
    assert_eq!(agent.ask("suggest_allocators", json!({}))["suggestions"], json!([]));
    let log =
        agent.ask("log", json!({"loc": "uaf.c:33", "expr": "second, second + 1", "cond": "second == 3"}));
    assert_eq!(log["items"][0]["values"], json!(["3", "4"]));
    assert_eq!(
        agent.ask("history", json!({"expr": "v->frames_drawn", "cond": "$new == 3"}))["items"][0]["old_value"],
        "2"
    );
    assert_eq!(agent.ask("call_tree", json!({"depth": 0}))["items"][0]["function"], "main");
    assert_eq!(agent.ask("syscalls", json!({"name": "munmap"}))["items"][0]["result"], 0);
    assert_eq!(agent.ask("races", json!({}))["total"], 0);
    assert_eq!(agent.ask("locks", json!({"lock": "0x10"}))["total"], 0);
    assert_eq!(agent.ask("line_counts", json!({"file": "uaf.c"}))["items"][0]["thread"], 1);
    assert_eq!(agent.ask("calls", json!({"function": "draw_frame"}))["total"], 4);
    assert_eq!(agent.ask("output", json!({"offset": 1}))["items"][0]["text"], "frame 2, brightness 32");
    assert_eq!(agent.ask("seek", json!({"target": "freed_at"}))["site"], "uaf.c:20");
    assert_eq!(agent.ask("report", json!({}))["sites"], report["sites"]);
}

fn moves(agent: &mut Agent, report: &Value) {
    assert_eq!(agent.ask("break", json!({"loc": "uaf.c:33", "cond": "second == 3"}))["id"], 1);
    assert_eq!(agent.ask("rcont", json!({}))["site"], "uaf.c:33");
    assert_eq!(agent.ask("watch", json!({"expr": "second", "access": "read"}))["id"], 2);
    assert_eq!(agent.ask("breakpoints", json!({}))["breakpoints"][1]["what"], "second");
    assert_eq!(agent.ask("tbreak", json!({"loc": "main"}))["temporary"], true);
    assert_eq!(agent.ask("catch", json!({"event": "syscall write"}))["kind"], "catchpoint");
    assert_eq!(agent.ask("skip", json!({"name": "main"}))["skips"], json!(["main"]));
    assert_eq!(agent.ask("unskip", json!({}))["skips"], json!([]));
    assert_eq!(agent.ask("keep_breakpoints", json!({}))["breakpoints"][0]["id"], 1);
    assert_eq!(agent.ask("delete", json!({}))["breakpoints"], json!([]));
    let none = json!({});
    let walk = [
        ("next", &none, 34),
        ("rnext", &none, 33),
        ("step", &json!({"count": 2}), 20),
        ("rstep", &none, 34),
        ("seek", &json!({"target": report["ticks"]["freed_at"]}), 20),
        ("up", &none, 34),
        ("down", &none, 20),
        ("frame", &json!({"n": 1}), 34),
        ("thread", &json!({"n": 1}), 20),
        ("rfinish", &none, 34),
        ("back", &none, 20),
        ("forward", &none, 34),
        ("run_until", &json!({"loc": "uaf.c:21"}), 21),
        ("stepi", &none, 21),
        ("rstepi", &none, 21),
        ("nexti", &none, 21),
        ("rnexti", &none, 21),
        ("finish", &none, 35),
        ("cont", &none, 25),
        ("process", &json!({"pid": report["pid"]}), 25),
    ];
    for (operation, arguments, line) in walk {
        assert_eq!(agent.ask(operation, arguments.clone())["line"], line, "{operation}");
    }
}

fn by_name(agent: &mut Agent) {
    let described = agent.call("rcr_tools", json!({"name": "run_until"}));
    assert_eq!(described["tools"][0]["input_schema"]["properties"]["reverse"]["type"], "boolean");
    let call = |name: &str, more: (&str, Value)| json!({"name": name, "arguments": {"session_id": agent.session, more.0: more.1}});
    let (seek, page, no_frame) = (
        call("rcr_seek", ("target", "crash".into())),
        call("output", ("limit", 1.into())),
        call("frame", ("n", 9.into())),
    );
    let line = agent.call("rcr_call", seek)["source_line"].take();
    assert!(line.as_str().unwrap().contains("v->pixels[") && agent.text.contains("\n25  "), "{}", agent.text);
    agent.call("rcr_call", page);
    assert!(agent.text.contains("`limit`") && !agent.text.contains("--"), "{}", agent.text);
    agent.is_refused("rcr_call", no_frame, &["`rcr_where` lists them"]);
    agent.is_refused("rcr_call", json!({"name": "nothing"}), &["no tool nothing", "rcr_tools"]);
}

fn memories(agent: &mut Agent) {
    assert_eq!(agent.ask("mark", json!({"name": "a", "note": "é"}))["marks"][0]["site"], "uaf.c:25");
    assert_eq!(agent.ask("rename_mark", json!({"name": "a", "new_name": "b"}))["marks"][0]["name"], "b");
    assert_eq!(agent.ask("marks", json!({}))["marks"][0]["note"], "é");
    let claimed = agent.ask("claim", json!({"name": "b", "expr": "v->frames_drawn", "value": 3}));
    assert_eq!([&claimed["marks"][0]["by"], &claimed["marks"][0]["check"]["outcome"]], ["agent", "holds"]);
    assert_eq!(agent.ask("verify", json!({}))["all_hold"], true);
    assert_eq!(agent.ask("unmark", json!({"name": "b"}))["marks"], json!([]));
    assert!(agent.ask("narration", json!({}))["lines"].to_string().contains("Deleted the mark b"));
}

fn changes(agent: &mut Agent, sandbox: &Sandbox) {
    let process = crate::operations::backends::waiting_program(sandbox);
    agent.open(json!({"attach": process.0.id()}));
    assert_eq!(agent.ask("write_memory", json!({"addr": "&go", "bytes": "01"}))["bytes"], "01");
    let registers = agent.ask("write_register", json!({"name": "rbx", "expr": "0x1234"}));
    assert_eq!(registers["registers"]["rbx"], "0x1234");
    // A process cannot be reaped while gdb traces it.
    agent.call("rcr_close", json!({"session_id": agent.session}));
}
