//! The rows. To add an operation, add one here: its names, usage, arguments and what it calls.

use std::ops::Range;
use std::sync::LazyLock;

use raconteur_core::Result;
use raconteur_core::model::Direction::{Backward, Forward};
use raconteur_core::model::{AddrRange, GuestAddr, Pid, ThreadId, Tick};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Operation;
use super::help::Help;
use super::queries::items;
use crate::session::memory::{from_hex, needle};
use crate::session::{Access, HeapPage, Motion, Narration, Session, TypeDetail, ValuePath, Viewpoint};

/// `operation! { /// Help. "name" | "alias", "USAGE", |session, argument: Type| answer }`
macro_rules! operation {
    (
        $(#[doc = $help:literal])+ $($name:literal)|+, $usage:literal,
        |$session:ident $(, $(#[$about:meta])* $argument:ident: $type:ty)*| $answer:expr
    ) => {{
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct Arguments { $($(#[$about])* $argument: $type),* }
        Operation::new(&[$($name),+], $usage, concat!($($help),+), |$session, Arguments { $($argument),* }| {
            Box::pin(async move { $answer })
        })
    }};
}

macro_rules! motion {
    ($(#[doc = $help:literal])+ $($name:literal)|+, $motion:ident, $direction:ident) => {
        operation! {
            $(#[doc = $help])+ $($name)|+, "[COUNT]",
            |session, count: Option<u32>| session.travel(Motion::$motion, $direction, count.unwrap_or(1)).await
        }
    };
}

static TABLE: LazyLock<Vec<Operation>> = LazyLock::new(rows);

impl Operation {
    /// Every operation, group by group.
    pub fn all() -> &'static [Operation] {
        &TABLE
    }

    /// The operation with this name or alias.
    pub fn find(name: &str) -> Option<&'static Operation> {
        TABLE.iter().find(|operation| operation.name == name || operation.aliases.contains(&name))
    }

    pub(super) fn named(name: &str) -> Result<&'static Operation> {
        Operation::find(name).ok_or_else(|| invalid!("there is no operation `{name}`; `help` lists them"))
    }
}

fn rows() -> Vec<Operation> {
    let groups = [
        ("move", moves()),
        ("stop", stops()),
        ("look", looks()),
        ("ask across time", questions()),
        ("change", changes()),
        ("remember", memories()),
    ];
    let name =
        |(group, rows): (_, Vec<Operation>)| rows.into_iter().map(move |row| Operation { group, ..row });
    groups.into_iter().flat_map(name).collect()
}

fn moves() -> Vec<Operation> {
    vec![
        operation! {
            /// Runs forward to a breakpoint, a watchpoint or the end, in any process, or with `--here` in this one.
            "cont" | "c" | "continue", "[COUNT]",
            |session, count: Option<u32>, #[serde(default)] here: bool| match here {
                true => session.continue_here(Forward, count.unwrap_or(1)).await,
                false => session.travel(Motion::Continue, Forward, count.unwrap_or(1)).await,
            }
        },
        operation! {
            /// Runs backward to a breakpoint, a watchpoint or the start, in any process, or with `--here` in this one.
            "rcont" | "rc" | "reverse-continue" | "reverse-cont", "[COUNT]",
            |session, count: Option<u32>, #[serde(default)] here: bool| match here {
                true => session.continue_here(Backward, count.unwrap_or(1)).await,
                false => session.travel(Motion::Continue, Backward, count.unwrap_or(1)).await,
            }
        },
        motion! {
            /// Goes to the start of the next line of the user's, into calls.
            "step" | "s", Step, Forward
        },
        motion! {
            /// Goes to the start of the line before, into calls from their end.
            "rstep" | "rs" | "reverse-step", Step, Backward
        },
        motion! {
            /// Goes to the start of the next line, over calls.
            "next" | "n", Next, Forward
        },
        motion! {
            /// Goes to the start of the line before, over calls.
            "rnext" | "rn" | "reverse-next", Next, Backward
        },
        motion! {
            /// Runs until the selected frame's function has returned.
            "finish" | "fin", Finish, Forward
        },
        motion! {
            /// Goes back to the call of the selected frame's function.
            "rfinish" | "rf" | "reverse-finish", Finish, Backward
        },
        motion! {
            /// Runs one instruction of the selected thread.
            "stepi" | "si", Instruction, Forward
        },
        motion! {
            /// Undoes one instruction of the selected thread.
            "rstepi" | "rsi" | "reverse-stepi", Instruction, Backward
        },
        motion! {
            /// Runs one instruction, over calls.
            "nexti" | "ni", NextInstruction, Forward
        },
        motion! {
            /// Undoes one instruction, over calls.
            "rnexti" | "rni" | "reverse-nexti", NextInstruction, Backward
        },
        operation! {
            /// Runs to a location, forward unless `--reverse` is given.
            "run_until" | "until" | "u" | "advance", "LOC",
            |session, loc: String, #[serde(default)] reverse: bool|
                session.run_until(&loc, if reverse { Backward } else { Forward }).await
        },
        operation! {
            /// Jumps to a tick, `50%`, `2.5s`, `start`, `end`, `crash`, a mark, or after `report` one of its moments.
            "seek" | "goto", "TARGET",
            |session, target: String, program: Option<u32>|
                session.seek_in(program.unwrap_or(session.position.program), &target.parse()?).await
        },
        operation! {
            /// Returns to the place visited before, as a browser does.
            "back", "[COUNT]",
            |session, count: Option<u32>| session.retrace(Backward, count.unwrap_or(1)).await
        },
        operation! {
            /// Undoes `back`.
            "forward", "[COUNT]",
            |session, count: Option<u32>| session.retrace(Forward, count.unwrap_or(1)).await
        },
        operation! {
            /// Selects a frame, as `where` numbers them.
            "frame" | "f", "[N]",
            |session, n: Option<usize>| session.select_frame(n.unwrap_or(session.position.frame)).await
        },
        operation! {
            /// Selects the caller's frame.
            "up", "[COUNT]",
            |session, count: Option<usize>|
                session.select_frame(session.position.frame.saturating_add(count.unwrap_or(1))).await
        },
        operation! {
            /// Selects the callee's frame.
            "down", "[COUNT]",
            |session, count: Option<usize>|
                session.select_frame(session.position.frame.saturating_sub(count.unwrap_or(1))).await
        },
        operation! {
            /// Selects a thread. The tick stays, and steps follow that thread.
            "thread" | "t", "N",
            |session, n: u32| session.select_thread(ThreadId(n)).await
        },
        operation! {
            /// Goes to another process of the trace, at its crash or its end.
            "process" | "inferior", "PID",
            |session, pid: i32| session.select_process(Pid(pid)).await
        },
    ]
}

fn stops() -> Vec<Operation> {
    vec![
        operation! {
            /// Sets a breakpoint.
            "break" | "b" | "br", "LOC [if COND]",
            |session, loc: String, cond: Option<String>| session.set_breakpoint(&loc, cond.as_deref()).await
        },
        operation! {
            /// Sets a breakpoint that is deleted once it has stopped a move.
            "tbreak" | "tb", "LOC [if COND]",
            |session, loc: String, cond: Option<String>| session.set_temporary_breakpoint(&loc, cond.as_deref()).await
        },
        operation! {
            /// Stops at an event: `throw` or `catch` in C++, `panic` in Rust, or `syscall` with any names.
            "catch", "EVENT [if COND]",
            |session, event: String, cond: Option<String>| session.set_catchpoint(&event, cond.as_deref()).await
        },
        operation! {
            /// Watches the memory that an expression names now, whoever touches it: any thread, or the kernel.
            "watch", "EXPR [ACCESS=write|read|access] [if COND]",
            |session, expr: String, #[serde(default)] access: Access, cond: Option<String>,
                frame: Option<usize>, thread: Option<u32>|
                session.set_watchpoint(&expr, access, cond.as_deref(), from(frame, thread)).await
        },
        operation! {
            /// Deletes a breakpoint or a watchpoint, or all of them, and lists those that are left.
            "delete" | "d", "[ID]",
            |session, id: Option<u32>| session.delete_breakpoint(id)
        },
        operation! {
            /// Lists the breakpoints and watchpoints, and what steps pass over.
            "breakpoints", "",
            |session| Ok(session.breakpoints())
        },
        operation! {
            /// Makes `step` and `rstep` pass over a function or a source file, by default this function.
            "skip", "[NAME]",
            |session, name: Option<String>| session.skip(name.as_deref())
        },
        operation! {
            /// Undoes one `skip`, or all.
            "unskip", "[NAME]",
            |session, name: Option<String>| session.unskip(name.as_deref())
        },
        operation! {
            /// Sets the breakpoints that are kept with the trace, and keeps every change from now on.
            "keep_breakpoints", "",
            |session| session.keep_breakpoints().await
        },
    ]
}

fn looks() -> Vec<Operation> {
    vec![
        operation! {
            /// Shows the call stack, 64 frames deep by default.
            "where" | "bt" | "backtrace", "[DEPTH]",
            |session, depth: Option<usize>, thread: Option<u32>|
                session.stack(depth.unwrap_or(64), thread.map(ThreadId)).await
        },
        operation! {
            /// Shows a frame's arguments and local variables.
            "locals", "[FRAME]",
            |session, frame: Option<usize>, thread: Option<u32>| session.locals(from(frame, thread)).await
        },
        operation! {
            /// Shows a frame's arguments.
            "frame_args" | "args", "[FRAME]",
            |session, frame: Option<usize>, thread: Option<u32>| {
                let mut locals = session.locals(from(frame, thread)).await?;
                locals.variables.retain(|variable| variable.is_argument);
                Ok(locals)
            }
        },
        operation! {
            /// Evaluates an expression in the frame's language, with `--hex` in hexadecimal.
            "eval" | "p" | "print", "EXPR",
            |session, expr: String, #[serde(default)] hex: bool, frame: Option<usize>, thread: Option<u32>|
                session.evaluate_in_radix(&expr, if hex { 16 } else { 10 }, from(frame, thread)).await
        },
        operation! {
            /// Lists a value's fields, elements or target. `--path 2.0` first goes down to child 0 of child 2.
            "expand", "EXPR",
            |session, expr: String, path: Option<String>, offset: Option<usize>, limit: Option<usize>,
                frame: Option<usize>, thread: Option<u32>| {
                let of = ValuePath { path: indices(path.as_deref())?, ..ValuePath::new(expr) };
                session.children(&of, page(offset, limit, 100), from(frame, thread)).await
            }
        },
        operation! {
            /// Names the type of an expression, or what a typedef stands for.
            "whatis", "EXPR",
            |session, expr: String, frame: Option<usize>, thread: Option<u32>|
                session.describe_type(&expr, TypeDetail::Name, from(frame, thread)).await
        },
        operation! {
            /// Shows the definition of a type, or of an expression's, with `--offsets` where each member lies.
            "ptype", "EXPR",
            |session, expr: String, #[serde(default)] offsets: bool, frame: Option<usize>, thread: Option<u32>| {
                let detail = if offsets { TypeDetail::Layout } else { TypeDetail::Definition };
                session.describe_type(&expr, detail, from(frame, thread)).await
            }
        },
        operation! {
            /// Lists the last calls that the user's code made or took in this thread, 20 by default.
            "recent_calls", "[N]",
            |session, n: Option<usize>| session.recent_calls(n.unwrap_or(20)).await
        },
        operation! {
            /// Lists the threads and where each is.
            "threads", "",
            |session| session.threads().await
        },
        operation! {
            /// Lists the tokio tasks and C++ coroutines that are alive, each with where it waits and for what.
            "tasks", "",
            |session, offset: Option<usize>, limit: Option<usize>| session.tasks(page(offset, limit, 50)).await
        },
        operation! {
            /// Lists the processes of the trace.
            "processes", "",
            |session| Ok(session.processes())
        },
        operation! {
            /// Shows the integer registers. `eval $ymm0` and the like show the others.
            "registers" | "regs", "",
            |session, thread: Option<u32>| session.registers(thread.map(ThreadId)).await
        },
        operation! {
            /// Decodes instructions from a location on, or around the frame's own.
            "disassemble" | "disas", "[LOC]",
            |session, loc: Option<String>, count: Option<usize>, frame: Option<usize>, thread: Option<u32>| {
                let count = count.unwrap_or(16);
                let (address, before) = match loc {
                    Some(loc) => (session.code_address(&loc).await?, 0),
                    None => (session.seen_from(from(frame, thread)).await?.address, count / 2),
                };
                session.disassemble(address, before, count - before).await
            }
        },
        operation! {
            /// Reads memory, 64 bytes by default.
            "read_memory" | "x", "ADDR [LEN]",
            |session, addr: String, len: Option<u64>, frame: Option<usize>, thread: Option<u32>| {
                let address = session.address_of(&addr, from(frame, thread)).await?;
                session.read_memory(address, len.unwrap_or(64)).await
            }
        },
        operation! {
            /// Finds text, a little-endian `0x` number as wide as it is written, or with `--hex` bytes such as `de ad`.
            "search_memory" | "find", "PATTERN",
            |session, pattern: String, #[serde(default)] hex: bool, addr: Option<String>, len: Option<u64>,
                limit: Option<usize>| {
                let start = optional_address(session, addr).await?;
                let within = start.map(|start| AddrRange::new(start, len.unwrap_or(1 << 30)));
                session.search_memory(&needle(&pattern, hex)?, within, limit.unwrap_or(100)).await
            }
        },
        operation! {
            /// Finds the functions and variables with a name, or the one at an address.
            "lookup_symbol", "NAME",
            |session, name: String| session.lookup_symbol(&name)
        },
        operation! {
            /// Shows the source around a line or a function, or around the frame's own line.
            "read_source" | "list" | "l", "[LOC]",
            |session, loc: Option<String>, count: Option<u32>, frame: Option<usize>, thread: Option<u32>|
                session.read_source(loc.as_deref(), count.unwrap_or(11), from(frame, thread)).await
        },
        operation! {
            /// Says what an address lies in: a chunk, live or freed, a stack, a module, or nothing.
            "classify_addr", "ADDR",
            |session, addr: String, frame: Option<usize>, thread: Option<u32>| {
                let address = session.address_of(&addr, from(frame, thread)).await?;
                session.classify_address(address).await
            }
        },
        operation! {
            /// Lists the address space.
            "mappings", "",
            |session| session.mappings().await
        },
        operation! {
            /// Gives the position.
            "current_tick" | "when", "",
            |session| Ok(session.position.clone())
        },
        operation! {
            /// Gives the signal, top frames, registers, instructions, stack bytes and stack hash of the crash.
            "crash_context", "",
            |session| session.crash_context().await
        },
        operation! {
            /// Lists the operations, or explains one.
            "help" | "h" | "?", "[NAME]",
            |_session, name: Option<String>| Ok(Help::on(match name { Some(name) => std::slice::from_ref(Operation::named(&name)?), None => Operation::all() }))
        },
    ]
}

fn questions() -> Vec<Operation> {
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

fn changes() -> Vec<Operation> {
    vec![
        operation! {
            /// Writes bytes, given as one word of hex digits, to a live process.
            "write_memory", "ADDR BYTES",
            |session, addr: String, bytes: String| {
                let address = session.address_of(&addr, Viewpoint::default()).await?;
                session.write_memory(address, &from_hex(&bytes)?).await
            }
        },
        operation! {
            /// Sets a register of a live process.
            "write_register", "NAME EXPR",
            |session, name: String, expr: String| session.write_register(&name, &expr).await
        },
    ]
}

fn memories() -> Vec<Operation> {
    vec![
        operation! {
            /// Names the position, and saves that with the trace.
            "mark", "NAME [NOTE]",
            |session, name: String, note: Option<String>| session.mark(&name, note.as_deref())
        },
        operation! {
            /// Marks the position with a claim that an expression has a `--value`, by default its own, and checks it.
            "claim", "NAME EXPR",
            |session, name: String, expr: String, value: Option<String>, note: Option<String>,
                frame: Option<usize>, thread: Option<u32>|
                session.claim(&name, &expr, value.as_deref(), note.as_deref(), from(frame, thread)).await
        },
        operation! {
            /// Replays the claims of the marks, and after `report` those of the report, and says which hold.
            "verify", "",
            |session| session.verify_known().await
        },
        operation! {
            /// Lists the marks.
            "marks", "",
            |session| session.marks()
        },
        operation! {
            /// Deletes a mark.
            "unmark", "NAME",
            |session, name: String| session.unmark(&name)
        },
        operation! {
            /// Gives a mark another name.
            "rename_mark", "NAME NEW_NAME",
            |session, name: String, new_name: String| session.rename_mark(&name, &new_name)
        },
        operation! {
            /// Gives the story so far: a sentence for each operation.
            "narration", "",
            |session| Ok(Narration { lines: session.narration.clone() })
        },
        operation! {
            /// Investigates the run, and gives its root cause with the evidence.
            "report", "",
            |session| session.report().await
        },
    ]
}

fn from(frame: Option<usize>, thread: Option<u32>) -> Viewpoint {
    Viewpoint::new(frame, thread.map(ThreadId))
}

async fn optional_address(session: &mut Session, text: Option<String>) -> Result<Option<GuestAddr>> {
    let Some(text) = text else { return Ok(None) };
    session.address_of(&text, Viewpoint::default()).await.map(Some)
}

fn page(offset: Option<usize>, limit: Option<usize>, default_limit: usize) -> Range<usize> {
    let start = offset.unwrap_or(0);
    start..start.saturating_add(limit.unwrap_or(default_limit))
}

fn indices(path: Option<&str>) -> Result<Vec<usize>> {
    let indices = path.into_iter().flat_map(|path| path.split('.')).map(str::parse);
    indices.collect::<Result<_, _>>().map_err(|_| invalid!("a path is numbers and dots, such as 2.0"))
}
