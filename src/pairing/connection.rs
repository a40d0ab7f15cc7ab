//! The agent's end of the socket.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use tokio::net::UnixStream;

use super::socket::{JsonLines, SocketFolder};
use super::{AgentNews, UiView, VERSION};

/// A UI answers at once, unless it is suspended.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("no raconteur UI is running; ask the user to run `raconteur TARGET`, or give rcr_open a target (looked in {})", .0.display())]
    NoUi(PathBuf),
    #[error("process {0} is not a running raconteur UI; start the server with --join alone, for the newest")]
    NoSuchUi(u32),
    #[error("the UI does not answer; if it is suspended, ask the user to bring it back with `fg`")]
    Silent,
    #[error("the UI is of another version of raconteur; start both with the same one")]
    OtherVersion,
    #[error("the session ended: the user closed the UI; the next call joins whichever is running then")]
    Closed,
    #[error("cannot reach the UI: {0}")]
    Unreachable(#[from] io::Error),
}

pub struct UiConnection(JsonLines);

impl UiConnection {
    /// Connects to the UI of that process, or else to the newest.
    pub async fn connect(pid: Option<u32>) -> Result<UiConnection, JoinError> {
        let folder = SocketFolder::open()?;
        for owner in folder.owners()?.into_iter().filter(|&owner| pid.is_none_or(|pid| pid == owner)) {
            match UnixStream::connect(folder.socket_of(owner)).await {
                Ok(stream) => return Ok(UiConnection(JsonLines::over(stream)?)),
                // A UI that is killed leaves its socket behind.
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    let _ = std::fs::remove_file(folder.socket_of(owner));
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(pid.map_or(JoinError::NoUi(folder.path), JoinError::NoSuchUi))
    }

    /// Tells the news, if there is any, and learns where the person is. After an error the
    /// connection is of no more use.
    pub async fn exchange(&mut self, news: Option<AgentNews>) -> Result<UiView, JoinError> {
        let answer = tokio::time::timeout(PATIENCE, async {
            self.0.send(&news).await?;
            self.0.receive::<UiView>().await
        });
        match answer.await.map_err(|_| JoinError::Silent)? {
            Ok(view) if view.version == VERSION => Ok(view),
            Err(error) if error.kind() != ErrorKind::InvalidData => Err(JoinError::Closed),
            _ => Err(JoinError::OtherVersion),
        }
    }
}
