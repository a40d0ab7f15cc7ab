//! The backend for recordings, raconteur's own and rr's. Moves and stacks come from the timeline, so
//! gdb starts only when a value is asked for.

mod conditional_writes;
mod gdb_view;
mod hits;
mod levels;
mod library_links;
mod stoppoints;

use std::path::PathBuf;

use async_trait::async_trait;
use raconteur_analysis::Run;
use raconteur_analysis::query::{Phase, Plan};
use raconteur_core::Result;
use raconteur_core::model::{
    AddrRange, Direction, Moment, Pid, Progress, Registers, StackFrame, ThreadId, Tick,
};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Row, ShadowStack};
use raconteur_core::trace::{Backing, Ending, Mapping};

use super::{
    Arrival, Backend, Capabilities, CodePoint, Fatal, Inspector, Motion, Region, Replay, Scope, Stoppoint,
    StoppointHits, goroutine, stepping,
};
use crate::SessionError;
use crate::compiler::Compiler;
use crate::gdb::UserText;
use gdb_view::{GdbView, Starting};

pub struct ReplayBackend {
    replay: Replay,
    pid: Pid,
    starting: Option<Starting>,
    view: Option<GdbView>,
    gdb_restarts: u32,
    is_preview: bool,
    skips: Vec<String>,
}

impl ReplayBackend {
    pub fn new(replay: Replay) -> Result<ReplayBackend> {
        let pid = replay.trace().stream(replay.stream())?.header.pid;
        Ok(ReplayBackend {
            replay,
            pid,
            starting: None,
            view: None,
            gdb_restarts: 0,
            is_preview: false,
            skips: Vec::new(),
        })
    }

    /// Until [`Backend::settle`], the stack at the end is unwound from what the recorder kept, which needs no replay.
    pub fn for_preview(self) -> ReplayBackend {
        ReplayBackend { is_preview: self.replay.history().final_stack.is_some(), ..self }
    }

    async fn view(&mut self, tick: Tick, progress: &Progress) -> Result<&mut GdbView> {
        if self.view.take_if(|view| !view.inspector.gdb.is_alive()).is_some() {
            self.gdb_restarts += 1;
        }
        let view = match self.view.take() {
            Some(view) => view,
            None => {
                let started =
                    self.starting.get_or_insert_with(|| Starting::new(self.replay.clone())).finish().await;
                self.starting = None;
                started?
            }
        };
        let view = self.view.insert(view);
        view.show(&self.replay, tick, progress).await?;
        Ok(view)
    }

    async fn settle_tick(&self, tick: Tick, progress: &Progress) -> Result<Tick> {
        match self.replay.engine.has_sparse_ticks() {
            true => self.replay.query(progress, move |mut run| run.settle(tick)).await,
            false => Ok(tick),
        }
    }

    /// At most `limit` frames at the end, unwound from what the recorder kept. It needs no replay,
    /// but may lack frames that tail calls replaced, and ends where the stack is smashed.
    fn final_stack(&self, limit: usize) -> Option<Vec<StackFrame>> {
        let history = self.replay.history();
        let calls = raconteur_engine::final_calls(self.replay.trace(), history)?;
        let stack = ShadowStack { tick: history.end, pc: history.final_registers?.pc, calls };
        Some(stack.rows(self.replay.symbols()).take(limit).map(|row| row.frame).collect())
    }

    fn name_of(&self, mapping: &Mapping) -> Option<PathBuf> {
        Some(match mapping.backing {
            Backing::Anonymous => return None,
            Backing::Heap => "[heap]".into(),
            Backing::Stack => "[stack]".into(),
            Backing::Vdso => "[vdso]".into(),
            Backing::Data => "[file]".into(),
            Backing::Shared { .. } => "[shared]".into(),
            Backing::File { file, .. } => self.replay.trace().file(file).ok()?.original.clone(),
        })
    }
}

#[async_trait]
impl Backend for ReplayBackend {
    fn capabilities(&self) -> Capabilities {
        Capabilities { backend: self.replay.engine.name(), forward: true, past: true, write: false }
    }

    fn pid(&self) -> Pid {
        self.pid
    }

