//! Finds the write that ran out of one variable and into another that the crash depended on.
//!
//! It starts from the crash, and so works where the memory check lost the pointer. For each load
//! of a variable in the failure's slice, it takes the last write to that place, and follows the address of
//! that write back. If the address was taken from a variable further down, the write was an overrun:
//!
//! ```c
//! char name[8]; int *count = &total;
//! strcpy(name, input);    // The last write to `count`, through an address that came from `name`.
//! ++*count;               // The crash loads `count`.
//! ```

use std::ops::ControlFlow;

use raconteur_core::Result;
use raconteur_core::arch::MemoryOperand;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr};
use raconteur_core::symbols::runtime_names::FILLS_BUFFER;
use raconteur_core::timeline::{Hit, Probes};

use crate::MemoryWrite;
use crate::investigate::analyses::FailureSlice;
use crate::investigate::case::{Case, Variable, decode_at};
use crate::run::writes_to;
use crate::slice::{Slice, SliceMode, StepKind, ValueSource};

/// How far to each side of a write, in bytes and in ticks, the rest of its run is looked for.
const REACH: u64 = 1 << 20;
/// One store of a loop leaves gaps, if the loop is unrolled or fills one field of each element.
const LOOP_STRIDE: u64 = 64;
/// How many of the loads behind the ending are examined.
const MAX_LOADS: usize = 20;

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

/// The bytes around `write` that the same call, or the same instruction of a loop, wrote.
pub fn extent_of(case: &mut Case<'_>, write: &MemoryWrite) -> Result<AddrRange> {
    let (scene, calls) = (case.scene(write.tick)?, case.run.calls(write.tick)?);
    let is_loop = scene.user_tick == write.tick;
    let call = if is_loop {
        calls.last()
    } else {
        calls.iter().rfind(|call| {
            call.tick == scene.user_tick && (call.is_dated || call.site == scene.frame().address)
        })
    };
    let Some(&call) = call else { return Ok(write.range) };
    // What a library function writes below its return address is its own frame.
    let floor = match is_loop || call.return_slot > write.range.start {
        true => GuestAddr(write.range.start.0.saturating_sub(REACH)),
        false => call.return_slot + 8,
    };
    let probes =
        Probes { stacks: true, ..writes_to(AddrRange { start: floor, end: write.range.end + REACH }) };
    let ticks = call.tick.max(case.run.reach_back(write.tick, REACH))
        ..case.final_tick().min(case.run.reach_on(write.tick, REACH));
    let mut written = vec![write.range];
    case.run.scan(ticks, &probes, |hit, context| {
        if let Hit::Access { pc, range, .. } = hit
            && context.thread == scene.thread
        {
            if context.tick > write.tick && !context.frames().iter().rev().any(|open| open.id() == call.id())
            {
                return ControlFlow::Break(());
            }
            written.extend((!is_loop || pc == write.pc).then_some(range));
        }
        ControlFlow::Continue(())
    })?;
    Ok(run_around(write.range, written, if is_loop { LOOP_STRIDE } else { 0 }))
}

/// The earliest overrun of a variable, on the stack or else global, among what fed the ending.
pub fn fatal_overrun(case: &mut Case<'_>, on_stack: bool) -> Result<Option<Overrun>> {
    let (failure, symbols) = (case.analysis::<FailureSlice>()?, case.run.symbols);
    let is_wanted = |address, tick| match symbols.module_at(address, tick) {
        // A global needs a symbol, whose size tells whether a write went outside it.
        Some(_) => !on_stack && symbols.symbol_at(address, tick).is_some(),
        None => on_stack && address >= GuestAddr(case.final_state.registers.sp().0.saturating_sub(REACH)),
    };
    let loads = failure.loaded().filter(|&(load, tick)| is_wanted(load.start, tick)).take(MAX_LOADS);
    let (mut examined, mut earliest) = (Vec::new(), None::<Overrun>);
    for (load, tick) in Vec::from_iter(loads) {
        let Some(step) = case.walker.last_write(&mut case.run, load, tick)? else { continue };
        let (Some(range), false) = (step.store, examined.contains(&step.tick)) else { continue };
        examined.push(step.tick);
        let decoded = decode_at(&mut case.run, step.pc, step.tick)?;
        let operand = decoded.store.filter(|_| step.kind == StepKind::Instruction);
        if operand.is_some_and(|operand| names_its_place(&operand)) {
            continue;
        }
        let overrun =
            overrun(case, MemoryWrite { tick: step.tick, pc: step.pc, range }, operand, load.start)?;
        earliest = earliest.into_iter().chain(overrun).min_by_key(|overrun| overrun.write.tick);
    }
    Ok(earliest
        .filter(|overrun| overrun.buffer.as_ref().is_none_or(|buffer| buffer.function.is_some()) == on_stack))
}

