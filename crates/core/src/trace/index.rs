//! One pass over the journal: checks every chunk and notes what lies where.

use std::collections::BTreeMap;

use super::codec::{decode, last_event, unpack};
use super::error::{Result, TraceError};
use super::journal::{ChunkKind, HEADER_LEN, Journal, JournalChunk};
use super::pages::Batch;
use super::records::{ChangedSources, Cut, FileRecord, Finish, Invocation, StreamEnd};
use super::snapshot::{SnapshotMoment, StoredSnapshot};
use super::{Cause, CutReason, Ending, Event, FileId, StreamHeader, StreamId, StreamOrigin};
use crate::model::Tick;

/// A stream, as a whole.
#[derive(Clone, Debug)]
pub struct StreamInfo {
    pub id: StreamId,
    pub header: StreamHeader,
    /// The tick of its final state.
    pub end: Tick,
    /// When it ended, in nanoseconds since the recording began.
    pub end_time: u64,
    pub ending: Ending,
    pub(super) chunks: Vec<EventChunk>,
    /// Its own, in order.
    pub(super) snapshots: Vec<StoredSnapshot>,
    pub(super) start_record: JournalChunk,
    pub(super) end_record: Option<JournalChunk>,
    /// Stands in for the `End` that a lost recorder never wrote.
    pub(super) made_up_end: Option<Event>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct EventChunk {
    pub events: JournalChunk,
    pub outline: Option<JournalChunk>,
}

impl EventChunk {
    pub fn parts(&self) -> impl Iterator<Item = &JournalChunk> {
        [&self.events].into_iter().chain(&self.outline)
    }
}

impl StreamInfo {
    /// The stream that forked or exec'd this one, if the trace has it.
    pub fn parent(&self) -> Option<StreamId> {
        match self.header.origin {
            StreamOrigin::Launch => None,
            StreamOrigin::Exec { parent, .. } | StreamOrigin::Fork { parent, .. } => Some(parent),
            StreamOrigin::Snapshot { parent, .. } => parent,
        }
    }

    /// The stream whose earlier history it inherits.
    pub fn forked_from(&self) -> Option<StreamId> {
        self.parent().filter(|_| matches!(self.header.origin, StreamOrigin::Fork { .. }))
    }

    /// Its first tick in the trace that it did not inherit.
    pub fn first_tick(&self) -> Tick {
        match self.header.origin {
            StreamOrigin::Fork { tick, .. } | StreamOrigin::Snapshot { tick, .. } => tick,
            _ => Tick::ZERO,
        }
    }

    /// The ticks that this stream ran itself, without those it inherited.
    pub fn own_ticks(&self) -> u64 {
        self.end.since(self.first_tick())
    }

