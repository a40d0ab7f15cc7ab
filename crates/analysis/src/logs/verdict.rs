//! What a report's words mean: its class, its sites and how bad it is.

use raconteur_core::model::site_key::*;
use raconteur_core::model::{BugClass, Harm, PAGE_SIZE, Severity, SeverityLevel};

use super::aborts::MALLOC_ASSERTION;
use super::headline::{PANICKED, Reporter};
use super::report::{ODR_VIOLATION, Report, StackRole, is_bad_address};

/// The start of a message, and its class.
const KINDS: [(&str, BugClass); 37] = [
    ("heap-use-after-free", BugClass::USE_AFTER_FREE),
    ("stack-use-after-return", BugClass::USE_AFTER_RETURN),
    ("stack-use-after-scope", BugClass::USE_AFTER_RETURN),
    ("attempting double-free", BugClass::DOUBLE_FREE),
    ("double-free", BugClass::DOUBLE_FREE),
    ("attempting free", BugClass::INVALID_FREE),
    ("bad-free", BugClass::INVALID_FREE),
    ("alloc-dealloc-mismatch", BugClass::INVALID_FREE),
    ("new-delete-type-mismatch", BugClass::INVALID_FREE),
    ("heap-buffer-overflow", BugClass::HEAP_BUFFER_OVERFLOW),
    ("container-overflow", BugClass::HEAP_BUFFER_OVERFLOW),
    ("stack-buffer-", BugClass::STACK_BUFFER_OVERFLOW),
    ("dynamic-stack-buffer-overflow", BugClass::STACK_BUFFER_OVERFLOW),
    ("global-buffer-overflow", BugClass::GLOBAL_BUFFER_OVERFLOW),
    ("stack-overflow", BugClass::STACK_EXHAUSTION),
    ("division by zero", BugClass::DIVIDE_BY_ZERO),
    ("FPE", BugClass::DIVIDE_BY_ZERO),
    ("int-divide-by-zero", BugClass::DIVIDE_BY_ZERO),
    ("illegal-instruction", BugClass::UNKNOWN),
    ("breakpoint", BugClass::UNKNOWN),
    ("in-page-error", BugClass::UNKNOWN),
    ("libc++abi", BugClass::ABORT),
    ("ABRT", BugClass::ABORT),
    ("BUS", BugClass::UNKNOWN),
    ("ILL", BugClass::UNKNOWN),
    ("TRAP", BugClass::UNKNOWN),
    ("use-of-uninitialized-value", BugClass::UNINITIALIZED_READ),
    ("data race", BugClass::DATA_RACE),
    ("lock-order-inversion", BugClass::LOCK_ORDER_INVERSION),
    ("timeout", BugClass::HANG),
    ("fuzz target exited", BugClass::FAILED_EXIT),
    ("out-of-memory", BugClass::OUT_OF_MEMORY),
    ("out of memory", BugClass::OUT_OF_MEMORY),
    ("allocator is out of memory", BugClass::OUT_OF_MEMORY),
    ("requested allocation size", BugClass::OUT_OF_MEMORY),
    ("Assertion ", BugClass::ASSERTION_FAILURE),
    (PANICKED, BugClass::RUST_PANIC),
];

/// Words of glibc's, and the mistake that most often leads to them.
const GLIBC_KINDS: [(&str, BugClass); 12] = [
    ("Assertion ", BugClass::ASSERTION_FAILURE),
    (MALLOC_ASSERTION, BugClass::HEAP_BUFFER_OVERFLOW),
    ("top chunk is corrupt", BugClass::HEAP_BUFFER_OVERFLOW),
    ("double free", BugClass::DOUBLE_FREE),
    ("invalid pointer", BugClass::INVALID_FREE),
    ("invalid next size", BugClass::HEAP_BUFFER_OVERFLOW),
    ("invalid size", BugClass::HEAP_BUFFER_OVERFLOW),
    ("corrupted size", BugClass::HEAP_BUFFER_OVERFLOW),
    ("corrupted top size", BugClass::HEAP_BUFFER_OVERFLOW),
    ("stack smashing", BugClass::STACK_BUFFER_OVERFLOW),
    ("%n in writable", BugClass::FORMAT_STRING),
    ("%N$", BugClass::FORMAT_STRING),
];

