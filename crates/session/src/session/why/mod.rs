//! The `why` and `why_printed` operations. The analysis finds registers and memory, and `naming` puts names to them.

mod answer;
mod id;
mod naming;
mod objects;
mod printed;
mod reasons;
mod setting;
mod untyped;

use raconteur_analysis::slice::{OriginStep, Slice, ValueLocation, ValueSource};
use raconteur_analysis::why::{Decision, Inquiry, Making, Operand, Route};
use raconteur_core::model::{AddrRange, Moment, Tick};
use raconteur_core::prose::counted;
use raconteur_core::symbols::runtime_names::public_name;
use raconteur_core::symbols::without_template_arguments;

use super::processes::Received;
use super::{Position, Result, Session, SessionError, Viewpoint};
pub use answer::{Reason, ReasonKind, Why};
use id::{ReasonId, register_named};
use naming::Named;

/// Of a longer trail, the newest and the oldest copies are listed.
const TOLD_TRANSFERS: usize = 64;
/// Of a larger object, the last write to these first bytes is followed.
const LARGEST_OBJECT: u64 = 1 << 15;

/// How a value was made, before anything in it is named.
pub(super) struct Derivation {
    pub making: Making,
    /// The instruction that made it.
    pub tick: Tick,
    /// The library function that it was made in.
    pub library: Option<String>,
}

impl Derivation {
    /// For the value that went through `copies` on its way to `tick`.
    pub fn of(inquiry: &mut Inquiry<'_, '_>, copies: &Slice, tick: Tick) -> Result<Derivation> {
        let tick = match copies.source {
            ValueSource::Allocation(chunk) | ValueSource::UninitialisedHeap(chunk, _) => {
                inquiry.heap.get(chunk).allocated.tick
            }
            _ => copies.transfers.last().map_or(tick, |transfer| transfer.step.tick),
        };
        let call = inquiry.library_call(tick)?;
        let library = call.and_then(|call| inquiry.run.symbols.callee(call.site, call.target, call.tick));
        let library = library.map(|name| without_template_arguments(public_name(&name)).to_string());
        Ok(Derivation { making: inquiry.making(copies)?, tick, library })
    }
}

impl Session {
    /// What the value of `expression` was last computed from, or with none what made the frame's line run.
    /// The `id` of a [`Reason`] can stand for an expression. The position stays.
    pub async fn why(&mut self, expression: Option<&str>, from: Viewpoint) -> Result<Why> {
        let replay = self.replay("`why`")?.clone();
        let why = match expression.map(str::trim).filter(|text| !text.is_empty()) {
            None => {
                let position = self.seen_from(from).await?;
                let tick = replay.history().turn_at_or_before(position.moment()).unwrap_or(position.tick);
                self.why_line(tick, position).await?
            }
            Some(text) if text.starts_with('@') => match ReasonId::parse(text, replay.history()) {
                Some(ReasonId { tick, place: None }) => {
                    let position = self.locate(replay.moment(tick), None).await?;
                    self.why_line(tick, position).await?
                }
                Some(ReasonId { tick, place: Some(place) }) => {
                    let operand = self.inquire(move |inquiry| inquiry.operand(place, tick)).await?;
                    self.why_operand(operand, false).await?
                }
                None => {
                    bail!("`{text}` is no reason's id; give an expression, or an id from an answer of `why`")
                }
            },
            Some(text) => {
                let value = self.evaluate(text, from).await?.value;
                let (place, tick, _) = self.location_of(text, from, LARGEST_OBJECT).await?;
                let named = Named { what: Some(text.to_owned()), expression: None, value };
                self.why_value(named, place, tick, true).await?
            }
        };
        Ok(self.tell(why))
    }

    pub(super) async fn inquire<T: Send + 'static>(
        &mut self,
        question: impl FnOnce(&mut Inquiry<'_, '_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let heap = self.heap_log_about(None).await?;
        self.replay("`why`")?
            .query(&self.progress, move |mut run| question(&mut Inquiry::new(&mut run, &heap)))
            .await
    }

