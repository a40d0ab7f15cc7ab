//! LeakSanitizer stops the program's threads with ptrace, which under rr can turn a good run into a
//! failed one. So it is switched off there, and the user is told.

use std::ffi::OsString;

use raconteur_core::symbols::Bytes;
use raconteur_core::trace::TraceWriter;

use crate::record::Launch;

const OPTIONS: &str = "LSAN_OPTIONS";
const NOTICE: &str = "LeakSanitizer is switched off under rr, so a leak did not fail this run. \
                      The built-in recorder runs it: record without --backend rr.";

/// The variable to set. Every program gets it, since any child may have the runtime, linked in or
/// preloaded. ASan reads it after its own options, and the last setting wins.
pub fn switched_off(launch: &Launch) -> (&'static str, OsString) {
    let given = launch.variables.iter().rfind(|(name, _)| name == OPTIONS).map(|(_, value)| value.clone());
    let mut options = given.or_else(|| std::env::var_os(OPTIONS)).unwrap_or_default();
    options.push(":detect_leaks=0");
    (OPTIONS, options)
}

/// What to tell the user, if any process had the runtime. A stripped one still has its messages.
pub fn notice(index: &TraceWriter) -> Option<String> {
    let is_runtime =
        |bytes: Bytes| memchr::memmem::find(&bytes, b"LeakSanitizer does not work under ptrace").is_some();
    let has_runtime = index.files().iter().any(|(file, _)| Bytes::map(&file.local).is_some_and(is_runtime));
    has_runtime.then(|| NOTICE.to_owned())
}
