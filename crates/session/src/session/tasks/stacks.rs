//! Where some tasks are. A body writes its state as it suspends, so the last write to that says when and where it
//! did. One that is running is on the stack of a thread.

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Moment, Site, ThreadId, Tick};
use raconteur_core::symbols::{AsyncFrame, AsyncStack, CoroutineLayout, FutureRoot};
use raconteur_core::timeline::{Hit, Probes, Watch};
use rustc_hash::{FxHashMap, FxHashSet};

use super::census::{LiveTask, stacks_of, threads_at};
use super::{Task, TaskFrame};
use crate::backend::coroutine::Coroutine;

/// Unoptimised, a coroutine that passes control to another stays on the stack, which so grows without limit.
const MOST_OPEN_CALLS: usize = 64;

/// The call that suspends a coroutine comes within so many bytes of the write to its state.
const AWAIT_BYTES: u64 = 32;

/// An open call of a function that runs a task.
struct Running {
    thread: ThreadId,
    entry: GuestAddr,
    /// Its first argument.
    task: GuestAddr,
    entered: Tick,
    is_innermost: bool,
    /// The user's frames in it, innermost first.
    frames: Vec<TaskFrame>,
}

struct Survey {
    now: Tick,
    running: Vec<Running>,
    /// The tick and the instruction of the last write to each state.
    writes: FxHashMap<GuestAddr, (Tick, GuestAddr)>,
}

pub fn describe(run: &mut Run<'_>, tasks: &[LiveTask], now: Tick) -> Result<Vec<Task>> {
    let (mut roots, mut entries, mut states) = (Vec::new(), Vec::new(), Vec::new());
    for task in tasks {
        match task {
            LiveTask::Future { root, .. } => {
                roots.push(*root);
                entries.push(root.poll());
            }
            LiveTask::Coroutines(chain) => {
                entries.extend(chain.iter().map(|coroutine| coroutine.code.entry));
                states.extend(chain.iter().map(state_of));
            }
        }
    }
    let stacks = stacks_of(run.symbols, run.state_at(now)?, &roots);
    states.extend(stacks.iter().zip(&roots).map(|(stack, root)| watched(stack, root)));
    let survey =
        Survey { now, running: running(run, &entries, now)?, writes: last_writes(run, &states, now)? };
    let mut stacks = stacks.into_iter();
    let describe = |task: &LiveTask| match task {
        LiveTask::Future { root, thread } => {
            survey.future(run, root, *thread, stacks.next().unwrap_or_default())
        }
        LiveTask::Coroutines(chain) => survey.coroutines(run, chain),
    };
    tasks.iter().map(describe).collect()
}

impl Survey {
    fn future(
        &self,
        run: &mut Run<'_>,
        root: &FutureRoot,
        thread: Option<ThreadId>,
        stack: AsyncStack,
    ) -> Result<Task> {
        let kind = if thread.is_some() { "block_on" } else { "tokio" };
        let is_its_own = |call: &&Running| {
            call.entry == root.poll()
                && thread.map_or(call.task == root.address(), |thread| thread == call.thread)
        };
        if let Some(call) = self.running.iter().find(is_its_own) {
            return Ok(self.task_in(run, call, (kind, root.address())));
        }
        let is_new = stack.frames.first().is_some_and(|outermost| !outermost.has_started);
        let task = self.resting_task(run, watched(&stack, root), (kind, root.address()), is_new)?;
        let frame = |AsyncFrame { function, source, is_user, state, .. }: AsyncFrame| TaskFrame {
            function: Some(function),
            site: source
                .as_ref()
                .map_or(Site::at_address(state.start), |(path, line)| Site::at_line(path, *line)),
            path: source.as_ref().map(|(path, _)| path.to_string_lossy().into_owned()),
            line: source.map(|(_, line)| line),
            is_user,
        };
        let awaits = Some(stack.awaits.join(", ")).filter(|awaits| !awaits.is_empty());
        Ok(Task { frames: stack.frames.into_iter().rev().map(frame).collect(), awaits, ..task })
    }

    fn coroutines(&self, run: &mut Run<'_>, chain: &[Coroutine]) -> Result<Task> {
        let (symbols, innermost) = (run.symbols, &chain[0]);
        let last_write = |coroutine: &Coroutine| self.writes.get(&state_of(coroutine).start).copied();
        let frame = |coroutine: &Coroutine| {
            let pc = last_write(coroutine).map_or(coroutine.code.entry, |(_, pc)| pc);
            let pc = if symbols.resumes_cxx_coroutine(pc, self.now) { pc } else { coroutine.code.entry };
            // gcc ascribes some of these writes to the closing brace, and the call after them to the `co_await`.
            let rows = symbols.lines_in(AddrRange::new(pc, AWAIT_BYTES), self.now);
            let onward = [pc].into_iter().chain(rows.iter().map(|row| row.range.start.max(pc)));
            let mut frames = onward.filter_map(|pc| symbols.frames(pc, self.now).pop());
            let awaiting = frames.find(|frame| frame.line != Some(coroutine.code.last_line));
            awaiting.or_else(|| symbols.frames(pc, self.now).pop()).map(TaskFrame::from)
        };
        let is_its_own = |call: &&Running| {
            call.task == innermost.frame
                && (call.is_innermost || last_write(innermost).is_none_or(|(tick, _)| tick < call.entered))
        };
        let (name, code) = (("coroutine", innermost.frame), &innermost.code);
        let mut task = match self.running.iter().find(is_its_own) {
            Some(call) => self.task_in(run, call, name),
            None => {
                let own = frame(innermost);
                let is_at_opening = own.as_ref().is_some_and(|own| own.line == Some(code.first_line));
                let is_new = is_at_opening && code.first_line != code.last_line;
                let task = self.resting_task(run, state_of(innermost), name, is_new)?;
                let site = own.as_ref().map_or(task.site.clone(), |own| own.site.clone());
                Task { site, frames: Vec::from_iter(own), ..task }
            }
        };
        task.frames.extend(chain[1..].iter().filter_map(frame));
        Ok(task)
    }

