//! A syscall, from the trap that announces it to the event that logs it.
//!
//! Translated code makes no syscall of the program's by itself, but for the buffered ones. It traps, and the recorder
//! decides: calls that change threads or mappings have handlers of their own, and the rest are planned by the table
//! in `syscalls`. The trap's own syscall is then turned into the program's, and the kernel runs it. When it returns,
//! the result and the bytes that it wrote are logged as one event.
//!
//! A `read` that may wait while other threads could run is given scratch memory for its buffer, and gives up the
//! turn. Its bytes reach the real buffer when the thread next runs, which is also the tick that replay is told.

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Registers};
use raconteur_core::trace::{Cause, Effect};

use super::error::{Handled, StopError};
use super::fallback::MemoryBefore;
use super::seccomp::asks_for_listener;
use super::supervisor::StopHandler;
use super::task::{CallKind, NextTurn, Pending, TaskState, syscall_in};
use super::{descriptors, kills, mappings};
use crate::cache::syscall_gate;
use crate::syscalls::{self, ListedCall, Plan};
use crate::tracee::{PtraceStop, is_restart, procfs};

/// The kernel takes no other size.
const ROBUST_LIST_HEAD: u64 = 24;

impl StopHandler<'_, '_> {
    /// The thread is at the seccomp stop of a `syscall` instruction's trap, and has the turn.
    pub fn begin_syscall(&mut self) -> Handled {
        self.space.at_syscall = true;
        let registers = self.space.registers;
        let pending = |kind| Pending::of(&registers, kind);
        let (number, arguments) = syscall_in(&registers);
        self.log_foreign_writes()?;
        if self.all.is_attached() {
            self.check_attached_call(number, arguments)?;
        }
        if self.stop_before_call(number)? || self.enforce_filters(number, arguments)? {
            return Ok(());
        }
        self.watch_for_fallback(number)?;
        self.reveal_for_call(number, arguments)?;
        if asks_for_listener(number, arguments) {
            return self.decline(number, Some("SECCOMP_FILTER_FLAG_NEW_LISTENER"), libc::EINVAL);
        }
        let pretended = if number == libc::SYS_prctl { self.pretend_prctl(arguments) } else { None };
        let pretended = pretended.or_else(|| self.put_off_rseq(number, arguments));
        if let Some(result) = pretended.or_else(|| self.emulate_seccomp(number, arguments)) {
            return self.skip_syscall(number, result);
        }
        self.forget_files_affected_by(number, arguments)?;
        self.note_side_effect(number, arguments);
        self.all.timers.follow(self.task.process, number, arguments, &self.space.memory);
        let call = match number {
            libc::SYS_exit | libc::SYS_exit_group if self.stop_before_exit(arguments[0] as u8)? => {
                return Ok(());
            }
            libc::SYS_exit | libc::SYS_exit_group => return self.begin_exit(number, arguments[0] as u8),
            libc::SYS_clone | libc::SYS_fork | libc::SYS_vfork => {
                return self.begin_clone(pending(CallKind::Clone));
            }
            libc::SYS_execve | libc::SYS_execveat => return self.issue(pending(CallKind::Exec), arguments),
            libc::SYS_ptrace => return self.emulate_ptrace(arguments),
            libc::SYS_wait4 | libc::SYS_waitid if self.emulate_wait()? => return Ok(()),
            libc::SYS_rt_sigreturn => return self.issue(pending(CallKind::SignalReturn), arguments),
            // The first would break the mappings up unseen. The second resumes only the kernel's calls.
            libc::SYS_remap_file_pages => return self.decline(number, None, libc::ENOSYS),
            libc::SYS_restart_syscall => return self.fail_syscall(number, libc::EINTR),
            libc::SYS_process_vm_writev
                if arguments[0] as i32 != procfs::own_id(self.task.process).map_or(0, |id| id.0) =>
            {
                return self.begin_write_to_process(arguments);
            }
            libc::SYS_mmap if self.maps_counter(arguments) => {
                return self.decline(number, Some("perf_event"), libc::EPERM);
            }
            libc::SYS_pkey_alloc | libc::SYS_pkey_free if self.may_have_keys() => ListedCall::default(),
            libc::SYS_pkey_mprotect if self.may_have_keys() => {
                let issued = self.check_mapping_call(libc::SYS_mprotect, arguments)?;
                return self.issue(pending(CallKind::Mapping), issued);
            }
            _ if mappings::changes_mappings(number) => {
                let issued = self.check_mapping_call(number, arguments)?;
                return self.issue(pending(CallKind::Mapping), issued);
            }
            _ => match syscalls::plan(number as u64, arguments, self.space) {
                Plan::Run(call) => call,
                Plan::Decline { errno, case } => return self.decline(number, case, errno),
                Plan::Refuse(what) => return Err(StopError::Unsupported(what.into())),
                Plan::Unlisted => {
                    self.check_unlisted_call(number)?;
                    let before = MemoryBefore::take(self.space, self.task.tid())?;
                    return self.issue(pending(CallKind::Unlisted(before)), arguments);
                }
            },
        };
        if number == libc::SYS_set_tid_address {
            self.task.cleared_at_exit = Some(GuestAddr(arguments[0]));
        } else if number == libc::SYS_set_robust_list && arguments[1] == ROBUST_LIST_HEAD {
            self.task.robust_list = Some(GuestAddr(arguments[0])).filter(|head| head.0 != 0);
        } else if let Some(argument) = kills::signal_argument(number) {
            return self.begin_kill(pending(CallKind::Listed(call)), argument);
        }
        self.begin_listed(pending(CallKind::Listed(call)))
    }

