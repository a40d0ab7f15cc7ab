//! The processes that the session is not in. Opening one takes a replay and a gdb, and a run's breakpoints lead back
//! and forth between a few, so those that were used last stay open.

use std::sync::Arc;

use raconteur_analysis::heap::HeapLog;
use raconteur_analysis::locks::LockLog;
use raconteur_core::model::AnalysisReport;
use raconteur_core::trace::{StreamId, Trace};
use rustc_hash::FxHashMap;

use super::continuing::KnownHits;
use crate::backend::{Backend, Replay};
use crate::session::state::Binding;
use crate::session::{Result, SessionOptions};

/// Each has a gdb of some 50 MB.
const MOST_OPEN: usize = 4;
/// Together they may take half as much memory for checkpoints as the session's own process.
const SHARE_OF_MEMORY: u64 = 2 * MOST_OPEN as u64;

/// An open process, with what was worked out about it.
pub struct OtherProcess {
    pub backend: Box<dyn Backend>,
    pub heap: Option<Arc<HeapLog>>,
    pub locks: Option<Arc<LockLog>>,
    pub report: Option<AnalysisReport>,
    /// What each breakpoint that has been looked for there came to.
    pub bindings: FxHashMap<u32, Option<Binding>>,
}

#[derive(Default)]
pub struct OtherProcesses {
    /// The one that was used last comes last.
    open: Vec<OtherProcess>,
    pub hits: KnownHits,
}

impl OtherProcesses {
    /// Opens it if need be. It stays among them.
    pub fn backend(
        &mut self,
        options: &SessionOptions,
        trace: &Trace,
        stream: StreamId,
    ) -> Result<&mut dyn Backend> {
        let process = self.take(options, trace, stream)?;
        self.keep(options, process);
        let last = self.open.len() - 1;
        Ok(&mut *self.open[last].backend)
    }

    /// Its replay, which is not kept if it was not open.
    pub fn replay(&self, options: &SessionOptions, trace: &Trace, stream: StreamId) -> Result<Replay> {
        let mut open = self.open.iter().filter_map(|process| process.backend.replay());
        open.find(|replay| replay.stream() == stream)
            .map_or_else(|| options.replay(trace.clone(), stream), |it| Ok(it.clone()))
    }

    pub fn take(
        &mut self,
        options: &SessionOptions,
        trace: &Trace,
        stream: StreamId,
    ) -> Result<OtherProcess> {
        let is_it = |process: &OtherProcess| process.backend.replay().is_some_and(|it| it.stream() == stream);
        Ok(match self.open.iter().position(is_it) {
            Some(index) => self.open.remove(index),
            None => OtherProcess {
                backend: Box::new(options.replay_backend(trace.clone(), stream)?),
                heap: None,
                locks: None,
                report: None,
                bindings: FxHashMap::default(),
            },
        })
    }

    pub fn keep(&mut self, options: &SessionOptions, process: OtherProcess) {
        process
            .backend
            .replay()
            .inspect(|replay| replay.allow(options.allowance().divided_by(SHARE_OF_MEMORY)));
        self.open.push(process);
        self.open.drain(..self.open.len().saturating_sub(MOST_OPEN));
    }
}
