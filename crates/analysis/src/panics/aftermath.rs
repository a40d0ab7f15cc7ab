//! Whether a panic only follows from an earlier one.
//!
//! A thread or a task that panics leaves things behind as it unwinds: its payload, a poisoned lock, a
//! channel with one end gone. Whoever finds those often panics too, in words of its own, and is not where
//! to look. Nor will the earliest panic do, since a program may deal with one and fail later by itself.
//!
//! So the branch that led to the later panic is followed back through the values that it tested, until one
//! was stored during an unwinding. For `receiver.recv().unwrap()`, newest first:
//!
//! ```text
//! unwrap tests the result     which is a constant, `Err`: follow the branch that chose it
//! recv tests a bit            which it loaded from the channel
//! the sender's drop sets it   while its thread unwinds
//! ```
//!
//! Pointers that only lead to a value are not followed. All threads share those.

use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::arch::{DataFlow, Decoded, RegisterSet, Word};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::{PANIC_CAUGHT, PANIC_HANDLER};

use rustc_hash::FxHashSet;

use super::Panic;
use crate::executions::entries;
use crate::slice::{BackwardWalker, ExecutedStep, StepKind};
use crate::{Run, break_if};

/// The ways through `std` take a few hundred steps when it is not optimised.
const MAX_STEPS: usize = 4000;
const MAX_REPLAYS: u64 = 100;
/// How far back a register's writer is looked for.
const REACH: u64 = 100_000;
/// A test of what another thread left lies just before what it decides.
const BRANCH_REACH: u64 = 2000;
/// Optimised code has those of a lock, and of much else that was inlined, in between.
const MAX_BRANCHES: usize = 32;

/// Something whose origin is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Register(Word),
    Flags,
    Memory(AddrRange),
    /// The branch that decided that this instruction would run, in its own function.
    Decision(GuestAddr),
    /// The last branch of any open call.
    LastBranch,
}

/// The index of the panic that the one at `index` follows from, through any others. If there is none, its own.
pub fn first_of_chain(run: &mut Run<'_>, panics: &[Panic], mut index: usize) -> Result<usize> {
    let catchers = run.symbols.lookup_where(|name| PANIC_CAUGHT.has(name));
    if index == 0 || catchers.is_empty() || !run.costs().dense_scans {
        return Ok(index);
    }
    let catchers: Vec<_> = catchers.iter().map(|symbol| symbol.range.start).collect();
    let catches = entries(run, &catchers, panics[0].tick..panics[index].tick)?;
    let unwinding = |panic: &Panic| {
        let catch = catches.iter().find(|catch| catch.thread == panic.thread && catch.tick > panic.tick);
        (panic.thread, panic.tick..catch.map_or(run.end(), |catch| catch.tick))
    };
    let unwindings: Vec<_> = panics[..index].iter().map(unwinding).collect();
    loop {
        let (panic, caught) = (&panics[index], &unwindings[..index]);
        let own =
            caught.iter().rposition(|(thread, ticks)| *thread == panic.thread && ticks.end < panic.tick);
        index = match (unwinding_behind(run, panic, caught)?, own) {
            (Some(earlier), _) => earlier,
            (None, Some(own)) if only_runs_after_catch(run, &panics[own], caught[own].1.end, panic)? => own,
            _ => return Ok(index),
        };
    }
}