    /// Where the value of `expression` lies, as far as its first `most` bytes, and the tick at which it lies there.
    /// With them comes the whole object, if it is in memory.
    pub(super) async fn location_of(
        &mut self,
        expression: &str,
        from: Viewpoint,
        most: u64,
    ) -> Result<(ValueLocation, Tick, Option<AddrRange>)> {
        let (now, text) = (self.position.tick, expression.trim());
        let word = match register_named(text).filter(|_| text.starts_with('$')) {
            Some(word) => word,
            None => match self.pin(expression, from).await {
                Ok(object) => {
                    let object = object.unless_bit_field(expression)?;
                    let range = AddrRange::new(object.range.start, object.range.len().min(most));
                    return Ok((ValueLocation::Memory(range), now, Some(object.range)));
                }
                Err(SessionError::Invalid(why)) if why.contains("not in memory") => {
                    let scope = self.scope(from).await?;
                    self.register_holding(expression, scope).await?.ok_or_else(|| {
                        invalid!(
                            "`{expression}` is computed or optimised out here, so it has no place to follow; ask about a variable in it, or a register such as $rdi"
                        )
                    })?
                }
                Err(other) => return Err(other),
            },
        };
        let thread = from.thread.unwrap_or(self.position.thread);
        let frame = from.frame.or((thread == self.position.thread).then_some(self.position.frame));
        // An outer frame's registers are as they were when it made its call.
        let text = text.to_owned();
        let tick = self.replay("following a value")?.query(&self.progress, move |mut run| {
            let Some(turn_end) = run.end_of_turn(thread, now + 1) else { return Ok(now) };
            let stack = run.stack_of(Moment { tick: turn_end.back(1), thread })?;
            let mut rows = stack.rows(run.symbols).enumerate();
            let row = rows.find(|(n, row)| frame.map_or(row.frame.is_user, |wanted| wanted == *n));
            let Some((_, row)) = row else { return Ok(now) };
            let Some(call) = stack.calls.get(row.depth) else { return Ok(row.tick) };
            run.date_if_recorded(call)?.ok_or_else(|| {
                invalid!("`{text}` is in a register of a frame that last ran before the trace starts, so it was already so then")
            })
        });
        Ok((ValueLocation::Register { thread, word, byte: 0, width: 8 }, tick.await?, None))
    }

    pub(super) async fn why_operand(&mut self, operand: Operand, finds_cuts: bool) -> Result<Why> {
        let setting = self.setting(operand.tick).await?;
        let mut named = self.name_operand(&operand, &setting, &[]).await?;
        let what = named.what.take().unwrap_or_else(|| "the value".to_owned());
        let named = Named { what: Some(format!("{what} at {}", setting.position.site)), ..named };
        self.why_value(named, operand.place, operand.tick, finds_cuts).await
    }

