//! The engine against the hardware, and against itself.

mod checkpoints;
mod conditions;
mod experiments;
mod hardware;
mod probes;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use object::{Object, ObjectSymbol};
use raconteur_core::model::{GuestAddr, Progress, Tick};
use raconteur_core::trace::{Ending, Invocation, StreamId, Trace, TraceWriter};
use tempfile::TempDir;

use super::Replayer;
use crate::cpu::recorded_cpu;
use crate::record::{Launch, record};

/// A C program, built at a fixed address and recorded.
struct Fixture {
    trace: Trace,
    executable: Vec<u8>,
    folder: TempDir,
}

impl Fixture {
    fn record(source: &str) -> Fixture {
        Fixture::with_snapshots(source, None)
    }

    fn with_snapshots(source: &str, period: Option<Duration>) -> Fixture {
        let folder = TempDir::new().unwrap();
        let (source_path, program) = (folder.path().join("fixture.c"), folder.path().join("fixture"));
        fs::write(&source_path, source).unwrap();
        let flags = ["-O2", "-no-pie", "-mno-red-zone", "-pthread", "-o"];
        assert!(
            Command::new("gcc")
                .args(flags)
                .args([&program, &source_path])
                .arg("-lm")
                .status()
                .unwrap()
                .success()
        );
        let trace = record_into(&folder.path().join("trace"), &program, period);
        Fixture { trace, executable: fs::read(program).unwrap(), folder }
    }

    fn replayer(&self) -> Replayer {
        Replayer::open(&self.trace, StreamId(0), Tick::ZERO).unwrap()
    }

    fn symbol(&self, name: &str) -> GuestAddr {
        GuestAddr(object::File::parse(&*self.executable).unwrap().symbol_by_name(name).unwrap().address())
    }
}

/// The whole processor is shown, so that the C library uses masked instructions where there are any.
fn record_into(folder: &Path, program: &Path, snapshot_period: Option<Duration>) -> Trace {
    let argv = vec![program.into()];
    let invocation = Invocation::new(program.into(), &argv, recorded_cpu(true));
    let mut writer = TraceWriter::create(folder, invocation, None).unwrap();
    let launch =
        Launch { program: program.into(), argv, native_cpu: true, snapshot_period, ..Launch::default() };
    let recorded = record(launch, &mut writer, &Progress::default()).unwrap();
    assert_eq!(recorded.ending, Ending::Exited { status: 0 });
    writer.finish(&recorded.ending, &[]).unwrap();
    Trace::open(folder).unwrap()
}
