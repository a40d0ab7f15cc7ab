//! Reads a stream's events in order.

use std::io::Read;

use super::error::Result;
use super::journal::{Chunk, Journal};
use super::writer::CHUNK_LEN;
use super::{Cause, Event, Origin, StreamId, Trace};
use crate::model::Tick;

pub const MAX_EVENT_LEN: usize = 1 << 30;
/// An effect may take 2 bytes on disk and 48 in memory, so their number has its own limit.
pub const MAX_EFFECTS: usize = 1 << 22;

/// A place between two events. It is valid for any reader that was made in the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventCursor {
    part: usize,
    chunk: usize,
    offset: usize,
}

/// The events of one stream, up to the fork of the next part.
#[derive(Clone, Copy, Debug)]
struct Part {
    stream: StreamId,
    before: Option<Tick>,
}

/// Gives events in order, with one chunk in memory. The last is always an `End`.
#[derive(Clone, Debug)]
pub struct EventReader {
    trace: Trace,
    parts: Vec<Part>,
    cursor: EventCursor,
    /// The journal offset of the chunk that is in `unpacked`.
    loaded: Option<u64>,
    unpacked: Vec<u8>,
}

impl Trace {
    /// A stream's own events.
    pub fn events(&self, stream: StreamId) -> Result<EventReader> {
        self.stream(stream)?;
        Ok(self.reader(vec![Part { stream, before: None }]))
    }

    /// A stream's events from its `Start`: a forked child's inherited ones come first.
    pub fn lineage(&self, stream: StreamId) -> Result<EventReader> {
        let mut parts = vec![Part { stream, before: None }];
        let mut origin = self.stream(stream)?.header.origin;
        while let Origin::Fork { parent, tick } = origin {
            parts.push(Part { stream: parent, before: Some(tick) });
            origin = self.stream(parent)?.header.origin;
        }
        parts.reverse();
        Ok(self.reader(parts))
    }

    fn reader(&self, parts: Vec<Part>) -> EventReader {
        let cursor = EventCursor::default();
        EventReader { trace: self.clone(), parts, cursor, loaded: None, unpacked: Vec::new() }
    }
}

impl EventReader {
    /// The next event, or `None` after the `End`.
    pub fn next_event(&mut self) -> Result<Option<Event>> {
        while let Some(&Part { before, stream }) = self.parts.get(self.cursor.part) {
            let event = self.next_in(stream)?;
            let ends = event.as_ref().is_none_or(|event| matches!(event.cause, Cause::End { .. }));
            let forked = before.zip(event.as_ref()).is_some_and(|(fork, event)| event.tick >= fork);
            if ends || forked {
                self.cursor = EventCursor { part: self.cursor.part + 1, chunk: 0, offset: 0 };
                if before.is_some() {
                    continue;
                }
            }
            let endless = || self.trace.journal().damaged(format!("stream {} has no end", stream.0));
            return event.map(Some).ok_or_else(endless);
        }
        Ok(None)
    }

    /// The place before the next event.
    pub fn cursor(&self) -> EventCursor {
        self.cursor
    }

    pub fn seek(&mut self, cursor: EventCursor) {
        self.cursor = cursor;
    }

    fn next_in(&mut self, stream: StreamId) -> Result<Option<Event>> {
        let (info, journal) = (self.trace.stream(stream)?, self.trace.journal());
        while let Some(chunk) = info.chunks.get(self.cursor.chunk) {
            if self.loaded != Some(chunk.offset) {
                self.unpacked = unpack(journal, chunk)?;
                self.loaded = Some(chunk.offset);
            }
            if let Some(bytes @ [_, ..]) = self.unpacked.get(self.cursor.offset..) {
                let (event, rest) = decode(journal, chunk, bytes)?;
                self.cursor.offset = self.unpacked.len() - rest.len();
                return Ok(Some(event));
            }
            self.cursor.chunk += 1;
            self.cursor.offset = 0;
        }
        Ok(info.made_up_end.clone())
    }
}

pub fn events_in(journal: &Journal, chunk: &Chunk) -> Result<Vec<Event>> {
    let unpacked = unpack(journal, chunk)?;
    let (mut events, mut rest) = (Vec::new(), &unpacked[..]);
    while !rest.is_empty() {
        let (event, after) = decode(journal, chunk, rest)?;
        events.push(event);
        rest = after;
    }
    Ok(events)
}

pub fn last_event(journal: &Journal, chunk: &Chunk) -> Result<Event> {
    let unpacked = unpack(journal, chunk)?;
    let (mut event, mut rest) = decode(journal, chunk, &unpacked)?;
    while !rest.is_empty() {
        (event, rest) = decode(journal, chunk, rest)?;
    }
    Ok(event)
}

/// Memory grows with what really comes out, never with a length that the chunk claims.
fn unpack(journal: &Journal, chunk: &Chunk) -> Result<Vec<u8>> {
    let packed = journal.payload(chunk)?;
    let mut unpacked = Vec::new();
    let limit = MAX_EVENT_LEN + CHUNK_LEN;
    zstd::Decoder::with_buffer(&packed[..])
        .and_then(|decoder| decoder.take(limit as u64 + 1).read_to_end(&mut unpacked))
        .ok()
        .filter(|&len| len <= limit)
        .map(|_| unpacked)
        .ok_or_else(|| journal.damaged(format!("the chunk at byte {} does not unpack", chunk.offset)))
}

fn decode<'a>(journal: &Journal, chunk: &Chunk, bytes: &'a [u8]) -> Result<(Event, &'a [u8])> {
    decode_event(bytes).ok_or_else(|| {
        journal.damaged(format!("an event in the chunk at byte {} is unreadable", chunk.offset))
    })
}

/// Does what `Event`'s `Deserialize` does, but looks at the number of effects first.
fn decode_event(bytes: &[u8]) -> Option<(Event, &[u8])> {
    let ((sequence, time, tick, thread, check, cause, count), mut rest) =
        postcard::take_from_bytes::<(_, _, _, _, _, _, usize)>(bytes).ok()?;
    if count > MAX_EFFECTS.min(rest.len()) {
        return None;
    }
    let mut effects = Vec::with_capacity(count.min(64));
    for _ in 0..count {
        let (effect, after) = postcard::take_from_bytes(rest).ok()?;
        effects.push(effect);
        rest = after;
    }
    Some((Event { sequence, time, tick, thread, check, cause, effects }, rest))
}
