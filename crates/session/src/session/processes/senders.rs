//! Takes `origin` on from a read to the write that fed it, in this process or another.

use raconteur_analysis::Run;
use raconteur_analysis::slice::{OriginStep, Slice, ValueLocation, ValueSource};
use raconteur_core::model::{AddrRange, Site, Tick};
use raconteur_core::trace::{Sender, Trace, sender_of};

use crate::session::{Origin, Result, Session};

/// A value that two processes pass back and forth could lead on for as long as the run.
const MOST_CROSSINGS: usize = 32;

/// The read at which a trail ends.
pub struct Received {
    tick: Tick,
    range: AddrRange,
    bytes: Vec<u8>,
}

impl Received {
    pub fn at_end_of(slice: &Slice, run: &mut Run<'_>) -> Result<Option<Received>> {
        let last = slice.transfers.last().filter(|_| matches!(slice.source, ValueSource::Kernel));
        let Some((tick, range)) = last.and_then(|transfer| Some((transfer.step.tick, transfer.to?))) else {
            return Ok(None);
        };
        Ok(Some(Received { tick, range, bytes: run.bytes(range, tick + 1)? }))
    }
}

impl Session {
    /// Adds to `origin` what came before the read at which it ends, for as long as the run itself sent the bytes.
    pub(in crate::session) async fn follow_senders(
        &mut self,
        origin: &mut Origin,
        mut read: Option<Received>,
    ) -> Result<()> {
        let (trace, home) =
            self.replay("`origin`").map(|replay| (replay.trace().clone(), replay.stream()))?;
        let mut reader = home;
        for crossings in 0.. {
            let Some((received, source)) = read.take().zip(origin.input.as_ref().map(|it| it.source.clone()))
            else {
                break;
            };
            let sender = sender_of(&trace, reader, received.tick, received.range)?;
            let Some(sender) = sender.filter(|_| crossings < MOST_CROSSINGS) else {
                add_caveat(origin, why_not_followed(&trace, &source, sender.is_some()));
                break;
            };
            let is_own = trace.owner_of(home, sender.tick) == sender.stream;
            let mut other = if is_own { None } else { Some(self.beside(sender.stream)?) };
            let writer = other.as_mut().unwrap_or(&mut *self);
            let Some(site) = writer.site_of_sending(sender, &received).await? else { break };
            let (mut earlier, next) =
                writer.origin_of(ValueLocation::Memory(sender.range), sender.tick, None).await?;
            earlier.steps.insert(0, OriginStep::new(site, sender.tick, format!("written to {source}")));
            if !is_own {
                let pid = trace.stream(sender.stream)?.header.pid;
                earlier
                    .steps
                    .iter_mut()
                    .for_each(|step| (step.pid, step.program) = (Some(pid), Some(sender.stream.0)));
                // Their ticks and ids would be taken for this process's. The last step names them.
                (earlier.reasons, earlier.more) = (Vec::new(), false);
            }
            let is_split = sender.range.len() < received.range.len();
            add_caveat(
                origin,
                is_split.then(|| "Its bytes were sent in pieces, and this follows the first.".into()),
            );
            origin.steps.append(&mut earlier.steps);
            (origin.input, origin.reasons, origin.more, origin.omitted) =
                (earlier.input, earlier.reasons, earlier.more, origin.omitted + earlier.omitted);
            (reader, read) = (if is_own { home } else { sender.stream }, next);
        }
        Ok(())
    }

    /// For `why`, which keeps to one process: where another one wrote what this one has `read`.
    pub(in crate::session) async fn note_on_sender(
        &mut self,
        read: Option<Received>,
    ) -> Result<Option<String>> {
        let (replay, Some(received)) = (self.replay("`why`")?, read) else { return Ok(None) };
        let Some(sender) = sender_of(replay.trace(), replay.stream(), received.tick, received.range)? else {
            return Ok(None);
        };
        let (site, Sender { tick, stream, .. }) =
            (self.beside(sender.stream)?.site_of_sending(sender, &received).await?, sender);
        Ok(site.map(|site| {
            format!("written at {site}, at tick {tick} of program {}; `origin` goes on there", stream.0)
        }))
    }

    /// `None` if the writer had other bytes than were read, as when something outside the run has changed a file.
    async fn site_of_sending(&self, sender: Sender, received: &Received) -> Result<Option<Site>> {
        let look = move |mut run: Run<'_>| {
            Ok((run.bytes(sender.range, sender.tick)?, run.site_frame(sender.tick)?.1))
        };
        let (sent, frame) = self.replay("`origin`")?.query(&self.progress, look).await?;
        Ok((!sent.is_empty() && received.bytes.starts_with(&sent)).then_some(frame.site))
    }
}

/// Nothing for a file, which is usually the run's input.
fn why_not_followed(trace: &Trace, source: &str, is_too_far: bool) -> Option<String> {
    let is_channel = source.starts_with("pipe:") || source.starts_with("socket:");
    let why = match () {
        () if is_too_far => {
            "The value was sent to and fro more often than is followed; `seek` to the last step and ask again."
        }
        () if !is_channel || trace.streams().len() == 1 => return None,
        () if trace.has_io_calls() => {
            "Its writer is not known: it is outside the run, or several calls used that at once, or the bytes were spliced."
        }
        () => {
            "Its writer is not known, since a trace of rr's or of raconteur 0.1.0 does not say; record it again."
        }
    };
    Some(why.to_owned())
}

fn add_caveat(origin: &mut Origin, more: Option<String>) {
    origin.caveat =
        origin.caveat.take().into_iter().chain(more).reduce(|earlier, more| format!("{earlier} {more}"));
}
