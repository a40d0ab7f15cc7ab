//! Traces made by hand, with no recorder.

mod blame;
mod damage;
mod encoding;
mod history;
mod packs;
mod senders;
mod snapshots;
mod writing;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::journal::JOURNAL_NAME;
use super::*;
use crate::model::{AddrRange, GuestAddr, Pid, Signal, ThreadId, Tick};

const PASSED: Ending = Ending::Exited { status: 0 };

/// A trace that is being written, in a temporary folder.
struct Unfinished {
    scratch: TempDir,
    writer: TraceWriter,
    sequence: u64,
}

/// A trace whose writer is gone.
struct OnDisk(TempDir);

impl Unfinished {
    fn new() -> Unfinished {
        Unfinished::with_pool(None)
    }

    fn with_pool(pool: Option<FilePool>) -> Unfinished {
        let scratch = tempfile::tempdir().unwrap();
        let writer = TraceWriter::create(&scratch.path().join("trace"), Invocation::default(), pool).unwrap();
        Unfinished { scratch, writer, sequence: 0 }
    }

    fn file(&mut self, original: &str, contents: &[u8]) -> FileId {
        let path = self.scratch.path().join(format!("file-{}", self.writer.files().len()));
        fs::write(&path, contents).unwrap();
        self.writer.add_file(&File::open(path).unwrap(), Path::new(original)).unwrap()
    }

    /// Starts a stream and gives it its first event.
    fn start(&mut self, pid: i32, origin: StreamOrigin, executable: FileId) -> StreamId {
        let reserved = AddrRange::new(GuestAddr(0x7000_0000), 0x1000);
        let header = StreamHeader { pid: Pid(pid), origin, executable, argv: vec![b"x".to_vec()], reserved };
        let stream = self.writer.start_stream(header).unwrap();
        match origin {
            StreamOrigin::Fork { tick, .. } => {
                self.event(stream, tick.0, Cause::Forked { tid: Pid(pid) }, vec![])
            }
            _ => self.event(stream, 0, Cause::Start { auxv: vec![1, 2] }, vec![]),
        };
        stream
    }

    fn launch(&mut self) -> StreamId {
        let executable = self.file("/home/user/program", b"program");
        self.start(100, StreamOrigin::Launch, executable)
    }

    /// Each event comes a millisecond after the one before.
    fn event(&mut self, stream: StreamId, tick: u64, cause: Cause, effects: Vec<Effect>) -> Event {
        let (sequence, time) = (self.sequence, self.sequence * 1_000_000);
        let event = Event {
            sequence,
            time,
            tick: Tick(tick),
            thread: ThreadId::MAIN,
            check: Some(7),
            cause,
            effects,
        };
        self.sequence += 1;
        self.writer.append(stream, &event).unwrap();
        event
    }

    fn syscall(&mut self, stream: StreamId, tick: u64, effects: Vec<Effect>) -> Event {
        self.event(stream, tick, Cause::Syscall { number: 0, result: 0, flags: 0x202 }, effects)
    }

    fn end(&mut self, stream: StreamId, tick: u64, ending: Ending) -> Event {
        self.event(stream, tick, Cause::End { ending, registers: None }, vec![])
    }

    fn finish(self) -> OnDisk {
        self.writer.finish(&PASSED, &[]).unwrap();
        OnDisk(self.scratch)
    }

    /// As if the recorder were killed now.
    fn abandon(self) -> OnDisk {
        OnDisk(self.scratch)
    }
}

impl OnDisk {
    fn path(&self) -> PathBuf {
        self.0.path().join("trace")
    }

    fn journal(&self) -> PathBuf {
        self.path().join(JOURNAL_NAME)
    }

    fn open(&self) -> Trace {
        Trace::open(&self.path()).unwrap()
    }

    fn refusal(&self) -> TraceError {
        Trace::open(&self.path()).unwrap_err()
    }
}

/// A parent that forks at tick 20, flushed after each event.
fn family() -> Unfinished {
    let mut draft = Unfinished::new();
    let parent = draft.launch();
    let executable = FileId(0);
    let mut child = None;
    for tick in [10, 20, 30] {
        draft.writer.flush().unwrap();
        draft.syscall(parent, tick, vec![write(tick, b"some bytes")]);
        if tick == 20 {
            child = Some(draft.start(101, StreamOrigin::Fork { parent, tick: Tick(tick) }, executable));
        }
    }
    draft.end(child.unwrap(), 25, killed(libc::SIGSEGV, 1));
    draft.end(parent, 40, PASSED);
    draft
}

fn write(addr: u64, bytes: &[u8]) -> Effect {
    Effect::Write { addr: GuestAddr(addr), bytes: bytes.to_vec() }
}

fn killed(signal: i32, code: i32) -> Ending {
    Ending::Killed(SignalInfo { signal: Signal(signal), code, address: None, sender: None })
}

fn drain(mut reader: EventReader) -> Vec<Event> {
    std::iter::from_fn(|| reader.next_event().unwrap()).collect()
}

fn ticks(reader: EventReader) -> Vec<u64> {
    drain(reader).iter().map(|event| event.tick.0).collect()
}
