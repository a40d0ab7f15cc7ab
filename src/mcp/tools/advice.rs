//! What a model needs to be told about an operation, beyond the table's own line of help.

use raconteur_session::{Operation, Outcome};

use crate::mcp::tool::ToolEffect;

pub fn when_to_use(operation: &Operation) -> &'static str {
    match (operation.name(), operation.group()) {
        ("seek", _) => "Use it to visit a tick that another result named.",
        ("cont" | "rcont", _) => "Use it after rcr_break or rcr_watch.",
        ("run_until", _) => "Use it to reach a line or a function without setting a breakpoint.",
        ("back" | "forward", _) => "Use it to compare two moments that you have visited.",
        ("frame" | "up" | "down", _) => "Use it to look at a caller's variables more than once.",
        ("thread" | "threads", _) => "Use it for races and deadlocks.",
        ("process" | "processes", _) => "Use it when the program forks or runs others.",
        ("stepi" | "rstepi" | "nexti" | "rnexti" | "registers" | "disassemble", _) => {
            "Use it when there is no source, or a value is optimised out."
        }
        ("where", _) => "Use it to see how the program got here.",
        ("locals" | "frame_args", _) => "Use it to see a function's state without knowing its names.",
        ("eval", _) => "Use it to read a variable or test a guess at the current tick.",
        ("expand", _) => "Use it on a struct or a container that is too long for one line.",
        ("read_source", _) => "Use it to read the code as it was when the run was recorded.",
        ("classify_addr", _) => "Use it on a pointer that you doubt.",
        ("crash_context", _) => "Use it for the raw facts of a crash; rcr_report explains it.",
        ("help", _) => "Use it to learn what the user can type at raconteur's own prompt.",
        ("find_last_write", _) => "Use it when a variable is wrong and you need to know who set it.",
        ("find_writes_to", _) => "Use it to see how a piece of memory came to be corrupted.",
        ("origin", _) => "Use it when a bad value, such as a null pointer, was passed around before its use.",
        ("heap_history", _) => "Use it to learn who allocated and freed a pointer.",
        ("suggest_allocators", _) => "Use it when the program has its own pool or arena.",
        ("calls", _) => "Use it to find the one call that went wrong, in place of stopping at each.",
        ("log", _) => "Use it in place of adding a print statement and running again.",
        ("history", _) => "Use it to see when a variable first went wrong.",
        ("why", _) => "Use it on a wrong value, and then on the operand that looks wrong.",
        ("why_printed", _) => "Use it first when the output is wrong.",
        ("call_tree" | "line_counts", _) => "Use it to learn which code ran, and how much.",
        ("syscalls", _) => "Use it to see what the program asked of the system, and what failed.",
        ("locks", _) => "Use it to see which thread held a lock, and which had to wait for it.",
        ("output", _) => "Use it to read stdout and stderr, or to find the moment of a log line.",
        ("report", _) => "Use it for the root cause, if narrate_run has not told you already.",
        ("claim", _) => "Use it for each fact that your explanation rests on, so that the user can check it.",
        ("verify", _) => "Use it before you rely on what others have noted in this trace.",
        ("narration", _) => "Use it to recall what this session has found.",
        ("tasks", _) => "Use it when async code hangs, to see what each task waits for.",
        ("skip" | "unskip", _) => "Use it to keep rcr_step out of code that does not matter.",
        (_, "move") => "Use it to follow the program's logic near the current tick.",
        (_, "stop") => "Use it with rcr_cont and rcr_rcont, which stop there.",
        (_, "change") => "Use it only in a session that attached to a process; a recording cannot change.",
        (_, "remember") => "Use marks to leave moments and notes that the user can open later.",
        _ => "Use it to inspect the program at the current tick, without moving.",
    }
}

