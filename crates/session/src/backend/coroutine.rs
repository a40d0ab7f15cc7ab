//! One call of a Rust `async` body or a C++ coroutine, over the many times that it is resumed.
//!
//! It is known by its function and the address of its frame, which cannot move once it has run. A later call may
//! have both again, so a few bytes of the frame serve as a *marker* that this call is still alive: the state in
//! Rust, and the function's address in C++.

use std::ops::Range;

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Direction, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::{CoroutineCode, CoroutineLayout, FIRST_SUSPENDED, UNRESUMED};
use raconteur_core::timeline::{Binary, Context, Hit, Op, Predicate, Probes, Watch};

/// A body reads its state as soon as its stack frame is made, which for a large one takes a loop.
const DISPATCH_INSTRUCTIONS: u64 = 10_000;
/// A handle points to a frame, and the promise lies this far into it, after two functions.
const PROMISE_OFFSET: u64 = 16;
/// So much of a promise is searched for a handle. The rest is a result.
const MOST_PROMISE_BYTES: u64 = 4096;

#[derive(Clone, Debug)]
pub struct Coroutine {
    pub code: CoroutineCode,
    pub frame: GuestAddr,
    /// Where its function is given the frame.
    register: Gpr,
}

/// What next becomes of a coroutine.
#[derive(Clone, Copy)]
pub enum Fate {
    /// Its function's first instruction is about to run.
    Resumed(Tick),
    /// It finishes, or its memory is used for something else.
    Ended(Tick),
}

impl Coroutine {
    /// The one that is resumed at `tick`, where `code` is entered.
    pub fn resumed_at(run: &mut Run<'_>, code: CoroutineCode, tick: Tick) -> Result<Option<Coroutine>> {
        let registers = run.registers(tick)?;
        let [first, second] = [Gpr::CALL_ARGUMENTS[0], Gpr::CALL_ARGUMENTS[1]].map(|register| Coroutine {
            code: code.clone(),
            frame: GuestAddr(registers[register]),
            register,
        });
        if !first.is_rust() {
            return Ok(Some(first));
        }
        // A large result is returned through the first argument, and then the frame is the second.
        let candidates = [first, second];
        let watches = candidates.iter().map(|it| Watch { range: it.marker(), reads: true, writes: false });
        let probes = Probes { watches: watches.collect(), ..Probes::default() };
        let pick = |hit: Hit<'_>, _: &mut Context<'_>| match hit {
            Hit::Access { range, .. } => candidates.iter().find(|it| it.marker() == range).cloned(),
            _ => None,
        };
        let soon = tick..run.reach_on(tick, DISPATCH_INSTRUCTIONS).min(run.end());
        Ok(run.find((soon, Direction::Forward), &probes, 1, pick)?.pop())
    }

    /// The C++ coroutine whose frame is at `frame`, if one is there that can be resumed.
    pub fn in_frame(run: &mut Run<'_>, frame: GuestAddr, tick: Tick) -> Result<Option<Coroutine>> {
        let entry = run.word(frame, tick)?.map(GuestAddr);
        let entry = entry.filter(|&entry| run.symbols.resumes_cxx_coroutine(entry, tick));
        let code = entry.and_then(|entry| code_around(run, entry, tick).filter(|code| code.entry == entry));
        Ok(code.map(|code| Coroutine::with_frame(code, frame)))
    }

    /// For C++.
    pub fn with_frame(code: CoroutineCode, frame: GuestAddr) -> Coroutine {
        Coroutine { code, frame, register: Gpr::CALL_ARGUMENTS[0] }
    }

    pub fn is_alive(&self, run: &mut Run<'_>, tick: Tick) -> Result<bool> {
        Ok(run.number(self.marker(), tick)?.is_some_and(|marker| match self.is_rust() {
            true => marker == UNRESUMED || marker >= FIRST_SUSPENDED,
            false => marker == self.code.entry.0,
        }))
    }

    /// The first thing to become of it in `range`. A resumption at the very start does not count.
    pub fn fate(&self, run: &mut Run<'_>, mut range: Range<Tick>) -> Result<Option<Fate>> {
        let start = range.start;
        while !range.is_empty() {
            let Some(fate) = self.nearest(run, (range.clone(), Direction::Forward), true)? else { break };
            range.start = match fate {
                Fate::Resumed(tick) if tick == start => tick + 1,
                Fate::Ended(tick) if self.is_suspended_rust(run, tick + 1)? => tick + 1,
                fate => return Ok(Some(fate)),
            };
        }
        Ok(None)
    }

