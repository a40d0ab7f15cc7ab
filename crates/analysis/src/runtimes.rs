//! Which runtimes a process has. One that is linked into a stripped program is known only by its text.

use std::path::Path;

use raconteur_core::symbols::runtime_names::{
    ASAN_MARK, GO_MARK, HEAP_SANITIZER_INIT, MALLOC, SANITIZER_MARK, SANITIZER_SYMBOL,
};
use raconteur_core::symbols::{Symbols, file_holds};

pub fn has_sanitizer(symbols: &Symbols) -> bool {
    !symbols.lookup_linkage_name(SANITIZER_SYMBOL).is_empty() || executable_holds(symbols, SANITIZER_MARK)
}

/// These sanitizers replace the allocator and watch the heap themselves.
pub(crate) fn has_sanitized_heap(symbols: &Symbols) -> bool {
    let defines = |name| symbols.lookup_linkage_name(name);
    let is_executable =
        |path: &Path| symbols.modules().any(|module| module.is_executable && module.original == path);
    HEAP_SANITIZER_INIT.iter().any(|name| !defines(name).is_empty())
        || (defines(MALLOC).iter().any(|malloc| is_executable(&malloc.module))
            && executable_holds(symbols, ASAN_MARK))
}

pub(crate) fn is_go(symbols: &Symbols) -> bool {
    executable_holds(symbols, GO_MARK)
}

pub(crate) fn executable_holds(symbols: &Symbols, text: &str) -> bool {
    symbols.modules().any(|module| module.is_executable && file_holds(&module.file, text))
}
