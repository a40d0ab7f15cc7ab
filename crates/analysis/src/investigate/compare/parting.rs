//! What one run did where the two part: its branch, the test behind it, and where it went on.

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, Operand, RegisterSet, Word};
use raconteur_core::model::{Progress, Site, ThreadId, Tick};
use serde::Serialize;

use super::paths::{Replayed, Visit, VisitQueue};
use crate::Run;
use crate::finding::Scene;
use crate::investigate::case::decode_at;
use crate::slice::{BackwardWalker, ExecutedStep};

/// The flags that a branch tests are set within this many instructions of it.
const FLAGS_REACH: u64 = 64;
/// The branch that led to a line is within this many instructions of it, unless library calls lie between.
const BRANCH_REACH: u64 = 1 << 16;
/// The first instructions after a branch often belong to the same line still, but not this many.
const ONWARD_VISITS: usize = 256;

/// One run where they part.
#[derive(Debug, Serialize)]
pub struct Side {
    pub tick: Tick,
    /// Where that tick is, in this run's build.
    pub site: Site,
    /// The operands of `test`, or of an indirect branch.
    pub values: Vec<String>,
    /// Null if this run's thread never ran the user's code again.
    pub next_site: Option<Site>,
}

pub struct Parting {
    pub side: Side,
    pub scene: Scene,
    /// `None` if two builds part with no branch in this one.
    pub branch: Option<String>,
    pub test: Option<String>,
    pub is_unoptimised: bool,
}

pub async fn look_at(
    path: &VisitQueue<'_, impl Replayed>,
    thread: ThreadId,
    progress: &Progress,
) -> Result<Parting> {
    let onward: Vec<Visit> = path.onward(thread).take(ONWARD_VISITS).collect();
    let shared = path.last_shared.get(&thread).or(onward.first()).map_or(Tick::ZERO, |visit| visit.tick);
    let lines = path.lines.clone();
    let look = move |mut run: Run<'_>| {
        let (mut walker, symbols) = (BackwardWalker::new(&run, Tick::ZERO), run.symbols);
        let branched = match (&lines, onward.first()) {
            (None, _) => Some(shared),
            (Some(_), None) => None,
            (Some(_), Some(next)) => {
                let between = run.reach_back(next.tick, BRANCH_REACH).max(shared)..next.tick;
                let decides = |step: &ExecutedStep, decoded: &Decoded| {
                    decoded.is_conditional_branch() && symbols.is_user(step.pc, step.tick)
                };
                walker.find(&mut run, thread, between, decides)?.map(|step| step.tick)
            }
        };
        let tick = branched.unwrap_or(shared);
        let scene = Scene::new(&run.shadow_stack(tick)?, thread, symbols);
        let (site, pc) = (scene.site().clone(), scene.stack[0].address);
        let (mut branch, mut test, mut values) = (None, None, Vec::new());
        if branched.is_some() {
            let (decoded, lead_up) =
                (decode_at(&mut run, pc, tick)?, run.reach_back(tick, FLAGS_REACH)..tick);
            let sets_flags = |_: &_, decoded: &Decoded| decoded.writes.intersects(RegisterSet::FLAGS);
            let tested = match decoded.is_conditional_branch() {
                true => walker.find(&mut run, thread, lead_up, sets_flags)?,
                false => None,
            };
            values = operands(&mut run, tested.map_or(tick, |step| step.tick))?;
            test = tested.map(|step| walker.code.at(step.pc, step.tick).to_string());
            let text = decoded.to_string();
            branch = Some(
                text.split(' ').next().filter(|_| decoded.is_conditional_branch()).unwrap_or(&text).into(),
            );
        }
        let site_of = |visit: &Visit| match lines.as_ref().zip(visit.line) {
            Some((build, line)) => Some(build.lines[line].site.clone()),
            None => symbols.site([visit.pc], visit.tick),
        };
        let sites = || onward.iter().filter_map(site_of);
        let next_site = sites().find(|next| *next != site).or_else(|| sites().next());
        let side = Side { tick, site, values, next_site };
        Ok(Parting { side, scene, branch, test, is_unoptimised: symbols.is_unoptimised(pc, tick) })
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
