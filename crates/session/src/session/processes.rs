//! The threads of this process, and the other processes of the trace.

use std::fmt::{self, Display};

use raconteur_core::model::{Moment, Pid, Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::trace::{Ending, StreamId, StreamInfo};
use schemars::JsonSchema;
use serde::Serialize;

use super::state::{locate, place};
use super::{Answer, Position, Result, Session};

/// The threads that exist at the position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Threads {
    /// In order of creation.
    pub threads: Vec<Thread>,
}

/// One thread.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Thread {
    /// Its number, from 1.
    pub id: ThreadId,
    /// The kernel's id for it.
    pub tid: Pid,
    /// Whether it is the selected one.
    pub selected: bool,
    /// Its innermost site of the user's.
    pub site: Site,
    /// That site's function.
    pub function: Option<String>,
}

/// The processes of the target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Processes {
    /// In order of creation. A process that made an exec is listed once for each program.
    pub processes: Vec<Process>,
}

/// One program run by one process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Process {
    /// The kernel's id for it.
    pub pid: Pid,
    /// Its command line.
    pub argv: Vec<String>,
    /// Whether the session is in it.
    pub selected: bool,
    /// Its last tick.
    pub ticks: Tick,
    /// How it ended, in words, if that is recorded.
    pub ending: Option<String>,
}

impl Session {
    /// The threads that exist now, and where each is.
    pub async fn threads(&mut self) -> Result<Threads> {
        let (tick, mut threads) = (self.position.tick, Vec::new());
        for (id, tid) in self.backend.threads(tick).await? {
            let Position { site, function, .. } = self.locate(Moment { tick, thread: id }, None).await?;
            threads.push(Thread { id, tid, selected: id == self.position.thread, site, function });
        }
        Ok(Threads { threads })
    }

    /// The processes of the trace. A target with no past has one.
    pub fn processes(&self) -> Processes {
        let Some(replay) = self.backend.replay() else {
            let executable = self.symbols().modules().filter(|module| module.is_executable);
            let argv = executable.map(|module| module.original.to_string_lossy().into_owned()).collect();
            let only =
                Process { pid: self.backend.pid(), argv, selected: true, ticks: Tick::ZERO, ending: None };
            return Processes { processes: vec![only] };
        };
        let describe = |stream: &StreamInfo| Process {
            pid: stream.header.pid,
            argv: stream.header.argv.iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect(),
            selected: stream.id == replay.stream(),
            ticks: stream.end,
            ending: Some(match &stream.ending {
                Ending::Exited { status } => format!("exited with status {status}"),
                Ending::Killed(info) => format!("killed by {}", info.signal),
                Ending::Exec { .. } => "went on as another program".to_owned(),
                Ending::CutShort(_) => "still running when the recording ended".to_owned(),
            }),
        };
        Processes { processes: replay.trace().streams().iter().map(describe).collect() }
    }

    /// Goes to the last program that another process ran, at its crash or the end of the user's
    /// code. Its addresses and ticks are its own, so breakpoints and the places visited are dropped.
    pub async fn select_process(&mut self, pid: Pid) -> Result<Position> {
        let stream = self.replay("choosing a process")?.trace().stream_of(pid);
        let stream = stream.map_err(|_| invalid!("there is no process {pid}; `processes` lists them"))?;
        let position = self.enter_stream(stream, None).await?;
        self.narrate(position.tick, format!("Went to process {pid}, at {}.", position.place()));
        Ok(position)
    }

    pub(super) async fn enter_stream(&mut self, stream: StreamId, at: Option<Moment>) -> Result<Position> {
        let trace = self.replay("choosing a process")?.trace().clone();
        let mut backend = self.options.replay_backend(trace, stream)?;
        let at = match at {
            Some(at) => at,
            None => super::opening::opening(&mut backend, &self.progress).await?,
        };
        self.position = locate(&mut backend, at, None, &self.progress).await?;
        self.backend = Box::new(backend);
        self.breakpoints.entries.clear();
        self.visited = Default::default();
        self.chosen_frame = None;
        self.heap = None;
        self.report = None;
        Ok(self.position.clone())
    }
}

fn star(selected: bool) -> char {
    if selected { '*' } else { ' ' }
}

impl Answer for Threads {
    fn sentence(&self) -> String {
        format!("The process has {} at this moment.", counted(self.threads.len(), "thread"))
    }
}

impl Display for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.threads.iter().try_for_each(|Thread { id, tid, selected, site, function }| {
            writeln!(f, "{} {id:<3} tid {tid}  {}", star(*selected), place(site, function.as_deref()))
        })
    }
}

impl Answer for Processes {
    fn sentence(&self) -> String {
        format!("Listed the {} that ran.", counted(self.processes.len(), "program"))
    }
}

impl Display for Processes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.processes.iter().try_for_each(|Process { pid, argv, selected, ticks, ending }| {
            let ending =
                ending.as_ref().map_or_else(String::new, |ending| format!("  ({ticks} ticks, {ending})"));
            writeln!(f, "{} {pid:<7} {}{ending}", star(*selected), argv.join(" "))
        })
    }
}