impl Report {
    pub fn class(&self) -> BugClass {
        let message = self.message.as_str();
        let known = match self.reporter {
            Reporter::Valgrind => self.stated.clone(),
            Reporter::Leak if !message.starts_with("SEGV") => Some(BugClass::MEMORY_LEAK),
            Reporter::Glibc => {
                GLIBC_KINDS.into_iter().find(|(words, _)| message.contains(words)).map(|(_, class)| class)
            }
            _ => KINDS.into_iter().find(|(start, _)| message.starts_with(start)).map(|(_, class)| class),
        };
        known.unwrap_or_else(|| match self.reporter {
            _ if is_bad_address(message) => match self.address() {
                Some(address) if address.0 < PAGE_SIZE => BugClass::NULL_DEREFERENCE,
                None if self.is_partial => BugClass::UNKNOWN,
                _ => BugClass::WILD_POINTER,
            },
            _ if message.contains("byte(s) leaked") => BugClass::MEMORY_LEAK,
            _ if message.contains(" null pointer of type") => BugClass::NULL_DEREFERENCE,
            // An access that begins inside its chunk and is not aligned gets no better name.
            _ if message.starts_with("unknown-crash") && self.region.is_some() => {
                match self.stack(StackRole::Freed) {
                    Some(_) => BugClass::USE_AFTER_FREE,
                    None => BugClass::HEAP_BUFFER_OVERFLOW,
                }
            }
            Reporter::CxxRuntime if !message.contains("without an active") => BugClass::UNCAUGHT_EXCEPTION,
            Reporter::Glibc | Reporter::CxxRuntime => BugClass::ABORT,
            Reporter::LibFuzzer if self.passes_through("abort") => BugClass::ABORT,
            Reporter::LibFuzzer if message.starts_with("deadly signal") => BugClass::UNKNOWN,
            _ => BugClass::UNDEFINED_BEHAVIOR,
        })
    }

    /// The keys of the sites that it can show, the root cause first, and the stack that shows each.
    pub fn site_roles(&self) -> impl Iterator<Item = (&'static str, StackRole)> {
        let class = self.class();
        let keys: &[&str] = match self.reporter {
            Reporter::Thread if class == BugClass::USE_AFTER_FREE => &[FREED_AT, USED_AT],
            Reporter::Valgrind if class == BugClass::UNINITIALIZED_READ => &[USED_AT, CREATED_AT],
            _ if self.message.starts_with(ODR_VIOLATION) => &[DEFINED_AT, ALSO_DEFINED_AT],
            // glibc notices damage long after it was done.
            Reporter::Glibc if class.is_overflow() => &[DETECTED_AT],
            // Only a recording shows where a bad value came from.
            _ if class.failure_key() == USED_AT && class != BugClass::USE_AFTER_FREE => {
                &[USED_AT, RACED_AT, ALLOCATED_AT]
            }
            _ => class.site_keys(),
        };
        let role = move |key| match key {
            _ if key == class.failure_key() => StackRole::Event,
            // ThreadSanitizer takes a free for a write.
            FREED_AT if self.reporter == Reporter::Thread => StackRole::Previous,
            FREED_AT | FIRST_FREE_AT => StackRole::Freed,
            ALLOCATED_AT => StackRole::Allocated,
            RACED_AT | ALSO_DEFINED_AT | FIRST_ORDER_AT => StackRole::Previous,
            CREATED_AT => StackRole::Created,
            _ => StackRole::Event,
        };
        keys.iter().map(move |&key| (key, role(key)))
    }

    /// A sentence on what the class is inferred from, if it is.
    pub(super) fn doubt(&self) -> Option<&'static str> {
        let is_exact =
            ["Assertion ", "***", "detected in tcache"].iter().any(|words| self.message.contains(words));
        match self.reporter {
            _ if self.is_partial || self.is_unfinished() => {
                Some("Part of the report is missing from the log.")
            }
            Reporter::Glibc if !is_exact && self.class() != BugClass::ABORT => Some(
                "The class is inferred from glibc's words, which other damage to the heap can cause too.",
            ),
            _ if self.inference.is_some() => self.inference,
            _ if self.message.starts_with("FPE") || self.message.ends_with("(SIGFPE)") => {
                Some("A quotient that does not fit raises the same signal.")
            }
            _ if self.message.starts_with("lock-order") => Some("The threads did not meet in this run."),
            _ => None,
        }
    }

    pub fn severity(&self) -> Severity {
        let class = self.class();
        let is_refusal = class == BugClass::ASSERTION_FAILURE
            || ["Fatal glibc", "*** invalid open"].iter().any(|words| self.message.starts_with(words));
        let why = match class.harm() {
            Harm::StrayAccess if self.writes == Some(true) => {
                "Left unchecked, the write corrupts other memory."
            }
            harm if harm != Harm::StaleOwner && self.reporter == Reporter::Glibc && !is_refusal => {
                "glibc found memory corrupted, or about to be."
            }
            _ => return class.default_severity(),
        };
        Severity::new(SeverityLevel::High, why)
    }

    fn passes_through(&self, function: &str) -> bool {
        let mut frames = self.stack(StackRole::Event).into_iter().flat_map(|stack| &stack.frames);
        frames.any(|frame| frame.function.as_deref().is_some_and(|name| name.ends_with(function)))
    }
}
