//! `record --last SIZE`: keeps only the end of a run.
//!
//! The trace is an ordinary one at every moment, so it opens even if the recorder is killed. The *room* is SIZE less
//! the files that the running processes have mapped. Whenever the trace has grown by a sixteenth of that, each process
//! writes a snapshot. When it takes half, a tail of a third is copied from such snapshots on, and the copy takes its
//! place. So both together fit in the room.
//!
//! A copy of the whole trace is saved beside it on SIGUSR1, and when a process crashes but the run goes on.

use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use raconteur_core::trace::{CutReason, Ending, Shortening, TraceError, carry_sources, remove_trace};

use super::error::Handled;
use super::supervisor::Supervisor;
use crate::tracee::SaveSignal;

/// In hundredths of the room. At the last, the program waits until the copy is done.
const KEPT: u64 = 33;
const SHORTENED_AT: u64 = 50;
const WAITED_FOR_AT: u64 = 56;
const ROUNDS_OF_SNAPSHOTS: u64 = 16;
/// A run often ends soon after a child's crash, and then needs no copy.
const AFTER_A_CRASH: Duration = Duration::from_secs(3);
/// A worker that crashes over and over must not fill the disk.
const MOST_CRASH_COPIES: u32 = 3;
/// A copy waits this long for the snapshots that bring it up to date.
const LONGEST_ROUND: Duration = Duration::from_secs(1);

pub struct Ring {
    size: u64,
    /// As of the last shortening: the bytes of the files that no tail can do without.
    lasting: u64,
    /// The bytes that the trace has lost, and how much of the room it took after the last time.
    dropped: u64,
    shortened_to: u64,
    /// The bytes written besides snapshots, lost or not, when snapshots were last demanded.
    last_round: u64,
    shortening: Option<Shortening>,
    /// The most that the trace has taken.
    peak: u64,
    crashes: u32,
    copy_due: Option<(Occasion, Instant)>,
    copies: Vec<JoinHandle<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Signal,
    Crash,
}

impl Ring {
    pub fn new(size: u64) -> Ring {
        let (lasting, dropped, shortened_to, last_round, peak, crashes) = Default::default();
        Ring {
            size,
            lasting,
            dropped,
            shortened_to,
            last_round,
            shortening: None,
            peak,
            crashes,
            copy_due: None,
            copies: Vec::new(),
        }
    }

    /// The bytes that snapshots may add when the run ends.
    pub fn most_held(&self) -> u64 {
        self.size / 4
    }

    pub fn note_crash(&mut self) {
        if self.copy_due.is_none() && self.crashes < MOST_CRASH_COPIES {
            self.crashes += 1;
            self.copy_due = Some((Occasion::Crash, Instant::now() + AFTER_A_CRASH));
        }
    }
}