    fn begin_listed(&mut self, mut pending: Box<Pending>) -> Handled {
        let truncation = self.mapped_truncation(&pending);
        let CallKind::Listed(call) = &mut pending.kind else { return Ok(()) };
        let target = call.written_to.as_ref();
        let written = target.and_then(|it| self.all.outputs.inspect(self.task.tracee, self.task.process, it));
        let is_to_disk = written.as_ref().is_some_and(|file| file.size.is_some());
        let identity = written.as_ref().map(|file| file.identity);
        let writes_shared = identity.is_some_and(|identity| self.all.shared_objects.has(identity));
        if writes_shared && !self.space.sharing && self.all.spaces.values().any(|other| other.sharing) {
            self.space.sharing = true;
            return self.wait_for_turn(NextTurn::WriteShared);
        }
        pending.mapped_write =
            target.zip(written.as_ref()).and_then(|(it, file)| self.mapped_write(it, file)).or(truncation);
        let changes_shared = self.space.sharing && (writes_shared || call.may_truncate);
        match written.as_ref().and_then(|file| file.memory) {
            Some((owner, start)) if owner == self.task.process || self.space.members.contains(&owner) => {
                call.lands_in_memory(start);
            }
            Some((owner, start))
                if self.expect_write(owner, &[AddrRange::new(start, call.written_len())]) =>
            {
                let arguments = pending.arguments;
                return self.issue_and_wait(pending, arguments);
            }
            Some(_) => return self.decline(pending.number, Some("/proc/PID/mem"), libc::EIO),
            None => {}
        }
        if let Some(destination) = written.and_then(|file| file.destination) {
            if !destination.can_be_logged() {
                return self.decline(pending.number, None, libc::EINVAL);
            }
            if !self.claim_output(destination.channel)? {
                return Ok(());
            }
            pending.destination = Some(destination);
        }
        let mut issued = pending.arguments;
        // A splice waits for its pipe.
        let is_prompt = pending.mapped_write.is_some() && pending.number != libc::SYS_splice;
        let keeps_turn = is_prompt || !(self.is_contended() && (call.may_block || changes_shared));
        if !is_to_disk && pending.must_not_be_woken() {
            self.block_ignored_signals(&mut pending)?;
        }
        self.note_transfer(&pending);
        self.begin_io(&pending);
        if keeps_turn {
            self.make_room_under_limit(&mut pending, &mut issued)?;
            return self.issue(pending, issued);
        }
        self.issue_without_turn(pending, changes_shared)
    }

    /// Lets other threads run while the call waits.
    fn issue_without_turn(&mut self, mut pending: Box<Pending>, changes_shared: bool) -> Handled {
        let CallKind::Listed(call) = &mut pending.kind else { return Ok(()) };
        let mut issued = pending.arguments;
        // Should scratch memory run out, the kernel writes in place. Only a thread that reads the
        // buffer meanwhile could tell, and replay would stop there.
        // It does for an attached process too, which must get its bytes even if we are killed.
        let len = if self.all.is_attached() { 0 } else { call.scratch_len() };
        pending.scratch = self.space.scratch.allocate(len);
        if let Some(scratch) = pending.scratch {
            let redirect = call.redirect(scratch.start, self.space);
            self.space.memory.write_all(&redirect.writes)?;
            issued = redirect.args;
        }
        let in_place = call.in_place();
        if in_place.is_empty() {
            self.release_turn(changes_shared)?;
            return self.issue(pending, issued);
        }
        // The kernel marks a priority-inheriting futex before it sleeps, and the owner must see that.
        self.issue(pending, issued)?;
        self.task.tracee.wait_until_still();
        let marked = in_place.into_iter().filter_map(|range| self.space.write_of(range)).collect();
        self.log(Cause::External, marked)?;
        self.release_turn(changes_shared)
    }

