//! The table of bug classes. All that depends on the class alone is read from here.

use std::borrow::Cow;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::site_key::*;
use super::{Severity, SeverityLevel};

/// A kind of bug. In JSON it is its name, such as `use-after-free`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct BugClass(Cow<'static, str>);

/// What a class of bug does to a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Nothing,
    /// It stops, or wastes memory.
    Stop,
    /// What follows is not defined, or not known.
    Undefined,
    /// It touches memory other than what was meant.
    StrayAccess,
    /// It uses or frees memory that it does not own.
    StaleOwner,
}

/// A class as security tools describe it.
#[derive(Clone, Copy, Debug)]
pub struct Weakness {
    /// Its number in the Common Weakness Enumeration.
    pub cwe: u16,
    pub meaning: &'static str,
    /// The usual fix.
    pub advice: &'static str,
}

/// Makes a constant of each row, and `facts`, which finds a class's row.
macro_rules! classes {
    ($($id:ident: $name:literal, $harm:ident, $keys:expr, $meaning:literal $(, cwe $cwe:literal: $advice:expr)?
        $(, headline $headline:literal)?;)*) => {
        impl BugClass {
            $(#[doc = $meaning] pub const $id: BugClass = BugClass::new($name);)*

            /// The verdict in one line, if one can tell it. `{key}` is that site's function, or that piece of evidence.
            pub fn headline(&self) -> Option<&'static str> {
                match self.as_str() {
                    $($name => None$(.or(Some($headline)))?,)*
                    _ => None,
                }
            }

            fn facts(&self) -> (Harm, &'static [&'static str], Option<Weakness>) {
                match self.as_str() {
                    $($name => {
                        let weakness = None$(.or(Some(Weakness { cwe: $cwe, meaning: $meaning, advice: $advice })))?;
                        (Harm::$harm, &$keys, weakness)
                    })*
                    _ => (Harm::Stop, &[], None),
                }
            }
        }
    };
}

const CHECK_BOUNDS: &str = "Check the index or the length against the buffer's size.";
pub(crate) const FOLLOW_PATH: &str = "Follow the alert's path back to where the state first went wrong.";

// Each row has the name, the harm, the keys of the sites, the meaning, for a weakness its number and fix,
// and the headline that the UI shows.
classes! {
    USE_AFTER_FREE: "use-after-free", StaleOwner, [FREED_AT, ALLOCATED_AT, USED_AT],
        "Memory was used after it was freed.",
        cwe 416: "Free it after its last use, or drop every pointer to it when it is freed.",
        headline "{used_at} used memory that {freed_at} had freed.";
    USE_AFTER_RETURN: "use-after-return", StaleOwner, [ESCAPED_AT, RETURNED_AT, USED_AT],
        "A local variable was used after its function had returned.",
        cwe 562: "Copy the value, or allocate it where it outlives the call.";
    DOUBLE_FREE: "double-free", StaleOwner, [FIRST_FREE_AT, ALLOCATED_AT, SECOND_FREE_AT],
        "A chunk was freed twice.", cwe 415: "Give it one owner that frees it.",
        headline "{second_free_at} freed memory that {first_free_at} had already freed.";
    INVALID_FREE: "invalid-free", StaleOwner, [FREED_AT, ALLOCATED_AT],
        "A pointer that no allocator had returned was freed.",
        cwe 763: "Free the very pointer that was allocated, with the matching function.",
        headline "{freed_at} freed a pointer that it must not free.";
    HEAP_BUFFER_OVERFLOW: "heap-buffer-overflow", StrayAccess, [OVERFLOW_AT, ALLOCATED_AT],
        "An access ran outside a heap chunk.", cwe 122: CHECK_BOUNDS,
        headline "{overflow_at} went outside a chunk that {allocated_at} allocated.";
    STACK_BUFFER_OVERFLOW: "stack-buffer-overflow", StrayAccess, [OVERFLOW_AT, DETECTED_AT],
        "An access ran outside a variable on the stack.", cwe 121: CHECK_BOUNDS,
        headline "{overflow_at} went outside a buffer on the stack.";
    GLOBAL_BUFFER_OVERFLOW: "global-buffer-overflow", StrayAccess, [OVERFLOW_AT],
        "An access ran outside a global variable.", cwe 119: CHECK_BOUNDS,
        headline "{overflow_at} went outside a global variable.";
    FORMAT_STRING: "format-string", Stop, [CALLED_AT],
        "Data was used as the format of a `printf`.", cwe 134: "Pass it as the argument of `%s`.",
        headline "{called_at} used data as a format string.";
    NULL_DEREFERENCE: "null-dereference", Stop, [ORIGIN_AT, USED_AT],
        "A null pointer was followed.",
        cwe 476: "Handle the null where it arises, or test for it before the use.",
        headline "{used_at} followed a null pointer that {origin_at} made.";
    WILD_POINTER: "wild-pointer", StrayAccess, [ORIGIN_AT, USED_AT],
        "A pointer to no usable memory was followed.", cwe 119: FOLLOW_PATH,
        headline "{used_at} followed a bad pointer that {origin_at} made.";
    DIVIDE_BY_ZERO: "divide-by-zero", Stop, [ORIGIN_AT, USED_AT],
        "An integer was divided by zero.", cwe 369: "Test the divisor first.",
        headline "{used_at} divided by a zero that {origin_at} made.";
    STACK_EXHAUSTION: "stack-exhaustion", Stop, [RECURSION_AT],
        "A thread ran out of stack.", cwe 674: "Bound the recursion, or move large variables to the heap.",
        headline "{recursion_at} used up the stack.";
    ASSERTION_FAILURE: "assertion-failure", Stop, [RAISED_AT],
        "An assertion did not hold.", cwe 617: FOLLOW_PATH,
        headline "{raised_at} asserted {condition}, which was false.";
    UNCAUGHT_EXCEPTION: "uncaught-exception", Stop, [RAISED_AT],
        "A C++ exception was never caught.", cwe 248: "Catch it, or remove its cause.",
        headline "{raised_at} threw {type}, and nothing caught it.";
    RUST_PANIC: "rust-panic", Stop, [RAISED_AT],
        "Rust code panicked.", cwe 248: "Handle the case, or remove its cause.",
        headline "{raised_at} panicked: {message}";
    GO_PANIC: "go-panic", Stop, [RAISED_AT],
        "Go code panicked, or its runtime gave up, and no other class fits.";
    ABORT: "abort", Stop, [RAISED_AT], "The program aborted itself.";
    DEADLOCK: "deadlock", Stop, [BLOCKED_AT],
        "Threads waited for each other.", cwe 833: "Take locks in one order everywhere.",
        headline "{blocked_at} waits for a lock that will never be released.";
    HANG: "hang", Stop, [BLOCKED_AT],
        "The program ran into its time limit.",
        cwe 400: "Check the exit condition of the loop or the wait that it was in.";
    STOPPED: "stopped", Nothing, [STOPPED_AT], "Something outside ended the program, and nothing was found.";
    FAILED_EXIT: "failed-exit", Stop, [EXITED_AT], "The status was not 0, and nothing else was found.",
        headline "{exited_at} chose to exit with status {status}.";
    MEMORY_LEAK: "memory-leak", Stop, [ALLOCATED_AT],
        "Memory was lost without being freed.", cwe 401: "Free it on every path.";
    DATA_RACE: "data-race", Undefined, [USED_AT, RACED_AT, ALLOCATED_AT],
        "Two threads touched the same memory with nothing to order them.",
        cwe 362: "Guard every access with one lock, or make it atomic.",
        headline "{used_at} raced with {raced_at} in another thread.";
    ATOMICITY_VIOLATION: "atomicity-violation", Undefined, [READ_AT, CHANGED_AT, USED_AT],
        "A value was acted on after another thread had changed it.",
        cwe 367: "Hold one lock from the read to its use, or make both one atomic operation.",
        headline "{used_at} acted on a value that {changed_at} had changed since it was read.";
    LOCK_ORDER_INVERSION: "lock-order-inversion", Stop, [FIRST_ORDER_AT, SECOND_ORDER_AT],
        "Threads took the same locks in different orders, so they can deadlock.",
        cwe 833: "Take locks in one order everywhere.",
        headline "{first_order_at} and {second_order_at} take locks in opposite orders.";
    UNINITIALIZED_READ: "uninitialized-read", Undefined, [USED_AT],
        "A value that was never set was used.", cwe 457: "Initialise it on every path.";
    UNDEFINED_BEHAVIOR: "undefined-behavior", Undefined, [USED_AT],
        "The program did what its language leaves undefined.", cwe 758: "Check the operands first.";
    OUT_OF_MEMORY: "out-of-memory", Stop, [ALLOCATED_AT],
        "More memory was asked for than is allowed.", cwe 789: "Bound the size before allocating.";
    UNKNOWN: "unknown", Undefined, [CRASHED_AT], "The program crashed and no investigator can say why.";
    NONE: "none", Nothing, [], "The program exited with 0, and nothing was found.";
}

