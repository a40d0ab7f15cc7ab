//! Runs a machine's instructions, from one event that needs the supervisor to the next.

use std::io;

use raconteur_core::model::{AddrRange, Registers, Signal, Tick};
use raconteur_core::trace::Cause;

use super::feed::Feed;
use super::machine::{Advance, Heartbeat, Machine, SharedState, diverged};
use crate::cache::{Paused, RunStart, Runner};
use crate::error::{IoContext, Result};
use crate::layout::{Area, CacheAddr, Slot};
use crate::probes::Scan;
use crate::tracee::PtraceStop;
use crate::translate::{Exit, GuestCode, ShadowedCode};

/// The longest run with no chance to cancel: a few hundredths of a second.
const QUANTUM: u64 = 1 << 26;
/// How far past an event that stops by itself the budget is set, so that the budget never does.
const SLACK: u64 = 128;

/// A stretch of instructions in one cache, during which the code does not change.
struct Stretch<'h> {
    began: Tick,
    goal: Tick,
    slack: u64,
    feed: Feed,
    heartbeat: Heartbeat<'h>,
}

impl Machine {
    /// Runs toward `goal`, and stops before any event that the cache cannot replay by itself.
    pub(super) fn run_instructions(&mut self, run: Advance, goal: Tick, heartbeat: Heartbeat) -> Result<()> {
        let goal = goal.min(self.tick() + QUANTUM);
        let (feed, event) = self.write_feed(run.shared, goal, run.scan)?;
        let slack = if event.tick <= goal && stops_by_itself(&event.cause) { SLACK } else { 0 };
        self.execute(run, Stretch { began: self.tick(), goal: goal.min(event.tick), slack, feed, heartbeat })
    }

    /// Runs the instruction at which the next event is, whether or not the scan has halted.
    pub(super) fn run_interrupted_instruction(&mut self, run: Advance) -> Result<()> {
        let (began, feed) = (self.tick(), Feed::default());
        self.execute(run, Stretch { began, goal: began + 1, slack: 0, feed, heartbeat: &|_| Ok(()) })
    }

    fn execute(&mut self, mut run: Advance, mut stretch: Stretch) -> Result<()> {
        let (mut feed_next, mut indirect) = (run.shared.area.feed().0, false);
        while self.tick() < stretch.goal {
            let registers = *self.registers();
            let own = [
                (Slot::FS_BASE, registers.fs_base),
                (Slot::GS_BASE, registers.gs_base),
                (Slot::FEED_NEXT, feed_next),
                // It may be another thread's turn, or a signal handler's.
                (Slot::MUTED, 0),
            ];
            let filters = run.scan.filter_slots(run.shared.area, stretch.began);
            let slots = Vec::from_iter(filters.chain(run.scan.log_slots(run.shared.area)).chain(own));
            let limit = Some(stretch.goal + stretch.slack);
            let (tick, visited) = (self.tick(), Some(&run.shared.visited));
            let start = RunStart { registers: &registers, tick, limit, indirect, slots: &slots, visited };
            let process = &self.process;
            let guest = GuestCode {
                memory: &process.memory,
                map: &self.state.map,
                functions: Some(&run.shared.functions),
                shadowed: run.scan.facts.map(|facts| ShadowedCode { facts, tick: stretch.began }),
            };
            let (cache, uploaded) = run.shared.caches.with_uploaded(run.cache, stretch.began);
            for target in
                run.shared.visited.targets_in(tick..stretch.goal).take_while(|_| tick == stretch.began)
            {
                cache.entry((guest, visited), target, None, true).doing("translate the program")?;
            }
            let runner = Runner::enter(cache, uploaded, process.tracee, guest, start);
            let paused = self.run_probes(&mut run, &mut stretch, runner.doing("enter the code cache")?)?;
            (feed_next, indirect) = (paused.slots[Slot::FEED_NEXT], paused.exit == Some(Exit::IndirectMiss));
            // Code that can be written may not be there yet when a later stretch begins.
            let is_fixed = |&pc: &_| self.state.map.find(pc).is_some_and(|it| !it.protection.writable());
            run.shared
                .visited
                .note_stop(paused.tick, indirect.then_some(paused.registers.pc).filter(is_fixed));
            match paused.exit {
                _ if paused.tick > stretch.goal => {
                    return Err(diverged(stretch.goal, "it ran past a recorded event"));
                }
                // A block that is cut short does not use the feed.
                Some(Exit::Syscall) if paused.tick == self.state.next.tick => break,
                Some(Exit::Syscall | Exit::Unrepeatable | Exit::Invalid | Exit::Unsupported)
                    if paused.tick < stretch.goal =>
                {
                    let what = "it reached an instruction for which nothing was recorded";
                    return Err(diverged(paused.tick, what));
                }
                Some(Exit::Stale) => {
                    let cache = run.shared.caches.valid_at(run.cache, stretch.began);
                    cache.forget(AddrRange::new(paused.registers.pc, 1));
                }
                // One more instruction makes the flags right.
                Some(Exit::Budget) if run.scan.halted => (stretch.goal, stretch.slack) = (paused.tick + 1, 0),
                _ if self.may_halt(run.scan) => break,
                _ => {}
            }
        }
        if run.scan.stacks_changed_at == Some(self.tick()) {
            // It stopped between an instruction's probe and the instruction.
            self.state.shadow = None;
        }
        Ok(())
    }