/// An optimiser goes from a catch straight on to what the caught panic leads to, so no value tells of it. Then the
/// `later` panic is raised in code that the `earlier` one's call cannot return to, and no test stands between.
fn only_runs_after_catch(run: &mut Run<'_>, earlier: &Panic, caught: Tick, later: &Panic) -> Result<bool> {
    let mut parting = earlier.calls.iter().zip(&later.calls).skip_while(|(a, b)| a == b);
    let Some((&(unwound, _), &(raising, tick))) = parting.next() else { return Ok(false) };
    let Some(function) = run.symbols.extent_at(unwound, tick).filter(|code| code.contains(raising)) else {
        return Ok(false);
    };
    let mut walker = BackwardWalker::new(run, earlier.tick);
    let (mut ways, mut seen) = (vec![unwound], FxHashSet::default());
    while let Some(at) = ways.pop() {
        let decoded = walker.code.at(at, tick);
        if at == raising || (decoded.is_jump() && decoded.is_indirect_branch()) {
            return Ok(false);
        }
        let goes_on = decoded.is_conditional_branch()
            || !(decoded.is_jump() || decoded.is_trap() || decoded.is_return());
        let next =
            decoded.is_jump().then(|| decoded.target()).into_iter().chain(goes_on.then(|| decoded.next_pc()));
        ways.extend(next.filter(|&pc| function.contains(pc) && seen.insert(pc)));
    }
    let tests = branches(run, &mut walker, (tick, later.thread), false)?;
    Ok(tick.since(caught) < BRANCH_REACH
        && tests.iter().all(|test| test.tick < caught || !can_avoid(run, &mut walker, test, raising)))
}

fn unwinding_behind(
    run: &mut Run<'_>,
    panic: &Panic,
    unwindings: &[(ThreadId, Range<Tick>)],
) -> Result<Option<usize>> {
    let during =
        |thread, tick| unwindings.iter().rposition(|(its, ticks)| *its == thread && ticks.contains(&tick));
    let Some((_, first)) = unwindings.first() else { return Ok(None) };
    // A destructor that panics during an unwinding.
    if let Some(index) = during(panic.thread, panic.tick) {
        return Ok(Some(index));
    }
    let symbols = run.symbols;
    let raising = run.calls(panic.tick)?.into_iter().find(|call| {
        symbols.callee(call.site, call.target, call.tick).is_some_and(|name| PANIC_HANDLER.has(&name))
    });
    let mut wanted = vec![(raising.map_or(panic.tick, |call| call.tick), panic.thread, Input::LastBranch)];
    let (mut walker, last_replay) = (BackwardWalker::new(run, first.start), run.replays + MAX_REPLAYS);
    for _ in 0..MAX_STEPS {
        // The newest first, so that the walker's window only moves back.
        wanted.sort_by_key(|&(tick, ..)| tick);
        let Some((tick, thread, input)) = wanted.pop().filter(|_| run.replays <= last_replay) else { break };
        let Some(step) = maker_of(run, &mut walker, (tick, thread, input))? else { continue };
        match during(step.thread, step.tick) {
            // The allocator and the unwinder write during every unwinding, and pass nothing on.
            Some(index) if symbols.user_modules().any(|module| module.range.contains(step.pc)) => {
                return Ok(Some(index));
            }
            None if step.kind == StepKind::Instruction => {
                let inputs = inputs_of(walker.code.at(step.pc, step.tick), &step, input);
                let inputs = inputs.into_iter().map(|input| (step.tick, step.thread, input));
                let new: Vec<_> = inputs.filter(|input| !wanted.contains(input)).collect();
                wanted.extend(new);
            }
            _ => {}
        }
    }
    Ok(None)
}

fn maker_of<'a>(
    run: &mut Run<'a>,
    walker: &mut BackwardWalker<'a>,
    (tick, thread, input): (Tick, ThreadId, Input),
) -> Result<Option<ExecutedStep>> {
    let ticks = run.reach_back(tick, REACH)..tick;
    let registers = match input {
        Input::Memory(range) => return walker.last_write(run, range, tick),
        Input::Register(word) => RegisterSet::of(word),
        Input::Flags => RegisterSet::FLAGS,
        Input::LastBranch => return Ok(branches(run, walker, (tick, thread), true)?.pop()),
        Input::Decision(pc) => {
            let mut earlier = branches(run, walker, (tick, thread), false)?.into_iter();
            return Ok(earlier.find(|branch| can_avoid(run, walker, branch, pc)));
        }
    };
    walker.find(run, thread, ticks, |_, decoded| decoded.writes.intersects(registers))
}

