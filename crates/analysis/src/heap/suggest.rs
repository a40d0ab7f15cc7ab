//! Looks for allocators of the program's own: functions that are named like one and behave like one.

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::SymbolKind;
use raconteur_core::timeline::{FunctionProbe, Hit, Probes};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{AllocatorRole, AllocatorSpec, HeapLog};
use crate::{Run, break_if};

const GIVING_WORDS: [&str; 4] = ["alloc", "acquire", "_new", "_get"];
const TAKING_WORDS: [&str; 5] = ["free", "dealloc", "release", "_delete", "_put"];
/// The calls that are looked at for each function, and in all.
const SAMPLES: usize = 4096;
const MAX_CALLS: usize = 1 << 20;
/// No size is taken to be this large, and no heap address this small.
const LARGEST_SIZE: u64 = 1 << 22;

struct Candidate {
    name: String,
    takes: bool,
    calls: Vec<Sample>,
}

struct Sample {
    tick: Tick,
    arguments: [u64; 6],
    result: Option<u64>,
}

/// Also gives the tick at which the search stopped, if the run had too many calls to look at.
pub fn suggest_allocators(run: &mut Run<'_>, heap: &HeapLog) -> Result<(Vec<AllocatorSpec>, Option<Tick>)> {
    let (candidates, stopped_at) = observe(run, heap)?;
    Ok((suggest(&candidates, heap), stopped_at))
}

fn observe(run: &mut Run<'_>, heap: &HeapLog) -> Result<(Vec<Candidate>, Option<Tick>)> {
    let has_any =
        |name: &str, words: &[&str]| words.iter().any(|word| name.to_ascii_lowercase().contains(word));
    let mut named =
        run.symbols.lookup_where(|name| has_any(name, &GIVING_WORDS) || has_any(name, &TAKING_WORDS));
    named.retain(|symbol| {
        let (entry, tick) = (symbol.range.start, symbol.alive.start);
        symbol.kind == SymbolKind::Function
            && run.symbols.is_user(entry, tick)
            && heap.allocators.iter().all(|known| known.entry != entry)
    });
    let candidate =
        |name: String| Candidate { takes: has_any(&name, &TAKING_WORDS), name, calls: Vec::new() };
    let mut candidates: FxHashMap<GuestAddr, Candidate> =
        named.into_iter().map(|symbol| (symbol.range.start, candidate(symbol.name))).collect();
    let functions = candidates.keys().copied().map(FunctionProbe::at).collect();
    let (mut seen, mut stopped_at) = (0, None);
    run.scan(Tick::ZERO..run.end(), &Probes { functions, ..Probes::default() }, |hit, context| {
        match hit {
            Hit::Entered { entry, arguments } => {
                seen += 1;
                if let Some(Candidate { calls, .. }) = candidates.get_mut(&entry)
                    && calls.len() < SAMPLES
                {
                    calls.push(Sample { tick: context.tick, arguments, result: None });
                }
            }
            Hit::Left { entry, entered, result } => {
                if let Some(Candidate { calls, .. }) = candidates.get_mut(&entry)
                    && let Ok(index) = calls.binary_search_by_key(&entered, |call| call.tick)
                {
                    calls[index].result = result;
                }
            }
            _ => {}
        }
        stopped_at = (seen >= MAX_CALLS).then_some(context.tick);
        break_if(stopped_at.is_some())
    })?;
    Ok((candidates.into_values().filter(|candidate| !candidate.calls.is_empty()).collect(), stopped_at))
}

/// A pair is suggested when what one function returns is what the other is given.
fn suggest(candidates: &[Candidate], heap: &HeapLog) -> Vec<AllocatorSpec> {
    let mut specs = Vec::new();
    for giver in candidates.iter().filter(|candidate| !candidate.takes) {
        let results = giver.calls.iter().filter_map(|call| call.result);
        let results: FxHashSet<u64> = results.filter(|&result| result >= LARGEST_SIZE).collect();
        let is_size = |&position: &u8| {
            giver.calls.iter().all(|call| (1..LARGEST_SIZE).contains(&call.arguments[usize::from(position)]))
        };
        // A wrapper hands on the chunk that it has just been given, which is followed anyway.
        let is_wrapper = giver.calls.iter().all(|&Sample { tick, result, .. }| {
            heap.next_after(tick).is_some_and(|chunk| Some(heap.get(chunk).address.0) == result)
        });
        let Some(size) = (0..3).find(is_size).filter(|_| !is_wrapper) else { continue };
        for taker in candidates.iter().filter(|candidate| candidate.takes) {
            let is_pointer = |&position: &u8| {
                let given = taker.calls.iter().map(|call| call.arguments[usize::from(position)]);
                given.filter(|pointer| results.contains(pointer)).count() * 2 > taker.calls.len()
            };
            // A pool's first chunk may have the pool's own address, and the pool comes first.
            if let Some(pointer) = (0..2).rfind(is_pointer) {
                specs.push(AllocatorSpec::new(&giver.name, AllocatorRole::Alloc { size }));
                specs.push(AllocatorSpec::new(&taker.name, AllocatorRole::Free { pointer }));
            }
        }
    }
    specs.sort_by(|a, b| a.symbol.cmp(&b.symbol));
    specs.dedup();
    specs
}
