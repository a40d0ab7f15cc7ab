//! The operands of one run of one line.
//!
//! The walk goes back through the call that the line is in, and passes over the calls that it made. A value is
//! followed through copies, and through the compiler's temporaries on the stack. It is an *operand* once it is
//! loaded from other memory, comes out of a call, or was computed by another line or by an earlier turn of a loop.

use std::ops::ControlFlow::{self, Break, Continue};

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, RED_ZONE, RegisterSet, Word, sets_frame_pointer, xsave_offset};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::trace::History;
use rustc_hash::FxHashSet;

use super::wants::{self, Place, Wants};
use super::{Inquiry, Operands, is_constant_data};
use crate::slice::{ExecutedStep, StepKind, ValueLocation};

/// What is still wanted this many instructions back is an operand, with no more known of it.
const REACH: u64 = 1 << 19;
/// Of a longer operand, such as a text, only these first bytes are kept.
const KEPT_BYTES: u64 = 64;

/// A value that a line computed with.
#[derive(Clone, Debug)]
pub struct Operand {
    /// Where it lay at `tick`, when the line used it.
    pub place: ValueLocation,
    pub tick: Tick,
    pub bytes: Vec<u8>,
    pub is_float: bool,
    pub maker: Maker,
}

/// Where an operand came from, as far as the walk went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Maker {
    /// The line itself loaded it from its place.
    Load,
    /// Another line loaded it from here, at this tick.
    EarlierLoad(AddrRange, Tick),
    /// This function returned it.
    Call(String),
    /// This function wrote it to memory, as a part of a struct that it returned, say.
    PartOfResult(String),
    /// Another line computed it at this tick.
    Line(Tick),
    /// Another line gave it as a constant. It is worth telling only if a variable holds it.
    Constant,
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only through copies.
    Copies,
    /// Through what the line computed too.
    Line,
}

/// Where and when a computation read the value that is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Use {
    place: Place,
    tick: Tick,
    is_float: bool,
}

/// A line, as its file and number. Without debug info all of a function is one line.
type Line = Option<(Option<String>, Option<u32>)>;

struct Walk<'a> {
    symbols: &'a Symbols,
    history: &'a History,
    depth: Depth,
    line: Line,
    frame: FrameLayout,
    wants: Wants<Use>,
    found: Vec<(Use, Maker)>,
    /// How many calls deep the walk is, and the values that the outermost of them made.
    open_calls: u32,
    results: Vec<(Place, Use)>,
    seen: FxHashSet<GuestAddr>,
    later_pc: GuestAddr,
    is_partial: bool,
}

struct FrameLayout {
    extent: AddrRange,
    variables: Vec<AddrRange>,
    keeps_frame_pointer: bool,
}

impl Inquiry<'_, '_> {
    /// The operands behind the `inputs` of the instruction at `tick`.
    pub(super) fn statement(&mut self, tick: Tick, inputs: Vec<Place>, depth: Depth) -> Result<Operands> {
        let (symbols, history, pc) = (self.run.symbols, self.run.history, self.run.registers(tick)?.pc);
        let mut walk = Walk {
            symbols,
            history,
            depth,
            line: line_at(symbols, pc, tick),
            frame: self.frame_layout(tick)?,
            wants: Wants::new(),
            found: Vec::new(),
            open_calls: 0,
            results: Vec::new(),
            seen: FxHashSet::from_iter([pc]),
            later_pc: pc,
            is_partial: false,
        };
        walk.use_all(inputs, tick, &self.walker.code.at(pc, tick).clone());
        if !walk.wants.is_empty() {
            let ticks = self.run.reach_back(tick, REACH)..tick;
            self.walker
                .walk(self.run, history.thread_at(tick), ticks, |step, decoded| walk.pass(step, decoded))?;
        }
        let Walk { wants, results, mut found, is_partial, .. } = walk;
        let rest = wants.into_places().into_iter().chain(results).map(|(_, used)| used);
        found.extend(rest.map(|used| (used, Maker::Unknown)));
        found.sort_by_key(|(used, _)| used.tick);
        let mut items: Vec<Operand> = Vec::new();
        for (used, maker) in found.into_iter().filter(|(used, _)| used.place != Place::Flags) {
            let mut operand = self.read_operand(used.place, used.tick, maker)?;
            operand.is_float |= used.is_float;
            if !items.iter().any(|known| (known.place, &known.bytes) == (operand.place, &operand.bytes)) {
                items.push(operand);
            }
        }
        Ok(Operands { items, is_partial, is_blurred: false })
    }

