//! The last value of a variable that is optimised out here.
//!
//! An optimiser keeps a variable only until its last use, and the debug info lists the instructions at which it
//! still lies somewhere. So the replay looks back, within this call of the function, for the last instruction that
//! left those, and gdb is asked there.
//!
//! In `n = parse(s); check(n); report();`, `n` is in rdi up to the call of `check`, and nowhere after. Seen from
//! `report`, that call is the last way out of its list, and rdi at that tick is its last value.

use raconteur_analysis::Run;
use raconteur_core::arch::Decoded;
use raconteur_core::model::{AddrRange, GuestAddr, Moment, Site, Tick};
use raconteur_core::timeline::{Context, Hit, Probes};
use rustc_hash::FxHashSet;

use super::{Availability, LastKnown, Result, Session, SessionError, Value, Viewpoint};
use crate::expression::variables_in;
use crate::gdb::UserText;

/// How many instructions `locals` looks back. A front end asks at every step, and a variable that has had no value
/// yet costs the whole search, so this is what replays in about a tenth of a second.
const QUICK_REACH: u64 = 50_000_000;

/// How far back to look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Quick,
    WholeCall,
}

/// A variable whose last value is wanted.
struct Wanted {
    /// Of its value, among those that were given.
    index: usize,
    name: String,
    /// Where the debug info has a place for it.
    located: Vec<AddrRange>,
}

/// The last moment at which a variable had a place, and its frame's number and site then.
struct Sighting {
    index: usize,
    tick: Tick,
    frame: usize,
    site: Site,
}

impl Session {
    /// Sets `last_known` in the optimised-out values whose expressions are about one variable.
    pub(super) async fn recall(&mut self, values: &mut [Value], from: Viewpoint, reach: Reach) -> Result<()> {
        let Some(replay) = self.backend.replay().cloned() else { return Ok(()) };
        let is_lost = |value: &Value| value.availability == Availability::OptimizedOut;
        if !values.iter().any(is_lost) {
            return Ok(());
        }
        let (position, scope) = (self.seen_from(from).await?, self.scope(from).await?);
        let mut wanted = Vec::new();
        for (index, value) in values.iter().enumerate().filter(|(_, value)| is_lost(value)) {
            let expression = value.expression.as_deref().filter(|it| !it.contains('$'));
            if let Ok([name]) = <[String; 1]>::try_from(variables_in(expression.unwrap_or_default())) {
                let located = self.inspector(scope).await?.located(scope, &UserText::new(&name)?).await?;
                wanted.extend((!located.is_empty()).then_some(Wanted { index, name, located }));
            }
        }
        let (at, frame) = (position.moment(), position.frame);
        let search = move |mut run: Run<'_>| {
            // An outer frame's search begins at its call, which should not be left undated for being just too old.
            let since = if frame == 0 { at.tick } else { run.reach_back(at.tick, QUICK_REACH) };
            run.near(since, |run| sightings(run, (at, frame), &wanted, reach))
        };
        let found = match replay.query(&self.progress, search).await {
            Err(SessionError::TooSlow(_) | SessionError::Unsupported(_)) => Vec::new(),
            other => other?,
        };
        // Oldest first, so that the replay only runs forward.
        for Sighting { index, tick, frame, site } in found.into_iter().rev() {
            let expression = UserText::new(values[index].expression.as_deref().unwrap_or_default())?;
            let scope = self.backend.scope(Moment { tick, ..at }, frame, &self.progress).await?;
            values[index].last_known = match self.inspector(scope).await?.evaluate(scope, &expression).await {
                Ok(Value { availability: Availability::Available, value, .. }) => {
                    Some(LastKnown { value, tick, site })
                }
                Ok(_) | Err(SessionError::Invalid(_)) => None,
                Err(other) => return Err(other),
            };
        }
        Ok(())
    }

    /// The value of an expression about the variables of a frame that a tail call has replaced, or whose stack is
    /// smashed. It can only be told as it was when that frame made its call.
    pub(super) async fn recall_in_lost_frame(
        &mut self,
        expression: &UserText,
        radix: u64,
        from: Viewpoint,
    ) -> Result<Option<Value>> {
        let position = self.seen_from(from).await?;
        let then = self.backend.scope(position.moment(), position.frame, &self.progress).await?;
        if position.frame == 0 || then.tick == position.tick {
            return Ok(None);
        }
        let (source, inspector) = (expression.as_str(), self.inspector(then).await?);
        let (locals, named) = (inspector.variables(then).await?, variables_in(source));
        if !locals.iter().any(|local| named.contains(&local.name)) {
            return Ok(None);
        }
        let past = inspector.evaluate_in_radix(then, expression, radix).await?;
        Ok(Some(past.into_last_known(then.tick, position.site)))
    }
}