/// A session's position and breakpoints are its own, and moving changes nothing outside it. The
/// hint still says so, since a client may run read-only calls side by side.
pub fn effect(operation: &Operation) -> ToolEffect {
    match (operation.name(), operation.group()) {
        ("unmark", _) | (_, "change") => ToolEffect::Destroys,
        ("breakpoints" | "marks" | "narration" | "report" | "verify", _) => ToolEffect::ReadsOnly,
        (_, "look" | "ask across time") => ToolEffect::ReadsOnly,
        _ => ToolEffect::Changes,
    }
}

/// An argument means the same in most operations.
pub fn meaning(operation: &Operation, argument: &str) -> Option<&'static str> {
    Some(match (argument, operation.name()) {
        ("target", _) => "A tick, \"50%\", \"2.5s\", start, end, crash, a mark, or a key such as freed_at.",
        ("expr", "log") => "Expressions to show each time, with commas between them.",
        ("cond", "log") => "List only the times when this expression is true.",
        ("cond", "history") => "List only the writes for which this is true. It may use $old and $new.",
        ("cond", "calls") => "List only the calls for which this is true. It may use $result.",
        ("all", "history") => "List every write to that memory, even outside the variable's life.",
        ("name", "syscalls") => "Only these syscalls, with commas between them.",
        ("failed", "syscalls") => "Only those that returned an error.",
        ("from", "call_tree") => "The first tick.",
        ("to", "call_tree") => "The last tick.",
        ("depth", "call_tree") => "How many levels of calls.",
        ("offsets", _) => "Show the offset and the size of each member.",
        ("file", _) => "A source file's name.",
        ("expr", _) => "An expression in the program's language, such as p->next or $rax.",
        ("cond", _) => "Stop only when this expression is true.",
        ("loc", _) => "FILE:LINE, FUNCTION, *ADDRESS or MODULE+0xOFFSET.",
        ("addr", _) => "An address such as 0x7ffc10, or an expression that is a pointer.",
        ("frame", _) | ("n", "frame") => {
            "A frame, as rcr_where numbers them. The default is the selected one."
        }
        ("thread", _) | ("n", "thread") => "A thread, as rcr_threads numbers them.",
        ("here", _) => "Keep to this process.",
        ("program", _) => "The `program` of another result's tick, if the run has several processes.",
        ("pid", _) => "A process, as rcr_processes lists them.",
        ("id", _) => "From rcr_breakpoints. With none, all are deleted.",
        ("count", "disassemble" | "read_source") => "How many lines.",
        ("count", _) => "How many times. The default is 1.",
        ("n" | "limit" | "depth", _) => "The most to list.",
        ("offset", _) => "How many items to pass over, to get a later page.",
        ("len", _) => "A length in bytes.",
        ("reverse", _) => "Run backward in time.",
        ("access", _) => "Which accesses stop: write (the default), read, or access for both.",
        ("hex", "search_memory") => "Take the pattern as hex bytes.",
        ("hex", _) => "Show numbers in hexadecimal.",
        ("path", _) => "Child indices to go down first, such as \"2.0\".",
        ("pattern", _) => "What to look for.",
        ("function", _) => "A function's name.",
        ("site", _) => "Only events at this FILE:LINE.",
        ("bytes", _) => "Hex digits, such as deadbeef.",
        ("name", "lookup_symbol") => "A symbol's name, or an address.",
        ("event", _) => "throw, catch, panic, or syscall with any names, as in \"syscall openat\".",
        ("name", "skip" | "unskip") => "A function or a source file.",
        ("name", "help") => "An operation, without rcr_.",
        ("name", "write_register") => "A register, such as rax.",
        ("name" | "new_name", _) => "The mark's name: one word.",
        ("value", _) => "The value that you claim, as rcr_eval would show it.",
        ("note", _) => "What the user should know about this moment.",
        _ => return None,
    })
}

/// For gdb's own errors, which name no next step.
pub fn after_failure(outcome: &Outcome) -> &'static str {
    match outcome.error.as_deref() {
        _ if outcome.is_own_failure => "; try once more, and if that fails, rcr_open a new session",
        Some(error) if error.contains("No symbol") => {
            "; rcr_locals lists the names here, and `frame` looks from a caller"
        }
        _ => "",
    }
}
