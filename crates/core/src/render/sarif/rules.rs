//! What code scanning shows beside each alert: what its class means, and what to do about it.

use serde_json::{Value, json};

use crate::model::{BugClass, SeverityLevel};

const TO_SEE_IT: &str = "To step back from the failure to its cause, open the run's trace with `raconteur replay TRACE`, \
    or a triaged bug with `raconteur findings`.";

/// `severity` is that of the worst result, since a result cannot have a score of its own.
pub fn describe(bug: &BugClass, severity: SeverityLevel) -> Value {
    let (cwe, meaning, advice) = facts(bug);
    // GitHub's grades begin at 0.1, 4.0, 7.0 and 9.0.
    let score = match severity {
        SeverityLevel::None | SeverityLevel::Low => "2.5",
        SeverityLevel::Medium => "5.5",
        SeverityLevel::High => "8.0",
        SeverityLevel::Critical => "9.5",
    };
    let tags = ["security".into()].into_iter().chain(cwe.map(|cwe| format!("external/cwe/cwe-{cwe:03}")));
    let help = format!("{meaning} {advice}\n\n{TO_SEE_IT}");
    json!({
        "id": bug,
        "shortDescription": { "text": bug.as_str().replace('-', " ") },
        "fullDescription": { "text": meaning },
        "help": { "text": help, "markdown": help },
        "properties": { "tags": tags.collect::<Vec<String>>(), "security-severity": score },
    })
}

/// Its number in the Common Weakness Enumeration, what it means, and the usual fix.
fn facts(bug: &BugClass) -> (Option<u16>, &'static str, &'static str) {
    const BOUNDS: &str = "Check the index or the length against the buffer's size.";
    const LOCK: &str = "Guard every access with one lock, or make it atomic.";
    const FOLLOW: &str = "Follow the alert's path back to where the state first went wrong.";
    match bug.as_str() {
        "use-after-free" => (
            Some(416),
            "Memory was used after it was freed.",
            "Free it after its last use, or drop every pointer to it when it is freed.",
        ),
        "use-after-return" => (
            Some(562),
            "A local variable was used after its function had returned.",
            "Copy the value, or allocate it where it outlives the call.",
        ),
        "double-free" => (Some(415), "A chunk was freed twice.", "Give it one owner that frees it."),
        "invalid-free" => (
            Some(763),
            "A pointer that no allocator had returned was freed.",
            "Free the very pointer that was allocated, with the matching function.",
        ),
        "heap-buffer-overflow" => (Some(122), "An access ran outside a heap chunk.", BOUNDS),
        "stack-buffer-overflow" => (Some(121), "An access ran outside a variable on the stack.", BOUNDS),
        "global-buffer-overflow" => (Some(119), "An access ran outside a global variable.", BOUNDS),
        "format-string" => {
            (Some(134), "Data was used as the format of a `printf`.", "Pass it as the argument of `%s`.")
        }
        "null-dereference" => (
            Some(476),
            "A null pointer was followed.",
            "Handle the null where it arises, or test for it before the use.",
        ),
        "wild-pointer" => (Some(119), "A pointer to no usable memory was followed.", FOLLOW),
        "divide-by-zero" => (Some(369), "An integer was divided by zero.", "Test the divisor first."),
        "stack-exhaustion" => (
            Some(674),
            "A thread ran out of stack.",
            "Bound the recursion, or move large variables to the heap.",
        ),
        "assertion-failure" => (Some(617), "An assertion did not hold.", FOLLOW),
        "uncaught-exception" => {
            (Some(248), "A C++ exception was never caught.", "Catch it, or remove its cause.")
        }
        "rust-panic" => (Some(248), "Rust code panicked.", "Handle the case, or remove its cause."),
        "deadlock" => (Some(833), "Threads waited for each other.", "Take locks in one order everywhere."),
        "hang" => (
            Some(400),
            "The program ran into its time limit.",
            "Check the exit condition of the loop or the wait that it was in.",
        ),
        "memory-leak" => (Some(401), "Memory was lost without being freed.", "Free it on every path."),
        "data-race" => (Some(362), "Two threads touched the same memory with nothing to order them.", LOCK),
        "uninitialized-read" => {
            (Some(457), "A value that was never set was used.", "Initialise it on every path.")
        }
        "undefined-behavior" => {
            (Some(758), "The program did what its language leaves undefined.", "Check the operands first.")
        }
        "out-of-memory" => {
            (Some(789), "More memory was asked for than is allowed.", "Bound the size before allocating.")
        }
        _ => (None, "The program failed.", FOLLOW),
    }
}
