//! From one write to the whole copy or loop that it was part of, and the variable that it began in.

use std::ops::ControlFlow;

use raconteur_core::Result;
use raconteur_core::arch::MemoryOperand;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::SymbolKind;
use raconteur_core::timeline::{Hit, Probes, Watch};

use super::Case;
use super::finale::decode_at;
use crate::MemoryWrite;
use crate::slice::{Slice, SliceMode, StepKind, ValueSource};

/// How far to each side of a write, in bytes and in ticks, the rest of its run is looked for.
const REACH: u64 = 1 << 20;
/// One store of a loop leaves gaps, if the loop is unrolled or fills one field of each element.
const LOOP_STRIDE: u64 = 64;
/// How many of the loads behind the ending are examined.
const MAX_LOADS: usize = 20;
/// How many of a thread's innermost frames are searched for a variable.
const MAX_FRAMES: usize = 256;

/// The ends of the names of the library functions that fill one buffer.
const COPIES: [&str; 8] = ["cpy", "cat", "memmove", "memset", "sprintf", "gets", "read", "recv"];

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub range: AddrRange,
    /// The function that it belongs to, if it is on the stack.
    pub function: Option<String>,
}

/// A write that left one variable and changed something that the ending depended on.
pub struct Overrun {
    pub write: MemoryWrite,
    pub extent: AddrRange,
    /// `None` for one that has no fixed place in its frame: an array of variable length, or `alloca`'s.
    pub buffer: Option<Variable>,
    pub victim: Option<Variable>,
    /// It is a lone write, tied to the buffer only by the address that it was indexed from.
    pub is_inferred: bool,
}

