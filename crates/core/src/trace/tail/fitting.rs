//! Chooses the longest tail that fits in a size, with only the snapshots that the journal has.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::file_uses::FileUses;
use super::{Kept, Tail};
use crate::model::Tick;
use crate::trace::codec::io_calls_in;
use crate::trace::error::Result;
use crate::trace::index::{EventChunk, JournalIndex, StreamInfo};
use crate::trace::pages::PageSet;
use crate::trace::{Ending, StreamId, StreamOrigin};

/// The search stops at this many nanoseconds.
const PRECISION: u64 = 100_000;

/// Each stream that runs at `time` starts at its last snapshot before. If it has none it stays whole, and then
/// needs its parent from the fork or the exec on.
fn tail_from(index: &JournalIndex, time: u64) -> Tail<'_> {
    let (mut streams, mut needed_from) = (BTreeMap::new(), FxHashMap::<StreamId, Tick>::default());
    for stream in index.streams.iter().rev() {
        let needed = needed_from.get(&stream.id).copied();
        if stream.end_record.is_some() && stream.end_time < time && needed.is_none() {
            continue;
        }
        let mut usable = stream.snapshots.iter().map(|snapshot| snapshot.at);
        let start = usable.rfind(|at| at.time <= time && needed.is_none_or(|tick| at.tick <= tick));
        let kept = match (start, stream.header.origin) {
            (Some(at), _) => Kept::FromStored(at.tick),
            (None, StreamOrigin::Snapshot { tick, .. }) => Kept::FromStored(tick),
            (None, StreamOrigin::Fork { parent, tick } | StreamOrigin::Exec { parent, tick }) => {
                needed_from.entry(parent).and_modify(|from| *from = tick.min(*from)).or_insert(tick);
                Kept::Whole
            }
            (None, StreamOrigin::Launch) => Kept::Whole,
        };
        streams.insert(stream.id, kept);
    }
    // One that is kept only for a child may have gone on as another program, which tells how it ended.
    for stream in &index.streams {
        if let (true, Ending::Exec { next }) = (streams.contains_key(&stream.id), &stream.ending) {
            let last = index.stream(*next).ok().and_then(|next| next.snapshots.last());
            streams.entry(*next).or_insert(last.map_or(Kept::Whole, |last| Kept::FromStored(last.at.tick)));
        }
    }
    Tail { index, time, streams }
}

/// Tells about how many bytes the tails of a journal take, with their files.
pub struct Scale<'a> {
    index: &'a JournalIndex,
    pub uses: FileUses,
    /// By the snapshot's place in the journal.
    pages: FxHashMap<u64, PageSet>,
    /// For each chunk of I/O calls, the time of its last and its size.
    io: Vec<(u64, u64)>,
}

impl<'a> Scale<'a> {
    pub fn new(index: &'a JournalIndex) -> Result<Scale<'a>> {
        let mut scale =
            Scale { index, uses: FileUses::read(index)?, pages: FxHashMap::default(), io: Vec::new() };
        for snapshot in index.streams.iter().flat_map(|stream| &stream.snapshots) {
            let table = snapshot.read(&index.journal)?.pages;
            scale.pages.entry(snapshot.chunk.offset).or_default().add_table(&table);
        }
        for chunk in &index.io_chunks {
            let last = io_calls_in(&index.journal, chunk)?.iter().map(|call| call.ended).max();
            scale.io.push((last.unwrap_or(0), chunk.size()));
        }
        Ok(scale)
    }

    /// The size of the files that even the shortest tail needs.
    pub fn lasting_bytes(&self) -> u64 {
        self.weigh_files(&tail_from(self.index, self.last_time()))
    }

    /// If none fits, it is the shortest that there can be.
    pub fn longest_tail(&self, most_bytes: u64) -> Tail<'a> {
        let (mut too_long, mut fits) = (0, self.last_time());
        while fits - too_long > PRECISION {
            let middle = too_long + (fits - too_long) / 2;
            match self.weigh(&tail_from(self.index, middle)) <= most_bytes {
                true => fits = middle,
                false => too_long = middle,
            }
        }
        tail_from(self.index, fits)
    }

    fn last_time(&self) -> u64 {
        self.index.streams.iter().map(|stream| stream.end_time).max().unwrap_or(0)
    }

    fn weigh_files(&self, tail: &Tail<'_>) -> u64 {
        self.uses.files_of(tail).iter().filter_map(|id| self.index.files.get(id)).map(|file| file.size).sum()
    }

    fn weigh(&self, tail: &Tail<'_>) -> u64 {
        let (mut pages, mut bytes) = (PageSet::default(), self.weigh_files(tail));
        for snapshot in tail.snapshots() {
            pages.add_set(&self.pages[&snapshot.chunk.offset]);
            bytes += snapshot.chunk.size();
        }
        for batch in tail.index.batches.values() {
            let [kept, all] =
                [pages.bits_of(batch), batch.header.present].map(|bits| u64::from(bits.count_ones()));
            bytes += (batch.chunk.size() * kept).checked_div(all).unwrap_or(0);
        }
        bytes += tail.kept().map(|(stream, kept)| events_size(stream, kept)).sum::<u64>();
        bytes += self.io.iter().skip_while(|&&(last, _)| last < tail.time).map(|(_, size)| size).sum::<u64>();
        bytes + tail.index.records.iter().map(|chunk| chunk.size()).sum::<u64>()
    }
}

/// A snapshot lies in the journal before the events that follow it, and after those before.
fn events_size(stream: &StreamInfo, kept: Kept) -> u64 {
    let first = stream.snapshots.iter().find(|snapshot| Some(snapshot.at.tick) == kept.start());
    let from = first.map_or(0, |snapshot| snapshot.chunk.offset);
    let chunks = stream.chunks.iter().filter(|chunk| chunk.events.offset > from);
    let events = chunks.flat_map(EventChunk::parts);
    events.chain([&stream.start_record]).chain(&stream.end_record).map(|chunk| chunk.size()).sum()
}
