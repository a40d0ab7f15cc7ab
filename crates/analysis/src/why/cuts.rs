//! The values that lost bits on their way into another, as `short extra = 39150` does.
//!
//! One bad term among the thousands of a total cannot be found by asking `why` of each. So all that the value was
//! computed from is walked at once. Each want remembers the narrowest copy since the last computation. At the
//! computation, the walk has the width that the value was made with, and can tell whether it survived that copy.

use std::ops::ControlFlow::{Break, Continue};

use raconteur_core::Result;
use raconteur_core::arch::{DataFlow, Decoded, Operand, Word};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use rustc_hash::FxHashMap;

use super::Inquiry;
use super::wants::{self, Place, Wants};
use crate::slice::dynamic::fits;
use crate::slice::{ExecutedStep, StepKind, ValueLocation};

/// The walk ends this many instructions before the value was made, or before the first term that was added to it.
const REACH: u64 = 1 << 18;
/// It never takes more than a few seconds.
const FARTHEST: u64 = 1 << 25;
const MOST_CUTS: usize = 3;
/// A compiler loads a `short` as unsigned, computes with it as an `int`, and stores it again within so many instructions.
const PROMOTION: u64 = 12;

/// A copy that kept too little of a number.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub tick: Tick,
    /// When the number was computed.
    pub made: Tick,
    /// The register that held the number then, and how many bytes the number had.
    pub from: (Gpr, u8),
    pub to: Option<AddrRange>,
    /// How many bytes were kept.
    pub width: u8,
    pub before: i64,
    pub after: i64,
    /// How often that instruction lost bits on the way to the value.
    pub times: u32,
}

/// What is known of a wanted value from its copies since it was last computed with.
#[derive(Clone, Copy, Default)]
struct Copies {
    narrowest: Option<Narrowing>,
    /// The width from which it was later widened as signed.
    signed_from: Option<u8>,
}

#[derive(Clone, Copy)]
struct Narrowing {
    step: ExecutedStep,
    from: Gpr,
    width: u8,
    is_signed: bool,
    /// The least width of the copies before it.
    intact: u8,
}

#[derive(Default)]
struct Findings {
    /// For each instruction that narrows, how often it ran.
    runs: FxHashMap<GuestAddr, u32>,
    losses: Vec<(GuestAddr, Cut)>,
}

impl Inquiry<'_, '_> {
    /// The cuts in the user's code behind the value of `place` at `tick`, which was computed at `made`. Newest first.
    pub fn cuts(&mut self, place: ValueLocation, tick: Tick, made: Tick) -> Result<Vec<Cut>> {
        if !self.run.costs().dense_scans || tick.since(made) > FARTHEST {
            return Ok(Vec::new());
        }
        let (mut wants, mut findings) = (Wants::new(), Findings::default());
        wants.add(place.into(), Copies::default());
        let (maker, mut first_term) = (self.run.registers(made)?.pc, made);
        self.walker.walk(
            self.run,
            self.run.history.thread_at(made),
            made.back(FARTHEST)..tick,
            |step, decoded| {
                findings.excuse(step, decoded);
                for (place, copies) in wants.take(step, decoded.writes) {
                    match wants::copied_from(place, step, decoded) {
                        _ if step.kind != StepKind::Instruction => {}
                        Some(None) => {}
                        Some(Some(earlier)) => wants.add(earlier, copies.through(earlier, step, decoded)),
                        None => {
                            first_term = if step.pc == maker { step.tick } else { first_term };
                            copies
                                .narrowest
                                .into_iter()
                                .for_each(|narrowing| findings.judge(narrowing, step.tick, decoded));
                            let inputs = wants::computed_from(step, decoded).into_iter();
                            inputs
                                .filter(|&input| input != Place::Flags)
                                .for_each(|input| wants.add(input, Copies::default()));
                        }
                    }
                }
                if wants.is_empty() || first_term.since(step.tick) > REACH { Break(()) } else { Continue(()) }
            },
        )?;
        let mut cuts: Vec<(GuestAddr, Cut)> = Vec::new();
        for &(pc, cut) in findings.losses.iter().filter(|(pc, cut)| self.run.symbols.is_user(*pc, cut.tick)) {
            match cuts.iter_mut().find(|(known, _)| *known == pc) {
                Some((_, known)) => known.times += 1,
                None => cuts.push((pc, cut)),
            }
        }
        // A hash or a serialiser takes words apart on purpose, and so does it nearly every time.
        cuts.retain(|(pc, cut)| {
            cut.tick > made || cut.times * if cut.width == 1 { 8 } else { 2 } <= findings.runs[pc].max(2)
        });
        Ok(cuts.into_iter().take(MOST_CUTS).map(|(_, cut)| cut).collect())
    }
}

impl Copies {
    /// The same value at `earlier`, from where `step` copied it.
    fn through(mut self, earlier: Place, step: &ExecutedStep, decoded: &Decoded) -> Copies {
        let DataFlow::Copy { width: width @ ..8, .. } = decoded.data_flow else { return self };
        if let Some(later) = self.narrowest.as_mut().filter(|later| later.width < width) {
            later.intact = later.intact.min(width);
            return self;
        }
        if decoded.extends_sign() || self.signed_from != Some(width) {
            self.signed_from = decoded.extends_sign().then_some(width);
        }
        self.narrowest = match earlier {
            Place::Register(Word::Gpr(from), _) if decoded.main_input().is_some() => {
                Some(Narrowing { step: *step, from, width, is_signed: self.signed_from.is_some(), intact: 8 })
            }
            _ => None,
        };
        self
    }
}

impl Findings {
    /// At `made`, `maker` computed the value that went through `narrowing`.
    fn judge(
        &mut self,
        Narrowing { step, from, width, is_signed, intact }: Narrowing,
        made: Tick,
        maker: &Decoded,
    ) {
        let Some(Operand::Register { word: Word::Gpr(_), size, .. }) = maker.operand(0) else { return };
        let wide = size.min(intact);
        if wide <= width || maker.is_bitwise() {
            return;
        }
        *self.runs.entry(step.pc).or_default() += 1;
        let signed = |size: u8| (step.value << (64 - 8 * size)).cast_signed() >> (64 - 8 * size);
        let after =
            if is_signed { signed(width) } else { (step.value & ((1 << (8 * width)) - 1)).cast_signed() };
        if if is_signed { signed(wide) != after } else { !fits(step.value, wide, width) } {
            let cut = Cut {
                tick: step.tick,
                made,
                from: (from, wide),
                to: step.store,
                width,
                before: signed(wide),
                after,
                times: 1,
            };
            self.losses.push((step.pc, cut));
        }
    }

    /// Takes back the last loss if `step` shows that its high bits never meant anything: see [`PROMOTION`].
    fn excuse(&mut self, step: &ExecutedStep, decoded: &Decoded) {
        self.losses.pop_if(|(_, cut)| {
            cut.tick.since(step.tick) <= PROMOTION
                && matches!(decoded.data_flow, DataFlow::Copy { width, .. } if width == cut.width && width < 4)
                && !decoded.extends_sign()
                && step.value >> (8 * cut.width - 1) & 1 == 1
        });
    }
}
