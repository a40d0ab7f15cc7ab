//! The tools. To add one, write its function and its `McpTool::new`, and list it in [`Tools::new`]. Each row of
//! the table of operations is a tool already.
//!
//! A client puts the whole list of tools into its model's context, and all of them with their schemas would fill
//! it. So by default a few are listed, briefly, and the `catalog` leads to the rest.

mod advice;
mod catalog;
mod checks;
mod fuzzing;
mod operations;
mod runs;
mod sessions;
mod triage;

use rmcp::model::Tool;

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

/// Listed by default besides those. Most ask about the whole run, which takes an agent fewer calls than stepping.
const STANDARD: [&str; 12] = [
    "rcr_output",
    "rcr_log",
    "rcr_history",
    "rcr_calls",
    "rcr_why",
    "rcr_why_printed",
    "rcr_origin",
    "rcr_break",
    "rcr_cont",
    "rcr_rcont",
    "rcr_tools",
    "rcr_call",
];

/// Arguments that only `--tools all` lists, though every set takes them. They would be a third of what a model reads.
const RARELY_NEEDED: [&str; 13] = [
    "allocators",
    "attach",
    "check_whole_run",
    "debug_dirs",
    "executable",
    "hex",
    "library_code",
    "passing",
    "pid",
    "source_map",
    "stdin_file",
    "thread",
    "timeout_seconds",
];

/// Which tools are listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ToolSet {
    /// Those that solve most bugs. The others can still be called
    #[default]
    Standard,
    /// Every tool, with its output schema
    All,
    /// The few that matter most, for small models, and no others
    Basic,
}

/// The tools of one server.
pub struct Tools {
    set: ToolSet,
    all: Vec<McpTool>,
}

impl Tools {
    /// `is_joined` says whether the server shares a UI's session.
    pub fn new(set: ToolSet, is_joined: bool) -> Tools {
        // `narrate_run` is first, since a small model takes the first tool that fits.
        let first = [runs::tools(), checks::tools(), sessions::tools(), operations::tools(is_joined)];
        let mut all: Vec<_> =
            first.into_iter().chain([triage::tools(), fuzzing::tools()]).flatten().collect();
        let unlisted: Vec<_> = all.iter().map(McpTool::name).filter(|name| !is_standard(name)).collect();
        let catalog = catalog::tools(&unlisted);
        all.extend(catalog);
        Tools { set, all }
    }

    pub fn all(&self) -> &[McpTool] {
        &self.all
    }

    /// The answer to `tools/list`.
    pub fn listed(&self) -> Vec<Tool> {
        let listing = |tool: &McpTool| match self.set {
            ToolSet::All => Some(tool.definition.clone()),
            ToolSet::Basic => BASIC.contains(&tool.name()).then(|| tool.without(&RARELY_NEEDED)),
            ToolSet::Standard => is_standard(tool.name()).then(|| {
                let mut brief = tool.without(&RARELY_NEEDED);
                brief.output_schema = None;
                brief
            }),
        };
        self.all.iter().filter_map(listing).collect()
    }

    /// The tool to call, or why there is none.
    pub fn find(&self, name: &str) -> Result<&McpTool, String> {
        match (self.all.iter().find(|tool| tool.name() == name), self.set) {
            (Some(_), ToolSet::Basic) if !BASIC.contains(&name) => {
                Err(format!("{name} is not offered, since the server was started with --tools basic"))
            }
            (Some(tool), _) => Ok(tool),
            (None, ToolSet::Basic) => Err(format!("there is no tool {name:.100}; tools/list names them")),
            (None, _) => Err(format!("there is no tool {name:.100}; rcr_tools names them")),
        }
    }
}

fn is_standard(name: &str) -> bool {
    BASIC.contains(&name) || STANDARD.contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tool_says_when_to_use_it_and_what_its_arguments_are() {
        for tool in Tools::new(ToolSet::All, true).listed() {
            let description = tool.description.unwrap();
            assert!(
                description.contains("Use ") && !description.contains("--"),
                "{}: {description}",
                tool.name
            );
            for (argument, schema) in tool.input_schema["properties"].as_object().unwrap() {
                assert!(schema["description"].is_string(), "{} does not describe {argument}", tool.name);
            }
            assert_eq!(tool.output_schema.unwrap()["type"], "object", "{}", tool.name);
        }
    }

    #[test]
    fn the_default_list_fits_a_small_context() {
        let listed = Tools::new(ToolSet::default(), true).listed();
        let size = serde_json::to_string(&listed).unwrap().len();
        assert!(size < 16_000, "it has {size} bytes");
    }
}
