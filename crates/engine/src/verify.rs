//! Checks a trace by replaying it, with whichever replayer fits its recorder.

use std::io;

use raconteur_core::model::Progress;
use raconteur_core::trace::{Channel, Trace};

use crate::error::Result;
use crate::{replay, rr};

/// Only if every process matches its recording is the output given, in the order in which it was written.
pub fn verify(
    trace: &Trace,
    output: &mut dyn FnMut(Channel, &[u8]) -> io::Result<()>,
    progress: &Progress,
) -> Result<()> {
    if trace.is_by_rr() { rr::verify(trace, output) } else { replay::verify(trace, output, progress) }
}
