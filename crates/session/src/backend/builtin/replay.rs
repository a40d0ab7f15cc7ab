//! Questions about any moment of one recorded process, with no gdb and no position.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Progress, Registers, StackFrame, ThreadId, Tick};
use raconteur_core::symbols::{LibraryCode, ModuleSpec, Symbols};
use raconteur_core::timeline::{Allowance, Context, Frame, Hit, Probes, ShadowStack, Timeline};
use raconteur_core::trace::{History, LoadedModule, StreamId, Trace};
use raconteur_engine::Engine;

use crate::SessionError;
use crate::backend::Moment;

/// One process of a trace, being replayed.
///
/// Clones share one replayer, which is also what gdb reads. So a clone may be used between a
/// session's operations, but not during one: work in the background takes a [`Replay::twin`].
#[derive(Clone)]
pub struct Replay {
    pub(super) engine: Engine,
    trace: Trace,
    stream: StreamId,
    history: Arc<History>,
    symbols: Symbols,
}

impl Replay {
    pub fn open(trace: Trace, stream: StreamId, library_code: &LibraryCode) -> Result<Replay> {
        Replay::with_debug_dirs(trace, stream, library_code, &[])
    }

    pub fn with_debug_dirs(
        trace: Trace,
        stream: StreamId,
        library_code: &LibraryCode,
        debug_dirs: &[PathBuf],
    ) -> Result<Replay> {
        let history = History::read(&trace, stream)?;
        let executable = trace.stream(stream)?.header.executable;
        let spec = |module: &LoadedModule| -> Result<ModuleSpec> {
            let file = trace.file(module.file)?;
            Ok(ModuleSpec {
                file: file.local.clone(),
                original: file.original.clone(),
                range: module.range,
                alive: module.mapped..module.unmapped.unwrap_or(history.end),
                is_executable: module.file == executable,
            })
        };
        let modules = history.modules.iter().map(spec).collect::<Result<_>>()?;
        // `pack --debug-dir` puts what it finds among the notes.
        let debug_dirs = [debug_dirs, &[trace.notes_folder()]].concat();
        let symbols = Symbols::with_debug_dirs(modules, Some(trace.sysroot()?), library_code, &debug_dirs);
        let engine = Engine::start(trace.clone(), stream)?;
        Ok(Replay { engine, trace, stream, history: Arc::new(history), symbols })
    }

    /// The same process with a replayer of its own, for work in the background.
    pub fn twin(&self) -> Result<Replay> {
        Ok(Replay { engine: Engine::start(self.trace.clone(), self.stream)?, ..self.clone() })
    }

    pub fn allow(&self, allowance: Allowance) {
        self.engine.allow(allowance);
    }

    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Whether rr replays it, so that a scan costs time for each hit.
    pub fn is_by_rr(&self) -> bool {
        self.trace.is_by_rr()
    }

    /// See [`Timeline::settle`].
    pub async fn settle(&self, tick: Tick, progress: &Progress) -> Result<Tick> {
        match self.is_by_rr() {
            true => self.run(progress, move |replayer, progress| replayer.settle(tick, progress)).await,
            false => Ok(tick),
        }
    }

    pub fn stream(&self) -> StreamId {
        self.stream
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    pub fn end(&self) -> Tick {
        self.history.end
    }

    /// The thread that runs at `tick`, at that tick.
    pub fn moment(&self, tick: Tick) -> Moment {
        let tick = tick.min(self.end());
        Moment { tick, thread: self.history.thread_at(tick) }
    }

    /// Runs `job` on the replayer's thread. It may leave the replayer at any tick.
    pub async fn run<T: Send + 'static>(
        &self,
        progress: &Progress,
        job: impl FnOnce(&mut dyn Timeline, &Progress) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        progress.check()?;
        let progress = progress.clone();
        self.engine.run(move |replayer| job(replayer, &progress)).await
    }

    /// Runs `analysis` on the replayer's thread.
    pub async fn look_back<T: Send + 'static>(
        &self,
        progress: &Progress,
        analysis: impl FnOnce(Run<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (history, symbols) = (self.history.clone(), self.symbols.clone());
        self.run(progress, move |timeline, progress| {
            analysis(Run::new(timeline, &history, &symbols, progress.clone()))
        })
        .await
    }

