//! Finds the accesses that left a variable on the stack, or a global.
//!
//! The memory check notes each address that the user's code takes, and for each instruction or library
//! call the *span* of the accesses that it made through that address. What remains is to tell which
//! variable was meant. The address itself does not say, since compilers move a loop's base off its array.
//! So the variable is the one in which the span begins, or in unoptimised code the one that is indexed by
//! name. A span that goes on outside it is an error:
//!
//! ```c
//! int counts[4];
//! for (int i = 0; i <= 4; i++) counts[i] = 0;    // One store spans 20 bytes, and begins in `counts`.
//! ```

use std::rc::Rc;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Coverage, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::runtime_names::ASAN_INIT;
use raconteur_core::symbols::{StackVariable, SymbolKind, file_holds};
use rustc_hash::{FxHashMap, FxHashSet};

use super::checked_memory::CheckedMemory;
use super::failure_slice::FailureSlice;
use super::unended_strings::confirm_overread;
use crate::heap::{AccessSpan, Storage};
use crate::investigate::case::{Analysis, Case, Variable};
use crate::investigate::coverage::{STACK, TO_CHECK_ALL};
use crate::slice::ExecutedStep;

/// Each costs a seek. Only frames whose size is not a constant count.
const MAX_MEASURED_FRAMES: usize = 48;
/// Each costs a few seeks.
const MAX_STRINGS: usize = 16;
const MAX_FOUND: usize = 8;
/// Unoptimised code indexes a global within this many instructions of taking its address.
const INDEXING_TICKS: u64 = 4;
/// A loop that reads this far past its frame is a collector that scans the stack.
const SCAN_DISTANCE: u64 = 256;

/// Accesses that left the variable that they were meant for.
#[derive(Clone)]
pub struct OutOfBounds {
    pub span: AccessSpan,
    pub buffer: Variable,
    /// An optimiser may give an array's place to something that has no name.
    pub is_inferred: bool,
    /// It may also fold a constant into an array's address, and arrive at the start of another.
    needs_crash: bool,
    pub explains_ending: bool,
}

/// The accesses that left a variable on the stack, or a global.
#[derive(Default)]
pub struct VariableErrors {
    /// In time order, one for each instruction.
    pub errors: Vec<OutOfBounds>,
    coverage: Option<Coverage>,
}

impl Analysis for VariableErrors {
    fn compute(case: &mut Case<'_>) -> Result<VariableErrors> {
        let memory = case.analysis::<CheckedMemory>()?;
        let (mut found, mut blamed, mut frames) = (Vec::new(), FxHashSet::default(), FrameLayouts::default());
        let spans = memory.check.iter().flat_map(|check| &check.spans).map(|&span| (span, None));
        let strings = memory.check.iter().flat_map(|check| &check.string_reads);
        let mut strings_left = case.limits.at_most(MAX_STRINGS);
        for (span, reading) in spans.chain(strings.map(|&(span, reading)| (span, Some(reading)))) {
            let stray = match span.taken.storage {
                _ if found.len() == MAX_FOUND || blamed.contains(&span.taken.pc) => None,
                _ if reading.is_some() && strings_left == 0 => None,
                Storage::Global(address) => out_of_global(case, span, address, &mut frames),
                Storage::Frame { return_slot } => out_of_array(case, span, return_slot, &mut frames)?,
            };
            let Some(mut stray) = stray else { continue };
            if let Some(reading) = reading {
                strings_left -= 1;
                // A string that an overflow wrote is as long as that made it.
                let has_overflowed = |earlier: &OutOfBounds| {
                    earlier.span.first.writes && earlier.span.extent.overlaps(stray.buffer.range)
                };
                if found.iter().any(has_overflowed) || !confirm_overread(case, &mut stray, reading)? {
                    continue;
                }
            }
            stray.explains_ending = is_behind_ending(case, &stray)?;
            if stray.explains_ending || !stray.needs_crash {
                blamed.insert(span.taken.pc);
                found.push(stray);
            }
        }
        found.sort_by_key(|stray| stray.span.first.tick);
        let coverage = frames.has_skipped.then(|| {
            let why =
                format!("Only the first frames that align their own stack were checked; {TO_CHECK_ALL}.");
            Coverage::partial(STACK, Tick::ZERO..case.final_tick(), why)
        });
        Ok(VariableErrors { errors: found, coverage })
    }

