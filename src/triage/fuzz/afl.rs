//! AFL++ runs the harness in children of its own, and goes on after a crash.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use raconteur_core::tools;

use super::driver::{Driver, FuzzerStats, Round, number_after};
use super::folders::{FIRST_SEED, files_in};
use crate::triage::error::{Result, TriageError};
use crate::triage::inputs::{ContentHash, name_of};

/// Without these it wants a terminal, a core to itself, and changes to the kernel's settings.
const SWITCHES: [&str; 5] = [
    "AFL_NO_UI",
    "AFL_NO_COLOR",
    "AFL_NO_AFFINITY",
    "AFL_SKIP_CPUFREQ",
    "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES",
];
/// It refuses a user's settings for a sanitizer that lack these. 86 is the status that it takes for MSan's.
const NEEDED: [(&str, &str); 3] = [
    ("ASAN_OPTIONS", ":abort_on_error=1:symbolize=0"),
    ("LSAN_OPTIONS", ":symbolize=0"),
    ("MSAN_OPTIONS", ":exit_code=86:symbolize=0"),
];

pub struct Afl;

impl Driver for Afl {
    fn command(&self, round: &Round<'_>) -> Result<Command> {
        let Round { build, options, .. } = round;
        // It refuses to start from nothing, or over the output of an earlier round.
        if !files_in(round.seeds).iter().any(|seed| seed.metadata().is_ok_and(|file| file.len() > 0)) {
            let seed = round.seeds.join("newline");
            fs::write(&seed, FIRST_SEED).map_err(TriageError::io("write", &seed))?;
        }
        let _ = fs::remove_dir_all(own_folder(round));

        let mut command = Command::new(tools::AFL_FUZZ.find()?);
        command.envs(SWITCHES.map(|name| (name, "1")));
        // A seed that fails can only be traced by the usual names.
        command.env_remove("AFL_SHA1_FILENAMES");
        for (name, needed) in NEEDED {
            command.envs(std::env::var_os(name).map(|own| (name, OsString::from_iter([own, needed.into()]))));
        }
        command.arg("-i").arg(round.seeds).arg("-o").arg(round.output).args(["-S", &job_name(round)]);
        command.args(["-V", &round.seconds.to_string()]);
        command.args(["-t", &options.run.timeout.as_millis().clamp(5, u32::MAX.into()).to_string()]);
        command.args(round.seed.iter().flat_map(|seed| ["-s".into(), seed.to_string()]));
        command.args(options.dictionary.iter().flat_map(|path| ["-x".as_ref(), path.as_os_str()]));
        command.args(&options.fuzzer_args).arg("--").arg(&build.program.path).args(build.fuzzing_arguments());
        Ok(command)
    }

    fn queue(&self, round: &Round<'_>) -> PathBuf {
        own_folder(round).join("queue")
    }

    /// A seed that fails is not saved, only named.
    fn finds(&self, round: &Round<'_>, said: &str) -> Vec<PathBuf> {
        let saved = ["crashes", "hangs"].into_iter().flat_map(|name| files_in(&own_folder(round).join(name)));
        let seeds = failing_seeds(said).map(|name| round.seeds.join(name));
        saved.filter(|path| name_of(path) != "README.txt").chain(seeds).collect()
    }

    /// `plot_data` is written every few seconds, and `fuzzer_stats` each minute and at the end.
    fn stats(&self, round: &Round<'_>, _: &str) -> FuzzerStats {
        let [plot, stats] = ["plot_data", "fuzzer_stats"]
            .map(|name| fs::read_to_string(own_folder(round).join(name)).unwrap_or_default());
        let latest =
            |column, field| last_in_column(&plot, column).max(number_after(&stats, field)).unwrap_or(0);
        FuzzerStats {
            executions: latest("total_execs", "\nexecs_done"),
            coverage: latest("edges_found", "\nedges_found"),
        }
    }

    fn signature(&self, _: &str) -> Option<ContentHash> {
        None
    }

    fn dies_of_crashes(&self) -> bool {
        false
    }

    fn complaint<'a>(&self, said: &'a str) -> Option<&'a str> {
        let labels = ["PROGRAM ABORT :", "SYSTEM ERROR :"];
        said.lines().find_map(|line| labels.iter().find_map(|label| Some(line.split_once(label)?.1)))
    }
}

fn job_name(round: &Round<'_>) -> String {
    format!("job{}", round.job)
}

fn own_folder(round: &Round<'_>) -> PathBuf {
    round.output.join(job_name(round))
}

fn failing_seeds(said: &str) -> impl Iterator<Item = &str> {
    let mut tried = None;
    said.lines().filter_map(move |line| {
        if line.contains("dry run with") {
            tried = line.rsplit_once("orig:").and_then(|(_, name)| name.split('\'').next());
        }
        tried.take_if(|_| line.contains("results in a crash") || line.contains("results in a timeout"))
    })
}

fn last_in_column(table: &str, name: &str) -> Option<u64> {
    let column = table.lines().next()?.split(',').position(|heading| heading.trim() == name)?;
    table.lines().rev().find_map(|row| row.split(',').nth(column)?.trim().parse().ok())
}
