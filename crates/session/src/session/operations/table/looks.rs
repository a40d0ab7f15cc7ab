//! The operations that look at the position, or change a live process there.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, ThreadId};

use super::{from, optional_address, page};
use crate::session::memory::{from_hex, needle};
use crate::session::operations::help::Help;
use crate::session::{Operation, TypeDetail, ValuePath, Viewpoint};

pub fn looks() -> Vec<Operation> {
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

pub fn changes() -> Vec<Operation> {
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

fn indices(path: Option<&str>) -> Result<Vec<usize>> {
    let indices = path.into_iter().flat_map(|path| path.split('.')).map(str::parse);
    indices.collect::<Result<_, _>>().map_err(|_| invalid!("a path is numbers and dots, such as 2.0"))
}
