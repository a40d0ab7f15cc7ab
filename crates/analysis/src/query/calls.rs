//! A row for each call of a function, and of each copy of it that was inlined.
//!
//! A real call is known by the stack: it is entered, and later left. Its arguments are captured where its prologue
//! ends. Its result is in rax as it is left; one that needs more, such as a float or a string, is captured at its
//! `ret`. An inlined copy has only an entry, where its arguments are captured.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::arch::Decoded;
use raconteur_core::model::{Gpr, GuestAddr, Registers, Site, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Capture, Context, FunctionProbe, Hit, Op, Probes};

use super::{Found, Phase, Place, Plan, Row, Source};
use crate::Run;
use crate::heap::call_tick;

/// One copy of a function.
pub struct Callee {
    pub entry: GuestAddr,
    /// When it is loaded.
    pub during: Range<Tick>,
    /// Where its arguments are in place, and its frame there.
    pub body: GuestAddr,
    pub frame: Option<usize>,
    pub inlined: Option<Inlining>,
    pub plan: Arc<Plan>,
}

pub struct Inlining {
    pub caller: Site,
    /// The instructions within the copy that lead back to its entry.
    pub loops: Vec<GuestAddr>,
}

#[derive(Clone, Copy)]
enum Point {
    Body,
    Return,
    LoopBack,
}

pub struct CallsSource {
    callees: Vec<Callee>,
    /// What each callee captures as it returns.
    results: Vec<Capture>,
    probes: Probes,
    /// For each capture, its callee and what it is.
    points: Vec<(usize, Point)>,
}

struct OpenCall {
    entered: Tick,
    frame: Tick,
    callee: usize,
    row: Row,
}

impl CallsSource {
    /// The words of a row: three ticks, and the registers that may hold arguments. An inlined call has no `ENTERED`.
    pub const ENTERED: usize = 0;
    pub const BODY: usize = 1;
    pub const RETURNED: usize = 2;
    pub const REGISTERS: usize = 3;
    pub const OWN_WORDS: usize = 3;

    /// A plan has `OWN_WORDS`, or six more if it has the registers as its columns.
    pub fn new(callees: Vec<Callee>, symbols: &Symbols) -> CallsSource {
        let (mut probes, mut points) =
            (Probes { earlier_calls: true, stacks: true, ..Probes::default() }, Vec::new());
        let results: Vec<_> =
            callees.iter().map(|callee| callee.plan.probe(Phase::After, callee.entry)).collect();
        for (index, (callee, result)) in callees.iter().zip(&results).enumerate() {
            let mut capture = |capture, point| {
                probes.captures.push(capture);
                points.push((index, point));
            };
            if !callee.has_registers() || callee.plan.captures(Phase::Before) {
                capture(callee.plan.probe(Phase::Before, callee.body), Point::Body);
            }
            if let Some(Inlining { loops, .. }) = &callee.inlined {
                loops.iter().for_each(|&pc| capture(Capture::at(pc), Point::LoopBack));
                continue;
            }
            if needs_more_than_rax(result) {
                let (extent, tick) =
                    (symbols.extent_at(callee.entry, callee.during.start), callee.during.start);
                let code = extent.and_then(|extent| Some((symbols.file_bytes(extent, tick)?, extent.start)));
                let returns = code.into_iter().flat_map(|(bytes, start)| Decoded::all(bytes, start));
                for instruction in returns.filter(Decoded::is_return) {
                    capture(Capture { pc: instruction.pc(), ..result.clone() }, Point::Return);
                }
            }
            probes.functions.push(FunctionProbe::at(callee.entry));
        }
        CallsSource { callees, results, probes, points }
    }

    fn real_callee(&self, entry: GuestAddr, tick: Tick) -> Option<usize> {
        self.callees
            .iter()
            .position(|it| it.entry == entry && it.inlined.is_none() && it.during.contains(&tick))
    }

    fn fill_from_rax(&self, row: &mut Row, index: usize, rax: u64) {
        let (mut registers, result) = (Registers::default(), &self.results[index]);
        registers[Gpr::RETURN_VALUE] = rax;
        if let Some((known, words)) = result.interpret(&registers, &|_| None) {
            self.callees[index].plan.fill(row, Phase::After, known, &words);
            row.seen[Phase::After as usize] = !needs_more_than_rax(result);
        }
    }
}

impl Callee {
    fn has_registers(&self) -> bool {
        self.plan.own_words() > CallsSource::OWN_WORDS
    }
}

fn needs_more_than_rax(result: &Capture) -> bool {
    result.values.iter().flat_map(|code| code.ops()).any(|(op, _)| matches!(op, Op::Load(_) | Op::Vector(_)))
}