    /// The number of a chunk, and an offset in it once unpacked: where the events after the state at `tick` begin.
    pub(super) fn place_of(&self, journal: &Journal, tick: Tick) -> Result<(usize, usize)> {
        let is_before = |event: &Event| event.tick < tick || matches!(event.cause, Cause::Start { .. });
        let (mut low, mut high) = (0, self.chunks.len());
        while low < high {
            let middle = low + (high - low) / 2;
            let chunk = &self.chunks[middle].events;
            let unpacked = unpack(journal, chunk)?;
            let mut rest = &unpacked[..];
            while !rest.is_empty() {
                match decode(journal, chunk, rest)? {
                    (event, after) if is_before(&event) => rest = after,
                    _ => break,
                }
            }
            match unpacked.len() - rest.len() {
                _ if rest.is_empty() => low = middle + 1,
                0 => high = middle,
                offset => return Ok((middle, offset)),
            }
        }
        Ok((low, 0))
    }
}

/// A journal that has been checked, and all that it holds but events.
#[derive(Debug)]
pub struct JournalIndex {
    pub journal: Journal,
    pub invocation: Invocation,
    pub files: BTreeMap<FileId, FileRecord>,
    /// In order of id, never empty. A stream that was lost before its first event is left out.
    pub streams: Vec<StreamInfo>,
    pub finish: Option<Finish>,
    pub changed_sources: Option<ChangedSources>,
    pub cut: Option<Cut>,
    pub io_chunks: Vec<JournalChunk>,
    /// By number.
    pub(super) batches: BTreeMap<u64, Batch>,
    /// The chunks of `invocation` and `changed_sources`.
    pub records: Vec<JournalChunk>,
}

struct FoundStream {
    header: StreamHeader,
    start_record: JournalChunk,
    chunks: Vec<EventChunk>,
    snapshots: Vec<StoredSnapshot>,
    end_record: Option<JournalChunk>,
}

impl JournalIndex {
    pub fn read(journal: Journal) -> Result<JournalIndex> {
        let (mut invocation, mut finish, mut changed_sources, mut cut) = (None, None, None, None);
        let (mut files, mut io_chunks, mut records) = (BTreeMap::new(), Vec::new(), Vec::new());
        let (mut found, mut batches) = (BTreeMap::<StreamId, FoundStream>::new(), BTreeMap::new());
        let mut offset = HEADER_LEN;
        while let Some(chunk) = journal.chunk_at(offset)? {
            let misplaced = || journal.damaged(format!("the chunk at byte {offset} is out of place"));
            let is_new = found.last_key_value().is_none_or(|(&last, _)| last < chunk.stream);
            let open_stream = found.get_mut(&chunk.stream).filter(|stream| stream.end_record.is_none());
            match chunk.kind {
                ChunkKind::INVOCATION => invocation = Some(journal.record(&chunk)?),
                ChunkKind::FILE => {
                    // Format 1 has only their order.
                    let next = files.last_key_value().map_or(0, |(FileId(last), _)| last.saturating_add(1));
                    files.insert(FileId(chunk.stream.0.max(next)), journal.record(&chunk)?);
                }
                ChunkKind::EVENTS => open_stream
                    .ok_or_else(misplaced)?
                    .chunks
                    .push(EventChunk { events: chunk, outline: None }),
                ChunkKind::OUTLINE => {
                    let outlined = open_stream.and_then(|stream| stream.chunks.last_mut());
                    outlined.ok_or_else(misplaced)?.outline = Some(chunk)
                }
                ChunkKind::SNAPSHOT => {
                    let stream = found.get_mut(&chunk.stream).ok_or_else(misplaced)?;
                    stream.snapshots.push(StoredSnapshot::find(&journal, chunk)?)
                }
                ChunkKind::PAGES => {
                    let batch = Batch::find(&journal, chunk)?;
                    batches.insert(batch.header.number, batch);
                }
                ChunkKind::STREAM_END => open_stream.ok_or_else(misplaced)?.end_record = Some(chunk),
                ChunkKind::STREAM_START if !is_new => return Err(misplaced()),
                ChunkKind::STREAM_START => {
                    let (header, (chunks, snapshots, end_record)) =
                        (journal.record(&chunk)?, Default::default());
                    let stream = FoundStream { header, start_record: chunk, chunks, snapshots, end_record };
                    found.insert(chunk.stream, stream);
                }
                ChunkKind::FINISH => finish = Some(journal.record(&chunk)?),
                ChunkKind::CUT => cut = Some(journal.record(&chunk)?),
                ChunkKind::CHANGED_SOURCES => changed_sources = Some(journal.record(&chunk)?),
                ChunkKind::IO_CALLS => io_chunks.push(chunk),
                kind if kind.is_optional() => {}
                ChunkKind(kind) => {
                    let what = format!("it has a record of kind {kind}");
                    return Err(TraceError::Newer { path: journal.name.clone(), what });
                }
            }
            if [ChunkKind::INVOCATION, ChunkKind::CHANGED_SOURCES].contains(&chunk.kind) {
                records.push(chunk);
            }
            offset = chunk.end();
        }
        if journal.seal.is_some() && offset != journal.len {
            return Err(journal.damaged(format!("the chunk at byte {offset} fails its checksum")));
        }
        let streams = close_streams(&journal, found)?;
        let Some(invocation) = invocation.filter(|_| !streams.is_empty()) else {
            return Err(TraceError::Empty(journal.name));
        };
        Ok(JournalIndex {
            journal,
            invocation,
            files,
            streams,
            finish,
            changed_sources,
            cut,
            io_chunks,
            batches,
            records,
        })
    }

