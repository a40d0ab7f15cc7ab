//! What the recorder and the checkpoints hold, as the kernel counts it (proc(5)).

use color_eyre::Result;

use crate::bench::Bench;
use crate::exec::{Exec, scattered_seeks};
use crate::long_run::LongRun;
use crate::proc::{children, number};
use crate::workloads;

pub fn table(bench: &Bench, scale: u64) -> Result<()> {
    println!("| run | the recorder | budget | checkpoints | their memory | slowest seek |");
    println!("|---|---|---|---|---|---|");
    let mut runs = vec![("sorting", LongRun::of_sorting(bench, scale)?, 64)];
    if scale == 1 {
        runs.push(("2 GiB resident", LongRun::record(bench, &workloads::large(bench)?)?, 4096));
    }
    for (name, run, budget) in runs {
        let recorder = run.recorder >> 10;
        let mut exec = Exec::open(bench, &run.trace, &["--checkpoint-memory", &format!("{budget}M")])?;
        let (mut most, mut slowest) = (checkpoints(exec.child.id()), 0f64);
        for seek in scattered_seeks(8) {
            slowest = slowest.max(exec.time(&[&seek, "where", "locals"])?);
            most = most.max(checkpoints(exec.child.id()));
        }
        let (mebibytes, count) = (most.0 >> 10, most.1);
        println!("| {name} | {recorder} MiB | {budget} MiB | {count} | {mebibytes} MiB | {slowest:.2} s |");
    }
    Ok(())
}

/// The kibibytes of a session's replayed processes, besides one copy of the program, and their count.
fn checkpoints(session: u32) -> (u64, usize) {
    let mut replays = children(session);
    replays.retain(|&pid| number(pid, "status", "TracerPid:") != 0);
    let total: u64 = replays
        .iter()
        .map(|&pid| number(pid, "smaps_rollup", "Pss_Anon:") + number(pid, "status", "VmPTE:"))
        .sum();
    let largest = replays.iter().map(|&pid| number(pid, "status", "RssAnon:")).max().unwrap_or(0);
    (total.saturating_sub(largest), replays.len())
}
