//! Sorts rr's events into processes, threads and spans.
//!
//! `rr dump` lists the events of all threads in one sequence, by the kernel's ids. The index needs a stream for each
//! program that a process ran. So an [`Outline`] takes the events in order, and remembers for each id its process and
//! its count of branches. An event that stops a thread closes a span, which gets the slots for the branches since
//! the thread's last one. A clone adds a thread or a process, and an exec begins another program.

use std::collections::HashMap;
use std::path::PathBuf;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Pid, Registers, Signal, ThreadId, Tick};
use raconteur_core::trace::{
    Backing, Cause, CutReason, Effect, Ending, Event, FileId, Mapping, Protection, RrSpan, SignalInfo,
    SpanEnd, StreamId,
};

use super::dump::{DumpedEvent, DumpedMapping, EventKind, TaskEvent};
use super::spans::tick_of;

/// A file that was mapped. Its `FileId` is its position, until the index gives it one.
#[derive(Debug)]
pub struct MappedFile {
    pub name: PathBuf,
    pub kept: Option<PathBuf>,
    pub size: u64,
}

/// One program of one process.
#[derive(Debug)]
pub struct ProcessOutline {
    pub pid: Pid,
    pub birth: ProcessOrigin,
    pub steps: Vec<(RrSpan, Event)>,
    pub ending: Option<Ending>,
    /// The first slot that no span has taken.
    next_slot: u64,
    next_thread: u32,
    program_break: Option<GuestAddr>,
    /// It is exiting or dying, so what its threads do now is of no interest.
    is_over: bool,
}

#[derive(Debug)]
pub enum ProcessOrigin {
    /// By the process with this index, or else by rr.
    Exec {
        parent: Option<usize>,
        maps: Vec<Effect>,
        first_state: Box<Registers>,
    },
    Fork {
        parent: usize,
        tick: Tick,
        thread: ThreadId,
    },
}

struct ThreadOutline {
    /// `None` before the first exec.
    process: Option<usize>,
    thread: ThreadId,
    branches: u64,
    /// The first of the events of buffered syscalls since its last span.
    buffered: Option<u64>,
    /// Its last span.
    last: Option<usize>,
}

impl ThreadOutline {
    fn new(process: Option<usize>, thread: ThreadId) -> ThreadOutline {
        ThreadOutline { process, thread, branches: 0, buffered: None, last: None }
    }
}

/// A write that may have reached the run's stdout or stderr.
#[derive(Debug)]
pub struct OutputWrite {
    pub pid: Pid,
    /// The event that entered the syscall.
    pub event: u64,
    pub len: usize,
    pub process: usize,
    pub step: usize,
}

#[derive(Default)]
pub struct Outline {
    pub processes: Vec<ProcessOutline>,
    pub files: Vec<MappedFile>,
    pub writes: Vec<OutputWrite>,
    /// Why rr was told to stop, which it does with SIGTERM.
    pub cut: Option<CutReason>,
    tasks: HashMap<i32, ThreadOutline>,
    start: Option<f64>,
    is_cut: bool,
}

impl Outline {
    pub fn take(&mut self, record: DumpedEvent) {
        if self.is_cut {
            return;
        }
        self.start.get_or_insert(record.seconds);
        let task = self.tasks.entry(record.tid).or_insert(ThreadOutline::new(None, ThreadId::MAIN));
        let is_running = task.process.is_some_and(|process| !self.processes[process].is_over);
        let is_exec = record.tasks.iter().any(|event| matches!(event, TaskEvent::Exec { .. }));
        if is_running && !is_exec {
            self.follow(&record);
        }
        for event in &record.tasks {
            match *event {
                TaskEvent::Exec { tid } => self.exec(&record, tid),
                TaskEvent::Clone { tid, is_thread } if is_running => _ = self.spawn(&record, tid, is_thread),
                TaskEvent::Clone { .. } => {}
                TaskEvent::Exit { tid, status } => _ = self.exit(tid, status),
            }
        }
    }

