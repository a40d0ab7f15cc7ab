//! Replays every process of a trace to its end, and gives back what the run printed.

use std::io;

use raconteur_core::model::{Progress, Tick};
use raconteur_core::timeline::{Probes, StackTable};
use raconteur_core::trace::{Channel, Event, EventCursor, StreamId, StreamInfo, StreamOrigin, Trace};
use rustc_hash::FxHashMap;

use super::machine::{Machine, RegisterCheck, SharedState};
use crate::error::{IoContext, Result};
use crate::probes::Scan;

/// Receives the recorded stdout and stderr.
pub type OutputSink<'a> = &'a mut dyn FnMut(Channel, &[u8]) -> io::Result<()>;

/// Checks every stream against its recording. Only if all match is the output given, in the order
/// in which it was written.
pub fn verify(trace: &Trace, output: OutputSink<'_>, progress: &Progress) -> Result<()> {
    replay_streams(trace, None, progress)?;
    give_output(trace, |channel, bytes| output(channel, bytes).doing("print the recorded output"))
}

pub(super) fn replay_streams(trace: &Trace, check: Option<RegisterCheck>, progress: &Progress) -> Result<()> {
    let mut forks = FxHashMap::<_, Vec<_>>::default();
    for stream in trace.streams() {
        if let StreamOrigin::Fork { parent, tick } = stream.header.origin {
            forks.entry(parent).or_default().push((tick, stream.id));
        }
    }
    let total = trace.streams().iter().map(StreamInfo::own_ticks).fold(0, u64::saturating_add);
    let mut verifier = Verifier { forks, progress, done: 0, total };
    for stream in trace.streams().iter().filter(|stream| stream.forked_from().is_none()) {
        let (mut shared, mut machine) = Machine::start(trace, stream.id)?;
        machine.state.register_check = check.clone();
        verifier.run(stream.id, machine, &mut shared)?;
    }
    Ok(())
}

struct Verifier<'a> {
    /// For each stream, its forked children in order.
    forks: FxHashMap<StreamId, Vec<(Tick, StreamId)>>,
    progress: &'a Progress,
    done: u64,
    total: u64,
}

impl Verifier<'_> {
    /// A forked child carries on from a fork of the machine, so no history is replayed twice.
    fn run(&mut self, stream: StreamId, mut machine: Machine, shared: &mut SharedState) -> Result<()> {
        let end = shared.trace.stream(stream)?.end;
        for (tick, child) in self.forks.remove(&stream).unwrap_or_default() {
            // A recorder that is killed may leave a parent that ends at its last event before the fork.
            self.check_until(stream, &mut machine, tick.min(end), shared)?;
            let own_events = shared.trace.events(child)?;
            let mut forked = machine.fork()?;
            forked.state.after_next = own_events.cursor();
            let parents_events = std::mem::replace(&mut shared.events, own_events);
            forked.read_next(shared)?;
            self.run(child, forked, shared)?;
            shared.events = parents_events;
            shared.caches.rewind(tick);
        }
        self.check_until(stream, &mut machine, end, shared)
    }

    /// Checks the snapshots on the way too. One may differ from the replay in bytes that do not matter, such as
    /// those of a `read` that was under way. Then a replay from it has to hold.
    fn check_until(
        &mut self,
        stream: StreamId,
        machine: &mut Machine,
        goal: Tick,
        shared: &mut SharedState,
    ) -> Result<()> {
        let (trace, from) = (shared.trace.clone(), machine.tick());
        let snapshots = trace.snapshots(stream);
        for (index, stored) in
            snapshots.iter().enumerate().filter(|(_, it)| from < it.at.tick && it.at.tick <= goal)
        {
            self.advance(machine, stored.at.tick, shared)?;
            if !machine.matches(&trace.snapshot(stored)?, shared)? {
                let (mut own_shared, mut restored) = Machine::start_at(&trace, stream, Some(*stored))?;
                let until = snapshots.get(index + 1).map_or(trace.stream(stream)?.end, |next| next.at.tick);
                let done = self.done;
                self.advance(&mut restored, until, &mut own_shared)?;
                self.done = done;
            }
        }
        self.advance(machine, goal, shared)
    }

    fn advance(&mut self, machine: &mut Machine, goal: Tick, shared: &mut SharedState) -> Result<()> {
        let (table, start) = (StackTable::default(), machine.tick());
        let mut scan = Scan::new(&Probes::default(), None, &table);
        let heartbeat = |tick: Tick| {
            self.progress.report(self.done + tick.since(start), self.total);
            self.progress.check()
        };
        machine.advance(shared, goal, &mut scan, &heartbeat)?;
        self.done += goal.since(start);
        Ok(())
    }
}

/// Output may be far larger than memory, so only its places are sorted.
pub fn give_output(trace: &Trace, mut print: impl FnMut(Channel, &[u8]) -> Result<()>) -> Result<()> {
    let mut places: Vec<(u64, StreamId, EventCursor)> = Vec::new();
    for stream in trace.streams() {
        let mut events = trace.events(stream.id)?;
        while let (place, Some(event)) = (events.cursor(), events.next_event()?) {
            places.extend(event.outputs().next().map(|_| (event.sequence, stream.id, place)));
        }
    }
    places.sort_by_key(|&(sequence, ..)| sequence);
    for run in places.chunk_by(|before, after| before.1 == after.1) {
        let mut events = trace.events(run[0].1)?;
        for &(.., place) in run {
            events.seek(place);
            for (channel, bytes) in events.next_event()?.iter().flat_map(Event::outputs) {
                print(channel, bytes)?;
            }
        }
    }
    Ok(())
}
