//! Keeps the reference part of docs/operations.md equal to the table.

use std::fmt::Write;

use super::Operation;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operations.md");
const MARKER: &str = "<!-- Made from the table of operations: UPDATE_DOCS=1 cargo test --lib reference -->\n";

fn code(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let words = words.into_iter().map(|word| format!("`{}`", word.as_ref().trim_end().replace('|', "\\|")));
    words.collect::<Vec<_>>().join(" ")
}

fn reference() -> String {
    let mut page = String::new();
    for group in Operation::all().chunk_by(|a, b| a.group == b.group) {
        let (initial, rest) = group[0].group.split_at(1);
        writeln!(page, "\n### {}{rest}\n", initial.to_uppercase()).unwrap();
        page += "| operation | also | options | does | `result` |\n|---|---|---|---|---|\n";
        for operation in group {
            let schema = operation.result_schema();
            let fields = match schema["title"].as_str() {
                Some("Stop") => "a stop".to_owned(),
                Some("Position") => "a position".to_owned(),
                Some("AnalysisReport") => "[the report](report.md)".to_owned(),
                _ => code(schema["properties"].as_object().into_iter().flat_map(|fields| fields.keys())),
            };
            let usage = code([format!("{} {}", operation.name, operation.usage)]);
            let (aliases, options) = (code(operation.aliases), code(operation.options()));
            writeln!(page, "| {usage} | {aliases} | {options} | {} | {fields} |", operation.help).unwrap();
        }
    }
    page
}

#[test]
fn the_page_is_current() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARKER).unwrap();
    let expected = format!("{prose}{MARKER}{}", reference());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &expected).unwrap();
    } else {
        assert!(
            page == expected,
            "docs/operations.md is stale: run `UPDATE_DOCS=1 cargo test --lib reference`"
        );
    }
}

#[test]
fn every_name_means_one_operation() {
    for operation in Operation::all() {
        for name in operation.aliases.iter().chain([&operation.name]) {
            assert_eq!(Operation::find(name).map(Operation::name), Some(operation.name), "{name}");
        }
    }
}

#[test]
fn every_word_of_a_usage_is_an_argument() {
    for operation in Operation::all() {
        let schema = operation.arguments_schema();
        let words = operation.usage.split([' ', '[', ']', '=']);
        for word in words.filter(|word| word.starts_with(char::is_uppercase)) {
            assert!(schema["properties"].get(word.to_lowercase()).is_some(), "{} {word}", operation.name);
        }
    }
}
