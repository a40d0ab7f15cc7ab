//! What a stream's events tell by themselves, with no replay.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::error::Result;
use super::modules::{LoadedModule, ModuleTracker};
use super::{AddressMap, Cause, Channel, Effect, Ending, Event, Mapping, SignalInfo, StreamId, Trace};
use super::{IoCall, Sender, StreamOrigin, sender_of};
use crate::model::{AddrRange, GuestAddr, Moment, Pid, Registers, ThreadId, Tick};

/// The clock keeps one sample for this many nanoseconds, however many events there are.
const CLOCK_RESOLUTION: u64 = 200_000;

/// The story of one stream, with the past that it inherited. Every list is in order of time.
#[derive(Clone, Debug)]
pub struct History {
    pub modules: Vec<LoadedModule>,
    /// Every range that was ever mapped, grown or moved, with the first tick at which it is there.
    pub mappings: Vec<(Tick, Mapping)>,
    pub outputs: Vec<Output>,
    /// The ticks of its `write` and `writev` syscalls, to any descriptor.
    pub writes: Vec<Tick>,
    pub inputs: Vec<Input>,
    /// The syscalls that the recorder made fail, with their names.
    pub declined: Vec<(Tick, String)>,
    /// The signals that entered a handler.
    pub signals: Vec<HandledSignal>,
    pub threads: Vec<ThreadLife>,
    /// Each thread that became current, with the first tick at which it is.
    pub schedule: Vec<(Tick, ThreadId)>,
    pub auxv: Vec<u8>,
    pub end: Tick,
    pub ending: Ending,
    /// The registers at `end` of the thread that is current then, unless the recorder was lost.
    pub final_registers: Option<Registers>,
    /// The top of that thread's stack, if the process was killed or the recording cut short.
    pub final_stack: Option<(GuestAddr, Vec<u8>)>,
    pub final_mappings: AddressMap,
    /// Ticks with their times in nanoseconds.
    clock: Vec<(Tick, u64)>,
    source: (Trace, StreamId),
}

/// Bytes that reached the run's stdout or stderr.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// The tick of the syscall that wrote them.
    pub tick: Tick,
    pub thread: ThreadId,
    pub channel: Channel,
    pub bytes: Vec<u8>,
}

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

/// A signal that entered its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HandledSignal {
    /// The tick at which the thread was interrupted. The handler starts at the next.
    pub tick: Tick,
    pub thread: ThreadId,
    pub info: SignalInfo,
}

/// When a thread lived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadLife {
    pub id: ThreadId,
    pub tid: Pid,
    /// The first tick at which it is there.
    pub started: Tick,
    /// The first tick at which it is gone.
    pub ended: Option<Tick>,
    /// It is a child of `vfork`, so the thread that made it waits for as long as it lives.
    pub is_vfork_child: bool,
}

/// Whether [`History::writes`] lists the syscall with this number.
pub fn is_write(number: u32) -> bool {
    [libc::SYS_write, libc::SYS_writev].contains(&number.into())
}

impl History {
    /// Reads the stream's lineage once.
    pub fn read(trace: &Trace, stream: StreamId) -> Result<History> {
        let info = trace.stream(stream)?;
        let mut history = History {
            modules: Vec::new(),
            mappings: Vec::new(),
            outputs: Vec::new(),
            writes: Vec::new(),
            inputs: Vec::new(),
            declined: Vec::new(),
            signals: Vec::new(),
            threads: Vec::new(),
            schedule: Vec::new(),
            auxv: Vec::new(),
            end: info.end,
            ending: info.ending.clone(),
            final_registers: None,
            final_stack: None,
            final_mappings: AddressMap::default(),
            clock: Vec::new(),
            source: (trace.clone(), stream),
        };
        let mut modules = ModuleTracker::default();
        let mut events = trace.lineage(stream)?;
        while let Some(event) = events.next_event()? {
            let after = event.tick + u64::from(event.cause.is_step());
            history.note_time(&event);
            history.note_cause(&event, after, info.header.pid);
            for effect in &event.effects {
                history.final_mappings.apply(effect);
                modules.follow(trace, effect, &history.final_mappings, after)?;
                history.note_effect(&event, effect, after);
            }
        }
        history.modules = modules.finish();
        Ok(history)
    }

    /// The thread that is current at `tick`.
    pub fn thread_at(&self, tick: Tick) -> ThreadId {
        let later = self.schedule.partition_point(|&(from, _)| from <= tick);
        self.schedule[..later].last().map_or(ThreadId::MAIN, |&(_, thread)| thread)
    }

    /// The thread that runs at `tick`, at that tick.
    pub fn moment(&self, tick: Tick) -> Moment {
        let tick = tick.min(self.end);
        Moment { tick, thread: self.thread_at(tick) }
    }

    /// The registers that the recorder kept, if `at` is the end.
    pub fn final_registers_at(&self, at: Moment) -> Option<Registers> {
        self.final_registers.filter(|_| at.tick >= self.end && at.thread == self.thread_at(self.end))
    }

    /// The ticks at which a thread exists. The end is past the recording's if it never exits.
    pub fn life_of(&self, thread: ThreadId) -> Range<Tick> {
        let life = self.threads.iter().find(|life| life.id == thread);
        life.map_or(Tick::ZERO..Tick::ZERO, |life| life.started..life.ended.unwrap_or(self.end + 1))
    }

    /// The last tick up to `at` at which its thread is the current one.
    pub fn turn_at_or_before(&self, at: Moment) -> Option<Tick> {
        let schedule = &self.schedule;
        let begun = &schedule[..schedule.partition_point(|&(from, _)| from <= at.tick)];
        let turn = begun.iter().rposition(|&(_, thread)| thread == at.thread)?;
        Some(begun.get(turn + 1).map_or(at.tick, |&(next, _)| next.back(1)))
    }

