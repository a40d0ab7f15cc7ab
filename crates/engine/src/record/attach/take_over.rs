//! Makes a recorded process of one that is running.
//!
//! Its files are carried and its pages stored while it still runs, as a live migration does. The *pause* that follows
//! then only has to hash the pages again, and store those that have changed.

use std::fs::{self, File};
use std::io;
use std::time::{Duration, Instant};

use raconteur_core::model::{GuestAddr, Pid, Registers, ThreadId, Tick};
use raconteur_core::prose::printable;
use raconteur_core::trace::{Backing, ProgramStart, StreamHeader, StreamOrigin};

use super::injector::Injector;
use super::memory_map::{take_stale_area, without_deleted};
use super::obstacles::has_ended;
use super::permission::{arguments, live_thread, name_of};
use super::sleepers::Sleepers;
use super::vdso::Vdso;
use super::{filters, obstacles, seize};
use crate::cache;
use crate::layout::Area;
use crate::record::error::{Handled, StopError};
use crate::record::snapshots::{MemoryView, ProcessPages};
use crate::record::supervisor::{StopHandler, Supervisor};
use crate::record::task::{Task, TaskState};
use crate::record::withheld::Withheld;
use crate::record::{buffered, instruction};
use crate::tracee::procfs::{self, KernelMapping};
use crate::tracee::{self, Following, ProcessMemory, PtraceStop, Rseq, Tracee};

/// What changes during a pass over the running process is left for the pause, so a slow pass is followed by another.
const QUICK_PASS: Duration = Duration::from_millis(700);
const MOST_PASSES: u32 = 3;
const RSEQ_FLAG_UNREGISTER: u64 = 1;

