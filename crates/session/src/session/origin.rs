//! The `origin` operation.

use std::fmt::{self, Display};

use raconteur_analysis::slice::{InputSource, OriginStep, Slice, ValueLocation};
use raconteur_analysis::why::Making;
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Tick};
use raconteur_core::prose::counted;
use schemars::JsonSchema;
use serde::Serialize;

use super::processes::Received;
use super::why::{Derivation, how};
use crate::session::{Answer, Reason, Session, Viewpoint};

/// Of a longer trail, the newest and the oldest hops are told. A copy takes about two.
const TOLD_TRANSFERS: usize = 4000;

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Origin {
    /// What was asked about.
    pub expr: String,
    /// Newest first. The last is where the value was made.
    pub steps: Vec<OriginStep>,
    /// The input that it was read from, if it was.
    pub input: Option<InputSource>,
    /// How many copies in the middle of a very long trail are not listed. One step stands for them.
    pub omitted: usize,
    /// Says which bytes were followed, if not all of them were, or why a writer is not known.
    pub caveat: Option<String>,
    /// What it was computed from, if it was. `why` goes on from each.
    pub reasons: Vec<Reason>,
    /// Whether there are reasons that could not be followed, or too many to list.
    pub more: bool,
    /// Only a part of the object was followed.
    #[serde(skip)]
    is_of_part: bool,
}

impl Session {
    /// Follows the value of `expression` backward through its copies, to where it was made. Of
    /// an object wider than 8 bytes, the first 8 are followed.
    pub async fn origin(&mut self, expression: &str, from: Viewpoint) -> Result<Origin> {
        self.replay("`origin`")?;
        let (place, tick, object) = self.location_of(expression, from, 8).await?;
        let (mut origin, received) = self.origin_of(place, tick, object).await?;
        self.follow_senders(&mut origin, received).await?;
        Ok(self.tell(Origin { expr: expression.to_owned(), ..origin }))
    }

    /// The trail within this process of what `place`, which is part of `object`, holds at `tick`.
    pub(super) async fn origin_of(
        &mut self,
        place: ValueLocation,
        tick: Tick,
        object: Option<AddrRange>,
    ) -> Result<(Origin, Option<Received>)> {
        let (mut origin, derivation, received) = self
            .inquire(move |inquiry| {
                let slice = inquiry.copies(place, tick)?;
                let (steps, omitted) = slice.tell_within(TOLD_TRANSFERS, inquiry.run, inquiry.heap, tick)?;
                let (input, caveat) =
                    (slice.input(inquiry.run), object.and_then(|it| partly_followed(it, &slice)));
                let ((expr, reasons, more), is_of_part) = (Default::default(), caveat.is_some());
                let origin = Origin { expr, steps, input, omitted, caveat, reasons, more, is_of_part };
                Ok((
                    origin,
                    Derivation::of(inquiry, &slice, tick)?,
                    Received::at_end_of(&slice, inquiry.run)?,
                ))
            })
            .await?;
        let made = match &derivation.making {
            Making::Computed(operands) | Making::LookedUp(operands) => {
                (origin.reasons, origin.more) = self.operand_reasons(operands, derivation.tick).await?;
                let from = Reason::mention_all(&origin.reasons, origin.more);
                (!origin.reasons.is_empty()).then(|| format!("{} from {from}", how(&derivation, &[])))
            }
            Making::FromConstants => Some(how(&derivation, &[])),
            _ => None,
        };
        if let Some((step, made)) = origin.steps.last_mut().zip(made) {
            step.what = made;
        }
        Ok((origin, received))
    }
}

/// A trail has one word at most, and of that only what the last write covered.
fn partly_followed(object: AddrRange, slice: &Slice) -> Option<String> {
    let first_word = AddrRange::new(object.start, object.len().min(8));
    let followed = slice.transfers.first().and_then(|transfer| transfer.to).unwrap_or(first_word);
    (followed != object).then(|| {
        format!(
            "Of its {} bytes, this follows the {} at offset {}; for the others, ask about a field or an element.",
            object.len(),
            followed.len(),
            followed.start.offset_from(object.start)
        )
    })
}

impl Answer for Origin {
    fn sentence(&self) -> String {
        let made = self.steps.last().map(|step| format!(": at {} it was {}", step.site, step.what));
        let places = counted(self.steps.len() + self.omitted.saturating_sub(1), "place");
        let part = if self.is_of_part { "a part of " } else { "" };
        format!("Followed {part}`{}` backward through {places}{}.", self.expr, made.unwrap_or_default())
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for OriginStep { site, tick, what, pid, program, .. } in &self.steps {
            let other = program.zip(*pid).map(|(program, pid)| format!(" of program {program}, pid {pid},"));
            writeln!(f, "tick {tick}{} at {site}: {what}", other.unwrap_or_default())?;
        }
        Reason::write_all(f, &self.reasons, self.more)?;
        self.caveat.iter().try_for_each(|caveat| writeln!(f, "{caveat}"))
    }
}
