//! The vocabulary that every other layer shares. It knows nothing of gdb, ptrace or files.

mod address;
mod bug_class;
mod claim;
mod coverage;
mod heap;
mod ids;
mod keyed;
mod moment;
mod path_text;
mod progress;
mod registers;
mod report;
pub mod schema;
mod severity;
mod signal;
mod site;
pub mod site_key;
mod suspect;
mod tick;

pub use address::{AddrRange, GuestAddr, PAGE_SIZE};
pub(crate) use bug_class::FOLLOW_PATH;
pub use bug_class::{BugClass, Harm, Weakness};
pub use claim::Claim;
pub use coverage::Coverage;
pub use heap::{AllocEvent, AllocKind, Chunk, HeapContext};
pub use ids::{Pid, ThreadId};
pub use keyed::Keyed;
pub use moment::{Direction, Moment};
pub use path_text::lossy_path;
pub use progress::{CancelOnDrop, Cancelled, Progress};
pub use registers::{Gpr, Registers};
pub use report::{
    AnalysisReport, Basis, Confidence, Crash, NarrationLine, OtherFinding, REPORT_SCHEMA_VERSION, RootCause,
};
pub use severity::{Severity, SeverityLevel};
pub use signal::Signal;
pub use site::{Location, Site, StackFrame, innermost_user_frame};
pub use suspect::{ChainLink, Suspect};
pub use tick::Tick;
