//! What every layer of raconteur shares: the model of a run and its report, symbols, the trace format, and
//! the [`timeline::Timeline`] trait through which a recording is questioned. It starts no process.
//!
//! This crate is a part of `raconteur`, and only what that crate re-exports is stable.

pub mod arch;
pub mod config;
mod error;
pub mod keys;
pub mod model;
mod pattern;
pub mod prose;
pub mod render;
pub mod scratch;
pub mod symbols;
pub mod text;
pub mod timeline;
pub mod tools;
pub mod trace;

pub use error::{Error, Result};
