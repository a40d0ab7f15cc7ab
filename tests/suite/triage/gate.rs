//! `--fail-on-bug` passes only what is known to pass.

use serde_json::json;

use super::*;

const QUIET: &str = "#include <stdlib.h>\nint main(void) { int *n = malloc(64);\nfree(n);\nn[8] = 1; }";

#[track_caller]
fn gate(sandbox: &Sandbox, line: &str, status: i32) -> Value {
    let (command, rest) = line.split_once(' ').unwrap_or((line, ""));
    let mut command = sandbox.raconteur(&[command, "--format", "json", "--fail-on-bug"]);
    command.args(rest.split_whitespace()).run().exits(status).json()
}

#[test]
fn an_input_that_ran_out_of_memory_fails_it_every_time_and_after_a_merge() {
    let sandbox = shop_with(&[("greedy", "M\n"), ("fine", "T\n")]);
    for already_done in [0, 2] {
        let summary = gate(&sandbox, "triage --max-memory 20M --timeout 200 -i in -- ./shop", 4);
        assert_eq!([&summary["unjudged"], &summary["already_done"]], [1, already_done]);
    }
    gate(&sandbox, "findings --db all.db --merge findings.db", 4);
    gate(&sandbox, "triage -i in/fine -- ./shop", 0);
}

#[test]
fn a_bug_that_does_not_crash_fails_it() {
    let sandbox = Sandbox::new();
    sandbox.build_c("quiet", QUIET, &["-w"]);
    sandbox.write("input", "");
    assert_eq!(
        outline(&gate(&sandbox, "triage -i input -- ./quiet", 3)["bugs"]),
        ["use-after-free at quiet.c:3: input"]
    );
}

#[test]
fn an_input_that_is_only_slow_fails_it() {
    let sandbox = Sandbox::new();
    sandbox.build_c("slow", "int sleep(); int main(void) { sleep(1); }", &[]);
    sandbox.write("input", "");
    assert_eq!(gate(&sandbox, "triage --timeout 0.05 -i input -- ./slow", 4)["unjudged"], 1);
}

#[test]
fn a_sanitizers_report_counts_wherever_it_is_sent() {
    let sandbox = Sandbox::new();
    sandbox.build_c("quiet", QUIET, &["-w", "-fsanitize=address"]);
    sandbox.script("piped", "#!/bin/sh\nASAN_OPTIONS=log_path=own ./quiet 2>&1 | cat\n");
    let elsewhere = QUIET.replace("free(n)", "__sanitizer_set_report_path(\"own\"); free(n)");
    sandbox.build_c(
        "own",
        &format!("void __sanitizer_set_report_path(const char *);\n{elsewhere}"),
        &["-w", "-fsanitize=address"],
    );
    sandbox.write("input", "");
    for (program, site) in [("piped", "quiet.c:3"), ("own", "own.c:4")] {
        let summary =
            gate(&sandbox, &format!("triage --db {program}.db --ok-exit 1 -i input -- ./{program}"), 3);
        assert_eq!(outline(&summary["bugs"]), [format!("use-after-free at {site}: input")]);
    }
}

#[test]
fn an_incomplete_check_is_not_cached_and_calls_no_bug_gone() {
    let sandbox = Sandbox::new();
    let code = "int main(void) { int before = 1; char name[8]; int after = 2;\nfor (int i = 0; i < 10; i++) name[i] = 0; }";
    sandbox.build_c("names", code, &["-w"]);
    sandbox.write("input", "");
    gate(&sandbox, "triage --all -i input -- ./names", 3);

    sandbox.command("sh").args(["-ec", "gcc -w -g -gsplit-dwarf names.c -o names; rm *.dwo"]).succeeds();
    for _ in 0..2 {
        let summary = gate(&sandbox, "triage -- ./names", 3);
        assert_eq!([&summary["inputs"]["incomplete"], &summary["already_done"]], [1, 0], "{summary:#}");
        assert_eq!([&summary["gone"], &summary["bugs"][0]["presence"]], [&json!([]), &json!("present")]);
    }
    let fresh = gate(&sandbox, "triage --db fresh.db --all -i input -- ./names", 4);
    assert!(fresh["notable"][0]["detail"].as_str().unwrap().contains("names.dwo"), "{fresh:#}");
}

#[test]
fn a_pass_in_a_store_of_format_1_is_judged_again() {
    let sandbox = shop_with(&[("total", "L\nT\n"), ("fine", "T\n")]);
    gate(&sandbox, "triage -i in -- ./shop", 3);
    sandbox.build(SHOP, &["-DFIXED"]);
    gate(&sandbox, "triage -i in -- ./shop", 0);
    let as_format_1 = "ALTER TABLE results DROP COLUMN is_trusted; ALTER TABLE results DROP COLUMN has_current_key; PRAGMA user_version = 1";
    sandbox.command("sqlite3").args(["findings.db", as_format_1]).succeeds();

    assert_eq!(gate(&sandbox, "findings", 4)[0]["presence"], "gone");
    for already_done in [0, 2] {
        assert_eq!(gate(&sandbox, "triage -i in -- ./shop", 0)["already_done"], already_done);
    }
    gate(&sandbox, "findings", 0);
}

#[test]
fn a_script_that_hides_a_crash_does_not_make_its_bug_gone() {
    let sandbox = shop_with(&[("forget", "F\nG\n")]);
    sandbox.script("run", "#!/bin/sh\nexec ./shop\n");
    gate(&sandbox, "triage -i in -- ./run", 3);
    sandbox.script("run", "#!/bin/sh\n./shop || true\n");
    let summary = gate(&sandbox, "triage -- ./run", 3);
    assert_eq!(outline(&summary["bugs"]), [null_owner("forgotten", "forget")]);
    assert_eq!([&summary["inputs"]["bug"], &summary["already_done"]], [1, 0]);
}
