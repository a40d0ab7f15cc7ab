//! The threads of this process, and the other processes of the trace.

mod continuing;
mod entering;
mod lanes;
mod others;
mod senders;

use std::fmt::{self, Display};

use raconteur_core::model::{Moment, Pid, Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::trace::{Ending, StreamId, StreamInfo, StreamOrigin, Trace};
use schemars::JsonSchema;
use serde::Serialize;

use super::state::{locate, place};
use super::{Answer, Position, Result, SeekTarget, Session, Stop};
use crate::backend::Backend;
pub use lanes::{Lane, LaneReader, Lanes};
pub(super) use others::OtherProcesses;
pub(super) use senders::Received;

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
    /// Its number, from 0. Each program counts its own ticks.
    pub program: u32,
    /// The program that forked it, or that went on as it.
    pub parent: Option<u32>,
    /// The kernel's id for it.
    pub pid: Pid,
    /// Its command line.
    pub argv: Vec<String>,
    /// Whether the session is in it.
    pub selected: bool,
    /// Its first tick. Those before are its parent's, from before the fork, or are not in the trace.
    pub first_tick: Tick,
    /// Whether it was already running when the trace starts.
    pub starts_late: bool,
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
            let (pid, (program, parent, first_tick, ticks, ending)) =
                (self.backend.pid(), Default::default());
            let only = Process {
                program,
                parent,
                pid,
                argv,
                selected: true,
                first_tick,
                starts_late: false,
                ticks,
                ending,
            };
            return Processes { processes: vec![only] };
        };
        let describe = |stream: &StreamInfo| Process {
            program: stream.id.0,
            parent: stream.parent().map(|parent| parent.0),
            pid: stream.header.pid,
            argv: argv_of(stream),
            first_tick: stream.first_tick(),
            starts_late: matches!(stream.header.origin, StreamOrigin::Snapshot { .. }),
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
    /// code. Its addresses and ticks are its own.
    pub async fn select_process(&mut self, pid: Pid) -> Result<Position> {
        let stream = self.replay("choosing a process")?.trace().stream_of(pid);
        let stream = stream.map_err(|_| invalid!("there is no process {pid}; `processes` lists them"))?;
        let position = self.enter_stream(stream, None).await?;
        self.narrate(position.tick, format!("Went to process {pid}, at {}.", position.place()));
        Ok(position)
    }

    /// [`Session::seek`] in any of the trace's programs, as [`Session::processes`] numbers them.
    pub async fn seek_in(&mut self, program: u32, target: &SeekTarget) -> Result<Stop> {
        if self.replay("`seek`")?.trace().stream(StreamId(program)).is_err() {
            bail!("there is no program {program}; `processes` lists them");
        }
        self.switch_to(StreamId(program)).await?;
        let stop = self.seek(target).await;
        self.stay_unless(stop).await
    }

    pub(super) async fn enter_stream(&mut self, stream: StreamId, at: Option<Moment>) -> Result<Position> {
        let progress = self.progress.clone();
        let backend = self.backend_of(stream)?;
        let at = match at {
            Some(at) => at,
            None => super::opening::opening(backend, &progress).await?,
        };
        let position = locate(backend, at, None, &progress).await?;
        self.switch_to(stream).await?;
        self.move_to(position.clone());
        Ok(position)
    }

    /// The session's own process, or another.
    pub(super) fn backend_of(&mut self, stream: StreamId) -> Result<&mut dyn Backend> {
        let replay = self.replay("choosing a process")?;
        if replay.stream() == stream {
            return Ok(&mut *self.backend);
        }
        let trace = replay.trace().clone();
        self.others.backend(&self.options, &trace, stream)
    }

    /// The trace, if it has more than one program.
    pub(super) fn run_of_several(&self) -> Option<&Trace> {
        Some(self.backend.replay()?.trace()).filter(|trace| trace.streams().len() > 1)
    }
}

fn argv_of(stream: &StreamInfo) -> Vec<String> {
    stream.header.argv.iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect()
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
        self.processes.iter().try_for_each(
            |Process { program, pid, argv, selected, first_tick, ticks, ending, starts_late, .. }| {
                let extent = match starts_late {
                    true => format!("already running at tick {first_tick}, until {ticks}"),
                    false => format!("{ticks} ticks"),
                };
                let ending =
                    ending.as_ref().map_or_else(String::new, |ending| format!("  ({extent}, {ending})"));
                writeln!(f, "{} {program:<3} pid {pid:<7} {}{ending}", star(*selected), argv.join(" "))
            },
        )
    }
}
