//! Threads and processes coming and going: clone, exec and exit.
//!
//! A stream of the trace is an address space, not a process. So a clone with `CLONE_VM`, which `vfork` is too, adds a
//! thread to its creator's stream, and any other begins a stream that goes on from its parent's tick. An exec begins
//! one from tick 0. Around each of these the kernel also writes to the program's memory, such as a thread's id at its
//! birth and a zero at its death, and those writes are logged too.

use std::time::{Duration, Instant};

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Pid, Registers, ThreadId};
use raconteur_core::trace::{Cause, Effect, Ending, SignalInfo, StreamHeader, StreamOrigin, crashed};

use super::error::Handled;
use super::scratch::Scratch;
use super::snapshots::Snapshots;
use super::space::Space;
use super::supervisor::StopHandler;
use super::task::{CallKind, Pending, Task, TaskState};
use crate::tracee::{Death, ProcessMemory, Tracee, procfs};

/// The first process of a pid namespace does not die until the recorder has reaped its children.
pub const LONGEST_DEATH: Duration = Duration::from_secs(5);

impl Pending {
    pub fn has_clone_flag(&self, flag: i32) -> bool {
        let flags = match self.number {
            libc::SYS_fork => 0,
            libc::SYS_vfork => libc::CLONE_VM | libc::CLONE_VFORK,
            _ => self.arguments[0] as i32,
        };
        flags & flag != 0
    }

    /// What a clone has written for the thread that it made in `space`.
    fn word_for_child(&self, space: &Space) -> Option<Effect> {
        space.write_of(self.clone_word(libc::CLONE_CHILD_SETTID, 3)?)
    }

    /// The thread id that argument `index` points to, if one of `flags` says that it is used.
    fn clone_word(&self, flags: i32, index: usize) -> Option<AddrRange> {
        self.has_clone_flag(flags).then(|| AddrRange::new(GuestAddr(self.arguments[index]), 4))
    }
}

impl StopHandler<'_, '_> {
    pub fn begin_clone(&mut self, pending: Box<Pending>) -> Handled {
        let mut issued = pending.arguments;
        issued[0] &= !(libc::CLONE_UNTRACED as u64);
        self.issue(pending, issued)
    }

    /// What a clone has written for the thread that made it.
    pub fn words_for_creator(&self, pending: &Pending) -> Option<Effect> {
        self.space.write_of(pending.clone_word(libc::CLONE_PARENT_SETTID | libc::CLONE_PIDFD, 2)?)
    }

    /// Gives the new thread.
    pub fn on_clone(&mut self, pending: &Pending) -> Handled<Option<Pid>> {
        let child = self.task.tracee.event_subject()?;
        if self.all.newborn.insert(child.0) && child.wait().is_err() {
            // It was killed before it ran.
            self.all.newborn.remove(&child.0);
            return Ok(None);
        }
        self.space.known_files.unreliable |= match pending.has_clone_flag(libc::CLONE_FILES) {
            true => !pending.has_clone_flag(libc::CLONE_VM),
            false => pending.has_clone_flag(libc::CLONE_THREAD),
        };
        let born = child.registers()?;
        let mut registers = self.space.registers.after_syscall(0, self.space.registers.flags);
        (registers.fs_base, registers[Gpr::Rsp]) = (born.fs_base, born[Gpr::Rsp]);
        let mut task = match pending.has_clone_flag(libc::CLONE_VM) {
            true => self.add_thread(child, registers, pending)?,
            false => self.fork_space(child, registers, pending)?,
        };
        task.cleared_at_exit = pending.clone_word(libc::CLONE_CHILD_CLEARTID, 3).map(|word| word.start);
        task.confinement = self.task.confinement.clone();
        task.rseq = self.task.rseq.filter(|_| !pending.has_clone_flag(libc::CLONE_VM));
        self.all.outputs.inherit(self.task.process, task.process);
        self.all.adopt(task);
        if pending.has_clone_flag(libc::CLONE_VFORK) {
            self.release_turn(false)?;
        }
        Ok(Some(child.0))
    }

