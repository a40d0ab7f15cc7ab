//! An access that left an array on the stack or a global, whether or not anything came of it.

use std::ops::ControlFlow;

use raconteur_core::model::SeverityLevel::{High, Medium};
use raconteur_core::model::{AddrRange, Basis, BugClass, GuestAddr};
use raconteur_core::timeline::{Hit, Probes, Watch};
use raconteur_core::{Result, prose};

use crate::finding::{Finding, Scene};
use crate::heap::{AccessSpan, MemoryAccess};
use crate::investigate::analyses::OutOfBounds;
use crate::investigate::case::{Case, Variable};
use crate::investigate::classes::wording::{aftermath, noun, participle};

pub fn describe_stray(case: &mut Case<'_>, stray: &OutOfBounds, bug: BugClass) -> Result<Finding> {
    let OutOfBounds { span, buffer, is_inferred, explains_ending, .. } = stray;
    let (bounds, extent, name) = (buffer.range, span.extent, &buffer.name);
    let (wrong, side) = match extent.end > bounds.end {
        true => (AddrRange { start: bounds.end.max(extent.start), end: extent.end }, "past its end"),
        false => (AddrRange { start: extent.start, end: bounds.start.min(extent.end) }, "before its start"),
    };
    let access = first_access_to(case, wrong, span)?;
    let scene = case.scene(access.tick)?;
    let first_wrong = access.range.start.max(wrong.start);
    let offset = first_wrong.0.wrapping_sub(bounds.start.0) as i64;
    let distance = wrong.end.offset_from(bounds.end).max(bounds.start.offset_from(wrong.start));
    let mut victim = None;
    for address in (wrong.start.0..wrong.end.0).take(64).step_by(4) {
        if victim.is_none() {
            victim = case.variable_at(GuestAddr(address), access.tick)?;
        }
    }
    let explains = *explains_ending;
    let owner =
        buffer.function.as_ref().map_or("a global".to_owned(), |name| format!("on the stack of {name}"));
    let summary = format!(
        "`{name}`, {owner}, has {}. It was {} out of bounds {scene:#}, at offset {offset}, and up to {} {side}{}. {}",
        prose::size(bounds.len()),
        participle(&access),
        prose::size(distance),
        victim.as_ref().map(|victim| format!(", into `{}`", victim.name)).unwrap_or_default(),
        aftermath(case, access.tick, explains),
    );
    let (level, reason) = match access.writes {
        true => (High, "The write changes whatever the compiler put beside the variable."),
        false => (Medium, "The read can disclose whatever lies beside the variable."),
    };
    let why = format!("This {} goes outside the {} of `{name}`.", noun(&access), prose::size(bounds.len()));
    let told = format!(
        "Followed the address of `{name}` to its uses: the first one outside it is a {} at offset {offset}, {scene:#}.",
        noun(&access)
    );
    let mut finding = Finding::mistake(bug, access.tick, explains, summary)
        .blame(&scene, why)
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
        finding = finding.shows_at(&if explains { case.scene(case.final_tick())? } else { scene });
    }
    let doubt = "The code is optimised, so that this array is meant is inferred from the addresses alone.";
    Ok(finding.likely_if(is_inferred.then_some(doubt)))
}

/// The first access of `span` that touches `range`.
fn first_access_to(case: &mut Case<'_>, range: AddrRange, span: &AccessSpan) -> Result<MemoryAccess> {
    let (mut found, thread) = (span.last, case.run.history.thread_at(span.first.tick));
    let watches = vec![Watch { range, reads: !found.writes, writes: found.writes }];
    let probes = Probes { watches, ..Probes::default() };
    case.run.scan(span.first.tick..span.last.tick, &probes, |hit, context| match hit {
        Hit::Access { pc, range, .. }
            if context.thread == thread && (span.call.is_some() || pc == found.pc) =>
        {
            found = MemoryAccess { tick: context.tick, pc, range, ..found };
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    })?;
    Ok(found)
}

/// A function that runs over an array of its own is wrong whatever it was given. One that is handed a
/// buffer, or a lone index, may only have been given a wrong size or index.
pub fn basis_of_overflow(scene: &Scene, buffer: &Variable, extent: AddrRange) -> Basis {
    let is_own = buffer.function.is_some() && buffer.function == scene.frame().function;
    if is_own && buffer.range.overlaps(extent) { Basis::Shown } else { Basis::Suspected }
}
