//! The tools. To add one, write its function and its `McpTool::new`, and list it in [`all`]. Each row of
//! the table of operations is a tool already.

mod advice;
mod checks;
mod fuzzing;
mod operations;
mod runs;
mod sessions;
mod triage;

use super::server::{McpSettings, ToolSet};
use super::tool::McpTool;

/// Those of `--tools basic`. Small models mistake `analyze_trace` for `narrate_run`, which opens traces too.
const BASIC: [&str; 10] = [
    "narrate_run",
    "rcr_open",
    "rcr_close",
    "rcr_more",
    "rcr_seek",
    "rcr_where",
    "rcr_locals",
    "rcr_eval",
    "rcr_find_last_write",
    "rcr_read_source",
];

/// Arguments that `--tools basic` takes but does not list. They would be a third of what a model reads.
const RARELY_NEEDED: [&str; 9] = [
    "allocators",
    "attach",
    "hex",
    "library_code",
    "passing",
    "pid",
    "stdin_file",
    "thread",
    "timeout_seconds",
];

/// `narrate_run` is first, since a small model takes the first tool that fits.
fn all(is_joined: bool) -> impl Iterator<Item = McpTool> {
    let first = [runs::tools(), checks::tools(), sessions::tools(), operations::tools(is_joined)];
    first.into_iter().chain([triage::tools(), fuzzing::tools()]).flatten()
}

pub fn offered(settings: &McpSettings) -> Vec<McpTool> {
    let tools = all(settings.join.is_some());
    let is_basic = |tool: &McpTool| BASIC.contains(&tool.name());
    match settings.tools {
        ToolSet::All => tools.collect(),
        ToolSet::Basic => tools.filter(is_basic).map(|tool| tool.hiding(&RARELY_NEEDED)).collect(),
    }
}

pub fn why_missing(name: &str, settings: &McpSettings) -> String {
    if settings.tools == ToolSet::Basic && all(false).any(|tool| tool.name() == name) {
        return format!("{name} is not offered, since the server was started with --tools basic");
    }
    format!("there is no tool {name:.100}; tools/list names them")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tool_says_when_to_use_it_and_what_its_arguments_are() {
        for tool in all(true).map(|tool| tool.definition) {
            let description = tool.description.unwrap();
            assert!(description.contains("Use "), "{}: {description}", tool.name);
            for (argument, schema) in tool.input_schema["properties"].as_object().unwrap() {
                assert!(schema["description"].is_string(), "{} does not describe {argument}", tool.name);
            }
            assert_eq!(tool.output_schema.unwrap()["type"], "object", "{}", tool.name);
        }
    }
}
