//! The race check: finds accesses by two threads that nothing puts in order.
//!
//! The recorder runs one thread at a time, but that is no synchronisation. One access *happens before* another only
//! if the program made it so: with a lock, a new thread or a join, a pipe, or by reading what the other thread wrote.
//! Two accesses to one byte, of which one writes and neither happens before the other, are a *conflict*.
//!
//! ```text
//! thread 1             thread 2
//! data = 42;
//! ready = 1;           if (ready)        a conflict; and now all that thread 1 did before is in order
//!                          use(data);    no conflict
//! ```
//!
//! On x86 a release store and an acquire load are plain moves, so nobody can know beforehand which reads are meant to
//! synchronise. Here all of them do (Mathur, Kini and Viswanathan's *schedulable* happens-before). So no way of handing
//! data over can raise an alarm on the data. What is left is to tell whether `ready` itself is atomic, and that is
//! asked only of the few instructions that were in a conflict. If it is not, the conflict is a *race*.
//!
//! It takes two replays. `shared_pages` finds the pages that two threads use. Then the `detector` is shown each access
//! to those, and holds it against the `shadow` of its word and its thread's `clocks`. `callers` and `kernel` say what
//! libc and syscalls do to the order, and `sites` keeps what was seen of each instruction. Afterwards `atomics` judges
//! those by their debug info and their `source_text`. `described` puts races into words, and `windows` makes
//! places to preempt at from the same facts.

mod atomics;
mod callers;
mod clocks;
mod conflicts;
mod described;
mod detector;
mod instructions;
mod kernel;
mod shadow;
mod shared_pages;
mod sites;
mod source_text;
mod stamp;
mod windows;

use std::ops::Range;

use raconteur_core::model::Tick;
use raconteur_core::symbols::Symbols;
use raconteur_core::symbols::runtime_names::THREAD_SANITIZER_INIT;
use raconteur_core::trace::is_installed;
use raconteur_core::{Error, Result, prose};

use crate::Run;
use crate::heap::HeapLog;
use crate::locks::threads_in_lock_calls;
use crate::runtimes::is_go;
pub(crate) use atomics::would_race;
use atomics::{Judge, Verdict};
pub use conflicts::{Access, AccessKind, Conflict, Instances, Overwrite};
pub use described::{
    PlacedAccess, PlacedRace, Race, RaceAccess, by_lines, describe, holding, sides, with_locks,
};
use detector::Detector;
pub(crate) use instructions::is_update;
pub(crate) use kernel::{Channel, Kernel};
pub use windows::{Window, WindowKind, windows};

/// What the check found. Each list has one entry for each set of instructions, the earliest first.
#[derive(Default)]
pub struct RaceCheck {
    pub races: Vec<Instances<Conflict>>,
    /// Conflicts that may or may not be between atomics, for want of debug info or of the source.
    pub undecided: Vec<Instances<Conflict>>,
    /// Whether or not they are in order. Most are harmless: they lose an update only if the write depends on the read.
    pub overwrites: Vec<Instances<Overwrite>>,
    /// Up to here every access was seen.
    pub checked_until: Tick,
    /// Why it ended before the run did.
    failure: Option<String>,
    /// The conflicts that are no races.
    handovers: Vec<Instances<Conflict>>,
    /// Two accesses of one thread to a word that other threads write, with synchronisation between them.
    splits: Vec<[Access; 2]>,
    /// A write, and another thread's access that a lock put after it.
    locked: Vec<[Access; 2]>,
}

/// The ticks in which a race can lie. `None` if the process starts no thread, or is [not checked](why_unchecked).
pub fn threaded_ticks(run: &Run<'_>) -> Option<Range<Tick>> {
    ticks_with_threads(run).filter(|_| why_unchecked(run.symbols).is_none())
}

fn ticks_with_threads(run: &Run<'_>) -> Option<Range<Tick>> {
    let own = run.history.first_own_tick();
    let mut at_start = run.history.threads.iter().filter(|life| life.started == own && !life.is_vfork_child);
    if run.history.late_start() == Some(own) && at_start.nth(1).is_some() {
        return Some(own..run.end());
    }
    let first = run.history.threads.iter().find(|life| life.started > own && !life.is_vfork_child)?;
    Some(first.started.back(1)..run.end())
}

