//! Walks along two runs until their paths through the user's code part.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Progress, ThreadId, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Hit, Probes};
use raconteur_core::trace::History;
use rustc_hash::FxHashMap;

use super::lines::BuildLines;
use crate::Run;

/// The ticks that are replayed at a time, on each side.
const WINDOW: u64 = 1 << 19;

/// A replay on a thread of its own. Two cannot share one, since each is bound to the thread that opened it.
pub trait Replayed {
    /// Runs `analysis` on that thread.
    fn query<T: Send + 'static>(
        &self,
        progress: &Progress,
        analysis: impl FnOnce(Run<'_>) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>>;

    fn history(&self) -> &History;

    fn symbols(&self) -> &Symbols;

    /// The source file that the build had at `path`.
    fn source(&self, path: &Path) -> Option<Vec<u8>>;

    /// The first tick in the user's code.
    fn first_user_tick(&self, progress: &Progress) -> impl Future<Output = Result<Option<Tick>>>;
}

/// Something of the user's that both runs can pass.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Landmark {
    /// By the index of its module and its offset, which do not depend on where that was loaded.
    Instruction(usize, u64),
    /// A pair of lines of two builds.
    Line(usize),
}

/// An instruction that ran, or the start of a line.
#[derive(Clone, Copy)]
pub struct Visit {
    /// `None` on a line that the other build lacks.
    landmark: Option<Landmark>,
    /// Its index among the build's lines.
    pub line: Option<usize>,
    pub pc: GuestAddr,
    pub tick: Tick,
}

/// How far one run has been read, and its visits that have not been compared yet.
pub struct VisitQueue<'a, R> {
    pub replay: &'a R,
    /// With these it goes by lines, and otherwise by instructions.
    pub lines: Option<Arc<BuildLines>>,
    read_until: Tick,
    /// Each thread's latest line. Compilers differ in how many statements they make of one.
    last_line: BTreeMap<ThreadId, usize>,
    waiting: BTreeMap<ThreadId, VecDeque<Visit>>,
    pub last_shared: BTreeMap<ThreadId, Visit>,
    /// When each changed line last ran, as far as the runs have been compared.
    pub changed_lines: BTreeMap<usize, Tick>,
}

