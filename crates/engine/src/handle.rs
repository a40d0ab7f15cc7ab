//! How async code and gdb share one replay.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::model::Tick;
use raconteur_core::timeline::{Allowance, Timeline};
use raconteur_core::trace::{StreamId, Trace};
use tokio::sync::oneshot;

use super::gdb_server::{GdbServer, PrivateSocket};
use super::worker::{self, Worker};

/// A replay of one stream on a thread of its own. Everything ends when the last clone is dropped.
#[derive(Clone)]
pub struct Engine(Arc<Running>);

/// The socket is dropped first, since it sends jobs to the worker.
struct Running {
    socket: PrivateSocket,
    server: GdbServer,
    worker: Worker,
    name: &'static str,
    has_sparse_ticks: bool,
}

impl Engine {
    /// Opens the replay at the last tick up to `near` that needs nothing run: a snapshot, or its start.
    pub fn start(trace: Trace, stream: StreamId, near: Tick) -> Result<Engine> {
        let (worker, wait_until_open) = Worker::start(trace.clone(), stream, near)?;
        wait_until_open()?;
        let kind = worker.jobs().call(|timeline| Ok((timeline.name(), timeline.sparse_ticks().is_some())))?;
        Engine::around(worker, (trace, stream), kind)
    }

    /// Opens the same stream again, without waiting for that: restoring a large snapshot takes seconds.
    pub fn start_another(&self, trace: Trace, stream: StreamId, near: Tick) -> Result<Engine> {
        let (worker, _) = Worker::start(trace.clone(), stream, near)?;
        Engine::around(worker, (trace, stream), (self.name(), self.has_sparse_ticks()))
    }

    fn around(
        worker: Worker,
        (trace, stream): (Trace, StreamId),
        (name, has_sparse_ticks): (&'static str, bool),
    ) -> Result<Engine> {
        let server = GdbServer::new(trace, stream, worker.jobs().clone());
        let socket = PrivateSocket::open(server.clone())?;
        Ok(Engine(Arc::new(Running { socket, server, worker, name, has_sparse_ticks })))
    }

    /// See [`Timeline::name`]. Unlike a job, this does not wait for the replay.
    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// See [`Timeline::sparse_ticks`]. This does not wait either.
    pub fn has_sparse_ticks(&self) -> bool {
        self.0.has_sparse_ticks
    }

    pub fn allow(&self, allowance: Allowance) {
        self.0
            .worker
            .jobs()
            .send(move |replayer| replayer.checkpointing().into_iter().for_each(|it| it.allow(allowance)));
    }

    /// Runs a job on the replay's thread, after those sent before it. Dropping the future does not
    /// stop the job: cancel its `Progress` for that.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut dyn Timeline) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.0.worker.jobs().send(move |replayer| drop(reply.send(job(replayer))));
        answer.await.map_err(|_| worker::ended())?
    }

    /// Where gdb connects: a Unix socket in a private folder, which serves one gdb at a time. The
    /// server caches nothing, so gdb sees a seek as soon as it flushes its own caches.
    pub fn socket(&self) -> &Path {
        self.0.socket.path()
    }

    /// Talks with one gdb over a connection of the caller's, until gdb leaves or `input` ends.
    pub fn serve_gdb(&self, input: impl Read + Send + 'static, output: impl Write) -> Result<()> {
        self.0.server.serve(input, output)
    }
}