    /// The resumption before the one at `resumed`, unless that is the first.
    pub fn resumed_before(&self, run: &mut Run<'_>, resumed: Tick) -> Result<Option<Tick>> {
        if self.is_rust() && !self.is_suspended_rust(run, resumed)? {
            return Ok(None);
        }
        Ok(match self.nearest(run, (Tick::ZERO..resumed, Direction::Backward), !self.is_rust())? {
            Some(Fate::Resumed(tick)) => Some(tick),
            _ => None,
        })
    }

    /// The addresses in its promise that may be the frames of other coroutines. Libraries keep there the handle of
    /// the one that awaits it, or a pointer to that one's promise.
    pub fn handles_in_promise(&self, run: &mut Run<'_>, tick: Tick) -> Result<Vec<GuestAddr>> {
        let CoroutineLayout::Cxx { promise: Some(promise), .. } = &self.code.layout else {
            return Ok(Vec::new());
        };
        let length = (promise.end - promise.start).min(MOST_PROMISE_BYTES);
        let bytes = run.bytes(AddrRange::new(self.frame + promise.start, length), tick)?;
        let words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let frames = words.flat_map(|word| [word, word.saturating_sub(PROMISE_OFFSET)]).map(GuestAddr);
        Ok(frames.filter(|&frame| frame != self.frame).collect())
    }

    /// The C++ coroutine that awaits it.
    pub fn waiter(&self, run: &mut Run<'_>, tick: Tick) -> Result<Option<Coroutine>> {
        for frame in self.handles_in_promise(run, tick)? {
            if let Some(waiter) = Coroutine::in_frame(run, frame, tick)? {
                return Ok(Some(waiter));
            }
        }
        Ok(None)
    }

    /// The nearest resumption, or if asked for, write to the marker.
    fn nearest(
        &self,
        run: &mut Run<'_>,
        range: (Range<Tick>, Direction),
        watches_marker: bool,
    ) -> Result<Option<Fate>> {
        let (entry, marker) = (self.code.entry, Watch { range: self.marker(), reads: false, writes: true });
        let probes = Probes {
            executed: vec![entry],
            unless_false: Vec::from_iter(register_is(self.register, self.frame).map(|test| (entry, test))),
            watches: Vec::from_iter(watches_marker.then_some(marker)),
            ..Probes::default()
        };
        let pick = |hit: Hit<'_>, context: &mut Context<'_>| match hit {
            Hit::Executed { registers } if registers[self.register] == self.frame.0 => {
                Some(Fate::Resumed(context.tick))
            }
            Hit::Access { writes: true, .. } => Some(Fate::Ended(context.tick)),
            _ => None,
        };
        Ok(run.find(range, &probes, 1, pick)?.pop())
    }

    fn is_suspended_rust(&self, run: &mut Run<'_>, tick: Tick) -> Result<bool> {
        Ok(self.is_rust() && run.number(self.marker(), tick)? >= Some(FIRST_SUSPENDED))
    }

    fn is_rust(&self) -> bool {
        matches!(self.code.layout, CoroutineLayout::Rust { .. })
    }

    fn marker(&self) -> AddrRange {
        match &self.code.layout {
            CoroutineLayout::Rust { state } => {
                AddrRange::new(self.frame + state.start, state.end - state.start)
            }
            CoroutineLayout::Cxx { .. } => AddrRange::new(self.frame, 8),
        }
    }
}

/// The coroutine that the function around `pc` resumes, whatever is inlined there.
pub fn code_around(run: &Run<'_>, pc: GuestAddr, tick: Tick) -> Option<CoroutineCode> {
    run.symbols.coroutine_at(pc, run.symbols.frames(pc, tick).len() - 1, tick)
}

pub fn register_is(register: Gpr, value: GuestAddr) -> Option<Predicate> {
    Predicate::new(vec![Op::Register(register), Op::Constant(value.0), Op::Binary(Binary::Equal), Op::End])
}
