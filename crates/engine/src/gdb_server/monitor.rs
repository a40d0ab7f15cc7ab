//! The `monitor` commands, which give plain gdb the ticks.

use std::collections::BTreeSet;
use std::path::Path;

use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, outputln};
use raconteur_core::model::Tick;
use raconteur_core::trace::FileRole;
use raconteur_core::{Error, Result};

use super::debuggee::Debuggee;

const HELP: &str = "\
monitor when                    print the current tick
monitor seek TICK|N%|start|end  go to that moment
monitor sources                 print the commands that make gdb list the recorded sources";

/// The protocol has no way to tell gdb that a stopped target has changed.
const REFRESH: &str = "\
gdb shows the earlier state until it next moves, or until you run
  maintenance flush register-cache
  maintenance flush dcache";

impl MonitorCmd for Debuggee {
    fn handle_monitor_cmd(&mut self, command: &[u8], mut out: ConsoleOutput<'_>) -> Result<()> {
        let command = String::from_utf8_lossy(command);
        let answer = match command.split_whitespace().collect::<Vec<_>>()[..] {
            ["when"] => self.jobs.call(|replayer| Ok(format!("tick {}", replayer.tick()))),
            ["seek", moment] => self.seek(moment),
            ["sources"] => self.sources(),
            [] | ["help"] => Ok(HELP.to_owned()),
            _ => Ok(format!("there is no command {command:?}; these are known:\n{HELP}")),
        };
        outputln!(out, "{}", answer.unwrap_or_else(|error| error.to_string()));
        Ok(())
    }
}

impl Debuggee {
    fn seek(&mut self, moment: &str) -> Result<String> {
        let end = self.jobs.call(|replayer| Ok(replayer.end()))?;
        let Some(tick) = parse_moment(moment, end) else {
            return Ok(format!("cannot seek to {moment:?}; give a tick from 0 to {end}, N%, start or end"));
        };
        let progress = self.interrupt.progress();
        let landed = self.jobs.call(move |replayer| replayer.seek(tick, &progress));
        if matches!(landed, Err(Error::Cancelled)) {
            self.interrupt.clear();
        }
        landed.map(|()| format!("tick {tick}\n{REFRESH}"))
    }

    /// gdb reads sources from its own disk, never through the connection.
    fn sources(&self) -> Result<String> {
        let root = self.trace.sysroot()?;
        let sources = self.trace.files()?.into_iter().filter(|file| file.role == FileRole::Source);
        let folders: BTreeSet<_> = sources.filter_map(|file| file.original.parent()).collect();
        let rule = |folder: &Path| {
            let recorded = root.join(folder.strip_prefix("/").unwrap_or(folder));
            format!("set substitute-path {folder:?} {recorded:?}")
        };
        Ok(folders.into_iter().map(rule).collect::<Vec<_>>().join("\n"))
    }
}

fn parse_moment(text: &str, end: Tick) -> Option<Tick> {
    let tick = match (text, text.strip_suffix('%')) {
        ("start", _) => 0,
        ("end" | "crash", _) => end.0,
        (_, Some(share)) => {
            let share = share.parse().ok().filter(|share: &f64| (0.0..=100.0).contains(share))?;
            ((end.0 as f64 * share / 100.0) as u64).min(end.0)
        }
        _ => text.parse().ok()?,
    };
    (tick <= end.0).then_some(Tick(tick))
}