    pub(super) fn read_operand(&mut self, place: Place, tick: Tick, maker: Maker) -> Result<Operand> {
        let thread = self.run.history.thread_at(tick);
        let (place, bytes) = match place {
            Place::Memory(range) => {
                let kept = AddrRange::new(range.start, range.len().min(KEPT_BYTES));
                (ValueLocation::Memory(range), self.run.bytes(kept, tick)?)
            }
            Place::Register(word, mask) => {
                let (byte, end) = (mask.trailing_zeros() as usize, 8 - mask.leading_zeros() as usize);
                let bytes = self.register_bytes(word, tick)?.get(byte..end).unwrap_or_default().to_vec();
                (ValueLocation::Register { thread, word, byte: byte as u8, width: (end - byte) as u8 }, bytes)
            }
            Place::Flags => (ValueLocation::Memory(AddrRange::new(GuestAddr(0), 0)), Vec::new()),
        };
        let is_float = matches!(place, ValueLocation::Register { word: Word::Vector(..), .. });
        Ok(Operand { place, tick, bytes, is_float, maker })
    }

    fn register_bytes(&mut self, word: Word, tick: Tick) -> Result<Vec<u8>> {
        let thread = self.run.history.thread_at(tick);
        Ok(match word {
            Word::Gpr(gpr) => self.run.registers(tick)?[gpr].to_le_bytes().to_vec(),
            Word::Vector(vector, lane @ ..2) => {
                let state = self.run.state_at(tick)?.vector_state(thread)?;
                let start = xsave_offset(vector).map(|offset| offset + 8 * usize::from(lane));
                start.and_then(|start| state.get(start..start + 8)).unwrap_or_default().to_vec()
            }
            _ => Vec::new(),
        })
    }

    fn frame_layout(&mut self, tick: Tick) -> Result<FrameLayout> {
        let (symbols, registers) = (self.run.symbols, self.run.registers(tick)?);
        let top = self.run.undated_calls(tick)?.last().map_or(registers.sp(), |call| call.return_slot);
        let variables = symbols.stack_variables(registers.pc, tick).into_iter().filter(|it| it.is_in_scope);
        let variables = variables.map(|variable| {
            let base = variable.base.map_or(top + 8, |gpr| GuestAddr(registers[gpr]));
            AddrRange::new(base + variable.offset as u64, variable.size)
        });
        let code = symbols.extent_at(registers.pc, tick).and_then(|code| symbols.file_bytes(code, tick));
        Ok(FrameLayout {
            extent: AddrRange { start: GuestAddr(registers.sp().0.saturating_sub(RED_ZONE)), end: top },
            variables: variables.collect(),
            keeps_frame_pointer: code.is_some_and(sets_frame_pointer) && registers.frame_pointer() + 8 == top,
        })
    }
}

