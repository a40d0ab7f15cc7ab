//! A local variable that was used after its block had ended, while its function still ran.
//!
//! The variable's block held the instruction that took its address, and does not hold the one that its function had
//! got to at the use. Only the debug info of unoptimised code says exactly which instructions a block has.

use std::rc::Rc;

use raconteur_core::Result;
use raconteur_core::model::SeverityLevel::High;
use raconteur_core::model::site_key::RETURNED_AT;
use raconteur_core::model::{AddrRange, BugClass, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::{StackVariable, Symbols};
use raconteur_core::timeline::AccessSpan;
use rustc_hash::{FxHashMap, FxHashSet};

use super::wording::{aftermath, noun, participle};
use crate::finding::Finding;
use crate::heap::FirstUse;
use crate::investigate::analyses::{CheckedMemory, fed_ending};
use crate::investigate::case::Case;

/// Each costs a few seeks.
const MAX_DESCRIBED: usize = 8;
/// How far before the use the block's end is looked for.
const REACH: u64 = 1 << 20;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let memory = case.analysis::<CheckedMemory>()?;
    let (mut blocks, mut blamed) =
        (Blocks { symbols: case.run.symbols, known: FxHashMap::default() }, FxHashSet::default());
    let mut findings = Vec::new();
    for used in memory.check.iter().flat_map(|check| &check.first_uses) {
        if findings.len() < MAX_DESCRIBED
            && let Some(index) = blocks.variable_of(used)
            && !blocks.is_open(index, used.owner_at, used.access.tick)
            && !is_destroying(case, used)
            && blamed.insert(used.taken.pc)
        {
            findings.push(describe(case, used, index, &mut blocks)?);
        }
    }
    Ok(findings)
}

/// For each instruction, its function's variables, which are listed in the same order for all.
struct Blocks<'a> {
    symbols: &'a Symbols,
    known: FxHashMap<GuestAddr, Rc<[StackVariable]>>,
}

impl Blocks<'_> {
    fn at(&mut self, pc: GuestAddr, tick: Tick) -> Rc<[StackVariable]> {
        let read = || {
            // rustc's blocks end where a name does, and a moved value's place may live on.
            let is_rust = || {
                self.symbols
                    .line_at(pc, tick)
                    .is_some_and(|row| row.path.extension().is_some_and(|it| it == "rs"))
            };
            let is_exact = self.symbols.is_unoptimised(pc, tick) && !is_rust();
            if is_exact { self.symbols.stack_variables(pc, tick).into() } else { Rc::default() }
        };
        self.known.entry(pc).or_insert_with(read).clone()
    }

    fn variable_of(&mut self, &FirstUse { taken, access, .. }: &FirstUse) -> Option<usize> {
        let return_slot = taken.storage.base();
        self.at(taken.pc, taken.tick).iter().position(|variable| {
            let base = match variable.base {
                None => return_slot + 8,
                Some(Gpr::FRAME_POINTER) => GuestAddr(return_slot.0 - 8),
                Some(_) => return false,
            };
            variable.is_live
                && AddrRange::new(base + variable.offset as u64, variable.size).contains(access.range.start)
        })
    }

    fn is_open(&mut self, variable: usize, pc: GuestAddr, tick: Tick) -> bool {
        self.at(pc, tick).get(variable).is_none_or(|variable| variable.is_in_scope)
    }
}

/// A compiler may count the call of a destructor to the block around.
fn is_destroying(case: &mut Case<'_>, &FirstUse { owner_at, access, .. }: &FirstUse) -> bool {
    let target = case.walker.code.at(owner_at, access.tick).target();
    case.run.symbols.callee(owner_at, target, access.tick).is_some_and(|name| name.contains('~'))
}

fn describe(case: &mut Case<'_>, used: &FirstUse, index: usize, blocks: &mut Blocks<'_>) -> Result<Finding> {
    let FirstUse { taken, access, .. } = *used;
    let (symbols, thread) = (case.run.symbols, case.run.history.thread_at(access.tick));
    let function = symbols.symbol_at(taken.pc, taken.tick).map(|symbol| symbol.range);
    let ticks = case.run.reach_back(access.tick, REACH).max(taken.tick)..access.tick;
    let last_inside = case.walker.find(&mut case.run, thread, ticks, |step, _| {
        function.is_some_and(|code| code.contains(step.pc)) && blocks.is_open(index, step.pc, step.tick)
    })?;
    let name = blocks.at(taken.pc, taken.tick)[index].name.clone();
    let (escaped, ended) =
        (case.scene(taken.tick)?, case.scene(last_inside.map_or(taken.tick, |step| step.tick))?);
    let scene = case.scene(access.tick)?;
    let explains = fed_ending(case, &AccessSpan::new(taken, access, None), access.range, access.writes)?;
    let summary = format!(
        "The address of the local `{name}` was taken {escaped}, and outlived it: its block ended after {}. Then the variable was {} {scene:#}. {}",
        ended.site(),
        participle(&access),
        aftermath(case, access.tick, explains),
    );
    let why = format!(
        "The address of `{name}` is taken here, and used at {} after its block has ended.",
        scene.site()
    );
    Ok(Finding::mistake(BugClass::USE_AFTER_RETURN, access.tick, explains, summary)
        .blame(&escaped, why)
        .site(RETURNED_AT, &ended)
        .shows_at(&scene)
        .severity(High, "The compiler may give that part of the frame to another variable.")
        .evidence("variable", &name)
        .evidence("ended", "block")
        .access(access.writes, access.range.len())
        .evidence("used_in", &scene.callee)
        .tell(escaped.tick, format!("Followed the address of `{name}` from where it was taken, {escaped}."))
        .tell(ended.tick, format!("The last that ran of its block is {ended}."))
        .tell(scene.tick, format!("After that comes a {} {scene:#}.", noun(&access))))
}
