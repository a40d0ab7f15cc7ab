//! One clock for all the processes of a run.
//!
//! Each process counts its own ticks, and they ran side by side. But every event has a time from the one
//! recorder, so a tick's time is interpolated between the events around it. That alone would break cause and
//! effect, because an event is stamped when its call is seen to return: a child may run before its parent's `fork`
//! has returned, and a `read` may return before the `write` that fed it. So such a cause is put at a time by which
//! it had only begun. A fork then comes before the child's first step, a write before the read that got its bytes,
//! and an exit before its `wait`.

use rustc_hash::FxHashMap;

use super::error::Result;
use super::{Cause, Effect, IoCall, IoDirection, StreamId, StreamInfo, StreamOrigin, Trace, is_write};
use crate::model::Tick;

/// No event says when a call began to wait. Code is taken to need at most this many nanoseconds for a tick,
/// which allows for translating it, and the rest of the time before a syscall's event to be that call's.
const SLOWEST_TICK: u64 = 200;

/// A step of one process, in an order that holds across the run. Later is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunTime {
    /// Nanoseconds since the recording began.
    pub nanos: u64,
    pub stream: StreamId,
    pub tick: Tick,
}

/// When each process took each of its steps.
#[derive(Debug)]
pub struct RunClock {
    /// For each stream, some of its own ticks with their times. Both are in order, and there is at least one.
    anchors: FxHashMap<StreamId, Vec<(Tick, u64)>>,
}

/// An event, as far as the clock cares.
#[derive(Clone, Copy)]
struct Stamp {
    tick: Tick,
    time: u64,
    kind: StampKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StampKind {
    /// The process ran until then.
    Prompt,
    /// A syscall, which may have waited.
    Wait,
    /// A read of a pipe or a socket.
    Receive,
    /// A write that another process may have read.
    Send,
}

impl RunClock {
    /// Reads every event of the trace.
    pub(super) fn read(trace: &Trace) -> Result<RunClock> {
        let mut stamps = FxHashMap::default();
        for stream in trace.streams() {
            stamps.insert(stream.id, stamps_of(trace, stream)?);
        }
        let mut causes: FxHashMap<StreamId, Vec<(Tick, u64)>> = FxHashMap::default();
        for stream in trace.streams() {
            if let StreamOrigin::Fork { parent, tick } | StreamOrigin::Exec { parent, tick } =
                stream.header.origin
                && let Some(first) = stamps[&stream.id].first()
            {
                causes.entry(parent).or_default().push((tick, first.time.saturating_sub(1)));
            }
        }
        let calls = &trace.io_log()?.calls;
        let is_within =
            |call: &IoCall| trace.stream(call.stream).is_ok_and(|it| call.first_tick >= it.first_tick());
        for write in calls.iter().filter(|call| call.direction == IoDirection::Write && is_within(call)) {
            causes.entry(write.stream).or_default().push((write.first_tick, write.began));
        }
        if calls.is_empty() && !trace.starts_late() && !trace.is_by_rr() {
            put_sends_before_receives(&stamps, &mut causes);
        }
        let anchors =
            stamps.into_iter().map(|(id, own)| (id, anchors(own, causes.remove(&id).unwrap_or_default())));
        Ok(RunClock { anchors: anchors.collect() })
    }

    /// When `stream` took the step at `tick`, which must be one of its own and not inherited.
    pub fn time_of(&self, stream: StreamId, tick: Tick) -> RunTime {
        let anchors = self.anchors.get(&stream).map_or(&[][..], Vec::as_slice);
        let (before, after) = anchors.split_at(anchors.partition_point(|&(at, _)| at <= tick));
        let nanos = match (before.last(), after.first()) {
            (Some(&(from, began)), Some(&(to, ended))) => {
                let share =
                    u128::from(ended - began) * u128::from(tick.since(from)) / u128::from(to.since(from));
                began + share as u64
            }
            (Some(&(_, time)), None) | (None, Some(&(_, time))) => time,
            (None, None) => 0,
        };
        RunTime { nanos, stream, tick }
    }

