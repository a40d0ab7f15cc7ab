//! The system calls that the process made.

use std::fmt::{self, Display};
use std::ops::Range;

use raconteur_analysis::Run;
use raconteur_analysis::query::{Row, SyscallsSource, Table, errno_name, syscall_arguments};
use raconteur_core::model::{Site, ThreadId, Tick};
use raconteur_core::prose::{counted, list};
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::write_page_notes;
use super::queries::{OpenQuery, Query, ShownRow};
use super::{Answer, Result, Session};

/// Syscalls for whose job libc or a runtime often makes another, with those others.
const SUCCESSORS: [(&str, &[&str]); 13] = [
    ("open", &["openat"]),
    ("stat", &["newfstatat", "statx"]),
    ("lstat", &["newfstatat", "statx"]),
    ("fstat", &["newfstatat", "statx"]),
    ("fork", &["clone", "clone3"]),
    ("clone", &["clone3"]),
    ("exit", &["exit_group"]),
    ("pipe", &["pipe2"]),
    ("accept", &["accept4"]),
    ("select", &["pselect6"]),
    ("nanosleep", &["clock_nanosleep"]),
    ("getdents", &["getdents64"]),
    ("getrlimit", &["prlimit64"]),
];

/// A page of the process's system calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Syscalls {
    /// How many of the kinds that were asked for there are in the whole run.
    pub total: usize,
    /// The page, in the order in which they returned.
    pub items: Vec<Syscall>,
    /// What is left out, if anything is.
    pub caveat: Option<String>,
}

/// One system call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Syscall {
    /// The tick of its instruction.
    pub tick: Tick,
    /// The calling thread.
    pub thread: ThreadId,
    /// The user's line that led to it.
    pub site: Site,
    /// The kernel's name for it, such as `openat`.
    pub name: String,
    /// With paths, the start of buffers and the main flags spelled out.
    pub arguments: String,
    /// What the kernel returned, which is negative for an error. The call that ends the process has none.
    pub result: Option<i64>,
    /// The name of the error, such as `ENOENT`.
    pub errno: Option<String>,
    #[serde(skip)]
    shown_result: String,
}

impl Session {
    /// The system calls of the whole run that have one of `names`, or any if there are none.
    pub async fn syscalls(
        &mut self,
        names: &[&str],
        only_failed: bool,
        page: Range<usize>,
    ) -> Result<Syscalls> {
        let query = Query::Syscalls {
            names: names.iter().map(|&name| name.to_owned()).collect(),
            failed: only_failed,
        };
        let (open, rows) = self.answer(&query, page).await?;
        let syscall = |ShownRow { row, place, cells }| {
            let [name, arguments, shown_result] = cells.try_into().unwrap_or_default();
            let result = row.word(SyscallsSource::RESULT).map(u64::cast_signed);
            let errno = result.and_then(errno_name);
            Syscall {
                tick: row.tick,
                thread: row.thread,
                site: place.site,
                name,
                arguments,
                result,
                errno,
                shown_result,
            }
        };
        let (status, items) = (open.status(), rows.into_iter().map(syscall).collect());
        Ok(self.tell(Syscalls { total: status.rows, items, caveat: status.caveat }))
    }

    pub(super) fn open_syscalls(
        &self,
        query: &Query,
        names: &[String],
        only_failed: bool,
    ) -> Result<OpenQuery> {
        let replay = self.replay("`syscalls`")?;
        let table = Table::new(SyscallsSource::new(names, only_failed)?, replay.history().ticks());
        let mut open = OpenQuery::new(query, SyscallsSource::COLUMNS.map(String::from).into(), table);
        let buffered = replay.trace().is_by_rr().then(|| {
            "the calls that rr buffered, such as most reads and writes, are not listed; the built-in recorder has them all".into()
        });
        let caveats = names.iter().filter_map(|name| successors_left_out(name, names)).chain(buffered);
        open.caveat = caveats.reduce(|earlier, next| format!("{earlier}; {next}"));
        Ok(open)
    }

    /// Those that need memory, which is read just after the call.
    pub(super) async fn syscall_arguments(&self, row: Row) -> Result<String> {
        let describe = move |mut run: Run<'_>| {
            let state = run.state_at(row.tick + 1)?;
            let mut read = |address, size: u64| {
                let mut bytes = vec![0; size as usize];
                let readable = state.read_memory(address, &mut bytes);
                Some(bytes[..readable].to_vec())
            };
            Ok(syscall_arguments(&|index| row.word(index), &mut read).unwrap_or_default())
        };
        self.replay("`syscalls`")?.query(&self.progress, describe).await
    }
}

/// A hint, if programs often make other calls in place of `name`, and those were not `asked` for.
fn successors_left_out(name: &str, asked: &[String]) -> Option<String> {
    let (_, successors) = SUCCESSORS.iter().find(|(old, _)| *old == name)?;
    let left_out = successors.iter().filter(|&successor| !asked.iter().any(|it| it == successor));
    let left_out: Vec<_> = left_out.map(|successor| format!("`{successor}`")).collect();
    (!left_out.is_empty()).then(|| format!("programs often use {} in place of `{name}`", list(&left_out)))
}

impl Answer for Syscalls {
    fn sentence(&self) -> String {
        format!("Found {}.", counted(self.total, "system call"))
    }
}

impl Display for Syscalls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Syscall { tick, thread, site, name, arguments, shown_result, .. } in &self.items {
            let equals = if shown_result.is_empty() { "" } else { " = " };
            writeln!(f, "tick {tick}, thread {thread}, {site}: {name}({arguments}){equals}{shown_result}")?;
        }
        write_page_notes(f, self.items.len(), self.total, &self.caveat)
    }
}
