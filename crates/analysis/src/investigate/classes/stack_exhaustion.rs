//! A thread that ran out of stack.

use std::cmp::Reverse;

use raconteur_core::model::SeverityLevel::Low;
use raconteur_core::model::{BugClass, GuestAddr, PAGE_SIZE, Tick};
use raconteur_core::timeline::Frame;
use raconteur_core::{Result, prose};
use rustc_hash::FxHashMap;

use crate::finding::{Bearing, Finding};
use crate::investigate::case::Case;

/// A call that is open fewer times than this is not what used the stack up.
const LEAST_RECURSION: usize = 4;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let state = case.final_state.clone();
    let mut repeats: FxHashMap<GuestAddr, (usize, &Frame)> = FxHashMap::default();
    for call in &state.calls {
        let (count, first) = repeats.entry(call.site).or_insert((0, call));
        (*count, *first) = (*count + 1, if first.is_dated || !call.is_dated { *first } else { call });
    }
    let most = repeats.values().map(|&(count, _)| count).max().unwrap_or(0);
    // The calls of one cycle are open equally often, give or take the last turn.
    let mut cycle = Vec::from_iter(repeats.into_values());
    cycle.retain(|&(count, _)| count >= LEAST_RECURSION && count + 1 >= most);
    cycle.sort_by_key(|&(_, call)| {
        (!case.run.symbols.is_user(call.site, call.tick), call.tick, Reverse(call.return_slot))
    });
    let outermost = state.calls.first().map_or(GuestAddr(0), |call| call.return_slot);
    let used = prose::size(outermost.offset_from(state.registers.sp()));
    let ending = case.ending().to_owned();
    let (scene, summary, why) = match cycle.first() {
        Some(&(count, call)) => {
            let scene = case.scene_of_call(call, state.tick)?;
            let times = prose::count(count as u64, "time");
            let summary = format!(
                "The call {scene} recursed {times} without returning. That took {used} and used up the stack, and the program {ending}."
            );
            (scene, summary, "This call recurses until the stack is used up.")
        }
        None => {
            let tick = variable_allocation(case)?.unwrap_or(state.tick);
            let scene = case.scene(tick)?;
            let summary = format!(
                "With no recursion, the frames up to {} asked for {used}, more than the stack has, and the program {ending}.",
                scene.function()
            );
            (scene, summary, "This function's frame does not fit in what is left of the stack.")
        }
    };
    let sites = cycle.iter().take(16).filter_map(|(_, call)| case.run.symbols.site([call.site], call.tick));
    let depth = state.calls.len() as u64;
    let calls = prose::count(depth, "call");
    let told = format!("The refused address is at the stack pointer, under {calls} that are still open.");
    let finding = Finding::new(BugClass::STACK_EXHAUSTION, Bearing::Cause(state.tick), summary)
        .blame(&scene, why)
        .severity(Low, "The program stops at the end of its stack, and its memory is intact.")
        .evidence("depth", depth)
        .evidence("cycle", Vec::from_iter(sites))
        .tell(state.tick, told);
    Ok(vec![finding])
}

/// When an array of variable length, or `alloca`, took the stack pointer off the stack.
fn variable_allocation(case: &mut Case<'_>) -> Result<Option<Tick>> {
    let (end, thread) = (case.final_tick(), case.final_state.thread);
    let ticks = case.run.reach_back(end, 2_000)..end;
    let moved =
        case.walker.find(&mut case.run, thread, ticks, |_, decoded| decoded.sizes_frame_at_run_time())?;
    let Some(step) = moved else { return Ok(None) };
    let before = case.run.registers(step.tick)?.sp();
    Ok((before.offset_from(case.run.registers(step.tick + 1)?.sp()) >= PAGE_SIZE).then_some(step.tick))
}
