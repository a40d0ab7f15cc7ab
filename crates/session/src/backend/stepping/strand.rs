//! Whose instructions a move looks at.

use std::ops::Range;

use raconteur_analysis::Run;
use raconteur_core::model::{GuestAddr, ThreadId, Tick};
use raconteur_core::timeline::{Context, Frame};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strand {
    /// Whichever thread runs. It only suits a search for the user's code.
    Any,
    /// All that a thread runs.
    Thread(ThreadId),
    /// What a thread runs outside any fiber.
    OwnStack(ThreadId),
    /// The fiber that was started at this tick, on any thread.
    Fiber(Tick),
    /// The goroutine that the runtime describes at this address, on any thread.
    Goroutine(GuestAddr),
}

impl Strand {
    /// The stack that `calls` are on.
    pub fn of(calls: &[Frame], thread: ThreadId) -> Strand {
        calls
            .first()
            .filter(|start| start.tail_jump)
            .map_or(Strand::OwnStack(thread), |start| Strand::Fiber(start.tick))
    }

    /// A goroutine is told by a register, which only a breakpoint's hit has.
    pub fn runs(self, context: &Context<'_>) -> bool {
        match self {
            Strand::Any | Strand::Goroutine(_) => true,
            Strand::Thread(thread) => thread == context.thread,
            Strand::OwnStack(_) | Strand::Fiber(_) => self == Strand::of(context.frames(), context.thread),
        }
    }

    /// The ticks at which it may run.
    pub fn life(self, run: &Run<'_>) -> Range<Tick> {
        match self {
            Strand::Thread(thread) | Strand::OwnStack(thread) => {
                let life = run.history.life_of(thread);
                life.start..life.end.min(run.end())
            }
            Strand::Fiber(start) => start..run.end(),
            Strand::Any | Strand::Goroutine(_) => run.history.start..run.end(),
        }
    }
}
