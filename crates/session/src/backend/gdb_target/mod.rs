//! The backend for targets with no past: core files and live processes. Here gdb does everything.

mod core_file;
mod live;
mod modules;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use raconteur_core::Result;
use raconteur_core::model::{
    AddrRange, Direction, GuestAddr, Moment, Pid, Progress, Registers, Site, StackFrame, ThreadId, Tick,
};
use raconteur_core::scratch::ScratchDir;
use raconteur_core::symbols::{LibraryCode, Symbols};

use super::inspector::GdbFrame;
use super::{Arrival, Backend, Capabilities, CodePoint, Fatal, Inspector, Motion, Region, Scope, Stoppoint};
use crate::SessionError;
use crate::gdb::{Command, UserText};

/// Where the files of a target with no recording are.
#[derive(Clone, Debug, Default)]
pub struct Files {
    pub executable: Option<PathBuf>,
    /// A folder that stands for the root of the target's machine.
    pub sysroot: Option<PathBuf>,
    pub library_code: LibraryCode,
    pub debug_dirs: Vec<PathBuf>,
}

pub struct GdbTarget {
    inspector: Inspector,
    files: Files,
    pid: Pid,
    symbols: Symbols,
    regions: Vec<Region>,
    threads: Vec<(ThreadId, Pid)>,
    current: ThreadId,
    fatal: Option<Fatal>,
    /// gdb's working folder, for a core. A live target has none.
    core_folder: Option<ScratchDir>,
}

impl Files {
    /// Where this machine has the target's file `original`.
    fn local(&self, original: &Path) -> PathBuf {
        let root = self.sysroot.as_deref().unwrap_or(Path::new("/"));
        root.join(original.strip_prefix("/").unwrap_or(original))
    }

    /// gdb has its own working folder.
    fn made_absolute(self) -> Result<Files> {
        let found = |path: PathBuf| {
            path.canonicalize()
                .map_err(|error| invalid!("cannot use {}: {error}; check the path", path.display()))
        };
        let find = |path: Option<PathBuf>| path.map(found).transpose();
        Ok(Files { executable: find(self.executable)?, sysroot: find(self.sysroot)?, ..self })
    }
}

impl GdbTarget {
    fn new(inspector: Inspector, files: Files, core_folder: Option<ScratchDir>) -> GdbTarget {
        GdbTarget {
            symbols: Symbols::new(Vec::new(), None, &files.library_code, &[]),
            inspector,
            files,
            pid: Pid(0),
            regions: Vec::new(),
            threads: Vec::new(),
            current: ThreadId::MAIN,
            fatal: None,
            core_folder,
        }
    }

    fn is_live(&self) -> bool {
        self.core_folder.is_none()
    }

    /// Our own symbols name a frame if they agree with gdb on its inlined functions, so that sites
    /// are spelled alike on every backend.
    fn describe(&self, unwound: &[GdbFrame]) -> Vec<StackFrame> {
        let mut frames = Vec::new();
        for run in unwound.chunk_by(|a, b| a.pc == b.pc) {
            // A return address may lie in the line after the call.
            let address = GuestAddr(run[0].pc.0.saturating_sub(u64::from(!frames.is_empty())));
            let own = self.symbols.frames(address, Tick::ZERO);
            // After a stop, gdb leaves out inlined functions that have not begun.
            let hidden = if frames.is_empty() { own.len().saturating_sub(run.len()) } else { 0 };
            let own = &own[hidden..];
            if own[0].module.is_some() && run.len().is_multiple_of(own.len()) {
                frames.extend(own.iter().cycle().take(run.len()).cloned());
            } else {
                frames.extend(run.iter().map(|frame| self.as_gdb_has_it(frame, &own[0])));
            }
        }
        frames
    }

