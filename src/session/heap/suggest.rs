//! Looks for allocators of the program's own: functions that are named like one and behave like one.

use std::fmt::{self, Display};
use std::ops::ControlFlow;

use rustc_hash::{FxHashMap, FxHashSet};
use schemars::JsonSchema;
use serde::Serialize;

use super::{AllocatorRole, AllocatorSpec, HeapLog};
use crate::engine::probes::{FunctionProbe, Hit, Probes};
use crate::model::{GuestAddr, Tick};
use crate::session::narration::counted;
use crate::session::{Answer, Past, Result, Session};
use crate::symbols::SymbolKind;

const GIVING_WORDS: [&str; 4] = ["alloc", "acquire", "_new", "_get"];
const TAKING_WORDS: [&str; 5] = ["free", "dealloc", "release", "_delete", "_put"];
/// The calls that are looked at for each function, and in all.
const SAMPLES: usize = 4096;
const MAX_CALLS: usize = 1 << 20;
/// No size is taken to be this large, and no heap address this small.
const LARGEST_SIZE: u64 = 1 << 22;

/// The allocators that are followed, and those that could be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct AllocatorSuggestions {
    /// The functions that the run called and that are followed already.
    pub in_use: Vec<String>,
    /// Values for `--allocator`, guessed from the functions' names, arguments and results.
    pub suggestions: Vec<String>,
    /// In a run with over a million calls of such functions, the tick at which the search stopped.
    pub stopped_at: Option<Tick>,
}

struct Candidate {
    name: String,
    takes: bool,
    calls: Vec<(Tick, [u64; 6], Option<u64>)>,
}

impl Session {
    /// The allocators that are followed, and the user's functions that behave like others.
    pub async fn suggest_allocators(&mut self) -> Result<AllocatorSuggestions> {
        let heap = self.heap_log().await?;
        let calls = heap.records().iter().flat_map(|record| [Some(record.allocated), record.freed]).flatten();
        let names: FxHashSet<&str> = calls.map(|call| heap.allocator(&call).name.as_str()).collect();
        let mut in_use: Vec<String> = names.into_iter().map(str::to_owned).collect();
        in_use.sort();
        let replay = self.replay("`suggest_allocators`")?;
        let search = replay.look_back(&self.progress, move |mut past| {
            let (candidates, stopped_at) = observe(&mut past, &heap)?;
            Ok((suggest(&candidates, &heap), stopped_at))
        });
        let (found, stopped_at) = search.await?;
        Ok(self.tell(AllocatorSuggestions {
            in_use,
            suggestions: found.iter().map(ToString::to_string).collect(),
            stopped_at,
        }))
    }
}

fn observe(past: &mut Past<'_>, heap: &HeapLog) -> Result<(Vec<Candidate>, Option<Tick>)> {
    let has_any =
        |name: &str, words: &[&str]| words.iter().any(|word| name.to_ascii_lowercase().contains(word));
    let mut named =
        past.symbols.lookup_where(|name| has_any(name, &GIVING_WORDS) || has_any(name, &TAKING_WORDS));
    named.retain(|symbol| {
        let (entry, tick) = (symbol.range.start, symbol.alive.start);
        symbol.kind == SymbolKind::Function
            && past.symbols.is_user(entry, tick)
            && heap.allocators.iter().all(|known| known.entry != entry)
    });
    let candidate =
        |name: String| Candidate { takes: has_any(&name, &TAKING_WORDS), name, calls: Vec::new() };
    let mut candidates: FxHashMap<GuestAddr, Candidate> =
        named.into_iter().map(|symbol| (symbol.range.start, candidate(symbol.name))).collect();
    let functions = candidates.keys().copied().map(FunctionProbe::at).collect();
    let (mut seen, mut stopped_at) = (0, None);
    past.scan(Tick::ZERO..past.end(), &Probes { functions, ..Probes::default() }, |hit, context| {
        match hit {
            Hit::Entered { entry, arguments } => {
                seen += 1;
                if let Some(candidate) =
                    candidates.get_mut(&entry).filter(|candidate| candidate.calls.len() < SAMPLES)
                {
                    candidate.calls.push((context.tick, arguments, None));
                }
            }
            Hit::Left { entry, entered, result } => {
                if let Some(Candidate { calls, .. }) = candidates.get_mut(&entry)
                    && let Ok(index) = calls.binary_search_by_key(&entered, |&(tick, ..)| tick)
                {
                    calls[index].2 = result;
                }
            }
            _ => {}
        }
        stopped_at = (seen >= MAX_CALLS).then_some(context.tick);
        if stopped_at.is_none() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok((candidates.into_values().filter(|candidate| !candidate.calls.is_empty()).collect(), stopped_at))
}

/// A pair is suggested when what one function returns is what the other is given.
fn suggest(candidates: &[Candidate], heap: &HeapLog) -> Vec<AllocatorSpec> {
    let mut specs = Vec::new();
    for giver in candidates.iter().filter(|candidate| !candidate.takes) {
        let results: FxHashSet<u64> =
            giver.calls.iter().filter_map(|call| call.2).filter(|&result| result >= LARGEST_SIZE).collect();
        let is_size = |&position: &u8| {
            giver.calls.iter().all(|call| (1..LARGEST_SIZE).contains(&call.1[usize::from(position)]))
        };
        // A wrapper hands on the chunk that it has just been given, which is followed anyway.
        let is_wrapper = giver.calls.iter().all(|&(tick, _, result)| {
            heap.next_after(tick).is_some_and(|chunk| Some(heap.get(chunk).address.0) == result)
        });
        let Some(size) = (0..3).find(is_size).filter(|_| !is_wrapper) else { continue };
        for taker in candidates.iter().filter(|candidate| candidate.takes) {
            let is_pointer = |&position: &u8| {
                let given = taker
                    .calls
                    .iter()
                    .filter(|call| results.contains(&call.1[usize::from(position)]))
                    .count();
                given * 2 > taker.calls.len()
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

impl Answer for AllocatorSuggestions {
    fn sentence(&self) -> String {
        let (known, more) =
            (counted(self.in_use.len(), "allocator function"), counted(self.suggestions.len(), "other"));
        format!("The run used {known}, and {more} behaved like one.")
    }
}

impl Display for AllocatorSuggestions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "followed: {}",
            if self.in_use.is_empty() { "none".into() } else { self.in_use.join(", ") }
        )?;
        self.suggestions.iter().try_for_each(|spec| writeln!(f, "try: --allocator '{spec}'"))?;
        self.stopped_at
            .iter()
            .try_for_each(|tick| writeln!(f, "(calls after tick {tick} were not looked at)"))
    }
}
