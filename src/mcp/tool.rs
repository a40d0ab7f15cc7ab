//! What a tool is: a description, typed arguments, a typed result, and a function between them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use raconteur_core::model::schema;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::paging::Truncation;
use super::reply::{Result, ToolError, ToolReply};
use super::server::ToolCall;
use super::wording;

type Running = BoxFuture<'static, Result<ToolReply<Json>>>;
type Runner = Box<dyn Fn(ToolCall, JsonObject) -> Running + Send + Sync>;

pub struct McpTool {
    pub definition: rmcp::model::Tool,
    run: Runner,
}

/// What a tool may do. Clients decide from it whether to ask the user first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolEffect {
    ReadsOnly,
    /// It changes a session or adds a note, and nothing is lost.
    Changes,
    /// It deletes or overwrites something.
    Destroys,
    /// It runs a program of the caller's choosing, which may do anything.
    RunsPrograms,
}

impl McpTool {
    /// The description says what the tool does and when to use it. The doc comments of `A`'s
    /// fields describe the arguments.
    pub fn new<A, R, F>(
        name: &'static str,
        effect: ToolEffect,
        description: &str,
        run: fn(ToolCall, A) -> F,
    ) -> McpTool
    where
        A: DeserializeOwned + JsonSchema + 'static,
        R: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<ToolReply<R>>> + Send + 'static,
    {
        let run: Runner = Box::new(move |call, arguments| {
            Box::pin(async move {
                let arguments = serde_json::from_value(arguments.into()).map_err(|error| {
                    ToolError(format!("wrong arguments: {error}; rcr_tools gives those of {name}"))
                })?;
                let ToolReply { value, advice, data } = run(call, arguments).await?;
                Ok(ToolReply { value: serde_json::to_value(value)?, advice, data })
            })
        });
        let schemas = [schema::of_input::<A>(), schema::of_output::<R>()];
        McpTool::from_schemas(name.into(), effect, description.into(), schemas, run)
    }

    pub fn from_schemas(
        name: String,
        effect: ToolEffect,
        description: String,
        [mut input, mut output]: [Json; 2],
        run: Runner,
    ) -> McpTool {
        if input.get("properties").is_none() {
            input["properties"] = json!({});
        }
        output["properties"]["notice"] = json!({"type": "string", "description": "How to read this result."});
        output["properties"]["truncated"] = json!(bare(schema::of_input::<Truncation>()));
        let hints = ToolAnnotations::new()
            .read_only(effect == ToolEffect::ReadsOnly)
            .destructive(matches!(effect, ToolEffect::Destroys | ToolEffect::RunsPrograms))
            .open_world(effect == ToolEffect::RunsPrograms);
        let definition = rmcp::model::Tool::new(name, description, bare(input))
            .with_raw_output_schema(bare(output).into())
            .with_annotations(hints);
        McpTool { definition, run }
    }

    /// Its definition, with no mention of these arguments. It still takes them.
    pub fn without(&self, arguments: &[&str]) -> rmcp::model::Tool {
        let mut definition = self.definition.clone();
        let schema = Arc::make_mut(&mut definition.input_schema);
        schema.shift_remove("additionalProperties");
        if let Some(Json::Object(listed)) = schema.get_mut("properties") {
            listed.retain(|name, _| !arguments.contains(&name.as_str()));
        }
        definition
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// A null argument counts as one that was left out, which is what models mean by it.
    pub fn run(&self, call: ToolCall, mut arguments: JsonObject) -> Running {
        arguments.retain(|_, value| !value.is_null());
        let (schema, sent) =
            (self.definition.input_schema.clone(), json!(Vec::from_iter(arguments.values())));
        let running = (self.run)(call, arguments);
        Box::pin(async move {
            running.await.map_err(|ToolError(why)| {
                let has_argument = |name: &str| schema["properties"].get(name).is_some();
                ToolError(wording::of_message(&why, has_argument, &sent.to_string()))
            })
        })
    }
}

/// Without the Rust type's name and comment, and without `$schema`, whose value is the protocol's default.
fn bare(schema: Json) -> JsonObject {
    let Json::Object(mut schema) = schema else { return JsonObject::new() };
    schema.retain(|key, _| !["$schema", "title", "description"].contains(&key.as_str()));
    schema
}
