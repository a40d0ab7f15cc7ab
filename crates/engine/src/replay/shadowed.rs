//! Runs a machine with [shadow memory](crate::shadow): maps it, feeds it the heap's changes, and does to it what
//! the recorded events do to the program.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Progress, ThreadId, Tick};
use raconteur_core::timeline::{
    AccessSpan, InheritedChunk, Observer, Probes, ShadowPlan, ShadowScan, Shadowing, StackTable,
};
use raconteur_core::trace::{Cause, Effect, Event};
use rustc_hash::FxHashMap;

use super::Replayer;
use super::machine::{Advance, InTransit, Machine, SharedState};
use super::process::ReplayProcess;
use crate::error::{IoContext, Result};
use crate::layout::Area;
use crate::probes::Scan;
use crate::shadow::state::{self, FEED_ENTRIES, FEED_ENTRY};
use crate::shadow::{Placement, feed_entry, spans_in, tag_of};

/// In so many ticks before the end, no use of an unset value is left out of the log.
const NEAR_END: u64 = 1 << 20;

/// The supervisor's part of a machine's shadow memory.
#[derive(Clone)]
pub struct ShadowState {
    placement: Placement,
    area: Area,
    /// The words of the threads that are not running.
    parked: FxHashMap<ThreadId, Vec<u8>>,
}

/// A machine with shadow memory, and all that it needs to run on any thread.
struct DetachedScan {
    machine: InTransit,
    shared: SharedState,
    shadow: ShadowState,
    table: StackTable,
}

impl Shadowing for Replayer {
    fn shadow_scan(
        &mut self,
        start: Tick,
        mapped: &[AddrRange],
        progress: &Progress,
    ) -> raconteur_core::Result<Option<Box<dyn ShadowScan>>> {
        let area = self.shared.area;
        let Some(placement) = Placement::beside(mapped.iter().copied().chain([area.range()])) else {
            return Ok(None);
        };
        let mut machine = self.approach(start, true, progress)?;
        // The address space may be rationed.
        if placement.ranges().try_for_each(|range| machine.process.map(range)).is_err() {
            return Ok(None);
        }
        let shadow = ShadowState { placement, area, parked: FxHashMap::default() };
        machine.state.shadow_memory = Some(Box::new(shadow.clone()));
        self.shared.visited.refresh(&machine.process.memory, area);
        let (shared, table) = (self.shared.for_another_thread(None), self.table.clone());
        Ok(Some(Box::new(DetachedScan { machine: machine.send_off()?, shared, shadow, table })))
    }
}

impl ShadowScan for DetachedScan {
    fn run(
        self: Box<Self>,
        end: Tick,
        plan: ShadowPlan<'_>,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> raconteur_core::Result<Vec<(GuestAddr, AccessSpan)>> {
        let DetachedScan { machine, mut shared, shadow, table } = *self;
        let mut machine = machine.receive(&mut shared)?;
        let (start, placement) = (machine.tick(), shadow.placement);
        shadow.install(&machine.process, end).doing("set up the shadow memory")?;
        machine.tag_inherited(&shared, &plan.inherited)?;
        let mut scan = Scan::new(&Probes { stacks: true, ..Probes::default() }, Some(observer), &table);
        scan.keep_shadows(plan.code, &plan.allocators);

        let (mut entries, mut feed) =
            (plan.changes.filter_map(|change| feed_entry(&change)).peekable(), VecDeque::new());
        let heartbeat = |tick: Tick| {
            progress.report(tick.since(start), end.since(start));
            progress.check()
        };
        while machine.tick() < end && !scan.halted {
            feed.extend(entries.by_ref().take(FEED_ENTRIES as usize - feed.len()));
            let goal = entries.peek().map_or(end, |next| Tick(next[0]).clamp(machine.tick() + 1, end));
            shadow.write_feed(&machine.process, &feed).doing("write ahead for the replay")?;
            machine.advance(&mut shared, goal, &mut scan, &heartbeat)?;
            let next = shadow.read(&machine.process, state::FEED_NEXT)?;
            let applied = (next - placement.table(state::FEED).0) / FEED_ENTRY;
            // If no allocator returns any more, what is overdue must not hold up the rest.
            feed.drain(..if applied == 0 && goal < end { feed.len() } else { applied as usize });
        }
        if plan.ends_in_fault && !scan.halted {
            scan.points.entry(machine.registers().pc).or_default().is_refused = true;
            let cache = shared.caches.choose(scan.mode, &scan.points);
            machine.run_interrupted_instruction(Advance { shared: &mut shared, cache, scan: &mut scan })?;
        }
        let records = placement.table(state::RECORDS) + state::RECORD;
        let records = AddrRange::new(records, shadow.read(&machine.process, state::LAST_RECORD)?);
        Ok(spans_in(&machine.process.memory.contents(records)))
    }
}

