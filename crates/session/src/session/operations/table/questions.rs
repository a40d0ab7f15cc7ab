//! The operations that ask across time.

use raconteur_core::model::Tick;

use super::{from, optional_address, page};
use crate::session::operations::queries::items;
use crate::session::{HeapPage, Operation};

pub fn questions() -> Vec<Operation> {
    vec![
        operation! {
            /// Finds the last write before the position to what an expression names.
            "find_last_write", "EXPR",
            |session, expr: String, frame: Option<usize>, thread: Option<u32>|
                session.find_last_write(&expr, from(frame, thread)).await
        },
        operation! {
            /// Finds the last writes before the position to an address, 10 by default.
            "find_writes_to", "ADDR [N]",
            |session, addr: String, n: Option<usize>, len: Option<u64>, frame: Option<usize>, thread: Option<u32>|
                session.find_writes_to(&addr, len, n.unwrap_or(10), from(frame, thread)).await
        },
        operation! {
            /// Follows a value backward through its copies, to where it was made.
            "origin", "EXPR",
            |session, expr: String, frame: Option<usize>, thread: Option<u32>|
                session.origin(&expr, from(frame, thread)).await
        },
        operation! {
            /// Gives the operands that a value was last computed from, or with no `EXPR` the branch that made this line run.
            "why", "[EXPR]",
            |session,
                /// An expression, or the `id` of a reason from an earlier answer.
                expr: Option<String>,
                frame: Option<usize>, thread: Option<u32>|
                session.why(expr.as_deref(), from(frame, thread)).await
        },
        operation! {
            /// Goes from the last place where the output has `TEXT` to the value that was printed there, and asks `why` of it.
            "why_printed", "TEXT",
            |session,
                /// The value is the one behind its last character.
                text: String,
                /// Looks only in this line of `output`, counted from 0.
                line: Option<usize>|
                session.why_printed_text(&text, line).await
        },
        operation! {
            /// Lists the run's allocations and frees, or those of one address or one site, around the position.
            "heap_history", "[ADDR]",
            |session, addr: Option<String>, site: Option<String>, offset: Option<usize>, limit: Option<usize>| {
                let address = optional_address(session, addr).await?;
                let (tick, count) = (session.position.tick, limit.unwrap_or(50));
                let page = offset.map_or(HeapPage::Around { tick, count }, |_| HeapPage::At(page(offset, limit, 50)));
                session.heap_events(address, site.as_deref(), page).await
            }
        },
        operation! {
            /// Lists the allocators that are followed, and the program's functions that behave like one.
            "suggest_allocators", "",
            |session| session.suggest_allocators().await
        },
        operation! {
            /// Lists the values of expressions at each time that a location ran, as a print statement there would have.
            "log", "LOC EXPR[, EXPR]... [if COND]",
            |session, loc: String, expr: Option<String>, cond: Option<String>, offset: Option<usize>, limit: Option<usize>|
                session.log(&loc, &items(expr.as_deref()), cond.as_deref(), page(offset, limit, 50)).await
        },
        operation! {
            /// Lists every write to what an expression names, with the old and the new value.
            "history", "EXPR [if COND]",
            |session, expr: String, cond: Option<String>, #[serde(default)] all: bool, offset: Option<usize>,
                limit: Option<usize>, frame: Option<usize>, thread: Option<u32>|
                session.history(&expr, cond.as_deref(), all, from(frame, thread), page(offset, limit, 50)).await
        },
        operation! {
            /// Lists a function's calls in the whole run, with their arguments, results and callers. `$result` is what one returned.
            "calls", "FUNCTION [if COND]",
            |session, function: String, cond: Option<String>, offset: Option<usize>, limit: Option<usize>|
                session.calls_if(&function, cond.as_deref(), page(offset, limit, 50)).await
        },
        operation! {
            /// Lists the calls that the user's code made or took, in order, each with its depth.
            "call_tree", "",
            |session, from: Option<u64>, to: Option<u64>, depth: Option<u32>, offset: Option<usize>, limit: Option<usize>|
                session.call_tree(from.map(Tick), to.map(Tick), depth, page(offset, limit, 100)).await
        },
        operation! {
            /// Lists the system calls, or those with some names, with their arguments and results.
            "syscalls", "[NAME][, NAME]...",
            |session, name: Option<String>, #[serde(default)] failed: bool, offset: Option<usize>, limit: Option<usize>|
                session.syscalls(&items(name.as_deref()), failed, page(offset, limit, 100)).await
        },
        operation! {
            /// Lists the data races of the whole run: both accesses, with their stacks and the locks held.
            "races", "",
            |session, offset: Option<usize>, limit: Option<usize>| session.races(page(offset, limit, 20)).await
        },
        operation! {
            /// Lists the spans in which a thread held a lock or waited for it, of every lock or of one.
            "locks", "[LOCK]",
            |session,
                /// A lock such as `bank.mu`, a pointer to one, or its address.
                lock: Option<String>,
                /// The first tick.
                from: Option<u64>,
                /// The last tick.
                to: Option<u64>,
                /// Lists only who holds and who waits at the position.
                #[serde(default)] now: bool,
                offset: Option<usize>, limit: Option<usize>| {
                let lock = match lock {
                    Some(text) => Some(session.lock_address(&text).await?),
                    None => None,
                };
                let [from, to] = [from, to].map(|tick| tick.map(Tick).or(now.then_some(session.position.tick)));
                session.locks(lock, from, to, page(offset, limit, 50)).await
            }
        },
        operation! {
            /// Counts how often each line ran, in one file or in all of the user's.
            "line_counts", "[FILE]",
            |session, file: Option<String>, offset: Option<usize>, limit: Option<usize>|
                session.line_counts(file.as_deref(), page(offset, limit, 200)).await
        },
        operation! {
            /// Lists the lines that the run printed, or those that hold `TEXT`, each with the tick that printed it.
            "output", "[TEXT]",
            |session,
                /// Lists only the lines that hold this.
                text: Option<String>,
                #[serde(default)] here: bool, offset: Option<usize>, limit: Option<usize>|
                session.find_output(text.as_deref().unwrap_or(""), here, page(offset, limit, 200)).await
        },
    ]
}