    fn add_thread(&mut self, child: Tracee, registers: Registers, pending: &Pending) -> Handled<Task> {
        let thread = ThreadId(self.space.last_thread.0 + 1);
        self.space.last_thread = thread;
        self.space.members.push(child.0);
        self.space.needs_budget |= !pending.has_clone_flag(libc::CLONE_VFORK);
        let mut effects = vec![Effect::SpawnThread { thread, tid: child.0, registers: Box::new(registers) }];
        effects.extend(self.words_for_creator(pending));
        effects.extend(pending.word_for_child(self.space));
        self.log(Cause::External, effects)?;
        let process = if pending.has_clone_flag(libc::CLONE_THREAD) { self.task.process } else { child.0 };
        Ok(Task::new(child, process, self.space.stream, thread, registers))
    }

    fn fork_space(&mut self, child: Tracee, registers: Registers, pending: &Pending) -> Handled<Task> {
        let parent = &*self.space;
        let origin = StreamOrigin::Fork { parent: parent.stream, tick: parent.tick };
        let header = StreamHeader { pid: child.0, origin, ..parent.header.clone() };
        let mut memory = ProcessMemory::open(child.0)?;
        memory.overlay.clone_from(&parent.memory.overlay);
        let mut effects = vec![Effect::Registers(Box::new(registers))];
        if parent.has_fork_advice {
            effects.extend(procfs::ranges_flagged(self.task.tid(), "dc")?.into_iter().map(Effect::Unmap));
            effects.extend(procfs::ranges_flagged(self.task.tid(), "wf")?.into_iter().map(Effect::Zero));
        }
        let mut space = Box::new(Space {
            stream: self.all.events.writer.start_stream(header.clone())?,
            header,
            program: parent.program.clone(),
            snapshots: Snapshots::new(self.all.launch.snapshot_period),
            memory,
            map: parent.map.clone(),
            known_files: parent.known_files.clone(),
            cache: parent.cache.clone(),
            scratch: Scratch::new(parent.area.scratch()),
            holder: None,
            members: vec![child.0],
            remembered_shared: None,
            changed_files: parent.changed_files.clone(),
            withheld: parent.withheld.clone(),
            foreign_writes: parent.foreign_writes.clone(),
            final_stack: None,
            ending: None,
            current: (self.task.thread, child.0),
            at_syscall: false,
            ..*parent
        });
        effects.extend(pending.word_for_child(&space));
        space.log(&mut self.all.events, Cause::Forked { tid: child.0 }, effects)?;
        space.registers = registers;
        space.remember_shared()?;
        let task = Task::new(child, child.0, space.stream, self.task.thread, registers);
        self.all.spaces.insert(space.stream, space);
        Ok(task)
    }

    pub fn on_exec(&mut self, number: i64) -> Handled {
        let (tracee, stream, tick) = (Tracee(self.task.process), self.space.stream, self.space.tick);
        // The exec writes its result when it returns, and would overwrite whatever was set before.
        tracee.run_syscall()?;
        tracee.wait()?;
        self.all.newborn.insert(tracee.0);
        let (space, mut task) = self.all.build_image(tracee, StreamOrigin::Exec { parent: stream, tick })?;
        task.confinement = self.task.confinement.clone();
        self.trace_through_exec(number, task.registers.pc);
        let next = space.stream;
        if self.task.process == self.space.header.pid {
            self.space.ending = Some(Ending::Exec { next });
        }
        self.leave_space(Some(number))?;
        self.all.spaces.insert(next, space);
        self.all.adopt(task);
        Ok(())
    }

    pub fn begin_exit(&mut self, number: i64, status: u8) -> Handled {
        let tracee = self.task.tracee;
        self.load_syscall(number, [status.into(), 0, 0, 0, 0, 0])?;
        if number == libc::SYS_exit_group || self.siblings().is_empty() {
            tracee.resume()?;
            return self.end_process(Ending::Exited { status: status.into() });
        }
        tracee.resume()?;
        // By the time it is a zombie, the kernel has written all that it will.
        tracee.wait_until_zombie(None);
        self.space.memory.reach_through(None);
        let effects = self.inherited_futexes().into_iter().chain(self.effects_of_exit(self.task)).collect();
        self.log_syscall(number, 0, effects)?;
        self.release_turn(false)?;
        self.drop_member(self.task.tid());
        self.task.state = TaskState::Gone;
        Ok(())
    }

