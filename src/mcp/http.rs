//! The streamable HTTP transport. Whoever gets past its checks can run programs as this user.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use raconteur_core::trace::create_private_folders;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::net::TcpListener;

use super::handler::Handler;
use super::server::{MAX_REQUEST_BYTES, McpServer, ServerError};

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

    /// Goes on until it is dropped.
    pub async fn serve(self, server: &Arc<McpServer>) -> ! {
        let config = StreamableHttpServerConfig::default()
            .with_allowed_hosts(LOOPBACK.map(String::from).into_iter().chain(self.other_hosts))
            .with_allowed_origins(LOOPBACK.map(|host| format!("http://{host}:*")))
            .with_max_request_body_bytes(MAX_REQUEST_BYTES)
            .with_cancellation_token(server.stopping.child_token());
        let handler = Handler::new(server);
        let connections = Arc::new(LocalSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(handler.clone()), connections, config);
        loop {
            let Ok((connection, _)) = self.listener.accept().await else {
                // A lack of descriptors passes when other connections end.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (service, token) = (service.clone(), self.token);
            let answer = service_fn(move |request| answer(service.clone(), token, request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(connection), answer));
        }
    }
}

async fn answer(
    service: StreamableHttpService<Handler, LocalSessionManager>,
    token: blake3::Hash,
    request: Request<Incoming>,
) -> Result<Response<BoxBody<Bytes, Infallible>>, hyper::http::Error> {
    let refusal =
        |status| Response::builder().status(status).header(CONTENT_TYPE, "text/plain; charset=utf-8");
    let given = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let is_right = |(scheme, given): (&str, &str)| {
        scheme.eq_ignore_ascii_case("bearer") && blake3::hash(given.trim().as_bytes()) == token
    };
    if !given.and_then(|value| value.split_once(' ')).is_some_and(is_right) {
        let why =
            "send the header `Authorization: Bearer TOKEN`, with the token in the server's token file\n";
        refusal(StatusCode::UNAUTHORIZED).header(WWW_AUTHENTICATE, "Bearer").body(Full::from(why).boxed())
    } else if request.uri().path() != "/mcp" {
        refusal(StatusCode::NOT_FOUND).body(Full::from("the endpoint is /mcp\n").boxed())
    } else {
        Ok(service.handle(request).await)
    }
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
