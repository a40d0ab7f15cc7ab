//! Syscall buffering: the commonest syscalls are made and logged inside the code cache, with no stop.
//!
//! A traced syscall costs two ptrace stops, a hundred times more than a `getpid` or a small `read` itself.
//! So a `syscall` instruction jumps to a routine in the cache (`translate/buffering.rs`), whose own
//! syscalls the seccomp filter lets through. The routine looks the call up in a table of *rules*, which is
//! made here. If the rule admits it, the routine makes the call and appends the registers, the result and
//! the bytes written to a log in the process. At the thread's next stop, the supervisor turns that log into
//! the same events that the slow path would have made.
//!
//! A call may be buffered only if it cannot wait for another thread, and the supervisor has nothing more to
//! log. For `read` and `write` that depends on the descriptor. So the first `read(3, ...)` takes the slow
//! path, which finds a regular file and marks 3 in a table of descriptors. The next ones are buffered,
//! until `close`, `dup2` or the mapping of a file clears the mark.

use std::{fs, io};

use libc::*;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Registers};
use raconteur_core::trace::{Effect, IoCall, IoDirection, IoPosition};

use super::error::Handled;
use super::files::Identity;
use super::space::KnownFile;
use super::supervisor::{StopHandler, Supervisor};
use super::task::{CallKind, Pending, syscall_in};
use super::{descriptors, instruction};
use crate::cache::{Paused, Runner};
use crate::layout::{Area, Field, Slot};
use crate::syscalls::{self, Plan};
use crate::tracee::{ProcessMemory, PtraceStop, is_restart, procfs};
use crate::translate::BufferRule;

/// Classes of rule. These never wait.
const PLAIN: u8 = 1;
/// These rely on the table of descriptors, and must not change a file that is mapped.
const FILES: u8 = 2;
/// These may wait for another thread, as the opening of a FIFO does.
const ALONE: u8 = 4;
/// These change what a fault does.
const SIGNALS: u8 = 8;

/// In the table of descriptors: it is a regular file, and it is known by name; writes need no log.
const READABLE: u8 = 1;
const WRITABLE: u8 = 2;

fn rule(number: c_long) -> BufferRule {
    let argument = |index: usize| Some(Gpr::SYSCALL_ARGUMENTS[index]);
    let plain = BufferRule { class: PLAIN, ..BufferRule::default() };
    let fills = |index, size| BufferRule { buffer: argument(index), size, ..plain };
    let counts = |index| BufferRule { buffer: argument(index), capacity: argument(index + 1), ..plain };
    #[allow(non_upper_case_globals, reason = "libc's names")]
    match number {
        SYS_getpid | SYS_getppid | SYS_gettid | SYS_getuid | SYS_geteuid | SYS_getgid | SYS_getegid => plain,
        SYS_lseek | SYS_access | SYS_faccessat | SYS_faccessat2 | SYS_fchdir => plain,
        SYS_fcntl => BufferRule { small_second_argument: true, ..plain },
        SYS_gettimeofday => BufferRule { small_second_argument: true, ..fills(0, 16) },
        SYS_clock_gettime => fills(1, 16),
        SYS_time => fills(0, 8),
        SYS_rt_sigprocmask => BufferRule { class: SIGNALS, ..fills(2, 8) },
        SYS_rt_sigaction => BufferRule { class: SIGNALS, ..fills(2, 32) },
        SYS_stat | SYS_fstat | SYS_lstat => fills(1, 144),
        SYS_newfstatat => fills(2, 144),
        SYS_statx => fills(4, 256),
        SYS_statfs | SYS_fstatfs => fills(1, 120),
        SYS_getdents64 | SYS_readlink => counts(1),
        SYS_readlinkat => counts(2),
        SYS_read => BufferRule { class: FILES, descriptor: READABLE, notes_position: true, ..counts(1) },
        SYS_pread64 => BufferRule { class: FILES, descriptor: READABLE, ..counts(1) },
        SYS_write => BufferRule { class: FILES, descriptor: WRITABLE, notes_position: true, ..plain },
        SYS_pwrite64 => BufferRule { class: FILES, descriptor: WRITABLE, ..plain },
        SYS_close => BufferRule { class: FILES, descriptor: u8::MAX, closes: true, ..plain },
        SYS_open | SYS_openat => BufferRule { class: ALONE, ..plain },
        _ => BufferRule::default(),
    }
}

