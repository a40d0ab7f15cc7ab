//! Applies recorded events to a machine, checking first that it is where the recording was.

use std::collections::hash_map::Entry;
use std::io;
use std::sync::Arc;

use raconteur_core::model::{AddrRange, Gpr, Registers, ThreadId};
use raconteur_core::symbols::Bytes;
use raconteur_core::trace::{Backing, Cause, Effect, Mapping};

use super::machine::{Advance, Machine, SharedState, ThreadState, diverged};
use crate::cache::code_changed_by;
use crate::check::fingerprint;
use crate::error::{IoContext, Result};
use crate::syscalls::{self, DataSource, Plan, WriteTo};

impl Machine {
    /// At the next event's tick.
    pub(super) fn check_arrival(&self) -> Result<()> {
        let event = &self.state.next;
        if event.thread != self.state.current {
            return Err(diverged(event.tick, "another thread is running"));
        }
        let matches = match &self.state.register_check {
            None => event.check.is_none_or(|recorded| recorded == fingerprint(self.registers())),
            Some(check) => {
                check(event, self.registers(), &|| self.guest().instruction_at(self.registers().pc))
            }
        };
        if !matches {
            return Err(diverged(event.tick, &format!("the registers differ at {}", self.registers().pc)));
        }
        Ok(())
    }

    /// The bytes that the program is about to print must be those that were recorded.
    pub(super) fn check_output(&self) -> Result<()> {
        let (event, memory) = (&self.state.next, &self.process.memory);
        let (Cause::Syscall { number, .. }, Some((_, recorded))) = (&event.cause, event.outputs().next())
        else {
            return Ok(());
        };
        let arguments = Gpr::SYSCALL_ARGUMENTS.map(|register| self.registers()[register]);
        if let Plan::Run(call) = syscalls::plan((*number).into(), arguments, memory)
            && let Some(WriteTo { source: DataSource::Memory(ranges), .. }) = call.written_to.as_ref()
            && memory.gather(ranges, recorded.len() as u64) != recorded
        {
            return Err(diverged(event.tick, "it wrote other output"));
        }
        Ok(())
    }

    pub(super) fn read_next(&mut self, shared: &mut SharedState) -> Result<()> {
        shared.events.seek(self.state.after_next);
        let next = shared.events.next_event()?.filter(|next| next.tick >= self.tick());
        self.state.next =
            Arc::new(next.ok_or_else(|| diverged(self.tick(), "the trace's events are out of order"))?);
        self.state.after_next = shared.events.cursor();
        Ok(())
    }

    /// Does what the next event's cause implies.
    pub(super) fn apply_cause(&mut self, run: Advance) -> Result<()> {
        let event = self.state.next.clone();
        let registers = &mut self.current_mut().registers;
        match event.cause {
            Cause::Start { .. } | Cause::End { .. } => {
                return Err(diverged(event.tick, "the stream ends too early"));
            }
            Cause::Syscall { result, flags, .. } => {
                *registers = registers.after_syscall(result, flags.into())
            }
            Cause::Instruction { length } => registers.pc = registers.pc + length.into(),
            Cause::Signal(_) | Cause::External => {}
            Cause::PartialRepeat { remaining } => {
                let Registers { pc, .. } = *registers;
                let done = registers[Gpr::Rcx].checked_sub(remaining);
                registers[Gpr::Rcx] = done.ok_or_else(|| diverged(event.tick, "a repeat count differs"))?;
                self.run_interrupted_instruction(run)?;
                let registers = &mut self.current_mut().registers;
                (registers.pc, registers[Gpr::Rcx]) = (pc, remaining);
            }
            Cause::Switch { to, .. } => self.switch(to)?,
            Cause::Forked { tid } => {
                let current = self.state.current;
                self.state.threads.retain(|&id, _| id == current);
                self.current_mut().tid = tid;
            }
        }
        Ok(())
    }

