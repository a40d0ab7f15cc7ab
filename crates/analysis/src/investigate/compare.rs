//! Where two runs of one program first take different paths through the user's code.
//!
//! Both are replayed a window at a time, and each thread's instructions in the user's code are matched with
//! those of its counterpart. Libraries are left out, since their paths vary with addresses and the environment.
//! The last instruction that both share is the branch, and the one that set its flags has the values to show.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use raconteur_core::arch::{Decoded, Operand, RegisterSet, Word};
use raconteur_core::model::{GuestAddr, Progress, REPORT_SCHEMA_VERSION, Site, ThreadId, Tick};
use raconteur_core::timeline::{Hit, Probes};
use raconteur_core::trace::History;
use raconteur_core::{Result, prose};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::case::decode_at;
use crate::Run;
use crate::finding::Scene;
use crate::slice::BackwardWalker;

/// The ticks that are replayed at a time, on each side.
const WINDOW: u64 = 1 << 19;
/// The flags that a branch tests are set within this many instructions of it.
const FLAGS_REACH: u64 = 64;

#[derive(Debug, Serialize)]
pub struct Comparison {
    schema_version: u32,
    summary: String,
    /// Null if the user's code took the same path in both runs.
    divergence: Option<Divergence>,
}

#[derive(Debug, Serialize)]
struct Divergence {
    /// The last instruction of the user's that both runs reached.
    site: Site,
    function: Option<String>,
    thread: ThreadId,
    branch: String,
    /// The instruction that set the flags which the branch tests.
    test: Option<String>,
    good: Side,
    bad: Side,
}

#[derive(Debug, Serialize)]
struct Side {
    tick: Tick,
    /// The operands of `test`, or of an indirect branch.
    values: Vec<String>,
    /// Null if this run's thread never ran the user's code again.
    next_site: Option<Site>,
}

/// An instruction of the user's that ran. `place` does not depend on where its module was loaded.
#[derive(Clone, Copy)]
struct Visit {
    place: (usize, u64),
    pc: GuestAddr,
    tick: Tick,
}

/// A replay on a thread of its own. Two cannot share one, since each is bound to the thread that opened it.
pub trait Replayed {
    /// Runs `analysis` on that thread.
    fn query<T: Send + 'static>(
        &self,
        progress: &Progress,
        analysis: impl FnOnce(Run<'_>) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>>;

    fn history(&self) -> &History;

    /// The first tick in the user's code.
    fn first_user_tick(&self, progress: &Progress) -> impl Future<Output = Result<Option<Tick>>>;
}

/// How far one run has been read, and its visits that have not been compared yet.
struct VisitQueue<'a, R> {
    replay: &'a R,
    read_until: Tick,
    waiting: BTreeMap<ThreadId, VecDeque<Visit>>,
    last_shared: BTreeMap<ThreadId, Visit>,
}

