//! Which runtimes a process has. One that is linked into a stripped program is known only by its text.

use raconteur_core::symbols::runtime_names::{GO_MARK, SANITIZER_MARK, SANITIZER_SYMBOL};
use raconteur_core::symbols::{Symbols, file_holds};

pub fn has_sanitizer(symbols: &Symbols) -> bool {
    !symbols.lookup_linkage_name(SANITIZER_SYMBOL).is_empty() || executable_holds(symbols, SANITIZER_MARK)
}

pub(crate) fn is_go(symbols: &Symbols) -> bool {
    executable_holds(symbols, GO_MARK)
}

pub(crate) fn executable_holds(symbols: &Symbols, text: &str) -> bool {
    symbols.modules().any(|module| module.is_executable && file_holds(&module.file, text))
}
