//! What the server remembers during one conversation with gdb.

use std::collections::HashMap;
use std::path::PathBuf;

use raconteur_core::Result;
use raconteur_core::model::Pid;
use raconteur_core::trace::{Ending, StreamId, Trace};

use super::modules::Modules;
use super::moves::StopSettings;
use super::registers::RegisterLayout;
use super::wire::Interrupt;
use crate::worker::Jobs;

pub struct Debuggee {
    pub trace: Trace,
    pub pid: Pid,
    pub jobs: Jobs,
    pub interrupt: Interrupt,
    pub modules: Modules,
    pub files: OpenFiles,
    pub stops: StopSettings,
    /// The move that gdb has asked for.
    pub action: ResumeAction,
    /// The thread that gdb last read, or was last told of.
    pub inspected: Option<Pid>,
    /// The thread of the last `Hc` packet, if that named one.
    pub resumed_alone: Option<Pid>,
    /// A thread that is gone, but for which the current one must answer until the next move.
    pub vanished: Option<Pid>,
    pub layout: RegisterLayout,
}

impl Debuggee {
    pub fn new(trace: &Trace, stream: StreamId, jobs: &Jobs, interrupt: Interrupt) -> Result<Debuggee> {
        let stream = trace.stream(stream)?;
        let fatal_signal = if let Ending::Killed(info) = stream.ending { Some(info) } else { None };
        Ok(Debuggee {
            trace: trace.clone(),
            pid: stream.header.pid,
            jobs: jobs.clone(),
            interrupt,
            modules: Modules::new(trace.clone(), stream.header.executable, jobs.clone()),
            files: OpenFiles::default(),
            stops: StopSettings { fatal_signal, ..StopSettings::default() },
            action: ResumeAction::default(),
            inspected: None,
            resumed_alone: None,
            vanished: None,
            layout: RegisterLayout::new(trace.cpu().xcr0),
        })
    }
}

/// A [`MoveRequest`](super::moves::MoveRequest), with the threads as gdb names them.
#[derive(Clone, Copy, Default)]
pub struct ResumeAction {
    pub backward: bool,
    pub step: bool,
    pub thread: Option<Pid>,
    pub alone: bool,
}

#[derive(Default)]
pub struct OpenFiles {
    pub by_descriptor: HashMap<u32, ServedFile>,
    pub last_descriptor: u32,
}

pub enum ServedFile {
    /// Opened for each read, so that hundreds of libraries don't use up our descriptors.
    Stored(PathBuf),
    Text(String),
}
