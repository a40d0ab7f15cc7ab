//! The `dedup_key` of a recorded finding, made from the binary alone.
//!
//! A line is known by what it does, and by how many earlier lines of its function do the same: "the
//! second line that calls `free`". No other edit moves that, and every inlined copy agrees on it.
//! The ranking of suspects has no part in it, since that depends on the rest of the run.

use std::collections::{BTreeMap, BTreeSet};

use raconteur_core::arch::Decoded;
use raconteur_core::keys;
use raconteur_core::model::site_key::{ALLOCATED_AT, RACED_AT};
use raconteur_core::model::{AddrRange, BugClass, StackFrame, Tick};
use raconteur_core::symbols::Symbols;

use crate::finding::{Finding, plain_name};

/// Of a function that was inlined in more places, these many copies are read.
const MAX_COPIES: usize = 32;
/// A buffer from further up is the program's state, and the ways to one bug in its use are many.
const MAX_LENDERS: usize = 2;
const STORES: &str = "*";

/// The functions that a line calls, or with none whether it stores outside its frame.
type LineActions = BTreeSet<String>;

pub fn dedup_key(finding: &Finding, symbols: &Symbols) -> String {
    let Some((_, scene)) = finding.sites.first() else { return finding.bug.to_string() };
    // Where a run happens to be when it is ended differs each time.
    if [BugClass::HANG, BugClass::STOPPED].contains(&finding.bug) {
        return keys::dedup_key(&finding.bug, Some(scene.frame()), &[]);
    }
    // Either access of a race may come second.
    if let [(_, later), (key, earlier), ..] = &finding.sites[..]
        && key == RACED_AT
    {
        let mut places = [later, earlier].map(|it| (place(it.frame(), it.tick, symbols), it.frame()));
        places.sort_by(|one, other| one.0.cmp(&other.0));
        return keys::dedup_key(&finding.bug, Some(places[0].1), &places.clone().map(|(place, _)| place));
    }
    let frames = scene.stack[scene.user..].iter().enumerate();
    let frames: Vec<_> =
        frames.filter(|(index, frame)| *index == 0 || frame.is_user).map(|(_, it)| it).collect();
    let callers = finding.wrappers.max(calls_from_owner(finding, &frames).unwrap_or(0));
    let places: Vec<_> =
        frames.iter().take(1 + callers).map(|frame| place(frame, scene.tick, symbols)).collect();
    keys::dedup_key(&finding.bug, Some(scene.frame()), &places)
}

/// How many calls lie between the function that made a buffer and the one that overran it. One that is lent
/// a buffer, as `copy_bytes` is, may be the same place for many bugs.
fn calls_from_owner(finding: &Finding, frames: &[&StackFrame]) -> Option<usize> {
    let allocation = finding.sites.iter().find(|(key, _)| key == ALLOCATED_AT);
    let on_stack = || finding.evidence.get("corrupted_function")?.as_str().map(keys::plain_function);
    let owner = allocation.map_or_else(on_stack, |(_, scene)| keys::function_name(scene.frame()))?;
    let near =
        frames.iter().take(1 + MAX_LENDERS).position(|it| keys::function_name(it).as_ref() == Some(&owner));
    near.filter(|_| finding.bug.is_overflow())
}

/// The key of a finding that only a log tells of, where `symbols` are those of the build that wrote it.
/// `logged` are the root cause's frame, and the callers that count.
pub fn key_of_lines(bug: &BugClass, logged: &[&StackFrame], symbols: &Symbols) -> Option<String> {
    let find = |logged: &&StackFrame| {
        symbols.user_modules().find_map(|module| {
            let tick = module.alive.start;
            let rows =
                symbols.lines_in(module.range, tick).into_iter().filter(|row| Some(row.line) == logged.line);
            let mut frames = rows.flat_map(|row| symbols.frames(row.range.start, tick));
            frames.find(|frame| frame.site == logged.site).map(|frame| (frame, tick))
        })
    };
    let frames = logged.iter().map(find).collect::<Option<Vec<_>>>()?;
    let places: Vec<_> = frames.iter().map(|(frame, tick)| place(frame, *tick, symbols)).collect();
    Some(keys::dedup_key(bug, Some(&frames.first()?.0), &places))
}

