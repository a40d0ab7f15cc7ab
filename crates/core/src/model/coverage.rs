//! What a report's checks looked at, so that "nothing was found" can be told from "nothing is there".

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Tick;

/// How much of the run one check saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Coverage {
    /// The check, such as `heap`, or the name of an investigator that did not finish.
    pub check: String,
    /// Whether it saw all that it is meant to.
    pub complete: bool,
    /// The first tick that it saw.
    pub from_tick: Tick,
    /// The tick at which it stopped. It equals `from_tick` if the check saw nothing.
    pub to_tick: Tick,
    /// One sentence on what it missed, if it is not complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

impl Coverage {
    /// A check that saw a whole run, which ends at `end`.
    pub fn whole(check: &str, end: Tick) -> Coverage {
        Coverage { check: check.into(), complete: true, from_tick: Tick::ZERO, to_tick: end, why: None }
    }

    /// A check that saw no more than `seen`.
    pub fn partial(check: &str, seen: std::ops::Range<Tick>, why: impl Into<String>) -> Coverage {
        let (from_tick, to_tick) = (seen.start, seen.end);
        Coverage { check: check.into(), complete: false, from_tick, to_tick, why: Some(why.into()) }
    }

    /// The same check in a trace that lacks all before `start`, which `why` says.
    #[doc(hidden)]
    pub fn starting_at(self, start: Tick, why: &str) -> Coverage {
        let seen = self.from_tick.max(start)..self.to_tick.max(start);
        Coverage::partial(&self.check, seen, self.why.as_deref().unwrap_or(why))
    }

    /// A check that saw nothing.
    pub fn skipped(check: &str, why: impl Into<String>) -> Coverage {
        Coverage::partial(check, Tick::ZERO..Tick::ZERO, why)
    }
}