    async fn why_value(
        &mut self,
        named: Named,
        place: ValueLocation,
        tick: Tick,
        finds_cuts: bool,
    ) -> Result<Why> {
        let (steps, derivation, cuts, written, read) = self
            .inquire(move |inquiry| {
                let copies = inquiry.copies(place, tick)?;
                let (steps, _) = copies.tell_within(TOLD_TRANSFERS, inquiry.run, inquiry.heap, tick)?;
                let derivation = Derivation::of(inquiry, &copies, tick)?;
                let is_computed = matches!(derivation.making, Making::Computed(_));
                let cuts = if finds_cuts && is_computed {
                    inquiry.cuts(place, tick, derivation.tick)?
                } else {
                    Vec::new()
                };
                let written = copies.transfers.first().and_then(|newest| newest.to);
                Ok((steps, derivation, cuts, written, Received::at_end_of(&copies, inquiry.run)?))
            })
            .await?;
        let mut why = self.why_at(derivation.tick).await?;
        (why.what, why.value) = (named.what.unwrap_or_default(), Some(named.value));
        why.how = how(&derivation, &steps);
        if let (ValueLocation::Memory(whole), Some(part)) = (place, written)
            && whole.len() > part.len().min(8)
        {
            let (size, offset) =
                (counted(part.len().min(8) as usize, "byte"), part.start.offset_from(whole.start));
            why.how = format!("{}, as to its part that changed last ({size} at offset {offset})", why.how);
        }
        let end = |kind, what| Reason {
            kind,
            what,
            value: why.value.clone().unwrap_or_default(),
            ..Reason::at(&why)
        };
        match &derivation.making {
            Making::Computed(operands) | Making::LookedUp(operands) => {
                (why.reasons, why.more) = self.operand_reasons(operands, derivation.tick).await?
            }
            Making::Constant | Making::FromConstants => {
                let route = self.route(derivation.tick, None).await?;
                (why.reasons, why.more) = self.decision_reasons(derivation.tick, route).await?
            }
            Making::Input(input) => {
                let note = self.note_on_sender(read).await?;
                why.reasons = vec![Reason { note, ..end(ReasonKind::Input, input.to_string()) }]
            }
            Making::Uninitialised => {
                why.reasons = vec![end(ReasonKind::Uninitialized, "memory that nothing had set".into())]
            }
            Making::Literal | Making::BeforeStart | Making::Other => {}
        }
        for cut in cuts {
            why.cuts.push(self.cut_reason(cut).await?);
        }
        Ok(Why { steps, ..why })
    }

    /// For the line of `position`, whose thread last ran at `tick`.
    async fn why_line(&mut self, tick: Tick, position: Position) -> Result<Why> {
        let route = self.route(tick, Some(position.frame)).await?;
        let predates_trace = matches!(route.decision, Decision::BeforeStart);
        let (reasons, more) = self.decision_reasons(tick, route).await?;
        let is_decided = reasons.iter().any(|reason| reason.id.is_some());
        let how = match (is_decided, more) {
            _ if predates_trace => "ran for a reason that lies before the trace starts",
            (true, _) => "ran because of a branch",
            (false, true) => {
                "ran for a reason that is not known, since the code of a function on its stack could not be read"
            }
            (false, false) => "ran with no branch to decide it",
        };
        let why = self.why_at(tick).await?;
        let code = why.code.filter(|_| why.site == position.site);
        Ok(Why {
            what: position.site.to_string(),
            site: position.site,
            function: position.function,
            code,
            how: how.to_owned(),
            reasons,
            more,
            ..why
        })
    }

    async fn route(&mut self, tick: Tick, frame: Option<usize>) -> Result<Route> {
        self.inquire(move |inquiry| inquiry.route(tick, frame)).await
    }

    /// An answer about the user's line at `tick`, with nothing else filled in.
    async fn why_at(&mut self, tick: Tick) -> Result<Why> {
        let setting = self.setting(tick).await?;
        let (what, value, how, steps, reasons, cuts) = Default::default();
        Ok(Why {
            what,
            value,
            site: setting.position.site,
            tick,
            thread: setting.position.thread,
            function: setting.position.function,
            code: Some(setting.code).filter(|code| !code.is_empty()),
            how,
            steps,
            reasons,
            more: false,
            cuts,
        })
    }
}

/// What was done to make the value, as in "it was …".
pub(super) fn how(derivation: &Derivation, steps: &[OriginStep]) -> String {
    let by = derivation.library.as_ref().map_or_else(String::new, |function| format!(" by {function}"));
    match &derivation.making {
        Making::Computed(operands) if operands.is_blurred => {
            "computed by a vector instruction, whose operands may also be its neighbours'".to_owned()
        }
        Making::Computed(_) => format!("computed{by}"),
        Making::LookedUp(_) => format!("looked up in a table{by}"),
        Making::Constant => format!("given as a constant{by}"),
        Making::FromConstants => format!("computed from constants{by}"),
        Making::Literal => "part of a constant, such as a string literal".to_owned(),
        _ => steps.last().map_or_else(|| "there from the start".to_owned(), |step| step.what.clone()),
    }
}
