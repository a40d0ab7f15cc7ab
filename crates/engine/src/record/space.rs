//! One address space of the recording, and the stream that tells its history.

use std::ops::Range;
use std::rc::Rc;
use std::time::Instant;

use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE, Pid, Registers, ThreadId, Tick};
use raconteur_core::trace::{
    AddressMap, Backing, Cause, Effect, Ending, Event, Mapping, ObjectId, ProgramStart, StreamHeader,
    StreamId, TraceWriter,
};
use rustc_hash::FxHashMap;

use super::error::Handled;
use super::files::Identity;
use super::scratch::Scratch;
use super::snapshots::Snapshots;
use super::withheld::Withheld;
use crate::cache::{CodeCache, Translations, Uploaded, code_changed_by};
use crate::check::fingerprint;
use crate::layout::Area;
use crate::syscalls;
use crate::tracee::ProcessMemory;
use crate::translate::GuestCode;

/// Large contents are logged in events of this size, so that memory use stays flat.
const CONTENTS_PER_EVENT: u64 = 4 << 20;

/// The trace, and what orders its events.
pub struct EventLog<'a> {
    pub writer: &'a mut TraceWriter,
    pub began: Instant,
    pub sequence: u64,
    /// What `rdtsc` gave when the recording began.
    pub first_time_stamp: u64,
    /// The time of the next event, if that is not now.
    pub backdated: Option<u64>,
}

impl EventLog<'_> {
    pub fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    /// Turns time stamps up to `latest`, which is now, into the trace's times.
    pub fn clock_at(&self, latest: u64) -> impl Fn(u64) -> u64 + use<> {
        let (first, now) = (self.first_time_stamp, self.now());
        let rate = now as f64 / latest.saturating_sub(first).max(1) as f64;
        move |stamp| now.saturating_sub((latest.saturating_sub(stamp) as f64 * rate) as u64)
    }
}

/// The descriptors that the table in the process vouches for.
#[derive(Clone, Default)]
pub struct KnownFiles {
    pub open: FxHashMap<i32, KnownFile>,
    /// The descriptors are not one table for just this address space.
    pub unreliable: bool,
}

#[derive(Clone)]
pub struct KnownFile {
    pub path: String,
    pub object: ObjectId,
    pub appends: bool,
    /// What may be done with it inside the cache.
    pub uses: u8,
}

/// Each stretch of shared memory that is not withheld, as far as its file goes, in address order.
pub struct RememberedShared(pub Vec<(GuestAddr, Vec<u8>)>);

/// Memory that some threads have in common: a process, with its vfork child if it has one.
pub struct Space {
    pub stream: StreamId,
    pub header: StreamHeader,
    pub program: Rc<ProgramStart>,
    pub snapshots: Snapshots,
    pub area: Area,
    pub memory: ProcessMemory,
    pub map: AddressMap,
    pub cache: CodeCache,
    pub uploaded: Uploaded,
    pub scratch: Scratch,
    pub known_files: KnownFiles,
    pub withheld: Withheld,
    pub program_break: GuestAddr,

    pub tick: Tick,
    /// The time of its last event.
    pub time: u64,
    /// The thread that the stream last ran, and its state at `tick`.
    pub current: (ThreadId, Pid),
    pub registers: Registers,
    pub at_syscall: bool,
    /// The thread that may change the program's state now.
    pub holder: Option<Pid>,
    pub slice_end: Tick,

    pub members: Vec<Pid>,
    pub last_thread: ThreadId,
    /// Two of its threads have been able to run at once, or a signal has been held back.
    pub needs_budget: bool,
    /// It has memory that other processes can change.
    pub sharing: bool,
    /// That memory, as replay has it, while others may be changing it.
    pub remembered_shared: Option<RememberedShared>,
    /// The offsets at which other processes have changed mapped files, since it last looked.
    pub changed_files: FxHashMap<Identity, Range<u64>>,
    /// What other processes have written in its memory, and the trace does not have yet.
    pub foreign_writes: Vec<AddrRange>,
    pub final_stack: Option<Effect>,
    pub has_tried_rseq: bool,
    /// It has asked that some memory be left out of forks, or wiped in them.
    pub has_fork_advice: bool,
    /// It believes that `PR_SET_DUMPABLE` has hidden it from debuggers.
    pub is_undumpable: bool,
    /// How its own process ended. A vfork child may keep the stream going for a moment after.
    pub ending: Option<Ending>,
}