fn place(frame: &StackFrame, tick: Tick, symbols: &Symbols) -> String {
    let function = keys::function_name(frame).unwrap_or_default();
    match (frame.line, symbols.symbol_at(frame.address, tick)) {
        (Some(line), _) => {
            let mut lines = actions_by_line(frame, line, tick, symbols);
            let own = lines.remove(&line).unwrap_or_default();
            let rank = lines.values().filter(|actions| **actions == own).count();
            format!("{function} {} #{rank}", Vec::from_iter(own).join(" "))
        }
        (None, Some(symbol)) => format!("{function}+{:#x}", frame.address.offset_from(symbol.range.start)),
        (None, None) => frame.site.as_str().rsplit('+').next().unwrap_or_default().to_owned(),
    }
}

/// The lines of the frame's function that have code, up to `last`.
fn actions_by_line(
    frame: &StackFrame,
    last: u32,
    tick: Tick,
    symbols: &Symbols,
) -> BTreeMap<u32, LineActions> {
    let first = symbols.first_line_of(frame, tick).filter(|&first| first <= last).unwrap_or(0);
    let function = keys::function_name(frame);
    let mut lines: BTreeMap<u32, LineActions> = BTreeMap::new();
    for code in copies(frame, first, last, tick, symbols) {
        let bytes = symbols.file_bytes(code, tick).unwrap_or_default();
        for instruction in Decoded::all(bytes, code.start) {
            let frames = symbols.frames(instruction.pc(), tick);
            let is_ours =
                |other: &StackFrame| other.path == frame.path && keys::function_name(other) == function;
            let Some(depth) = frames.iter().position(is_ours) else { continue };
            // A function's first line holds its prologue, which says nothing of the source.
            let is_wanted = |&line: &u32| (line > first && line < last) || line == last;
            let Some(line) = frames[depth].line.filter(is_wanted) else { continue };
            let action = match depth.checked_sub(1) {
                Some(inlined) => keys::function_name(&frames[inlined]),
                None => action_of(&instruction, tick, symbols),
            };
            // What the compiler adds by itself has reserved names.
            lines.entry(line).or_default().extend(action.filter(|name| !name.starts_with('_')));
        }
    }
    for actions in lines.values_mut().filter(|actions| actions.len() > 1) {
        actions.remove(STORES);
    }
    lines
}

/// The code that holds those lines: the function, the parts split off it, and those it was inlined in.
fn copies(frame: &StackFrame, first: u32, last: u32, tick: Tick, symbols: &Symbols) -> Vec<AddrRange> {
    let Some(module) = symbols.module_at(frame.address, tick) else { return Vec::new() };
    let rows = symbols.lines_in(module.range, tick);
    let ours = rows
        .iter()
        .filter(|row| (first..=last).contains(&row.line) && row.path.to_str() == frame.path.as_deref());
    let mut copies: Vec<AddrRange> = Vec::new();
    for address in ours.map(|row| row.range.start).chain([frame.address]) {
        if copies.len() < MAX_COPIES && !copies.iter().any(|code| code.contains(address)) {
            copies.extend(symbols.symbol_at(address, tick).map(|symbol| symbol.range));
        }
    }
    copies
}

fn action_of(instruction: &Decoded, tick: Tick, symbols: &Symbols) -> Option<String> {
    let (pc, target) = (instruction.pc(), instruction.target());
    let name = |address| symbols.symbol_at(address, tick).map(|symbol| symbol.name);
    let is_goto =
        instruction.is_jump() && !instruction.is_conditional_branch() && !instruction.is_indirect_branch();
    if instruction.is_call() || (is_goto && name(target) != name(pc)) {
        return symbols.callee(pc, target, tick).map(|name| plain_name(&name));
    }
    instruction.assigns_outside_frame().then(|| STORES.to_owned())
}
