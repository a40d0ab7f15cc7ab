//! Finds a frame of the shadow stack among the frames that gdb unwinds.

use raconteur_core::arch::LONGEST_INSTRUCTION;
use raconteur_core::timeline::{Row, ShadowStack};

use crate::backend::inspector::GdbFrame;

/// gdb lists a few frames that no call made: signal trampolines, and libraries' inlined functions.
const MAX_UNMATCHED: usize = 16;

/// How many of gdb's frames are enough to look for the last of `rows` in.
pub fn unwinding_needed(rows: &[Row]) -> usize {
    rows.len() * 2 + MAX_UNMATCHED
}

/// gdb's number for the last of `rows`, if its unwinding gets there.
pub fn level_in(stack: &ShadowStack, rows: &[Row], unwound: &[GdbFrame]) -> Option<usize> {
    let (mut cursor, mut level) = (0, None);
    for group in rows.chunk_by(|a, b| a.depth == b.depth) {
        let (first, last) = (group.first()?, group.last()?);
        let site = first.frame.address;
        let returns_here =
            |frame: &GdbFrame| frame.pc >= site && frame.pc.offset_from(site) <= LONGEST_INSTRUCTION as u64;
        // The caller of a tail jump has no frame left, and gdb at most makes one up.
        let is_replaced = stack.calls.get(first.depth).is_some_and(|call| call.tail_jump);
        let reach = if is_replaced { 1 } else { MAX_UNMATCHED };
        let Some(skipped) = unwound[cursor..].iter().take(reach).position(returns_here) else {
            level = None;
            if is_replaced {
                continue;
            }
            break;
        };
        let start = cursor + skipped;
        let same = unwound[start..].iter().take_while(|frame| frame.pc == unwound[start].pc).count();
        cursor = start + (last.inner + 1).min(same);
        level = Some(cursor - 1).filter(|_| !is_replaced);
    }
    level
}