    fn as_gdb_has_it(&self, frame: &GdbFrame, own: &StackFrame) -> StackFrame {
        let source = frame.path.as_deref().map(Path::new).zip(frame.line);
        StackFrame {
            function: frame.function.clone(),
            site: source.map_or_else(|| own.site.clone(), |(path, line)| Site::at_line(path, line)),
            path: frame.path.clone(),
            line: frame.line,
            inlined: false,
            is_user: source.is_some_and(|(path, _)| !self.files.library_code.has_source(path)),
            ..own.clone()
        }
    }
}

#[async_trait]
impl Backend for GdbTarget {
    fn capabilities(&self) -> Capabilities {
        let is_live = self.is_live();
        let backend = if is_live { "live" } else { "core" };
        Capabilities { backend, forward: is_live, past: false, write: is_live }
    }

    fn pid(&self) -> Pid {
        self.pid
    }

    fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    fn fatal(&self) -> Option<Fatal> {
        self.fatal
    }

    async fn opening(&mut self, _: &Progress) -> Result<Moment> {
        Ok(Moment { tick: Tick::ZERO, thread: self.current })
    }

    async fn threads(&mut self, _: Tick) -> Result<Vec<(ThreadId, Pid)>> {
        Ok(self.threads.clone())
    }

    async fn registers(&mut self, at: Moment, progress: &Progress) -> Result<Registers> {
        self.inspector(at.tick, progress).await?.registers(at.thread).await
    }

    async fn read_memory(&mut self, tick: Tick, range: AddrRange, progress: &Progress) -> Result<Vec<u8>> {
        self.inspector(tick, progress).await?.read_memory(range).await
    }

    async fn regions(&mut self, _: Tick, _: &Progress) -> Result<Vec<Region>> {
        Ok(self.regions.clone())
    }

    async fn stack(&mut self, at: Moment, limit: usize, progress: &Progress) -> Result<Vec<StackFrame>> {
        // Further than asked, so that the last frame's inlined functions are all there.
        let unwound =
            self.inspector(at.tick, progress).await?.unwind(at.thread, limit.saturating_add(64)).await?;
        let mut frames = self.describe(&unwound);
        frames.truncate(limit);
        if frames.is_empty() {
            let pc = self.registers(at, progress).await?.pc;
            return Ok(self.symbols.frames(pc, at.tick));
        }
        Ok(frames)
    }

    async fn scope(&mut self, at: Moment, frame: usize, _: &Progress) -> Result<Scope> {
        Ok(Scope { tick: at.tick, thread: at.thread, level: frame })
    }

    async fn inspector(&mut self, _: Tick, progress: &Progress) -> Result<&mut Inspector> {
        if self.threads.is_empty() {
            bail!("the process is gone; to look at its past, run it under `raconteur record`");
        }
        self.inspector.progress = progress.clone();
        Ok(&mut self.inspector)
    }

    async fn resolve(
        &mut self,
        scope: Scope,
        location: &UserText,
        condition: Option<&UserText>,
        progress: &Progress,
    ) -> Result<Vec<CodePoint>> {
        let addresses =
            self.inspector(scope.tick, progress).await?.resolve(scope, location, condition).await?;
        Ok(addresses.into_iter().map(CodePoint::always).collect())
    }

    async fn travel(
        &mut self,
        (from, frame): (Moment, usize),
        (motion, direction): (Motion, Direction),
        stoppoints: &[Stoppoint],
        progress: &Progress,
    ) -> Result<Arrival> {
        if direction == Direction::Backward || !self.is_live() {
            return Err(SessionError::needs_recording("moving"));
        }
        self.inspector(from.tick, progress).await?;
        self.resume(
            Scope { tick: from.tick, thread: from.thread, level: frame },
            motion,
            stoppoints,
            progress,
        )
        .await
    }

    async fn close(&mut self) {
        if self.is_live() {
            _ = self.inspector.gdb.run(Command::new("-target-detach")).await;
        }
        self.inspector.gdb.quit().await;
    }
}
