//! Saves a copy of the whole trace beside it: on SIGUSR1, and when a process crashes but the run goes on.

use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use raconteur_core::trace::{CutReason, Ending, TraceError, carry_sources, remove_trace};

use crate::record::error::Handled;
use crate::record::supervisor::Supervisor;
use crate::tracee::SaveSignal;

/// A run often ends soon after a child's crash, and then needs no copy.
const AFTER_A_CRASH: Duration = Duration::from_secs(3);
/// A worker that crashes over and over must not fill the disk.
const MOST_CRASH_COPIES: u32 = 3;
/// A copy waits this long for the snapshots that bring it up to date.
const LONGEST_ROUND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Copies {
    crashes: u32,
    due: Option<(Occasion, Instant)>,
    under_way: Vec<JoinHandle<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Signal,
    Crash,
}

impl Copies {
    pub fn note_crash(&mut self) {
        if self.due.is_none() && self.crashes < MOST_CRASH_COPIES {
            self.crashes += 1;
            self.due = Some((Occasion::Crash, Instant::now() + AFTER_A_CRASH));
        }
    }

    pub(super) fn wait(self) {
        self.under_way.into_iter().for_each(|copy| drop(copy.join()));
    }
}

impl Supervisor<'_> {
    /// `is_full`: the trace is about to lose its beginning, so a copy cannot wait.
    pub(super) fn save_copy_if_due(&mut self, copies: &mut Copies, now: Instant, is_full: bool) -> Handled {
        if SaveSignal::take() {
            self.demand_snapshots()?;
            copies.due = Some((Occasion::Signal, now + LONGEST_ROUND));
        }
        let is_up_to_date = || self.spaces.values().all(|space| !space.snapshots.is_demanded);
        let is_due = |&mut (occasion, due): &mut _| {
            is_full || now >= due || (occasion == Occasion::Signal && is_up_to_date())
        };
        if let Some((occasion, _)) = copies.due.take_if(is_due) {
            copies.under_way.retain(|copy| !copy.is_finished());
            copies.under_way.extend(self.save_copy(occasion));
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

/// `trace.1`, or else `trace.2`, and so on.
fn free_path_beside(trace: &Path) -> PathBuf {
    let numbered = |number: u32| trace.with_added_extension(number.to_string());
    (1..).map(numbered).find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}
