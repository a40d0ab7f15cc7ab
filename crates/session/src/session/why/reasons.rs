//! Turns operands, decisions and cuts into reasons.

use raconteur_analysis::slice::{ValueLocation, place_in_words};
use raconteur_analysis::why::{Cut, Decision, Maker, Making, Operand, Operands, Route};
use raconteur_core::arch::Word;
use raconteur_core::model::{Site, ThreadId, Tick};
use raconteur_core::symbols::without_template_arguments;

use super::answer::{Reason, ReasonKind, Why};
use super::id::ReasonId;
use super::setting::Setting;
use crate::expression::line::{condition_in, is_pure};
use crate::session::{Result, Session};

/// A line has fewer. A library call that read a whole array has one for each field that it read.
const MOST_OPERANDS: usize = 12;

/// What the replay can tell of an operand with no types.
struct Background {
    made: Option<(Site, Making)>,
    in_words: String,
    /// The function that returned its address, as `map.at(key)` does.
    address_maker: Option<String>,
}

impl Reason {
    fn new(site: Site, tick: Tick, thread: ThreadId) -> Reason {
        let (what, value, expression, made_at, note, id) = Default::default();
        Reason { site, tick, thread, kind: ReasonKind::Operand, what, value, expression, made_at, note, id }
    }

    pub(super) fn at(why: &Why) -> Reason {
        Reason::new(why.site.clone(), why.tick, why.thread)
    }

    fn about(setting: &Setting, place: Option<ValueLocation>) -> Reason {
        let (position, tick) = (&setting.position, setting.position.tick);
        let kind = if place.is_some() { ReasonKind::Operand } else { ReasonKind::Branch };
        Reason {
            kind,
            id: Some(ReasonId { tick, place }.to_string()),
            ..Reason::new(position.site.clone(), tick, position.thread)
        }
    }
}

impl Session {
    /// For operands that the line had used by a tick. With them comes whether there are more.
    pub(in crate::session) async fn operand_reasons(
        &mut self,
        operands: &Operands,
        used: Tick,
    ) -> Result<(Vec<Reason>, bool)> {
        let shown = &operands.items[..operands.items.len().min(MOST_OPERANDS)];
        let (mut reasons, mut taken) = (Vec::<Reason>::new(), Vec::new());
        for (operand, Background { made, in_words, address_maker }) in
            shown.iter().zip(self.backgrounds(shown.to_vec()).await?)
        {
            let setting = self.setting(operand.tick).await?;
            let mut named = self.name_operand(operand, &setting, &taken).await?;
            if named.what.is_none() {
                named.what = address_maker.and_then(|function| setting.call_of(&function));
            }
            // Optimised code computes with a value before it has stored it where the source says.
            if named.what.is_none() && operand.maker != Maker::Load {
                let later = self.setting(used).await?;
                named.what = self.name_operand(operand, &later, &taken).await?.what;
            }
            let is_told =
                |known: &Reason| Some(&known.what) == named.what.as_ref() && known.value == named.value;
            if (operand.maker == Maker::Constant && named.what.is_none()) || reasons.iter().any(is_told) {
                continue;
            }
            taken.extend(named.expression.clone());
            let (kind, note) = match &made {
                Some((_, Making::Input(input))) => {
                    (ReasonKind::Input, Some(format!("it was read from {input}")))
                }
                Some((_, Making::Uninitialised)) => {
                    (ReasonKind::Uninitialized, Some("nothing had set it".to_owned()))
                }
                Some((_, Making::BeforeStart)) => {
                    (ReasonKind::Operand, Some("it was already so when the trace starts".to_owned()))
                }
                _ => (ReasonKind::Operand, None),
            };
            reasons.push(Reason {
                kind,
                what: named.what.unwrap_or(in_words),
                value: named.value,
                expression: named.expression,
                made_at: made
                    .filter(|(_, making)| !matches!(making, Making::Uninitialised | Making::BeforeStart))
                    .map(|(site, _)| site),
                note,
                ..Reason::about(&setting, Some(operand.place))
            });
        }
        Ok((reasons, operands.is_partial || shown.len() < operands.items.len()))
    }

