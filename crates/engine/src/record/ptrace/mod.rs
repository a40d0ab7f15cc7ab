//! ptrace between the program's own threads, as debuggers, strace, crash reporters and LeakSanitizer use it.
//!
//! A thread can have only one tracer, and that is the recorder. It would also show a second one the code cache. So the
//! recorder answers every request itself, and plays the kernel's part in ptrace(2):
//!
//! - `attach` keeps an `Attachment` for each traced thread, through clones and execs, until one side dies.
//! - `stops` finds the moments at which the kernel would stop the thread. It is then *parked*: it has no turn and asks
//!   for none, and a `TracerStop` holds the program's own registers for the tracer to see.
//! - `waits` answers the tracer's `wait4` and `waitid` from those stops, and wakes it when one comes.
//! - `requests` and `registers` read and change a parked thread.
//! - `resume` puts it back in the queue. When its turn comes, whatever the tracer changed is logged as a change from
//!   outside, so a replay of the thread needs no tracer.
//!
//! Say a debugger pokes an `int3` and continues. The tracee logs the write, runs, and gets a real SIGTRAP, at which it
//! is parked. The debugger's `wait4` is answered. It moves the pc back and asks for a step: the tracee logs its new
//! registers, gets a slice of one tick, and is parked again.

mod attach;
mod registers;
mod requests;
mod resume;
mod stops;
mod waits;