impl Source for CallsSource {
    fn scan(&mut self, run: &mut Run<'_>, ticks: Range<Tick>, found: &mut Found<'_>) -> Result<()> {
        let (symbols, start) = (run.symbols, ticks.start);
        let mut scan =
            CallsScan { source: self, symbols, start, open: Vec::new(), returning: None, looped: None };
        // Whether the first step is a loop's next turn shows only in the step before.
        let has_loops = self.points.iter().any(|(_, point)| matches!(point, Point::LoopBack));
        run.scan(start.back(has_loops.into())..ticks.end, &self.probes, |hit, context| {
            found.has_room(context.tick)?;
            match hit {
                Hit::Entered { entry, arguments } => scan.on_entry(entry, arguments, context, found),
                Hit::Captured { index, known, words } => {
                    scan.on_capture(index, (known, words), context, found)
                }
                Hit::Left { entry, entered, result } => {
                    scan.on_leaving((entry, entered), result, context, found)
                }
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
        found
            .open
            .extend(scan.open.iter().filter(|call| call.entered >= start).map(|call| (call.frame, call.row)));
        Ok(())
    }
}

/// The scan of one piece.
struct CallsScan<'a> {
    source: &'a CallsSource,
    symbols: &'a Symbols,
    start: Tick,
    open: Vec<OpenCall>,
    /// What was captured at the last `ret`.
    returning: Option<Row>,
    /// The inlined copy that last looped, and the tick at which that reaches its entry.
    looped: Option<(usize, Tick)>,
}

impl CallsScan<'_> {
    fn on_entry(
        &mut self,
        entry: GuestAddr,
        arguments: [u64; 6],
        context: &Context<'_>,
        found: &mut Found<'_>,
    ) {
        let (symbols, tick, frames) = (self.symbols, context.tick, context.frames());
        let Some(index) = self.source.real_callee(entry, tick) else { return };
        let callee = &self.source.callees[index];
        // The jump through the PLT is not the call.
        let real = frames.iter().rposition(|call| !call.tail_jump || found.is_user(symbols, call.site, tick));
        let callers = &frames[..real.map_or(0, |real| real + 1)];
        let caller =
            found.user_pc(symbols, callers.iter().rev().map(|call| call.site), tick).unwrap_or(entry);
        let place = found.place((index as u64, caller.0), || Place {
            frame: callee.frame,
            ..Place::at(symbols, (entry, caller), tick, callee.plan.clone())
        });
        let mut row = Row::new(
            callers.last().filter(|call| call.is_dated).map_or(tick, |call| call.tick),
            context.thread,
            place,
        );
        row.set(CallsSource::ENTERED, tick.0);
        if callee.has_registers() {
            (CallsSource::REGISTERS..).zip(arguments).for_each(|(word, argument)| row.set(word, argument));
        }
        let frame = call_tick(context);
        self.open.push(OpenCall { entered: tick, frame, callee: index, row });
    }

    fn on_capture(
        &mut self,
        capture: usize,
        (known, words): (u32, &[u64]),
        context: &Context<'_>,
        found: &mut Found<'_>,
    ) {
        let ((index, point), tick, thread) = (self.source.points[capture], context.tick, context.thread);
        let Callee { entry, during, frame, inlined, plan, .. } = &self.source.callees[index];
        let fill_body = |row: &mut Row| {
            plan.fill(row, Phase::Before, known, words);
            row.set(CallsSource::BODY, tick.0);
        };
        match (point, inlined) {
            (Point::LoopBack, _) => self.looped = Some((index, tick + 1)),
            (Point::Return, _) => {
                plan.fill(self.returning.insert(Row::new(tick, thread, 0)), Phase::After, known, words)
            }
            (Point::Body, None) => {
                // A body that opens with a loop is reached again.
                let call =
                    self.open.iter_mut().rfind(|call| call.row.thread == thread && call.callee == index);
                if let Some(call) = call.filter(|call| call.row.word(CallsSource::BODY).is_none()) {
                    fill_body(&mut call.row);
                }
            }
            _ if tick < self.start || self.looped == Some((index, tick)) || !during.contains(&tick) => {}
            (Point::Body, Some(Inlining { caller, .. })) => {
                let place = || Place {
                    site: caller.clone(),
                    function: None,
                    pc: *entry,
                    frame: *frame,
                    plan: plan.clone(),
                };
                let mut row = Row::new(tick, thread, found.place((index as u64, 0), place));
                fill_body(&mut row);
                // It has no result to wait for.
                row.seen[Phase::After as usize] = true;
                found.add(&row);
            }
        }
    }

    fn on_leaving(
        &mut self,
        (entry, entered): (GuestAddr, Tick),
        result: Option<u64>,
        context: &Context<'_>,
        found: &mut Found<'_>,
    ) {
        let tick = context.tick;
        let Some(index) = self.source.real_callee(entry, tick).filter(|_| tick >= self.start) else { return };
        let call = self.open.iter().rposition(|call| call.entered == entered).map(|at| self.open.remove(at));
        let (frame, mut row) =
            call.map_or_else(|| (entered, Row::new(tick, context.thread, 0)), |call| (call.frame, call.row));
        match (result, self.returning.as_ref().filter(|captured| captured.tick == tick)) {
            (None, _) => row.seen[Phase::After as usize] = true,
            (Some(_), Some(captured)) => row.merge(captured),
            (Some(rax), None) => self.source.fill_from_rax(&mut row, index, rax),
        }
        if result.is_some() {
            row.set(CallsSource::RETURNED, tick.0);
        }
        match row.word(CallsSource::ENTERED).is_some_and(|entered| entered >= self.start.0) {
            true => found.add(&row),
            false => found.returns.push((frame, row)),
        }
    }
}
