//! Inputs are grouped by their mistake, and what people noted follows when the groups change.

use serde_json::json;

use super::*;

/// The bugs by the names of their inputs.
fn by_inputs(bugs: &Value) -> std::collections::BTreeMap<String, Value> {
    let inputs = outline(bugs).into_iter().map(|line| line.rsplit_once(": ").unwrap().1.to_owned());
    inputs.zip(bugs.as_array().unwrap().iter().cloned()).collect()
}

/// The store was made of the same inputs when keys named the helper. It has `blob` with `key` and `name`
/// with `tag`, and `reset_uaf` and `table_set` each by itself.
#[test]
fn an_older_stores_bugs_split_and_merge_and_keep_their_statuses_and_notes() {
    let (sandbox, folder) = (Sandbox::new(), repository("tests/fixtures/triage/tlv"));
    let main = folder.join("main.c");
    let program =
        sandbox.compile("gcc", &folder.join("tlv.c"), &["-fsanitize=address", main.to_str().unwrap()]);
    sandbox.command("cp").arg("-r").arg(folder.join("in")).arg(".").succeeds();
    sandbox.write("findings.db", fs::read(repository("tests/stores/format-2-tlv.db")).unwrap());
    let before = by_inputs(&json_of(&sandbox, "findings"));
    let log = sandbox.command(program).arg("in/key").env_remove("ASAN_OPTIONS").run().stderr;
    sandbox.write("in/key.log", log);

    let summary = json_of(&sandbox, "triage --inputs in -- ./tlv @@");
    let bugs = by_inputs(&summary["bugs"]);
    let told = bugs.iter().map(|(inputs, bug)| json!([inputs, bug["status"], bug["note"]]));
    let expected = json!([
        ["blob", "confirmed", "A copy runs over."],
        ["key key.log", "confirmed", "A copy runs over."],
        ["name", "new", ""],
        ["reset_df reset_df2 reset_uaf", "confirmed", "Freed twice.\nRead once freed."],
        ["scale", "ignored", ""],
        ["table_fill table_set", "new", ""],
        ["tag", "new", ""],
    ]);
    assert_eq!(Value::from_iter(told), expected, "{:#?}", outline(&summary["bugs"]));
    assert_eq!(summary["bugs"].as_array().unwrap().len(), 7);
    assert_eq!([&summary["new"], &summary["gone"], &summary["changed"]], [&json!([]); 3]);
    assert_eq!(bugs["blob"]["former_keys"], json!([before["blob key"]["dedup_key"]]));
    assert!(bugs.values().all(|bug| bug["suspects"][0]["site"] == bug["root_cause"]["site"]));

    // From here on, each half of a bug that split has a status of its own.
    json_of(&sandbox, &format!("findings {} --status ignored", bugs["blob"]["dedup_key"].as_str().unwrap()));
    let again = json_of(&sandbox, "triage --inputs in -- ./tlv @@");
    let bugs = by_inputs(&again["bugs"]);
    assert_eq!([&bugs["blob"]["status"], &bugs["key key.log"]["status"]], ["ignored", "confirmed"]);
    assert_eq!(again["already_done"], 11);
}