    pub(super) fn switch(&mut self, to: ThreadId) -> Result<()> {
        let vectors = self.state.threads.get_mut(&to).and_then(|thread| thread.vectors.take());
        let vectors = vectors
            .ok_or_else(|| diverged(self.tick(), "the trace switches to a thread that is not there"))?;
        if self.current_mut().exited {
            self.state.threads.remove(&self.state.current);
        } else {
            self.current_mut().vectors =
                Some(self.process.tracee.vector_state().doing("save the vector registers")?.into());
        }
        self.state.current = to;
        self.process.tracee.set_vector_state(&vectors).doing("restore the vector registers")
    }

    /// Applies the next event's effects, and says what code they replaced.
    pub(super) fn apply_effects(&mut self, shared: &mut SharedState) -> Result<Vec<AddrRange>> {
        self.apply(&self.state.next.clone().effects, shared)
    }

    pub(super) fn apply(&mut self, effects: &[Effect], shared: &mut SharedState) -> Result<Vec<AddrRange>> {
        let (tick, mut changed, mut maps_shared) = (self.tick(), Vec::new(), false);
        for effect in effects {
            changed.extend(code_changed_by(effect, &self.state.map));
            if let Effect::Map(Mapping { backing: Backing::File { file, .. }, .. }) = *effect
                && let Entry::Vacant(unread) = shared.files.entry(file)
            {
                let contents =
                    Bytes::map(&shared.trace.file(file)?.local).ok_or_else(io::Error::last_os_error);
                unread.insert(contents.doing("read a file of the trace")?);
            }
            let failed = |error| diverged(tick, &format!("its state could not be rebuilt ({error})"));
            self.apply_effect(effect, shared).map_err(failed)?;
            if let Effect::Map(_) | Effect::Unmap(_) | Effect::Protect { .. } | Effect::Remap { .. } = effect
            {
                Arc::make_mut(&mut self.state.map).apply(effect);
            }
            let placed = match *effect {
                Effect::Map(Mapping { range, .. }) | Effect::Remap { to: range, .. } => {
                    self.state.map.find(range.start)
                }
                _ => None,
            };
            maps_shared |= placed.is_some_and(|mapping| matches!(mapping.backing, Backing::Shared { .. }));
        }
        if maps_shared {
            self.process.join_aliases(&self.state.map).doing("map shared memory")?;
        }
        Ok(changed)
    }

    fn apply_effect(&mut self, effect: &Effect, shared: &SharedState) -> io::Result<()> {
        match effect {
            Effect::Write { addr, bytes } => self.process.write(*addr, bytes)?,
            Effect::Zero(range) => self.process.map(*range)?,
            Effect::Map(mapping) => self.map(mapping, shared)?,
            Effect::Unmap(range) => self.process.unmap(*range)?,
            Effect::Remap { from, to } => self.process.remap(*from, *to)?,
            Effect::Register(register, value) => self.current_mut().registers[*register] = *value,
            Effect::Registers(registers) => self.current_mut().registers = **registers,
            Effect::VectorState(state) => self.process.tracee.set_vector_state(state)?,
            Effect::SpawnThread { thread, tid, registers } => {
                let vectors = Some(self.process.tracee.vector_state()?.into());
                let spawned = ThreadState { tid: *tid, registers: **registers, vectors, exited: false };
                self.state.threads.entry(*thread).or_insert(spawned);
            }
            Effect::ExitThread(thread) if *thread == self.state.current => self.current_mut().exited = true,
            Effect::ExitThread(thread) => drop(self.state.threads.remove(thread)),
            Effect::Protect { .. } | Effect::Output { .. } | Effect::Input { .. } => {}
            Effect::Written(_) | Effect::RrSpan(_) | Effect::Declined(_) => {}
        }
        Ok(())
    }

    fn map(&self, &Mapping { range, backing, .. }: &Mapping, shared: &SharedState) -> io::Result<()> {
        self.process.map(range)?;
        let Backing::File { file, offset } = backing else { return Ok(()) };
        let contents =
            shared.files.get(&file).and_then(|bytes| bytes.get(offset as usize..)).unwrap_or_default();
        self.process.write(range.start, &contents[..contents.len().min(range.len() as usize)])
    }
}
