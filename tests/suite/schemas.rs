//! Real output conforms to `raconteur schema`, and the JSON does not change unnoticed.
//!
//! A program that follows a release's user docs keeps working. So a documented field goes or changes only
//! where users gain, with the upgrade step in CHANGELOG.md. Any other may change: update the lock.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use crate::mcp::Agent;
use crate::support::{Run, Sandbox, assert_conforms, repository};

const LOCK: &str = "tests/schemas.lock";
const HEADER: &str = "\
# Every field of the JSON and of the MCP tools, so that a change shows in review. A field that a release's
# user docs show is broken only where users gain, with the upgrade step in CHANGELOG.md. The others change
# freely. Whatever users stored with a release must still open whole.
";
const UPDATE: &str = "UPDATE_SCHEMAS=1 cargo test --test suite schemas::";

/// For each object's path, words such as `tick:integer`, `note:null`, `claim:absent` or `outcome="holds"`.
type Fields = BTreeMap<String, BTreeSet<String>>;

#[test]
fn real_output_conforms() {
    let sandbox = Sandbox::new();
    let schemas = sandbox.raconteur(&["schema"]).succeeds().json();
    assert_eq!(sandbox.raconteur(&["schema", "report"]).succeeds().json(), schemas["report"]);
    sandbox.raconteur(&["schema", "nothing"]).run().refuses(2, &["report, export"]);
    let exported =
        || serde_json::from_slice::<Value>(&fs::read(sandbox.path("state.json")).unwrap()).unwrap();

    // With no terminal, the report is printed and the file is written once.
    sandbox.build("acceptance/uaf.c", &[]);
    let printed = sandbox.raconteur(&["./uaf", "--export", "state.json"]).succeeds().stdout;
    let report: Value = printed.rsplit_once("JSON: ").unwrap().1.parse().unwrap();
    assert_conforms(&schemas["report"], &report);
    assert_conforms(&schemas["claims"], &json!({"claims": report["claims"]}));
    assert_conforms(&schemas["export"], &exported());
    assert_eq!((&exported()["report"], &exported()["cursor"]["site"]), (&report, &json!("uaf.c:25")));
    sandbox.raconteur(&["./uaf", "--export", "uaf"]).run().refuses(1, &["not text"]);

    let trace = report["trace"].as_str().unwrap();
    let mut exec = sandbox.raconteur(&["exec", trace, "--format", "json", "--export", "state.json"]);
    let operations = ["up", "claim third second --note é", "eval nothing", "verify", "locals"];
    for line in exec.args(operations.map(|line| ["-c", line]).concat()).succeeds().json_lines() {
        assert_conforms(&schemas[format!("exec.{}", line["op"].as_str().unwrap())], &line);
    }
    assert_conforms(&schemas["export"], &exported());
    assert_eq!([&exported()["cursor"]["site"], &exported()["marks"][0]["note"]], ["uaf.c:35", "é"]);
    let verification = sandbox.raconteur(&["verify", trace, "state.json", "--format", "json"]).succeeds();
    assert_conforms(&schemas["verify"], &verification.json());

    sandbox.write("log", "free(): double free detected in tcache 2\n");
    let findings = sandbox.raconteur(&["parse-log", "log", "--format", "json"]).succeeds().json();
    assert_conforms(&schemas["parse-log"], &findings);
}