    /// Lets the kernel run the call, with `issued` in place of its arguments.
    pub fn issue(&mut self, pending: Box<Pending>, issued: [u64; 6]) -> Handled {
        if pending.may_wait() {
            self.task.save_vectors();
        }
        self.load_syscall(pending.number, issued)?;
        self.task.state = TaskState::InSyscall(pending);
        Ok(self.task.tracee.run_syscall()?)
    }

    /// Turns the trap's own syscall into the program's.
    pub fn load_syscall(&mut self, number: i64, arguments: [u64; 6]) -> Handled {
        let mut registers = self.at_gate(self.space.registers);
        for (register, value) in Gpr::SYSCALL_ARGUMENTS.into_iter().zip(arguments) {
            registers[register] = value;
        }
        Ok(self.task.tracee.set_registers(&registers, Some(number as u64))?)
    }

    /// As if just after the trap's syscall. To restart a call, the kernel steps back onto it.
    /// An attached thread makes the call from the program's own instruction instead.
    pub fn at_gate(&self, registers: Registers) -> Registers {
        if self.all.is_attached() {
            return registers.after_syscall(registers[Gpr::Rax] as i64, registers.flags);
        }
        Registers { pc: syscall_gate(self.space.area).in_process() + 2, ..registers }
    }

    pub fn fail_syscall(&mut self, number: i64, errno: i32) -> Handled {
        self.skip_syscall(number, -i64::from(errno))
    }

    fn skip_syscall(&mut self, number: i64, result: i64) -> Handled {
        self.log_syscall(number, result, Vec::new())?;
        self.run(false)
    }

    pub fn on_stop_in_syscall(&mut self, pending: Box<Pending>, stop: PtraceStop) -> Handled {
        let tracee = self.task.tracee;
        if stop != PtraceStop::SyscallDone {
            self.all.io.interrupted(tracee.0);
            self.task.save_vectors();
        }
        let Some(mut pending) = self.divert_for_tracing(pending, stop)? else { return Ok(()) };
        match stop {
            PtraceStop::SyscallDone => {
                let mut returned = tracee.registers()?;
                self.restart_unless_handled(&mut pending, &mut returned)?;
                self.finish_transfer(&mut pending, &mut returned)?;
                let result = returned[Gpr::Rax] as i64;
                if !is_restart(result) || matches!(pending.kind, CallKind::SignalReturn) {
                    self.all.io.returned(tracee.0, self.all.events.now());
                    return match self.has_turn() {
                        true => self.return_from_syscall(*pending, &returned),
                        false => self.wait_for_turn(NextTurn::FinishSyscall(pending, returned)),
                    };
                }
                // The kernel will now deliver a signal or make the call again. No code runs first.
                pending.interrupted = Some(result);
                tracee.resume()?;
            }
            PtraceStop::Signal(signal) if self.has_turn() => {
                return self.on_signal_in_syscall(pending, signal);
            }
            PtraceStop::Signal(signal) => return self.wait_for_turn(NextTurn::TakeSignal(pending, signal)),
            PtraceStop::Execed => return self.on_exec(pending.number),
            PtraceStop::Cloned => {
                if let Some(child) = self.on_clone(&pending)?
                    && let Some(event) = self.trace_child(&pending, child)
                {
                    return self.stop_in_clone(pending, event);
                }
                tracee.run_syscall()?;
            }
            // The kernel makes the call again. Only a listed one may run without the turn.
            PtraceStop::Trap if !self.has_turn() && !matches!(pending.kind, CallKind::Listed(_)) => {
                return self.wait_for_turn(NextTurn::Restart(pending, stop));
            }
            PtraceStop::Trap if matches!(pending.kind, CallKind::Inherited) => return self.begin_syscall(),
            PtraceStop::Trap => {
                self.before_restart(&mut pending)?;
                tracee.run_syscall()?;
            }
            PtraceStop::JobControl => {
                // It may stay stopped until another has written.
                self.all.outputs.release(self.task.tid());
                if self.has_turn() {
                    self.release_turn(false)?;
                }
                tracee.listen()?;
            }
            PtraceStop::Woken => tracee.resume()?,
        }
        self.task.state = TaskState::InSyscall(pending);
        Ok(())
    }

    pub fn return_from_syscall(&mut self, pending: Pending, returned: &Registers) -> Handled {
        self.finish_syscall(pending, returned)?;
        self.run(false)
    }

