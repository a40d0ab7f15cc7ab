//! When a process gets a snapshot, and whether that is written.
//!
//! A snapshot saves a replay the time since the one before, so all times here are *busy* time: about how long the
//! stream takes to replay. An idle server needs none. Taking one costs a pause, to hash the process's pages, and
//! writing one costs the pages that have changed. Both are rationed:
//!
//! - One is taken each second, or less often if the pauses would be over a thirtieth of the run.
//! - It is written if little has changed. Otherwise only one is for each doubling of the run's length.
//! - Of the rest, the last two are *held* in memory, and written when the stream ends. Most questions are about the
//!   moments before a crash.
//!
//! So a program that rewrites 20 MiB all the time, and crashes after 100 s, has snapshots at 4, 8, 16, 32, 64, 99
//! and 100 s.

use std::time::Duration;

/// A shorter run is replayed from its start.
const FIRST: Duration = Duration::from_secs(4);
const PERIOD: Duration = Duration::from_secs(1);
/// The time between two pauses is at least this many times their length.
const PAUSE_SHARE: u32 = 30;
/// Bytes that are read and hashed in a second, and that are compressed in one.
const HASHED_PER_SECOND: f64 = 2e9;
const STORED_PER_SECOND: f64 = 3e8;
/// Changes are little if they come to at most this many bytes for each second, before compression.
const LITTLE_PER_SECOND: f64 = 512e3;
/// Even then, a long run has them no closer than this fraction of its length so far.
const MOST_PER_RUN: u32 = 256;

#[derive(Clone, Copy)]
pub struct Pacing {
    pub busy: Duration,
    due: Duration,
    written: Duration,
    /// The user's period, at which each is written.
    fixed: Option<Duration>,
}

impl Pacing {
    pub fn new(fixed: Option<Duration>) -> Pacing {
        Pacing { busy: Duration::ZERO, due: fixed.unwrap_or(FIRST), written: Duration::ZERO, fixed }
    }

    /// Whether one will be due after `more` busy time.
    pub fn is_due_in(&self, more: Duration) -> bool {
        self.busy + more >= self.due
    }

    /// One is being taken of this many bytes, while `sharers` processes run and wait for each other's pauses.
    pub fn take(&mut self, bytes: u64, sharers: u32) {
        let pause = Duration::from_secs_f64(bytes as f64 / HASHED_PER_SECOND);
        self.due = self.busy + self.fixed.unwrap_or(PERIOD.max(pause * PAUSE_SHARE * sharers));
    }

    /// Whether to write it even if all of its bytes have changed.
    pub fn writes_all(&self, bytes: u64) -> bool {
        let (pause, since) =
            (Duration::from_secs_f64(bytes as f64 / STORED_PER_SECOND), self.busy - self.written);
        self.fixed.is_some() || (since >= self.written && since >= pause * PAUSE_SHARE)
    }

    pub fn writes_changes(&self, changed: u64) -> bool {
        let since = self.busy - self.written;
        since >= self.busy / MOST_PER_RUN && changed as f64 <= since.as_secs_f64() * LITTLE_PER_SECOND
    }

    pub fn note_written(&mut self) {
        self.written = self.busy;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which snapshots are written in a run of 300.
    fn written(resident: u64, changed: u64) -> Vec<u64> {
        let (mut pacing, mut times) = (Pacing::new(None), Vec::new());
        for second in 0..300 {
            pacing.busy = Duration::from_secs(second);
            if pacing.is_due_in(Duration::ZERO) {
                pacing.take(resident, 1);
                let new = if times.is_empty() { resident } else { changed };
                if pacing.writes_all(resident) || pacing.writes_changes(new) {
                    pacing.note_written();
                    times.push(second);
                }
            }
        }
        times
    }

    #[test]
    fn snapshots_are_rationed_by_what_they_cost() {
        assert_eq!(written(1 << 20, 100 << 10)[..4], [4, 5, 6, 7]);
        assert_eq!(written(20 << 20, 20 << 20)[..5], [4, 8, 16, 32, 64]);
        assert_eq!(written(1 << 30, 1 << 20)[..3], [123, 140, 157]);
    }
}