pub fn install_rules(memory: &ProcessMemory, area: Area) -> io::Result<()> {
    let rules: Vec<[u8; 8]> = (0..Area::RULES as c_long).map(|number| rule(number).to_bytes()).collect();
    memory.write(area.rules().in_process(), rules.as_flattened())
}

impl Supervisor<'_> {
    /// A file is now mapped, so other processes must stop to write it. Their names for
    /// their files stay, for the calls that they have yet to hand in.
    pub fn forget_known_files(&mut self) {
        for space in self.spaces.values_mut().filter(|space| !space.known_files.open.is_empty()) {
            space.known_files.open.values_mut().for_each(|file| file.uses = 0);
            // This fails only for a process that has died.
            let _ = space.memory.write(space.area.descriptors().in_process(), &[0; Area::DESCRIPTORS]);
        }
    }
}

impl StopHandler<'_, '_> {
    /// The slots with which a run starts.
    pub fn buffering_slots(&self) -> [(Slot, u64); 2] {
        let files = if self.can_know_files() { FILES } else { 0 };
        // An open may be a side effect, which must be noted before it happens.
        let alone = if self.is_contended() || self.all.launch.notes_side_effects { 0 } else { ALONE };
        // While a signal is held back, the mask is not the program's. A filter or a tracer must see every call.
        let must_stop =
            self.task.throttle.holding.is_some() || !self.task.confinement.is_none() || self.is_traced();
        // A read or a write would come back short at a withheld page.
        let unless_withholding = if self.space.withheld.is_empty() { SIGNALS | files } else { 0 };
        let classes = if must_stop { 0 } else { PLAIN | alone | unless_withholding };
        [(Slot::LOG_NEXT, self.space.area.log().0), (Slot::CLASSES, classes.into())]
    }

    fn can_know_files(&self) -> bool {
        // A vfork child has descriptors of its own.
        let is_guest = |tid| self.all.tasks.get(tid).is_some_and(|other| other.process != self.task.process);
        let has_vfork_child =
            self.task.process != self.space.header.pid || self.space.members.iter().any(is_guest);
        !(self.space.sharing || self.space.known_files.unreliable || has_vfork_child)
    }

    /// After a call that took the slow path: lets the next one on its descriptor take the fast one.
    pub fn update_known_files(&mut self, pending: &Pending, result: i64) -> Handled {
        let (rule, fd) = (rule(pending.number), pending.arguments[0] as i32);
        let moved_bytes = matches!(rule.descriptor, READABLE | WRITABLE) && result > 0;
        let needs_log = pending.destination.is_some() || pending.mapped_write.is_some();
        if !moved_bytes || needs_log || !self.can_know_files() || fd as usize >= Area::DESCRIPTORS {
            return self.forget_files_affected_by(pending.number, pending.arguments);
        }
        if rule.descriptor == READABLE
            && descriptors::is_direct(self.task.tid(), fd, GuestAddr(pending.arguments[1]))
        {
            return Ok(());
        }
        let link = procfs::fd_path(self.task.tid(), fd);
        let Some(path) = fs::read_link(&link).ok().filter(|path| !path.starts_with("/proc")) else {
            return Ok(());
        };
        let is_shared = |file: &fs::Metadata| self.all.shared_objects.has(Identity::of(file));
        if let Some(file) = fs::metadata(&link).ok().filter(|file| file.is_file() && !is_shared(file)) {
            let (path, object) = (path.to_string_lossy().into_owned(), self.all.io.objects.file(&file));
            let known = KnownFile { path, object, appends: false, uses: 0 };
            let known = self.space.known_files.open.entry(fd).or_insert(known);
            known.uses |= rule.descriptor;
            known.appends |=
                rule.descriptor == WRITABLE && procfs::fd_has_flag(self.task.tid(), fd, O_APPEND);
            self.space
                .memory
                .write((self.space.area.descriptors() + fd as u64).in_process(), &[known.uses])?;
        }
        Ok(())
    }