    fn fallback() -> Option<VariableErrors> {
        Some(VariableErrors::default())
    }

    fn coverage(&self) -> &[Coverage] {
        self.coverage.as_slice()
    }
}

/// Whether the ending depended on a load of `range` that was part of `span`, or that read what it wrote.
pub fn fed_ending(
    case: &mut Case<'_>,
    span: &AccessSpan,
    range: AddrRange,
    has_written: bool,
) -> Result<bool> {
    let is_during = |tick| tick >= span.first.tick && (has_written || tick <= span.last.tick);
    if !case.final_state.is_crash() {
        return Ok(false);
    }
    let (failure, crashed) = (case.analysis::<FailureSlice>()?, case.final_tick());
    let was_fed = failure.depended_on().any(|(load, tick)| load.overlaps(range) && is_during(tick));
    Ok(was_fed || span.last.tick == crashed)
}

/// The same instruction may have gone out of bounds through other references too, as in each turn of a loop.
fn is_behind_ending(case: &mut Case<'_>, OutOfBounds { span, buffer, .. }: &OutOfBounds) -> Result<bool> {
    let (bounds, extent) = (buffer.range, span.extent);
    if !span.first.writes || !case.final_state.is_crash() {
        let sides = [
            AddrRange { start: extent.start, end: bounds.start },
            AddrRange { start: bounds.end, end: extent.end },
        ];
        let wrong =
            sides.into_iter().find(|side| side.start < side.end).and_then(|side| side.intersect(extent));
        return fed_ending(case, span, wrong.unwrap_or(extent), false);
    }
    let failure = case.analysis::<FailureSlice>()?;
    let is_near =
        |&(load, _): &(AddrRange, _)| load.overlaps(bounds.hull(extent)) && bounds.hull(load) != bounds;
    for (load, tick) in failure.loaded().filter(is_near).take(MAX_FOUND) {
        let writer = case.walker.last_write(&mut case.run, load, tick)?;
        let is_part = |step: ExecutedStep| match span.call {
            Some(_) => (span.first.tick..=span.last.tick).contains(&step.tick),
            None => step.pc == span.first.pc,
        };
        if writer.is_some_and(is_part) {
            return Ok(true);
        }
    }
    Ok(span.last.tick == case.final_tick())
}

fn out_of_global(
    case: &Case<'_>,
    span: AccessSpan,
    address: GuestAddr,
    frames: &mut FrameLayouts,
) -> Option<OutOfBounds> {
    let (symbols, AccessSpan { taken, first, .. }) = (case.run.symbols, span);
    let global = |address| {
        let symbol = symbols.symbol_at(address, first.tick)?;
        (symbol.kind == SymbolKind::Variable && !symbol.range.is_empty()).then_some(symbol)
    };
    let is_indexed = span.call.is_none()
        && (first.tick.since(taken.tick) <= INDEXING_TICKS || first.pc == taken.pc)
        && first.range.start > address
        && global(address).is_some_and(|symbol| {
            symbol.range.start == address
                && symbol.range.len() >= 2 * first.range.len()
                && !symbol.range.contains(first.range.start)
        });
    let needs_crash = is_indexed && !frames.at(case, &span).is_unoptimised;
    let symbol = global(if is_indexed { address } else { span.anchor() })?;
    let is_out = (is_indexed || span.is_many()) && span.leaves(symbol.range);
    // The linker gathers the variables of a named section into an array, to be walked as one.
    (is_out && symbols.is_ordinary_data(symbol.range.start, first.tick)).then_some(OutOfBounds {
        span,
        buffer: Variable { name: symbol.name, range: symbol.range, function: None },
        is_inferred: needs_crash,
        needs_crash,
        explains_ending: false,
    })
}

