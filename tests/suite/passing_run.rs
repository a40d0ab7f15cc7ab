//! A run that passed, as more of the control group for the ranking.

use serde_json::Value;

use crate::support::{Run, Sandbox};

/// Every function runs once, so the failing run alone cannot say which test went an unusual way.
const SOURCE: &str = r#"#include <assert.h>
#include <string.h>
static int limit = 4, used;
static void widen(const char *how) { if (strchr(how, 'w')) limit += 2; }
static void spend(const char *how) { if (strchr(how, 's')) used += 3; }
static void tax(const char *how) { if (strchr(how, 't')) used += 2; }
static void tip(const char *how) { if (strchr(how, 'p')) used += 2; }
int main(int argc, char **argv) {
    widen(argv[1]);
    spend(argv[1]);
    tax(argv[1]);
    tip(argv[1]);
    assert(used <= limit);
}"#;

fn report(sandbox: &Sandbox, args: &[&str]) -> Value {
    sandbox.raconteur(&["report", "--format", "json"]).args(args).succeeds().json()
}

/// The first suspect but for `main`, which fails, and whose place depends on the fitted weights.
fn first_helper(bug: &Value) -> &Value {
    let first = bug["suspects"].as_array().unwrap().iter().find(|it| it["function"] != "main").unwrap();
    assert!(first["why"].as_str().unwrap().contains("the passing run went the other way"), "{first}");
    &first["function"]
}

fn compares(report: &Value) -> bool {
    report["narration"].to_string().contains("a run that passed")
}

#[test]
fn the_function_in_which_a_passing_run_went_another_way_moves_up() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_c("budget", SOURCE, &[]);
    for how in ["wstp", "wsp", "wtp"] {
        sandbox.record(&program, &[how]);
    }
    assert!(!compares(&report(&sandbox, &["trace-0"])));
    let with_tax_left_out = report(&sandbox, &["trace-0", "--passing", "trace-1"]);
    assert!(compares(&with_tax_left_out));
    assert_eq!(first_helper(&with_tax_left_out), "tax");

    // Where `--until-crash` keeps it.
    std::fs::rename(sandbox.path("trace-2"), sandbox.path("trace-0-passed")).unwrap();
    assert_eq!(first_helper(&report(&sandbox, &["trace-0"])), "spend");

    sandbox
        .raconteur(&["report", "trace-0", "--passing", "trace-0"])
        .run()
        .refuses(1, &["SIGABRT", "exits with 0"]);
    let other = sandbox.record(sandbox.build_c("budget", SOURCE, &["-O1"]), &["w"]);
    sandbox.raconteur(&["report", "trace-0", "--passing"]).arg(other).run().refuses(1, &["another build"]);
}

#[test]
fn triage_records_the_input_that_passes() {
    let sandbox = Sandbox::new();
    let code = SOURCE
        .replace("    widen(", "    char how[9] = {0};\n    argv[1] = fgets(how, 9, stdin);\n    widen(");
    sandbox.build_c("budget", &format!("#include <stdio.h>\n{code}"), &[]);
    sandbox.write("bad", "wstp");
    sandbox.write("good", "wsp");
    let triage = |passing| {
        sandbox.raconteur(&[
            "triage",
            "--format",
            "json",
            "-i",
            "bad",
            "--passing",
            passing,
            "--",
            "./budget",
        ])
    };
    triage("bad").run().refuses(2, &["bad", "does not pass"]);
    assert_eq!(first_helper(&triage("good").succeeds().json()["bugs"][0]), "tax");
}
