//! Makes a trace of the end of another. Each process that was running then is replayed to there from the
//! snapshot before, for a snapshot of its own.

use std::path::Path;

use raconteur_core::model::{Progress, Tick};
use raconteur_core::timeline::SeededStacks;
use raconteur_core::trace::{
    History, PageTable, Snapshot, SnapshotMoment, StreamId, Trace, TrimmedStart, TrimmedTrace,
};

use super::Replayer;
use crate::error::Result;

/// Keeps the history of `stream` from `tick` on. It needs a thread of its own, as a replay does.
pub fn trim(trace: &Trace, stream: StreamId, tick: Tick, output: &Path, progress: &Progress) -> Result<()> {
    let mut trimmed = TrimmedTrace::create(trace, stream, tick, output)?;
    for TrimmedStart { at, program } in std::mem::take(&mut trimmed.starts) {
        let (mut replayer, lives) =
            (Replayer::open(trace, at.stream, at.tick)?, History::read(trace, at.stream)?.threads);
        let machine = loop {
            replayer.seed_by(at.tick);
            let reached = replayer.approach(at.tick, true, progress);
            if replayer.unseed().is_none() {
                break reached?;
            }
        };
        let (mut writer, mut pages) = (trimmed.snapshots(), PageTable::default());
        machine.try_for_each_changed_page(&replayer.shared, |address, page| {
            pages.push(address, writer.store_page(page)?);
            Ok(progress.check()?)
        })?;
        let snapshot = Snapshot {
            at: SnapshotMoment { tick: at.tick, time: at.nanos, thread: machine.state.current },
            threads: machine
                .thread_snapshots(|id| lives.iter().any(|it| it.id == id && it.is_vfork_child))?,
            mappings: machine.state.map.iter().copied().collect(),
            pages,
            program,
        };
        trimmed.start_with(at.stream, &snapshot)?;
    }
    Ok(trimmed.finish()?)
}
