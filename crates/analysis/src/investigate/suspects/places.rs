//! Puts a step down to the user's functions. What a library does is done by the line that called it, and a
//! function that was inlined is a function like any other.

use std::rc::Rc;

use raconteur_core::keys;
use raconteur_core::model::{GuestAddr, StackFrame, Tick};
use raconteur_core::symbols::Symbols;
use rustc_hash::FxHashMap;

use crate::slice::dynamic::{ActivationId, Activations};

/// A function as it is written: its closures and its instances for other types are one with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(u32);

/// A line of the user's, at a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub function: FunctionId,
    pub pc: GuestAddr,
    /// Which of the frames at `pc`, from the innermost.
    pub level: u8,
    pub line: u32,
    pub tick: Tick,
}

pub struct Places<'a> {
    symbols: &'a Symbols,
    /// Some of the user's code has debug info. Code without it, such as the interpreter that loads it, is then a library.
    has_source: bool,
    ids: FxHashMap<(String, Option<String>), FunctionId>,
    at: FxHashMap<GuestAddr, Rc<[Place]>>,
    /// For an activation in a library, the user's call that it is in.
    callers: FxHashMap<ActivationId, Option<(Place, ActivationId)>>,
}

impl<'a> Places<'a> {
    pub fn new(symbols: &'a Symbols) -> Places<'a> {
        let has_source = symbols.debug_files().count() > symbols.unknown_variables().len();
        Places {
            symbols,
            has_source,
            ids: FxHashMap::default(),
            at: FxHashMap::default(),
            callers: FxHashMap::default(),
        }
    }

    /// The user's functions at one instruction, innermost first.
    pub fn at(&mut self, pc: GuestAddr, tick: Tick) -> impl Iterator<Item = Place> + use<> {
        let places = self.at.entry(pc).or_insert_with(|| {
            let frames =
                if self.symbols.is_user(pc, tick) { self.symbols.frames(pc, tick) } else { Vec::new() };
            let place = |(frame, level): (StackFrame, u8)| {
                let (name, next) =
                    (function_name(frame.function.as_deref()), FunctionId(self.ids.len() as u32));
                let function = *self.ids.entry((name, frame.path)).or_insert(next);
                Place { function, pc, level, line: frame.line.unwrap_or(0), tick }
            };
            let is_own = |frame: &StackFrame| frame.is_user && (frame.path.is_some() || !self.has_source);
            frames.into_iter().zip(0..=u8::MAX).filter(|(frame, _)| is_own(frame)).map(place).collect()
        });
        let places = places.clone();
        (0..places.len()).map(move |index| Place { tick, ..places[index] })
    }

    /// The innermost place of the user's for an instruction that ran in `activation`, with that place's activation.
    pub fn owner(
        &mut self,
        (pc, tick): (GuestAddr, Tick),
        activation: ActivationId,
        activations: &Activations,
    ) -> Option<(Place, ActivationId)> {
        if let Some(place) = self.at(pc, tick).next() {
            return Some((place, activation));
        }
        if let Some(&known) = self.callers.get(&activation) {
            return known;
        }
        let found = activations.outward(activation).find_map(|(call, caller)| {
            let own = self.at(call.site, call.tick).next().map(|place| Some((place, caller)));
            own.or_else(|| self.callers.get(&caller).copied())
        });
        *self.callers.entry(activation).or_insert(found.flatten())
    }

    /// Up to `count` places of the user's, innermost first, each in another function.
    pub fn stack(
        &mut self,
        at: (GuestAddr, Tick),
        activation: ActivationId,
        activations: &Activations,
        count: usize,
    ) -> Vec<Place> {
        let mut stack: Vec<Place> = Vec::new();
        let calls = activations.outward(activation).map(|(call, _)| (call.site, call.tick));
        for place in std::iter::once(at).chain(calls).flat_map(|(pc, tick)| self.at(pc, tick)) {
            if stack.len() == count {
                break;
            }
            if stack.iter().all(|inner| inner.function != place.function) {
                stack.push(place);
            }
        }
        stack
    }

    pub fn frame(&self, place: Place) -> StackFrame {
        self.symbols.frames(place.pc, place.tick).swap_remove(place.level.into())
    }

    /// The place's function, as a sentence names it.
    pub fn name(&self, place: Place) -> String {
        function_name(self.frame(place).function.as_deref())
    }
}

/// The function as it is written.
pub fn function_name(name: Option<&str>) -> String {
    let Some(name) = name else { return "the program".to_owned() };
    let name = keys::plain_function(name);
    // Closures, and the parts that an optimiser splits off.
    let suffixes =
        ["::{{closure}}", "::{closure", "::{lambda", "::{async", ".cold", ".part.", ".isra.", ".constprop."];
    let end = suffixes.iter().filter_map(|suffix| name.find(suffix)).min();
    name[..end.unwrap_or(name.len())].to_owned()
}
