//! Holds how far the program reached through the address of a variable against that variable's size.

use std::ops::ControlFlow;
use std::rc::Rc;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr};
use raconteur_core::symbols::{StackVariable, SymbolKind, file_holds};
use raconteur_core::timeline::{Hit, Probes, Watch};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Case;
use super::coverage::{STACK, TO_CHECK_ALL};
use super::overrun::Variable;
use crate::heap::{AccessSpan, MemoryAccess, Storage};
use crate::slice::ExecutedStep;

/// Each costs a seek. Only frames whose size is not a constant count.
const MAX_MEASURED_FRAMES: usize = 48;
const MAX_EXCURSIONS: usize = 8;
/// Unoptimised code indexes a global within this many instructions of taking its address.
const INDEXING_TICKS: u64 = 4;
/// A loop that reads this far past its frame is a collector that scans the stack.
const SCAN_DISTANCE: u64 = 256;

/// Accesses that left the variable that they were meant for.
#[derive(Clone)]
pub struct Excursion {
    pub span: AccessSpan,
    pub buffer: Variable,
    /// An optimiser may give an array's place to something that has no name.
    pub is_inferred: bool,
    /// It may also fold a constant into an array's address, and arrive at the start of another.
    needs_crash: bool,
    pub explains_ending: bool,
}

