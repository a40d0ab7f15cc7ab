//! The sockets of the running UIs, which only their own user can open, and the lines that cross them.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use nix::unistd::geteuid;
use raconteur_core::config;
use raconteur_core::trace::create_private_folders;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

const MAX_LINE_BYTES: u64 = 1 << 20;

/// It holds `PID.sock` for each UI. It lies under the home folder, since MCP clients start their
/// servers without `XDG_RUNTIME_DIR` or `TMPDIR`.
pub struct SocketFolder {
    pub path: PathBuf,
    open: File,
}

impl SocketFolder {
    pub fn open() -> io::Result<SocketFolder> {
        let path = config::state_path("ui").ok_or_else(|| io::Error::other("there is no home folder"))?;
        create_private_folders(&path).map_err(io::Error::other)?;
        let folder = File::open(&path)?;
        if folder.metadata()?.uid() != geteuid().as_raw() {
            return Err(io::Error::other(format!("{} belongs to another user", path.display())));
        }
        folder.set_permissions(PermissionsExt::from_mode(0o700))?;
        Ok(SocketFolder { path, open: folder })
    }

    /// A socket's address holds at most 107 bytes (unix(7)), which a home folder's path may exceed.
    fn short_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.open.as_raw_fd()).into()
    }

    pub fn socket_of(&self, pid: u32) -> PathBuf {
        self.short_path().join(format!("{pid}.sock"))
    }

    /// The processes that have left a socket here, the newest first.
    pub fn owners(&self) -> io::Result<Vec<u32>> {
        let owner = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.strip_suffix(".sock")?.parse().ok()?;
            Some((entry.metadata().ok()?.modified().ok()?, pid))
        };
        let mut owners: Vec<_> = fs::read_dir(self.short_path())?.flatten().filter_map(owner).collect();
        owners.sort();
        Ok(owners.into_iter().rev().map(|(_, pid)| pid).collect())
    }
}

/// One JSON message on each line, to a process of the same user.
pub struct JsonLines(BufReader<UnixStream>);

impl JsonLines {
    pub fn over(stream: UnixStream) -> io::Result<JsonLines> {
        if stream.peer_cred()?.uid() != geteuid().as_raw() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(JsonLines(BufReader::new(stream)))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.0.write_all(line.as_bytes()).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
        Ok(serde_json::from_slice(&line)?)
    }
}
