//! The built-in recorder and replayer, and the driver of rr. It knows nothing of source lines or bug classes.

mod cache;
mod check;
pub mod cpu;
mod error;
mod gdb_server;
mod handle;
mod layout;
mod probes;
pub mod record;
pub mod replay;
pub mod rr;
mod syscalls;
mod tracee;
mod translate;
mod verify;
mod worker;

pub use error::EngineError;
pub use gdb_server::link_map;
pub use handle::Engine;
pub use verify::verify;

/// Whether the shortcuts are on. Ticks and answers are the same without them.
fn fast_paths() -> bool {
    static ON: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        std::env::var_os("RACONTEUR_NO_FAST_PATHS").is_none_or(|value| value.is_empty())
    });
    *ON
}
