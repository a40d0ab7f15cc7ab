//! Searches call stacks in a time that does not grow with their depth.
//!
//! An observer may ask at every access whether some open call is the user's. Walking the stack each
//! time takes the square of a recursion's depth. So the answer for each frame, together with its
//! callers, is kept for as long as the frame is open, and only newer frames are tested.

use raconteur_core::model::{GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Context, Frame};
use rustc_hash::FxHashMap;

/// The answers of one test, for each thread's frames from the outermost on.
#[derive(Default)]
pub struct StackSearch(FxHashMap<ThreadId, Vec<Searched>>);

#[derive(Clone, Copy)]
struct Searched {
    /// A tick names one call. Its target changes as it goes through the PLT.
    call: (Tick, GuestAddr),
    found: Option<u32>,
}

impl StackSearch {
    /// The index of the innermost open call that passes `test`, which must be the same each time.
    pub fn innermost(&mut self, context: &Context<'_>, test: impl FnMut(&Frame) -> bool) -> Option<usize> {
        search(self.0.entry(context.thread).or_default(), context.frames(), test)
    }
}

fn search(
    known: &mut Vec<Searched>,
    frames: &[Frame],
    mut test: impl FnMut(&Frame) -> bool,
) -> Option<usize> {
    let is_same = |(searched, frame): (&Searched, &Frame)| searched.call == (frame.tick, frame.target);
    known.truncate(known.iter().zip(frames).rposition(is_same).map_or(0, |index| index + 1));
    for (index, frame) in frames.iter().enumerate().skip(known.len()) {
        let found = if test(frame) { Some(index as u32) } else { known.last().and_then(|outer| outer.found) };
        known.push(Searched { call: (frame.tick, frame.target), found });
    }
    known.last()?.found.map(|index| index as usize)
}

/// Remembers which instructions are the user's, for observers that ask millions of times.
pub struct UserCode<'a> {
    symbols: &'a Symbols,
    known: FxHashMap<GuestAddr, bool>,
    calls: StackSearch,
}

impl<'a> UserCode<'a> {
    pub fn new(symbols: &'a Symbols) -> UserCode<'a> {
        UserCode { symbols, known: FxHashMap::default(), calls: StackSearch::default() }
    }

    pub fn has(&mut self, pc: GuestAddr, tick: Tick) -> bool {
        *self.known.entry(pc).or_insert_with(|| self.symbols.is_user(pc, tick))
    }

    /// The index of the innermost open call that the user's code made.
    pub fn innermost_call(&mut self, context: &Context<'_>) -> Option<usize> {
        let UserCode { symbols, known, calls } = self;
        calls.innermost(context, |frame| {
            *known.entry(frame.site).or_insert_with(|| symbols.is_user(frame.site, frame.tick))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        /// Each move returns from some calls, and then makes some.
        #[test]
        fn it_answers_as_a_walk_does_and_tests_each_frame_once(
            moves in prop::collection::vec((0..4usize, prop::collection::vec(0..8u64, 0..5)), 1..40),
        ) {
            let (mut known, mut frames, mut made, mut tested) = (Vec::new(), Vec::new(), 0, 0);
            for (returns, sites) in moves {
                frames.truncate(frames.len().saturating_sub(returns));
                for site in sites {
                    made += 1;
                    frames.push(Frame::call(GuestAddr(site), GuestAddr(0), GuestAddr(0), Tick(made)));
                }
                let found = search(&mut known, &frames, |frame| {
                    tested += 1;
                    frame.site.0 == 0
                });
                prop_assert_eq!(found, frames.iter().rposition(|frame| frame.site.0 == 0));
            }
            prop_assert_eq!(tested, made);
        }
    }
}
