//! Which runtimes a process has. One that is linked into a stripped program is known only by its text.

use crate::symbols::{Bytes, ModuleSpec, Symbols};

pub fn has_sanitizer(symbols: &Symbols) -> bool {
    !symbols.lookup_linkage_name("__sanitizer_set_report_path").is_empty()
        || executable_holds(symbols, "SanitizerTool")
}

pub fn is_go(symbols: &Symbols) -> bool {
    executable_holds(symbols, " Go buildinf:")
}

pub fn executable_holds(symbols: &Symbols, text: &str) -> bool {
    symbols.modules().any(|module| module.is_executable && module_holds(module, text))
}

pub fn module_holds(module: &ModuleSpec, text: &str) -> bool {
    Bytes::map(&module.file).is_some_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}
