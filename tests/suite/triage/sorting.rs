//! What `triage` makes of a pile.

use serde_json::json;

use super::*;

#[test]
fn bugs_are_grouped_by_cause_and_followed_through_a_fix() {
    let one_bug = [("total", "L\nT\n"), ("count", "L\nC\n"), ("add", "L\nA\n")];
    let one_place = [("forget", "F\nG\n"), ("forget-again", "F\nG\n"), ("rename", "R\nG\n")];
    let sandbox = shop_with(&[&one_bug[..], &one_place, &[("fine", "T\n")]].concat());
    let first = json_of(&sandbox, "triage --inputs in -- ./shop @@");
    let expected = [
        early_free("add count total"),
        null_owner("forgotten", "forget forget-again"),
        null_owner("not found", "rename"),
    ];
    let bugs = &first["bugs"];
    assert_eq!(outline(bugs), expected);
    assert_eq!(bugs[0]["stack_hashes"].as_array().unwrap().len(), 3, "stacks would split this bug");
    assert_eq!(bugs[1]["stack_hash"], bugs[2]["stack_hash"], "stacks would merge these");
    assert_eq!([&first["inputs"]["bug"], &first["inputs"]["passed"], &first["already_done"]], [6, 1, 1]);
    assert_eq!(fs::read_dir(sandbox.path("findings.db.files/traces")).unwrap().count(), 3);
    assert_eq!(json_of(&sandbox, "findings"), *bugs);

    let again = json_of(&sandbox, "triage --inputs in -- ./shop @@");
    assert_eq!([&again["already_done"], &again["new"]], [&json!(7), &json!([])]);

    sandbox.raconteur(&["findings", "2", "--status", "confirmed", "--note", "mine"]).succeeds();
    sandbox.build(SHOP, &["-DFIXED"]);
    let fixed = sandbox.raconteur(&["triage", "--fail-on-bug", "--", "./shop", "@@"]).run().exits(3);
    assert!(fixed.stdout.contains("Gone: use-after-free shop.c:"), "{fixed:?}");
    let now = json_of(&sandbox, "findings");
    assert_eq!(outline(&now), [1, 2, 0].map(|n| expected[n].clone()));
    assert_eq!([&now[0]["status"], &now[0]["note"], &now[2]["presence"]], ["confirmed", "mine", "gone"]);
    assert_eq!(fs::read_dir(sandbox.path("findings.db.files/traces")).unwrap().count(), 3);

    sandbox.build(SHOP, &[]);
    assert_eq!(json_of(&sandbox, "triage -- ./shop @@")["returned"], json!([bugs[0]["dedup_key"]]));
}

#[test]
fn flaky_refused_greedy_and_hanging_inputs_are_counted_as_such() {
    let sandbox = shop_with(&[("flaky", "?\n"), ("refused", "X\n"), ("greedy", "M\n")]);
    sandbox.write("tossed", "");
    let summary = json_of(&sandbox, "triage --max-memory 20M --timeout 200 --inputs in -- ./shop");
    let counts = ["flaky", "failed_exit", "out_of_memory", "total"].map(|name| &summary["inputs"][name]);
    assert_eq!(counts, [1, 1, 1, 3], "{summary:#}");
    assert_eq!([&summary["bugs"][0]["bug"], &summary["bugs"][0]["flaky"]], [&json!("abort"), &json!(true)]);
    assert_eq!(json_of(&sandbox, "triage --ok-exit 1 --inputs in/refused -- ./shop")["inputs"]["passed"], 1);

    sandbox.write("waits", "W\n");
    assert_eq!(json_of(&sandbox, "triage --timeout 0.5 --inputs waits -- ./shop")["inputs"]["hang"], 1);
}

#[test]
fn memory_counts_in_a_child_of_any_thread() {
    let sandbox = Sandbox::new();
    let code = "void *hog(void *_) { if (!fork()) memset(malloc(64 << 20), 1, 64 << 20); pause(); }\n\
                int main(void) { pthread_t thread; pthread_create(&thread, 0, hog, 0); pause(); }";
    let headers = ["pthread", "stdlib", "string", "unistd"].map(|name| format!("#include <{name}.h>\n"));
    sandbox.build_c("hog", &(headers.concat() + code), &["-w", "-fno-builtin"]);
    sandbox.write("input", "");
    assert_eq!(
        json_of(&sandbox, "triage --max-memory 20M --timeout 100 -i input -- ./hog")["inputs"]["out_of_memory"],
        1
    );
}

#[test]
fn a_script_is_run_again_only_on_request() {
    let sandbox = Sandbox::new();
    sandbox.script("wrapper", "#!/bin/sh\necho \"$RUST_BACKTRACE\" >> runs\n");
    sandbox.write("input", "");
    let triage = |more: &[&str]| {
        sandbox
            .raconteur(&["triage", "-i", "input"])
            .args(more)
            .args(["--", "./wrapper"])
            .env("RUST_BACKTRACE", "1")
            .succeeds()
    };
    assert_eq!(
        [&[][..], &[], &["--redo"]].map(|more| triage(more).stderr.contains("add --redo")),
        [false, true, false]
    );
    assert_eq!(fs::read_to_string(sandbox.path("runs")).unwrap(), "0\n0\n");
}

