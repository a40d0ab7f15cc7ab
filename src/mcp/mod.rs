//! The Model Context Protocol server: the investigators and the table of operations, as tools.
//!
//! A request comes by `stdio` or `http` to the `handler`, which calls one of the `tools`. A tool works on
//! the `server`'s state (`sessions`, `join`, `fuzz_runs`), and `paging` cuts its `reply` to size.

mod fuzz_runs;
mod handler;
mod http;
mod join;
mod paging;
mod reply;
mod server;
mod sessions;
mod stdio;
mod target;
mod tool;
mod tools;
mod wording;

pub use http::Http;
pub use join::WhichUi;
pub use server::{McpServer, McpSettings};
pub use stdio::serve_stdio;
pub use tools::ToolSet;
