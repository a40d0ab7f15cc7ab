//! A read-only gdb remote server over a replay, with reverse execution.
//!
//! gdbstub speaks the protocol, but for the few packets in `extensions`. Every answer comes from
//! the replay's state at that moment, so others may move it between two packets.

/// Tells gdbstub that [`Debuggee`] has these extensions: each row is a `support_` method and its type.
macro_rules! supports {
    ($($method:ident -> $extension:ty;)*) => {$(
        fn $method(&mut self) -> Option<$extension> {
            Some(self)
        }
    )*};
}

mod debuggee;
mod extensions;
mod files;
mod link_map;
mod modules;
mod monitor;
mod moves;
mod registers;
mod resume;
mod signals;
mod socket;
mod target;
mod threads;
mod wire;

use std::io::{self, Read, Write};

use gdbstub::stub::GdbStub;
use gdbstub::stub::state_machine::GdbStubStateMachine as Stub;
use raconteur_core::trace::{StreamId, Trace};
use raconteur_core::{Error, Result};

use super::error::{EngineError, IoContext};
use super::worker::Jobs;
use debuggee::Debuggee;
pub use link_map::link_map;
pub use socket::PrivateSocket;
use wire::{Interrupt, PACKET_SIZE, Packet, Replies};

/// Serves one stream of a trace.
#[derive(Clone)]
pub struct GdbServer {
    trace: Trace,
    stream: StreamId,
    jobs: Jobs,
}

impl GdbServer {
    pub fn new(trace: Trace, stream: StreamId, jobs: Jobs) -> GdbServer {
        GdbServer { trace, stream, jobs }
    }

    /// Talks with one gdb until it leaves. `input` is read on a thread of its own, which lives
    /// until `input` ends, so that Ctrl-C is seen during a long move.
    pub fn serve(&self, input: impl Read + Send + 'static, output: impl Write) -> Result<()> {
        let interrupt = Interrupt::default();
        let packets = wire::read_packets(input, interrupt.clone()).doing("read from gdb")?;
        let mut debuggee = Debuggee::new(&self.trace, self.stream, &self.jobs, interrupt)?;
        let builder = GdbStub::builder(Replies::new(output)).packet_buffer_size(PACKET_SIZE);
        let stub = builder.build().map_err(protocol_error)?;
        let mut stub = stub.run_state_machine(&mut debuggee).map_err(protocol_error)?;
        for packet in packets {
            match answer(stub, &mut debuggee, &packet) {
                Ok(Stub::Disconnected(_)) | Err(ServeError::Closed) => break,
                Ok(next) => stub = next,
                Err(ServeError::Other(error)) => return Err(error),
            }
        }
        Ok(())
    }
}

enum ServeError {
    /// gdb went away, which is how most conversations end.
    Closed,
    Other(Error),
}

impl From<io::Error> for ServeError {
    fn from(_: io::Error) -> ServeError {
        ServeError::Closed
    }
}

impl From<gdbstub::stub::GdbStubError<Error, io::Error>> for ServeError {
    fn from(error: gdbstub::stub::GdbStubError<Error, io::Error>) -> ServeError {
        if error.is_connection_error() {
            return ServeError::Closed;
        }
        let fallback = protocol_error(&error);
        ServeError::Other(error.into_target_error().unwrap_or(fallback))
    }
}

/// Answers one packet. A move is made at once, so the stub is never left running.
fn answer<'a, W: Write>(
    mut stub: Stub<'a, Debuggee, Replies<W>>,
    debuggee: &mut Debuggee,
    packet: &Packet,
) -> Result<Stub<'a, Debuggee, Replies<W>>, ServeError> {
    if let Stub::Idle(idle) = &mut stub
        && extensions::intercept(packet.body(), debuggee, idle.borrow_conn())?
    {
        return Ok(stub);
    }
    for &byte in packet.framed() {
        stub = match stub {
            Stub::Idle(idle) => idle.incoming_data(debuggee, byte)?,
            other => other,
        };
    }
    let Stub::Running(mut running) = stub else { return Ok(stub) };
    // gdb waits for the acknowledgement before it waits for the stop.
    running.borrow_conn().send_pending()?;
    let mut note = String::new();
    let reason = debuggee.make_requested_move(&mut note).or_else(|error| {
        note = format!("raconteur: {error}\n");
        debuggee.plain_stop().map_err(ServeError::Other)
    })?;
    if !note.is_empty() {
        running.borrow_conn().print(&note)?;
    }
    Ok(running.report_stop(debuggee, reason)?)
}

fn protocol_error(cause: impl ToString) -> Error {
    EngineError::System { action: "talk with gdb", source: io::Error::other(cause.to_string()) }.into()
}
