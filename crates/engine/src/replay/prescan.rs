//! Replays the stretches between checkpoints and snapshots side by side, to learn which of them hold no hit. A
//! search then scans only the first that does.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;

use raconteur_core::model::{Cancelled, Progress, Tick};
use raconteur_core::timeline::{Context, Hit, Probes, StackTable};

use super::Replayer;
use super::machine::{InTransit, Machine, SharedState};
use crate::error::{IoContext, Result};
use crate::probes::Scan;

/// A stretch, by its number, and a machine at its start.
type Assignment = (usize, InTransit);

struct Prescan<'a> {
    stretches: &'a [Range<Tick>],
    probes: Probes,
    /// The first stretch that is known to hold a hit. Those after it no longer matter.
    first_hit: AtomicUsize,
    progress: &'a Progress,
}

/// How many of `stretches`, from the first, hold no hit. Each starts at a checkpoint or an origin. One that a
/// thread fails on counts as holding a hit, so the caller's own scan meets the error.
pub fn count_without_hits(
    replayer: &mut Replayer,
    stretches: &[Range<Tick>],
    probes: &Probes,
    progress: &Progress,
) -> Result<usize> {
    let probes = Probes { stacks: false, pause: false, ..probes.clone() };
    let wanted = Scan::new(&probes, None, &replayer.table);
    let cache = replayer.shared.caches.choose(wanted.mode, &wanted.points);
    let prescan = Prescan { stretches, probes, first_hit: stretches.len().into(), progress };
    // With no buffer, a fork is made only when the one before has been taken.
    let (send, queue) = mpsc::sync_channel::<Assignment>(0);
    let queue = Mutex::new(queue);
    thread::scope(|scope| -> Result<()> {
        let send = send;
        for _ in 0..replayer.jobs.min(stretches.len()) {
            let (mut shared, prescan, queue) =
                (replayer.shared.for_another_thread(Some(cache)), &prescan, &queue);
            let next = move || queue.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
            let work =
                move || std::iter::from_fn(next).for_each(|assignment| prescan.run(assignment, &mut shared));
            thread::Builder::new()
                .name("prescan".into())
                .spawn_scoped(scope, work)
                .doing("start a thread")?;
        }
        for (index, stretch) in stretches.iter().enumerate() {
            if index >= prescan.first_hit.load(Relaxed) {
                break;
            }
            progress.report(index as u64, stretches.len() as u64);
            let machine = match replayer.checkpoints.at(stretch.start) {
                Some(checkpoint) => checkpoint.fork().ok(),
                None => replayer.build(stretch.start).ok().filter(|built| built.tick() == stretch.start),
            };
            let sent = machine.and_then(|machine| send.send((index, machine.send_off().ok()?)).ok());
            if sent.is_none() {
                prescan.first_hit.fetch_min(index, Relaxed);
            }
        }
        Ok(())
    })?;
    progress.check()?;
    Ok(prescan.first_hit.into_inner())
}

impl Prescan<'_> {
    fn run(&self, (index, machine): Assignment, shared: &mut SharedState) {
        let has_no_hit = machine.receive(shared).and_then(|machine| self.has_no_hit(index, machine, shared));
        if !matches!(has_no_hit, Ok(true)) {
            self.first_hit.fetch_min(index, Relaxed);
        }
    }

    fn has_no_hit(&self, index: usize, mut machine: Machine, shared: &mut SharedState) -> Result<bool> {
        let mut observer = |hit: Hit<'_>, _: &mut Context<'_>| match hit {
            Hit::Event(_) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        };
        let table = StackTable::default();
        let mut scan = Scan::new(&self.probes, Some(&mut observer), &table);
        let heartbeat =
            |_| if index < self.first_hit.load(Relaxed) { self.progress.check() } else { Err(Cancelled) };
        machine.advance(shared, self.stretches[index].end, &mut scan, &heartbeat)?;
        Ok(!scan.halted)
    }
}
