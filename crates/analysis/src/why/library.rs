//! The inputs of a call into a library, which the user's line sees as one operation.
//!
//! What is still wanted when the walk gets back to the call came from outside it: an argument, or memory that an
//! argument led to. So the digit that `printf` made leads to the number, and the number that `strtol` made to its text.

use std::ops::ControlFlow::{Break, Continue};

use raconteur_core::Result;
use raconteur_core::arch::{RegisterSet, Word};
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::timeline::Frame;

use super::wants::{self, Place, Wants};
use super::{Inquiry, is_constant_data};
use crate::slice::{CALLEE_FRAMES, StepKind};

/// Of a longer call, only the end is read: a few tenths of a second.
const LONGEST_CALL: u64 = 1 << 22;

impl Inquiry<'_, '_> {
    /// Takes the `inputs` of the instruction at `tick` back to the user's call that is open then, if there is one.
    /// Gives the tick, the inputs there, and whether those are all.
    pub(super) fn leave_library(
        &mut self,
        tick: Tick,
        inputs: Vec<Place>,
    ) -> Result<(Tick, Vec<Place>, bool)> {
        let Some(call) = self.library_call(tick)? else { return Ok((tick, inputs, true)) };
        if !call.is_dated {
            return Ok((tick, Vec::new(), false));
        }
        let (history, start) = (self.run.history, self.run.reach_back(tick, LONGEST_CALL).max(call.tick + 1));
        let (mut wants, mut is_whole) = (Wants::new(), start == call.tick + 1);
        inputs.into_iter().for_each(|input| wants.add(input, ()));
        let mut reached = tick;
        self.walker.walk(self.run, history.thread_at(tick), start..tick, |step, decoded| {
            reached = step.tick;
            for (place, ()) in wants.take(step, decoded.writes) {
                if step.kind != StepKind::Instruction || decoded.is_x87() {
                    is_whole = false;
                    continue;
                }
                let inputs = wants::copied_from(place, step, decoded)
                    .map_or_else(|| wants::computed_from(step, decoded), Vec::from_iter);
                for input in inputs {
                    match input {
                        // What is read from a table depends on the index.
                        Place::Memory(range) if is_constant_data(history, range.start) => {
                            wants::whole_registers(decoded.address_registers())
                                .for_each(|it| wants.add(it, ()))
                        }
                        _ => wants.add(input, ()),
                    }
                }
            }
            if wants.is_empty() { Break(()) } else { Continue(()) }
        })?;
        let mut inputs = Vec::new();
        for (place, ()) in wants.into_places() {
            if self.is_argument(place, &call, reached)? {
                inputs.push(place);
            }
        }
        // A library's own state, such as the locale, is told only if there is nothing else, as for `rand`.
        let is_state =
            |place: &Place| matches!(place, Place::Memory(range) if self.is_librarys(range.start, call.tick));
        if !inputs.iter().all(is_state) {
            inputs.retain(|place| !is_state(place));
        }
        Ok((call.tick, inputs, is_whole))
    }

    /// Whether what was wanted at `place`, when the walk had `reached` a tick, is a value that `call` was given.
    fn is_argument(&mut self, place: Place, call: &Frame, reached: Tick) -> Result<bool> {
        let is_at_call = reached <= self.run.reach_on(call.tick, 1);
        let word = match place {
            Place::Register(word, _) if !is_at_call || !RegisterSet::SCRATCH.has(word) => return Ok(false),
            Place::Register(Word::Gpr(gpr), _) => Some(self.run.registers(call.tick)?[gpr]),
            Place::Register(..) => None,
            Place::Flags => return Ok(false),
            Place::Memory(range)
                if (1..CALLEE_FRAMES).contains(&(call.return_slot + 8).offset_from(range.start)) =>
            {
                return Ok(false);
            }
            Place::Memory(range) if range.len() == 8 => self.run.number(range, call.tick)?,
            Place::Memory(_) => None,
        };
        // The address of a format or of a table is as constant as they are.
        Ok(!word.is_some_and(|word| is_constant_data(self.run.history, GuestAddr(word))))
    }

    /// Whether `address` is in the data of a library.
    pub(super) fn is_librarys(&self, address: GuestAddr, tick: Tick) -> bool {
        let module = self.run.symbols.module_at(address, tick);
        module.is_some_and(|module| self.run.symbols.user_modules().all(|user| user.range != module.range))
    }
}
