//! What to slice from, for a finding: where it went wrong, and the free or the allocation that it went against.

use raconteur_core::Result;
use raconteur_core::arch::RegisterSet;
use raconteur_core::model::site_key::{ALLOCATED_AT, FIRST_FREE_AT, FREED_AT, SECOND_FREE_AT};
use raconteur_core::model::{BugClass, Gpr, Harm, Tick};

use crate::finding::{Finding, Scene};
use crate::investigate::case::{Case, decode_at};
use crate::slice::dynamic::{Criterion, Seed};

/// The weight of the second seed.
const BACKGROUND: f32 = 0.7;

/// The site at which the program first did wrong or gave up.
pub fn failing_site(finding: &Finding) -> Option<(&str, &Scene)> {
    let key = if finding.bug.is_overflow() { finding.bug.cause_key() } else { finding.bug.failure_key() };
    let site = finding.sites.iter().find(|(own, _)| own == key).or(finding.sites.first());
    site.map(|(key, scene)| (key.as_str(), scene))
}

pub fn of(case: &mut Case<'_>, finding: &Finding) -> Result<Vec<Seed>> {
    let Some((key, scene)) = failing_site(finding) else { return Ok(Vec::new()) };
    let pointer = Criterion::Registers(Gpr::CALL_ARGUMENTS[0].into());
    let first = match key {
        FREED_AT | SECOND_FREE_AT => Seed { tick: scene.tick, criterion: pointer, weight: 1.0 },
        _ => at(case, finding, scene)?,
    };
    let background =
        finding.sites.iter().filter(|(own, _)| own != key).find_map(|(key, scene)| match key.as_str() {
            FREED_AT | FIRST_FREE_AT => Some((scene.tick, pointer)),
            ALLOCATED_AT if finding.bug.is_overflow() => {
                let tick = finding
                    .evidence
                    .get("allocated_tick")
                    .and_then(|tick| tick.as_u64())
                    .map_or(scene.tick, Tick);
                let chunk = case.heap.get(case.heap.next_after(tick)?);
                let size = case.heap.allocator(&chunk.allocated).role.size_registers();
                Some((chunk.allocated.tick, Criterion::Registers(size)))
            }
            _ => None,
        });
    let background = background.map(|(tick, criterion)| Seed { tick, criterion, weight: BACKGROUND });
    Ok([first].into_iter().chain(background).collect())
}

fn at(case: &mut Case<'_>, finding: &Finding, scene: &Scene) -> Result<Seed> {
    let tick = scene.inner_tick;
    if let Some(seed) = case.fault_seed().filter(|seed| seed.tick == tick) {
        return Ok(seed);
    }
    let is_sanitized = case.sanitizer.reports.iter().any(|report| report.tick == tick);
    let tick = if is_sanitized { case.scene(tick)?.user_tick } else { tick };
    let pc = case.run.registers(tick)?.pc;
    let decoded = decode_at(&mut case.run, pc, tick)?;
    let addresses = decoded.memory.iter().fold(RegisterSet::NONE, |all, operand| all | operand.registers());
    let criterion = match matches!(finding.bug.harm(), Harm::StrayAccess | Harm::StaleOwner) {
        _ if finding.bug == BugClass::UNINITIALIZED_READ && !decoded.is_call() => Criterion::Inputs,
        true if decoded.repeats() => Criterion::Registers(decoded.reads),
        true if !decoded.is_call() || decoded.is_indirect_branch() => Criterion::Registers(addresses),
        // A sanitizer's own test decides nothing. What counts is the address, or what the intercepted call was given.
        true => Criterion::Registers(first_arguments(if scene.callee.is_some() { 3 } else { 1 })),
        false => {
            let scene = case.scene(tick)?;
            return case.decision_seed(&scene);
        }
    };
    Ok(Seed { tick, criterion, weight: 1.0 })
}

fn first_arguments(count: usize) -> RegisterSet {
    Gpr::CALL_ARGUMENTS[..count].iter().fold(RegisterSet::NONE, |all, &gpr| all | gpr.into())
}
