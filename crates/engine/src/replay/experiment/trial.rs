//! Runs one experiment to its end.
//!
//! A changed program often loops for ever, and one that has been put right may have far to go. New code tells
//! them apart: past the tick at which the recording failed, a run earns more ticks with each branch that it
//! reaches for the first time.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use iced_x86::{Instruction, Mnemonic};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Progress, Registers, Signal, ThreadId, Tick};
use raconteur_core::timeline::{Experiment, ExperimentEnding, Outcome, PendingWrite};
use raconteur_core::trace::{Effect, Event, Protection};

use super::Template;
use super::answers::Answer;
use super::holding::Holding;
use super::kernel::{Kernel, Reply};
use crate::cache::{CodeCache, RunStart, Runner, Uploaded};
use crate::error::{IoContext, Result};
use crate::layout::{Area, Slot};
use crate::record::instruction;
use crate::replay::machine::{Machine, SharedState};
use crate::tracee::{PtraceStop, WakeupTimer};
use crate::translate::Exit;

/// A thread's turn.
const QUANTUM: u64 = 1 << 21;
/// Nearer than this to its limit, a run would go on in one-off blocks, which are slow.
const MARGIN: u64 = 256;
/// The ticks past the horizon that any run gets, and those that each new branch earns.
const GRACE: u64 = 4 << 20;
const EARNED: u64 = 1 << 16;
/// What a stop in the supervisor costs, in ticks.
const STOP: u64 = 1 << 16;
/// The writable memory that a run may add.
const MOST_MEMORY: u64 = 1 << 30;
/// A `rep` instruction is one tick however long it takes, so the processor's time has a limit too: this much,
/// and for each tick ten times the usual.
const BASE_TIME: Duration = Duration::from_millis(200);
const NANOSECONDS_FOR_A_TICK: u64 = 4;
/// Later than any that `rdtsc` gave the recording.
const LATE_TIME_STAMP: u64 = 1 << 60;

pub struct Trial<'a> {
    machine: Machine,
    kernel: Kernel<'a>,
    cache: &'a mut CodeCache,
    uploaded: &'a mut Uploaded,
    shared: &'a mut SharedState,
    cost: u64,
    most_memory: u64,
    /// Where its mappings are not the template's.
    remapped: Vec<AddrRange>,
    holding: Option<Holding>,
    written: Option<(Tick, PendingWrite)>,
}

type Flow<T = ()> = Result<ControlFlow<ExperimentEnding, T>>;

