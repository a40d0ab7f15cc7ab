//! Fits the calls of a window to the flame chart's columns.

use raconteur_session::{FlameSpan, TickRange};

/// Makes one span of neighbouring calls of a function that are each too narrow for its name.
pub fn join_narrow(mut spans: Vec<FlameSpan>, window: TickRange, columns: usize) -> Vec<FlameSpan> {
    let narrow = 3 * window.ticks() / columns.max(1) as u64;
    spans.sort_by_key(|span| (span.thread, span.depth, span.range.first));
    spans.dedup_by(|next, joined| {
        let is_same =
            (next.thread, next.depth, &next.function) == (joined.thread, joined.depth, &joined.function);
        let is_narrow = |span: &FlameSpan| span.range.ticks() < narrow * span.calls;
        let is_near = next.range.first.since(joined.range.last) <= narrow / 3;
        let joins = is_same && is_near && is_narrow(next) && is_narrow(joined);
        if joins {
            (joined.range.last, joined.calls) = (next.range.last, joined.calls + next.calls);
        }
        joins
    });
    spans
}