#[test]
fn the_lock_has_every_field() {
    let (locked, now) = (read_lock(), fields_of_the_product());
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        let line = |(path, words): (&String, &BTreeSet<String>)| {
            words.iter().fold(path.clone(), |line, word| line + " " + word) + "\n"
        };
        let lines: String = now.iter().map(line).collect();
        return fs::write(repository(LOCK), format!("{HEADER}{lines}")).unwrap();
    }
    let advice = format!(
        "if a release's docs show them, restore them or put the upgrade step in CHANGELOG.md; then run `{UPDATE}`"
    );
    let lost = missing_from(&now, &locked);
    assert!(lost.is_empty(), "these are gone; {advice}: {lost:#?}");

    let added = missing_from(&locked, &now);
    let loosens = |(path, word): &&(&str, &str)| {
        let (field, kind) = word.split_once(':').unwrap_or_default();
        let was_known = locked
            .get(*path)
            .is_some_and(|words| words.iter().any(|old| old.starts_with(&format!("{field}:"))));
        was_known && !path.starts_with("input.") && ["null", "absent"].contains(&kind)
    };
    let loosened: Vec<_> = added.iter().filter(loosens).collect();
    assert!(loosened.is_empty(), "these are no longer always there; {advice}: {loosened:#?}");
    assert!(added.is_empty(), "lock the new fields with `{UPDATE}`: {added:#?}");
}

fn missing_from<'a>(these: &Fields, those: &'a Fields) -> Vec<(&'a str, &'a str)> {
    let all =
        those.iter().flat_map(|(path, words)| words.iter().map(move |word| (path.as_str(), word.as_str())));
    all.filter(|(path, word)| !these.get(*path).is_some_and(|words| words.contains(*word))).collect()
}

fn read_lock() -> Fields {
    let entry = |line: &str| {
        let mut words = line.split(' ').map(String::from);
        (words.next().unwrap(), words.collect())
    };
    let lock = fs::read_to_string(repository(LOCK)).unwrap();
    lock.lines().filter(|line| !line.starts_with('#')).map(entry).collect()
}

fn fields_of_the_product() -> Fields {
    let sandbox = Sandbox::new();
    let Value::Object(mut schemas) = sandbox.raconteur(&["schema"]).succeeds().json() else { panic!() };
    for tool in Agent::on_stdio(&sandbox, &["--join", "--tools", "all"]).tools {
        schemas.insert(format!("input.{}", tool.name), json!(tool.input_schema));
        // What is added to each operation's line is the same, so one of them stands for all.
        let is_operation =
            schemas.contains_key(&tool.name.replacen("rcr_", "exec.", 1)) && tool.name.starts_with("rcr_");
        if !is_operation || tool.name == "rcr_current_tick" {
            schemas.insert(format!("output.{}", tool.name), json!(tool.output_schema));
        }
    }
    let mut fields = Fields::new();
    for (name, schema) in &schemas {
        describe(schema, schema, (name, ""), &mut fields);
    }
    fields
}

/// Notes what `schema` says of the `field` of the object at `path`. The root's field is empty.
fn describe(root: &Value, schema: &Value, (path, field): (&str, &str), fields: &mut Fields) {
    let list = |key: &str| {
        schema[key].as_array().cloned().unwrap_or_else(|| schema.get(key).cloned().into_iter().collect())
    };
    let types = list("type").into_iter().map(|name| format!("{field}:{}", name.as_str().unwrap()));
    let values = [list("enum"), list("const")].concat().into_iter().map(|value| format!("{field}={value}"));
    fields.entry(path.into()).or_default().extend(types.chain(values).map(|word| word.replace(' ', "_")));

    let referred = schema["$ref"].as_str().map(|pointer| root.pointer(&pointer[1..]).unwrap().clone());
    for part in ["anyOf", "oneOf", "allOf"].into_iter().flat_map(list).chain(referred) {
        describe(root, &part, (path, field), fields);
    }
    for (key, suffix) in [("items", "[]"), ("additionalProperties", "{}")] {
        if schema[key].is_object() {
            describe(root, &schema[key], (path, &format!("{field}{suffix}")), fields);
        }
    }
    let inner = if field.is_empty() { path.to_owned() } else { format!("{path}.{field}") };
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        describe(root, property, (&inner, name), fields);
        if !list("required").contains(&json!(name)) {
            fields.entry(inner.clone()).or_default().insert(format!("{name}:absent"));
        }
    }
}