    pub fn forget_files_affected_by(&mut self, number: c_long, arguments: [u64; 6]) -> Handled {
        let known = &mut self.space.known_files;
        known.unreliable |= number == SYS_unshare;
        let replaces = [SYS_close, SYS_close_range, SYS_dup2, SYS_dup3].contains(&number);
        let maps_a_file = number == SYS_mmap && arguments[3] as i32 & MAP_ANONYMOUS == 0;
        if (replaces || maps_a_file) && !known.open.is_empty() {
            known.open.clear();
            self.space.memory.write(self.space.area.descriptors().in_process(), &[0; Area::DESCRIPTORS])?;
        }
        Ok(())
    }

    /// Logs the calls that were made in the cache before `paused`.
    pub fn log_buffered(&mut self, runner: Runner, paused: &Paused) -> Handled {
        let start = self.space.area.log().in_process();
        let len = paused.slots[Slot::LOG_NEXT].saturating_sub(start.0).min(Area::LOG_LEN);
        if len == 0 {
            return Ok(());
        }
        let log = self.space.memory.contents(AddrRange::new(start, len));
        let clock = self.all.events.clock_at(instruction::time_stamp());
        let mut rest = &log[..];
        while let Some((frame, after)) = rest.split_first_chunk::<{ Field::COUNT * 8 }>() {
            let field = |field: Field| u64::from_le_bytes(frame.as_chunks().0[field.0]);
            let (tick, len) = (runner.tick(field(Field::COUNTER), 0), field(Field::LEN) as usize);
            // The thread may have been stopped on its way out of the routine. That call is not over.
            let Some(bytes) = after.get(..len).filter(|_| tick < paused.tick) else { break };
            rest = after.get(len.next_multiple_of(8)..).unwrap_or_default();
            let registers = Field::registers(field, &paused.registers);
            let (number, result) = (registers[Gpr::Rax] as c_long, field(Field::RESULT) as i64);
            let offset =
                if rule(number).notes_position { field(Field::POSITION) } else { registers[Gpr::R10] };
            let (offset, time) = ((offset as i64 >= 0).then_some(offset), clock(field(Field::TIME)));
            let effects = self.buffered_effects(&registers, bytes, offset);
            (self.space.tick, self.space.registers) = (tick, registers);
            self.log_buffered_io(rule(number), offset, result, time.max(self.space.time));
            self.all.events.backdated = Some(time);
            self.log_syscall(number, result, effects)?;
        }
        Ok(())
    }

    fn buffered_effects(&mut self, registers: &Registers, bytes: &[u8], offset: Option<u64>) -> Vec<Effect> {
        let (rule, fd) = (rule(registers[Gpr::Rax] as c_long), registers[Gpr::Rdi] as i32);
        if rule.closes {
            self.space.known_files.open.remove(&fd);
        }
        let Some(buffer) = rule.buffer.filter(|_| !bytes.is_empty()) else { return Vec::new() };
        let mut effects = vec![Effect::Write { addr: GuestAddr(registers[buffer]), bytes: bytes.to_vec() }];
        if let Some(file) = self.space.known_files.open.get(&fd).filter(|_| rule.descriptor == READABLE) {
            effects.push(Effect::Input { path: file.path.clone(), offset });
        }
        effects
    }

