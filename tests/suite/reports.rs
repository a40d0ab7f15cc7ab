//! What the golden reports leave out: formats, ticks, operations, builds with no debug info, real
//! programs, `compare` and the library.

use std::path::Path;

use raconteur::analysis::{Analysis, HeapErrors};
use raconteur::{Bearing, BugClass, Case, Coverage, Dispatcher, Finding, Investigator, SessionError, Tick};
use serde_json::{Value, json};

use crate::mcp::Agent;
use crate::support::{Run, Sandbox, has_or_skip};

#[allow(dead_code, reason = "its `main` is not run here")]
#[path = "../../examples/closed_twice.rs"]
mod closed_twice;

fn report(sandbox: &Sandbox, target: impl AsRef<Path>, args: &[&str]) -> Value {
    sandbox
        .raconteur(&["report", "--format", "json"])
        .arg(target.as_ref())
        .arg("--")
        .args(args)
        .succeeds()
        .json()
}

fn exec(sandbox: &Sandbox, target: &Path, operations: &[&str]) -> Vec<Value> {
    let operations = operations.iter().flat_map(|operation| ["-c", operation]);
    sandbox.raconteur(&["exec", "--format", "json"]).arg(target).args(operations).succeeds().json_lines()
}

#[test]
fn seeking_to_a_sites_tick_shows_that_site() {
    for (source, level) in [("uaf_tail_call.c", "-O2"), ("stackov.c", "-O2"), ("cxx_uaf.cpp", "-O0")] {
        let sandbox = Sandbox::new();
        let trace = sandbox.record(sandbox.build(&format!("acceptance/{source}"), &[level, "-w"]), &[]);
        let report = report(&sandbox, &trace, &[]);
        let seeks: Vec<_> =
            report["ticks"].as_object().unwrap().values().map(|tick| format!("seek {tick}")).collect();
        let arrivals = exec(&sandbox, &trace, &seeks.iter().map(String::as_str).collect::<Vec<_>>());
        let shown: Vec<_> = arrivals.iter().map(|arrival| &arrival["site"]).collect();
        assert_eq!(shown, report["sites"].as_object().unwrap().values().collect::<Vec<_>>(), "{source}");
    }
}

#[test]
fn every_format_tells_the_same_bug() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build("acceptance/uaf_reuse.c", &[]), &[]);
    let printed = |format| sandbox.raconteur(&["report", "--format", format]).arg(&trace).succeeds();
    let json = printed("json").json();
    let text = printed("text").stdout;
    let lines: Vec<_> = text.lines().collect();
    assert!(
        lines[lines.len() - 2].starts_with(&format!("{}. Conclusion: use-after-free.", lines.len() - 1)),
        "{text}"
    );
    assert_eq!(
        serde_json::from_str::<Value>(lines[lines.len() - 1].strip_prefix("JSON: ").unwrap()).unwrap(),
        json
    );

    let tick = |key: &str| json["ticks"][key].as_u64().unwrap();
    assert_eq!(json["heap_context"]["free_to_use_ticks"], tick("used_at") - tick("freed_at"));
    assert_eq!(json["heap_context"]["dangling_chunk"]["allocated_tick"], tick("allocated_at"));
    assert!(printed("markdown").stdout.contains(">   31      free(connection);"));
    let result = &printed("sarif").json()["runs"][0]["results"][0];
    assert_eq!(result["ruleId"], "use-after-free");
    assert_eq!(
        result["locations"][0]["physicalLocation"]["region"]["startLine"],
        json["suspects"][0]["line"]
    );
    let story = result["codeFlows"].as_array().unwrap().last().unwrap();
    assert_eq!(story["threadFlows"][0]["locations"].as_array().unwrap().len(), 3);
    assert_eq!(
        [&json["claims"][0]["tick"], &json["claims"][0]["site"]],
        [&json["root_cause"]["tick"], &json["root_cause"]["site"]]
    );
}

