//! Chooses the process that a trace opens on.
//!
//! Blame starts at the launched process and passes down through processes that failed, so a child whose
//! death its parent shrugged off is not chosen. Shells and runners lose a status by accident, though. So
//! blame passes through one that succeeded to a stage of a pipeline, as in `./tests | tee log`, and to a
//! process that a sanitizer ended.

mod forks;

use std::collections::HashMap;
use std::path::Path;

use libc::SIGPIPE;

use self::forks::{Fork, forks};
use super::index::{find_stream, last_image};
use super::{CutReason, Ending, FileId, History, StreamId, StreamInfo, StreamOrigin, Trace, crashed};
use crate::symbols::file_holds;
use crate::symbols::runtime_names::{SANITIZER_LIBRARY, SANITIZER_MARK};

const SYSTEM_FOLDERS: [&str; 6] = ["/bin", "/sbin", "/lib", "/usr/bin", "/usr/sbin", "/usr/lib"];
/// Programs that run others and are often installed outside the system's folders.
const RUNNERS: [&str; 19] = [
    "cargo",
    "rustup",
    "rustc",
    "rustdoc",
    "cmake",
    "ctest",
    "make",
    "ninja",
    "bazel",
    "go",
    "gcc",
    "g++",
    "clang",
    "clang++",
    "ld",
    "llvm-symbolizer",
    "python",
    "node",
    "bash",
];
/// A child process that has been judged.
#[derive(Clone, Copy)]
struct JudgedChild<'a> {
    /// The stream that it began as.
    first: &'a StreamInfo,
    process: &'a StreamInfo,
    blamed: &'a StreamInfo,
}

/// The process that crashed, or else the one that was launched.
pub fn default_stream(trace: &Trace) -> StreamId {
    *trace.blamed().get_or_init(|| Blame::new(trace).culprit())
}

/// Whether the stream's program is a shell, a build tool or the like.
pub fn runs_tool(trace: &Trace, stream: &StreamInfo) -> bool {
    trace.original_path(stream.header.executable).is_some_and(is_tool)
}

/// Whether some process had a sanitizer, which may have written a report anywhere.
pub fn has_sanitizer(trace: &Trace) -> bool {
    let (mut blame, mut files) = (Blame::new(trace), trace.original_paths());
    let is_linked_in = |stream: &StreamInfo| {
        !runs_tool(trace, stream) && blame.holds(stream.header.executable, SANITIZER_MARK)
    };
    files.any(|path| SANITIZER_LIBRARY.has_file(path)) || trace.streams().iter().any(is_linked_in)
}

/// Whether a child failed where the run's status need not show it: one that the blame falls on, or
/// another program that crashed. Unlike [`Trace::has_crash`], it excuses a copy of its parent that crashed,
/// which may be a death test.
pub fn child_failed(trace: &Trace) -> bool {
    let (streams, blamed) = (trace.streams(), default_stream(trace));
    let is_other_program = |stream: &StreamInfo| {
        let parent = stream.parent().and_then(|parent| find_stream(streams, parent));
        parent.is_some_and(|parent| parent.header.executable != stream.header.executable)
    };
    streams.iter().any(|stream| {
        (stream.id == blamed && failed(&stream.ending))
            || (crashed(&stream.ending) && is_other_program(stream))
    })
}

/// Remembers the answers that take reading a stream or a file.
struct Blame<'a> {
    trace: &'a Trace,
    forks: HashMap<StreamId, Vec<Fork>>,
    marks: HashMap<(FileId, &'static str), bool>,
    sanitized: HashMap<StreamId, bool>,
}

impl<'a> Blame<'a> {
    fn new(trace: &'a Trace) -> Blame<'a> {
        Blame { trace, forks: HashMap::new(), marks: HashMap::new(), sanitized: HashMap::new() }
    }

    fn culprit(&mut self) -> StreamId {
        let streams = self.trace.streams();
        // Children have higher ids than their parents, so going backward judges them first.
        let mut children: HashMap<StreamId, Vec<JudgedChild>> = HashMap::new();
        let root = self.trace.root();
        let mut verdict = root.id;
        for first in streams.iter().rev().filter(|stream| stream.id != root.id).chain([root]) {
            let process = last_image(streams, first);
            // One whose parent ended before the trace begins counts as the root's child.
            let parent = first.parent().and_then(|parent| find_stream(streams, parent)).unwrap_or(root);
            let parent = Some(parent).filter(|_| first.id != root.id);
            if parent.is_some_and(|parent| parent.ending == Ending::Exec { next: first.id }) {
                continue;
            }
            let own = children.remove(&process.id).unwrap_or_default();
            let child =
                JudgedChild { first, process, blamed: self.pass_down(process, own).unwrap_or(process) };
            match parent {
                Some(parent) => children.entry(last_image(streams, parent).id).or_default().push(child),
                None => verdict = child.blamed.id,
            }
        }
        verdict
    }

    /// The descendant that is to blame in place of `parent`, if one is.
    fn pass_down(
        &mut self,
        parent: &StreamInfo,
        mut children: Vec<JudgedChild<'a>>,
    ) -> Option<&'a StreamInfo> {
        let last_to_end = children.iter().map(|child| child.process.end_time).max();
        children.retain(|child| failed(&child.blamed.ending));
        children.retain(|child| match failed(&parent.ending) {
            true => self.explains(child, parent, Some(child.process.end_time) == last_to_end),
            false => runs_tool(self.trace, parent) && self.is_overlooked(child),
        });
        let chosen = children.into_iter().max_by_key(|JudgedChild { process, blamed, .. }| {
            (self.died(blamed), failed(&process.ending), !runs_tool(self.trace, blamed), process.end_time)
        });
        chosen.map(|child| child.blamed)
    }

