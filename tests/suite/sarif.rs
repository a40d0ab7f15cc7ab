//! SARIF as GitHub's code scanning needs it.

use serde_json::{Value, json};

use crate::support::{Run, Sandbox};

const SOURCE: &str = "#include <stdlib.h>\nint main(void) { int *n = malloc(64);\nfree(n);\nn[8] = 1; }\n";

fn run_in(sandbox: &Sandbox, folder: &str, args: &[&str]) -> Value {
    let mut command = sandbox.raconteur(args);
    command.args(["--format", "sarif"]).current_dir(sandbox.path(folder)).env_remove("GITHUB_WORKSPACE");
    command.succeeds().json()["runs"][0].take()
}

fn place(result: &Value) -> Value {
    let at = &result["locations"][0]["physicalLocation"];
    json!([at["artifactLocation"]["uri"], at["region"]["startLine"]])
}

#[test]
fn an_alert_is_named_from_the_repositorys_root_and_survives_an_edit_and_a_move() {
    let sandbox = Sandbox::new();
    for file in ["here/.git/HEAD", "here/build/empty", "there/.git/HEAD"] {
        sandbox.write(file, "");
    }
    let record = |code: &str| {
        sandbox.record(sandbox.compile("gcc", &sandbox.write("here/my src/a.c", code), &["-w"]), &[])
    };
    let run = run_in(&sandbox, "here/build", &["report", record(SOURCE).to_str().unwrap()]);
    let (first, rule) = (&run["results"][0], &run["tool"]["driver"]["rules"][0]);
    assert_eq!(place(first), json!(["my%20src/a.c", 3]));
    assert_eq!([&rule["id"], &rule["properties"]["security-severity"]], ["use-after-free", "8.0"]);
    assert_eq!(rule["fullDescription"]["text"], "Memory was used after it was freed.");
    assert!(rule["help"]["text"].as_str().unwrap().contains("after its last use"));

    let trace = record(&format!("// A new line.\n{SOURCE}"));
    std::fs::rename(sandbox.path("here/my src"), sandbox.path("there/my src")).unwrap();
    let moved = &run_in(&sandbox, "there", &["report", trace.to_str().unwrap()])["results"][0];
    assert_eq!(place(moved), json!(["my%20src/a.c", 4]));
    for result in [first, moved] {
        assert_eq!(result["partialFingerprints"]["primaryLocationLineHash"], "5595f6aefd4f5c47:1");
    }
}

#[test]
fn a_bug_with_no_source_line_is_put_on_its_module_or_its_input() {
    let sandbox = Sandbox::new();
    sandbox.record(sandbox.build_c("bare", SOURCE, &["-w", "-s"]), &[]);
    let result = &run_in(&sandbox, "", &["report", "trace-0"])["results"][0];
    assert_eq!(place(result), json!(["bare", 1]));
    assert!(result["partialFingerprints"]["primaryLocationLineHash"].is_string());

    sandbox.write("ci/run.log", "free(): double free detected in tcache 2\n");
    sandbox.raconteur(&["triage", "-i", "ci"]).succeeds();
    assert_eq!(place(&run_in(&sandbox, "", &["findings"])["results"][0]), json!(["ci/run.log", 1]));
}
