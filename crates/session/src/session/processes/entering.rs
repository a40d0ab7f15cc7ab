//! Takes the session into another process, with its breakpoints, and back.

use std::mem::{replace, swap};
use std::path::Path;

use raconteur_core::symbols::Symbols;
use raconteur_core::trace::{StreamId, runs_tool};
use rustc_hash::FxHashSet;

use super::others::OtherProcess;
use crate::session::state::{BreakpointKind, BreakpointSpec};
use crate::session::{Position, Result, Session, SessionError};

/// The process that the session has left for a while, and its position there.
#[must_use]
pub struct Left(Option<(OtherProcess, Position)>);

impl Session {
    /// Makes `stream` the session's process. The caller sets the position, or else calls [`Session::stay_unless`].
    pub(in crate::session) async fn switch_to(&mut self, stream: StreamId) -> Result<()> {
        if let Left(Some((process, position))) = self.enter(stream).await? {
            self.position = position;
            self.others.keep(&self.options, process);
        }
        Ok(())
    }

    /// Undoes [`Session::switch_to`] if the move that followed it has failed.
    pub(in crate::session) async fn stay_unless<T>(&mut self, moved: Result<T>) -> Result<T> {
        if moved.is_err() {
            self.switch_to(StreamId(self.position.program)).await?;
        }
        moved
    }

    /// Enters `stream` until [`Session::go_back`]. Meanwhile the position means nothing.
    pub(super) async fn enter(&mut self, stream: StreamId) -> Result<Left> {
        let Some(replay) = self.backend.replay().filter(|replay| replay.stream() != stream) else {
            return Ok(Left(None));
        };
        let mut process = self.others.take(&self.options, replay.trace(), stream)?;
        let ids = self.breakpoints.entries.iter().map(|entry| entry.id);
        let new: Vec<_> = ids.filter(|id| !process.bindings.contains_key(id)).collect();
        let position = self.position.clone();
        self.exchange(&mut process);
        if let Err(error) = self.bind_new(&new, &process).await {
            self.exchange(&mut process);
            self.position = position;
            return Err(error);
        }
        Ok(Left(Some((process, position))))
    }

    pub(super) fn go_back(&mut self, left: Left) {
        if let Left(Some((mut process, position))) = left {
            self.exchange(&mut process);
            self.position = position;
            self.others.keep(&self.options, process);
        }
    }

    /// Succeeds if another process has the code of a breakpoint that this one `refused`, as one that `make` ran may.
    pub(in crate::session) async fn find_elsewhere(
        &mut self,
        spec: &BreakpointSpec,
        mut refused: SessionError,
    ) -> Result<()> {
        let (Some(trace), SessionError::Invalid(_), BreakpointKind::Code { location, program: None }) =
            (self.run_of_several().cloned(), &refused, &spec.kind)
        else {
            return Err(refused);
        };
        // With no debug info here, gdb's refusal would speak of symbol tables.
        if self.symbols().built_sources().next().is_none() && !may_have(self.symbols(), location) {
            refused = invalid!(
                "no process of this run has `{location}`; check the name, and that it was built with -g"
            );
        }
        let mut tried =
            FxHashSet::from_iter([trace.stream(StreamId(self.position.program))?.header.executable]);
        let mut programs: Vec<_> =
            trace.streams().iter().filter(|it| tried.insert(it.header.executable)).collect();
        programs.sort_by_key(|stream| runs_tool(&trace, stream));
        for stream in programs {
            if !may_have(self.others.replay(&self.options, &trace, stream.id)?.symbols(), location) {
                continue;
            }
            let left = self.enter(stream.id).await?;
            let bound = async {
                self.go_to_end().await?;
                self.bind(spec).await
            };
            let bound = bound.await;
            self.go_back(left);
            match bound {
                Ok(_) => return Ok(()),
                Err(error @ SessionError::Invalid(_)) => refused = error,
                Err(other) => return Err(other),
            }
        }
        Err(refused)
    }

    /// Trades all that belongs to one process, but the position.
    fn exchange(&mut self, process: &mut OtherProcess) {
        swap(&mut self.backend, &mut process.backend);
        swap(&mut self.heap, &mut process.heap);
        swap(&mut self.locks, &mut process.locks);
        swap(&mut self.report, &mut process.report);
        for entry in &mut self.breakpoints.entries {
            let there = process.bindings.remove(&entry.id).flatten();
            process.bindings.insert(entry.id, replace(&mut entry.binding, there));
        }
        self.backend.replay().inspect(|replay| replay.allow(self.options.allowance()));
    }

    /// Finds these breakpoints in the process that has just been entered. Most need no gdb: a fork has its code
    /// where the process that was `left` has it, and most other programs plainly lack it.
    async fn bind_new(&mut self, ids: &[u32], left: &OtherProcess) -> Result<()> {
        let here = self.replay("a breakpoint")?.clone();
        let has_same_code =
            left.backend.replay().is_some_and(|it| it.history().modules == here.history().modules);
        for index in 0..self.breakpoints.entries.len() {
            let (id, spec) =
                (self.breakpoints.entries[index].id, self.breakpoints.entries[index].spec.clone());
            self.breakpoints.entries[index].binding = match &spec.kind {
                _ if !ids.contains(&id) => continue,
                BreakpointKind::Memory { program, .. } if *program != here.stream().0 => None,
                BreakpointKind::Code { .. } | BreakpointKind::Event if has_same_code => {
                    left.bindings[&id].clone()
                }
                BreakpointKind::Code { location, .. } if !may_have(here.symbols(), location) => None,
                _ => {
                    self.go_to_end().await?;
                    self.bind_if_possible(&spec).await?
                }
            };
        }
        Ok(())
    }

    /// gdb looks a location up from some position, and at the end it knows the most libraries.
    async fn go_to_end(&mut self) -> Result<()> {
        let replay = self.replay("a breakpoint")?;
        self.position = self.locate(replay.moment(replay.end()), Some(0)).await?;
        Ok(())
    }
}

/// False only where it is plain that a process lacks a location.
fn may_have(symbols: &Symbols, location: &str) -> bool {
    let mut sources = symbols.built_sources().map(|(_, source)| source.path.file_name());
    match location.rsplit_once(':').filter(|(_, line)| line.parse::<u32>().is_ok()) {
        Some((file, _)) => sources.any(|name| name == Path::new(file.trim_matches(['"', '\''])).file_name()),
        None => {
            let function = location.split('(').next().unwrap_or(location).trim();
            location.contains("0x") || sources.next().is_some() || !symbols.lookup(function).is_empty()
        }
    }
}
