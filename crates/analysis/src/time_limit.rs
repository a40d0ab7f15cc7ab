//! How long the questions about a run may take, and what becomes of them when the user asks for a wrap-up.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use raconteur_core::model::Progress;
use raconteur_core::timeline::{Context, Hit, Observer};
use raconteur_core::{Error, Result};

/// Reading the clock costs as much as judging several hits.
const HITS_BETWEEN_CLOCK_READS: u32 = 1 << 16;

/// The time that each part of an analysis still gets once the user has asked for a wrap-up.
const WRAP_UP_TIME: Duration = Duration::from_secs(2);

/// The default is no limit.
#[derive(Clone, Copy, Default)]
pub struct TimeLimit {
    /// Every question fails once this has passed.
    deadline: Option<Instant>,
    /// Whether a wrap-up ends a scan.
    may_be_cut_short: bool,
}

impl TimeLimit {
    /// So much `time` from now, or any time, unless the user asks for a wrap-up.
    pub fn of(time: Option<Duration>, progress: &Progress) -> TimeLimit {
        let may_be_cut_short = !progress.is_wrapping_up();
        let time = if may_be_cut_short { time } else { Some(WRAP_UP_TIME) };
        TimeLimit { deadline: time.map(|time| Instant::now() + time), may_be_cut_short }
    }

    pub fn check(self, progress: &Progress) -> Result<()> {
        progress.check()?;
        match progress.is_wrapping_up() {
            true if self.is_late() || self.may_be_cut_short => Err(Error::invalid("it was stopped early")),
            false if self.is_late() => Err(Error::invalid("it ran out of time")),
            _ => Ok(()),
        }
    }

    /// The handle that a scan is to be given.
    pub fn scan_progress(self, progress: &Progress) -> Progress {
        if self.may_be_cut_short { progress.until_wrap_up() } else { progress.clone() }
    }

    /// Makes a scan whose observer breaks when the time is up. If it `is_slow`, each hit reads the clock.
    pub fn scan<T>(
        self,
        (progress, is_slow): (&Progress, bool),
        mut observer: impl FnMut(Hit<'_>, &mut Context<'_>) -> ControlFlow<()>,
        scan: impl FnOnce(&mut Observer<'_>, &Progress) -> Result<T>,
    ) -> Result<T> {
        self.check(progress)?;
        let mut hits = 0u32;
        let mut timed = |hit: Hit<'_>, context: &mut Context<'_>| {
            hits = hits.wrapping_add(1);
            if (is_slow || hits.is_multiple_of(HITS_BETWEEN_CLOCK_READS)) && self.is_late() {
                return ControlFlow::Break(());
            }
            observer(hit, context)
        };
        let scanned = scan(&mut timed, &self.scan_progress(progress));
        self.check(progress)?;
        scanned
    }

    fn is_late(self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }
}
