//! Questions across time, marks and the narration.

use raconteur::{Progress, Session, SessionOptions};
use serde_json::json;

use super::{Conversation, FAULTS, WALK, column};
use crate::support::{Run, Sandbox};

#[test]
pub fn writes_are_found_without_moving() {
    let sandbox = Sandbox::new();
    let mut exec = WALK.open(&sandbox, "gcc", &["-O0"]);
    let here = exec.run("current_tick")["tick"].take();
    let outcome = exec.run("find_last_write numbers[0]");
    let write = &outcome["result"];
    assert_eq!(outcome["tick"], here);
    assert_eq!(
        json!([write["loc"], write["frame"], write["thread"], write["old_value"], write["new_value"]]),
        json!([WALK.at("thread_write"), "work", 2, "-2", "-3"])
    );
    let by_kernel = exec.result("find_last_write inbox");
    assert_eq!(json!([by_kernel["loc"], by_kernel["by_kernel"]]), json!([WALK.at("read"), true]));
    assert_eq!(
        column(&exec.result("find_writes_to &numbers[0] 3")["writes"], "new_value"),
        ["-3", "-2", "-1"]
    );
    let address = exec.result("eval &numbers[0]")["points_to"].as_str().unwrap().to_owned();
    assert_eq!(
        column(&exec.result(&format!("find_writes_to {address} 1"))["writes"], "new_value"),
        ["0xfffffffd"]
    );
    exec.lands(&format!("seek {}", write["tick"]), WALK.at("thread_write"));
    exec.fails("find_last_write inbox", "nothing wrote");
    exec.fails("find_last_write 1 + 2", "not in memory");
}

#[test]
pub fn calls_are_counted_and_paged() {
    let sandbox = Sandbox::new();
    let mut exec = WALK.open(&sandbox, "gcc", &["-O0"]);
    let calls = exec.result("calls factorial");
    assert_eq!(column(&calls["items"], "result"), ["120", "24", "6", "2", "1"]);
    assert_eq!(calls["items"][1]["arguments"], json!([{"name": "n", "value": "4"}]));
    exec.lands(&format!("seek {}", calls["items"][0]["tick"]), WALK.at("factorial"));
    let calls = exec.result("calls twice --offset 1 --limit 2");
    assert_eq!(
        (&calls["total"], column(&calls["items"], "result")),
        (&(super::spins() + 8).into(), vec!["20".into(), "2".into()])
    );
    let read = &exec.result("calls read")["items"][0];
    assert_eq!(
        json!([read["caller"], read["arguments"][2]["value"], read["result"]]),
        json!([WALK.at("read"), "0x5", "0x5"])
    );
    exec.reach(WALK.at("flush"));
    assert_eq!(column(&exec.result("recent_calls 3")["calls"], "function"), ["printf", "read", "write"]);
    let line = &exec.result("output")["items"][0];
    assert_eq!(line["text"], "total \u{1b}[1m1");
    exec.lands(&format!("seek {}", line["written_tick"]), WALK.at("flush"));
}

#[test]
pub fn a_buffered_line_leads_to_the_moment_that_printed_it() {
    let sandbox = Sandbox::new();
    let code = r#"#include <stdio.h>
        #include <unistd.h>
        char own[16];
        int main(void) {
            int length = sprintf(own, "own %d\n", 1);
            write(1, own, length);
            for (int i = 1; i < 1000; i++)
                printf("item %d costs %d\n", i, i * 3);
        }"#;
    let mut exec = Conversation::on(&sandbox, &sandbox.record(sandbox.build_c("items", code, &[]), &[]));
    let own = exec.result("output --limit 1")["items"][0].take();
    exec.lands(&format!("seek {}", own["tick"]), "items.c:6");
    // The last line is written only as the program exits.
    let pages = [("700 --limit 1", 0, "700"), ("999", 0, "999"), ("200 --limit 700", 500, "700")];
    for (page, row, i) in &pages[..if crate::support::rr::is_recorder() { 2 } else { 3 }] {
        let line = exec.result(&format!("output --offset {page}"))["items"][row].take();
        exec.lands(&format!("seek {}", line["tick"]), "items.c:8");
        assert_eq!(exec.value("i"), *i);
    }
}

#[test]
fn origin_has_a_step_for_each_copy_and_says_what_it_leaves_out() {
    let sandbox = Sandbox::new();
    let code = "#include <string.h>
        long a, b, c, d, e, f, chain[2500]; struct { long x, y; } pair;
        void copy(long *to, long *from) { *to = *from; }
        int main(void) {
            a = 7; b = a;
            copy(&c, &b); copy(&d, &c);
            memcpy(&e, &d, 8); memcpy(&f, &e, 8);
            chain[0] = pair.x = f;
            for (int i = 1; i < 2500; i++) chain[i] = chain[i - 1];
            return 0;
        }";
    let program = sandbox.build_c("hops", code, &["-fno-builtin"]);
    let mut exec = Conversation::on(&sandbox, &sandbox.record(program, &[]));
    let origin = exec.result("origin f");
    assert_eq!(column(&origin["steps"], "site"), [7, 7, 3, 3, 5, 5].map(|line| format!("hops.c:{line}")));
    for (what, words) in
        column(&origin["steps"], "what").iter().zip(["`f`", "`e`", "`d`", "`c`", "`b`", "constant"])
    {
        assert!(what.contains(words), "{origin}");
    }
    assert_eq!(json!([origin["omitted"], origin["caveat"]]), json!([0, null]));

    let listed = |origin: &serde_json::Value| origin["steps"].as_array().unwrap().len() as u64;
    let (short, long) = (exec.result("origin chain[200]"), exec.result("origin chain[2499]"));
    let omitted = long["omitted"].as_u64().unwrap();
    assert_eq!((&short["omitted"], listed(&long) - 1 + omitted), (&json!(0), listed(&short) + 2299));
    assert!(long["steps"].to_string().contains(&format!("copied {omitted} more times")), "{omitted}");
    assert!(exec.result("origin pair")["caveat"].as_str().unwrap().starts_with("Of its 16 bytes"));
}