    fn explains(&mut self, child: &JudgedChild<'_>, parent: &StreamInfo, is_last: bool) -> bool {
        match (&parent.ending, &child.process.ending) {
            // A wrapper such as timeout(1) dies of its child's signal by sending it to itself.
            (Ending::Killed(own), _) if crashed(&parent.ending) => {
                own.code <= 0
                    && matches!(&child.process.ending, Ending::Killed(its) if its.signal == own.signal)
                    && (runs_tool(self.trace, parent)
                        && parent.header.executable != child.process.header.executable)
            }
            _ if self.is_death_test(child.process) => false,
            _ if self.died(child.blamed) => true,
            _ if runs_tool(self.trace, parent) && !runs_tool(self.trace, child.blamed) => true,
            (Ending::Exited { status }, Ending::Exited { status: its }) => {
                status == its
                    && is_last
                    && (runs_tool(self.trace, parent) || !runs_tool(self.trace, child.blamed))
            }
            _ => false,
        }
    }

    /// Whether a failure counts though the tool that ran `child` succeeded.
    fn is_overlooked(&mut self, child: &JudgedChild<'_>) -> bool {
        let has_ended = !matches!(child.blamed.ending, Ending::CutShort(_));
        !failed(&child.process.ending)
            || self.is_ended_by_sanitizer(child.blamed)
            || (has_ended
                && (crashed(&child.blamed.ending) || !runs_tool(self.trace, child.blamed))
                && self.fork_of(child.first).is_some_and(|fork| fork.feeds_pipeline))
    }

    fn died(&mut self, process: &StreamInfo) -> bool {
        crashed(&process.ending) || self.is_ended_by_sanitizer(process)
    }

    /// A sanitizer that gives up makes the exit syscall itself, and the program's own goes through libc.
    fn is_ended_by_sanitizer(&mut self, process: &StreamInfo) -> bool {
        let (trace, executable) = (self.trace, process.header.executable);
        // A shell's forks are many, and each would cost reading its parent's events again.
        let is_subshell =
            runs_tool(self.trace, process) && matches!(process.header.origin, StreamOrigin::Fork { .. });
        if is_subshell || !matches!(process.ending, Ending::Exited { status } if status != 0) {
            return false;
        }
        let is_linked_in = !runs_tool(self.trace, process) && self.holds(executable, SANITIZER_MARK);
        *self.sanitized.entry(process.id).or_insert_with(|| {
            let mut files = trace.original_paths();
            let exited_from = || {
                let history = History::read(trace, process.id).ok()?;
                let pc = history.final_registers?.pc;
                history
                    .modules
                    .iter()
                    .find(|module| module.unmapped.is_none() && module.range.contains(pc))
                    .copied()
            };
            (is_linked_in || files.any(|path| SANITIZER_LIBRARY.has_file(path)))
                && exited_from().is_some_and(|module| {
                    (is_linked_in && module.file == executable)
                        || trace
                            .original_path(module.file)
                            .is_some_and(|path| SANITIZER_LIBRARY.has_file(path))
                })
        })
    }

    /// GoogleTest runs a death test in a fork, or in its own program again with a flag.
    fn is_death_test(&mut self, process: &StreamInfo) -> bool {
        process.header.argv.iter().any(|word| word.starts_with(b"--gtest_internal_run_death_test="))
            || (!runs_tool(self.trace, process)
                && self.fork_of(process).is_some_and(|fork| fork.is_captured)
                && self.holds(process.header.executable, "DeathTest"))
    }

    fn fork_of(&mut self, stream: &StreamInfo) -> Option<&Fork> {
        let StreamOrigin::Fork { parent, tick } = stream.header.origin else { return None };
        let forks = self.forks.entry(parent).or_insert_with(|| forks(self.trace, parent));
        forks.binary_search_by_key(&tick, |fork| fork.tick).ok().map(|index| &forks[index])
    }

    fn holds(&mut self, file: FileId, text: &'static str) -> bool {
        let read = || self.trace.file(file).is_ok_and(|file| file_holds(&file.local, text));
        *self.marks.entry((file, text)).or_insert_with(read)
    }
}

fn failed(ending: &Ending) -> bool {
    match ending {
        Ending::Exited { status } => *status != 0,
        Ending::Killed(info) => info.signal.0 != SIGPIPE,
        Ending::CutShort(reason) => *reason != CutReason::Outlived,
        Ending::Exec { .. } => false,
    }
}

/// Whether a file lies in one of the system's folders.
pub fn is_installed(file: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| file.starts_with(folder))
}

/// Whether a program is a shell, a build tool or the like, and so unlikely to be the user's own.
fn is_tool(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    is_installed(program) || RUNNERS.contains(&name) || name.starts_with("cargo-")
}
