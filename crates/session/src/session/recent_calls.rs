//! The calls that came just before the position.

use std::fmt::{self, Display};

use raconteur_analysis::Run;
use raconteur_core::model::{Direction, Moment, Site, Tick};
use raconteur_core::prose::counted;
use raconteur_core::timeline::{Context, Hit, Probes};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Result, Session};

const MAX_PAGE: usize = 1000;

/// The calls that came just before the position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RecentCalls {
    /// Newest first.
    pub calls: Vec<RecentCall>,
}

/// A call made by or to the user's code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RecentCall {
    /// The tick of the call.
    pub tick: Tick,
    /// The function that was called, or its site if it has no name.
    pub function: String,
    /// The user's line that made the call, or that led to it.
    pub caller: Site,
}

impl Session {
    /// The selected thread's last `count` calls before the position that the user's code made or took.
    pub async fn recent_calls(&mut self, count: usize) -> Result<RecentCalls> {
        let replay = self.replay("`recent_calls`")?;
        if count > MAX_PAGE {
            bail!("at most 1000 calls are listed at once; ask for fewer");
        }
        let now = self.position.moment();
        replay.query(&self.progress, move |mut run| calls_before(&mut run, now, count)).await
    }
}

fn calls_before(run: &mut Run<'_>, now: Moment, count: usize) -> Result<RecentCalls> {
    let symbols = run.symbols;
    let pick = |hit: Hit<'_>, context: &mut Context<'_>| {
        let (Hit::Call { pc, target }, tick) = (hit, context.tick) else { return None };
        let is_users =
            context.thread == now.thread && (symbols.is_user(pc, tick) || symbols.is_user(target, tick));
        is_users.then_some((tick, target))
    };
    let probes = Probes { calls: true, ..Probes::default() };
    let found = run.find((run.history.start..now.tick, Direction::Backward), &probes, count, pick)?;
    let mut calls = Vec::new();
    // Oldest first, so that the replay only runs forward.
    for (tick, target) in found.into_iter().rev() {
        let named = symbols.symbol_at(target, tick).map(|symbol| symbol.name);
        let function = named.or_else(|| Some(symbols.frames(target, tick).pop()?.site.to_string()));
        let caller = run.site_frame(tick)?.1.site;
        calls.push(RecentCall { tick, function: function.unwrap_or_default(), caller });
    }
    calls.reverse();
    Ok(RecentCalls { calls })
}

impl Answer for RecentCalls {
    fn sentence(&self) -> String {
        let Some(RecentCall { function, caller, .. }) = self.calls.first() else {
            return "The trace has no call of the user's code before here.".to_owned();
        };
        let calls = counted(self.calls.len(), "call");
        format!("Listed the last {calls}; the newest is of {function}, from {caller}.")
    }
}

impl Display for RecentCalls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.calls
            .iter()
            .try_for_each(|call| writeln!(f, "tick {}, {}: {}", call.tick, call.caller, call.function))
    }
}
