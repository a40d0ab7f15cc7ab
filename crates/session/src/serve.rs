//! Lets a gdb of the user's own move through a trace.

use std::io::{Read, Write};

use raconteur_core::Result;
use raconteur_core::model::Tick;
use raconteur_core::trace::{StreamId, Trace};
use raconteur_engine::Engine;

/// A replay of one process that speaks gdb's remote protocol.
pub struct RemoteStub(Engine);

impl RemoteStub {
    /// Opens the replay at its first tick.
    pub fn start(trace: Trace, stream: StreamId) -> Result<RemoteStub> {
        Engine::start(trace, stream, Tick::ZERO).map(RemoteStub)
    }

    /// Talks with one gdb, until it leaves or `input` ends.
    pub fn serve(&self, input: impl Read + Send + 'static, output: impl Write) -> Result<()> {
        self.0.serve_gdb(input, output)
    }
}