/// The conditional branches and jumps through tables before `tick`, newest first, of the running call or with
/// `only_last` the newest of any open call. Those of calls that have returned decided nothing here.
fn branches<'a>(
    run: &mut Run<'a>,
    walker: &mut BackwardWalker<'a>,
    (tick, thread): (Tick, ThreadId),
    only_last: bool,
) -> Result<Vec<ExecutedStep>> {
    let (mut found, mut returned, ticks) = (Vec::new(), 0u32, run.reach_back(tick, BRANCH_REACH)..tick);
    walker.walk(run, thread, ticks, |step, decoded| {
        let has_left = decoded.is_call() && returned == 0 && !only_last;
        returned = (returned + u32::from(decoded.is_return())).saturating_sub(decoded.is_call().into());
        let chooses = decoded.is_conditional_branch() || (decoded.is_jump() && decoded.is_indirect_branch());
        found.extend((chooses && returned == 0).then_some(*step));
        break_if(has_left || found.len() == if only_last { 1 } else { MAX_BRANCHES })
    })?;
    Ok(found)
}

/// Whether some way leads from `branch` to a return, and not through `pc`.
fn can_avoid(run: &Run<'_>, walker: &mut BackwardWalker<'_>, branch: &ExecutedStep, pc: GuestAddr) -> bool {
    let Some(function) = run.symbols.symbol_at(branch.pc, branch.tick) else { return false };
    let (mut ways, mut seen) = (vec![branch.pc], FxHashSet::from_iter([pc]));
    while let Some(at) = ways.pop() {
        if !function.range.contains(at) || !seen.insert(at) {
            continue;
        }
        let decoded = walker.code.at(at, branch.tick);
        if decoded.is_return() || (decoded.is_jump() && !function.range.contains(decoded.target())) {
            return true;
        }
        let panics = decoded.is_call()
            && run
                .symbols
                .callee(at, decoded.target(), branch.tick)
                .is_some_and(|name| PANIC_HANDLER.has(&name));
        let goes_on = decoded.is_conditional_branch() || !(decoded.is_jump() || decoded.is_trap() || panics);
        ways.extend(
            decoded.is_jump().then(|| decoded.target()).into_iter().chain(goes_on.then(|| decoded.next_pc())),
        );
    }
    false
}

/// What `step` made `output` from.
fn inputs_of(decoded: &Decoded, step: &ExecutedStep, output: Input) -> Vec<Input> {
    let (word, within) = match (output, step.store) {
        (Input::Memory(range), Some(store)) => {
            let offset = range.start.offset_from(store.start);
            (Some(Word::Memory((offset / 8) as u8)), Some((offset % 8, range.len())))
        }
        (Input::Register(word), _) => (Some(word), None),
        _ => (None, None),
    };
    let mut inputs = Vec::new();
    match &decoded.data_flow {
        DataFlow::Copy { pairs, .. } => match pairs.iter().find(|(to, _)| Some(*to) == word) {
            Some((_, Some(Word::Memory(lane)))) => inputs.extend(step.load.and_then(|load| {
                let (byte, length) = within.unwrap_or((0, 8));
                load.intersect(AddrRange::new(load.start + (u64::from(*lane) * 8 + byte), length))
                    .map(Input::Memory)
            })),
            Some((_, Some(Word::Gpr(Gpr::STACK_POINTER)))) => return inputs,
            Some((_, from)) => inputs.extend(from.map(Input::Register)),
            None => {}
        },
        _ => {
            let bases = decoded.memory.iter().filter_map(|operand| operand.base).chain([Gpr::STACK_POINTER]);
            let reads = bases.fold(decoded.reads, |reads, base| reads.without(base.into()));
            inputs.extend(reads.gprs().map(|gpr| Input::Register(Word::Gpr(gpr))));
            inputs.extend(reads.intersects(RegisterSet::FLAGS).then_some(Input::Flags));
            inputs.extend(step.load.map(Input::Memory));
        }
    }
    // The index into a table, such as a `match` has, is what chooses.
    inputs.extend(decoded.load.and_then(|load| load.index).map(|gpr| Input::Register(Word::Gpr(gpr))));
    // A copy says as much as a constant where it chooses an enum's variant.
    if inputs.is_empty() || (matches!(output, Input::Memory(_)) && decoded.saved_register().is_none()) {
        inputs.push(Input::Decision(step.pc));
    }
    inputs
}
