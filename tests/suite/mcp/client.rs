//! A real MCP client on a real server. It checks every result against the tool's output schema, if that is listed.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rmcp::model::{CallToolRequestParams, CallToolResult, Tool};
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Value, json};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::runtime::Runtime;

use crate::support::{PATIENCE, Sandbox, Started, assert_conforms};

pub fn serve_stdio(sandbox: &Sandbox, options: &[&str]) -> Started {
    let mut command = sandbox.raconteur(&["mcp"]);
    Started(command.args(options).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
}

/// Also gives the URL, and the token that the server made.
pub fn serve_http(sandbox: &Sandbox) -> (Started, String, String) {
    let mut server = Started(
        sandbox
            .raconteur(&["mcp", "--http", "0", "--allow-host", "allowed.example"])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let greeting = BufReader::new(server.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let url = greeting.split(' ').find(|word| word.starts_with("http://127.0.0.1:")).expect(&greeting);
    let token = std::fs::read_to_string(greeting.rsplit(' ').next().unwrap()).unwrap();
    (server, url.into(), token.trim().into())
}

pub struct Agent {
    client: RunningService<RoleClient, ()>,
    runtime: Runtime,
    pub server: Started,
    pub tools: Vec<Tool>,
    /// The tools that have answered without an error.
    pub answered: BTreeSet<String>,
    /// The text of the last result.
    pub text: String,
    /// What [`Agent::ask`] passes as the `session_id`.
    pub session: Value,
}

impl Agent {
    pub fn on_stdio(sandbox: &Sandbox, options: &[&str]) -> Agent {
        let (runtime, mut server) = (runtime(), serve_stdio(sandbox, options));
        let client = runtime.block_on(async {
            let input = ChildStdout::from_std(server.0.stdout.take().unwrap()).unwrap();
            ().serve((input, ChildStdin::from_std(server.0.stdin.take().unwrap()).unwrap())).await.unwrap()
        });
        Agent::new(client, runtime, server)
    }

    pub fn on_http(sandbox: &Sandbox) -> Agent {
        let (runtime, (server, url, token)) = (runtime(), serve_http(sandbox));
        let config = StreamableHttpClientTransportConfig::with_uri(url).auth_header(token);
        let client =
            runtime.block_on(async { ().serve(StreamableHttpClientTransport::from_config(config)).await });
        Agent::new(client.unwrap(), runtime, server)
    }

    fn new(client: RunningService<RoleClient, ()>, runtime: Runtime, server: Started) -> Agent {
        let tools = runtime.block_on(client.list_all_tools()).unwrap();
        let (answered, text, session) = Default::default();
        Agent { client, runtime, server, tools, answered, text, session }
    }

    /// Gives the `structuredContent`.
    #[track_caller]
    pub fn call(&mut self, name: &str, arguments: Value) -> Value {
        let result = self.attempt(name, arguments);
        assert!(result.is_error != Some(true) && !self.text.is_empty(), "{name}: {}", self.text);
        let content = result.structured_content.unwrap();
        if let Some(schema) =
            self.tools.iter().find(|tool| tool.name == name).and_then(|it| it.output_schema.as_ref())
        {
            assert_conforms(&json!(schema), &content);
        }
        self.answered.insert(name.into());
        content
    }

    /// Checks for a tool error that holds each of `words`.
    #[track_caller]
    pub fn is_refused(&mut self, name: &str, arguments: Value, words: &[&str]) {
        let is_error = self.attempt(name, arguments).is_error == Some(true);
        assert!(is_error && words.iter().all(|word| self.text.contains(word)), "{name}: {}", self.text);
    }

    #[track_caller]
    pub fn open(&mut self, arguments: Value) -> Value {
        let opened = self.call("rcr_open", arguments);
        self.session = opened["session_id"].clone();
        opened
    }

    /// Runs an operation in the session that was opened last, and gives its `result`.
    #[track_caller]
    pub fn ask(&mut self, operation: &str, mut arguments: Value) -> Value {
        arguments["session_id"] = self.session.clone();
        self.call(&format!("rcr_{operation}"), arguments)["result"].take()
    }

    #[track_caller]
    fn attempt(&mut self, name: &str, arguments: Value) -> CallToolResult {
        let request: CallToolRequestParams =
            serde_json::from_value(json!({"name": name, "arguments": arguments})).unwrap();
        let answer = async { tokio::time::timeout(PATIENCE, self.client.call_tool(request)).await };
        let result = self.runtime.block_on(answer).unwrap().unwrap();
        self.text = result.content[0].as_text().unwrap().text.clone();
        result
    }
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}