    fn follow(&mut self, record: &DumpedEvent) -> Option<()> {
        let mut registers = record.registers;
        match record.kind {
            EventKind::Buffered => _ = self.tasks.get_mut(&record.tid)?.buffered.get_or_insert(record.number),
            EventKind::SyscallEntry => {
                (registers.pc, registers[Gpr::Rax]) = (GuestAddr(registers.pc.0 - 2), record.syscall as u64);
                self.close_span(record, SpanEnd::Blocked, registers)?;
                let process = self.tasks[&record.tid].process?;
                self.processes[process].is_over = record.syscall == libc::SYS_exit_group;
            }
            EventKind::SyscallExit => return self.finish_syscall(record),
            EventKind::Signal { signal, .. } if self.cut.is_some() && signal.0 == libc::SIGTERM => {
                self.stop(record)?
            }
            EventKind::Signal { signal, is_fault } => {
                self.close_span(record, SpanEnd::Interrupt, registers)?;
                // `rr dump` leaves out the siginfo. A positive code says that the kernel raised it.
                let info = SignalInfo::bare(signal, is_fault.into());
                self.last_step(record.tid)?.1.cause = Cause::Signal(info);
            }
            EventKind::Handler => {
                self.last_step(record.tid)?.1.effects.push(Effect::Registers(registers.into()))
            }
            EventKind::Preemption => self.close_span(record, SpanEnd::Interrupt, registers)?,
            EventKind::Trap => self.close_span(record, SpanEnd::Trap, registers)?,
            EventKind::Delivery | EventKind::StackGrowth | EventKind::Other => {}
        }
        // Memory that rr maps between two spans is there from the end of the first.
        let is_stack = record.kind == EventKind::StackGrowth;
        let mut effects = self.mappings(record, is_stack.then_some(Backing::Stack));
        if record.kind == EventKind::Handler {
            effects.extend(record.writes.iter().copied().map(Effect::Written));
        }
        let process = &mut self.processes[self.tasks[&record.tid].process?];
        match (process.steps.last_mut(), &mut process.birth) {
            (Some((_, event)), _) => event.effects.extend(effects),
            (None, ProcessOrigin::Exec { maps, .. }) => maps.extend(effects),
            (None, ProcessOrigin::Fork { .. }) => {}
        }
        Some(())
    }

    fn close_span(&mut self, record: &DumpedEvent, end: SpanEnd, registers: Registers) -> Option<()> {
        let task = self.tasks.get_mut(&record.tid)?;
        let process = &mut self.processes[task.process?];
        let buffered = task.buffered.take();
        let span = RrSpan {
            pid: process.pid,
            tid: Pid(record.tid),
            first_event: buffered.unwrap_or(record.number),
            last_event: record.number,
            first_branch: task.branches,
            branches: record.branches.saturating_sub(task.branches),
            end,
            is_buffered: buffered.is_some(),
            forks: false,
            registers,
        };
        process.next_slot += span.branches + 1;
        let event = Event {
            sequence: record.number,
            time: ((record.seconds - self.start?) * 1e9) as u64,
            tick: tick_of(process.next_slot - 1, 0),
            thread: task.thread,
            check: None,
            cause: Cause::External,
            effects: Vec::new(),
        };
        (task.branches, task.last) = (record.branches, Some(process.steps.len()));
        process.steps.push((span, event));
        Some(())
    }

    fn last_step(&mut self, tid: i32) -> Option<&mut (RrSpan, Event)> {
        let task = self.tasks.get(&tid)?;
        self.processes[task.process?].steps.get_mut(task.last?)
    }

