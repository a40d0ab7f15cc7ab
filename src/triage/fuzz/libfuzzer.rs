//! libFuzzer is the harness's own `main`. It ends at the first crash, and is started again.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use raconteur_analysis::logs::parse_log;
use raconteur_core::model::BugClass;

use super::driver::{Driver, FuzzerStats, Round, number_after};
use super::folders::files_in;
use crate::triage::error::{Result, TriageError};
use crate::triage::inputs::ContentHash;
use crate::triage::sanitizers::Reporting;

const SIGNATURE_FRAMES: usize = 5;
/// With no symbols, those of libFuzzer's handler and of `abort` cannot be told from the user's.
const FRAMES_OF_AN_ABORT: usize = 9;

pub struct LibFuzzer;

impl Driver for LibFuzzer {
    fn command(&self, round: &Round<'_>) -> Result<Command> {
        let Round { build, options, .. } = round;
        for folder in [self.queue(round), artifacts(round)] {
            fs::create_dir_all(&folder).map_err(TriageError::io("create", &folder))?;
        }
        let mut command = Command::new(&build.program.path);
        command.envs(Reporting::default().variables());
        // The harness's own output is dropped, and that of the fuzzer and the sanitizers stays.
        command.args(["-print_final_stats=1", "-print_funcs=0", "-close_fd_mask=3"]);
        command.arg(format!("-max_total_time={}", round.seconds));
        command.arg(format!("-timeout={}", options.run.timeout.as_secs_f64().ceil()));
        command.arg(format!("-rss_limit_mb={}", (options.run.max_memory >> 20).clamp(1, i32::MAX as u64)));
        // It takes 0 to mean any.
        command.args(round.seed.map(|seed| format!("-seed={}", seed.max(1))));
        command.args(options.dictionary.iter().map(|path| flag("-dict=", path)));
        command.args(&options.fuzzer_args).args(build.fuzzing_arguments());
        command.arg(flag("-artifact_prefix=", &artifacts(round).join("")));
        command.arg(self.queue(round)).arg(round.seeds);
        Ok(command)
    }

    /// The jobs share it, and each reads what the others add.
    fn queue(&self, round: &Round<'_>) -> PathBuf {
        round.output.join("queue")
    }

    fn finds(&self, round: &Round<'_>, _: &str) -> Vec<PathBuf> {
        files_in(&artifacts(round))
    }

    fn stats(&self, _: &Round<'_>, said: &str) -> FuzzerStats {
        stats_in(said)
    }

    fn signature(&self, said: &str) -> Option<ContentHash> {
        let report = parse_log(said.as_bytes()).flatten().next()?;
        let stops_anywhere = [BugClass::HANG, BugClass::OUT_OF_MEMORY, BugClass::STACK_EXHAUSTION];
        let depth = match report.sanitizer.as_str() {
            _ if stops_anywhere.contains(&report.bug) => 0,
            "libFuzzer" => SIGNATURE_FRAMES + FRAMES_OF_AN_ABORT,
            _ => SIGNATURE_FRAMES,
        };
        let frames = report.stacks.iter().flat_map(|stack| stack.frames.iter().take(depth));
        let signature =
            frames.fold(report.bug.to_string(), |signature, frame| signature + frame.site.as_str());
        Some(ContentHash::of_bytes((signature + if depth > 0 { &report.dedup_key } else { "" }).as_bytes()))
    }

    fn dies_of_crashes(&self) -> bool {
        true
    }

    fn complaint<'a>(&self, said: &'a str) -> Option<&'a str> {
        said.lines().find(|line| line.to_lowercase().contains("error"))
    }
}

fn artifacts(round: &Round<'_>) -> PathBuf {
    round.output.join(format!("crashes-{}", round.job))
}

fn flag(name: &str, path: &Path) -> OsString {
    [OsStr::new(name), path.as_os_str()].into_iter().collect()
}

fn stats_in(said: &str) -> FuzzerStats {
    let last =
        said.lines().rfind(|line| line.starts_with('#') && line.contains(" cov: ")).unwrap_or_default();
    let so_far = last.split_whitespace().next().and_then(|count| number_after(count, "#"));
    FuzzerStats {
        executions: number_after(said, "stat::number_of_executed_units").or(so_far).unwrap_or(0),
        coverage: number_after(last, " cov").unwrap_or(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crashes_look_alike_whatever_their_addresses() {
        let signature = |pid: u32, offset: &str| {
            LibFuzzer.signature(&format!(
                "=={pid}==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x{pid}0 at pc 0x1 bp 0x2 sp 0x3\n\
                 WRITE of size {pid} at 0x{pid}0 thread T0\n    #0 0x{pid}1  (/bin/harness+0x10)\n    \
                 #1 0x{pid}2  (/bin/harness+{offset})\n\nSUMMARY: AddressSanitizer: heap-buffer-overflow\n"
            ))
        };
        assert_eq!(signature(7, "0x20").unwrap(), signature(8, "0x20").unwrap());
        assert_ne!(signature(7, "0x20"), signature(7, "0x30"));
    }

    #[test]
    fn the_last_status_line_counts_until_the_final_figures_come() {
        let running = "#2\tINITED cov: 3 ft: 3\n#77\tNEW    cov: 5 ft: 9 corp: 2/3b\n    #0 0x55 in f\n";
        assert_eq!(stats_in(running), FuzzerStats { executions: 77, coverage: 5 });
        let ended = format!("{running}stat::number_of_executed_units: 912\n");
        assert_eq!(stats_in(&ended), FuzzerStats { executions: 912, coverage: 5 });
    }
}