impl<'a, R: Replayed> VisitQueue<'a, R> {
    pub async fn new(
        replay: &'a R,
        lines: Option<BuildLines>,
        progress: &Progress,
    ) -> Result<VisitQueue<'a, R>> {
        let read_until = replay.first_user_tick(progress).await?.unwrap_or(Tick::ZERO);
        let (lines, (last_line, waiting, last_shared, changed_lines)) =
            (lines.map(Arc::new), Default::default());
        Ok(VisitQueue { replay, lines, read_until, last_line, waiting, last_shared, changed_lines })
    }

    /// What a thread did after the last visit that the runs share.
    pub fn onward(&self, thread: ThreadId) -> impl Iterator<Item = Visit> {
        self.waiting.get(&thread).into_iter().flatten().copied()
    }

    fn is_read(&self) -> bool {
        self.read_until > self.replay.history().end
    }

    fn backlog(&self) -> usize {
        self.waiting.values().map(VecDeque::len).sum()
    }

    /// Passes over lines that the other build lacks.
    fn next(&mut self, thread: ThreadId) -> Option<Visit> {
        while self.onward(thread).next()?.landmark.is_none() {
            self.take(thread);
        }
        self.onward(thread).next()
    }

    fn advance(&mut self, thread: ThreadId) {
        let visit = self.take(thread);
        self.last_shared.extend(visit.map(|visit| (thread, visit)));
    }

    fn take(&mut self, thread: ThreadId) -> Option<Visit> {
        let visit = self.waiting.get_mut(&thread)?.pop_front()?;
        let changed =
            visit.line.filter(|&line| self.lines.as_ref().is_some_and(|it| it.lines[line].is_changed));
        self.changed_lines.extend(changed.map(|line| (line, visit.tick)));
        Some(visit)
    }

    async fn read_more(&mut self, progress: &Progress) -> Result<()> {
        let (ticks, lines) = (self.read_until..self.read_until + WINDOW, self.lines.clone());
        self.read_until = ticks.end;
        let visits = self.replay.query(progress, move |mut run| {
            let (symbols, mut known, mut visits) = (run.symbols, FxHashMap::default(), Vec::new());
            let mut note = |pc: GuestAddr, tick: Tick, thread: ThreadId| match &lines {
                Some(build) => visits.extend(build.starting_at.get(&pc).into_iter().flatten().map(|&line| {
                    let landmark = build.lines[line].pair.map(Landmark::Line);
                    (thread, Visit { landmark, line: Some(line), pc, tick })
                })),
                None => {
                    let landmark = *known.entry(pc).or_insert_with(|| instruction_at(symbols, pc, tick));
                    visits.extend(landmark.map(|_| (thread, Visit { landmark, line: None, pc, tick })));
                }
            };
            run.each(ticks.clone(), &Probes { steps: true, ..Probes::default() }, |hit, context| {
                if let Hit::Step { pc } = hit {
                    note(pc, context.tick, context.thread);
                }
            })?;
            // The instruction that faulted was reached, though it never ran.
            if let Some(last) = run.history.final_registers.filter(|_| ticks.contains(&run.end())) {
                note(last.pc, run.end(), run.history.thread_at(run.end()));
            }
            Ok(visits)
        });
        for (thread, visit) in visits.await? {
            let paired = visit.line.filter(|_| visit.landmark.is_some());
            if paired.is_none_or(|line| self.last_line.insert(thread, line) != Some(line)) {
                self.waiting.entry(thread).or_default().push_back(visit);
            }
        }
        Ok(())
    }
}

fn instruction_at(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> Option<Landmark> {
    let mut modules = symbols.user_modules().enumerate();
    let (index, module) = modules.find(|(_, module)| Some(*module) == symbols.module_at(pc, tick))?;
    symbols.is_user(pc, tick).then(|| Landmark::Instruction(index, pc.offset_from(module.range.start)))
}

/// The thread in which the runs first part. Threads are matched in order of creation, and each is compared with
/// its counterpart alone.
pub async fn walk<R: Replayed>(
    good: &mut VisitQueue<'_, R>,
    bad: &mut VisitQueue<'_, R>,
    progress: &Progress,
) -> Result<Option<ThreadId>> {
    loop {
        let threads: Vec<ThreadId> = good.waiting.keys().chain(bad.waiting.keys()).copied().collect();
        let mut parted = Vec::new();
        for &thread in &threads {
            while let Some((ours, theirs)) = good.next(thread).zip(bad.next(thread)) {
                if ours.landmark != theirs.landmark {
                    parted.push((theirs.tick, thread));
                    break;
                }
                good.advance(thread);
                bad.advance(thread);
            }
        }
        if let Some((_, thread)) = parted.into_iter().min() {
            return Ok(Some(thread));
        }
        let is_over = |path: &VisitQueue<'_, R>| path.is_read() && path.backlog() == 0;
        if (good.is_read() && bad.is_read())
            || (is_over(good) && bad.backlog() > 0)
            || (is_over(bad) && good.backlog() > 0)
        {
            // No branch differs, so one run ended early: look first at the thread that ended the bad one.
            let last = bad.replay.history().thread_at(bad.replay.history().end);
            let goes_on = |&thread: &ThreadId| {
                good.next(thread).or(bad.next(thread)).is_some() && bad.last_shared.contains_key(&thread)
            };
            return Ok([last].into_iter().chain(threads).find(goes_on));
        }
        match !good.is_read() && (bad.is_read() || good.backlog() <= bad.backlog()) {
            true => good.read_more(progress).await?,
            false => bad.read_more(progress).await?,
        }
    }
}
