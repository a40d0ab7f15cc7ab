//! `raconteur dap`, as an editor uses it.

mod client;
mod debugging;
mod launching;
