//! The payload of a chunk of events or of I/O calls: one zstd frame of whole items, each encoded with postcard.

use std::io::Read;

use super::error::{Result, TraceError};
use super::event::Event;
use super::io_call::IoCall;
use super::journal::{Journal, JournalChunk, JournalWriter};

/// Replay unpacks a whole chunk to seek into it, so chunks stay small.
pub const CHUNK_LEN: usize = 256 << 10;
pub const COMPRESSION_LEVEL: i32 = 1;
pub const MAX_EVENT_LEN: usize = 1 << 30;
/// An effect may take 2 bytes on disk and 48 in memory, so their number has its own limit.
pub const MAX_EFFECTS: usize = 1 << 22;

pub fn events_in(journal: &Journal, chunk: &JournalChunk) -> Result<Vec<Event>> {
    let unpacked = unpack(journal, chunk)?;
    let (mut events, mut rest) = (Vec::new(), &unpacked[..]);
    while !rest.is_empty() {
        let (event, after) = decode(journal, chunk, rest)?;
        events.push(event);
        rest = after;
    }
    Ok(events)
}

pub fn io_calls_in(journal: &Journal, chunk: &JournalChunk) -> Result<Vec<IoCall>> {
    let unpacked = unpack(journal, chunk)?;
    let (mut calls, mut rest) = (Vec::new(), &unpacked[..]);
    let unreadable =
        |_| journal.damaged(format!("a call in the chunk at byte {} is unreadable", chunk.offset));
    while !rest.is_empty() {
        let (call, after) = postcard::take_from_bytes(rest).map_err(unreadable)?;
        calls.push(call);
        rest = after;
    }
    Ok(calls)
}

pub fn last_event(journal: &Journal, chunk: &JournalChunk) -> Result<Event> {
    let unpacked = unpack(journal, chunk)?;
    let (mut event, mut rest) = decode(journal, chunk, &unpacked)?;
    while !rest.is_empty() {
        (event, rest) = decode(journal, chunk, rest)?;
    }
    Ok(event)
}

pub fn compress(journal: &JournalWriter, bytes: &[u8]) -> Result<Vec<u8>> {
    zstd::bulk::compress(bytes, COMPRESSION_LEVEL).map_err(TraceError::io("compress", &journal.path))
}

pub fn unpack(journal: &Journal, chunk: &JournalChunk) -> Result<Vec<u8>> {
    unpack_bytes(journal, chunk, &journal.payload(chunk)?)
}

/// Memory grows with what really comes out, never with a length that the chunk claims.
pub fn unpack_bytes(journal: &Journal, chunk: &JournalChunk, packed: &[u8]) -> Result<Vec<u8>> {
    let mut unpacked = Vec::new();
    let limit = MAX_EVENT_LEN + CHUNK_LEN;
    zstd::Decoder::with_buffer(packed)
        .and_then(|decoder| decoder.take(limit as u64 + 1).read_to_end(&mut unpacked))
        .ok()
        .filter(|&len| len <= limit)
        .map(|_| unpacked)
        .ok_or_else(|| journal.damaged(format!("the chunk at byte {} does not unpack", chunk.offset)))
}

pub fn decode<'a>(journal: &Journal, chunk: &JournalChunk, bytes: &'a [u8]) -> Result<(Event, &'a [u8])> {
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