impl Space {
    pub fn guest(&self) -> GuestCode<'_> {
        GuestCode { memory: &self.memory, map: &self.map, functions: None, shadowed: None }
    }

    /// Sees that the cache has the shared code of the file that is about to run, if there is such.
    pub fn supply_file_code(&mut self, translations: &mut Translations, trace: &TraceWriter) {
        let mode = self.cache.mode();
        self.cache.files.supply(self.registers.pc, |mapping| {
            let Backing::File { file, offset } = mapping.backing else { return None };
            let program = trace.file(self.header.executable)?.original;
            translations.find((&trace.file(file)?, offset), mapping.range, (program.file_name()?, mode))
        });
    }

    /// A syscall that is made there is one that a plain run does not make.
    pub fn is_in_vdso(&self) -> bool {
        self.map.find(self.registers.pc).is_some_and(|mapping| mapping.backing == Backing::Vdso)
    }

    /// Logs an event at the present tick, and follows its effects on the code and the mappings.
    /// The caller then updates the registers.
    pub fn log(&mut self, events: &mut EventLog<'_>, cause: Cause, effects: Vec<Effect>) -> Handled {
        for effect in &effects {
            code_changed_by(effect, &self.map).into_iter().for_each(|range| self.cache.forget(range));
            self.map.apply(effect);
            // An attached process has a table of its exits, which has no room for those of files.
            if let Effect::Map(mapping @ Mapping { backing: Backing::File { .. }, protection, .. }) = *effect
                && protection.executable()
                && !(protection.writable() || self.cache.mode().attached)
            {
                self.cache.files.add(mapping);
            }
            self.withheld.follow(effect);
        }
        // Replay comes to a repeat before it has begun, and the recorder sees it half done.
        let is_checked = !matches!(cause, Cause::Start { .. } | Cause::PartialRepeat { .. });
        self.time = events.backdated.take().unwrap_or_else(|| events.now()).max(self.time);
        let event = Event {
            sequence: events.sequence,
            time: self.time,
            tick: self.tick,
            thread: self.current.0,
            check: is_checked.then(|| fingerprint(&self.registers)),
            cause,
            effects,
        };
        events.sequence += 1;
        self.tick = self.tick + u64::from(event.cause.is_step());
        Ok(events.writer.append(self.stream, &event)?)
    }

    /// Logs what a file has put in `range`, which replay has as zeros.
    pub fn log_contents(&mut self, events: &mut EventLog<'_>, range: AddrRange) -> Handled {
        for piece in range.pieces(CONTENTS_PER_EVENT) {
            let mut bytes = vec![0; piece.len() as usize];
            let read = self.memory.read_protected(piece.start, &mut bytes);
            let writes = differences(piece.start, &[], &bytes[..read]);
            if !writes.is_empty() {
                self.log(events, Cause::External, writes)?;
            }
            if read < bytes.len() {
                // The file ends here.
                break;
            }
        }
        Ok(())
    }

    pub fn log_end(&mut self, events: &mut EventLog<'_>, ending: Ending) -> Handled {
        let effects = self.final_stack.take().into_iter().collect();
        self.log(events, Cause::End { ending, registers: Some(Box::new(self.registers)) }, effects)
    }

    /// The event with which it ends in a copy of the trace, where it last stopped.
    pub fn end_in_a_copy(&self, events: &EventLog<'_>, ending: &Ending) -> Event {
        Event {
            sequence: events.sequence,
            time: events.now(),
            tick: self.tick,
            thread: self.current.0,
            check: Some(fingerprint(&self.registers)),
            cause: Cause::End { ending: ending.clone(), registers: Some(Box::new(self.registers)) },
            effects: Vec::new(),
        }
    }

    /// Keeps the top of the current thread's stack, so that a trace can show its end with no replay.
    pub fn keep_final_stack(&mut self) {
        const MOST_BYTES: u64 = 128 << 10;
        // A stack that has run out has its pointer in the guard page.
        let sp = self.registers.sp();
        self.final_stack = [sp, sp.page_ceil()].into_iter().find_map(|start| {
            let len = self.map.extent(start, MOST_BYTES, |mapping| mapping.protection.readable());
            self.write_of(AddrRange::new(start, len)).filter(|_| len > 0)
        });
    }

    /// A write of what memory now holds at `range`, if it can be read.
    pub fn write_of(&self, range: AddrRange) -> Option<Effect> {
        let mut bytes = vec![0; range.len() as usize];
        (syscalls::GuestMemory::read(self, range.start, &mut bytes) == bytes.len())
            .then_some(Effect::Write { addr: range.start, bytes })
    }
}

impl syscalls::GuestMemory for Space {
    fn read(&self, addr: GuestAddr, buffer: &mut [u8]) -> usize {
        // The processor can read whatever it can write, but `process_vm_readv` heeds a lack of `PROT_READ`.
        let done = self.memory.read(addr, buffer);
        let (addr, rest) = (addr + done as u64, &mut buffer[done..]);
        let len = self.writable(addr, rest.len() as u64) as usize;
        done + self.memory.read_protected(addr, &mut rest[..len])
    }

    fn writable(&self, addr: GuestAddr, len: u64) -> u64 {
        self.map.extent(addr, len, |mapping| mapping.protection.writable())
    }
}

/// The writes that turn `before` into `after`, at most one for each page. Where `before` has ended
/// it counts as zeros.
pub fn differences(start: GuestAddr, before: &[u8], after: &[u8]) -> Vec<Effect> {
    const PAGE: usize = PAGE_SIZE as usize;
    static ZEROS: [u8; PAGE] = [0; PAGE];
    let old_pages = before.chunks(PAGE).chain(std::iter::repeat(&ZEROS[..]));
    let changed = after.chunks(PAGE).zip(old_pages).enumerate().filter(|(_, (new, old))| new != old);
    changed
        .filter_map(|(page, (new, old))| {
            let differs = |&index: &usize| new[index] != old.get(index).copied().unwrap_or(0);
            let (first, last) = ((0..new.len()).find(differs)?, (0..new.len()).rfind(differs)?);
            let addr = start + (page * PAGE + first) as u64;
            Some(Effect::Write { addr, bytes: new[first..=last].to_vec() })
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_changed_part_of_a_page_is_written() {
        let before = [vec![1; 4096], vec![2; 10]].concat();
        let mut after = [before.clone(), vec![0; 8000]].concat();
        after[5] = 9;
        after[8200] = 7;
        let write = |addr, byte| Effect::Write { addr: GuestAddr(addr), bytes: vec![byte] };
        assert_eq!(
            differences(GuestAddr(0x1000), &before, &after),
            [write(0x1005, 9), write(0x1000 + 8200, 7)]
        );
    }
}