    /// The thread died with no syscall and no signal's stop first: by SIGKILL, or by another's exec.
    pub fn on_unannounced_death(&mut self, death: Death) -> Handled {
        let holder = self.space.holder.and_then(|holder| self.all.tasks.get(&holder));
        let is_exec = |state: &TaskState| matches!(state, TaskState::InSyscall(pending) if matches!(pending.kind, CallKind::Exec));
        if death.signal.is_none()
            && holder.is_some_and(|holder| holder.process == self.task.process && is_exec(&holder.state))
        {
            self.drop_member(self.task.tid());
            self.task.state = TaskState::Gone;
            return Ok(());
        }
        self.end_process(match death.signal {
            Some(signal) => Ending::Killed(SignalInfo::bare(signal, libc::SI_KERNEL)),
            None => Ending::Exited { status: death.status },
        })
    }

    /// The thread's whole process is about to die, or has.
    pub fn end_process(&mut self, ending: Ending) -> Handled {
        if self.space.sharing || self.space.members.len() > self.siblings().len() + 1 {
            // Each thread's death marks its robust futexes and clears its id, which others may be reading.
            let deadline = Instant::now() + LONGEST_DEATH;
            for tid in self.siblings().into_iter().chain([self.task.tid()]) {
                Tracee(tid).wait_until_zombie(Some(deadline));
            }
        }
        self.all.outputs.forget_process(self.task.process);
        if self.task.process == self.all.root {
            self.all.root_ending = Some((ending.clone(), Instant::now()));
        } else if let Some(ring) = self.all.ring.as_mut().filter(|_| crashed(&ending)) {
            ring.copies.note_crash();
        }
        if self.task.process == self.space.header.pid {
            self.space.ending = Some(ending);
        }
        self.leave_space(None)
    }

    /// Takes the thread's process out of the space, by the exec `syscall` or else by dying.
    fn leave_space(&mut self, syscall: Option<i64>) -> Handled {
        let siblings: Vec<_> = self.siblings().iter().filter_map(|tid| self.all.tasks.remove(tid)).collect();
        siblings.iter().for_each(|sibling| self.all.forget(sibling.tid()));
        self.task.state = TaskState::Gone;
        self.all.forget(self.task.tid());
        let tasks = &self.all.tasks;
        self.space.members.retain(|tid| tasks.contains_key(tid));
        self.space.memory.reach_through(None);
        let inherited = self.inherited_futexes();
        if self.space.members.is_empty() {
            self.all.shared_turn.take_if(|stream| *stream == self.space.stream);
            let ending = self.space.ending.take().unwrap_or(Ending::Exited { status: 0 });
            let is_root = self.space.header.pid == self.all.root;
            let held = self.space.take_held_snapshots(&ending, is_root);
            held.into_iter().try_for_each(|snapshot| snapshot.write(self.all.events.writer))?;
            return self.space.log_end(&mut self.all.events, ending);
        }
        let gone = std::iter::once(&*self.task).chain(siblings.iter().map(Box::as_ref));
        let leaving = inherited.into_iter().chain(gone.flat_map(|task| self.effects_of_exit(task))).collect();
        match syscall {
            Some(number) => self.log_syscall(number, 0, leaving)?,
            None => self.log(Cause::External, leaving)?,
        }
        if self.space.holder.is_some_and(|holder| !self.space.members.contains(&holder)) {
            self.release_turn(false)?;
        }
        Ok(())
    }

    /// The other threads of the thread's process.
    pub fn siblings(&self) -> Vec<Pid> {
        let is_sibling =
            |tid: &Pid| self.all.tasks.get(tid).is_some_and(|other| other.process == self.task.process);
        self.space.members.iter().copied().filter(is_sibling).collect()
    }

    fn drop_member(&mut self, tid: Pid) {
        self.space.members.retain(|&member| member != tid);
        self.all.forget(tid);
    }
}
