//! Counts the bytes that went through pipes and sockets, to give each call its offset in its queue.
//!
//! The kernel does not say in which order it served two calls that ran at once. So the calls of each side are
//! taken in the order in which they ended, and a call has an offset only if the order is certain both before and
//! after it. It is certain after a call if no later one had begun by its end. After a read it is also certain if
//! the queue was then empty: of three workers that wait on one pipe, the one that took the only job came first.

use rustc_hash::FxHashMap;

use super::{CallIndex, ObjectCalls, SentByte};
use crate::trace::{IoCall, IoPosition, ObjectId};

/// The calls whose offsets are certain. All queues are laid end to end, so one number names any byte.
#[derive(Debug, Default)]
pub(super) struct Queues {
    /// Each write's offset and length, in order of offset.
    writes: Vec<(u64, u64, CallIndex)>,
    reads: FxHashMap<CallIndex, u64>,
    /// Where the next queue starts.
    end: u64,
    /// An object may have held bytes before its first call, so counting begins only where a write found it empty.
    starts_late: bool,
}

impl Queues {
    pub fn new(calls: &[IoCall], objects: &FxHashMap<ObjectId, ObjectCalls>, starts_late: bool) -> Queues {
        let mut queues = Queues { starts_late, ..Queues::default() };
        for object in objects.values() {
            queues.add_object(calls, &object.writes, &object.reads);
        }
        // Now each `accept` has its `connect`, and so each Unix socket its peer.
        for (accept, call) in calls.iter().enumerate() {
            if let IoPosition::Connection { outgoing, incoming } = call.position
                && let Some(connect) = queues.sent_byte(accept, 0)
                && let IoPosition::Connection { outgoing: asks, incoming: hears } =
                    calls[connect.write].position
            {
                for (from, to) in [(outgoing, hears), (asks, incoming)] {
                    if let Some((from, to)) = objects.get(&from).zip(objects.get(&to)) {
                        queues.add_object(calls, &from.writes, &to.reads);
                    }
                }
            }
        }
        queues
    }

    /// Where byte `within` of a read came from.
    pub fn sent_byte(&self, read: CallIndex, within: u64) -> Option<SentByte> {
        let byte = self.reads.get(&read)?.checked_add(within)?;
        let begun = self.writes.partition_point(|&(start, ..)| start <= byte);
        let &(start, len, write) = self.writes[..begun].last()?;
        let offset = byte - start;
        (offset < len).then(|| SentByte { write, offset, len: len - offset })
    }

    /// Counting starts again wherever a write found the object empty.
    fn add_object(&mut self, calls: &[IoCall], writes: &[CallIndex], mut reads: &[CallIndex]) {
        let is_file = |&write: &CallIndex| matches!(calls[write].position, IoPosition::At { .. });
        if reads.is_empty() || writes.iter().any(is_file) {
            return;
        }
        for writes in writes.chunk_by(|_, &next| calls[next].position != IoPosition::First).rev() {
            let began = writes.iter().map(|&write| calls[write].began).min().unwrap_or(0);
            let is_afresh = calls[writes[0]].position == IoPosition::First;
            let earlier = reads.partition_point(|&read| is_afresh && calls[read].ended <= began);
            if is_afresh || !self.starts_late {
                self.add_queue(calls, writes, &reads[earlier..]);
            }
            reads = &reads[..earlier];
        }
    }

    fn add_queue(&mut self, calls: &[IoCall], writes: &[CallIndex], reads: &[CallIndex]) {
        let sent = SentSoFar::new(calls, writes);
        let mut taken = 0u64;
        for read in reads.iter().map(|&read| &calls[read]) {
            taken = taken.saturating_add(moved(read).unwrap_or(0));
            if taken > sent.by(read.ended) {
                // Something outside the run writes to it too.
                return;
            }
        }
        // Of several datagrams that are alike, there is no telling which one was dropped.
        let is_datagram = calls[writes[0]].position == IoPosition::Datagram;
        if is_datagram && writes.len() > 1 && taken != sent.by(u64::MAX) {
            return;
        }
        let base = self.end;
        let len_of = |write: CallIndex| calls[write].len.unwrap_or(0);
        self.end = writes.iter().map(|&write| len_of(write)).fold(base, u64::saturating_add);
        let (end, place) = (self.end, |offset: u64| base.saturating_add(offset));
        let placed = offsets(calls, writes, |_, _| false);
        self.writes.extend(placed.map(|(write, offset)| (place(offset), len_of(write), write)));
        let placed = offsets(calls, reads, |taken, time| taken == sent.by(time));
        let is_within =
            |&(read, offset): &(CallIndex, u64)| place(offset).saturating_add(len_of(read)) <= end;
        self.reads.extend(placed.filter(is_within).map(|(read, offset)| (read, place(offset))));
    }
}

/// How far a call moves its side of the queue.
fn moved(call: &IoCall) -> Option<u64> {
    call.len.map(|len| if call.position == IoPosition::Peek { 0 } else { len })
}

/// The calls of one side whose offsets are certain. `was_all` says whether some bytes were all that there were
/// at some time.
fn offsets(
    calls: &[IoCall],
    side: &[CallIndex],
    was_all: impl Fn(u64, u64) -> bool,
) -> impl Iterator<Item = (CallIndex, u64)> {
    let mut next_began = vec![u64::MAX; side.len()];
    for later in (1..side.len()).rev() {
        next_began[later - 1] = next_began[later].min(calls[side[later]].began);
    }
    let (mut total, mut is_certain) = (Some(0u64), true);
    side.iter().zip(next_began).filter_map(move |(&index, next_began)| {
        let (call, start) = (&calls[index], total.filter(|_| is_certain));
        total = total.zip(moved(call)).and_then(|(total, len)| total.checked_add(len));
        is_certain = total.is_some_and(|total| next_began >= call.ended || was_all(total, call.ended));
        Some((index, start.filter(|_| is_certain)?))
    })
}

/// The most bytes that some writes can have sent, by the time at which each began.
struct SentSoFar(Vec<(u64, u64)>);

impl SentSoFar {
    fn new(calls: &[IoCall], writes: &[CallIndex]) -> SentSoFar {
        let most = |&write: &CallIndex| (calls[write].began, calls[write].len.unwrap_or(u64::MAX));
        let mut totals: Vec<_> = writes.iter().map(most).collect();
        totals.sort_unstable();
        for later in 1..totals.len() {
            totals[later].1 = totals[later].1.saturating_add(totals[later - 1].1);
        }
        SentSoFar(totals)
    }

    fn by(&self, time: u64) -> u64 {
        self.0[..self.0.partition_point(|&(began, _)| began < time)].last().map_or(0, |&(_, total)| total)
    }
}
