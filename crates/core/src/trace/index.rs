//! One pass over the journal: checks every chunk and notes what lies where.

use super::codec::last_event;
use super::error::{Result, TraceError};
use super::journal::{ChunkKind, HEADER_LEN, Journal, JournalChunk};
use super::records::{ChangedSources, FileRecord, Finish, Invocation, StreamEnd};
use super::{Cause, CutReason, Ending, Event, StreamHeader, StreamId, StreamOrigin};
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
    pub(super) chunks: Vec<JournalChunk>,
    /// Stands in for the `End` that a lost recorder never wrote.
    pub(super) made_up_end: Option<Event>,
}

impl StreamInfo {
    /// The stream that forked or exec'd this one.
    pub fn parent(&self) -> Option<StreamId> {
        match self.header.origin {
            StreamOrigin::Launch => None,
            StreamOrigin::Exec { parent, .. } | StreamOrigin::Fork { parent, .. } => Some(parent),
        }
    }

    /// The first tick that it did not inherit.
    pub fn first_tick(&self) -> Tick {
        match self.header.origin {
            StreamOrigin::Fork { tick, .. } => tick,
            _ => Tick::ZERO,
        }
    }

    /// The ticks that this stream ran itself, without those it inherited.
    pub fn own_ticks(&self) -> u64 {
        self.end.since(self.first_tick())
    }
}

/// A journal that has been checked, and all that it holds but events.
#[derive(Debug)]
pub struct JournalIndex {
    pub journal: Journal,
    pub invocation: Invocation,
    pub files: Vec<FileRecord>,
    /// In order of id, never empty. A stream that was lost before its first event is left out.
    pub streams: Vec<StreamInfo>,
    pub finish: Option<Finish>,
    pub changed_sources: Option<ChangedSources>,
    pub io_chunks: Vec<JournalChunk>,
}

struct FoundStream {
    header: StreamHeader,
    chunks: Vec<JournalChunk>,
    end: Option<StreamEnd>,
}

impl JournalIndex {
    pub fn read(journal: Journal) -> Result<JournalIndex> {
        let (mut invocation, mut finish, mut changed_sources) = (None, None, None);
        let (mut files, mut io_chunks) = (Vec::new(), Vec::new());
        let mut found: Vec<FoundStream> = Vec::new();
        let mut offset = HEADER_LEN;
        while let Some(chunk) = journal.chunk_at(offset)? {
            let misplaced = || journal.damaged(format!("the chunk at byte {offset} is out of place"));
            let number = chunk.stream.0 as usize;
            let open_stream = found.get_mut(number).filter(|stream| stream.end.is_none());
            match chunk.kind {
                ChunkKind::INVOCATION => invocation = Some(journal.record(&chunk)?),
                ChunkKind::FILE => files.push(journal.record(&chunk)?),
                ChunkKind::EVENTS => open_stream.ok_or_else(misplaced)?.chunks.push(chunk),
                ChunkKind::STREAM_END => {
                    open_stream.ok_or_else(misplaced)?.end = Some(journal.record(&chunk)?)
                }
                ChunkKind::STREAM_START if number != found.len() => return Err(misplaced()),
                ChunkKind::STREAM_START => {
                    found.push(FoundStream { header: journal.record(&chunk)?, chunks: vec![], end: None });
                }
                ChunkKind::FINISH => finish = Some(journal.record(&chunk)?),
                ChunkKind::CHANGED_SOURCES => changed_sources = Some(journal.record(&chunk)?),
                ChunkKind::IO_CALLS => io_chunks.push(chunk),
                kind if kind.is_optional() => {}
                ChunkKind(kind) => {
                    let what = format!("it has a record of kind {kind}");
                    return Err(TraceError::Newer { path: journal.name.clone(), what });
                }
            }
            offset = chunk.end();
        }
        if journal.seal.is_some() && offset != journal.len {
            return Err(journal.damaged(format!("the chunk at byte {offset} fails its checksum")));
        }
        let streams = close_streams(&journal, found)?;
        match invocation {
            Some(invocation) if !streams.is_empty() => {
                Ok(JournalIndex { journal, invocation, files, streams, finish, changed_sources, io_chunks })
            }
            _ => Err(TraceError::Empty(journal.name)),
        }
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

fn close_streams(journal: &Journal, found: Vec<FoundStream>) -> Result<Vec<StreamInfo>> {
    let mut streams: Vec<StreamInfo> = Vec::new();
    for (FoundStream { header, chunks, end }, id) in found.into_iter().zip((0..).map(StreamId)) {
        let Some(last_chunk) = chunks.last() else { continue };
        let (end, made_up_end) = match end {
            Some(end) => (end, None),
            None => end_after(last_event(journal, last_chunk)?),
        };
        let StreamEnd { tick, time, ending } = end;
        let stream = StreamInfo { id, header, end: tick, end_time: time, ending, chunks, made_up_end };
        // Parents come first, so that no walk up or down the tree of streams can loop.
        if stream.parent().is_some_and(|parent| find_stream(&streams, parent).is_none()) {
            return Err(journal.damaged(format!("stream {} has no parent", id.0)));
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

/// Ends a torn stream in the state that its last whole event leaves.
fn end_after(last: Event) -> (StreamEnd, Option<Event>) {
    let (tick, thread) = match last.cause {
        Cause::End { ending, .. } => return (StreamEnd { tick: last.tick, time: last.time, ending }, None),
        Cause::Start { .. } => (last.tick, last.thread),
        Cause::Switch { to, .. } => (last.tick + 1, to),
        _ => (last.tick + 1, last.thread),
    };
    let ending = Ending::CutShort(CutReason::RecorderLost);
    let cause = Cause::End { ending: ending.clone(), registers: None };
    let event = Event { tick, thread, cause, check: None, effects: Vec::new(), ..last };
    (StreamEnd { tick, time: event.time, ending }, Some(event))
}
