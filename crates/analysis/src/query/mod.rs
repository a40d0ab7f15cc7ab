//! Questions whose answer is a table, with a row for each of many moments: `log`, `history`, `calls`, `call_tree`
//! and `syscalls`.
//!
//! Asking gdb about a moment takes milliseconds, and a line may run a million times. So expressions are compiled
//! into a [`Plan`]: words for probes to capture inside the replay, and how to print each cell from them. For
//! `log 53 e->id, net if net < 0` the probe tests `net < 0`, and logs two words when it holds.
//!
//! A [`Source`] scans a range of ticks with its probes, and makes [`Row`]s of the words. A [`Table`] has it scan
//! the run piece by piece, and keeps the rows. What was not compiled is left for the session to ask gdb: a cell
//! when it is shown, and a condition before its row counts.

mod call_tree;
mod calls;
mod flame;
mod follow;
mod format;
mod found;
mod lifetime;
mod line_counts;
mod lines;
mod log;
mod plan;
mod rows;
mod syscall_text;
mod syscalls;
mod table;
mod writes;

pub use call_tree::CallTreeSource;
pub use calls::{Callee, CallsSource, Inlining};
pub use flame::{FlameCall, flame_chart};
pub use format::{Cell, Format, TEXT_WORDS};
pub use found::{Found, Place, Source};
pub use lifetime::call_holding;
pub use line_counts::{LineTally, count_lines};
pub use lines::{LineCode, Spot, body_of, lines_of};
pub use log::LogSource;
pub use plan::{Column, Condition, Phase, Plan};
pub use rows::Row;
pub use syscall_text::{errno_name, syscall_arguments, syscall_name};
pub use syscalls::SyscallsSource;
pub use table::Table;
pub use writes::WritesSource;