/// Writes that lie side by side do not make an overrun, since `sscanf` fills two neighbours
/// like that. The pointer must have been taken from the buffer.
fn overrun(
    case: &mut Case<'_>,
    write: MemoryWrite,
    operand: Option<MemoryOperand>,
    damaged: GuestAddr,
) -> Result<Option<Overrun>> {
    let follow = |operand| case.slicer(SliceMode::Object).briefly().follow_address(&operand, write.tick);
    let base = match operand.map(follow).transpose()? {
        None => write.range.start,
        Some(Slice { source: ValueSource::AddressOf(base), .. }) => base,
        Some(_) => return overrun_from_below(case, write, damaged),
    };
    let buffer = match case.variable_at(base, write.tick)? {
        Some(buffer) if buffer.range.end <= damaged => buffer,
        Some(_) => return Ok(None),
        None => return overrun_from_below(case, write, damaged),
    };
    let (extent, victim) = (extent_of(case, &write)?, case.variable_at(damaged, write.tick)?);
    let is_inferred = !buffer.range.contains(extent.start);
    // Compilers bias the base of an indexed loop, but hardly ever onto the very start of another
    // array. And one store that fills two small neighbours is the compiler's doing too.
    let is_array = buffer.range.len() >= 2 * write.range.len();
    let is_believable = match is_inferred {
        true => is_array && buffer.range.start == base,
        false => operand.is_none() || extent != write.range || buffer.range.len() > 8,
    };
    Ok(is_believable.then_some(Overrun { write, extent, buffer: Some(buffer), victim, is_inferred }))
}

/// A copy that begins in no variable of a frame and goes on over one of them.
fn overrun_from_below(
    case: &mut Case<'_>,
    write: MemoryWrite,
    damaged: GuestAddr,
) -> Result<Option<Overrun>> {
    let is_copy = |callee: String| FILLS_BUFFER.has(&callee);
    if case.run.symbols.module_at(damaged, write.tick).is_some()
        || !case.scene(write.tick)?.callee.is_some_and(is_copy)
    {
        return Ok(None);
    }
    let extent = extent_of(case, &write)?;
    if extent.start >= damaged || case.variable_at(extent.start, write.tick)?.is_some() {
        return Ok(None);
    }
    let near = (damaged.0.saturating_sub(128)..damaged.0 + 128).step_by(4).map(GuestAddr);
    for address in near.filter(|&address| extent.contains(address)) {
        if let Some(victim) = case.variable_at(address, write.tick)? {
            let (buffer, victim) = (None, Some(victim));
            return Ok(Some(Overrun { write, extent, buffer, victim, is_inferred: false }));
        }
    }
    Ok(None)
}

/// A store to a fixed place in the frame or the module is an assignment, and cannot run over.
fn names_its_place(operand: &MemoryOperand) -> bool {
    let is_below_frame_pointer =
        operand.base == Some(Gpr::FRAME_POINTER) && (operand.displacement as i64) < 0;
    operand.index.is_none()
        && (matches!(operand.base, None | Some(Gpr::STACK_POINTER)) || is_below_frame_pointer)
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
