//! What the first line of a report says: who wrote it, and what went wrong.

use std::fmt;

use super::frame::PrintedFrame;

/// Who wrote a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reporter {
    Address,
    Leak,
    Memory,
    Thread,
    UndefinedBehavior,
    LibFuzzer,
    Glibc,
    CxxRuntime,
    Rust,
    Valgrind,
}

const NAMES: [(Reporter, &str); 10] = [
    (Reporter::Address, "AddressSanitizer"),
    (Reporter::Leak, "LeakSanitizer"),
    (Reporter::Memory, "MemorySanitizer"),
    (Reporter::Thread, "ThreadSanitizer"),
    (Reporter::UndefinedBehavior, "UndefinedBehaviorSanitizer"),
    (Reporter::LibFuzzer, "libFuzzer"),
    (Reporter::Glibc, "glibc"),
    (Reporter::CxxRuntime, "C++"),
    (Reporter::Rust, "Rust"),
    (Reporter::Valgrind, "Valgrind"),
];

impl Reporter {
    pub(super) fn named(name: &str) -> Option<Reporter> {
        NAMES.iter().find(|(_, known)| name.ends_with(known)).map(|&(reporter, _)| reporter)
    }

    pub fn is_sanitizer(self) -> bool {
        use Reporter::{Address, Leak, Memory, Thread, UndefinedBehavior};
        matches!(self, Address | Leak | Memory | Thread | UndefinedBehavior)
    }
}

impl fmt::Display for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES.iter().find(|(reporter, _)| reporter == self).map_or("", |(_, name)| name))
    }
}

#[derive(Clone, Debug)]
pub struct Headline {
    pub reporter: Reporter,
    /// The complaint, such as `heap-use-after-free on address 0x602000000010 at pc ...`.
    pub message: String,
    /// The source line that it names.
    pub place: Option<PrintedFrame>,
}

pub const PANICKED: &str = "panicked";
/// How Valgrind begins its report of a fatal signal.
pub const TERMINATING: &str = "Process terminating";

impl Headline {
    pub(super) fn new(reporter: Reporter, message: &str) -> Headline {
        Headline { reporter, message: message.trim().to_owned(), place: None }
    }

    pub(super) fn at(self, place: PrintedFrame) -> Headline {
        Headline { place: Some(place), ..self }
    }

    /// Whether it only says that the program died, which the words before it may explain.
    pub fn is_bare_abort(&self) -> bool {
        self.message.starts_with("deadly signal") || self.message.starts_with("ABRT ")
    }
}
