//! Chooses how a move's stops are searched for.

use raconteur_analysis::Run;
use raconteur_core::Result;

use super::by_breakpoint::ByBreakpoint;
use super::by_instruction::ByInstruction;
use super::rule::StopRule;
use super::stops::{StartFrame, StepGoal, StopSearch};
use super::strand::Strand;

/// The search that this run can afford. A goroutine's calls can be found only at breakpoints.
pub fn stop_search(
    run: &mut Run<'_>,
    goal: StepGoal,
    origin: StartFrame,
    strand: Strand,
) -> Result<Box<dyn StopSearch>> {
    Ok(match run.costs().dense_scans && !matches!(strand, Strand::Goroutine(_)) {
        true => Box::new(ByInstruction { rule: StopRule::new(goal, origin, run.symbols), strand }),
        false => Box::new(ByBreakpoint::new(run, goal, origin, strand)?),
    })
}
