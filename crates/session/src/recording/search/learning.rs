//! Reads from a run that passed where its threads should be preempted.

use std::path::Path;
use std::time::{Duration, Instant};

use raconteur_analysis::Run;
use raconteur_analysis::preemptions::{Preemption, PreemptionKind, Stop, find_preemptions};
use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Progress, Tick};
use raconteur_core::trace::{Backing, History, StreamId, Trace, runs_tool};
use raconteur_engine::EngineError;
use raconteur_engine::record::{CodePlace, Meeting, StopPair, StopPoint};

use crate::backend::Replay;

/// A library's own synchronisation is seldom what is wrong, and Rust's standard library alone has dozens of places.
const LIBRARY_COST: u32 = 64;

/// What one run has taught.
#[derive(Default)]
pub struct Lesson {
    pub targets: Vec<Target>,
    /// Why there may be more to learn from it.
    pub setback: Option<String>,
}

/// Something to aim at.
pub struct Target {
    pub pair: StopPair,
    /// How much less likely it is to bring a failure than the likeliest.
    pub cost: u32,
    /// How often each stop was passed.
    pub hits: [u64; 2],
}

/// Looks at the processes that had threads, for up to `limit`. Lessons with another `turn` begin with another.
pub fn learn(trace: &Path, turn: u32, limit: Duration, progress: &Progress) -> Lesson {
    let mut lesson = Lesson::default();
    let read = read(trace, turn, Instant::now() + limit, progress, &mut lesson.targets);
    lesson.setback = read.err().filter(|_| progress.check().is_ok()).map(|error| error.to_string());
    lesson
}

fn read(
    trace: &Path,
    turn: u32,
    deadline: Instant,
    progress: &Progress,
    targets: &mut Vec<Target>,
) -> Result<()> {
    let trace = Trace::open(trace)?;
    let mut streams = threaded_streams(&trace)?;
    let first = turn as usize % streams.len().max(1);
    streams.rotate_left(first);
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let runtime = runtime.map_err(|source| EngineError::System { action: "start a replay", source })?;
    for stream in streams {
        let replay = Replay::open(trace.clone(), stream, &Default::default(), &[])?;
        let find = move |mut run: Run<'_>| {
            let mut found = Vec::new();
            run.allow(Some(deadline.saturating_duration_since(Instant::now())));
            let outcome = find_preemptions(&mut run, &mut found);
            Ok((found, outcome))
        };
        let (found, outcome) = runtime.block_on(replay.query(progress, find))?;
        targets.extend(found.into_iter().filter_map(|preemption| target_of(&replay, preemption)));
        outcome?;
    }
    Ok(())
}

/// A test runner or a compiler may have threads too, but they count only if nothing else has any.
fn threaded_streams(trace: &Trace) -> Result<Vec<StreamId>> {
    let (tools, others): (Vec<_>, Vec<_>) =
        trace.streams().iter().partition(|stream| runs_tool(trace, stream));
    let mut threaded = Vec::new();
    for group in [others, tools] {
        for stream in group {
            let threads = History::read(trace, stream.id)?.threads;
            if threads.iter().any(|life| life.started > stream.first_tick() && !life.is_vfork_child) {
                threaded.push(stream.id);
            }
        }
        if !threaded.is_empty() {
            break;
        }
    }
    Ok(threaded)
}

fn target_of(replay: &Replay, Preemption { kind, stops }: Preemption) -> Option<Target> {
    use PreemptionKind::*;
    let (cost, meeting) = match kind {
        Race | Split => (1, Meeting::AtSameMemory),
        Inversion => (1, Meeting::Always),
        // Correct programs are full of these, and contention need not even be for the same data.
        Chain => (3, Meeting::Never),
        Handover => (3, Meeting::AtSameMemory),
        Contention => (5, Meeting::Always),
    };
    let is_suspect = kind == Race || stops.iter().any(|stop| replay.symbols().is_user(stop.pc, stop.tick));
    let [first, second] = stops.map(|stop| stop_point(replay, stop));
    let pair = StopPair { stops: [first?, second?], is_one_way: kind == Split, meeting };
    Some(Target {
        pair,
        hits: stops.map(|stop| stop.hits.max(1)),
        cost: if is_suspect { cost } else { cost * LIBRARY_COST },
    })
}

fn stop_point(replay: &Replay, stop: Stop) -> Option<StopPoint> {
    Some(StopPoint {
        place: place_of(replay, stop.pc, stop.tick)?,
        end: place_of(replay, stop.end(replay.symbols())?, stop.tick)?,
        first_hit: 1,
        site: replay.symbols().site([stop.pc], stop.tick)?.to_string(),
    })
}

/// `None` for code that no file holds, such as a JIT's.
fn place_of(replay: &Replay, pc: GuestAddr, tick: Tick) -> Option<CodePlace> {
    let mappings = &replay.history().mappings;
    let (_, mapping) =
        mappings.iter().rfind(|(from, mapping)| *from <= tick && mapping.range.contains(pc))?;
    let Backing::File { file, offset } = mapping.backing else { return None };
    let file = replay.trace().file(file).ok()?.local.file_name()?.into();
    Some(CodePlace { file, offset: offset + pc.offset_from(mapping.range.start) })
}
