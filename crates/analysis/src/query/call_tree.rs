//! A row for each call that the user's code makes or takes.

use std::ops::Range;
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::model::Tick;

use super::follow::{callee_name, follow_calls};
use super::{Column, Format, Found, Place, Plan, Row, Source};
use crate::{Run, break_if};

pub struct CallTreeSource {
    deepest: u32,
    plan: Arc<Plan>,
}

impl CallTreeSource {
    /// The words of a row.
    pub const DEPTH: usize = 0;
    pub const RETURNED: usize = 1;
    pub const COLUMNS: [&str; 3] = ["depth", "function", "returned"];

    pub fn new(deepest: u32) -> CallTreeSource {
        let mut plan = Plan::with_own_words(2);
        let number = |word| Column::Compiled(Format::Optional, word);
        plan.columns =
            vec![number(CallTreeSource::DEPTH), Column::Function, number(CallTreeSource::RETURNED)];
        CallTreeSource { deepest, plan: Arc::new(plan) }
    }
}

impl Source for CallTreeSource {
    fn scan(&mut self, run: &mut Run<'_>, ticks: Range<Tick>, found: &mut Found<'_>) -> Result<()> {
        let symbols = run.symbols;
        found.cut = follow_calls(run, ticks, |call| {
            let frame = &call.frame;
            if call.depth <= self.deepest && frame.is_dated {
                let place = found.place((frame.site.0, frame.target.0), || Place {
                    function: Some(callee_name(symbols, frame)),
                    ..Place::at(symbols, (frame.site, frame.site), frame.tick, self.plan.clone())
                });
                let mut row = Row::new(frame.tick, call.thread, place);
                row.set(CallTreeSource::DEPTH, call.depth.into());
                if call.has_returned {
                    row.set(CallTreeSource::RETURNED, call.last.0);
                }
                match (call.is_new, call.has_returned) {
                    (true, true) => found.add(&row),
                    (true, false) => found.open.push((frame.tick, row)),
                    (false, true) => found.returns.push((frame.tick, row)),
                    (false, false) => {}
                }
            }
            break_if(found.is_full(0))
        })?;
        Ok(())
    }
}
