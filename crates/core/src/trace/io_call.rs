//! The log of reads and writes that may connect two places in a run. Replay needs none of it.
//!
//! These types are the stored format: a variant may be appended, but nothing may be changed or reordered.

use serde::{Deserialize, Serialize};

use super::StreamId;
use crate::model::{AddrRange, ThreadId, Tick};

/// Names something in the kernel that holds bytes: a file, a pipe, or one direction of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ObjectId(pub u64);

/// A syscall that put bytes into an object, or took some out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IoCall {
    pub stream: StreamId,
    pub thread: ThreadId,
    /// The tick at which the thread made the call.
    pub first_tick: Tick,
    /// The tick of its event, which is later if other threads ran meanwhile.
    pub tick: Tick,
    /// The kernel did its work between these times, which are on the clock of `Event::time`.
    pub began: u64,
    pub ended: u64,
    pub object: ObjectId,
    pub direction: IoDirection,
    pub position: IoPosition,
    /// How many bytes it moved. That is not known of a call that never returned.
    pub len: Option<u64>,
    /// Where they lay in the process, in order. Empty if they passed only through the kernel.
    pub memory: Vec<AddrRange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IoDirection {
    Write,
    Read,
}

/// Where in its object a call's bytes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IoPosition {
    /// They follow those of the call before, as in a pipe.
    Next,
    /// A write to an object that holds nothing. Earlier bytes may have been thrown away unread.
    First,
    /// A read that leaves them there.
    Peek,
    /// They are a whole datagram. The object stands for all those with the same address and contents.
    Datagram,
    /// At this offset of a file, which had `size` bytes before the call.
    At { offset: u64, size: Option<u64> },
    /// At the end of a file.
    Append,
    /// A `connect` writes one unit to a listening Unix socket, and an `accept` reads it. The socket that
    /// the call connected has these two objects.
    Connection { outgoing: ObjectId, incoming: ObjectId },
}

impl IoCall {
    /// Which of its bytes lay at the start of `range`, and how many of `range` follow that one in order.
    pub(super) fn part_at(&self, range: AddrRange) -> Option<(u64, u64)> {
        let index = self.memory.iter().position(|part| part.contains(range.start))?;
        let (before, part) = (&self.memory[..index], self.memory[index]);
        let skipped = before.iter().map(|part| part.len()).fold(0, u64::saturating_add);
        Some((skipped.saturating_add(range.start.offset_from(part.start)), part.intersect(range)?.len()))
    }

    /// Where its bytes from `offset` on lay, as far as they are in one piece.
    pub(super) fn memory_from(&self, mut offset: u64) -> Option<AddrRange> {
        for part in &self.memory {
            if offset < part.len() {
                return Some(AddrRange { start: part.start + offset, end: part.end });
            }
            offset -= part.len();
        }
        None
    }
}
