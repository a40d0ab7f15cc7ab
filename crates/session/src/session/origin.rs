//! The `origin` operation.

use std::fmt::{self, Display};

use raconteur_analysis::slice::{
    BackwardWalker, InputSource, OriginStep, Slice, SliceMode, Slicer, ValueLocation,
};
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Gpr};
use raconteur_core::prose::counted;
use schemars::JsonSchema;
use serde::Serialize;

use crate::SessionError;
use crate::backend::Pinned;
use crate::session::{Answer, Session, Viewpoint};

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
    /// Says which bytes were followed, if not all of them were.
    pub caveat: Option<String>,
}

impl Session {
    /// Follows the value of `expression` backward through its copies, to where it was made. Of
    /// an object wider than 8 bytes, the first 8 are followed.
    pub async fn origin(&mut self, expression: &str, from: Viewpoint) -> Result<Origin> {
        self.replay("`origin`")?;
        let (now, thread) = (self.position.tick, from.thread.unwrap_or(self.position.thread));
        let (place, object) = match register_named(expression.trim()) {
            Some(gpr) => (ValueLocation::gpr(thread, gpr), None),
            None => match self.pin(expression, from).await {
                Ok(Pinned { range, .. }) => {
                    (ValueLocation::Memory(AddrRange::new(range.start, range.len().min(8))), Some(range))
                }
                Err(SessionError::Invalid(why)) => {
                    (ValueLocation::gpr(thread, self.register_of(expression, from, why).await?), None)
                }
                Err(other) => return Err(other),
            },
        };
        let frame = from.frame.or((thread == self.position.thread).then_some(self.position.frame));
        let (heap, expr) = (self.heap_log_about(None).await?, expression.to_owned());
        let origin = self.replay("`origin`")?.query(&self.progress, move |mut run| {
            let mut tick = now;
            // An outer frame's registers are as they were when it made its call.
            if let (ValueLocation::Register { .. }, Some(turn_end)) =
                (place, run.end_of_turn(thread, now + 1))
            {
                let stack = run.shadow_stack(turn_end.back(1))?;
                let mut rows = stack.rows(run.symbols).enumerate();
                let row = rows.find(|(n, row)| frame.map_or(row.frame.is_user, |wanted| wanted == *n));
                tick = row.map_or(now, |(_, row)| row.tick);
            }
            let mut walker = BackwardWalker::new(&run, heap.loaded);
            let slice = Slicer::new(&mut run, &mut walker, &heap, SliceMode::Value).follow(place, tick)?;
            let (steps, omitted) = slice.tell_within(TOLD_TRANSFERS, &mut run, &heap, tick)?;
            let caveat = object.and_then(|object| partly_followed(object, &slice));
            Ok(Origin { expr, steps, input: slice.input(&run), omitted, caveat })
        });
        let origin = origin.await?;
        Ok(self.tell(origin))
    }

    /// gdb names the register when it is asked for the address of a variable that lies in one.
    async fn register_of(
        &mut self,
        expression: &str,
        from: Viewpoint,
        why_not_memory: String,
    ) -> Result<Gpr> {
        if !why_not_memory.contains("not in memory") {
            return Err(SessionError::Invalid(why_not_memory));
        }
        let refusal =
            self.evaluate(&format!("&({expression})"), from).await.err().map(|error| error.to_string());
        let register = refusal.iter().flat_map(|text| text.split([' ', '.', '\n'])).find_map(register_named);
        register.ok_or_else(|| {
            invalid!(
                "`{expression}` is computed or optimised out here, so it has no place to follow; ask about a variable in it, or a register such as $rdi"
            )
        })
    }
}

fn register_named(name: &str) -> Option<Gpr> {
    Gpr::ALL.into_iter().find(|gpr| format!("${}", gpr.name()).eq_ignore_ascii_case(name))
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
        let part = if self.caveat.is_some() { "a part of " } else { "" };
        format!("Followed {part}`{}` backward through {places}{}.", self.expr, made.unwrap_or_default())
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps
            .iter()
            .try_for_each(|step| writeln!(f, "tick {} at {}: {}", step.tick, step.site, step.what))?;
        self.caveat.iter().try_for_each(|caveat| writeln!(f, "{caveat}"))
    }
}