    /// The first tick from `at` on at which its thread is the current one.
    pub fn turn_at_or_after(&self, at: Moment) -> Option<Tick> {
        if self.thread_at(at.tick) == at.thread {
            return Some(at.tick).filter(|&tick| tick <= self.end);
        }
        let schedule = &self.schedule;
        let later = &schedule[schedule.partition_point(|&(from, _)| from <= at.tick)..];
        later.iter().find(|&&(_, thread)| thread == at.thread).map(|&(from, _)| from)
    }

    /// The tick that was reached `time` after tick 0, interpolated between two events. A time past
    /// the end gives the end.
    pub fn tick_at(&self, time: Duration) -> Tick {
        let start = self.clock.first().map_or(0, |&(_, start)| start);
        let time = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX).saturating_add(start);
        let (before, after) = self.clock.split_at(self.clock.partition_point(|&(_, at)| at <= time));
        let (Some(&(from, from_time)), Some(&(to, to_time))) = (before.last(), after.first()) else {
            return self.end;
        };
        let share = time.saturating_sub(from_time) as f64 / to_time.saturating_sub(from_time).max(1) as f64;
        from + (to.since(from) as f64 * share) as u64
    }

    /// The earlier syscall of this history that sent the `bytes` which the one at `tick` read, if that is known.
    pub fn own_sender(&self, tick: Tick, bytes: AddrRange) -> Option<Sender> {
        let (trace, stream) = &self.source;
        let sender = sender_of(trace, *stream, tick, bytes).ok()??;
        (sender.tick < tick && trace.owner_of(*stream, sender.tick) == sender.stream).then_some(sender)
    }

    /// The reads and writes of pipes, sockets and files that it made, in no order. See [`IoCall`].
    pub fn io_calls(&self) -> Result<impl Iterator<Item = &IoCall>> {
        let (trace, stream) = &self.source;
        Ok(trace.io_log()?.calls.iter().filter(|call| trace.owner_of(*stream, call.tick) == call.stream))
    }

    /// The first tick that is not its parent's.
    pub fn first_own_tick(&self) -> Tick {
        let (trace, stream) = &self.source;
        match trace.stream(*stream).map(|info| info.header.origin) {
            Ok(StreamOrigin::Fork { tick, .. }) => tick,
            _ => Tick::ZERO,
        }
    }

    /// Where one of the program's source files can be read as it was built, if it can.
    pub fn source_file(&self, path: &Path) -> Option<PathBuf> {
        self.source.0.source(path)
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

    fn note_cause(&mut self, event: &Event, after: Tick, pid: Pid) {
        let Event { tick, thread, .. } = *event;
        match &event.cause {
            Cause::Start { auxv } => {
                self.auxv.clone_from(auxv);
                let life =
                    ThreadLife { id: thread, tid: pid, started: tick, ended: None, is_vfork_child: false };
                self.threads.push(life);
                self.schedule.push((tick, thread));
            }
            Cause::End { registers, .. } => self.final_registers = registers.as_deref().copied(),
            Cause::Syscall { number, .. } if is_write(*number) => self.writes.push(tick),
            Cause::Signal(info) => self.signals.push(HandledSignal { tick, thread, info: *info }),
            Cause::Switch { to, .. } => self.schedule.push((after, *to)),
            Cause::Forked { tid } => {
                for life in &mut self.threads {
                    if life.id == thread {
                        life.tid = *tid;
                    } else {
                        life.ended.get_or_insert(after);
                    }
                }
            }
            _ => {}
        }
    }

    fn note_effect(&mut self, event: &Event, effect: &Effect, after: Tick) {
        let Event { tick, thread, .. } = *event;
        match effect {
            Effect::Write { addr, bytes } if matches!(event.cause, Cause::End { .. }) => {
                self.final_stack = Some((*addr, bytes.clone()));
            }
            Effect::Map(mapping) => self.mappings.push((after, *mapping)),
            Effect::Remap { to, .. } => {
                self.mappings.extend(self.final_mappings.within(*to).map(|mapping| (after, mapping)));
            }
            &Effect::SpawnThread { thread: id, tid, ref registers } => {
                // It is born with the arguments of its `clone`: the flags and the stack. `vfork` has none.
                let [flags, stack] = [0, 1].map(|position| registers.syscall_argument(position));
                let is_vfork_child = stack != registers.sp().0 || flags & libc::CLONE_VFORK as u64 != 0;
                self.threads.push(ThreadLife { id, tid, started: after, ended: None, is_vfork_child });
            }
            Effect::ExitThread(gone) => {
                if let Some(life) = self.threads.iter_mut().rfind(|life| life.id == *gone) {
                    life.ended = Some(after);
                }
            }
            Effect::Output { channel, bytes } => {
                self.outputs.push(Output { tick, thread, channel: *channel, bytes: bytes.clone() });
            }
            Effect::Declined(call) => self.declined.push((tick, call.clone())),
            Effect::Input { path, offset } if self.inputs.last().is_none_or(|last| last.tick != tick) => {
                let same_file = self.inputs.last().filter(|last| *last.path == **path);
                let path = same_file.map_or_else(|| path.as_str().into(), |last| last.path.clone());
                let ranges = event.effects.iter().filter_map(|effect| match effect {
                    Effect::Write { addr, bytes } => Some(AddrRange::new(*addr, bytes.len() as u64)),
                    Effect::Written(range) => Some(*range),
                    _ => None,
                });
                self.inputs.push(Input { tick, thread, path, offset: *offset, ranges: ranges.collect() });
            }
            _ => {}
        }
    }
}