    fn symbols(&self) -> &Symbols {
        self.replay.symbols()
    }

    fn fatal(&self) -> Option<Fatal> {
        let Ending::Killed(info) = self.replay.history().ending else { return None };
        Some(Fatal::new(info, self.replay.moment(self.replay.end())))
    }

    fn replay(&self) -> Option<&Replay> {
        Some(&self.replay)
    }

    fn warm_up(&mut self) {
        if self.view.is_none() {
            self.starting.get_or_insert_with(|| Starting::new(self.replay.clone()));
        }
    }

    fn set_skips(&mut self, skips: &[String]) {
        self.skips = skips.to_vec();
    }

    fn gdb_restarts(&self) -> u32 {
        self.gdb_restarts
    }

    async fn opening(&mut self, progress: &Progress) -> Result<Moment> {
        let tick = match self.replay.history().ending {
            Ending::Exited { .. } | Ending::Exec { .. } => {
                self.replay.query(progress, |mut run| stepping::end_of_user_code(&mut run)).await
            }
            Ending::Killed(_) | Ending::CutShort(_) => Ok(self.replay.end()),
        };
        match tick {
            Err(SessionError::TooSlow(_)) => Ok(self.replay.moment(self.replay.end())),
            tick => Ok(self.replay.moment(tick?)),
        }
    }

    async fn settle(&mut self, progress: &Progress) -> Result<bool> {
        if self.is_preview {
            self.replay.query(progress, |mut run| run.undated_calls(run.end())).await?;
        }
        Ok(std::mem::take(&mut self.is_preview))
    }

    async fn exact(&mut self, at: Moment, progress: &Progress) -> Result<Moment> {
        let tick = self.settle_tick(at.tick, progress).await?;
        Ok(if at == self.replay.moment(at.tick) { self.replay.moment(tick) } else { Moment { tick, ..at } })
    }

    async fn threads(&mut self, tick: Tick) -> Result<Vec<(ThreadId, Pid)>> {
        let lives = self.replay.history().threads.iter();
        let alive = lives.filter(|life| life.started <= tick && life.ended.is_none_or(|gone| tick < gone));
        Ok(alive.map(|life| (life.id, life.tid)).collect())
    }

    async fn registers(&mut self, at: Moment, progress: &Progress) -> Result<Registers> {
        // The end needs no replay, which may be busy.
        if let Some(last) = self.replay.history().final_registers_at(at) {
            return Ok(last);
        }
        self.replay.query(progress, move |mut run| run.registers_of(at.thread, at.tick)).await
    }

    async fn read_memory(&mut self, tick: Tick, range: AddrRange, progress: &Progress) -> Result<Vec<u8>> {
        self.replay.query(progress, move |mut run| run.bytes(range, tick)).await
    }

    async fn regions(&mut self, tick: Tick, progress: &Progress) -> Result<Vec<Region>> {
        let mappings = self.replay.query(progress, move |mut run| run.mappings(tick).cloned()).await?;
        let region = |mapping: &Mapping| Region {
            range: mapping.range,
            protection: mapping.protection,
            name: self.name_of(mapping),
        };
        Ok(mappings.iter().map(region).collect())
    }

    async fn stack(&mut self, at: Moment, limit: usize, progress: &Progress) -> Result<Vec<StackFrame>> {
        let is_at_end = at == self.replay.moment(self.replay.end());
        if let Some(frames) = (self.is_preview && is_at_end).then(|| self.final_stack(limit)).flatten() {
            return Ok(frames);
        }
        let pc = self.registers(at, progress).await?.pc;
        let mut innermost = self.symbols().frames(pc, at.tick);
        if innermost.len() >= limit {
            innermost.truncate(limit);
            return Ok(innermost);
        }
        let stack = self.replay.query(progress, move |mut run| goroutine::stack_of(&mut run, at)).await?.0;
        Ok(stack.rows(self.symbols()).take(limit).map(|row| row.frame).collect())
    }

