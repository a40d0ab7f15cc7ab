//! The processes that the session is not in. Opening one takes a replay and a gdb, and a run's breakpoints lead back
//! and forth between a few, so those that were used last stay open.

use std::sync::Arc;

use raconteur_analysis::heap::HeapLog;
use raconteur_core::model::AnalysisReport;
use raconteur_core::trace::{StreamId, Trace};

use crate::backend::{Backend, Replay};
use crate::session::{Result, Session, SessionOptions};

/// Each has a gdb of some 50 MB.
const MOST_OPEN: usize = 4;
/// Together they may take half as much memory for checkpoints as the session's own process.
const SHARE_OF_MEMORY: u64 = 2 * MOST_OPEN as u64;

/// An open process, with what was worked out about it.
pub struct OtherProcess {
    pub backend: Box<dyn Backend>,
    heap: Option<Arc<HeapLog>>,
    report: Option<AnalysisReport>,
}

/// The one that was used last comes last.
#[derive(Default)]
pub struct OtherProcesses(Vec<OtherProcess>);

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
        let last = self.0.len() - 1;
        Ok(&mut *self.0[last].backend)
    }

    /// Its replay, which is not kept if it was not open.
    pub fn replay(&self, options: &SessionOptions, trace: &Trace, stream: StreamId) -> Result<Replay> {
        let mut open = self.0.iter().filter_map(|process| process.backend.replay());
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
        Ok(match self.0.iter().position(is_it) {
            Some(index) => self.0.remove(index),
            None => OtherProcess {
                backend: Box::new(options.replay_backend(trace.clone(), stream)?),
                heap: None,
                report: None,
            },
        })
    }

    pub fn keep(&mut self, options: &SessionOptions, process: OtherProcess) {
        process
            .backend
            .replay()
            .inspect(|replay| replay.allow(options.allowance().divided_by(SHARE_OF_MEMORY)));
        self.0.push(process);
        self.0.drain(..self.0.len().saturating_sub(MOST_OPEN));
    }
}

impl Session {
    /// Puts the session in `process`, and keeps the one that it leaves. The caller sets the position.
    pub(super) fn exchange(&mut self, mut process: OtherProcess) {
        std::mem::swap(&mut self.backend, &mut process.backend);
        std::mem::swap(&mut self.heap, &mut process.heap);
        std::mem::swap(&mut self.report, &mut process.report);
        self.backend.replay().inspect(|replay| replay.allow(self.options.allowance()));
        self.others.keep(&self.options, process);
    }
}