impl BugClass {
    /// A class of your own. Names are in kebab case.
    pub const fn new(name: &'static str) -> BugClass {
        BugClass(Cow::Borrowed(name))
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this says that something is wrong with the program: all but `none` and `stopped`.
    pub fn is_bug(&self) -> bool {
        self.harm() != Harm::Nothing
    }

    /// What it does to a program.
    pub fn harm(&self) -> Harm {
        self.facts().0
    }

    /// How bad it is, where nothing but the class is known.
    pub fn default_severity(&self) -> Severity {
        use SeverityLevel::{High, Low, Medium};
        let (level, why) = match self.harm() {
            Harm::Nothing => (SeverityLevel::None, "Nothing went wrong."),
            Harm::Stop => (Low, "The program stops or wastes memory, with no sign of damage."),
            Harm::Undefined => {
                (Medium, "What follows is not defined, so damage to memory cannot be ruled out.")
            }
            Harm::StrayAccess => (Medium, "Left unchecked, the access may disclose other memory."),
            Harm::StaleOwner => (High, "Left unchecked, this lets two owners share the same memory."),
        };
        Severity::new(level, why)
    }

    /// The keys of its sites, the root cause first. A class of your own has none.
    pub fn site_keys(&self) -> &'static [&'static str] {
        self.facts().1
    }

    /// The key of its root cause.
    pub fn cause_key(&self) -> &'static str {
        self.site_keys().first().unwrap_or(&USED_AT)
    }

    /// The key of the site where it shows. That is the last one, but for those that only give background.
    pub fn failure_key(&self) -> &'static str {
        let last = self.site_keys().iter().copied().rfind(|key| ![ALLOCATED_AT, RACED_AT].contains(key));
        last.unwrap_or(self.cause_key())
    }

    /// Its description for security tools, unless it only says how a run ended.
    pub fn weakness(&self) -> Option<Weakness> {
        self.facts().2
    }

    /// Whether it is a mistake that does harm only in some orders of the threads, and so is a bug of a run that passed too.
    pub fn depends_on_schedule(&self) -> bool {
        [BugClass::DATA_RACE, BugClass::ATOMICITY_VIOLATION, BugClass::LOCK_ORDER_INVERSION].contains(self)
    }

    /// Whether it is an overflow of a buffer, wherever that lies.
    pub fn is_overflow(&self) -> bool {
        self.cause_key() == OVERFLOW_AT
    }
}

impl fmt::Display for BugClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