#[test]
fn all_finds_a_mistake_that_does_not_crash() {
    let sandbox = Sandbox::new();
    let code = "#include <stdlib.h>\nint main(void) { int *n = malloc(64);\nfree(n);\nn[8] = 1; }";
    sandbox.build_c("quiet", code, &["-w"]);
    sandbox.write("input", "");
    assert_eq!(json_of(&sandbox, "triage -i input -- ./quiet")["bugs"], json!([]));
    assert_eq!(
        outline(&json_of(&sandbox, "triage --all -i input -- ./quiet")["bugs"]),
        ["use-after-free at quiet.c:3: input"]
    );
}

#[test]
fn a_log_and_a_trace_join_the_recording_of_their_bug() {
    let sandbox = shop_with(&[("total", "L\nT\n"), ("rename", "R\nG\n")]);
    let orders = sandbox.write("count", "L\nC\n");
    let trace = sandbox.record("./shop", &["count"]);
    fs::rename(trace, sandbox.path("in/trace")).unwrap();
    sandbox
        .command("gcc")
        .args(["-g", "-fsanitize=address", "-o", "checked"])
        .arg(repository(SHOP))
        .succeeds();
    sandbox.write("in/freed.log", sandbox.command("./checked").arg(orders).run().stderr);
    sandbox.write("in/null.log", sandbox.command("./checked").arg("in/rename").run().stderr);

    let logs_alone = json_of(&sandbox, "triage -i in/freed.log in/total");
    assert_eq!(outline(&logs_alone["bugs"]), [early_free("freed.log")]);
    assert_eq!(
        [&logs_alone["bugs"][0]["basis"], &logs_alone["inputs"]["no_report"]],
        [&json!("log"), &json!(1)]
    );

    let bugs = &json_of(&sandbox, "triage -i in -- ./shop")["bugs"];
    assert_eq!(outline(bugs)[..2], [early_free("freed.log total trace"), null_owner("not found", "rename")]);
    // Where a null pointer was used does not tell where it was made.
    assert_eq!([0, 1, 2].map(|n| &bugs[n]["basis"]), ["recording", "recording", "log"]);

    // The log is of the old build, and stays with its bug when the lines move.
    sandbox.build_c("shop", &format!("\n\n{}", fs::read_to_string(repository(SHOP)).unwrap()), &[]);
    let moved = &json_of(&sandbox, "triage -i in/total -- ./shop")["bugs"][0];
    assert_ne!(first_site(moved), first_site(&bugs[0]));
    assert_eq!([&moved["dedup_key"], &moved["inputs"]], [&bugs[0]["dedup_key"], &bugs[0]["inputs"]]);

    sandbox.build(SHOP, &["-DFIXED"]);
    let key = json!([moved["dedup_key"]]);
    assert_eq!(json_of(&sandbox, "triage -i in/total in/freed.log -- ./shop")["gone"], key);
    sandbox.write("later.log", sandbox.command("./checked").arg("in/total").run().stderr);
    assert_eq!(json_of(&sandbox, "triage -i later.log")["returned"], key);
}

#[test]
fn wrong_calls_are_refused_and_change_nothing() {
    let sandbox = shop_with(&[("fine", "T\n")]);
    sandbox.write("notes.txt", "not a store, and not to be lost");
    sandbox.write("broken.c", "int main(void) { return missing; }");
    let refusals: [(&str, &[&str]); 8] = [
        ("triage -- ./shop", &["--inputs"]),
        ("triage -i nowhere -- ./shop", &["nowhere"]),
        ("triage -i in -- ./nothing", &["nothing"]),
        ("triage -i in --cflags -O2 -- ./shop", &["source files"]),
        ("triage --db notes.txt -i in -- ./shop", &["not a store"]),
        ("findings", &["no store", "triage"]),
        ("triage --db other.db -i in -- broken.c", &["do not build", "missing"]),
        ("fuzz --db other.db ./shop", &["no fuzzing harness"]),
    ];
    for (line, words) in refusals {
        sandbox.raconteur(&line.split(' ').collect::<Vec<_>>()).run().refuses(2, words);
    }
    assert_eq!(fs::read_to_string(sandbox.path("notes.txt")).unwrap(), "not a store, and not to be lost");
    assert!(!sandbox.path("findings.db").exists());
}

#[test]
fn leaks_in_one_function_are_told_apart_and_joined_by_their_logs() {
    let sandbox = Sandbox::new();
    let source = "tests/fixtures/triage/leaky.c";
    sandbox.build(source, &["-fsanitize=address"]);
    for name in ["a", "aa", "b"] {
        sandbox.write(format!("in/{name}"), name);
    }
    sandbox.write("in/b.log", sandbox.command("./leaky").arg("in/b").run().stderr);
    let bugs = &json_of(&sandbox, "triage -i in -- ./leaky @@")["bugs"];
    let mut found = outline(bugs);
    found.sort_unstable();
    assert_eq!(
        found,
        ["a aa", "b b.log"].map(|inputs| format!("memory-leak at {}: {inputs}", site_of(source, "wrapper")))
    );
    let table = sandbox.raconteur(&["findings"]).succeeds().stdout;
    assert!(
        ["first", "second"].iter().all(|line| table.contains(&format!("from {}", site_of(source, line)))),
        "{table}"
    );
}
