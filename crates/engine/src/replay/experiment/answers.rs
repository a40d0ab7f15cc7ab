//! The recorded answers to syscalls, for a run that no longer makes them at their ticks.
//!
//! A trace does not hold a call's arguments. So a thread's next `read` gets the answer of the next `read` that this
//! thread made in the recording, if that fits its buffer, and likewise for each other syscall.

use std::sync::Arc;

use raconteur_core::model::{AddrRange, Pid, ThreadId};
use raconteur_core::trace::{Cause, Effect, Event, EventReader};
use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::replay::machine::MachineState;

/// About the most memory that they may take. An experiment that needs later ones leaves the recording.
const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Answers {
    calls: FxHashMap<(ThreadId, u32), Vec<Answer>>,
    /// The threads that were started, in order.
    pub threads: Vec<(ThreadId, Pid)>,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub result: i64,
    pub effects: Vec<Effect>,
}

/// How many answers of each kind one experiment has had.
#[derive(Default)]
pub struct Used(FxHashMap<(ThreadId, u32), usize>);

impl Answers {
    pub fn after(state: &MachineState, events: &mut EventReader) -> Result<Answers> {
        let (mut answers, mut bytes) = (Answers::default(), 0);
        events.seek(state.after_next);
        let mut next = Some(Arc::unwrap_or_clone(state.next.clone()));
        while let Some(Event { thread, cause, mut effects, .. }) = next.filter(|_| bytes < MOST_BYTES) {
            effects.retain(|effect| !matches!(effect, Effect::Input { .. } | Effect::Output { .. }));
            for effect in &effects {
                bytes += size_of::<Effect>();
                match effect {
                    Effect::Write { bytes: written, .. } => bytes += written.len(),
                    Effect::SpawnThread { thread, tid, .. } => answers.threads.push((*thread, *tid)),
                    _ => {}
                }
            }
            if let Cause::Syscall { number, result, .. } = cause {
                bytes += size_of::<Answer>();
                answers.calls.entry((thread, number)).or_default().push(Answer { result, effects });
            }
            next = events.next_event()?;
        }
        Ok(answers)
    }

    /// Uses up the thread's next answer to this syscall, if `adapt` can make it the answer to the present call.
    pub fn take(
        &self,
        used: &mut Used,
        call: (ThreadId, u32),
        adapt: impl FnOnce(&Answer) -> Option<Answer>,
    ) -> Option<Answer> {
        let count = used.0.entry(call).or_default();
        let answer = adapt(self.calls.get(&call)?.get(*count)?)?;
        *count += 1;
        Some(answer)
    }
}

impl Answer {
    pub fn of(result: i64) -> Answer {
        Answer { result, effects: Vec::new() }
    }

    pub fn error(errno: i32) -> Answer {
        Answer::of(-i64::from(errno))
    }

    /// The same answer for a call that has these buffers, which may lie elsewhere than they did.
    pub fn for_buffers(&self, buffers: &[AddrRange]) -> Option<Answer> {
        let fits = |effect: &Effect| {
            let Effect::Write { addr, bytes } = effect else { return false };
            let written = AddrRange::new(*addr, bytes.len() as u64);
            buffers.iter().any(|buffer| buffer.intersect(written) == Some(written))
        };
        match (&self.effects[..], buffers) {
            // Bytes that were read, or a whole structure, begin where the buffer does.
            ([Effect::Write { bytes, .. }], [buffer])
                if [self.result as u64, buffer.len()].contains(&(bytes.len() as u64)) =>
            {
                let effects = vec![Effect::Write { addr: buffer.start, bytes: bytes.clone() }];
                (bytes.len() as u64 <= buffer.len()).then_some(Answer { result: self.result, effects })
            }
            (effects, _) => effects.iter().all(fits).then(|| self.clone()),
        }
    }
}