    /// The first of its own ticks that `stream` takes at `time` or later. It is past the end if there is none.
    pub fn first_tick_from(&self, stream: &StreamInfo, time: RunTime) -> Tick {
        let (mut low, mut high) = (stream.first_tick(), stream.end + 1);
        while low < high {
            let middle = low + high.since(low) / 2;
            if self.time_of(stream.id, middle) < time { low = middle + 1 } else { high = middle }
        }
        low
    }
}

fn stamps_of(trace: &Trace, stream: &StreamInfo) -> Result<Vec<Stamp>> {
    let (mut stamps, mut events) = (Vec::new(), trace.events(stream.id)?);
    let first = trace.first_snapshot(stream.id).filter(|_| stream.forked_from().is_none());
    stamps.extend(first.map(|first| Stamp {
        tick: first.at.tick,
        time: first.at.time,
        kind: StampKind::Prompt,
    }));
    let is_receive = |effect: &Effect| matches!(effect, Effect::Input { offset: None, .. });
    while let Some(event) = events.next_event()? {
        let kind = match event.cause {
            Cause::Syscall { .. } if event.effects.iter().any(is_receive) => StampKind::Receive,
            Cause::Syscall { .. } if event.outputs().next().is_some() => StampKind::Prompt,
            Cause::Syscall { number, .. } if is_send(number) => StampKind::Send,
            Cause::Syscall { .. } | Cause::Switch { blocked: true, .. } => StampKind::Wait,
            _ => StampKind::Prompt,
        };
        stamps.push(Stamp { tick: event.tick, time: event.time, kind });
    }
    Ok(stamps)
}

fn is_send(number: u32) -> bool {
    is_write(number) || [libc::SYS_sendto, libc::SYS_sendmsg].contains(&number.into())
}

/// A trace of 0.1.0 does not say when a write began, or where it went. It began after the event before it, so it
/// is put before every read that has returned since then.
fn put_sends_before_receives(
    stamps: &FxHashMap<StreamId, Vec<Stamp>>,
    causes: &mut FxHashMap<StreamId, Vec<(Tick, u64)>>,
) {
    let receives = stamps.values().flatten().filter(|stamp| stamp.kind == StampKind::Receive);
    let mut receives: Vec<u64> = receives.map(|stamp| stamp.time).collect();
    receives.sort_unstable();
    for (&stream, own) in stamps {
        for (before, send) in own.iter().zip(own.iter().skip(1)).filter(|(_, it)| it.kind == StampKind::Send)
        {
            let first = receives.get(receives.partition_point(|&time| time <= before.time));
            causes.entry(stream).or_default().extend(first.map(|time| (send.tick, time - 1)));
        }
    }
}

/// `causes` are ticks with a time by which each had begun.
fn anchors(stamps: Vec<Stamp>, causes: Vec<(Tick, u64)>) -> Vec<(Tick, u64)> {
    let mut anchors = causes;
    let mut before: Option<Stamp> = None;
    for stamp in stamps {
        if let Some(before) = before.filter(|before| stamp.tick.since(before.tick) > 1)
            && matches!(stamp.kind, StampKind::Wait | StampKind::Receive)
        {
            let arrived =
                before.time.saturating_add(stamp.tick.since(before.tick).saturating_mul(SLOWEST_TICK));
            anchors.extend((arrived < stamp.time).then_some((stamp.tick.back(1), arrived)));
        }
        anchors.push((stamp.tick, stamp.time));
        before = Some(stamp);
    }
    // Each tick keeps its earliest time, and none is later than the next.
    anchors.sort_unstable();
    anchors.dedup_by_key(|&mut (tick, _)| tick);
    for later in (1..anchors.len()).rev() {
        anchors[later - 1].1 = anchors[later - 1].1.min(anchors[later].1);
    }
    anchors
}
