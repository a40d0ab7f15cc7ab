//! What a stream's events tell by themselves, with no replay.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use super::error::Result;
use super::modules::{LoadedModule, ModuleTracker};
use super::transfers::{Input, Transfers};
use super::{AddressMap, Cause, Channel, Effect, Ending, Event, Mapping, SignalInfo, StreamId, Trace};
use super::{IoCall, Sender, Snapshot, StreamInfo, sender_of};
use crate::model::{AddrRange, GuestAddr, Moment, Pid, Registers, ThreadId, Tick};

/// The story of one stream, with the past that it inherited. Every list is in order of time.
#[derive(Clone, Debug)]
pub struct History {
    pub modules: Vec<LoadedModule>,
    /// Every range that was ever mapped, grown or moved, with the first tick at which it is there.
    pub mappings: Vec<(Tick, Mapping)>,
    pub outputs: Vec<Output>,
    /// The syscalls that the recorder made fail, with their names.
    pub declined: Vec<(Tick, String)>,
    /// The signals that entered a handler.
    pub signals: Vec<HandledSignal>,
    pub threads: Vec<ThreadLife>,
    /// Each thread that became current, with the first tick at which it is.
    pub schedule: Vec<(Tick, ThreadId)>,
    pub auxv: Vec<u8>,
    pub start: Tick,
    /// The process ran before `start`, and the trace has only the state that this left. Ticks may still start at 0.
    pub starts_late: bool,
    pub end: Tick,
    pub ending: Ending,
    /// The registers at `end` of the thread that is current then, unless the recorder was lost.
    pub final_registers: Option<Registers>,
    /// The top of that thread's stack, if the process was killed or the recording cut short.
    pub final_stack: Option<(GuestAddr, Vec<u8>)>,
    pub final_mappings: AddressMap,
    transfers: OnceLock<Transfers>,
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

impl History {
    /// Reads the outline of the stream's lineage.
    pub fn read(trace: &Trace, stream: StreamId) -> Result<History> {
        let (info, first) = (trace.stream(stream)?, trace.first_snapshot(stream));
        let mut history = History {
            modules: Vec::new(),
            mappings: Vec::new(),
            outputs: Vec::new(),
            declined: Vec::new(),
            signals: Vec::new(),
            threads: Vec::new(),
            schedule: Vec::new(),
            auxv: Vec::new(),
            start: trace.start_of(stream),
            starts_late: first.is_some(),
            end: info.end,
            ending: info.ending.clone(),
            final_registers: None,
            final_stack: None,
            final_mappings: AddressMap::default(),
            transfers: OnceLock::new(),
            source: (trace.clone(), stream),
        };
        let mut modules = ModuleTracker::default();
        if let Some(first) = first {
            history.begin_with(trace.snapshot(&first)?, &mut modules)?;
        }
        let mut events = trace.lineage(stream)?.skimming();
        while let Some(event) = events.next_event()? {
            let after = event.tick + u64::from(event.cause.is_step());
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

    /// The first tick, if the process ran before it.
    pub fn late_start(&self) -> Option<Tick> {
        self.starts_late.then_some(self.start)
    }

    /// Every tick at which a step is taken.
    pub fn ticks(&self) -> Range<Tick> {
        self.start..self.end
    }

    /// Whether the thread was there before the trace starts.
    pub fn predates(&self, thread: ThreadId) -> bool {
        self.starts_late && self.threads.iter().any(|life| life.id == thread && life.started == self.start)
    }

    /// The thread that is current at `tick`.
    pub fn thread_at(&self, tick: Tick) -> ThreadId {
        let later = self.schedule.partition_point(|&(from, _)| from <= tick);
        self.schedule[..later].last().map_or(ThreadId::MAIN, |&(_, thread)| thread)
    }

    /// The thread that runs at `tick`, at that tick.
    pub fn moment(&self, tick: Tick) -> Moment {
        let tick = tick.min(self.end).max(self.start);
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

    /// The tick that was reached `time` after the start, interpolated between two events. A time past
    /// the end gives the end.
    pub fn tick_at(&self, time: Duration) -> Tick {
        self.transfers().tick_at(time).unwrap_or(self.end)
    }

    /// The ticks of its `write` and `writev` syscalls, to any descriptor.
    pub fn writes(&self) -> &[Tick] {
        &self.transfers().writes
    }

    pub fn inputs(&self) -> &[Input] {
        &self.transfers().inputs
    }

    fn transfers(&self) -> &Transfers {
        self.transfers.get_or_init(|| Transfers::read(&self.source.0, self.source.1))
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
        trace.stream(*stream).map_or(self.start, StreamInfo::first_tick)
    }

    /// Where one of the program's source files can be read as it was built, if it can.
    pub fn source_file(&self, path: &Path) -> Option<PathBuf> {
        self.source.0.source(path)
    }

    fn begin_with(&mut self, snapshot: Snapshot, modules: &mut ModuleTracker) -> Result<()> {
        let Snapshot { at, threads, mappings, program, .. } = snapshot;
        self.auxv = program.auxv;
        self.schedule.push((at.tick, at.thread));
        self.threads.extend(threads.iter().map(|thread| ThreadLife {
            id: thread.id,
            tid: thread.tid,
            started: at.tick,
            ended: thread.vectors.is_none().then_some(at.tick),
            is_vfork_child: thread.is_vfork_child,
        }));
        for mapping in mappings {
            self.mappings.push((at.tick, mapping));
            self.final_mappings.apply(&Effect::Map(mapping));
            // It is not known since when.
            modules.follow(&self.source.0, &Effect::Map(mapping), &self.final_mappings, Tick::ZERO)?;
        }
        Ok(())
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
            _ => {}
        }
    }
}
