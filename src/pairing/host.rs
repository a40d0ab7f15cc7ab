//! The UI's end of the socket. It answers from the last place that it was told, so never waits for
//! the session.

use std::os::unix::fs::PermissionsExt;
use std::{fs, io};

use raconteur_session::{Place, Session};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::socket::{JsonLines, SocketFolder};
use super::{AgentNews, SharedOptions, UiView, VERSION};

/// Dropping it removes the socket and ends the connections.
pub struct Host {
    folder: SocketFolder,
    view: watch::Sender<UiView>,
    _accepting: JoinSet<()>,
}

impl Host {
    pub fn open(session: &Session, hear: impl Fn(AgentNews) + Clone + Send + 'static) -> io::Result<Host> {
        let folder = SocketFolder::open()?;
        let socket = folder.socket_of(std::process::id());
        let _ = fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket)?;
        fs::set_permissions(&socket, PermissionsExt::from_mode(0o600))?;
        let (view, shown) = watch::channel(UiView {
            version: VERSION,
            target: session.target_path().map(Into::into),
            options: SharedOptions::of(session.options()),
            place: session.place(),
            moves: 0,
            following: true,
        });
        let mut accepting = JoinSet::new();
        accepting.spawn(async move {
            let mut guests = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while guests.try_join_next().is_some() {}
                guests.spawn(converse(stream, shown.clone(), hear.clone()));
            }
        });
        Ok(Host { folder, view, _accepting: accepting })
    }

    /// A place that differs from the last is the person's move.
    pub fn show(&self, place: Place) {
        self.view.send_modify(|view| {
            view.moves += u64::from(view.place != place);
            view.place = place;
        });
    }

    pub fn show_agents_move(&self, place: Place) {
        self.view.send_modify(|view| view.place = place);
    }

    /// The cursor did not go where the agent went, so the agent comes back to it.
    pub fn call_agent_back(&self) {
        self.view.send_modify(|view| view.moves += 1);
    }

    pub fn is_following(&self) -> bool {
        self.view.borrow().following
    }

    pub fn set_following(&self, following: bool) {
        self.view.send_modify(|view| view.following = following);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.socket_of(std::process::id()));
    }
}

async fn converse(
    stream: UnixStream,
    view: watch::Receiver<UiView>,
    hear: impl Fn(AgentNews),
) -> io::Result<()> {
    let mut line = JsonLines::over(stream)?;
    loop {
        if let Some(news) = line.receive().await? {
            hear(news);
        }
        let now = view.borrow().clone();
        line.send(&now).await?;
    }
}
