//! Threads that replay stretches side by side, to learn which of them hold no hit.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;

use raconteur_core::model::{Cancelled, Progress, Tick};
use raconteur_core::timeline::{Context, Hit, Probes, StackTable};

use super::Replayer;
use super::machine::{InTransit, Machine, Shared};
use crate::error::{Doing, Result};
use crate::probes::Scan;

/// A stretch, by its number, and a machine at its start.
type Errand = (usize, InTransit);

struct Survey<'a> {
    stretches: &'a [Range<Tick>],
    probes: Probes,
    /// The first stretch that is known to hold a hit. Those after it no longer matter.
    first_loud: AtomicUsize,
    progress: &'a Progress,
}

/// How many of `stretches`, from the first, hold no hit. Each starts at a checkpoint. One that a
/// scout fails on counts as holding a hit, so the caller's own scan meets the error.
pub fn count_quiet(
    replayer: &mut Replayer,
    stretches: &[Range<Tick>],
    probes: &Probes,
    progress: &Progress,
) -> Result<usize> {
    let probes = Probes { stacks: false, pause: false, ..probes.clone() };
    let wanted = Scan::new(&probes, None, &replayer.table);
    let cache = replayer.shared.caches.choose(wanted.mode, &wanted.points);
    let survey = Survey { stretches, probes, first_loud: stretches.len().into(), progress };
    // With no buffer, a fork is made only when the one before has been taken.
    let (send, errands) = mpsc::sync_channel::<Errand>(0);
    let errands = Mutex::new(errands);
    thread::scope(|scope| -> Result<()> {
        let send = send;
        for _ in 0..replayer.jobs.min(stretches.len()) {
            let (mut shared, survey, errands) =
                (replayer.shared.for_another_thread(cache), &survey, &errands);
            let next = move || errands.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
            let scout = move || std::iter::from_fn(next).for_each(|errand| survey.run(errand, &mut shared));
            thread::Builder::new().name("scout".into()).spawn_scoped(scope, scout).doing("start a thread")?;
        }
        for (index, stretch) in stretches.iter().enumerate() {
            if index >= survey.first_loud.load(Relaxed) {
                break;
            }
            progress.report(index as u64, stretches.len() as u64);
            let machine = replayer.checkpoints.at(stretch.start).and_then(|machine| machine.fork().ok());
            let sent = machine.and_then(|machine| send.send((index, machine.send_off().ok()?)).ok());
            if sent.is_none() {
                survey.first_loud.fetch_min(index, Relaxed);
            }
        }
        Ok(())
    })?;
    progress.check()?;
    Ok(survey.first_loud.into_inner())
}

impl Survey<'_> {
    fn run(&self, (index, machine): Errand, shared: &mut Shared) {
        let is_quiet = machine.receive().and_then(|machine| self.is_quiet(index, machine, shared));
        if !matches!(is_quiet, Ok(true)) {
            self.first_loud.fetch_min(index, Relaxed);
        }
    }

    fn is_quiet(&self, index: usize, mut machine: Machine, shared: &mut Shared) -> Result<bool> {
        let mut observer = |hit: Hit<'_>, _: &mut Context<'_>| match hit {
            Hit::Event(_) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        };
        let table = StackTable::default();
        let mut scan = Scan::new(&self.probes, Some(&mut observer), &table);
        let heartbeat =
            |_| if index < self.first_loud.load(Relaxed) { self.progress.check() } else { Err(Cancelled) };
        machine.advance(shared, self.stretches[index].end, &mut scan, &heartbeat)?;
        Ok(!scan.halted)
    }
}
