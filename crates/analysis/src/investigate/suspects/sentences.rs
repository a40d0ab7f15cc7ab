//! The sentence that tells each clue.

use raconteur_core::model::BugClass;
use raconteur_core::prose;
use raconteur_core::timeline::COUNTED_BRANCHES;

use super::clues::{Clue, Clues};
use super::on_slice::{cut_value, runs_of};
use super::places::Place;
use super::seeds::failing_site;
use super::signs::Sign::{self, *};
use crate::slice::dynamic::{Dependence, NodeId, NodeKind, ValueClass};

/// For the line at which the failure only showed.
pub fn symptom(clues: &Clues<'_, '_>, place: Place) -> String {
    let (name, bug) = (clues.places.name(place), &clues.finding.bug);
    let cause =
        clues.finding.sites.first().map(|(_, scene)| scene.site()).filter(|_| clues.finding.sites.len() > 1);
    match cause {
        Some(site) if *bug == BugClass::NULL_DEREFERENCE => {
            format!("{name} follows the null from {site} here.")
        }
        Some(site) if clues.finding.heap_context.is_some() => {
            format!("{name} still has the pointer here, after {site} freed its chunk.")
        }
        _ => format!("The failure shows here, in {name}."),
    }
}

/// The user's line that a node ran for.
fn site_of(clues: &mut Clues<'_, '_>, node: Option<NodeId>) -> String {
    let place = node.and_then(|node| clues.owner(&clues.slice[node].step));
    place.map_or("a line of a library".into(), |(place, _)| clues.places.frame(place).site.to_string())
}

/// The function that the line at `place` called on the way to a node.
fn callee(clues: &mut Clues<'_, '_>, place: Place, node: Option<NodeId>) -> String {
    let stack = node.map(|node| clues.stack(&clues.slice[node].step, 64)).unwrap_or_default();
    let called = stack.windows(2).find(|pair| pair[1].function == place.function).map(|pair| pair[0]);
    called.map_or("a library".into(), |called| clues.places.name(called))
}

pub fn sentence(clues: &mut Clues<'_, '_>, Clue { sign, place, node, .. }: Clue) -> String {
    let (slice, name) = (clues.slice, clues.places.name(place));
    let next = node.and_then(|node| slice[node].path.next).map(|(next, _)| next);
    let (own, later) = (site_of(clues, node), site_of(clues, next));
    let failing = failing_site(clues.finding).map(|(_, scene)| scene.site().to_string()).unwrap_or_default();
    let (background, misuse) = match clues.finding.bug.is_overflow() {
        true => ("allocated", format!("and it was too small for the access at {failing}")),
        false => ("freed", format!("while a pointer to it lived on, to be used at {failing}")),
    };
    let cut = node.zip(next).and_then(|(node, next)| cut_value(clues.trail, &slice[node], &slice[next]));
    match (sign, cut) {
        (Narrowed, Some((value, bytes))) => {
            let (whole, bits, left) =
                (prose::number(value), 8 * bytes, prose::number(value % (1 << (8 * bytes))));
            format!(
                "{name} cut {whole} down to {bits} bits here, which left {left}, and the failure depends on that value."
            )
        }
        (WentBelowZero, _) => {
            format!("{name} took a number below zero here, and the failure depends on that value.")
        }
        (LeftDangling, _) => {
            format!(
                "{name} had the chunk freed, and left the pointer to it in the field that {own} read later."
            )
        }
        (Unbalanced, _) => format!(
            "This call of {name} changed the count at {own} and did not change it back, as its other calls do."
        ),
        (SkippedSetting, _) => {
            format!(
                "{name} had the object, and did not reach its store to the field that {own} later read unset."
            )
        }
        (SetBeside | SetNearest, _) => {
            format!("{name} wrote next to the bytes that {own} later read unset, and not to those.")
        }
        (SetOtherFields, _) => {
            format!("{name} set up the object here, but nothing set the part of it that {own} later read.")
        }
        (LeftUnset, _) if node.is_some_and(|node| slice[node].kind == NodeKind::UnsetInFrame) => {
            format!("A variable of {name} was never set, and {later} read it.")
        }
        (LeftUnset, _) => {
            format!("{name} allocated this chunk, and nothing set the part of it that {later} read.")
        }
        (CallsUnsetting, _) => format!(
            "{name} called {} here, whose memory {later} read before anything had set it.",
            callee(clues, place, node)
        ),
        (HeldAcrossFree, _) => {
            format!(
                "{name} kept a pointer across its call to {}, which freed the chunk.",
                callee(clues, place, node)
            )
        }
        (KeptPointer, _) => {
            format!(
                "{name} stored the pointer here, and that copy outlived its chunk, to be used at {failing}."
            )
        }
        (CallsKeeping, _) => format!(
            "{name} gave a pointer to {} here, which kept it for longer than its object lived.",
            callee(clues, place, node)
        ),
        (KeptUncounted, _) => format!(
            "{name} kept a pointer here without taking a reference, and the object's count fell to 0 while that copy was still in use."
        ),
        (KeptAcrossReuse, _) => format!(
            "{name} kept a pointer here, and {own} filled the same memory for another use before it was read through that pointer."
        ),
        (AtBackground, _) => format!("{name} {background} the chunk here, {misuse}."),
        (CallsBackground, _) => {
            format!("{name} had the chunk {background} here by {}, {misuse}.", callee(clues, place, node))
        }
        (CallsHelperOfFew, _) => {
            format!("{name} called {} here, which only did as it was told.", callee(clues, place, node))
        }
        (CallsFailing, _) => {
            format!("{name} called {} here, and that call failed.", callee(clues, place, node))
        }
        (InlinedHere, _) => {
            format!("{name} called {} here, whose work the failure depends on.", callee(clues, place, node))
        }
        (CallsDeciding, _) => {
            format!("{name} made the call in which the test at {own} set the run on its way to the failure.")
        }
        (RareCaller, _) => format!(
            "{name} called {} from here {}{}, and the failure depends on what that call did.",
            callee(clues, place, node),
            how_often(runs_of(clues, place.pc, slice.seeds[0].tick)),
            scope(clues),
        ),
        (RarelyChanged | ChangedOtherFields | ChangedBeside, _) => {
            format!("{name} changed the object here, but left as it was the part that {own} later read.")
        }
        (ReadStaleField, _) => {
            format!("{name} read the field here, and left it as it was until {own} read it.")
        }
        (HeldObject, _) => format!("{name} handled the object here, before {own} read from it."),
        (NewCode | NewCodeAtEnd, _) if clues.trail.heap.late_start.is_some() => {
            format!(
                "{name} ran this code shortly before the failure, in a way that the trace does not show earlier."
            )
        }
        (NewCode | NewCodeAtEnd, _) => {
            format!(
                "{name} ran this code for the first time, or went a new way in it, shortly before the failure."
            )
        }
        _ => node.map_or_else(
            || format!("{name} was running when the run failed."),
            |node| on_slice(clues, sign, place, node),
        ),
    }
}

