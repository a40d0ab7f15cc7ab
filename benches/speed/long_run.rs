//! The run of ten seconds that several tables share.

use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use color_eyre::Result;

use crate::bench::{Bench, RACONTEUR};
use crate::{proc, workloads};

/// The rounds of sorting that take about ten seconds to replay.
const ROUNDS: u64 = 170;

#[derive(Clone)]
pub struct LongRun {
    pub trace: String,
    /// The seconds of a plain replay.
    pub replay: f64,
    /// The most kibibytes that the recorder held.
    pub recorder: u64,
}

impl LongRun {
    pub fn of_sorting(bench: &Bench, scale: u64) -> Result<LongRun> {
        static KNOWN: OnceLock<LongRun> = OnceLock::new();
        if let Some(known) = KNOWN.get() {
            return Ok(known.clone());
        }
        let run = LongRun::record(bench, &workloads::sorting(bench, ROUNDS * scale)?)?;
        Ok(KNOWN.get_or_init(|| run).clone())
    }

    pub fn record(bench: &Bench, program: &[String]) -> Result<LongRun> {
        let mut command = bench.command(&[RACONTEUR, "record", "--"]);
        let (mut child, mut recorder) = (command.args(program).stderr(Stdio::null()).spawn()?, 0);
        while child.try_wait()?.is_none() {
            recorder = recorder.max(proc::number(child.id(), "status", "VmHWM:"));
            std::thread::sleep(Duration::from_millis(10));
        }
        let replay = bench.run(&[RACONTEUR, "replay", "-a"], &[])?;
        Ok(LongRun { trace: bench.latest_trace()?, replay, recorder })
    }
}