    /// The first stream of the process that was launched or attached to, unless it ended before the trace begins.
    pub fn root(&self) -> Option<&StreamInfo> {
        self.streams.iter().find(|stream| {
            matches!(
                stream.header.origin,
                StreamOrigin::Launch | StreamOrigin::Snapshot { is_root: true, .. }
            )
        })
    }

    pub fn stream(&self, id: StreamId) -> Result<&StreamInfo> {
        find_stream(&self.streams, id)
            .ok_or_else(|| self.journal.damaged(format!("it has no stream {}", id.0)))
    }
}

pub fn find_stream(streams: &[StreamInfo], id: StreamId) -> Option<&StreamInfo> {
    streams.binary_search_by_key(&id, |stream| stream.id).ok().map(|position| &streams[position])
}

/// The program that a process ended as, after any execs.
pub fn last_image<'a>(streams: &'a [StreamInfo], mut stream: &'a StreamInfo) -> &'a StreamInfo {
    while let Ending::Exec { next } = stream.ending
        && let Some(next) = find_stream(streams, next)
    {
        stream = next;
    }
    stream
}

fn close_streams(journal: &Journal, found: BTreeMap<StreamId, FoundStream>) -> Result<Vec<StreamInfo>> {
    let mut streams: Vec<StreamInfo> = Vec::new();
    for (id, FoundStream { header, start_record, chunks, mut snapshots, end_record }) in found {
        snapshots.sort_by_key(|snapshot| snapshot.at.tick);
        let has_started = match header.origin {
            StreamOrigin::Snapshot { tick, .. } => snapshots.first().is_some_and(|it| it.at.tick == tick),
            _ => !chunks.is_empty(),
        };
        let (end, made_up_end) = match &end_record {
            _ if !has_started => continue,
            Some(record) => (journal.record(record)?, None),
            None => {
                let last = chunks.last().map(|chunk| last_event(journal, &chunk.events)).transpose()?;
                let Some(end) = end_after(last, snapshots.last()) else { continue };
                end
            }
        };
        let StreamEnd { tick: end, time: end_time, ending } = end;
        let stream = StreamInfo {
            id,
            header,
            end,
            end_time,
            ending,
            chunks,
            snapshots,
            start_record,
            end_record,
            made_up_end,
        };
        // Parents come first, so that no walk up or down the tree of streams can loop.
        if stream.parent().is_some_and(|parent| find_stream(&streams, parent).is_none()) {
            return Err(journal.damaged(format!("stream {} has no parent", id.0)));
        }
        let ancestors = std::iter::successors(Some(&stream), |it| find_stream(&streams, it.forked_from()?));
        if ancestors.last().is_some_and(|oldest| stream.end < oldest.first_tick()) {
            return Err(journal.damaged(format!("stream {} ends before it starts", id.0)));
        }
        streams.push(stream);
    }
    for position in 0..streams.len() {
        if let Ending::Exec { next } = streams[position].ending
            && find_stream(&streams[position + 1..], next).is_none()
        {
            streams[position].ending = Ending::CutShort(CutReason::RecorderLost);
        }
    }
    Ok(streams)
}

/// Ends a torn stream in the state that its last whole event leaves, or at a later snapshot.
fn end_after(last: Option<Event>, snapshot: Option<&StoredSnapshot>) -> Option<(StreamEnd, Option<Event>)> {
    if let Some(Event { tick, time, cause: Cause::End { ending, .. }, .. }) = last {
        return Some((StreamEnd { tick, time, ending }, None));
    }
    let sequence = last.as_ref().map_or(0, |last| last.sequence);
    let after_event = last.map(|Event { tick, time, thread, cause, .. }| match cause {
        Cause::Start { .. } => SnapshotMoment { tick, time, thread },
        Cause::Switch { to, .. } => SnapshotMoment { tick: tick + 1, time, thread: to },
        _ => SnapshotMoment { tick: tick + 1, time, thread },
    });
    let known = after_event.into_iter().chain(snapshot.map(|snapshot| snapshot.at));
    let SnapshotMoment { tick, time, thread } = known.max_by_key(|moment| moment.tick)?;
    let ending = Ending::CutShort(CutReason::RecorderLost);
    let cause = Cause::End { ending: ending.clone(), registers: None };
    let event = Event { sequence, time, tick, thread, cause, check: None, effects: Vec::new() };
    Some((StreamEnd { tick, time, ending }, Some(event)))
}