    /// A syscall is the step that follows its entry, or one of its own if other threads ran first.
    fn finish_syscall(&mut self, record: &DumpedEvent) -> Option<()> {
        let (process, last) = (self.tasks[&record.tid].process?, self.tasks[&record.tid].last?);
        let (entry, _) = self.processes[process].steps[last].clone();
        if entry.end != SpanEnd::Blocked {
            return None;
        }
        if last + 1 == self.processes[process].steps.len() {
            self.processes[process].steps[last].0.end = SpanEnd::Syscall;
        } else {
            self.close_span(record, SpanEnd::Resumption, entry.registers)?;
        }
        let (number, result) = (entry.registers[Gpr::Rax] as i64, record.registers[Gpr::Rax] as i64);
        let [first, second, third, ..] = Gpr::SYSCALL_ARGUMENTS.map(|register| entry.registers[register]);
        let pages =
            |start, len| AddrRange { start: GuestAddr(start), end: (GuestAddr(start) + len).page_ceil() };
        let mut effects = self.mappings(record, (number == libc::SYS_brk).then_some(Backing::Heap));
        // What comes with a mapping is its contents, or rr's patches.
        if effects.is_empty() && number != libc::SYS_mprotect {
            effects.extend(record.writes.iter().copied().map(Effect::Written));
        }
        #[allow(non_upper_case_globals, reason = "libc's names")]
        match number {
            _ if (-4095..0).contains(&result) => {}
            libc::SYS_munmap => effects.push(Effect::Unmap(pages(first, second))),
            libc::SYS_mremap => {
                effects = vec![Effect::Remap { from: pages(first, second), to: pages(result as u64, third) }]
            }
            libc::SYS_mprotect | libc::SYS_pkey_mprotect => {
                let protection = Protection(third as u8 & 7);
                effects.push(Effect::Protect { range: pages(first, second), protection });
            }
            libc::SYS_brk => {
                let now = GuestAddr(result as u64).page_ceil();
                if let Some(end) = self.processes[process].program_break.replace(now).filter(|&end| end > now)
                {
                    effects = vec![Effect::Unmap(AddrRange { start: now, end })];
                }
            }
            libc::SYS_read | libc::SYS_readv | libc::SYS_pread64 | libc::SYS_recvfrom if result > 0 => {
                let path = if first == 0 { "stdin".into() } else { format!("descriptor {first}") };
                effects.push(Effect::Input { path, offset: None });
            }
            libc::SYS_write | libc::SYS_writev if result > 0 => {
                let (step, len) = (self.processes[process].steps.len() - 1, result as usize);
                self.writes.push(OutputWrite { pid: entry.pid, event: entry.last_event, len, process, step });
            }
            libc::SYS_rt_sigreturn => effects.push(Effect::Registers(record.registers.into())),
            _ => {}
        }
        let (_, event) = self.last_step(record.tid)?;
        event.cause = Cause::Syscall { number: number as u32, result, flags: record.registers.flags as u32 };
        event.effects.extend(effects);
        Some(())
    }

    fn mappings(&mut self, record: &DumpedEvent, backing: Option<Backing>) -> Vec<Effect> {
        let maps = record.maps.iter().filter(|mapped| !mapped.range.is_empty()).map(|mapped| {
            let backing = backing.unwrap_or_else(|| self.backing_of(mapped));
            Effect::Map(Mapping { range: mapped.range, protection: mapped.protection, backing })
        });
        let protect = |&(range, protection)| Effect::Protect { range, protection };
        let buffered = record.protections.iter().filter(|_| record.kind == EventKind::Buffered);
        maps.chain(buffered.map(protect)).collect()
    }

    fn backing_of(&mut self, mapped: &DumpedMapping) -> Backing {
        let DumpedMapping { name, file_size: size, offset, .. } = mapped;
        match name.to_str() {
            Some("[stack]") => return Backing::Stack,
            Some("[heap]") => return Backing::Heap,
            Some("[vdso]") => return Backing::Vdso,
            _ if !name.is_absolute() => return Backing::Anonymous,
            _ => {}
        }
        let known = self.files.iter().position(|file| (&file.name, file.size) == (name, *size));
        let index = known.unwrap_or_else(|| {
            self.files.push(MappedFile { name: name.clone(), kept: None, size: *size });
            self.files.len() - 1
        });
        if mapped.kept.is_some() {
            self.files[index].kept.clone_from(&mapped.kept);
        }
        Backing::File { file: FileId(index as u32), offset: *offset }
    }

    fn exec(&mut self, record: &DumpedEvent, tid: Pid) {
        let (parent, next) = (self.tasks.get(&tid.0).and_then(|task| task.process), self.processes.len());
        let mut pid = Pid(record.tid);
        if let Some(old) = parent.map(|parent| &mut self.processes[parent]) {
            old.ending = Some(Ending::Exec { next: StreamId(next as u32) });
            (old.is_over, pid) = (true, old.pid);
        }
        let maps = self.mappings(record, None);
        let birth = ProcessOrigin::Exec { parent, maps, first_state: record.registers.into() };
        self.processes.push(ProcessOutline::new(pid, birth));
        self.tasks.insert(pid.0, ThreadOutline::new(Some(next), ThreadId::MAIN));
    }