impl Supervisor<'_> {
    /// Begins the stream of the root process, which is not ours.
    pub fn attach(&mut self) -> Handled {
        let tid = live_thread(self.root).ok_or_else(has_ended)?;
        let mappings = self.examine(tid)?;
        for _ in 0..MOST_PASSES {
            let began = Instant::now();
            self.store_ahead(live_thread(self.root).ok_or_else(has_ended)?)?;
            if self.progress.check().is_err() {
                return Err(StopError::Unsupported("the recording was stopped before it had begun".into()));
            } else if began.elapsed() < QUICK_PASS {
                break;
            }
        }
        let (sleepers, paused) = (Sleepers::of(self.root), Instant::now());
        let threads = seize::stop_all(self.root, vdso_among(&mappings)?, |_, stop| Ok(Some(stop)))?;
        (self.events.began, self.events.first_time_stamp) = (Instant::now(), instruction::time_stamp());
        self.take_over(&threads, None, &sleepers)?;
        self.attached_at = Some(Instant::now());

        let (name, pause) = (name_of(tid), paused.elapsed().as_millis());
        let news = format!("recording process {} ({name}), which was paused for {pause} ms", self.root);
        self.progress.tell(&news);
        // The process would wait with us for whoever reads our stderr.
        let _ = self.launch.tell.map(|tell| std::thread::Builder::new().spawn(move || tell(&news)));
        Ok(())
    }

    /// Refuses what cannot be recorded, without touching the process.
    pub fn examine(&mut self, tid: Pid) -> Handled<Vec<KernelMapping>> {
        let mappings = procfs::mappings(tid)?;
        obstacles::check_process(tid, &mappings)?;
        self.notices.extend(obstacles::outside_writers(self.root, &mappings));
        Ok(mappings)
    }

    fn store_ahead(&mut self, tid: Pid) -> Handled {
        let mut mappings = procfs::mappings(tid)?;
        take_stale_area(&mut mappings, |_| false);
        let (map, memory) = (self.map_of(tid, &mappings)?, ProcessMemory::open(tid)?);
        obstacles::check_size(&map)?;
        let withheld = &Withheld::default();
        let view =
            MemoryView { tid, memory: &memory, map: &map, withheld, shared: None, has_changed_files: false };
        // The thread may end meanwhile, which only makes the pause longer.
        let Ok(pages) = ProcessPages::find(&view) else { return Ok(()) };
        let stream = self.events.writer.next_stream_id();
        pages.store(&mut self.events.writer.snapshots_of(stream)?).map(drop)
    }

    /// Starts the root's stream from `threads`, which are all at rest. `first` is to be the current one.
    pub fn take_over(
        &mut self,
        threads: &[(Tracee, PtraceStop)],
        first: Option<Tracee>,
        sleepers: &Sleepers,
    ) -> Handled {
        let tid = threads[0].0.0;
        let mut mappings = procfs::mappings(tid)?;
        let pcs =
            threads.iter().map(|(tracee, _)| Ok(tracee.registers()?.pc)).collect::<Handled<Vec<_>>>()?;
        let stale = take_stale_area(&mut mappings, |range| pcs.iter().any(|&pc| range.contains(pc)));
        let is_free = |area: &Area| !mappings.iter().any(|mapping| mapping.range.overlaps(area.range()));
        let Some(area) = stale.or_else(|| Area::candidates().find(is_free)) else {
            return obstacles::refuse("it leaves no room for the code cache");
        };
        let vdso = vdso_among(&mappings)?;
        for &(tracee, _) in threads {
            filters::check(tracee, vdso.injection_code(), &calls_for(tracee, area))?;
        }
        // Each injected call is a switch.
        let asleep_since = Vec::from_iter(threads.iter().map(|(tracee, _)| sleepers.since(tracee.0)));
        tracee::set_unfiltered(true);
        self.add_process(threads, &mappings, area)?;

        let first = first.map_or(tid, |tracee| tracee.0);
        self.with_live_task(first, |handler| {
            let (tracee, memory) = (handler.task.tracee, &mut handler.space.memory);
            handler.space.program_break = handler.all.install_area(tracee, memory, area, stale.is_some())?;
            handler.space.current = (handler.task.thread, first);
            Ok(())
        })?;
        for (&(tracee, _), asleep_since) in threads.iter().zip(asleep_since) {
            self.with_live_task(tracee.0, |handler| handler.take_over_thread(vdso, asleep_since))?;
        }
        // The current thread goes first, so that it is the one to take the first step.
        if let Some(index) = self.postponed.iter().position(|(tracee, _)| tracee.0 == first) {
            self.postponed.swap(0, index);
        }
        self.with_live_task(first, |handler| {
            handler.space.remember_shared()?;
            handler.write_snapshot()
        })?;
        Ok(self.events.writer.flush()?)
    }

    /// Its tasks are there before anything is done to it, so that a failure lets it go in good order.
    fn add_process(
        &mut self,
        threads: &[(Tracee, PtraceStop)],
        mappings: &[KernelMapping],
        area: Area,
    ) -> Handled {
        let tid = threads[0].0.0;
        let (map, in_proc) = (self.map_of(tid, mappings)?, |name| format!("/proc/{tid}/{name}"));
        obstacles::check_size(&map)?;
        let path = fs::read_link(in_proc("exe"))?;
        let header = StreamHeader {
            pid: self.root,
            origin: StreamOrigin::Snapshot { tick: Tick::ZERO, parent: None, is_root: true },
            executable: self.events.writer.add_file(&File::open(in_proc("exe"))?, without_deleted(&path))?,
            argv: arguments(tid),
            reserved: area.range(),
        };
        let variables = fs::read(in_proc("environ"))?;
        let environment = variables.split(|&byte| byte == 0).filter(|it| !it.is_empty()).map(<[u8]>::to_vec);
        let program = ProgramStart { auxv: fs::read(in_proc("auxv"))?, environment: environment.collect() };
        let mut space = self.new_space(header, program, ProcessMemory::open(tid)?, Registers::default())?;

        let mut tracees = Vec::from_iter(threads.iter().map(|&(tracee, _)| tracee));
        tracees.sort_by_key(|tracee| tracee.0 != self.root);
        for (&tracee, number) in tracees.iter().zip(ThreadId::MAIN.0..) {
            space.last_thread = ThreadId(number);
            let task = Task::new(tracee, self.root, space.stream, space.last_thread, Registers::default());
            self.tasks.insert(tracee.0, Box::new(Task { state: TaskState::Stopped, ..task }));
        }
        space.members = tracees.iter().map(|tracee| tracee.0).collect();
        space.needs_budget |= tracees.len() > 1;
        space.sharing = map.iter().any(|it| matches!(it.backing, Backing::Shared { .. }));
        (space.map, space.has_fork_advice, space.has_tried_rseq) = (map, true, true);
        self.spaces.insert(space.stream, space);
        self.newborn.clear();
        Ok(())
    }

    /// Gives a process that has no filter of ours its code cache, and gives its program break.
    pub fn install_area(
        &self,
        tracee: Tracee,
        memory: &mut ProcessMemory,
        area: Area,
        replaces: bool,
    ) -> Handled<GuestAddr> {
        let vdso = vdso_among(&procfs::mappings(tracee.0)?)?;
        let [(map, arguments), (advise, advice)] = cache::mapping_calls(area);
        let (program_break, _) = Injector::with(tracee, memory, vdso, |thread| {
            if replaces {
                thread.call(libc::SYS_munmap, &[area.range().start.0, Area::LEN])??;
            }
            if let Err(error) = thread.call(map, &arguments)? {
                return Ok(Err(error));
            }
            let _ = thread.call(advise, &advice)?;
            thread.call(libc::SYS_brk, &[0])
        })?;
        let program_break = program_break.map_err(|error| {
            let why = printable(&error.to_string());
            StopError::Unsupported(format!("it may not map memory for the recorder's code ({why})"))
        })?;
        vdso.redirect(memory, area)?;
        cache::write_runtime(memory, area, self.cpu.xcr0)?;
        cache::write_escape(memory, area)?;
        buffered::install_rules(memory, area)?;
        Ok(GuestAddr(program_break))
    }

    /// The usual way takes a death for an event to log, but the stream has not begun.
    pub fn with_live_task(
        &mut self,
        tid: Pid,
        work: impl FnOnce(&mut StopHandler<'_, '_>) -> Handled,
    ) -> Handled {
        let mut outcome = Err(has_ended());
        self.with_task(tid, |handler| {
            outcome = work(handler);
            Ok(())
        })?;
        outcome.map_err(|error| if procfs::is_zombie(tid) { has_ended() } else { error })
    }
}