impl ShadowState {
    fn word(&self, offset: u64) -> GuestAddr {
        self.area.at_offset(offset).in_process()
    }

    fn read(&self, process: &ReplayProcess, offset: u64) -> Result<u64> {
        let word = process.memory.read_word(self.word(offset));
        word.ok_or(io::Error::from_raw_os_error(libc::ESRCH)).doing("read the replay's state")
    }

    fn install(&self, process: &ReplayProcess, end: Tick) -> io::Result<()> {
        let placement = self.placement;
        let words = [
            (state::KEY, placement.key),
            (state::OBJECTS, placement.objects().0),
            (state::MARKS, placement.marks().0),
            (state::UNITS, placement.units as u64),
            (state::UNITS + 8, (placement.units >> 64) as u64),
            (state::NEAR_END, end.back(NEAR_END).0),
            (state::UNSET, state::UNSET_BYTES),
            (state::TAG_BITS, !state::UNSET_BYTES),
            (state::IN_ALLOCATOR, u64::MAX),
            (state::FEED_NEXT, placement.table(state::FEED).0),
        ];
        process.memory.write_all(&words.map(|(offset, value)| (self.word(offset), value.to_le_bytes())))
    }

    fn write_feed(
        &self,
        process: &ReplayProcess,
        feed: &VecDeque<[u64; FEED_ENTRY as usize / 8]>,
    ) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(feed.len() * FEED_ENTRY as usize + 8);
        feed.iter().for_each(|entry| bytes.extend_from_slice(entry.map(u64::to_le_bytes).as_flattened()));
        bytes.extend(u64::MAX.to_le_bytes());
        let start = self.placement.table(state::FEED);
        process
            .memory
            .write_all(&[(start, &bytes[..]), (self.word(state::FEED_NEXT), &start.0.to_le_bytes())])
    }

    /// Whatever an event puts in memory or in a register is set, and is no pointer.
    fn follow(&mut self, process: &ReplayProcess, event: &Event) -> io::Result<()> {
        if let Cause::Switch { to, .. } = event.cause {
            self.switch(process, event.thread, to)?;
        }
        let placement = self.placement;
        let clear_pages = |range| placement.shadow_of(range).try_for_each(|shadow| process.map(shadow));
        let clear_words =
            |words: Range<u64>| process.memory.write(self.word(words.start), &vec![0; words.count()]);
        for effect in &event.effects {
            match *effect {
                Effect::Write { addr, ref bytes } => {
                    for shadow in placement.shadow_of(AddrRange::new(addr, bytes.len() as u64)) {
                        process.memory.write(shadow.start, &vec![0; shadow.len() as usize])?;
                    }
                }
                Effect::Zero(range) => clear_pages(range)?,
                Effect::Map(mapping) => {
                    clear_pages(mapping.range)?;
                    process.map(placement.marks_of(mapping.range))?;
                }
                Effect::Remap { from, to } => {
                    match [from, to]
                        .map(|range| placement.shadow_of(range).collect::<Vec<_>>())
                        .each_ref()
                        .map(|it| &it[..])
                    {
                        [&[old], &[new]] => {
                            process.remap(old, new)?;
                            // What it left must stay mapped.
                            let left = if old.start == new.start {
                                AddrRange { start: new.end.min(old.end), ..old }
                            } else {
                                old
                            };
                            if !left.is_empty() {
                                process.map(left)?;
                            }
                        }
                        _ => clear_pages(to)?,
                    }
                    process.map(placement.marks_of(to))?;
                }
                Effect::Register(gpr, _) => clear_words(state::register(gpr)..state::register(gpr) + 8)?,
                Effect::Registers(_) => clear_words(state::THREAD_START..state::REGISTERS_END)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn switch(&mut self, process: &ReplayProcess, from: ThreadId, to: ThreadId) -> io::Result<()> {
        let words = AddrRange { start: self.word(state::THREAD_START), end: self.word(state::THREAD_END) };
        let in_allocator = (state::IN_ALLOCATOR - state::THREAD_START) as usize..;
        self.parked.insert(from, process.memory.contents(words));
        let resumed = self.parked.remove(&to).unwrap_or_else(fresh_words);
        // Object 0 spans everything inside an allocator, and nothing outside.
        let end = [if resumed[in_allocator][..8] == [u8::MAX; 8] { 0 } else { u8::MAX }; 8];
        process.memory.write_all(&[(words.start, &resumed[..]), (self.placement.objects() + 8, &end)])
    }
}

/// Those of a thread that has not run yet.
fn fresh_words() -> Vec<u8> {
    let mut words = vec![0; (state::THREAD_END - state::THREAD_START) as usize];
    words[(state::IN_ALLOCATOR - state::THREAD_START) as usize..][..8].fill(u8::MAX);
    words
}

impl Machine {
    /// Tags each register and each word of memory that points into one of `chunks`, as a conservative collector would.
    fn tag_inherited(&mut self, shared: &SharedState, chunks: &[InheritedChunk]) -> Result<()> {
        const WHAT: &str = "tag the pointers that are there at the start";
        let Some(mut shadow) = self.state.shadow_memory.clone().filter(|_| !chunks.is_empty()) else {
            return Ok(());
        };
        let (placement, memory) = (shadow.placement, &self.process.memory);
        let span = chunks[0].range.start.0..chunks[chunks.len() - 1].range.end.0;
        let tag = |value: u64| {
            let begun =
                span.contains(&value).then(|| chunks.partition_point(|it| it.range.start.0 <= value))?;
            tag_of(Some(chunks[begun - 1]).filter(|it| value < it.range.end.0)?.chunk).map(u64::to_le_bytes)
        };
        let objects = chunks.iter().filter_map(|&InheritedChunk { chunk, range, limit }| {
            let tag = tag_of(chunk)?;
            let object = [range.start.0, limit.0, tag].map(u64::to_le_bytes).concat();
            Some((placement.objects() + (u64::from(tag as u32) << state::OBJECT_SHIFT), object))
        });
        memory.write_all(&Vec::from_iter(objects)).doing(WHAT)?;
        self.try_for_each_changed_page(shared, |address, page| {
            let mut tags = Vec::new();
            for (index, word) in page.as_chunks().0.iter().enumerate() {
                if let Some(tag) = tag(u64::from_le_bytes(*word)) {
                    tags.resize(page.len() / 8, [0; 8]);
                    tags[index] = tag;
                }
            }
            let mut place = placement.shadow_of(AddrRange::new(address, 8 * tags.len() as u64));
            place.try_for_each(|place| memory.write(place.start, tags.as_flattened())).doing(WHAT)
        })?;
        for (&id, thread) in self.state.threads.iter() {
            let mut words = fresh_words();
            for gpr in Gpr::ALL.into_iter().filter(|&gpr| gpr != Gpr::STACK_POINTER) {
                let at = (state::register(gpr) - state::THREAD_START) as usize;
                words[at..][..8].copy_from_slice(&tag(thread.registers[gpr]).unwrap_or_default());
            }
            match id == self.state.current {
                true => memory.write(shadow.word(state::THREAD_START), &words).doing(WHAT)?,
                false => drop(shadow.parked.insert(id, words)),
            }
        }
        self.state.shadow_memory = Some(shadow);
        Ok(())
    }

    /// After an event that the supervisor has applied.
    pub(super) fn follow_in_shadow(&mut self, event: &Event) -> Result<()> {
        let Some(shadow) = &mut self.state.shadow_memory else { return Ok(()) };
        shadow.follow(&self.process, event).doing("keep the shadow memory")
    }
}
