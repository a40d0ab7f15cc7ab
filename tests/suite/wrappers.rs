//! A chunk's site is the line that wanted it, and not that of a helper around the allocator.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Run, Sandbox, repository};

const SOURCE: &str = "tests/fixtures/wrapped.c";

/// The site of each size that a line's comment names.
fn expected() -> BTreeMap<u64, String> {
    let source = std::fs::read_to_string(repository(SOURCE)).unwrap();
    let sizes = |(line, text): (usize, &str)| {
        let words = text.rsplit_once("// ").map_or("", |(_, comment)| comment).split(' ');
        words.map_while(|word| Some((word.parse().ok()?, format!("wrapped.c:{line}")))).collect::<Vec<_>>()
    };
    (1..).zip(source.lines()).flat_map(sizes).collect()
}

#[test]
fn wrappers_are_seen_through_and_constructors_are_not() {
    let expected = expected();
    for flags in [&["-O0"][..], &["-O2"], &["-O2", "-DINLINED"]] {
        let sandbox = Sandbox::new();
        let trace = sandbox.record(sandbox.build(SOURCE, flags), &[]);
        let at_site = format!("heap_history --site {}", expected[&12]);
        let operations = ["heap_history --limit 100", &at_site, "report", "seek allocated_at", "verify"];
        let mut command = sandbox.raconteur(&["exec", "--format", "json", "--fail-fast"]);
        command.args(operations.iter().flat_map(|operation| ["-c", operation])).arg(&trace);
        let results: Vec<_> =
            command.succeeds().json_lines().iter().map(|line| line["result"].clone()).collect();

        let site =
            |event: &Value| (event["size"].as_u64().unwrap(), event["site"].as_str().unwrap().to_owned());
        let sites: BTreeMap<_, _> = results[0]["items"].as_array().unwrap().iter().map(site).collect();
        assert_eq!(sites, expected, "{flags:?}");
        assert_eq!(results[1]["total"], 1, "{flags:?}");
        assert_eq!(results[2]["sites"]["allocated_at"], expected[&19], "{flags:?}");
        // Inlining leaves that line no instruction of its own.
        assert!(flags.contains(&"-DINLINED") || results[3]["site"] == expected[&19], "{flags:?}");
        assert_eq!(results[4]["all_hold"], true, "{flags:?}: {:#}", results[4]);
    }
}
