//! A thread's open calls, as the frames that a person is shown.

use crate::model::{GuestAddr, StackFrame, Tick};
use crate::symbols::Symbols;
use crate::symbols::runtime_names::MAIN;
use crate::timeline::Frame;

pub struct ShadowStack {
    pub tick: Tick,
    pub pc: GuestAddr,
    /// Outermost first.
    pub calls: Vec<Frame>,
}

#[derive(Clone)]
pub struct Row {
    pub frame: StackFrame,
    /// How many calls are open in this frame's activation.
    pub depth: usize,
    /// How many inlined functions at this address lie inside this one.
    pub inner: usize,
    /// When the frame's instruction was about to run.
    pub tick: Tick,
}

impl ShadowStack {
    /// The innermost frame of the user's.
    pub fn user_row(&self, symbols: &Symbols) -> Option<Row> {
        self.rows(symbols).find(|row| row.frame.is_user)
    }

    /// The frames, innermost first, down to `main`.
    pub fn rows<'a>(&'a self, symbols: &'a Symbols) -> impl Iterator<Item = Row> + 'a {
        let is_main = |pc| symbols.symbol_at(pc, self.tick).is_some_and(|symbol| symbol.name == MAIN);
        // The C runtime reaches `main` in a few calls.
        let startup =
            self.calls.iter().take(8).position(|call| is_main(call.target)).map_or(0, |call| call + 1);
        let callers = self.calls.iter().enumerate().skip(startup).rev().filter(|(_, call)| {
            // A jump through the PLT or within a library is plumbing; the user's own is a call.
            !call.tail_jump || symbols.is_user(call.site, call.tick)
        });
        let callers = callers.map(|(depth, call)| (depth, call.site, call.tick));
        let places = std::iter::once((self.calls.len(), self.pc, self.tick)).chain(callers);
        places.flat_map(|(depth, pc, tick)| {
            let frames = symbols.frames(pc, tick).into_iter().enumerate();
            frames.map(move |(inner, frame)| Row { frame, depth, inner, tick })
        })
    }
}
