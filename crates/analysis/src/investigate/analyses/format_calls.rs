//! Collects, in one replay, the calls to `printf` and its kin whose format may be data.

use std::collections::VecDeque;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::runtime_names::FORMAT_ARGUMENT;
use raconteur_core::timeline::{FunctionProbe, Hit, Probes, StackId};
use rustc_hash::FxHashMap;

use crate::heap::call_tick;
use crate::investigate::case::{Analysis, Case};

/// For each call stack, this many of the first calls are kept, and as many of the last.
const KEPT_CALLS: usize = 24;
/// Each costs a few seeks.
const MAX_STACKS: usize = 32;

/// One call to a function of the `printf` family. `position` is that of its format among the arguments.
#[derive(Clone, Copy)]
pub struct FormatCall {
    pub function: &'static str,
    pub position: usize,
    pub arguments: [u64; 6],
    pub tick: Tick,
    pub entered: Tick,
    pub returned: Option<Tick>,
}

impl FormatCall {
    pub fn format(&self) -> GuestAddr {
        GuestAddr(self.arguments[self.position])
    }

    pub fn takes_list(&self) -> bool {
        self.function.trim_start_matches('_').starts_with('v')
    }
}

/// The user's calls whose format could have been written to, and any that never returned, by call stack.
pub struct FormatCalls(pub Vec<VecDeque<FormatCall>>);

impl Analysis for FormatCalls {
    fn compute(case: &mut Case<'_>) -> Result<FormatCalls> {
        collect(case).map(FormatCalls)
    }
}

fn collect(case: &mut Case<'_>) -> Result<Vec<VecDeque<FormatCall>>> {
    let (symbols, history) = (case.run.symbols, case.run.history);
    let mut functions: FxHashMap<GuestAddr, (&'static str, usize)> = FxHashMap::default();
    for (name, position) in FORMAT_ARGUMENT.iter() {
        let entries = symbols.lookup_linkage_name(name).into_iter().map(|symbol| symbol.range.start);
        // Programs have functions of their own called `error` and `warn`.
        let entries = entries.filter(|&entry| !symbols.is_user(entry, history.end));
        functions.extend(entries.map(|entry| (entry, (name, position))));
    }
    let probes = functions.keys().copied().map(FunctionProbe::at).collect();
    let is_constant = |call: &FormatCall| {
        history.final_mappings.find(call.format()).is_some_and(|m| !m.protection.writable())
    };
    let mut by_stack: FxHashMap<StackId, VecDeque<FormatCall>> = FxHashMap::default();
    let mut keep = |call: FormatCall, stack: StackId| {
        let calls = by_stack.entry(stack).or_default();
        if calls.len() == 2 * KEPT_CALLS {
            calls.remove(KEPT_CALLS);
        }
        calls.push_back(call);
    };
    let mut open = FxHashMap::default();
    let probes = Probes { functions: probes, ..Probes::default() };
    // A sanitizer spends far longer on printing its report than most programs run.
    let end =
        case.sanitizer.reports.first().map_or(case.final_tick(), |report| report.tick.min(case.final_tick()));
    case.run.each(case.heap.loaded..end, &probes, |hit, context| match hit {
        Hit::Entered { entry, arguments } if !open.contains_key(&context.thread) => {
            if let Some(&(function, position)) = functions.get(&entry) {
                let (tick, entered) = (call_tick(context), context.tick);
                let call = FormatCall { function, position, arguments, tick, entered, returned: None };
                open.insert(context.thread, (call, context.stack()));
            }
        }
        Hit::Left { entered, .. }
            if open.get(&context.thread).is_some_and(|(call, _)| call.entered == entered) =>
        {
            if let Some((call, stack)) = open.remove(&context.thread).filter(|(call, _)| !is_constant(call)) {
                keep(FormatCall { returned: Some(context.tick), ..call }, stack);
            }
        }
        _ => {}
    })?;
    if let Some((call, stack)) = open.remove(&case.final_state.thread) {
        keep(call, stack);
    }
    let mut groups: Vec<_> = by_stack.into_values().collect();
    groups.sort_by_key(|calls| std::cmp::Reverse(calls.back().map(|call| call.tick)));
    groups.truncate(MAX_STACKS);
    Ok(groups)
}
