//! The state that all clients and calls share, and its settings.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use raconteur_core::model::Progress;
use tokio::sync::{RwLock, Semaphore};
use tokio_util::sync::CancellationToken;

use super::fuzz_runs::FuzzRuns;
use super::join::{Joined, WhichUi};
use super::paging::LongResults;
use super::sessions::Sessions;
use super::tools::{ToolSet, Tools};

/// The longest request, on either transport.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;
/// Tools that open a target just for one call wait their turn beyond this many.
const MAX_ONE_OFF_RUNS: usize = 4;
/// How long stopping waits for cancelled calls. Whatever is left then dies with this process.
const PATIENCE: Duration = Duration::from_secs(5);
const IDLE_CHECK: Duration = Duration::from_millis(250);

/// What the command line chooses.
#[derive(Clone, Debug)]
pub struct McpSettings {
    pub tools: ToolSet,
    pub max_sessions: usize,
    pub idle_timeout: Duration,
    /// For a recorded program whose call names no limit.
    pub time_limit: Duration,
    pub join: Option<WhichUi>,
}

/// Why the server could not start or go on.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot listen on {address}: {source}; give --http another address")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("cannot use the token file {}: {why}", path.display())]
    Token { path: PathBuf, why: String },
    #[error("the connection to the client failed: {0}")]
    Connection(#[from] io::Error),
}

pub struct McpServer {
    pub(super) settings: McpSettings,
    pub(super) tools: Tools,
    pub(super) sessions: Sessions,
    pub(super) joined: Option<Joined>,
    pub(super) fuzz_runs: FuzzRuns,
    pub(super) long_results: LongResults,
    pub(super) one_off_runs: Semaphore,
    /// Each running call holds this for reading, so that stopping can wait for them all.
    pub(super) calls: RwLock<()>,
    pub(super) stopping: CancellationToken,
}

/// One call of a tool.
#[derive(Clone)]
pub struct ToolCall {
    pub server: Arc<McpServer>,
    /// It is reported to the client, and cancelled when the client gives up or the server stops.
    pub progress: Progress,
}

impl McpServer {
    /// It must be called inside a tokio runtime.
    pub fn start(settings: McpSettings) -> Arc<McpServer> {
        let server = Arc::new(McpServer {
            tools: Tools::new(settings.tools, settings.join.is_some()),
            sessions: Sessions::new(settings.max_sessions),
            joined: settings.join.map(Joined::new),
            fuzz_runs: FuzzRuns::default(),
            long_results: LongResults::default(),
            one_off_runs: Semaphore::new(MAX_ONE_OFF_RUNS),
            calls: RwLock::default(),
            stopping: CancellationToken::new(),
            settings,
        });
        let shared = server.clone();
        tokio::spawn(async move { shared.stopping.run_until_cancelled(shared.keep_closing_idle()).await });
        server
    }

    async fn keep_closing_idle(&self) {
        let timeout = self.settings.idle_timeout;
        loop {
            tokio::time::sleep(IDLE_CHECK.max(timeout / 100)).await;
            self.sessions.close_idle(timeout).await;
            if let Some(joined) = &self.joined {
                joined.leave_if_idle(timeout).await;
            }
        }
    }

    /// Cancels the calls and closes the sessions.
    pub async fn stop(&self) {
        self.stopping.cancel();
        let _ = tokio::time::timeout(PATIENCE, async {
            self.fuzz_runs.stop_all().await;
            let _no_calls = self.calls.write().await;
            self.sessions.close_all().await;
            if let Some(joined) = &self.joined {
                joined.leave().await;
            }
        })
        .await;
    }
}
