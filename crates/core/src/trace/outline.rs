//! A busy server makes millions of events a minute, and few of them change its mappings or its threads. Opening a
//! trace needs only those few. So a chunk of events may be followed by its *outline*: a copy of just those events,
//! without the bytes that they wrote.

use super::{Cause, Effect, Event};

/// An outline is stored only if it is at most this fraction of its chunk, and saves reading this many bytes.
const MOST_SHARE: usize = 2;
const LEAST_SAVING: usize = 4 << 10;

/// The encoded events of one stream that are to be its next chunk.
#[derive(Default)]
pub struct PendingEvents {
    pub events: Vec<u8>,
    outline: Vec<u8>,
}

impl PendingEvents {
    /// Says whether it could be encoded.
    pub fn push(&mut self, event: &Event) -> bool {
        postcard::to_io(event, &mut self.events).is_ok()
            && outline_of(event).is_none_or(|outline| postcard::to_io(&outline, &mut self.outline).is_ok())
    }

    pub fn lengths(&self) -> (usize, usize) {
        (self.events.len(), self.outline.len())
    }

    pub fn truncate(&mut self, (events, outline): (usize, usize)) {
        self.events.truncate(events);
        self.outline.truncate(outline);
    }

    pub fn outline(&self) -> Option<&[u8]> {
        let (events, outline) = self.lengths();
        (outline <= events / MOST_SHARE && events - outline >= LEAST_SAVING).then_some(&self.outline)
    }
}

/// What [`History::read`](super::History::read) needs of an event, if anything.
fn outline_of(event: &Event) -> Option<Event> {
    let is_kept = |effect: &&Effect| match effect {
        Effect::Write { .. } => matches!(event.cause, Cause::End { .. }),
        Effect::Map(_) | Effect::Unmap(_) | Effect::Protect { .. } | Effect::Remap { .. } => true,
        Effect::SpawnThread { .. } | Effect::ExitThread(_) => true,
        Effect::Output { .. } | Effect::Declined(_) => true,
        Effect::Zero(_) | Effect::Register(..) | Effect::Registers(_) | Effect::VectorState(_) => false,
        Effect::Input { .. } | Effect::Written(_) | Effect::RrSpan(_) => false,
    };
    let effects: Vec<_> = event.effects.iter().filter(is_kept).cloned().collect();
    let is_plain = matches!(
        event.cause,
        Cause::Syscall { .. } | Cause::Instruction { .. } | Cause::PartialRepeat { .. } | Cause::External
    );
    (!is_plain || !effects.is_empty()).then(|| Event { cause: event.cause.clone(), effects, ..*event })
}
