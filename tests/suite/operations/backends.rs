//! One contract, run against each backend.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{Conversation, FAULTS, column};
use crate::support::{PATIENCE, Run, Sandbox, Started, has_or_skip, skip, wait_for};

/// What every backend says of faults.c at its crash.
fn looks_at_the_crash(exec: &mut Conversation) {
    exec.lands("current_tick", FAULTS.at("fault"));
    let frames = exec.result("where")["frames"].take();
    assert_eq!(column(&frames, "function"), ["last_key", "main"]);
    assert_eq!(column(&frames, "site"), [FAULTS.at("fault"), FAULTS.at("call")]);
    assert_eq!(column(&exec.result("locals")["variables"], "value"), ["0x0", "2", "{1, 2, 3}"]);
    assert_eq!(column(&exec.result("frame_args")["variables"], "type"), ["struct node *", "int"]);
    assert_eq!(exec.result("eval list->key")["availability"], "unreadable");
    exec.fails("eval no_such_name", "no_such_name");
    assert_eq!(exec.result("eval big")["type"], "int [100000]");
    assert_eq!(column(&exec.result("expand big --offset 99999")["items"], "name"), ["[99999]"]);
    assert_eq!(exec.result("read_memory seen 8")["bytes"], "0100000002000000");

    exec.lands("frame 1", FAULTS.at("call"));
    assert_eq!(exec.value("head.next->key"), "42");
    assert_eq!(exec.result("expand head --path 2")["items"][0]["value"], "42");
    let name = exec.result("eval head.name")["points_to"].take();
    assert!(exec.result("search_memory needle in memory")["addresses"].as_array().unwrap().contains(&name));
    let kinds = ["tail", "&head", "main", "&go", "8"]
        .map(|it| exec.result(&format!("classify_addr {it}"))["kind"].take());
    assert_eq!(kinds, ["heap", "stack", "text", "data", "unmapped"]);
    assert_eq!(exec.result("lookup_symbol big")["symbols"][0]["size"], 400_000);
    assert!(column(&exec.result("mappings")["mappings"], "name").iter().any(|name| name.contains("libc")));
    assert_eq!(column(&exec.result("threads")["threads"], "id"), ["1"]);

    let context = exec.result("crash_context");
    assert_eq!(
        json!([context["signal"], context["address"], context["site"]]),
        json!(["SIGSEGV", "0x0", FAULTS.at("fault")])
    );
    assert_eq!(context["registers"], exec.result("registers")["registers"]);
    assert_eq!(context["disassembly"][4]["address"], context["registers"]["rip"]);
}

fn has_no_past(exec: &mut Conversation) {
    let report = exec.result("report");
    assert_eq!(
        json!([report["bug"], report["confidence"], report["sites"], report["root_cause"]]),
        json!(["null-dereference", "likely", {"used_at": FAULTS.at("fault")}, null])
    );
    for line in [
        "rnext",
        "rcont",
        "seek start",
        "find_last_write go",
        "calls main",
        "output",
        "log main",
        "history go",
        "call_tree",
        "syscalls",
        "locks",
        "line_counts",
    ] {
        exec.fails(line, "needs a recording");
    }
}

/// What every backend that can run does, from before `main` has set the key.
fn runs_to_the_crash(exec: &mut Conversation) {
    exec.lands(&format!("run_until {}", FAULTS.at("set_key")), FAULTS.at("set_key"));
    exec.run("watch tail->key");
    let stop = exec.result("cont");
    assert_eq!(
        json!([stop["loc"], stop["old_value"], stop["new_value"]]),
        json!([FAULTS.at("set_key"), "0", "42"])
    );
    exec.run(&format!("break {} if i == 1", FAULTS.at("hop")));
    exec.lands("cont", FAULTS.at("hop"));
    assert_eq!(exec.value("list->key"), "42");
    exec.run("delete");
    exec.lands("next 2", FAULTS.at("fault"));
    assert_eq!(exec.result("cont")["signal"], "SIGSEGV");
}

pub fn waiting_program(sandbox: &Sandbox) -> Started {
    let program = sandbox.compile("gcc", &FAULTS.path(), &[]);
    let mut child = sandbox.command(program).arg("wait").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    Started(child)
}

#[test]
pub fn a_recording() {
    let sandbox = Sandbox::new();
    let mut exec = FAULTS.open(&sandbox, "gcc", &[]);
    looks_at_the_crash(&mut exec);
    exec.fails("write_memory &go 01", "only a live process");
    exec.run("seek start");
    runs_to_the_crash(&mut exec);
}

#[test]
fn a_core_written_by_the_kernel() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", &FAULTS.path(), &[]);
    sandbox.command("sh").args(["-c", "ulimit -c unlimited; ./faults"]).run();
    let mut files = std::fs::read_dir(sandbox.root()).unwrap().flatten();
    let Some(core) = files.find(|file| file.file_name().to_string_lossy().starts_with("core")) else {
        return skip("this machine does not write cores into the working folder");
    };
    looks_at_the_crash(&mut Conversation::on(&sandbox, &core.path()));
}