#[test]
fn a_stripped_program_gets_its_class_with_module_offsets() {
    for (name, bug) in
        [("hashmap_uaf", "use-after-free"), ("stackov", "stack-buffer-overflow"), ("fmtstr", "format-string")]
    {
        let sandbox = Sandbox::new();
        let report =
            report(&sandbox, sandbox.build(&format!("acceptance/{name}.c"), &["-O2", "-s", "-w"]), &[]);
        assert_eq!(report["bug"], bug);
        let in_program = |site: &Value| site.as_str().unwrap().starts_with(&format!("{name}+0x"));
        assert!(report["sites"].as_object().unwrap().values().all(in_program), "{}", report["sites"]);
        assert!(name != "stackov" || in_program(&report["evidence"]["corrupted_function"]), "{report:#}");
    }
}

#[test]
fn origin_and_the_heap_can_be_asked_about() {
    let sandbox = Sandbox::new();
    let answers =
        exec(&sandbox, &sandbox.build("acceptance/null_returned.c", &[]), &["origin request->user"]);
    let sites: Vec<_> =
        answers[0]["result"]["steps"].as_array().unwrap().iter().map(|step| &step["site"]).collect();
    assert_eq!(sites, ["null_returned.c:28", "null_returned.c:26", "null_returned.c:18"]);

    let operations = ["heap_history timer", "classify_addr timer", "heap_history --site uaf_reuse.c:35"];
    let answers = exec(&sandbox, &sandbox.build("acceptance/uaf_reuse.c", &[]), &operations);
    let events = answers[0]["result"]["items"].as_array().unwrap().iter();
    let events: Vec<_> =
        events.map(|event| format!("{} {}", event["kind"], event["site"]).replace('"', "")).collect();
    assert_eq!(events, ["alloc uaf_reuse.c:21", "free uaf_reuse.c:31", "alloc uaf_reuse.c:35"]);
    assert_eq!(answers[1]["result"]["chunk"]["allocated_at"], "uaf_reuse.c:35");
    assert_eq!(answers[2]["result"]["total"], 1);
}

#[test]
fn a_pool_is_suggested_and_a_missing_allocator_is_refused() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build("acceptance/uaf_pool.c", &[]), &[]);
    let answer = &exec(&sandbox, &trace, &["suggest_allocators"])[0]["result"];
    assert_eq!(answer["suggestions"], serde_json::json!(["pool_alloc=alloc:1", "pool_free=free:1"]));
    let refusal = sandbox.raconteur(&["report", "--allocator", "absent=alloc"]).arg(&trace).run();
    assert!(refusal.status != 0 && refusal.stderr.contains("no function \"absent\""), "{refusal:?}");
}

#[test]
fn allocators_in_the_config_serve_the_programs_that_have_them() {
    let sandbox = Sandbox::new();
    let config = "home/config/raconteur/config.toml";
    sandbox.write(
        config,
        "mouse = false\nallocators = ['pool_alloc=alloc:1', 'pool_free=free:1', 'absent=free']",
    );
    let trace = sandbox.record(sandbox.build("acceptance/uaf_pool.c", &[]), &[]);
    assert_eq!(report(&sandbox, &trace, &[])["evidence"]["allocator"], "pool_alloc");
    sandbox.write("in/empty", "");
    let triaged = sandbox
        .raconteur(&["triage", "--format", "json", "--all", "--inputs", "in", "--", "./uaf_pool"])
        .succeeds();
    assert!(triaged.stdout.contains("use-after-free"), "{triaged:?}");
    let (inputs, program, db) = (sandbox.path("in"), sandbox.path("uaf_pool"), sandbox.path("agent.db"));
    let arguments = json!({"inputs": [inputs], "command": [program], "db": db, "all": true});
    let by_agent = Agent::on_stdio(&sandbox, &[]).call("triage", arguments);
    assert!(by_agent.to_string().contains("use-after-free"), "{by_agent}");
    sandbox.write(config, "allocators = ['pool_alloc']");
    sandbox.raconteur(&["report"]).arg(&trace).run().refuses(2, &["config.toml", "SYMBOL=ROLE"]);
}