impl<'a> Trial<'a> {
    pub(super) fn new(
        template: &'a mut Template,
        cache: &'a mut CodeCache,
        shared: &'a mut SharedState,
        cost: u64,
    ) -> Result<Trial<'a>> {
        let (machine, kernel) = (template.machine.fork()?, Kernel::new(&template.answers));
        let (uploaded, most_memory) = (&mut template.uploaded, writable_bytes(&machine) + MOST_MEMORY);
        let (remapped, holding, written) = Default::default();
        Ok(Trial { machine, kernel, cache, uploaded, shared, cost, most_memory, remapped, holding, written })
    }

    /// If it [holds](Holding) a thread back and the write comes, it also gives a tick shortly before that. The
    /// write's instruction is right only in a run that is given that tick as `exact_from`.
    pub fn run(
        mut self,
        experiment: &Experiment,
        exact_from: Option<Tick>,
        progress: &Progress,
    ) -> Result<(Outcome, Option<Tick>)> {
        self.holding = experiment.held_until.map(|range| Holding::new(&self.machine, range, exact_from));
        let _timer = WakeupTimer::start(BASE_TIME / 2).doing("start a timer")?;
        let ending = self.run_turns(experiment, progress);
        self.remapped.iter().for_each(|&range| self.cache.forget(range));
        let ending = ending?;
        let marked = self.cache.output().sites.iter().zip(self.marks()).filter(|&(_, mark)| mark != 0);
        let branches = marked.map(|(site, _)| site.pc).collect();
        let (before_write, write) = self.written.unzip();
        Ok((Outcome { ending, tick: self.machine.tick(), branches, cost: self.cost, write }, before_write))
    }

    fn run_turns(&mut self, experiment: &Experiment, progress: &Progress) -> Result<ExperimentEnding> {
        let mut reached_by_horizon = None;
        loop {
            progress.check()?;
            let (tick, horizon) = (self.machine.tick(), experiment.horizon);
            // The others' steps come on top of the recorded ones.
            let horizon = horizon + self.written.map_or(0, |(tick, _)| tick.since(experiment.from));
            if tick >= horizon && self.holding.is_none() {
                let reached = self.marks().iter().filter(|&&mark| mark != 0).count() as u64;
                let new = reached.saturating_sub(*reached_by_horizon.get_or_insert(reached));
                if tick.since(horizon) > GRACE + new * EARNED {
                    return Ok(ExperimentEnding::Runaway);
                }
            }
            let goal = if tick < horizon { horizon.min(tick + QUANTUM) } else { tick + QUANTUM };
            if let Break(ending) = self.run_turn(goal, experiment)? {
                return Ok(ending);
            }
            match self.kernel.threads.next(&self.machine, self.held()) {
                Ok(next) if next != self.machine.state.current => self.machine.switch(next)?,
                Ok(_) => {}
                Err(ending) => return Ok(ending),
            }
        }
    }

    /// Runs the current thread until about `goal`, or until it waits.
    fn run_turn(&mut self, goal: Tick, experiment: &Experiment) -> Flow {
        let mut indirect = false;
        while self.machine.tick() < goal
            && !self.machine.current_mut().exited
            && self.held() != Some(self.machine.state.current)
        {
            if self.cost >= experiment.budget {
                return Ok(Break(ExperimentEnding::OutOfBudget));
            }
            let limit = self.holding.as_mut().map_or(goal + MARGIN, |holding| holding.limit(&self.machine));
            let exit = match self.run_instructions(limit, indirect, experiment.from)? {
                Continue(exit) => exit,
                Break(ending) => return Ok(Break(ending)),
            };
            if let Some(written) = self.holding.as_ref().and_then(|holding| holding.look(&self.machine)) {
                (self.holding, self.written) = (None, Some(written));
            }
            indirect = exit == Exit::IndirectMiss;
            let before = *self.machine.registers();
            match exit {
                Exit::Stale => self.cache.forget(AddrRange::new(before.pc, 1)),
                Exit::Invalid => return Ok(Break(ExperimentEnding::Killed(Signal(libc::SIGSEGV)))),
                Exit::Unrepeatable | Exit::Unsupported => {
                    let next = self.machine.guest().instruction_at(before.pc);
                    let Some(after) = self.execute(&next) else {
                        return Ok(Break(ExperimentEnding::LeftTheRecording(next.to_string())));
                    };
                    self.machine.current_mut().registers = after;
                    self.machine.state.tick = self.machine.tick() + 1;
                }
                Exit::Syscall => match self.kernel.reply(&self.machine) {
                    Reply::Return(answer) => {
                        if !self.apply(answer) {
                            return Ok(Break(ExperimentEnding::Runaway));
                        }
                    }
                    Reply::Yield(answer) => {
                        self.apply(answer);
                        break;
                    }
                    Reply::Wait(wait) => {
                        self.kernel.threads.block(self.machine.state.current, wait);
                        break;
                    }
                    Reply::End(ending) => return Ok(Break(ending)),
                },
                _ => {}
            }
        }
        Ok(Continue(()))
    }

    fn held(&self) -> Option<ThreadId> {
        self.holding.as_ref().map(|holding| holding.thread)
    }

    fn run_instructions(&mut self, limit: Tick, indirect: bool, from: Tick) -> Flow<Exit> {
        let (machine, tick) = (&self.machine, self.machine.tick());
        let (registers, tracee) = (machine.registers(), machine.process.tracee);
        let slots = [(Slot::FS_BASE, registers.fs_base), (Slot::GS_BASE, registers.gs_base)];
        let start = RunStart { registers, tick, limit: Some(limit), indirect, slots: &slots, visited: None };
        let runner = Runner::enter(self.cache, self.uploaded, tracee, machine.guest(), start);
        let runner = runner.and_then(|runner| tracee.resume().map(|()| runner)).doing("run an experiment")?;
        let allowed = BASE_TIME + Duration::from_nanos(limit.since(from) * NANOSECONDS_FOR_A_TICK);
        let fault = loop {
            match tracee.wait_within(allowed).doing("run an experiment")? {
                Some(PtraceStop::Trap) => break None,
                Some(PtraceStop::Signal(signal)) if signal != Signal(libc::SIGSTOP) => break Some(signal),
                Some(_) => tracee.resume().doing("run an experiment")?,
                None => {
                    self.cost += allowed.as_nanos() as u64;
                    return Ok(Break(ExperimentEnding::Runaway));
                }
            }
        };
        let paused =
            runner.recover(self.cache, tracee, machine.guest()).doing("read an experiment's state")?;
        self.cost += paused.tick.since(tick) + STOP;
        (self.machine.state.tick, self.machine.current_mut().registers) = (paused.tick, paused.registers);
        Ok(match (fault, paused.exit) {
            (Some(signal), _) => Break(ExperimentEnding::Killed(signal)),
            (None, exit) => Continue(exit.unwrap_or(Exit::Continue)),
        })
    }

    /// The registers after an instruction whose result differs between runs, if it can be made not to.
    fn execute(&self, next: &Instruction) -> Option<Registers> {
        let before = self.machine.registers();
        let mut after = Registers { pc: GuestAddr(next.next_ip()), ..*before };
        let time = LATE_TIME_STAMP + self.machine.tick().0;
        match next.mnemonic() {
            Mnemonic::Cpuid | Mnemonic::Xgetbv => {
                return instruction::execute(next, before, self.shared.trace.cpu());
            }
            Mnemonic::Rdtscp => after[Gpr::Rcx] = 0,
            Mnemonic::Rdtsc => {}
            _ => return None,
        }
        (after[Gpr::Rdx], after[Gpr::Rax]) = (time >> 32, time & 0xffff_ffff);
        Some(after)
    }

    /// Completes a syscall, and says whether there was room for what it maps.
    fn apply(&mut self, Answer { result, effects }: Answer) -> bool {
        let registers = &mut self.machine.current_mut().registers;
        *registers = registers.after_syscall(result, registers.flags);
        self.machine.state.tick = self.machine.tick() + 1;
        let protections: Vec<_> = effects.iter().filter_map(protection_set_by).collect();
        let is_plain = effects.iter().all(|effect| matches!(effect, Effect::Write { .. }));
        self.machine.state.next = Arc::new(Event { effects, ..Event::clone(&self.machine.state.next) });
        let Ok(changed) = self.machine.apply_effects(self.shared) else { return false };
        changed.iter().for_each(|&range| self.cache.forget(range));
        self.remapped.extend(changed);
        self.remapped.extend(protections.iter().filter(|it| it.1.executable()).map(|&(range, _)| range));
        protections
            .into_iter()
            .all(|(range, protection)| self.machine.process.protect(range, protection).is_ok())
            && (is_plain || writable_bytes(&self.machine) <= self.most_memory)
    }

    /// For each of the cache's sites, whether it has run.
    fn marks(&self) -> Vec<u8> {
        let len = self.cache.output().sites.len().min(Area::BRANCH_COUNTS_LEN) as u64;
        self.machine
            .process
            .memory
            .contents(AddrRange::new(self.shared.area.branch_counts().in_process(), len))
    }
}

fn protection_set_by(effect: &Effect) -> Option<(AddrRange, Protection)> {
    match *effect {
        Effect::Map(it) if it.protection != Protection::READ_WRITE => Some((it.range, it.protection)),
        Effect::Protect { range, protection } => Some((range, protection)),
        _ => None,
    }
}

fn writable_bytes(machine: &Machine) -> u64 {
    machine.state.map.iter().filter(|it| it.protection.writable()).map(|it| it.range.len()).sum()
}