    fn spawn(&mut self, record: &DumpedEvent, tid: Pid, is_thread: bool) -> Option<()> {
        let (mut process, mut thread) = (self.tasks[&record.tid].process?, self.tasks[&record.tid].thread);
        let parent = &mut self.processes[process];
        let (span, event) = parent.steps.last_mut()?;
        if is_thread {
            thread = ThreadId(parent.next_thread);
            parent.next_thread += 1;
            event.effects.push(Effect::SpawnThread { thread, tid, registers: span.registers.into() });
        } else {
            span.forks = true;
            let birth = ProcessOrigin::Fork { parent: process, tick: event.tick + 1, thread };
            let ProcessOutline { next_slot, next_thread, program_break, .. } = *parent;
            process = self.processes.len();
            let child =
                ProcessOutline { next_slot, next_thread, program_break, ..ProcessOutline::new(tid, birth) };
            self.processes.push(child);
        }
        self.tasks.insert(tid.0, ThreadOutline::new(Some(process), thread));
        Some(())
    }

    fn exit(&mut self, tid: Pid, status: i32) -> Option<()> {
        let ThreadOutline { process, thread, last, .. } = self.tasks.remove(&tid.0)?;
        let is_last = self.tasks.values().all(|task| task.process != process);
        let process = &mut self.processes[process?];
        let exited = |(span, _): &&mut (RrSpan, Event)| {
            span.end == SpanEnd::Blocked && span.registers[Gpr::Rax] == libc::SYS_exit as u64
        };
        if let Some((span, event)) = last.and_then(|last| process.steps.get_mut(last)).filter(exited)
            && !is_last
        {
            span.end = SpanEnd::Syscall;
            event.cause = Cause::Syscall { number: libc::SYS_exit as u32, result: 0, flags: 0 };
            event.effects.push(Effect::ExitThread(thread));
        } else if process.ending.is_none() {
            process.end_with(status);
        }
        Some(())
    }

    /// The recording ends before the signal with which rr was stopped.
    fn stop(&mut self, record: &DumpedEvent) -> Option<()> {
        self.is_cut = true;
        let process = self.tasks[&record.tid].process?;
        let was_waiting = self.last_step(record.tid).is_some_and(|(span, event)| {
            event.sequence + 3 >= record.number && span.end == SpanEnd::Resumption
                || matches!(event.cause, Cause::Syscall { result: -516..=-512 | -4, .. })
                    && span.first_branch + span.branches == record.branches
        });
        if !was_waiting {
            return self.close_span(record, SpanEnd::Interrupt, record.registers);
        }
        let steps = &mut self.processes[process].steps;
        if steps.pop_if(|(span, _)| span.end == SpanEnd::Resumption).is_none() {
            steps.last_mut()?.0.end = SpanEnd::Blocked;
        }
        Some(())
    }
}

impl ProcessOutline {
    fn new(pid: Pid, birth: ProcessOrigin) -> ProcessOutline {
        ProcessOutline {
            pid,
            birth,
            steps: Vec::new(),
            ending: None,
            next_slot: 0,
            next_thread: ThreadId::MAIN.0 + 1,
            program_break: None,
            is_over: false,
        }
    }

    fn end_with(&mut self, status: i32) {
        self.is_over = true;
        if libc::WIFEXITED(status) {
            self.ending = Some(Ending::Exited { status: libc::WEXITSTATUS(status) });
            return;
        }
        let mut info = SignalInfo::bare(Signal(libc::WTERMSIG(status)), 0);
        let fatal = self.steps.iter().enumerate().rev().find_map(|(index, (_, event))| match event.cause {
            Cause::Signal(sent) if sent.signal == info.signal && !has_handler(event) => Some((index, sent)),
            _ => None,
        });
        if let Some((index, sent)) = fatal {
            self.steps.truncate(index + 1);
            info = sent;
        }
        self.ending = Some(Ending::Killed(info));
    }
}

pub fn has_handler(event: &Event) -> bool {
    event.effects.iter().any(|effect| matches!(effect, Effect::Registers(_)))
}
