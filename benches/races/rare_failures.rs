//! How many tries `record --chaos --until-crash` needs for failures that plain runs do not show.

use std::path::Path;
use std::process::Command;

use color_eyre::Result;
use color_eyre::eyre::ensure;
use regex::Regex;

use crate::alarms::{ended, last_line};
use crate::process::{Limit, run};
use crate::program::{Build, Program};
use crate::{FOLDER, Options, raconteur};

const PLAIN_RUNS: usize = 500;
const TRIES: &str = "30";
/// Far apart, since each try adds 1 to the seed.
const SEEDS: [&str; 5] = ["1000", "2000", "3000", "4000", "5000"];
const PATIENCE: Limit = Limit { cpu: 300.0, wall: 600.0 };

pub fn table(options: &Options) -> Result<()> {
    println!(
        "| program | failures in {PLAIN_RUNS} plain runs | tries, for each seed | CPU time for a seed |"
    );
    println!("|---|---|---|---|");
    for program in Program::all_in(&Path::new(FOLDER).join("rare"), &options.filter)? {
        // An optimiser would remove the loops that stand for real work.
        let executable = program.build(options, 0, Build::Plain)?;
        let mut failures = 0;
        for _ in 0..PLAIN_RUNS {
            failures += usize::from(!Command::new(&executable).output()?.status.success());
        }
        let searches = SEEDS.iter().map(|seed| search(&executable, seed));
        let (tries, seconds): (Vec<_>, Vec<_>) = searches.collect::<Result<_>>()?;
        let mean = seconds.iter().sum::<f64>() / SEEDS.len() as f64;
        println!("| {} | {failures} | {} | {mean:.1} s |", program.name, tries.join(", "));
    }
    Ok(())
}

/// The number of the try that failed, and the CPU time in seconds.
fn search(executable: &Path, seed: &str) -> Result<(String, f64)> {
    let scratch = tempfile::tempdir()?;
    let mut record = raconteur(&scratch)?;
    record.args(["record", "--chaos", seed, "--until-crash", TRIES, "--"]).arg(executable);
    let done = ended(run(&mut record, PATIENCE)?)?;
    if let Some(failed) = Regex::new(r"run (\d+) of at most")?.captures(&done.stderr) {
        return Ok((failed[1].to_owned(), done.time.cpu));
    }
    ensure!(done.status.is_some_and(|it| it.success()), "{record:?} failed: {}", last_line(&done.stderr));
    Ok((format!("over {TRIES}"), done.time.cpu))
}
