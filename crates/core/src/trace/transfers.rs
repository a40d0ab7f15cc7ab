//! The parts of a stream's history that take reading every event, and so are read only when asked for.

use std::sync::Arc;
use std::time::Duration;

use super::{Cause, Effect, Event, StreamId, Trace};
use crate::model::{AddrRange, GuestAddr, ThreadId, Tick};

/// The clock keeps one sample for this many nanoseconds, however many events there are.
const CLOCK_RESOLUTION: u64 = 200_000;

/// Bytes that a syscall read from a file, a pipe or a socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// The tick of the syscall.
    pub tick: Tick,
    pub thread: ThreadId,
    pub path: Arc<str>,
    /// Where in the file the first byte lay.
    pub offset: Option<u64>,
    /// The memory that the syscall wrote, in order.
    pub ranges: Vec<AddrRange>,
}

impl Input {
    /// Which of the bytes that were read went to `address`.
    pub fn position_of(&self, address: GuestAddr) -> Option<u64> {
        let part = self.ranges.iter().position(|range| range.contains(address))?;
        let earlier: u64 = self.ranges[..part].iter().map(|range| range.len()).sum();
        Some(earlier + address.offset_from(self.ranges[part].start))
    }
}

/// Whether [`History::writes`](super::History::writes) lists the syscall with this number.
pub fn is_write(number: u32) -> bool {
    [libc::SYS_write, libc::SYS_writev].contains(&number.into())
}

/// A stream's reads and writes, and when it ran.
#[derive(Clone, Debug, Default)]
pub(super) struct Transfers {
    pub writes: Vec<Tick>,
    pub inputs: Vec<Input>,
    /// Ticks with their times in nanoseconds.
    clock: Vec<(Tick, u64)>,
}

impl Transfers {
    /// Up to any damage, which a replay will report.
    pub fn read(trace: &Trace, stream: StreamId) -> Transfers {
        let mut transfers = Transfers::default();
        transfers.clock.extend(trace.first_snapshot(stream).map(|first| (first.at.tick, first.at.time)));
        let Ok(mut events) = trace.lineage(stream) else { return transfers };
        while let Ok(Some(event)) = events.next_event() {
            transfers.note_time(&event);
            transfers.note_input(&event);
            if matches!(event.cause, Cause::Syscall { number, .. } if is_write(number)) {
                transfers.writes.push(event.tick);
            }
        }
        transfers
    }

    /// `None` for a time past the end.
    pub fn tick_at(&self, time: Duration) -> Option<Tick> {
        let start = self.clock.first().map_or(0, |&(_, start)| start);
        let time = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX).saturating_add(start);
        let (before, after) = self.clock.split_at(self.clock.partition_point(|&(_, at)| at <= time));
        let (&(from, from_time), &(to, to_time)) = before.last().zip(after.first())?;
        let share = time.saturating_sub(from_time) as f64 / to_time.saturating_sub(from_time).max(1) as f64;
        Some(from + (to.since(from) as f64 * share) as u64)
    }

    /// The newest sample is always kept, so both ends of a long wait are known.
    fn note_time(&mut self, event: &Event) {
        if let [.., (_, older), _] = self.clock[..]
            && event.time.saturating_sub(older) < CLOCK_RESOLUTION
        {
            self.clock.pop();
        }
        self.clock.push((event.tick, event.time));
    }

    fn note_input(&mut self, event: &Event) {
        let source = event.effects.iter().find_map(|effect| match effect {
            Effect::Input { path, offset } => Some((path, *offset)),
            _ => None,
        });
        let Some((path, offset)) = source else { return };
        let same_file = self.inputs.last().filter(|last| *last.path == **path);
        let path = same_file.map_or_else(|| path.as_str().into(), |last| last.path.clone());
        let ranges = event.effects.iter().filter_map(|effect| match effect {
            Effect::Write { addr, bytes } => Some(AddrRange::new(*addr, bytes.len() as u64)),
            Effect::Written(range) => Some(*range),
            _ => None,
        });
        let Event { tick, thread, .. } = *event;
        self.inputs.push(Input { tick, thread, path, offset, ranges: ranges.collect() });
    }
}
