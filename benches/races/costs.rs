//! Each tool's alarms, time and peak memory on a workload, beside those of a plain run.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use color_eyre::Result;
use color_eyre::eyre::ensure;

use crate::alarms::{self, Verdict, ended, last_line};
use crate::process::{Finished, Limit, run_watched};
use crate::workload::Workload;
use crate::{Options, Tool, helgrind, proc, raconteur};

/// Thousands of times a workload's own time.
const PATIENCE: Limit = Limit { cpu: 1200.0, wall: 1200.0 };
/// The kernel walks a process's page tables to count its memory, so counting more often would slow the run.
const SAMPLE_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
struct Cost {
    /// In seconds, as is `cpu`.
    wall: f64,
    cpu: f64,
    peak_mebibytes: f64,
}

type Check = fn(&Workload) -> Result<(Verdict, Cost)>;

const CHECKS: [(Tool, &str, Check); 3] = [
    (Tool::Helgrind, "Helgrind", under_helgrind),
    (Tool::Raconteur, "`record`, then `races`", record_then_races),
    (Tool::Raconteur, "`report`", report),
];

pub fn table(options: &Options, workloads: &[Workload]) -> Result<()> {
    println!("| program | run | alarms | elapsed | CPU time | peak memory |\n|---|---|---|---|---|---|");
    for workload in workloads {
        let (_, plain) = measure_passing(Command::new(&workload.command[0]).args(&workload.command[1..]))?;
        let Cost { wall, cpu, peak_mebibytes } = plain;
        println!("| {} | plain | | {wall:.2} s | {cpu:.2} s | {peak_mebibytes:.1} MiB |", workload.name);
        for (_, name, check) in CHECKS.iter().filter(|(tool, ..)| options.tools.contains(tool)) {
            match check(workload) {
                Ok((verdict, cost)) => println!("| | {name} | {} | {} |", tally(&verdict), cost.over(plain)),
                Err(error) => println!("| | {name} | not run: {error} | | | |"),
            }
        }
    }
    Ok(())
}

fn under_helgrind(workload: &Workload) -> Result<(Verdict, Cost)> {
    let (run, cost) = measure_passing(helgrind().args(&workload.command))?;
    Ok((alarms::of_helgrind(&run.stderr, "")?, cost))
}

fn record_then_races(workload: &Workload) -> Result<(Verdict, Cost)> {
    let scratch = tempfile::tempdir()?;
    let trace = scratch.path().join("trace");
    let (mut record, mut exec) = (raconteur(&scratch)?, raconteur(&scratch)?);
    let (_, recording) =
        measure_passing(record.args(["record", "-o"]).arg(&trace).arg("--").args(&workload.command))?;
    let (run, checking) = measure(exec.args(["exec", "--format", "json", "-c", "races"]).arg(&trace))?;
    Ok((alarms::of_races(&run)?, recording.then(checking)))
}

fn report(workload: &Workload) -> Result<(Verdict, Cost)> {
    let scratch = tempfile::tempdir()?;
    let (run, cost) =
        measure(raconteur(&scratch)?.args(["report", "--format", "json", "--"]).args(&workload.command))?;
    Ok((alarms::of_report(&run, "")?, cost))
}

fn measure(command: &mut Command) -> Result<(Finished, Cost)> {
    let (mut peak, mut next_sample) = (0, Instant::now());
    let run = run_watched(command, PATIENCE, |pid| {
        if Instant::now() >= next_sample {
            peak = peak.max(kibibytes_with_descendants(pid));
            next_sample = Instant::now() + SAMPLE_EVERY;
        }
    })?;
    let cost = Cost { wall: run.time.wall, cpu: run.time.cpu, peak_mebibytes: peak as f64 / 1024.0 };
    Ok((ended(run)?, cost))
}

fn measure_passing(command: &mut Command) -> Result<(Finished, Cost)> {
    let (run, cost) = measure(command)?;
    ensure!(run.status.is_some_and(|status| status.success()), "it failed: {}", last_line(&run.stderr));
    Ok((run, cost))
}

/// Proportional set sizes, so that a page which forked checkpoints share counts once.
fn kibibytes_with_descendants(pid: u32) -> u64 {
    let descendants: u64 = proc::children(pid).into_iter().map(kibibytes_with_descendants).sum();
    proc::number(pid, "smaps_rollup", "Pss:") + descendants
}

fn tally(verdict: &Verdict) -> String {
    let mut counts = BTreeMap::new();
    for alarm in &verdict.alarms {
        *counts.entry(&alarm.class).or_insert(0) += 1;
    }
    let mut parts = Vec::from_iter(counts.iter().map(|(class, count)| format!("{count} {class}")));
    parts.extend(parts.is_empty().then(|| "0".to_owned()));
    parts.extend(verdict.incomplete.iter().map(|check| format!("`{check}` incomplete")));
    parts.join(", ")
}

impl Cost {
    fn then(self, next: Cost) -> Cost {
        let peak_mebibytes = self.peak_mebibytes.max(next.peak_mebibytes);
        Cost { wall: self.wall + next.wall, cpu: self.cpu + next.cpu, peak_mebibytes }
    }

    /// Three cells of the table.
    fn over(self, plain: Cost) -> String {
        let cell = |it: f64, base: f64, unit| {
            // The kernel counts CPU time in hundredths of a second, so a short plain run may have none.
            let ratio = if base > 0.0 { format!(" ({:.1}x)", it / base) } else { String::new() };
            format!("{it:.1} {unit}{ratio}")
        };
        let memory = cell(self.peak_mebibytes, plain.peak_mebibytes, "MiB");
        [cell(self.wall, plain.wall, "s"), cell(self.cpu, plain.cpu, "s"), memory].join(" | ")
    }
}