#[test]
pub fn a_last_write_says_if_the_memory_has_changed_since() {
    let sandbox = Sandbox::new();
    let code = "#include <sys/mman.h>
        int main(void) {
            int kept = 1, *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            *page = 5;
            mmap(page, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
            return *page;
        }";
    let mut exec = Conversation::on(&sandbox, &sandbox.record(sandbox.build_c("anew", code, &[]), &[]));
    assert_eq!(exec.result("find_last_write kept")["changed_since"], false);
    let write = exec.result("find_last_write *page");
    assert_eq!(json!([write["loc"], write["changed_since"]]), json!(["anew.c:4", true]));
}

#[test]
pub fn a_function_with_a_version_for_each_processor_is_found() {
    let sandbox = Sandbox::new();
    let code =
        "#include <string.h>\nint main(int argc, char **argv) {\nreturn strspn(argv[1], \"ab\") != 3; }";
    let mut exec = Conversation::on(&sandbox, &sandbox.record(sandbox.build_c("span", code, &[]), &["abac"]));
    let calls = exec.result("calls strspn");
    assert_eq!(
        (column(&calls["items"], "caller"), &calls["items"][0]["result"]),
        (vec!["span.c:3".into()], &"0x3".into())
    );
    exec.run("break strspn");
    exec.lands("cont", "span.c:3");
}

#[test]
fn marks_stay_with_the_trace_and_are_packed_with_it() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.compile("gcc", &FAULTS.path(), &[]), &[]);
    let mut exec = Conversation::on(&sandbox, &trace);
    let tick = exec.reach(FAULTS.at("set_key"));
    exec.run("mark draft the key is set here");
    exec.run("mark other");
    exec.run("rename_mark draft key");
    exec.run("unmark other");
    exec.fails("mark 12", "not a number");
    exec.run("next");
    exec.fails("mark key", "already");
    sandbox.raconteur(&["pack", "-o", "packed"]).arg(&trace).succeeds();

    let mut exec = Conversation::on(&sandbox, &sandbox.path("packed"));
    assert_eq!(column(&exec.result("marks")["marks"], "note"), ["the key is set here"]);
    assert_eq!(exec.lands("seek key", FAULTS.at("set_key")), tick);
    assert_eq!(exec.result("mark another")["saved"], true);
    let mut reopened = Conversation::on(&sandbox, &sandbox.path("packed"));
    assert_eq!(reopened.lands("seek another", FAULTS.at("set_key")), tick);
}

#[test]
fn each_operation_adds_one_sentence() {
    let sandbox = Sandbox::new();
    let mut exec = FAULTS.open(&sandbox, "gcc", &[]);
    let lines = ["rstep 3", "eval hops", "where", "back", "forward", "mark a", "find_last_write list"];
    let told = lines.map(|line| exec.run(line)["narration"].as_str().unwrap().to_owned());
    assert_eq!(told[1], "hops is 2.");
    assert_eq!(column(&exec.result("narration")["lines"], "text"), told);
}

#[test]
pub fn a_forked_child_can_look_back_past_its_birth() {
    let sandbox = Sandbox::new();
    let code = "#include <sys/wait.h>\n#include <unistd.h>\nint main(void) { int born = 1;\nborn += 1;
        if (!fork()) *(volatile int *)0 = born;\nreturn wait(0) > 0; }";
    let mut exec = Conversation::on(&sandbox, &sandbox.record(sandbox.build_c("child", code, &[]), &[]));
    assert_eq!(exec.value("born"), "2");
    exec.lands("rnext", "child.c:4");
    assert_eq!(exec.value("born"), "1");
}

#[tokio::test]
pub async fn a_cancelled_operation_leaves_the_position() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.compile("gcc", &FAULTS.path(), &[]), &[]);
    let mut session = Session::open(trace, SessionOptions::default()).await.unwrap();
    let (before, progress) = (session.position().clone(), Progress::default());
    progress.cancel();
    session.set_progress(progress);
    for line in ["rnext", "rcont", "seek 50%", "find_last_write hops"] {
        assert_eq!(session.execute(line).await.error.as_deref(), Some("cancelled"), "{line}");
        assert_eq!(session.position(), &before);
    }
    session.set_progress(Progress::default());
    assert_eq!(session.call("eval", json!({"expr": "hops"})).await.narration.unwrap(), "hops is 2.");
}

#[test]
pub fn another_process_can_be_entered() {
    let sandbox = Sandbox::new();
    sandbox.compile("gcc", &FAULTS.path(), &[]);
    let mut exec = Conversation::on(&sandbox, &sandbox.record("sh", &["-c", "./faults; exit 1"]));
    exec.run("mark fault");
    let shell = exec.result("processes")["processes"][0]["pid"].take();
    assert_eq!(exec.result(&format!("process {shell}"))["pid"], shell);
    exec.lands("seek fault", FAULTS.at("fault"));
    assert_eq!(exec.value("hops"), "2");
}
