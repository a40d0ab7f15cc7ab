//! The bytes of input that a failure depended on most.

use raconteur_core::trace::History;
use serde::Serialize;

use crate::slice::dynamic::{DynamicSlice, NodeKind};

/// A value that was made from input keeps more weight than this, and so does a test of input that led to one.
const LEAST_WEIGHT: f32 = 0.45;
const MOST_STRETCHES: usize = 16;

#[derive(Debug, Serialize)]
pub struct InputBytes<'a> {
    path: &'a str,
    offset: u64,
    length: u64,
}

/// The stretches that made the failing value, or else those that decided it, in the order of their files.
pub fn of<'a>(slice: &DynamicSlice, history: &'a History) -> Vec<InputBytes<'a>> {
    let read =
        slice.nodes.iter().filter(|node| node.kind == NodeKind::Kernel && node.path.weight >= LEAST_WEIGHT);
    let mut found: Vec<_> = read
        .filter_map(|node| {
            let (bytes, index) =
                (node.store?, history.inputs().binary_search_by_key(&node.step.tick, |it| it.tick));
            let input = &history.inputs()[index.ok()?];
            // A pipe has no offsets, so they are counted from its first byte, if the trace has that.
            if input.offset.is_none() && history.starts_late {
                return None;
            }
            let same = history.inputs()[..index.ok()?].iter().filter(|earlier| earlier.path == input.path);
            let start =
                input.offset.unwrap_or_else(|| same.flat_map(|it| &it.ranges).map(|it| it.len()).sum());
            let offset = start + input.position_of(bytes.start)?;
            Some((node.path, InputBytes { path: &input.path, offset, length: bytes.len() }))
        })
        .collect();
    if found.iter().any(|(path, _)| path.is_data()) {
        found.retain(|(path, _)| path.is_data());
    }
    found.sort_by(|a, b| b.0.weight.total_cmp(&a.0.weight));
    let mut stretches: Vec<_> = found.into_iter().take(MOST_STRETCHES).map(|(_, bytes)| bytes).collect();
    stretches.sort_by_key(|bytes| (bytes.path, bytes.offset));
    stretches.dedup_by(|next, kept| {
        let joins = next.path == kept.path && next.offset <= kept.offset + kept.length;
        kept.length =
            if joins { kept.length.max(next.offset + next.length - kept.offset) } else { kept.length };
        joins
    });
    stretches
}
