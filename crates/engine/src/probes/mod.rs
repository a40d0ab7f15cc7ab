//! Questions compiled into the replay. Probes never change the ticks or what the program sees.
//!
//! A *scan* replays a range of ticks with probes translated in: this address is executed, that memory is
//! written, a function is entered. A probe appends a record to a log in the replayed process, and does not
//! stop it. The supervisor reads the log in bulk, keeps the call stacks from it, and gives each *hit* to an
//! observer.

mod pages;
mod scan;
mod selective;
mod shadow;
mod watches;

pub use scan::{ProcessView, Scan};
pub use shadow::{MOST_TAIL_FRAMES, ShadowStacks};
