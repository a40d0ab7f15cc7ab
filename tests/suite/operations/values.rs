//! Values as the language writes them: libraries' types, what is optimised out, and mistakes in expressions.

use serde_json::{Value, json};

use super::{Conversation, Fixture, column};
use crate::support::{Run, Sandbox};

const CXX: Fixture = Fixture("library_types.cpp");
const RUST: Fixture = Fixture("library_types.rs");

/// Tries the `// EXPR => VALUE` and `// EXPR !> ERROR` lines of a fixture.
fn expressions_give_their_values(exec: &mut Conversation, fixture: Fixture) {
    for line in
        std::fs::read_to_string(fixture.path()).unwrap().lines().filter_map(|it| it.strip_prefix("// "))
    {
        if let Some((expression, value)) = line.split_once(" => ") {
            assert_eq!(exec.value(expression), value, "{expression}");
        } else if let Some((expression, words)) = line.split_once(" !> ") {
            exec.fails(&format!("eval {expression}"), words);
        }
    }
}

/// Walks down from the frame's variables, through every field and the first elements.
fn each_row_is_its_expression(exec: &mut Conversation) {
    let (mut waiting, mut count) = (exec.result("locals")["variables"].as_array().unwrap().clone(), 0);
    while let Some(row) = waiting.pop() {
        let expression = row["expression"].as_str().unwrap();
        assert_eq!(
            (&row["availability"], &row["value"]),
            (&json!("available"), &json!(exec.value(expression)))
        );
        if !row["children"].is_null() {
            let limit = if expression == "shop" { 100 } else { 3 };
            waiting.extend(
                exec.result(&format!("expand {expression} --limit {limit}"))["items"]
                    .as_array()
                    .unwrap()
                    .clone(),
            );
        }
        count += 1;
    }
    assert!(count > 60, "only {count} rows");
}

