//! A value that was read, changed by another thread, and then acted on.
//!
//! Each access may be locked or atomic, so that none races. The mistake is that the read and the act are not one step.

use raconteur_core::Result;
use raconteur_core::model::site_key::{CHANGED_AT, READ_AT, USED_AT};
use raconteur_core::model::{Basis, BugClass, SeverityLevel, StackFrame, Suspect};

use super::thread_story::{accesses, by_thread, name_and_origin};
use crate::finding::{Finding, Scene};
use crate::investigate::analyses::{CheckedRaces, LostUpdates};
use crate::investigate::case::Case;
use crate::races::{AccessKind, Overwrite, PlacedAccess, holding, with_locks};

const MOST_TOLD: usize = 4;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let (lost, races) = (case.analysis::<LostUpdates>()?, case.analysis::<CheckedRaces>()?);
    let firsts = lost.0.iter().filter_map(|(instances, _)| instances.first());
    firsts.filter(|it| !races.check.is_race(it)).take(MOST_TOLD).map(|it| describe(case, it)).collect()
}

/// The last of the three steps may also be a second read.
pub fn describe(case: &mut Case<'_>, steps: &Overwrite) -> Result<Finding> {
    let mut placed = Vec::new();
    for access in [steps.read, steps.changed, steps.write] {
        placed.push((access, case.scene(access.tick)?));
    }
    let placed = with_locks(&mut case.run, &case.heap, placed)?;
    let (mut read, changed, mut used) = (placed[0].clone(), &placed[1], placed[2].clone());
    if let Some([first, second]) = common_caller(&read.scene, &used.scene) {
        (read.scene, used.scene) = (in_caller(read.scene, first), in_caller(used.scene, second));
    }
    let (name, finding) = name_and_origin(case, BugClass::ATOMICITY_VIOLATION, steps.range, read.scene.tick)?;

    let (thread, other) = (read.scene.thread, changed.scene.thread);
    let first = format!("{}.", by_thread(&read, &name));
    let second = format!("Thread {other} then changed it {}.", changed.scene.place());
    let (third, act) = match used.kind {
        AccessKind::Read => (
            format!(
                "Thread {thread} went on as that read had decided, and used the new value {}.",
                used.scene.place()
            ),
            "relies on what it found",
        ),
        _ => (
            format!(
                "Thread {thread} wrote what it had computed from the old value {}, and so undid that change.",
                used.scene.place()
            ),
            "writes back what it computed",
        ),
    };
    let why = format!(
        "It reads {name} here and {act} at {}, and nothing keeps other threads out in between.",
        used.scene.site()
    );
    let suspects = vec![Suspect::new(read.scene.frame(), read.scene.tick, Basis::Suspected, why.clone())];
    let summary = format!("{first} {second} {third}{}", locks_told(&read, &used));
    Ok(Finding { summary, suspects, ..finding }
        .with_sites_first([(READ_AT, &read.scene), (CHANGED_AT, &changed.scene), (USED_AT, &used.scene)], why)
        .severity(
            SeverityLevel::Medium,
            "What the program computes depends on where its threads happen to be preempted.",
        )
        .evidence("accesses", accesses([(READ_AT, &read), (CHANGED_AT, changed), (USED_AT, &used)]))
        .tell_all([(read.scene.tick, first), (changed.scene.tick, second), (used.scene.tick, third)]))
}

fn locks_told(read: &PlacedAccess, used: &PlacedAccess) -> String {
    let mut common = read.locks.clone();
    common
        .retain(|held| used.locks.iter().any(|it| it.lock == held.lock && it.taken_tick != held.taken_tick));
    match common.is_empty() {
        true => String::new(),
        false => format!(" It was {} both times, but let go in between.", holding(&common)),
    }
}

/// The frames, in both stacks, of the innermost function of the user's that made both accesses. A getter and a setter
/// are each right; it is their caller that must hold the lock.
fn common_caller(read: &Scene, used: &Scene) -> Option<[usize; 2]> {
    let [read, used] = [read, used].map(users_frames);
    let mut common = None;
    for ((first, one), (second, other)) in read.zip(used) {
        if one.function != other.function {
            break;
        }
        common = Some([first, second]);
        if one.site != other.site {
            break;
        }
    }
    common
}

/// Outermost first. An optimiser may split a function, and inline one part in the other.
fn users_frames(scene: &Scene) -> impl Iterator<Item = (usize, &StackFrame)> {
    let is_split = |index: usize| {
        scene.stack[..index]
            .last()
            .is_some_and(|inner| inner.inlined && inner.function == scene.stack[index].function)
    };
    scene.stack.iter().enumerate().rev().filter(move |&(index, frame)| frame.is_user && !is_split(index))
}

/// The same moment, told as a call that the frame at `index` made.
fn in_caller(scene: Scene, index: usize) -> Scene {
    if index == scene.user {
        return scene;
    }
    let callee = Some(scene.function());
    let mut scene = scene.in_frame(index);
    scene.callee = callee;
    scene
}
