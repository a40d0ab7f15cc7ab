//! The two tools through which an agent finds and calls those that are not listed.

use rmcp::model::JsonObject;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::mcp::reply::{Result, ToolError, ToolReply};
use crate::mcp::server::ToolCall;
use crate::mcp::tool::{McpTool, ToolEffect};

/// `unlisted` are the names that an agent would not see otherwise.
pub fn tools(unlisted: &[&str]) -> Vec<McpTool> {
    let (operations, others): (Vec<&str>, Vec<&str>) =
        unlisted.iter().partition(|name| name.starts_with("rcr_"));
    let operations: Vec<_> = operations.iter().map(|name| name.trim_start_matches("rcr_")).collect();
    let about = format!(
        "Gives a tool's arguments, or with no name a line on each tool. Use it before rcr_call. Not listed here: {}; \
         and with the prefix rcr_: {}.",
        others.join(" "),
        operations.join(" ")
    );
    vec![
        McpTool::new("rcr_tools", ToolEffect::ReadsOnly, &about, describe),
        McpTool::new(
            "rcr_call",
            ToolEffect::RunsPrograms,
            "Calls any tool by name. Use it for one that is not listed, such as rcr_next or rcr_watch.",
            call,
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Describe {
    /// The tool.
    name: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Catalog {
    tools: Vec<Entry>,
}

#[derive(Serialize, JsonSchema)]
struct Entry {
    name: String,
    description: String,
    /// Only of a tool that was asked about by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    input_schema: Option<JsonObject>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Call {
    /// The tool.
    name: String,
    /// Its arguments, with the session_id if it takes one.
    #[serde(default)]
    arguments: JsonObject,
}

async fn describe(call: ToolCall, Describe { name }: Describe) -> Result<ToolReply<Catalog>> {
    let entry = |tool: &McpTool| {
        let about = tool.definition.description.as_deref().unwrap_or_default();
        let what = about.split_inclusive(". ").next().filter(|_| name.is_none()).unwrap_or(about);
        let input_schema = name.as_ref().map(|_| (*tool.definition.input_schema).clone());
        Entry { name: tool.name().into(), description: what.trim_end().into(), input_schema }
    };
    let tools: Vec<_> = match &name {
        Some(name) => vec![entry(named(&call, name)?)],
        None => call.server.tools.all().iter().map(entry).collect(),
    };
    let line = |Entry { name, description, input_schema }: &Entry| {
        let arguments = input_schema.clone().map(|schema| format!("\nIts arguments: {}", Json::from(schema)));
        format!("{name}: {description}{}", arguments.unwrap_or_default())
    };
    let advice = tools.iter().map(line).collect::<Vec<_>>().join("\n");
    Ok(ToolReply { value: Catalog { tools }, advice, data: String::new() })
}

async fn call(call: ToolCall, Call { name, arguments }: Call) -> Result<ToolReply<JsonObject>> {
    let ToolReply { value, advice, data } = named(&call, &name)?.run(call.clone(), arguments).await?;
    Ok(ToolReply { value: serde_json::from_value(value)?, advice, data })
}

/// Models often leave out the prefix.
fn named<'a>(call: &'a ToolCall, name: &str) -> Result<&'a McpTool> {
    let tools = &call.server.tools;
    tools.find(name).or_else(|why| tools.find(&format!("rcr_{name}")).map_err(|_| ToolError(why)))
}