    async fn scope(&mut self, at: Moment, frame: usize, progress: &Progress) -> Result<Scope> {
        // gdb cannot be shown a thread that has just exited.
        let at = Moment { tick: at.tick.min(self.replay.history().life_of(at.thread).end.back(1)), ..at };
        let here = |level| Scope { tick: at.tick, thread: at.thread, level };
        if frame == 0 {
            return Ok(here(0));
        }
        let stack = self.replay.query(progress, move |mut run| goroutine::stack_of(&mut run, at)).await?.0;
        let rows: Vec<Row> = stack.rows(self.symbols()).take(frame + 1).collect();
        let row = rows.get(frame).ok_or_else(|| crate::backend::no_such_frame(frame, rows.len()))?;
        let inspector = self.inspector(at.tick, progress).await?;
        let unwound = inspector.unwind(at.thread, levels::unwinding_needed(&rows)).await?;
        if let Some(level) = levels::level_in(&stack, &rows, &unwound) {
            return Ok(here(level));
        }
        // gdb cannot reach the frame, so it is shown the moment at which that made its call.
        let called = match stack.calls.get(row.depth).copied().filter(|call| !call.is_dated) {
            Some(call) => self.replay.query(progress, move |mut run| run.date_if_recorded(&call)).await?,
            None => Some(row.tick),
        };
        let gone = || {
            invalid!("frame {frame} made its call before the recording begins, and its variables are gone")
        };
        Ok(Scope { tick: called.ok_or_else(gone)?, ..here(row.inner) })
    }

    async fn inspector(&mut self, tick: Tick, progress: &Progress) -> Result<&mut Inspector> {
        Ok(&mut self.view(tick, progress).await?.inspector)
    }

    async fn resolve(
        &mut self,
        mut scope: Scope,
        location: &UserText,
        condition: Option<&UserText>,
        progress: &Progress,
    ) -> Result<Vec<CodePoint>> {
        let (replay, mut points, mut refusal) = (self.replay.clone(), Vec::<CodePoint>::new(), None);
        let mut unseen = replay.history().modules.clone();
        // gdb knows one moment's libraries at a time, so it is asked at enough moments to see all.
        loop {
            let view = self.view(scope.tick, progress).await?;
            let found = match view.inspector.resolve(scope, location, condition).await {
                Err(SessionError::Invalid(why)) => {
                    refusal.get_or_insert(why);
                    Vec::new()
                }
                other => other?,
            };
            let predicates = match condition {
                Some(condition) => view.inspector.compile(location, condition).await?,
                None => Vec::new(),
            };
            for address in found {
                let predicate = predicates.iter().find(|(at, _)| *at == address).map(|(_, test)| test);
                for during in view.times_of(&replay, address) {
                    if !points.iter().any(|known| known.address == address && known.during == during) {
                        let names = replay.symbols().scope(address, during.start, 0);
                        let mut compiler = Compiler::new(names, Phase::Before, Plan::default());
                        let predicate =
                            condition.and_then(|it| compiler.predicate(it.as_str(), predicate.cloned()));
                        points.push(CodePoint { address, during, predicate });
                    }
                }
            }
            unseen.retain(|module| !view.knows(module) && !module.is_loaded_at(scope.tick));
            let Some(module) = unseen.pop() else { break };
            let at = replay.moment(module.unmapped.map_or(replay.end(), |gone| gone.back(1)));
            scope = self.scope(at, 0, progress).await?;
        }
        refusal.filter(|_| points.is_empty()).map_or(Ok(points), |why| Err(SessionError::Invalid(why)))
    }

    async fn travel(
        &mut self,
        from: (Moment, usize),
        motion: (Motion, Direction),
        stoppoints: &[Stoppoint],
        progress: &Progress,
    ) -> Result<Arrival> {
        let skips = self.skips.clone();
        let search = move |mut run: Run<'_>| stepping::destination(&mut run, from, motion, &skips);
        let mut destination = self.replay.query(progress, search).await?;
        destination.at = self.exact(destination.at, progress).await?;
        let sooner =
            self.first_stop((from.0.tick, destination.at.tick), motion.1, stoppoints, progress).await?;
        Ok(sooner.unwrap_or(destination))
    }

    async fn hits(&mut self, stoppoints: &[Stoppoint], progress: &Progress) -> Result<StoppointHits> {
        self.all_hits(stoppoints, progress).await
    }
}
