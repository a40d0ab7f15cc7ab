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

/// One copy of a function.
pub struct Callee {
    pub entry: GuestAddr,
    /// When it is loaded.
    pub during: Range<Tick>,
    /// Where its arguments are in place, and its frame there.
    pub body: GuestAddr,
    pub frame: usize,
    /// If it is inlined, the instructions within it that lead back to its entry.
    pub inlined: Option<Vec<GuestAddr>>,
    pub plan: Arc<Plan>,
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
            if let Some(loops) = &callee.inlined {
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

    fn on_entry(
        &self,
        index: usize,
        context: &Context<'_>,
        found: &mut Found<'_>,
        symbols: &Symbols,
    ) -> OpenCall {
        let (callee, tick) = (&self.callees[index], context.tick);
        // The jump through the PLT is not the call.
        let frames = context.frames();
        let real = frames.iter().rposition(|call| !call.tail_jump || found.is_user(symbols, call.site, tick));
        let callers = &frames[..real.map_or(0, |real| real + 1)];
        let caller =
            found.user_pc(symbols, callers.iter().rev().map(|call| call.site), tick).unwrap_or(callee.entry);
        let place = found.place((index as u64, caller.0), || Place {
            frame: callee.frame,
            ..Place::at(symbols, (callee.entry, caller), tick, callee.plan.clone())
        });
        let mut row = Row::new(callers.last().map_or(tick, |call| call.tick), context.thread, place);
        row.set(CallsSource::ENTERED, tick.0);
        OpenCall { entered: tick, frame: frames.last().map_or(tick, |call| call.tick), callee: index, row }
    }

    fn inlined_row(
        &self,
        index: usize,
        context: &Context<'_>,
        found: &mut Found<'_>,
        symbols: &Symbols,
    ) -> Row {
        let (Callee { entry, frame, plan, .. }, tick) = (&self.callees[index], context.tick);
        let place = found.place((index as u64, 0), || {
            let callers = symbols.frames(*entry, tick).into_iter().skip(frame + 1).collect::<Vec<_>>();
            let caller = raconteur_core::model::innermost_user_frame(&callers);
            let site = caller.map_or_else(|| Site::at_address(*entry), |caller| caller.site.clone());
            Place { site, function: None, pc: *entry, frame: *frame, plan: plan.clone() }
        });
        // It has no result to wait for.
        let mut row = Row::new(tick, context.thread, place);
        row.seen[Phase::After as usize] = true;
        row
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
        let (symbols, mut open) = (run.symbols, Vec::<OpenCall>::new());
        // What was captured at the last `ret`, and the last step that led back to an inlined entry.
        let (mut returning, mut looped) = (None::<Row>, None);
        // Whether the first step is a loop's next turn shows only in the step before.
        let has_loops = self.points.iter().any(|(_, point)| matches!(point, Point::LoopBack));
        run.scan(ticks.start.back(has_loops.into())..ticks.end, &self.probes, |hit, context| {
            let (tick, thread) = (context.tick, context.thread);
            found.has_room(tick)?;
            match hit {
                Hit::Captured { index, .. } if matches!(self.points[index].1, Point::LoopBack) => {
                    looped = Some((self.points[index].0, tick + 1));
                }
                Hit::Entered { entry, arguments } => {
                    let Some(index) = self.real_callee(entry, tick) else { return ControlFlow::Continue(()) };
                    let mut call = self.on_entry(index, context, found, symbols);
                    if self.callees[index].has_registers() {
                        (CallsSource::REGISTERS..)
                            .zip(arguments)
                            .for_each(|(word, it)| call.row.set(word, it));
                    }
                    open.push(call);
                }
                _ if tick < ticks.start => {}
                Hit::Captured { index, known, words } => {
                    let (index, point) = self.points[index];
                    let callee = &self.callees[index];
                    let fill_body = |row: &mut Row| {
                        callee.plan.fill(row, Phase::Before, known, words);
                        row.set(CallsSource::BODY, tick.0);
                    };
                    if matches!(point, Point::Return) {
                        callee.plan.fill(
                            returning.insert(Row::new(tick, thread, 0)),
                            Phase::After,
                            known,
                            words,
                        );
                    } else if callee.inlined.is_none() {
                        let call =
                            open.iter_mut().rfind(|call| call.row.thread == thread && call.callee == index);
                        call.filter(|call| call.row.word(CallsSource::BODY).is_none())
                            .into_iter()
                            .for_each(|call| fill_body(&mut call.row));
                    } else if looped != Some((index, tick)) && callee.during.contains(&tick) {
                        let mut row = self.inlined_row(index, context, found, symbols);
                        fill_body(&mut row);
                        found.add(&row);
                    }
                }
                Hit::Left { entry, entered, result } => {
                    let Some(index) = self.real_callee(entry, tick) else { return ControlFlow::Continue(()) };
                    let call =
                        open.iter().rposition(|call| call.entered == entered).map(|at| open.remove(at));
                    let mut row = call.as_ref().map_or_else(|| Row::new(tick, thread, 0), |call| call.row);
                    match (result, returning.as_ref().filter(|it| it.tick == tick)) {
                        (None, _) => row.seen[Phase::After as usize] = true,
                        (Some(_), Some(captured)) => row.merge(captured),
                        (Some(rax), None) => self.fill_from_rax(&mut row, index, rax),
                    }
                    result.into_iter().for_each(|_| row.set(CallsSource::RETURNED, tick.0));
                    match call {
                        Some(call) if call.entered >= ticks.start => found.add(&row),
                        _ => found.returns.push((call.map_or(entered, |call| call.frame), row)),
                    }
                }
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
        found.open.extend(
            open.iter().filter(|call| call.entered >= ticks.start).map(|call| (call.frame, call.row)),
        );
        Ok(())
    }
}

impl CallsSource {
    fn fill_from_rax(&self, row: &mut Row, index: usize, rax: u64) {
        let (mut registers, result) = (Registers::default(), &self.results[index]);
        registers[Gpr::RETURN_VALUE] = rax;
        if let Some((known, words)) = result.interpret(&registers, &|_| None) {
            self.callees[index].plan.fill(row, Phase::After, known, &words);
            row.seen[Phase::After as usize] = !needs_more_than_rax(result);
        }
    }
}
