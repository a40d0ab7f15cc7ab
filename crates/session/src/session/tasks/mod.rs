//! The tasks that are alive at the position, with their logical stacks.
//!
//! No runtime is asked. A task is a live chunk of the heap that opens as a tokio task or a C++ coroutine does, or the
//! future that a thread blocks on. `census` finds them, and `stacks` says where those on the page are.

mod census;
mod stacks;

use std::fmt::{self, Display};
use std::ops::Range;

use raconteur_analysis::Run;
use raconteur_core::model::{GuestAddr, Site, StackFrame, ThreadId, Tick};
use raconteur_core::prose::counted;
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::write_page_notes;
use super::state::place;
use super::{Answer, Result, Session};
use census::Entries;

/// Each task on a page needs a watchpoint.
const MAX_PAGE: usize = 1000;

/// A page of the tasks that are alive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Tasks {
    /// How many there are.
    pub total: usize,
    /// The page, oldest first.
    pub items: Vec<Task>,
}

/// A Rust task, or a C++ coroutine with those that await it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Task {
    /// When it last suspended, or was made. For one that is running, the position's.
    pub tick: Tick,
    /// The thread that it was on then.
    pub thread: ThreadId,
    /// The user's line then.
    pub site: Site,
    /// `tokio`, `block_on` for the future that a thread blocks on, or `coroutine`.
    pub kind: &'static str,
    /// Where it lies.
    pub address: GuestAddr,
    /// `running`, `suspended` or `not-started`.
    pub state: &'static str,
    /// Its logical stack, innermost first: each frame awaits the one before.
    pub frames: Vec<TaskFrame>,
    /// What the innermost frame of a suspended Rust task awaits: a type, or the branches of a `join!` or a `select!`.
    pub awaits: Option<String>,
}

/// One function of a task's logical stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct TaskFrame {
    /// Its name.
    pub function: Option<String>,
    /// Where it waits or runs.
    pub site: Site,
    /// The source file, as it was when the program was built.
    pub path: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// Whether this is the user's code, and not a library's.
    pub is_user: bool,
}

impl Session {
    /// A page of the tokio tasks and C++ coroutines that are alive at the position.
    pub async fn tasks(&mut self, page: Range<usize>) -> Result<Tasks> {
        let (replay, now) = (self.replay("`tasks`")?.clone(), self.position.tick);
        if page.len() > MAX_PAGE {
            bail!("a page holds at most 1000 tasks; give a smaller --limit");
        }
        let entries = Entries::of(replay.symbols());
        let heap = if entries.is_empty() { None } else { Some(self.heap_log().await?) };
        let list = move |mut run: Run<'_>| {
            let all = census::take(&mut run, &entries, heap.as_deref(), now)?;
            let shown = &all[page.start.min(all.len())..page.end.min(all.len())];
            Ok(Tasks { total: all.len(), items: stacks::describe(&mut run, shown, now)? })
        };
        replay.query(&self.progress, list).await
    }
}

impl From<StackFrame> for TaskFrame {
    fn from(StackFrame { function, site, path, line, is_user, .. }: StackFrame) -> TaskFrame {
        TaskFrame { function, site, path, line, is_user }
    }
}

impl Answer for Tasks {
    fn sentence(&self) -> String {
        match self.total {
            0 => "No tokio task or C++ coroutine is alive at this moment.".to_owned(),
            total => format!("The process has {} at this moment.", counted(total, "task")),
        }
    }
}

impl Display for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Task { tick, thread, site, kind, address, state, frames, awaits } in &self.items {
            match *state {
                "running" => writeln!(f, "{kind} {address}: running on thread {thread}")?,
                "suspended" => writeln!(f, "{kind} {address}: suspended at tick {tick}, on thread {thread}")?,
                _ => writeln!(f, "{kind} {address}: not started, made at {site} (tick {tick})")?,
            }
            awaits.iter().try_for_each(|awaited| writeln!(f, "    awaits {awaited}"))?;
            frames
                .iter()
                .try_for_each(|frame| writeln!(f, "    {}", place(&frame.site, frame.function.as_deref())))?;
        }
        write_page_notes(f, self.items.len(), self.total, &None)
    }
}