    /// A scan that has halted must still finish an event that it is in the middle of.
    fn may_halt(&self, scan: &Scan<'_, '_>) -> bool {
        let next = &self.state.next;
        scan.halted && !(next.tick == self.tick() && matches!(next.cause, Cause::PartialRepeat { .. }))
    }

    /// Lets the process run until it stops for something other than its probes, or the scan halts.
    fn run_probes(&mut self, run: &mut Advance, stretch: &mut Stretch, runner: Runner) -> Result<Paused> {
        let (tracee, mut is_running) = (self.process.tracee, false);
        loop {
            if !std::mem::take(&mut is_running) {
                tracee.resume().doing("run the replay")?;
            }
            let fault = match tracee.wait().doing("run the replay")? {
                PtraceStop::Trap => None,
                // Every signal that can be blocked is, so only faults and SIGSTOP arrive.
                PtraceStop::Signal(signal) if signal != Signal(libc::SIGSTOP) => Some(signal),
                _ => continue,
            };
            let cache = run.shared.caches.valid_at(run.cache, stretch.began);
            if fault.is_some() && cache.skip_faulted_test(tracee).doing("resume the replay")? {
                continue;
            }
            let paused = runner.recover(cache, tracee, self.guest()).doing("read the replay's state")?;
            let logged = self.fetch_log(run.shared, &paused)?;
            let was_full = paused.slots[Slot::LOG_BUDGET] == 0;
            if let (Some(Exit::LogFull { resume }), true) =
                (paused.exit, was_full && run.scan.may_run_ahead())
            {
                self.reenter(run, &paused, resume)
                    .and_then(|()| tracee.resume())
                    .doing("resume the replay")?;
                is_running = true;
            }
            self.report_log(run, logged, &mut stretch.feed, runner)?;
            if let Some(signal) = fault {
                let what = format!("it got {signal} at {}, as the recording did not", paused.registers.pc);
                return Err(diverged(paused.tick, &what));
            }
            self.state.tick = paused.tick;
            self.current_mut().registers = paused.registers;
            let resume = match paused.exit {
                Some(Exit::LogFull { resume }) => resume,
                Some(Exit::Inspect { resume }) => {
                    let instruction = self.guest().instruction_at(paused.registers.pc);
                    let vectors = self.process.tracee.vector_state().doing("read the vector registers")?;
                    self.observe(run.shared, |view| run.scan.inspect(&instruction, &vectors, view));
                    resume
                }
                _ => return Ok(paused),
            };
            if !is_running && self.may_halt(run.scan) {
                return Ok(paused);
            }
            (stretch.heartbeat)(paused.tick)?;
            if !is_running {
                self.reenter(run, &paused, resume).doing("resume the replay")?;
            }
        }
    }

    /// Prepares the process to go on from a probe's exit, with an empty log. The probe does not run again.
    fn reenter(&self, run: &Advance, paused: &Paused, resume: CacheAddr) -> io::Result<()> {
        let area = run.shared.area;
        self.process.memory.write_all(&area.slot_writes(&run.scan.log_slots(area)))?;
        self.process.tracee.set_registers(&Registers { pc: resume.in_process(), ..paused.host }, None)
    }

    /// Copies the log out of the process, and gives its length.
    fn fetch_log(&self, shared: &mut SharedState, paused: &Paused) -> Result<usize> {
        let start = shared.area.log();
        let len = paused.slots[Slot::LOG_NEXT].saturating_sub(start.0).min(Area::LOG_LEN) as usize;
        if len > 0 {
            shared.log.resize(shared.log.len().max(len), 0);
            let read = self.process.memory.read_exact(start.in_process(), &mut shared.log[..len]);
            read.doing("read the probes' log")?;
        }
        Ok(len)
    }

    fn report_log(&mut self, run: &mut Advance, len: usize, feed: &mut Feed, runner: Runner) -> Result<()> {
        let (shared, scan) = (&*run.shared, &mut *run.scan);
        let (mut words, sites) = (shared.log[..len].as_chunks().0, shared.caches.sites(run.cache));
        let tick_of = |counter, correction| runner.tick(counter, correction);
        while let Some(syscall) =
            self.observe(shared, |view| scan.read_log(&mut words, sites, shared.area, tick_of, view))
        {
            let event = self.on_fed_syscall(syscall, feed)?;
            self.observe(shared, |view| scan.before_event(&event, view));
        }
        if len > 0 {
            scan.grow_budget();
        }
        Ok(())
    }
}

/// Whether the thread is then at an instruction that calls the supervisor anyway.
fn stops_by_itself(cause: &Cause) -> bool {
    matches!(
        cause,
        Cause::Syscall { .. }
            | Cause::Instruction { .. }
            | Cause::Forked { .. }
            | Cause::Switch { blocked: true, .. }
    )
}
