//! The operations that move, and those that say where to stop.

use raconteur_core::model::Direction::{Backward, Forward};
use raconteur_core::model::{Pid, ThreadId};

use super::from;
use crate::session::{Access, Motion, Operation};

macro_rules! motion {
    ($(#[doc = $help:literal])+ $($name:literal)|+, $motion:ident, $direction:ident) => {
        operation! {
            $(#[doc = $help])+ $($name)|+, "[COUNT]",
            |session, count: Option<u32>| session.travel(Motion::$motion, $direction, count.unwrap_or(1)).await
        }
    };
}

pub fn moves() -> Vec<Operation> {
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

pub fn stops() -> Vec<Operation> {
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
