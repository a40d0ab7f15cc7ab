//! What every kind of target answers.

use std::path::PathBuf;

use async_trait::async_trait;
use raconteur_core::Result;
use raconteur_core::model::{
    AddrRange, Direction, GuestAddr, Moment, Pid, Progress, Registers, Signal, StackFrame, ThreadId, Tick,
};
use raconteur_core::symbols::Symbols;
use raconteur_core::trace::{Protection, SignalInfo};
use schemars::JsonSchema;
use serde::Serialize;

use super::inspector::{Inspector, Pinned, Scope, show_bytes};
use super::motion::{Arrival, CodePoint, Motion, Stoppoint, StoppointHits};
use super::replay::Replay;
use crate::SessionError;
use crate::gdb::UserText;

/// The most bytes that are shown of a value of no known type.
const MAX_SHOWN_BYTES: u64 = 64;

/// What a kind of target can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Capabilities {
    /// `builtin`, `rr`, `core` or `live`.
    pub backend: &'static str,
    /// It can move forward.
    pub forward: bool,
    /// It has a past: it can move backward, seek, and answer questions across time.
    pub past: bool,
    /// Its memory and registers can be changed.
    pub write: bool,
}

/// The signal that killed the process, or at which a live one is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fatal {
    pub signal: Signal,
    pub address: Option<GuestAddr>,
    pub at: Moment,
}

impl Fatal {
    pub fn new(info: SignalInfo, at: Moment) -> Fatal {
        // The 0 of a general protection fault is no address.
        Fatal { signal: info.signal, address: info.address.filter(|_| info.code != libc::SI_KERNEL), at }
    }
}

/// A range of pages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub range: AddrRange,
    pub protection: Protection,
    /// A file's path, `[heap]`, `[stack]` and the like.
    pub name: Option<PathBuf>,
}

#[async_trait]
pub trait Backend: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    fn pid(&self) -> Pid;

    fn symbols(&self) -> &Symbols;

    fn fatal(&self) -> Option<Fatal>;

    /// Fast access to the whole run, for a backend that has it.
    fn replay(&self) -> Option<&Replay> {
        None
    }

    /// Starts in the background whatever the first look at a value would wait for.
    fn warm_up(&mut self) {}

    /// The functions and files that `step` is to pass over from now on.
    fn set_skips(&mut self, _skips: &[String]) {}

    /// How often gdb has been found dead and replaced.
    fn gdb_restarts(&self) -> u32 {
        0
    }

    /// Where a session begins.
    async fn opening(&mut self, progress: &Progress) -> Result<Moment>;

    /// Makes stacks exact, if they have been provisional so far, and says whether they were.
    async fn settle(&mut self, _: &Progress) -> Result<bool> {
        Ok(false)
    }

    /// The moment that `at` stands for, where not every tick is one.
    async fn exact(&mut self, at: Moment, _: &Progress) -> Result<Moment> {
        Ok(at)
    }

    async fn threads(&mut self, tick: Tick) -> Result<Vec<(ThreadId, Pid)>>;

    async fn registers(&mut self, at: Moment, progress: &Progress) -> Result<Registers>;

    /// The bytes of `range`, up to the first that cannot be read.
    async fn read_memory(&mut self, tick: Tick, range: AddrRange, progress: &Progress) -> Result<Vec<u8>>;

    async fn regions(&mut self, tick: Tick, progress: &Progress) -> Result<Vec<Region>>;

    /// At most `limit` frames, innermost first, and at least one.
    async fn stack(&mut self, at: Moment, limit: usize, progress: &Progress) -> Result<Vec<StackFrame>>;

    /// Where gdb can see that frame of [`Backend::stack`]. If it cannot at `at`, since the stack is
    /// smashed or a tail call took the frame's place, the scope has an earlier tick.
    async fn scope(&mut self, at: Moment, frame: usize, progress: &Progress) -> Result<Scope>;

    /// gdb, showing `tick`.
    async fn inspector(&mut self, tick: Tick, progress: &Progress) -> Result<&mut Inspector>;

    /// The instructions of a location, in any module that the process ever loads.
    async fn resolve(
        &mut self,
        scope: Scope,
        location: &UserText,
        condition: Option<&UserText>,
        progress: &Progress,
    ) -> Result<Vec<CodePoint>>;

    /// Makes one move from `frame` of `from`, or stops sooner at one of `stoppoints`.
    async fn travel(
        &mut self,
        from: (Moment, usize),
        motion: (Motion, Direction),
        stoppoints: &[Stoppoint],
        progress: &Progress,
    ) -> Result<Arrival>;

    /// Where in the whole run `stoppoints` are hit, for a backend that can tell without moving.
    async fn hits(&mut self, _stoppoints: &[Stoppoint], _progress: &Progress) -> Result<StoppointHits> {
        Ok(StoppointHits::default())
    }

    /// The value of `object`: as its type, or as bytes if gdb has forgotten that.
    async fn show(&mut self, object: &Pinned, at: Moment, progress: &Progress) -> Result<String> {
        let scope = self.scope(at, 0, progress).await?;
        match self.inspector(scope.tick, progress).await?.try_print(scope, &object.alias).await? {
            Some(text) => Ok(text),
            None => self.show_memory(object.range, at.tick, progress).await,
        }
    }

    /// The first bytes of memory of no known type.
    async fn show_memory(&mut self, range: AddrRange, tick: Tick, progress: &Progress) -> Result<String> {
        let shown = AddrRange::new(range.start, range.len().min(MAX_SHOWN_BYTES));
        let rest = if shown == range { "" } else { " …" };
        Ok(show_bytes(&self.read_memory(tick, shown, progress).await?) + rest)
    }

    /// Lets go of the target. A live one runs on.
    async fn close(&mut self) {}
}

pub fn no_such_frame(frame: usize, frames: usize) -> SessionError {
    invalid!("there is no frame {frame}: the stack has {frames}, and `where` lists them")
}
