//! Which runtimes a process has. One that is linked into a stripped program is known only by its text.

use raconteur_core::symbols::{Symbols, file_holds};
use raconteur_core::trace::SANITIZER_MARK;

pub fn has_sanitizer(symbols: &Symbols) -> bool {
    !symbols.lookup_linkage_name("__sanitizer_set_report_path").is_empty()
        || executable_holds(symbols, SANITIZER_MARK)
}

pub fn is_go(symbols: &Symbols) -> bool {
    executable_holds(symbols, " Go buildinf:")
}

pub fn executable_holds(symbols: &Symbols, text: &str) -> bool {
    symbols.modules().any(|module| module.is_executable && file_holds(&module.file, text))
}
