//! Reads a stream's events in order.

use std::sync::Arc;

use super::codec::{decode, unpack};
use super::error::Result;
use super::index::JournalIndex;
use super::{Cause, Event, StreamId, StreamOrigin};
use crate::model::Tick;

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
    index: Arc<JournalIndex>,
    parts: Vec<Part>,
    cursor: EventCursor,
    /// It reads a chunk's outline, where there is one.
    skims: bool,
    /// The journal offset of the chunk that is in `unpacked`.
    loaded: Option<u64>,
    unpacked: Vec<u8>,
}

impl EventReader {
    /// With `inherited`, a forked child's events start with those of its ancestors.
    pub(super) fn new(index: Arc<JournalIndex>, stream: StreamId, inherited: bool) -> Result<EventReader> {
        let mut parts = vec![Part { stream, before: None }];
        let mut origin = index.stream(stream)?.header.origin;
        while inherited && let StreamOrigin::Fork { parent, tick } = origin {
            parts.push(Part { stream: parent, before: Some(tick) });
            origin = index.stream(parent)?.header.origin;
        }
        parts.reverse();
        let cursor = EventCursor::default();
        Ok(EventReader { index, parts, cursor, skims: false, loaded: None, unpacked: Vec::new() })
    }

    /// The same, free to leave out whatever an outline does.
    pub(super) fn skimming(self) -> EventReader {
        EventReader { skims: true, ..self }
    }

    /// Goes to the place before the events that follow the state at `tick`.
    pub fn seek_to_tick(&mut self, tick: Tick) -> Result<()> {
        let part = self.parts.partition_point(|part| part.before.is_some_and(|fork| fork <= tick));
        let (chunk, offset) =
            self.index.stream(self.parts[part].stream)?.place_of(&self.index.journal, tick)?;
        self.cursor = EventCursor { part, chunk, offset };
        Ok(())
    }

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
            let endless = || self.index.journal.damaged(format!("stream {} has no end", stream.0));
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
        let (info, journal) = (self.index.stream(stream)?, &self.index.journal);
        while let Some(chunk) = info.chunks.get(self.cursor.chunk) {
            let chunk = chunk.outline.as_ref().filter(|_| self.skims).unwrap_or(&chunk.events);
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