impl Supervisor<'_> {
    /// Says whether the recording must end, because going on would push the end of the launched process out.
    pub fn turn_ring(&mut self, now: Instant) -> Handled<bool> {
        let Some(mut ring) = self.ring.take() else { return Ok(false) };
        let is_full = self.turn(&mut ring, now);
        self.ring = Some(ring);
        is_full
    }

    fn turn(&mut self, ring: &mut Ring, now: Instant) -> Handled<bool> {
        let (size, written) = (ring.size, self.events.writer.bytes_written());
        let (len, room) = (written.saturating_sub(ring.lasting), room_in(size, ring.lasting));
        // A process that does not fit must not be copied all the time.
        let limit =
            |share: u64| (room / 100 * share).max(ring.shortened_to + room / 100 * (share - KEPT) / 2);
        let (is_full, must_wait) = (len > limit(SHORTENED_AT), len > limit(WAITED_FOR_AT));
        if self.root_ending.is_some() {
            return Ok(is_full);
        }
        let events = (written + ring.dropped).saturating_sub(self.snapshot_bytes);
        let is_asked = SaveSignal::take();
        if is_asked || events.saturating_sub(ring.last_round) > room / ROUNDS_OF_SNAPSHOTS {
            ring.last_round = events;
            self.demand_snapshots()?;
        }
        if is_asked {
            ring.copy_due = Some((Occasion::Signal, now + LONGEST_ROUND));
        }
        let is_up_to_date = || self.spaces.values().all(|space| !space.snapshots.is_demanded);
        let is_due = |&mut (occasion, due): &mut _| {
            is_full || now >= due || (occasion == Occasion::Signal && is_up_to_date())
        };
        if let Some((occasion, _)) = ring.copy_due.take_if(is_due) {
            ring.copies.retain(|copy| !copy.is_finished());
            ring.copies.extend(self.save_copy(occasion));
        }
        if let Some(shortening) = ring.shortening.take_if(|it| must_wait || it.is_ready()) {
            self.finish_shortening(ring, shortening)?;
        } else if is_full && ring.shortening.is_none() {
            self.spaces.values_mut().for_each(|space| space.snapshots.drop_held());
            ring.shortening = Some(
                self.events.writer.begin_shortening(move |lasting| room_in(size, lasting) / 100 * KEPT)?,
            );
        }
        Ok(false)
    }

    fn finish_shortening(&mut self, ring: &mut Ring, shortening: Shortening) -> Handled {
        let writer = &mut *self.events.writer;
        let before = writer.bytes_written();
        ring.lasting = writer.finish_shortening(shortening)?;
        ring.shortened_to = writer.bytes_written().saturating_sub(ring.lasting);
        ring.dropped += before.saturating_sub(writer.bytes_written());
        ring.peak = ring.peak.max(before + writer.journal_len());
        Ok(())
    }

    /// Waits for what is being copied.
    pub fn close_ring(&mut self) -> Handled {
        let Some(mut ring) = self.ring.take() else { return Ok(()) };
        ring.copies.drain(..).for_each(|copy| drop(copy.join()));
        if let Some(shortening) = ring.shortening.take() {
            self.finish_shortening(&mut ring, shortening)?;
        }
        let peak = ring.peak.max(self.events.writer.bytes_written());
        if peak > ring.size {
            let why = match &self.snapshot_failure {
                Some(error) => format!("a snapshot could not be taken ({error})"),
                None => "it needs room for the program's files, and for its memory twice".into(),
            };
            let mebibytes = peak.div_ceil(1 << 20);
            self.notice(&format!(
                "The trace took up to {mebibytes} MiB, which is more than --last allows: {why}."
            ));
        }
        Ok(())
    }

    /// A copy that fails is told of, and the recording goes on.
    fn save_copy(&mut self, occasion: Occasion) -> Option<JoinHandle<()>> {
        let (path, tell) =
            (free_path_beside(self.events.writer.folder()), self.launch.tell.unwrap_or(|_| {}));
        let ending = Ending::CutShort(CutReason::Stopped);
        let ends =
            self.spaces.values().map(|space| (space.stream, space.end_in_a_copy(&self.events, &ending)));
        let (ends, notices): (Vec<_>, _) = (ends.collect(), self.notices.clone());
        let copier = self.events.writer.copier(&path);
        let why = if occasion == Occasion::Crash { "a process has crashed, so " } else { "" };
        if occasion == Occasion::Crash {
            self.notice(&format!("A process crashed while the run went on; that is in {}.", path.display()));
        }
        let save = move || -> Result<(), TraceError> {
            let mut copy = copier?()?;
            ends.iter().try_for_each(|(stream, end)| copy.append(*stream, end))?;
            carry_sources(&mut copy)?;
            copy.finish(&ending, &notices)
        };
        let job = move || match save() {
            Ok(()) => {
                tell(&format!("{why}the trace so far is saved in {}; recording goes on", path.display()))
            }
            Err(error) => {
                let _ = remove_trace(&path);
                tell(&format!("no copy of the trace was saved, and recording goes on: {error}"))
            }
        };
        let started = thread::Builder::new().spawn(job);
        started.inspect_err(|error| tell(&format!("no copy of the trace was saved: {error}"))).ok()
    }
}

/// Files that take all of `size` must not leave no run at all.
fn room_in(size: u64, lasting: u64) -> u64 {
    size.saturating_sub(lasting).max(size / 4)
}

/// `trace.1`, or else `trace.2`, and so on.
fn free_path_beside(trace: &Path) -> PathBuf {
    let numbered = |number: u32| trace.with_added_extension(number.to_string());
    (1..).map(numbered).find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}
