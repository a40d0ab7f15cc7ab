//! The switch for the engine's shortcuts. Ticks and answers are the same without them.

use std::sync::LazyLock;

pub fn enabled() -> bool {
    static ON: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("RACONTEUR_NO_FAST_PATHS").is_none_or(|value| value.is_empty()));
    *ON
}
