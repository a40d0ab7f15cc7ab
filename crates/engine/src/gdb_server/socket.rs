//! The Unix socket by which a session's own gdb reaches the replay.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use raconteur_core::Result;
use raconteur_core::scratch::ScratchDir;

use super::GdbServer;
use crate::error::IoContext;

/// Serves one gdb after another, until it is dropped.
pub struct PrivateSocket {
    path: PathBuf,
    state: Arc<Mutex<ListenerState>>,
    thread: Option<JoinHandle<()>>,
    _folder: ScratchDir,
}

enum ListenerState {
    Waiting,
    Serving(UnixStream),
    Closed,
}

impl PrivateSocket {
    pub fn open(server: GdbServer) -> Result<PrivateSocket> {
        // A socket's path holds at most 107 bytes, which $TMPDIR alone may exceed.
        let bound = bind_under(&std::env::temp_dir()).or_else(|_| bind_under(Path::new("/tmp")));
        let (folder, path, listener) = bound.doing("make a socket for gdb in the temporary folder")?;
        let state = Arc::new(Mutex::new(ListenerState::Waiting));
        let shared = Arc::clone(&state);
        let accept = move || drop(serve_each(&listener, &server, &shared));
        let thread = thread::Builder::new().name("gdb-server".into()).spawn(accept).doing("serve gdb")?;
        Ok(PrivateSocket { path, state, thread: Some(thread), _folder: folder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for PrivateSocket {
    fn drop(&mut self) {
        let state = std::mem::replace(&mut *lock(&self.state), ListenerState::Closed);
        if let ListenerState::Serving(connection) = state {
            let _ = connection.shutdown(Shutdown::Both);
        }
        // Connecting wakes the thread. If the socket was removed it cannot be woken, nor waited for.
        if let (Ok(_), Some(thread)) = (UnixStream::connect(&self.path), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

fn bind_under(parent: &Path) -> io::Result<(ScratchDir, PathBuf, UnixListener)> {
    let folder = ScratchDir::new_in(parent)?;
    let path = folder.path().join("gdb");
    let listener = UnixListener::bind(&path)?;
    Ok((folder, path, listener))
}

fn serve_each(listener: &UnixListener, server: &GdbServer, state: &Mutex<ListenerState>) -> io::Result<()> {
    loop {
        let (connection, _) = listener.accept()?;
        match &mut *lock(state) {
            ListenerState::Closed => return Ok(()),
            open => *open = ListenerState::Serving(connection.try_clone()?),
        }
        // A failure closes the connection, and gdb's client reports that.
        let _ = server.serve(connection.try_clone()?, &connection);
        let _ = connection.shutdown(Shutdown::Both);
    }
}

fn lock(state: &Mutex<ListenerState>) -> MutexGuard<'_, ListenerState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