    fn task_in(&self, run: &Run<'_>, call: &Running, (kind, address): (&'static str, GuestAddr)) -> Task {
        let outside = || run.symbols.site([call.entry], self.now).unwrap_or(Site::at_address(call.entry));
        let site = call.frames.first().map_or_else(outside, |frame| frame.site.clone());
        let (tick, thread, frames) = (self.now, call.thread, call.frames.clone());
        Task { tick, thread, site, kind, address, state: "running", frames, awaits: None }
    }

    /// With no frames yet.
    fn resting_task(
        &self,
        run: &mut Run<'_>,
        state: AddrRange,
        (kind, address): (&'static str, GuestAddr),
        is_new: bool,
    ) -> Result<Task> {
        let tick = self.writes.get(&state.start).map_or(self.now, |&(tick, _)| tick);
        let (thread, site) = (run.history.thread_at(tick), run.site_frame(tick)?.1.site);
        let state = if is_new { "not-started" } else { "suspended" };
        Ok(Task { tick, thread, site, kind, address, state, frames: Vec::new(), awaits: None })
    }
}

/// The state of the innermost body of the user's. With no body, tokio's own word of state.
fn watched(stack: &AsyncStack, root: &FutureRoot) -> AddrRange {
    let frame =
        stack.frames.iter().rfind(|frame| frame.is_user && frame.has_started).or(stack.frames.first());
    frame.map_or(AddrRange::new(root.address(), 8), |frame| frame.state)
}

/// With no types to go by, the word that is written when the coroutine is made.
fn state_of(coroutine: &Coroutine) -> AddrRange {
    match &coroutine.code.layout {
        CoroutineLayout::Cxx { suspend_index: Some(index), .. } => {
            AddrRange::new(coroutine.frame + index.start, index.end - index.start)
        }
        _ => AddrRange::new(coroutine.frame, 8),
    }
}

fn last_writes(
    run: &mut Run<'_>,
    states: &[AddrRange],
    now: Tick,
) -> Result<FxHashMap<GuestAddr, (Tick, GuestAddr)>> {
    let watches = states.iter().map(|&range| Watch { range, reads: false, writes: true }).collect();
    let mut writes: FxHashMap<_, (Tick, GuestAddr)> = FxHashMap::default();
    if !states.is_empty() {
        let wanted = states.iter().map(|state| state.start).collect::<FxHashSet<_>>().len();
        run.latest(Tick::ZERO..now, &Probes { watches, ..Probes::default() }, |hit, context| {
            let Hit::Access { pc, range, writes: true, .. } = hit else { return false };
            for state in states.iter().filter(|state| state.overlaps(range)) {
                let last = writes.entry(state.start).or_insert((context.tick, pc));
                *last = (context.tick, pc).max(*last);
            }
            writes.len() == wanted
        })?;
    }
    Ok(writes)
}

fn running(run: &mut Run<'_>, entries: &[GuestAddr], now: Tick) -> Result<Vec<Running>> {
    let (symbols, mut found) = (run.symbols, Vec::new());
    for thread in threads_at(run, now) {
        let stack = run.stack_of(Moment { tick: now, thread })?;
        let runs_task = |target| entries.contains(&target) || symbols.resumes_cxx_coroutine(target, now);
        let open = stack.calls.iter().enumerate().rev().filter(|(_, call)| runs_task(call.target));
        for (order, (depth, call)) in open.take(MOST_OPEN_CALLS).enumerate() {
            // The task is the first argument, which a call from before the trace no longer shows.
            let Some(entered) = run.date_if_recorded(call)?.map(|tick| tick + 1) else { continue };
            let task = GuestAddr(run.registers_of(thread, entered)?.argument(0));
            let rows =
                stack.rows(symbols).take_while(|row| row.depth > depth).filter(|row| row.frame.is_user);
            let frames = rows.map(|row| row.frame.into()).collect();
            found.push(Running {
                thread,
                entry: call.target,
                task,
                entered,
                is_innermost: order == 0,
                frames,
            });
        }
    }
    Ok(found)
}
