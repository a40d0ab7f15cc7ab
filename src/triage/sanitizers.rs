//! The variables that tell a program's sanitizers how to report.

use std::ffi::OsString;
use std::path::Path;

/// How a sanitizer reports. The user's own options stay, and the last setting of each wins.
#[derive(Clone, Copy, Default)]
pub struct Reporting<'a> {
    /// Whether it names its frames. It starts llvm-symbolizer for that, which takes most of a
    /// failing run's time, and would add its libraries to a trace.
    pub symbolize: bool,
    /// A folder for the reports, in place of stderr, which the program may send anywhere.
    pub folder: Option<&'a Path>,
    /// Statuses that count as passing, and so must not be the sanitizer's.
    pub ok_exits: &'a [i32],
}

/// What ThreadSanitizer exits with. The others' 1 and 23 are more likely a program's own.
const FIRST_EXIT_CODE: i32 = 66;

impl Reporting<'_> {
    pub fn variables(self) -> Vec<(OsString, OsString)> {
        let mut ours = OsString::from(":log_path=");
        // The option has no way to escape a quote, and newer runtimes expand `%`.
        match self.folder.filter(|folder| !folder.to_string_lossy().contains(['"', '%'])) {
            Some(folder) => ours.extend(["\"".as_ref(), folder.as_os_str(), "/report\"".as_ref()]),
            None => ours.push("stderr"),
        }
        if !self.symbolize {
            ours.push(":symbolize=0");
        }
        if !self.ok_exits.is_empty()
            && let Some(code) = (FIRST_EXIT_CODE..=255).find(|code| !self.ok_exits.contains(code))
        {
            ours.push(format!(":exitcode={code}"));
        }
        let with = |name: &str, default: &str| {
            let own = std::env::var_os(name).unwrap_or_default();
            (name.into(), [default.as_ref(), &*own, &*ours].into_iter().collect())
        };
        // AddressSanitizer reads LSAN_OPTIONS after its own, so a script that sets those changes nothing.
        let others = ["ASAN_OPTIONS", "LSAN_OPTIONS", "MSAN_OPTIONS", "TSAN_OPTIONS"];
        let others = others.map(|name| with(name, "allow_addr2line=1:"));
        // Rust names the frames of a backtrace itself, in hundreds of millions of instructions.
        let rust = (!self.symbolize).then(|| ("RUST_BACKTRACE".into(), "0".into()));
        let undefined = with("UBSAN_OPTIONS", "allow_addr2line=1:print_stacktrace=1:");
        others.into_iter().chain([undefined]).chain(rust).collect()
    }
}