fn line_at(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> Line {
    symbols.frames(pc, tick).into_iter().find(|frame| frame.is_user).map(|frame| (frame.path, frame.line))
}

impl Walk<'_> {
    fn pass(&mut self, step: &ExecutedStep, decoded: &Decoded) -> ControlFlow<()> {
        let later_pc = std::mem::replace(&mut self.later_pc, step.pc);
        self.open_calls += u32::from(decoded.is_return());
        if self.open_calls > 0 {
            // A callee gives the other registers back as it found them.
            let written = decoded.writes.without(decoded.writes.without(RegisterSet::SCRATCH));
            self.results.extend(self.wants.take(step, written));
            self.open_calls -= u32::from(decoded.is_call());
            if self.open_calls == 0 {
                let callee = self.symbols.callee(step.pc, later_pc, step.tick);
                self.found.extend(self.results.drain(..).map(|(place, used)| {
                    let maker =
                        if matches!(place, Place::Memory(_)) { Maker::PartOfResult } else { Maker::Call };
                    (used, callee.clone().map_or(Maker::Unknown, maker))
                }));
            }
        } else if decoded.is_call() || !self.seen.insert(step.pc) {
            return Break(());
        } else {
            for (place, used) in self.wants.take(step, decoded.writes) {
                self.cross(place, used, step, decoded);
            }
        }
        if self.wants.is_empty() && self.results.is_empty() { Break(()) } else { Continue(()) }
    }

    /// `step` wrote the value that is wanted for `used` to `place`.
    fn cross(&mut self, place: Place, used: Use, step: &ExecutedStep, decoded: &Decoded) {
        let is_own = line_at(self.symbols, step.pc, step.tick) == self.line;
        self.is_partial |= decoded.is_x87();
        match wants::copied_from(place, step, decoded) {
            _ if step.kind != StepKind::Instruction => self.found.push((used, Maker::Unknown)),
            Some(Some(Place::Memory(range))) if !self.is_temporary(range) => match is_own {
                _ if self.is_unnamed_constant(range, step.tick) => self.use_index(step.tick, decoded),
                true => {
                    let is_float = used.is_float && decoded.load.is_some_and(|load| load.size >= 4);
                    self.found
                        .push((Use { place: Place::Memory(range), tick: step.tick, is_float }, Maker::Load))
                }
                false => self.found.push((used, Maker::EarlierLoad(range, step.tick))),
            },
            Some(Some(earlier)) => self.want(earlier, used),
            Some(None) if is_own => {}
            Some(None) => self.found.push((used, Maker::Constant)),
            // A test belongs to the line that acts on it, wherever the compiler says that it lies.
            None if place == Place::Flags || (is_own && self.depth == Depth::Line) => {
                self.use_all(wants::computed_from(step, decoded), step.tick, decoded)
            }
            None if wants::computed_from(step, decoded).is_empty() => {
                self.found.push((used, Maker::Constant))
            }
            None => self.found.push((used, Maker::Line(step.tick))),
        }
    }

    /// The instruction at `tick` computes with `inputs`.
    fn use_all(&mut self, inputs: Vec<Place>, tick: Tick, decoded: &Decoded) {
        for place in inputs {
            let is_float = match place {
                Place::Memory(_) => decoded.is_scalar_float(),
                _ => matches!(place, Place::Register(Word::Vector(..), _)),
            };
            let used = Use { place, tick, is_float };
            match place {
                Place::Memory(range) if self.is_unnamed_constant(range, tick) => {
                    self.use_index(tick, decoded)
                }
                Place::Memory(range) if !self.is_temporary(range) => self.found.push((used, Maker::Load)),
                _ => self.want(place, used),
            }
        }
    }

    fn want(&mut self, place: Place, used: Use) {
        let is_frame_pointer = matches!(place, Place::Register(Word::Gpr(Gpr::FRAME_POINTER), _));
        if !(is_frame_pointer && self.frame.keeps_frame_pointer) {
            self.wants.add(place, used);
        }
    }

    /// Whether `range` is a slot of this frame that no variable has.
    fn is_temporary(&self, range: AddrRange) -> bool {
        let has_lines = self.line.as_ref().is_some_and(|(_, line)| line.is_some());
        has_lines
            && self.frame.extent.contains(range.start)
            && !self.frame.variables.iter().any(|it| it.overlaps(range))
    }

    /// Whether `range` holds a literal, such as a `double`, or lies in the compiler's table for a `switch`.
    fn is_unnamed_constant(&self, range: AddrRange, tick: Tick) -> bool {
        is_constant_data(self.history, range.start) && self.symbols.extent_at(range.start, tick).is_none()
    }

    /// What is read from such a table depends on the index.
    fn use_index(&mut self, tick: Tick, decoded: &Decoded) {
        if !decoded.is_call() {
            self.use_all(wants::whole_registers(decoded.address_registers()).collect(), tick, decoded);
        }
    }
}