fn understands(fixture: Fixture, compiler: &str, flags: &[&str]) {
    let sandbox = Sandbox::new();
    let mut exec = fixture.open(&sandbox, compiler, flags);
    exec.run("seek start");
    exec.run(&format!("run_until {}", fixture.at("visit")));
    expressions_give_their_values(&mut exec, fixture);
    each_row_is_its_expression(&mut exec);
    let entries = exec.result("expand shop.ages")["items"].take();
    assert!(column(&entries, "key").contains(&"\"bob\"".into()), "{entries}");
    assert!(exec.result("eval shop.shape")["dynamic_type"].as_str().unwrap().ends_with("Circle"));

    // The first call is in the room "general", and the key "eve" is in no map.
    exec.run(r#"watch shop.ages["bob"]"#);
    let written = exec.result("cont");
    assert_eq!(written["old_value"], "41");
    exec.run("delete");
    exec.run("seek start");
    exec.run(&format!(r#"break {} if shop.ages["eve"] == 1 || room != "general""#, fixture.at("visit")));
    let stop = exec.result("cont");
    assert_eq!((&stop["reason"], &stop["condition_error"]), (&json!("breakpoint"), &Value::Null));
    assert_eq!(exec.result(r#"find_last_write shop.ages["bob"]"#)["new_value"], written["new_value"]);
    let logged =
        exec.result(&format!(r#"log {} shop.ages["bob"], room if some[0] == 3"#, fixture.at("visit")));
    assert_eq!(logged["items"][0]["values"], json!(["41", "\"general\""]));
    exec.run(r#"claim older shop.ages["bob"] > 41 --value true"#);
    assert_eq!(exec.result("verify")["all_hold"], true);
    assert!(["int", "i32"].contains(&exec.result(r#"whatis shop.ages["bob"]"#)["type"].as_str().unwrap()));
}

#[test]
fn libstdcxx_optimised() {
    understands(CXX, "g++", &["-std=c++20", "-O2"]);
}

#[test]
fn libstdcxx_whose_string_clang_only_declares() {
    understands(CXX, "clang++", &["-std=c++20"]);
}

#[test]
fn libcxx() {
    understands(CXX, "clang++", &["-std=c++20", "-stdlib=libc++"]);
}

#[test]
fn rust_optimised() {
    understands(RUST, "rustc", &["--edition=2021", "-O"]);
}

const PEOPLE: &str = "struct person { char name[8]; const char *team; int pay; };
    struct person people[] = {{\"ada\", 0, 1}, {\"bob\", \"ops\", 2}};
    int total;
    void account(struct person *p) { int n = 1; { int n = p->pay;
        total += n; } }
    int main(void) { account(people); account(people + 1); }";

#[test]
fn c_has_strings_types_and_near_names() {
    let sandbox = Sandbox::new();
    let mut exec = Conversation::on(&sandbox, &sandbox.record(sandbox.build_c("people", PEOPLE, &[]), &[]));
    exec.run("seek start");
    exec.run(r#"break people.c:5 if p->team == "ops" && p->name != "bo""#);
    exec.lands("cont", "people.c:5");
    let variables = exec.result("locals")["variables"].take();
    let values: Vec<_> = column(&variables, "expression")[1..].iter().map(|it| exec.value(it)).collect();
    assert_eq!(values, ["2", "1"]);

    assert_eq!(exec.result("whatis *p")["type"], "struct person");
    assert!(exec.result("ptype p")["type"].as_str().unwrap().contains("    const char *team;\n"));
    assert!(
        exec.result("ptype/o struct person")["type"].as_str().unwrap().contains("total size (bytes):   24")
    );
    exec.fails("watch totl", "did you mean `total`?");
    exec.fails("eval p->wage", "it has `name`, `team`, `pay`");
    exec.fails("break main if 1 < peple[0].pay", "at column 5: `peple[0].pay`; did you mean `people`?");
    exec.fails("break acount", "did you mean `account`?");
    exec.fails("calls acount", "did you mean `account`?");
    exec.fails("list peple.c:2", "did you mean `people.c`?");
}

#[test]
fn a_gdb_without_python_reads_expressions_by_itself() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build_c("people", PEOPLE, &[]), &[]);
    // With no data folder, gdb's Python lacks the module through which scripts reach it.
    let gdb = sandbox.script("gdb", "#!/bin/sh\nexec gdb --data-directory=/ \"$@\"\n");
    let mut exec = Conversation::start(sandbox.raconteur(&["exec"]).arg(trace).env("RACONTEUR_GDB", gdb));
    exec.reach("people.c:5".into());
    assert_eq!(exec.value("p[1].pay + n"), "3");
    assert_eq!(column(&exec.result("locals")["variables"], "name"), ["p", "n", "n"]);
    assert_eq!(column(&exec.result("expand p")["items"], "name"), ["name", "team", "pay"]);
    assert_eq!(exec.result("whatis total")["type"], "int");
    exec.fails("eval p->name == \"ada\"", "a gdb with Python");
}

#[test]
fn a_variable_that_is_optimised_out_has_its_last_value_in_this_call() {
    let sandbox = Sandbox::new();
    let code = "volatile int in = 7, out;
        __attribute__((noipa)) void use(int n) { out = n; }
        __attribute__((noipa)) void walk(int depth) {
            int later, scaled = in * depth;
            use(scaled);
            if (depth > 1) walk(depth - 1);
            out = 0;
            later = in;
            use(later); out = 1; }
        int main(void) { walk(3); return 0; }";
    let mut exec = Conversation::on(&sandbox, &sandbox.record(sandbox.build_c("lost", code, &["-O2"]), &[]));
    exec.run("seek end");
    exec.run("run_until lost.c:7 --reverse");
    // The inner calls have had a `scaled` and a `later` of their own since.
    let variables = exec.result("locals")["variables"].take();
    let named = |name: &str| variables.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    let (scaled, known) = (named("scaled"), &named("scaled")["last_known"]);
    assert_eq!(
        (&scaled["availability"], &known["value"]),
        (&json!("optimized-out"), &json!("21")),
        "{scaled}"
    );
    assert!(named("later")["last_known"].is_null());
    assert_eq!(exec.result("eval scaled + 1")["last_known"]["value"], "22");
    exec.lands(&format!("seek {}", known["tick"]), "lost.c:5");
    assert_eq!(exec.value("scaled"), "21");
    exec.run("stepi");
    assert_eq!(exec.result("eval scaled --frame 1")["last_known"], *known);
}

#[test]
fn a_coroutine_has_the_variables_of_its_source() {
    let sandbox = Sandbox::new();
    let code = "#include <coroutine>
        struct Job { struct promise_type {
            Job get_return_object() { return {}; }
            std::suspend_never initial_suspend() { return {}; }
            std::suspend_never final_suspend() noexcept { return {}; }
            void return_void() {}
            void unhandled_exception() {} }; };
        Job count(int base) { int start = base + 1;
            co_await std::suspend_never{};
            *(volatile int *)0 = start; }
        int main() { count(4); }";
    let program = sandbox.compile("g++", &sandbox.write("job.cc", code), &["-std=c++20"]);
    let variables =
        Conversation::on(&sandbox, &sandbox.record(program, &[])).result("locals")["variables"].take();
    let mut shown: Vec<_> = column(&variables, "name").into_iter().zip(column(&variables, "value")).collect();
    shown.sort();
    assert_eq!(shown, [("base".into(), "4".into()), ("start".into(), "5".into())]);

    let program = sandbox.compile("g++", &Fixture("coroutine_outlives_lambda.cc").path(), &["-std=c++20"]);
    let report =
        sandbox.raconteur(&["report", "--format", "json"]).arg(sandbox.record(program, &[])).succeeds();
    assert_eq!(report.json()["evidence"]["variable"], "start");
}
