//! The streamable HTTP transport. Whoever gets past its checks can run programs as this user.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use raconteur_core::trace::create_private_folders;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::net::TcpListener;

use super::handler::Handler;
use super::server::{MAX_REQUEST_BYTES, Server, ServerError};

const MIN_TOKEN_CHARS: usize = 16;
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

/// A socket that is listening, and who may use it.
pub struct Http {
    listener: TcpListener,
    /// Hashes compare in constant time.
    token: blake3::Hash,
    other_hosts: Vec<String>,
}

impl Http {
    /// A token file that does not exist is made. `other_hosts` are accepted in `Host`, besides
    /// loopback and the address itself.
    pub async fn bind(
        address: SocketAddr,
        token_file: &Path,
        mut other_hosts: Vec<String>,
    ) -> Result<Http, ServerError> {
        let token = token_in(token_file)
            .map_err(|error| ServerError::Token { path: token_file.into(), why: error.to_string() })?;
        let listener =
            TcpListener::bind(address).await.map_err(|source| ServerError::Listen { address, source })?;
        other_hosts.push(listener.local_addr()?.to_string());
        Ok(Http { listener, token: blake3::hash(token.as_bytes()), other_hosts })
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("http://{}/mcp", self.listener.local_addr()?))
    }

    pub async fn serve(self, server: &Arc<Server>) -> Result<(), ServerError> {
        let config = StreamableHttpServerConfig::default()
            .with_allowed_hosts(LOOPBACK.map(String::from).into_iter().chain(self.other_hosts))
            .with_allowed_origins(LOOPBACK.map(|host| format!("http://{host}:*")))
            .with_max_request_body_bytes(MAX_REQUEST_BYTES)
            .with_cancellation_token(server.stopping.child_token());
        let handler = Handler::new(server);
        let connections = Arc::new(LocalSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(handler.clone()), connections, config);
        let router = axum::Router::new()
            .route_service("/mcp", service)
            .fallback(async || (StatusCode::NOT_FOUND, "the endpoint is /mcp\n"))
            .layer(middleware::from_fn_with_state(self.token, require_token));
        Ok(axum::serve(self.listener, router).await?)
    }
}

async fn require_token(State(token): State<blake3::Hash>, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let is_right = |(scheme, given): (&str, &str)| {
        scheme.eq_ignore_ascii_case("bearer") && blake3::hash(given.trim().as_bytes()) == token
    };
    if given.and_then(|value| value.split_once(' ')).is_some_and(is_right) {
        return next.run(request).await;
    }
    let why = "send the header `Authorization: Bearer TOKEN`, with the token in the server's token file\n";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], why).into_response()
}

/// The token is in a file because the environment goes to each recorded program, and into its trace.
fn token_in(file: &Path) -> io::Result<String> {
    if !file.exists() {
        create_token(file)?;
    }
    let metadata = file.metadata()?;
    if metadata.permissions().mode() & 0o077 != 0 && !metadata.is_dir() {
        return Err(io::Error::other("other users can read or write it; run chmod 600 on it"));
    }
    let token = raconteur_core::text::read_file(file)?.trim().to_owned();
    if token.len() < MIN_TOKEN_CHARS || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(io::Error::other(format!(
            "a token is one word of at least {MIN_TOKEN_CHARS} ASCII characters; remove the file to get a new one"
        )));
    }
    Ok(token)
}

fn create_token(file: &Path) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().ok_or(io::ErrorKind::IsADirectory)?;
    create_private_folders(folder).map_err(io::Error::other)?;
    let mut random = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", blake3::Hash::from_bytes(random))?;
    match draft.persist_noclobber(&file) {
        // If another server made one meanwhile, that is the token.
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}