#[test]
fn markdown_finds_sources_that_have_moved() {
    let sandbox = Sandbox::new();
    let source = sandbox.write("old/crash.c", "int main(void) {\nreturn *(volatile int *)0; // here\n}\n");
    let program = sandbox.compile("gcc", &source, &[]);
    let (old, new) = (sandbox.path("old"), sandbox.path("new"));
    std::fs::rename(&old, &new).unwrap();
    let map = format!("{}={}", old.display(), new.display());
    let ran =
        sandbox.raconteur(&["report", "--format", "markdown", "--source-map", &map]).arg(program).succeeds();
    assert!(ran.stdout.contains("// here"), "{}", ran.stdout);
}

#[test]
fn compare_finds_the_branch_and_its_values() {
    let sandbox = Sandbox::new();
    let code = "#include <stdlib.h>\nint main(int argc, char **argv) {\nint n = atoi(argv[1]);\nif (n > 9)\nabort();\nreturn 0;\n}\n";
    let program = sandbox.build_c("limit", code, &[]);
    let [good, also_good, bad] = ["3", "0004", "12"].map(|n| sandbox.record(&program, &[n]));
    let compare =
        |other: &Path| sandbox.raconteur(&["compare", "--format", "json"]).arg(&good).arg(other).run();
    let parting = &compare(&bad).exits(0).json()["divergence"];
    assert_eq!((&parting["site"], &parting["bad"]["next_site"]), (&"limit.c:4".into(), &"limit.c:5".into()));
    assert_eq!((&parting["good"]["values"][0], &parting["bad"]["values"][0]), (&"3".into(), &"12".into()));
    assert_eq!(compare(&also_good).exits(0).json()["divergence"], Value::Null);
    compare(&sandbox.record("true", &[])).refuses(2, &["different programs"]);

    // In the next build the lines have shifted, one is new, and a test is edited.
    let rebuilt = |name, code: String| sandbox.record(sandbox.build_c(name, &code, &[]), &["3"]);
    let shifted = code.replace("int main", "static int seen;\n\nint main").replace("int n", "seen++;\nint n");
    let same_path = compare(&rebuilt("shifted", shifted.clone())).exits(0).json();
    assert_eq!(same_path["divergence"], Value::Null);
    assert_eq!(same_path["changed_lines"]["bad"][0]["site"], "shifted.c:5");
    let parting = &compare(&rebuilt("edited", shifted.replace("> 9", "> 2"))).exits(0).json()["divergence"];
    let (before, after) = (&parting["good"], &parting["bad"]);
    let sites = [&parting["site"], &after["next_site"], &before["site"], &before["next_site"]];
    assert_eq!(sites, ["edited.c:7", "edited.c:8", "limit.c:4", "limit.c:6"]);
    assert_eq!([&before["values"][1], &after["values"][1]], ["9", "2"]);
}

#[test]
fn real_programs_get_no_finding() {
    let runs: [(&str, &[&str]); 3] = [
        (
            "sqlite3",
            &[
                ":memory:",
                "create table t(a); insert into t values ('x'), ('y'); select * from t order by a;",
            ],
        ),
        (
            "lua",
            &[
                "-e",
                "local t = {} for i = 1, 200 do t[i] = string.format('%5d', i) end print(#table.concat(t))",
            ],
        ),
        ("git", &["init", "-q", "repository"]),
    ];
    for (program, args) in runs.into_iter().filter(|(program, _)| has_or_skip(program)) {
        let report = report(&Sandbox::new(), program, args);
        let others = report["other_findings"].as_array().unwrap();
        assert!(
            report["bug"] == "none" && others.iter().all(|other| other["bug"] == "memory-leak"),
            "{report:#}"
        );
    }
}

struct Broken;

impl Investigator for Broken {
    fn name(&self) -> &str {
        "broken"
    }

    fn matches(&self, _: &Case<'_>) -> bool {
        true
    }