impl Case<'_> {
    /// In time order, one for each instruction.
    pub(super) fn excursions(&mut self) -> Result<Rc<[Excursion]>> {
        if let Some(known) = &self.excursions {
            return Ok(known.clone());
        }
        self.heap_errors()?;
        let (mut found, mut blamed, mut frames) = (Vec::new(), FxHashSet::default(), Frames::default());
        for span in std::mem::take(&mut self.spans) {
            let excursion = match span.taken.storage {
                _ if found.len() == MAX_EXCURSIONS || blamed.contains(&span.taken.pc) => None,
                Storage::Global(address) => self.out_of_global(span, address, &mut frames),
                Storage::Frame { return_slot, .. } => self.out_of_array(span, return_slot, &mut frames)?,
            };
            let Some(mut excursion) = excursion else { continue };
            excursion.explains_ending = self.is_behind_ending(&excursion)?;
            if excursion.explains_ending || !excursion.needs_crash {
                blamed.insert(span.taken.pc);
                found.push(excursion);
            }
        }
        Ok(self.excursions.insert(found.into()).clone())
    }

    /// Whether the ending depended on a load of `range` that was part of `reach`, or that read what it wrote.
    pub(super) fn fed_ending(
        &mut self,
        span: &AccessSpan,
        range: AddrRange,
        has_written: bool,
    ) -> Result<bool> {
        let is_during = |tick| tick >= span.first.tick && (has_written || tick <= span.last.tick);
        if !self.finale.is_crash() {
            return Ok(false);
        }
        let (culprit, crashed) = (self.culprit()?, self.finale.tick);
        let mut loads = culprit.loads.iter().filter_map(|step| Some((step.load?, step.tick)));
        Ok(span.last.tick == crashed || loads.any(|(load, tick)| load.overlaps(range) && is_during(tick)))
    }

    /// The same instruction may have gone out of bounds through other references too, as in each turn of a loop.
    fn is_behind_ending(&mut self, Excursion { span, buffer, .. }: &Excursion) -> Result<bool> {
        let (bounds, extent) = (buffer.range, span.extent);
        if !span.first.writes || !self.finale.is_crash() {
            let sides = [
                AddrRange { start: extent.start, end: bounds.start },
                AddrRange { start: bounds.end, end: extent.end },
            ];
            let wrong =
                sides.into_iter().find(|side| side.start < side.end).and_then(|side| side.intersect(extent));
            return self.fed_ending(span, wrong.unwrap_or(extent), false);
        }
        let culprit = self.culprit()?;
        let loads = culprit.loads.iter().filter_map(|step| Some((step.load?, step.tick)));
        let is_near =
            |&(load, _): &(AddrRange, _)| load.overlaps(bounds.hull(extent)) && bounds.hull(load) != bounds;
        for (load, tick) in loads.filter(is_near).take(MAX_EXCURSIONS) {
            let writer = self.walker.last_write(&mut self.run, load, tick)?;
            let is_part = |step: ExecutedStep| match span.call {
                Some(_) => (span.first.tick..=span.last.tick).contains(&step.tick),
                None => step.pc == span.first.pc,
            };
            if writer.is_some_and(is_part) {
                return Ok(true);
            }
        }
        Ok(span.last.tick == self.finale.tick)
    }

    /// The first access of `reach` that touches `range`.
    pub(super) fn first_access_to(&mut self, range: AddrRange, span: &AccessSpan) -> Result<MemoryAccess> {
        let (mut found, thread) = (span.last, self.run.history.thread_at(span.first.tick));
        let watches = vec![Watch { range, reads: !found.writes, writes: found.writes }];
        let probes = Probes { watches, ..Probes::default() };
        self.run.scan(span.first.tick..span.last.tick, &probes, |hit, context| match hit {
            Hit::Access { pc, range, .. }
                if context.thread == thread && (span.call.is_some() || pc == found.pc) =>
            {
                found = MemoryAccess { tick: context.tick, pc, range, ..found };
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        })?;
        Ok(found)
    }

    fn out_of_global(&self, span: AccessSpan, address: GuestAddr, frames: &mut Frames) -> Option<Excursion> {
        let (symbols, AccessSpan { taken, first, .. }) = (self.run.symbols, span);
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
        let needs_crash = is_indexed && !frames.at(self, &span).is_unoptimised;
        let symbol = global(if is_indexed { address } else { span.anchor() })?;
        let is_out = (is_indexed || span.is_many()) && span.leaves(symbol.range);
        // The linker gathers the variables of a named section into an array, to be walked as one.
        (is_out && symbols.is_ordinary_data(symbol.range.start, first.tick)).then_some(Excursion {
            span,
            buffer: Variable { name: symbol.name, range: symbol.range, function: None },
            is_inferred: needs_crash,
            needs_crash,
            explains_ending: false,
        })
    }

    fn out_of_array(
        &mut self,
        span: AccessSpan,
        return_slot: GuestAddr,
        frames: &mut Frames,
    ) -> Result<Option<Excursion>> {
        let AccessSpan { taken, first, extent, .. } = span;
        let layout = frames.at(self, &span);
        let is_direct = taken.pc == first.pc;
        let names_its_array = layout.is_unoptimised && span.call.is_none();
        let is_scan =
            span.call.is_none() && !first.writes && extent.end.offset_from(return_slot) > SCAN_DISTANCE;
        // An optimiser lends the places of small variables to too many temporaries.
        let is_buffer = |variable: &&StackVariable| {
            variable.is_live_array() || (variable.is_live && layout.is_unoptimised)
        };
        if !layout.variables.iter().any(|variable| is_buffer(&variable))
            || !(span.is_many() || names_its_array)
            || is_scan
        {
            return Ok(None);
        }
        let displacement = self.walker.code.at(taken.pc, first.tick).instruction.memory_displacement64();
        let judge = |rbp: GuestAddr, rsp: GuestAddr| {
            let place = |variable: &StackVariable| {
                let base =
                    variable.base.map_or(return_slot + 8, |gpr| if gpr == Gpr::Rbp { rbp } else { rsp });
                AddrRange::new(base + variable.offset as u64, variable.size)
            };
            // The start of one array may be the end of another.
            let is_from_end = |array| place(array).end == rbp + displacement && !span.leaves(place(array));
            let names_its_array = names_its_array && !layout.variables.iter().any(is_from_end);
            let named = layout.variables.iter().find(|array| {
                names_its_array && array.is_live_array() && place(array).start == rbp + displacement
            });
            let walked = || {
                let holds_all = |variable| !span.leaves(place(variable));
                let is_excused = !span.is_many() || layout.variables.iter().any(holds_all);
                layout
                    .variables
                    .iter()
                    .filter(is_buffer)
                    .find(|array| !is_excused && place(array).contains(span.anchor()))
            };
            let array = named.or_else(walked).filter(|array| span.leaves(place(array)))?;
            Some((array.name.clone(), place(array)))
        };
        // A guess at the frame pointer, and the unwind table's word on the stack pointer, spare nearly every seek.
        let needs_rsp = layout.variables.iter().any(|variable| variable.base == Some(Gpr::Rsp));
        let depth = needs_rsp.then(|| self.run.symbols.stack_depth(taken.pc, first.tick)).flatten();
        let [rbp, rsp] = [8, depth.unwrap_or(0)].map(|below| GuestAddr(return_slot.0.wrapping_sub(below)));
        if needs_rsp && depth.is_none() {
            if frames.measured >= self.checks.at_most(MAX_MEASURED_FRAMES) {
                let why =
                    format!("Only the first frames that align their own stack were checked; {TO_CHECK_ALL}.");
                self.note_shortfall(STACK, why);
                return Ok(None);
            }
        } else if judge(rbp, rsp).is_none() {
            return Ok(None);
        }
        frames.measured += usize::from(needs_rsp && depth.is_none());
        let registers = self.run.registers(if is_direct { first.tick } else { taken.tick })?;
        let function = self.run.symbols.frames(taken.pc, first.tick).pop().and_then(|frame| frame.function);
        Ok(judge(GuestAddr(registers[Gpr::Rbp]), registers.sp()).map(|(name, range)| Excursion {
            span,
            buffer: Variable { name, range, function: function.or(Some("its function".into())) },
            is_inferred: !layout.is_unoptimised,
            needs_crash: false,
            explains_ending: false,
        }))
    }
}

