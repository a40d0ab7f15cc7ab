//! The calls of a range of ticks, at the resolution of a chart.
//!
//! A run has millions of calls and a chart a few hundred columns. So a call that is narrower than a column joins
//! the one before it at its depth, if they touch, and that one is narrow too or is a row of calls of the same
//! function. A depth then has at most a few spans for each column, however long the run is.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::model::{ThreadId, Tick};
use raconteur_core::timeline::Frame;
use rustc_hash::FxHashMap;

use super::follow::{callee_name, follow_calls};
use crate::Run;

/// No screen has so many rows, and a runaway recursion has far more.
const DEEPEST: u32 = 200;

/// One call, or several that are too short to tell apart.
#[derive(Clone, Debug)]
pub struct FlameCall {
    pub thread: ThreadId,
    pub depth: u32,
    /// That of the longest.
    pub function: Arc<str>,
    pub is_user: bool,
    pub first: Tick,
    pub last: Tick,
    pub calls: u64,
}

struct Span {
    /// That of the longest call, which lasts `longest` ticks.
    frame: Frame,
    longest: u64,
    first: Tick,
    last: Tick,
    calls: u64,
}

/// By thread, then by depth, then in order of time.
pub fn flame_chart(run: &mut Run<'_>, ticks: Range<Tick>, columns: usize) -> Result<Vec<FlameCall>> {
    let column = ticks.end.since(ticks.start) / columns.max(1) as u64;
    let mut rows: FxHashMap<(ThreadId, u32), Vec<Span>> = FxHashMap::default();
    follow_calls(run, ticks, |call| {
        if call.depth <= DEEPEST {
            let (row, length) =
                (rows.entry((call.thread, call.depth)).or_default(), call.last.since(call.first));
            let takes_it = |span: &&mut Span| {
                let is_alike = span.last.since(span.first) < column || span.frame.target == call.frame.target;
                length.max(span.longest).max(call.first.since(span.last)) < column && is_alike
            };
            match row.last_mut().filter(takes_it) {
                Some(span) => {
                    (span.last, span.calls) = (call.last, span.calls + 1);
                    if length > span.longest {
                        (span.frame, span.longest) = (call.frame, length);
                    }
                }
                None => row.push(Span {
                    frame: call.frame,
                    longest: length,
                    first: call.first,
                    last: call.last,
                    calls: 1,
                }),
            }
        }
        ControlFlow::Continue(())
    })?;
    let (symbols, mut names, mut calls) = (run.symbols, FxHashMap::default(), Vec::new());
    for ((thread, depth), row) in rows {
        for Span { frame, first, last, calls: count, .. } in row {
            let name = names.entry((frame.site, frame.target));
            let function = Arc::clone(name.or_insert_with(|| callee_name(symbols, &frame).into()));
            let is_user = symbols.is_user(frame.target, frame.tick);
            calls.push(FlameCall { thread, depth, function, is_user, first, last, calls: count });
        }
    }
    calls.sort_by_key(|call| (call.thread, call.depth, call.first));
    Ok(calls)
}