impl Case<'_> {
    /// The bytes around `write` that the same call, or the same instruction of a loop, wrote.
    pub(super) fn extent_of(&mut self, write: &MemoryWrite) -> Result<AddrRange> {
        let (scene, calls) = (self.scene(write.tick)?, self.run.calls(write.tick)?);
        let is_loop = scene.user_tick == write.tick;
        let call =
            if is_loop { calls.last() } else { calls.iter().find(|call| call.tick == scene.user_tick) };
        let Some(&call) = call else { return Ok(write.range) };
        // What a library function writes below its return address is its own frame.
        let floor = match is_loop || call.return_slot > write.range.start {
            true => GuestAddr(write.range.start.0.saturating_sub(REACH)),
            false => call.return_slot + 8,
        };
        let watch = Watch {
            range: AddrRange { start: floor, end: write.range.end + REACH },
            reads: false,
            writes: true,
        };
        let probes = Probes { watches: vec![watch], stacks: true, ..Probes::default() };
        let ticks = call.tick.max(self.run.reach_back(write.tick, REACH))
            ..self.finale.tick.min(self.run.reach_on(write.tick, REACH));
        let mut written = vec![write.range];
        self.run.scan(ticks, &probes, |hit, context| {
            if let Hit::Access { pc, range, .. } = hit
                && context.thread == scene.thread
            {
                if context.tick > write.tick
                    && !context.frames().iter().rev().any(|open| open.tick == call.tick)
                {
                    return ControlFlow::Break(());
                }
                written.extend((!is_loop || pc == write.pc).then_some(range));
            }
            ControlFlow::Continue(())
        })?;
        Ok(run_around(write.range, written, if is_loop { LOOP_STRIDE } else { 0 }))
    }

    /// Variables of different blocks may share a place, and then the largest is taken.
    pub(super) fn variable_at(&mut self, address: GuestAddr, tick: Tick) -> Result<Option<Variable>> {
        let symbols = self.run.symbols;
        if let Some(symbol) =
            symbols.symbol_at(address, tick).filter(|symbol| symbol.kind == SymbolKind::Variable)
        {
            return Ok(Some(Variable { name: symbol.name, range: symbol.range, function: None }));
        }
        let calls = self.run.calls(tick)?;
        let mut innermost = calls.iter().enumerate().rev().take(MAX_FRAMES);
        let Some((depth, owner)) = innermost.find(|(_, call)| call.return_slot > address) else {
            return Ok(None);
        };
        let last_ran = calls.get(depth + 1).map_or(tick, |inner| inner.tick);
        let registers = self.run.registers(last_ran)?;
        let function = symbols.frames(registers.pc, last_ran).pop().and_then(|frame| frame.function);
        let variables = symbols.stack_variables(registers.pc, last_ran).into_iter().map(|variable| {
            let base = variable.base.map_or(owner.return_slot + 8, |gpr| GuestAddr(registers[gpr]));
            let range = AddrRange::new(base + variable.offset as u64, variable.size);
            Variable {
                name: variable.name,
                range,
                function: function.clone().or(Some("its function".into())),
            }
        });
        Ok(variables
            .filter(|variable| variable.range.contains(address))
            .max_by_key(|variable| variable.range.len()))
    }

    /// The earliest overrun of a variable, on the stack or else global, among what fed the ending.
    pub(super) fn fatal_overrun(&mut self, on_stack: bool) -> Result<Option<Overrun>> {
        let (culprit, symbols) = (self.culprit()?, self.run.symbols);
        let is_wanted = |address, tick| match symbols.module_at(address, tick) {
            // Only a symbol's size can tell that a write left it.
            Some(_) => !on_stack && symbols.symbol_at(address, tick).is_some(),
            None => on_stack && address >= GuestAddr(self.finale.registers.sp().0.saturating_sub(REACH)),
        };
        let loads = culprit.loads.iter().filter_map(|step| Some((step.load?, step.tick)));
        let loads: Vec<_> =
            loads.filter(|&(load, tick)| is_wanted(load.start, tick)).take(MAX_LOADS).collect();
        let (mut examined, mut earliest) = (Vec::new(), None::<Overrun>);
        for (load, tick) in loads {
            let Some(step) = self.walker.last_write(&mut self.run, load, tick)? else { continue };
            let (Some(range), false) = (step.store, examined.contains(&step.tick)) else { continue };
            examined.push(step.tick);
            let operand = decode_at(&mut self.run, step.pc, step.tick)?
                .store
                .filter(|_| step.kind == StepKind::Instruction);
            if operand.is_some_and(|operand| names_its_place(&operand)) {
                continue;
            }
            let overrun =
                self.overrun(MemoryWrite { tick: step.tick, pc: step.pc, range }, operand, load.start)?;
            earliest = earliest.into_iter().chain(overrun).min_by_key(|overrun| overrun.write.tick);
        }
        Ok(earliest.filter(|overrun| {
            overrun.buffer.as_ref().is_none_or(|buffer| buffer.function.is_some()) == on_stack
        }))
    }

    /// Writes that lie side by side do not make an overrun, since `sscanf` fills two neighbours
    /// like that. The pointer must have been taken from the buffer.
    fn overrun(
        &mut self,
        write: MemoryWrite,
        operand: Option<MemoryOperand>,
        damaged: GuestAddr,
    ) -> Result<Option<Overrun>> {
        let base = match operand
            .map(|operand| self.slicer(SliceMode::Object).briefly().follow_address(&operand, write.tick))
            .transpose()?
        {
            None => write.range.start,
            Some(Slice { source: ValueSource::AddressOf(base), .. }) => base,
            Some(_) => return self.overrun_from_below(write, damaged),
        };
        let buffer = match self.variable_at(base, write.tick)? {
            Some(buffer) if buffer.range.end <= damaged => buffer,
            Some(_) => return Ok(None),
            None => return self.overrun_from_below(write, damaged),
        };
        let (extent, victim) = (self.extent_of(&write)?, self.variable_at(damaged, write.tick)?);
        let is_inferred = !buffer.range.contains(extent.start);
        // Compilers bias the base of an indexed loop, but hardly ever onto the very start of another
        // array. And one store that fills two small neighbours is their doing too.
        let is_array = buffer.range.len() >= 2 * write.range.len();
        let is_believable = match is_inferred {
            true => is_array && buffer.range.start == base,
            false => operand.is_none() || extent != write.range || buffer.range.len() > 8,
        };
        Ok(is_believable.then_some(Overrun { write, extent, buffer: Some(buffer), victim, is_inferred }))
    }

    /// A copy that begins in no variable of a frame and goes on over one of them.
    fn overrun_from_below(&mut self, write: MemoryWrite, damaged: GuestAddr) -> Result<Option<Overrun>> {
        let is_copy = |callee: String| COPIES.iter().any(|name| callee.ends_with(name));
        if self.run.symbols.module_at(damaged, write.tick).is_some()
            || !self.scene(write.tick)?.callee.is_some_and(is_copy)
        {
            return Ok(None);
        }
        let extent = self.extent_of(&write)?;
        if extent.start >= damaged || self.variable_at(extent.start, write.tick)?.is_some() {
            return Ok(None);
        }
        let near = (damaged.0.saturating_sub(128)..damaged.0 + 128).step_by(4).map(GuestAddr);
        for address in near.filter(|&address| extent.contains(address)) {
            if let Some(victim) = self.variable_at(address, write.tick)? {
                return Ok(Some(Overrun {
                    write,
                    extent,
                    buffer: None,
                    victim: Some(victim),
                    is_inferred: false,
                }));
            }
        }
        Ok(None)
    }
}

/// A store to a fixed place in the frame or the module is an assignment, and cannot run over.
fn names_its_place(operand: &MemoryOperand) -> bool {
    let is_below_frame_pointer = operand.base == Some(Gpr::Rbp) && (operand.displacement as i64) < 0;
    operand.index.is_none() && (matches!(operand.base, None | Some(Gpr::Rsp)) || is_below_frame_pointer)
}

/// The stretch of `written` that holds `seed`, where gaps of up to `stride` do not count.
fn run_around(seed: AddrRange, mut written: Vec<AddrRange>, stride: u64) -> AddrRange {
    written.sort_unstable_by_key(|range| range.start);
    let mut run = written[0];
    for range in written {
        if range.start.offset_from(run.end) <= stride {
            run = run.hull(range);
        } else if run.overlaps(seed) {
            break;
        } else {
            run = range;
        }
    }
    run
}