    /// Logs a call that came back with `returned`.
    pub fn finish_syscall(&mut self, pending: Pending, returned: &Registers) -> Handled {
        let (tid, result) = (self.task.tid(), returned[Gpr::Rax] as i64);
        self.update_known_files(&pending, result)?;
        let mut effects = Vec::new();
        let mut filled = Vec::new();
        let expected = self.space.registers.after_syscall(result, self.space.registers.flags);
        let mut after = Registers { fs_base: returned.fs_base, gs_base: returned.gs_base, ..expected };
        match &pending.kind {
            CallKind::Listed(call) => effects = self.listed_effects(&pending, call, result),
            CallKind::Unlisted(before) => effects = before.changes(self.space, tid, pending.number)?,
            CallKind::Mapping => {
                (effects, filled) = self.mapping_effects(pending.number, pending.arguments, result)?
            }
            // It may store a pidfd and then fail.
            CallKind::Clone => effects.extend(self.words_for_creator(&pending)),
            CallKind::Exec | CallKind::Inherited => {}
            CallKind::SignalReturn => {
                after = *returned;
                effects.push(self.vector_state()?);
            }
        }
        self.all.outputs.release(tid);
        pending.scratch.into_iter().for_each(|scratch| self.space.scratch.free(scratch));
        if after != expected {
            effects.push(Effect::Registers(Box::new(after)));
        }
        if wakes_others(pending.number) {
            let began = pending.began.saturating_duration_since(self.all.events.began);
            self.all.events.backdated = Some(began.as_nanos() as u64);
        }
        self.log_syscall(pending.number, result, effects)?;
        self.space.registers = after;
        if matches!(pending.kind, CallKind::Mapping) {
            self.follow_mapping_call(&pending, result, &filled)?;
        }
        if matches!(pending.kind, CallKind::SignalReturn) {
            self.check_signal_return()?;
        }
        self.log_changed_files()?;
        if changes_ids(pending.number) && procfs::is_forbidden(tid) {
            let what = "a program that changes its user or group without CAP_SYS_PTRACE (in Docker, add --cap-add=SYS_PTRACE)";
            return Err(StopError::Unsupported(what.into()));
        }
        Ok(())
    }

    fn listed_effects(&mut self, pending: &Pending, call: &ListedCall, result: i64) -> Vec<Effect> {
        let (tid, count) = (self.task.tid(), u64::try_from(result).ok().filter(|&count| count > 0));
        let input = call.read_from.and_then(|source| descriptors::input(tid, source, count?));
        let is_from_file = matches!(input, Some(Effect::Input { offset: Some(_), .. }));
        let is_direct =
            |buffer: &AddrRange| descriptors::is_direct(tid, pending.arguments[0] as i32, buffer.start);
        let fills_all =
            is_from_file && pending.scratch.is_none() && call.payload().first().is_some_and(is_direct);
        let mut outputs = call.outputs(if fills_all { i64::MAX } else { result }, self.space);
        if self.hide_recorder(pending, input.as_ref(), &mut outputs) || pending.scratch.is_some() {
            // This fails only if another thread has unmapped the buffer.
            let _ = self.space.memory.write_all(&outputs);
        }
        outputs.retain(|(addr, bytes)| {
            let len = bytes.len() as u64;
            pending.scratch.is_none() || self.space.map.extent(*addr, len, |_| true) == len
        });
        let mut effects =
            Vec::from_iter(outputs.into_iter().map(|(addr, bytes)| Effect::Write { addr, bytes }));
        effects.extend(self.stack_growth(pending));
        effects.extend(self.mapped_write_effects(pending, result));
        effects.extend(input);
        self.end_io(pending, call, result);
        effects
            .extend(pending.destination.as_ref().and_then(|to| Some(to.output(&self.space.memory, count?))));
        effects
    }

    pub fn log_syscall(&mut self, number: i64, result: i64, effects: Vec<Effect>) -> Handled {
        let flags = self.space.registers.flags;
        self.all.outputs.follow(self.task.process, syscall_in(&self.space.registers), result);
        let cause = Cause::Syscall { number: number as u32, result, flags: flags as u32 };
        self.log(cause, effects)?;
        self.space.registers = self.space.registers.after_syscall(result, flags);
        self.space.at_syscall = false;
        self.task.throttle.last_signal_over = (number == libc::SYS_rt_sigreturn).then_some(self.space.tick);
        self.charge_for_stop();
        Ok(())
    }
}

/// Another process may feel such a call before we see it return, so its event has the time at which it began.
fn wakes_others(number: i64) -> bool {
    [libc::SYS_close, libc::SYS_shutdown, libc::SYS_connect].contains(&number)
        || kills::signal_argument(number).is_some()
}

/// After such a call, the kernel may no longer show us the process's descriptors.
fn changes_ids(number: i64) -> bool {
    use libc::*;
    [SYS_setuid, SYS_setreuid, SYS_setresuid, SYS_setfsuid].contains(&number)
        || [SYS_setgid, SYS_setregid, SYS_setresgid, SYS_setfsgid].contains(&number)
}
