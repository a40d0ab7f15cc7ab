//! Finds the tasks that are alive at one moment.

use raconteur_analysis::Run;
use raconteur_analysis::heap::HeapLog;
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Direction, GuestAddr, Moment, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::{BLOCK_ON, COROUTINE_RESUME, TOKIO_POLL};
use raconteur_core::symbols::{AsyncStack, FutureReader, FutureRoot, Symbols, without_template_arguments};
use raconteur_core::timeline::{Context, Hit, Probes, Timeline};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::backend::coroutine::{Coroutine, code_around};

/// A tokio task opens with its state, a link and its table of functions (`Header` in tokio's `task/core.rs`).
const TOKIO_TABLE: u64 = 16;
const TOKIO_COMPLETE: u64 = 0b10;
/// tokio's own threads, and `spawn_blocking`, are tasks that never suspend.
const TOKIO_BLOCKING: &str = "tokio::runtime::blocking::";
/// `block_on` polls its future as soon as it has entered the runtime.
const FIRST_POLL_INSTRUCTIONS: u64 = 1_000_000;

/// The functions whose addresses tell a task from any other chunk.
pub struct Entries {
    cxx: FxHashSet<GuestAddr>,
    tokio: FxHashSet<GuestAddr>,
}

pub enum LiveTask {
    /// A tokio task, or with `thread` the future that a thread blocks on.
    Future { root: FutureRoot, thread: Option<ThreadId> },
    /// Innermost first.
    Coroutines(Vec<Coroutine>),
}

impl Entries {
    pub fn of(symbols: &Symbols) -> Entries {
        let cxx = symbols.lookup_where(|name| name.starts_with("_Z") && COROUTINE_RESUME.has(name));
        let mut tokio = symbols.lookup_where(|name| name.contains("4task3raw4poll"));
        tokio.retain(|symbol| TOKIO_POLL.has(&symbol.name));
        let [cxx, tokio] = [cxx, tokio].map(|found| found.iter().map(|symbol| symbol.range.start).collect());
        Entries { cxx, tokio }
    }

    pub fn is_empty(&self) -> bool {
        self.cxx.is_empty() && self.tokio.is_empty()
    }
}

pub fn take(
    run: &mut Run<'_>,
    entries: &Entries,
    heap: Option<&HeapLog>,
    now: Tick,
) -> Result<Vec<LiveTask>> {
    let mut tasks = Vec::new();
    for thread in threads_at(run, now) {
        let root = blocked_on(run, Moment { tick: now, thread })?;
        tasks.extend(root.map(|root| LiveTask::Future { root, thread: Some(thread) }));
    }
    let (symbols, state) = (run.symbols, run.state_at(now)?);
    let word = |address| number(state, AddrRange::new(address, 8)).map(GuestAddr);
    let (mut frames, mut is_blocking) = (Vec::new(), FxHashMap::default());
    let chunks = heap.into_iter().flat_map(|heap| heap.before(now)).map(|(_, chunk)| chunk);
    for chunk in chunks.filter(|chunk| !chunk.is_freed_by(now) && chunk.size > TOKIO_TABLE) {
        let (cell, Some(first)) = (chunk.address, word(chunk.address)) else { continue };
        if entries.cxx.contains(&first) {
            frames.push((cell, first));
        } else if !entries.tokio.is_empty()
            && first.0 & TOKIO_COMPLETE == 0
            && let Some(poll) =
                word(cell + TOKIO_TABLE).and_then(word).filter(|it| entries.tokio.contains(it))
        {
            let root = FutureRoot::TokioTask { poll, cell };
            let blocks = || {
                let stack = stacks_of(symbols, state, &[root]).remove(0);
                stack.frames.is_empty() && stack.awaits.iter().any(|name| name.starts_with(TOKIO_BLOCKING))
            };
            if !*is_blocking.entry(poll).or_insert_with(blocks) {
                tasks.push(LiveTask::Future { root, thread: None });
            }
        }
    }
    tasks.extend(chains(run, &frames, now)?.into_iter().map(LiveTask::Coroutines));
    Ok(tasks)
}