    /// Adds a read or a write of a file that the run has written to the log of such calls.
    fn log_buffered_io(&mut self, rule: BufferRule, offset: Option<u64>, result: i64, time: u64) {
        let (_, [fd, buffer, ..]) = syscall_in(&self.space.registers);
        let file = self.space.known_files.open.get(&(fd as i32)).filter(|_| result > 0);
        let Some((file, offset)) = file.zip(offset) else { return };
        let at = IoPosition::At { offset, size: None };
        let (direction, position) = match rule.descriptor {
            WRITABLE => (IoDirection::Write, if file.appends { IoPosition::Append } else { at }),
            READABLE if self.all.io.written_files.contains(&file.object) => (IoDirection::Read, at),
            _ => return,
        };
        let (len, memory) = (Some(result as u64), vec![AddrRange::new(GuestAddr(buffer), result as u64)]);
        let call =
            IoCall { ended: time, len, memory, ..self.io_call(file.object, direction, position, time) };
        self.all.events.writer.append_io(&call);
    }

    /// The thread has stopped in the routine after its call gave `result`. The slow path takes over.
    pub fn on_stop_after_buffered_call(&mut self, result: i64, stop: PtraceStop) -> Handled {
        if result == -i64::from(EFAULT) && !self.space.withheld.is_empty() {
            // The page may be a withheld one, so the call is made again.
            return if stop == PtraceStop::Trap {
                self.begin_syscall()
            } else {
                self.on_stop_between_instructions(stop)
            };
        }
        let mut returned = self.space.registers;
        let (number, arguments) = syscall_in(&returned);
        let Plan::Run(call) = syscalls::plan(number as u64, arguments, self.space) else {
            return Err(io::Error::other("a syscall was buffered that the table does not list").into());
        };
        let mut pending = Pending::of(&returned, CallKind::Listed(call.in_hindsight()));
        self.begin_io(&pending);
        returned[Gpr::Rax] = result as u64;
        if !is_restart(result) {
            self.finish_syscall(*pending, &returned)?;
            return self.on_stop_between_instructions(stop);
        }
        // If the kernel makes the call again, it must be from the gate, where we see it.
        self.space.at_syscall = true;
        pending.interrupted = Some(result);
        self.task.tracee.set_registers(&self.at_gate(returned), Some(pending.number as u64))?;
        self.on_stop_in_syscall(pending, stop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct MemoryOfOnes;

    impl syscalls::GuestMemory for MemoryOfOnes {
        fn read(&self, _: GuestAddr, buffer: &mut [u8]) -> usize {
            buffer.fill(1);
            buffer.len()
        }
    }

    #[test]
    fn each_rule_logs_what_the_table_says_that_its_call_writes() {
        let rules = (0..Area::RULES as c_long).map(|number| (number, rule(number)));
        for (number, rule) in rules.filter(|(_, rule)| rule.class != 0) {
            let mut registers = Registers {
                gprs: std::array::from_fn(|index| 0x1000 * index as u64),
                ..Registers::default()
            };
            if rule.small_second_argument {
                registers[Gpr::Rsi] = 0;
            }
            if [SYS_rt_sigprocmask, SYS_rt_sigaction].contains(&number) {
                registers[Gpr::R10] = 8;
            }
            let arguments = Gpr::SYSCALL_ARGUMENTS.map(|register| registers[register]);
            let Plan::Run(call) = syscalls::plan(number as u64, arguments, &MemoryOfOnes) else {
                panic!("{number} is not listed")
            };
            let result = if rule.capacity.is_some() { 40 } else { 0 };
            let len = if rule.capacity.is_some() { 40 } else { rule.size.into() };
            let logged =
                Vec::from_iter(rule.buffer.map(|buffer| (GuestAddr(registers[buffer]), vec![1; len])));
            assert_eq!(call.outputs(result, &MemoryOfOnes), logged, "{}", syscalls::name(number as u64));
        }
    }
}
