//! How the built-in replayer answers questions.

use std::num::NonZeroUsize;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Moment, Pid, Progress, Registers, ThreadId, Tick};
use raconteur_core::timeline::{
    Allowance, Checkpointing, Context, Costs, Experimenting, Frame, Hit, Observer, Probes, SeededStacks,
    Shadowing, StackTable, Timeline,
};
use raconteur_core::trace::AddressMap;

use super::Replayer;
use super::experiment::Experiments;
use super::machine::Machine;
use super::sweep::Sweep;
use crate::error::IoContext;
use crate::layout::Area;
use crate::probes::Scan;

/// An analysis may take this long, and a second more for each [`TICKS_PER_SECOND`] of the run.
const BASE_TIME: Duration = Duration::from_secs(120);
const TICKS_PER_SECOND: u64 = 10_000_000;

impl Timeline for Replayer {
    fn name(&self) -> &'static str {
        "builtin"
    }

    fn costs(&self) -> Costs {
        let time_for_analysis =
            BASE_TIME + Duration::from_secs(self.end.since(self.start) / TICKS_PER_SECOND);
        Costs { dense_scans: true, cheap_stacks: true, logs_every_write: true, time_for_analysis }
    }

    fn tick(&self) -> Tick {
        self.cursor.tick()
    }

    fn start(&self) -> Tick {
        self.start
    }

    fn end(&self) -> Tick {
        self.end
    }

    fn thread(&self) -> ThreadId {
        self.cursor.state.current
    }

    fn threads(&self) -> Vec<(ThreadId, Pid)> {
        self.cursor.state.threads.iter().map(|(&id, thread)| (id, thread.tid)).collect()
    }

    fn registers(&self, thread: ThreadId) -> Option<Registers> {
        self.cursor.state.threads.get(&thread).map(|thread| thread.registers)
    }

    fn vector_state(&self, thread: ThreadId) -> Result<Vec<u8>> {
        match self.cursor.state.threads.get(&thread).and_then(|thread| thread.vectors.as_ref()) {
            Some(saved) => Ok(saved.to_vec()),
            None => Ok(self.cursor.process.tracee.vector_state().doing("read the vector registers")?),
        }
    }

    fn read_memory(&self, addr: GuestAddr, buffer: &mut [u8]) -> usize {
        let len = self.mappings().extent(addr, buffer.len() as u64, |_| true) as usize;
        self.cursor.process.memory.read(addr, &mut buffer[..len])
    }

    fn mappings(&self) -> &AddressMap {
        &self.cursor.state.map
    }

    fn auxv(&self) -> &[u8] {
        &self.shared.auxv
    }

    fn stacks(&self) -> StackTable {
        self.table.clone()
    }

    fn seek(&mut self, tick: Tick, progress: &Progress) -> Result<()> {
        let tick = tick.clamp(self.start, self.end);
        if tick != self.tick() || !self.origins.has(self.cursor.state.origin) {
            // The stack is usually asked for next, and following calls costs less than a second run.
            let arrived = self.reach(tick, None, true, progress)?;
            let left = std::mem::replace(&mut self.cursor, arrived);
            self.checkpoints.keep_left(left, &self.cursor);
        }
        Ok(())
    }

    fn frames_at(&mut self, tick: Tick, progress: &Progress) -> Result<Vec<Frame>> {
        Ok(self.frames(tick, None, progress)?)
    }

    fn scan(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> Result<()> {
        let (mut from, end) = (ticks.start.max(self.start), ticks.end.min(self.end));
        while from < end {
            let machine = self.approach(from, probes.needs_stacks(), progress)?;
            let origin = machine.state.origin;
            if origin == self.start || probes.needs_stacks() {
                return self.scan_from(machine, end, probes, observer, progress);
            }
            // If the snapshot turns out to be wrong, the scan goes on from an earlier one.
            let mut note = |hit: Hit<'_>, context: &mut Context<'_>| {
                let flow = observer(hit, context);
                from = if flow.is_break() { end } else { context.tick + 1 };
                flow
            };
            match self.scan_from(machine, end, probes, &mut note, progress) {
                Err(_) if !self.origins.has(origin) => {}
                scanned => return scanned,
            }
        }
        Ok(())
    }

    fn scan_back(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> Result<Option<Tick>> {
        let mut sweep = Sweep::backward(ticks, probes);
        while let Some(piece) = self.next_piece(&mut sweep, probes, progress)? {
            let mut latest = None;
            let mut note = |hit: Hit<'_>, context: &mut Context<'_>| {
                if observer(hit, context).is_break() {
                    latest = Some(context.tick);
                }
                ControlFlow::Continue(())
            };
            self.scan(piece, probes, &mut note, progress)?;
            if latest.is_some() {
                return Ok(latest);
            }
        }
        Ok(None)
    }

    fn checkpointing(&mut self) -> Option<&mut dyn Checkpointing> {
        Some(self)
    }

    fn seeded_stacks(&mut self) -> Option<&mut dyn SeededStacks> {
        Some(self)
    }

    fn shadowing(&mut self) -> Option<&mut dyn Shadowing> {
        Some(self)
    }

    fn experimenting(&mut self) -> Option<Box<dyn Experimenting + '_>> {
        Some(Box::new(Experiments::new(self)))
    }

    fn search(
        &mut self,
        ticks: Range<Tick>,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> Result<()> {
        let (mut sweep, mut flow) = (Sweep::forward(ticks), ControlFlow::Continue(()));
        while flow.is_continue()
            && let Some(piece) = self.next_piece(&mut sweep, probes, progress)?
        {
            let mut note = |hit: Hit<'_>, context: &mut Context<'_>| {
                flow = observer(hit, context);
                flow
            };
            self.scan(piece, probes, &mut note, progress)?;
        }
        Ok(())
    }
}

impl Replayer {
    fn scan_from(
        &mut self,
        mut machine: Machine,
        end: Tick,
        probes: &Probes,
        observer: &mut Observer<'_>,
        progress: &Progress,
    ) -> Result<()> {
        self.checkpoints.keep_copy(&machine, &self.cursor)?;
        if probes.first_branches {
            let (place, zeros) = (self.shared.area.branch_counts(), vec![0; Area::BRANCH_COUNTS_LEN]);
            machine.process.memory.write(place.in_process(), &zeros).doing("clear the counts of branches")?;
        }
        let table = self.table.clone();
        let mut scan = Scan::new(probes, Some(observer), &table);
        if let Some(stacks) = machine.state.shadow.as_ref().filter(|_| probes.earlier_calls) {
            let now = Moment { tick: machine.tick(), thread: machine.state.current };
            scan.adopt_open_calls(stacks, now, |thread| {
                Some(machine.state.threads.get(&thread)?.registers.pc)
            });
        }
        self.run(&mut machine, end, &[], &mut scan, progress)?;
        self.checkpoints.keep(machine, &self.cursor);
        Ok(())
    }
}

impl Checkpointing for Replayer {
    fn allow(&mut self, allowance: Allowance) {
        self.checkpoints.budget = allowance.memory;
        self.jobs = allowance.jobs.map_or(self.jobs, NonZeroUsize::get);
    }
}
