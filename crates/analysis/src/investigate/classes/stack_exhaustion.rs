//! A thread that ran out of stack.

use iced_x86::Register;
use raconteur_core::model::{BugClass, GuestAddr, PAGE_SIZE, SeverityLevel, Tick};
use raconteur_core::timeline::Frame;
use raconteur_core::{Result, prose};
use rustc_hash::FxHashMap;

use crate::investigate::finale::FaultKind;
use crate::investigate::{Bearing, Case, Finding, Investigator};

/// A function may touch this much below its stack pointer: the red zone, or a stack probe.
const BELOW_POINTER: u64 = 1 << 16;
/// A call that is open fewer times than this is not what used the stack up.
const LEAST_RECURSION: usize = 4;

pub struct StackExhaustion;

impl Investigator for StackExhaustion {
    fn name(&self) -> &str {
        "stack-exhaustion"
    }

    /// The refused address lies between the stack pointer and the innermost return address.
    fn matches(&self, case: &Case<'_>) -> bool {
        let finale = &case.finale;
        let is_access =
            finale.fault.as_ref().is_some_and(|fault| matches!(fault.kind, FaultKind::Access { .. }));
        let (Some(address), Some(call), true) = (finale.fault_address(), finale.calls.last(), is_access)
        else {
            return false;
        };
        let sp = finale.registers.sp();
        sp <= call.return_slot
            && call.return_slot.offset_from(sp) < 1 << 40
            && sp <= address + BELOW_POINTER
            && address <= call.return_slot
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>> {
        let finale = case.finale.clone();
        let mut repeats: FxHashMap<GuestAddr, (usize, &Frame)> = FxHashMap::default();
        for call in &finale.calls {
            repeats.entry(call.site).or_insert((0, call)).0 += 1;
        }
        let most = repeats.values().map(|&(count, _)| count).max().unwrap_or(0);
        // The calls of one cycle are open equally often, give or take the last turn.
        let mut cycle: Vec<_> = repeats
            .into_values()
            .filter(|&(count, _)| count >= LEAST_RECURSION && count + 1 >= most)
            .collect();
        cycle.sort_by_key(|&(_, call)| (!case.run.symbols.is_user(call.site, call.tick), call.tick));
        let used = prose::size(
            finale
                .calls
                .first()
                .map_or(0, |outermost| outermost.return_slot.offset_from(finale.registers.sp())),
        );
        let ending = case.ending()?;
        let (scene, summary, why) = match cycle.first() {
            Some(&(count, call)) => {
                let scene = case.scene(call.tick)?;
                let times = prose::count(count as u64, "time");
                let summary = format!(
                    "The call {scene} recursed {times} without returning. That took {used} and used up the stack, and the program {ending}."
                );
                (scene, summary, "This call recurses until the stack is used up.")
            }
            None => {
                let tick = variable_allocation(case)?.unwrap_or(finale.tick);
                let scene = case.scene(tick)?;
                let summary = format!(
                    "With no recursion, the frames up to {} asked for {used}, more than the stack has, and the program {ending}.",
                    scene.function()
                );
                (scene, summary, "This function's frame does not fit in what is left of the stack.")
            }
        };
        let sites: Vec<_> = cycle
            .iter()
            .take(16)
            .filter_map(|(_, call)| case.run.symbols.site([call.site], call.tick))
            .collect();
        let depth = finale.calls.len() as u64;
        let finding = Finding::new(BugClass::STACK_EXHAUSTION, Bearing::Cause(finale.tick), summary)
            .root_cause("recursion_at", &scene, why)
            .severity(
                SeverityLevel::Low,
                "The program stops at the end of its stack, and its memory is intact.",
            )
            .evidence("depth", depth)
            .evidence("cycle", sites)
            .tell(
                finale.tick,
                format!(
                    "The refused address is at the stack pointer, under {} that are still open.",
                    prose::count(depth, "call")
                ),
            );
        Ok(vec![finding])
    }
}

/// When an array of variable length, or `alloca`, took the stack pointer off the stack.
fn variable_allocation(case: &mut Case<'_>) -> Result<Option<Tick>> {
    let (end, thread) = (case.finale.tick, case.finale.thread);
    let ticks = case.run.reach_back(end, 2_000)..end;
    let moved = case.walker.find(&mut case.run, thread, ticks, |_, decoded| {
        decoded.instruction.op0_register() == Register::RSP && decoded.instruction.op1_register().is_gpr64()
    })?;
    let Some(step) = moved else { return Ok(None) };
    let before = case.run.registers(step.tick)?.sp();
    Ok((before.offset_from(case.run.registers(step.tick + 1)?.sp()) >= PAGE_SIZE).then_some(step.tick))
}