    /// Runs `look` with the replayer at `tick`.
    pub async fn at<T: Send + 'static>(
        &self,
        tick: Tick,
        progress: &Progress,
        look: impl FnOnce(&mut dyn Timeline) -> T + Send + 'static,
    ) -> Result<T> {
        self.run(progress, move |replayer, progress| replayer.seek(tick, progress).map(|()| look(replayer)))
            .await
    }

    /// Shows `observer` the hits in `range`, in order, and gives its `state` back.
    pub async fn scan<S: Send + 'static>(
        &self,
        range: Range<Tick>,
        probes: Probes,
        progress: &Progress,
        mut state: S,
        mut observer: impl FnMut(&mut S, Hit<'_>, &mut Context<'_>) -> ControlFlow<()> + Send + 'static,
    ) -> Result<S> {
        self.run(progress, move |replayer, progress| {
            replayer.scan(
                range,
                &probes,
                &mut |hit, context| observer(&mut state, hit, context),
                progress,
            )?;
            Ok(state)
        })
        .await
    }

    /// The first `count` hits in `range` that `pick` makes something of, oldest first.
    pub async fn earliest<T: Send + 'static>(
        &self,
        range: Range<Tick>,
        probes: Probes,
        count: usize,
        progress: &Progress,
        mut pick: impl FnMut(Hit<'_>, &mut Context<'_>) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        self.run(progress, move |replayer, progress| {
            let mut found = Vec::new();
            let mut keep = |hit: Hit<'_>, context: &mut Context<'_>| {
                found.extend(pick(hit, context).filter(|_| count > 0));
                if found.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            replayer.search(range, &probes, &mut keep, progress)?;
            Ok(found)
        })
        .await
    }

    /// The last `count` hits in `range` that `pick` makes something of, newest first. It searches
    /// growing windows backward, so `pick` must not rely on the order in which it is asked.
    pub async fn latest<T: Send + 'static>(
        &self,
        range: Range<Tick>,
        probes: Probes,
        count: usize,
        progress: &Progress,
        mut pick: impl FnMut(Hit<'_>, &mut Context<'_>) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        self.run(progress, move |replayer, progress| {
            let (mut found, mut order) = (BTreeMap::new(), 0u64..);
            let mut keep = |hit: Hit<'_>, context: &mut Context<'_>| {
                found.extend(pick(hit, context).map(|it| ((context.tick, order.next()), it)));
                if found.len() > count {
                    found.pop_first();
                }
                if found.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            replayer.scan_back(range, &probes, &mut keep, progress)?;
            Ok(found.into_values().rev().collect())
        })
        .await
    }

    /// The open calls of the thread that runs at `tick`, outermost first. See [`Timeline::undated_frames_at`].
    pub async fn frames_at(&self, tick: Tick, progress: &Progress) -> Result<Vec<Frame>> {
        self.run(progress, move |replayer, progress| replayer.undated_frames_at(tick, progress)).await
    }

    pub async fn registers_at(&self, at: Moment, progress: &Progress) -> Result<Registers> {
        if let Some(registers) = self.history.final_registers.filter(|_| at == self.moment(self.end())) {
            return Ok(registers);
        }
        // A thread that has just exited is current for one more tick, and has no registers left.
        let gone = self.life_of(at.thread).end == at.tick;
        let tick = at.tick.back(gone.into());
        let registers = self
            .run(progress, move |replayer, progress| replayer.registers_at(tick, at.thread, progress))
            .await?;
        registers.ok_or_else(|| {
            SessionError::Invalid(format!(
                "there is no thread {} at tick {}; `threads` lists them",
                at.thread, at.tick
            ))
        })
    }

    /// The bytes of `range`, up to the first that cannot be read.
    pub async fn memory_at(&self, tick: Tick, range: AddrRange, progress: &Progress) -> Result<Vec<u8>> {
        self.at(tick, progress, move |replayer| {
            let mut bytes = vec![0; range.len() as usize];
            let readable = replayer.read_memory(range.start, &mut bytes);
            bytes.truncate(readable);
            bytes
        })
        .await
    }

    /// At most `limit` frames, innermost first, from the calls that the thread made. They are right
    /// even when the stack in memory is smashed.
    pub async fn stack_at(&self, at: Moment, limit: usize, progress: &Progress) -> Result<Vec<StackFrame>> {
        let mut innermost = self.symbols.frames(self.registers_at(at, progress).await?.pc, at.tick);
        if innermost.len() >= limit {
            innermost.truncate(limit);
            return Ok(innermost);
        }
        let stack = self.shadow_stack(at, progress).await?;
        Ok(stack.rows(&self.symbols).take(limit).map(|row| row.frame).collect())
    }

    /// At most `limit` frames at the end, unwound from what the recorder kept. It needs no replay,
    /// but lacks the frames that tail calls replaced, and ends where the stack is smashed.
    pub(super) fn final_stack(&self, limit: usize) -> Option<Vec<StackFrame>> {
        let (registers, (start, bytes)) =
            self.history.final_registers.zip(self.history.final_stack.as_ref())?;
        let read = |address: GuestAddr| {
            let word = bytes.get(address.0.checked_sub(start.0)? as usize..)?.first_chunk()?;
            Some(u64::from_le_bytes(*word))
        };
        let places = self.symbols.unwind(registers, read, self.end());
        let mut frames: Vec<_> =
            places.flat_map(|pc| self.symbols.frames(pc, self.end())).take(limit).collect();
        if let Some(main) = frames.iter().rposition(|frame| frame.function.as_deref() == Some("main")) {
            frames.truncate(main + 1);
        }
        Some(frames)
    }

    /// The frame that names the site of `tick`, with its number: the innermost of the user's.
    pub async fn site_frame(&self, tick: Tick, progress: &Progress) -> Result<(usize, StackFrame)> {
        let at = self.moment(tick);
        let pc = self.registers_at(at, progress).await?.pc;
        let mut innermost = self.symbols.frames(pc, at.tick);
        if let Some(index) = innermost.iter().position(|frame| frame.is_user) {
            return Ok((index, innermost.swap_remove(index)));
        }
        let stack = self.shadow_stack(at, progress).await?;
        let user =
            stack.rows(&self.symbols).map(|row| row.frame).enumerate().find(|(_, frame)| frame.is_user);
        Ok(user.unwrap_or_else(|| (0, innermost.swap_remove(0))))
    }

    pub(super) async fn shadow_stack(&self, at: Moment, progress: &Progress) -> Result<ShadowStack> {
        let pc = self.registers_at(at, progress).await?.pc;
        let calls = match self.turn_at_or_before(at) {
            Some(tick) => self.frames_at(tick, progress).await?,
            None => Vec::new(),
        };
        Ok(ShadowStack { tick: at.tick, pc, calls })
    }

    /// The ticks at which a thread exists. The end is past the recording's if it never exits.
    pub(super) fn life_of(&self, thread: ThreadId) -> Range<Tick> {
        let life = self.history.threads.iter().find(|life| life.id == thread);
        life.map_or(Tick::ZERO..Tick::ZERO, |life| life.started..life.ended.unwrap_or(self.end() + 1))
    }

    /// The last tick up to `at` at which its thread is the current one.
    pub(super) fn turn_at_or_before(&self, at: Moment) -> Option<Tick> {
        let schedule = &self.history.schedule;
        let begun = &schedule[..schedule.partition_point(|&(from, _)| from <= at.tick)];
        let turn = begun.iter().rposition(|&(_, thread)| thread == at.thread)?;
        Some(begun.get(turn + 1).map_or(at.tick, |&(next, _)| next.back(1)))
    }

    /// The first tick from `at` on at which its thread is the current one.
    pub(super) fn turn_at_or_after(&self, at: Moment) -> Option<Tick> {
        if self.history.thread_at(at.tick) == at.thread {
            return Some(at.tick).filter(|&tick| tick <= self.end());
        }
        let schedule = &self.history.schedule;
        let later = &schedule[schedule.partition_point(|&(from, _)| from <= at.tick)..];
        later.iter().find(|&&(_, thread)| thread == at.thread).map(|&(from, _)| from)
    }
}