pub fn threads_at(run: &Run<'_>, now: Tick) -> Vec<ThreadId> {
    run.history
        .threads
        .iter()
        .map(|life| life.id)
        .filter(|&id| run.history.life_of(id).contains(&now))
        .collect()
}

pub fn stacks_of(symbols: &Symbols, state: &dyn Timeline, roots: &[FutureRoot]) -> Vec<AsyncStack> {
    let read = |range| number(state, range);
    let mut reader = FutureReader::new(symbols, state.tick(), &read);
    roots.iter().map(|&root| reader.stack(root)).collect()
}

fn number(state: &dyn Timeline, range: AddrRange) -> Option<u64> {
    let (mut bytes, length) = ([0; 8], range.len() as usize);
    (state.read_memory(range.start, bytes.get_mut(..length)?) == length).then(|| u64::from_le_bytes(bytes))
}

/// The future that a thread blocks on is the first `async` body of the user's that its `block_on` polled.
fn blocked_on(run: &mut Run<'_>, at: Moment) -> Result<Option<FutureRoot>> {
    let (symbols, stack) = (run.symbols, run.stack_of(at)?);
    let is_block_on = |name: &str| BLOCK_ON.has(&without_template_arguments(name));
    let outermost =
        stack.rows(symbols).filter(|row| row.frame.function.as_deref().is_some_and(is_block_on)).last();
    let Some(call) = outermost.and_then(|row| stack.calls[..row.depth].last()) else { return Ok(None) };
    let Some(start) = run.date_if_recorded(call)? else { return Ok(None) };
    let pick = |hit: Hit<'_>, context: &mut Context<'_>| match hit {
        Hit::Call { target, .. } if context.thread == at.thread && symbols.is_user(target, context.tick) => {
            let frame = symbols.frames(target, context.tick).len() - 1;
            Some((symbols.coroutine_at(target, frame, context.tick)?, context.tick + 1))
        }
        _ => None,
    };
    let soon = (start..run.reach_on(start, FIRST_POLL_INSTRUCTIONS).min(at.tick), Direction::Forward);
    let Some((code, entered)) = run.find(soon, &Probes { calls: true, ..Probes::default() }, 1, pick)?.pop()
    else {
        return Ok(None);
    };
    let Some(root) = Coroutine::resumed_at(run, code, entered)? else { return Ok(None) };
    Ok(root
        .is_alive(run, at.tick)?
        .then_some(FutureRoot::Polled { poll: root.code.entry, future: root.frame }))
}

/// Each coroutine that awaits no other, with those that await it. `frames` has each one's address and function.
fn chains(run: &mut Run<'_>, frames: &[(GuestAddr, GuestAddr)], now: Tick) -> Result<Vec<Vec<Coroutine>>> {
    let (mut codes, mut all) = (FxHashMap::default(), Vec::new());
    for &(frame, entry) in frames {
        let code = codes.entry(entry).or_insert_with(|| code_around(run, entry, now));
        all.extend(code.clone().map(|code| Coroutine::with_frame(code, frame)));
    }
    let numbers: FxHashMap<_, _> = all.iter().enumerate().map(|(number, it)| (it.frame, number)).collect();
    let mut waiters = Vec::new();
    for coroutine in &all {
        waiters.push(
            coroutine.handles_in_promise(run, now)?.iter().find_map(|frame| numbers.get(frame).copied()),
        );
    }
    // Of two promises that know each other, the older is the one that waits.
    for older in 0..all.len() {
        if waiters[older].is_some_and(|newer| newer > older && waiters[newer] == Some(older)) {
            waiters[older] = None;
        }
    }
    let waiting: FxHashSet<_> = waiters.iter().flatten().collect();
    let chain = |innermost: usize| {
        let mut seen = FxHashSet::default();
        let numbers = std::iter::successors(Some(innermost), |&number| waiters[number]);
        numbers.take_while(|&number| seen.insert(number)).map(|number| all[number].clone()).collect()
    };
    Ok((0..all.len()).filter(|number| !waiting.contains(number)).map(chain).collect())
}
