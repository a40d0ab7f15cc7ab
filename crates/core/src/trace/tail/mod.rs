//! Cuts the beginning off a journal. `trim` does that once, and `record --last` over and over.
//!
//! A *tail* is the run from some time on. A stream that had ended by then is left out, and one that began later
//! stays whole. One that was running now starts from a snapshot. Streams and ticks keep their numbers. Chunks are
//! copied as they are, but for the one in which a stream's new start lies and the batches that lose some pages.

mod file_uses;
mod fitting;
mod trimming;

use std::collections::BTreeMap;

use super::codec::{compress, io_calls_in, unpack};
use super::error::Result;
use super::index::{EventChunk, JournalIndex, StreamInfo};
use super::journal::{ChunkKind, JournalChunk, JournalWriter};
use super::pages::PageSet;
use super::records::Cut;
use super::snapshot::StoredSnapshot;
use super::{Ending, StreamHeader, StreamId, StreamOrigin};
use crate::model::Tick;
pub(super) use fitting::Scale;
pub use trimming::{TrimmedStart, TrimmedTrace};

/// What a tail has of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kept {
    Whole,
    /// From a snapshot that the journal has.
    FromStored(Tick),
    /// From a snapshot that is yet to be added.
    FromNew(Tick),
}

impl Kept {
    fn start(self) -> Option<Tick> {
        match self {
            Kept::Whole => None,
            Kept::FromStored(tick) | Kept::FromNew(tick) => Some(tick),
        }
    }

    fn has(self, snapshot: &StoredSnapshot) -> bool {
        match self {
            Kept::Whole => true,
            Kept::FromStored(tick) => snapshot.at.tick >= tick,
            Kept::FromNew(tick) => snapshot.at.tick > tick,
        }
    }
}

pub(super) struct Tail<'a> {
    index: &'a JournalIndex,
    /// On the clock of `Event::time`.
    time: u64,
    streams: BTreeMap<StreamId, Kept>,
}

impl<'a> Tail<'a> {
    fn kept(&self) -> impl Iterator<Item = (&'a StreamInfo, Kept)> {
        self.index.streams.iter().filter_map(|stream| Some((stream, *self.streams.get(&stream.id)?)))
    }

    fn snapshots(&self) -> impl Iterator<Item = &'a StoredSnapshot> {
        self.kept().flat_map(|(stream, kept)| stream.snapshots.iter().filter(move |it| kept.has(it)))
    }

    /// Writes all but the files and the `Finish`, and gives the pages that were copied.
    pub fn copy_to(&self, copy: &mut JournalWriter) -> Result<PageSet> {
        let (index, journal) = (self.index, &self.index.journal);
        index.records.iter().try_for_each(|chunk| copy.copy(journal, chunk))?;
        let time = self.time.max(index.cut.map_or(0, |earlier| earlier.time));
        copy.append_record(ChunkKind::CUT, StreamId(0), &Cut { time })?;
        let mut pages = PageSet::default();
        for snapshot in self.snapshots() {
            pages.add_table(&snapshot.read(journal)?.pages);
        }
        index.batches.values().try_for_each(|batch| batch.copy(journal, &pages, copy))?;
        for (stream, kept) in self.kept() {
            copy.append_record(ChunkKind::STREAM_START, stream.id, &self.header_of(stream, kept))?;
            self.copy_stream(stream, kept, copy)?;
        }
        self.io_chunks()?.iter().try_for_each(|chunk| copy.copy(journal, chunk))?;
        Ok(pages)
    }

    fn header_of(&self, stream: &StreamInfo, kept: Kept) -> StreamHeader {
        let Some(tick) = kept.start() else { return stream.header.clone() };
        let next = |image: &&StreamInfo| match image.ending {
            Ending::Exec { next } => self.index.stream(next).ok(),
            _ => None,
        };
        let is_root = std::iter::successors(self.index.root(), next).any(|image| image.id == stream.id);
        let parent = stream.parent().filter(|parent| self.streams.contains_key(parent));
        StreamHeader { origin: StreamOrigin::Snapshot { tick, parent, is_root }, ..stream.header.clone() }
    }

    /// Its events and snapshots stay in their order.
    fn copy_stream(&self, stream: &StreamInfo, kept: Kept, copy: &mut JournalWriter) -> Result<()> {
        let journal = &self.index.journal;
        let (mut first, offset) = kept.start().map_or(Ok((0, 0)), |tick| stream.place_of(journal, tick))?;
        if offset > 0 {
            let rest = compress(copy, &unpack(journal, &stream.chunks[first].events)?[offset..])?;
            copy.append(ChunkKind::EVENTS, stream.id, &rest)?;
            first += 1;
        }
        let mut chunks = Vec::from_iter(stream.chunks[first..].iter().flat_map(EventChunk::parts));
        chunks.extend(stream.snapshots.iter().filter(|it| kept.has(it)).map(|it| &it.chunk));
        chunks.sort_by_key(|chunk| chunk.offset);
        chunks.into_iter().chain(&stream.end_record).try_for_each(|chunk| copy.copy(journal, chunk))
    }

    /// A call is logged after it has ended, though not in that order. Readers leave out those that are too early.
    fn io_chunks(&self) -> Result<&'a [JournalChunk]> {
        let chunks = &self.index.io_chunks;
        for (number, chunk) in chunks.iter().enumerate() {
            if io_calls_in(&self.index.journal, chunk)?.iter().any(|call| call.ended >= self.time) {
                return Ok(&chunks[number..]);
            }
        }
        Ok(&[])
    }
}
