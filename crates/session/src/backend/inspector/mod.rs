//! gdb, asked about the present: types, values, locations and unwinding. Nothing above this module
//! sees MI.

mod conditions;
mod debug_files;
mod locations;
mod machine;
mod printers;
mod refusal;
mod script;
mod types;
mod value;
mod variables;
mod without_python;

use std::path::Path;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Pid, Progress, ThreadId, Tick};
use rustc_hash::FxHashMap;

use crate::SessionError;
use crate::gdb::{Command, Fields, Gdb, GdbError, GdbLaunch, MiReply, unless_refused};
pub use types::TypeDetail;
pub use value::{Availability, Children, LastKnown, Value, ValuePath, show_bytes};
pub use variables::Pinned;

/// A frame as gdb numbers it, in which names are looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    pub tick: Tick,
    pub thread: ThreadId,
    pub level: usize,
}

impl Scope {
    /// This scope if it lies at `tick`; otherwise the innermost one there, which at least has the
    /// globals, the registers and memory as they are then.
    pub fn at_tick(self, tick: Tick) -> Scope {
        if self.tick == tick { self } else { Scope { tick, level: 0, ..self } }
    }
}

/// One frame of gdb's unwinding.
#[derive(Clone, Debug)]
pub struct GdbFrame {
    /// The pc, or in an outer frame the return address. Inlined frames repeat it.
    pub pc: GuestAddr,
    pub function: Option<String>,
    pub path: Option<String>,
    pub line: Option<u32>,
}

/// A thread as gdb lists it.
#[derive(Clone, Copy, Debug)]
pub struct GdbThread {
    pub number: u32,
    pub tid: Option<Pid>,
}

pub struct Inspector {
    pub(super) gdb: Gdb,
    /// Cancels what is asked.
    pub(super) progress: Progress,
    /// gdb's numbers for our threads. One that is not listed has the same number in gdb.
    pub(super) thread_numbers: FxHashMap<ThreadId, u32>,
    /// Whether gdb took our Python package.
    has_script: bool,
    has_cxx_printers: bool,
    has_rust_printers: bool,
    debug_index: Option<raconteur_core::scratch::ScratchDir>,
}

impl Inspector {
    pub async fn start(launch: GdbLaunch) -> Result<Inspector> {
        // gdb dies with the thread that started it, and the runtime's own threads last longest.
        let started = tokio::spawn(async move { Gdb::start(&launch) }).await;
        let gdb = started.map_err(|_| SessionError::Cancelled)??;
        let mut inspector = Inspector {
            gdb,
            progress: Progress::default(),
            thread_numbers: FxHashMap::default(),
            has_script: false,
            has_cxx_printers: false,
            has_rust_printers: false,
            debug_index: None,
        };
        inspector.load_script().await?;
        Ok(inspector)
    }

    pub async fn load_executable(&mut self, path: &Path) -> Result<()> {
        self.gdb.run(Command::console_on_file("file", path)).await?;
        Ok(())
    }

    /// Whether gdb was built with Expat, without which a remote target cannot describe itself.
    pub async fn reads_xml(&mut self) -> Result<bool> {
        Ok(!self.gdb.run(Command::console("show configuration")).await?.console.contains("--without-expat"))
    }

    pub(super) async fn ask(&mut self, command: Command) -> Result<MiReply, GdbError> {
        self.gdb.ask(command, &self.progress).await
    }

    /// Runs a command to its end, whether or not gdb refuses it.
    pub(super) async fn tolerate(&mut self, command: Command) -> Result<()> {
        Ok(unless_refused(self.gdb.run(command).await).map(drop)?)
    }

    /// Asks something that gdb may well refuse.
    async fn try_ask(&mut self, command: Command) -> Result<Option<Fields>> {
        Ok(unless_refused(self.ask(command).await)?.map(|reply| reply.fields))
    }

    pub(super) fn on_thread(&self, command: &'static str, thread: ThreadId) -> Command {
        let number = self.thread_numbers.get(&thread).copied().unwrap_or(thread.0);
        Command::new(command).word("--thread").number(number.into())
    }

    pub(super) fn in_scope(&self, command: &'static str, scope: Scope) -> Command {
        self.on_thread(command, scope.thread).word("--frame").number(scope.level as u64)
    }

    /// Makes gdb look at the target's threads afresh. Also returns the current one's number.
    pub(super) async fn threads(&mut self) -> Result<(Vec<GdbThread>, Option<u32>)> {
        let reply = self.gdb.run(Command::new("-thread-info")).await?.fields;
        let thread = |fields: &Fields| {
            let tid = fields.text("target-id").and_then(kernel_id);
            Some(GdbThread { number: fields.number("id")?, tid })
        };
        Ok((reply.tuples("threads").filter_map(thread).collect(), reply.number("current-thread-id")))
    }

    /// At most `limit` frames, innermost first. A stack that cannot be unwound is merely short.
    pub(super) async fn unwind(&mut self, thread: ThreadId, limit: usize) -> Result<Vec<GdbFrame>> {
        let command = self.on_thread("-stack-list-frames", thread).word("--no-frame-filters");
        let reply = self.try_ask(command.number(0).number(limit.saturating_sub(1) as u64)).await?;
        let frame = |fields: &Fields| {
            Some(GdbFrame {
                pc: fields.address("addr")?,
                function: fields.text("func").filter(|&name| name != "??").map(str::to_owned),
                path: fields.text("fullname").map(str::to_owned),
                line: fields.number("line"),
            })
        };
        Ok(reply.unwrap_or_default().tuples("stack").map_while(frame).collect())
    }
}

/// The last number of `Thread 41.42`, `process 42` or `Thread 0x7f00 (LWP 42)`.
fn kernel_id(target_id: &str) -> Option<Pid> {
    let named = target_id.split(['"', ')']).next()?.trim_end();
    named.rsplit([' ', '.']).next()?.parse().ok().map(Pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_kernels_id_in_each_spelling() {
        for id in ["Thread 41.42", "process 42", "Thread 0x7f00 (LWP 42)", "LWP 42", "Thread 41.42 \"a.1\""] {
            assert_eq!(kernel_id(id), Some(Pid(42)), "{id}");
        }
        assert_eq!(kernel_id("Remote target"), None);
    }
}