impl StopHandler<'_, '_> {
    /// Learns what the kernel keeps for the thread, and has the main loop handle the stop that it is left in.
    fn take_over_thread(&mut self, vdso: Vdso, asleep_since: Option<Instant>) -> Handled {
        let (tracee, answer) = (self.task.tracee, self.stage(&[0; 8])?);
        tracee.follow(if self.all.is_attached() { Following::Attached } else { Following::Launched })?;
        let (registers, mut pending) = self.space.inherit_call(tracee)?;
        let ((), stop) = Injector::with(tracee, &self.space.memory, vdso, |thread| {
            // The kernel would write the processor's number into the program's memory whenever that changes.
            if let Some(rseq) = tracee.rseq() {
                thread.call(libc::SYS_rseq, &unregistering(rseq))??;
                self.task.rseq = Some(rseq);
            }
            thread
                .call(libc::SYS_prctl, &[libc::PR_GET_TID_ADDRESS as u64, answer.0])?
                .map(drop)
                .map_err(|_| io::Error::other("this kernel was built without CONFIG_CHECKPOINT_RESTORE"))
        })?;
        self.task.cleared_at_exit =
            self.space.memory.read_word(answer).filter(|&word| word != 0).map(GuestAddr);
        (self.task.robust_list, self.task.registers) = (tracee.robust_list(), registers);
        if self.space.current.1 == tracee.0 {
            (self.space.registers, self.space.at_syscall) = (registers, pending.is_some());
        }
        if let Some(pending) = &mut pending {
            pending.began = asleep_since.unwrap_or(pending.began);
            self.keep_deadline(pending)?;
            self.task.save_vectors();
        }
        self.task.state = pending.map_or(TaskState::Suspended, TaskState::InSyscall);
        self.all.postponed.push_back((tracee, Ok(stop)));
        Ok(())
    }
}

fn unregistering(Rseq { address, len, signature }: Rseq) -> [u64; 6] {
    [address, len.into(), RSEQ_FLAG_UNREGISTER, signature.into(), 0, 0]
}

/// What a thread may be made to call, as the recording begins and ends.
fn calls_for(tracee: Tracee, area: Area) -> Vec<(i64, [u64; 6])> {
    let own = [
        (libc::SYS_munmap, [area.range().start.0, Area::LEN, 0, 0, 0, 0]),
        (libc::SYS_brk, [0; 6]),
        (libc::SYS_prctl, [libc::PR_GET_TID_ADDRESS as u64, area.feed().0, 0, 0, 0, 0]),
    ];
    let rseq = tracee.rseq().map(|rseq| (libc::SYS_rseq, unregistering(rseq)));
    cache::mapping_calls(area).into_iter().chain(own).chain(rseq).collect()
}

pub fn vdso_among(mappings: &[KernelMapping]) -> Handled<Vdso> {
    Vdso::among(mappings).map_or_else(|| obstacles::refuse("it has no vDSO"), Ok)
}
