use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::AnalysisReport;

/// The operation was cancelled before it finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cancelled")]
pub struct Cancelled;

/// Links a long operation with whoever waits for it: one side reports, the other may cancel.
/// Clones share their state.
#[derive(Clone, Debug)]
pub struct Progress {
    shared: Arc<SharedProgress>,
    /// The part of the whole that passes begun through this handle divide among themselves.
    part: Range<f64>,
    stops_on_wrap_up: bool,
    is_silent: bool,
}

#[derive(Debug, Default)]
struct SharedProgress {
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
    wrapping_up: AtomicBool,
    passes: Mutex<Passes>,
}

/// The state of an operation that goes over the run several times, as a report does.
#[derive(Debug, Default)]
struct Passes {
    current: Option<Pass>,
    /// The finished share of the whole. It never falls.
    reached: f64,
    known: Vec<String>,
    early: Option<Arc<AnalysisReport>>,
}

#[derive(Debug)]
struct Pass {
    name: String,
    share: Range<f64>,
    units: u64,
}

impl Default for Progress {
    fn default() -> Progress {
        Progress { shared: Arc::default(), part: 0.0..1.0, stops_on_wrap_up: false, is_silent: false }
    }
}

impl Progress {
    /// Asks the operation to stop at its next opportunity.
    pub fn cancel(&self) {
        self.shared.cancelled.store(true, Relaxed);
    }

    /// Fails once [`Progress::cancel`] has been called.
    pub fn check(&self) -> Result<(), Cancelled> {
        let stops = self.shared.cancelled.load(Relaxed) || (self.stops_on_wrap_up && self.is_wrapping_up());
        if stops { Err(Cancelled) } else { Ok(()) }
    }

    /// Asks a report to cut its long passes short and answer with what it has found. Its `coverage`
    /// then says what was left out.
    pub fn wrap_up(&self) {
        self.shared.wrapping_up.store(true, Relaxed);
    }

    /// Whether [`Progress::wrap_up`] has been called.
    pub fn is_wrapping_up(&self) -> bool {
        self.shared.wrapping_up.load(Relaxed)
    }

    /// A handle for work that a wrap-up cancels.
    pub fn until_wrap_up(&self) -> Progress {
        Progress { stops_on_wrap_up: true, ..self.clone() }
    }

    /// A handle for work that goes on beside a pass. It can be cancelled, but what it reports is ignored.
    #[doc(hidden)]
    pub fn silent(&self) -> Progress {
        Progress { is_silent: true, ..self.clone() }
    }

    /// Notes that `done` units of `total` are finished. A total of 0 means that it is not known.
    pub fn report(&self, done: u64, total: u64) {
        if self.is_silent {
            return;
        }
        self.shared.done.store(done, Relaxed);
        self.shared.total.store(total, Relaxed);
        // The seeks on the way to a pass's scan report too, with other totals.
        if total > 0 && self.passes().current.as_ref().is_some_and(|pass| pass.units == total) {
            self.advance_pass(done as f64 / total as f64);
        }
    }

    /// The units finished so far. Recording and replay count ticks.
    pub fn done(&self) -> u64 {
        self.shared.done.load(Relaxed)
    }

    /// How many units there are, or 0 if that is not known.
    pub fn total(&self) -> u64 {
        self.shared.total.load(Relaxed)
    }

    /// The finished share, from 0 to 1, if the total is known. During a pass it is the share of
    /// the whole operation.
    pub fn fraction(&self) -> Option<f64> {
        let (passes, total) = (self.passes(), self.total());
        match passes.current {
            Some(_) => Some(passes.reached),
            None => (total > 0).then(|| (self.done() as f64 / total as f64).min(1.0)),
        }
    }

    /// What a report is doing now, such as "following pointers".
    pub fn pass(&self) -> Option<String> {
        self.passes().current.as_ref().map(|pass| pass.name.clone())
    }

    /// The sentences on what a report has found so far, oldest first.
    pub fn known(&self) -> Vec<String> {
        self.passes().known.clone()
    }

    /// The report as it stands before its suspects are ranked, once that much is known.
    pub fn early_report(&self) -> Option<Arc<AnalysisReport>> {
        self.passes().early.clone()
    }

    /// A handle whose passes together take `share` of this one's.
    pub fn part(&self, share: Range<f64>) -> Progress {
        Progress { part: within(&self.part, share.start)..within(&self.part, share.end), ..self.clone() }
    }

    /// Begins a pass that takes `share` of this handle's part, and scans so many `units`.
    pub fn begin_pass(&self, name: impl Into<String>, share: Range<f64>, units: u64) {
        self.passes().current = Some(Pass { name: name.into(), share: self.part(share).part, units });
        self.advance_pass(0.0);
    }

    pub fn advance_pass(&self, fraction: f64) {
        let mut passes = self.passes();
        if let Some(pass) = &passes.current {
            passes.reached = passes.reached.max(within(&pass.share, fraction.min(1.0)));
        }
    }

    pub fn end_passes(&self) {
        *self.passes() = Passes::default();
    }

    pub fn tell(&self, sentence: impl Into<String>) {
        self.passes().known.push(sentence.into());
    }

    /// Shows what happened to whoever waits, while the search for why goes on. Reports on the run's other
    /// processes come later, and do not replace it.
    pub fn hand_over(&self, mut report: AnalysisReport) {
        (report.root_cause, report.suspects) = (None, Vec::new());
        self.passes().early.get_or_insert(Arc::new(report));
    }

    fn passes(&self) -> MutexGuard<'_, Passes> {
        self.shared.passes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn within(range: &Range<f64>, fraction: f64) -> f64 {
    range.start + (range.end - range.start) * fraction
}

/// Cancels work that runs elsewhere, when whoever waits for it goes away.
#[derive(Debug)]
pub struct CancelOnDrop(pub Progress);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_add_up_to_a_share_that_never_falls() {
        let progress = Progress::default();
        progress.part(0.5..1.0).begin_pass("second", 0.0..0.5, 1000);
        assert_eq!((progress.pass().as_deref(), progress.fraction()), (Some("second"), Some(0.5)));
        progress.report(7, 7);
        assert_eq!(progress.fraction(), Some(0.5));
        progress.report(500, 1000);
        progress.report(0, 1000);
        assert_eq!(progress.fraction(), Some(0.625));
    }

    #[test]
    fn a_wrap_up_stops_only_the_work_that_may_be_cut_short() {
        let progress = Progress::default();
        progress.wrap_up();
        assert_eq!((progress.check(), progress.until_wrap_up().check()), (Ok(()), Err(Cancelled)));
    }
}
