//! Makes a new trace of the end of another, from any tick. The caller supplies the snapshots that it starts from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::file_uses::{FileUses, file_of};
use super::{Kept, Tail};
use crate::model::Tick;
use crate::scratch::ScratchDir;
use crate::trace::error::{Result, TraceError};
use crate::trace::files::{create_private_folders, parent_of, sync, sync_trace};
use crate::trace::journal::{ChunkKind, JournalWriter};
use crate::trace::pack::copy_files_and_notes;
use crate::trace::pages::PageStore;
use crate::trace::program_start::program_start;
use crate::trace::records::Finish;
use crate::trace::{FileId, ProgramStart, RunTime, Snapshot, SnapshotWriter, StreamId, Trace};

/// A trimmed trace that lacks its first snapshots. It gets its name only when it is whole.
pub struct TrimmedTrace {
    /// The snapshots that it needs.
    pub starts: Vec<TrimmedStart>,
    whole: Trace,
    files: BTreeSet<FileId>,
    draft: ScratchDir,
    output: PathBuf,
    journal: JournalWriter,
    pages: PageStore,
}

/// Where a stream starts now, and what its snapshot has to say that no replay knows.
pub struct TrimmedStart {
    pub at: RunTime,
    pub program: ProgramStart,
}

impl TrimmedTrace {
    /// Keeps the history of `stream` from `tick` on, and each other process from the same time.
    pub fn create(trace: &Trace, stream: StreamId, tick: Tick, output: &Path) -> Result<TrimmedTrace> {
        if trace.is_by_rr() {
            return Err(TraceError::TrimmedByRr(trace.path().into()));
        }
        let (first, last) = (trace.start_of(stream), trace.stream(stream)?.end);
        if !(first..=last).contains(&tick) {
            return Err(TraceError::NoSuchTick { tick, first, last });
        }
        let clock = trace.clock()?;
        let tail = tail_from(trace, clock.time_of(trace.owner_of(stream, tick), tick))?;
        let mut starts = Vec::new();
        for (&id, &kept) in &tail.streams {
            if let Kept::FromNew(tick) = kept {
                starts.push(TrimmedStart { at: clock.time_of(id, tick), program: program_start(trace, id)? });
            }
        }
        create_private_folders(parent_of(output))?;
        let draft = ScratchDir::new_in(parent_of(output)).map_err(TraceError::io("create", output))?;
        let mut journal = JournalWriter::create(draft.path())?;
        let pages = PageStore::of(trace.index(), &tail.copy_to(&mut journal)?)?;
        let files = FileUses::read(trace.index())?.files_of(&tail);
        Ok(TrimmedTrace { starts, whole: trace.clone(), files, draft, output: output.into(), journal, pages })
    }

    pub fn snapshots(&mut self) -> SnapshotWriter<'_> {
        SnapshotWriter { journal: &mut self.journal, pages: &mut self.pages }
    }

    /// Its pages must have been stored through [`TrimmedTrace::snapshots`].
    pub fn start_with(&mut self, stream: StreamId, snapshot: &Snapshot) -> Result<()> {
        self.files.extend(snapshot.mappings.iter().filter_map(file_of));
        self.snapshots().append(stream, snapshot)
    }

    pub fn finish(mut self) -> Result<()> {
        let files = self.files.iter().map(|&id| self.whole.file(id)).collect::<Result<Vec<_>>>()?;
        copy_files_and_notes(&self.whole, &files, self.draft.path(), &[])?;
        self.files.iter().try_for_each(|id| self.journal.append_file(*id, &self.whole.index().files[id]))?;
        let finish = Finish { ending: self.whole.ending().clone(), notices: self.whole.notices().to_vec() };
        self.journal.append_record(ChunkKind::FINISH, StreamId(0), &finish)?;
        self.journal.seal()?;
        sync_trace(self.draft.path())?;
        let failed = TraceError::io("create", &self.output);
        fs::rename(self.draft.path(), &self.output)
            .and_then(|()| sync(parent_of(&self.output)))
            .map_err(failed)
    }
}

fn tail_from(trace: &Trace, time: RunTime) -> Result<Tail<'_>> {
    let (clock, mut streams) = (trace.clock()?, BTreeMap::<StreamId, Kept>::new());
    for stream in trace.streams() {
        let (from, first) = (clock.first_tick_from(stream, time), stream.first_tick());
        // A snapshot at the tick of a fork would be the parent's.
        let born = first + u64::from(stream.forked_from().is_some());
        let has_past = |parent| {
            let kept = streams.get(&parent);
            kept.is_some_and(|kept| {
                stream.forked_from().is_none() || kept.start().is_none_or(|it| it <= first)
            })
        };
        let kept = if from > stream.end {
            continue;
        } else if from > first {
            Kept::FromNew(from)
        } else if stream.forked_from().is_none() && trace.first_snapshot(stream.id).is_some() {
            Kept::FromStored(first)
        } else if stream.parent().is_none_or(has_past) {
            Kept::Whole
        } else {
            Kept::FromNew(born)
        };
        streams.insert(stream.id, kept);
    }
    Ok(Tail { index: trace.index(), time: time.nanos, streams })
}