fn out_of_array(
    case: &mut Case<'_>,
    span: AccessSpan,
    return_slot: GuestAddr,
    frames: &mut FrameLayouts,
) -> Result<Option<OutOfBounds>> {
    let AccessSpan { taken, first, extent, .. } = span;
    let layout = frames.at(case, &span);
    let is_direct = taken.pc == first.pc;
    let names_its_array = layout.is_unoptimised && span.call.is_none();
    let is_scan = span.call.is_none() && !first.writes && extent.end.offset_from(return_slot) > SCAN_DISTANCE;
    // An optimiser lends the places of small variables to too many temporaries.
    let is_buffer =
        |variable: &&StackVariable| variable.is_live_array() || (variable.is_live && layout.is_unoptimised);
    let has_buffer = layout.variables.iter().any(|variable| is_buffer(&variable));
    if !has_buffer || !(span.is_many() || names_its_array) || is_scan {
        return Ok(None);
    }
    let displacement = case.walker.code.at(taken.pc, first.tick).displacement();
    let judge = |fp: GuestAddr, sp: GuestAddr| {
        let place = |variable: &StackVariable| {
            let base =
                variable.base.map_or(return_slot + 8, |gpr| if gpr == Gpr::FRAME_POINTER { fp } else { sp });
            AddrRange::new(base + variable.offset as u64, variable.size)
        };
        // The start of one array may be the end of another.
        let is_from_end = |array| place(array).end == fp + displacement && !span.leaves(place(array));
        let names_its_array = names_its_array && !layout.variables.iter().any(is_from_end);
        let named = layout.variables.iter().find(|array| {
            names_its_array && array.is_live_array() && place(array).start == fp + displacement
        });
        let walked = || {
            let holds_all = |variable| !span.leaves(place(variable));
            let is_excused = !span.is_many() || layout.variables.iter().any(holds_all);
            let mut buffers = layout.variables.iter().filter(is_buffer);
            buffers.find(|array| !is_excused && place(array).contains(span.anchor()))
        };
        let array = named.or_else(walked).filter(|array| span.leaves(place(array)))?;
        Some((array.name.clone(), place(array)))
    };
    // Reading the two registers takes a seek. So guess the frame pointer, and ask the unwind table for the other.
    let needs_sp = layout.variables.iter().any(|variable| variable.base == Some(Gpr::STACK_POINTER));
    let depth = needs_sp.then(|| case.run.symbols.stack_depth(taken.pc, first.tick)).flatten();
    let [fp, sp] = [8, depth.unwrap_or(0)].map(|below| GuestAddr(return_slot.0.wrapping_sub(below)));
    if needs_sp && depth.is_none() {
        if frames.measured >= case.limits.at_most(MAX_MEASURED_FRAMES) {
            frames.has_skipped = true;
            return Ok(None);
        }
    } else if judge(fp, sp).is_none() {
        return Ok(None);
    }
    frames.measured += usize::from(needs_sp && depth.is_none());
    let registers = case.run.registers(if is_direct { first.tick } else { taken.tick })?;
    let function = case.run.symbols.frames(taken.pc, first.tick).pop().and_then(|frame| frame.function);
    Ok(judge(registers.frame_pointer(), registers.sp()).map(|(name, range)| OutOfBounds {
        span,
        buffer: Variable { name, range, function: function.or(Some("its function".into())) },
        is_inferred: !layout.is_unoptimised,
        needs_crash: false,
        explains_ending: false,
    }))
}

struct FrameLayout {
    variables: Vec<StackVariable>,
    is_unoptimised: bool,
}

#[derive(Default)]
struct FrameLayouts {
    layouts: FxHashMap<GuestAddr, Rc<FrameLayout>>,
    /// By the address of a module.
    is_guarded: FxHashMap<GuestAddr, bool>,
    /// How many frames took a seek to measure, and whether more would have.
    measured: usize,
    has_skipped: bool,
}

impl FrameLayouts {
    /// The frame of the function that took the reference.
    fn at(&mut self, case: &Case<'_>, span: &AccessSpan) -> Rc<FrameLayout> {
        let (symbols, pc, tick) = (case.run.symbols, span.taken.pc, span.first.tick);
        let read = || {
            // AddressSanitizer guards variables itself, and reaches all of a frame's through one address.
            let is_guarded = symbols.module_at(pc, tick).is_some_and(|module| {
                let known = self.is_guarded.entry(module.range.start);
                *known.or_insert_with(|| file_holds(&module.file, ASAN_INIT))
            });
            // rustc builds one value inside another, and checks its own indices.
            let is_rust =
                symbols.line_at(pc, tick).is_some_and(|row| row.path.extension().is_some_and(|e| e == "rs"));
            Rc::new(FrameLayout {
                variables: if is_rust || is_guarded { Vec::new() } else { symbols.stack_variables(pc, tick) },
                is_unoptimised: !is_rust && symbols.is_unoptimised(pc, tick),
            })
        };
        self.layouts.entry(pc).or_insert_with(read).clone()
    }
}
