//! One recorded process, open for questions, with no gdb and no position.

use std::path::PathBuf;
use std::sync::Arc;

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{Moment, Progress, Tick};
use raconteur_core::symbols::{LibraryCode, ModuleSpec, Symbols};
use raconteur_core::timeline::Allowance;
use raconteur_core::trace::{FileId, History, LoadedModule, StreamId, Trace};
use raconteur_engine::Engine;

/// One process of a trace, being replayed.
///
/// Clones share one replay, which is also what gdb reads. So a clone may be used between a
/// session's operations, but not during one: work in the background uses [`Replay::reopen`].
#[derive(Clone)]
pub struct Replay {
    pub(super) engine: Engine,
    trace: Trace,
    stream: StreamId,
    history: Arc<History>,
    symbols: Symbols,
}

impl Replay {
    pub fn open(
        trace: Trace,
        stream: StreamId,
        library_code: &LibraryCode,
        debug_dirs: &[PathBuf],
    ) -> Result<Replay> {
        let history = History::read(&trace, stream)?;
        let executable = trace.stream(stream)?.header.executable;
        let spec = |module: &LoadedModule| -> Result<ModuleSpec> {
            let file = trace.file(module.file)?;
            Ok(ModuleSpec {
                file: file.local.clone(),
                original: file.original.clone(),
                range: module.range,
                alive: module.mapped..module.unmapped.unwrap_or(history.end),
                is_executable: module.file == executable,
            })
        };
        let modules = history.modules.iter().map(spec).collect::<Result<_>>()?;
        // `pack --debug-dir` puts what it finds among the notes.
        let debug_dirs = [debug_dirs, &[trace.notes_folder()]].concat();
        let symbols = Symbols::new(modules, Some(trace.sysroot()?), library_code, &debug_dirs);
        // An exec is built at once. A snapshot is not, so it had better be the one that the first question needs.
        let engine =
            Engine::start(trace.clone(), stream, if history.starts_late { history.end } else { Tick::ZERO })?;
        Ok(Replay { engine, trace, stream, history: Arc::new(history), symbols })
    }

    /// The same process with a replay of its own, for work in the background.
    pub fn reopen(&self) -> Result<Replay> {
        let engine = match self.history.starts_late {
            true => self.engine.start_another(self.trace.clone(), self.stream, self.end())?,
            false => Engine::start(self.trace.clone(), self.stream, Tick::ZERO)?,
        };
        Ok(Replay { engine, ..self.clone() })
    }

    pub fn allow(&self, allowance: Allowance) {
        self.engine.allow(allowance);
    }

    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    pub fn stream(&self) -> StreamId {
        self.stream
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    pub fn end(&self) -> Tick {
        self.history.end
    }

    /// The thread that runs at `tick`, at that tick.
    pub fn moment(&self, tick: Tick) -> Moment {
        self.history.moment(tick)
    }

    /// Runs `question` on the replay's thread. It may leave the replay at any tick.
    pub async fn query<T: Send + 'static>(
        &self,
        progress: &Progress,
        question: impl FnOnce(Run<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        progress.check()?;
        let (history, symbols, progress) = (self.history.clone(), self.symbols.clone(), progress.clone());
        self.engine.run(move |timeline| question(Run::new(timeline, &history, &symbols, progress))).await
    }

    /// Under the sysroot, a file's separate debug info lies where gdb looks for it. But a path that
    /// held several files has only the last there.
    pub(super) fn path_for_gdb(&self, id: FileId) -> Result<PathBuf> {
        let file = self.trace().file(id)?;
        let rooted = self.trace().sysroot()?.join(file.original.strip_prefix("/").unwrap_or(&file.original));
        let is_shared =
            self.symbols().modules().any(|other| other.original == file.original && other.file != file.local);
        Ok(if is_shared || !rooted.is_file() { file.local.clone() } else { rooted })
    }
}