impl AccessSpan {
    /// An address that was rightly touched, if any was. A copy may begin at either end.
    fn anchor(&self) -> GuestAddr {
        if self.call.is_some() { self.extent.start } else { self.first.range.start }
    }

    fn is_many(&self) -> bool {
        self.call.is_some() || self.extent != self.first.range
    }

    /// A compiler may widen the last read of an array.
    fn leaves(&self, bounds: AddrRange) -> bool {
        let slack = if self.first.writes || self.call.is_some() { 0 } else { self.last.range.len() - 1 };
        self.extent.start < bounds.start || self.extent.end > bounds.end + slack
    }
}

struct Layout {
    variables: Vec<StackVariable>,
    is_unoptimised: bool,
}

#[derive(Default)]
struct Frames {
    layouts: FxHashMap<GuestAddr, Rc<Layout>>,
    /// By the address of a module.
    is_guarded: FxHashMap<GuestAddr, bool>,
    measured: usize,
}

impl Frames {
    /// The frame of the function that took the reference.
    fn at(&mut self, case: &Case<'_>, span: &AccessSpan) -> Rc<Layout> {
        let (symbols, pc, tick) = (case.run.symbols, span.taken.pc, span.first.tick);
        let read = || {
            // AddressSanitizer guards variables itself, and reaches all of a frame's through one address.
            let is_guarded = symbols.module_at(pc, tick).is_some_and(|module| {
                *self
                    .is_guarded
                    .entry(module.range.start)
                    .or_insert_with(|| file_holds(&module.file, "__asan_init"))
            });
            // rustc builds one value inside another, and checks its own indices.
            let is_rust =
                symbols.line_at(pc, tick).is_some_and(|row| row.path.extension().is_some_and(|e| e == "rs"));
            Rc::new(Layout {
                variables: if is_rust || is_guarded { Vec::new() } else { symbols.stack_variables(pc, tick) },
                is_unoptimised: !is_rust && symbols.is_unoptimised(pc, tick),
            })
        };
        self.layouts.entry(pc).or_insert_with(read).clone()
    }
}
