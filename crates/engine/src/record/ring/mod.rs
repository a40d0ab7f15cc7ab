//! `record --last SIZE`: keeps only the end of a run.
//!
//! The trace is an ordinary one at every moment, so it opens even if the recorder is killed. The *room* is SIZE less
//! the files that the running processes have mapped. Whenever the trace has grown by a sixteenth of that, each process
//! writes a snapshot. When it takes half, a tail of a third is copied from such snapshots on, and the copy takes its
//! place. So both together fit in the room.

mod copies;

use std::io;
use std::time::Instant;

use raconteur_core::trace::{Shortening, TraceWriter};

use super::error::Handled;
use super::supervisor::Supervisor;
use copies::Copies;

/// In hundredths of the room. At the last, the program waits until the copy is done.
const KEPT: u64 = 33;
const SHORTENED_AT: u64 = 50;
const WAITED_FOR_AT: u64 = 56;
const ROUNDS_OF_SNAPSHOTS: u64 = 16;

#[derive(Default)]
pub struct Ring {
    size: u64,
    /// As of the last shortening: the bytes of the files that no tail can do without, and of the rest.
    lasting: u64,
    shortened_to: u64,
    /// The bytes that the trace has lost.
    dropped: u64,
    /// The bytes written besides snapshots, lost or not, when snapshots were last demanded.
    last_round: u64,
    shortening: Option<Shortening>,
    /// The most that the trace has taken.
    peak: u64,
    pub copies: Copies,
    /// Why the last snapshot that failed did.
    pub snapshot_failure: Option<io::Error>,
}

impl Ring {
    pub fn new(size: u64) -> Ring {
        Ring { size, ..Ring::default() }
    }

    /// The bytes that snapshots may add when the run ends.
    pub fn most_held(&self) -> u64 {
        self.size / 4
    }

    /// Whether a trace of `written` bytes is past a `share` of the room. If the shortest tail takes 60%, say, the
    /// trace must still grow by 8% before it is copied again.
    fn is_past(&self, share: u64, written: u64) -> bool {
        let hundredth = room_in(self.size, self.lasting) / 100;
        let limit = (hundredth * share).max(self.shortened_to + hundredth * (share - KEPT) / 2);
        written.saturating_sub(self.lasting) > limit
    }

    fn finish_shortening(&mut self, writer: &mut TraceWriter) -> Handled {
        let Some(shortening) = self.shortening.take() else { return Ok(()) };
        let before = writer.bytes_written();
        self.lasting = writer.finish_shortening(shortening)?;
        self.shortened_to = writer.bytes_written().saturating_sub(self.lasting);
        self.dropped += before.saturating_sub(writer.bytes_written());
        self.peak = self.peak.max(before + writer.journal_len());
        Ok(())
    }

    /// Waits for what is being copied. Gives a notice if the size could not be kept to.
    pub fn close(mut self, writer: &mut TraceWriter) -> Handled<Option<String>> {
        self.finish_shortening(writer)?;
        self.copies.wait();
        let why = match self.snapshot_failure {
            Some(error) => format!("a snapshot could not be taken ({error})"),
            None => "it needs room for the program's files, and for its memory twice".into(),
        };
        let peak = self.peak.max(writer.bytes_written());
        let mebibytes = peak.div_ceil(1 << 20);
        let notice =
            format!("The trace took up to {mebibytes} MiB, which is more than --last allows: {why}.");
        Ok((peak > self.size).then_some(notice))
    }
}

impl Supervisor<'_> {
    /// Says whether the recording must end, because going on would push the end of the launched process out.
    pub fn turn_ring(&mut self, now: Instant) -> Handled<bool> {
        let written = self.events.writer.bytes_written();
        let Some(ring) = &mut self.ring else { return Ok(false) };
        let is_full = ring.is_past(SHORTENED_AT, written);
        if self.root_ending.is_some() {
            return Ok(is_full);
        }
        let grown = (written + ring.dropped).saturating_sub(self.snapshot_bytes);
        let mut copies = std::mem::take(&mut ring.copies);
        if grown.saturating_sub(ring.last_round) > room_in(ring.size, ring.lasting) / ROUNDS_OF_SNAPSHOTS {
            ring.last_round = grown;
            self.demand_snapshots()?;
        }
        self.save_copy_if_due(&mut copies, now, is_full)?;

        let Some(ring) = &mut self.ring else { return Ok(false) };
        ring.copies = copies;
        match &ring.shortening {
            Some(shortening) if shortening.is_ready() || ring.is_past(WAITED_FOR_AT, written) => {
                ring.finish_shortening(self.events.writer)?
            }
            None if is_full => {
                self.spaces.values_mut().for_each(|space| space.snapshots.drop_held());
                let size = ring.size;
                let room = move |lasting| room_in(size, lasting) / 100 * KEPT;
                ring.shortening = Some(self.events.writer.begin_shortening(room)?);
            }
            _ => {}
        }
        Ok(false)
    }
}

/// Files that take all of `size` must not leave no run at all.
fn room_in(size: u64, lasting: u64) -> u64 {
    size.saturating_sub(lasting).max(size / 4)
}
