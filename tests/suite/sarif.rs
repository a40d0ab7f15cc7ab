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

#[test]
fn sarif_and_markdown_lead_with_the_first_suspect_and_its_chain() {
    let at = |line: u32, function: &str, more: Value| {
        let mut place = json!({"site": format!("t.c:{line}"), "path": "/src/t.c", "line": line, "function": function, "tick": line});
        place.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        place
    };
    let chain = [at(20, "add", json!({"what": "branches on it"})), at(30, "check", json!({"what": "fails"}))];
    let first = at(10, "amend", json!({"basis": "suspected", "why": "It left [a](b) out.", "chain": chain}));
    let report = json!({
        "schema_version": 1, "bug": "assertion-failure", "summary": "It failed.", "trace": "", "pid": 7,
        "sites": {"raised_at": "t.c:30"}, "ticks": {"raised_at": 30},
        "locations": {"raised_at": at(30, "check", json!({"thread": 1, "stack": []}))},
        "root_cause": first, "suspects": [first, at(20, "add", json!({"basis": "suspected", "why": "It is odd."}))],
        "confidence": "proven", "evidence": {}, "claims": [], "severity": {"level": "low", "why": "It stops."},
        "dedup_key": "k", "other_findings": [], "narration": [],
    });
    let report: raconteur::AnalysisReport = serde_json::from_value(report).unwrap();

    let result = report.to_sarif()["runs"][0]["results"][0].take();
    let line = |location: &Value| location["physicalLocation"]["region"]["startLine"].as_u64().unwrap();
    let flow = result["codeFlows"][0]["threadFlows"][0]["locations"].as_array().unwrap();
    assert_eq!(line(&result["locations"][0]), 10);
    assert_eq!(Vec::from_iter(flow.iter().map(|step| line(&step["location"]))), [10, 20, 30]);
    assert_eq!(Vec::from_iter(result["relatedLocations"].as_array().unwrap().iter().map(line)), [20]);
    assert_eq!(
        result["message"]["text"],
        r"Look first at t.c:10 in amend (suspected). It left \[a\](b) out. It failed."
    );

    let markdown = report.to_markdown();
    let opening = "# assertion-failure at `t.c:10`\n\n**Look first at `t.c:10 in amend` (suspected).** It left \\[a\\](b)";
    assert!(markdown.starts_with(opening), "{markdown}");
    assert!(
        markdown.contains("1. `t.c:20` in `add` branches on it")
            && markdown.contains("### 2. `t.c:20 in add`")
    );
}