    async fn backgrounds(&mut self, operands: Vec<Operand>) -> Result<Vec<Background>> {
        self.inquire(move |inquiry| {
            let mut backgrounds = Vec::new();
            for Operand { place, tick, maker, .. } in operands {
                let made = match inquiry.glance(place, tick)? {
                    Some((made, making)) => Some((inquiry.run.site_frame(made)?.1.site, making)),
                    None => None,
                };
                let address_maker = if maker == Maker::Load { inquiry.address_maker(tick)? } else { None };
                let in_words = match (place, maker) {
                    (ValueLocation::Memory(range), Maker::Load) | (_, Maker::EarlierLoad(range, _)) => {
                        format!(
                            "a value from {}",
                            place_in_words(inquiry.run, inquiry.heap, range.start, tick)
                        )
                    }
                    (_, Maker::PartOfResult(function)) => {
                        format!("a part of what {} gave", without_template_arguments(&function))
                    }
                    (ValueLocation::Register { word: Word::Gpr(gpr), .. }, _) => {
                        format!("a value in {}", gpr.name())
                    }
                    _ => "a value".to_owned(),
                };
                backgrounds.push(Background { made, in_words, address_maker });
            }
            Ok(backgrounds)
        })
        .await
    }

    /// The calls that led to the line at `tick`, the branch that decided on them, and what the branch tested.
    pub(super) async fn decision_reasons(
        &mut self,
        tick: Tick,
        Route { decision, calls, is_partial }: Route,
    ) -> Result<(Vec<Reason>, bool)> {
        let (mut reasons, mut more) = (Vec::new(), is_partial);
        match decision {
            Decision::Branch { tick: branch, operands } => {
                reasons.push(self.branch_reason(branch, calls.last().copied().unwrap_or(tick)).await?);
                let (tested, is_partial) = self.operand_reasons(&operands, branch).await?;
                reasons.extend(tested);
                more |= is_partial;
            }
            Decision::Unwinding { tick } => {
                let setting = self.setting(tick).await?;
                let (what, value) = (line_in_words(&setting), "threw or jumped to here".to_owned());
                reasons.push(Reason { what, value, ..Reason::about(&setting, None) });
            }
            Decision::None | Decision::BeforeStart => {}
        }
        // The decision matters most, so it comes before the calls that only passed it on.
        for &tick in calls.iter().rev().take(MOST_OPERANDS) {
            let setting = self.setting(tick).await?;
            let (what, value) = (line_in_words(&setting), "made the call".to_owned());
            reasons.push(Reason { what, value, id: None, ..Reason::about(&setting, None) });
        }
        Ok((reasons, more))
    }

    /// The branch at `tick`, which let the line at `decided` run.
    async fn branch_reason(&mut self, tick: Tick, decided: Tick) -> Result<Reason> {
        let setting = self.setting(tick).await?;
        let condition = condition_in(setting.statement());
        // An optimiser merges tests and moves them, so that a variable may have changed by the time of its branch.
        let is_exact = self.symbols().is_unoptimised(setting.position.address, tick);
        let outcome = match condition.filter(|condition| is_exact && is_pure(condition.text)) {
            Some(condition) => self.value_in(condition.text, &setting).await?,
            None => None,
        };
        let is_test = condition.is_some_and(|condition| condition.is_test);
        let value = match outcome.as_ref().map(|outcome| outcome.value.as_str()) {
            Some("0" | "0x0" | "false") if is_test => "false".to_owned(),
            Some(_) if is_test => "true".to_owned(),
            Some(chosen) => chosen.to_owned(),
            None => format!("led to {}", self.setting(decided).await?.position.site),
        };
        let what = condition.map_or_else(|| line_in_words(&setting), |condition| condition.text.to_owned());
        Ok(Reason { expression: outcome.map(|_| what.clone()), what, value, ..Reason::about(&setting, None) })
    }

    pub(super) async fn cut_reason(&mut self, cut: Cut) -> Result<Reason> {
        let setting = self.setting(cut.tick).await?;
        let (word, thread) = (Word::Gpr(cut.from.0), setting.position.thread);
        let [whole, kept] =
            [cut.from.1, cut.width].map(|width| ValueLocation::Register { thread, word, byte: 0, width });
        let bytes = cut.after.to_le_bytes()[..cut.width.into()].to_vec();
        let place = cut.to.map_or(kept, ValueLocation::Memory);
        let operand = Operand { place, tick: cut.tick, bytes, is_float: false, maker: Maker::Unknown };
        let name = self.name_operand(&operand, &setting, &[]).await?.what;
        let others =
            if cut.times > 1 { format!(", the last of {} such cuts", cut.times) } else { String::new() };
        Ok(Reason {
            what: name.unwrap_or_else(|| "a value".to_owned()),
            value: cut.after.to_string(),
            made_at: Some(self.setting(cut.made).await?.position.site),
            note: Some(format!("{} was cut to {} bits{others}", cut.before, 8 * cut.width)),
            ..Reason::about(&setting, Some(whole))
        })
    }
}

fn line_in_words(setting: &Setting) -> String {
    let function = setting.position.function.as_deref().unwrap_or("the code");
    if setting.code.is_empty() { function.to_owned() } else { setting.statement().to_owned() }
}
