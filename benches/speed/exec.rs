//! A session that is given one operation at a time.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Instant;

use color_eyre::Result;
use color_eyre::eyre::{OptionExt, ensure};
use serde_json::Value;

use crate::bench::{Bench, RACONTEUR};

pub struct Exec {
    pub child: Child,
    answers: BufReader<ChildStdout>,
}

impl Exec {
    /// Returns when gdb has started and a pass over the whole run has laid the checkpoints.
    pub fn open(bench: &Bench, trace: &str, options: &[&str]) -> Result<Exec> {
        let mut command = bench.command(&[&[RACONTEUR, "exec", trace, "--format", "json"], options].concat());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(child.stdout.take().ok_or_eyre("no pipe")?);
        let mut exec = Exec { child, answers };
        exec.time(&["calls abort", "where", "locals"])?;
        Ok(exec)
    }

    /// The seconds that these operations take together.
    pub fn time(&mut self, operations: &[&str]) -> Result<f64> {
        let began = Instant::now();
        operations.iter().try_for_each(|operation| self.ask(operation).map(drop))?;
        Ok(began.elapsed().as_secs_f64())
    }

    pub fn ask(&mut self, operation: &str) -> Result<Value> {
        writeln!(self.child.stdin.as_mut().ok_or_eyre("no pipe")?, "{operation}")?;
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        let mut answer: Value = serde_json::from_str(&line)?;
        ensure!(answer["ok"] == true, "`{operation}` failed: {line}");
        Ok(answer["result"].take())
    }
}

impl Drop for Exec {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.child.wait();
    }
}

/// Seeks to places that a stride scatters over the run.
pub fn scattered_seeks(count: u64) -> impl Iterator<Item = String> {
    (1..=count).map(|index| format!("seek {}%", (index * 6151 % 9973) as f64 / 100.0))
}
