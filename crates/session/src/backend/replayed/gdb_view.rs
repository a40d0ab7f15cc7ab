//! Keeps a gdb in step with the replay.
//!
//! gdb never resumes it. The replay seeks, and gdb is told to forget what it has read, so gdb
//! cannot change a replay or hide an inlined frame as it does after a stop.

use std::ops::Range;
use std::path::PathBuf;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Pid, Progress, ThreadId, Tick};
use raconteur_core::trace::LoadedModule;
use tokio::task::JoinHandle;

use super::Replay;
use super::library_links::LibraryLinks;
use crate::SessionError;
use crate::backend::{CodePoint, Inspector};
use crate::gdb::{Command, GdbError, GdbLaunch};

pub struct GdbView {
    pub inspector: Inspector,
    is_connected: bool,
    shown: Option<Tick>,
    threads: Vec<(ThreadId, Pid)>,
    /// The modules whose symbols gdb has.
    modules: Vec<LoadedModule>,
    /// Only for a gdb that reads no XML.
    links: Option<LibraryLinks>,
}

/// A gdb that is reading symbols in the background. Dropping this ends it.
pub struct Starting(JoinHandle<Result<GdbView>>);

impl Starting {
    pub fn new(replay: Replay) -> Starting {
        Starting(tokio::spawn(async move { GdbView::start(&replay).await }))
    }

    pub async fn finish(&mut self) -> Result<GdbView> {
        (&mut self.0).await.map_err(|_| SessionError::Cancelled)?
    }
}

impl Drop for Starting {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl GdbView {
    /// Reads the symbols. It does not connect yet, since the replay may be busy.
    async fn start(replay: &Replay) -> Result<GdbView> {
        // gdb takes a socket's path for a host if it holds a colon, so it is given the name alone.
        let folder = replay.engine.socket().parent().map_or_else(|| "/".into(), PathBuf::from);
        let mut inspector = Inspector::start(GdbLaunch { folder, live: false }).await?;
        let sysroot = replay.trace().sysroot()?;

        inspector.gdb.run(Command::console_setting("set sysroot", sysroot)?).await?;
        inspector.offer_debug_files(replay.symbols(), Some(sysroot)).await?;
        let executable = replay.trace().stream(replay.stream())?.header.executable;
        inspector.load_executable(&replay.path_for_gdb(executable)?).await?;
        for module in replay.symbols().user_modules() {
            inspector.load_printers_for(&module.file).await?;
        }
        let links = match inspector.reads_xml().await? {
            true => None,
            false => Some(LibraryLinks::offer_to(&mut inspector).await?),
        };
        let (threads, modules) = (Vec::new(), Vec::new());
        Ok(GdbView { inspector, is_connected: false, shown: None, threads, modules, links })
    }

    /// Moves the replay to `tick` and shows that to gdb.
    pub async fn show(&mut self, replay: &Replay, tick: Tick, progress: &Progress) -> Result<()> {
        let threads = replay.query(progress, move |mut run| Ok(run.state_at(tick)?.threads())).await?;
        self.inspector.progress = progress.clone();
        if self.shown == Some(tick) {
            return Ok(());
        }
        self.shown = None;
        // Reading a library's symbols again is slow, so gdb keeps them at ticks before the library was loaded.
        let loaded = || replay.history().modules.iter().filter(|module| module.is_loaded_at(tick));
        let new_modules = match &self.links {
            _ if loaded().all(|module| self.knows(module)) => None,
            Some(links) => Some(links.renew(replay, tick, progress).await?),
            None => Some(loaded().copied().collect()),
        };
        let gdb = &mut self.inspector.gdb;
        if !self.is_connected {
            let name = replay.engine.socket().file_name().unwrap_or_default().to_string_lossy();
            let connected = gdb.run(Command::new("-target-select remote").bare(&name)?).await;
            connected.map_err(|error| GdbError::Died(format!("on connecting: {error}")))?;
            self.is_connected = true;
        }
        // gdb does flush, but then complains if the thread that it had selected is not there now.
        self.inspector.tolerate(Command::console("maintenance flush dcache")).await?;
        self.inspector.tolerate(Command::console("maintenance flush register-cache")).await?;
        if threads != self.threads {
            self.follow_threads(threads).await?;
        }
        if let Some(modules) = new_modules {
            self.inspector.tolerate(Command::console("sharedlibrary")).await?;
            self.modules = modules;
        }
        self.shown = Some(tick);
        Ok(())
    }

    async fn follow_threads(&mut self, threads: Vec<(ThreadId, Pid)>) -> Result<()> {
        // gdb never drops its last thread, so if that is gone it must learn of the new ones first.
        self.inspector.tolerate(Command::new("-thread-list-ids")).await?;
        let (listed, _) = self.inspector.threads().await?;
        let number = |tid| listed.iter().find(|thread| thread.tid == Some(tid)).map(|thread| thread.number);
        self.inspector.thread_numbers =
            threads.iter().filter_map(|&(id, tid)| Some((id, number(tid)?))).collect();
        if let Some(thread) = listed.first() {
            self.inspector.tolerate(Command::new("-thread-select").number(thread.number.into())).await?;
        }
        self.threads = threads;
        Ok(())
    }

    pub fn knows(&self, module: &LoadedModule) -> bool {
        self.modules.iter().any(|known| (known.file, known.bias) == (module.file, module.bias))
    }

    /// When the module that gdb has at `address` is loaded there. Outside any module, that is always.
    pub fn times_of(&self, replay: &Replay, address: GuestAddr) -> Vec<Range<Tick>> {
        let modules = replay.history().modules.iter();
        let loads = modules.filter(|module| module.range.contains(address) && self.knows(module));
        let times: Vec<_> =
            loads.map(|module| module.mapped..module.unmapped.unwrap_or(Tick(u64::MAX))).collect();
        if times.is_empty() { vec![CodePoint::always(address).during] } else { times }
    }
}
