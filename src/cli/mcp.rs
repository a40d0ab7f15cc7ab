//! `raconteur mcp`.

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::config;

use super::exit::WrongCall;
use super::output::say;
use super::runtime::runtime;
use super::values::parse_seconds;
use crate::interruptions::Interruptions;
use crate::mcp::{Http, McpServer, McpSettings, ToolSet, WhichUi, serve_stdio};

#[derive(Debug, Args)]
pub struct McpArgs {
    /// Serve streamable HTTP at /mcp, not stdio. ADDR is PORT, on loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "7337")]
    #[arg(value_parser = parse_address)]
    http: Option<SocketAddr>,
    /// The file with the bearer token for --http. One that does not exist is made
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "http")]
    token_file: Option<PathBuf>,
    /// Accept this name in the Host header too
    #[arg(long, value_name = "NAME", requires = "http")]
    allow_host: Vec<String>,
    /// Share the cursor of your running UI: the newest, or that of this process
    #[arg(long, value_name = "PID")]
    join: Option<Option<u32>>,
    /// Which tools to offer
    #[arg(long, value_enum, default_value_t)]
    tools: ToolSet,
    /// How many sessions may be open at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    max_sessions: u16,
    /// Close a session that has not been used for this long
    #[arg(long, value_name = "SECS", default_value = "1800", value_parser = parse_seconds)]
    idle_timeout: Duration,
    /// End a recorded program after this long, unless the call says otherwise
    #[arg(long, value_name = "SECS", default_value = "30", value_parser = parse_seconds)]
    timeout: Duration,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.trim_start_matches(':').parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let address = on_loopback.ok().or_else(|| text.to_socket_addrs().ok()?.next());
    address.ok_or("give a port, or HOST:PORT such as 127.0.0.1:7337")
}

pub fn run(args: &McpArgs) -> Result<()> {
    let settings = McpSettings {
        tools: args.tools,
        max_sessions: args.max_sessions.into(),
        idle_timeout: args.idle_timeout,
        time_limit: args.timeout,
        join: args.join.map(|pid| WhichUi { pid }),
    };
    let runtime = runtime()?;
    let served = runtime.block_on(async {
        let mut interruptions = Interruptions::new()?;
        let server = McpServer::start(settings);
        let served = tokio::select! {
            served = serve(&server, args) => served,
            _ = interruptions.next() => Ok(()),
        };
        server.stop().await;
        served
    });
    // A write to a client that has stopped reading would otherwise hold the exit up for ever.
    runtime.shutdown_timeout(Duration::from_secs(2));
    served
}

async fn serve(server: &Arc<McpServer>, args: &McpArgs) -> Result<()> {
    let Some(address) = args.http else {
        if io::stdin().is_terminal() {
            say("this is for an agent to start, and waits for JSON-RPC on stdin; Ctrl-C ends it");
        }
        return Ok(serve_stdio(server).await?);
    };
    let token_file = (args.token_file.clone())
        .or_else(|| config::state_path("mcp-token"))
        .ok_or_else(|| WrongCall("there is no home folder to keep a token in; give --token-file".into()))?;
    let http = Http::bind(address, &token_file, args.allow_host.clone()).await?;
    if !address.ip().is_loopback() {
        say(
            "other machines can reach this address, and HTTP is not encrypted; whoever sees the token can run programs here",
        );
    }
    say(format_args!("serving {} with the bearer token in {}", http.url()?, token_file.display()));
    http.serve(server).await
}
