//! The *origins* of a replay, from which a machine can be built with nothing run: the exec, and each snapshot.
//!
//! Every machine is a fork of one empty process, so that all share their code caches. Snapshots are restored in one
//! more, the *template*, which never runs. Going from one snapshot to another then writes only the pages that differ.

use raconteur_core::model::{Pid, Tick};
use raconteur_core::trace::{StoredSnapshot, StreamId, Trace};

use super::machine::{Machine, SharedState};
use super::process::ReplayProcess;
use super::restore::Contents;
use crate::error::{IoContext, Result};
use crate::fast_paths;

pub struct Origins {
    stream: StreamId,
    /// In order. The first is the start of the history, which is used whatever its faults.
    all: Vec<Origin>,
    empty: ReplayProcess,
    template: Option<(ReplayProcess, Contents)>,
}

#[derive(Clone, Copy)]
struct Origin {
    tick: Tick,
    /// `None` for the exec.
    snapshot: Option<StoredSnapshot>,
    /// Its stacks are not known to be wrong.
    can_seed: bool,
}

impl Origins {
    pub fn new(trace: &Trace, stream: StreamId, empty: ReplayProcess) -> Origins {
        let start = trace.start_of(stream);
        let later =
            trace.snapshots(stream).into_iter().filter(|it| it.at.tick > start && fast_paths::enabled());
        let origin = |snapshot: Option<StoredSnapshot>| Origin {
            tick: snapshot.map_or(start, |snapshot| snapshot.at.tick),
            snapshot,
            can_seed: true,
        };
        let all = [trace.first_snapshot(stream)].into_iter().chain(later.map(Some)).map(origin).collect();
        Origins { stream, all, empty, template: None }
    }

    pub fn ticks(&self) -> impl Iterator<Item = Tick> {
        self.all.iter().map(|origin| origin.tick)
    }

    /// The last up to `tick`.
    pub fn latest(&self, tick: Tick) -> Tick {
        self.all[self.index_by(tick)].tick
    }

    pub fn has(&self, origin: Tick) -> bool {
        self.latest(origin) == origin
    }

    pub fn can_seed(&self, origin: Tick) -> bool {
        self.has(origin) && self.all[self.index_by(origin)].can_seed
    }

    /// It must not be the first.
    pub fn discard(&mut self, origin: Tick) {
        self.all.retain(|other| other.tick != origin);
    }

    /// Its stacks have turned out to be wrong. The start's are still the best that there are.
    pub fn distrust_stacks(&mut self, origin: Tick) {
        self.all[1..].iter_mut().filter(|it| it.tick == origin).for_each(|it| it.can_seed = false);
    }

    pub fn template(&self) -> Option<Pid> {
        self.template.as_ref().map(|(process, _)| process.pid())
    }

    /// A machine at the last origin up to `tick` that can be built. It has stacks if that can seed them.
    pub fn build(&mut self, tick: Tick, shared: &mut SharedState) -> Result<Machine> {
        loop {
            let index = self.index_by(tick);
            let Some(snapshot) = self.all[index].snapshot else {
                return Machine::exec(self.fork_empty()?, self.stream, shared);
            };
            match self.restore(&snapshot, shared) {
                Err(_) if index > 0 => self.discard(snapshot.at.tick),
                restored => return restored,
            }
        }
    }

    fn restore(&mut self, stored: &StoredSnapshot, shared: &mut SharedState) -> Result<Machine> {
        let snapshot = shared.trace.snapshot(stored)?;
        let (process, held) = match self.template.take() {
            Some(template) => template,
            None => (self.fork_empty()?, Contents::default()),
        };
        let template = Machine::restore((process, &held), &snapshot, shared)?;
        let mut machine = template.fork()?;
        if !machine.seed_stacks(&snapshot, shared) {
            self.distrust_stacks(stored.at.tick);
        }
        machine.state.shadow.take_if(|_| !self.can_seed(stored.at.tick));
        // With no other snapshot to restore, the template would only hold on to pages.
        if self.all.len() > 1 {
            self.template =
                Some((template.process, Contents { map: template.state.map, pages: snapshot.pages }));
        }
        Ok(machine)
    }

    fn fork_empty(&self) -> Result<ReplayProcess> {
        self.empty.fork().doing("make a process for the replay")
    }

    fn index_by(&self, tick: Tick) -> usize {
        self.all.partition_point(|origin| origin.tick <= tick).saturating_sub(1)
    }
}
