//! Takes snapshots of a process while it is recorded, so that a replay can start from one.
//!
//! A snapshot must be what a replay has at that tick, so it is taken where the trace is up to date with the process:
//! just before a thread enters the code cache, or while all its threads wait. A thread that computes for long with no
//! stop is interrupted. One that waits in a syscall cannot be asked for its vector registers, so those are saved
//! when it makes the call.

mod memory;
mod pacing;

use std::time::{Duration, Instant};

use raconteur_core::model::{Pid, Tick};
use raconteur_core::trace::{Ending, Snapshot, SnapshotMoment, StreamId, ThreadSnapshot, TraceWriter};

use super::error::{Handled, StopError};
use super::space::Space;
use super::supervisor::{StopHandler, Supervisor};
use super::task::Task;
use memory::HeldPages;
pub use memory::{MemoryView, ProcessPages};
use pacing::Pacing;

/// What a stop adds to the time of a replay.
const TIME_OF_A_STOP: Duration = Duration::from_micros(5);
/// A thread is given this long to stop by itself, since an interrupt can cut a syscall short.
const PATIENCE: Duration = Duration::from_millis(10);
/// For the held snapshots of all processes.
const MOST_HELD_BYTES: u64 = 256 << 20;

/// The snapshots of one address space.
pub struct Snapshots {
    pacing: Pacing,
    running_since: Instant,
    /// The next must be written, and as soon as can be.
    pub is_demanded: bool,
    written_at: Option<Tick>,
    /// The last two that were taken, unless they were written.
    held: [Option<HeldSnapshot>; 2],
}

impl Snapshots {
    pub fn new(period: Option<Duration>) -> Snapshots {
        let (pacing, running_since) = (Pacing::new(period), Instant::now());
        Snapshots { pacing, running_since, is_demanded: false, written_at: None, held: [None, None] }
    }

    pub fn note_start(&mut self) {
        self.running_since = Instant::now();
    }

    pub fn note_stop(&mut self) {
        self.pacing.busy += self.running_since.elapsed() + TIME_OF_A_STOP;
    }

    /// The pages that they share with the trace may be about to leave it.
    pub fn drop_held(&mut self) {
        self.held = [None, None];
    }

    fn held_bytes(&self) -> u64 {
        self.held.iter().flatten().map(|held| held.pages.new_bytes()).sum()
    }
}

/// A snapshot that is written only if it turns out to be one of the last.
pub struct HeldSnapshot {
    stream: StreamId,
    state: Snapshot,
    pages: HeldPages,
}

impl HeldSnapshot {
    pub fn write(self, writer: &mut TraceWriter) -> Handled {
        let mut snapshots = writer.snapshots_of(self.stream)?;
        let pages = self.pages.store(&mut snapshots)?;
        Ok(snapshots.append(self.stream, &Snapshot { pages, ..self.state })?)
    }
}

impl Space {
    /// Those to write as it ends. Nobody will ask about the end of a child that passed.
    pub fn take_held_snapshots(&mut self, ending: &Ending, is_root: bool) -> Vec<HeldSnapshot> {
        let is_wanted = match ending {
            Ending::Exec { .. } => false,
            Ending::Exited { status: 0 } => is_root,
            _ => true,
        };
        std::mem::take(&mut self.snapshots.held).into_iter().flatten().filter(|_| is_wanted).collect()
    }
}

impl Supervisor<'_> {
    /// Has every process write a snapshot, unless it has not moved since its last.
    pub fn demand_snapshots(&mut self) -> Handled {
        for space in self.spaces.values_mut() {
            let is_running =
                space.holder.and_then(|tid| self.tasks.get(&tid)).is_some_and(|task| task.is_running());
            space.snapshots.is_demanded = is_running || space.snapshots.written_at != Some(space.tick);
        }
        self.seek_snapshots()
    }

    /// Sees to the snapshots that are due, and that no stop has brought.
    pub fn seek_snapshots(&mut self) -> Handled {
        let mut resting = Vec::new();
        for space in self.spaces.values() {
            let Snapshots { pacing, running_since, is_demanded, .. } = space.snapshots;
            match space.holder.and_then(|tid| self.tasks.get_mut(&tid)) {
                Some(task) if task.is_running() => {
                    let running = running_since.elapsed();
                    if running > PATIENCE
                        && (is_demanded || pacing.is_due_in(running))
                        && !task.is_interrupted
                    {
                        task.is_interrupted = task.tracee.interrupt().is_ok();
                    }
                }
                Some(task) if !task.is_waiting() => {}
                _ => resting.extend(space.members.first().filter(|_| is_demanded)),
            }
        }
        resting.into_iter().try_for_each(|tid| self.with_task(tid, |handler| handler.snapshot_if_due()))
    }
}

