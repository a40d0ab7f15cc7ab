//! Which write sent the bytes that a read got, through a pipe, a socket or a file. It takes no replay.
//!
//! The recorder logs each such call with its object, its length and the times between which it ran. A pipe or a
//! connection is a queue, so counting bytes pairs the calls. After writes of 16, 16 and 16 bytes and a read of
//! 32, the fifth byte of the next read is byte 36 of the queue: the fifth of the third write. `queue` does that,
//! and `file` finds the last write to an offset. Where calls ran at once and their order matters, neither answers.

mod file;
mod queue;

use rustc_hash::FxHashMap;

use super::error::Result;
use super::{IoCall, IoDirection, IoPosition, ObjectId, StreamId, StreamInfo, Trace};
use crate::model::{AddrRange, ThreadId, Tick};
use queue::Queues;

/// The syscall that sent some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    pub stream: StreamId,
    pub thread: ThreadId,
    /// The thread is current then, and rests before the `syscall` instruction.
    pub tick: Tick,
    /// Where it had the bytes. If they came from several places, this is their first part.
    pub range: AddrRange,
}

/// Who sent the `bytes` that the syscall at `tick` of `stream` read. `None` if they came from outside the
/// run, or if the trace cannot tell, as none of rr's or of 0.1.0's can.
pub fn sender_of(trace: &Trace, stream: StreamId, tick: Tick, bytes: AddrRange) -> Result<Option<Sender>> {
    let sender = trace.io_log()?.sender_of(trace.owner_of(stream, tick), tick, bytes);
    // A lost recorder may have logged a call whose stream it had not written out that far. And a call may
    // have begun before the trace does.
    let has = |stream: &StreamInfo, tick| (stream.first_tick()..=stream.end).contains(&tick);
    Ok(sender.filter(|sender| trace.stream(sender.stream).is_ok_and(|stream| has(stream, sender.tick))))
}

/// A call's place in the log.
type CallIndex = usize;

/// A byte that a write sent: which of its bytes, and how many from there on were read together.
struct SentByte {
    write: CallIndex,
    offset: u64,
    len: u64,
}

/// The calls of one object, each kind in the order in which they ended.
#[derive(Debug, Default)]
struct ObjectCalls {
    writes: Vec<CallIndex>,
    reads: Vec<CallIndex>,
}

/// A trace's reads and writes, paired.
#[derive(Debug)]
pub(super) struct IoLog {
    /// In the order in which they ended.
    pub calls: Vec<IoCall>,
    reads: FxHashMap<(StreamId, Tick), CallIndex>,
    objects: FxHashMap<ObjectId, ObjectCalls>,
    queues: Queues,
}

impl IoLog {
    /// `starts_late`: the run may have made calls before these.
    pub fn new(mut calls: Vec<IoCall>, starts_late: bool) -> IoLog {
        calls.sort_by_key(|call| call.ended);
        let (mut reads, mut objects) = (FxHashMap::default(), FxHashMap::<_, ObjectCalls>::default());
        for (index, call) in calls.iter().enumerate() {
            let object = objects.entry(call.object).or_default();
            if call.direction == IoDirection::Write {
                object.writes.push(index);
            } else {
                object.reads.push(index);
                reads.extend(call.len.map(|_| ((call.stream, call.tick), index)));
            }
        }
        let queues = Queues::new(&calls, &objects, starts_late);
        IoLog { calls, reads, objects, queues }
    }

    fn sender_of(&self, stream: StreamId, tick: Tick, bytes: AddrRange) -> Option<Sender> {
        let &index = self.reads.get(&(stream, tick))?;
        let read = &self.calls[index];
        let (within, len) = read.part_at(bytes)?;
        let sent = match read.position {
            IoPosition::At { offset, .. } => {
                let writes = &self.objects.get(&read.object)?.writes;
                file::last_write(&self.calls, writes, read, offset.checked_add(within)?)?
            }
            _ => self.queues.sent_byte(index, within)?,
        };
        let write = &self.calls[sent.write];
        let rest = write.memory_from(sent.offset)?;
        let range = AddrRange::new(rest.start, rest.len().min(len).min(sent.len));
        Some(Sender { stream: write.stream, thread: write.thread, tick: write.first_tick, range })
    }
}
