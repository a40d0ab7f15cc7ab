//! An access that left an array on the stack or a global, whether or not anything came of it.

use raconteur_core::model::{AddrRange, Basis, BugClass, GuestAddr, SeverityLevel};
use raconteur_core::{Result, prose};

use super::stack_overflow::basis_of_overflow;
use crate::investigate::excursions::Excursion;
use crate::investigate::heap_story::{noun, participle};
use crate::investigate::{Bearing, Case, Finding};

/// Adds the findings of `bug` on lines that `findings` has nothing to say of.
pub fn add_excursions(
    case: &mut Case<'_>,
    bug: &BugClass,
    mut findings: Vec<Finding>,
) -> Result<Vec<Finding>> {
    let on_stack = *bug == BugClass::STACK_BUFFER_OVERFLOW;
    for excursion in case.excursions()?.iter().filter(|it| it.buffer.function.is_some() == on_stack) {
        let finding = describe(case, excursion, bug.clone())?;
        if !findings.iter().any(|known| known.sites[0].1.site() == finding.sites[0].1.site()) {
            findings.push(finding);
        }
    }
    Ok(findings)
}

fn describe(case: &mut Case<'_>, excursion: &Excursion, bug: BugClass) -> Result<Finding> {
    let Excursion { span, buffer, is_inferred, explains_ending, .. } = excursion;
    let (bounds, extent, name) = (buffer.range, span.extent, &buffer.name);
    let (wrong, side) = match extent.end > bounds.end {
        true => (AddrRange { start: bounds.end.max(extent.start), end: extent.end }, "past its end"),
        false => (AddrRange { start: extent.start, end: bounds.start.min(extent.end) }, "before its start"),
    };
    let access = case.first_access_to(wrong, span)?;
    let scene = case.scene(access.tick)?;
    let first_wrong = access.range.start.max(wrong.start);
    let offset = first_wrong.0.wrapping_sub(bounds.start.0) as i64;
    let distance = wrong.end.offset_from(bounds.end).max(bounds.start.offset_from(wrong.start));
    let mut victim = None;
    for address in (wrong.start.0..wrong.end.0).take(64).step_by(4) {
        victim =
            victim.map_or_else(|| case.variable_at(GuestAddr(address), access.tick), |it| Ok(Some(it)))?;
    }
    let explains = *explains_ending;
    let owner =
        buffer.function.as_ref().map_or("a global".to_owned(), |name| format!("on the stack of {name}"));
    let summary = format!(
        "`{name}`, {owner}, has {}. It was {} out of bounds {scene}{}, at offset {offset}, and up to {} {side}{}. {}",
        prose::size(bounds.len()),
        participle(&access),
        scene.inside(),
        prose::size(distance),
        victim.as_ref().map(|victim| format!(", into `{}`", victim.name)).unwrap_or_default(),
        case.aftermath(access.tick, explains)?,
    );
    let (level, reason) = match access.writes {
        true => (SeverityLevel::High, "The write changes whatever the compiler put beside the variable."),
        false => (SeverityLevel::Medium, "The read can disclose whatever lies beside the variable."),
    };
    let why = format!("This {} goes outside the {} of `{name}`.", noun(&access), prose::size(bounds.len()));
    let told = format!(
        "Followed the address of `{name}` to its uses: the first one outside it is a {} at offset {offset}, {scene}{}.",
        noun(&access),
        scene.inside()
    );
    let mut finding = Finding::new(bug, Bearing::of_mistake(access.tick, explains), summary)
        .root_cause("overflow_at", &scene, why)
        .basis(if *is_inferred { Basis::Suspected } else { basis_of_overflow(&scene, buffer, extent) })
        .severity(level, reason)
        .evidence("access", noun(&access))
        .evidence("offset", offset)
        .evidence("bytes_out_of_bounds", distance)
        .evidence("buffer", name)
        .evidence("buffer_size", bounds.len())
        .evidence("unsafe_call", &scene.callee)
        .evidence("corrupted_function", buffer.function.as_ref().filter(|_| access.writes))
        .evidence("corrupted_variable", victim.filter(|_| access.writes).map(|victim| victim.name))
        .tell(access.tick, told);
    if buffer.function.is_some() {
        finding = finding.site("detected_at", &if explains { case.scene(case.finale.tick)? } else { scene });
    }
    let doubt = "The code is optimised, so that this array is meant is inferred from the addresses alone.";
    Ok(finding.likely_if(is_inferred.then_some(doubt)))
}