impl StopHandler<'_, '_> {
    /// No thread of the space may be running.
    pub fn snapshot_if_due(&mut self) -> Handled {
        let Snapshots { pacing, is_demanded, written_at, .. } = self.space.snapshots;
        if !(is_demanded || pacing.is_due_in(Duration::ZERO)) || written_at == Some(self.space.tick) {
            self.space.snapshots.is_demanded = false;
            return Ok(());
        }
        match self.take_snapshot() {
            // A thread cannot be read just now, or has died. It stays due.
            Err(StopError::Io(error)) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
            // The recording is whole without it.
            Err(StopError::Io(error)) => {
                if let Some(ring) = &mut self.all.ring {
                    ring.snapshot_failure = Some(error);
                }
                self.space.snapshots.pacing.take(0, 1);
                self.space.snapshots.is_demanded = false;
                Ok(())
            }
            taken => taken,
        }
    }

    /// Writes one now. No thread of the space may be running.
    pub fn write_snapshot(&mut self) -> Handled {
        self.space.snapshots.is_demanded = true;
        self.take_snapshot()
    }

    fn take_snapshot(&mut self) -> Handled {
        let mut snapshot = self.state_without_pages()?;
        let held_by_others: u64 = self.all.spaces.values().map(|other| other.snapshots.held_bytes()).sum();
        let sharers = 1 + self.all.tasks.values().filter(|task| task.is_running()).count() as u32;
        let most_held = self.all.ring.as_ref().map_or(u64::MAX, |ring| ring.most_held()).min(MOST_HELD_BYTES);

        let Space { ref memory, ref map, ref withheld, stream, area, tick, .. } = *self.space;
        let (tid, shared, snapshots) =
            (self.task.tid(), self.space.remembered_shared.as_ref(), &mut self.space.snapshots);
        let has_changed_files = self.all.shared_objects.has_changed_private_file;
        let pages =
            ProcessPages::find(&MemoryView { tid, memory, map, withheld, shared, has_changed_files })?;
        snapshots.pacing.take(pages.bytes(), sharers);
        snapshots.held = [snapshots.held[1].take(), None];
        let mut writer = self.all.events.writer.snapshots_of(stream)?;
        let len_before = writer.journal_len();
        // A process that is killed meanwhile reads as if it had no pages.
        let is_alive = || memory.read_exact(area.range().start, &mut [0]);

        if snapshots.is_demanded || snapshots.pacing.writes_all(pages.bytes()) {
            snapshot.pages = pages.store(&mut writer)?;
        } else {
            let room = most_held.saturating_sub(held_by_others) / 2;
            let Some(held) = pages.hold(&writer, room) else { return Ok(()) };
            if !snapshots.pacing.writes_changes(held.new_bytes()) {
                is_alive()?;
                snapshots.held[1] = Some(HeldSnapshot { stream, state: snapshot, pages: held });
                return Ok(());
            }
            snapshot.pages = held.store(&mut writer)?;
        }
        is_alive()?;
        writer.append(stream, &snapshot)?;
        self.all.snapshot_bytes += writer.journal_len() - len_before;
        snapshots.pacing.note_written();
        (snapshots.is_demanded, snapshots.written_at) = (false, Some(tick));
        Ok(())
    }

    fn state_without_pages(&self) -> Handled<Snapshot> {
        let space = &*self.space;
        let task_of = |tid: &Pid| self.all.tasks.get(tid).map_or(&*self.task, Box::as_ref);
        let threads = space.members.iter().map(|tid| thread_snapshot(task_of(tid), space));
        let mut threads = threads.collect::<Handled<Vec<_>>>()?;
        let (id, tid) = space.current;
        if threads.iter().all(|thread| thread.id != id) {
            let registers = space.registers;
            threads.push(ThreadSnapshot {
                id,
                tid,
                registers,
                vectors: None,
                is_vfork_child: false,
                calls: None,
            });
        }
        Ok(Snapshot {
            at: SnapshotMoment { tick: space.tick, time: self.all.events.now(), thread: id },
            threads,
            mappings: space.map.iter().copied().collect(),
            pages: Default::default(),
            program: (*space.program).clone(),
        })
    }
}

fn thread_snapshot(task: &Task, space: &Space) -> Handled<ThreadSnapshot> {
    let vectors = task.tracee.vector_state().or_else(|error| task.saved_vectors.clone().ok_or(error))?;
    Ok(ThreadSnapshot {
        id: task.thread,
        tid: task.tid(),
        registers: if task.thread == space.current.0 { space.registers } else { task.registers },
        vectors: Some(vectors),
        is_vfork_child: task.process != space.header.pid,
        calls: None,
    })
}