#[test]
fn a_core_written_by_gdb() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("gcc", &FAULTS.path(), &[]);
    sandbox
        .command("gdb")
        .args(["-nx", "-batch", "-ex", "run", "-ex", "gcore dump"])
        .arg(&program)
        .succeeds();
    let mut exec = Conversation::on(&sandbox, &sandbox.path("dump"));
    looks_at_the_crash(&mut exec);
    has_no_past(&mut exec);
    exec.fails("next", "needs a recording");

    std::fs::rename(&program, sandbox.path("moved")).unwrap();
    sandbox.raconteur(&["exec", "dump", "-c", "where"]).run().refuses(2, &["faults", "--exe"]);
    sandbox.compile("gcc", &FAULTS.path(), &["-O1"]);
    sandbox.raconteur(&["exec", "dump", "-c", "where"]).run().refuses(2, &["not the build", "--exe"]);
    Conversation::start(&mut sandbox.raconteur(&["exec", "dump", "--exe", "moved"]))
        .lands("where", FAULTS.at("fault"));
}

#[test]
fn gdbserver() {
    if !has_or_skip("gdbserver") {
        return;
    }
    let sandbox = Sandbox::new();
    let program = sandbox.compile("gcc", &FAULTS.path(), &[]);
    let log = std::fs::File::create(sandbox.path("log")).unwrap();
    let _server =
        Started(sandbox.command("gdbserver").arg("127.0.0.1:0").arg(program).stderr(log).spawn().unwrap());
    let port = wait_for("gdbserver", || {
        let log = std::fs::read_to_string(sandbox.path("log")).unwrap();
        Some(log.split_once("Listening on port ")?.1.split_once('\n')?.0.to_owned())
    });
    let mut exec =
        Conversation::start(&mut sandbox.raconteur(&["exec", "--remote", &format!("127.0.0.1:{port}")]));
    runs_to_the_crash(&mut exec);
    looks_at_the_crash(&mut exec);
    has_no_past(&mut exec);
    assert_eq!(exec.result("cont")["how"], "was killed by SIGSEGV");
    exec.fails("where", "the process is gone");
}

#[test]
fn qemus_stub_which_names_no_faulting_address() {
    if !has_or_skip("qemu-x86_64") {
        return;
    }
    let sandbox = Sandbox::new();
    let program = sandbox.build_c("null", "int *none;\nint main(void) { none[2] = 1; }", &["-static"]);
    let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let _qemu = Started(
        sandbox.command("qemu-x86_64").args(["-g", &free.port().to_string()]).arg(&program).spawn().unwrap(),
    );
    let mut exec = Conversation::start(
        sandbox.raconteur(&["exec", "--remote", &free.to_string(), "--exe"]).arg(program),
    );
    exec.run("cont");
    assert_eq!(exec.result("crash_context")["address"], "0x8");
    assert_eq!(exec.result("report")["bug"], "null-dereference");
}

#[test]
fn an_attached_process() {
    let sandbox = Sandbox::new();
    let process = waiting_program(&sandbox);
    let mut exec =
        Conversation::start(&mut sandbox.raconteur(&["exec", "--attach", &process.0.id().to_string()]));
    exec.run("write_memory &go 01");
    runs_to_the_crash(&mut exec);
    looks_at_the_crash(&mut exec);
    assert_eq!(exec.result("write_register rbx 0x1234")["registers"]["rbx"], "0x1234");
}

#[test]
fn an_attached_process_is_left_running() {
    let sandbox = Sandbox::new();
    let mut process = waiting_program(&sandbox);
    let mut exec =
        Conversation::start(&mut sandbox.raconteur(&["exec", "--attach", &process.0.id().to_string()]));
    exec.run("break last_key");
    assert_eq!(exec.value("go += 1"), "1");
    assert_eq!(exec.value("go"), "1");
    assert_eq!(exec.end(), Some(0));
    assert_eq!(wait_for("the crash", || process.0.try_wait().unwrap()).signal(), Some(libc::SIGSEGV));
}

#[test]
fn a_signal_to_exec_interrupts_a_running_process_and_lets_it_go() {
    let sandbox = Sandbox::new();
    let mut process = waiting_program(&sandbox);
    let pid = process.0.id().to_string();
    let mut exec = Conversation::start(&mut sandbox.raconteur(&["exec", "--attach", &pid]));
    let status = || std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    exec.run("break last_key");
    exec.send("cont");
    wait_for("the process to run", || status().contains("State:\tS").then_some(()));
    kill(Pid::from_raw(exec.child.id().cast_signed()), Signal::SIGTERM).unwrap();
    assert!(exec.answers.recv_timeout(PATIENCE).unwrap().contains(r#""reason":"interrupted""#));
    assert_eq!(exec.end(), Some(128 + libc::SIGTERM));
    wait_for("the process to run on", || {
        (status().contains("State:\tS") && status().contains("TracerPid:\t0")).then_some(())
    });
    assert_eq!(process.0.try_wait().unwrap(), None);
}

#[test]
fn a_wrong_live_target_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.raconteur(&["exec", "--attach", "99999999"]).run().refuses(2, &["no process 99999999"]);
    sandbox.raconteur(&["exec", "--remote", "| touch witness :1"]).run().refuses(2, &["HOST:PORT"]);
}