    fn investigate(&self, _: &mut Case<'_>) -> Result<Vec<Finding>, SessionError> {
        panic!("on purpose")
    }
}

#[tokio::test]
async fn an_outside_investigator_answers_although_another_fails() {
    let sandbox = Sandbox::new();
    let code = "#include <unistd.h>\nint main(void) {\nint copy = dup(0);\nclose(copy);\nclose(copy);\nreturn 0;\n}\n";
    let trace = sandbox.record(sandbox.build_c("closer", code, &[]), &[]);
    assert_eq!(raconteur::analyze_crash(&trace).await.unwrap().bug.as_str(), "none");

    let mut dispatcher = Dispatcher::default();
    dispatcher.register_investigator(closed_twice::ClosedTwice).register_investigator(Broken);
    let report = dispatcher.analyze(&mut raconteur::load(&trace).await.unwrap()).await.unwrap();
    assert_eq!(report.bug.as_str(), "closed-twice");
    assert_eq!(report.root_cause.as_ref().unwrap().site.as_str(), "closer.c:4");
    assert!(report.to_string().contains("The broken investigator could not finish"), "{report}");
}

/// An analysis from outside, built on one of ours.
struct MisusedBytes {
    bytes: u64,
    coverage: [Coverage; 1],
    narration: [(Tick, String); 1],
}

impl Analysis for MisusedBytes {
    fn compute(case: &mut Case<'_>) -> Result<MisusedBytes, SessionError> {
        let (found, end) = (case.analysis::<HeapErrors>()?, case.final_tick());
        let bytes = found.errors.iter().map(|error| case.heap().get(error.violation.chunk).size).sum();
        let narration = [(end, "Added up the misused chunks.".into())];
        Ok(MisusedBytes { bytes, coverage: [Coverage::whole("misused-bytes", end)], narration })
    }

    fn coverage(&self) -> &[Coverage] {
        &self.coverage
    }

    fn narration(&self) -> &[(Tick, String)] {
        &self.narration
    }
}

struct Accountant;

impl Investigator for Accountant {
    fn name(&self) -> &str {
        "accountant"
    }

    fn matches(&self, case: &Case<'_>) -> bool {
        !case.heap().records().is_empty()
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>, SessionError> {
        let summary = format!("{} bytes were misused.", case.analysis::<MisusedBytes>()?.bytes);
        Ok(vec![Finding::new(BugClass::new("account"), Bearing::Remark, summary)])
    }
}

#[tokio::test]
async fn outside_investigators_share_our_analyses_and_their_own() {
    let sandbox = Sandbox::new();
    let code = "#include <stdlib.h>\nint main(void) {\nchar *p = malloc(48);\nfree(p);\np[40] = 1;\n}\n";
    let trace = sandbox.record(sandbox.build_c("stale", code, &[]), &[]);
    let mut dispatcher = Dispatcher::default();
    dispatcher.register_investigator(Accountant).register_investigator(Accountant);
    let report = dispatcher.analyze(&mut raconteur::load(&trace).await.unwrap()).await.unwrap();
    assert_eq!(report.bug, BugClass::USE_AFTER_FREE);
    assert_eq!(report.other_findings[0].summary, "48 bytes were misused.");
    let checks: Vec<_> = report.coverage.iter().map(|entry| &entry.check).collect();
    assert_eq!(checks, ["heap", "pointers", "stack", "definedness", "misused-bytes", "slice"]);
    for once in ["Checked every access", "Added up the misused chunks."] {
        assert_eq!(report.to_string().matches(once).count(), 1, "{report}");
    }
}

#[test]
fn a_fortified_call_is_judged_by_the_argument_that_is_its_buffer() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("tests/fixtures/fortified.c", &["-O1", "-D_FORTIFY_SOURCE=2", "-w"]);
    for call in ["realpath", "confstr", "readlinkat", "snprintf"] {
        let report = report(&sandbox, &program, &[call]);
        assert_eq!([&report["bug"], &report["evidence"]["unsafe_call"]], ["stack-buffer-overflow", call]);
    }
}
