//! Runs a program under the translator, and logs what replay cannot compute: the results of syscalls,
//! signals, instructions such as `rdtsc`, and the order of threads.
//!
//! One *supervisor* traces every process. A *task* is a thread, and a *space* is an address space, which
//! has one stream in the trace. The supervisor waits until some task stops, and has a `StopHandler` log
//! what happened and let it go on. Each file of handlers adds the methods for one subject to that type. A
//! `read` that waits goes through `running` (the code cache is left), `syscall` (the call is made),
//! `scheduler` (another thread runs meanwhile) and `syscall` again (the result is logged).

// What a recording keeps track of. These know nothing of the handlers.
mod aim;
mod attachment;
mod bpf;
mod chaos;
mod descriptors;
mod error;
mod fallback;
mod files;
mod guide;
pub(crate) mod instruction;
mod launch;
mod scratch;
mod space;
mod supervisor;
mod task;
mod timers;
mod vdso;
mod withheld;

// The loop, and the handlers of stops.
mod attach;
mod buffered;
mod declined;
mod event_loop;
mod exit_writes;
mod foreign_writes;
mod guided;
mod ignored_signals;
mod image;
mod injection;
mod io_log;
mod job_control;
mod kills;
mod large_mappings;
mod lifecycle;
mod mapped_files;
mod mappings;
mod partial_failures;
mod ptrace;
mod ring;
mod running;
mod scheduler;
mod seccomp;
mod shared;
mod side_effects;
mod signals;
mod snapshots;
mod stalls;
mod syscall;
mod timer_throttle;
mod transparency;
mod vsyscall;

use raconteur_core::model::Progress;
use raconteur_core::trace::TraceWriter;

use crate::cache::Translations;
use crate::error::Result;
pub use crate::tracee::{HeldSignals, Side, fork_tracer};
pub use aim::{Aim, CodePlace, HeldThread, Meeting, RunLength, StopPair, StopPoint};
pub use attach::{RunningProcess, attaching_is_limited};
use event_loop::Leftovers;
pub use launch::{Launch, Recorded, SideEffects, Start};
use supervisor::Supervisor;

/// Records until the program ends, a limit is reached or `progress` is cancelled.
pub fn record(launch: Launch, writer: &mut TraceWriter, progress: &Progress) -> Result<Recorded> {
    let mut translations = Translations::new(launch.translations.clone());
    // ptrace binds the program to a thread, and ends it or lets it go when that thread ends.
    let (mut recorded, Leftovers { held, ring }) = std::thread::scope(|scope| {
        let supervisor =
            scope.spawn(|| Supervisor::launch(&launch, writer, &mut translations, progress)?.run());
        supervisor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    held.into_iter().try_for_each(|snapshot| snapshot.write(writer))?;
    recorded.notices.extend(ring.map_or(Ok(None), |ring| ring.close(writer))?);
    translations.finish();
    Ok(recorded)
}