impl<'a, R: Replayed> VisitQueue<'a, R> {
    async fn new(replay: &'a R, progress: &Progress) -> Result<VisitQueue<'a, R>> {
        let read_until = replay.first_user_tick(progress).await?.unwrap_or(Tick::ZERO);
        Ok(VisitQueue { replay, read_until, waiting: BTreeMap::new(), last_shared: BTreeMap::new() })
    }

    fn is_read(&self) -> bool {
        self.read_until > self.replay.history().end
    }

    fn backlog(&self) -> usize {
        self.waiting.values().map(VecDeque::len).sum()
    }

    fn next(&self, thread: ThreadId) -> Option<Visit> {
        self.waiting.get(&thread)?.front().copied()
    }

    fn advance(&mut self, thread: ThreadId) {
        self.last_shared
            .extend(self.waiting.get_mut(&thread).and_then(VecDeque::pop_front).map(|visit| (thread, visit)));
    }

    async fn read_more(&mut self, progress: &Progress) -> Result<()> {
        let ticks = self.read_until..self.read_until + WINDOW;
        self.read_until = ticks.end;
        let visits = self.replay.query(progress, move |mut run| {
            let (symbols, mut places, mut visits) = (run.symbols, FxHashMap::default(), Vec::new());
            let mut note = |pc: GuestAddr, tick: Tick, thread: ThreadId| {
                let place = *places.entry(pc).or_insert_with(|| {
                    let mut modules = symbols.user_modules().enumerate();
                    let (index, module) =
                        modules.find(|(_, module)| Some(*module) == symbols.module_at(pc, tick))?;
                    symbols.is_user(pc, tick).then(|| (index, pc.offset_from(module.range.start)))
                });
                visits.extend(place.map(|place| (thread, Visit { place, pc, tick })));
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
            self.waiting.entry(thread).or_default().push_back(visit);
        }
        Ok(())
    }
}

/// Threads are matched in order of creation, and each is compared with its counterpart alone.
pub async fn compare<R: Replayed>(good: &R, bad: &R, progress: &Progress) -> Result<Comparison> {
    let (mut good, mut bad) = (VisitQueue::new(good, progress).await?, VisitQueue::new(bad, progress).await?);
    let thread = loop {
        let threads: Vec<ThreadId> = good.waiting.keys().chain(bad.waiting.keys()).copied().collect();
        let mut parted = Vec::new();
        for &thread in &threads {
            while let Some((ours, theirs)) = good.next(thread).zip(bad.next(thread)) {
                if ours.place != theirs.place {
                    parted.push(thread);
                    break;
                }
                good.advance(thread);
                bad.advance(thread);
            }
        }
        let is_over = |path: &VisitQueue<'_, R>| path.is_read() && path.backlog() == 0;
        let nothing_to_match = (good.is_read() && bad.is_read())
            || (is_over(&good) && bad.backlog() > 0)
            || (is_over(&bad) && good.backlog() > 0);
        if parted.is_empty() && nothing_to_match {
            // No branch differs, so one run ended early: look first at the thread that ended the bad one.
            let last = bad.replay.history().thread_at(bad.replay.history().end);
            let goes_on = |thread: &ThreadId| {
                good.next(*thread).or(bad.next(*thread)).is_some() && bad.last_shared.contains_key(thread)
            };
            break [last].into_iter().chain(threads).find(goes_on);
        }
        if let Some(thread) =
            parted.into_iter().min_by_key(|&thread| bad.next(thread).map(|visit| visit.tick))
        {
            break Some(thread);
        }
        match !good.is_read() && (bad.is_read() || good.backlog() <= bad.backlog()) {
            true => good.read_more(progress).await?,
            false => bad.read_more(progress).await?,
        }
    };
    let Some(thread) = thread else {
        let summary =
            "Both runs take the same path through the user's code, so they differ only in their data.".into();
        return Ok(Comparison { schema_version: REPORT_SCHEMA_VERSION, summary, divergence: None });
    };
    let (good, _) = look_at(&good, thread, progress).await?;
    let (bad, (scene, branch, test)) = look_at(&bad, thread, progress).await?;
    let tell = |name: &str, side: &Side| {
        let values = (!side.values.is_empty()).then(|| format!(" had {}, and", prose::list(&side.values)));
        let next =
            side.next_site.as_ref().map_or("got no further".to_owned(), |site| format!("went on to {site}"));
        format!("At tick {} the {name} run{} {next}.", side.tick, values.unwrap_or_default())
    };
    let deciding = test.as_ref().map(|test| format!(", decided by `{test}`")).unwrap_or_default();
    let summary = format!(
        "The runs part {scene}, at `{branch}`{deciding}. {} {}",
        tell("good", &good),
        tell("bad", &bad)
    );
    let (site, function) = (scene.site().clone(), scene.frame().function.clone());
    let divergence = Some(Divergence { site, function, thread, branch, test, good, bad });
    Ok(Comparison { schema_version: REPORT_SCHEMA_VERSION, summary, divergence })
}

/// One run at the divergence, with its scene, its branch and its test.
async fn look_at(
    path: &VisitQueue<'_, impl Replayed>,
    thread: ThreadId,
    progress: &Progress,
) -> Result<(Side, (Scene, String, Option<String>))> {
    let (shared, waiting) = (path.last_shared.get(&thread).copied(), path.waiting.get(&thread));
    let onward: Vec<Visit> = waiting.into_iter().flatten().take(256).copied().collect();
    let tick = shared.or(onward.first().copied()).map_or(Tick::ZERO, |visit| visit.tick);
    let look = move |mut run: Run<'_>| {
        let scene = Scene::new(&run.shadow_stack(tick)?, thread, run.symbols);
        let lead_up = run.reach_back(tick, FLAGS_REACH)..tick;
        let branch = decode_at(&mut run, scene.stack[0].address, tick)?;
        let mut walker = BackwardWalker::new(&run, Tick::ZERO);
        let sets_flags = |_: &_, decoded: &Decoded| decoded.writes.intersects(RegisterSet::FLAGS);
        let test = match branch.is_conditional_branch() {
            true => walker.find(&mut run, thread, lead_up, sets_flags)?,
            false => None,
        };
        let values = operands(&mut run, test.map_or(tick, |step| step.tick))?;
        let test = test.map(|step| walker.code.at(step.pc, step.tick).to_string());
        // The first instructions after a branch often belong to the same line still.
        let sites = || onward.iter().filter_map(|visit| run.symbols.site([visit.pc], visit.tick));
        let next_site = sites().find(|site| site != scene.site()).or_else(|| sites().next());
        let text = branch.to_string();
        let mnemonic = text.split(' ').next().filter(|_| branch.is_conditional_branch());
        let branch = mnemonic.unwrap_or(&text).to_owned();
        Ok((Side { tick, values, next_site }, (scene, branch, test)))
    };
    path.replay.query(progress, look).await
}

/// The values of the integer operands of the instruction at `tick`.
fn operands(run: &mut Run<'_>, tick: Tick) -> Result<Vec<String>> {
    let registers = run.registers(tick)?;
    let decoded = decode_at(run, registers.pc, tick)?;
    let mut values = Vec::new();
    for (n, operand) in decoded.operands().enumerate() {
        let value = match (operand, decoded.load) {
            (Operand::Register { .. }, _) if n > 0 && Some(operand) == decoded.operand(0) => None,
            (Operand::Register { word: Word::Gpr(gpr), size, .. }, _) => Some((registers[gpr], size.into())),
            (Operand::Memory, Some(load)) => {
                run.number(load.range(&registers), tick)?.zip(Some(load.size.min(8)))
            }
            (Operand::Constant(value), _) => Some((value, 8)),
            _ => None,
        };
        values.extend(value.map(|(value, size)| {
            let unused = 64 - 8 * size as u32;
            match ((value << unused) as i64) >> unused {
                small if small.unsigned_abs() < 1 << 32 => small.to_string(),
                _ => format!("{value:#x}"),
            }
        }));
    }
    Ok(values)
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&prose::printable(&self.summary))
    }
}