/// Some runtimes order their threads in ways of their own, and come with a detector that knows them.
pub fn why_unchecked(symbols: &Symbols) -> Option<&'static str> {
    if has_thread_sanitizer(symbols) {
        return Some("ThreadSanitizer looks for this program's races itself; `report` has what it printed");
    }
    is_go(symbols).then_some(
        "goroutines are not followed in the search for races; build the program with `go build -race`",
    )
}

/// The reason, if the process has threads and no detector looked at them, neither this one nor one of its own.
pub fn why_unwatched(run: &Run<'_>) -> Option<&'static str> {
    ticks_with_threads(run)?;
    why_unchecked(run.symbols).filter(|_| !has_thread_sanitizer(run.symbols))
}

fn has_thread_sanitizer(symbols: &Symbols) -> bool {
    !symbols.lookup_linkage_name(THREAD_SANITIZER_INIT).is_empty()
}

impl RaceCheck {
    /// It needs a timeline with dense scans. If the second replay runs out of time, it keeps what it saw.
    pub fn of(run: &mut Run<'_>, heap: &HeapLog) -> Result<RaceCheck> {
        let Some(ticks) = threaded_ticks(run) else { return Ok(RaceCheck::default()) };
        let pages = shared_pages::find(run, ticks.clone())?;
        let mut detector = Detector::new(run, heap, &pages, ticks.start)?;
        if run.history.late_start() == Some(ticks.start) {
            detector.adopt_threads(threads_in_lock_calls(run)?);
        }
        let probes = detector.probes(pages);
        let mut checked_until = ticks.start;
        let failure = match run.each(ticks.clone(), &probes, |hit, context| {
            checked_until = context.tick;
            detector.observe(hit, context)
        }) {
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            scanned => scanned.err().map(|error| error.to_string()),
        };
        let checked_until = if failure.is_some() { checked_until } else { ticks.end };

        let (sites, seen) = detector.finish();
        let mut judge = Judge::new(run.symbols, run.history, &sites);
        let (splits, locked) = (seen.splits(&sites), seen.locked);
        let mut check = RaceCheck { checked_until, failure, splits, locked, ..RaceCheck::default() };
        for (pair, instances) in seen.conflicts {
            match judge.verdict(pair, &instances.first) {
                Verdict::Race => check.races.push(instances),
                Verdict::Undecided => check.undecided.push(instances),
                Verdict::Atomic => check.handovers.push(instances),
                Verdict::NotThePrograms => {}
            }
        }
        for list in [&mut check.races, &mut check.undecided, &mut check.handovers] {
            list.sort_by_key(|instances| (instances.first.later.tick, instances.first.earlier.tick));
        }
        check.overwrites.extend(seen.overwrites.into_values());
        check.overwrites.sort_by_key(|instances| (instances.first.write.tick, instances.first.read.tick));
        Ok(check)
    }

    /// A sentence on what it could not check, if there is anything.
    pub fn gap(&self, symbols: &Symbols) -> Option<String> {
        if let Some(failure) = &self.failure {
            let tick = prose::number(self.checked_until.0);
            return Some(format!("The search for races ended at tick {tick}, since {failure}."));
        }
        let is_users = |access: &Access| {
            symbols.module_at(access.pc, access.tick).is_some_and(|module| {
                !is_installed(&module.original) && symbols.user_modules().any(|user| user == module)
            })
        };
        let accesses = self.undecided.iter().flat_map(|it| [it.first.later, it.first.earlier]);
        let access = accesses.min_by_key(|access| !is_users(access))?;
        let remedy = match is_users(&access) {
            true => "keep its source where it was built, and build it with -g",
            false => "to check that code too, build it from its source with -g",
        };
        Some(format!(
            "Whether the access at {} is atomic or races cannot be told with no debug info or source; {remedy}.",
            symbols.site([access.pc], access.tick)?
        ))
    }

    /// Whether the other thread's write races with the read or the write around it.
    pub fn is_race(&self, Overwrite { read, changed, write, .. }: &Overwrite) -> bool {
        self.races.iter().map(|it| [it.first.earlier.pc, it.first.later.pc]).any(|pair| {
            [read.pc, write.pc].iter().any(|&own| pair == [own, changed.pc] || pair == [changed.pc, own])
        })
    }
}