/// What a step of the slice did, how the failure depends on it, and whether that was new.
fn on_slice(clues: &mut Clues<'_, '_>, sign: Sign, place: Place, id: NodeId) -> String {
    let (slice, name) = (clues.slice, clues.places.name(place));
    let (node, end) = (&slice[id], slice.seeds[0].tick);
    let target = match node.path.seed {
        0 => "the failure",
        _ if clues.finding.bug.is_overflow() => "the chunk's size",
        _ => "the free",
    };
    let is_own = place.tick == node.step.tick;
    if node.kind == NodeKind::Branch && is_own {
        let history = match clues.trail.ways(&node.step, end) {
            [1, 0] => format!(", the first time that it ran{},", scope(clues)),
            [1, other] => {
                format!(", which had always gone the other way{} ({}),", scope(clues), times(other))
            }
            _ => String::new(),
        };
        let history = if sign == AtLimit { ", of two numbers that were equal,".to_owned() } else { history };
        let effect =
            if sign == FirstDecision { "set the run on its way to" } else { "went the way that led to" };
        return format!("This test in {name}{history} {effect} {target}.");
    }
    let value = clues.trail.outline(&node.step).input_size.filter(|_| node.kind == NodeKind::Copy && is_own);
    let value = value.map_or("a value".to_owned(), |size| shown(node.step.value, size));
    let deed = match node.kind {
        NodeKind::Call | NodeKind::Seed | NodeKind::Branch => "made a call".to_owned(),
        NodeKind::Allocation(_) | NodeKind::UnsetInChunk(_) => "allocated a chunk".to_owned(),
        _ if node.store.is_some() && clues.trail.stores_outside_frame(&node.step) => {
            format!("stored {value}")
        }
        NodeKind::Copy if sign == Loaded => format!("read {value}"),
        NodeKind::Copy => format!("passed on {value}"),
        NodeKind::Constant => "chose a value".to_owned(),
        _ => "computed a value".to_owned(),
    };
    let mut onward =
        slice.onward(id).filter(|(_, how)| matches!(how, Dependence::Control | Dependence::Address));
    let effect = match onward.next().filter(|_| !deed.starts_with("made")) {
        Some((taker, Dependence::Address)) => {
            format!("which chose the address at {} and so led to", site_of(clues, Some(taker)))
        }
        Some((taker, _)) => {
            let test = slice.onward(id).map(|(it, _)| it).take_while(|&it| it != taker).last();
            format!("which decided the test at {} and so led to", site_of(clues, test.or(Some(id))))
        }
        None => "which led to".to_owned(),
    };
    let history = match runs_of(clues, place.pc, end) {
        0..=1 => format!(", the only time that this line ran{}", scope(clues)),
        _ => String::new(),
    };
    format!("{name} {deed} here{history}, {effect} {target}.")
}

fn shown(value: u64, size: u8) -> String {
    let unused = 64 - 8 * u32::from(size.min(8));
    match (value << unused).cast_signed() >> unused {
        small @ -0xffff..0 if size >= 4 => small.to_string(),
        _ if value << unused >> unused < 1 << 32 => prose::number(value << unused >> unused),
        _ if ValueClass::of(value, size) == ValueClass::Pointer => "a pointer".to_owned(),
        _ => format!("{value:#x}"),
    }
}

/// What follows a count of how often something ran, which may have run before the trace starts too.
fn scope(clues: &Clues<'_, '_>) -> &'static str {
    if clues.trail.heap.late_start.is_some() { " in the trace" } else { "" }
}

fn times(count: usize) -> String {
    match count {
        1 => "once".into(),
        _ if count >= COUNTED_BRANCHES.into() => format!("{count} times or more"),
        _ => format!("{count} times"),
    }
}

fn how_often(runs: usize) -> String {
    if runs <= 1 { "for the first time".into() } else { format!("only {}", times(runs)) }
}