/// Newest first. Each search goes on from where the one before ended, without the variables that it found.
fn sightings(
    run: &mut Run<'_>,
    (at, frame): (Moment, usize),
    wanted: &[Wanted],
    reach: Reach,
) -> Result<Vec<Sighting>> {
    if wanted.is_empty() || (reach == Reach::Quick && run.sparse_ticks().is_some()) {
        return Ok(Vec::new());
    }
    let (symbols, stack) = (run.symbols, run.stack_of(at)?);
    let Some(row) = stack.rows(symbols).nth(frame) else {
        return Ok(Vec::new());
    };
    let (own, callee) = (stack.calls[..row.depth].last(), stack.calls.get(row.depth));
    if reach == Reach::Quick && callee.is_some_and(|call| !call.is_dated) {
        return Ok(Vec::new());
    }
    // A search that gets as far as an undated frame's snapshot is made again, from an earlier one.
    let entered = own.filter(|call| call.is_dated).map_or(Ok(run.history.start), |call| run.date(call))?;
    // An outer frame's call is itself a way out: it takes the registers that the callee need not keep.
    let (pc, call) = (row.frame.address, callee.map(|call| run.date(call)).transpose()?);
    let mut end = call.map_or(at.tick, |tick| tick + 1);
    let start = if reach == Reach::Quick { entered.max(run.reach_back(end, QUICK_REACH)) } else { entered };

    let (mut waiting, mut inlined_entry) = (Vec::new(), None);
    for &Wanted { index, ref name, ref located } in wanted {
        let Some(visibility) = symbols.visibility(pc, at.tick, row.inner, name) else { continue };
        inlined_entry = visibility.inlined_entry;
        waiting.push((index, ways_out(&visibility.instructions, located, call.map(|_| pc))));
    }
    let outer_frames = symbols.frames(pc, at.tick).len() - row.inner;
    let mut found = Vec::new();
    while waiting.iter().any(|(_, ways)| !ways.is_empty()) && start < end && inlined_entry != Some(pc) {
        let executed = waiting.iter().flat_map(|(_, ways)| ways).copied().chain(inlined_entry).collect();
        let is_own = |hit: Hit<'_>, context: &mut Context<'_>| {
            matches!(hit, Hit::Executed { .. })
                && (context.thread, context.frames().len()) == (at.thread, row.depth)
        };
        let probes = Probes { executed, stacks: true, ..Probes::default() };
        let Some(tick) = run.latest(start..end, &probes, is_own)? else { break };
        let then = run.registers(tick)?.pc;
        let frames = symbols.frames(then, tick);
        let frame = frames.len().saturating_sub(outer_frames);
        let seen = waiting.extract_if(.., |(_, ways)| ways.contains(&then));
        found.extend(seen.map(|(index, _)| Sighting {
            index,
            tick,
            frame,
            site: frames[frame].site.clone(),
        }));
        end = if inlined_entry == Some(then) { start } else { tick };
    }
    Ok(found)
}

/// The instructions that have the variable, and after which one may run that lacks it.
fn ways_out(visible: &[Decoded], located: &[AddrRange], call: Option<GuestAddr>) -> FxHashSet<GuestAddr> {
    let having = || visible.iter().filter(|it| located.iter().any(|range| range.contains(it.pc())));
    let inside: FxHashSet<_> = having().map(Decoded::pc).collect();
    let leaves = |it: &&Decoded| {
        let goes_on = !it.is_jump() || it.is_conditional_branch();
        let jumps_out = it.is_jump() && !inside.contains(&it.target());
        jumps_out || (goes_on && !inside.contains(&it.next_pc())) || call == Some(it.pc())
    };
    having().filter(leaves).map(Decoded::pc).collect()
}
